//! The chance that a job starts in time at somebody else's engine.
//!
//! The engine's plan knows of reservations and limits, but not of jobs that will overtake or end
//! early. The wait forecast knows the opposite. Logistic models weigh the two by how Feira's own
//! jobs fared at the site: one for jobs that fit the plan, and one for those that do not. They
//! start by believing the plan.

use serde::{Deserialize, Serialize};

use super::Wait;
use crate::Span;

const INPUTS: usize = 7;
/// With these, a job that fits the plan has a chance of 0.97, and one that does not has next to
/// none.
const PRIOR: [[f64; INPUTS]; 2] = [
    [-3.5, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    [3.4761, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
];
const LEARNING_RATE: f64 = 0.02;
/// Shorter spans are all alike to it.
const GRAIN: Span = Span::from_secs(300);

/// What was known of a job's start when it was sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prospect {
    /// The wait by the plan.
    pub planned_wait: Span,
    /// Were it to pass all of the queue but its first job.
    pub gap_wait: Span,
    pub forecast: Option<Wait>,
}

/// One site's model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Punctuality {
    weights: [[f64; INPUTS]; 2],
    /// The recent share of jobs that started at once when only the queue behind its first job stood
    /// in their way.
    gaps_filled: f64,
}

impl Default for Punctuality {
    fn default() -> Self {
        Self {
            weights: PRIOR,
            gaps_filled: 0.5,
        }
    }
}

impl Prospect {
    fn inputs(&self, slack: Span) -> [f64; INPUTS] {
        let margin = |wait: Span| {
            ((slack + GRAIN).secs_f64() / (wait + GRAIN).secs_f64())
                .ln()
                .clamp(-3.0, 3.0)
        };
        let forecast = self
            .forecast
            .map_or(0.5, |wait| wait.chance_within(slack))
            .clamp(0.005, 0.995);
        let length = ((slack + GRAIN).secs_f64() / 3600.0).ln() / 2.0;
        let [fits_a_gap, is_open] = [slack >= self.gap_wait, self.planned_wait == Span::ZERO]
            .map(|holds| f64::from(u8::from(holds)));
        [
            1.0,
            length,
            margin(self.planned_wait),
            margin(self.gap_wait),
            fits_a_gap,
            (forecast / (1.0 - forecast)).ln(),
            is_open,
        ]
    }
}

impl Punctuality {
    /// Whether the engine backfills as EASY does, and protects only the first job of its queue.
    pub fn fills_gaps(&self) -> bool {
        self.gaps_filled > 0.85
    }

    pub fn learn_gap(&mut self, was_filled: bool) {
        self.gaps_filled += 0.05 * (f64::from(u8::from(was_filled)) - self.gaps_filled);
    }

    /// The chance that the job starts within `slack`. It never falls as the slack grows.
    pub fn chance(&self, prospect: &Prospect, slack: Span) -> f64 {
        let (inputs, [unfit, fit]) = (prospect.inputs(slack), &self.weights);
        if slack >= prospect.planned_wait {
            logistic(fit, inputs).max(logistic(unfit, prospect.inputs(prospect.planned_wait)))
        } else {
            logistic(unfit, inputs)
        }
    }

    /// The least slack that gives this chance, if a month does.
    pub fn slack_for(&self, prospect: &Prospect, chance: f64) -> Option<Span> {
        let (mut low, mut high) = (-1, (prospect.planned_wait + Span::DAY * 30).millis());
        let suffices = |slack| self.chance(prospect, Span::from_millis(slack)) >= chance;
        while high - low > 1 {
            let middle = low.midpoint(high);
            *if suffices(middle) {
                &mut high
            } else {
                &mut low
            } = middle;
        }
        suffices(high).then(|| Span::from_millis(high))
    }

    /// Takes a job that waited this long, and then started or left. One wait answers for many
    /// slacks.
    pub fn learn(
        &mut self,
        prospect: &Prospect,
        waited: Span,
        started: bool,
        slacks: impl Iterator<Item = Span>,
    ) {
        for slack in slacks.filter(|slack| started || *slack < waited) {
            let (weights, inputs) = (
                &mut self.weights[usize::from(slack >= prospect.planned_wait)],
                prospect.inputs(slack),
            );
            let error = f64::from(u8::from(waited <= slack)) - logistic(weights, inputs);
            weights
                .iter_mut()
                .zip(inputs)
                .for_each(|(weight, input)| *weight += LEARNING_RATE * error * input);
            weights[1..6]
                .iter_mut()
                .for_each(|weight| *weight = weight.max(0.0));
        }
    }
}

fn logistic(weights: &[f64; INPUTS], inputs: [f64; INPUTS]) -> f64 {
    1.0 / (1.0
        + (-weights
            .iter()
            .zip(inputs)
            .map(|(weight, input)| weight * input)
            .sum::<f64>())
        .exp())
}
