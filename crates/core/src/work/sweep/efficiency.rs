//! Where the time of a sweep's slots has gone, and what would help.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::number::Number;
use crate::{Instant, Span};

/// A loss of less than this share is not worth a remedy.
const NOTABLE: f64 = 0.05;

/// What one machine's slots of one kind have done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// The number of leases that counted.
    pub leases: u64,
    pub numbers: Number,
    pub times: Times,
    first_at: Option<Instant>,
    last_at: Instant,
}

/// The time of some slots, added up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Times {
    /// Searching parts that counted.
    #[serde(rename = "useful_s")]
    pub useful: Span,
    #[serde(rename = "startup_s")]
    pub startup: Span,
    /// The time spent in an engine's queue, and for orders and reports to travel.
    #[serde(rename = "waiting_s")]
    pub waiting: Span,
    #[serde(rename = "staging_s")]
    pub staging: Span,
    /// The time spent on leases that failed, were lost, or lost a race to their copy.
    #[serde(rename = "repeated_s")]
    pub repeated: Span,
    /// The time from their last lease to the sweep's end.
    #[serde(rename = "idle_s")]
    pub idle: Span,
}

/// What holds a sweep back most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Bottleneck {
    /// Nothing but the work itself.
    Computing,
    Startup,
    Waiting,
    Staging,
    Repeated,
    Idle,
}

/// The verdict on some machines.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Efficiency {
    /// What they searched, of what they could have at their speeds.
    pub share: f64,
    pub bottleneck: Bottleneck,
    /// The share that it takes, and the index among the machines of the one that loses most to it.
    pub lost: f64,
    pub worst: usize,
}

impl Tally {
    /// The rate of one slot, in numbers a second.
    pub fn rate(&self) -> Option<f64> {
        (self.leases > 0).then(|| self.numbers.as_f64() / self.times.useful.secs_f64().max(0.001))
    }

    /// The machine's times in a sweep that has ended, or has not.
    pub fn times_until(&self, end: Option<Instant>) -> Times {
        let (Some(first_at), Some(end)) = (self.first_at, end) else {
            return self.times;
        };
        let slots = self.times.total().secs_f64() / (self.last_at - first_at).secs_f64().max(0.001);
        Times {
            idle: Span::from_secs_f64((end - self.last_at).secs_f64() * slots),
            ..self.times
        }
    }

    /// Adds a lease that held a slot from `from` until `now`.
    pub(crate) fn add(&mut self, more: Times, from: Instant, now: Instant) {
        let times = &mut self.times;
        times.useful += more.useful;
        times.startup += more.startup;
        times.waiting += more.waiting;
        times.staging += more.staging;
        times.repeated += more.repeated;
        (self.first_at, self.last_at) = (Some(self.first_at.unwrap_or(from).min(from)), now);
    }
}

impl Times {
    pub fn total(self) -> Span {
        self.losses()
            .iter()
            .fold(self.useful, |total, (_, time)| total + *time)
    }

    fn losses(self) -> [(Bottleneck, Span); 5] {
        [
            (Bottleneck::Startup, self.startup),
            (Bottleneck::Waiting, self.waiting),
            (Bottleneck::Staging, self.staging),
            (Bottleneck::Repeated, self.repeated),
            (Bottleneck::Idle, self.idle),
        ]
    }
}

impl Efficiency {
    /// Each machine's time weighs by its rate. One that has none counts as the slowest.
    pub fn of(machines: &[(Option<f64>, Times)]) -> Option<Self> {
        let slowest = machines
            .iter()
            .filter_map(|(rate, _)| *rate)
            .reduce(f64::min)?;
        let weighed = |time: &dyn Fn(Times) -> Span| {
            Vec::from_iter(
                machines
                    .iter()
                    .map(|(rate, times)| rate.unwrap_or(slowest) * time(*times).secs_f64()),
            )
        };
        let all = weighed(&Times::total)
            .iter()
            .sum::<f64>()
            .max(f64::MIN_POSITIVE);
        let share = weighed(&|times| times.useful).iter().sum::<f64>() / all;
        let causes =
            Times::default()
                .losses()
                .into_iter()
                .enumerate()
                .map(|(cause, (bottleneck, _))| {
                    let losses = weighed(&|times| times.losses()[cause].1);
                    let worst = (0..losses.len())
                        .max_by(|one, other| losses[*one].total_cmp(&losses[*other]));
                    Self {
                        share,
                        bottleneck,
                        lost: losses.iter().sum::<f64>() / all,
                        worst: worst.unwrap_or(0),
                    }
                });
        let greatest = causes.max_by(|one, other| one.lost.total_cmp(&other.lost))?;
        let computing = Self {
            bottleneck: Bottleneck::Computing,
            lost: share,
            ..greatest
        };
        Some(if greatest.lost < NOTABLE {
            computing
        } else {
            greatest
        })
    }
}
