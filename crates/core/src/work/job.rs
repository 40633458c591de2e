//! A job as the broker holds it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::order::{Allocation, TaskResult};
use crate::model::request::Request;
use crate::model::tasks::{TaskRange, TaskSet};
use crate::work::sweep::Sweep;
use crate::{Account, AttemptId, Credits, Instant, JobId, SiteName, Span};

/// How many of an array's failed tasks are named.
const FAILED_TASKS_NAMED: usize = 100;

/// What a user submitted, and what has become of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub id: JobId,
    pub user: Account,
    pub payer: Account,
    pub request: Request,
    pub submitted_at: Instant,
    pub promise: Option<Promise>,
    /// What was held for it.
    pub max_cost: Credits,
    /// The price that holds at the site whose offer was taken.
    pub quoted: Option<Quoted>,
    /// The most that an hour of one task may cost at any other site, so that the hold covers every task.
    pub max_rate: Credits,
    /// In an auction, for a CPU-hour.
    pub bid: Credits,
    /// The start of the cheaper window that it waits for.
    pub not_before: Option<Instant>,
    /// The offer that was taken, until an attempt there comes to nothing.
    pub target: Option<Target>,
    /// The same for jobs that run the same thing.
    #[serde(default)]
    pub kind: Option<u64>,
    #[serde(rename = "course")]
    pub progress: JobProgress,
}

/// The part of a job that changes as it runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobProgress {
    /// The tasks that no attempt holds and that have not ended.
    pub todo: TaskSet,
    /// A sweep is one task, which stays in `todo` until no more leases are to be given.
    pub sweep: Option<Box<Sweep>>,
    /// The attempts of this job that have not ended.
    pub attempts: BTreeSet<AttemptId>,
    /// The jobs that must still complete before it starts.
    pub awaits: BTreeSet<JobId>,
    /// Its place in the sites' queues: the lowest goes first.
    pub turn: u64,
    /// Of ended tasks only.
    pub counts: TaskCounts,
    pub exit_code: Option<u8>,
    pub failed_tasks: Vec<u64>,
    pub used: Span,
    pub cost: Credits,
    /// Earned under a promise, and paid if that is kept.
    pub owed: BTreeMap<SiteName, Credits>,
    /// How often it has been taken from one site to another.
    pub moves: u32,
    /// The sites that would not take it, with their words.
    pub refused_by: BTreeMap<SiteName, String>,
    /// Attempts lost since a task last ended.
    pub losses: u32,
    pub cancelling: bool,
    /// Why it failed, was cancelled or is tried again.
    pub note: Option<String>,
    /// Of its latest attempt.
    pub site: Option<SiteName>,
    pub engine_id: Option<String>,
    /// What its engine has given to its latest attempt.
    pub given: Option<Allocation>,
    pub started_at: Option<Instant>,
    pub ended_at: Option<Instant>,
}

/// For an hour of one task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quoted {
    pub site: SiteName,
    pub rate: Credits,
    /// The engine took the job, although Feira's model expects it not to start.
    #[serde(default)]
    pub is_doubted: bool,
}

/// Where and when a job was expected to start.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub site: SiteName,
    pub start: Instant,
}

/// An accepted deadline.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Promise {
    pub site: SiteName,
    pub deadline: Instant,
    /// The end of its booking.
    pub finish_by: Instant,
    pub grade: Grade,
    pub confidence: f64,
    /// Decided when the job ends. It stays absent if the job was cancelled before its deadline.
    pub kept: Option<bool>,
    /// No site's plan ends the job in time. It may still be, since jobs end before their limits.
    pub at_risk: bool,
    /// Whether its user has been told of that, and of a miss.
    pub warned: bool,
    pub told_missed: bool,
}

/// Where a job stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum JobState {
    /// At the broker.
    Waiting,
    /// At the engine.
    Queued,
    Running,
    Completed,
    Failed,
    TimedOut,
    Cancelled,
}

/// How sure a promise is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// Feira controls the capacity and has booked the whole time limit. Only a fault breaks it.
    Firm,
    /// The job fits the current plan of somebody else's queue.
    Likely,
}

/// A job's tasks by state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct TaskCounts {
    pub waiting: u32,
    pub queued: u32,
    pub running: u32,
    pub completed: u32,
    pub failed: u32,
    pub timed_out: u32,
    pub cancelled: u32,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Waiting | Self::Queued | Self::Running)
    }

    /// As JSON spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Completed => "completed",
            Self::Failed => "failed",
            Self::TimedOut => "timed_out",
            Self::Cancelled => "cancelled",
        }
    }
}

impl Grade {
    /// As JSON spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Firm => "firm",
            Self::Likely => "likely",
        }
    }
}

impl Promise {
    pub(crate) fn new(
        site: SiteName,
        deadline: Instant,
        finish_by: Instant,
        grade: Grade,
        confidence: f64,
    ) -> Self {
        Self {
            site,
            deadline,
            finish_by,
            grade,
            confidence,
            kept: None,
            at_risk: false,
            warned: false,
            told_missed: false,
        }
    }

    /// Whether a miss costs the user nothing, for which a kept promise pays a premium.
    pub fn is_insured(confidence: f64) -> bool {
        confidence >= 0.95
    }
}

impl Job {
    /// A job with all of its tasks still to do, and no offer taken yet.
    pub(crate) fn new(id: JobId, user: Account, request: Request, now: Instant) -> Self {
        let mut progress = JobProgress::default();
        progress.todo.put(TaskRange {
            first: 0,
            count: request.task_count(),
        });
        Self {
            id,
            payer: request.payer.clone().unwrap_or_else(|| user.clone()),
            user,
            request,
            submitted_at: now,
            promise: None,
            max_cost: Credits::ZERO,
            quoted: None,
            max_rate: Credits::ZERO,
            bid: Credits::ZERO,
            not_before: None,
            target: None,
            kind: None,
            progress,
        }
    }

    /// Its place in the sites' queues: promises first, then by bid, then by turn.
    pub(crate) fn rank(&self) -> u128 {
        let outbid = if self.promise.is_some() {
            0
        } else {
            u64::MAX - self.bid.millionths()
        };
        u128::from(outbid) << 64 | u128::from(self.progress.turn)
    }

    pub fn sweep(&self) -> Option<&Sweep> {
        self.progress.sweep.as_deref()
    }

    /// Whether it runs as many attempts, and so has no one site.
    pub fn is_spread(&self) -> bool {
        self.request.array.is_some() || self.request.sweep.is_some()
    }

    /// Where it is or last was, unless it is spread or back at the broker.
    pub fn site(&self) -> Option<&SiteName> {
        let progress = &self.progress;
        progress.site.as_ref().filter(|_| {
            !self.is_spread() && (progress.ended_at.is_some() || !progress.attempts.is_empty())
        })
    }

    pub fn name(&self) -> &str {
        self.request.name.as_deref().unwrap_or_default()
    }

    /// The state of an ended job: the worst of its tasks'.
    pub fn final_state(&self) -> Option<JobState> {
        let counts = self.progress.counts;
        self.progress.ended_at.map(|_| match counts {
            TaskCounts { cancelled: 1.., .. } => JobState::Cancelled,
            TaskCounts { failed: 1.., .. } => JobState::Failed,
            TaskCounts { timed_out: 1.., .. } => JobState::TimedOut,
            _ => JobState::Completed,
        })
    }

    /// The mean run time of its ended tasks.
    pub fn mean_task(&self) -> Option<Span> {
        let counts = self.progress.counts;
        let ended =
            i64::from(counts.completed) + i64::from(counts.failed) + i64::from(counts.timed_out);
        self.progress
            .used
            .millis()
            .checked_div(ended)
            .map(Span::from_millis)
    }

    /// Whether a site may be given more of its tasks now.
    pub fn is_ready(&self) -> bool {
        let at_once = self
            .request
            .array
            .as_ref()
            .and_then(|array| array.at_once)
            .unwrap_or(u32::MAX);
        !self.progress.todo.is_empty()
            && self.progress.awaits.is_empty()
            && self.sweep().is_none_or(|sweep| !sweep.is_paused)
            && self.progress.attempts.len() < at_once as usize
    }

    /// Counts the result of the task at `place`.
    pub(crate) fn count_result(&mut self, place: u32, result: TaskResult) {
        let state = match result {
            TaskResult {
                timed_out: true, ..
            } => JobState::TimedOut,
            TaskResult { exit_code: 0, .. } => JobState::Completed,
            _ => JobState::Failed,
        };
        self.count_ended(
            TaskRange {
                first: place,
                count: 1,
            },
            state,
        );
        self.progress.exit_code = self.progress.exit_code.max(Some(result.exit_code));
        self.progress.losses = 0;
    }

    pub(crate) fn count_ended(&mut self, tasks: TaskRange, state: JobState) {
        let counts = &mut self.progress.counts;
        *match state {
            JobState::Completed => &mut counts.completed,
            JobState::TimedOut => &mut counts.timed_out,
            JobState::Cancelled => &mut counts.cancelled,
            _ => &mut counts.failed,
        } += tasks.count;
        if let (Some(array), JobState::Failed | JobState::TimedOut) = (&self.request.array, state) {
            let room = FAILED_TASKS_NAMED.saturating_sub(self.progress.failed_tasks.len());
            let places = (tasks.first..).take(room.min(tasks.count as usize));
            self.progress
                .failed_tasks
                .extend(places.filter_map(|place| array.index(place)));
        }
    }

    /// Ends every task that no attempt holds.
    pub(crate) fn drop_todo(&mut self, state: JobState) {
        while let Some(tasks) = self.progress.todo.take(u32::MAX) {
            self.count_ended(tasks, state);
        }
    }
}
