//! Login nodes: nothing runs on one by accident, and several may share a home. The engines and
//! `ssh` are stand-ins.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::grid::{Grid, until};

/// Answers as a Slurm of one node, whatever it is called.
const SLURM: &str = r#"#!/bin/sh
case "$*" in
*config) echo ClusterName = far ;;
*node) echo NodeName=n1 CPUTot=48 RealMemory=1000 State=IDLE ;;
*partition) echo PartitionName=main Default=YES Nodes=n1 State=UP ;;
esac
"#;
/// Notes its arguments, and runs the command here with `far` as its home. While `refusal` is there,
/// it says that and fails.
const SSH: &str = r#"#!/bin/bash
here=${0%/bin/ssh}; echo "$*" >> $here/calls
[[ $* == *'-O '* ]] && exit 1
[[ $* == *-MNf* ]] && { echo 'Enter the code that was sent to your phone' >&2; exit 0; }
[[ -e $here/refusal ]] && { cat $here/refusal >&2; exit 255; }
cd $here/far; exec env -i HOME=$here/far SHELL=/bin/bash PATH=/usr/bin:/bin bash -c "${@: -1}"
"#;

/// Puts a program into a directory under each of some names.
fn install(grid: &Grid, text: &str, dir: &str, names: &str) {
    grid.write("program", text);
    grid.bash(&format!(
        "for name in {names}; do install -D program {dir}/$name; done"
    ))
    .ok();
}

fn with_programs(text: &str, names: &str) -> Grid {
    let mut grid = Grid::bare();
    install(&grid, text, "bin", names);
    grid.env.push((
        "PATH".into(),
        format!("{}:/usr/bin:/bin", grid.path("cwd/bin").display()),
    ));
    grid
}

#[test]
fn slurm_whose_configuration_is_elsewhere_is_the_driver_and_stays_it() {
    let grid = with_programs(SLURM, "sbatch squeue scontrol scancel");
    grid.feira("up --listen 127.0.0.1:0 --no-history")
        .fails(0, "slurm driver, 48 CPUs");
    let _agent = grid.agent("far", &format!("--join {}", grid.ok("site add far")), &[]);
    assert_eq!(grid.json("sites")[0]["driver"], "slurm");
    grid.feira("up --engine-arg=-Mother")
        .fails(1, "SLURM_CLUSTERS=other");
}

#[test]
fn new_option_keeps_the_driver_and_names_the_options_that_it_drops() {
    let grid = with_programs(SLURM, "sbatch squeue scontrol scancel");
    grid.ok("up --listen 127.0.0.1:0 --driver local --cpus 3 --has big");
    grid.feira("up --cpus 5")
        .fails(0, "local driver, 5 CPUs")
        .fails(0, "goes without `--has`");
}

#[test]
fn machine_with_a_batch_system_that_no_driver_reaches_runs_nothing_unasked() {
    let grid = with_programs("#!/bin/sh\n", "bsub");
    grid.feira("run -- touch ran")
        .fails(125, "`bsub` is on the PATH")
        .fails(125, "`--driver local`");
    grid.ok("up --listen 127.0.0.1:0 --no-site");
    grid.feira(&format!("agent --join {}", grid.ok("site add here")))
        .fails(1, "may be a login node");
    grid.ok("up --driver local");
}

#[test]
fn submission_inside_a_job_starts_no_grid() {
    let grid = Grid::bare();
    for mark in ["SLURM_JOB_ID", "PBS_JOBID", "FEIRA_JOB_ID"] {
        grid.bash(&format!("{mark}=7 $feira submit -- true"))
            .fails(1, "no new grid is started");
    }
    assert!(!grid.path("feira/broker").exists());
}

#[test]
fn site_over_ssh_takes_the_engine_of_the_login_shell_and_never_the_login_node() {
    let grid = with_programs(SSH, "ssh");
    grid.write("far/.keep", "");
    grid.ok("up --listen 127.0.0.1:0 --no-site");
    let add = "site add far --ssh login --ssh-arg=-Fconfig --ssh-arg=-oConnectTimeout=99 --ssh-arg=-i --ssh-arg=key --no-history";
    grid.feira(add)
        .fails(1, "Enter the code")
        .fails(1, "finds no batch system");

    install(&grid, SLURM, "far/slurm", "sbatch squeue scontrol scancel");
    grid.write("far/.bash_profile", "echo Welcome; PATH=~/slurm:$PATH\n");
    grid.feira("site connect far")
        .fails(0, "slurm driver, 48 CPUs");
    let (calls, dir) = (grid.read("calls"), grid.path("cwd").display().to_string());
    let arguments =
        format!("-o RemoteCommand=none -F{dir}/config -oConnectTimeout=99 -i {dir}/key");
    assert!(
        calls
            .lines()
            .all(|call| call.contains(&arguments) && call.matches("ConnectTimeout").count() == 1),
        "{calls}"
    );
}

#[test]
fn host_that_turns_the_user_away_is_not_tried_again() {
    let grid = with_programs(SSH, "ssh");
    grid.write("far/.keep", "");
    grid.ok("up --listen 127.0.0.1:0 --no-site");
    grid.ok("site add far --ssh login --driver local");
    grid.write(
        "refusal",
        "Received disconnect from login: 2: Too many authentication failures\nDisconnected from login\n",
    );
    let lock: serde_json::Value =
        serde_json::from_str(&grid.read("far/.feira/agents/far/lock")).unwrap();
    crate::grid::signal(lock["pid"].as_i64().unwrap(), rustix::process::Signal::KILL);
    let log = || fs::read_to_string(grid.path("feira/ssh/far/agent.log")).unwrap();
    until("it gives up", || {
        log().contains("wants you to sign in again")
    });
    assert_eq!(log().matches("Too many").count(), 1);
}

#[test]
fn broker_on_another_login_node_keeps_the_store_while_it_lives() {
    let grid = Grid::up("--no-site");
    grid.ok("down");
    let path = grid.path("feira/broker/lock");
    fs::write(&path, r#"{"pid": 1, "host": "login2", "beats": true}"#).unwrap();
    let lock = File::options().write(true).open(path).unwrap();
    grid.feira("up --no-site").fails(1, "in use on `login2`");
    grid.feira("backup copy.tar").fails(1, "runs on `login2`");
    std::thread::scope(|scope| {
        let second = scope.spawn(|| grid.feira("serve --listen 127.0.0.1:0"));
        until("the second broker has given way", || {
            lock.set_modified(SystemTime::now()).is_ok() && second.is_finished()
        });
        second.join().unwrap().fails(1, "another broker is running");
    });
    lock.set_modified(SystemTime::now() - Duration::from_secs(60))
        .unwrap();
    grid.ok("up --no-site");
}

#[test]
fn proxy_that_is_busy_or_tired_of_waiting_is_asked_again() {
    use std::io::{Read, Write};
    for (status, is_transient) in [(408, true), (429, true), (403, false)] {
        let grid = Grid::up("--no-site");
        let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let client = feira_api::Client::new(
            &format!("http://{}", proxy.local_addr().unwrap()),
            &grid.login("token"),
        )
        .unwrap();
        std::thread::spawn(move || {
            let mut call = proxy.accept().unwrap().0;
            assert!(call.read(&mut [0; 4096]).unwrap() > 0);
            write!(call, "HTTP/1.1 {status} No\r\nContent-Length: 0\r\n\r\n").unwrap();
        });
        assert_eq!(
            client
                .get::<serde_json::Value>("/status")
                .unwrap_err()
                .is_transient(),
            is_transient,
            "{status}"
        );
    }
}

#[test]
fn calls_go_through_a_socks_proxy() {
    use std::io::Read;
    let grid = Grid::up("--no-site");
    let proxy = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut command = grid.command("status");
    command.env("FEIRA_URL", "https://broker.invalid").env(
        "ALL_PROXY",
        format!("socks5h://{}", proxy.local_addr().unwrap()),
    );
    let _caller =
        crate::grid::Running(command.stderr(std::process::Stdio::null()).spawn().unwrap());
    let mut version = [0];
    proxy.accept().unwrap().0.read_exact(&mut version).unwrap();
    assert_eq!(version, [5]);
}
