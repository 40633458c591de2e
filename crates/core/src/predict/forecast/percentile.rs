//! The plain bound on a wait: the 95th percentile of the last ones.

use std::collections::VecDeque;

use crate::Span;

/// How many waits it looks back on.
const KEPT: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct LastWaits {
    by_age: VecDeque<Span>,
    sorted: Vec<Span>,
}

impl LastWaits {
    pub fn add(&mut self, wait: Span) {
        if self.by_age.len() == KEPT
            && let Some(oldest) = self.by_age.pop_front()
        {
            self.sorted
                .remove(self.sorted.partition_point(|other| *other < oldest));
        }
        self.by_age.push_back(wait);
        self.sorted
            .insert(self.sorted.partition_point(|other| *other < wait), wait);
    }

    pub fn bound(&self) -> Span {
        let rank = (self.sorted.len() * 95).div_ceil(100).saturating_sub(1);
        self.sorted.get(rank).copied().unwrap_or_default()
    }
}

/// The loss by which a 95% bound is judged. It is least for the true percentile.
pub fn pinball_loss(bound: f64, wait: f64) -> f64 {
    (0.95 * (wait - bound)).max(0.05 * (bound - wait))
}
