//! What a trace tells of the site that it was recorded on.

use feira_core::model::schedule::Resources;

use super::NodeKind;
use super::layout::Footprint;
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
                "it does not state its site's size; give that with `--cpus` (its largest job has {largest})"
            ));
        }
        Ok(narrow(self.peak(|job| job.cpus.into())))
    }

    /// Nodes with at least `cpus` in all. Each has the most CPUs and memory that any job had on one.
    /// As many of them have GPUs as the jobs with GPUs needed at once.
    pub fn nodes(&self, cpus: u32) -> Vec<NodeKind> {
        let node_cpus = self.cpus_of_a_node().min(cpus);
        let widest = |is_counted: fn(&Work) -> bool| {
            let counted = self.jobs.iter().filter(|job| is_counted(job));
            counted.map(|job| job.nodes).max().unwrap_or(0)
        };
        let count = cpus.div_ceil(node_cpus).max(widest(|_| true));

        let on_one_node = self.jobs.iter().map(|job| {
            let footprint = Footprint::of(job);
            footprint.share(job.cpus.min(node_cpus))
        });
        let most = on_one_node.fold(Resources::default(), Resources::most);
        let memory_mb = most
            .memory_mb
            .max(self.peak(|job| job.memory_mb.into()).div_ceil(count.into()));
        let plain = NodeKind {
            count,
            cpus: node_cpus,
            memory_mb: (memory_mb > 0).then(|| memory_mb.next_multiple_of(1024)),
            ..NodeKind::default()
        };
        if most.gpus == 0 {
            return vec![plain];
        }

        let for_gpus = self.peak(|job| job.gpus.into()).div_ceil(most.gpus.into());
        let their_cpus = self.peak(|job| if job.gpus > 0 { job.cpus.into() } else { 0 });
        let needed = narrow(for_gpus.max(their_cpus.div_ceil(node_cpus.into())));
        let needed = needed.max(widest(|job| job.gpus > 0));
        if needed >= count {
            let gpus = narrow(self.peak(|job| job.gpus.into()).div_ceil(count.into()));
            return vec![NodeKind {
                gpus: gpus.max(most.gpus),
                ..plain
            }];
        }
        vec![
            NodeKind {
                count: count - needed,
                ..plain.clone()
            },
            NodeKind {
                count: needed,
                gpus: most.gpus,
                ..plain
            },
        ]
    }

    fn cpus_of_a_node(&self) -> u32 {
        let counted = self.jobs.iter().filter(|job| job.nodes > 0);
        let by_jobs = counted.map(|job| job.cpus.div_ceil(job.nodes)).max();
        let by_header = self.cpus.zip(self.nodes).map(|(cpus, nodes)| cpus / nodes);
        by_jobs
            .max(by_header.filter(|each| *each > 1))
            .unwrap_or(USUAL_CPUS)
    }

    /// The most of something that was in use at once. A job whose wait is unknown counts alone.
    fn peak(&self, amount: impl Fn(&Work) -> u64) -> u64 {
        let mut changes = Vec::new();
        for job in self.jobs.iter().filter(|job| amount(job) > 0) {
            if let Some(start_s) = job.recorded_start_s() {
                let taken = amount(job) as i64;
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
            .chain(self.jobs.iter().map(&amount))
            .max()
            .unwrap_or(0)
    }
}

fn narrow(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}
