//! What the end of an attempt does to its job: which tasks or numbers count, which fail, and which
//! are tried again.

use crate::model::lease::Lease;
use crate::model::limits::joined;
use crate::model::order::{Certainty, Ending, Outcome, Place, TaskResult};
use crate::model::tasks::TaskRange;
use crate::sites::site::Site;
use crate::work::attempt::Attempt;
use crate::work::contract::Blame;
use crate::work::job::{Job, JobState, RunEnd};
use crate::work::legs;
use crate::work::sweep::{Ended, Fate};
use crate::work::task::{LogSpan, LostOutput, Run};
use crate::work::tries::Failure;
use crate::work::unit::Unit;
use crate::work::{Work, WorkChanges};
use crate::{AttemptId, Credits, Instant, SiteName, Span};

/// A job fails when this many attempts in a row are lost.
const MOST_LOSSES: u32 = 3;
pub(super) const CANCELLED_ALONE: &str = "the rest of its job was not";
const NO_REASON: &str = "no reason was given";

/// What is left to do once a job has taken a unit back.
#[derive(Debug, PartialEq)]
pub(crate) enum Sequel {
    /// So many of the unit's tasks had no result. They wait again, as far as the job goes on.
    Tasks {
        unfinished: u32,
        ending: Ending,
    },
    Lease(LeaseSequel),
}

/// What a sweep has to act on after one of its leases.
#[derive(Debug, PartialEq)]
pub(crate) struct LeaseSequel {
    pub lease: Lease,
    /// Whether the lease's numbers are now covered.
    pub counts: bool,
    /// Whether the lease has printed the line that ends the sweep.
    pub is_a_hit: bool,
    /// The other leases of the same part, which now never count.
    pub beaten: Vec<AttemptId>,
}

impl Work {
    /// Takes an attempt out, ends it, and gives its unit back to its job. `site` is the attempt's.
    pub fn end_attempt(
        &mut self,
        id: AttemptId,
        ending: Ending,
        site: &Site,
        now: Instant,
    ) -> (Attempt, Sequel) {
        let mut attempt = self.attempts.remove(id);
        let job = self.jobs.edit(attempt.job);
        job.progress.attempts.remove(&id);

        let sequel = match attempt.unit {
            Unit::Tasks(_) | Unit::Leg { .. } => {
                end_tasks(job, &mut attempt, ending, site, &mut self.changes, now)
            }
            Unit::Lease(lease) => {
                Sequel::Lease(end_lease(job, &mut attempt, lease, ending, site, now))
            }
        };
        if let Some(usage) = &attempt.reported.usage {
            let (ran, so_far) = (
                attempt.reported.used,
                job.progress.usage.take().unwrap_or_default(),
            );
            job.progress.usage = Some(Box::new(so_far.plus(job.progress.used - ran, usage, ran)));
        }
        (attempt, sequel)
    }
}

fn end_tasks(
    job: &mut Job,
    attempt: &mut Attempt,
    mut ending: Ending,
    site: &Site,
    changes: &mut WorkChanges,
    now: Instant,
) -> Sequel {
    let unfinished = attempt.unfinished();
    let reported = ending.outcome;
    ending.outcome = believed_outcome(job, attempt, &ending, site, now);
    let is_called_off = matches!(reported, Outcome::Cancelled | Outcome::Moved);
    // The site only did what the broker asked of it before a restore.
    if is_called_off && ending.outcome == Outcome::Lost && attempt.reported.epoch > 0 {
        job.note_setback(Blame::Broker);
    }
    let ending = legs::believed_ending(job, attempt, ending);
    let is_barred = is_barred(job, attempt, &ending);
    let is_taken_back = ending.outcome == Outcome::Moved && job.progress.withheld.is_some();
    let mut note = note_on(&ending, &attempt.site).filter(|_| !is_taken_back);
    if is_barred {
        note = joined([note, Some(barring(job, ending.certainty))]);
    }
    note_ending(job, attempt, note.clone());
    if !is_taken_back {
        note_setback(job, attempt, &ending, site);
    }

    let mut waiting = unfinished;
    if unfinished.count > 0 {
        let (id, position) = (attempt.id, unfinished.first);
        changes.log_spans.push(LogSpan {
            attempt: id,
            position,
            ends: LogSpan::REST,
        });
        match fate_of_the_first_task(job, attempt, ending.outcome) {
            _ if is_barred => {
                cut_short(job, attempt, &ending, JobState::Failed, note.clone());
                waiting = unfinished.after(unfinished.count);
                if unfinished.count > 1 {
                    job.end_unrun(unfinished.after(1), JobState::Failed, note);
                }
            }
            Some(state) => {
                cut_short(job, attempt, &ending, state, note);
                waiting = unfinished.after(1);
            }
            None if job.is_stopping() || attempt.amendments.skipped.contains(&position) => {}
            None if ending.outcome == Outcome::Requeued => {
                count_time_cut_short(job, attempt, &ending);
                *job.progress.restarts.entry(position).or_default() += 1;
            }
            None if ending.outcome == Outcome::Saved => {
                count_time_cut_short(job, attempt, &ending);
                changes.states.push(job.count_leg(attempt, &ending));
            }
            None => changes.lost_output.push(LostOutput {
                attempt: id,
                from: attempt.reported.log_ends[0],
            }),
        }
    }

    job.progress.todo.put(waiting);
    for &position in attempt.amendments.skipped.range(waiting.positions()) {
        job.progress.todo.remove(position);
        job.end_unrun(
            TaskRange::one(position),
            JobState::Cancelled,
            Some(CANCELLED_ALONE.into()),
        );
    }
    if job.is_stopping() {
        job.drop_todo(JobState::Cancelled);
    } else if ending.outcome == Outcome::Lost && job.progress.losses >= MOST_LOSSES {
        job.progress.has_lost_files = true;
        job.drop_todo(JobState::Failed);
    }

    attempt.end(ending.clone());
    Sequel::Tasks {
        unfinished: unfinished.count,
        ending,
    }
}

/// Whether none of a lost attempt's unfinished tasks may run again: one that forbids it may have
/// run, or one that runs in place may still.
fn is_barred(job: &Job, attempt: &Attempt, ending: &Ending) -> bool {
    ending.outcome == Outcome::Lost
        && !attempt.is_booked()
        && match ending.certainty {
            Certainty::Witnessed => false,
            Certainty::Forgotten => job.request.no_retry,
            Certainty::Unconfirmed => job.request.no_retry || attempt.place != Place::Fresh,
        }
}

fn barring(job: &Job, certainty: Certainty) -> String {
    match certainty {
        Certainty::Unconfirmed => format!(
            "it may still run there, so it is not run again; once it has stopped, use `feira retry {}`",
            job.id
        ),
        _ => format!("it is not run again; `feira retry {}` does that", job.id),
    }
}

/// Has a job tell of an attempt's ending, beside what its one task has said of itself.
fn note_ending(job: &mut Job, attempt: &Attempt, note: Option<String>) {
    let before = job.progress.note.take();
    job.progress.note = match job.request.array {
        _ if job.is_stopping() => before,
        Some(_) => note.or(before),
        None => joined([note, before.filter(|_| attempt.reported.results > 0)]),
    };
}

/// Ends the first task that has no result.
fn cut_short(
    job: &mut Job,
    attempt: &mut Attempt,
    ending: &Ending,
    state: JobState,
    reason: Option<String>,
) {
    let used = count_time_cut_short(job, attempt, ending);
    job.progress.has_lost_files |= ending.has_left_files || ending.outcome == Outcome::Lost;

    let usage = attempt
        .reported
        .usage
        .as_ref()
        .filter(|_| attempt.unit.is_one_task());
    let run = Run {
        attempt: attempt.id,
        first_attempt: attempt.id,
        site: attempt.site.clone(),
        number: job.try_number(),
        started_at: attempt.task_started_at(),
        ended_at: ending.at,
        exit_code: None,
        signal: None,
        used,
        cpu: usage.and_then(|usage| usage.cpu),
        peak_memory_mb: usage.and_then(|usage| usage.peak_memory_mb),
    };
    let failure = match ending.outcome {
        Outcome::TimedOut => Some(Failure::OutOfTime),
        Outcome::Failed if attempt.started_at().is_some() => Some(out_of_memory(attempt)),
        _ => None,
    };
    job.end_run(
        attempt.unfinished().first,
        RunEnd {
            state,
            reason,
            failure,
        },
        run,
    );
}

/// Adds the time of the task that has no result to what is paid for, and returns it.
fn count_time_cut_short(job: &mut Job, attempt: &mut Attempt, ending: &Ending) -> Span {
    let used = match ending.outcome {
        Outcome::Lost | Outcome::Evicted => Span::ZERO,
        _ => ending
            .cut_short
            .min(attempt.local_task_limit(job.request.limit())),
    };
    attempt.reported.used += used;
    job.progress.used += used;
    used
}

/// The failure of a task that its engine or the kernel has stopped, which they do for memory above
/// all.
pub(super) fn out_of_memory(attempt: &Attempt) -> Failure {
    let nodes = attempt.booking.slot.shares.len().max(1) as u64;
    let given = attempt
        .reported
        .given
        .as_ref()
        .and_then(|given| given.memory_mb);
    let had_mb = given.or(attempt.priced.map(|size| size.memory_mb));
    Failure::OutOfMemory {
        had_mb: had_mb.filter(|size| *size > 0).map(|size| size / nodes),
    }
}

/// The outcome that a site has reported, held against what the broker has asked of it and can be
/// true there.
fn believed_outcome(
    job: &Job,
    attempt: &Attempt,
    ending: &Ending,
    site: &Site,
    now: Instant,
) -> Outcome {
    let reported = ending.outcome;
    let was_never_queued = attempt.reported.engine_id.is_none()
        && !site.is_silent(now)
        && ending.certainty != Certainty::Forgotten;
    match reported {
        Outcome::Finished if attempt.unfinished().count == 0 => Outcome::Finished,
        Outcome::TimedOut | Outcome::Failed => reported,
        _ if attempt.is_cancelling() => Outcome::Cancelled,
        // A broker that has since been restored may have called it off, and nobody knows why.
        // A booking is called off by this broker alone.
        Outcome::Cancelled if attempt.reported.epoch > 0 && !attempt.is_booked() => Outcome::Lost,
        // An agent that never had a recalled attempt reports it as lost.
        Outcome::Lost if attempt.is_recalled() && was_never_queued => Outcome::Moved,
        Outcome::Moved if !attempt.is_recalled() && !attempt.is_booked() => Outcome::Lost,
        // Each requeue adds to the hold, so a site that lends must not be able to make one up.
        Outcome::Requeued
            if attempt.place == Place::Fresh && !attempt.amendments.asks_for_a_requeue() =>
        {
            Outcome::Lost
        }
        Outcome::SetupFailed | Outcome::Deferred if job.request.setup.is_none() => Outcome::Lost,
        Outcome::Saved
            if attempt
                .unit
                .leg_number()
                .and(attempt.started_at())
                .is_none() =>
        {
            Outcome::Lost
        }
        Outcome::Evicted if !site.is_workstation() => Outcome::Lost,
        Outcome::Finished if attempt.reported.results == 0 => Outcome::Lost,
        _ => reported,
    }
}

/// What the job's user is told of an ending.
fn note_on(ending: &Ending, site: &SiteName) -> Option<String> {
    let words = ending.note.as_deref().unwrap_or(NO_REASON);
    Some(match ending.outcome {
        Outcome::Refused => format!("`{site}` refused it: {words}"),
        Outcome::Moved => match &ending.note {
            Some(words) => format!("it was taken back from `{site}`: {words}"),
            None => format!("it was moved from `{site}`, to start sooner"),
        },
        Outcome::SetupFailed => format!("its setup failed at `{site}`: {words}"),
        Outcome::Deferred => format!("an attempt at `{site}` was put off: {words}"),
        Outcome::Requeued => "it was requeued".into(),
        Outcome::Saved => legs::note_on_a_save(ending.save?.cause, site)?,
        Outcome::Evicted => format!("the owner of `{site}` came back, so it left there"),
        Outcome::Lost => format!("an attempt at `{site}` was lost: {words}"),
        Outcome::Finished | Outcome::Cancelled | Outcome::TimedOut | Outcome::Failed => {
            ending.note.clone()?
        }
    })
}

/// Counts an attempt that came to nothing through no fault of its tasks. The job then keeps to its
/// offer's site no longer.
fn note_setback(job: &mut Job, attempt: &Attempt, ending: &Ending, site: &Site) {
    match ending.outcome {
        Outcome::Finished | Outcome::Cancelled | Outcome::TimedOut | Outcome::Failed => return,
        Outcome::Saved => return (job.target, job.not_before) = (None, None),
        Outcome::Refused | Outcome::SetupFailed => note_refusal(job, attempt, ending),
        Outcome::Moved => job.progress.moves += 1,
        Outcome::Requeued => job.progress.losses = 0,
        Outcome::Deferred => {}
        Outcome::Lost => job.progress.losses += 1,
        Outcome::Evicted => {
            job.not_before = None;
            job.progress.losses += u32::from(must_not_start_again(job, attempt));
        }
    }
    job.target = None;
    if ending.outcome != Outcome::Moved {
        job.note_setback(blame_for(job, attempt, ending, site));
    }
}

/// Whose fault it is that an attempt was lost, refused or evicted.
fn blame_for(job: &Job, attempt: &Attempt, ending: &Ending, site: &Site) -> Blame {
    let request = &job.request;
    let may_be_the_jobs_fault = request.has_engine_options() || !request.portable;
    match ending.outcome {
        _ if ending.certainty == Certainty::Forgotten => Blame::Broker,
        Outcome::Lost | Outcome::Refused if site.is_own(&job.user) => Blame::User,
        Outcome::Refused if may_be_the_jobs_fault => Blame::User,
        Outcome::Deferred if attempt.booking.pace.setup == Span::ZERO => Blame::Broker,
        Outcome::Requeued | Outcome::SetupFailed | Outcome::Deferred => Blame::User,
        _ => Blame::Site(site.name().clone()),
    }
}

fn note_refusal(job: &mut Job, attempt: &Attempt, ending: &Ending) {
    let words = ending.note.as_deref().unwrap_or(NO_REASON);
    job.progress
        .refused_by
        .insert(attempt.site.clone(), words.to_owned());
}

/// The state in which an outcome ends the first task that has no result. With none, that task waits
/// again too.
fn fate_of_the_first_task(job: &Job, attempt: &Attempt, outcome: Outcome) -> Option<JobState> {
    let is_given_up = job.request.no_retry || job.progress.losses >= MOST_LOSSES;
    match outcome {
        Outcome::Cancelled => Some(JobState::Cancelled),
        Outcome::TimedOut => Some(JobState::TimedOut),
        Outcome::Failed => Some(JobState::Failed),
        Outcome::Evicted | Outcome::Requeued if must_not_start_again(job, attempt) => {
            Some(JobState::Failed)
        }
        Outcome::Lost if is_given_up => Some(JobState::Failed),
        Outcome::Finished
        | Outcome::Refused
        | Outcome::Moved
        | Outcome::Evicted
        | Outcome::Requeued
        | Outcome::SetupFailed
        | Outcome::Deferred
        | Outcome::Saved
        | Outcome::Lost => None,
    }
}

fn must_not_start_again(job: &Job, attempt: &Attempt) -> bool {
    job.request.no_retry && attempt.started_at().is_some()
}

/// Only a lease that counts is paid for, or one that its user stopped.
fn end_lease(
    job: &mut Job,
    attempt: &mut Attempt,
    lease: Lease,
    mut ending: Ending,
    site: &Site,
    now: Instant,
) -> LeaseSequel {
    // An agent that never had a cancelled lease reports it as lost.
    if attempt.is_cancelling() && ending.outcome == Outcome::Lost && attempt.started_at().is_none()
    {
        ending = Ending::at(ending.at, Outcome::Cancelled, None);
    }
    attempt.reported.used = time_of_a_lease(attempt, &ending);
    job.progress.used += attempt.reported.used;

    let ended = Ended {
        lease,
        site: &attempt.site,
        machine: machine_of(attempt, site).cloned().unwrap_or_default(),
        fate: fate_of_a_lease(job, attempt, &ending, site, now),
        results: &attempt.reported.pieces,
        used: attempt.reported.used,
        staging: attempt.reported.staging,
    };
    let was_stopped =
        job.is_stopping() && matches!(ending.outcome, Outcome::Cancelled | Outcome::Finished);
    let sweep = job.sweep_mut();
    let (has_printed, is_latest) = (sweep.has_printed(attempt.id), sweep.is_latest(attempt.id));
    let beaten = sweep.handle_end(attempt.id, &ended, now);
    let counts = beaten.is_some();

    match ending.outcome {
        Outcome::Refused | Outcome::SetupFailed => {
            sweep.last_error = note_on(&ending, &attempt.site);
            note_refusal(job, attempt, &ending);
        }
        Outcome::Finished if matches!(ended.fate, Fate::Failed(_) | Fate::TimedOut { .. }) => {
            ending.outcome = Outcome::Failed;
        }
        _ => {}
    }
    if !(counts || was_stopped && is_latest) {
        attempt.rate = Credits::ZERO;
    }
    attempt.reported.counts |= counts;
    attempt.end(ending);

    LeaseSequel {
        lease,
        counts,
        is_a_hit: counts && has_printed,
        beaten: beaten.unwrap_or_default(),
    }
}

/// The time of a lease's pieces, with that of one that was cut short. Where the site does not say,
/// the clock does.
fn time_of_a_lease(attempt: &Attempt, ending: &Ending) -> Span {
    let counted = attempt.reported.used;
    let cut_short = match attempt.started_at() {
        _ if ending.cut_short > Span::ZERO => ending.cut_short,
        Some(started_at) if ending.outcome != Outcome::Finished => ending.at - started_at - counted,
        _ => Span::ZERO,
    };
    (counted + cut_short).min(attempt.booking.local_limit())
}

fn fate_of_a_lease(
    job: &Job,
    attempt: &Attempt,
    ending: &Ending,
    site: &Site,
    now: Instant,
) -> Fate {
    let pieces = &attempt.reported.pieces;
    let timed_out = || Fate::TimedOut {
        limit: attempt.booking.limit,
        could_be_longer: attempt.booking.limit < longest_lease(job, attempt, site),
    };
    match (
        ending.outcome,
        pieces.iter().find(|result| !result.is_success()),
    ) {
        _ if job.is_stopping() => Fate::Returned,
        (Outcome::TimedOut, _) => timed_out(),
        (Outcome::Finished, Some(result)) if result.timed_out => timed_out(),
        (
            Outcome::Finished,
            Some(TaskResult {
                fault: Some(words), ..
            }),
        ) => Fate::Failed(words.clone()),
        (Outcome::Finished, Some(TaskResult { exit_code, .. })) => {
            Fate::Failed(match &ending.note {
                Some(words) => format!("exit code {exit_code}: {words}"),
                None => format!("exit code {exit_code}"),
            })
        }
        (Outcome::Finished, None) if !pieces.is_empty() => Fate::Searched,
        (Outcome::Lost, _) if site.is_silent(now) || ending.certainty == Certainty::Forgotten => {
            Fate::Returned
        }
        (Outcome::Finished | Outcome::Failed | Outcome::Lost, _) => {
            Fate::Failed(ending.note.as_deref().unwrap_or(NO_REASON).to_owned())
        }
        (
            Outcome::Cancelled
            | Outcome::Refused
            | Outcome::Evicted
            | Outcome::Moved
            | Outcome::Requeued
            | Outcome::SetupFailed
            | Outcome::Deferred
            | Outcome::Saved,
            _,
        ) => Fate::Returned,
    }
}

/// The longest limit that the job, the attempt's partition and the site's owner allow.
fn longest_lease(job: &Job, attempt: &Attempt, site: &Site) -> Span {
    let mut partitions = site.plan().inventory.partitions.iter();
    let partition = partitions.find(|found| found.name == attempt.booking.partition);
    let engines = partition.and_then(|partition| partition.max_time);
    let lent = site
        .profile()
        .policy
        .lend_longest
        .filter(|_| attempt.booking.is_lent);
    engines
        .into_iter()
        .chain(lent)
        .fold(job.request.limit(), Span::min)
}

/// The machine that ran an attempt: the site's only one, or else the one that the runner named if
/// the site has it.
fn machine_of<'a>(attempt: &'a Attempt, site: &'a Site) -> Option<&'a String> {
    match &site.plan().inventory.machines[..] {
        [only] => Some(&only.name),
        _ => attempt
            .named_machine()
            .filter(|name| site.machines().contains_key(*name)),
    }
}
