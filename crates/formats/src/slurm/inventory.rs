//! `scontrol -o show node`, `partition` and `reservation`.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::model::request::Memory;
use feira_core::model::schedule::{Machine, Partition, Reservation, Resources};
use feira_core::{Instant, Span};

use super::accounts::{Accounts, Identity};
use super::fields::{self, Fields};
use super::limits::Limits;
use super::{Config, Submitter, hostlist};

/// The words in a node's state that keep new jobs off it.
const OUT_OF_SERVICE: [&str; 7] = [
    "DOWN",
    "DRAIN",
    "FAIL",
    "INVAL",
    "UNKNOWN",
    "REBOOT_ISSUED",
    "FUTURE",
];
/// The states of a node that power saving has switched off or is switching, each with its mark in
/// the short form.
const POWER_SAVING: [&str; 6] = [
    "POWERED_DOWN",
    "~",
    "POWERING_DOWN",
    "%",
    "POWERING_UP",
    "#",
];
/// How far ahead a repeating reservation is laid out.
const REPEATED_FOR: Span = Span::from_secs(28 * 86_400);

/// A cluster's nodes. The lists go by the same places.
#[derive(Default)]
pub struct Nodes {
    pub machines: Vec<Machine>,
    /// What jobs hold on each, whether or not the queue shows them. Empty where Slurm hides its
    /// nodes.
    pub allocated: Vec<Resources>,
    /// The indices of those that must be started before they run a job.
    pub powered_down: BTreeSet<u32>,
    /// The most threads of a core.
    pub threads: u32,
    positions: BTreeMap<String, u32>,
}

/// A partition, with what Slurm alone needs to know of it.
pub struct Queue<'a> {
    pub partition: Partition,
    pub tier: u32,
    pub qos: &'a str,
    record: Fields<'a>,
}

impl Nodes {
    pub fn read(text: &str) -> Self {
        let mut nodes = Self::default();
        for node in Fields::records(text, "NodeName") {
            let (state, gpus) = (node.text("State"), fields::gpus(node.text("Gres")));
            let memory_mb: u64 = node.number("RealMemory").unwrap_or(0);
            let is_saving_power = POWER_SAVING.iter().any(|word| state.contains(word));
            let is_silent =
                !is_saving_power && (state.contains("NOT_RESPONDING") || state.contains('*'));
            let has = |word: &&str| state.split('+').any(|part| part.starts_with(word));
            let mut mixed_gpus = fields::gpus_by_type(node.text("Gres"));
            mixed_gpus.retain(|kind, _| !kind.is_empty() && gpus.kind.is_none());

            nodes
                .powered_down
                .extend(is_saving_power.then_some(nodes.machines.len() as u32));
            nodes.threads = nodes
                .threads
                .max(node.number("ThreadsPerCore").unwrap_or(1));
            nodes.allocated.push(Resources {
                cpus: node.number("CPUAlloc").unwrap_or(0),
                memory_mb: node.number("AllocMem").unwrap_or(0),
                gpus: Fields::tres(node.text("AllocTRES")).resources().gpus,
            });
            nodes.add(Machine {
                name: node.text("NodeName").to_owned(),
                capacity: Resources {
                    cpus: node
                        .number("CPUEfctv")
                        .or(node.number("CPUTot"))
                        .unwrap_or(0),
                    memory_mb: memory_mb.saturating_sub(node.number("MemSpecLimit").unwrap_or(0)),
                    gpus: gpus.count,
                },
                gpu_type: gpus.kind,
                mixed_gpus,
                features: node.list("AvailableFeatures").map(str::to_owned).collect(),
                down: is_silent || OUT_OF_SERVICE.iter().any(has),
            });
        }
        nodes
    }

    /// Where Slurm hides its nodes, each is taken for the mean of the smallest partition that has
    /// it.
    pub fn of_partitions(text: &str) -> Self {
        let records = Fields::records(text, "PartitionName");
        let mut partitions =
            Vec::from_iter(records.map(|record| (hostlist::expand(record.text("Nodes")), record)));
        partitions.sort_by_key(|(names, _)| names.len());
        let mut nodes = Self::default();
        for (names, record) in partitions {
            let (tres, count) = (Fields::tres(record.text("TRES")), names.len().max(1) as u32);
            let total = tres.resources().most(Resources {
                cpus: record.number("TotalCPUs").unwrap_or(0),
                ..Resources::default()
            });
            let capacity = Resources {
                cpus: total.cpus / count,
                memory_mb: total.memory_mb / u64::from(count),
                gpus: total.gpus / count,
            };
            for name in names {
                if !nodes.positions.contains_key(&name) {
                    nodes.add(Machine {
                        name,
                        capacity,
                        gpu_type: tres.gpu_type(),
                        ..Machine::default()
                    });
                }
            }
        }
        nodes
    }

    fn add(&mut self, machine: Machine) {
        self.positions
            .insert(machine.name.clone(), self.machines.len() as u32);
        self.machines.push(machine);
    }

    /// The indices of the nodes that a list names.
    pub fn named(&self, list: &str) -> Vec<u32> {
        match list {
            "ALL" => (0..self.machines.len() as u32).collect(),
            _ => hostlist::expand(list)
                .iter()
                .filter_map(|name| self.positions.get(name).copied())
                .collect(),
        }
    }
}

/// The partitions in a listing.
pub fn partition_names(text: &str) -> BTreeSet<String> {
    Fields::records(text, "PartitionName")
        .map(|record| record.text("PartitionName").to_owned())
        .collect()
}

/// The cluster's partitions as they are for everybody. Each is closed until [`Queue::admits`] has
/// been asked.
pub fn partitions<'a>(
    text: &'a str,
    nodes: &Nodes,
    config: &Config,
    submitter: &Submitter,
    accounts: &Accounts,
) -> Vec<Queue<'a>> {
    let mut queues = Vec::from_iter(
        Fields::records(text, "PartitionName")
            .map(|record| Queue::read(record, nodes, config, submitter)),
    );
    let preempts = Vec::from_iter(
        queues
            .iter()
            .map(|queue| queue.preempts(&queues, config, accounts)),
    );
    for (queue, preempts) in queues.iter_mut().zip(preempts) {
        queue.partition.preempts = preempts;
    }
    queues
}

impl<'a> Queue<'a> {
    fn read(record: Fields<'a>, nodes: &Nodes, config: &Config, submitter: &Submitter) -> Self {
        let name = record.text("PartitionName").to_owned();
        let default_memory = [
            record.number("DefMemPerCPU").map(Memory::PerCpuMb),
            record.number("DefMemPerNode").map(Memory::PerNodeMb),
            config.number("defmempercpu").map(Memory::PerCpuMb),
            config.number("defmempernode").map(Memory::PerNodeMb),
        ];
        let cpus_per_gpu = |defaults| Fields::tres(defaults).number("DefCpuPerGPU");
        // Slurm 26.05 tells of whole nodes in `Exclusive`, and earlier ones in `OverSubscribe`.
        let takes_whole_nodes = record.text("OverSubscribe") == "EXCLUSIVE"
            || ["NODE", "TOPO"].contains(&record.text("Exclusive"))
            || record.text("ExclusiveTopo") == "YES";
        let partition = Partition {
            machines: nodes.named(record.text("Nodes")),
            closed: true,
            ruled_out: !submitter.partitions.is_empty() && !submitter.partitions.contains(&name),
            is_hidden: submitter.hidden.contains(&name),
            is_default: record.text("Default") == "YES",
            max_time: fields::span(record.text("MaxTime")),
            default_time: fields::span(record.text("DefaultTime")),
            min_nodes: record.number("MinNodes").filter(|least| *least > 1),
            max_nodes: record.number("MaxNodes"),
            default_memory: default_memory
                .into_iter()
                .flatten()
                .next()
                .unwrap_or(Memory::WholeNode),
            default_cpus_per_gpu: cpus_per_gpu(record.text("JobDefaults"))
                .or(cpus_per_gpu(config.text("jobdefaults"))),
            max_memory_per_cpu_mb: record
                .number("MaxMemPerCPU")
                .or(config.number("maxmempercpu")),
            max_memory_per_node_mb: record
                .number("MaxMemPerNode")
                .or(config.number("maxmempernode")),
            max_cpus_per_node: record.number("MaxCPUsPerNode"),
            exclusive: config.gives_whole_nodes() || takes_whole_nodes,
            name,
            ..Partition::default()
        };
        Self {
            partition,
            tier: record.number("PriorityTier").unwrap_or(1),
            qos: record.text("QoS"),
            record,
        }
    }

    /// Whether it starts jobs of this identity. An account is admitted or denied with all those
    /// under it.
    pub fn admits(&self, identity: &Identity, submitter: &Submitter, limits: &Limits<'_>) -> bool {
        let record = &self.record;
        let lets_in = |allow, deny, own: Vec<&str>| {
            let lists = |key| record.list(key).any(|item| own.contains(&item));
            own.is_empty()
                || (["ALL", ""].contains(&record.text(allow)) || lists(allow)) && !lists(deny)
        };
        let lineage = identity
            .account
            .iter()
            .flat_map(|account| limits.lineage(account));
        record.text("State") == "UP"
            && !self.partition.ruled_out
            && (!self.partition.is_hidden || record.text("AllowGroups") == "ALL")
            && (record.text("RootOnly") != "YES" || submitter.uid == 0)
            && (record.text("ReqResv") != "YES" || submitter.reservation.is_some())
            && lets_in("AllowAccounts", "DenyAccounts", lineage.collect())
            && lets_in(
                "AllowQos",
                "DenyQos",
                identity.qos.as_deref().into_iter().collect(),
            )
    }

    /// Whether a node of its runs the jobs of one user at a time.
    pub fn keeps_users_apart(&self) -> bool {
        self.record.text("ExclusiveUser") == "YES" || self.record.text("Exclusive") == "USER"
    }

    pub fn weighs_billing(&self) -> bool {
        !self.record.text("TRESBillingWeights").is_empty()
    }

    /// The longest that Slurm gives one of its nodes to start.
    pub fn resume_timeout(&self, config: &Config) -> Span {
        let own = self
            .record
            .number::<u16>("ResumeTimeout")
            .map(|seconds| Span::from_secs(seconds.into()));
        own.unwrap_or(config.seconds("resumetimeout", 60))
    }

    fn preempts(&self, all: &[Self], config: &Config, accounts: &Accounts) -> bool {
        match config.text("preempttype") {
            "preempt/partition_prio" if !["OFF", ""].contains(&self.record.text("PreemptMode")) => {
                let own = BTreeSet::from_iter(&self.partition.machines);
                let higher = all.iter().filter(|other| other.tier > self.tier);
                higher
                    .flat_map(|other| &other.partition.machines)
                    .any(|machine| own.contains(machine))
            }
            "preempt/qos" => {
                let mut allowed = self.record.list("AllowQos").peekable();
                accounts.is_preempted(self.qos)
                    || allowed.peek().is_some() && allowed.all(|qos| accounts.is_preempted(qos))
            }
            _ => false,
        }
    }
}

/// The periods in which nodes are closed to the submitter's jobs.
pub fn reservations(
    text: &str,
    nodes: &Nodes,
    submitter: &Submitter,
    now: Instant,
) -> Vec<Reservation> {
    let mut found = Vec::new();
    for record in Fields::records(text, "ReservationName") {
        let times =
            fields::instant(record.text("StartTime")).zip(fields::instant(record.text("EndTime")));
        let Some((start, end)) = times else { continue };
        let machines = nodes.named(record.text("Nodes"));
        if submitter.reservation.as_deref() == Some(record.text("ReservationName")) {
            // A job that names a reservation runs inside it and nowhere else.
            let others = nodes
                .named("ALL")
                .into_iter()
                .filter(|machine| !machines.contains(machine))
                .collect();
            found.push(Reservation {
                machines: others,
                start: now,
                end: now + REPEATED_FOR * 100,
            });
            found.push(Reservation {
                machines: machines.clone(),
                start: now.min(start),
                end: start,
            });
            found.push(Reservation {
                machines,
                start: end,
                end: end + REPEATED_FOR * 100,
            });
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
            found.push(Reservation {
                machines: machines.clone(),
                start: start + later,
                end: end + later,
            });
        }
    }
    found
}

pub fn reservation_names(text: &str) -> Vec<String> {
    Fields::records(text, "ReservationName")
        .map(|record| record.text("ReservationName").to_owned())
        .collect()
}
