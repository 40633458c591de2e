//! Paying for attempts, and the end of a job: its promise, its hold and the jobs that come after
//! it.
//!
//! `market::billing` and `market::guarantor` decide what is charged and what is refunded. This
//! moves the credits.

use crate::dispatch::queues;
use crate::lifecycle::{Grid, closing, flows};
use crate::market::accounts::Accounts;
use crate::market::billing::{Bill, Verdict};
use crate::market::consumption::Consumption;
use crate::market::guarantor;
use crate::sites::Sites;
use crate::sites::track_record::Miss;
use crate::work::attempt::Attempt;
use crate::work::contract::Blame;
use crate::work::job::{Job, JobState};
use crate::{Credits, Instant, JobId, Span};

/// Charges the time that an ended attempt used, to its job or that one's flow. Under an insured
/// promise the charge waits for its outcome.
pub(super) fn pay_for(
    Grid {
        sites,
        work,
        accounts,
    }: &mut Grid,
    attempt: &Attempt,
    now: Instant,
) {
    let (job, mut paid) = (attempt.job, Credits::ZERO);
    if attempt.paid_time() > Span::ZERO {
        sites.count_use(&attempt.site, attempt.booking.cpus, attempt.paid_time());
        let payer_job = work[job].payer_job();
        let bill = Bill::of(attempt, &work[payer_job]);
        if payer_job != job {
            let run_up = &mut work.edit_job(job).progress.owed;
            *run_up.entry(attempt.site.clone()).or_default() += bill.amount();
        }

        let job = work.edit_job(payer_job);
        match bill {
            Bill::PayNow(amount) => {
                paid = accounts.charge(job.id, sites[&attempt.site].profile(), amount, now);
                job.progress.cost += paid;
            }
            Bill::PayUnlessMissed(amount) => {
                *job.progress.owed.entry(attempt.site.clone()).or_default() += amount;
            }
        }
    }
    if attempt.started_at().is_some() || attempt.reported.used > Span::ZERO {
        accounts.note_consumption(Consumption::of(attempt, &work[job], paid, now));
    }
}

/// Pays the sites what they have earned under a job's promise.
pub(super) fn pay_what_is_owed(
    sites: &Sites,
    accounts: &mut Accounts,
    job: &mut Job,
    now: Instant,
) {
    for (site, amount) in std::mem::take(&mut job.progress.owed) {
        let paid = accounts.charge(job.id, sites[&site].profile(), amount, now);
        job.progress.cost += paid;
        if paid > Credits::ZERO {
            let at = job.ended_at().unwrap_or(now);
            accounts.note_consumption(Consumption::paid(job.id, site, paid, at));
        }
    }
}

/// Ends a job if nothing of it is left, and frees or cancels the jobs that await it, however long
/// the chain.
pub(super) fn end_if_finished(grid: &mut Grid, first: JobId, ended_at: Instant, now: Instant) {
    let mut candidates = vec![first];
    while let Some(id) = candidates.pop() {
        while grid.work.job(id).is_some_and(Job::is_between_rounds) {
            begin_round(grid, id, ended_at, now);
        }
        let Some(mut job) = grid.work.take_finished(id, ended_at) else {
            continue;
        };
        let state = job.final_state().unwrap_or(JobState::Failed);
        if let Some(step) = job.step() {
            flows::count_step(grid, &job, now);
            candidates.push(step.flow);
        } else {
            settle(grid, &mut job, ended_at, now);
        }

        while let Some(next) = grid.work.release_dependent(id) {
            pass_lateness_on(grid, &job, next, now);
            if state == JobState::Completed || !grid.work[next].request.after.contains(&id) {
                set_free(&mut grid.sites, &grid.work[next]);
            } else {
                let first = match grid.work[next].step() {
                    Some(_) => format!("step `{}`", job.name()),
                    None => format!("job {id}"),
                };
                let why = format!(
                    "{first}, which it comes after, ended as `{}`",
                    state.as_str()
                );
                grid.work.edit_job(next).progress.for_want_of = Some(id);
                closing::stop_attempts(grid, next, Some(why), now);
                candidates.push(next);
            }
        }
        grid.work.archive_job(job);
    }
}

/// Settles an ended job's promise, and gives back what is left of its hold.
fn settle(grid: &mut Grid, job: &mut Job, ended_at: Instant, now: Instant) {
    if let Some(verdict) = Verdict::on(job) {
        settle_promise(grid, job, verdict, ended_at, now);
    }
    let was_free = job.progress.started_at.is_some() && job.progress.cost == Credits::ZERO;
    if let Some(site) = job.progress.site.as_ref().filter(|_| was_free) {
        grid.accounts
            .charge_nothing(job, grid.sites[site].profile(), now);
    }
    grid.accounts.release(job, now);
}

/// Gives a job's failed tasks their next try. The promise was for the first, and is settled now. A
/// flow's stands, and its user answers for the time that the further try takes.
fn begin_round(grid: &mut Grid, id: JobId, last_ended_at: Instant, now: Instant) {
    if grid.work[id].step().is_some() {
        grid.work.edit_job(id).note_setback(Blame::User);
    } else if let Some(promise) = grid.work[id].promise() {
        let (verdict, mut job) = (
            Verdict::on_the_first_try(promise, last_ended_at),
            grid.work[id].clone(),
        );
        settle_promise(grid, &mut job, verdict, last_ended_at, now);
        job.contract.settled = job.contract.promise.take().map(Box::new);

        queues::dequeue(&mut grid.sites, &grid.work[id]);
        grid.work.set_promise(id, None);
        *grid.work.edit_job(id) = job;
    }

    let job = grid.work.edit_job(id);
    job.begin_round();
    if !queues::has_a_site(&grid.sites, job) {
        job.progress.note = Some(format!(
            "no site can give try {} its size",
            job.try_number()
        ));
        job.drop_round(JobState::Failed);
    }
    queues::enqueue(&mut grid.sites, job);
}

/// Records a job's verdict, and pays or refunds what waited for it.
fn settle_promise(
    Grid {
        sites,
        work,
        accounts,
    }: &mut Grid,
    job: &mut Job,
    verdict: Verdict,
    ended_at: Instant,
    now: Instant,
) {
    let Some(promise) = job.promise() else {
        return;
    };
    let overdue = guarantor::overdue(promise.deadline, job.ended_at().unwrap_or(ended_at));
    let blame = (verdict == Verdict::Missed)
        .then(|| guarantor::blame(sites, work.attendance(), job, &promise.site, overdue));

    // A sweep's promise is no one site's, and a site has kept none that it refused, or that its
    // user took elsewhere.
    match blame.as_ref().and_then(Blame::site) {
        _ if job.sweep().is_some() => {}
        Some(site) => {
            let miss = Miss {
                user: &job.user,
                confidence: promise.confidence,
                overdue,
            };
            sites.count_miss(site, miss, now);
        }
        None if verdict == Verdict::Kept && job.flow().is_some() => {
            for site in job.flow().iter().flat_map(|flow| &flow.sites) {
                sites.count_kept(site, now);
            }
        }
        None if verdict == Verdict::Kept
            && !job.progress.refused_by.contains_key(&promise.site)
            && sites[&promise.site].has_consent_for(&job.user, &job.request) =>
        {
            sites.count_kept(&promise.site, now);
        }
        None => {}
    }

    if let Some(blame) = &blame {
        work.tell_of_a_miss(job);
        for (site, earned) in job.progress.owed.clone() {
            let payable = guarantor::payable(sites, job, blame, earned);
            job.progress.owed.insert(site, payable);
        }
    }
    pay_what_is_owed(sites, accounts, job, now);
    if let Some(promise) = &mut job.contract.promise {
        (promise.kept, promise.blame) = (verdict.is_kept(), blame);
    }
}

/// Notes in a job that one which it comes after has held it up, if that is so. A step's lateness is
/// laid on its flow at once.
fn pass_lateness_on(Grid { sites, work, .. }: &mut Grid, first: &Job, next: JobId, now: Instant) {
    let promise = work[next].promise().filter(|_| work[next].step().is_none());
    let setback = promise.and_then(|promise| {
        guarantor::setback_after(sites, work.attendance(), first, promise, now)
    });
    if let Some(setback) = setback {
        work.edit_job(next).note_setback(setback);
    }
}

/// Lets a job go on, which has one job less to await. The site of its booking looks at it first.
fn set_free(sites: &mut Sites, job: &Job) {
    if let Some(site) = &job.progress.site {
        sites.mark_for_dispatch(site);
    }
    queues::enqueue(sites, job);
}
