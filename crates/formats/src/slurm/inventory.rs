//! `scontrol -o show node`, `partition` and `reservation`.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::request::Memory;
use feira_core::schedule::{Machine, Partition, Reservation, Resources};
use feira_core::{Instant, Span};

use super::fields::{self, Fields};
use super::{Config, Submitter, hostlist};

/// The words in a node's state that keep new jobs off it.
const OUT_OF_SERVICE: [&str; 9] =
    ["DOWN", "DRAIN", "FAIL", "NOT_RESPONDING", "*", "INVAL", "UNKNOWN", "REBOOT_ISSUED", "FUTURE"];
/// How far ahead a repeating reservation is laid out.
const REPEATED_FOR: Span = Span::from_secs(28 * 86_400);

/// A cluster's nodes. The lists go by the same places.
#[derive(Default)]
pub struct Nodes {
    pub machines: Vec<Machine>,
    /// What jobs hold on each, whether or not the queue shows them.
    pub allocated: Vec<Resources>,
    /// The most threads of a core.
    pub threads: u32,
    places: BTreeMap<String, u32>,
}

/// A partition, with what Slurm alone needs to know of it.
pub struct Queue<'a> {
    pub partition: Partition,
    pub tier: u32,
    pub qos: &'a str,
    is_default: bool,
}

impl Nodes {
    pub fn read(text: &str) -> Self {
        let mut nodes = Self::default();
        for node in Fields::records(text, "NodeName") {
            let name = node.text("NodeName").to_owned();
            let gpus = fields::gpus(node.text("Gres"));
            let memory_mb: u64 = node.number("RealMemory").unwrap_or(0);
            nodes.places.insert(name.clone(), nodes.machines.len() as u32);
            nodes.threads = nodes.threads.max(node.number("ThreadsPerCore").unwrap_or(1));
            nodes.allocated.push(Resources {
                cpus: node.number("CPUAlloc").unwrap_or(0),
                memory_mb: node.number("AllocMem").unwrap_or(0),
                gpus: Fields::tres(node.text("AllocTRES")).resources().gpus,
            });
            nodes.machines.push(Machine {
                name,
                capacity: Resources {
                    cpus: node.number("CPUEfctv").or(node.number("CPUTot")).unwrap_or(0),
                    memory_mb: memory_mb.saturating_sub(node.number("MemSpecLimit").unwrap_or(0)),
                    gpus: gpus.count,
                },
                gpu_type: gpus.kind,
                features: node.list("AvailableFeatures").map(str::to_owned).collect(),
                down: OUT_OF_SERVICE.iter().any(|word| node.text("State").contains(word)),
            });
        }
        nodes
    }

    /// The places of the nodes that a list names.
    pub fn named(&self, list: &str) -> Vec<u32> {
        match list {
            "ALL" => (0..self.machines.len() as u32).collect(),
            _ => hostlist::expand(list).iter().filter_map(|name| self.places.get(name).copied()).collect(),
        }
    }
}

/// The partitions in a listing.
pub fn partition_names(text: &str) -> BTreeSet<String> {
    Fields::records(text, "PartitionName").map(|record| record.text("PartitionName").to_owned()).collect()
}

/// The open ones first, and the default one ahead of all.
pub fn partitions<'a>(
    text: &'a str,
    nodes: &Nodes,
    config: &Config,
    submitter: &Submitter,
) -> Vec<Queue<'a>> {
    let queues = Fields::records(text, "PartitionName").map(|record| {
        let name = record.text("PartitionName").to_owned();
        let admits = |allow, deny, own: &Option<String>| {
            own.as_deref().is_none_or(|own| {
                let allowed =
                    ["ALL", ""].contains(&record.text(allow)) || record.list(allow).any(|item| item == own);
                allowed && !record.list(deny).any(|item| item == own)
            })
        };
        let open = record.text("State") == "UP"
            && submitter.partitions.contains(&name)
            && (record.text("RootOnly") != "YES" || submitter.uid == 0)
            && (record.text("ReqResv") != "YES" || submitter.reservation.is_some())
            && admits("AllowAccounts", "DenyAccounts", &submitter.account)
            && admits("AllowQos", "DenyQos", &submitter.qos);
        let default_memory = [
            record.number("DefMemPerCPU").map(Memory::PerCpuMb),
            record.number("DefMemPerNode").map(Memory::PerNodeMb),
            config.number("defmempercpu").map(Memory::PerCpuMb),
            config.number("defmempernode").map(Memory::PerNodeMb),
        ];
        let partition = Partition {
            name,
            machines: nodes.named(record.text("Nodes")),
            closed: !open,
            max_time: fields::span(record.text("MaxTime")),
            min_nodes: record.number("MinNodes").filter(|least| *least > 1),
            max_nodes: record.number("MaxNodes"),
            default_memory: default_memory.into_iter().flatten().next().unwrap_or(Memory::WholeNode),
            exclusive: config.gives_whole_nodes() || record.text("OverSubscribe") == "EXCLUSIVE",
            ..Partition::default()
        };
        let tier = record.number("PriorityTier").unwrap_or(1);
        Queue { partition, tier, qos: record.text("QoS"), is_default: record.text("Default") == "YES" }
    });
    let mut queues: Vec<_> = queues.collect();
    queues.sort_by_key(|queue| (queue.partition.closed, !queue.is_default));
    queues
}

/// The periods in which nodes are closed to the submitter's jobs.
pub fn reservations(text: &str, nodes: &Nodes, submitter: &Submitter, now: Instant) -> Vec<Reservation> {
    let mut found = Vec::new();
    for record in Fields::records(text, "ReservationName") {
        let times = fields::instant(record.text("StartTime")).zip(fields::instant(record.text("EndTime")));
        let Some((start, end)) = times else { continue };
        let machines = nodes.named(record.text("Nodes"));
        if submitter.reservation.as_deref() == Some(record.text("ReservationName")) {
            // A job that names a reservation runs inside it and nowhere else.
            let others =
                nodes.named("ALL").into_iter().filter(|machine| !machines.contains(machine)).collect();
            found.push(Reservation { machines: others, start: now, end: now + REPEATED_FOR * 100 });
            found.push(Reservation { machines: machines.clone(), start: now.min(start), end: start });
            found.push(Reservation { machines, start: end, end: end + REPEATED_FOR * 100 });
            continue;
        }
        let every = record.list("Flags").find_map(|flag| match flag {
            "HOURLY" => Some(Span::HOUR),
            "DAILY" | "WEEKDAY" | "WEEKEND" => Some(Span::DAY),
            "WEEKLY" => Some(Span::DAY * 7),
            _ => None,
        });
        for turn in 0..every.map_or(1, |every| REPEATED_FOR.count_of(every) as u32) {
            let later = every.unwrap_or_default() * turn;
            found.push(Reservation { machines: machines.clone(), start: start + later, end: end + later });
        }
    }
    found
}

pub fn reservation_names(text: &str) -> Vec<String> {
    Fields::records(text, "ReservationName").map(|record| record.text("ReservationName").to_owned()).collect()
}
