//! A user's own policy as a site's scheduler. It is shown the whole queue, and held to the rules.

use std::collections::VecDeque;

use serde::Deserialize;
use serde_json::json;

use super::interface::{BatchPolicy, Decision, Job, Site};
use super::scheduler::{Present, Scheduler};
use crate::Error;
use crate::program::Program;
use crate::workload::Work;

/// A policy may ask for this many calls in a row in which nothing happens.
const MOST_IDLE_CALLS: u32 = 100_000;
/// The latest call that a policy can ask for.
const LATEST_S: i64 = 1 << 52;

pub(super) struct Own<'p> {
    policy: Box<dyn BatchPolicy + 'p>,
    /// The waiting jobs, the last `fresh` of which are new to the policy.
    queue: VecDeque<Job>,
    fresh: usize,
    withdrawn: Vec<u32>,
    idle_calls: u32,
}

impl<'p> Own<'p> {
    pub fn new(policy: Box<dyn BatchPolicy + 'p>) -> Self {
        Self {
            policy,
            queue: VecDeque::new(),
            fresh: 0,
            withdrawn: Vec::new(),
            idle_calls: 0,
        }
    }

    /// `decision` has its places in order.
    fn check(&self, decision: &Decision, site: &Present<'_>) -> Result<(), String> {
        let (places, waiting) = (&decision.places, &self.queue);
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
        if wanted > site.free.into() {
            let ids = Vec::from_iter(places.iter().take(20).map(|&place| waiting[place].id));
            return Err(format!(
                "overbooked the site: it started the jobs {ids:?} on {wanted} CPUs, with {} free",
                site.free
            ));
        }
        match decision.wake_at_s {
            Some(time) if time <= site.now_s || time > LATEST_S => {
                Err(format!("asked for a call at {time} s"))
            }
            _ if self.idle_calls > MOST_IDLE_CALLS && places.is_empty() => Err(format!(
                "stalled: it has asked for {MOST_IDLE_CALLS} calls in a row, and started no job"
            )),
            _ => Ok(()),
        }
    }
}

impl Scheduler for Own<'_> {
    fn submit(&mut self, job: Job, _: &Work) {
        self.queue.push_back(job);
        self.fresh += 1;
    }

    fn withdraw(&mut self, job: &Job) {
        if let Ok(place) = self
            .queue
            .binary_search_by_key(&job.serial, |other| other.serial)
        {
            match place + self.fresh >= self.queue.len() {
                true => self.fresh -= 1,
                false => self.withdrawn.push(job.id),
            }
            self.queue.remove(place);
        }
    }

    fn pass(&mut self, site: &Present<'_>, starts: &mut Vec<Job>) -> Result<Option<i64>, Error> {
        let has_news = self.fresh > 0 || !site.ended.is_empty() || !self.withdrawn.is_empty();
        self.idle_calls = if has_news { 0 } else { self.idle_calls + 1 };

        let (waiting, mut decision) = (&*self.queue.make_contiguous(), Decision::default());
        let shown = Site {
            now_s: site.now_s,
            cpus: site.cpus,
            free: site.free,
            fits: true,
            waiting,
            submitted: &waiting[waiting.len() - self.fresh..],
            ended: site.ended,
            extended: site.extended,
            withdrawn: &self.withdrawn,
            running: site.running,
        };
        self.policy.schedule(&shown, &mut decision)?;
        decision.places.sort_unstable();
        self.check(&decision, site)
            .map_err(|deed| Error::Policy(format!("at {} s the policy {deed}", site.now_s)))?;

        self.fresh = 0;
        self.withdrawn.clear();
        starts.extend(
            decision
                .places
                .iter()
                .rev()
                .filter_map(|place| self.queue.remove(*place)),
        );
        Ok(decision.wake_at_s)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    start: Vec<u32>,
    wake_at_s: Option<i64>,
}

impl BatchPolicy for Program {
    fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error> {
        let Site {
            now_s,
            cpus,
            free,
            submitted,
            ended,
            extended,
            withdrawn,
            ..
        } = *site;
        let Answer { start, wake_at_s } = self.ask(&json!({
            "now_s": now_s, "cpus": cpus, "free": free,
            "submitted": submitted, "ended": ended, "extended": extended, "withdrawn": withdrawn,
        }))?;
        for id in start {
            let index = site.waiting.iter().position(|job| job.id == id);
            decision.start(index.ok_or_else(|| {
                self.fault(&format!(
                    "started job {id} at {now_s} s, which does not wait"
                ))
            })?);
        }
        decision.wake_at_s = wake_at_s;
        Ok(())
    }
}
