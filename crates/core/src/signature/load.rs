//! The forecast of load.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{WEEK, slot};

/// How many hours are remembered.
pub const KEPT: usize = 4 * WEEK;
const STEPS: f64 = 10_000.0;

/// The last weeks' loads.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loads {
    /// The local hour of the first of `recent`.
    newest: i64,
    /// Newest first. Zero is unknown, and a load is one more than its number of steps.
    recent: VecDeque<u16>,
}

pub struct Forecast<'a>(&'a Loads);

impl Loads {
    pub fn add(&mut self, hour: i64, load: f64) {
        let step = if self.recent.is_empty() { 1 } else { (hour - self.newest).min(KEPT as i64) };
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
        (!self.recent.is_empty()).then_some(Forecast(self))
    }

    fn median(&self, ages: impl Iterator<Item = usize>) -> Option<f64> {
        let mut known: Vec<u16> = ages.filter_map(|age| self.recent.get(age)?.checked_sub(1)).collect();
        known.sort_unstable();
        known.get(known.len() / 2).map(|&steps| f64::from(steps) / STEPS)
    }
}

impl Forecast<'_> {
    pub fn at(&self, hour: i64) -> f64 {
        self.in_slot(slot(hour))
    }

    pub fn in_slot(&self, wanted: usize) -> f64 {
        let age = (slot(self.0.newest) + WEEK - wanted) % WEEK;
        let level = self.0.median(0..24).unwrap_or_default();
        let daily = self.0.median((age % 24..2 * WEEK).step_by(24)).unwrap_or(level);
        let weekly = self.0.median((age..KEPT).step_by(WEEK)).unwrap_or(daily);
        level.clamp(daily.min(weekly), daily.max(weekly))
    }
}
