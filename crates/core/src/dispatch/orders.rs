//! What a site is told: the difference between what it has in hand and what it should have.

use crate::model::amendments::Amend;
use crate::model::legs::Leg;
use crate::model::order::{InHand, Instructions, Order, Reserve};
use crate::model::setup::Setup;
use crate::planning::plan::Slot;
use crate::sites::kind::SiteKind;
use crate::sites::site::Site;
use crate::work::Work;
use crate::work::attempt::{Attempt, Phase};
use crate::{AttemptId, Instant, Span};

/// How long an order may wait for its start, at a dedicated site and in somebody else's queue.
const DEDICATED_EXPIRY: Span = Span::HOUR;
const QUEUED_EXPIRY: Span = Span::from_secs(30 * 86_400);
/// The most orders in one answer.
const MOST_ORDERS: usize = 64;
/// An order's expiry also allows for inputs that take this many times as long as expected.
const STAGING_ALLOWANCE: u32 = 4;

/// What an agent that has these attempts in hand must do to agree with the broker. Its trials are
/// not among that.
pub(crate) fn instructions(site: &Site, work: &Work, hand: &InHand, now: Instant) -> Instructions {
    let ordered = |id: &AttemptId| site.ordered().contains(id).then(|| &work[*id]);
    let cancel = hand
        .attempts
        .difference(&hand.cancelling)
        .filter(|id| ordered(id).is_none_or(Attempt::is_cancelling));
    let movable = work.movable().intersection(&hand.attempts);
    let recall = movable
        .filter(|id| ordered(id).is_some_and(Attempt::is_recalled) && !hand.recalling.contains(id));
    let amend = hand
        .attempts
        .iter()
        .filter_map(ordered)
        .filter_map(|attempt| {
            let known = hand.amended.get(&attempt.id).copied().unwrap_or(0);
            (attempt.amendments.revision != known).then(|| Amend {
                attempt: attempt.id,
                amendments: attempt.amendments.clone(),
            })
        });
    let mut instructions = Instructions {
        amend: amend.collect(),
        cancel: cancel.copied().collect(),
        recall: recall.copied().collect(),
        ..Instructions::default()
    };

    for attempt in site
        .ordered()
        .difference(&hand.attempts)
        .map(|id| &work[*id])
    {
        if attempt.phase() != Phase::Ordered || attempt.is_cancelling() || attempt.is_recalled() {
            instructions.missing.push(attempt.id);
        } else if instructions.start.len() < MOST_ORDERS && work[attempt.job].doubt().is_none() {
            instructions.start.push(order_of(site, work, attempt, now));
        }
    }

    // What the site has run is settled only once it holds what the broker takes it to.
    let agrees = instructions.missing.is_empty() && hand.attempts.is_subset(site.ordered());
    instructions.inquiry = site.profile().inquiry.filter(|_| agrees);
    instructions
}

pub(crate) fn order_of(site: &Site, work: &Work, attempt: &Attempt, now: Instant) -> Order {
    let (job, booking) = (&work[attempt.job], &attempt.booking);
    let plain = site.plain_order(&job.user, &job.request, &booking.partition);
    let set_aside = site
        .machines()
        .iter()
        .filter(|(_, machine)| machine.aside_for(&job.user, now).is_some());

    Order {
        attempt: attempt.id,
        job: job.id,
        resources: site.engines_shape(job.request.shape(attempt.unit.is_on_gpu())),
        lease: attempt.unit.lease(),
        leg: (attempt.unit.leg_number().zip(job.request.checkpoint))
            .map(|(number, checkpoint)| Leg { number, checkpoint }),
        tasks: attempt.unit.tasks(),
        task_limit: attempt.local_task_limit(job.request.limit()),
        limit: booking.local_limit(),
        setup: job.request.setup.map(|setup| Setup {
            time: booking.pace.setup,
            ..setup
        }),
        ordered_at: attempt.ordered_at().unwrap_or_default(),
        expires_in: expiry(site, attempt),
        place: attempt.place,
        // A batch or a lease that is cut short goes back to the broker, which knows what is left of
        // it.
        may_requeue: plain.may_requeue && attempt.unit.is_one_task(),
        restarts: job.restarts_of(attempt.unit.tasks().first),
        avoid: set_aside.map(|(name, _)| name.clone()).collect(),
        in_pilot: booking.slot.in_pilot,
        reserve: booking
            .slot
            .reserved
            .then(|| reservation_for(site, &booking.slot)),
        ..plain
    }
}

/// For how long after its agent has got the order an attempt may start.
pub(crate) fn expiry(site: &Site, attempt: &Attempt) -> Span {
    let wait = match site.kind() {
        SiteKind::Cluster(_) => QUEUED_EXPIRY,
        _ => DEDICATED_EXPIRY + site.allowed_silence(),
    };
    attempt.booking.pace.staging * STAGING_ALLOWANCE + wait
}

fn reservation_for(site: &Site, slot: &Slot) -> Reserve {
    let inventory = &site.plan().inventory;
    let machines = slot
        .shares
        .iter()
        .filter_map(|share| inventory.machines.get(share.machine as usize));
    Reserve {
        machines: machines.map(|machine| machine.name.clone()).collect(),
        start_at: slot.period.start,
        end_at: slot.period.end,
    }
}
