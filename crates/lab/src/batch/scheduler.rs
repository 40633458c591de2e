//! What a simulated site asks of its scheduler.

use std::collections::BTreeMap;

use super::interface::{self, Ended, Held, Job, Running};
use super::nodes::NodeScheduler;
use crate::Error;
use crate::workload::Work;

/// Keeps a site's queue, and decides which of its jobs start.
pub(crate) trait Scheduler {
    fn submit(&mut self, job: Job, work: &Work);

    /// Takes back a job that waits.
    fn withdraw(&mut self, job: &Job);

    /// Notes an end at once, ahead of the pass that tells of it.
    fn release(&mut self, _: &Ended, _now_s: i64) {}

    /// Moves the jobs that start now from the queue to `starts`. Returns the time at which it wants
    /// another pass, unless one comes sooner.
    fn pass(&mut self, site: &Present<'_>, starts: &mut Vec<Job>) -> Result<Option<i64>, Error>;

    fn on_nodes(&self) -> Option<&NodeScheduler> {
        None
    }
}

/// A site at one instant, but for its queue.
#[derive(Clone, Copy)]
pub(crate) struct Present<'a> {
    pub now_s: i64,
    pub cpus: u32,
    pub free: u32,
    /// What has happened since the last pass.
    pub ended: &'a [Ended],
    pub extended: &'a [Running],
    pub running: &'a BTreeMap<(i64, u32), Held>,
}

impl<'a> Present<'a> {
    /// The running jobs, in the order of their expected ends.
    pub fn running(&self) -> impl Iterator<Item = Running> + use<'a> {
        interface::in_order(self.running)
    }
}
