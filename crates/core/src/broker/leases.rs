//! A sweep's leases as attempts: giving them out, taking their reports, and paying for those that count.

use super::Broker;
use super::dispatch::QUEUED_AHEAD;
use crate::market::pricing::with_premium;
use crate::model::lease::Lease;
use crate::model::order::{Ending, Outcome, TaskResult};
use crate::model::request::Shape;
use crate::planning::fit::Demand;
use crate::planning::plan::Slot;
use crate::planning::timeline::Period;
use crate::quoting::lanes::Lane;
use crate::sites::access::Access;
use crate::sites::site::Site;
use crate::work::attempt::{Attempt, Phase};
use crate::work::job::{Job, Promise};
use crate::work::sweep::{Crew, Ended, Fate, Opening, Sweep};
use crate::{AttemptId, Credits, Instant, JobId, SiteName, Span};

/// What a site's free slot did for a sweep.
pub(super) enum Leased {
    Given,
    /// Its first slot is later.
    Blocked(Slot),
    Nothing,
}

impl Broker {
    /// Gives a site one lease, if it has a slot for one. A dedicated site's must be free now.
    pub(super) fn lease_out(&mut self, id: JobId, name: &SiteName, now: Instant) -> Leased {
        let mut leased = Leased::Nothing;
        for &on_gpu in self.jobs[&id]
            .request
            .sweep
            .map_or(&[][..], |search| search.kinds())
        {
            match self.lease_kind(id, name, on_gpu, now) {
                Leased::Given => return Leased::Given,
                Leased::Blocked(slot) => leased = Leased::Blocked(slot),
                Leased::Nothing => {}
            }
        }
        leased
    }

    fn lease_kind(&mut self, id: JobId, name: &SiteName, on_gpu: bool, now: Instant) -> Leased {
        let (job, site) = (&self.jobs[&id], &self.sites[name]);
        let (Some(sweep), Some(mut access)) = (job.sweep(), site.access_for(job, on_gpu)) else {
            return Leased::Nothing;
        };
        let (shape, crew) = (job.request.shape(on_gpu), sweep.crew(name, on_gpu));
        if crew.is_some_and(|crew| crew.rate().is_some()) {
            access.pace.staging = Span::ZERO;
        }
        let first = |limit| site.earliest(access.route, &shape, limit, access.pace, now, now);
        let Some(soonest) = first(Span::SECOND) else {
            return Leased::Nothing;
        };
        if site.is_dedicated() && soonest.period.start > now {
            return Leased::Blocked(soonest);
        }
        let here = site
            .active
            .iter()
            .map(|id| &self.attempts[id])
            .filter(|attempt| attempt.job == id);
        let queued = here.filter(|attempt| attempt.phase() != Phase::Running);
        let may_queue = site.is_dedicated()
            || queued.filter(|it| it.slot.period.start > now).count() < QUEUED_AHEAD;

        let rate = site.lease_rate(job, access, now);
        let free = (site.plan.free_cpus(now) / access.size.cpus.max(1)).min(u32::MAX.into()) as u32;
        let slots = free
            .saturating_add(crew.map_or(0, |crew| crew.leases))
            .min(site.slots(&shape, access));
        // The slots that are still to be filled get their shares of the credits too.
        let funds = self
            .funds(job)
            .scaled(1, free.clamp(1, slots.max(1)).into());
        let affordable = Span::from_secs_f64(
            funds.millionths() as f64 / rate.millionths() as f64 * 3600.0 - 0.001,
        );
        let allowed = site.longest(access).map_or(job.request.limit(), |longest| {
            longest.min(job.request.limit())
        });
        let longest = if rate == Credits::ZERO {
            allowed
        } else {
            allowed.min(affordable)
        };
        let least = crew.map_or(Span::ZERO, Crew::least_time);
        if longest < allowed && longest < (least * 3).max(Span::SECOND) {
            self.sweep_mut(id).is_short_of_credits = true;
            return Leased::Nothing;
        }
        let opening = Opening {
            site: name,
            on_gpu,
            is_dedicated: site.is_dedicated(),
            is_free_of_charge: rate == Credits::ZERO,
            slots,
            start: soonest.period.start,
            longest,
        };
        let Some(grant) = sweep.grant(opening, now) else {
            return Leased::Nothing;
        };
        if let Some(late) = grant.recalls {
            // A gap that is too short for the part is no better than the place that it has.
            let start = first(grant.tight_limit()).map(|slot| slot.period.start);
            if start.and_then(|start| sweep.grant(Opening { start, ..opening }, now)?.recalls)
                != Some(late)
            {
                return Leased::Nothing;
            }
            let why = "a free slot took its part, before it had started";
            self.close_attempt(late, Ending::at(now, Outcome::Moved, Some(why.into())), now);
            return self.lease_kind(id, name, on_gpu, now);
        }
        // Before a booking, a limit with less in hand may still fit.
        let slots = [grant.limit, grant.tight_limit()].map(|limit| Some((limit, first(limit)?)));
        let Some((limit, slot)) = slots
            .into_iter()
            .flatten()
            .min_by_key(|(_, slot)| slot.period.start)
        else {
            return Leased::Nothing;
        };
        let is_too_late = if site.is_dedicated() {
            slot.period.start > now
        } else {
            slot.period.start > now + access.pace.staging && !may_queue
        };
        if is_too_late || site.within_limits(access, 1, limit).is_err() {
            return Leased::Nothing;
        }
        let (cost, start) = (rate.for_time(limit), slot.period.start);
        self.cover_cost(id, cost, now);
        let attempt = self.book(
            id,
            name,
            access,
            rate,
            Lane {
                slot,
                tasks: grant.lease.pieces().count() as u32,
                limit,
            },
        );
        self.attempts.edit(attempt).lease = Some(grant.lease);
        self.sweep_mut(id)
            .hold(attempt, grant, Opening { start, ..opening }, cost, now);
        self.order(attempt, now);
        Leased::Given
    }

    /// Takes the results that a site has not reported before.
    pub(super) fn note_pieces(&mut self, id: AttemptId, fresh: impl Iterator<Item = TaskResult>) {
        let attempt = self.attempts.edit_unstored(id);
        for result in fresh.take(attempt.unfinished().count as usize) {
            attempt.reported.used =
                (attempt.reported.used + result.used).min(attempt.pace.stretch(attempt.limit));
            attempt.reported.results += 1;
            attempt.reported.pieces.push(result);
        }
    }

    /// Settles a lease that has left its site's plan. Only one that counts is paid for, or one that its user stopped.
    pub(super) fn close_lease(
        &mut self,
        mut attempt: Attempt,
        lease: Lease,
        mut ending: Ending,
        now: Instant,
    ) {
        let (id, name) = (attempt.job, attempt.site.clone());
        // An agent that never had a cancelled lease reports it as lost.
        if attempt.cancelling
            && ending.outcome == Outcome::Lost
            && attempt.reported.started_at.is_none()
        {
            ending = Ending::at(ending.at, Outcome::Cancelled, None);
        }
        let (job, site) = (&self.jobs[&id], &self.sites[&name]);
        let reported = &mut attempt.reported;
        let ran = reported
            .started_at
            .filter(|_| ending.outcome != Outcome::Finished)
            .map(|at| ending.at - at);
        let cut_short = if ending.cut_short > Span::ZERO {
            ending.cut_short
        } else {
            ran.unwrap_or_default() - reported.used
        };
        reported.used = (reported.used + cut_short).min(attempt.pace.stretch(attempt.limit));

        let words = ending
            .note
            .clone()
            .unwrap_or_else(|| "no reason was given".into());
        let allowed = site
            .plan
            .inventory
            .partitions
            .iter()
            .find(|found| found.name == attempt.partition);
        let allowed = allowed
            .and_then(|partition| partition.max_time)
            .unwrap_or(job.request.limit());
        let lent = site
            .profile
            .policy
            .lend_longest
            .filter(|_| attempt.is_lent)
            .unwrap_or(allowed);
        let could_be_longer = attempt.limit < job.request.limit().min(allowed).min(lent);
        let timed_out = Fate::TimedOut {
            limit: attempt.limit,
            could_be_longer,
        };
        let fate = match (
            ending.outcome,
            reported.pieces.iter().find(|result| !result.is_success()),
        ) {
            _ if job.progress.cancelling => Fate::Returned,
            (Outcome::TimedOut, _)
            | (
                Outcome::Finished,
                Some(TaskResult {
                    timed_out: true, ..
                }),
            ) => timed_out,
            (Outcome::Finished, Some(TaskResult { exit_code, .. })) => Fate::Failed(format!(
                "exit code {exit_code}{}",
                ending
                    .note
                    .as_ref()
                    .map(|it| format!(": {it}"))
                    .unwrap_or_default()
            )),
            (Outcome::Finished, None) if !reported.pieces.is_empty() => Fate::Searched,
            (Outcome::Lost, _) if site.is_silent(now) => Fate::Returned,
            (Outcome::Finished | Outcome::Failed | Outcome::Lost, _) => Fate::Failed(words.clone()),
            (Outcome::Cancelled | Outcome::Refused | Outcome::Evicted | Outcome::Moved, _) => {
                Fate::Returned
            }
        };
        let reported = &attempt.reported;
        let only = site
            .plan
            .inventory
            .machines
            .first()
            .filter(|_| site.plan.inventory.machines.len() == 1);
        let named = reported
            .usage
            .as_ref()
            .and_then(|usage| usage.machine.as_ref())
            .filter(|name| site.machines.contains_key(*name));
        let machine = only
            .map(|machine| &machine.name)
            .or(named)
            .cloned()
            .unwrap_or_default();
        let ended = Ended {
            lease,
            site: &name,
            machine,
            fate,
            results: &reported.pieces,
            used: reported.used,
            staging: reported.staging,
        };
        let was_stopped = job.progress.cancelling
            && matches!(ending.outcome, Outcome::Cancelled | Outcome::Finished);

        let job = self.jobs.edit(id);
        job.progress.attempts.remove(&attempt.id);
        job.progress.used += reported.used;
        if ending.outcome == Outcome::Refused {
            job.progress.refused_by.insert(name.clone(), words.clone());
        }
        let sweep = self.sweep_mut(id);
        let (has_printed, is_latest) = (sweep.has_printed(attempt.id), sweep.is_latest(attempt.id));
        let copies = sweep.handle_end(attempt.id, &ended, now);
        let is_a_hit = has_printed && copies.is_some();
        if ending.outcome == Outcome::Refused {
            sweep.last_error = Some(format!("`{name}` refused it: {words}"));
        }
        let has_failed = matches!(ended.fate, Fate::Failed(_) | Fate::TimedOut { .. });
        let is_paid = copies.is_some() || was_stopped && is_latest;
        attempt.reported.counts |= copies.is_some();
        attempt.rate = if is_paid { attempt.rate } else { Credits::ZERO };
        self.pay_for(&attempt, now);
        if is_a_hit {
            self.end_at_hit(id, lease, now);
        }
        for copy in copies.iter().flatten() {
            let Some(site) = self.attempts.get(copy).map(|copy| copy.site.clone()) else {
                continue;
            };
            self.changes.orders.insert(site);
            let why = "another lease of the same part ended first";
            self.close_attempt(
                *copy,
                Ending::at(now, Outcome::Cancelled, Some(why.into())),
                now,
            );
        }
        // The site may still have it in hand, and is told to drop it.
        if ending.outcome == Outcome::Moved {
            self.changes.orders.insert(name.clone());
        }
        self.mark_for_dispatch(&name);
        self.review_after_lease(id, copies.is_none() || lease.is_ladder, now);
        if has_failed && ending.outcome == Outcome::Finished {
            ending.outcome = Outcome::Failed;
        }
        attempt.reported.ending = Some(ending);
        self.retire(attempt);
    }

    /// The most that further leases of a sweep may cost.
    pub(super) fn funds(&self, job: &Job) -> Credits {
        let spendable = self
            .spendable(&job.user, &job.payer)
            .map_or(Credits::ZERO, |spendable| spendable.credits);
        (job.max_cost + spendable).min(job.request.budget.unwrap_or(Credits::MAX)) - spoken_for(job)
    }

    /// Adds to a sweep's hold, so that it covers this much more. That is within its funds.
    pub(super) fn cover_cost(&mut self, id: JobId, cost: Credits, now: Instant) {
        let job = &self.jobs[&id];
        let (more, payer, user) = (
            spoken_for(job) + cost - job.max_cost,
            job.payer.clone(),
            job.user.clone(),
        );
        if more > Credits::ZERO && self.ledger.hold(id, &payer, more, now).is_ok() {
            self.accounts
                .note_member(&payer, &user, |member| member.held += more);
            self.jobs.edit(id).max_cost += more;
        }
    }

    /// This does not have the job stored: the caller does, if the change must survive.
    pub(super) fn sweep_mut(&mut self, id: JobId) -> &mut Sweep {
        self.jobs
            .edit_unstored(id)
            .progress
            .sweep
            .as_deref_mut()
            .expect("the job is an open sweep")
    }
}

impl Site {
    pub(super) fn access_for(&self, job: &Job, on_gpu: bool) -> Option<Access> {
        self.access(&job.user, &job.request.of_a_lease(on_gpu)).ok()
    }

    /// For an hour of one slot.
    pub(super) fn lease_rate(&self, job: &Job, access: Access, now: Instant) -> Credits {
        let rate = self.rate(
            &job.payer,
            access,
            Period {
                start: now,
                end: now + Span::HOUR,
            },
        );
        let is_insured = job
            .promise
            .as_ref()
            .is_some_and(|promise| Promise::is_insured(promise.confidence));
        if is_insured { with_premium(rate) } else { rate }
    }

    /// How many attempts of one shape would run side by side if the site were idle.
    pub(super) fn slots(&self, shape: &Shape, access: Access) -> u32 {
        let inventory = &self.plan.inventory;
        let lendable = if access.is_lent {
            self.lendable_cpus() / access.size.cpus.max(1)
        } else {
            u64::MAX
        };
        let all = Demand::new(
            shape,
            &inventory.partitions[access.route.partition as usize],
            inventory,
        )
        .side_by_side();
        lendable.min(all.into()) as u32
    }
}

/// What a sweep has paid, owes, and may come to owe for its open leases.
fn spoken_for(job: &Job) -> Credits {
    job.progress.cost
        + job.progress.owed.values().copied().sum()
        + job.sweep().map_or(Credits::ZERO, Sweep::committed)
}
