//! Backups, and what becomes of the work that a restore has forgotten.

use std::fs;

use crate::grid::{GATED, Grid, until};

/// Stops the grid, and starts it again from the file `backup`.
fn restore(grid: &Grid) {
    let address = grid.address();
    grid.ok("down");
    fs::remove_dir_all(grid.path("feira/broker")).unwrap();
    grid.ok("restore backup");
    grid.ok(&format!("up --listen {address}"));
}

#[test]
fn new_job_never_gets_the_id_or_the_results_of_a_forgotten_one() {
    let grid = Grid::up("--cpus 2");
    grid.ok("backup backup");
    let mut ids = Vec::new();
    for word in ["first", "second", "third"] {
        let id = grid.ok(&format!(
            "submit --anywhere -- sh -c 'echo {word}; echo > {word}; sleep 3'"
        ));
        until("it has printed", || {
            !grid.ok(&format!("logs {id}")).is_empty()
        });
        assert_eq!(grid.ok(&format!("logs {id}")), word);
        assert!(!ids.contains(&id), "{id} {ids:?}");
        ids.push(id);
        if word != "third" {
            restore(&grid);
        }
    }

    grid.ok(&format!("wait {}", ids[2]));
    grid.ok(&format!("fetch {} got", ids[2]));
    let names = fs::read_dir(grid.path("cwd/got"))
        .unwrap()
        .map(|entry| entry.unwrap().file_name());
    assert_eq!(Vec::from_iter(names), ["third"]);
}

#[test]
fn job_that_forbids_a_second_run_runs_after_a_restore_only_if_it_has_not_since_the_backup() {
    let grid = Grid::up("--cpus 1");
    let gate = |file| format!("sh -c 'until [ -e {file} ]; do sleep 0.05; done'");
    let pay = |name| {
        grid.ok(&format!(
            "submit --no-retry -- sh -c 'echo {name} >> ledger'"
        ))
    };
    let first = grid.ok(&format!("submit -- {}", gate("one")));
    grid.await_state(&first, "running");
    let (ran, between, waited) = (
        pay("ran"),
        grid.ok(&format!("submit -- {}", gate("two"))),
        pay("waited"),
    );
    grid.ok("backup backup");
    grid.write("one", "");
    grid.await_state(&between, "running");

    restore(&grid);
    grid.write("two", "");
    grid.ok(&format!("wait {first} {between} {waited}"));
    grid.feira(&format!("wait {ran}"))
        .fails(1, "after the backup");
    assert_eq!(grid.read("ledger"), "ran\nwaited\n");
}

#[test]
fn job_that_runs_through_a_restore_goes_on() {
    let grid = Grid::up("--cpus 1");
    let id = super::start_gated(&grid);
    grid.ok("backup backup");
    restore(&grid);
    grid.write("go", "");
    super::assert_ran_once(&grid, &id);
}

#[test]
fn task_whose_files_went_to_the_forgotten_store_is_not_called_complete() {
    let grid = Grid::up("--cpus 1");
    let dir = grid.path("cwd").display().to_string();
    let script = format!(
        "echo > out.$FEIRA_TASK_ID; until [ -e {dir}/go.$FEIRA_TASK_ID ]; do sleep 0.05; done"
    );
    let id = grid.ok(&format!(
        "submit --anywhere --array 1-2 --time 5m --deadline 1h -- sh -c '{script}'"
    ));
    grid.await_state(&id, "running");
    grid.ok("backup backup");
    grid.write("go.1", "");
    grid.ok(&format!("wait {id}_1"));

    restore(&grid);
    grid.write("go.2", "");
    grid.feira(&format!("wait {id}")).fails(1, "are gone");
    let again = grid.ok(&format!("retry {id} --failed"));
    grid.ok(&format!("wait {again}"));
    grid.ok(&format!("fetch {again} got"));
    assert_eq!(
        [grid.read("got/out.1"), grid.read("got/out.2")],
        ["\n", "\n"]
    );
}

#[test]
fn backup_replaces_an_earlier_one_and_nothing_else() {
    let grid = Grid::up("--cpus 1");
    grid.write("thesis.tex", "text");

    grid.feira("backup thesis.tex").fails(2, "is no backup");
    grid.feira("backup ../feira/login.json")
        .fails(2, "is no backup");
    for name in ["feira.db", "feira.db-journal"] {
        grid.feira(&format!("backup ../feira/broker/{name}"))
            .fails(2, "the broker's own directory");
    }
    grid.ok("backup backup");
    grid.ok("backup backup");
    assert_eq!(grid.read("thesis.tex"), "text");
}

#[test]
fn job_in_place_that_a_new_agent_cannot_account_for_is_not_run_beside_itself() {
    let grid = Grid::up("--no-site");
    let _old = grid.agent(
        "desk",
        &format!("--join {} --driver local", grid.ok("site add desk")),
        &[],
    );
    let id = grid.ok(&format!("submit -- {GATED}"));
    grid.await_state(&id, "running");
    let mut new = super::agent(
        &grid,
        "new",
        &format!("--join {} --driver local", grid.ok("site token desk")),
    );
    let _new = grid.start_agent("desk", &mut new);

    grid.feira(&format!("wait {id}"))
        .fails(1, "may still run there");
    grid.write("go", "");
    assert_eq!(grid.read("runs"), "run\n");
}
