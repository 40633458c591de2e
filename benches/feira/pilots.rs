//! 2,000 trivial tasks on the Slurm testbed's `alpha`, whose directory is in `FEIRA_TESTBED`: as
//! Slurm's own jobs, and through pilots, which must first be submitted.

use std::process::Command;

use serde_json::{Value, json};

use crate::grid::{Grid, Said, until};

const TASKS: u32 = 2000;

pub fn measure() {
    let Some(dir) = std::env::var_os("FEIRA_TESTBED") else {
        return println!("it needs FEIRA_TESTBED");
    };
    let conf = std::path::Path::new(&dir).join("alpha/slurm.conf");
    let slurm = |line: &str| {
        Said::of(
            Command::new("sh")
                .args(["-ec", line])
                .env("SLURM_CONF", &conf)
                .current_dir("/"),
        )
        .ok()
    };
    let timed = |work: &dyn Fn()| {
        until("the queue is empty", || slurm("squeue -h").is_empty());
        crate::timing::timed(work)
    };
    let separate = timed(&|| {
        slurm(&format!(
            "for _ in $(seq {TASKS}); do sbatch -o /dev/null -t 1 --wrap true; done; while squeue -h | grep -q .; do sleep 0.2; done"
        ));
    });
    println!(
        "| Way | Time | Times as fast |\n| --- | --- | --- |\n| Separate Slurm jobs | {separate:.1} s | 1 |"
    );

    let grid = Grid::up("--no-site");
    let options = format!(
        "--join {} --driver slurm --poll 2s --pilots --pilot-idle 1s --no-history",
        grid.ok("site add alpha")
    );
    let _agent = grid.agent("alpha", &options, &[("SLURM_CONF", conf.clone())]);
    let array = timed(&|| _ = grid.ok(&format!("run --time 1m --array 1-{TASKS} -- true")));
    println!(
        "| One array, through pilots | {array:.1} s | {:.0} |",
        separate / array
    );
    let (client, job) = (
        grid.client(),
        json!({"request": {"time_s": 60, "portable": true}, "payload": {"program": {"command": ["true"]}}}),
    );
    let jobs = timed(&|| {
        (0..TASKS).for_each(|_| _ = client.post::<Value>("/jobs", &job).unwrap());
        until("all have ended", || grid.api("/jobs?limit=1") == json!([]));
    });
    assert!(
        grid.api("/jobs?all=true")
            .as_array()
            .unwrap()
            .iter()
            .all(|job| job["state"] == "completed")
    );
    println!(
        "| Separate Feira jobs, through pilots | {jobs:.1} s | {:.0} |",
        separate / jobs
    );
    until("the pilots are given back", || {
        slurm("squeue -h").is_empty()
    });
}
