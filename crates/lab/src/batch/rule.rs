//! The built-in policies: an order of the queue, and a way for jobs to pass those ahead of them.

use std::collections::BTreeMap;

use super::interface::Job;

/// Slurm's `PriorityDecayHalfLife`.
const HALF_LIFE_S: f64 = 7.0 * 86_400.0;

pub const POLICIES: [(&str, Rule); 7] = [
    ("fcfs", Rule::new(Order::Arrival, Backfill::None)),
    ("easy", Rule::new(Order::Arrival, Backfill::Easy)),
    (
        "conservative",
        Rule::new(Order::Arrival, Backfill::Conservative),
    ),
    ("sjf", Rule::new(Order::Shortest, Backfill::None)),
    (
        "easy-sjbf",
        Rule::new(Order::Arrival, Backfill::ShortestFirst),
    ),
    (
        "easy-lxf",
        Rule::new(Order::MostSlowed, Backfill::ShortestFirst),
    ),
    ("fairshare", Rule::new(Order::LeastUsage, Backfill::Easy)),
];

/// One built-in policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub(super) order: Order,
    pub(super) backfill: Backfill,
}

/// The order in which a queue is served. Ties go by arrival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    Arrival,
    Shortest,
    /// Largest expansion factor: the wait so far, over the estimate.
    MostSlowed,
    LeastUsage,
}

/// Which jobs may pass one that must wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backfill {
    None,
    /// Those that do not delay the first, in the queue's order.
    Easy,
    /// The same, tried by their estimates.
    ShortestFirst,
    /// Those that delay no job ahead of them.
    Conservative,
}

/// Each user's CPU-seconds, as the logarithm of what they are worth at time 0, which keeps their
/// order for ever.
#[derive(Default)]
pub(super) struct Usage(BTreeMap<u32, f64>);

/// A job's place in a queue. The least goes first.
pub(super) type Rank = (u64, u32);

impl Rule {
    const fn new(order: Order, backfill: Backfill) -> Self {
        Self { order, backfill }
    }
}

impl Order {
    pub fn rank(self, job: &Job, usage: &Usage, now_s: i64) -> Rank {
        // No number here is negative, so their bits are in their order.
        let key = match self {
            Self::Arrival => 0,
            Self::Shortest => job.estimate_s.into(),
            Self::MostSlowed => {
                (f64::from(job.estimate_s.max(10)) / (now_s - job.submit_s + 1) as f64).to_bits()
            }
            Self::LeastUsage => usage.0.get(&job.user).map_or(0, |used| used.to_bits()),
        };
        (key, job.serial)
    }
}

impl Usage {
    pub fn charge(&mut self, user: u32, cpus: u32, seconds: i64, now_s: i64) {
        let new = (f64::from(cpus) * seconds.max(1) as f64).log2() + now_s as f64 / HALF_LIFE_S;
        let old = self.0.entry(user).or_insert(f64::NEG_INFINITY);
        *old = new.max(*old) + (1.0 + (-(new - *old).abs()).exp2()).log2();
    }
}
