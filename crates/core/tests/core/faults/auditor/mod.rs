//! Holds what the broker commits against what really happened at the sites.
//!
//! It reads the core's records, and calls none of the code that decides or adds up. Times are true
//! milliseconds.

mod flows;
mod legs;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use feira_core::broker::Changes;
use feira_core::model::order::{Order, Outcome};
use feira_core::model::request::Request;
use feira_core::work::attempt::Attempt;
use feira_core::work::contract::Blame;
use feira_core::work::job::{Job, JobState};
use feira_core::{AttemptId, Instant, JobId, SiteName, Span};

use super::books::Books;
use super::store::Store;
use super::trust::{Story, Trust};

/// A site that has not been heard for so long may be given up.
const SILENCE_MS: i64 = 60_000;
/// The broker need not notice a pause as short as this.
const BLINK: Span = Span::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    CreditsConserved,
    HoldsClosedOnce,
    NotOverbooked,
    NoJobLost,
    NotRunTwice,
    NotRunEarly,
    InputsWhole,
    OneLegAtATime,
    StateKept,
    CountedOnce,
    FilesOfTheCountedRun,
    Consent,
    OwnResults,
    MissLaidOnItsCause,
    AllEnds,
    NoPanic,
}

pub type Finding = (Check, String);

#[derive(Clone, Default)]
pub struct Auditor {
    pub findings: Vec<Finding>,
    /// How often each thing has happened.
    pub tally: BTreeMap<&'static str, u64>,
    pub has_faults: bool,
    /// The CPUs of the dedicated sites.
    pub capacities: BTreeMap<SiteName, u32>,
    /// The names of the jobs whose programs fail or take too long.
    pub unsound: BTreeSet<String>,
    pub cancelled: BTreeSet<JobId>,
    /// The jobs that their users have asked to hold or to change.
    pub changed: BTreeSet<JobId>,
    pub trust: Trust,
    /// The jobs that a restore has taken away, each with its name.
    forgotten: BTreeSet<(JobId, String)>,
    books: Books,
    jobs: BTreeMap<JobId, Dossier>,
    attempts: BTreeMap<AttemptId, Truth>,
    heard_at: BTreeMap<SiteName, i64>,
    /// Each with its CPUs.
    runners: BTreeMap<u64, (SiteName, AttemptId, u32)>,
}

/// What is known of a job.
#[derive(Clone, Default)]
struct Dossier {
    request: Request,
    /// The attempts that have started each task.
    runs: BTreeMap<u64, Vec<AttemptId>>,
    /// The tasks or numbers that the broker has counted, each with its attempt if it had succeeded.
    counted: BTreeMap<u64, Option<AttemptId>>,
    /// Set once it has ended.
    has_completed: Option<bool>,
    submitted_at: i64,
    sites: BTreeSet<SiteName>,
    was_refused: bool,
    /// Whether an engine has said that it failed or reached its limit.
    has_lost_a_try: bool,
    has_used_paid_time: bool,
    /// A flow's steps.
    steps: Vec<JobId>,
    /// Whether it is a step that has not been handed its inputs.
    lacks_inputs: bool,
    /// The work in each task's last state that the broker has committed.
    saved: BTreeMap<u64, Span>,
    has_asked_for_a_leg: bool,
}

/// What became of an attempt.
#[derive(Clone, Default)]
struct Truth {
    /// The tasks or pieces that ended, and whether each succeeded.
    results: Vec<(Range<u64>, bool)>,
    /// The task in which a fault killed its runner.
    killed_in: Option<u64>,
    /// The broker closed it without its site's word: in a silence, or as a lease that it no longer
    /// needs.
    is_written_off: bool,
    is_closed: bool,
    /// It was made or has ended after the backup from which the broker was restored.
    is_forgotten: bool,
    /// The task that its runner is at.
    task: Option<u64>,
    /// The work in the state that it has saved.
    saved: Option<Span>,
}

impl Auditor {
    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn find(&mut self, check: Check, words: String) {
        self.findings.push((check, words));
    }

    pub fn handle_contact(&mut self, site: &SiteName, now: i64) {
        self.heard_at.insert(site.clone(), now);
    }

    /// The broker cannot tell a step of its clock from a silence of all sites.
    pub fn handle_clock_step(&mut self, now: Instant) {
        self.heard_at.clear();
        self.trust.handle_absence(now);
    }

    /// Nobody is silent for the time in which the broker does not listen.
    pub fn handle_pause(&mut self, from: Instant, until: Instant) {
        self.count("broker pauses");
        self.trust.handle_absence(until);
        if until - from <= BLINK {
            return;
        }
        self.heard_at
            .values_mut()
            .for_each(|at| *at += (until - from).millis());
    }

    /// A crash cuts a pause short, and each silence begins with the start at the latest.
    pub fn handle_broker_start(&mut self, now: Instant) {
        self.trust.handle_absence(now);
        for at in self.heard_at.values_mut() {
            *at = now.millis().min(*at);
        }
    }

    /// Forgets what the broker has committed since a backup, and nothing of what has run.
    pub fn handle_restore(&mut self, then: Self) {
        self.count("restores");
        (self.books, self.trust.consents) = (then.books, then.trust.consents);
        for (id, job) in std::mem::take(&mut self.jobs) {
            match then.jobs.get(&id) {
                Some(old) => {
                    _ = self.jobs.insert(
                        id,
                        Dossier {
                            runs: job.runs,
                            sites: job.sites,
                            ..old.clone()
                        },
                    )
                }
                None => {
                    _ = self
                        .forgotten
                        .insert((id, job.request.name.unwrap_or_default()))
                }
            }
        }
        for (id, truth) in &mut self.attempts {
            truth.is_closed = then.attempts.get(id).is_some_and(|old| old.is_closed);
            truth.is_forgotten = !truth.is_closed;
        }
    }

    pub fn check_order(&mut self, site: &SiteName, order: &Order) {
        if !self.trust.allows(site, order) {
            self.find(
                Check::Consent,
                format!("job {} goes to {site} without consent", order.job),
            );
        }
    }

    pub fn handle_acknowledgement(&mut self, id: JobId, request: &Request, store: &Store) {
        self.count("jobs acknowledged");
        let is_forgotten = self
            .forgotten
            .contains(&(id, request.name.clone().unwrap_or_default()));
        if !is_forgotten
            && store
                .job(id)
                .is_none_or(|job| job.first_request() != *request)
        {
            self.find(
                Check::NoJobLost,
                format!("job {id} was acknowledged, and is not in the store"),
            );
        }
    }

    pub fn handle_runner_start(&mut self, site: &SiteName, id: u64, order: &Order) {
        self.runners.insert(
            id,
            (site.clone(), order.attempt, order.resources.cpus_per_task()),
        );
        let is_wanted = |id| {
            !self
                .attempts
                .get(id)
                .is_some_and(|truth| truth.is_written_off || truth.is_forgotten)
        };
        let here = self
            .runners
            .values()
            .filter(|(at, attempt, _)| at == site && is_wanted(attempt));
        let cpus: u32 = here.map(|(.., cpus)| cpus).sum();
        let is_early = |job: &Dossier| {
            let Request {
                after, after_any, ..
            } = &job.request;
            after
                .iter()
                .any(|first| self.jobs[first].has_completed != Some(true))
                || after_any
                    .iter()
                    .any(|first| self.jobs[first].has_completed.is_none())
        };
        let is_wanted = is_wanted(&order.attempt);
        if is_wanted && self.jobs.get(&order.job).is_some_and(is_early) {
            self.find(
                Check::NotRunEarly,
                format!("job {} runs before one that it comes after", order.job),
            );
        }
        let job = self.jobs.get(&order.job);
        if is_wanted && job.is_some_and(|job| job.lacks_inputs) {
            let words = format!("step {} runs before it has its inputs", order.job);
            self.find(Check::InputsWhole, words);
        }
        if self
            .capacities
            .get(site)
            .is_some_and(|capacity| cpus > *capacity)
        {
            self.find(
                Check::NotOverbooked,
                format!("{site} runs work of {cpus} CPUs"),
            );
        }
    }

    pub fn handle_runner_end(&mut self, id: u64) {
        if let Some((_, attempt, _)) = self.runners.remove(&id) {
            self.attempts.entry(attempt).or_default().task = None;
        }
    }

    /// Of the runs of a task, all but its tries were killed in it or written off, and none follows
    /// a success that counts. With `--no-retry` there is only one.
    pub fn handle_task_start(&mut self, order: &Order, task: u64) {
        if self.forgotten.contains(&(order.job, order.name.clone())) {
            return;
        }
        let job = self.jobs.entry(order.job).or_default();
        let runs = job.runs.entry(task).or_default();
        let truths = || runs.iter().filter_map(|id| self.attempts.get(id));
        let is_beside_itself =
            !job.request.portable && truths().any(|truth| truth.task == Some(task));
        let follows_a_forgotten_run = truths().any(|truth| truth.is_forgotten);
        self.attempts.entry(order.attempt).or_default().task = Some(task);
        runs.push(order.attempt);
        let is_excused = |truth: &Truth| {
            truth.saved.is_some()
                || !job.request.no_retry
                    && (truth.killed_in == Some(task)
                        || truth.is_forgotten
                        || truth.is_written_off && job.request.portable)
        };
        let without_cause = runs
            .iter()
            .filter(|id| !self.attempts.get(id).is_some_and(is_excused))
            .count();
        let is_wanted = !self.attempts.get(&order.attempt).is_some_and(is_excused);
        let has_succeeded = job.counted.get(&task).is_some_and(Option::is_some);
        if without_cause > job.request.tries() as usize
            || is_wanted && has_succeeded
            || is_beside_itself
        {
            let words = format!("task {task} of job {} runs in {runs:?}", order.job);
            return self.find(Check::NotRunTwice, words);
        }
        let what = if follows_a_forgotten_run {
            "tasks of forgotten attempts run again"
        } else if runs.len() > 1 {
            "tasks run again"
        } else {
            "tasks run"
        };
        self.count(what);
    }

    pub fn handle_task_end(&mut self, attempt: AttemptId, numbers: Range<u64>, succeeded: bool) {
        let truth = self.attempts.entry(attempt).or_default();
        truth.results.push((numbers, succeeded));
        truth.task = None;
    }

    pub fn handle_kill(&mut self, attempt: AttemptId, task: u64) {
        self.count("runners killed");
        self.attempts.entry(attempt).or_default().killed_in = Some(task);
    }

    pub fn handle_commit(&mut self, changes: &Changes, store: &Store, now: i64) {
        for job in changes
            .jobs
            .iter()
            .map(|id| &store.open_jobs[id])
            .chain(&changes.ended_jobs)
        {
            let new = || Dossier {
                request: job.request.clone(),
                submitted_at: now,
                steps: job.step_ids().collect(),
                lacks_inputs: job.step().is_some(),
                ..Dossier::default()
            };
            let known = self.jobs.entry(job.id).or_insert_with(new);
            if known.request.name != job.request.name || known.has_completed.is_some() {
                self.find(
                    Check::NoJobLost,
                    format!("the record of job {} is written over", job.id),
                );
            }
        }
        let open = changes.attempts.iter().map(|id| &store.open_attempts[id]);
        for attempt in open.clone().filter(|it| store.open_jobs[&it.job].is_held()) {
            if !attempt.is_recalled() && !attempt.is_cancelling() && attempt.started_at().is_none()
            {
                self.find(
                    Check::NotRunEarly,
                    format!("job {} is held, and on its way", attempt.job),
                );
            }
        }
        open.chain(&changes.ended_attempts)
            .for_each(|attempt| self.note_attempt(attempt));
        changes.ended_attempts.iter().for_each(|attempt| {
            self.check_attempt(attempt, store, now);
            self.check_leg(attempt, store);
        });
        changes.ended_jobs.iter().for_each(|job| {
            if job.flow().is_some() {
                self.check_flow(job);
            } else {
                self.check_job(job);
                self.check_tasks(job, store);
            }
            self.check_miss(job);
        });
        self.books
            .check(store, &changes.ended_jobs, &mut self.findings);
        for (site, &capacity) in self
            .capacities
            .iter()
            .filter(|_| !changes.attempts.is_empty())
        {
            let ordered = store
                .open_attempts
                .values()
                .filter(|it| it.site == *site && it.ordered_at().is_some() && !it.is_over());
            let cpus: u32 = ordered
                .map(|attempt| self.jobs[&attempt.job].request.resources.cpus_per_task())
                .sum();
            if cpus > capacity {
                self.findings.push((
                    Check::NotOverbooked,
                    format!("{site} has orders for {cpus} CPUs"),
                ));
            }
        }
    }

    pub fn finish(&mut self, store: &Store, are_sites_idle: bool) {
        let open = Vec::from_iter(
            self.jobs
                .iter()
                .filter(|(_, job)| job.has_completed.is_none())
                .map(|(id, _)| *id),
        );
        if !(open.is_empty() && store.open_attempts.is_empty() && are_sites_idle) {
            let attempts = store.open_attempts.keys();
            self.find(
                Check::AllEnds,
                format!("open: {open:?}, {attempts:?}; the sites are idle: {are_sites_idle}"),
            );
        }
    }

    fn note_attempt(&mut self, attempt: &Attempt) {
        self.attempts.entry(attempt.id).or_default();
        let job = self.jobs.get_mut(&attempt.job).unwrap();
        job.sites.insert(attempt.site.clone());
        if let Some(ending) = attempt.ending() {
            job.was_refused |= ending.outcome == Outcome::Refused;
            job.has_lost_a_try |= matches!(ending.outcome, Outcome::Failed | Outcome::TimedOut);
            job.has_used_paid_time |=
                attempt.rate.millionths() > 0 && attempt.reported.used.secs() > 0;
        }
    }

    /// A miss is laid on a party that can have caused it, and is paid for accordingly.
    fn check_miss(&mut self, job: &Job) {
        let Some(promise) = job
            .promise()
            .filter(|it| it.kept == Some(false) && job.sweep().is_none() && job.step().is_none())
        else {
            return;
        };
        let story = self.story_of(job.id);
        let is_dedicated = |site: &SiteName| self.capacities.contains_key(site);
        let is_insured =
            promise.confidence >= 0.95 && job.request.tries() == 1 && story.has_used_paid_time;
        let is_right = promise.blame.as_ref().is_some_and(|blame| {
            self.trust.may_have_caused(blame, job, &story, is_dedicated)
                && (!is_insured || self.trust.has_paid_rightly(blame, job, &story))
        });
        if !is_right {
            let words = format!(
                "job {} is laid on {:?}, and has paid {}; it ended as {:?} after {:?}: {:?}",
                job.id,
                promise.blame,
                job.progress.cost,
                job.final_state(),
                job.progress.setback,
                job.progress.note
            );
            self.find(Check::MissLaidOnItsCause, words);
        }
        self.count(match promise.blame {
            Some(Blame::Predecessor(_)) => "misses laid on a predecessor",
            Some(Blame::User) => "misses laid on their user",
            Some(Blame::Broker) => "misses laid on the broker",
            _ => "misses laid on a site",
        });
    }

    fn story_of(&self, id: JobId) -> Story {
        let job = &self.jobs[&id];
        let mut story = Story {
            submitted_at: Instant::from_millis(job.submitted_at),
            sites: job.sites.clone(),
            has_own_faults: self.cancelled.contains(&id)
                || self.changed.contains(&id)
                || job.has_asked_for_a_leg
                || job.was_refused && !job.request.portable,
            has_used_paid_time: job.has_used_paid_time,
            ..Story::default()
        };
        for &id in &job.steps {
            let (step, request) = (self.story_of(id), &self.jobs[&id].request);
            story.has_own_faults |= request.name.iter().any(|it| self.unsound.contains(it));
            story.has_own_faults |= self.jobs[&id].has_lost_a_try;
            story.sites.extend(step.sites);
            story.has_own_faults |= step.has_own_faults;
            story.has_used_paid_time |= step.has_used_paid_time;
        }
        for first in job.request.predecessors() {
            let earlier = self.story_of(first);
            story.submitted_at = story.submitted_at.min(earlier.submitted_at);
            story
                .earlier_sites
                .extend(earlier.sites.into_iter().chain(earlier.earlier_sites));
            story.has_own_faults |=
                earlier.has_own_faults || self.jobs[&first].request.sweep.is_some();
        }
        story
    }

    fn check_attempt(&mut self, attempt: &Attempt, store: &Store, now: i64) {
        let (id, outcome) = (attempt.id, attempt.ending().map(|ending| ending.outcome));
        let (truth, job) = (
            self.attempts.entry(id).or_default(),
            self.jobs.get_mut(&attempt.job).unwrap(),
        );
        let is_silent = self
            .heard_at
            .get(&attempt.site)
            .is_none_or(|at| now - at >= SILENCE_MS);
        truth.is_written_off = match outcome {
            Some(Outcome::Lost) => is_silent,
            Some(Outcome::Cancelled) => is_silent || attempt.unit.lease().is_some(),
            Some(Outcome::Moved) => attempt.unit.lease().is_some(),
            _ => false,
        };
        let is_a_lease = attempt.unit.lease().is_some();
        let claimed = if is_a_lease && !attempt.reported.counts {
            0
        } else {
            attempt.reported.results as usize
        };
        let mut is_sound =
            !std::mem::replace(&mut truth.is_closed, true) && claimed <= truth.results.len();
        for (numbers, succeeded) in truth.results.iter().take(claimed) {
            is_sound &= *succeeded || !is_a_lease;
            for number in numbers.clone() {
                let before = job.counted.insert(number, succeeded.then_some(id));
                is_sound &= before.is_none() || before == Some(None) && job.request.tries() > 1;
                if before.is_some() && *succeeded {
                    *self
                        .tally
                        .entry("tasks that failed and then completed")
                        .or_default() += 1;
                }
            }
        }
        if is_a_lease
            && job.request.portable
            && !(0..claimed as u32).all(|piece| store.files.contains(&(id, piece)))
        {
            self.findings.push((
                Check::FilesOfTheCountedRun,
                format!("lease {id} counts without its files"),
            ));
        }
        let what = match outcome {
            _ if truth.is_written_off => "attempts written off",
            Some(Outcome::Moved) => "attempts moved",
            _ => "attempts ended otherwise",
        };
        self.count(what);
        if !is_sound {
            self.find(
                Check::CountedOnce,
                format!("attempt {id} counts what was not done, or was counted before"),
            );
        }
    }

    /// Each task has a record. A completed one names the one run that counts, whose files are
    /// there.
    fn check_tasks(&mut self, job: &Job, store: &Store) {
        let id = job.id;
        for position in (0..job.request.task_count()).filter(|_| job.request.sweep.is_none()) {
            let success = self.jobs[&id]
                .counted
                .get(&position.into())
                .copied()
                .flatten();
            let is_right = match (store.tasks.get(&(id, position)), success) {
                (Some((JobState::Completed, attempt)), Some(success)) => {
                    self.count("tasks checked for their files");
                    *attempt == Some(success)
                        && (!job.request.portable || store.files.contains(&(success, position)))
                }
                (Some((state, _)), None) => *state != JobState::Completed,
                _ => false,
            };
            if !is_right {
                let words = format!(
                    "task {position} of job {id} lacks the record or the files of {success:?}"
                );
                self.find(Check::FilesOfTheCountedRun, words);
            }
        }
    }

    fn check_job(&mut self, job: &Job) {
        let (id, request, counts) = (job.id, &job.request, job.progress.counts);
        let tasks = request
            .array
            .as_ref()
            .map_or(1, |array| array.ranges[0].count);
        let has_completed = counts.completed == tasks;
        self.jobs.get_mut(&id).unwrap().has_completed = Some(has_completed);

        let succeeded = self.jobs[&id]
            .counted
            .iter()
            .filter(|(_, success)| success.is_some())
            .map(|(it, _)| *it);
        let is_true = match job.progress.sweep.as_ref().zip(request.sweep) {
            Some((sweep, search)) => {
                let covered = sweep
                    .coverage
                    .covered()
                    .flat_map(|it| it.start.as_f64() as u64..it.end.as_f64() as u64);
                let is_whole = succeeded.clone().eq(0..search.range.end.as_f64() as u64);
                covered.eq(succeeded) && (is_whole || !has_completed)
            }
            None => succeeded.count() == counts.completed as usize,
        };
        if !is_true
            || counts.completed + counts.failed + counts.timed_out + counts.cancelled != tasks
        {
            self.find(
                Check::CountedOnce,
                format!("job {id} ended with {counts:?}, which is not what was done"),
            );
        }

        let is_orphaned = request
            .after
            .iter()
            .any(|first| self.jobs[first].has_completed == Some(false));
        let is_cancelled =
            self.cancelled.contains(&id) || self.cancelled.contains(&job.payer_job());
        let may_be_refused =
            request.sweep.is_some() && (request.deadline.is_some() || request.budget.is_some());
        let may_fail = self.has_faults
            || may_be_refused
            || self.changed.contains(&id)
            || request.name.iter().any(|it| self.unsound.contains(it));
        if counts.cancelled > 0 && !is_orphaned && !is_cancelled
            || counts.failed + counts.timed_out > 0 && !may_fail
        {
            self.find(
                Check::NoJobLost,
                format!(
                    "job {id} ended with {counts:?} without cause: {:?}",
                    job.progress.note
                ),
            );
        }
        self.count(match () {
            _ if has_completed && request.sweep.is_some() => "sweeps completed",
            _ if has_completed => "other jobs completed",
            _ if counts.cancelled > 0 => "jobs cancelled",
            _ => "jobs failed",
        });
        if let Some(kept) = job.promise().and_then(|promise| promise.kept) {
            self.count(if kept {
                "promises kept"
            } else {
                "promises missed"
            });
        }
    }
}
