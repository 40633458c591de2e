//! `--idle-only`.

use std::fs;
use std::process::{Command, Stdio};

use serde_json::json;

use super::{await_machine, number, spin, usage};
use crate::grid::{Grid, Running, lives, until};

/// Blind to other tests' load, and to whoever runs them.
pub const DEAF: &str = "--idle-only --idle-after 0s --owner-cpu 100000";
/// Its child leaves the session, and it ends once the file `go` is there.
const JOB: &str =
    "#!/bin/sh\nsetsid sleep 1000 &\necho $!\nuntil [ -e $1/go ]; do sleep 0.05; done\n";

/// Its owner is there while there is a file of the site's name.
fn workstation(grid: &Grid, site: &str, options: &str) -> Running {
    let token = grid.ok(&format!("site add {site} --price 3600"));
    grid.agent(
        site,
        &format!("--join {token} --cpus 1 {DEAF} --owner-file {site} {options}"),
        &[],
    )
}

fn leave(grid: &Grid, site: &str) {
    fs::remove_file(grid.path("cwd").join(site)).unwrap();
}

fn await_child(grid: &Grid) -> String {
    until("the job has begun", || !grid.ok("logs 1").is_empty());
    grid.ok("logs 1")
}

fn is_stopped(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat"))
        .unwrap()
        .contains(") T ")
}

#[test]
fn job_waits_for_the_owner_to_leave_and_its_pause_counts_towards_neither_limit_nor_cost() {
    let grid = Grid::up("--no-site");
    grid.write("desk", "");
    grid.write("job.sh", JOB);
    let guest = grid.ok("user add guest");
    grid.ok("credits grant guest 100");
    let _agent = workstation(&grid, "desk", "--trust guest");
    await_machine(&grid, "desk", |machine| machine["state"] == "in_use");
    grid.as_user(&guest, "submit --time 8s job.sh .").ok();
    assert_eq!(grid.job("1")["state"], "waiting");

    leave(&grid, "desk");
    let child = await_child(&grid);
    grid.write("desk", "");
    assert_eq!(
        rustix::process::getpriority_process(rustix::process::Pid::from_raw(
            child.parse().unwrap()
        )),
        Ok(19)
    );
    until("it stands still", || is_stopped(&child));
    until("it says so", || {
        grid.ok("job 1").contains("is back, so it is paused")
    });
    grid.write("go", "");
    std::thread::sleep(std::time::Duration::from_secs(8));
    assert_eq!(grid.job("1")["state"], "running");

    leave(&grid, "desk");
    grid.ok("wait 1");
    let job = grid.job("1");
    assert!(
        number(&usage(&grid, "1")["paused_s"]) >= 8.0 && number(&job["used_s"]) < 8.0,
        "{job}"
    );
    let cost: f64 = job["cost"].as_str().unwrap().parse().unwrap();
    assert!((cost - number(&job["used_s"])).abs() < 0.01, "{job}");
}

#[test]
fn job_moves_if_the_owner_stays_and_its_runner_needs_no_agent_to_make_way() {
    let grid = Grid::up("--no-site");
    grid.write("job.sh", JOB);
    let guest = grid.ok("user add guest");
    grid.ok("credits grant guest 1000");
    let agent = workstation(&grid, "first", "--move-after 1s --trust guest");
    let cwd = grid.path("cwd");
    let submit = format!("submit --time 5m --send job.sh job.sh {}", cwd.display());
    grid.as_user(&guest, &submit).ok();
    let child = await_child(&grid);
    drop(agent);
    grid.write("first", "");
    until("it has left", || !lives(&child));

    grid.write("go", "");
    let _agents = [
        workstation(&grid, "second", "--trust guest"),
        grid.agent("first", "", &[]),
    ];
    grid.ok("wait 1");
    let job = grid.job("1");
    let progress = job["attempts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["site"], it["state"]]));
    assert_eq!(
        Vec::from_iter(progress),
        [json!(["first", "evicted"]), json!(["second", "finished"])]
    );
    assert_eq!(job["attempts"][0]["used_s"], 0.0);
}

#[test]
fn busy_cpu_is_a_sign_of_the_owner() {
    let grid = Grid::up("--no-site");
    let _owner = spin();
    let options = format!(
        "--join {} --idle-only --idle-after 0s --owner-cpu 0,05",
        grid.ok("site add desk")
    );
    let _agent = grid.agent("desk", &options, &[]);
    await_machine(&grid, "desk", |machine| {
        machine["reading"]["owner"] == "cpu" && machine["state"] == "in_use"
    });
}

#[test]
#[ignore = "needs `script`, and a machine at which nobody types"]
fn new_login_is_a_sign_of_the_owner_until_it_has_rested() {
    let grid = Grid::up("--idle-only --idle-after 3s --owner-cpu 100000");
    await_machine(&grid, "local", |machine| machine["state"] == "up");
    let mut login = Command::new("script");
    login
        .args(["-qc", "cat", "/dev/null"])
        .stdin(Stdio::piped())
        .stdout(Stdio::null());
    let _login = Running(login.spawn().unwrap());
    await_machine(&grid, "local", |machine| {
        machine["reading"]["owner"] == "login"
    });
    await_machine(&grid, "local", |machine| machine["state"] == "up");
}

#[test]
fn options_that_cannot_hold_are_refused() {
    let grid = Grid::bare();
    grid.feira("agent --idle-only --driver slurm")
        .fails(2, "is for a workstation");
    grid.feira("agent --move-after 1m").fails(2, "--idle-only");
    grid.feira("agent --idle-only --owner-cpu nan")
        .fails(2, "above zero");
}
