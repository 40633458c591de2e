//! Telling users that a promise is at risk, or has been missed.

use crate::work::Work;
use crate::work::contract::Warning;
use crate::work::job::Job;
use crate::{Account, Instant, JobId};

/// What a user is told at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub job: JobId,
    pub user: Account,
    pub deadline: Instant,
    pub is_missed: bool,
}

impl Notice {
    fn of(job: &Job, is_missed: bool) -> Option<Self> {
        Some(Self {
            job: job.id,
            user: job.user.clone(),
            deadline: job.promise()?.deadline,
            is_missed,
        })
    }
}

impl Work {
    /// Says whether a job's promise is at risk, if it has one. The user is told the first time that
    /// it is.
    pub fn mark_risk(&mut self, id: JobId, is_at_risk: bool) {
        if self[id]
            .promise()
            .is_none_or(|promise| promise.is_at_risk() == is_at_risk)
        {
            return;
        }
        let warning = if is_at_risk {
            Warning::Stands
        } else {
            Warning::Lifted
        };
        if let Some(promise) = &mut self.edit_job(id).contract.promise
            && std::mem::replace(&mut promise.warning, warning) == Warning::NotGiven
        {
            self.changes.notices.extend(Notice::of(&self[id], false));
        }
    }

    /// Calls the promises missed whose jobs are open past their deadlines, and known not to have
    /// ended before.
    pub fn pass_deadlines(&mut self, now: Instant) {
        if now < self.attendance.caught_up_at() {
            return;
        }
        while let Some(job) = self.jobs.take_missed(now) {
            self.changes.notices.extend(Notice::of(job, true));
        }
    }

    /// Tells the user of an ended job that its promise was missed, unless they know.
    pub fn tell_of_a_miss(&mut self, job: &Job) {
        if job.promise().is_some_and(|promise| !promise.told_missed) {
            self.changes.notices.extend(Notice::of(job, true));
        }
    }
}
