//! A job that was open in the backup from which the broker was restored. Any of its tasks may have
//! run since, so nothing more of it starts until the sites have said which.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::model::tasks::TaskRange;
use crate::work::contract::Blame;
use crate::work::job::{Job, JobState};
use crate::{AttemptId, SiteName};

/// What has been learned of a job since a restore.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    /// The last attempt of any job that the backup knows.
    pub last_attempt: AttemptId,
    /// The job's attempts that the backup has as only booked. They may have been ordered since.
    pub booked: BTreeSet<AttemptId>,
    /// The tasks that must not run again.
    pub barred: Vec<Barred>,
    /// The sites whose word it needed at the restore. Closing one to the job does not end that.
    pub witnesses: BTreeSet<SiteName>,
}

/// Some tasks that have run since a backup, or may have.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Barred {
    pub tasks: TaskRange,
    /// What the user is told.
    pub reason: String,
}

impl Doubt {
    /// Whether the backup knows nothing of an attempt's going to its site.
    pub(crate) fn has_forgotten(&self, attempt: AttemptId) -> bool {
        attempt > self.last_attempt || self.booked.contains(&attempt)
    }
}

impl Job {
    pub fn doubt(&self) -> Option<&Doubt> {
        self.progress.doubt.as_deref()
    }

    /// Notes that some tasks must not run again, or all if it is not known which.
    pub(crate) fn bar(&mut self, tasks: Option<TaskRange>, cause: &str) {
        let all = TaskRange {
            first: 0,
            count: self.request.task_count(),
        };
        let reason = format!(
            "{cause}, so it is not run again; `feira retry {}` does that",
            self.id
        );
        if let Some(doubt) = &mut self.progress.doubt {
            doubt.barred.push(Barred {
                tasks: tasks.unwrap_or(all),
                reason,
            });
        }
    }

    /// Fails those of some barred tasks that wait.
    pub(crate) fn fail_barred(&mut self, Barred { tasks, reason }: Barred) {
        for tasks in self.progress.todo.remove_all(tasks) {
            self.end_unrun(tasks, JobState::Failed, Some(reason.clone()));
            self.note_setback(Blame::Broker);
            let progress = &mut self.progress;
            (progress.note, progress.has_lost_files) = (Some(reason.clone()), true);
            progress.losses += 1;
        }
    }
}
