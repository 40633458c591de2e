//! Paying for attempts, and the end of a job: its promise, its hold and the jobs that come after it.

use super::{Broker, Notice};
use crate::market::billing::{Bill, Verdict, counts_for_its_site};
use crate::sites::bounds::hours;
use crate::sites::site::Profile;
use crate::work::attempt::Attempt;
use crate::work::job::{Job, JobState};
use crate::{Credits, Instant, JobId, SiteName, Span};

impl Broker {
    /// Charges the time that an ended attempt used. Under an insured promise the charge waits for its outcome.
    pub(super) fn pay_for(&mut self, attempt: &Attempt, now: Instant) {
        if attempt.reported.used == Span::ZERO {
            return;
        }
        self.site_mut(&attempt.site).profile.used_cpu_hours +=
            hours(attempt.cpus, attempt.reported.used);
        self.changes.profiles.insert(attempt.site.clone());

        match Bill::of(attempt, &self.jobs[&attempt.job]) {
            Bill::PayNow(amount) => {
                let paid = self.charge(attempt.job, &attempt.site, amount, now);
                self.jobs.edit(attempt.job).progress.cost += paid;
            }
            Bill::PayUnlessMissed(amount) => {
                *self
                    .jobs
                    .edit(attempt.job)
                    .progress
                    .owed
                    .entry(attempt.site.clone())
                    .or_default() += amount;
            }
        }
    }

    pub(super) fn charge(
        &mut self,
        job: JobId,
        site: &SiteName,
        amount: Credits,
        now: Instant,
    ) -> Credits {
        let Profile { owner, keeper, .. } = &self.sites[site].profile;
        let (owner, keeper) = (owner.clone(), keeper.clone());
        let paid = self.ledger.charge(job, &owner, amount, now);
        self.accounts
            .note_member(&owner, &keeper, |member| member.earned += paid);
        paid
    }

    /// Ends a job if nothing of it is left, and frees or cancels the jobs that await it, however long the chain.
    pub(super) fn end_finished_jobs(&mut self, first: JobId, ended_at: Instant, now: Instant) {
        let mut candidates = vec![first];
        while let Some(id) = candidates.pop() {
            let finished =
                |job: &Job| job.progress.todo.is_empty() && job.progress.attempts.is_empty();
            if !self.job(id).is_some_and(finished) {
                continue;
            }
            let state = self.end_job(id, ended_at, now);
            while let Some(next) = self.jobs.release_dependent(id) {
                if state == JobState::Completed {
                    let site = self.jobs[&next].progress.site.clone();
                    site.iter().for_each(|site| self.mark_for_dispatch(site));
                    self.enqueue(next);
                } else {
                    let why = format!(
                        "job {id}, which it comes after, ended as `{}`",
                        state.as_str()
                    );
                    self.stop(next, Some(why), now);
                    candidates.push(next);
                }
            }
        }
    }

    fn end_job(&mut self, id: JobId, ended_at: Instant, now: Instant) -> JobState {
        let mut job = self.jobs.remove(id);
        self.reviews.remove(&id);
        let ended_at = ended_at.max(job.progress.started_at.unwrap_or(job.submitted_at));
        job.progress.ended_at = Some(ended_at);
        let state = job.final_state().unwrap_or(JobState::Failed);

        self.settle_promise(&mut job, now);
        self.ledger.release(id, now);
        self.accounts.note_member(&job.payer, &job.user, |member| {
            (member.held, member.spent) =
                (member.held - job.max_cost, member.spent + job.progress.cost);
        });
        self.learn_run_time(&job);
        self.changes.ended_jobs.push(job);
        state
    }

    /// Records an ended job's verdict, and pays or refunds what waited for it.
    fn settle_promise(&mut self, job: &mut Job, now: Instant) {
        let (Some(verdict), Some(promise)) = (Verdict::on(job), &job.promise) else {
            return;
        };
        if let Some(kept) = verdict
            .is_kept()
            .filter(|_| counts_for_its_site(promise, job))
        {
            self.site_mut(&promise.site).profile.record.add(kept, now);
            self.changes.profiles.insert(promise.site.clone());
        }
        if verdict == Verdict::Missed && !promise.told_missed {
            self.changes.notices.extend(Notice::of(job, true));
        }

        let owed = std::mem::take(&mut job.progress.owed);
        if !verdict.refunds() {
            for (site, amount) in owed {
                job.progress.cost += self.charge(job.id, &site, amount, now);
            }
        }
        if let Some(promise) = &mut job.promise {
            promise.kept = verdict.is_kept();
        }
    }
}
