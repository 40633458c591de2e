//! The tasks of an array. A plain job is an array of one task that has no index.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The indices of an array, in the order in which they run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Array {
    /// Ascending and without overlap.
    pub ranges: Vec<IndexRange>,
    /// The most tasks that may run at one time.
    #[serde(default)]
    pub at_once: Option<u32>,
}

/// `count` indices: `first`, `first + step`, and so on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct IndexRange {
    pub first: u32,
    pub step: u32,
    pub count: u32,
}

/// Consecutive tasks of a job, by their place in it and not by their index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct TaskRange {
    pub first: u32,
    pub count: u32,
}

impl IndexRange {
    fn index(self, place: u32) -> u64 {
        u64::from(self.first) + u64::from(self.step) * u64::from(place)
    }
}

impl Array {
    pub fn count(&self) -> u64 {
        self.ranges.iter().map(|range| u64::from(range.count)).sum()
    }

    /// The index of the task at `place`, counted from 0.
    pub fn index(&self, mut place: u32) -> Option<u64> {
        for range in &self.ranges {
            if place < range.count {
                return Some(range.index(place));
            }
            place -= range.count;
        }
        None
    }

    /// Whether there are tasks, each index is there once, and some task may run.
    pub fn is_well_formed(&self) -> bool {
        !self.ranges.is_empty()
            && self.at_once != Some(0)
            && self.ranges.iter().all(|range| range.count > 0 && range.step > 0)
            && self.ranges.windows(2).all(|pair| pair[0].index(pair[0].count - 1) < pair[1].first.into())
    }
}

impl TaskRange {
    /// What is left after the first `count` tasks.
    pub fn after(self, count: u32) -> Self {
        let count = count.min(self.count);
        Self { first: self.first + count, count: self.count - count }
    }
}
