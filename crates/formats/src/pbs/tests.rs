use std::collections::BTreeSet;

use feira_core::model::engine::{EngineState, Submitted};
use feira_core::model::order::Outcome;
use feira_core::model::request::{Memory, Shape};
use feira_core::model::schedule::{Resources, Schedule};
use feira_core::predict::history::Fate;
use feira_core::{Instant, Span};
use serde_json::{Value, json};

use super::*;
use crate::qsub::tests::order;

const NOW: Instant = Instant::from_secs(86_400);
const RESERVED: &str =
    "Resv ID: R9.s\nreserve_start = Fri Jan 02 02:00:00 1970\nreserve_end = Fri Jan 02 03:00:00 1970
resv_nodes = (b:ncpus=2)\n\n";

fn objects(listed: Value) -> Vec<Object> {
    Object::read_json(
        "qstat",
        &format!("{:#}", json!({"pbs_server": "s", "Jobs": listed})),
    )
    .unwrap()
}

fn schedule(vnodes: &[Object], jobs: &[Object]) -> Schedule {
    let open = |more: Value| {
        let mut queue = json!({"enabled": "True", "started": "True"});
        queue
            .as_object_mut()
            .unwrap()
            .extend(more.as_object().unwrap().clone());
        queue
    };
    let listings = Listings {
        server: &objects(json!({"s": {"default_queue": "route", "query_other_jobs": "True"}}))[0],
        queues: &objects(json!({
            "R9": open(json!({})),
            "gpu": open(json!({"acl_user_enable": "True", "acl_users": "you"})),
            "long": open(json!({"from_route_only": "True", "resources_max": {"walltime": "48:00:00"}})),
            "route": open(json!({"route_destinations": "long"})),
        })),
        jobs,
        vnodes,
        reservations: &Object::read_reservations(RESERVED),
    };
    listings
        .schedule("me", &BTreeSet::new(), |_| None, NOW)
        .unwrap()
}

fn vnodes() -> Vec<Object> {
    let half =
        json!({"state": "free", "resources_available": {"host": "a", "ncpus": 4, "mem": "8gb"}});
    objects(json!({
        "a[0]": half, "a[1]": half,
        "b": {"state": "free", "resources_available": {"ncpus": 8}, "resources_assigned": {"ncpus": 5}},
        "c": {"state": "state-unknown,down", "queue": "gpu", "resources_available": {"ncpus": 8, "ngpus": 2}},
    }))
}

#[test]
fn listings_become_a_schedule() {
    let task = json!({"job_state": "Q", "queue": "long", "Resource_List": {"ncpus": 2}});
    let jobs = objects(json!({
        "1.s": {"job_state": "R", "stime": "Fri Jan  2 00:00:00 1970", "Resource_List": {"walltime": "00:15:00"},
            "exec_vnode": "(a[0]:ncpus=4:mem=1048576kb+a[1]:ncpus=1)+(b:ncpus=2)"},
        "2.s": {"job_state": "Q", "queue": "long", "Resource_List": {"ncpus": 16, "nodect": 2, "place": "scatter"},
            "estimated": {"start_time": "Fri Jan  2 00:15:00 1970", "exec_vnode": "(a[0]:ncpus=4)+(b:ncpus=8)"}},
        "3.s": {"job_state": "H"},
        "4[1].s": task, "4[2].s": task, "4[].s": task,
    }));
    let Schedule {
        inventory,
        running,
        pending,
        reservations,
        ..
    } = schedule(&vnodes(), &jobs);
    assert_eq!(
        inventory.machines[0].capacity,
        Resources {
            cpus: 8,
            memory_mb: 16_384,
            gpus: 0
        }
    );
    let queues = inventory
        .partitions
        .iter()
        .map(|queue| (&*queue.name, queue.closed, queue.machines.len()));
    assert_eq!(
        Vec::from_iter(queues),
        [
            ("route", false, 2),
            ("R9", true, 2),
            ("gpu", true, 1),
            ("long", true, 2)
        ]
    );
    assert_eq!(
        (inventory.partitions[0].max_time, inventory.machines[2].down),
        (Some(Span::DAY * 2), true)
    );

    let held = running
        .iter()
        .flat_map(|job| &job.shares)
        .map(|share| (share.machine, share.resources.cpus));
    assert_eq!(
        (Vec::from_iter(held), running[0].until),
        (vec![(0, 5), (1, 2), (1, 3)], Some(NOW + Span::MINUTE * 15))
    );
    let rows = pending.iter().map(|job| {
        (
            job.shape.nodes,
            job.shape.cpus_per_task(),
            job.planned.is_some(),
            job.array_tasks,
        )
    });
    assert_eq!(
        Vec::from_iter(rows),
        [(Some(2), 8, true, None), (None, 2, false, Some(2))]
    );
    assert_eq!(
        (&reservations[0].machines, reservations[0].end),
        (&vec![1], NOW + Span::HOUR * 3)
    );
}

#[test]
fn vnode_that_is_held_exclusively_has_no_free_cpus() {
    let vnode = |state: &str, host: &str| json!({"state": state, "resources_available": {"host": host, "ncpus": 4}, "resources_assigned": {"ncpus": 1}});
    let vnodes = objects(
        json!({"a[0]": vnode("job-exclusive", "a"), "a[1]": vnode("free", "a"), "b": vnode("job-exclusive", "b")}),
    );
    let jobs =
        objects(json!({"1.s": {"job_state": "R", "exec_vnode": "(a[0]:ncpus=1)+(a[1]:ncpus=1)"}}));
    let shares = schedule(&vnodes, &jobs)
        .running
        .into_iter()
        .flat_map(|job| job.shares);
    assert_eq!(
        Vec::from_iter(shares.map(|share| (share.machine, share.resources.cpus))),
        [(0, 5), (1, 4)]
    );
}

#[test]
fn one_jobs_broken_json_spoils_nothing_and_a_cut_listing_is_refused() {
    let text = "{\n\"Jobs\":{\n\"1.s\":{\n\"Job_Name\":007,\n\"comment\":\"a \"b\" \\q{\",\n\"Variable_List\":{\n\
                \"A\":\"}\"\n},\n\"job_state\":\"R\"\n}\n}\n";
    let jobs = Object::read_json("qstat", &format!("{text}}}\n")).unwrap();
    assert_eq!(
        (jobs[0].job_name(), jobs[0].engine_job().state),
        ("007", EngineState::Active)
    );
    assert!(Object::read_json("qstat", text).is_err());
}

#[test]
fn request_is_written_in_chunks() {
    let asked = |shape| {
        qsub::request(&order("route", shape), &schedule(&vnodes(), &[]).inventory)
            .unwrap()
            .join(" ")
    };
    assert_eq!(
        asked(Shape {
            ntasks: Some(3),
            cpus: Some(4),
            memory: Memory::PerNodeMb(100),
            gpus: 1,
            ..Shape::default()
        }),
        "-l select=1:ncpus=8:mpiprocs=2:ompthreads=4:mem=100mb:ngpus=1+1:ncpus=4:mpiprocs=1:ompthreads=4:mem=100mb:ngpus=1 \
         -l place=scatter -l walltime=01:00:10 -q route -m n"
    );
    let ranks = asked(Shape {
        ntasks: Some(9),
        memory: Memory::PerCpuMb(50),
        ..Shape::default()
    });
    assert!(
        ranks.contains("select=9:ncpus=1:mpiprocs=1:ompthreads=1:mem=50mb ")
            && !ranks.contains("place")
    );
}

#[test]
fn answers_and_ends_are_told_apart() {
    assert_eq!(
        qsub::outcome(true, "90 of 100\n42.s\n", ""),
        Submitted::Accepted { id: "42.s".into() }
    );
    assert_eq!(
        qsub::outcome(false, "", "qsub: Unknown queue"),
        Submitted::Refused {
            words: "Unknown queue".into()
        }
    );
    assert!(matches!(
        qsub::outcome(
            false,
            "",
            "qsub: would exceed queue generic's per-user limit"
        ),
        Submitted::NotNow { .. }
    ));
    for (job, expected) in [
        (
            json!({"job_state": "F", "Exit_status": 3}),
            Outcome::Finished,
        ),
        (
            json!({"job_state": "F", "Exit_status": -29}),
            Outcome::TimedOut,
        ),
        (
            json!({"job_state": "F", "Exit_status": -27}),
            Outcome::Failed,
        ),
        (json!({"job_state": "F", "Exit_status": -14}), Outcome::Lost),
        (
            json!({"job_state": "F", "Exit_status": 271, "substate": 91}),
            Outcome::Cancelled,
        ),
        (
            json!({"job_state": "Q", "comment": "Can Never Run: Insufficient amount of resource: mem"}),
            Outcome::Refused,
        ),
    ] {
        let state = objects(json!({"1.s": job}))[0].engine_job().state;
        assert!(
            matches!(state, EngineState::Ended { outcome, .. } if outcome == expected),
            "{job}: {state:?}"
        );
    }
}

#[test]
#[ignore = "needs outside data"]
fn real_servers_listings_are_read() {
    let [jobs, vnodes] = ["qstat-f-aurora", "pbsnodes-vnodes"].map(|name| {
        let path = format!(
            "{}/history/pbspro/{name}.json",
            std::env::var("FEIRA_DATA").unwrap()
        );
        Object::read_json(name, &std::fs::read_to_string(path).unwrap()).unwrap()
    });
    let Schedule {
        inventory,
        running,
        pending,
        ..
    } = schedule(&vnodes, &jobs);
    assert_eq!(inventory.machines.len(), 1);
    assert_eq!(
        inventory.machines[0].capacity,
        Resources {
            cpus: 376,
            memory_mb: 1_481_608,
            gpus: 0
        }
    );
    assert_eq!(running[0].shares[0].resources.cpus, 42);
    assert_eq!(
        (jobs.len(), pending.len(), pending[0].limit),
        (8, 1, Some(Span::HOUR * 2))
    );
    assert_eq!(
        jobs[0].instant("estimated.start_time"),
        Some(Instant::from_secs(1_745_249_798))
    );
    let records = jobs
        .iter()
        .filter_map(Object::record)
        .map(|job| (job.cpus, job.state, job.submit < job.end));
    assert_eq!(
        Vec::from_iter(records),
        [(Some(213_200), Some(Fate::Cancelled), true); 2]
    );
}
