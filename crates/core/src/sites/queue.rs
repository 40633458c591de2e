//! The jobs that wait at the broker for one site, in the order in which they are served.

use std::collections::BTreeMap;

use crate::JobId;

/// The jobs that a site could run, and that no attempt holds in full.
#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// Each job, with the CPU-seconds that it is expected to ask of this site.
    jobs: BTreeMap<Rank, u64>,
    cpu_seconds: u128,
}

/// A job's place in every queue. The lowest goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    /// How far the job's bid is below the highest possible. A promise counts as that.
    pub outbid_by: u64,
    pub turn: u64,
    pub job: JobId,
}

impl Rank {
    /// The place just behind this one.
    pub fn next(self) -> Self {
        Self {
            job: JobId(self.job.0 + 1),
            ..self
        }
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn holds(&self, rank: Rank) -> bool {
        self.jobs.contains_key(&rank)
    }

    pub fn in_turn(&self) -> impl Iterator<Item = Rank> {
        self.jobs.keys().copied()
    }

    /// The first job at this rank or behind it.
    pub fn first_from(&self, rank: Rank) -> Option<Rank> {
        self.jobs.range(rank..).next().map(|(rank, _)| *rank)
    }

    /// How many jobs are ahead of a rank, counted up to `most`.
    pub fn count_before(&self, rank: Rank, most: usize) -> usize {
        self.jobs.range(..rank).take(most).count()
    }

    pub(super) fn cpu_seconds(&self) -> u128 {
        self.cpu_seconds
    }

    pub(super) fn insert(&mut self, rank: Rank, cpu_seconds: u64) {
        self.remove(rank);
        self.jobs.insert(rank, cpu_seconds);
        self.cpu_seconds += u128::from(cpu_seconds);
    }

    pub(super) fn remove(&mut self, rank: Rank) {
        self.cpu_seconds -= u128::from(self.jobs.remove(&rank).unwrap_or(0));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank(outbid_by: u64, turn: u64, job: u64) -> Rank {
        Rank {
            outbid_by,
            turn,
            job: JobId(job),
        }
    }

    #[test]
    fn higher_bid_goes_before_an_earlier_turn() {
        let mut queue = Queue::default();
        for rank in [rank(5, 1, 1), rank(5, 2, 2), rank(0, 3, 3)] {
            queue.insert(rank, 0);
        }

        assert_eq!(
            Vec::from_iter(queue.in_turn().map(|rank| rank.job.0)),
            [3, 1, 2]
        );
        assert_eq!(queue.first_from(rank(0, 3, 3).next()), Some(rank(5, 1, 1)));
    }

    #[test]
    fn job_that_is_queued_again_counts_once_in_the_backlog() {
        let mut queue = Queue::default();
        queue.insert(rank(0, 1, 1), 100);
        queue.insert(rank(0, 1, 1), 40);
        assert_eq!(queue.cpu_seconds(), 40);

        queue.remove(rank(0, 1, 1));
        queue.remove(rank(0, 1, 1));
        assert_eq!(queue.cpu_seconds(), 0);
    }
}
