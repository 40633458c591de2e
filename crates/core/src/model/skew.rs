//! The difference between two machines' clocks, and moving what one has said onto the other's.

use std::ops::{Add, Neg};

use crate::model::order::Report;
use crate::model::schedule::Schedule;
use crate::{Instant, Span};

/// Clocks that differ by less than this count as the same.
const TOLERANCE: Span = Span::from_millis(500);

/// What must be added to a reading of one clock to get another's, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Skew(i64);

impl Skew {
    /// The skew that makes `theirs` of `own`.
    pub fn between(own: Instant, theirs: Instant) -> Self {
        Self(theirs.millis().saturating_sub(own.millis()))
    }

    /// The skew after a call, during which the other clock read `theirs`. It stays as it is if that
    /// is possible, so that a slow call changes nothing.
    pub fn after_a_call(self, sent_at: Instant, answered_at: Instant, theirs: Instant) -> Self {
        let possible = sent_at + self - TOLERANCE..=answered_at + self + TOLERANCE;
        if possible.contains(&theirs) {
            self
        } else {
            Self::between(answered_at, theirs)
        }
    }

    /// The same skew, or none if it is too small to be measured.
    pub fn or_none(self) -> Self {
        if self.0.unsigned_abs() > TOLERANCE.millis().unsigned_abs() {
            self
        } else {
            Self::default()
        }
    }
}

impl Add for Skew {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Neg for Skew {
    type Output = Self;

    fn neg(self) -> Self {
        Self(self.0.saturating_neg())
    }
}

impl Add<Skew> for Instant {
    type Output = Self;

    fn add(self, skew: Skew) -> Self {
        match self {
            Self::NEVER => self,
            _ => Self::from_millis(self.millis().saturating_add(skew.0)),
        }
    }
}

impl Report {
    /// Moves every time in the report onto another clock.
    pub fn shift(&mut self, skew: Skew) {
        let of_the_attempt = [
            &mut self.planned_start,
            &mut self.started_at,
            &mut self.over_at,
        ];
        let of_tasks = self.results.iter_mut().map(|result| &mut result.started_at);
        let paused_at = self.usage.iter_mut().map(|usage| &mut usage.paused_at);
        let times = of_the_attempt.into_iter().chain(of_tasks).chain(paused_at);
        let ended_at = self.ending.iter_mut().map(|ending| &mut ending.at);
        shift_all(times.flatten().chain(ended_at), skew);
    }
}

impl Schedule {
    /// Moves every time in the schedule onto another clock.
    pub fn shift(&mut self, skew: Skew) {
        let ends = self.running.iter_mut().flat_map(|job| &mut job.until);
        let plans = self.pending.iter_mut().flat_map(|job| &mut job.planned);
        let reservations = self.reservations.iter_mut().chain(&mut self.powered_down);
        let times = [&mut self.taken_at]
            .into_iter()
            .chain(ends)
            .chain(plans.map(|planned| &mut planned.start))
            .chain(reservations.flat_map(|it| [&mut it.start, &mut it.end]))
            .chain(self.quotas.iter_mut().flat_map(|quota| &mut quota.free_at))
            .chain(self.pilots.iter_mut().map(|pilot| &mut pilot.until));
        shift_all(times, skew);
    }
}

fn shift_all<'a>(times: impl Iterator<Item = &'a mut Instant>, skew: Skew) {
    times.for_each(|time| *time = *time + skew);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(skew: i64, [start, end]: [i64; 2], theirs: i64) -> Skew {
        let [start, end, theirs] = [start, end, theirs].map(Instant::from_secs);
        Skew(skew * 1000).after_a_call(start, end, theirs)
    }

    #[test]
    fn slow_call_leaves_the_skew_alone_and_a_step_either_way_changes_it() {
        assert_eq!(after(0, [100, 170], 101), Skew(0));
        assert_eq!(after(0, [100, 101], 7301), Skew(7_200_000));
        assert_eq!(after(7200, [100, 101], 41), Skew(-60_000));
    }
}
