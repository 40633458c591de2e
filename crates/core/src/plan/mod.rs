//! A site's plan: its schedule laid out on a timeline, as the engine would play it if nothing else arrived.

mod layout;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::fit::Demand;
use crate::request::Shape;
use crate::schedule::{Counted, Inventory, Quota, Resources, Schedule, Share};
use crate::timeline::{Period, Timeline};
use crate::{AttemptId, Instant, Span};

/// The most queued jobs that are laid out one by one. Those behind them count by their CPU time.
pub(crate) const DEEPEST: usize = 1000;

/// What is free at a site, now and later.
#[derive(Clone, Debug)]
pub struct Plan {
    pub inventory: Inventory,
    pub timeline: Timeline,
    /// The same with no queued job but the first, if there are more. Some engines let a job pass all the others.
    gaps: Option<Timeline>,
    /// Whether this engine has been seen to do so.
    pub(crate) fills_gaps: bool,
    /// The attempts that the schedule listed, with what the timeline counts for each.
    listed: BTreeMap<AttemptId, Slot>,
    /// For each partition, when a job that joins the queue now will first be looked at.
    reached_at: Vec<Instant>,
    quotas: Vec<Quota>,
    first_reservation: Option<Instant>,
    /// The CPUs of the engine's running jobs, and those that are reserved or down, each with their period.
    pub(crate) running: Vec<(Period, u64)>,
    pub(crate) withheld: Vec<(Period, u64)>,
    /// One machine for each quota, whose memory stands for what the quota counts.
    allowance: Timeline,
}

/// The place and period of one job in a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    /// A place in [`Inventory::partitions`].
    pub partition: u32,
    pub period: Period,
    pub shares: Vec<Share>,
    /// Whether it keeps all other work off its machines, as a job planned for later does in Slurm.
    pub blocks_machines: bool,
    /// Whether the engine is to reserve its machines for its period.
    #[serde(default)]
    pub reserved: bool,
    /// Whether it is promised a place in one of the site's pilots. It then has no shares.
    #[serde(default)]
    pub in_pilot: bool,
    /// When the job could start by passing queued jobs that it may delay, if that is sooner than behind them all.
    #[serde(skip)]
    pub gap_at: Option<Instant>,
}

impl Slot {
    /// Whether its start does not hang on the engine's queue.
    pub fn is_assured(&self) -> bool {
        self.reserved || self.in_pilot
    }

    pub fn cpus(&self) -> u64 {
        self.shares.iter().map(|share| u64::from(share.resources.cpus)).sum()
    }

    fn counts_as(&self, counted: Counted) -> Resources {
        let sum = |of: fn(Resources) -> u64| {
            self.shares.iter().map(|share| of(share.resources)).fold(0, u64::saturating_add)
        };
        allowed(match counted {
            Counted::Jobs => 1,
            Counted::Cpus => self.cpus(),
            Counted::MemoryMb => sum(|resources| resources.memory_mb),
            Counted::Gpus => sum(|resources| resources.gpus.into()),
            Counted::Nodes => self.shares.len() as u64,
        })
    }
}

fn allowed(amount: u64) -> Resources {
    Resources { memory_mb: amount, ..Resources::default() }
}

impl Plan {
    pub fn new(schedule: &Schedule, now: Instant) -> Self {
        let inventory = schedule.inventory.clone();
        let mut plan = Self {
            timeline: Timeline::new(inventory.machines.iter().map(|machine| machine.capacity)),
            listed: schedule.pending.iter().filter_map(|job| Some((job.attempt?, Slot::default()))).collect(),
            running: Vec::new(),
            withheld: Vec::new(),
            gaps: None,
            fills_gaps: false,
            reached_at: vec![now; inventory.partitions.len()],
            quotas: schedule.quotas.clone(),
            allowance: Timeline::new(schedule.quotas.iter().map(|quota| allowed(quota.limit))),
            first_reservation: schedule
                .reservations
                .iter()
                .filter(|found| found.end > now)
                .map(|found| found.start)
                .min(),
            inventory,
        };
        plan.lay_out_the_present(schedule, now);
        plan.lay_out_the_queue(&schedule.pending, now);
        plan
    }

    /// How long a job with this limit holds its slot: from its order to the latest that it ends.
    pub fn length(&self, limit: Span) -> Span {
        let habits = &self.inventory.habits;
        habits.start_delay + limit.round_up(habits.limit_step)
    }

    /// The first slot from `from` on for a job of Feira's. There is none if its machines are down.
    pub fn earliest(
        &self,
        partition: u32,
        shape: &Shape,
        limit: Span,
        from: Instant,
        now: Instant,
    ) -> Option<Slot> {
        let length = self.length(limit);
        let mut from = from.max(self.reached_at(partition));
        let may_pass = from <= now && self.quotas.is_empty();
        loop {
            let slot = self.fit(partition, shape, length, from, now)?;
            for (place, quota) in self.quotas_of(partition) {
                let enough = |free: Resources| free.holds(slot.counts_as(quota.counts));
                let starts = Period::onwards(slot.period.start);
                from = from.max(self.allowance.first_fit(place, starts, length, enough)?);
            }
            if from <= slot.period.start {
                let gaps = self.gaps.as_ref().filter(|_| may_pass && slot.period.start > now);
                let gap_at = gaps
                    .and_then(|gaps| self.demand(partition, shape)?.earliest(gaps, now, length))
                    .filter(|start| *start < slot.period.start);
                let gap = gaps
                    .filter(|_| self.fills_gaps && gap_at == Some(now))
                    .and_then(|gaps| self.fit_on(gaps, partition, shape, length, now));
                return Some(Slot { gap_at, ..gap.unwrap_or(slot) });
            }
        }
    }

    /// The period of that slot, which mostly needs no choice of machines.
    pub fn earliest_period(
        &self,
        partition: u32,
        shape: &Shape,
        limit: Span,
        from: Instant,
        now: Instant,
    ) -> Option<Period> {
        if !self.quotas.is_empty() || self.fills_gaps && from <= now {
            return Some(self.earliest(partition, shape, limit, from, now)?.period);
        }
        let (length, from) = (self.length(limit), from.max(self.reached_at(partition)));
        self.demand(partition, shape)?.first_period(&self.timeline, from, length)
    }

    /// Books a slot of Feira's.
    pub fn take(&mut self, slot: &Slot) {
        self.apply(slot, Timeline::take);
        self.count(slot, Timeline::take);
    }

    pub fn give(&mut self, slot: &Slot) {
        self.apply(slot, Timeline::give);
        self.count(slot, Timeline::give);
    }

    /// The attempts of Feira's that the engine's schedule held.
    pub fn listed(&self) -> &BTreeMap<AttemptId, Slot> {
        &self.listed
    }

    /// Frees what a listed attempt held, ahead of the next schedule. False if it was not listed.
    pub fn unlist(&mut self, attempt: AttemptId) -> bool {
        let slot = self.listed.remove(&attempt);
        // What is given back may never have been among the gaps.
        let gaps = self.gaps.take();
        slot.iter().for_each(|slot| self.apply(slot, Timeline::give));
        self.gaps = gaps;
        slot.is_some()
    }

    /// When a job that joins a partition's queue now will first be looked at.
    pub fn reached_at(&self, partition: u32) -> Instant {
        self.reached_at.get(partition as usize).copied().unwrap_or(Instant::NEVER)
    }

    /// What a partition's quotas allow one more job throughout a period.
    pub fn allowed(&self, partition: u32, counted: Counted, period: Period) -> u64 {
        let quotas = self.quotas_of(partition).filter(|(_, quota)| quota.counts == counted);
        quotas.map(|(place, _)| self.allowance.free(place, period).memory_mb).min().unwrap_or(u64::MAX)
    }

    /// The instants after `now` at which a partition's quotas change.
    pub fn quota_changes(&self, partition: u32, now: Instant) -> impl Iterator<Item = Instant> + '_ {
        let stretches = self
            .quotas_of(partition)
            .flat_map(move |(place, _)| self.allowance.stretches(place, now).skip(1));
        stretches.map(|stretch| stretch.period.start)
    }

    /// A quota that the job exceeds by itself.
    pub fn exceeded_quota(&self, partition: u32, shape: &Shape, now: Instant) -> Option<&Quota> {
        self.quotas_of(partition).next()?;
        let slot = self.fit(partition, shape, Span::SECOND, now, now)?;
        let mut quotas = self.quotas_of(partition).map(|(_, quota)| quota);
        quotas.find(|quota| slot.counts_as(quota.counts).memory_mb > quota.limit)
    }

    pub fn is_reserved_before(&self, time: Instant) -> bool {
        self.first_reservation.is_some_and(|start| start < time)
    }

    pub fn free_cpus(&self, at: Instant) -> u64 {
        self.free_cpus_of_each(at).map(u64::from).sum()
    }

    /// Whether any CPU is free at this instant.
    pub fn has_room(&self, now: Instant) -> bool {
        self.free_cpus_of_each(now).any(|cpus| cpus > 0)
    }

    fn free_cpus_of_each(&self, at: Instant) -> impl Iterator<Item = u32> {
        let machines = 0..self.inventory.machines.len() as u32;
        machines
            .filter_map(move |machine| self.timeline.stretches(machine, at).next())
            .map(|first| first.free.cpus)
    }

    fn quotas_of(&self, partition: u32) -> impl Iterator<Item = (u32, &Quota)> {
        (0..).zip(&self.quotas).filter(move |(_, quota)| quota.partition.is_none_or(|only| only == partition))
    }

    fn fit(&self, partition: u32, shape: &Shape, length: Span, from: Instant, now: Instant) -> Option<Slot> {
        let slot = self.fit_on(&self.timeline, partition, shape, length, from)?;
        Some(Slot {
            blocks_machines: self.inventory.habits.plans_whole_machines && slot.period.start > now,
            ..slot
        })
    }

    fn fit_on(
        &self,
        timeline: &Timeline,
        partition: u32,
        shape: &Shape,
        length: Span,
        from: Instant,
    ) -> Option<Slot> {
        let demand = self.demand(partition, shape)?;
        let period = demand.first_period(timeline, from, length)?;
        Some(Slot { partition, period, shares: demand.shares(timeline, period), ..Slot::default() })
    }

    fn demand<'a>(&'a self, partition: u32, shape: &'a Shape) -> Option<Demand<'a>> {
        Some(Demand::new(shape, self.inventory.partitions.get(partition as usize)?, &self.inventory))
    }

    fn apply(&mut self, slot: &Slot, change: fn(&mut Timeline, u32, Period, Resources)) {
        for share in &slot.shares {
            let resources = if slot.blocks_machines { self.capacity(share.machine) } else { share.resources };
            change(&mut self.timeline, share.machine, slot.period, resources);
            self.gaps.iter_mut().for_each(|gaps| change(gaps, share.machine, slot.period, resources));
        }
    }

    fn count(&mut self, slot: &Slot, change: fn(&mut Timeline, u32, Period, Resources)) {
        for (place, quota) in (0..).zip(&self.quotas) {
            if quota.partition.is_none_or(|only| only == slot.partition) {
                change(&mut self.allowance, place, slot.period, slot.counts_as(quota.counts));
            }
        }
    }

    fn capacity(&self, machine: u32) -> Resources {
        self.inventory.machines.get(machine as usize).map(|machine| machine.capacity).unwrap_or_default()
    }

    pub(crate) fn withhold(&mut self, machine: u32, period: Period) {
        self.withheld.push((period, self.capacity(machine).cpus.into()));
        self.block(machine, period);
    }

    fn block(&mut self, machine: u32, period: Period) {
        self.timeline.take(machine, period, self.capacity(machine));
    }
}
