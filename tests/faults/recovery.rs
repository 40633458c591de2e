//! Brokers, agents and runners that die.

use rustix::process::Signal;
use serde_json::json;

use super::{assert_ran_once, start_gated};
use crate::grid::{GATED, Grid, lives, signal, until};

#[test]
fn killed_broker_loses_neither_a_running_nor_a_waiting_job() {
    let grid = Grid::up("--cpus 1");
    let running = start_gated(&grid);
    let waiting = grid.ok("submit --time 1m --deadline 1h -- echo second");
    grid.kill_broker();
    grid.write("go", "");
    grid.ok("up");
    grid.ok(&format!("wait {running} {waiting}"));
    assert_ran_once(&grid, &running);
    assert_eq!(grid.job(&waiting)["promise"]["kept"], true);
}

#[test]
fn job_outlives_down_and_is_collected_by_up() {
    let grid = Grid::up("--cpus 3");
    let id = grid.ok(&format!("submit -- {GATED}"));
    grid.await_state(&id, "running");
    grid.ok("down");
    grid.write("go", "");
    grid.ok("up");
    grid.ok(&format!("wait {id}"));
    assert_eq!(
        (grid.read("runs"), &grid.json("sites")[0]["cpus"]),
        ("run\n".into(), &json!(3))
    );
}

#[test]
fn job_whose_runner_is_killed_runs_again_unless_that_is_forbidden() {
    let grid = Grid::up("");
    for (option, state, runs) in [("--no-retry", "failed", 1), ("", "running", 2)] {
        grid.write("runs", "");
        let id = grid.ok(&format!("submit {option} -- {GATED}"));
        until("it runs", || {
            grid.job(&id)["state"] == "running" && !grid.read("runs").is_empty()
        });
        signal(
            grid.job(&id)["engine_id"]
                .as_str()
                .unwrap()
                .parse()
                .unwrap(),
            Signal::KILL,
        );
        until("it is settled", || {
            grid.job(&id)["state"] == state && grid.read("runs").lines().count() == runs
        });
        assert_eq!(grid.job(&id)["attempts"][0]["state"], "lost");
    }
}

#[test]
fn no_process_outlives_a_runner_that_is_killed_while_its_agent_is_away() {
    let grid = Grid::up("--cpus 1");
    let hiders = "setsid sleep 1000 & echo $!; (env -i sleep 1000 & echo $!); echo $$";
    let id = grid.ok(&format!(
        "submit -- sh -c '({hiders}) > found; mv found pids; wait; sleep 1000'"
    ));
    until("it has started them", || {
        !grid.read("pids").is_empty() && grid.job(&id)["state"] == "running"
    });
    let runner = grid.job(&id)["engine_id"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    grid.ok("down");

    signal(runner, Signal::KILL);
    until("all are gone", || !grid.read("pids").lines().any(lives));
}
