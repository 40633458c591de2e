//! What a site is told: the difference between what it has in hand and what it should have.

use std::collections::BTreeSet;

use super::Broker;
use crate::model::order::{Order, Reserve};
use crate::model::trial::Trial;
use crate::planning::timeline::Period;
use crate::work::attempt::{Attempt, Phase};
use crate::{AttemptId, Instant, SiteName, Span};

/// How long an order may wait for its start, at a dedicated site and in somebody else's queue.
const DEDICATED_EXPIRY: Span = Span::HOUR;
const QUEUED_EXPIRY: Span = Span::from_secs(30 * 86_400);
/// The most orders in one answer.
const MOST_ORDERS: usize = 64;

/// What an agent must do to agree with the broker.
#[derive(Debug, Default)]
pub struct Instructions {
    pub start: Vec<Order>,
    pub cancel: Vec<AttemptId>,
    /// To be given back unless they have started.
    pub recall: Vec<AttemptId>,
    /// Attempts that the broker waits for, and that the agent does not have and must not start.
    pub missing: Vec<AttemptId>,
    /// Each is handed out once. A quote that gets no answer goes by the model.
    pub trials: Vec<Trial>,
}

impl Broker {
    /// Answers an agent that has these attempts in hand and has been told to cancel or to give back those.
    pub fn handle_call(
        &mut self,
        name: &SiteName,
        in_hand: &BTreeSet<AttemptId>,
        cancelling: &BTreeSet<AttemptId>,
        recalling: &BTreeSet<AttemptId>,
        now: Instant,
    ) -> Instructions {
        let Some(site) = self.sites.get_mut(name) else {
            return Instructions::default();
        };
        if std::mem::replace(&mut site.heard_at, now) + site.silence() <= now {
            self.mark_for_dispatch(name);
            self.dispatch(now);
        }
        let trials = self.site_mut(name).trials.take_unsent();
        let active = &self.sites[name].active;
        let unwanted = |id: &&AttemptId| !active.contains(id) || self.attempts[id].cancelling;
        let cancel = in_hand
            .difference(cancelling)
            .filter(unwanted)
            .copied()
            .collect();
        let is_recalled = |id: &&AttemptId| {
            active.contains(id) && self.attempts[id].recalled && !recalling.contains(id)
        };
        let recall = self
            .attempts
            .movable()
            .intersection(in_hand)
            .filter(is_recalled)
            .copied()
            .collect();
        let mut instructions = Instructions {
            cancel,
            recall,
            trials,
            ..Instructions::default()
        };
        for attempt in active.difference(in_hand).map(|id| &self.attempts[id]) {
            if attempt.phase() != Phase::Ordered || attempt.cancelling || attempt.recalled {
                instructions.missing.push(attempt.id);
            } else if instructions.start.len() < MOST_ORDERS {
                instructions.start.push(self.order_of(attempt, now));
            }
        }
        instructions
    }

    pub(super) fn order_of(&self, attempt: &Attempt, now: Instant) -> Order {
        let (job, site) = (&self.jobs[&attempt.job], &self.sites[&attempt.site]);
        let request = &job.request;
        let plain = site.plain_order(&job.user, request, &attempt.partition);
        let expiry = if site.is_dedicated() {
            DEDICATED_EXPIRY + site.silence()
        } else {
            QUEUED_EXPIRY
        };
        let asides = site
            .machines
            .iter()
            .filter(|(_, machine)| machine.aside(now).is_some());
        Order {
            attempt: attempt.id,
            job: job.id,
            resources: site
                .engines_shape(request.shape(attempt.lease.is_some_and(|lease| lease.on_gpu))),
            lease: attempt.lease,
            tasks: attempt.tasks,
            task_limit: attempt.pace.stretch(attempt.task_limit(request.limit())),
            limit: attempt.pace.stretch(attempt.limit),
            expires_at: attempt.ordered_at.unwrap_or_default() + attempt.pace.staging * 4 + expiry,
            place: attempt.place,
            // A batch or a lease that is cut short goes back to the broker, which knows what is left of it.
            may_requeue: plain.may_requeue && attempt.tasks.count == 1 && attempt.lease.is_none(),
            avoid: Vec::from_iter(asides.map(|(name, _)| name.clone())),
            in_pilot: attempt.slot.in_pilot,
            reserve: attempt.slot.reserved.then(|| {
                let machines =
                    attempt.slot.shares.iter().filter_map(|share| {
                        site.plan.inventory.machines.get(share.machine as usize)
                    });
                let Period { start, end } = attempt.slot.period;
                Reserve {
                    machines: machines.map(|machine| machine.name.clone()).collect(),
                    start_at: start,
                    end_at: end,
                }
            }),
            ..plain
        }
    }
}
