//! Free resources over time, for each machine. Windows, quotes and backfilling all read this one
//! structure.

use serde::{Deserialize, Serialize};

use crate::model::schedule::Resources;
use crate::{Instant, Span};

/// What is free on each machine at each instant.
///
/// More can be taken than there is, since an engine's listing may overlap itself. Nothing is then
/// free, and giving back restores the earlier state exactly.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timeline {
    /// Each machine's steps, ascending, with no two neighbours alike. The first step lasts from all
    /// time.
    machines: Vec<Vec<Step>>,
}

/// The time from `start` up to, but not including, `end`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Period {
    pub start: Instant,
    pub end: Instant,
}

/// A period over which one machine's free resources do not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub period: Period,
    pub free: Resources,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Step {
    at: Instant,
    /// CPUs, memory and GPUs; below zero where overbooked.
    free: [i64; 3],
}

/// More memory than any machine has, and little enough that sums cannot overflow.
const MOST_MEMORY_MB: u64 = 1 << 40;

fn amounts(resources: Resources) -> [i64; 3] {
    [
        resources.cpus.into(),
        resources.memory_mb.min(MOST_MEMORY_MB) as i64,
        resources.gpus.into(),
    ]
}

impl Timeline {
    /// Machines on which everything is free.
    pub fn new(capacities: impl IntoIterator<Item = Resources>) -> Self {
        let idle = |capacity| {
            vec![Step {
                at: Instant::from_millis(i64::MIN),
                free: amounts(capacity),
            }]
        };
        Self {
            machines: capacities.into_iter().map(idle).collect(),
        }
    }

    /// An unknown machine is ignored, here and in [`Self::give`].
    pub fn take(&mut self, machine: u32, period: Period, resources: Resources) {
        self.add(machine, period, amounts(resources).map(|amount| -amount));
    }

    pub fn give(&mut self, machine: u32, period: Period, resources: Resources) {
        self.add(machine, period, amounts(resources));
    }

    /// A machine's future from `from` on. The last stretch ends at [`Instant::NEVER`].
    pub fn stretches(&self, machine: u32, from: Instant) -> impl Iterator<Item = Stretch> + '_ {
        let steps = self
            .machines
            .get(machine as usize)
            .map_or(&[][..], Vec::as_slice);
        // The present is among the first steps. Over many machines, a binary search for it mostly
        // waits for memory.
        let near = steps.iter().take(3).position(|step| step.at > from);
        let first = near
            .unwrap_or_else(|| steps.partition_point(|step| step.at <= from))
            .saturating_sub(1);
        (first..steps.len()).map(move |index| {
            let [cpus, memory_mb, gpus] = steps[index].free.map(|amount| amount.max(0) as u64);
            Stretch {
                period: Period {
                    start: steps[index].at.max(from),
                    end: steps.get(index + 1).map_or(Instant::NEVER, |next| next.at),
                },
                free: Resources {
                    cpus: cpus as u32,
                    memory_mb,
                    gpus: gpus as u32,
                },
            }
        })
    }

    /// What is free on a machine throughout a period.
    pub fn free(&self, machine: u32, period: Period) -> Resources {
        self.free_if(machine, period, |_| true).unwrap_or_default()
    }

    /// The same, unless it fails to be `enough`, which is seen sooner.
    pub fn free_if(
        &self,
        machine: u32,
        period: Period,
        enough: impl Fn(Resources) -> bool,
    ) -> Option<Resources> {
        let stretches = self.stretches(machine, period.start);
        let mut within = stretches
            .take_while(|it| it.period.start < period.end)
            .map(|it| it.free);
        let first = within.next().filter(|free| enough(*free))?;
        within.try_fold(first, |least, free| enough(free).then(|| least.least(free)))
    }

    /// The first of `starts` from which `enough` holds of a machine for `length`.
    pub fn first_fit(
        &self,
        machine: u32,
        starts: Period,
        length: Span,
        enough: impl Fn(Resources) -> bool,
    ) -> Option<Instant> {
        let mut start = None;
        for stretch in self.stretches(machine, starts.start) {
            if start.is_none() && stretch.period.start >= starts.end {
                break;
            } else if !enough(stretch.free) {
                start = None;
            } else if *start.get_or_insert(stretch.period.start) + length <= stretch.period.end {
                return start;
            }
        }
        None
    }

    fn add(&mut self, machine: u32, period: Period, change: [i64; 3]) {
        let Some(steps) = self.machines.get_mut(machine as usize) else {
            return;
        };
        if period.start >= period.end {
            return;
        }
        let first = split(steps, period.start);
        let end = if period.end == Instant::NEVER {
            steps.len()
        } else {
            split(steps, period.end)
        };
        for step in &mut steps[first..end] {
            for (free, change) in step.free.iter_mut().zip(change) {
                *free = free.saturating_add(change);
            }
        }
        for index in [end, first] {
            if index > 0 && index < steps.len() && steps[index].free == steps[index - 1].free {
                steps.remove(index);
            }
        }
    }
}

/// Makes a step begin at `at`, and returns its place.
fn split(steps: &mut Vec<Step>, at: Instant) -> usize {
    let after = steps.partition_point(|step| step.at <= at);
    if steps[after - 1].at == at {
        return after - 1;
    }
    steps.insert(
        after,
        Step {
            at,
            free: steps[after - 1].free,
        },
    );
    after
}

impl Period {
    pub fn onwards(start: Instant) -> Self {
        Self {
            start,
            end: Instant::NEVER,
        }
    }
}

impl Resources {
    /// The lesser amount of each thing.
    pub fn least(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.min(other.cpus),
            memory_mb: self.memory_mb.min(other.memory_mb),
            gpus: self.gpus.min(other.gpus),
        }
    }

    /// The greater amount of each thing.
    pub fn most(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.max(other.cpus),
            memory_mb: self.memory_mb.max(other.memory_mb),
            gpus: self.gpus.max(other.gpus),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_add(other.cpus),
            memory_mb: self.memory_mb.saturating_add(other.memory_mb),
            gpus: self.gpus.saturating_add(other.gpus),
        }
    }

    /// What is left of each thing after `other`, down to nothing.
    pub fn less(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.saturating_sub(other.cpus),
            memory_mb: self.memory_mb.saturating_sub(other.memory_mb),
            gpus: self.gpus.saturating_sub(other.gpus),
        }
    }

    /// Whether there is at least as much of each thing as in `other`.
    pub fn holds(self, other: Self) -> bool {
        self.cpus >= other.cpus && self.memory_mb >= other.memory_mb && self.gpus >= other.gpus
    }
}
