//! The plan of one round of backfilling. As in Slurm, a running job holds only its share of a
//! node, but a job that is planned for later keeps all others off the whole of its nodes.

use std::borrow::Cow;

use feira_core::model::schedule::Share;
use fixedbitset::FixedBitSet;

use super::pool::Pool;
use super::queue::Queued;
use crate::site::Layout;
use crate::site::layout::Footprint;

pub(super) struct Plan<'a> {
    layout: &'a Layout,
    now_s: i64,
    pool: Pool,
    /// The running jobs' shares, in the order of their expected ends.
    ends: Vec<(i64, Cow<'a, [Share]>)>,
    /// From each instant on, the nodes for which no job is planned. The first is the present.
    slices: Vec<(i64, FixedBitSet)>,
    /// The most CPUs of one node.
    widest: u32,
}

impl<'a> Plan<'a> {
    pub fn new(
        layout: &'a Layout,
        pool: Pool,
        running: impl Iterator<Item = (i64, &'a [Share])>,
        now_s: i64,
    ) -> Self {
        let mut ends =
            Vec::from_iter(running.map(|(end_s, shares)| (end_s, Cow::Borrowed(shares))));
        ends.sort_by_key(|(end_s, _)| *end_s);
        let mut all = FixedBitSet::with_capacity(layout.nodes.len());
        all.insert_range(..);
        let widest = layout.kinds.iter().map(|kind| kind.cpus).max().unwrap_or(1);
        Self {
            layout,
            now_s,
            pool,
            ends,
            slices: vec![(now_s, all)],
            widest,
        }
    }

    pub fn can_start(&self, queued: &Queued) -> bool {
        self.nodes_for(queued, self.now_s, &self.pool).is_ok()
    }

    /// Gives a job its first start, with its shares.
    pub fn add(&mut self, queued: &Queued) -> (i64, Vec<Share>) {
        let (mut pool, mut ends) = (Cow::Borrowed(&self.pool), self.ends.iter().peekable());
        let mut start_s = self.now_s;
        let shares = loop {
            match self.nodes_for(queued, start_s, &pool) {
                Ok(nodes) => break pool.choose(queued.footprint, &nodes),
                Err(Some(free_from_s)) => start_s = free_from_s,
                Err(None) => {
                    let next_end = ends.peek().map(|(end_s, _)| *end_s);
                    let next_slice = self
                        .slices
                        .get(self.slice_at(start_s) + 1)
                        .map(|(from_s, _)| *from_s);
                    let next = next_end.into_iter().chain(next_slice).min();
                    start_s = next
                        .expect("a job in the queue fits its idle partition")
                        .max(start_s + 1);
                }
            }
            while let Some((_, shares)) = ends.next_if(|(end_s, _)| *end_s <= start_s) {
                pool.to_mut().give_back(shares);
            }
        };

        let end_s = start_s + i64::from(queued.job.estimate_s);
        if start_s == self.now_s {
            self.pool.take(&shares);
            let place = self.ends.partition_point(|(other_s, _)| *other_s <= end_s);
            self.ends.insert(place, (end_s, Cow::Owned(shares.clone())));
        } else {
            let [first, end] = [start_s, end_s].map(|time_s| self.split(time_s));
            for (_, nodes) in &mut self.slices[first..end] {
                shares
                    .iter()
                    .for_each(|share| nodes.remove(share.machine as usize));
            }
        }
        (start_s, shares)
    }

    /// The nodes among which a job can start at a time, at which `pool` is free. If it cannot, and
    /// planned jobs alone are in its way, the error is the first time at which those may not be.
    fn nodes_for(
        &self,
        queued: &Queued,
        start_s: i64,
        pool: &Pool,
    ) -> Result<FixedBitSet, Option<i64>> {
        if pool.cpus < queued.job.cpus {
            return Err(None);
        }
        let fewest = match queued.footprint {
            Footprint::Spread { cpus, .. } => cpus.div_ceil(self.widest),
            Footprint::Nodes { count, .. } => count,
        };

        // Looked at from the job's end backwards, a slice that is in the way is so for every start
        // before it ends.
        let mut nodes = self.layout.partitions[queued.partition].nodes.clone();
        let last = self.slice_at(start_s + i64::from(queued.job.estimate_s) - 1);
        for index in (self.slice_at(start_s)..=last).rev() {
            nodes.intersect_with(&self.slices[index].1);
            if nodes.count_ones(..) < fewest as usize {
                return Err(self.slices.get(index + 1).map(|(from_s, _)| *from_s));
            }
        }
        nodes.intersect_with(&pool.with_room);
        if pool.holds(queued.footprint, &nodes) {
            Ok(nodes)
        } else {
            Err(None)
        }
    }

    fn slice_at(&self, time_s: i64) -> usize {
        self.slices.partition_point(|(from_s, _)| *from_s <= time_s) - 1
    }

    /// Makes a slice begin at a time, and returns its index.
    fn split(&mut self, time_s: i64) -> usize {
        let index = self.slice_at(time_s);
        if self.slices[index].0 == time_s {
            return index;
        }
        self.slices
            .insert(index + 1, (time_s, self.slices[index].1.clone()));
        index + 1
    }
}
