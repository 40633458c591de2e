//! Changing an open job, in the way that `quoting::revision` has found.

use crate::dispatch::queues;
use crate::lifecycle::{Grid, admission, settlement, withholding};
use crate::market::holds;
use crate::market::rules::Market;
use crate::model::request::Request;
use crate::planning::timeline::Period;
use crate::quoting::contract;
use crate::quoting::quote::Quote;
use crate::quoting::rejection::Rejection;
use crate::quoting::revision::Revision;
use crate::work::contract::{Blame, Contract, Promise};
use crate::work::job::Withheld;
use crate::{AttemptId, Credits, Instant, JobId, Span};

/// Gives a job the request that its user wants. If that fails, nothing has changed.
pub(crate) fn apply(
    grid: &mut Grid,
    market: Market,
    id: JobId,
    wanted: Request,
    revision: Revision,
    now: Instant,
) -> Result<(), Rejection> {
    if let Revision::Resized { hold, .. }
    | Revision::ForTheRest { hold }
    | Revision::InLaterLegs { hold } = revision
    {
        holds::raise(
            &mut grid.accounts,
            &mut grid.work,
            id,
            hold,
            wanted.budget,
            now,
        )
        .map_err(|shortfall| {
            Rejection::Impossible(format!("job {id} cannot have that limit: {shortfall}"))
        })?;
    }

    let was_due_at = grid.work[id].due_at(now);
    match revision {
        Revision::Requoted(quote) => sign_anew(grid, market, id, wanted, quote, now)?,
        Revision::InPlace | Revision::InLaterLegs { .. } => amend(grid, id, wanted),
        Revision::Resized { attempt, .. } => {
            resize(grid, attempt, wanted.limit());
            amend(grid, id, wanted);
        }
        Revision::ForTheRest { .. } => {
            withholding::take_back(grid, id, why_withheld(grid, id), now);
            let job = grid.work.edit_job(id);
            let old = job.request.limit();
            job.progress.note = Some(format!(
                "the tasks that had started kept their limit of {old}"
            ));
            amend(grid, id, wanted);
            withholding::resume_if_given_back(&mut grid.sites, &mut grid.work, id, now);
        }
    }

    withholding::note_if_put_off(&mut grid.work, id, was_due_at, now);
    Ok(())
}

/// Changes a job's request and the deadline of its promise, and nothing else.
fn amend(Grid { sites, work, .. }: &mut Grid, id: JobId, wanted: Request) {
    if let Some((promise, deadline)) = work[id].promise().cloned().zip(wanted.deadline) {
        work.set_promise(
            id,
            Some(Promise {
                deadline,
                ..promise
            }),
        );
    }
    work.edit_job(id).request = wanted;

    let job = &work[id];
    let ends = work
        .attempts_of(job)
        .map(|attempt| attempt.finish_after(job, attempt.due_at().unwrap_or(Instant::NEVER)));
    let ends_in_time = ends
        .max()
        .zip(job.request.deadline)
        .is_some_and(|(end, deadline)| end <= deadline);
    if job.progress.todo.is_empty() && ends_in_time {
        work.mark_risk(id, false);
    }
    queues::enqueue(sites, &work[id]);
}

/// Gives an attempt at a dedicated site another limit, on the plan and at its runner.
fn resize(Grid { sites, work, .. }: &mut Grid, id: AttemptId, limit: Span) {
    let attempt = work.edit_attempt(id);
    let (site, booking) = (sites.edit(&attempt.site), &mut attempt.booking);
    let (old, cpus, period) = (booking.local_limit(), booking.cpus, booking.slot.period);
    site.resize(booking, cpus, limit);

    let (new, job) = (booking.local_limit(), attempt.job);
    let end = period.end + new - old;
    site.shift(&mut booking.slot, Period { end, ..period });
    attempt.amend().task_limit = Some(new);
    sites.mark_new_orders(&attempt.site);
    sites.mark_for_dispatch(&attempt.site);

    if let Some(promise) = work[job].promise().cloned() {
        work.set_promise(
            job,
            Some(Promise {
                finish_by: end,
                ..promise
            }),
        );
    }
}

/// Has a job give up its bookings and its contract for the best offer of a new quote.
fn sign_anew(
    grid: &mut Grid,
    market: Market,
    id: JobId,
    mut wanted: Request,
    quote: Quote,
    now: Instant,
) -> Result<(), Rejection> {
    let (job, best) = (&grid.work[id], &quote.offers[0]);
    if best.access.limit != wanted.limit() {
        wanted.settle_limit(best.access.limit);
    }
    let spendable = grid.accounts.spendable_for(job) + job.contract.hold - job.billed();
    let offered = contract::for_the_best(&grid.sites, market, &quote.offers, &wanted, spendable);
    let hold = (offered.hold + job.billed()).min(wanted.budget.unwrap_or(Credits::MAX));
    grid.accounts.resize_hold(job, hold, now)?;

    let (why, was_promised_at) = (
        why_withheld(grid, id),
        job.promise().map(|it| it.site.clone()),
    );
    withholding::take_back(grid, id, why, now);
    let Grid {
        sites,
        work,
        accounts,
    } = grid;
    queues::dequeue(sites, &work[id]);
    work.set_promise(id, offered.promise.clone());
    if offered.promise.is_some() && was_promised_at.as_ref() != Some(&best.site) {
        sites.count_promise(&best.site);
    }

    let job = work.edit_job(id);
    if wanted.limit() != job.request.limit() {
        job.progress.refused_by.clear();
    }
    job.progress.refused_by.extend(quote.refused_by());
    (job.request, job.contract) = (wanted, Contract { hold, ..offered });
    settlement::pay_what_is_owed(sites, accounts, job, now);
    admission::aim_at(job, best);
    job.progress.setback = None;
    if job.is_held() {
        job.note_setback(Blame::User);
    } else if job.progress.attempts.is_empty() {
        job.progress.withheld = None;
        admission::book_offer(sites, work, id, best, now);
    }
    sites.mark_for_dispatch(&best.site);
    queues::enqueue(sites, &work[id]);
    Ok(())
}

/// A job that is held stays so through a change.
fn why_withheld(grid: &Grid, id: JobId) -> Withheld {
    grid.work[id]
        .progress
        .withheld
        .unwrap_or(Withheld::UntilGivenBack)
}
