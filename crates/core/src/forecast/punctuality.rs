//! The chance that a job starts in time at somebody else's engine.
//!
//! The engine's plan knows of reservations and limits, but not of jobs that will overtake or end early. The
//! wait forecast knows the opposite. A logistic model weighs the two by how Feira's own jobs fared at the site.
//! It starts by believing the plan.

use serde::{Deserialize, Serialize};

use super::Wait;
use crate::Span;

const INPUTS: usize = 5;
/// With these, a job that fits the plan has a chance of 0.97, and one that does not has next to none.
const PRIOR: [f64; INPUTS] = [-3.5, 6.9761, 0.0, 0.0, 0.0];
const LEARNING_RATE: f64 = 0.02;
/// Shorter spans are all alike to it.
const GRAIN: Span = Span::from_secs(300);

/// What was known of a job's start when it was sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Prospect {
    /// By the plan.
    pub planned_wait: Span,
    pub forecast: Option<Wait>,
}

/// One site's model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Punctuality {
    weights: [f64; INPUTS],
}

impl Default for Punctuality {
    fn default() -> Self {
        Self { weights: PRIOR }
    }
}

impl Prospect {
    fn inputs(&self, slack: Span) -> [f64; INPUTS] {
        let margin =
            ((slack + GRAIN).secs_f64() / (self.planned_wait + GRAIN).secs_f64()).ln().clamp(-3.0, 3.0);
        let forecast = self.forecast.map_or(0.5, |wait| wait.chance_within(slack)).clamp(0.005, 0.995);
        let [fits, is_open] = [slack >= self.planned_wait, self.planned_wait == Span::ZERO]
            .map(|holds| f64::from(u8::from(holds)));
        [1.0, fits, margin, (forecast / (1.0 - forecast)).ln(), is_open]
    }
}

impl Punctuality {
    /// That the job starts within `slack`. It never falls as the slack grows.
    pub fn chance(&self, prospect: &Prospect, slack: Span) -> f64 {
        let odds: f64 =
            self.weights.iter().zip(prospect.inputs(slack)).map(|(weight, input)| weight * input).sum();
        1.0 / (1.0 + (-odds).exp())
    }

    /// The least slack that gives this chance, if a month does.
    pub fn slack_for(&self, prospect: &Prospect, chance: f64) -> Option<Span> {
        let (mut low, mut high) = (-1, (prospect.planned_wait + Span::DAY * 30).millis());
        let suffices = |slack| self.chance(prospect, Span::from_millis(slack)) >= chance;
        while high - low > 1 {
            let middle = low.midpoint(high);
            *if suffices(middle) { &mut high } else { &mut low } = middle;
        }
        suffices(high).then(|| Span::from_millis(high))
    }

    /// Takes a job that waited this long, and then started or left. One wait answers for many slacks.
    pub fn learn(
        &mut self,
        prospect: &Prospect,
        waited: Span,
        started: bool,
        slacks: impl Iterator<Item = Span>,
    ) {
        for slack in slacks.filter(|slack| started || *slack < waited) {
            let error = f64::from(u8::from(waited <= slack)) - self.chance(prospect, slack);
            self.weights
                .iter_mut()
                .zip(prospect.inputs(slack))
                .for_each(|(weight, input)| *weight += LEARNING_RATE * error * input);
            self.weights[1..4].iter_mut().for_each(|weight| *weight = weight.max(0.0));
        }
    }
}
