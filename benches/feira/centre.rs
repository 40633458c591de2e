//! Promises at a busy centre: the Slurm of `testbed/centre` in `FEIRA_TESTBED`, for `FEIRA_MINUTES`
//! (60) with `FEIRA_SEED` (1).
//!
//! Other users arrive at random, and with Feira's jobs ask for all of the default partition. Their
//! account has ten times the shares of Feira's, which so sinks below them as it runs. Each job of
//! Feira's is due in three times its limit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use crate::bed::{Centre, OTHERS};
use crate::grid::{Grid, seconds};

/// The CPUs of the partition `short`, and the shares of them that the others and Feira ask for.
const CPUS: f64 = 48.0;
const OTHERS_LOAD: f64 = 0.75;
const FEIRAS_LOAD: f64 = 0.25;
/// The others have the centre to themselves for this long first.
const WARMING: Duration = Duration::from_secs(180);

/// A stream of jobs, each of which runs for a fifth to nine tenths of its limit.
struct Arrivals {
    random: SmallRng,
    cpus: &'static [u32],
    limits_min: &'static [u32],
    load: f64,
    next_at: Instant,
}

struct Job {
    cpus: u32,
    limit_min: u32,
    run_s: u32,
}

impl Arrivals {
    fn due(&mut self) -> Option<Job> {
        if Instant::now() < self.next_at {
            return None;
        }
        let mean = |values: &[u32]| f64::from(values.iter().sum::<u32>()) / values.len() as f64;
        let mean_gap_s = mean(self.cpus) * mean(self.limits_min) * 60.0 * 0.55 / (CPUS * self.load);
        self.next_at +=
            Duration::from_secs_f64(-mean_gap_s * (1.0 - self.random.random::<f64>()).ln());
        let [cpus, limit_min] =
            [self.cpus, self.limits_min].map(|values| *values.choose(&mut self.random).unwrap());
        Some(Job {
            cpus,
            limit_min,
            run_s: (f64::from(limit_min * 60) * self.random.random_range(0.2..0.9)) as u32,
        })
    }
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

pub fn measure() {
    if std::env::var_os("FEIRA_TESTBED").is_none() {
        return println!("it needs FEIRA_TESTBED");
    }
    let (centre, seed) = (Centre::find(), setting("FEIRA_SEED", 1));
    centre.empty_the_queue();
    centre.shell("sacctmgr -iQ modify account biology set fairshare=10 || true");
    let grid = centre.grid("--poll 5s");
    let began = Instant::now();
    let stream = |seed, cpus, limits_min, load, next_at| Arrivals {
        random: SmallRng::seed_from_u64(seed),
        cpus,
        limits_min,
        load,
        next_at,
    };
    let mut others = stream(2 * seed, &[2, 4, 8, 16], &[1, 2, 3, 5], OTHERS_LOAD, began);
    let mut feiras = stream(
        2 * seed + 1,
        &[2, 2, 4, 8],
        &[1, 2, 3],
        FEIRAS_LOAD,
        began + WARMING,
    );

    // The others go on arriving until the last promise is decided.
    let (end, mut samples) = (
        began + WARMING + Duration::from_secs(60 * setting("FEIRA_MINUTES", 60)),
        Vec::new(),
    );
    let is_open = || {
        grid.json("jobs")
            .as_array()
            .unwrap()
            .iter()
            .any(|job| job["promise"]["kept"].is_null())
    };
    while Instant::now() < end || is_open() {
        while let Some(Job {
            cpus,
            limit_min,
            run_s,
        }) = others.due()
        {
            let user = *OTHERS.choose(&mut others.random).unwrap();
            centre.shell_as(
                user,
                &format!("sbatch -o /dev/null -c {cpus} -t {limit_min} --wrap 'sleep {run_s}'"),
            );
        }
        while let Some(Job {
            cpus,
            limit_min,
            run_s,
        }) = feiras.due().filter(|_| Instant::now() < end)
        {
            grid.write(
                "job.sh",
                &format!("#!/bin/sh\n#SBATCH -c {cpus} -t {limit_min}\nsleep {run_s}\n"),
            );
            let said = grid.feira(&format!("submit --deadline {}m job.sh", 3 * limit_min));
            assert!([0, 3].contains(&said.code), "{said:?}");
            samples.push(sample(&centre));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    let shares = centre.shell(
        "sshare -anP -u daemon,games -A chemistry,biology -o User,FairShare | grep -E '^(daemon|games)'",
    );

    let mean = |place: usize| {
        samples.iter().map(|sample| sample[place]).sum::<f64>() / samples.len() as f64
    };
    println!(
        "When a job was submitted, {:.0}% of the CPUs were in use and {:.1} jobs waited, on average.",
        100.0 * mean(0) / CPUS,
        mean(1)
    );
    println!(
        "Fair-share factors at the end: {}.",
        shares.replace('|', " ").replace('\n', ", ")
    );
    report(&grid, samples.len());
    centre.empty_the_queue();
    centre.shell("sacctmgr -iQ modify account biology set fairshare=1");
}

/// The CPUs in use, and the jobs that wait.
fn sample(centre: &Centre) -> [f64; 2] {
    let jobs = centre.shell("squeue -h -o '%T %C'");
    let running = jobs
        .lines()
        .filter_map(|job| job.strip_prefix("RUNNING ")?.parse::<f64>().ok());
    [running.sum(), jobs.matches("PENDING").count() as f64]
}

fn report(grid: &Grid, asked: usize) {
    let jobs = grid.json("jobs --all");
    let jobs = jobs.as_array().unwrap();
    let is_kept = |job: &&Value| job["promise"]["kept"] == true && job["state"] == "completed";
    let chance = |job: &Value| job["promise"]["confidence"].as_f64().unwrap();
    let percent = |part: usize, whole: usize| 100.0 * part as f64 / whole as f64;
    let kept = jobs.iter().filter(is_kept).count();
    println!(
        "Promised: {} of {asked} ({:.1}%). Kept: {kept} ({:.1}%).\n",
        jobs.len(),
        percent(jobs.len(), asked),
        percent(kept, jobs.len())
    );

    let mut bands = BTreeMap::<u32, Vec<&Value>>::new();
    jobs.iter().for_each(|job| {
        bands
            .entry((chance(job) * 100.0 + 1e-6) as u32)
            .or_default()
            .push(job)
    });
    println!("| Stated chance | Promises | Kept | Mean wait |\n| --- | --- | --- | --- |");
    for (band, jobs) in bands {
        let started = jobs.iter().filter(|job| job["started_at"].is_string());
        let waits = Vec::from_iter(
            started.map(|job| seconds(&job["started_at"]) - seconds(&job["submitted_at"])),
        );
        let (kept, wait) = (
            jobs.iter().copied().filter(is_kept).count(),
            waits.iter().sum::<f64>() / waits.len() as f64,
        );
        println!(
            "| {band}% | {} | {:.1}% | {wait:.0} s |",
            jobs.len(),
            percent(kept, jobs.len())
        );
    }
}
