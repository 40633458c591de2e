//! Keeping a site's bookings true as its plan changes: on a new schedule, when work overstays, and
//! when room comes free.

use crate::model::schedule::Route;
use crate::planning::plan::Slot;
use crate::planning::timeline::Period;
use crate::sites::site::Site;
use crate::work::Work;
use crate::work::attempt::Attempt;
use crate::work::job::Job;
use crate::{AttemptId, Instant, Span};

/// How much longer an attempt that has outstayed its slot is expected to stay.
const OVERSTAY: Span = Span::from_secs(2);
/// How far a booking is put off when the job that it comes after is late.
const PUT_OFF: Span = Span::MINUTE;

/// The booked attempts for which their site has no slot any more. The caller ends them.
#[derive(Debug, Default)]
#[must_use]
pub(crate) struct Displaced(pub Vec<AttemptId>);

/// Puts a site's attempts on its new plan, which holds only those that the engine listed.
pub(crate) fn lay_out(
    site: &mut Site,
    work: &mut Work,
    has_new_inventory: bool,
    now: Instant,
) -> Displaced {
    let unlisted = site
        .ordered()
        .iter()
        .filter(|id| !site.plan().listed().contains_key(id));
    for id in Vec::from_iter(unlisted.copied()) {
        let attempt = &work[id];
        let slot = if site.plan().is_out_of_line(id) {
            Some(Slot {
                shares: Vec::new(),
                ..attempt.booking.slot.clone()
            })
        } else if site.is_dedicated() || attempt.booking.slot.is_assured() || attempt.is_over() {
            None
        } else {
            refit(site, work, id, now, now)
        };
        if let Some(slot) = slot {
            work.edit_attempt_unstored(id).booking.slot = slot;
        }
        site.lay_out(&work[id].booking.slot);
    }
    for id in Vec::from_iter(site.unordered()) {
        site.lay_out(&work[id].booking.slot);
    }
    site.lay_out_kept_room();

    if has_new_inventory || !site.is_dedicated() {
        rebook(site, work, now)
    } else {
        Displaced::default()
    }
}

/// Brings a dedicated site's plan up to the present: attempts that outstay their slots keep them,
/// and bookings that could not start in time are made again. A cluster's plan comes from its
/// engine.
pub(crate) fn catch_up(site: &mut Site, work: &mut Work, now: Instant) -> Displaced {
    if !site.is_dedicated() {
        return Displaced::default();
    }
    // A slot starts after now if the clock has been set back.
    let is_out_of_date = |id: &&AttemptId| {
        let Period { start, end } = work[**id].booking.slot.period;
        (end <= now || start > now) && !work[**id].is_over()
    };
    for id in Vec::from_iter(site.ordered().iter().filter(is_out_of_date).copied()) {
        let slot = &mut work.edit_attempt_unstored(id).booking.slot;
        let Period { start, end } = slot.period;
        let end = if end <= now { now + OVERSTAY } else { end };
        site.shift(
            slot,
            Period {
                start: start.min(now),
                end,
            },
        );
    }

    let start_delay = site.plan().inventory.traits.start_delay;
    let is_behind = site
        .next_booking_at()
        .is_some_and(|start| start + start_delay < now);
    if is_behind {
        rebook(site, work, now)
    } else {
        Displaced::default()
    }
}

/// Frees the rest of the slot of an attempt that is over, whose log or files are still on their
/// way.
pub(crate) fn vacate(site: &mut Site, work: &mut Work, id: AttemptId, at: Instant) {
    let slot = &mut work.edit_attempt(id).booking.slot;
    let period = Period {
        start: slot.period.start.min(at),
        end: at,
    };
    if site.is_dedicated() && site.has_schedule() {
        site.shift(slot, period);
    } else if site.is_dedicated() {
        slot.period = period;
    }
}

/// Gives a booked attempt an earlier slot, if its site has one.
pub(super) fn move_forward(site: &mut Site, work: &mut Work, id: AttemptId, now: Instant) {
    let old = work[id].booking.slot.clone();
    site.lift(id, &old);
    let sooner =
        refit(site, work, id, now, now).filter(|slot| slot.period.start < old.period.start);
    put_down(site, work, id, sooner.unwrap_or(old));
}

/// Books a site's bookings again in their order. Those that can no longer be in time go last, but
/// for those that are due before a job that they come after, and would keep it from ever starting.
fn rebook(site: &mut Site, work: &mut Work, now: Instant) -> Displaced {
    let bookings = Vec::from_iter(site.unordered());
    for &id in &bookings {
        site.lift(id, &work[id].booking.slot);
    }

    let (mut late, mut premature) = (Vec::new(), Vec::new());
    for id in bookings {
        let (job, old_start) = (&work[work[id].job], work[id].booking.slot.period.start);
        let from = match job.is_blocked() {
            false => now,
            true if old_start > now => old_start,
            true if awaits_unordered_work(work, job) => {
                premature.push(id);
                continue;
            }
            true => now + PUT_OFF,
        };
        let deadline = job
            .promise()
            .map_or(Instant::NEVER, |promise| promise.deadline);
        match refit(site, work, id, from, now) {
            Some(slot) if slot.period.end <= deadline => put_down(site, work, id, slot),
            _ => late.push((id, from)),
        }
    }

    let mut displaced = Displaced::default();
    let mut put_last = |work: &mut Work, id, from| {
        let slot = refit(site, work, id, from, now);
        if slot.is_none() {
            displaced.0.push(id);
        }
        put_down(site, work, id, slot.unwrap_or_default());
    };
    for (id, from) in late {
        put_last(work, id, from);
    }
    premature.sort_by_key(|id| work[*id].job);
    for id in premature {
        put_last(work, id, behind_the_awaited(work, id, now));
    }
    displaced
}

/// The first start for a booking that keeps it out of the way of what it awaits: unbooked work
/// fits in before it, and it is ahead of no booking that may itself have left such room.
fn behind_the_awaited(work: &Work, id: AttemptId, now: Instant) -> Instant {
    let (job, pace) = (&work[work[id].job], work[id].booking.pace);
    let awaited = || job.awaits().filter_map(|first| work.job(first));
    let unbooked = awaited().filter(|first| !first.progress.todo.is_empty());
    let room = unbooked
        .map(|first| pace.length(first.request.limit()))
        .max();

    let attempts = awaited().flat_map(|first| work.attempts_of(first));
    let starts = attempts
        .filter(|it| it.is_booked())
        .map(|it| it.booking.slot.period.start);
    starts.fold(now + PUT_OFF + room.unwrap_or_default(), Instant::max)
}

fn awaits_unordered_work(work: &Work, job: &Job) -> bool {
    let mut awaited = job.awaits().filter_map(|first| work.job(first));
    awaited.any(|first| {
        !first.progress.todo.is_empty() || work.attempts_of(first).any(Attempt::is_booked)
    })
}

/// The first slot for an attempt whose own slot is not on the plan.
fn refit(site: &Site, work: &Work, id: AttemptId, from: Instant, now: Instant) -> Option<Slot> {
    let attempt = &work[id];
    let (job, booking) = (&work[attempt.job], &attempt.booking);
    let mut partitions = site.plan().inventory.partitions.iter();
    let partition = partitions.position(|found| found.name == booking.partition)? as u32;

    let route = Route {
        partition,
        ..booking.slot.route()
    };
    let shape = job.request.shape(attempt.unit.is_on_gpu());
    let held_until = match attempt.is_booked() {
        true => site.opens_at(&job.user, now),
        false => from,
    };
    let from = from.max(held_until).max(job.not_before.unwrap_or(from));
    let from = job.request.begins_at(from);
    let slot = site.earliest(
        route,
        &shape,
        booking.limit,
        attempt.pace_left(now),
        from,
        now,
    )?;
    let mut slot = slot.among(job.request.task_count());
    // The steps of a flow leave room for each other as the tasks of an array do.
    slot.blocks_machines &= job.step().is_none();
    Some(slot)
}

fn put_down(site: &mut Site, work: &mut Work, id: AttemptId, slot: Slot) {
    site.put_down(id, &slot);
    if work[id].booking.slot != slot {
        work.edit_attempt(id).booking.slot = slot;
    }
}
