//! What a trace tells of the site that it was recorded on.

use feira_core::model::schedule::Resources;

use super::NodeKind;
use super::layout::Footprint;
use crate::percentile;
use crate::workload::Work;

/// The CPUs of a node where nothing tells. Nodes of one CPU would hide what makes real ones hard.
const USUAL_CPUS: u32 = 8;

/// A trace's jobs, and what its header states.
#[derive(Default)]
pub(crate) struct Evidence<'a> {
    pub jobs: &'a [Work],
    pub cpus: Option<u32>,
    pub nodes: Option<u32>,
}

impl Evidence<'_> {
    pub fn most_cpus_in_use(&self) -> Result<u32, String> {
        if self.jobs.iter().all(|job| job.waited_s.is_none()) {
            let largest = self.jobs.iter().map(|job| job.cpus).max().unwrap_or(0);
            return Err(format!(
                "it does not state its site's size; give that with `--cpus`, or a scenario's `cpus` (its largest job has {largest})"
            ));
        }
        Ok(narrow(self.peak(|_| true, |job| job.cpus)))
    }

    /// Nodes with at least `cpus` in all, each with the most CPUs that any job had on one. Most
    /// have the memory that nine in ten jobs need. As many have more, or have GPUs, as the jobs
    /// that need those had at once.
    pub fn nodes(&self, cpus: u32) -> Vec<NodeKind> {
        let node_cpus = self.cpus_of_a_node();
        let widest = self.jobs.iter().map(|job| job.nodes).max().unwrap_or(0);
        let count = cpus.div_ceil(node_cpus).max(widest);

        let usual_mb = self.usual_memory_mb(node_cpus);
        let has_gpus = |job: &Work| job.gpus > 0;
        let is_large =
            |job: &Work| !has_gpus(job) && on_one_node(job, node_cpus).memory_mb > usual_mb;
        let special = [
            self.kind_for(is_large, node_cpus, usual_mb),
            self.kind_for(has_gpus, node_cpus, usual_mb),
        ];
        let special = Vec::from_iter(special.into_iter().filter(|kind| kind.count > 0));

        let specials: u64 = special.iter().map(|kind| u64::from(kind.count)).sum();
        if specials >= count.into() {
            return vec![self.spread_over(
                count,
                self.kind_for(|_| true, node_cpus, usual_mb),
                |_| true,
            )];
        }
        let is_plain = |job: &Work| !has_gpus(job) && !is_large(job);
        let plain = self.spread_over(
            count,
            self.kind_for(is_plain, node_cpus, usual_mb),
            is_plain,
        );
        [NodeKind {
            count: count - narrow(specials),
            ..plain
        }]
        .into_iter()
        .chain(special)
        .collect()
    }

    /// The nodes that some jobs need: each holds any of them, and all hold what they had at once.
    fn kind_for(&self, is_counted: impl Fn(&Work) -> bool, cpus: u32, least_mb: u64) -> NodeKind {
        let jobs = || self.jobs.iter().filter(|job| is_counted(job));
        let least = Resources {
            cpus,
            memory_mb: least_mb,
            gpus: 0,
        };
        let each = jobs()
            .map(|job| on_one_node(job, cpus))
            .fold(least, Resources::most);

        let nodes_for = |amount: fn(&Work) -> u32, of_a_node: u64| {
            self.peak(&is_counted, amount).div_ceil(of_a_node.max(1))
        };
        let count = (nodes_for(|job| job.cpus, cpus.into()))
            .max(nodes_for(|job| job.memory_mb, each.memory_mb))
            .max(nodes_for(|job| job.gpus, each.gpus.into()));
        NodeKind {
            count: jobs().map(|job| job.nodes).fold(narrow(count), u32::max),
            cpus,
            memory_mb: (each.memory_mb > 0).then(|| each.memory_mb.next_multiple_of(1024)),
            gpus: each.gpus,
            partitions: Vec::new(),
        }
    }

    /// So many nodes of a kind, with more memory and GPUs if some jobs had more at once.
    fn spread_over(
        &self,
        count: u32,
        kind: NodeKind,
        is_counted: impl Fn(&Work) -> bool,
    ) -> NodeKind {
        let on_each = |amount| self.peak(&is_counted, amount).div_ceil(count.into());
        NodeKind {
            count,
            memory_mb: kind
                .memory_mb
                .map(|size| size.max(on_each(|job| job.memory_mb).next_multiple_of(1024))),
            gpus: kind.gpus.max(narrow(on_each(|job| job.gpus))),
            ..kind
        }
    }

    /// The memory with which nine in ten jobs could fill a node's CPUs with their like, or else the
    /// most that any job had on one node.
    fn usual_memory_mb(&self, node_cpus: u32) -> u64 {
        let with_memory = || self.jobs.iter().filter(|job| job.memory_mb > 0);
        let filled = with_memory()
            .map(|job| f64::from(job.memory_mb) / f64::from(job.cpus) * f64::from(node_cpus));
        let usual = percentile(&mut Vec::from_iter(filled), 0.9).ceil() as u64;
        let most = with_memory()
            .map(|job| on_one_node(job, node_cpus).memory_mb)
            .max();
        usual.min(most.unwrap_or(0))
    }

    fn cpus_of_a_node(&self) -> u32 {
        let counted = self.jobs.iter().filter(|job| job.nodes > 0);
        let by_jobs = counted.map(|job| job.cpus.div_ceil(job.nodes)).max();
        let by_header = self.cpus.zip(self.nodes).map(|(cpus, nodes)| cpus / nodes);
        by_jobs
            .max(by_header.filter(|each| *each > 1))
            .unwrap_or(USUAL_CPUS)
    }

    /// The most of something that some jobs had at once. A job whose wait is unknown counts alone.
    fn peak(&self, is_counted: impl Fn(&Work) -> bool, amount: fn(&Work) -> u32) -> u64 {
        let jobs = || {
            self.jobs
                .iter()
                .filter(|job| is_counted(job) && amount(job) > 0)
        };
        let mut changes = Vec::new();
        for job in jobs() {
            if let Some(start_s) = job.recorded_start_s() {
                let taken = i64::from(amount(job));
                changes.extend([
                    (start_s, taken),
                    (start_s + i64::from(job.runtime_s), -taken),
                ]);
            }
        }
        changes.sort_unstable();

        let levels = changes.iter().scan(0, |level, (_, change)| {
            *level += change;
            Some(*level as u64)
        });
        levels
            .chain(jobs().map(|job| amount(job).into()))
            .max()
            .unwrap_or(0)
    }
}

/// What a job takes of a node that it fills as far as it can.
fn on_one_node(job: &Work, node_cpus: u32) -> Resources {
    let share = Footprint::of(job).share(job.cpus.min(node_cpus));
    Resources {
        cpus: share.cpus.min(node_cpus),
        ..share
    }
}

fn narrow(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
