//! What the broker learns from histories and from its own jobs, and what it then expects of an offer.

use super::{Broker, Submission};
use crate::model::order::Outcome;
use crate::predict::forecast::{Forecaster, Prospect, RunTime};
use crate::predict::history::{Fate, Record};
use crate::quoting::prospects::{Sooner, memory_mb, sketch};
use crate::quoting::quote::{Offer, Remark};
use crate::work::attempt::Attempt;
use crate::work::job::{Job, JobState};
use crate::{AttemptId, Credits, Instant, SiteName, Span};

/// How many ended jobs of a user's it takes to judge which limit would do.
const ENOUGH_JOBS: usize = 3;
/// How many of the best offers are searched for a limit that starts sooner, which costs as much as a dozen offers.
const HINTED: usize = 3;

/// What is expected of a job under one offer, as opposed to what is promised.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Expectation {
    pub start: Instant,
    /// Of one task. Absent if no job of the user's has been seen.
    pub run_time: Option<RunTime>,
    pub cost: Credits,
    pub sooner: Option<Sooner>,
}

/// What was known of a job's start when it was sent to a site's engine.
#[derive(Debug)]
pub(super) struct WaitSample {
    pub site: SiteName,
    pub prospect: Prospect,
    pub since: Instant,
    pub had_a_gap: bool,
}

impl Broker {
    /// Takes those of a site's records that are new or have changed, shortly after their events.
    pub fn handle_history(&mut self, name: &SiteName, records: &[Record]) {
        if let Some(site) = self.sites.get_mut(name) {
            site.forecaster.get_or_insert_default().learn(records);
        }
    }

    /// Puts a model that has learned a site's history elsewhere in place of the site's.
    pub fn set_forecaster(&mut self, name: &SiteName, forecaster: Box<Forecaster>) {
        if let Some(site) = self.sites.get_mut(name) {
            site.forecaster = Some(forecaster);
        }
    }

    /// Keeps the rules of a broker that this one replaces, and what it has learned of its sites.
    pub fn inherit(&mut self, old: Self) {
        self.rules = old.rules;
        for (name, site) in old.sites {
            site.forecaster
                .into_iter()
                .for_each(|forecaster| self.set_forecaster(&name, forecaster));
        }
    }

    /// One for each offer, best first.
    pub fn expect(
        &self,
        submission: &Submission,
        offers: &[Offer],
        now: Instant,
    ) -> Vec<Expectation> {
        let offers = offers.iter().enumerate();
        offers
            .map(|(place, offer)| self.expectation(submission, offer, place < HINTED, now))
            .collect()
    }

    fn expectation(
        &self,
        Submission { user, request, .. }: &Submission,
        offer: &Offer,
        with_hint: bool,
        now: Instant,
    ) -> Expectation {
        let site = &self.sites[&offer.site];
        let partition = &site.plan.inventory.partitions[offer.access.route.partition as usize].name;
        let own = self.run_times.forecast(&sketch(user, request, ""), now);
        let by_history = || {
            Some(
                site.forecaster
                    .as_ref()?
                    .run_times
                    .forecast(&sketch(user, request, partition), now),
            )
        };
        let run_time = Some(own)
            .filter(|own| own.basis >= ENOUGH_JOBS)
            .or_else(|| by_history().filter(|found| found.basis > own.basis));
        let run_time = run_time.or(Some(own)).filter(|found| found.basis > 0);

        let prospect = site.prospect(
            request,
            offer.access.route.partition,
            offer.start,
            None,
            now,
        );
        let by_the_record = site
            .profile
            .punctuality
            .slack_for(&prospect, 0.5)
            .unwrap_or(prospect.planned_wait);
        // Jobs that end early bring a start forward, but a reservation does not end early.
        let is_fixed = site.plan.is_reserved_before(offer.finish_by)
            || !request.after.is_empty()
            || matches!(offer.remark, Some(Remark::Later | Remark::Quieter))
            || offer.access.pace.staging > Span::ZERO;
        let wait = match prospect.forecast {
            Some(forecast) if by_the_record == prospect.planned_wait && !is_fixed => {
                forecast.median().min(by_the_record)
            }
            _ if is_fixed => by_the_record.max(prospect.planned_wait),
            _ => by_the_record,
        };
        let needed = run_time
            .filter(|found| found.basis >= ENOUGH_JOBS)
            .map_or(Span::MINUTE, |found| found.high);
        Expectation {
            start: now + wait,
            run_time,
            cost: run_time.map_or(offer.max_cost, |found| {
                offer.rate.for_time(found.mean * request.task_count())
            }),
            sooner: (with_hint
                && request.after.is_empty()
                && request.min_time.is_none()
                && offer.remark != Some(Remark::Later)
                && site.takes_work(now)
                && !site.is_workstation())
            .then(|| site.sooner(&request.resources, offer.access, needed, now))
            .flatten(),
        }
    }

    /// Learns from one of Feira's own jobs, which has ended.
    pub(super) fn learn_run_time(&mut self, job: &Job) {
        let fate = match job.final_state() {
            Some(JobState::Completed) => Fate::Completed,
            Some(JobState::TimedOut) => Fate::TimedOut,
            _ => Fate::Failed,
        };
        if let Some((runtime, ended_at)) = job
            .mean_task()
            .zip(job.progress.ended_at)
            .filter(|_| job.progress.exit_code.is_some() && job.sweep().is_none())
        {
            self.run_times.submit(
                job.id.0,
                sketch(&job.user, &job.request, ""),
                job.submitted_at,
            );
            self.run_times
                .end(job.id.0, Some(runtime), Some(fate), ended_at);
        }
    }

    /// Learns from an attempt that has started, or has left its engine's queue without.
    pub(super) fn learn_wait(
        &mut self,
        id: AttemptId,
        limit: Span,
        started_at: Option<Instant>,
        left_at: Instant,
    ) {
        let Some(WaitSample {
            site: name,
            prospect,
            since,
            had_a_gap,
        }) = self.wait_samples.remove(&id)
        else {
            return;
        };
        let site = self.site_mut(&name);
        // A slot has room for the engine's delay, and the agent's own takes up to a poll.
        let poll = site
            .profile
            .agent_policy
            .as_ref()
            .map_or(Span::ZERO, |agent_policy| agent_policy.poll);
        let waited = left_at - since - site.plan.inventory.traits.start_delay - poll;
        let planned = prospect.planned_wait;
        let slacks = [
            (planned, 2),
            (planned * 3, 2),
            (limit, 4),
            (limit, 1),
            (limit * 4, 1),
        ];
        let slacks = slacks
            .into_iter()
            .map(|(span, parts)| Span::from_millis(span.millis() / parts));
        site.profile
            .punctuality
            .learn(&prospect, waited, started_at.is_some(), slacks);
        if had_a_gap && (started_at.is_some() || waited > Span::ZERO) {
            site.profile.punctuality.learn_gap(waited == Span::ZERO);
        }
        self.changes.profiles.insert(name);
    }

    /// A dedicated site has no engine to keep its history, so its ended attempts are its records.
    pub(super) fn record_of(&self, attempt: &Attempt) -> Option<Record> {
        let (job, ending) = (&self.jobs[&attempt.job], attempt.reported.ending.as_ref()?);
        let (shape, counts) = (&job.request.resources, job.progress.counts);
        Some(Record {
            site: attempt.site.to_string(),
            job: if job.is_spread() {
                format!("{}_{}", job.id, attempt.id)
            } else {
                job.id.to_string()
            },
            user: job.user.to_string(),
            name: job.name().to_owned(),
            submit: Some(job.submitted_at),
            start: Some(attempt.reported.started_at?),
            end: Some(ending.at),
            runtime: Some(ending.at - attempt.reported.started_at?),
            cpus: attempt.slot.cpus().try_into().ok(),
            nodes: Some(attempt.slot.shares.len() as u32),
            gpus: Some(shape.gpus),
            memory_mb: memory_mb(&job.request),
            time_limit: Some(attempt.limit),
            state: Some(match ending.outcome {
                Outcome::Cancelled => Fate::Cancelled,
                Outcome::Lost | Outcome::Evicted => Fate::Requeued,
                Outcome::Finished if job.is_spread() || counts.completed > 0 => Fate::Completed,
                _ if counts.timed_out > 0 => Fate::TimedOut,
                _ => Fate::Failed,
            }),
            ..Record::default()
        })
    }
}
