//! One simulated site: a count of CPUs, a queue, and the policy that serves it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::estimate::{Estimate, Estimator};
use super::interface::{BatchPolicy, Decision, Ended, Held, Job, Running, Site};
use crate::Error;
use crate::workload::Work;

/// A policy may ask for this many calls in a row in which nothing happens.
const MOST_IDLE_CALLS: u32 = 100_000;
/// The latest call that a policy can ask for.
const LATEST_S: i64 = 1 << 52;

pub struct Cluster<'p> {
    pub cpus: u32,
    free: u32,
    /// The waiting jobs are those from `head` on, and the last `fresh` of them are new to the
    /// policy.
    queue: Vec<Job>,
    head: usize,
    fresh: usize,
    running: BTreeMap<(i64, u32), Held>,
    /// Each running job's true end, its id, and its index in `holders`.
    ends: BinaryHeap<Reverse<(i64, u32, u32)>>,
    holders: Vec<Holder>,
    vacant: Vec<u32>,
    ended: Vec<Ended>,
    extended: Vec<Running>,
    withdrawn: Vec<u32>,
    estimator: Estimator,
    policy: Box<dyn BatchPolicy + 'p>,
    decision: Decision,
    idle_calls: u32,
}

/// A running job.
#[derive(Clone, Copy, Debug)]
pub struct Holder {
    pub job: Job,
    pub start_s: i64,
    expected_end_s: i64,
}

impl<'p> Cluster<'p> {
    pub fn new(cpus: u32, policy: Box<dyn BatchPolicy + 'p>, estimate: Estimate) -> Self {
        Self {
            cpus,
            free: cpus,
            queue: Vec::new(),
            head: 0,
            fresh: 0,
            running: BTreeMap::new(),
            ends: BinaryHeap::new(),
            holders: Vec::new(),
            vacant: Vec::new(),
            ended: Vec::new(),
            extended: Vec::new(),
            withdrawn: Vec::new(),
            estimator: Estimator::new(estimate),
            policy,
            decision: Decision::default(),
            idle_calls: 0,
        }
    }

    pub fn site(&self, now_s: i64) -> Site<'_> {
        let (cpus, free, waiting, running) = (self.cpus, self.free, self.waiting(), &self.running);
        Site {
            now_s,
            cpus,
            free,
            waiting,
            submitted: &[],
            ended: &[],
            extended: &[],
            withdrawn: &[],
            running,
        }
    }

    pub fn waiting(&self) -> &[Job] {
        &self.queue[self.head..]
    }

    /// The jobs that hold CPUs, in no order.
    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.ends
            .iter()
            .map(|Reverse((.., place))| &self.holders[*place as usize])
    }

    /// When a job next ends, or the policy has asked for a call.
    pub fn next_event(&self) -> Option<i64> {
        self.ends
            .peek()
            .map(|Reverse((end, ..))| *end)
            .into_iter()
            .chain(self.decision.wake_at_s)
            .min()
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

    pub fn submit(&mut self, id: u32, work: &Work, now_s: i64) {
        let estimate_s = self.estimator.submit(id, work, now_s);
        self.queue.push(Job {
            id,
            user: work.user,
            cpus: work.cpus,
            limit_s: work.limit_s,
            estimate_s,
            submit_s: now_s,
        });
        self.fresh += 1;
    }

    /// Takes a waiting job back. False if it does not wait.
    pub fn withdraw(&mut self, id: u32, now_s: i64) -> bool {
        let Some(place) = self.waiting().iter().position(|job| job.id == id) else {
            return false;
        };
        match place + self.fresh >= self.waiting().len() {
            true => self.fresh -= 1,
            false => self.withdrawn.push(id),
        }
        let job = self.queue.remove(self.head + place);
        self.estimator.end(&job, None, now_s);
        true
    }

    /// Calls the policy if anything has happened. `start` is told of each job that starts, and
    /// gives its run time.
    pub fn pass(&mut self, now_s: i64, mut start: impl FnMut(&Job) -> u32) -> Result<(), Error> {
        if self.fresh > 0 || !self.ended.is_empty() || !self.withdrawn.is_empty() {
            self.idle_calls = 0;
        } else if self.decision.wake_at_s.is_some_and(|time| time <= now_s) {
            self.idle_calls += 1;
        } else {
            return Ok(());
        }
        self.extend_estimates(now_s);
        let site = Site {
            now_s,
            cpus: self.cpus,
            free: self.free,
            waiting: &self.queue[self.head..],
            submitted: &self.queue[self.queue.len() - self.fresh..],
            ended: &self.ended,
            extended: &self.extended,
            withdrawn: &self.withdrawn,
            running: &self.running,
        };
        self.decision.places.clear();
        self.decision.wake_at_s = None;
        self.policy.schedule(&site, &mut self.decision)?;
        self.decision.places.sort_unstable();
        self.check(now_s)
            .map_err(|deed| Error::Policy(format!("at {now_s} s the policy {deed}")))?;
        self.fresh = 0;
        self.ended.clear();
        self.extended.clear();
        self.withdrawn.clear();

        for index in 0..self.decision.places.len() {
            let job = self.queue[self.head + self.decision.places[index]];
            self.hold(job, start(&job), now_s);
        }
        self.drop_the_started();
        if self.waiting().is_empty() {
            self.decision.wake_at_s = None;
        }
        Ok(())
    }

    fn check(&self, now_s: i64) -> Result<(), String> {
        let (places, waiting) = (&self.decision.places, self.waiting());
        if let Some(place) = places.last().filter(|place| **place >= waiting.len()) {
            return Err(format!(
                "started the job at place {place} of a queue of {}",
                waiting.len()
            ));
        }
        if let Some(pair) = places.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(format!("started job {} twice", waiting[pair[0]].id));
        }
        let wanted: u64 = places
            .iter()
            .map(|&place| u64::from(waiting[place].cpus))
            .sum();
        if wanted > self.free.into() {
            let ids = Vec::from_iter(places.iter().take(20).map(|&place| waiting[place].id));
            return Err(format!(
                "overbooked the site: it started the jobs {ids:?} on {wanted} CPUs, with {} free",
                self.free
            ));
        }
        match self.decision.wake_at_s {
            Some(time) if time <= now_s || time > LATEST_S => {
                Err(format!("asked for a call at {time} s"))
            }
            _ if self.idle_calls > MOST_IDLE_CALLS && places.is_empty() => Err(format!(
                "stalled: it has asked for {MOST_IDLE_CALLS} calls in a row, and started no job"
            )),
            _ => Ok(()),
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
        self.ended.push(Ended {
            id: job.id,
            user: job.user,
            cpus: job.cpus,
            runtime_s,
            expected_end_s,
        });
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

    /// Closes the gaps from whichever end of the queue is nearer.
    fn drop_the_started(&mut self) {
        let (places, waiting) = (&self.decision.places, &mut self.queue[self.head..]);
        let Some((&first, &last)) = places.first().zip(places.last()) else {
            return;
        };
        if last < waiting.len() - first {
            for (index, &place) in places.iter().enumerate().rev() {
                let from = index.checked_sub(1).map_or(0, |before| places[before] + 1);
                waiting.copy_within(from..place, from + places.len() - index);
            }
            self.head += places.len();
        } else {
            for (index, &place) in places.iter().enumerate() {
                let until = places.get(index + 1).copied().unwrap_or(waiting.len());
                waiting.copy_within(place + 1..until, place - index);
            }
            self.queue.truncate(self.queue.len() - places.len());
        }
        if self.head * 2 > self.queue.len() {
            self.queue.drain(..std::mem::take(&mut self.head));
        }
    }
}
