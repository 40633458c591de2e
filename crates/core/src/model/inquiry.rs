//! What a broker that has been restored from a backup asks its sites: which attempts it has
//! forgotten.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::tasks::TaskRange;
use crate::{AttemptId, JobId, Span};

/// How long an agent remembers an attempt that has ended.
pub const MEMORY: Span = Span::from_secs(7 * 86_400);

/// The attempts that a broker asks about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Inquiry {
    pub first_attempt: AttemptId,
    /// The last job that was open in the backup. The broker knows of no later one.
    pub last_job: JobId,
}

/// An attempt that a runner has started at a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct PastAttempt {
    pub job: JobId,
    pub attempt: AttemptId,
    /// Absent if the agent has no note of which tasks the attempt had.
    pub tasks: Option<TaskRange>,
}

impl Inquiry {
    pub fn asks_about(self, past: &PastAttempt) -> bool {
        past.attempt >= self.first_attempt && past.job <= self.last_job
    }
}
