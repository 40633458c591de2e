//! What really happened to jobs, in the same words for every batch system.

pub mod advice;
pub mod report;
pub mod usage;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Instant, Span};

/// One job or array task. An unknown text is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
#[schema(as = HistoryRecord)]
pub struct Record {
    pub site: String,
    pub job: String,
    pub user: String,
    pub queue: String,
    pub name: String,
    pub submit: Option<Instant>,
    pub start: Option<Instant>,
    pub end: Option<Instant>,
    /// The run time. Absent unless the job ran and has ended.
    #[serde(rename = "runtime_s")]
    pub runtime: Option<Span>,
    pub cpus: Option<u32>,
    pub nodes: Option<u32>,
    pub gpus: Option<u32>,
    /// What it asked for, over all of its nodes.
    pub memory_mb: Option<u64>,
    #[serde(rename = "time_limit_s")]
    pub time_limit: Option<Span>,
    pub state: Option<Fate>,
    /// The job's peak memory.
    pub used_memory_mb: Option<u64>,
    /// Over all of its CPUs.
    #[serde(rename = "cpu_time_s")]
    pub cpu_time: Option<Span>,
}

/// What had become of a job when it was recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Queued,
    Running,
    Completed,
    Failed,
    TimedOut,
    Cancelled,
    /// This run was cut short, and the job went back to the queue.
    Requeued,
}

impl Fate {
    pub const ALL: [Self; 7] = [
        Self::Queued,
        Self::Running,
        Self::Completed,
        Self::Failed,
        Self::TimedOut,
        Self::Cancelled,
        Self::Requeued,
    ];

    /// The fate as JSON and CSV spell it.
    pub fn as_str(self) -> &'static str {
        [
            "queued",
            "running",
            "completed",
            "failed",
            "timed_out",
            "cancelled",
            "requeued",
        ][self as usize]
    }
}

impl Record {
    /// The record after [`Self::complete`].
    pub fn completed(mut self) -> Self {
        self.complete();
        self
    }

    /// Fills in the one of start, end and run time that follows from the other two, and drops what
    /// an open job cannot have yet.
    pub fn complete(&mut self) {
        if self.is_open() {
            (self.end, self.runtime) = (None, None);
            self.start = self.start.filter(|_| self.state == Some(Fate::Running));
        }
        match (self.start, self.end, self.runtime) {
            (Some(start), Some(end), None) => self.runtime = Some(end - start),
            (Some(start), None, Some(runtime)) => self.end = Some(start + runtime),
            (None, Some(end), Some(runtime)) if runtime > Span::ZERO => {
                self.start = Some(end - runtime)
            }
            _ => {}
        }
    }

    /// The record with its texts cut to the length of a name.
    pub fn shortened(mut self) -> Self {
        for text in [
            &mut self.site,
            &mut self.job,
            &mut self.user,
            &mut self.queue,
            &mut self.name,
        ] {
            text.truncate(text.floor_char_boundary(crate::model::limits::NAME_BYTES));
        }
        self
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, Some(Fate::Queued | Fate::Running))
    }

    pub fn wait(&self) -> Option<Span> {
        Some(self.start? - self.submit?)
    }
}
