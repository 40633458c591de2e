//! What a batch policy sees, and what it answers.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::Error;

/// Decides which waiting jobs start at one site.
pub trait BatchPolicy {
    /// Called once at each instant at which jobs ended or arrived, after all of those.
    fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error>;
}

/// A job as its site's scheduler knows it. Times are whole seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Job {
    /// The job's index in the workload, from 0.
    pub id: u32,
    /// 0 if unknown.
    pub user: u32,
    pub cpus: u32,
    /// It never runs longer.
    pub limit_s: u32,
    /// How long it is expected to run.
    pub estimate_s: u32,
    pub submit_s: i64,
    /// How many jobs joined the site's queue before it.
    #[serde(skip)]
    pub(crate) serial: u32,
}

/// A job that holds CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Running {
    pub id: u32,
    pub cpus: u32,
    /// Always in the future: an estimate that runs out is extended.
    pub expected_end_s: i64,
}

/// A job that has given its CPUs back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Ended {
    pub id: u32,
    pub user: u32,
    pub cpus: u32,
    pub runtime_s: u32,
    pub expected_end_s: i64,
}

/// A site at one instant.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Site<'a> {
    pub now_s: i64,
    pub cpus: u32,
    pub free: u32,
    /// For a placement: whether the site is large enough for the job.
    pub fits: bool,
    /// The waiting jobs, in the order of arrival.
    pub waiting: &'a [Job],
    /// What has happened since the last call. The new jobs are the last of `waiting`.
    pub submitted: &'a [Job],
    pub ended: &'a [Ended],
    /// Running jobs whose estimates ran out, with their new ends.
    pub extended: &'a [Running],
    /// Waiting jobs that were taken back.
    pub withdrawn: &'a [u32],
    /// The running jobs, by expected end and id.
    pub(crate) running: &'a BTreeMap<(i64, u32), Held>,
}

/// A running job's CPUs, and where its cluster keeps the rest of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Held {
    pub cpus: u32,
    pub place: u32,
}

/// A policy's answer.
#[derive(Debug, Default)]
pub struct Decision {
    pub(crate) places: Vec<usize>,
    pub(crate) wake_at_s: Option<i64>,
}

impl<'a> Site<'a> {
    /// The running jobs, in the order of their expected ends.
    pub fn running(&self) -> impl Iterator<Item = Running> + use<'a> {
        in_order(self.running)
    }
}

pub(super) fn in_order(running: &BTreeMap<(i64, u32), Held>) -> impl Iterator<Item = Running> {
    running.iter().map(|(&(expected_end_s, id), held)| Running {
        id,
        cpus: held.cpus,
        expected_end_s,
    })
}

impl Decision {
    /// Starts the job at this index of [`Site::waiting`] now.
    pub fn start(&mut self, place: usize) {
        self.places.push(place);
    }

    /// Asks for a call at this time, unless one comes sooner.
    pub fn wake_at(&mut self, time_s: i64) {
        self.wake_at_s = Some(time_s);
    }
}
