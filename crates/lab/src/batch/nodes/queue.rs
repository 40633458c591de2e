//! The queue of a site of nodes, whose front is read in order at a cost that does not grow with
//! its depth.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::batch::interface::Job;
use crate::batch::rule::{Order, Usage};
use crate::site::layout::Footprint;

/// A job in the queue.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Queued {
    pub job: Job,
    pub footprint: Footprint,
    /// An index into the layout's partitions.
    pub partition: usize,
}

pub(super) struct Queue {
    order: Order,
    pub usage: Usage,
    /// Lines of jobs, each by serial. The order never changes within a line. No line is empty.
    lines: BTreeMap<u32, BTreeMap<u32, Queued>>,
}

impl Queue {
    pub fn new(order: Order) -> Self {
        Self {
            order,
            usage: Usage::default(),
            lines: BTreeMap::new(),
        }
    }

    pub fn push(&mut self, queued: Queued) {
        let line = self.lines.entry(self.line_of(&queued.job)).or_default();
        line.insert(queued.job.serial, queued);
    }

    pub fn get(&self, job: &Job) -> Option<&Queued> {
        self.lines.get(&self.line_of(job))?.get(&job.serial)
    }

    pub fn remove(&mut self, job: &Job) {
        let key = self.line_of(job);
        if let Some(line) = self.lines.get_mut(&key) {
            line.remove(&job.serial);
            if line.is_empty() {
                self.lines.remove(&key);
            }
        }
    }

    /// The jobs in the order in which they are served.
    pub fn in_order(&self, now_s: i64) -> impl Iterator<Item = &Queued> {
        let rank = move |queued: &Queued| Reverse(self.order.rank(&queued.job, &self.usage, now_s));
        let mut lines = Vec::from_iter(self.lines.values().map(|line| line.values().peekable()));
        let heads = lines.iter_mut().enumerate();
        let mut heads = BinaryHeap::from_iter(
            heads.filter_map(|(index, line)| Some((rank(line.peek()?), index))),
        );

        std::iter::from_fn(move || {
            let (_, index) = heads.pop()?;
            let next = lines[index].next();
            heads.extend(lines[index].peek().map(|behind| (rank(behind), index)));
            next
        })
    }

    fn line_of(&self, job: &Job) -> u32 {
        match self.order {
            Order::Arrival => 0,
            Order::Shortest | Order::MostSlowed => job.estimate_s,
            Order::LeastUsage => job.user,
        }
    }
}
