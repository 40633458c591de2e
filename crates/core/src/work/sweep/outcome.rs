//! What a lease's news does to its sweep, and when the sweep is over.

use super::{OpenLease, Sweep, Times};
use crate::model::lease::Lease;
use crate::model::number::Number;
use crate::model::order::TaskResult;
use crate::{AttemptId, Instant, SiteName, Span};

/// So many leases in a row, from all over the range, must fail before a program that has worked is
/// given up.
const FAILING_EVERYWHERE: u32 = 48;
/// A line is a hit once its program has lived this much longer, and so has not printed it in
/// failing.
const TRUSTED_AFTER: Span = Span::SECOND;

/// How a lease ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    Searched,
    /// The lease failed, with what there is to say of it.
    Failed(String),
    TimedOut {
        limit: Span,
        could_be_longer: bool,
    },
    /// Through no fault of its part or its program.
    Returned,
}

/// What is known of a lease that has ended.
#[derive(Clone, Debug)]
pub struct Ended<'a> {
    pub lease: Lease,
    pub site: &'a SiteName,
    pub machine: String,
    pub fate: Fate,
    pub results: &'a [TaskResult],
    pub used: Span,
    pub staging: Span,
}

/// Why a sweep gives out no more leases.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// What is not covered by now has kept failing.
    Exhausted,
    FailsEverywhere,
    FailsTooOften,
}

impl Sweep {
    pub(crate) fn handle_start(&mut self, id: AttemptId, at: Instant) {
        self.open
            .get_mut(&id)
            .into_iter()
            .for_each(|held| held.started_at = Some(at));
    }

    /// Returns when the line will be a hit, if it is its lease's first.
    pub(crate) fn handle_line(&mut self, id: AttemptId, now: Instant) -> Option<Instant> {
        let held = self
            .open
            .get_mut(&id)
            .filter(|held| held.printed_at.is_none())?;
        held.printed_at = Some(now);
        Some(now + TRUSTED_AFTER)
    }

    pub(crate) fn has_printed(&self, id: AttemptId) -> bool {
        self.open
            .get(&id)
            .is_some_and(|held| held.printed_at.is_some())
    }

    /// The running lease whose line came first, and when that is a hit.
    pub(crate) fn first_line(&self) -> Option<(Instant, AttemptId)> {
        self.open
            .iter()
            .filter_map(|(id, held)| Some((held.printed_at? + TRUSTED_AFTER, *id)))
            .min()
    }

    /// Whether no later lease holds the same part.
    pub(crate) fn is_latest(&self, id: AttemptId) -> bool {
        self.open.get(&id).is_some_and(|held| !held.is_copied)
    }

    /// If the lease counts, returns its copies, which now never will.
    pub(crate) fn handle_end(
        &mut self,
        id: AttemptId,
        ended: &Ended<'_>,
        now: Instant,
    ) -> Option<Vec<AttemptId>> {
        let held = self.let_go(id);
        let counts = held.is_some() && ended.fate == Fate::Searched;
        let from = held.as_ref().map_or(now - ended.used, |held| {
            held.free_at.min(now - ended.used - ended.staging)
        });
        let pieces = ended.lease.pieces().take(ended.results.len());
        let numbers: Number = pieces.map(|piece| piece.size()).sum();

        let workers = self.workers_mut(ended.site, ended.lease.on_gpu);
        // Inputs cross the link only for a site's first leases.
        let delay = now
            - from
            - ended.used
            - if workers.rate().is_none() {
                ended.staging
            } else {
                Span::ZERO
            };
        let mut times = Times {
            waiting: now - from - ended.used - ended.staging,
            staging: ended.staging,
            ..Times::default()
        };
        if counts {
            workers.learn(ended.lease, ended.results, delay);
            times.startup = (workers.startup * ended.results.len() as u32).min(ended.used);
            times.useful = ended.used - times.startup;
        } else {
            times.repeated = ended.used;
        }
        if ended.used > Span::ZERO || counts {
            let tally = workers.machines.entry(ended.machine.clone()).or_default();
            tally.add(times, from, now);
            if counts {
                (tally.leases, tally.numbers) = (tally.leases + 1, tally.numbers + numbers);
            }
        }

        let held = held?;
        let copies = self
            .open
            .iter()
            .filter(|(_, other)| other.taken.part == held.taken.part);
        let copies = Vec::from_iter(copies.map(|(id, _)| *id));
        if counts {
            copies.iter().for_each(|id| _ = self.let_go(*id));
            self.coverage.cover(held.taken, numbers);
            (self.successes, self.failures) = (self.successes + 1, 0);
            return Some(copies);
        }
        let is_suspect = self.judge(&held, ended, now);
        match copies.last().and_then(|latest| self.open.get_mut(latest)) {
            Some(latest) => latest.is_copied = false,
            None if is_suspect => self.coverage.fail(held.taken),
            None => self.coverage.put_back(held.taken),
        }
        None
    }

    pub fn stop(&self) -> Option<Stop> {
        match () {
            _ if self.coverage.is_riddled() => Some(Stop::FailsTooOften),
            _ if !self.open.is_empty() => None,
            _ if !self.coverage.has_work() => Some(Stop::Exhausted),
            _ if self.failures >= FAILING_EVERYWHERE => Some(Stop::FailsEverywhere),
            _ => None,
        }
    }

    /// Learns from a lease that did not count. True if its part is to blame, as far as can be told.
    fn judge(&mut self, held: &OpenLease, ended: &Ended<'_>, now: Instant) -> bool {
        let part = held.taken.part;
        let workers = self.workers_mut(ended.site, ended.lease.on_gpu);
        let is_proven = workers.rate().is_some();
        let words = match &ended.fate {
            Fate::Searched | Fate::Returned => return false,
            Fate::Failed(words) => words.clone(),
            &Fate::TimedOut {
                limit,
                could_be_longer,
            } => {
                workers.handle_timeout(part, limit);
                if could_be_longer && !is_proven {
                    return false;
                }
                format!("it reached its limit of {limit}")
            }
        };
        workers.handle_failure(now);
        self.failures += u32::from(is_proven && !held.taken.is_suspect());
        let failed = ended
            .lease
            .pieces()
            .nth(ended.results.len().saturating_sub(1))
            .unwrap_or(part);
        self.last_error = Some(format!("{failed} at `{}`: {words}", ended.site));
        is_proven
    }

    fn let_go(&mut self, id: AttemptId) -> Option<OpenLease> {
        let held = self.open.remove(&id)?;
        self.workers_mut(&held.site, held.on_gpu).leases -= 1;
        Some(held)
    }
}
