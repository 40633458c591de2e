//! A scheduler for a site of nodes, after Slurm's. It shares no planning code with the broker,
//! whose forecasts it is to put to the test.
//!
//! It has two parts. At every end and arrival, the main one starts jobs in the queue's order until
//! one must wait, which closes that job's nodes to all behind it. Every so often, backfilling plans
//! the front of the queue, and starts each job whose place in that plan is now.

mod plan;
mod pool;
mod queue;

use std::collections::BTreeMap;

use feira_core::model::schedule::Share;
use fixedbitset::FixedBitSet;

pub(crate) use queue::Queued;

use super::interface::{Ended, Job};
use super::rule::{Backfill, Order, Rule};
use super::scheduler::{Present, Scheduler};
use crate::Error;
use crate::site::layout::Footprint;
use crate::site::{Backfilling, Layout};
use crate::workload::Work;
use plan::Plan;
use pool::Pool;
use queue::Queue;

/// How often running jobs are charged to their users. This is Slurm's `PriorityCalcPeriod`.
const CHARGED_EVERY_S: i64 = 300;

pub(crate) struct NodeScheduler {
    rule: Rule,
    layout: Layout,
    backfilling: Backfilling,
    queue: Queue,
    pool: Pool,
    /// The running jobs, by id.
    running: BTreeMap<u32, Allocation>,
    charged_s: i64,
    backfilled_s: Option<i64>,
}

/// What a running job holds.
struct Allocation {
    job: Job,
    shares: Vec<Share>,
    /// Up to when its user has been charged for it.
    charged_s: i64,
}

/// A waiting job as the scheduler lists it.
pub(crate) struct Listed {
    pub queued: Queued,
    /// Its start and shares, if backfilling plans for it.
    pub planned: Option<(i64, Vec<Share>)>,
}

impl NodeScheduler {
    pub(super) fn new(mut rule: Rule, layout: Layout, backfilling: Backfilling) -> Self {
        // Centres that rank by fair share do so under Slurm's own backfilling.
        if rule.order == Order::LeastUsage {
            rule.backfill = Backfill::Conservative;
        }
        Self {
            rule,
            queue: Queue::new(rule.order),
            pool: Pool::new(&layout.nodes),
            layout,
            backfilling,
            running: BTreeMap::new(),
            charged_s: 0,
            backfilled_s: None,
        }
    }

    pub fn backfills(&self) -> bool {
        self.rule.backfill != Backfill::None
    }

    /// What a running job holds.
    pub fn shares_of(&self, id: u32) -> &[Share] {
        self.running.get(&id).map_or(&[], |held| &held.shares)
    }

    pub fn queued(&self, job: &Job) -> Option<&Queued> {
        self.queue.get(job)
    }

    /// The queue in its order, as `squeue --start` shows it.
    pub fn listing(&self, site: &Present<'_>) -> impl Iterator<Item = Listed> {
        let (mut plan, mut has_a_place) = (self.plan(site, &[]), self.places_in_the_plan());
        let each = (0..).zip(self.queue.in_order(site.now_s));
        each.map(move |(place, queued)| {
            let is_planned = place < self.backfilling.depth && has_a_place(queued);
            Listed {
                queued: *queued,
                planned: is_planned.then(|| plan.add(queued)),
            }
        })
    }

    /// The jobs that the main part starts, with their shares. They are taken from the pool.
    fn start_in_order(&mut self, now_s: i64) -> Vec<(Job, Vec<Share>)> {
        let mut closed = FixedBitSet::with_capacity(self.layout.nodes.len());
        let (mut started, mut passed) = (Vec::new(), 0);
        for queued in self.queue.in_order(now_s) {
            let partition = &self.layout.partitions[queued.partition].nodes;
            let mut nodes = partition & &self.pool.with_room;
            nodes.difference_with(&closed);

            if self.pool.holds(queued.footprint, &nodes) {
                let shares = self.pool.choose(queued.footprint, &nodes);
                self.pool.take(&shares);
                started.push((queued.job, shares));
                continue;
            }
            closed.union_with(partition);
            passed += 1;
            if passed == self.backfilling.depth || self.pool.with_room.is_subset(&closed) {
                break;
            }
        }
        started
    }

    /// The jobs that backfilling starts, with their shares. `started` have begun in this pass.
    fn backfill(&self, site: &Present<'_>, started: &[Job]) -> Vec<(Job, Vec<Share>)> {
        let front = self
            .queue
            .in_order(site.now_s)
            .take(self.backfilling.depth as usize);
        let mut has_a_place = self.places_in_the_plan();
        let mut front = Vec::from_iter(front.map(|queued| (queued, has_a_place(queued))));
        if self.rule.backfill == Backfill::ShortestFirst {
            front.sort_by_key(|(queued, is_planned)| {
                if *is_planned {
                    0
                } else {
                    queued.job.estimate_s
                }
            });
        }

        // A plan only fills up, so the rest of it is of no use once no job behind can start.
        let (mut plan, mut hopeful, mut passing) = (self.plan(site, started), 0, Vec::new());
        for (place, &(queued, is_planned)) in front.iter().enumerate() {
            let can_start = |behind: &usize| plan.can_start(front[*behind].0);
            let Some(next) = (hopeful.max(place)..front.len()).find(can_start) else {
                break;
            };
            hopeful = next;
            if hopeful == place {
                passing.push((queued.job, plan.add(queued).1));
            } else if is_planned {
                plan.add(queued);
            }
        }
        passing
    }

    /// Says of each job in the queue's order whether it keeps a place in the plan while it waits.
    /// Under EASY, only the first of each partition does.
    fn places_in_the_plan(&self) -> impl FnMut(&Queued) -> bool + use<> {
        let (backfill, mut served) = (
            self.rule.backfill,
            FixedBitSet::with_capacity(self.layout.partitions.len()),
        );
        move |queued| match backfill {
            Backfill::None => false,
            Backfill::Easy | Backfill::ShortestFirst => !served.put(queued.partition),
            Backfill::Conservative => true,
        }
    }

    fn plan(&self, site: &Present<'_>, started: &[Job]) -> Plan<'_> {
        let running = site.running().map(|job| (job.expected_end_s, job.id));
        let started = started
            .iter()
            .map(|job| (site.now_s + i64::from(job.estimate_s), job.id));
        let ends = running
            .chain(started)
            .map(|(end_s, id)| (end_s, self.shares_of(id)));
        Plan::new(&self.layout, self.pool.clone(), ends, site.now_s)
    }

    fn allocate(&mut self, job: Job, shares: Vec<Share>, now_s: i64) {
        self.queue.remove(&job);
        self.running.insert(
            job.id,
            Allocation {
                job,
                shares,
                charged_s: now_s,
            },
        );
    }

    fn charge_the_running(&mut self, now_s: i64) {
        self.charged_s = now_s;
        for Allocation { job, charged_s, .. } in self.running.values_mut() {
            let seconds = now_s - std::mem::replace(charged_s, now_s);
            self.queue.usage.charge(job.user, job.cpus, seconds, now_s);
        }
    }
}

impl Scheduler for NodeScheduler {
    fn submit(&mut self, job: Job, work: &Work) {
        let partition = self
            .layout
            .partition_for(work)
            .expect("a site gets only jobs that fit it");
        self.queue.push(Queued {
            job,
            footprint: Footprint::of(work),
            partition,
        });
    }

    fn withdraw(&mut self, job: &Job) {
        self.queue.remove(job);
    }

    fn release(&mut self, job: &Ended, now_s: i64) {
        if let Some(held) = self.running.remove(&job.id) {
            self.pool.give_back(&held.shares);
            self.queue
                .usage
                .charge(job.user, job.cpus, now_s - held.charged_s, now_s);
        }
    }

    fn pass(&mut self, site: &Present<'_>, starts: &mut Vec<Job>) -> Result<Option<i64>, Error> {
        let now_s = site.now_s;
        if self.rule.order == Order::LeastUsage && now_s >= self.charged_s + CHARGED_EVERY_S {
            self.charge_the_running(now_s);
        }
        for (job, shares) in self.start_in_order(now_s) {
            self.allocate(job, shares, now_s);
            starts.push(job);
        }
        if !self.backfills() || self.pool.cpus == 0 {
            return Ok(None);
        }

        let every_s = i64::from(self.backfilling.every_s);
        let next_round_s = (now_s / every_s + 1) * every_s;
        if now_s % every_s != 0 || self.backfilled_s.replace(now_s) == Some(now_s) {
            return Ok(Some(next_round_s));
        }
        let passing = self.backfill(site, starts);
        // Those that start bring others within the depth.
        let wake_at_s = (!passing.is_empty()).then_some(next_round_s);
        for (job, shares) in passing {
            self.pool.take(&shares);
            self.allocate(job, shares, now_s);
            starts.push(job);
        }
        Ok(wake_at_s)
    }

    fn on_nodes(&self) -> Option<&Self> {
        Some(self)
    }
}
