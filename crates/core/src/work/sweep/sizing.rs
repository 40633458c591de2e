//! What a free slot gets: a ladder, a lease of its own size, or at the end a straggler's part.

use super::{Crew, OpenLease, Stage, Sweep, Taken};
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
pub struct Opening<'a> {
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
    /// A lease that has not started, and gives its part up for this one. Then nothing is granted before it has.
    pub recalls: Option<AttemptId>,
    taken: Taken,
    time: Span,
    copies: Option<AttemptId>,
}

impl Grant {
    /// A limit with little in hand.
    pub fn tight_limit(self) -> Span {
        (self.time * 2 + Span::SECOND * 10).min(self.limit)
    }
}

impl Sweep {
    pub fn grant(&self, opening: Opening<'_>, now: Instant) -> Option<Grant> {
        let unknown = Crew::default();
        let crew = self.crew(opening.site, opening.on_gpu).unwrap_or(&unknown);
        // With nobody else at work, a crew that has failed is still the best hope.
        let rests = crew.is_hopeless() || crew.rests(now) && !self.open.is_empty();
        let Some(rate) = crew.rate().filter(|_| !rests) else {
            return self.ladder(crew, opening, now).filter(|_| !rests);
        };
        if crew.is_spare || self.stage == Stage::Measuring && !opening.is_free_of_charge {
            return None;
        }
        let grant = |taken: Taken| {
            let time = crew.time_for(taken.part).unwrap_or_default();
            let lease = Lease {
                part: taken.part,
                is_ladder: false,
                on_gpu: opening.on_gpu,
            };
            // A single number cannot be made any smaller, so it gets all the time there is.
            let usual = if taken.part.size() == Number::ONE {
                opening.longest
            } else {
                time * LIMIT_TIMES + Span::MINUTE
            };
            Grant {
                lease,
                limit: usual.min(opening.longest),
                recalls: None,
                taken,
                time,
                copies: None,
            }
        };
        if !self.coverage.has_work() {
            let (id, held) = self.straggler(crew, opening, now)?;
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
            opening.start - now + crew.overhead(),
            self.time_left(opening, now),
        );
        let nimblest = self
            .crews()
            .filter(|(.., other)| other.leases > 0 && other.rate().is_some());
        if lead > left * 2
            && nimblest
                .map(|(.., other)| other.overhead())
                .any(|other| lead > (left + other) * 4)
        {
            return None;
        }
        let time = crew.lease_time(
            opening.is_dedicated,
            now - self.began_at.unwrap_or(now),
            left - lead,
        );
        let size = Number::about(rate * time.secs_f64().min(opening.longest.secs_f64() / 3.0));
        // What has failed goes to a sound crew if there is one, lest a broken machine condemn good numbers.
        let is_a_better_judge = |other: &Crew| {
            other.is_sound() && (other.leases > 0 || now < crew.failed_at + Span::SECOND)
        };
        let may_judge =
            crew.failures == 0 || !self.crews().any(|(.., other)| is_a_better_judge(other));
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
    pub(crate) fn hold(
        &mut self,
        id: AttemptId,
        grant: Grant,
        opening: Opening<'_>,
        cost: Credits,
        now: Instant,
    ) {
        let copied = grant.copies.and_then(|first| self.open.get_mut(&first));
        let copy = copied.map(|first| {
            first.is_copied = true;
            first.copy + 1
        });
        if copy.is_none() {
            self.coverage.take(grant.taken);
        }
        let crew = self.crew_mut(opening.site, opening.on_gpu);
        // A wait behind the sweep's own leases wastes nothing.
        let free_at = if crew.leases > 0 { opening.start } else { now };
        (crew.leases, crew.slots) = (crew.leases + 1, opening.slots);
        let held = OpenLease {
            site: opening.site.clone(),
            on_gpu: opening.on_gpu,
            taken: grant.taken,
            numbers: if grant.lease.is_ladder {
                0.0
            } else {
                grant.taken.part.size().as_f64()
            },
            time: grant.time,
            most_cost: cost,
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

    fn ladder(&self, crew: &Crew, opening: Opening<'_>, now: Instant) -> Option<Grant> {
        // A program that has failed here is tried once at a time.
        let most = if opening.is_dedicated {
            u32::MAX
        } else {
            QUEUED_LADDERS
        };
        if crew.leases >= if crew.failures > 0 { 1 } else { most } {
            return None;
        }
        let slots = self.open.len() as f64 + f64::from(opening.slots);
        let fastest = self.crews[usize::from(opening.on_gpu)]
            .values()
            .filter_map(Crew::rate)
            .reduce(f64::max);
        let ample = fastest.map_or(LARGEST_LADDER, |rate| rate * 64.0);
        let size = Number::about((self.coverage.waiting() / slots / 4.0).min(ample));
        // What has failed is left to the measured crews, until none of them has come for it.
        let is_forsaken = || {
            self.open.is_empty()
                && self
                    .crews()
                    .all(|(.., other)| now >= other.failed_at + Span::SECOND)
        };
        let suspect = || {
            self.coverage
                .suspect(Number::about(ample))
                .filter(|_| is_forsaken())
        };
        let taken = self
            .coverage
            .sample(size, offset(crew.failures))
            .or_else(suspect)?;
        Some(Grant {
            lease: Lease {
                part: taken.part,
                is_ladder: true,
                on_gpu: opening.on_gpu,
            },
            limit: crew.ladder_limit().min(opening.longest),
            recalls: None,
            taken,
            time: LADDER_TIME,
            copies: None,
        })
    }

    /// Until all would end together, with a crew that has not been measured taken for an average one.
    fn time_left(&self, opening: Opening<'_>, now: Instant) -> Span {
        let (mut rate, mut measured, mut all) = (0.0, 0.0, 0.0);
        for (site, on_gpu, crew) in self.crews() {
            let is_ours = site == opening.site && on_gpu == opening.on_gpu;
            let slots = match crew.leases {
                _ if is_ours => f64::from(opening.slots.max(1)),
                0 => continue,
                _ => f64::from(crew.slots),
            };
            rate += crew.rate().unwrap_or(0.0) * slots;
            measured += crew.rate().map_or(0.0, |_| slots);
            all += slots;
        }
        Span::from_secs_f64(self.progress(now).left / (rate * all / measured))
    }

    /// The open lease from which this slot would save the most time, if it would save a third.
    fn straggler(
        &self,
        crew: &Crew,
        opening: Opening<'_>,
        now: Instant,
    ) -> Option<(AttemptId, &OpenLease)> {
        let lead = opening.start - now + crew.delay;
        let gain = |held: &OpenLease| {
            let own = crew.time_for(held.taken.part)?;
            let (theirs, ours) = match held.started_at {
                // Its part can be shared out anew, so only the waits compare.
                // One that was given this instant stays, or slots could take it from each other for ever.
                None if held.copy == 0 && held.ordered_at < now => (
                    (held.free_at - now).max(now - held.ordered_at),
                    lead + Span::SECOND,
                ),
                None => return None,
                // One that is well overdue is taken to need as long again.
                Some(at) if (now - at) * 4 > held.time * 5 => (now - at, lead + own),
                Some(at) => (at + held.time - now, lead + own),
            };
            (theirs * 2 > ours * 3 && (held.started_at.is_none() || own * 2 <= opening.longest))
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
