//! The forecast of load: a weighted median of the machine's past hours.
//!
//! An hour weighs by its distance from the hour that is forecast, so the last day says much of
//! tonight and little of next week: a new level is expected to last about as long as it has. The
//! same hour of the day, and of the week, weigh as much more as they have earned on this machine.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{DAY, WEEK, slot};

/// How many hours are remembered in full.
pub const KEPT: usize = 4 * WEEK;
/// Of the hours before those, one in so many is remembered. It is a prime, so every hour of the
/// week gets its turn.
const SAMPLED: usize = 11;
/// The samples cover nine more weeks.
const SAMPLES: usize = 9 * WEEK / SAMPLED;
const STEPS: f64 = 10_000.0;
/// An hour's weight falls as this power of its distance, which counts from a day.
const FADING: f64 = 1.25;
/// What the very nearest hours weigh beyond that, and over how many hours that fades.
const NEAREST: f64 = 7.0;
const NEAR_HOURS: f64 = 12.0;
/// What the same hours of the day, and of the week, weigh together against all hours, where they
/// have predicted no better than any hour.
const PLAIN_WEIGHTS: [f64; 2] = [0.4, 0.1];

/// The past weeks' loads. Zero is unknown, and a load is one more than its number of steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Loads {
    /// The local hour of the first of `recent`.
    newest: i64,
    /// The loads, by age in hours.
    recent: VecDeque<u16>,
    /// Samples of those that have left `recent`, the latest first.
    earlier: VecDeque<u16>,
}

pub struct Forecast {
    /// The hour of the week that was last seen.
    newest: usize,
    /// The votes, from the lightest load to the heaviest.
    votes: Vec<Vote>,
    /// The weight of an hour, by its distance.
    weights: Vec<f64>,
    /// That of a sample, by how many samples beyond [`KEPT`] its distance lies.
    of_samples: Vec<f64>,
}

/// One remembered hour.
struct Vote {
    load: f64,
    age: usize,
}

impl Loads {
    pub fn add(&mut self, hour: i64, load: f64) {
        if self.recent.is_empty() || hour - self.newest >= KEPT as i64 {
            *self = Self {
                newest: hour - 1,
                ..Self::default()
            };
        }
        // If the clocks went back, this hour has been.
        while self.newest < hour {
            self.newest += 1;
            let is_known = self.newest == hour;
            self.recent.push_front(if is_known {
                (load * STEPS).round() as u16 + 1
            } else {
                0
            });

            if self.recent.len() > KEPT {
                let oldest = self.recent.pop_back();
                if let Some(sample) = oldest.filter(|_| self.newest % SAMPLED as i64 == 0) {
                    self.earlier.truncate(SAMPLES - 1);
                    self.earlier.push_front(sample);
                }
            }
        }
    }

    pub fn forecast(&self) -> Option<Forecast> {
        // Lags of about a week are compared with each other, so that a drifting level favours none.
        let (yesterday, other_day) = (self.error(&[DAY]), self.error(&[WEEK - DAY, WEEK + DAY]));
        let daily = gain(self.error(&[WEEK - 7, WEEK + 12]), other_day)
            .or_else(|| gain(self.error(&[DAY - 7, DAY + 12]), yesterday))
            .unwrap_or(1.0);
        let weekly = gain(other_day, self.error(&[WEEK])).unwrap_or(1.0);

        let aged = (0..)
            .zip(&self.recent)
            .chain((KEPT..).step_by(SAMPLED).zip(&self.earlier));
        let vote = |(age, steps): (usize, &u16)| {
            Some(Vote {
                load: load_of(*steps)?,
                age,
            })
        };
        let mut votes = Vec::from_iter(aged.filter_map(vote));
        votes.sort_by(|one, other| one.load.total_cmp(&other.load));

        let daily_weight = PLAIN_WEIGHTS[0] * DAY as f64 * daily.powi(2);
        let weekly_weight = PLAIN_WEIGHTS[1] * WEEK as f64 * (daily * weekly).powi(2);
        let weights = (0..KEPT + WEEK).map(|distance| {
            let each = |period: usize, weight: f64| {
                if distance.is_multiple_of(period) {
                    weight
                } else {
                    0.0
                }
            };
            let times = 1.0 + each(DAY, daily_weight) + each(WEEK, weekly_weight);
            times * fading(distance) + NEAREST * (-(distance as f64) / NEAR_HOURS).exp()
        });
        let distances = (KEPT..KEPT + SAMPLES * SAMPLED + WEEK).step_by(SAMPLED);
        (!votes.is_empty()).then(|| Forecast {
            newest: slot(self.newest),
            votes,
            weights: weights.collect(),
            of_samples: distances
                .map(|distance| SAMPLED as f64 * fading(distance))
                .collect(),
        })
    }

    fn at(&self, age: usize) -> Option<f64> {
        load_of(*self.recent.get(age)?)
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
}

impl Forecast {
    /// The load for the next time that this hour of the week comes.
    pub fn in_slot(&self, wanted: usize) -> f64 {
        let ahead = WEEK - (self.newest + WEEK - wanted) % WEEK;
        let mut left = self
            .votes
            .iter()
            .map(|vote| self.weight(vote, ahead))
            .sum::<f64>()
            / 2.0;
        let middle = self.votes.iter().find(|vote| {
            left -= self.weight(vote, ahead);
            left <= 0.0
        });
        middle.map_or(0.0, |vote| vote.load)
    }

    fn weight(&self, vote: &Vote, ahead: usize) -> f64 {
        match vote.age {
            ..KEPT => self.weights[vote.age + ahead],
            _ => self.of_samples[(vote.age + ahead - KEPT) / SAMPLED],
        }
    }
}

fn fading(distance: usize) -> f64 {
    (1.0 + distance as f64 / DAY as f64).powf(-FADING)
}

fn load_of(steps: u16) -> Option<f64> {
    Some(f64::from(steps.checked_sub(1)?) / STEPS)
}

/// How many times smaller the second error is, within reason.
fn gain(error: Option<f64>, smaller: Option<f64>) -> Option<f64> {
    Some((error? / smaller?).clamp(0.25, 4.0))
}
