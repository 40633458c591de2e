//! When a machine's owner comes and goes: a chain of idle and busy hours whose odds follow the
//! week.

use serde::{Deserialize, Serialize};

use super::{WEEK, slot};

/// What one hour adds to a count of its hour of the week. Such a count fades by an eighth a week.
const UNIT: u8 = 30;
/// The counts of all hours together fade by this much an hour.
const FADING: f32 = 0.998;
/// The chances with nothing known: that an idle hour is followed by a busy one, and the reverse.
const PRIOR: [f64; 2] = [0.12, 0.2];
/// How many hours of evidence outweigh the broader estimate: for the machine, an hour of the day,
/// and an hour of the week.
const DOUBT: [f64; 3] = [2.0, 2.0, 4.0];
/// What the machine does now says nothing of a start that is more hours away.
const MEMORY: f64 = 96.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IdleModel {
    was_idle: bool,
    /// How often an idle hour was followed by a busy one.
    comes: Changes,
    /// How often a busy hour was followed by an idle one.
    goes: Changes,
}

/// Counts of [chances to change, changes].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Changes {
    overall: [f32; 2],
    by_slot: Vec<[u8; 2]>,
}

impl IdleModel {
    pub fn add(&mut self, hour: i64, is_idle: bool, follows: bool) {
        let was_idle = std::mem::replace(&mut self.was_idle, is_idle);
        if follows {
            self.comes.add(slot(hour), was_idle, !is_idle);
            self.goes.add(slot(hour), !was_idle, is_idle);
        }
    }

    /// The chance of being idle at `start`, given that of being so `now`. Times are in local hours.
    pub fn idle_at(&self, start: f64, now: f64, chance_now: f64) -> f64 {
        let wait = (start - now).min(MEMORY);
        parts(start - wait, wait).fold(chance_now, |idle, (slot, part)| {
            let (comes, goes) = (self.coming(slot), self.goes.chance(slot, PRIOR[1], 0.0));
            idle * kept(comes, part) + (1.0 - idle) * (1.0 - kept(goes, part))
        })
    }

    /// The chance that a machine which is idle at `start` stays so for `hours`.
    pub fn stays(&self, start: f64, hours: f64) -> f64 {
        let through = |hours| {
            parts(start, hours)
                .map(|(slot, part)| kept(self.coming(slot), part))
                .product()
        };
        let weeks = (hours / WEEK as f64).floor();
        let whole: f64 = if weeks > 0.0 {
            through(WEEK as f64)
        } else {
            1.0
        };
        whole.powf(weeks) * through(hours % WEEK as f64)
    }

    /// An owner who is always there at this hour has seldom been seen to come in it, but will not
    /// stay away.
    fn coming(&self, slot: usize) -> f64 {
        let ([was_idle, _], [was_busy, went]) = (self.comes.counts(slot), self.goes.counts(slot));
        let stayed = f64::from(was_busy.saturating_sub(went))
            / f64::from(was_idle + was_busy + u32::from(UNIT));
        self.comes.chance(slot, PRIOR[0], stayed.powi(2))
    }
}

impl Changes {
    fn add(&mut self, slot: usize, could_change: bool, changed: bool) {
        self.by_slot.resize(WEEK, [0; 2]);
        for (index, counts) in [could_change, could_change && changed]
            .into_iter()
            .enumerate()
        {
            self.overall[index] = self.overall[index] * FADING + f32::from(counts);
            let count = &mut self.by_slot[slot][index];
            *count = (*count - count.div_ceil(8)).saturating_add(UNIT * u8::from(counts));
        }
    }

    fn counts(&self, slot: usize) -> [u32; 2] {
        self.by_slot
            .get(slot)
            .map_or([0; 2], |counts| counts.map(u32::from))
    }

    /// The chance of a change in this hour of the week. Its few samples lean on those of the same
    /// hour of like days, and these on the machine's, or on `least` if that is more.
    fn chance(&self, slot: usize, prior: f64, least: f64) -> f64 {
        let lean = |[tries, changes]: [f64; 2], doubt: f64, on: f64| {
            (changes + doubt * on) / (tries + doubt)
        };

        let in_hours = |counts: [u32; 2]| counts.map(|count| f64::from(count) / f64::from(UNIT));
        let like_days = if slot < 5 * 24 { 0..5 } else { 5..7 };
        let daily = like_days
            .map(|day| self.counts(day * 24 + slot % 24))
            .fold([0; 2], |sum, day| [sum[0] + day[0], sum[1] + day[1]]);
        let overall = lean(self.overall.map(f64::from), DOUBT[0], prior).max(least);
        lean(
            in_hours(self.counts(slot)),
            DOUBT[2],
            lean(in_hours(daily), DOUBT[1], overall),
        )
        .min(1.0)
    }
}

/// The chance of no change in a part of an hour.
fn kept(chance: f64, part: f64) -> f64 {
    if part < 1.0 {
        (1.0 - chance).powf(part)
    } else {
        1.0 - chance
    }
}

/// The hours of the week that a stretch of time touches, with how much of each.
fn parts(start: f64, hours: f64) -> impl Iterator<Item = (usize, f64)> {
    let (first, into) = (slot(start.floor() as i64), start - start.floor());
    let end = into + hours;
    (0..end.ceil() as usize).map(move |step| {
        (
            (first + step) % WEEK,
            end.min(step as f64 + 1.0) - into.max(step as f64),
        )
    })
}
