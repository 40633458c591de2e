//! Taking a job: holding its price, booking its slots, and putting it in line.

use crate::dispatch::bookings::Lanes;
use crate::dispatch::{bookings, queues};
use crate::lifecycle::{Grid, starts};
use crate::market::rules::Rules;
use crate::model::search::Search;
use crate::quoting::contract;
use crate::quoting::quote::{Offer, Quote, Remark};
use crate::quoting::rejection::Rejection;
use crate::quoting::submission::Submission;
use crate::sites::Sites;
use crate::work::Work;
use crate::work::job::{Job, Target};
use crate::work::sweep::Sweep;
use crate::{Credits, Instant, JobId};

/// Takes the best offer of a submission's quote, and returns that with the new job's id.
pub(crate) fn take_best_offer(
    grid: &mut Grid,
    rules: &Rules,
    Submission {
        user, mut request, ..
    }: Submission,
    mut quote: Quote,
    now: Instant,
) -> Result<(JobId, Offer), Rejection> {
    let Grid {
        sites,
        work,
        accounts,
    } = grid;
    let Some(best) = quote.offers.first() else {
        return Err(Rejection::NoOffer(quote.refusals));
    };
    // From here on the job is planned and held with the limit that it was quoted.
    if best.access.limit != request.limit() {
        request.settle_limit(best.access.limit);
    }

    let mut job = work.draft_job(user, request, now);
    let spendable = accounts.spendable_for(&job);
    job.contract =
        contract::for_the_best(sites, rules.market, &quote.offers, &job.request, spendable);
    aim_at(&mut job, best);
    job.progress.refused_by = quote.refused_by();

    accounts.hold(&job, job.contract.hold, now)?;
    if job.promise().is_some() {
        sites.count_promise(&best.site);
    }
    let id = work.add_job(job);
    book_offer(sites, work, id, best, now);

    // The sites get to start the job in the order of their offers.
    for offer in &quote.offers {
        sites.mark_for_dispatch(&offer.site);
    }
    // A job that one of them starts at once need never join the queues of thousands.
    if quote.unasked > 0 {
        let offering = quote.offers.iter().map(|offer| &offer.site);
        queues::enqueue_among(sites, &work[id], offering);
        starts::start_what_can(grid, rules, now);
    }
    queues::enqueue(&mut grid.sites, &grid.work[id]);
    Ok((id, quote.offers.swap_remove(0)))
}

/// Takes a sweep that has been checked. Nothing is held or promised yet, since nobody knows how
/// long it takes.
pub(crate) fn take_sweep(
    sites: &mut Sites,
    work: &mut Work,
    submission: Submission,
    search: Search,
    now: Instant,
) -> JobId {
    let mut job = work.draft_job(submission.user, submission.request, now);
    job.progress.sweep = Some(Box::new(Sweep::new(search, &job.request)));
    job.contract.max_rate = Credits::MAX;

    let id = work.add_job(job);
    queues::enqueue(sites, &work[id]);
    id
}

/// Puts the jobs in line whose `begin` has come.
pub(crate) fn let_begin(Grid { sites, work, .. }: &mut Grid, now: Instant) {
    while let Some(id) = work.take_begun(now) {
        for attempt in work.attempts_of(&work[id]) {
            sites.mark_for_dispatch(&attempt.site);
        }
        queues::enqueue(sites, &work[id]);
    }
}

/// Has a job expect its start where and when an offer says.
pub(super) fn aim_at(job: &mut Job, offer: &Offer) {
    job.target = Some(Target {
        site: offer.site.clone(),
        start: offer.start,
    });
    let starts = offer.lanes.iter().map(|lane| lane.slot.period.start);
    let waits_for_it = matches!(offer.remark, Some(Remark::Later | Remark::Quieter));
    job.not_before = starts.min().filter(|_| waits_for_it);
}

pub(super) fn book_offer(
    sites: &mut Sites,
    work: &mut Work,
    job: JobId,
    offer: &Offer,
    now: Instant,
) {
    let lanes = Lanes {
        site: &offer.site,
        access: offer.access,
        rate: offer.rate,
        lanes: &offer.lanes,
    };
    bookings::book_lanes(sites, work, job, lanes, now);
}
