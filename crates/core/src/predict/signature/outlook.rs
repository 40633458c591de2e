//! The coming week of a machine or a pool, as people are shown it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Signature, WEEK, pooled, slot};
use crate::{Instant, Span};

/// Each list has 168 hours from Monday 00:00, on the clock that `utc_offset_s` gives. Null is
/// unknown.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ComingWeek {
    pub utc_offset_s: i32,
    /// How many hours have been learned from; of a pool, the most among its machines.
    pub hours: u32,
    /// The load to expect, from 0 to 1.
    pub load: Vec<Option<f64>>,
    /// The chance of being idle at the start of each hour and staying so for `span_s`.
    pub idle_chance: Vec<Option<f64>>,
    /// The same from now on.
    pub idle_chance_now: Option<f64>,
    #[serde(rename = "span_s")]
    pub span: Span,
}

/// The last that was seen of a machine.
#[derive(Clone, Copy, Debug)]
pub struct Sighting {
    pub at: Instant,
    pub was_idle: bool,
}

impl ComingWeek {
    pub fn of(signature: &Signature, seen: Sighting, span: Span, now: Instant) -> Self {
        let mut last = (seen.at, f64::from(seen.was_idle));
        // Each start goes on from the one before it.
        let mut chance = |start: Instant| {
            let from = start.max(last.0);
            last = (from, signature.idle_at(from, last.0, last.1));
            (signature.hours > 0).then(|| rounded(last.1 * signature.stays(start, span)))
        };
        let (idle_chance_now, mut idle_chance) = (chance(now), vec![None; WEEK]);
        for hour in 0..WEEK as u32 {
            let start = now.round_up(Span::HOUR) + Span::HOUR * hour;
            idle_chance[signature.slot_at(start)] = chance(start);
        }
        Self {
            utc_offset_s: signature.utc_offset_s,
            hours: signature.hours,
            load: signature
                .week()
                .into_iter()
                .map(|load| load.map(rounded))
                .collect(),
            idle_chance,
            idle_chance_now,
            span,
        }
    }

    /// A pool's, from each machine's power and week, on the clock of the middle one. None for no
    /// machine.
    pub fn pooled(machines: &[(f64, &Self)]) -> Option<Self> {
        let known = machines.iter().filter(|(_, week)| week.hours > 0);
        let mut offsets: Vec<i32> = known.map(|(_, week)| week.utc_offset_s).collect();
        offsets.sort_unstable();
        let first = machines.first()?.1;
        let utc_offset_s = offsets
            .get(offsets.len() / 2)
            .copied()
            .unwrap_or(first.utc_offset_s);
        let mean = |value: &dyn Fn(&Self) -> Option<f64>| {
            pooled(
                machines
                    .iter()
                    .filter_map(|(power, week)| Some((*power, value(week)?))),
            )
            .map(rounded)
        };
        let by_hour = |list: fn(&Self) -> &[Option<f64>]| {
            let shift =
                |week: &Self| week.utc_offset_s.div_euclid(3600) - utc_offset_s.div_euclid(3600);
            let hours = 0..WEEK as i32;
            hours
                .map(|hour| {
                    mean(&|week| {
                        *list(week).get((hour + shift(week)).rem_euclid(WEEK as i32) as usize)?
                    })
                })
                .collect()
        };
        Some(Self {
            utc_offset_s,
            hours: machines.iter().map(|(_, week)| week.hours).max()?,
            load: by_hour(|week| &week.load),
            idle_chance: by_hour(|week| &week.idle_chance),
            idle_chance_now: mean(&|week| week.idle_chance_now),
            span: first.span,
        })
    }

    /// The load in the hour of `at`, when the clock is `utc_offset_s` ahead of UTC.
    pub fn load_at(&self, at: Instant, utc_offset_s: i32) -> Option<f64> {
        *self.load.get(slot(
            at.secs().div_euclid(3600) + i64::from(utc_offset_s.div_euclid(3600)),
        ))?
    }
}

fn rounded(share: f64) -> f64 {
    (share * 1e5).round() / 1e5
}
