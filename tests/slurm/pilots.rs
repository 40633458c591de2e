//! Short jobs inside allocations that the agent holds.

use std::collections::BTreeSet;

use rustix::process::Signal;

use super::Testbed;
use crate::grid::{GATED, Grid, signal, until};

#[test]
#[ignore = "needs the Slurm testbed"]
fn jobs_share_a_pilot_that_promises_firmly_outlives_its_agent_and_is_given_back() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let agent = bed.beta.join(&grid, "", "--pilots 1 --pilot-idle 2s");
    grid.feira("submit --time 1m --deadline 1h --firm -- true")
        .fails(3, "`likely`");

    // The first job keeps the pilot, which has room for one more.
    let gated = grid.ok(&format!("submit --time 10m -- {GATED}"));
    grid.await_state(&gated, "running");
    let ids = Vec::from_iter(
        (0..6).map(|_| grid.ok("submit -- sh -c 'echo $SLURM_JOB_ID $SLURM_CPUS_PER_TASK'")),
    );
    grid.ok(&format!("wait {}", ids.join(" ")));
    let pilot = bed.beta.shell("squeue -h -o %i");
    let printed = BTreeSet::from_iter(ids.iter().map(|id| grid.ok(&format!("logs {id}"))));
    assert_eq!(printed, [format!("{pilot} 1")].into());

    let firm = "--time 1m --deadline 5m --firm -- true";
    until("the broker knows the pilot", || {
        grid.feira(&format!("quote {firm}")).code == 0
    });
    assert!(
        grid.feira(&format!("run {firm}"))
            .err
            .contains("promise kept")
    );
    grid.feira("submit --time 1m --cpus 2 --deadline 5m --firm -- true")
        .fails(3, "`likely`");
    assert_ne!(
        grid.ok("run --ntasks 2 -- sh -c 'echo $SLURM_JOB_ID'"),
        pilot
    );

    let doomed = grid.ok("submit -- sleep 1000");
    grid.await_state(&doomed, "running");
    drop(agent);
    let _agent = grid.agent("beta", "", &[("SLURM_CONF", bed.beta.conf())]);
    grid.ok(&format!("cancel {doomed}"));
    grid.await_state(&doomed, "cancelled");
    grid.write("go", "");
    grid.ok(&format!("wait {gated}"));
    assert_eq!(grid.read("runs"), "run\n");
    until("the pilot is given back", || {
        bed.beta.shell("squeue -h").is_empty()
    });
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn pilot_fits_the_window_and_its_end_loses_no_job() {
    let bed = Testbed::take();
    bed.beta.shell(
        "scontrol create reservation starttime=now+30minutes duration=600 nodes=ALL users=nobody",
    );
    let grid = Grid::up("--no-site");
    let _agent = bed.beta.join(&grid, "", "--pilots");
    let id = grid.ok(&format!("submit --time 5m -- {GATED}"));
    until("it runs", || grid.read("runs") == "run\n");
    assert!(bed.beta.shell("squeue -h -o %l").starts_with('2'));

    bed.beta.shell("scancel -u root");
    until("it runs again", || grid.read("runs") == "run\nrun\n");
    grid.write("go", "");
    grid.ok(&format!("wait {id}"));

    let _refused = bed
        .alpha
        .join(&grid, "", "--pilots --engine-arg=--reservation=none");
    grid.feira("run --site alpha -- true")
        .fails(125, "reservation is invalid");
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn job_whose_pilot_is_killed_is_gone_before_its_retry_starts() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let _agent = bed.beta.join(&grid, "", "--pilots");
    grid.write(
        "job.sh",
        "#!/bin/sh\nexec 9> lock\nflock -n 9 || echo beside >> runs\necho $FEIRA_PILOT >> runs\n\
         trap '' TERM\nuntil [ -e go ]; do sleep 0.05; done\n",
    );
    let id = grid.ok("submit --time 5m job.sh");
    until("it runs", || grid.read("runs").ends_with('\n'));

    signal(grid.read("runs").trim().parse().unwrap(), Signal::KILL);
    until("it runs again", || grid.read("runs").lines().count() > 1);
    grid.write("go", "");
    grid.ok(&format!("wait {id}"));
    assert!(!grid.read("runs").contains("beside"));
}
