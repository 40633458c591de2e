//! The shims, called by hand and by the real tools of `tests/requirements.txt`.

mod tools;

use std::process::{Command, Stdio};

use crate::grid::{GATED, Grid, Said};

pub use tools::psij_sees_each_end;

impl Grid {
    /// Writes the shims, and puts them first on the PATH of all later commands.
    pub fn with_shims(mut self) -> Self {
        self.ok("shims 'my shims'");
        let path = format!(
            "{}:{}",
            self.path("cwd/my shims").display(),
            std::env::var("PATH").unwrap()
        );
        self.env.push(("PATH".into(), path));
        self
    }

    /// A line of shell, in the directory and with the variables that `feira` gets.
    pub fn shell(&self, line: &str) -> Command {
        let feira = self.command("");
        let mut command = Command::new("sh");
        command
            .args(["-c", line])
            .current_dir(self.path("cwd"))
            .stdin(Stdio::null())
            .env_clear();
        command.envs(
            feira
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        command
    }

    pub fn said(&self, line: &str) -> Said {
        Said::of(&mut self.shell(line))
    }
}

#[test]
fn the_calls_of_nextflow_submit_list_and_cancel_jobs() {
    let grid = Grid::up("--cpus 2").with_shims();
    let head = "#!/bin/bash\n#SBATCH -J nf-align_(1)\n#SBATCH -o task.log\n#SBATCH --no-requeue\n\
        #SBATCH --signal B:USR2@30\n#SBATCH -c 2\n#SBATCH -t 00:05:00\n#SBATCH --mem 100M\n";
    grid.write(".command.run", &format!("{head}{GATED}\n"));
    let promised = grid.said("FEIRA_SHIM_OPTIONS='--deadline 1h' sbatch .command.run");
    assert_eq!(promised.ok(), "Submitted batch job 1");
    assert_eq!(grid.job("1")["promise"]["grade"], "firm");
    assert_eq!(
        grid.said("sbatch --parsable -t 7 -J piped < .command.run")
            .ok(),
        "2"
    );
    assert_eq!(grid.job("2")["time_s"].as_f64(), Some(420.0));
    grid.await_state("1", "running");

    let listing = || {
        grid.said("squeue --noheader -o '%i %t' -t all -p batch -u somebody")
            .ok()
    };
    assert_eq!(listing(), "1 R\n2 PD");
    assert_eq!(
        grid.said("squeue -t pending -o '%.6i|%7j|%T'").ok(),
        " JOBID|NAME   |STATE\n     2|piped  |PENDING"
    );
    grid.said("scancel 2 99").fails(1, "99");
    grid.write("go", "");
    grid.ok("wait 1");
    assert_eq!(listing(), "1 CD\n2 CA");
    assert_eq!(grid.said("squeue -h; scancel -Q 1 99").ok(), "");
    assert_eq!(grid.read("task.log"), "started\nended\n");
}

#[test]
fn an_option_outside_the_subset_is_refused_by_name() {
    let grid = Grid::bare().with_shims();
    grid.write("plain.sh", "true\n");
    grid.write("array.sh", "#SBATCH --array 0-3\ntrue\n");
    grid.write("held.sh", "#SBATCH -H\ntrue\n");
    for (line, name) in [
        ("sbatch -d afterok:1 plain.sh", "`--dependency` is outside"),
        ("sbatch --wrap true", "`--wrap` is outside"),
        ("sbatch --signal=INT@60 plain.sh", "`--signal`"),
        ("sbatch array.sh", "`--array` is outside"),
        ("sbatch held.sh", "`--hold` is outside"),
        (
            "FEIRA_SHIM_OPTIONS='--dedline 1h' sbatch plain.sh",
            "FEIRA_SHIM_OPTIONS: unexpected argument '--dedline'",
        ),
        (
            "FEIRA_SHIM_OPTIONS='--key once' sbatch plain.sh",
            "remove `--key`",
        ),
        ("squeue --start", "'--start'"),
        ("squeue -o '%i %N'", "`%N` is outside"),
        ("squeue -O JobID,NodeList", "`NodeList` is outside"),
        ("scancel --signal=KILL 1", "'--signal'"),
        (
            "feira-snakemake-submit plain.sh",
            "no `# properties = ` line",
        ),
    ] {
        grid.said(line).fails(2, name);
    }
}

#[test]
fn snakemakes_status_rides_out_a_restart_of_the_broker() {
    let grid = Grid::up("--cpus 1").with_shims();
    grid.write(
        "job.sh",
        &format!("#!/bin/sh\n# properties = {{\"rule\": \"gated\"}}\n{GATED}\n"),
    );
    for id in ["1", "2", "3"] {
        assert_eq!(
            grid.said("feira-snakemake-submit --time 2m job.sh").ok(),
            id
        );
    }
    let status = |id: u32| grid.said(&format!("feira-snakemake-status '{id}'")).ok();
    grid.await_state("1", "running");
    grid.said("feira-snakemake-cancel 2 3").ok();
    grid.kill_broker();
    assert_eq!(status(1), "running");
    grid.write("go", "");
    grid.ok("up");
    grid.ok("wait 1");
    assert_eq!(
        [1, 2, 3, 99].map(status),
        ["success", "failed", "failed", "failed"]
    );
}

#[test]
fn shims_replace_only_shims_and_are_not_taken_for_slurm() {
    let grid = Grid::bare().with_shims().with_shims();
    grid.write("real/squeue", "mine");
    grid.feira("shims real").fails(1, "squeue is there already");
    assert_eq!(
        [grid.read("real/squeue"), grid.read("real/sbatch")],
        ["mine", ""]
    );

    let mut windows = grid.command("windows --driver slurm");
    Said::of(windows.env("PATH", grid.path("cwd/my shims")))
        .fails(1, "`sbatch` is not on the PATH");
}
