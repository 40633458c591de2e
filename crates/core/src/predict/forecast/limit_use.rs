//! The share of their limits that jobs use, which tells how much work a queue holds. For a sum over
//! many jobs it does as well as the run-time model, at a small part of its cost.

use super::Sketch;
use super::recent::Recent;
use crate::Span;

/// The share before any job has ended.
const PRIOR: f64 = 0.4;
/// How far one job moves the mean of its user's with that limit, of its user's, and of all.
const RATES: [f64; 3] = [0.25, 0.2, 0.002];

#[derive(Clone, Debug, Default)]
pub struct LimitUse([Recent<Option<f64>, 4096>; 3]);

impl LimitUse {
    pub fn expected(&self, sketch: &Sketch) -> Span {
        let mut means = self.0.iter().zip(keys(sketch));
        let share = means.find_map(|(means, key)| *means.get(key)?);
        Span::from_secs_f64(limit(sketch).secs_f64() * share.unwrap_or(PRIOR))
    }

    pub fn learn(&mut self, sketch: &Sketch, runtime: Span) {
        let share = (runtime.secs_f64() / limit(sketch).secs_f64()).clamp(0.0, 1.0);
        for ((means, key), rate) in self.0.iter_mut().zip(keys(sketch)).zip(RATES) {
            let mean = means.touch(key).get_or_insert(share);
            *mean += rate * (share - *mean);
        }
    }
}

/// A job with no limit is held against a day.
fn limit(sketch: &Sketch) -> Span {
    sketch.limit.unwrap_or(Span::DAY).max(Span::SECOND)
}

fn keys(sketch: &Sketch) -> [u64; 3] {
    [
        sketch.user ^ super::hash(limit(sketch).millis().to_le_bytes()),
        sketch.user,
        0,
    ]
}
