//! Machines whose clocks are hours off, or step, and a broker that stands still.

use std::path::PathBuf;
use std::process::Command;

use rustix::process::Signal;

use super::{assert_ran_once, start_gated};
use crate::grid::{GATED, Grid, Said, now, seconds, signal, until};

/// The variables under which a program's clock is off by what the file `offset` holds.
fn faked(grid: &Grid, offset: &str) -> Vec<(&'static str, PathBuf)> {
    step(grid, offset);
    let library =
        Said::of(Command::new("faketime").args(["-m", "now", "printenv", "LD_PRELOAD"])).ok();
    vec![
        ("LD_PRELOAD", library.into()),
        ("FAKETIME_TIMESTAMP_FILE", grid.path("cwd/offset")),
        ("FAKETIME_NO_CACHE", "1".into()),
        ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
    ]
}

fn step(grid: &Grid, offset: &str) {
    grid.write("offset.new", offset);
    std::fs::rename(grid.path("cwd/offset.new"), grid.path("cwd/offset")).unwrap();
}

/// Checks that a promised job completes, at times that are true by this machine's clock.
#[track_caller]
fn check_a_promise(grid: &Grid) {
    let began = now();
    let id = grid.ok("submit --anywhere --time 1m --deadline 10m -- sleep 1");
    grid.ok(&format!("wait {id}"));
    let job = grid.job(&id);
    let (start, end) = (seconds(&job["started_at"]), seconds(&job["ended_at"]));

    assert!(began <= start && start < end && end <= now(), "{job}");
    assert_eq!(job["promise"]["kept"], true);
}

#[test]
#[ignore = "needs faketime"]
fn site_whose_clock_is_hours_off_and_steps_either_way_keeps_its_promises() {
    let grid = Grid::up("--no-site");
    let options = format!(
        "--join {} --driver local --cpus 2",
        grid.ok("site add desk")
    );
    let _agent = grid.agent("desk", &options, &faked(&grid, "+2h"));
    let through_it_all = start_gated(&grid);

    for offset in ["+2h", "-3h", "+5h"] {
        step(&grid, offset);
        check_a_promise(&grid);
    }
    grid.write("go", "");
    assert_ran_once(&grid, &through_it_all);
}

#[test]
#[ignore = "needs faketime"]
fn broker_whose_clock_steps_either_way_reruns_nothing() {
    let grid = Grid::bare();
    Said::of(
        grid.command("up --listen 127.0.0.1:0 --no-site")
            .envs(faked(&grid, "+0h")),
    )
    .ok();
    let options = format!(
        "--join {} --driver local --cpus 2",
        grid.ok("site add desk")
    );
    let _agent = grid.agent("desk", &options, &[]);
    let dir = grid.path("cwd").display().to_string();
    let id = grid.ok(&format!(
        "submit --anywhere --time 5m -- sh -c 'cd {dir}; exec \"$@\"' - {}",
        GATED
    ));
    grid.await_state(&id, "running");

    for offset in ["+2h", "-3h"] {
        step(&grid, offset);
        until("a promise is to be had", || {
            grid.feira("quote --time 1m --deadline 10m -- true").code == 0
        });
        grid.feira("run --time 1m --deadline 10m -- true")
            .fails(0, "promise kept");
    }
    grid.write("go", "");
    assert_ran_once(&grid, &id);
}

#[test]
#[ignore = "needs faketime"]
fn deadline_from_now_counts_by_the_brokers_clock() {
    let grid = Grid::up("--cpus 1");
    for offset in ["-2h", "+2h"] {
        let mut submit = grid.command("submit --anywhere --time 1m --deadline 10m -- true");
        let job = grid.job(&Said::of(submit.envs(faked(&grid, offset))).ok());
        let time_given = seconds(&job["promise"]["deadline"]) - seconds(&job["submitted_at"]);
        assert!((540.0..=601.0).contains(&time_given), "{job}");
    }
}

#[test]
fn job_that_ends_in_time_while_the_broker_stands_still_has_kept_its_promise() {
    let grid = Grid::up("--cpus 1");
    let id = grid.ok(&format!("submit --time 15s --deadline 20s -- {}", GATED));
    until("it runs", || grid.job(&id)["state"] == "running");
    let (broker, deadline) = (
        grid.broker_pid(),
        seconds(&grid.job(&id)["promise"]["deadline"]),
    );

    signal(broker, Signal::STOP);
    grid.write("go", "");
    until("the deadline has passed", || now() > deadline + 1.0);
    signal(broker, Signal::CONT);

    assert_ran_once(&grid, &id);
    assert_eq!(grid.job(&id)["promise"]["kept"], true);
}
