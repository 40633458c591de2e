//! Keeping a job's tasks at the broker: while its user holds it, and until the sites have given
//! back what they were sent on its old terms.

use crate::dispatch::bookings::{self, Lanes};
use crate::dispatch::queues;
use crate::lifecycle::{Grid, closing, legs, settlement, stranded};
use crate::market::{guarantor, holds};
use crate::model::order::{Ending, Outcome};
use crate::quoting::lanes::end_of;
use crate::quoting::rejection::Rejection;
use crate::sites::Sites;
use crate::work::Work;
use crate::work::attempt::Attempt;
use crate::work::contract::{Blame, Promise};
use crate::work::job::Withheld;
use crate::{AttemptId, Instant, JobId};

/// Holds a job that has not started. If it then misses its promise, that is its user's doing.
pub(crate) fn hold(grid: &mut Grid, id: JobId, now: Instant) -> Result<(), Rejection> {
    let job = &grid.work[id];
    let has_started = |attempt: &Attempt| attempt.started_at().is_some();
    let has_run = job.is_spread() && job.progress.started_at.is_some();
    let obstacle = if job.sweep().is_some() {
        format!("is a sweep; `feira sweep pause {id}` holds one")
    } else if job.is_stopping() {
        "is being cancelled".into()
    } else if has_run || grid.work.attempts_of(job).any(has_started) {
        "has started, so it cannot be held".into()
    } else {
        grid.work.edit_job(id).note_setback(Blame::User);
        take_back(grid, id, Withheld::ByItsUser, now);
        return Ok(());
    };
    Err(Rejection::Impossible(format!("job {id} {obstacle}")))
}

/// Lets a job go on, if it is held.
pub(crate) fn release(grid: &mut Grid, id: JobId, now: Instant) {
    if grid.work[id].is_held() {
        grid.work.edit_job(id).progress.withheld = Some(Withheld::UntilGivenBack);
        resume_if_given_back(&mut grid.sites, &mut grid.work, id, now);
        settlement::end_if_finished(grid, id, now, now);
    }
}

/// Frees a job's bookings, and has the sites give back its attempts that have not started.
pub(super) fn take_back(grid: &mut Grid, id: JobId, why: Withheld, now: Instant) {
    // Until all are called in, none that ends lets the job go on.
    grid.work.edit_job(id).progress.withheld = Some(Withheld::ByItsUser);
    for attempt in grid.work[id].progress.attempts.clone() {
        if grid.work[attempt].is_booked() {
            closing::close_attempt(grid, attempt, Ending::at(now, Outcome::Moved, None), now);
        } else {
            grid.work.recall(attempt);
            grid.sites.mark_new_orders(&grid.work[attempt].site);
        }
    }
    grid.work.edit_job(id).progress.withheld = Some(why);
    queues::enqueue(&mut grid.sites, &grid.work[id]);
}

/// Lets a job go on that has only waited for its sites, once none has anything to give back.
pub(super) fn resume_if_given_back(sites: &mut Sites, work: &mut Work, id: JobId, now: Instant) {
    let job = &work[id];
    if job.progress.withheld != Some(Withheld::UntilGivenBack)
        || work.attempts_of(job).any(Attempt::is_recalled)
    {
        return;
    }
    work.edit_job(id).progress.withheld = None;
    stranded::fail_if_turned_away(sites, work, id);

    let was_due_at = work[id].due_at(now);
    let is_whole = work[id].progress.todo.count() == work[id].request.task_count();
    if work[id].request.checkpoint.is_some() && work[id].promise().is_some() {
        let is_in_time = book_its_legs(sites, work, id, now);
        work.mark_risk(id, !is_in_time);
    } else if is_whole && work[id].promise().is_some() {
        let is_in_time = book_its_promise(sites, work, id, now).unwrap_or(false);
        work.mark_risk(id, !is_in_time);
    }
    if work[id].progress.setback == Some(Blame::User) {
        note_if_put_off(work, id, was_due_at, now);
    }
    queues::enqueue(sites, &work[id]);
}

/// If a hold or a change has put a job's end off, its user answers for those that come after it.
pub(super) fn note_if_put_off(work: &mut Work, id: JobId, was_due_at: Instant, now: Instant) {
    if work[id].due_at(now) > was_due_at {
        for next in work.dependents_of(id) {
            work.edit_job(next).note_setback(Blame::User);
        }
    }
}

/// Acts on the end of an attempt that its site may have had to give back. If that comes too late
/// for the job's promise, the site of the promise has had no part in it.
pub(super) fn follow_a_return(sites: &mut Sites, work: &mut Work, ended: &Attempt, now: Instant) {
    let was_awaited = work[ended.job].progress.withheld == Some(Withheld::UntilGivenBack);
    resume_if_given_back(sites, work, ended.job, now);

    let job = &work[ended.job];
    let is_too_late = |it: &&Promise| it.is_at_risk() && now + job.request.limit() > it.deadline;
    if let Some(promise) = job.promise().filter(is_too_late).filter(|_| was_awaited) {
        let overdue = guarantor::overdue(promise.deadline, now);
        let blame = guarantor::blame(sites, work.attendance(), job, &ended.site, overdue);
        work.edit_job(ended.job).note_setback(blame);
    }
}

/// Acts on the start of an attempt that its site was to give back. It keeps the limit that it was
/// ordered with, and a job that has no other task is held no longer.
pub(super) fn follow_a_start(grid: &mut Grid, id: AttemptId, now: Instant) {
    let Grid {
        sites,
        work,
        accounts,
    } = grid;
    let Attempt {
        job,
        site,
        rate,
        booking,
        ..
    } = work[id].clone();
    let words = format!("`{site}` started it before it could be taken back");

    let started = work.edit_job(job);
    started.note_setback(Blame::User);
    if started.is_spread() {
        started.progress.note = Some(format!("for some of its tasks, {words}"));
    } else {
        if started.request.checkpoint.is_none() {
            started.request.time = Some(booking.limit);
        }
        (started.progress.withheld, started.progress.note) = (None, Some(words));
    }
    // A job that cannot cover its old limit pays what is held.
    holds::cover_the_rest(accounts, work, job, rate, now).ok();
    resume_if_given_back(sites, work, job, now);
}

/// Books the next leg of each waiting task, and says whether all then end in time.
fn book_its_legs(sites: &mut Sites, work: &mut Work, id: JobId, now: Instant) -> bool {
    let booked = std::iter::from_fn(|| legs::book_next(sites, work, id, now));
    let late = booked.filter(|(_, is_in_time)| !is_in_time).count();
    late == 0 && work[id].progress.todo.is_empty()
}

/// Books all of a job's tasks at the site of its promise, and says whether they end in time there.
fn book_its_promise(sites: &mut Sites, work: &mut Work, id: JobId, now: Instant) -> Option<bool> {
    let job = &work[id];
    let mut promise = job.promise()?.clone();
    let awaited = job.awaits().map(|first| work[first].due_at(now));
    let site = sites.edit(&promise.site);
    let from = awaited
        .chain(job.not_before)
        .chain(job.request.begin)
        .fold(site.opens_at(&job.user, now), Instant::max);

    let access = site.job_access(job).filter(|_| site.has_schedule())?;
    let rate = job.contract.quoted_at(&promise.site)?.rate;
    let lanes = site
        .best_lanes(&job.request, access, true, from, now)
        .ok()?;
    promise.finish_by = end_of(&lanes);

    let lanes = Lanes {
        site: &promise.site,
        access,
        rate,
        lanes: &lanes,
    };
    bookings::book_lanes(sites, work, id, lanes, now);
    sites.mark_for_dispatch(&promise.site);
    let is_in_time = promise.finish_by <= promise.deadline;
    work.set_promise(id, Some(promise));
    Some(is_in_time)
}
