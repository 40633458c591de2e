//! Signatures: the learned pattern of a machine's use over the week.
//!
//! A signature counts hours on the machine's own clock, so a habit keeps its place when the clocks
//! change.

mod idle;
mod load;
mod outlook;

use serde::{Deserialize, Serialize};

use crate::{Instant, Span};
pub use outlook::{ComingWeek, Sighting};

/// The mean load under which an hour of a trace counts as idle.
pub const IDLE_BELOW: f64 = 0.1;
/// The hours of a week.
pub const WEEK: usize = 7 * DAY;
const DAY: usize = 24;
/// The year 2200, in hours. Only a broken clock says more.
const LAST_HOUR: i64 = 230 * 8766;
/// No time zone is further from UTC, in seconds.
const FURTHEST_ZONE: i32 = 26 * 3600;

/// What a machine's past says of its coming week.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Signature {
    /// The last hour that was learned from, counted from 1970 in UTC.
    latest: Option<i64>,
    /// An hour so far beyond `latest` that it is believed only once a later one follows it.
    stray: Option<i64>,
    utc_offset_s: i32,
    hours: u32,
    loads: load::Loads,
    #[serde(rename = "habits")]
    idle_model: idle::IdleModel,
}

impl Signature {
    /// Learns from one hour: its mean load from 0 to 1, and whether the owner stayed away
    /// throughout. An hour that is never given is unknown. One that is repeated, old or absurd is
    /// ignored.
    pub fn observe(&mut self, hour: Instant, utc_offset_s: i32, load: f64, was_idle: bool) {
        let hour = hour.secs().div_euclid(3600);
        if !load.is_finite() || !(0..LAST_HOUR).contains(&hour) || Some(hour) <= self.latest {
            return;
        }
        let step = self.latest.map(|latest| hour - latest);
        if step > Some(load::KEPT as i64)
            && self.stray.replace(hour).is_none_or(|stray| stray >= hour)
        {
            return;
        }
        if (-FURTHEST_ZONE..=FURTHEST_ZONE).contains(&utc_offset_s) {
            self.utc_offset_s = utc_offset_s;
        }
        (self.latest, self.stray, self.hours) = (Some(hour), None, self.hours.saturating_add(1));
        let local = hour + self.shift();
        self.loads.add(local, load.clamp(0.0, 1.0));
        self.idle_model.add(local, was_idle, step == Some(1));
    }

    /// The load to expect in each hour of the coming week, from Monday 00:00 on the machine's
    /// clock.
    pub fn week(&self) -> Vec<Option<f64>> {
        let forecast = self.loads.forecast();
        (0..WEEK)
            .map(|slot| forecast.as_ref().map(|forecast| forecast.in_slot(slot)))
            .collect()
    }

    /// The chance that the machine is idle at `start` and stays so for `span`.
    pub fn idle_chance(&self, start: Instant, span: Span, now: Instant, is_idle_now: bool) -> f64 {
        let start = start.max(now);
        self.idle_at(start, now, is_idle_now.into()) * self.stays(start, span)
    }

    /// The hour of the week that `at` falls in: its index in [`Self::week`].
    pub fn slot_at(&self, at: Instant) -> usize {
        slot(at.secs().div_euclid(3600) + self.shift())
    }

    /// The chance of being idle at `start`, given that of being so `before`.
    fn idle_at(&self, start: Instant, before: Instant, chance_before: f64) -> f64 {
        self.idle_model
            .idle_at(self.local(start), self.local(before), chance_before)
    }

    fn stays(&self, start: Instant, span: Span) -> f64 {
        self.idle_model
            .stays(self.local(start), span.secs_f64() / 3600.0)
    }

    fn local(&self, at: Instant) -> f64 {
        at.millis() as f64 / 3.6e6 + self.shift() as f64
    }

    /// Hours are observed from one full hour of UTC to the next, and go by the local hour that they
    /// start in.
    fn shift(&self) -> i64 {
        self.utc_offset_s.div_euclid(3600).into()
    }
}

/// The mean of machines' loads or chances, each given as (power, value) and weighted by its power.
/// None if there is no power.
pub fn pooled(values: impl IntoIterator<Item = (f64, f64)>) -> Option<f64> {
    let usable = values
        .into_iter()
        .filter(|(power, _)| power.is_finite() && *power > 0.0);
    let (sum, total) = usable.fold((0.0, 0.0), |(sum, total), (power, value)| {
        (sum + power * value, total + power)
    });
    (total > 0.0).then(|| sum / total)
}

/// The hour of the week, from Monday. 1970 began on a Thursday.
fn slot(local_hour: i64) -> usize {
    (local_hour.rem_euclid(WEEK as i64) as usize + 72) % WEEK
}
