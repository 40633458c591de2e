//! One simulated site: its running jobs, and the scheduler that serves its queue.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use feira_formats::size::counted;

use super::Policy;
use super::check::NodeLedger;
use super::estimate::{Estimate, Estimator};
use super::interface::{Ended, Held, Job, Running};
use super::nodes::NodeScheduler;
use super::scheduler::{Present, Scheduler};
use crate::Error;
use crate::site::SiteModel;
use crate::workload::Work;

pub struct Cluster<'p> {
    pub cpus: u32,
    free: u32,
    /// How many jobs have joined the queue, and how many are in it.
    submitted: u32,
    waiting: usize,
    running: BTreeMap<(i64, u32), Held>,
    /// Each running job's true end, its id, and its index in `holders`.
    ends: BinaryHeap<Reverse<(i64, u32, u32)>>,
    holders: Vec<Holder>,
    vacant: Vec<u32>,
    /// What has happened since the last pass.
    has_news: bool,
    ended: Vec<Ended>,
    extended: Vec<Running>,
    estimator: Estimator,
    scheduler: Box<dyn Scheduler + 'p>,
    wake_at_s: Option<i64>,
    /// The jobs that start in one pass.
    starts: Vec<Job>,
    ledger: Option<NodeLedger>,
}

/// A running job.
#[derive(Clone, Copy, Debug)]
pub struct Holder {
    pub job: Job,
    pub start_s: i64,
    expected_end_s: i64,
}

impl<'p> Cluster<'p> {
    pub fn new(site: &SiteModel, policy: Policy<'p>, estimate: Estimate) -> Result<Self, Error> {
        Ok(Self {
            cpus: site.cpus,
            free: site.cpus,
            submitted: 0,
            waiting: 0,
            running: BTreeMap::new(),
            ends: BinaryHeap::new(),
            holders: Vec::new(),
            vacant: Vec::new(),
            has_news: false,
            ended: Vec::new(),
            extended: Vec::new(),
            estimator: Estimator::new(estimate),
            scheduler: policy.scheduler(site)?,
            wake_at_s: None,
            starts: Vec::new(),
            ledger: site
                .layout
                .as_ref()
                .map(|layout| NodeLedger::new(layout.nodes.clone())),
        })
    }

    pub(crate) fn present(&self, now_s: i64) -> Present<'_> {
        Present {
            now_s,
            cpus: self.cpus,
            free: self.free,
            ended: &[],
            extended: &[],
            running: &self.running,
        }
    }

    pub(crate) fn on_nodes(&self) -> Option<&NodeScheduler> {
        self.scheduler.on_nodes()
    }

    /// The jobs that hold CPUs, in no order.
    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.ends
            .iter()
            .map(|Reverse((.., place))| &self.holders[*place as usize])
    }

    /// When a job next ends, or the scheduler has asked for a pass.
    pub fn next_event(&self) -> Option<i64> {
        let next_end = self.ends.peek().map(|Reverse((end, ..))| *end);
        next_end.into_iter().chain(self.wake_at_s).min()
    }

    /// Ends one job that is due, if there is one.
    pub fn end_one(&mut self, now_s: i64) -> Option<Holder> {
        self.ends
            .peek()
            .filter(|Reverse((end, ..))| *end <= now_s)?;
        let Reverse((.., place)) = self.ends.pop()?;
        Some(self.release(place, now_s, true))
    }

    /// Ends a running job before its time. It teaches the estimates nothing.
    pub fn kill(&mut self, id: u32, now_s: i64) -> Option<Holder> {
        let Reverse((.., place)) = *self
            .ends
            .iter()
            .find(|Reverse((_, other, _))| *other == id)?;
        self.ends.retain(|Reverse((_, other, _))| *other != id);
        Some(self.release(place, now_s, false))
    }

    pub fn submit(&mut self, id: u32, work: &Work, now_s: i64) -> Job {
        let job = Job {
            id,
            user: work.user,
            cpus: work.cpus,
            limit_s: work.limit_s,
            estimate_s: self.estimator.submit(id, work, now_s),
            submit_s: now_s,
            serial: self.submitted,
        };
        (self.submitted, self.waiting, self.has_news) =
            (self.submitted + 1, self.waiting + 1, true);
        self.scheduler.submit(job, work);
        if let Some(ledger) = &mut self.ledger {
            ledger.ask(id, work);
        }
        job
    }

    /// Takes back a job that waits.
    pub fn withdraw(&mut self, job: &Job, now_s: i64) {
        (self.waiting, self.has_news) = (self.waiting - 1, true);
        self.scheduler.withdraw(job);
        self.estimator.end(job, None, now_s);
    }

    /// Lets the scheduler decide, if anything has happened. `start` is told of each job that
    /// starts, and gives its run time.
    pub fn pass(&mut self, now_s: i64, mut start: impl FnMut(&Job) -> u32) -> Result<(), Error> {
        if !self.has_news && self.wake_at_s.is_none_or(|time| time > now_s) {
            return Ok(());
        }
        self.extend_estimates(now_s);
        let site = Present {
            now_s,
            cpus: self.cpus,
            free: self.free,
            ended: &self.ended,
            extended: &self.extended,
            running: &self.running,
        };
        let mut starts = std::mem::take(&mut self.starts);
        let wake_at_s = self.scheduler.pass(&site, &mut starts)?;
        self.has_news = false;
        self.ended.clear();
        self.extended.clear();

        self.waiting -= starts.len();
        self.wake_at_s = wake_at_s.filter(|_| self.waiting > 0);
        starts.sort_unstable_by_key(|job| job.serial);
        for job in starts.drain(..) {
            if let Some((ledger, nodes)) = self.ledger.as_mut().zip(self.scheduler.on_nodes()) {
                ledger.take(job.id, nodes.shares_of(job.id))?;
            }
            self.hold(job, start(&job), now_s);
        }
        self.starts = starts;
        Ok(())
    }

    /// Fails if jobs still wait, for use once nothing more is to come.
    pub fn check_drained(&self) -> Result<(), Error> {
        match self.waiting {
            0 => Ok(()),
            left => Err(Error::Policy(format!(
                "the policy stalled: it left {} waiting at an idle site, with nothing more to come",
                counted(left as u64, "job")
            ))),
        }
    }

    fn hold(&mut self, job: Job, runtime_s: u32, now_s: i64) {
        let holder = Holder {
            job,
            start_s: now_s,
            expected_end_s: now_s + i64::from(job.estimate_s),
        };
        let place = self.vacant.pop().unwrap_or(self.holders.len() as u32);
        match self.holders.get_mut(place as usize) {
            Some(vacant) => *vacant = holder,
            None => self.holders.push(holder),
        }
        self.free -= job.cpus;
        self.running.insert(
            (holder.expected_end_s, job.id),
            Held {
                cpus: job.cpus,
                place,
            },
        );
        self.ends
            .push(Reverse((now_s + i64::from(runtime_s), job.id, place)));
        self.estimator.start(job.id, now_s);
    }

    fn release(&mut self, place: u32, now_s: i64, is_whole: bool) -> Holder {
        let holder @ Holder {
            job,
            start_s,
            expected_end_s,
        } = self.holders[place as usize];
        let runtime_s = (now_s - start_s) as u32;
        self.vacant.push(place);
        self.free += job.cpus;
        self.running.remove(&(expected_end_s, job.id));
        let ended = Ended {
            id: job.id,
            user: job.user,
            cpus: job.cpus,
            runtime_s,
            expected_end_s,
        };
        self.scheduler.release(&ended, now_s);
        self.ended.push(ended);
        self.has_news = true;
        if let Some(ledger) = &mut self.ledger {
            ledger.give_back(job.id);
        }
        self.estimator
            .end(&job, is_whole.then_some(runtime_s), now_s);
        holder
    }

    /// A job that outruns its estimate is expected to run to its limit.
    fn extend_estimates(&mut self, now_s: i64) {
        while let Some(first) = self
            .running
            .first_entry()
            .filter(|first| first.key().0 <= now_s)
        {
            let ((_, id), held @ Held { cpus, place }) = first.remove_entry();
            let holder = &mut self.holders[place as usize];
            holder.expected_end_s = holder.start_s + i64::from(holder.job.limit_s);
            self.running.insert((holder.expected_end_s, id), held);
            self.extended.push(Running {
                id,
                cpus,
                expected_end_s: holder.expected_end_s,
            });
        }
    }
}
