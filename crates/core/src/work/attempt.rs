//! An attempt as the broker holds it: one try of some of a job's tasks at one site.

use serde::{Deserialize, Serialize};

use crate::model::lease::Lease;
use crate::model::monitor::Usage;
use crate::model::number::Part;
use crate::model::order::{Allocation, Ending, Outcome, Place, TaskResult};
use crate::model::tasks::TaskRange;
use crate::planning::fit::Size;
use crate::planning::plan::Slot;
use crate::sites::pace::Pace;
use crate::{AttemptId, Credits, Instant, JobId, SiteName, Span};

/// The terms of one try, and what its site has reported.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub id: AttemptId,
    pub job: JobId,
    pub site: SiteName,
    pub partition: String,
    pub place: Place,
    pub tasks: TaskRange,
    #[serde(default)]
    pub lease: Option<Lease>,
    /// For all of its tasks together, on a fast machine.
    pub limit: Span,
    #[serde(default)]
    pub pace: Pace,
    /// What an hour of it costs, on a fast machine.
    pub rate: Credits,
    /// What `rate` pays for. Absent in a store from before engines' allocations were read back.
    #[serde(default)]
    pub priced: Option<Size>,
    /// What the site's plan counts for it, unless the engine's schedule lists it.
    pub slot: Slot,
    /// Absent while it is only booked.
    pub ordered_at: Option<Instant>,
    pub cancelling: bool,
    /// Its site has been told to give it back unless it has started.
    pub recalled: bool,
    /// What it counts for against its site's bounds.
    pub cpus: u64,
    pub is_lent: bool,
    #[serde(rename = "news")]
    pub reported: AttemptReport,
}

/// What a site has reported of an attempt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AttemptReport {
    pub engine_id: Option<String>,
    pub waiting_for: Option<String>,
    pub planned_start: Option<Instant>,
    pub started_at: Option<Instant>,
    /// The engine has put it back in its queue after it started.
    pub is_requeued: bool,
    pub given: Option<Allocation>,
    /// When the site last reported it as open. It cannot later claim to have ended sooner.
    pub open_at: Instant,
    /// How many of its tasks have ended.
    pub results: u32,
    /// How many of those succeeded, and how many failed within their limit.
    pub successes: u32,
    pub failures: u32,
    pub used: Span,
    pub staging: Span,
    /// Of a lease: the results of its pieces, and whether its output is the sweep's.
    pub pieces: Vec<TaskResult>,
    pub counts: bool,
    pub usage: Option<Usage>,
    pub ending: Option<Ending>,
}

/// How far an attempt has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// The broker keeps its slot, and has not told the site.
    Booked,
    Ordered,
    Queued,
    Running,
    Ended(Outcome),
}

impl Attempt {
    pub fn phase(&self) -> Phase {
        match &self.reported {
            AttemptReport {
                ending: Some(ending),
                ..
            } => Phase::Ended(ending.outcome),
            AttemptReport {
                started_at: Some(_),
                ..
            } => Phase::Running,
            AttemptReport {
                engine_id: Some(_), ..
            } => Phase::Queued,
            _ if self.ordered_at.is_some() => Phase::Ordered,
            _ => Phase::Booked,
        }
    }

    /// The longest that it takes at its site from now on, if it has not started.
    pub fn length(&self, now: Instant) -> Span {
        self.pace.stretch(self.limit) + self.pace_left(now).staging
    }

    /// Its pace, less the staging that has had its time.
    pub(crate) fn pace_left(&self, now: Instant) -> Pace {
        Pace {
            staging: self.pace.staging - (now - self.ordered_at.unwrap_or(now)),
            ..self.pace
        }
    }

    /// When it reaches its limit, if it has started.
    pub fn due_at(&self) -> Option<Instant> {
        let paused = self
            .reported
            .usage
            .as_ref()
            .map_or(Span::ZERO, |usage| usage.paused);
        Some(self.reported.started_at? + self.pace.stretch(self.limit) + paused)
    }

    /// What a lease has added to its sweep's coverage.
    pub fn covered(&self) -> Option<Part> {
        let lease = self
            .lease
            .filter(|_| self.reported.counts && self.phase() == Phase::Ended(Outcome::Finished))?;
        Some(Part {
            end: lease.pieces().take(self.reported.pieces.len()).last()?.end,
            ..lease.part
        })
    }

    /// The limit of each of its tasks, given the job's. The engine may have changed that of a task alone.
    pub fn task_limit(&self, jobs_limit: Span) -> Span {
        let is_read_back = self.tasks.count == 1
            && self
                .reported
                .given
                .as_ref()
                .is_some_and(|given| given.limit.is_some());
        if is_read_back || self.lease.is_some() {
            self.limit
        } else {
            jobs_limit
        }
    }

    /// Whether it computes now, as far as its site has said.
    pub fn is_running(&self) -> bool {
        self.phase() == Phase::Running && !self.reported.is_requeued
    }

    /// The tasks that have no result.
    pub fn unfinished(&self) -> TaskRange {
        self.tasks.after(self.reported.results)
    }
}

impl Phase {
    /// As JSON spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Booked => "booked",
            Self::Ordered => "ordered",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Ended(Outcome::Finished) => "finished",
            Self::Ended(Outcome::Cancelled) => "cancelled",
            Self::Ended(Outcome::TimedOut) => "timed_out",
            Self::Ended(Outcome::Failed) => "failed",
            Self::Ended(Outcome::Refused) => "refused",
            Self::Ended(Outcome::Lost) => "lost",
            Self::Ended(Outcome::Evicted) => "evicted",
            Self::Ended(Outcome::Moved) => "moved",
        }
    }
}
