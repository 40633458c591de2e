//! One grid of every engine that can run here.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;

use super::{Site, gridengine, htcondor, local, slurm};
use crate::grid::{Grid, until};

#[test]
#[ignore = "needs the Slurm, HTCondor and Grid Engine testbeds"]
fn array_spreads_over_four_engines_and_runs_each_task_once() {
    let (clusters, pool, (cell, _turn)) = (
        crate::slurm::Testbed::take(),
        htcondor::Pool::take(),
        gridengine::take(),
    );
    let engines = [
        &slurm::engine(&clusters.beta),
        &pool.engine,
        &cell,
        &local::engine(),
    ];
    let grid = Grid::up("--no-site");
    let _agents = engines.map(|engine| Site::new(&grid, engine).join("--no-history"));
    // The agents have different accounts.
    grid.write("runs", "");
    std::fs::set_permissions(grid.path("cwd/runs"), PermissionsExt::from_mode(0o666)).unwrap();

    // The first tasks wait, or the quickest site would be through before the slowest has begun.
    let task = "echo $FEIRA_TASK_ID $FEIRA_SITE >> runs; until [ -e go ]; do sleep 0.5; done";
    let id = grid.ok(&format!("submit --array 1-200 --time 5m -- sh -c '{task}'"));
    let column = |place| -> Vec<String> {
        grid.read("runs")
            .lines()
            .filter_map(|line| Some(line.split(' ').nth(place)?.to_owned()))
            .collect()
    };
    let names = BTreeSet::from(engines.map(|engine| engine.driver.to_owned()));
    until("every site runs a task", || {
        BTreeSet::from_iter(column(1)) == names
    });
    grid.write("go", "");
    grid.ok(&format!("wait {id}"));

    let mut indices = Vec::from_iter(column(0).iter().map(|index| index.parse::<u32>().unwrap()));
    indices.sort_unstable();
    assert_eq!(indices, Vec::from_iter(1..=200));
    let sites = column(1);
    for name in names {
        println!(
            "{name} ran {} tasks",
            sites.iter().filter(|site| **site == name).count()
        );
    }
}
