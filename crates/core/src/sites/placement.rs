//! Placing work on workstations: the signature picks the pool and the hour, and work rotates within
//! the pool.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::planning::timeline::Period;
use crate::{Instant, Span};

/// The most hours that are tried as a start.
const HOURS_TRIED: usize = 48;
/// Prospects that differ by less than this share count as alike, which leaves room for taking
/// turns.
const ALIKE: f64 = 0.05;
/// An eviction counts as about so many runs, since it also disturbs an owner and takes a slot from
/// other work.
const EVICTION_RUNS: i32 = 3;
/// Keeps the expected time of a hopeless start finite.
const LEAST_CHANCE: f64 = 0.01;

/// How a workstation is chosen. The last two are what the laboratory holds the first against.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Placement {
    #[default]
    Signature,
    Fastest,
    Random,
}

/// A start, with the chance that the owner is away from then until the job's limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Opening {
    pub start: Instant,
    pub chance: f64,
}

/// A workstation that a job fits on.
#[derive(Clone, Copy, Debug)]
pub struct Contender {
    pub pool: usize,
    /// The machine's power for the job's kind of application.
    pub power: f64,
    pub speed: f64,
    pub opening: Opening,
    /// When it last got work, as a count of all that was given out.
    pub turn: u64,
}

impl Opening {
    /// The seconds until a job of this length is expected to be done, with the cost of evictions.
    fn expected_s(self, length: Span, now: Instant) -> f64 {
        (self.start - now).secs_f64()
            + length.secs_f64() / self.chance.max(LEAST_CHANCE).powi(EVICTION_RUNS)
    }
}

/// The first of `starts`, and of the whole hours in them, that has the `needed` chance. With none
/// that has, the likeliest; with no need, the one at which the job is expected to be done soonest.
pub fn best_opening(
    starts: Period,
    length: Span,
    needed: Option<f64>,
    chance: impl Fn(Instant) -> f64,
) -> Opening {
    let opening = |start| Opening {
        start,
        chance: chance(start),
    };
    let expected_s = |opening: Opening| opening.expected_s(length, starts.start);
    let mut best = opening(starts.start);
    let hours = (1..).map(|count| starts.start.round_down(Span::HOUR) + Span::HOUR * count);
    for start in hours
        .take(HOURS_TRIED)
        .take_while(|start| *start <= starts.end)
    {
        let cannot_win = || expected_s(Opening { start, chance: 1.0 }) >= expected_s(best);
        if needed.map_or_else(cannot_win, |needed| best.chance >= needed) {
            break;
        }
        let next = opening(start);
        if if needed.is_some() {
            next.chance > best.chance
        } else {
            expected_s(next) < expected_s(best)
        } {
            best = next;
        }
    }
    best
}

impl Placement {
    /// An index into `contenders`. `draw` is any number that differs from one choice to the next.
    pub fn choose(
        self,
        contenders: &[Contender],
        length: Span,
        draw: u64,
        now: Instant,
    ) -> Option<usize> {
        let indices = 0..contenders.len();
        match self {
            Self::Signature => by_signature(contenders, length, now),
            Self::Fastest => {
                let merit = |index: &usize| (contenders[*index].speed, contenders[*index].power);
                indices.max_by(|a, b| {
                    merit(a)
                        .0
                        .total_cmp(&merit(b).0)
                        .then(merit(a).1.total_cmp(&merit(b).1))
                })
            }
            Self::Random => indices.min_by_key(|index| scrambled(scrambled(draw) ^ *index as u64)),
        }
    }
}

fn by_signature(contenders: &[Contender], length: Span, now: Instant) -> Option<usize> {
    // A machine that has nothing of what the job's profile weighs is the last resort.
    let any_suits = contenders.iter().any(|contender| contender.power > 0.0);
    let suited = || {
        contenders
            .iter()
            .enumerate()
            .filter(|(_, contender)| !any_suits || contender.power > 0.0)
    };
    let expected_s = |contender: &Contender| contender.opening.expected_s(length, now);
    let mut pools = BTreeMap::<usize, Pool>::new();
    for (_, contender) in suited() {
        let pool = pools.entry(contender.pool).or_insert(Pool {
            power: 0.0,
            promptness: 0.0,
            best_s: f64::MAX,
        });
        let power = if any_suits { contender.power } else { 1.0 };
        pool.power += power;
        pool.promptness += power / expected_s(contender).max(1e-3);
        pool.best_s = pool.best_s.min(expected_s(contender));
    }
    let best = pools
        .values()
        .map(Pool::mean_promptness)
        .fold(0.0, f64::max);
    let is_in_line = |contender: &Contender| {
        let pool = &pools[&contender.pool];
        pool.mean_promptness() * (1.0 + ALIKE) >= best
            && expected_s(contender) <= pool.best_s * (1.0 + ALIKE)
    };
    suited()
        .filter(|(_, contender)| is_in_line(contender))
        .min_by_key(|(_, contender)| contender.turn)
        .map(|(index, _)| index)
}

/// A pool's candidates together. Promptness is the inverse of the expected time, weighted by power.
struct Pool {
    power: f64,
    promptness: f64,
    best_s: f64,
}

impl Pool {
    fn mean_promptness(&self) -> f64 {
        self.promptness / self.power
    }
}

fn scrambled(number: u64) -> u64 {
    let number = (number ^ (number >> 31))
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (number ^ (number >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
