//! A cluster that is reached through a real `sshd` on loopback.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use super::Testbed;
use crate::grid::{GATED, Grid, Running, Said, signal, until};

#[test]
#[ignore = "needs root, sshd and the Slurm testbed"]
fn result_arrives_after_the_connection_was_cut_and_each_sign_in_prompts_once() {
    let bed = Testbed::take();
    let mut grid = Grid::up("--no-site");
    let dir = grid.path("cwd").display().to_string();
    let port = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port();
    // A key with a passphrase stands for a second factor: `ssh` must ask at each sign-in.
    for (key, passphrase) in [("host", ""), ("user", "factor")] {
        Said::of(
            Command::new("ssh-keygen")
                .args(["-qt", "ed25519", "-N", passphrase, "-f", key])
                .current_dir(&dir),
        )
        .ok();
    }
    grid.write(
        "ask",
        &format!("#!/bin/sh\necho asked >> {dir}/prompts\necho factor\n"),
    );
    fs::set_permissions(grid.path("cwd/ask"), PermissionsExt::from_mode(0o755)).unwrap();
    grid.env.extend([
        ("SSH_ASKPASS".into(), format!("{dir}/ask")),
        ("SSH_ASKPASS_REQUIRE".into(), "force".into()),
    ]);
    grid.write(
        "sshd_config",
        &format!(
            "ListenAddress 127.0.0.1:{port}\nHostKey {dir}/host\nAuthorizedKeysFile {dir}/user.pub\nPidFile none\n\
             StrictModes no\nDisableForwarding yes\nPasswordAuthentication no\nKbdInteractiveAuthentication no\n\
             SetEnv SLURM_CONF={}\n",
            bed.alpha.conf().display()
        ),
    );
    grid.write(
        "known",
        &format!("[127.0.0.1]:{port} {}", grid.read("host.pub")),
    );
    grid.write(
        "ssh_config",
        &format!("Host login\nHostName 127.0.0.1\nPort {port}\nIdentityFile {dir}/user\nUserKnownHostsFile {dir}/known\n"),
    );
    fs::create_dir_all("/run/sshd").unwrap();
    let sshd = Command::new("/usr/sbin/sshd")
        .args(["-D", "-f", &format!("{dir}/sshd_config")])
        .stdout(Stdio::null())
        .spawn();
    let sshd = Running(sshd.unwrap());
    until("sshd listens", || {
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });

    let add = format!(
        "site add alpha --ssh login --ssh-arg=-F{dir}/ssh_config --remote-dir \"{dir}/far 'away\" --poll 1s"
    );
    assert!(
        grid.feira(&add)
            .err
            .contains("online through `login` (slurm driver, 32 CPUs)")
    );
    grid.write("big", &"x".repeat(3 << 20));
    assert_eq!(
        grid.ok("run --send big -- sh -c 'cp big copy; echo $SLURM_CLUSTER_NAME'"),
        "alpha"
    );
    assert_eq!(grid.read("copy").len(), 3 << 20);
    let id = grid.ok(&format!("submit -- {GATED}"));
    until("it runs", || grid.ok(&format!("logs {id}")) == "started");
    assert_eq!(grid.read("prompts"), "asked\n");

    let sessions = fs::read_to_string(format!("/proc/{0}/task/{0}/children", sshd.0.id())).unwrap();
    sessions
        .split_whitespace()
        .for_each(|pid| signal(pid.parse().unwrap(), Signal::KILL));
    let log = || fs::read_to_string(grid.path("feira/ssh/alpha/agent.log")).unwrap();
    until("it asks for a new sign-in", || {
        log().contains("feira site connect alpha")
    });
    grid.write("go", "");
    until("the job has ended at Slurm", || {
        bed.alpha.shell("squeue -h").is_empty()
    });
    assert_eq!(grid.job(&id)["state"], "running");

    grid.ok("site connect alpha");
    grid.ok(&format!("wait {id}"));
    assert_eq!(grid.ok(&format!("logs {id}")), "started\nended");
    assert_eq!(
        (grid.read("runs"), grid.read("prompts")),
        ("run\n".into(), "asked\nasked\n".into())
    );
    grid.ok("site remove alpha");
    assert!(!grid.path("feira/ssh/alpha").exists());
}
