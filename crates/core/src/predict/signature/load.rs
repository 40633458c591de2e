//! The forecast of load: a median of the last weeks' hours, in which the same hour of the day and
//! of the week weigh as much as they have earned on this machine.
//!
//! The constants were chosen on the weeks before those that the benchmark reports.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{DAY, WEEK, slot};

/// How many hours are remembered.
pub const KEPT: usize = 4 * WEEK;
const STEPS: f64 = 10_000.0;
/// The weights of the same hour of the day and of the week, where they have predicted no better
/// than any hour.
const PLAIN_WEIGHTS: [f64; 2] = [0.82, 0.18];
/// Over how many hours a load loses its weight: as any hour, as the same of the day, and as the
/// same of the week.
const MEMORIES: [f64; 3] = [20.0, 150.0, 400.0];

/// The last weeks' loads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loads {
    /// The local hour of the first of `recent`.
    newest: i64,
    /// The loads, by age in hours. Zero is unknown, and a load is one more than its number of
    /// steps.
    recent: VecDeque<u16>,
}

pub struct Forecast<'a> {
    loads: &'a Loads,
    /// The votes, from the lightest load to the heaviest.
    votes: Vec<Vote>,
    /// The median of the last day.
    level: Option<f64>,
    /// The share of the forecast that rests on the last days alone, for want of a weekly shape.
    caution: f64,
}

/// One remembered hour, with its weight as any hour and what it gains as the same of the day and of
/// the week.
struct Vote {
    load: f64,
    age_in_day: u8,
    age_in_week: u8,
    weights: [f64; 3],
}

impl Loads {
    pub fn add(&mut self, hour: i64, load: f64) {
        let step = if self.recent.is_empty() {
            1
        } else {
            (hour - self.newest).min(KEPT as i64)
        };
        // The clocks went back, and this hour has been.
        if step < 1 {
            return;
        }
        self.recent.truncate(KEPT - step as usize);
        (1..step).for_each(|_| self.recent.push_front(0));
        self.recent.push_front((load * STEPS).round() as u16 + 1);
        self.newest = hour;
    }

    pub fn forecast(&self) -> Option<Forecast<'_>> {
        // Lags of about a week are compared with each other, so that a drifting level favours none.
        let (yesterday, other_day) = (self.error(&[DAY]), self.error(&[WEEK - DAY, WEEK + DAY]));
        let daily = gain(self.error(&[WEEK - 7, WEEK + 12]), other_day)
            .or_else(|| gain(self.error(&[DAY - 7, DAY + 12]), yesterday));
        let [daily, weekly, steadiness] = [
            daily,
            gain(other_day, self.error(&[WEEK])),
            gain(yesterday, other_day),
        ]
        .map(|gain| gain.unwrap_or(1.0));

        let fading = |age: f64, memory: f64| memory / (memory + age).powi(2);
        let vote = |age: usize| {
            let (load, hours) = (self.at(age)?, age as f64);
            let weights = [
                fading(hours, MEMORIES[0] * steadiness),
                PLAIN_WEIGHTS[0]
                    * daily.powi(2)
                    * DAY as f64
                    * fading(hours, MEMORIES[1] * steadiness),
                PLAIN_WEIGHTS[1] * (daily * weekly).powi(2) * (-hours / MEMORIES[2]).exp(),
            ];
            Some(Vote {
                load,
                age_in_day: (age % DAY) as u8,
                age_in_week: (age % WEEK) as u8,
                weights,
            })
        };
        let mut votes: Vec<Vote> = (0..self.recent.len()).filter_map(vote).collect();
        votes.sort_by(|one, other| one.load.total_cmp(&other.load));
        let (level, caution) = (self.median(0..DAY), 0.5 / weekly.max(1.0).powi(4));
        (!votes.is_empty()).then_some(Forecast {
            loads: self,
            votes,
            level,
            caution,
        })
    }

    fn at(&self, age: usize) -> Option<f64> {
        Some(f64::from(self.recent.get(age)?.checked_sub(1)?) / STEPS)
    }

    /// How far off the load of so many hours before has been. None if that has not been tried for a
    /// day.
    fn error(&self, lags: &[usize]) -> Option<f64> {
        let of_lag = |&lag: &usize| {
            let misses = (lag..self.recent.len())
                .filter_map(|age| Some(self.at(age)? - self.at(age - lag)?));
            let (sum, count) =
                misses.fold((0.0, 0), |(sum, count), miss| (sum + miss.abs(), count + 1));
            (count >= DAY).then(|| sum / count as f64 + 1.0 / STEPS)
        };
        Some(lags.iter().map(of_lag).sum::<Option<f64>>()? / lags.len() as f64)
    }

    fn median(&self, ages: impl Iterator<Item = usize>) -> Option<f64> {
        let mut known: Vec<f64> = ages.filter_map(|age| self.at(age)).collect();
        known.sort_by(f64::total_cmp);
        Some((known.get(known.len() / 2)? + known[(known.len() - 1) / 2]) / 2.0)
    }
}

impl Forecast<'_> {
    /// The load for the next time that this hour of the week comes.
    pub fn in_slot(&self, wanted: usize) -> f64 {
        let age = (slot(self.loads.newest) + WEEK - wanted) % WEEK;
        let voted = self.voted(age);
        let same_hour = self.loads.median((age % DAY..2 * WEEK).step_by(DAY));
        let mut lately =
            [self.level, same_hour, self.loads.at(age % DAY)].map(|load| load.unwrap_or(voted));
        lately.sort_by(f64::total_cmp);
        voted + self.caution * (lately[1] - voted)
    }

    /// The weighted median, for the hour that comes a week after the one of this age.
    fn voted(&self, age: usize) -> f64 {
        // The present level says more of tonight than of next weekend.
        let nearness = (84.0 / (WEEK + 11 - age) as f64).powf(0.6);
        let (in_day, in_week) = ((age % DAY) as u8, age as u8);
        let weight = |vote: &Vote| {
            let [any, daily, weekly] = vote.weights;
            match vote.age_in_day == in_day {
                true if vote.age_in_week == in_week => any * nearness + daily + weekly,
                true => any * nearness + daily,
                false => any * nearness,
            }
        };
        let mut left = self.votes.iter().map(weight).sum::<f64>() / 2.0;
        let middle = self.votes.iter().find(|vote| {
            left -= weight(vote);
            left <= 0.0
        });
        middle.map_or(0.0, |vote| vote.load)
    }
}

/// How many times smaller the second error is, within reason.
fn gain(error: Option<f64>, smaller: Option<f64>) -> Option<f64> {
    Some((error? / smaller?).clamp(0.25, 4.0))
}
