//! What is known of a site that is one workstation: its speed, and when its owner will be away.

use crate::planning::timeline::Period;
use crate::sites::placement::{Opening, best_opening};
use crate::sites::site::Site;
use crate::{Instant, Span};

/// How long a job with no promise may wait for a better hour.
pub(crate) const HORIZON: Span = Span::DAY;

impl Site {
    /// The chance that its owner stays away throughout a period.
    pub(crate) fn idle_chance(&self, period: Period, now: Instant) -> f64 {
        self.only_machine().map_or(0.0, |machine| {
            let is_idle = machine.latest.reading.owner.is_none();
            machine
                .signature
                .idle_chance(period.start, period.end - period.start, now, is_idle)
        })
    }

    /// The best of `starts` for a job of this length, which may need a chance of being left alone.
    pub(crate) fn opening(
        &self,
        starts: Period,
        length: Span,
        needed: Option<f64>,
        now: Instant,
    ) -> Opening {
        best_opening(starts, length, needed, |start| {
            self.idle_chance(
                Period {
                    start,
                    end: start + length,
                },
                now,
            )
        })
    }

    pub(crate) fn speed(&self) -> Option<f64> {
        self.only_machine()?.latest.speed
    }
}
