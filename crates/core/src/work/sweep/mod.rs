//! A sweep: one search over a range of numbers, cut into leases as it goes.
//!
//! Its size grows with the slots that work on it, and not with its range.

mod coverage;
pub mod economy;
mod efficiency;
mod outcome;
mod sizing;
mod workers;

use std::collections::BTreeMap;

pub use coverage::{Coverage, Taken};
pub use efficiency::{Bottleneck, Efficiency, Tally, Times};
pub use outcome::{Ended, Fate, Stop};
use serde::{Deserialize, Serialize};
pub(crate) use sizing::Award;
pub use sizing::{FreeSlot, Grant};
pub use workers::WorkerGroup;

use crate::model::number::Part;
use crate::model::request::Request;
use crate::model::search::Search;
use crate::{AttemptId, Credits, Instant, SiteName, Span};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sweep {
    pub coverage: Coverage,
    /// The worker groups of CPU slots, and of GPU slots.
    #[serde(rename = "crews")]
    worker_groups: [BTreeMap<SiteName, WorkerGroup>; 2],
    open: BTreeMap<AttemptId, OpenLease>,
    pub stage: Stage,
    pub is_paused: bool,
    /// When its first lease was given.
    pub began_at: Option<Instant>,
    /// Leases that counted, and those of parts that had not failed before which have failed since
    /// one did.
    pub successes: u64,
    failures: u32,
    /// What the last lease to fail had to say.
    pub last_error: Option<String>,
    /// The lease that printed the first line, where that ends the sweep.
    pub hit: Option<Part>,
    /// Whether the last lease that it wanted was more than it could pay for.
    pub(crate) is_short_of_credits: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// It has a deadline or a budget, and does not know yet whether it can keep to them.
    Measuring,
    #[default]
    Searching,
    Refused,
}

/// An open lease that may still count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct OpenLease {
    site: SiteName,
    on_gpu: bool,
    taken: Taken,
    /// What it is expected to search, and in what time.
    numbers: f64,
    time: Span,
    most_cost: Credits,
    ordered_at: Instant,
    /// When the lease's slot is expected to be free.
    free_at: Instant,
    started_at: Option<Instant>,
    /// When its first line arrived.
    printed_at: Option<Instant>,
    /// How many leases held its part before it, and whether a later one does.
    copy: u8,
    is_copied: bool,
}

/// How fast a sweep goes just now.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// The rate of the leases that run, in numbers a second.
    pub rate: f64,
    pub running: u32,
    /// What those are taken to have done, and what is left beside that and the parts that have
    /// failed.
    pub under_way: f64,
    pub left: f64,
}

impl Sweep {
    pub fn new(search: Search, request: &Request) -> Self {
        let is_bound = request.deadline.is_some() || request.budget.is_some();
        let stage = if is_bound {
            Stage::Measuring
        } else {
            Stage::Searching
        };
        Self {
            coverage: Coverage::of(search.range),
            stage,
            ..Self::default()
        }
    }

    pub fn workers(&self, site: &SiteName, on_gpu: bool) -> Option<&WorkerGroup> {
        self.worker_groups[usize::from(on_gpu)].get(site)
    }

    /// Each with its site, and whether its slots are for GPUs.
    pub fn worker_groups(&self) -> impl Iterator<Item = (&SiteName, bool, &WorkerGroup)> {
        let kinds = [false, true].into_iter().zip(&self.worker_groups);
        kinds.flat_map(|(on_gpu, worker_groups)| {
            worker_groups
                .iter()
                .map(move |(site, workers)| (site, on_gpu, workers))
        })
    }

    pub fn progress(&self, now: Instant) -> Progress {
        let mut progress = Progress {
            left: self.coverage.waiting(),
            ..Progress::default()
        };
        for held in self.open.values().filter(|held| !held.is_copied) {
            let (seconds, ran) = (
                held.time.secs_f64().max(0.001),
                held.started_at.map(|at| now - at),
            );
            let done = ran.map_or(0.0, |ran| {
                held.numbers * (ran.secs_f64() / seconds).min(1.0)
            });
            progress.under_way += done;
            progress.left += (held.taken.part.size().as_f64() - done).max(0.0);
            progress.rate += ran.map_or(0.0, |_| held.numbers / seconds);
            progress.running += u32::from(ran.is_some());
        }
        progress
    }

    /// What its open leases may cost.
    pub fn committed(&self) -> Credits {
        self.open.values().map(|held| held.most_cost).sum()
    }

    /// Whether the program is far slower than when it was promised, on every worker group that has
    /// worked since. That is no site's fault, as a job's running past its limit is not.
    pub(crate) fn has_slowed(&self) -> bool {
        let rates = self
            .worker_groups()
            .filter_map(|(.., workers)| workers.rate().zip(workers.promised_rate));
        let mut changed = rates.filter(|(rate, promised)| rate != promised).peekable();
        let is_all_at_work = self.worker_groups().all(|(.., workers)| !workers.is_spare);
        is_all_at_work
            && changed.peek().is_some()
            && changed.all(|(rate, promised)| rate * 3.0 < promised)
    }

    /// Ends the measuring, and keeps the speeds that a promise rests on.
    pub(crate) fn begin_under_a_promise(&mut self) {
        self.stage = Stage::Searching;
        for workers in self.worker_groups_mut() {
            workers.promised_rate = workers.rate();
        }
    }

    /// Gives no more leases to these worker groups, and takes all others. Each is named by its
    /// site, and by whether it is for GPUs.
    pub(crate) fn leave_out(&mut self, spare: &[(SiteName, bool)]) {
        for workers in self.worker_groups_mut() {
            workers.is_spare = false;
        }
        for (site, on_gpu) in spare {
            self.workers_mut(site, *on_gpu).is_spare = true;
        }
    }

    fn worker_groups_mut(&mut self) -> impl Iterator<Item = &mut WorkerGroup> {
        self.worker_groups.iter_mut().flat_map(BTreeMap::values_mut)
    }

    fn workers_mut(&mut self, site: &SiteName, on_gpu: bool) -> &mut WorkerGroup {
        self.worker_groups[usize::from(on_gpu)]
            .entry(site.clone())
            .or_default()
    }
}
