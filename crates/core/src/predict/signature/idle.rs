//! When a machine's owner comes and goes: idle and busy spells, whose odds of ending follow the
//! week.
//!
//! Each hour of the week has a hazard that a spell ends in it. Spells differ, though: a holiday
//! outlasts mornings on which the owner usually comes. So each spell has an unknown factor on its
//! hazards, which is gamma-distributed, and the more a spell has outlasted, the lower its factor is
//! taken to be. Statisticians call this a frailty model.

use serde::{Deserialize, Serialize};

use super::{WEEK, slot};

/// What one hour adds to a count of its hour of the week. Such a count fades by an eighth a week.
const UNIT: u8 = 30;
/// What is counted over all hours together fades by this much an hour.
const FADING: f32 = 0.998;
/// The chances with nothing known: that an idle hour is followed by a busy one, and the reverse.
const PRIOR: [f64; 2] = [0.12, 0.2];
/// How many hours of evidence outweigh the broader estimate: for the machine, an hour of the day,
/// and an hour of the week.
const DOUBT: [f64; 3] = [60.0, 1.25, 20.0];
/// No change is certain, or its hazard would be endless.
const SUREST: f64 = 0.999;
/// What the machine does now says nothing of a start that is more hours away.
const MEMORY: f64 = 96.0;

/// The shapes of the gamma distribution, from spells that differ widely to spells that are alike.
/// Each weighs by how well it has foretold this machine's hours.
const SHAPES: [f64; 3] = [0.5, 2.5, 12.5];
/// How far that evidence is believed. Neighbouring hours are no independent trials.
const TEMPERING: f64 = 0.3;
/// A new spell's mean factor. It is above 1 since the counts come mostly from the long spells.
const NEW_SPELL: f64 = 1.35;
/// A machine that leaves its present state soon comes back to it, so only this share of those
/// changes counts towards its state some hours on.
const LASTING: f64 = 0.6;
/// Over how many hours the present spell loses its bearing on a later one.
const BEARING: f64 = WEEK as f64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IdleModel {
    was_idle: bool,
    /// How often an idle hour was followed by a busy one.
    comes: Changes,
    /// How often a busy hour was followed by an idle one.
    goes: Changes,
    /// The sum of the hazards that the present spell has outlasted, up to the local hour `until`.
    outlasted: f32,
    until: i64,
    /// The faded log-likelihood of the machine's hours under each of [`SHAPES`].
    evidence: [f32; SHAPES.len()],
}

/// Counts of [chances to change, changes].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Changes {
    overall: [f32; 2],
    by_slot: Vec<[u8; 2]>,
}

impl IdleModel {
    pub fn add(&mut self, hour: i64, is_idle: bool, follows: bool) {
        let (slot, was_idle) = (slot(hour), self.was_idle);
        let hazard = -(1.0
            - if was_idle {
                self.coming(slot)
            } else {
                self.going(slot)
            })
        .ln();
        let goes_on = is_idle == was_idle;

        if follows {
            for (evidence, shape) in self.evidence.iter_mut().zip(SHAPES) {
                let survival = survival(shape, self.outlasted.into(), hazard);
                let likelihood = if goes_on { survival } else { 1.0 - survival };
                *evidence = *evidence * FADING + likelihood.max(f64::EPSILON).ln() as f32;
            }
            self.comes.add(slot, was_idle, !is_idle);
            self.goes.add(slot, !was_idle, is_idle);
        }
        self.outlasted = if goes_on {
            self.outlasted + hazard as f32
        } else {
            0.0
        };
        (self.was_idle, self.until) = (is_idle, hour + 1);
    }

    /// The chance of being idle at `start`, given that of being so `now`. Times are in local hours.
    pub fn idle_at(&self, start: f64, now: f64, chance_now: f64) -> f64 {
        let wait = (start - now).min(MEMORY);
        let present =
            LASTING * self.over_shapes(|shape| shape / (shape + f64::from(self.outlasted)));

        let (mut at, mut idle) = (start - wait, chance_now);
        for (slot, part) in parts(at, wait) {
            let factor = 1.0 + (present - 1.0) * self.bearing_on(at);
            let [of_idle, of_busy] = if self.was_idle {
                [factor, 1.0]
            } else {
                [1.0, factor]
            };
            let stays_idle = kept(self.coming(slot), of_idle * part);
            let stays_busy = kept(self.going(slot), of_busy * part);
            idle = idle * stays_idle + (1.0 - idle) * (1.0 - stays_busy);
            at += part;
        }
        idle
    }

    /// The chance that a machine which is idle at `start` stays so for `hours`.
    pub fn stays(&self, start: f64, hours: f64) -> f64 {
        let hazard_over = |hours| -> f64 {
            let each = parts(start, hours).map(|(slot, part)| kept(self.coming(slot), part));
            -each.product::<f64>().ln()
        };
        let mut hazard = hazard_over(hours % WEEK as f64);
        if hours >= WEEK as f64 {
            hazard += (hours / WEEK as f64).floor() * hazard_over(WEEK as f64);
        }

        let outlasted = match self.was_idle {
            true => f64::from(self.outlasted) * self.bearing_on(start),
            false => 0.0,
        };
        self.over_shapes(|shape| survival(shape, outlasted, hazard))
    }

    /// How much the present spell says of a later time, from 1 down to 0.
    fn bearing_on(&self, time: f64) -> f64 {
        (-(time - self.until as f64).max(0.0) / BEARING).exp()
    }

    /// The mean of a value over the shapes, weighted by their evidence.
    fn over_shapes(&self, value: impl Fn(f64) -> f64) -> f64 {
        let best = self.evidence.into_iter().fold(f32::MIN, f32::max);
        let weights = self
            .evidence
            .map(|evidence| (f64::from(evidence - best) * TEMPERING).exp());
        let weighted = weights
            .iter()
            .zip(SHAPES)
            .map(|(weight, shape)| weight * value(shape));
        weighted.sum::<f64>() / weights.iter().sum::<f64>()
    }

    /// The chance that a busy spell ends in an hour of the week.
    fn going(&self, slot: usize) -> f64 {
        self.goes.chance(slot, PRIOR[1], 0.0)
    }

    /// The chance that an idle spell ends in an hour of the week. An owner who is always there at
    /// this hour has seldom been seen to come in it, but will not stay away.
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
        .min(SUREST)
    }
}

/// The chance of no change in some hours, each of which has this chance of one.
fn kept(chance: f64, hours: f64) -> f64 {
    if hours == 1.0 {
        1.0 - chance
    } else {
        (1.0 - chance).powf(hours)
    }
}

/// The chance that a spell which has outlasted some hazard outlasts some more.
fn survival(shape: f64, outlasted: f64, more: f64) -> f64 {
    (1.0 + NEW_SPELL * more / (shape + outlasted)).powf(-shape)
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
