//! Real processes under faults: nothing acknowledged is lost, and the message says what happened.

mod clocks;
mod damage;
mod disk;
mod kills;
mod partition;
mod recovery;
mod restores;
mod twins;

use std::fs::{self, File};
use std::process::{Command, Stdio};

use crate::grid::{GATED, Grid, Running, until};

/// Starts a broker or an agent without waiting for it. It writes to the log `NAME.log`.
fn spawn(grid: &Grid, name: &str, command: &mut Command) -> Running {
    let log = File::options()
        .append(true)
        .create(true)
        .open(grid.path(&format!("{name}.log")))
        .unwrap();
    Running(command.stdout(Stdio::null()).stderr(log).spawn().unwrap())
}

fn log(grid: &Grid, name: &str) -> String {
    fs::read_to_string(grid.path(&format!("{name}.log"))).unwrap()
}

/// The agent of a site, with a home of its own.
fn agent(grid: &Grid, home: &str, options: &str) -> Command {
    let mut command = grid.command(&format!("agent {options}"));
    command.env("FEIRA_HOME", grid.path(home));
    command
}

/// Waits for a job of [`GATED`], and checks that it ran once and that its log is whole.
#[track_caller]
fn assert_ran_once(grid: &Grid, id: &str) {
    grid.await_state(id, "completed");
    assert_eq!(
        (grid.ok(&format!("logs {id}")), grid.read("runs")),
        ("started\nended".into(), "run\n".into())
    );
    assert_eq!(grid.job(id)["attempts"].as_array().unwrap().len(), 1);
    grid.ok("credits audit");
}

/// Submits a job of [`GATED`], and waits for its first line.
fn start_gated(grid: &Grid) -> String {
    let id = grid.ok(&format!("submit --time 5m -- {GATED}"));
    until("the log has begun", || {
        grid.ok(&format!("logs {id}")) == "started"
    });
    id
}
