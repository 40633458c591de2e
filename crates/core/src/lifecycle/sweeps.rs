//! A sweep as a job: looking it over as it goes, acting on its quote, pausing it and ending it.

use crate::dispatch::queues;
use crate::lifecycle::{Grid, closing, settlement};
use crate::market::holds;
use crate::model::order::{Ending, Outcome};
use crate::quoting::sweeps::{self, Assessment, Decision};
use crate::sites::Sites;
use crate::sites::access::Access;
use crate::sites::site::Site;
use crate::work::Work;
use crate::work::attempt::{Attempt, Phase};
use crate::work::contract::Promise;
use crate::work::ending::LeaseSequel;
use crate::work::job::{Job, JobState};
use crate::work::sweep::{Stage, Stop, Sweep, WorkerGroup};
use crate::{Credits, Instant, JobId};

/// Why a sweep ends.
enum End {
    /// Its range is covered, or it has found its hit.
    Done,
    Failed(String),
    OutOfCredits(&'static str),
}

/// Looks over the sweeps that are due for it.
pub(crate) fn review_due(grid: &mut Grid, now: Instant) {
    for id in grid.work.due_reviews(now) {
        let Some(job) = grid.work.job(id) else {
            continue;
        };
        let hit = job
            .sweep()
            .and_then(Sweep::first_line)
            .filter(|(due, _)| *due <= now);
        let is_stopping = job.is_stopping();
        grid.work.schedule_next_review(id, now);

        match hit {
            _ if is_stopping => continue,
            Some((_, attempt)) => {
                let attempt = grid.work.edit_attempt(attempt);
                attempt.reported.counts = true;
                let part = attempt.unit.lease().map(|lease| lease.part);
                grid.work.edit_sweep(id).hit = part;
                finish(grid, id, End::Done, now);
            }
            None => {
                steer(grid, id, now);
                finish_if_over(grid, id, now);
                queues::enqueue(&mut grid.sites, &grid.work[id]);
            }
        }
        settlement::end_if_finished(grid, id, now, now);
    }
}

/// A paused sweep gets no new leases, and those that it has run on. Its user thereby gives up its
/// promise.
pub(crate) fn pause(grid: &mut Grid, id: JobId, is_paused: bool, now: Instant) {
    grid.work.edit_sweep(id).is_paused = is_paused;
    if is_paused {
        release_promise(grid, id, now);
    }
    queues::enqueue(&mut grid.sites, &grid.work[id]);
}

pub(super) fn fail(grid: &mut Grid, id: JobId, why: &str, now: Instant) {
    finish(grid, id, End::Failed(why.to_owned()), now);
    settlement::end_if_finished(grid, id, now, now);
}

/// Goes on after a lease that has ended and been paid for.
pub(super) fn after_lease(grid: &mut Grid, attempt: &Attempt, sequel: LeaseSequel, now: Instant) {
    let id = attempt.job;
    if sequel.is_a_hit {
        grid.work.edit_sweep(id).hit = Some(sequel.lease.part);
        finish(grid, id, End::Done, now);
    }
    for copy in sequel.beaten {
        if let Some(Attempt { site, .. }) = grid.work.attempt(copy) {
            grid.sites.mark_new_orders(site);
            let why = "another lease of the same part ended first";
            closing::close_attempt(
                grid,
                copy,
                Ending::at(now, Outcome::Cancelled, Some(why.into())),
                now,
            );
        }
    }
    // The site may still have a moved lease in hand, and is told to drop it.
    if attempt.phase() == Phase::Ended(Outcome::Moved) {
        grid.sites.mark_new_orders(&attempt.site);
    }
    grid.sites.mark_for_dispatch(&attempt.site);

    // After a plain success, only its own site has anything new to do.
    let is_news = !sequel.counts || sequel.lease.is_ladder;
    if is_news || grid.work[id].progress.attempts.is_empty() {
        grid.work.review_soon(id, now);
    }
    finish_if_over(grid, id, now);
}

/// Acts on what `quoting::sweeps` says of a sweep's worker groups and terms.
fn steer(grid: &mut Grid, id: JobId, now: Instant) {
    let Grid {
        sites,
        work,
        accounts,
    } = grid;
    let Some(Assessment { decision, spare }) =
        sweeps::assess(sites, work, accounts, &work[id], now)
    else {
        return;
    };

    match decision {
        Decision::AsBefore => {}
        Decision::MarkRisk { is_at_risk } => work.mark_risk(id, is_at_risk),
        Decision::Accept => work.edit_sweep(id).stage = Stage::Searching,
        Decision::Promise { promise, cost } => {
            set_promise(sites, work, id, Some(promise));
            let sweep = work.edit_sweep(id);
            sweep.begin_under_a_promise();
            let uncovered = cost - sweep.committed();
            holds::cover_cost(accounts, work, id, uncovered, now);
        }
        Decision::Refuse { why } if work[id].request.best_effort => {
            work.edit_job(id).progress.note = Some(format!("it runs with no promise: {why}"));
            work.edit_sweep(id).stage = Stage::Searching;
        }
        Decision::Refuse { why } => {
            work.edit_sweep(id).stage = Stage::Refused;
            finish(grid, id, End::Failed(why), now);
        }
        Decision::VoidThePromise => {
            let why = "its promise is void, since the program has become three times slower than was measured";
            work.edit_job(id).progress.note = Some(why.into());
            release_promise(grid, id, now);
        }
    }
    grid.work.edit_sweep_unstored(id).leave_out(&spare);
}

/// Gives up a promise whose deadline has not passed, and pays what was earned under it.
fn release_promise(
    Grid {
        sites,
        work,
        accounts,
    }: &mut Grid,
    id: JobId,
    now: Instant,
) {
    if work[id]
        .promise()
        .is_some_and(|promise| now <= promise.deadline)
    {
        set_promise(sites, work, id, None);
        settlement::pay_what_is_owed(sites, accounts, work.edit_job(id), now);
    }
}

/// A promise changes a job's rank, so the job leaves the queues. The caller puts it back.
fn set_promise(sites: &mut Sites, work: &mut Work, id: JobId, promise: Option<Promise>) {
    queues::dequeue(sites, &work[id]);
    work.set_promise(id, promise);
}

fn finish_if_over(grid: &mut Grid, id: JobId, now: Instant) {
    if let Some(end) = end_of(grid, &grid.work[id], now) {
        finish(grid, id, end, now);
    }
}

/// Stops a sweep's leases. The caller ends the job.
fn finish(grid: &mut Grid, id: JobId, end: End, now: Instant) {
    let job = grid.work.edit_job(id);
    let why = match end {
        End::Done => None,
        End::Failed(why) => Some(why),
        End::OutOfCredits(why) => {
            // That counts as a loss, so that a promise which it had is missed.
            job.progress.losses = 1;
            Some(why.to_owned())
        }
    };
    job.drop_todo(if why.is_some() {
        JobState::Failed
    } else {
        JobState::Completed
    });
    job.progress.exit_code = Some(why.is_some().into());
    closing::stop_attempts(grid, id, why, now);
}

/// Why a sweep ends, or None while it can go further.
fn end_of(grid: &Grid, job: &Job, now: Instant) -> Option<End> {
    let (sweep, search) = (
        job.sweep().filter(|_| !job.is_stopping())?,
        job.request.sweep?,
    );
    let failed = |why: &str| match &sweep.last_error {
        Some(words) => End::Failed(format!("{why}. The last to fail was {words}")),
        None => End::Failed(why.to_owned()),
    };
    let is_stuck = job.progress.attempts.is_empty()
        && (sweep.last_error.is_some() || sweep.is_short_of_credits);
    let hopes = || hopes(&grid.sites, job, sweep, search.kinds(), now);
    let costs_credits =
        |(site, access): (&Site, Access)| site.lease_rate(job, access, now) > Credits::ZERO;

    Some(match sweep.stop() {
        Some(Stop::Exhausted) if sweep.coverage.gaps(search.range).is_empty() => End::Done,
        Some(Stop::Exhausted) => failed("some parts keep failing"),
        Some(Stop::FailsTooOften) => failed("its program fails on too many parts"),
        Some(Stop::FailsEverywhere) => failed("its program fails on every part that is tried"),
        None if is_stuck && hopes().next().is_none() => failed("it fails at every site"),
        None if is_stuck && sweep.is_short_of_credits && hopes().all(costs_credits) => {
            let within_reach = job.billed() + holds::funds(&grid.accounts, job);
            End::OutOfCredits(match job.request.budget {
                Some(budget) if budget <= within_reach => "its budget is spent",
                _ => "its payer's credits are spent",
            })
        }
        None => return None,
    })
}

/// The slots on which a sweep's program may still succeed.
fn hopes<'a>(
    sites: &'a Sites,
    job: &'a Job,
    sweep: &'a Sweep,
    kinds: &'a [bool],
    now: Instant,
) -> impl Iterator<Item = (&'a Site, Access)> {
    // A site that is away is no reason to go on with a program that has failed at all the others.
    let has_only_failed = sweep.successes == 0 && sweep.last_error.is_some();
    let is_open = move |site: &&Site| {
        site.job_access(job).is_some() && (site.is_online(now) || !has_only_failed)
    };

    sites.iter().filter(is_open).flat_map(move |site| {
        let is_hopeless = move |on_gpu| {
            sweep
                .workers(site.name(), on_gpu)
                .is_some_and(WorkerGroup::is_hopeless)
        };
        let kinds = kinds.iter().filter(move |on_gpu| !is_hopeless(**on_gpu));
        kinds.filter_map(move |on_gpu| Some((site, site.lease_access(job, *on_gpu)?)))
    })
}
