use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use feira_core::model::engine::{EngineState, Submitted};
use feira_core::model::order::Outcome;
use feira_core::model::request::{Memory, Shape};
use feira_core::model::schedule::{Resources, Schedule};
use feira_core::{Instant, Span};

use super::*;
use crate::qsub::tests::order;

/// 1970-01-02T00:00:00.
const NOW: Instant = Instant::from_secs(86_400);
const COMPLEXES: &str = "#name shortcut type relop requestable consumable default urgency
h_vmem h_vmem MEMORY <= YES NO 0 0\nmem_free mf MEMORY <= YES YES 0 0\ngpu gpu INT <= YES JOB 0 0
exclusive excl BOOL EXCL YES YES 0 1000\n";
const WIDE: &str = "<job_list><JB_job_number>1</JB_job_number><JB_name>a&amp;b</JB_name><state>r</state>
    <JAT_start_time>1970-01-02T00:00:00.250</JAT_start_time><slots>4</slots><hard_request name='h_rt'>900</hard_request>
    <hard_request name='mem_free'>1G</hard_request><hard_request name='gpu'>1</hard_request></job_list>";
const HOSTS: &str = "<qhost><host name='n1'><hostvalue name='num_proc'>8</hostvalue><hostvalue name='load_avg'>2.00</hostvalue>
    <hostvalue name='mem_total'>16.0G</hostvalue><hostvalue name='mem_used'>4.0G</hostvalue></host>
    <host name='n3'><hostvalue name='load_avg'>-</hostvalue></host></qhost>";
const RESERVED: &str = "<qrstat><ar_summary><id>3</id><start_time>1970-01-02T02:00:00</start_time>
    <end_time>1970-01-02T03:00:00</end_time><granted_slots_list><granted_slots queue_instance='all.q@n2' slots='4'/>
    </granted_slots_list></ar_summary></qrstat>";
const PLAN: &str = "2:1:RESERVING:99999:660:Q:all.q@n2:slots:8.0\n::::::::\n2:1:RESERVING:87360:660:Q:all.q@n1:slots:8.0\n";

fn cell() -> Cell {
    let mut cell = Cell::read(
        COMPLEXES,
        "schedule_interval 0:0:15",
        "all.q@n1\nall.q@n2\n",
    );
    for (name, rule) in [("mpi", "$fill_up"), ("four", "4"), ("smp", "$pe_slots")] {
        cell.environments.push(Environment::read(
            &format!("pe_name {name}\nallocation_rule  {rule}"),
            "all.q@n1",
        ));
    }
    cell
}

fn queues() -> Queues {
    let instance = |name: &str, rest: &str| {
        format!(
            "<Queue-List><name>{name}</name><qtype>BIP</qtype><slots_total>8</slots_total>{rest}</Queue-List>"
        )
    };
    let waiting = |id: u32, state: &str, rest: &str| {
        format!(
            "<job_list><JB_job_number>{id}</JB_job_number><state>{state}</state><slots>8</slots>{rest}</job_list>"
        )
    };
    let resources =
        "<resource name='h_rt'>24:00:00</resource><resource name='gpu'>1.000000</resource>";
    let instances = [
        instance("admin.q@n1", ""),
        instance("all.q@n1", &format!("{resources}{WIDE}")),
        instance("all.q@n2", WIDE),
        instance("all.q@n3", "<state>au</state>"),
    ];
    let jobs = [
        waiting(
            2,
            "qw",
            "<requested_pe name='smp'>8</requested_pe><hard_req_queue>all.q</hard_req_queue>",
        ),
        waiting(3, "hqw", ""),
        waiting(4, "Eqw", ""),
        waiting(
            5,
            "qw",
            "<tasks>3-9:2</tasks><requested_pe name='mpi'>8</requested_pe>",
        ),
    ];
    let xml = format!(
        "<job_info><queue_info>{}</queue_info><job_info>{}</job_info></job_info>",
        instances.concat(),
        jobs.concat()
    );
    Queues::read(&format!("Welcome!\n<?xml version='1.0'?>{xml}")).unwrap()
}

fn schedule() -> Schedule {
    Listings::read(&cell(), &queues(), HOSTS, RESERVED, PLAN)
        .unwrap()
        .schedule(&BTreeSet::new(), |_| None, NOW)
        .unwrap()
}

#[test]
fn listings_become_a_schedule() {
    let Schedule {
        inventory,
        running,
        pending,
        reservations,
        ..
    } = schedule();
    assert_eq!(
        inventory.machines[0].capacity,
        Resources {
            cpus: 8,
            memory_mb: 16_384,
            gpus: 2
        }
    );
    assert_eq!(
        Vec::from_iter(inventory.machines.iter().map(|machine| machine.down)),
        [false, false, true]
    );
    let queues = inventory
        .partitions
        .iter()
        .map(|queue| (&*queue.name, queue.closed, queue.max_time, queue.max_cpus));
    assert_eq!(
        Vec::from_iter(queues),
        [
            ("all.q", false, Some(Span::DAY), None),
            ("admin.q", true, None, Some(1))
        ]
    );

    assert_eq!(
        (running.len(), running[0].shares.len(), running[0].until),
        (1, 2, Some(NOW + Span::MINUTE * 15))
    );
    assert_eq!(
        running[0].shares[1].resources,
        Resources {
            cpus: 4,
            memory_mb: 4096,
            gpus: 1
        }
    );
    let rows = pending.iter().map(|job| {
        (
            job.shape.tasks(),
            job.shape.cpus_per_task(),
            job.partitions.len(),
            job.array_tasks,
        )
    });
    assert_eq!(Vec::from_iter(rows), [(1, 8, 1, None), (8, 1, 2, Some(4))]);
    let planned = pending[0].planned.clone().unwrap();
    assert_eq!(
        (planned.start - NOW, planned.machines),
        (Span::from_secs(890), vec![0])
    );
    assert_eq!(
        (&reservations[0].machines, reservations[0].end),
        (&vec![1], NOW + Span::HOUR * 3)
    );
}

#[test]
fn machines_are_read_unless_they_are_silent() {
    let (cell, queues) = (cell(), queues());
    let nodes = Listings::read(&cell, &queues, HOSTS, "", "")
        .unwrap()
        .observations(&schedule(), 0);
    let readings = nodes
        .iter()
        .map(|node| (node.reading.owner_cpu, node.reading.memory));
    assert_eq!(
        Vec::from_iter(readings),
        [(Some(0.25), Some(0.25)), (None, None), (None, None)]
    );
}

#[test]
fn request_follows_the_cells_resources_and_environments() {
    let asked = |shape| {
        let order = feira_core::model::order::Order {
            avoid: vec!["n2".into(), "n3".into()],
            ..order("all.q", shape)
        };
        qsub::request(&order, &cell(), &schedule().inventory, 100).map(|words| words.join(" "))
    };
    assert_eq!(
        asked(Shape {
            cpus: Some(4),
            memory: Memory::PerNodeMb(4096),
            gpus: 2,
            ..Shape::default()
        })
        .unwrap(),
        "-w e -l h_rt=3610,mem_free=1024M,gpu=2,hostname=!(n2|n3) -q all.q -pe smp 4 -R y"
    );
    assert!(
        asked(Shape {
            ntasks: Some(10),
            ..Shape::default()
        })
        .unwrap()
        .contains("-pe mpi 10")
    );
    assert!(
        asked(Shape {
            ntasks: Some(8),
            nodes: Some(2),
            ..Shape::default()
        })
        .unwrap()
        .contains("-pe four 8")
    );
    assert!(
        asked(Shape {
            ntasks: Some(6),
            nodes: Some(2),
            ..Shape::default()
        })
        .unwrap_err()
        .contains("no parallel")
    );
}

#[test]
fn hosts_complex_values_cap_its_slots_and_memory() {
    let caps = "<resourcevalue name='slots' dominance='hc'>2.000000</resourcevalue>
        <resourcevalue name='mem_free' dominance='hc'>1.000G</resourcevalue></host>";
    let (cell, queues, hosts) = (cell(), queues(), HOSTS.replacen("</host>", caps, 1));
    let listings = Listings::read(&cell, &queues, &hosts, "", "").unwrap();
    let machines = listings
        .schedule(&BTreeSet::new(), |_| None, NOW)
        .unwrap()
        .inventory
        .machines;
    assert_eq!(
        (machines[0].capacity.cpus, machines[0].capacity.memory_mb),
        (6, 5120)
    );
}

#[test]
fn address_space_is_asked_for_with_room_beyond_the_memory() {
    let cell = Cell::read("h_vmem h_vmem MEMORY <= YES YES 0 0\n", "", "all.q@n1");
    let asked = |size| {
        let order = order(
            "all.q",
            Shape {
                memory: Memory::PerNodeMb(size),
                ..Shape::default()
            },
        );
        qsub::request(&order, &cell, &schedule().inventory, 100).unwrap()[3].clone()
    };
    assert_eq!(asked(20), "h_rt=3610,h_vmem=2068M");
    assert_eq!(asked(16_000), "h_rt=3610,h_vmem=16384M");
}

#[test]
fn answers_and_ends_are_told_apart() {
    let answer = |words| qsub::outcome(false, "", &format!("Unable to run job: {words}; Exiting."));
    assert_eq!(
        qsub::outcome(true, "Quota 90 of 100\n42\n", ""),
        Submitted::Accepted { id: "42".into() }
    );
    assert_eq!(
        answer("error: no suitable queues"),
        Submitted::Refused {
            words: "no suitable queues".into()
        }
    );
    assert!(matches!(
        answer("job rejected: only 5 jobs are allowed per user"),
        Submitted::NotNow { .. }
    ));
    assert!(matches!(
        answer("failed receiving gdi request response"),
        Submitted::Unknown { .. }
    ));

    for (end, codes, expected) in [
        (20, "0:3", Outcome::Finished),
        (71, "37:137", Outcome::TimedOut),
        (20, "37:137", Outcome::Failed),
        (20, "100:137", Outcome::Cancelled),
        (20, "26:0", Outcome::Lost),
    ] {
        let line = format!(
            "q:n1:g:me:x:7:sge:0:5:10:{end}:{codes}:{}-l h_rt=60:0:NONE:0:0:0",
            "0:".repeat(26)
        );
        let state = states::accounted(&line).unwrap().1.state;
        assert!(
            matches!(state, EngineState::Ended { outcome, .. } if outcome == expected),
            "{codes}: {state:?}"
        );
    }
    let errors = states::errors(
        "job_number:   4\nerror reason   1:  01/02/1970 00:00:00 [0:9]: error: can't chdir\n",
    );
    assert_eq!(errors, BTreeMap::from([(4, "can't chdir")]));
}

#[test]
#[ignore = "needs outside data"]
fn a_real_cells_queue_is_read() {
    let path = std::env::var("FEIRA_DATA").unwrap() + "/history/gridengine/qstat-wynton.xml.gz";
    let mut xml = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap())
        .read_to_string(&mut xml)
        .unwrap();
    let queues = Queues::read(&xml).unwrap();
    assert_eq!(
        queues
            .jobs()
            .filter(|job| job.id > 0 && job.slots > 0)
            .count(),
        8215
    );
    assert!(
        queues
            .waiting()
            .iter()
            .all(|job| job.tasks.is_empty() || crate::array::parse(&job.tasks).is_ok())
    );
}
