//! One site's slots of one kind, as a sweep knows them: how fast they are, and what a lease costs
//! beside its work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::efficiency::Tally;
use crate::model::lease::Lease;
use crate::model::number::Part;
use crate::model::order::TaskResult;
use crate::{Instant, Span};

/// A lease lasts this many times its overhead, and at the sweep's end no less than this many.
const AMPLE: u32 = 50;
const LEAST: u32 = 10;
/// The shortest lease on a dedicated machine, and next that in an engine's queue.
const DEDICATED_LEASE: Span = Span::from_secs(10);
const QUEUED_LEASE: Span = Span::MINUTE;
/// Leases lengthen as a sweep ages, so that a long one has few of them and a lost one still costs
/// little.
const AGE_PER_LEASE: i64 = 20;
/// The limit of a first ladder. It grows tenfold each time that it proves too short.
const FIRST_LIMIT: Span = Span::from_secs(120);
/// So many failures in a row earn a rest, as long as others are at work.
const FAILING: u32 = 6;
const REST: Span = Span::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerGroup {
    /// Numbers searched and the seconds that took, the older counting for less.
    numbers: f64,
    seconds: f64,
    /// The start-up time of the program.
    pub(crate) startup: Span,
    /// The time from an order to its program's start, and from its end to the news of it: queue,
    /// staging and link.
    pub(crate) delay: Span,
    timeouts: u32,
    /// The longest limit that a ladder has reached.
    too_short: Span,
    /// The failures in a row.
    pub(crate) failures: u32,
    pub(crate) failed_at: Instant,
    /// Open leases.
    pub(crate) leases: u32,
    /// How many it could run side by side when it was last given one.
    pub(crate) slots: u32,
    /// Whether it is left out for its price.
    pub(crate) is_spare: bool,
    /// The group's rate when the sweep's promise was made.
    pub(crate) promised_rate: Option<f64>,
    pub machines: BTreeMap<String, Tally>,
}

impl WorkerGroup {
    /// The rate of one slot, in numbers a second.
    pub fn rate(&self) -> Option<f64> {
        (self.seconds > 0.0).then(|| self.numbers / self.seconds)
    }

    pub fn overhead(&self) -> Span {
        self.startup + self.delay
    }

    /// How long its program takes for a part.
    pub fn time_for(&self, part: Part) -> Option<Span> {
        Some(self.startup + Span::from_secs_f64(part.size().as_f64() / self.rate()?))
    }

    /// The least that one number takes, as far as is known.
    pub(crate) fn least_time(&self) -> Span {
        self.rate().map_or(self.too_short, |rate| {
            self.startup + Span::from_secs_f64(1.0 / rate)
        })
    }

    /// The work to put into its next lease, in a sweep of this age that would end in `left` if all
    /// ended together.
    pub fn lease_time(&self, is_dedicated: bool, age: Span, left: Span) -> Span {
        let usual = if is_dedicated {
            DEDICATED_LEASE
        } else {
            QUEUED_LEASE
        };
        let usual = usual
            .max(self.overhead() * AMPLE)
            .max(Span::from_millis(age.millis() / AGE_PER_LEASE));
        let last = Span::from_millis(left.millis() / 2)
            .max(self.overhead() * LEAST)
            .min(left);
        usual.min(last.max(self.overhead()))
    }

    pub fn ladder_limit(&self) -> Span {
        FIRST_LIMIT * 10_u32.pow(self.timeouts.min(6))
    }

    /// Whether it has never succeeded, for all its tries.
    pub fn is_hopeless(&self) -> bool {
        self.failures >= FAILING && self.rate().is_none()
    }

    pub fn rests(&self, now: Instant) -> bool {
        self.failures >= FAILING && now < self.failed_at + REST
    }

    pub fn is_sound(&self) -> bool {
        self.failures == 0 && self.rate().is_some() && !self.is_spare
    }

    /// Learns from the pieces of a lease that succeeded.
    pub(crate) fn learn(&mut self, lease: Lease, results: &[TaskResult], delay: Span) {
        let timed = || {
            lease
                .pieces()
                .zip(results)
                .map(|(piece, result)| (piece.size().as_f64(), result.used))
        };
        let Some((size, used)) = timed().max_by(|one, other| one.0.total_cmp(&other.0)) else {
            return;
        };
        let quickest = timed().map(|(_, used)| used).fold(used, Span::min);
        if self.rate().is_none() {
            // The quickest piece had at least one number's work in it.
            let each = (used - quickest).secs_f64() / (size - 1.0).max(1.0);
            (self.startup, self.delay) = (quickest - Span::from_secs_f64(each), delay);
        }
        self.startup = self.startup.min(quickest);
        // One outage of the broker's must not make every later lease long.
        let delay = delay.min(self.delay * 4 + Span::SECOND);
        self.delay = Span::from_millis(self.delay.millis().midpoint(delay.millis()));
        // A piece that was mostly start-up gives only a lower bound, from which the next lease
        // grows.
        let seconds = (used - self.startup)
            .secs_f64()
            .max(used.secs_f64() / 2.0)
            .max(0.001);
        let kept = 0.25_f64.powf(seconds / self.seconds);
        let kept = if size >= self.numbers * 4.0 {
            0.0
        } else {
            kept
        };
        (self.numbers, self.seconds) = (self.numbers * kept + size, self.seconds * kept + seconds);
        self.failures = 0;
    }

    /// A part was too much for its limit.
    pub(crate) fn handle_timeout(&mut self, part: Part, limit: Span) {
        match self.rate() {
            Some(rate) => {
                self.numbers =
                    self.seconds * rate.min(part.size().as_f64() / limit.secs_f64() / 2.0)
            }
            None => {
                (self.timeouts, self.too_short) = (self.timeouts + 1, self.too_short.max(limit))
            }
        }
    }

    pub(crate) fn handle_failure(&mut self, now: Instant) {
        (self.failures, self.failed_at) = (self.failures + 1, now);
    }
}
