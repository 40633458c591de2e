//! The promises that a site has made, and what came of them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Instant, Span};

/// The days of a record that bear on the next promise, so that a site can live a bad week down.
const RECENT_DAYS: i64 = 7;
/// A record starts as if this many promises had been made on the schedule alone, and this share
/// kept.
const PRIOR_PROMISES: f64 = 50.0;
const PRIOR_KEPT: f64 = 0.97;

/// One site's record of promises.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrackRecord {
    pub made: u64,
    pub ever: Tally,
    /// The promises decided on each of the last days, by day since 1970.
    recent: BTreeMap<i64, Tally>,
}

/// Promises that have been decided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub kept: u64,
    pub missed: u64,
}

impl TrackRecord {
    pub(super) fn add(&mut self, kept: bool, now: Instant) {
        self.recent
            .retain(|day, _| *day > day_of(now) - RECENT_DAYS);
        for tally in [&mut self.ever, self.recent.entry(day_of(now)).or_default()] {
            tally.kept += u64::from(kept);
            tally.missed += u64::from(!kept);
        }
    }

    /// The promises decided in the last days.
    pub fn lately(&self, now: Instant) -> Tally {
        let days = self.recent.range(day_of(now) - RECENT_DAYS + 1..);
        days.map(|(_, tally)| *tally).sum()
    }
}

impl Tally {
    pub fn is_empty(self) -> bool {
        self.kept + self.missed == 0
    }

    /// The chance that the next promise which fits the schedule is kept.
    pub fn chance(self) -> f64 {
        (self.kept as f64 + PRIOR_KEPT * PRIOR_PROMISES)
            / ((self.kept + self.missed) as f64 + PRIOR_PROMISES)
    }
}

impl std::iter::Sum for Tally {
    fn sum<I: Iterator<Item = Self>>(tallies: I) -> Self {
        tallies.fold(Self::default(), |sum, tally| Self {
            kept: sum.kept + tally.kept,
            missed: sum.missed + tally.missed,
        })
    }
}

fn day_of(time: Instant) -> i64 {
    time.secs().div_euclid(Span::DAY.secs())
}
