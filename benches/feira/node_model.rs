//! The laboratory's sites against the real Slurm of `testbed/centre` in `FEIRA_TESTBED`.
//!
//! Three users submit one workload, drawn with `FEIRA_SEED` (1), for `FEIRA_MINUTES` (20). What
//! `sacct` then says of it is replayed under each model, and each job's start is held against its
//! real one.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::bed::{Centre, OTHERS};
use crate::centre::setting;
use crate::grid::Grid;

/// The mean time between two jobs, which keeps the nodes about nine tenths busy.
const GAP_S: f64 = 6.5;
/// What jobs ask for. Slurm gives out whole cores here, so every count of CPUs is even.
const REQUESTS: [&str; 10] = [
    "-p short -c 2",
    "-p short -c 2",
    "-p short -c 4",
    "-p short -c 4 --mem 40G",
    "-p short -c 6",
    "-p short -c 10",
    "-p short -c 16",
    "-p short -N 2 -n 2 -c 8",
    "-p gpu -c 4 --gres gpu:1",
    "-p gpu -c 4 --gres gpu:3",
];
const NODES: &str = "--nodes 3x16,mem=64000M,partition=short --nodes 1x16,mem=64000M,gpus=4,partition=gpu --backfill-every 2s";

/// One job's submit and start, in seconds.
#[derive(Clone, Copy)]
struct Times {
    submit: f64,
    start: f64,
}

pub fn measure() {
    if std::env::var_os("FEIRA_TESTBED").is_none() {
        return println!("it needs FEIRA_TESTBED");
    }
    let grid = Grid::bare();
    let history = run_on_slurm(&Centre::find());
    grid.write("sacct.txt", &history);

    let real = replay(&grid, "--policy recorded");
    println!(
        "{} jobs. At Slurm, they waited {:.1} s on average.\n",
        real.len(),
        mean_wait(&real)
    );
    println!(
        "| Model | Mean wait | Mean difference of a job's wait | Within 10 s | Pairs that start in the same order |\n|{}",
        " --- |".repeat(5)
    );
    for (name, options) in [
        ("nodes, `fairshare`", format!("{NODES} --policy fairshare")),
        ("nodes, `conservative`", NODES.to_owned()),
        (
            "guessed nodes, `fairshare`",
            "--site-model nodes --cpus 64 --policy fairshare".into(),
        ),
        ("CPUs, `fairshare`", "--cpus 64 --policy fairshare".into()),
        ("CPUs, `easy`", "--cpus 64".into()),
    ] {
        let modelled = replay(&grid, &options);
        let differences = Vec::from_iter(
            real.iter()
                .zip(&modelled)
                .map(|(real, modelled)| (real.start - modelled.start).abs()),
        );
        let near = differences
            .iter()
            .filter(|difference| **difference <= 10.0)
            .count();
        println!(
            "| {name} | {:.1} s | {:.1} s | {:.0}% | {:.0}% |",
            mean_wait(&modelled),
            differences.iter().sum::<f64>() / real.len() as f64,
            100.0 * near as f64 / real.len() as f64,
            100.0 * share_in_the_same_order(&real, &modelled)
        );
    }
}

/// Returns what `sacct` says of the workload once it has ended.
fn run_on_slurm(centre: &Centre) -> String {
    centre.empty_the_queue();
    centre.shell("sacctmgr -iQ modify account biology set RawUsage=0");
    let mut random = SmallRng::seed_from_u64(setting("FEIRA_SEED", 1));
    let mut due = Instant::now();
    let end = due + Duration::from_secs(60 * setting("FEIRA_MINUTES", 20));

    let mut ids = Vec::new();
    while due < end {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        let (user, request) = (
            OTHERS.choose(&mut random).unwrap(),
            REQUESTS.choose(&mut random).unwrap(),
        );
        let limit_min = random.random_range(1..=3);
        let run_s = (f64::from(limit_min * 60) * random.random_range(0.1..0.7)) as u32;
        let line = format!(
            "sbatch --parsable -o /dev/null {request} -t {limit_min} --wrap 'sleep {run_s}'"
        );
        ids.push(centre.shell_as(*user, &line));
        due += Duration::from_secs_f64(-GAP_S * (1.0 - random.random::<f64>()).ln());
    }

    let columns = "JobID,User,Partition,Submit,Start,End,Timelimit,State,NCPUS,NNodes,AllocTRES";
    loop {
        let history = centre.shell(&format!("sacct -aXP -j {} -o {columns}", ids.join(",")));
        if history.matches("|COMPLETED|").count() == ids.len() {
            return history;
        }
        assert!(
            Instant::now() < end + Duration::from_secs(1800),
            "{history}"
        );
        std::thread::sleep(Duration::from_secs(5));
    }
}

/// Each job's times, in the order of submit time.
fn replay(grid: &Grid, options: &str) -> Vec<Times> {
    let rows = grid.ok(&format!("lab replay sacct.txt {options} --out -"));
    let mut rows = csv::Reader::from_reader(rows.as_bytes());
    let times = rows.deserialize().map(|row| {
        let row: BTreeMap<String, String> = row.unwrap();
        let [submit, start] =
            ["submission_time", "starting_time"].map(|name| row[name].parse().unwrap());
        Times { submit, start }
    });
    times.collect()
}

fn mean_wait(jobs: &[Times]) -> f64 {
    jobs.iter().map(|job| job.start - job.submit).sum::<f64>() / jobs.len() as f64
}

/// Of the pairs that really waited together and started at different times. Any other pair would
/// agree by itself.
fn share_in_the_same_order(real: &[Times], modelled: &[Times]) -> f64 {
    let pairs = (0..real.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
    let order = |jobs: &[Times], (first, second): (usize, usize)| {
        jobs[first].start.total_cmp(&jobs[second].start)
    };
    let rivals = pairs.filter(|&(first, second)| {
        real[second].submit < real[first].start && order(real, (first, second)).is_ne()
    });
    let rivals = Vec::from_iter(rivals);
    let agreeing = rivals
        .iter()
        .filter(|pair| order(real, **pair) == order(modelled, **pair));
    agreeing.count() as f64 / rivals.len() as f64
}
