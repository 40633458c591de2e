//! Windows against what Slurm then does.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;

use super::{Cluster, Testbed};
use crate::grid::{Grid, Said, now, seconds, until};

/// Three backfill cycles of the testbed.
const AT_ONCE: Duration = Duration::from_millis(3500);
const PROBES_PER_QUEUE: usize = 4;

#[derive(Clone, Copy, Debug, Default)]
struct Score {
    right: u32,
    all: u32,
}

/// With no broker.
fn windows(cluster: &Cluster, options: &str) -> Vec<Value> {
    let grid = Grid::bare();
    let mut command = grid.command(&format!("windows --json --driver slurm {options}"));
    serde_json::from_str(&Said::of(command.env("SLURM_CONF", cluster.conf())).ok()).unwrap()
}

fn open_now(cluster: &Cluster, options: &str) -> Vec<Value> {
    windows(cluster, options)
        .into_iter()
        .filter(|window| seconds(&window["start_at"]) <= now())
        .collect()
}

fn fill_at_random(cluster: &Cluster, nodes: u32, random: &mut Xoshiro256PlusPlus) {
    let mut last = None;
    for _ in 0..random.random_range(nodes..=nodes * 3) {
        let cpus = random.random_range(1..=8);
        let size = match (random.random_range(0..12), &last) {
            (0, _) => format!(
                "-N {} --ntasks-per-node {cpus}",
                random.random_range(2..=nodes)
            ),
            (1, _) => format!("-n {}", random.random_range(2..=nodes * 6)),
            (2, _) => format!("-N {} --exclusive", random.random_range(1..=2)),
            (3, _) => format!("-c {cpus} --gres gpu:{}", random.random_range(1..=2)),
            (4, _) => format!("-c {cpus} --array 1-{}", random.random_range(2..=6)),
            (5, _) => format!("-c {cpus} --hold"),
            (6, Some(last)) => format!("-c {cpus} --dependency afterany:{last}"),
            (7, _) => format!("-c {cpus} --mem {}G", random.random_range(1..=15)),
            _ => format!("-c {cpus}"),
        };
        last = Some(cluster.occupy(&format!("{size} -t {}", random.random_range(2..=24) * 5)));
    }
    let mut before = String::new();
    until("the plan has settled", || {
        std::thread::sleep(Duration::from_millis(1200));
        let plan = cluster.shell("squeue -h -o '%i %T %Y'");
        std::mem::replace(&mut before, plan.clone()) == plan
    });
}

/// Scores jobs that were said to fit, and jobs that were said not to.
fn probe_random_queues(cluster: &Cluster, nodes: u32, seeds: std::ops::Range<u64>) -> [Score; 2] {
    let mut scores = [Score::default(); 2];
    for seed in seeds {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed * 10 + u64::from(nodes));
        fill_at_random(cluster, nodes, &mut random);
        for probe in 0..PROBES_PER_QUEUE {
            // Most random jobs do not fit, so all but one probe of a queue look for a size that
            // does.
            let mut draw = || {
                let (cpus, minutes) = (
                    random.random_range(1..=8),
                    random.random_range(0..24) * 5 + 2,
                );
                let open = open_now(
                    cluster,
                    &format!("--partition batch --cpus {cpus} --time {minutes}"),
                );
                (
                    cpus,
                    minutes,
                    open.iter()
                        .any(|window| window["memory_mb"].as_u64() >= Some(cpus * 100)),
                )
            };
            let tries = if probe == 0 { 1 } else { 8 };
            let (cpus, minutes, fits) = (1..=tries)
                .find_map(|turn| Some(draw()).filter(|(.., fits)| *fits || turn == tries))
                .unwrap();
            let (id, sent) = (
                cluster.occupy(&format!("-c {cpus} --mem-per-cpu 100 -t {minutes}")),
                Instant::now(),
            );
            until("the probe starts or has waited", || {
                cluster.state(&id) == "RUNNING" || sent.elapsed() > AT_ONCE
            });
            let right = (cluster.state(&id) == "RUNNING") == fits;
            if !right {
                let queue = cluster.shell("squeue -o '%i %T %r %C %D %m %b %l %S %N %Y'");
                println!("seed {seed}: job {id} was said to fit: {fits}\n{queue}");
            }
            let score = &mut scores[usize::from(!fits)];
            (score.right, score.all) = (score.right + u32::from(right), score.all + 1);
            cluster.shell(&format!("scancel {id}"));
            until("the probe is gone", || cluster.state(&id) == "CANCELLED");
        }
        cluster.empty_the_queue();
    }
    scores
}

/// `FEIRA_SEEDS=100..150` tries other queues.
#[test]
#[ignore = "needs the Slurm testbed"]
fn jobs_start_at_once_in_open_windows_and_wait_outside_them() {
    let bed = Testbed::take();
    let seeds = std::env::var("FEIRA_SEEDS").unwrap_or_else(|_| "0..16".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let seeds = first.parse().unwrap()..end.parse().unwrap();
    let scores = std::thread::scope(|scope| {
        let seeds = &seeds;
        let clusters = [(&bed.alpha, 4), (&bed.beta, 2)];
        clusters
            .map(|(cluster, nodes)| {
                scope.spawn(move || probe_random_queues(cluster, nodes, seeds.clone()))
            })
            .map(|thread| thread.join().unwrap())
    });
    for (kind, percent) in [(0, 98), (1, 95)] {
        let (right, all) = (
            scores[0][kind].right + scores[1][kind].right,
            scores[0][kind].all + scores[1][kind].all,
        );
        println!(
            "{}: {right} of {all}",
            [
                "said to fit, and started at once",
                "said not to fit, and waited"
            ][kind]
        );
        assert!(all >= 20 && right * 100 >= all * percent);
    }
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn drained_nodes_and_account_limits_cut_windows() {
    let bed = Testbed::take();
    bed.beta
        .shell("scontrol update node=b1 state=drain reason=test");
    let listed = windows(&bed.beta, "");
    let machines = BTreeSet::from_iter(listed.iter().map(|window| window["machines"].to_string()));
    assert_eq!(machines, [r#"["b2"]"#.to_owned()].into());

    let limit = |cpus: i32| {
        bed.beta.shell(&format!(
            "sacctmgr -iQ modify qos normal set MaxTRESPerUser=cpu={cpus}"
        ))
    };
    let taken = bed.beta.occupy("-c 2");
    until("the job runs", || bed.beta.state(&taken) == "RUNNING");
    let most = || {
        open_now(&bed.beta, "")
            .iter()
            .filter_map(|window| window["cpus"].as_u64())
            .max()
    };
    assert_eq!(most(), Some(6));
    limit(5);
    let narrowed = std::panic::catch_unwind(|| until("the limit counts", || most() == Some(3)));
    limit(-1);
    assert!(narrowed.is_ok());
}
