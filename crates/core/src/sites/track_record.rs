//! The promises that a site has made, and what came of them.
//!
//! The totals count every promise. The chance of the next one weighs the misses of the last days:
//! by how much of a surprise each was, once for each outage, and with no stranger's counting for
//! more than everybody else's together.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::planning::timeline::Period;
use crate::{Account, Instant, Span};

/// The days of a record that bear on the next promise, so that a site can live a bad week down.
const RECENT_DAYS: i64 = 7;
/// A record starts as if this many promises had been made on the schedule alone, and this share
/// kept.
const PRIOR_PROMISES: f64 = 50.0;
const PRIOR_KEPT: f64 = 0.97;
/// The chance that promises usually need. A miss of such a promise always counts in full.
pub(crate) const USUAL_CHANCE: f64 = 0.95;
/// Misses that follow each other as closely as this come of one outage.
const ONE_OUTAGE: Span = Span::from_secs(120);

/// One site's record of promises.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TrackRecord {
    pub made: u64,
    pub ever: Tally,
    /// What was decided on each of the last days, by day since 1970.
    recent: BTreeMap<i64, Day>,
    /// When the last job that was missed ended.
    missed_at: Option<Instant>,
    /// How many jobs in a row have started as planned since then.
    streak: u64,
}

/// Promises that have been decided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub kept: u64,
    pub missed: u64,
}

/// One day of a record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Day {
    kept: u64,
    /// The outages, each of which has broken one promise or more.
    missed: u64,
    /// How much of those the stated chances had foretold.
    foretold: f64,
    /// How much of the rest each user has met, but for the site's owner.
    met_by: BTreeMap<Account, f64>,
}

/// A promise that was missed by a site's fault.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Miss<'a> {
    pub user: &'a Account,
    /// The chance that was stated.
    pub confidence: f64,
    /// From the deadline, or from the job's end if that came first, to its end.
    pub overdue: Period,
}

/// What a record says of the next promise.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reputation {
    decided: f64,
    missed: f64,
}

impl TrackRecord {
    /// What the last days say to one user, whose own misses count in full.
    pub fn lately(&self, user: &Account, now: Instant) -> Reputation {
        let mut met_by = BTreeMap::<&Account, f64>::new();
        for (other, weight) in self.recent_days(now).flat_map(|day| &day.met_by) {
            *met_by.entry(other).or_default() += weight;
        }
        met_by.remove(user);

        let all = self.of_everybody(now);
        let loudest = met_by.into_values().fold(0.0, f64::max);
        let excess = (loudest - (all.missed - loudest)).max(0.0);
        Reputation {
            decided: all.decided - excess,
            missed: all.missed - excess,
        }
    }

    pub(super) fn add_kept(&mut self, now: Instant) {
        self.ever.kept += 1;
        self.today(now).kept += 1;
    }

    pub(super) fn add_miss(&mut self, miss: Miss<'_>, is_the_owners: bool, now: Instant) {
        (self.ever.missed, self.streak) = (self.ever.missed + 1, 0);
        let last = self.missed_at.replace(miss.overdue.end);
        let is_the_same_outage = last.is_some_and(|last| {
            miss.overdue.start <= last + ONE_OUTAGE && last <= miss.overdue.end + ONE_OUTAGE
        });
        if is_the_same_outage {
            return;
        }

        // Promises of a lower chance leave the record as it is, if they come true as often as that.
        let expected = self.of_everybody(now).chance();
        let weight = if miss.confidence >= expected.min(USUAL_CHANCE) {
            1.0
        } else {
            (1.0 - expected) / (1.0 - miss.confidence)
        };

        let today = self.today(now);
        today.missed += 1;
        today.foretold += 1.0 - weight;
        if !is_the_owners {
            *today.met_by.entry(miss.user.clone()).or_default() += weight;
        }
    }

    /// Notes whether a job has started when it was planned to.
    pub(super) fn add_start(&mut self, is_as_planned: bool) {
        self.streak = if is_as_planned { self.streak + 1 } else { 0 };
    }

    /// A site that is too poor for promises gets none to keep, so a run of starts as planned counts
    /// in their place, until it is good enough again.
    fn of_everybody(&self, now: Instant) -> Reputation {
        let days = self.recent_days(now).map(|day| Reputation {
            decided: (day.kept + day.missed) as f64,
            missed: day.missed as f64 - day.foretold,
        });
        let Reputation { decided, missed } = days.sum();

        let allowed_misses = 1.0 - USUAL_CHANCE;
        let enough = (missed + (1.0 - PRIOR_KEPT) * PRIOR_PROMISES) / allowed_misses;
        let lacking = ((enough - PRIOR_PROMISES - decided).floor() + 1.0).max(0.0);
        let is_earned_back = self.streak as f64 >= lacking;
        Reputation {
            decided: decided + if is_earned_back { lacking } else { 0.0 },
            missed,
        }
    }

    fn recent_days(&self, now: Instant) -> impl Iterator<Item = &Day> {
        self.recent
            .range(day_of(now) - RECENT_DAYS + 1..)
            .map(|(_, day)| day)
    }

    fn today(&mut self, now: Instant) -> &mut Day {
        self.recent
            .retain(|day, _| *day > day_of(now) - RECENT_DAYS);
        self.recent.entry(day_of(now)).or_default()
    }
}

impl Reputation {
    pub fn is_empty(self) -> bool {
        self.decided == 0.0
    }

    /// The chance that the next promise which fits the schedule is kept.
    pub fn chance(self) -> f64 {
        (self.decided - self.missed + PRIOR_KEPT * PRIOR_PROMISES) / (self.decided + PRIOR_PROMISES)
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

impl std::iter::Sum for Reputation {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self {
            decided: sum.decided + part.decided,
            missed: sum.missed + part.missed,
        })
    }
}

fn day_of(time: Instant) -> i64 {
    time.secs().div_euclid(Span::DAY.secs())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sites::tests::{START, name};

    const NOW: Instant = Instant::from_secs(80_000);

    /// A record of misses, each by its user, its stated chance and the hour at which it fell due.
    fn record_of(misses: &[(&str, f64, u32)]) -> TrackRecord {
        let mut record = TrackRecord::default();
        for &(user, confidence, hour) in misses {
            let start = START + Span::HOUR * hour;
            let overdue = Period {
                start,
                end: start + Span::MINUTE,
            };
            let miss = Miss {
                user: &name(user),
                confidence,
                overdue,
            };
            record.add_miss(miss, user == "owner", overdue.end);
        }
        record
    }

    fn is_trusted_by(record: &TrackRecord, user: &str) -> bool {
        record.lately(&name(user), NOW).chance() >= USUAL_CHANCE
    }

    #[test]
    fn misses_that_were_foretold_say_nothing() {
        let misses = Vec::from_iter((0..20).map(|hour| ("owner", 0.02, hour)));
        let chance = record_of(&misses).lately(&name("owner"), NOW).chance();

        assert!((chance - PRIOR_KEPT).abs() < 0.001, "{chance}");
    }

    #[test]
    fn one_outage_counts_once_however_many_jobs_it_takes() {
        let outage = record_of(&[("owner", 0.97, 1); 30]);
        let two_outages = record_of(&[("owner", 0.97, 1), ("owner", 0.97, 2)]);

        assert_eq!(outage.ever.missed, 30);
        assert!(is_trusted_by(&outage, "owner") && !is_trusted_by(&two_outages, "owner"));
    }

    #[test]
    fn one_strangers_misses_close_a_site_to_them_alone_and_a_second_users_to_all() {
        let mut misses = Vec::from_iter((0..10).map(|hour| ("mal", 0.97, hour)));
        let alone = record_of(&misses);
        misses.push(("ana", 0.97, 12));

        assert!(!is_trusted_by(&alone, "mal") && is_trusted_by(&alone, "bob"));
        assert!(!is_trusted_by(&record_of(&misses), "bob"));
    }

    #[test]
    fn poor_record_is_earned_back_by_a_run_of_starts_as_planned() {
        let mut record = record_of(&[("owner", 0.97, 1), ("owner", 0.97, 2)]);
        let mut start = |count, is_as_planned| {
            (0..count).for_each(|_| record.add_start(is_as_planned));
            is_trusted_by(&record, "owner")
        };

        assert_eq!(
            [
                start(15, true),
                start(1, false),
                start(15, true),
                start(5, true)
            ],
            [false, false, false, true]
        );
    }
}
