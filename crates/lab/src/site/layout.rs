//! A site's nodes and partitions, and what a job needs of them.

use std::fmt;

use feira_core::model::schedule::Resources;
use feira_formats::history::brief::Texts;
use feira_formats::size::counted;
use fixedbitset::FixedBitSet;

use super::NodeKind;
use crate::workload::Work;

/// As many machines as a real site may report.
const MOST_NODES: u128 = 100_000;
/// The memory of a node that has enough for any job: more than any job can ask for.
const AMPLE_MB: u64 = 1 << 40;

/// A site's nodes, numbered kind after kind.
#[derive(Clone, Debug)]
pub struct Layout {
    pub kinds: Vec<NodeKind>,
    /// Whether the user has left it to the laboratory.
    pub is_guessed: bool,
    pub(crate) nodes: Vec<Resources>,
    pub(crate) partitions: Vec<Partition>,
}

/// Some nodes with one queue. Those that name no partition form one with no name, which comes
/// first.
#[derive(Clone, Debug)]
pub(crate) struct Partition {
    pub name: String,
    /// The number by which jobs name it: that of the trace's queue of its name, or else one that no
    /// trace has.
    pub queue: u32,
    pub nodes: FixedBitSet,
}

/// What a job needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Footprint {
    /// CPUs on any nodes, each with its memory.
    Spread { cpus: u32, memory_mb: u64 },
    /// So many nodes, and the same of each.
    Nodes { count: u32, each: Resources },
}

impl Footprint {
    pub fn of(job: &Work) -> Self {
        let memory_mb = u64::from(job.memory_mb);
        match job.nodes {
            0 => Self::Spread {
                cpus: job.cpus,
                memory_mb: memory_mb.div_ceil(job.cpus.into()),
            },
            count => Self::Nodes {
                count,
                each: Resources {
                    cpus: job.cpus.div_ceil(count),
                    memory_mb: memory_mb.div_ceil(count.into()),
                    gpus: job.gpus.div_ceil(count),
                },
            },
        }
    }

    /// How many parts it has, each of which lies on one node: CPUs, or its nodes' shares.
    pub fn parts(self) -> u32 {
        match self {
            Self::Spread { cpus, .. } => cpus,
            Self::Nodes { count, .. } => count,
        }
    }

    /// How many of its parts one node can hold.
    pub fn parts_in(self, free: Resources) -> u32 {
        match self {
            Self::Spread { memory_mb: 0, .. } => free.cpus,
            Self::Spread { memory_mb, .. } => {
                u64::from(free.cpus).min(free.memory_mb / memory_mb) as u32
            }
            Self::Nodes { each, .. } => free.holds(each).into(),
        }
    }

    /// What so many of its parts take of one node.
    pub fn share(self, parts: u32) -> Resources {
        match self {
            Self::Spread { memory_mb, .. } => Resources {
                cpus: parts,
                memory_mb: memory_mb * u64::from(parts),
                gpus: 0,
            },
            Self::Nodes { each, .. } => each,
        }
    }
}

impl Layout {
    /// With `cpus`, there are as many nodes of the largest kind as give the site that size.
    pub(super) fn new(kinds: Vec<NodeKind>, cpus: Option<u32>) -> Result<Self, String> {
        let mut kinds = match cpus {
            Some(cpus) => resized(kinds, cpus),
            None => kinds,
        };
        kinds.retain(|kind| kind.count > 0);
        let total = |each: fn(&NodeKind) -> u32| -> u128 {
            kinds
                .iter()
                .map(|kind| u128::from(kind.count) * u128::from(each(kind)))
                .sum()
        };
        if total(|_| 1) > MOST_NODES || total(|kind| kind.cpus) > u128::from(u32::MAX) {
            return Err(format!(
                "a site may have {MOST_NODES} nodes, and {} CPUs",
                u32::MAX
            ));
        }

        let (mut nodes, mut partitions) = (Vec::new(), Vec::<Partition>::new());
        for kind in &kinds {
            let numbers = nodes.len()..nodes.len() + kind.count as usize;
            nodes.resize(numbers.end, capacity(kind));
            for name in names(kind) {
                let index = partitions
                    .iter()
                    .position(|found| found.name == name)
                    .unwrap_or_else(|| {
                        let nodes = FixedBitSet::with_capacity(total(|_| 1) as usize);
                        let queue = u32::MAX - partitions.len() as u32;
                        partitions.push(Partition {
                            name: name.to_owned(),
                            queue,
                            nodes,
                        });
                        partitions.len() - 1
                    });
                partitions[index].nodes.insert_range(numbers.clone());
            }
        }
        partitions.sort_by_key(|partition| !partition.name.is_empty());
        Ok(Self {
            kinds,
            is_guessed: false,
            nodes,
            partitions,
        })
    }

    /// Ties each partition to the trace's queue of its name. Returns remarks on what is left over.
    pub(crate) fn name_queues(&mut self, texts: &Texts, jobs: &[Work]) -> Vec<String> {
        let mut remarks = Vec::new();
        for partition in self
            .partitions
            .iter_mut()
            .filter(|found| !found.name.is_empty())
        {
            let is_used = |queue: &u32| jobs.iter().any(|job| job.queue == *queue);
            match texts.number_of(&partition.name).filter(is_used) {
                Some(queue) => partition.queue = queue,
                None => remarks.push(format!(
                    "none of its jobs names the partition `{}`",
                    partition.name
                )),
            }
        }

        let is_astray = |job: &&Work| {
            self.partitions
                .iter()
                .all(|found| !found.name.is_empty() && found.queue != job.queue)
        };
        let astray = jobs.iter().filter(is_astray).count() as u64;
        remarks.extend((astray > 0).then(|| {
            format!(
                "{} of other partitions or of none, which the first that fits takes",
                counted(astray, "job")
            )
        }));
        remarks
    }

    pub(super) fn cpus(&self) -> u32 {
        self.nodes.iter().map(|node| node.cpus).sum()
    }

    /// The partition that a job names, or if it names none of them the first that it fits. None if
    /// the job is too large.
    pub(crate) fn partition_for(&self, job: &Work) -> Option<usize> {
        let named = self
            .partitions
            .iter()
            .position(|found| found.queue == job.queue);
        let mut open = named.map_or(0..self.partitions.len(), |index| index..index + 1);
        open.find(|index| self.holds(&self.partitions[*index], Footprint::of(job)))
    }

    fn holds(&self, partition: &Partition, footprint: Footprint) -> bool {
        let kinds = self
            .kinds
            .iter()
            .filter(|kind| names(kind).any(|name| name == partition.name));
        let parts = kinds.map(|kind| kind.count * footprint.parts_in(capacity(kind)));
        parts.sum::<u32>() >= footprint.parts()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        to.write_str(&Vec::from_iter(self.kinds.iter().map(NodeKind::to_string)).join(" "))
    }
}

fn capacity(kind: &NodeKind) -> Resources {
    Resources {
        cpus: kind.cpus,
        memory_mb: kind.memory_mb.map_or(AMPLE_MB, |size| size.min(AMPLE_MB)),
        gpus: kind.gpus,
    }
}

fn names(kind: &NodeKind) -> impl Iterator<Item = &str> {
    let named = kind.partitions.iter().map(String::as_str);
    named.chain(kind.partitions.is_empty().then_some(""))
}

/// The kind that has the most CPUs grows or shrinks, with a part of a node for what is left over.
/// The others stay, as far as there is room for them.
fn resized(mut kinds: Vec<NodeKind>, cpus: u32) -> Vec<NodeKind> {
    let size = |index: &usize| u64::from(kinds[*index].count) * u64::from(kinds[*index].cpus);
    let Some(largest) = (0..kinds.len()).rev().max_by_key(size) else {
        return kinds;
    };
    let mut left = cpus;
    for (_, kind) in kinds
        .iter_mut()
        .enumerate()
        .filter(|(index, _)| *index != largest)
    {
        kind.count = kind.count.min(left / kind.cpus);
        left -= kind.count * kind.cpus;
    }

    let whole = &mut kinds[largest];
    whole.count = left / whole.cpus;
    let rest = left % whole.cpus;
    let part = NodeKind {
        count: (rest > 0).into(),
        cpus: rest,
        memory_mb: whole
            .memory_mb
            .map(|size| size / u64::from(whole.cpus) * u64::from(rest)),
        gpus: (u64::from(whole.gpus) * u64::from(rest) / u64::from(whole.cpus)) as u32,
        partitions: whole.partitions.clone(),
    };
    kinds.insert(largest + 1, part);
    kinds
}
