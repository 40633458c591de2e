//! Promising, running and settling on Slurm.

use serde_json::json;

use super::Testbed;
use crate::grid::{GATED, Grid, now, seconds, until};

#[test]
#[ignore = "needs the Slurm testbed"]
fn job_runs_in_the_gap_before_a_reservation_and_a_longer_one_is_refused() {
    let bed = Testbed::take();
    let full = bed.alpha.occupy("-N4 --exclusive -t 300");
    until("alpha is full", || bed.alpha.state(&full) == "RUNNING");
    bed.beta.shell(
        "scontrol create reservation starttime=now+30minutes duration=180 nodes=ALL users=nobody",
    );
    let grid = Grid::up("--no-site");
    let _agents = [&bed.alpha, &bed.beta].map(|cluster| cluster.join(&grid, "", ""));

    let windows = grid.json("windows");
    let open: Vec<_> = windows
        .as_array()
        .unwrap()
        .iter()
        .filter(|window| seconds(&window["start_at"]) <= now())
        .collect();
    assert!(!open.is_empty());
    for window in open {
        let minutes = (seconds(&window["end_at"]) - now()) / 60.0;
        assert!(
            window["site"] == "beta" && window["cpus"] == 8 && (27.0..30.0).contains(&minutes),
            "{window}"
        );
    }

    let said =
        grid.feira("run --time 5m --deadline 20m -- sh -c 'echo $SLURM_CLUSTER_NAME; exit 4'");
    assert_eq!(said.fails(4, "promise kept").out, "beta\n");
    let job = grid.job("1");
    assert_eq!(
        (&job["site"], &job["promise"]["grade"]),
        (&json!("beta"), &json!("likely"))
    );

    let said = grid
        .feira("submit --time 1h --deadline 2h -- true")
        .fails(3, "at `beta`. Try `--deadline");
    let advised = said.err.split('\'').nth(1).unwrap();
    let offer = &grid.json(&format!("quote --time 1h --deadline '{advised}' -- true"))["offers"][0];
    assert!(
        (267.0..271.0).contains(&((seconds(&offer["finish_by"]) - now()) / 60.0)),
        "{offer}"
    );
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn scripts_with_ranks_gpus_and_arrays_run_as_under_sbatch() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let _agent = bed.alpha.join(&grid, "", "");
    let ranks = "srun sh -c 'echo $SLURM_NODEID $SLURM_LOCALID' | sort";
    grid.write(
        "mpi.sh",
        &format!("#!/bin/bash\n#SBATCH -N 2 --ntasks-per-node=2 -t 2 -o %x.out -J mpi\n{ranks}\n"),
    );
    assert_eq!(
        (grid.ok("run mpi.sh") + "\n", grid.read("mpi.out")),
        ("0 0\n0 1\n1 0\n1 1\n".into(), grid.ok("logs 1") + "\n")
    );

    grid.write(
        "gpu.sh",
        "#!/bin/sh\n#SBATCH -p gpu --gres=gpu:2 -A root\necho $SLURM_JOB_PARTITION $CUDA_VISIBLE_DEVICES\n",
    );
    assert_eq!(grid.ok("run gpu.sh"), "gpu 0,1");
    grid.feira("submit --time 2h --deadline 1d gpu.sh")
        .fails(3, "at most 1h");
    grid.feira("submit --time 2h --partition gpu -- true")
        .fails(3, "at most 1h");
    grid.feira("submit --gpus 3 -- true").fails(3, "too small");

    grid.write(
        "array.sh",
        "#!/bin/sh\n#SBATCH --array=1-40 -t 1 -o task-%a.out\necho $SLURM_ARRAY_TASK_ID\n",
    );
    grid.ok("run array.sh");
    assert!((1..=40).all(|index| grid.read(&format!("task-{index}.out")) == format!("{index}\n")));
    grid.feira("run --engine-arg alpha:--account=nobodys -- true")
        .fails(125, "Invalid account");
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn queued_job_says_why_it_waits() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let _agent = bed.beta.join(&grid, "", "");
    let running = grid.ok(&format!("submit --nodes 2 --exclusive -- {GATED}"));
    grid.await_state(&running, "running");
    let queued = grid.ok("submit -- true");
    let reason = || {
        grid.job(&queued)["reason"]
            .as_str()
            .unwrap_or_default()
            .to_owned()
    };
    until("the reason is known", || {
        reason().contains("waits for running jobs to end (Resources); the engine plans it")
    });
}

#[test]
#[ignore = "needs the Slurm testbed, and the Landlock of Linux 6.12"]
fn strangers_job_gets_its_files_pays_for_its_time_and_cannot_read_the_token() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let _agent = bed
        .beta
        .join(&grid, "--price 1800", "--lend --work-dir ../work");
    crate::lending::check_a_strangers_job(&grid, "beta");
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn agent_that_runs_once_submits_a_job_and_later_collects_it() {
    let bed = Testbed::take();
    let mut grid = Grid::up("--no-site");
    grid.env
        .push(("SLURM_CONF".into(), bed.beta.conf().display().to_string()));
    grid.ok(&format!(
        "agent --once --join {} --driver slurm --no-history",
        grid.ok("site add beta")
    ));
    let id = grid.ok("submit -- echo by cron");
    grid.ok("agent --once");
    until("the job has ended at Slurm", || {
        bed.beta.shell("squeue -h").is_empty()
    });
    grid.ok("agent --once");
    assert_eq!(
        (
            grid.ok(&format!("logs {id}")),
            grid.job(&id)["state"].take()
        ),
        ("by cron".into(), json!("completed"))
    );
}
