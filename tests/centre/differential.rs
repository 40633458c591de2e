//! The same script through `sbatch` and through `feira submit`, with all that each gets compared.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::{Centre, QUICK, alone, engine_id};
use crate::grid::{Grid, Said, until};

/// Prints the variables of the script and of two steps, less those that no two jobs share.
const PROBE: &str = r#"
show='env | grep -E "^(SLURM|SRUN|SBATCH|CUDA|OMP|TMPDIR|MINE)" | grep -vE "^SLURM_(JOB_?ID|JOB_SLUID|TASK_PID|JOB_(START|END)_TIME|.*_PORT|STEP_RESV_PORTS)=" | sed "s/^/$0 $SLURM_PROCID /"'
{ sh -c "$show" script; srun sh -c "$show" step; srun -n 1 sh -c "$show" single; } 2>&1 | sed 's/job [0-9]*/job/I' | sort > "$1"
"#;
/// What `scontrol` shows of a job's request and of its allocation.
const FIELDS: &str = "Partition QOS Account TimeLimit TimeMin ReqTRES AllocTRES NumNodes NumCPUs NumTasks CPUs/Task \
    NodeList Requeue Features Licenses OverSubscribe Nice MinCPUsNode MinMemoryCPU MinMemoryNode TresPerNode TresPerJob \
    TresPerTask CpusPerTres MemPerTres ReqNodeList ExcNodeList Comment MailType WorkDir JobState Restarts";
/// The reasons for which a job may start soon.
const PASSING: [&str; 4] = ["None", "Priority", "Prolog", "Nodes_required"];
/// A job that waits this long for the resources of an empty cluster will wait for ever.
const STUCK: Duration = Duration::from_secs(30);

/// Each row is one kind of option, of which a random header has at most one.
const CHOICES: [(f64, &[&str]); 10] = [
    (
        0.8,
        &[
            "-t 5",
            "--time=0:40",
            "-t 1:00:00",
            "-t 20 --time-min=5",
            "-t 30:00:00",
        ],
    ),
    (
        0.7,
        &[
            "-n 1",
            "-n 3",
            "-n 20",
            "-N 2",
            "-N 1-3",
            "-N 2 -n 5",
            "--ntasks-per-node=3",
            "-N 2 --ntasks-per-node=2",
        ],
    ),
    (
        0.4,
        &[
            "-c 1",
            "-c 3",
            "-c 4",
            "--tres-per-task=cpu=2",
            "--mincpus=6",
        ],
    ),
    (
        0.4,
        &[
            "--mem=3G",
            "--mem=0",
            "--mem-per-cpu=500",
            "--mem-per-cpu=5G",
            "--mem=70G",
        ],
    ),
    (
        0.6,
        &[
            "-p gpu --gres=gpu:1",
            "-p gpu --gres=gpu:v100:2",
            "-p gpu --gpus=3",
            "-p gpu --gpus-per-task=1",
            "-p gpu --gpus-per-node=a100:1 --cpus-per-gpu=2",
            "-p gpu -G 2 --ntasks-per-gpu=2",
            "-p gpu -G 1 --mem-per-gpu=6G",
            "-p physics -A optics",
            "-p long -q long",
            "-p scavenger",
            "-p gpu,short",
            "-p physics",
            "--gres=gpu:1",
        ],
    ),
    (
        0.2,
        &[
            "--qos=debug",
            "--qos=long",
            "-A optics",
            "-A spent",
            "-A biology",
        ],
    ),
    (
        0.3,
        &[
            "--exclusive",
            "--hint=nomultithread",
            "--threads-per-core=1",
            "--ntasks-per-core=1",
            "-m cyclic",
            "-O",
        ],
    ),
    (
        0.2,
        &[
            "-C intel",
            "-C 'intel|amd'",
            "-x c1",
            "-w c2",
            "--gres=tmpspace:1G",
            "-L matlab:2",
        ],
    ),
    (
        0.3,
        &[
            "--requeue",
            "--no-requeue",
            "--signal=USR1@30",
            "--nice=10",
            "--export=NONE",
            "--export=ALL,MINE=2",
        ],
    ),
    (
        0.2,
        &[
            "--comment='a b#c'",
            "--mail-type=END --mail-type=FAIL",
            "-J x#y",
            "--clusters=centre",
        ],
    ),
];

/// What came of a script.
#[derive(Debug, PartialEq)]
struct Fate {
    fields: BTreeMap<String, String>,
    printed: Vec<String>,
}

#[derive(Debug, PartialEq)]
enum Compared {
    /// With whether the quote had the CPUs and the limit that the job got.
    Ran {
        was_forecast: bool,
    },
    Held,
    /// Its node could not start it. In Slurm 26.05 that befalls `--export=NONE` for a user with no
    /// login shell.
    HeldAtLaunch,
    CouldNeverRun,
    Refused,
}

/// Waits until Slurm has ended a job or holds it for a cause that will not pass.
fn fate(centre: &Centre, grid: &Grid, id: &str, file: &str) -> Fate {
    let (mut all, began) = (BTreeMap::new(), Instant::now());
    until(&format!("Slurm has settled job {id}"), || {
        let shown = centre.shell(&format!("scontrol -o show job {id}"));
        let pairs = shown
            .split_whitespace()
            .filter_map(|word| word.split_once('='));
        all = pairs
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .collect();
        match all["JobState"].as_str() {
            "PENDING" if all["Reason"] == "Resources" => began.elapsed() > STUCK,
            "PENDING" => !PASSING
                .iter()
                .any(|reason| all["Reason"].starts_with(reason)),
            state => ["COMPLETED", "FAILED"].contains(&state),
        }
    });
    // Under `--time-min` the limit depends on which of Slurm's two schedulers comes first.
    if all["TimeMin"] != "N/A" {
        all.remove("TimeLimit");
    }
    all.retain(|key, _| FIELDS.split_whitespace().any(|field| field == key));
    Fate {
        fields: all,
        printed: grid.read(file).lines().map(str::to_owned).collect(),
    }
}

/// `before` is what the user's shell does first.
fn compare(centre: &Centre, grid: &Grid, header: &str, before: &str) -> Compared {
    println!("{before} #SBATCH {header}");
    grid.write("job.sh", &format!("#!/bin/bash\n#SBATCH {header}\n{PROBE}"));
    let shell = |line: &str| grid.bash(&format!("export MINE=1; {before}\n{line}"));
    let direct = shell("rm -f direct brokered; sbatch --parsable -o /dev/null job.sh direct");
    let promised = || shell("$feira quote --deadline 30d job.sh");
    if direct.code != 0 {
        check_refusal(&direct, &shell("$feira submit job.sh"));
        assert_ne!(promised().code, 0);
        assert_eq!(grid.ok("jobs --json"), "[]");
        return Compared::Refused;
    }
    let direct_id = direct.out.trim().split(';').next().unwrap();
    let expected = fate(centre, grid, direct_id, "direct");
    centre.empty_the_queue();

    // Slurm holds a job that is past a limit without looking for its nodes. Its own trial looks,
    // and Feira believes that.
    let tried = shell("sbatch --test-only job.sh");
    if expected.fields["JobState"] == "PENDING" && tried.code != 0 {
        check_refusal(&tried, &shell("$feira submit job.sh"));
        return Compared::CouldNeverRun;
    }

    let quote: serde_json::Value =
        serde_json::from_str(&shell("$feira --json quote job.sh").ok()).unwrap();
    let id = shell("$feira submit job.sh brokered").ok();
    let found = fate(centre, grid, &engine_id(grid, &id), "brokered");
    let lacking = |one: &Fate, other: &Fate| {
        Vec::from_iter(
            one.printed
                .iter()
                .filter(|it| !other.printed.contains(it))
                .cloned(),
        )
    };
    assert_eq!(found.fields, expected.fields);
    assert_eq!(
        [lacking(&found, &expected), lacking(&expected, &found)],
        [[""; 0]; 2]
    );

    if expected.fields["JobState"] == "PENDING" {
        grid.ok(&format!("cancel {id}"));
        if expected.fields["Restarts"] != "0" {
            return Compared::HeldAtLaunch;
        }
        assert_ne!(promised().code, 0, "a job that Slurm holds gets no promise");
        return Compared::Held;
    }
    assert!(
        expected
            .printed
            .iter()
            .any(|line| line.starts_with("script 0 SLURM_JOB_PARTITION="))
    );
    grid.ok(&format!("wait {id}"));
    let (given, offer) = (&grid.job(&id)["given"], &quote["offers"][0]);
    assert_eq!(given["cpus"].to_string(), expected.fields["NumCPUs"]);
    assert_eq!(given["partition"], *expected.fields["Partition"]);
    let hours = given["cpus"].as_f64().unwrap() * given["limit_s"].as_f64().unwrap() / 3600.0;
    let was_forecast =
        (offer["cpu_hours"].as_f64().unwrap() - hours).abs() < 1e-6 && offer["doubted"] == false;
    if !was_forecast {
        println!("    quoted {} CPU-hours, given {hours}", offer["cpu_hours"]);
    }
    Compared::Ran { was_forecast }
}

/// Slurm's first line names the cause. Its last is often only a summary, which a trial words
/// otherwise.
fn check_refusal(direct: &Said, brokered: &Said) {
    let first = direct
        .err
        .lines()
        .find(|line| !line.contains("warning"))
        .unwrap();
    let cause = first
        .rsplit("error: ")
        .next()
        .unwrap()
        .trim_start_matches("Batch job submission failed: ");
    let last = direct.err.trim().rsplit(": ").next().unwrap();
    assert!(
        brokered.code == 3 && (brokered.err.contains(cause) || brokered.err.contains(last)),
        "{direct:?} {brokered:?}"
    );
}

#[test]
#[ignore = "needs the centre testbed, and a file of headers in FEIRA_HEADERS"]
fn ordinary_scripts_get_what_sbatch_gives_them_and_what_was_quoted() {
    let centre = alone();
    let grid = centre.grid(QUICK);
    let headers = std::fs::read_to_string(std::env::var_os("FEIRA_HEADERS").unwrap()).unwrap();
    let headers = Vec::from_iter(headers.lines().filter(|line| line.starts_with('-')));
    assert!(headers.len() > 20);
    let compared = Vec::from_iter(
        headers
            .iter()
            .map(|header| (header, compare(&centre, &grid, header, ""))),
    );
    let odd = compared
        .iter()
        .filter(|(_, compared)| *compared != Compared::Ran { was_forecast: true });
    assert_eq!(Vec::from_iter(odd), [&(&"", Compared::Held); 0]);
}

#[test]
#[ignore = "needs the centre testbed"]
fn random_headers_get_what_sbatch_gives_them() {
    let centre = alone();
    let grid = centre.grid(QUICK);
    let seeds = std::env::var("FEIRA_SEEDS").unwrap_or("0..30".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut counts = BTreeMap::<String, u32>::new();
    for seed in first.parse::<u64>().unwrap()..end.parse().unwrap() {
        let mut random = SmallRng::seed_from_u64(seed);
        let mut options = Vec::new();
        for (chance, choices) in CHOICES {
            if random.random_bool(chance) {
                options.push(*choices.choose(&mut random).unwrap());
            }
        }
        let header = options.join(" ");
        *counts
            .entry(format!("{:?}", compare(&centre, &grid, &header, "")))
            .or_default() += 1;
    }
    println!("{counts:?}");
    assert!(counts.contains_key("Refused") && counts.contains_key("Ran { was_forecast: true }"));
}

#[test]
#[ignore = "needs the centre testbed"]
fn variables_refusals_and_holds_are_those_of_sbatch() {
    let centre = alone();
    let grid = centre.grid(QUICK);
    let ran = [
        (
            "-t 5 -q long --mem-per-cpu=1G",
            "export SBATCH_TIMELIMIT=7 SBATCH_ACCOUNT=optics SBATCH_PARTITION=physics SBATCH_MEM_PER_NODE=9G",
        ),
        (
            "-t 5 -n 2 -c 4",
            "export SRUN_CPUS_PER_TASK=2 SLURM_HINT=nomultithread SLURM_LABELIO=0 TMPDIR=/var/tmp",
        ),
        (
            "-t 5 -n 2",
            "export SBATCH_EXPORT=NONE SLURM_EXPORT_ENV=ALL",
        ),
        (
            "-t 5 -p gpu --gres=gpu:1 --export=ALL,CUDA_VISIBLE_DEVICES=3,SLURM_CPUS_PER_TASK=1",
            "",
        ),
        // `sbatch --test-only` fails a job that needs more nodes than it names.
        ("-t 5 -N 2 -w c2", ""),
    ];
    for (header, before) in ran {
        assert!(matches!(
            compare(&centre, &grid, header, before),
            Compared::Ran { .. } | Compared::HeldAtLaunch
        ));
    }
    for header in [
        "-t 5 -A spent",
        "-t 36:00:00",
        "-t 5 -p long",
        "-t 5 -q long -n 20",
        "-t 0",
        "-t 5 -H",
    ] {
        assert_eq!(compare(&centre, &grid, header, ""), Compared::Held);
    }
    let refused = [
        "-p nowhere",
        "-q none",
        "-A biology",
        "-N 4",
        "-C sparc",
        "-w c2 -c 17",
        "-L matlab:3",
        "--gres=gpu:1",
        "--mem=1G --mem-per-cpu=1G",
        "--novelty=1",
        "-d afterok:9999999",
    ];
    for header in refused {
        // Slurm 26.05 takes some of these, and never starts them.
        let compared = compare(&centre, &grid, &format!("-t 5 {header}"), "");
        assert!(
            matches!(compared, Compared::Refused | Compared::CouldNeverRun),
            "{compared:?}"
        );
    }
}
