use feira_core::model::schedule::{Resources, Share};
use feira_lab::batch::check::NodeLedger;
use feira_lab::batch::{self, Estimate, POLICIES};
use feira_lab::program::PATIENCE;
use feira_lab::site::{Backfilling, Model, NodeKind, Setup};
use feira_lab::source::Sources;
use feira_lab::workload::{Work, Workload};
use proptest::prelude::*;

use crate::{file, seeded};

/// Nodes as `--nodes` takes them, with spaces between the kinds, and backfilling in every second.
fn site(nodes: &str) -> Setup {
    Setup {
        model: Model::Nodes,
        cpus: None,
        nodes: nodes
            .split_whitespace()
            .map(|kind| kind.parse().unwrap())
            .collect(),
        backfilling: Backfilling {
            depth: 500,
            every_s: 1,
        },
    }
}

/// Each job is a row of its submit, run time, CPUs, nodes, MiB, GPUs and queue. Its limit is its
/// run time, and it really started at once.
fn read(setup: &Setup, jobs: &[&str]) -> (Workload, Vec<String>) {
    let rows = jobs.iter().zip(1..).map(|(job, id)| {
        let submit = job.split(',').next().unwrap();
        format!(
            "{id},{submit},{job}{}\n",
            ",".repeat(6 - job.matches(',').count())
        )
    });
    let header = "job,start,submit,runtime_s,cpus,nodes,memory_mb,gpus,queue\n";
    let (trace, mut sources) = (
        file(&format!("{header}{}", String::from_iter(rows))),
        Sources::default(),
    );
    let workload = sources.trace(trace.path(), setup).unwrap();
    (workload, sources.read.remove(0).remarks)
}

fn starts(setup: &Setup, policy: &str, jobs: &[&str]) -> Vec<i64> {
    let policy = batch::policy(policy, PATIENCE).unwrap();
    batch::replay(&read(setup, jobs).0, policy, Estimate::Request).unwrap()
}

fn plain(cpus: u32) -> Setup {
    Setup {
        cpus: Some(cpus),
        ..Setup::default()
    }
}

#[test]
fn planned_job_keeps_others_off_the_whole_of_its_node() {
    let jobs = ["0,100,6", "1,100,4", "2,500,2"];
    assert_eq!(starts(&plain(8), "conservative", &jobs), [0, 100, 2]);
    assert_eq!(starts(&site("1x8"), "conservative", &jobs), [0, 100, 100]);

    let short_enough = ["0,100,6", "1,100,4", "2,98,2"];
    assert_eq!(
        starts(&site("1x8"), "conservative", &short_enough),
        [0, 100, 2]
    );
}

#[test]
fn free_cpus_on_two_nodes_are_of_no_use_to_a_job_that_needs_one() {
    let wait_of_the_third =
        |third| starts(&site("2x4"), "fcfs", &["0,100,3,1", "0,100,3,1", third])[2];
    assert_eq!(
        ["0,9,2", "0,9,2,2", "0,9,2,1"].map(wait_of_the_third),
        [0, 0, 100]
    );
}

#[test]
fn jobs_wait_for_memory_and_for_gpus() {
    let nodes = site("1x8,mem=10G,gpus=2");
    assert_eq!(
        starts(&nodes, "easy", &["0,100,1,1,6144", "0,50,1,1,6144"]),
        [0, 100]
    );
    assert_eq!(
        starts(&nodes, "easy", &["0,100,1,1,,2", "0,50,1,1,,1"]),
        [0, 100]
    );
    assert_eq!(
        starts(&plain(8), "easy", &["0,100,1,1,6144,2", "0,50,1,1,6144,1"]),
        [0, 0]
    );
}

#[test]
fn job_keeps_to_its_partition_and_holds_up_no_other() {
    let nodes = site("1x4,partition=a 1x4,partition=b");
    let jobs = [
        "0,100,4,,,,a",
        "1,100,4,,,,a",
        "2,10,4,,,,b",
        "3,10,4,,,,unknown",
    ];
    assert_eq!(starts(&nodes, "fcfs", &jobs), [0, 100, 2, 200]);
    assert_eq!(
        read(&nodes, &jobs).1,
        ["1 job of other partitions or of none, which the first that fits takes"]
    );
    assert_eq!(
        starts(&site("1x4,partition=a 1x4"), "fcfs", &jobs),
        [0, 100, 2, 12]
    );
}

#[test]
fn backfilling_looks_only_so_deep_and_so_often() {
    let jobs = ["0,100,3", "1,100,4", "2,100,4", "3,10,1"];
    let last_start = |depth, every_s| {
        let setup = Setup {
            backfilling: Backfilling { depth, every_s },
            ..site("1x4")
        };
        starts(&setup, "conservative", &jobs)[3]
    };
    assert_eq!(
        [last_start(3, 1), last_start(3, 30), last_start(2, 1)],
        [3, 30, 300]
    );
}

#[test]
fn job_that_fits_no_node_is_counted_and_named() {
    let jobs = ["0,9,8", "0,9,8,1", "0,9,1,1,9000", "0,9,1,1,,1", "0,9,9"];
    let (workload, remarks) = read(&site("2x4,mem=8G"), &jobs);
    assert_eq!(
        (workload.jobs.len(), workload.too_large, workload.skipped),
        (1, 4, 4)
    );
    assert_eq!(
        remarks,
        [
            "4 jobs left out as too large for the nodes 2x4,mem=8G: job 2 (8 CPUs on 1 node), \
          job 3 (1 CPU and 8.7 GiB on 1 node), job 4 (1 CPU and 1 GPU on 1 node), job 5 (9 CPUs)"
        ]
    );
}

#[test]
fn nodes_are_guessed_from_what_jobs_had_and_cpus_resize_the_largest_kind() {
    let mut jobs = vec!["0,100,16,1,32768"; 20];
    jobs.extend(["0,100,1,1,500000", "0,100,8,1,16384,4", "0,100,4,1,8192,2"]);
    let guess = |cpus| read(&Setup { cpus, ..site("") }, &jobs).0.site.to_string();

    let special = "1x16,mem=489G 2x16,mem=32G,gpus=4";
    assert_eq!(
        guess(Some(400)),
        format!("the nodes 22x16,mem=32G {special}")
    );
    assert_eq!(
        guess(Some(100)),
        format!("the nodes 3x16,mem=32G 1x4,mem=8G {special}")
    );
    assert_eq!(
        read(
            &Setup {
                cpus: Some(20),
                ..site("")
            },
            &["0,9,1"]
        )
        .0
        .site
        .to_string(),
        "the nodes 2x8 1x4"
    );
}

#[test]
fn nodes_are_read_as_they_are_written_and_a_slip_is_named() {
    let text = "4x32,mem=256G,gpus=4,partition=gpu,partition=long";
    assert_eq!(text.parse::<NodeKind>().unwrap().to_string(), text);
    for (text, part) in [
        ("4", "4"),
        ("0x4", "0x4"),
        ("4x4,ram=1G", "ram=1G"),
        ("4x4,gpus=1,gpus=2", "gpus=2"),
    ] {
        let words = text.parse::<NodeKind>().unwrap_err().to_string();
        assert!(
            words.starts_with(&format!("`{part}` cannot be read")),
            "{words}"
        );
    }
}

#[test]
fn checker_finds_an_overbooked_node_and_a_job_that_is_short_changed() {
    let resources = |cpus, memory_mb| Resources {
        cpus,
        memory_mb,
        gpus: 0,
    };
    let passes = |shares: &[(u32, u32, u64)]| {
        let mut ledger = NodeLedger::new(vec![resources(4, 100); 2]);
        ledger.ask(
            1,
            &Work {
                cpus: 6,
                nodes: 2,
                memory_mb: 100,
                ..Work::default()
            },
        );
        let shares = shares.iter().map(|&(machine, cpus, memory_mb)| Share {
            machine,
            resources: resources(cpus, memory_mb),
        });
        ledger.take(1, &Vec::from_iter(shares)).is_ok()
    };
    assert!(passes(&[(0, 3, 50), (1, 3, 50)]));
    assert!(!passes(&[(0, 3, 50), (0, 3, 50)]) && !passes(&[(0, 3, 50), (1, 3, 49)]));
}

fn rows(jobs: &[[u32; 6]]) -> Vec<String> {
    let row = |job: &[u32; 6]| job.map(|number| number.to_string()).join(",");
    jobs.iter().map(row).collect()
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn every_policy_starts_every_job_within_the_nodes(
        jobs in prop::collection::vec([0..60u32, 1..30u32, 1..9u32, 0..3u32, 0..6000u32, 0..2u32], 1..30),
        depth in 1..6u32,
    ) {
        let rows = rows(&jobs);
        let jobs = Vec::from_iter(rows.iter().map(String::as_str).chain(["0,1,1"]));
        let setup = Setup {
            backfilling: Backfilling { depth, every_s: 7 },
            ..site("2x4,mem=4G,partition=a 2x6,mem=8G,gpus=1,partition=a,partition=b")
        };
        let (workload, _) = read(&setup, &jobs);
        for (policy, _) in POLICIES {
            for estimate in [Estimate::Request, Estimate::LastTwo] {
                let starts = batch::replay(&workload, batch::policy(policy, PATIENCE).unwrap(), estimate);
                prop_assert_eq!(starts.map(|starts| starts.len()), Ok(workload.jobs.len()));
            }
        }
    }

    #[test]
    fn nodes_make_no_difference_to_strict_turns_of_jobs_that_spread(
        jobs in prop::collection::vec([0..60u32, 1..30u32, 1..13u32, 0..1u32, 0..1u32, 0..1u32], 1..30),
    ) {
        let rows = rows(&jobs);
        let jobs = Vec::from_iter(rows.iter().map(String::as_str));
        for policy in ["fcfs", "sjf"] {
            prop_assert_eq!(starts(&site("3x4"), policy, &jobs), starts(&plain(12), policy, &jobs));
        }
    }
}
