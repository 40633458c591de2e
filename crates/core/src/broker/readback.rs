//! Correcting an attempt, its price and its job's hold by what the engine has really given it.

use super::Broker;
use super::progress::shorten;
use crate::model::limits::LONGEST_TIME;
use crate::model::order::Allocation;
use crate::planning::fit::Size;
use crate::sites::bounds::hours;
use crate::work::attempt::Attempt;
use crate::work::job::Job;
use crate::{AttemptId, Credits, Instant, Span};

impl Broker {
    /// A job whose budget or balance cannot cover what it was given is withdrawn, unless it is over or was only
    /// granted more time as it ran. Those pay what is held.
    pub(super) fn read_back(
        &mut self,
        id: AttemptId,
        mut given: Allocation,
        is_over: bool,
        now: Instant,
    ) {
        given.partition = given.partition.map(shorten);
        let attempt = &self.attempts[&id];
        if attempt.lease.is_some() || attempt.cancelling {
            return;
        }
        let was_read = attempt.reported.given.is_some() && attempt.reported.started_at.is_some();
        let (job, rate_before, limit_before) = (attempt.job, attempt.rate, attempt.limit);
        self.correct_attempt(id, given);

        let attempt = &self.attempts[&id];
        let (is_dearer, is_longer) = (attempt.rate > rate_before, attempt.limit > limit_before);
        let (site, due_at) = (attempt.site.clone(), attempt.due_at());
        let promise = self.jobs[&job].promise.as_ref();
        if is_longer && !is_over && promise.is_some_and(|promise| due_at > Some(promise.deadline)) {
            self.mark_risk(job, true);
        }
        if (is_dearer || is_longer)
            && let Err(cause) = self.raise_hold(id, now)
            && !is_over
            && (is_dearer || !was_read)
        {
            self.attempts.edit(id).rate = Credits::ZERO;
            self.stop(
                job,
                Some(format!(
                    "it was withdrawn, since `{site}` gave it more than was quoted: {cause}"
                )),
                now,
            );
        }
    }

    fn correct_attempt(&mut self, id: AttemptId, given: Allocation) {
        let attempt = &self.attempts[&id];
        let (job, site) = (&self.jobs[&attempt.job], &self.sites[&attempt.site]);
        let limit = given_limit(attempt, job, &given, site.plan.inventory.traits.limit_step);
        let size = attempt
            .priced
            .map(|forecast| given_size(attempt, forecast, &given));
        // In proportion, so that a premium or a tender's price stays what it was.
        let listed = |size| site.profile.policy.rate(size, || 0.0).millionths();
        let ratio = size
            .zip(attempt.priced)
            .map(|(given, forecast)| (listed(given), listed(forecast)));
        let rate = match ratio {
            Some((given, forecast @ 1..)) => attempt.rate.scaled(given, forecast).min(Credits::MAX),
            _ => attempt.rate,
        };
        let cpus = size.map_or(attempt.cpus, |size| size.cpus);

        let (job, name, is_lent) = (
            attempt.job,
            attempt.site.clone(),
            u64::from(attempt.is_lent),
        );
        let (cpus_before, limit_before) = (attempt.cpus, attempt.limit);
        let site = self.site_mut(&name);
        site.lent_cpus = site.lent_cpus - cpus_before * is_lent + cpus * is_lent;
        site.open_cpu_hours += hours(cpus, limit) - hours(cpus_before, limit_before);
        let attempt = self.attempts.edit(id);
        (attempt.priced, attempt.cpus, attempt.rate, attempt.limit) = (size, cpus, rate, limit);
        attempt.reported.given = Some(given.clone());
        let job = self.jobs.edit(job);
        if job.request.task_count() == 1 {
            job.progress.given = Some(given);
            job.request.time = Some(limit)
                .filter(|_| limit != limit_before)
                .or(job.request.time);
        }
    }

    /// Makes a job's hold cover all that is left of it at this attempt's rate, or says what stands in the way.
    fn raise_hold(&mut self, id: AttemptId, now: Instant) -> Result<(), String> {
        let job = &self.jobs[&self.attempts[&id].job];
        let open = job
            .progress
            .attempts
            .iter()
            .map(|id| &self.attempts[id])
            .map(|attempt| {
                attempt
                    .rate
                    .for_time(attempt.task_limit(job.request.limit()) * attempt.tasks.count)
            });
        let waiting = self.attempts[&id]
            .rate
            .for_time(job.request.limit() * job.progress.todo.count());
        let needed =
            job.progress.cost + job.progress.owed.values().copied().sum() + open.sum() + waiting;
        if needed <= job.max_cost {
            return Ok(());
        }
        if let Some(budget) = job.request.budget.filter(|budget| needed > *budget) {
            return Err(format!(
                "that may cost {needed} credits, above its budget of {budget}"
            ));
        }
        let (id, user, payer, more) = (
            job.id,
            job.user.clone(),
            job.payer.clone(),
            needed - job.max_cost,
        );
        let available = self
            .spendable(&user, &payer)
            .map_or(Credits::ZERO, |spendable| spendable.credits);
        if more > available || self.ledger.hold(id, &payer, more, now).is_err() {
            return Err(format!(
                "that may cost {more} credits more, and `{payer}` has {available} available"
            ));
        }
        self.accounts
            .note_member(&payer, &user, |member| member.held += more);
        self.jobs.edit(id).max_cost = needed;
        Ok(())
    }
}

/// An engine counts cores, defaults and a range of nodes only when a job starts, so until then the forecast is a floor.
fn given_size(attempt: &Attempt, forecast: Size, given: &Allocation) -> Size {
    let corrected =
        |forecast: u64, given: Option<u64>| match given.map(|given| given.min(u32::MAX.into())) {
            Some(given) if attempt.reported.started_at.is_some() => given,
            given => forecast.max(given.unwrap_or(0)),
        };
    Size {
        cpus: corrected(forecast.cpus, given.cpus),
        memory_mb: corrected(forecast.memory_mb, given.memory_mb),
        gpus: corrected(forecast.gpus, given.gpus),
    }
}

/// The limit of a batch is Feira's own, as is one that the engine has only rounded up.
fn given_limit(attempt: &Attempt, job: &Job, given: &Allocation, step: Span) -> Span {
    let may_still_shrink = job.request.min_time.is_some() && attempt.reported.started_at.is_none();
    let is_the_engines = |limit: &Span| {
        attempt.tasks.count == 1 && !may_still_shrink && *limit != attempt.limit.round_up(step)
    };
    given
        .limit
        .filter(is_the_engines)
        .map_or(attempt.limit, |limit| {
            limit.clamp(Span::SECOND, LONGEST_TIME)
        })
}
