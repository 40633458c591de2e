//! Controllers, agents and brokers that fail while a job is on its way.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;

use super::Testbed;
use crate::grid::{GATED, Grid, signal, until};

const COUNTED: &str = "sh -c 'echo run >> runs'";

#[test]
#[ignore = "needs the Slurm testbed"]
fn job_runs_once_when_the_controller_freezes_during_sbatch() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let _agent = bed.alpha.join(&grid, "", "");
    signal(bed.alpha.controller(), Signal::STOP);
    let id = grid.ok(&format!("submit -- {COUNTED}"));
    until("sbatch has given up", || {
        grid.job(&id)["reason"]
            .as_str()
            .unwrap_or_default()
            .contains("timed out")
    });
    signal(bed.alpha.controller(), Signal::CONT);
    grid.ok(&format!("wait {id}"));
    until("the queue is empty", || {
        bed.alpha.shell("squeue -h").is_empty()
    });
    assert_eq!(grid.read("runs"), "run\n");
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn job_runs_once_when_the_agent_is_killed_around_sbatch() {
    let bed = Testbed::take();
    let real = bed.alpha.shell("command -v sbatch");
    // With `--begin`, the job is still in the queue when the next agent looks for it.
    for deed in [
        format!("{real} \"$@\""),
        format!("{real} --begin=now+4 \"$@\""),
        "true".to_owned(),
    ] {
        let grid = Grid::up("--no-site");
        grid.write(
            "bin/sbatch",
            &format!("#!/bin/sh\n{deed}\nkill -KILL $PPID\n"),
        );
        std::fs::set_permissions(
            grid.path("cwd/bin/sbatch"),
            PermissionsExt::from_mode(0o755),
        )
        .unwrap();
        let path = format!(
            "{}:{}",
            grid.path("cwd/bin").display(),
            std::env::var("PATH").unwrap()
        );
        let options = format!(
            "--join {} --driver slurm --poll 1s",
            grid.ok("site add alpha")
        );
        let mut doomed = grid.agent(
            "alpha",
            &options,
            &[("SLURM_CONF", bed.alpha.conf()), ("PATH", path.into())],
        );
        let id = grid.ok(&format!("submit -- {COUNTED}"));
        assert_eq!(doomed.0.wait().unwrap().code(), None);

        let _agent = grid.agent("alpha", "", &[("SLURM_CONF", bed.alpha.conf())]);
        grid.ok(&format!("wait {id}"));
        until("the queue is empty", || {
            bed.alpha.shell("squeue -h").is_empty()
        });
        assert_eq!(grid.read("runs"), "run\n", "{deed}");
    }
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn killed_broker_loses_nothing_and_the_audit_passes() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let _agent = bed.beta.join(&grid, "--price 3600", "--trust guest");
    let token = grid.ok("user add guest");
    grid.ok("credits grant guest 1000");
    let id = grid
        .as_user(
            &token,
            &format!("submit --time 5m --deadline 1h -- {GATED}"),
        )
        .ok();
    until("the log has begun", || {
        grid.ok(&format!("logs {id}")) == "started"
    });
    grid.kill_broker();
    grid.ok("up --no-site");
    assert_eq!(grid.json("credits balance guest")["held"], "360");
    grid.kill_broker();
    grid.write("go", "");
    until("the job has ended at Slurm", || {
        bed.beta.shell("squeue -h").is_empty()
    });
    grid.ok("up --no-site");

    grid.ok(&format!("wait {id}"));
    assert_eq!(
        (grid.ok(&format!("logs {id}")), grid.read("runs")),
        ("started\nended".into(), "run\n".into())
    );
    let cost = &grid.job(&id)["cost"];
    assert!(cost != "0" && *cost == grid.json("credits balance admin")["available"]);
    assert_eq!(grid.json("credits balance guest")["held"], "0");
    grid.ok("credits audit");
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn job_cancelled_by_hand_at_slurm_is_not_run_again() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let _agent = bed.beta.join(&grid, "", "");
    let id = grid.ok(&format!("submit -- {GATED}"));
    until("it runs", || {
        grid.job(&id)["state"] == "running" && !grid.read("runs").is_empty()
    });
    bed.beta.shell(&format!(
        "scancel {}",
        grid.job(&id)["engine_id"].as_str().unwrap()
    ));
    grid.feira(&format!("wait {id}"))
        .fails(1, "cancelled at Slurm");
    assert_eq!(grid.read("runs"), "run\n");
}
