//! Ending attempts: on their sites' word, by cancellation, or for silence; and trying their tasks
//! again.

use crate::dispatch::candidates::{self, Batch};
use crate::dispatch::replanning::Displaced;
use crate::dispatch::{bookings, moves, orders, queues};
use crate::lifecycle::{
    Grid, flows, interruptions, legs, settlement, stranded, sweeps, withholding,
};
use crate::model::order::{Certainty, Ending, Outcome, Place};
use crate::model::schedule::Contact;
use crate::sites::Sites;
use crate::sites::site::Site;
use crate::sites::waits::Departure;
use crate::work::Work;
use crate::work::attempt::Attempt;
use crate::work::contract::Blame;
use crate::work::ending::Sequel;
use crate::{AttemptId, Instant, JobId, SiteName, Span};

/// The turn of a promised job whose tasks come back: ahead of all others.
const FIRST_TURN: u64 = 0;

/// After so long a silence a site is written off with all that it has.
const LONGEST_SILENCE: Span = Span::from_secs(30 * 86_400);

/// Ends an attempt, and its job if nothing else of that is left.
pub(super) fn close(grid: &mut Grid, id: AttemptId, ending: Ending, now: Instant) {
    let (job, at) = (grid.work[id].job, ending.at);
    close_attempt(grid, id, ending, now);
    settlement::end_if_finished(grid, job, at, now);
}

/// The one way in which an attempt ends, whatever its unit: its slot is freed, its job takes the
/// unit back, the time is paid for, and what is left gets another try. The caller ends the job.
pub(super) fn close_attempt(grid: &mut Grid, id: AttemptId, ending: Ending, now: Instant) {
    grid.sites.free_room(id, &grid.work[id].later_legs);
    let site = grid.sites.edit(&grid.work[id].site);
    site.unbook(id, &grid.work[id].booking);
    let (attempt, sequel) = grid.work.end_attempt(id, ending, site, now);

    settlement::pay_for(grid, &attempt, now);
    flows::note_a_late_part(grid, &attempt, now);
    match sequel {
        Sequel::Tasks { unfinished, ending } => {
            if ending.outcome == Outcome::Requeued {
                interruptions::pay_for_another_run(grid, &attempt, now);
            }
            retry(
                &mut grid.sites,
                &mut grid.work,
                &attempt,
                unfinished,
                &ending,
                now,
            );
        }
        Sequel::Lease(sequel) => sweeps::after_lease(grid, &attempt, sequel, now),
    }

    // A dedicated site has no engine to keep its history.
    if grid.sites[&attempt.site].is_dedicated()
        && let Some(record) = grid.work.history_record(&attempt)
    {
        grid.sites.add_to_history(record);
    }
    grid.work.archive_attempt(attempt);
}

/// Stops a job if it is open, and a flow with all of its steps. It ends once its sites confirm that,
/// or at once where they are silent.
pub(crate) fn cancel(grid: &mut Grid, id: JobId, why: Option<String>, now: Instant) {
    if let Some(job) = grid.work.job(id) {
        // No site has had the chance to be late with a job that still awaits another.
        if job.awaits().next().is_some() {
            grid.work.edit_job(id).note_setback(Blame::User);
        }
        stop_attempts(grid, id, why, now);

        let steps = Vec::from_iter(grid.work.steps_of(&grid.work[id]).map(|step| step.id));
        for &step in &steps {
            stop_attempts(grid, step, Some("its flow was cancelled".into()), now);
        }
        for ended in steps.into_iter().chain([id]) {
            settlement::end_if_finished(grid, ended, now, now);
        }
    }
}

/// Stops one task of an open job. Where a batch holds other tasks too, its runner is told to skip
/// this one, so that no other is cut short. A batch that has nothing left to run is stopped.
pub(crate) fn cancel_task(grid: &mut Grid, job: JobId, position: u32, now: Instant) {
    if grid.work.cancel_waiting(job, position) {
        queues::enqueue(&mut grid.sites, &grid.work[job]);
        return settlement::end_if_finished(grid, job, now, now);
    }
    let holds_it = |attempt: &&Attempt| attempt.unfinished().positions().contains(&position);
    let holder = grid.work.attempts_of(&grid.work[job]).find(holds_it);
    let Some(id) = holder.map(|attempt| attempt.id) else {
        return;
    };

    let attempt = grid.work.edit_attempt(id);
    let unfinished = attempt.unfinished();
    if unfinished.count > 1 {
        attempt.amend().skipped.insert(position);
        grid.sites.mark_new_orders(&attempt.site);
    }
    let skipped = attempt.amendments.skipped.range(unfinished.positions());
    if unfinished.count == 1 || skipped.count() == unfinished.count as usize {
        stop_attempt(grid, id, now);
        settlement::end_if_finished(grid, job, now, now);
    }
}

/// Cancels a job's tasks and attempts. The caller ends the job.
pub(super) fn stop_attempts(grid: &mut Grid, job: JobId, why: Option<String>, now: Instant) {
    grid.work.stop_job(job, why);
    for id in grid.work[job].progress.attempts.clone() {
        stop_attempt(grid, id, now);
    }
    queues::enqueue(&mut grid.sites, &grid.work[job]);
}

/// An attempt ends once its site confirms that it has stopped, or at once if no site can.
pub(super) fn stop_attempt(grid: &mut Grid, id: AttemptId, now: Instant) {
    let attempt = grid.work.edit_attempt(id);
    attempt.cancel();
    grid.sites.mark_new_orders(&attempt.site);
    if attempt.is_booked() || grid.sites[&attempt.site].is_silent(now) {
        close_attempt(grid, id, Ending::at(now, Outcome::Cancelled, None), now);
    }
}

/// Ends the attempts whose bookings their site can no longer honour.
pub(super) fn withdraw(grid: &mut Grid, Displaced(attempts): Displaced, now: Instant) {
    let why = "it no longer has the machines that were booked";
    for &id in &attempts {
        let (job, site) = (grid.work[id].job, grid.work[id].site.clone());
        grid.work.edit_job(job).note_setback(Blame::Site(site));
    }
    close_all(
        grid,
        attempts,
        &Ending::at(now, Outcome::Refused, Some(why.into())),
        now,
    );
}

/// Ends those of some attempts that are open. Ending one can cancel another, whose job came after
/// it.
pub(super) fn close_all(grid: &mut Grid, attempts: Vec<AttemptId>, ending: &Ending, now: Instant) {
    for id in attempts {
        if grid.work.attempt(id).is_some() {
            close(grid, id, ending.clone(), now);
        }
    }
}

/// Gives up those attempts of a silent site that are not worth waiting for.
pub(crate) fn give_up_on_silence(grid: &mut Grid, name: &SiteName, now: Instant) {
    if !grid.sites[name].is_silent(now) {
        return;
    }
    for id in grid.sites[name].ordered().clone() {
        let Grid { sites, work, .. } = grid;
        if work
            .attempt(id)
            .is_some_and(|attempt| is_given_up(sites, work, attempt, now))
        {
            let ending = Ending::lost(now, Certainty::Unconfirmed, "the site fell silent");
            close(grid, id, ending, now);
        }
    }
}

/// Silence alone ends an attempt only if it was being cancelled, is a lease, or is portable and
/// either past its limit or needed elsewhere for its promise. Any other waits for its site until
/// that is written off.
fn is_given_up(sites: &Sites, work: &Work, attempt: &Attempt, now: Instant) -> bool {
    let (job, site) = (&work[attempt.job], &sites[&attempt.site]);
    let may_run_again = attempt.place == Place::Fresh && !job.request.no_retry;
    let is_expected_back = site
        .agent_policy()
        .is_some_and(|policy| policy.contact == Contact::OverSsh);
    let is_overdue = !is_expected_back && should_have_ended(site, attempt, now);

    attempt.is_cancelling()
        || site.silence(now) >= LONGEST_SILENCE
        || attempt.unit.lease().is_some()
        || may_run_again && (is_overdue || moves::is_last_chance(sites, job, attempt, now))
}

/// A leg that was not seen to start may do so until its order expires, and would then run beside
/// the one that took its place. Any other such attempt is taken to have kept to its plan.
fn should_have_ended(site: &Site, attempt: &Attempt, now: Instant) -> bool {
    match attempt.due_at() {
        Some(due_at) => due_at < now,
        None if attempt.unit.leg_number().is_some() => {
            site.silence(now) > orders::expiry(site, attempt) + attempt.booking.longest_run()
        }
        None => attempt.booking.slot.period.end < now,
    }
}

/// Finds a place for the tasks that an ended attempt has left. Those of a promise or a move are
/// booked at once, and others wait for their turn.
fn retry(
    sites: &mut Sites,
    work: &mut Work,
    attempt: &Attempt,
    unfinished: u32,
    ending: &Ending,
    now: Instant,
) {
    let id = attempt.job;
    stranded::fail_if_turned_away(sites, work, id);
    let (is_promised, has_moved) = (
        work[id].promise().is_some(),
        ending.outcome == Outcome::Moved,
    );
    if is_promised {
        queues::dequeue(sites, &work[id]);
        work.edit_job(id).progress.turn = FIRST_TURN;
    }

    let batch = Batch {
        tasks: work[id].progress.todo.count().min(unfinished),
        limit: attempt.booking.limit,
    };
    let is_urgent = batch.tasks > 0 && (is_promised || has_moved) && !work[id].is_blocked();
    let is_a_leg = attempt.unit.leg_number().is_some();
    let next = match (is_urgent, is_a_leg) {
        (true, true) => book_the_next_leg(sites, work, attempt, ending, now),
        (true, false) => book_elsewhere(sites, work, id, batch, now),
        (false, _) => None,
    };
    if is_a_leg && !is_promised && !has_moved {
        legs::aim_next(sites, work, id, now);
    }
    match next {
        Some(next) if has_moved => sites.pass_wait_sample_on(attempt.id, next),
        _ => sites.learn_wait(attempt.id, batch.limit, Departure::GaveUp(ending.at)),
    }

    sites.mark_for_dispatch(&attempt.site);
    queues::enqueue(sites, &work[id]);
    withholding::follow_a_return(sites, work, attempt, now);
}

/// Plans a task's legs anew, and warns if they no longer keep its promise.
fn book_the_next_leg(
    sites: &mut Sites,
    work: &mut Work,
    last: &Attempt,
    ending: &Ending,
    now: Instant,
) -> Option<AttemptId> {
    let booked = legs::book_next(sites, work, last.job, now);
    let is_in_time = booked.is_some_and(|(_, is_in_time)| is_in_time);
    if !is_in_time && ending.outcome == Outcome::Saved {
        let blame = legs::blame_after(sites, work, last, ending);
        work.edit_job(last.job).note_setback(blame);
    }
    if !is_in_time {
        work.mark_risk(last.job, true);
    }
    booked.map(|(next, _)| next)
}

/// Books a batch at the site that does best by it, if one takes work.
fn book_elsewhere(
    sites: &mut Sites,
    work: &mut Work,
    id: JobId,
    batch: Batch,
    now: Instant,
) -> Option<AttemptId> {
    work.edit_job(id).not_before = None;
    let best = candidates::best_for(sites, sites.iter(), &work[id], batch, now);
    let end = best.as_ref().map(|best| best.slot.period.end);
    if end.is_none() || end > work[id].request.deadline {
        work.mark_risk(id, true);
    }

    let best = best?;
    sites.mark_for_dispatch(&best.site);
    Some(bookings::book(sites, work, id, best, now))
}
