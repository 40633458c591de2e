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

/// Some of a job's tasks, as ascending ranges that do not touch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TaskSet(Vec<TaskRange>);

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
            && self
                .ranges
                .iter()
                .all(|range| range.count > 0 && range.step > 0)
            && self
                .ranges
                .windows(2)
                .all(|pair| pair[0].index(pair[0].count - 1) < pair[1].first.into())
    }
}

impl TaskRange {
    /// What is left after the first `count` tasks.
    pub fn after(self, count: u32) -> Self {
        let count = count.min(self.count);
        Self {
            first: self.first + count,
            count: self.count - count,
        }
    }
}

impl TaskSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|range| range.count).sum()
    }

    /// Adds tasks that the set does not hold.
    pub fn put(&mut self, tasks: TaskRange) {
        if tasks.count > 0 {
            self.0.insert(
                self.0.partition_point(|range| range.first < tasks.first),
                tasks,
            );
            self.0.dedup_by(|next, range| {
                let touches = range.first + range.count == next.first;
                range.count += if touches { next.count } else { 0 };
                touches
            });
        }
    }

    /// Removes the first tasks, as many as are consecutive, up to `most`.
    pub fn take(&mut self, most: u32) -> Option<TaskRange> {
        let range = self.0.first_mut()?;
        let taken = TaskRange {
            first: range.first,
            count: range.count.min(most),
        };
        *range = range.after(most);
        if range.count == 0 {
            self.0.remove(0);
        }
        Some(taken)
    }
}
