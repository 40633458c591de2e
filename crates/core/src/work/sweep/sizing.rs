//! What a free slot gets: a ladder, a lease of its own size, or at the end a straggler's part.

use super::{OpenLease, Stage, Sweep, Taken, WorkerGroup};
use crate::model::lease::Lease;
use crate::model::number::Number;
use crate::{AttemptId, Credits, Instant, SiteName, Span};

/// A ladder holds no more than this, nor than its share of a quarter of what waits.
const LARGEST_LADDER: f64 = (1_u64 << 40) as f64;
const LADDER_TIME: Span = Span::from_secs(2);
/// How many ladders wait or run in an engine's queue at one time.
const QUEUED_LADDERS: u32 = 4;
/// A limit is this many times the expected time, and a minute more.
const LIMIT_TIMES: u32 = 5;
/// After so many failures in a row, leases are taken from all over what waits.
const SCATTERING: u32 = 16;
const MOST_COPIES: u8 = 2;

/// A slot that a site could give to a sweep.
#[derive(Clone, Copy, Debug)]
pub struct FreeSlot<'a> {
    pub site: &'a SiteName,
    pub on_gpu: bool,
    pub is_dedicated: bool,
    pub is_free_of_charge: bool,
    /// How many like it are free now, or hold the sweep's leases.
    pub slots: u32,
    pub start: Instant,
    /// The longest limit that job, site and credits allow.
    pub longest: Span,
}

#[derive(Clone, Copy, Debug)]
pub struct Grant {
    pub lease: Lease,
    pub limit: Span,
    /// A lease that has not started, and gives its part up for this one. Then nothing is granted
    /// before it has.
    pub recalls: Option<AttemptId>,
    taken: Taken,
    time: Span,
    copies: Option<AttemptId>,
}

/// A grant for which a site has a slot.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Award {
    pub grant: Grant,
    /// When the slot starts.
    pub start: Instant,
    /// How many like it the site has for the sweep.
    pub slots: u32,
    pub most_cost: Credits,
}

impl Grant {
    /// A limit with little in hand.
    pub fn tight_limit(self) -> Span {
        (self.time * 2 + Span::SECOND * 10).min(self.limit)
    }
}

impl Sweep {
    pub fn grant(&self, free_slot: FreeSlot<'_>, now: Instant) -> Option<Grant> {
        let unknown = WorkerGroup::default();
        let workers = self
            .workers(free_slot.site, free_slot.on_gpu)
            .unwrap_or(&unknown);
        // With nobody else at work, a worker group that has failed is still the best hope.
        let rests = workers.is_hopeless() || workers.rests(now) && !self.open.is_empty();
        let Some(rate) = workers.rate().filter(|_| !rests) else {
            return self.ladder(workers, free_slot, now).filter(|_| !rests);
        };
        if workers.is_spare || self.stage == Stage::Measuring && !free_slot.is_free_of_charge {
            return None;
        }
        let grant = |taken: Taken| {
            let time = workers.time_for(taken.part).unwrap_or_default();
            let lease = Lease {
                part: taken.part,
                is_ladder: false,
                on_gpu: free_slot.on_gpu,
            };
            // A single number cannot be made any smaller, so it gets all the time there is.
            let usual = if taken.part.size() == Number::ONE {
                free_slot.longest
            } else {
                time * LIMIT_TIMES + Span::MINUTE
            };
            Grant {
                lease,
                limit: usual.min(free_slot.longest),
                recalls: None,
                taken,
                time,
                copies: None,
            }
        };
        if !self.coverage.has_work() {
            let (id, held) = self.straggler(workers, free_slot, now)?;
            let (recalls, copies) = if held.started_at.is_none() {
                (Some(id), None)
            } else {
                (None, Some(id))
            };
            return Some(Grant {
                recalls,
                copies,
                ..grant(held.taken)
            });
        }
        let (lead, left) = (
            free_slot.start - now + workers.overhead(),
            self.time_left(free_slot, now),
        );
        let nimblest = self
            .worker_groups()
            .filter(|(.., other)| other.leases > 0 && other.rate().is_some());
        if lead > left * 2
            && nimblest
                .map(|(.., other)| other.overhead())
                .any(|other| lead > (left + other) * 4)
        {
            return None;
        }
        let time = workers.lease_time(
            free_slot.is_dedicated,
            now - self.began_at.unwrap_or(now),
            left - lead,
        );
        let size = Number::about(rate * time.secs_f64().min(free_slot.longest.secs_f64() / 3.0));
        // What has failed goes to a sound worker group if there is one, lest a broken machine
        // condemn good numbers.
        let is_a_better_judge = |other: &WorkerGroup| {
            other.is_sound() && (other.leases > 0 || now < workers.failed_at + Span::SECOND)
        };
        let may_judge = workers.failures == 0
            || !self
                .worker_groups()
                .any(|(.., other)| is_a_better_judge(other));
        let taken = match self.coverage.suspect(size).filter(|_| may_judge) {
            None if self.failures >= SCATTERING => {
                self.coverage.sample(size, offset(self.failures))
            }
            None => self.coverage.next(size),
            suspect => suspect,
        };
        taken.map(grant)
    }

    /// Notes that an attempt has been made of a grant.
    pub(crate) fn hold(&mut self, id: AttemptId, site: &SiteName, award: Award, now: Instant) {
        let Award {
            grant,
            start,
            slots,
            most_cost,
        } = award;
        let copied = grant.copies.and_then(|first| self.open.get_mut(&first));
        let copy = copied.map(|first| {
            first.is_copied = true;
            first.copy + 1
        });
        if copy.is_none() {
            self.coverage.take(grant.taken);
        }
        let workers = self.workers_mut(site, grant.lease.on_gpu);
        // A wait behind the sweep's own leases wastes nothing.
        let free_at = if workers.leases > 0 { start } else { now };
        (workers.leases, workers.slots) = (workers.leases + 1, slots);
        let held = OpenLease {
            site: site.clone(),
            on_gpu: grant.lease.on_gpu,
            taken: grant.taken,
            numbers: if grant.lease.is_ladder {
                0.0
            } else {
                grant.taken.part.size().as_f64()
            },
            time: grant.time,
            most_cost,
            ordered_at: now,
            free_at,
            started_at: None,
            printed_at: None,
            copy: copy.unwrap_or(0),
            is_copied: false,
        };
        self.open.insert(id, held);
        self.began_at.get_or_insert(now);
        self.is_short_of_credits = false;
    }

    fn ladder(
        &self,
        workers: &WorkerGroup,
        free_slot: FreeSlot<'_>,
        now: Instant,
    ) -> Option<Grant> {
        // A program that has failed here is tried once at a time.
        let most = if free_slot.is_dedicated {
            u32::MAX
        } else {
            QUEUED_LADDERS
        };
        if workers.leases >= if workers.failures > 0 { 1 } else { most } {
            return None;
        }
        let slots = self.open.len() as f64 + f64::from(free_slot.slots);
        let fastest = self.worker_groups[usize::from(free_slot.on_gpu)]
            .values()
            .filter_map(WorkerGroup::rate)
            .reduce(f64::max);
        let ample = fastest.map_or(LARGEST_LADDER, |rate| rate * 64.0);
        let size = Number::about((self.coverage.waiting() / slots / 4.0).min(ample));
        // What has failed is left to the measured worker groups, until none of them has come for
        // it.
        let is_forsaken = || {
            self.open.is_empty()
                && self
                    .worker_groups()
                    .all(|(.., other)| now >= other.failed_at + Span::SECOND)
        };
        let suspect = || {
            self.coverage
                .suspect(Number::about(ample))
                .filter(|_| is_forsaken())
        };
        let taken = self
            .coverage
            .sample(size, offset(workers.failures))
            .or_else(suspect)?;
        Some(Grant {
            lease: Lease {
                part: taken.part,
                is_ladder: true,
                on_gpu: free_slot.on_gpu,
            },
            limit: workers.ladder_limit().min(free_slot.longest),
            recalls: None,
            taken,
            time: LADDER_TIME,
            copies: None,
        })
    }

    /// The time until all would end together, with a worker group that has not been measured taken
    /// for an average one.
    fn time_left(&self, free_slot: FreeSlot<'_>, now: Instant) -> Span {
        let (mut rate, mut measured, mut all) = (0.0, 0.0, 0.0);
        for (site, on_gpu, workers) in self.worker_groups() {
            let is_ours = site == free_slot.site && on_gpu == free_slot.on_gpu;
            let slots = match workers.leases {
                _ if is_ours => f64::from(free_slot.slots.max(1)),
                0 => continue,
                _ => f64::from(workers.slots),
            };
            rate += workers.rate().unwrap_or(0.0) * slots;
            measured += workers.rate().map_or(0.0, |_| slots);
            all += slots;
        }
        Span::from_secs_f64(self.progress(now).left / (rate * all / measured))
    }

    /// The open lease from which this slot would save the most time, if it would save a third.
    fn straggler(
        &self,
        workers: &WorkerGroup,
        free_slot: FreeSlot<'_>,
        now: Instant,
    ) -> Option<(AttemptId, &OpenLease)> {
        let lead = free_slot.start - now + workers.delay;
        let gain = |held: &OpenLease| {
            let own = workers.time_for(held.taken.part)?;
            let (theirs, ours) = match held.started_at {
                // Its part can be shared out anew, so only the waits compare. One that was given
                // this instant stays, or slots could take it from each other for ever.
                None if held.copy == 0 && held.ordered_at < now => (
                    (held.free_at - now).max(now - held.ordered_at),
                    lead + Span::SECOND,
                ),
                None => return None,
                // One that is well overdue is taken to need as long again.
                Some(at) if (now - at) * 4 > held.time * 5 => (now - at, lead + own),
                Some(at) => (at + held.time - now, lead + own),
            };
            (theirs * 2 > ours * 3 && (held.started_at.is_none() || own * 2 <= free_slot.longest))
                .then(|| theirs - ours)
        };
        let candidates = self
            .open
            .iter()
            .filter(|(_, held)| !held.is_copied && held.copy < MOST_COPIES);
        let gains = candidates.filter_map(|(id, held)| Some((gain(held)?, *id, held)));
        gains
            .max_by_key(|(gain, ..)| *gain)
            .map(|(_, id, held)| (id, held))
    }
}

/// A share that differs widely from one failure to the next.
fn offset(failures: u32) -> f64 {
    (f64::from(failures) * 0.618_034).fract()
}
