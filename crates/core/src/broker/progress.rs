//! What becomes of attempts: their sites' reports, cancellation, loss, and trying again.

use super::Broker;
use crate::model::monitor::Usage;
use crate::model::order::{Ending, Outcome, Place, Report, TaskResult};
use crate::model::schedule::Contact;
use crate::model::tasks::TaskRange;
use crate::work::attempt::{Attempt, Phase};
use crate::work::job::JobState;
use crate::{AttemptId, Instant, JobId, SiteName, Span};

/// A job fails when this many attempts in a row are lost.
const MOST_LOSSES: u32 = 3;
/// The most characters that are kept of a site's words.
const LONGEST_WORDS: usize = 2000;

impl Broker {
    /// Takes a site's report on one of its own attempts. Results that are known already are dropped,
    /// and an ending counts only once every result before it has arrived.
    pub fn handle_report(&mut self, site: &SiteName, report: Report, now: Instant) {
        let id = report.attempt;
        if !self
            .sites
            .get(site)
            .is_some_and(|site| site.active.contains(&id))
        {
            return;
        }
        self.site_mut(site).heard_at = now;
        let attempt = self.attempts.edit(id);
        let (ordered_at, was_running) = (
            attempt.ordered_at.unwrap_or(now),
            attempt.phase() == Phase::Running,
        );
        let reported = &mut attempt.reported;
        reported.engine_id = report.engine_id.map(shorten).or(reported.engine_id.take());
        (reported.waiting_for, reported.planned_start) =
            (report.waiting_for.map(shorten), report.planned_start);
        reported.started_at = reported
            .started_at
            .or(report.started_at.map(|at| at.max(ordered_at).min(now)));
        reported.is_requeued = report.is_requeued;
        reported.usage = report.usage.map(Usage::tidied).or(reported.usage.take());
        let known = reported.results.checked_sub(report.results_before);
        let ending = report.ending.filter(|_| known.is_some());
        if ending.is_none() {
            reported.open_at = now;
        }
        reported.staging = reported.staging.max(report.staging.min(now - ordered_at));
        let (started_at, open_at) = (
            reported.started_at.filter(|_| !was_running),
            reported.open_at,
        );
        let given = report
            .given
            .filter(|given| started_at.is_some() || reported.given.as_ref() != Some(given));
        let (job, is_a_lease) = (attempt.job, attempt.lease.is_some());
        if let Some(given) = given {
            self.read_back(id, given, ending.is_some(), now);
        }

        let fresh = report
            .results
            .into_iter()
            .skip(known.map_or(usize::MAX, |known| known as usize));
        if is_a_lease {
            self.note_pieces(id, fresh);
        } else {
            self.count_results(id, fresh);
        }
        if let Some(started_at) = started_at {
            self.jobs
                .edit(job)
                .progress
                .started_at
                .get_or_insert(started_at);
            if is_a_lease {
                self.sweep_mut(job).handle_start(id, started_at);
            } else {
                self.note_start(id, started_at, ending.is_some());
            }
        }
        if let Some(ending) = ending {
            if report.is_refused_by_engine && ending.outcome == Outcome::Refused {
                self.note_refusal(id, ending.note.clone().unwrap_or_default(), now);
            }
            // A sweep's failures are sought out on purpose, and it judges its sites itself.
            if !is_a_lease {
                self.judge_machine(id, ending.outcome, now);
            }
            self.close(
                id,
                Ending {
                    at: ending.at.max(open_at).min(now),
                    note: ending.note.map(shorten),
                    ..ending
                },
                now,
            );
        } else if started_at.is_some() && !self.sites[site].is_dedicated() {
            self.mark_for_dispatch(site);
        }
        self.dispatch(now);
    }

    fn count_results(&mut self, id: AttemptId, fresh: impl Iterator<Item = TaskResult>) {
        let attempt = &self.attempts[&id];
        let (engine_id, unfinished, pace) = (
            attempt.reported.engine_id.clone(),
            attempt.unfinished(),
            attempt.pace,
        );
        let task_limit = attempt.task_limit(self.jobs[&attempt.job].request.limit());
        let job = self.jobs.edit(attempt.job);
        job.progress.engine_id = engine_id;
        let (mut count, mut successes, mut failures, mut used) = (0, 0, 0, Span::ZERO);
        for (place, result) in (unfinished.first..).zip(fresh.take(unfinished.count as usize)) {
            job.count_result(place, result);
            count += 1;
            successes += u32::from(result.is_success());
            failures += u32::from(!result.timed_out && result.exit_code > 0);
            used += result.used.min(pace.stretch(task_limit));
        }
        job.progress.used += used;
        let reported = &mut self.attempts.edit(id).reported;
        reported.results += count;
        reported.successes += successes;
        reported.failures += failures;
        reported.used += used;
    }

    fn note_start(&mut self, id: AttemptId, started_at: Instant, has_ended: bool) {
        self.attempts.handle_start(id);
        let attempt = &self.attempts[&id];
        let (job, limit) = (attempt.job, attempt.pace.stretch(attempt.limit));
        self.learn_wait(id, limit, Some(started_at), started_at);
        let job = &self.jobs[&job];
        let is_late = job
            .promise
            .as_ref()
            .is_some_and(|promise| started_at + limit > promise.deadline);
        if is_late && !has_ended || job.progress.attempts.len() == 1 && !is_late {
            self.mark_risk(job.id, is_late);
        }
    }

    /// Stops an open job. It ends once its sites confirm that, or at once where they are silent.
    pub fn cancel(&mut self, id: JobId, now: Instant) {
        if self.jobs.contains(&id) {
            self.stop(id, None, now);
            self.end_finished_jobs(id, now, now);
            self.dispatch(now);
        }
    }

    /// Cancels a job's tasks and attempts, and leaves it to the caller to end the job.
    pub(super) fn stop(&mut self, id: JobId, why: Option<String>, now: Instant) {
        let job = self.jobs.edit(id);
        job.progress.cancelling = true;
        job.progress.note = why;
        job.drop_todo(JobState::Cancelled);
        for id in job.progress.attempts.clone() {
            let attempt = self.attempts.edit(id);
            attempt.cancelling = true;
            let (site, booked) = (attempt.site.clone(), attempt.phase() == Phase::Booked);
            if booked || self.sites[&site].is_silent(now) {
                self.close_attempt(id, Ending::at(now, Outcome::Cancelled, None), now);
            }
            self.changes.orders.insert(site);
        }
        self.enqueue(id);
    }

    /// Ends an attempt that never reached its site.
    pub(super) fn withdraw(&mut self, id: AttemptId, why: &str, now: Instant) {
        self.close(
            id,
            Ending::at(now, Outcome::Refused, Some(why.to_owned())),
            now,
        );
    }

    /// Silence alone ends an attempt only if it was being cancelled, is a lease, or is portable and either past its limit or needed elsewhere for its promise.
    pub(super) fn give_up_on_silence(&mut self, name: &SiteName, now: Instant) {
        if !self.sites[name].is_silent(now) {
            return;
        }
        for id in self.sites[name].active.clone() {
            let Some(attempt) = self.attempts.get(&id) else {
                continue;
            };
            let is_expected_back = self.sites[name]
                .profile
                .agent_policy
                .as_ref()
                .is_some_and(|it| it.contact == Contact::OverSsh);
            let due = if is_expected_back {
                Instant::NEVER
            } else {
                attempt.due_at().unwrap_or(attempt.slot.period.end)
            };
            let may_rerun =
                attempt.place == Place::Fresh && !self.jobs[&attempt.job].request.no_retry;
            if attempt.cancelling
                || attempt.lease.is_some()
                || may_rerun && (due < now || self.is_last_chance(attempt, now))
            {
                self.close(
                    id,
                    Ending::at(now, Outcome::Lost, Some("the site fell silent".into())),
                    now,
                );
            }
        }
    }

    pub(super) fn close(&mut self, id: AttemptId, ending: Ending, now: Instant) {
        let (job, at) = (self.attempts[&id].job, ending.at);
        self.close_attempt(id, ending, now);
        self.end_finished_jobs(job, at, now);
    }

    /// Settles an attempt, and decides the fate of its tasks that have no result.
    pub(super) fn close_attempt(&mut self, id: AttemptId, mut ending: Ending, now: Instant) {
        let mut attempt = self.unfile_attempt(id);
        if let Some(lease) = attempt.lease {
            return self.close_lease(attempt, lease, ending, now);
        }
        let (left, may_move) = (
            attempt.unfinished(),
            attempt.recalled || attempt.ordered_at.is_none(),
        );
        let is_heard = !self.sites[&attempt.site].is_silent(now);
        ending.outcome = match ending.outcome {
            Outcome::Finished if left.count == 0 => Outcome::Finished,
            Outcome::Lost
            | Outcome::Refused
            | Outcome::Finished
            | Outcome::Moved
            | Outcome::Evicted
                if attempt.cancelling =>
            {
                Outcome::Cancelled
            }
            // An agent that never had a recalled attempt reports it as lost.
            Outcome::Lost
                if attempt.recalled && is_heard && attempt.reported.engine_id.is_none() =>
            {
                Outcome::Moved
            }
            Outcome::Moved if !may_move => Outcome::Lost,
            Outcome::Evicted if !self.sites[&attempt.site].is_workstation() => Outcome::Lost,
            Outcome::Finished if attempt.reported.results == 0 => Outcome::Lost,
            outcome => outcome,
        };
        let job = self.jobs.edit(attempt.job);
        job.progress.attempts.remove(&id);
        if left.count > 0
            && matches!(
                ending.outcome,
                Outcome::Cancelled | Outcome::TimedOut | Outcome::Failed
            )
        {
            let cut_short = ending.cut_short.min(
                attempt
                    .pace
                    .stretch(attempt.task_limit(job.request.limit())),
            );
            attempt.reported.used += cut_short;
            job.progress.used += cut_short;
        }

        let site = &attempt.site;
        let words = ending.note.as_deref().unwrap_or("no reason was given");
        let mut note = ending.note.clone();
        // What ends the first unfinished task, if anything does. The others wait again.
        let fate = match ending.outcome {
            Outcome::Finished => None,
            Outcome::Cancelled => Some(JobState::Cancelled),
            Outcome::TimedOut => Some(JobState::TimedOut),
            Outcome::Failed => Some(JobState::Failed),
            Outcome::Refused => {
                job.progress
                    .refused_by
                    .insert(site.clone(), words.to_owned());
                job.target = None;
                note = Some(format!("`{site}` refused it: {words}"));
                None
            }
            Outcome::Moved => {
                job.progress.moves += 1;
                job.target = None;
                note = Some(format!("it was moved from `{site}`, to start sooner"));
                None
            }
            Outcome::Evicted => {
                (job.target, job.not_before) = (None, None);
                note = Some(format!("the owner of `{site}` came back, so it left there"));
                let is_final = job.request.no_retry && attempt.reported.started_at.is_some();
                job.progress.losses += u32::from(is_final);
                is_final.then_some(JobState::Failed)
            }
            Outcome::Lost => {
                job.progress.losses += 1;
                job.target = None;
                note = Some(format!("an attempt at `{site}` was lost: {words}"));
                (job.request.no_retry || job.progress.losses >= MOST_LOSSES)
                    .then_some(JobState::Failed)
            }
        };
        if !job.progress.cancelling && (note.is_some() || job.request.array.is_none()) {
            job.progress.note = note;
        }
        let ended = TaskRange {
            first: left.first,
            count: left.count.min(fate.is_some().into()),
        };
        job.count_ended(ended, fate.unwrap_or(JobState::Failed));
        job.progress.todo.put(left.after(ended.count));
        let (job, cancelling, promised) = (job.id, job.progress.cancelling, job.promise.is_some());
        if cancelling {
            self.jobs.edit(job).drop_todo(JobState::Cancelled);
        } else if ending.outcome == Outcome::Lost && self.jobs[&job].progress.losses >= MOST_LOSSES
            || !self.jobs[&job].progress.refused_by.is_empty() && !self.has_a_site(&self.jobs[&job])
        {
            self.jobs.edit(job).drop_todo(JobState::Failed);
        } else if promised {
            self.change_turn(job, 0);
        }

        self.pay_for(&attempt, now);
        let waits = self.jobs[&job].progress.todo.count().min(left.count);
        let next = (waits > 0
            && (promised || ending.outcome == Outcome::Moved)
            && self.jobs[&job].progress.awaits.is_empty())
        .then(|| self.rebook_elsewhere(job, waits, attempt.limit, now));
        // A promise is as good as the start that its job gets in the end, wherever that is.
        match next.flatten().filter(|_| ending.outcome == Outcome::Moved) {
            Some(next) => self
                .wait_samples
                .remove(&id)
                .into_iter()
                .for_each(|sample| _ = self.wait_samples.insert(next, sample)),
            None => self.learn_wait(id, attempt.limit, None, ending.at),
        }
        self.mark_for_dispatch(site);
        self.enqueue(job);
        attempt.reported.ending = Some(ending);
        self.retire(attempt);
    }

    pub(super) fn retire(&mut self, attempt: Attempt) {
        if self.sites[&attempt.site].is_dedicated() {
            self.changes.records.extend(self.record_of(&attempt));
        }
        self.changes.ended_attempts.push(attempt);
    }
}

pub(super) fn shorten(words: String) -> String {
    words.chars().take(LONGEST_WORDS).collect()
}
