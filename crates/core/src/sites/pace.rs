//! Why a job takes longer at one site than at another: a slower machine, inputs that must
//! travel, and an environment that must be built.

use serde::{Deserialize, Serialize};

use crate::Span;

/// A machine that is nearly as fast as the others counts as equal, since the benchmark is no finer.
const LEAST_STRETCH: f64 = 1.05;
const MOST_STRETCH: f64 = 20.0;

/// Limits and rates are stated for the grid's fast machines. This turns them into a site's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pace {
    /// How much longer the same work takes there.
    pub slower_percent: u32,
    pub staging: Span,
    /// The time that is allowed for the job's setup, on the site's own machines.
    pub setup: Span,
}

impl Pace {
    pub(crate) fn slower_percent(speed: f64, reference: f64) -> u32 {
        let stretch = (reference / speed).min(MOST_STRETCH);
        if stretch >= LEAST_STRETCH {
            ((stretch - 1.0) * 100.0 - 1e-6).ceil() as u32
        } else {
            0
        }
    }

    /// The time that the site needs for what a fast machine does in `time`.
    pub fn stretch(self, time: Span) -> Span {
        time + Span::from_millis(time.millis().saturating_mul(self.slower_percent.into()) / 100)
    }

    /// How long work of this time limit can take there, from its order to its end.
    pub fn length(self, limit: Span) -> Span {
        self.staging + self.setup + self.stretch(limit)
    }

    /// The most that is paid for, of the time that a setup takes.
    pub(crate) fn paid_setup(self) -> Span {
        self.shrink(self.setup)
    }

    /// The inverse of `stretch`: what is paid for, of the time that was used there.
    pub fn shrink(self, time: Span) -> Span {
        Span::from_millis(
            (i128::from(time.millis()) * 100 / (100 + i128::from(self.slower_percent))) as i64,
        )
    }
}
