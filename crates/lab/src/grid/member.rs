//! One site of a grid while it runs: its cluster, who waits there, and its outages.

use std::collections::BTreeMap;

use super::scenario::StagedSite;
use crate::Error;
use crate::batch::check::{self, Run};
use crate::batch::cluster::Cluster;
use crate::batch::interface::Job;
use crate::workload::Work;

pub(crate) struct Member<'s> {
    pub staged: &'s StagedSite,
    pub cluster: Cluster<'s>,
    /// The waiting jobs by serial, and the serial of each by its id.
    waiting: BTreeMap<u32, Job>,
    serials: BTreeMap<u32, u32>,
    /// The CPU-seconds that they ask for.
    backlog: u128,
    /// How many edges of its outages have passed.
    edges: usize,
    runs: Vec<Run>,
}

impl<'s> Member<'s> {
    pub fn new(staged: &'s StagedSite, cluster: Cluster<'s>) -> Self {
        Self {
            staged,
            cluster,
            waiting: BTreeMap::new(),
            serials: BTreeMap::new(),
            backlog: 0,
            edges: 0,
            runs: Vec::new(),
        }
    }

    pub fn is_down(&self) -> bool {
        self.edges % 2 == 1
    }

    /// The waiting jobs, in the order of arrival.
    pub fn waiting(&self) -> impl Iterator<Item = &Job> {
        self.waiting.values()
    }

    pub fn waiting_job(&self, id: u32) -> Option<&Job> {
        self.waiting.get(self.serials.get(&id)?)
    }

    /// The requested CPU-seconds that are outstanding for each CPU.
    pub fn load(&self, now_s: i64) -> f64 {
        let running = self.cluster.present(now_s).running();
        let left = running.map(|job| f64::from(job.cpus) * (job.expected_end_s - now_s) as f64);
        (self.backlog as f64 + left.sum::<f64>()) / f64::from(self.cluster.cpus)
    }

    pub fn next_event(&self) -> Option<i64> {
        let in_the_cluster = self.cluster.next_event().filter(|_| !self.is_down());
        in_the_cluster.into_iter().chain(self.next_edge()).min()
    }

    /// Lets an outage begin or end, if one does now.
    pub fn pass_edge(&mut self, now_s: i64) -> bool {
        let is_due = self.next_edge() == Some(now_s);
        self.edges += usize::from(is_due);
        is_due
    }

    pub fn submit(&mut self, id: u32, work: &Work, now_s: i64) {
        let job = self.cluster.submit(id, work, now_s);
        self.waiting.insert(job.serial, job);
        self.serials.insert(id, job.serial);
        self.backlog += cpu_seconds(&job);
    }

    /// Takes a job back. False if it does not wait.
    pub fn withdraw(&mut self, id: u32, now_s: i64) -> bool {
        let job = self.stop_waiting(id);
        job.inspect(|job| self.cluster.withdraw(job, now_s))
            .is_some()
    }

    /// As [`Cluster::pass`], unless the site is down.
    pub fn pass(&mut self, now_s: i64, mut start: impl FnMut(&Job) -> u32) -> Result<(), Error> {
        if self.is_down() {
            return Ok(());
        }
        let mut started = Vec::new();
        self.cluster.pass(now_s, |job| {
            started.push(job.id);
            start(job)
        })?;
        for id in started {
            self.stop_waiting(id);
        }
        Ok(())
    }

    pub fn note_run(&mut self, run: Run) {
        self.runs.push(run);
    }

    /// Holds all that has run here against the site's size. An outage takes all CPUs.
    pub fn check(&self) -> Result<(), Error> {
        self.cluster.check_drained()?;
        let cpus = self.cluster.cpus;
        let outages = self.staged.outages.chunks(2);
        let outages = outages.map(|edges| Run {
            submit_s: 0,
            start_s: edges[0],
            end_s: edges[1],
            cpus,
        });
        check::capacity(cpus, self.runs.iter().copied().chain(outages))
    }

    fn next_edge(&self) -> Option<i64> {
        self.staged.outages.get(self.edges).copied()
    }

    fn stop_waiting(&mut self, id: u32) -> Option<Job> {
        let job = self.waiting.remove(&self.serials.remove(&id)?)?;
        self.backlog -= cpu_seconds(&job);
        Some(job)
    }
}

fn cpu_seconds(job: &Job) -> u128 {
    u128::from(job.cpus) * u128::from(job.limit_s)
}
