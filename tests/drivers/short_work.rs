//! Pilots and a sweep, on the engines other than Slurm.

use std::collections::BTreeSet;

use super::htcondor::Pool;
use super::{Engine, Site, gridengine};
use crate::grid::{GATED, Grid, until};

/// `own_id` is a line of shell that prints the id of the engine's job in which it runs.
fn check(engine: &Engine, own_id: &str) {
    let grid = Grid::up("--no-site");
    let site = Site::new(&grid, engine);
    let agent = site.join("--no-history");
    let sweep = "sweep --range 0..3000 -- sh -c 'seq $1 $(($2 - 1))' sh {start} {end}";
    let check_a_sweep = || {
        let mut numbers = Vec::from_iter(
            grid.ok(sweep)
                .lines()
                .map(|line| line.parse::<u32>().unwrap()),
        );
        numbers.sort_unstable();
        assert_eq!(numbers, Vec::from_iter(0..3000));
    };
    check_a_sweep();
    until("the engine is empty", || engine.jobs() == Some(0));
    drop(agent);

    // The first job keeps the pilot, which has room for one more.
    let _agent = site.start("--poll 1s --no-history --pilots 1 --pilot-idle 2s");
    let gated = grid.ok(&format!("submit --time 10m -- {GATED}"));
    grid.await_state(&gated, "running");
    grid.write("id.sh", own_id);
    let ids = Vec::from_iter((0..6).map(|_| grid.ok("submit --time 1m id.sh")));
    grid.ok(&format!("wait {}", ids.join(" ")));
    let printed = BTreeSet::from_iter(ids.iter().map(|id| grid.ok(&format!("logs {id}"))));
    let pilot = engine.shell(engine.queue.unwrap());
    assert_eq!(
        printed,
        [pilot.split_whitespace().next().unwrap().to_owned()].into()
    );

    check_a_sweep();
    grid.write("go", "");
    grid.ok(&format!("wait {gated}"));
    until("the pilot is given back", || engine.jobs() == Some(0));
}

#[test]
#[ignore = "needs the Grid Engine testbed"]
fn grid_engine_runs_sweeps_and_pilots() {
    let (engine, _turn) = gridengine::take();
    check(&engine, "echo $JOB_ID");
}

#[test]
#[ignore = "needs the HTCondor testbed"]
fn htcondor_runs_sweeps_and_pilots() {
    check(
        &Pool::take().engine,
        "sed -n 's/^ClusterId = //p' \"$_CONDOR_JOB_AD\"",
    );
}
