//! After a restore from a backup: keeping new ids apart from forgotten ones, and learning from the
//! sites what has run since.

use std::collections::BTreeSet;

use crate::dispatch::{inquiries, queues};
use crate::lifecycle::{Grid, closing, settlement};
use crate::model::inquiry::{Inquiry, MEMORY, PastAttempt};
use crate::model::order::{Certainty, Ending, Outcome};
use crate::work::attempt::Phase;
use crate::work::contract::Blame;
use crate::work::doubt::Doubt;
use crate::{AttemptId, Instant, JobId, SiteName};

/// So many ids are left out, and one more for each millisecond of the backup's age. No broker keeps
/// up that pace, and a second restore of the same backup leaves out what the first has given.
const LEAST_IDS_SKIPPED: u64 = 1_000_000;

/// Puts every open job in doubt, since the store is that of a backup made at `made_at`. A sweep
/// runs any part again that it lacks, and so need not wait.
pub(crate) fn doubt_the_past(Grid { sites, work, .. }: &mut Grid, made_at: Instant, now: Instant) {
    let (age, last_attempt) = ((now - made_at).max(made_at - now), work.last_attempt());
    work.skip_ids(LEAST_IDS_SKIPPED + age.millis().unsigned_abs());

    work.note_backup(made_at);

    let epoch = work.last_attempt().0;
    for id in Vec::from_iter(work.attempts().map(|attempt| attempt.id)) {
        work.edit_attempt(id).reported.epoch = epoch;
    }

    let mut inquiry = None::<Inquiry>;
    for id in work.find_jobs(|job| job.sweep().is_none() && job.flow().is_none()) {
        let needed = sites
            .iter()
            .filter(|site| inquiries::needs_the_word_of(site, &work[id]));
        let witnesses = needed.map(|site| site.name().clone()).collect();
        let booked = work.attempts_of(&work[id]).filter(|it| it.is_booked());
        let booked = Vec::from_iter(booked.map(|it| it.id));

        // The backup may itself be of a broker that had not heard from every site yet.
        let job = work.edit_job(id);
        let doubt = job.progress.doubt.get_or_insert(Box::new(Doubt {
            last_attempt,
            booked: BTreeSet::new(),
            barred: Vec::new(),
            witnesses: BTreeSet::new(),
        }));
        doubt.witnesses = witnesses;
        doubt.booked.extend(booked);
        let first_unknown = AttemptId(doubt.last_attempt.0 + 1);
        let first_forgotten = doubt.booked.iter().copied().fold(first_unknown, Ord::min);
        if job.request.no_retry && age > MEMORY {
            job.bar(
                None,
                "the broker was restored from a backup that is older than the sites remember",
            );
        }

        let earlier = inquiry.map(|inquiry| inquiry.first_attempt);
        let first_attempt = earlier.map_or(first_forgotten, |it| it.min(first_forgotten));
        inquiry = Some(Inquiry {
            first_attempt,
            last_job: id,
        });
    }

    for name in Vec::from_iter(sites.by_name().keys().cloned()) {
        let is_present = !sites[&name].profile().removed;
        sites.set_inquiry(&name, inquiry.filter(|_| is_present));
    }
}

/// Takes a site's word on the attempts that have started there.
pub(crate) fn take_answer(grid: &mut Grid, name: &SiteName, past: &[PastAttempt], now: Instant) {
    let cause = format!(
        "it ran at `{name}` after the backup from which the broker was restored, and its outcome is lost"
    );
    for attempt in past {
        let Some(job) = grid.work.job(attempt.job) else {
            continue;
        };
        let is_forgotten = job
            .doubt()
            .is_some_and(|doubt| doubt.has_forgotten(attempt.attempt));
        if is_forgotten && job.request.no_retry {
            grid.work.edit_job(attempt.job).bar(attempt.tasks, &cause);
        }
    }

    grid.sites.set_inquiry(name, None);
    resolve_what_can(grid, now);
}

/// Has the jobs go on without the word of a site that is being removed.
pub(super) fn give_up_on(grid: &mut Grid, name: &SiteName) {
    for id in grid.work.find_jobs(|job| job.doubt().is_some()) {
        bar_for_want_of(grid, id, name);
    }
    grid.sites.set_inquiry(name, None);
}

/// Ends the doubt of each job that waits for no site any more, and with the last the inquiries.
pub(crate) fn resolve_what_can(grid: &mut Grid, now: Instant) {
    let owing = grid
        .sites
        .iter()
        .filter(|site| site.profile().inquiry.is_some());
    let owing = Vec::from_iter(owing.map(|site| site.name().clone()));
    let mut is_any_left = false;
    for id in grid.work.find_jobs(|job| job.doubt().is_some()) {
        // A job can end with one that it comes after.
        let Some(job) = grid.work.job(id) else {
            continue;
        };
        if inquiries::awaited(&grid.sites, job, now).next().is_some() {
            is_any_left = true;
        } else {
            owing
                .iter()
                .for_each(|name| bar_for_want_of(grid, id, name));
            resolve(grid, id, now);
        }
    }
    for name in owing.iter().filter(|_| !is_any_left) {
        grid.sites.set_inquiry(name, None);
    }
}

/// Bars all of a job that cannot do without the word of a site which has not answered.
fn bar_for_want_of(grid: &mut Grid, id: JobId, name: &SiteName) {
    let site = &grid.sites[name];
    if site.profile().inquiry.is_some() && inquiries::needs_the_word_of(site, &grid.work[id]) {
        let cause = format!(
            "the broker was restored, and `{name}` has not said whether it ran there since"
        );
        grid.work.edit_job(id).bar(None, &cause);
    }
}

/// Fails a job's barred tasks, and lets the others go on.
fn resolve(grid: &mut Grid, id: JobId, now: Instant) {
    let barred = grid.work[id]
        .doubt()
        .map(|doubt| doubt.barred.clone())
        .unwrap_or_default();

    // An attempt that is at an engine is the run itself. Any other would be a second one, and so
    // would the legs that follow a leg.
    for attempt in grid.work[id].progress.attempts.clone() {
        let held = &grid.work[attempt];
        let is_barred = barred.iter().any(|it| it.tasks.overlaps(held.unfinished()));
        let ending = match held.phase() {
            Phase::Booked if is_barred => Ending::at(now, Outcome::Moved, None),
            phase if is_barred && (phase == Phase::Ordered || held.unit.leg_number().is_some()) => {
                let why = "the broker was restored, and it may have run since the backup";
                Ending::lost(now, Certainty::Unconfirmed, why)
            }
            _ => continue,
        };
        grid.work.edit_job(id).note_setback(Blame::Broker);
        closing::close_attempt(grid, attempt, ending, now);
    }

    let Grid { sites, work, .. } = &mut *grid;
    let job = work.edit_job(id);
    job.progress.doubt = None;
    barred
        .into_iter()
        .for_each(|barred| job.fail_barred(barred));
    for attempt in work.attempts_of(&work[id]) {
        sites.mark_for_dispatch(&attempt.site);
        sites.mark_new_orders(&attempt.site);
    }
    queues::enqueue(sites, &work[id]);
    settlement::end_if_finished(grid, id, now, now);
}
