//! What the broker learns from histories and from its own jobs, and what it then expects of an offer.

use super::{Broker, Submission};
use crate::model::order::Outcome;
use crate::model::request::{Memory, Request, Shape};
use crate::predict::forecast::{Forecaster, Prospect, RunTime, Sketch};
use crate::predict::history::{Fate, Record};
use crate::quoting::quote::{Offer, Remark};
use crate::sites::access::Access;
use crate::sites::site::Site;
use crate::work::attempt::Attempt;
use crate::work::job::{Job, JobState};
use crate::{Account, AttemptId, Credits, Instant, SiteName, Span};

/// The name under which Feira's jobs appear in a site's history.
pub const ENGINE_JOB_NAME: &str = "feira";
/// A site whose history has been quiet for longer says nothing of its queue today.
const CURRENT: Span = Span::DAY;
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

/// The longest time limit with which a job would get an earlier window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sooner {
    pub limit: Span,
    pub start: Instant,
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
            site.forecaster.into_iter().for_each(|forecaster| self.set_forecaster(&name, forecaster));
        }
    }

    /// One for each offer, best first.
    pub fn expect(&self, submission: &Submission, offers: &[Offer], now: Instant) -> Vec<Expectation> {
        let offers = offers.iter().enumerate();
        offers.map(|(place, offer)| self.expectation(submission, offer, place < HINTED, now)).collect()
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
        let by_history =
            || Some(site.forecaster.as_ref()?.run_times.forecast(&sketch(user, request, partition), now));
        let run_time = Some(own)
            .filter(|own| own.basis >= ENOUGH_JOBS)
            .or_else(|| by_history().filter(|found| found.basis > own.basis));
        let run_time = run_time.or(Some(own)).filter(|found| found.basis > 0);

        let prospect = site.prospect(request, offer.access.route.partition, offer.start, None, now);
        let by_the_record =
            site.profile.punctuality.slack_for(&prospect, 0.5).unwrap_or(prospect.planned_wait);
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
        let needed =
            run_time.filter(|found| found.basis >= ENOUGH_JOBS).map_or(Span::MINUTE, |found| found.high);
        Expectation {
            start: now + wait,
            run_time,
            cost: run_time
                .map_or(offer.max_cost, |found| offer.rate.for_time(found.mean * request.task_count())),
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
            .zip(job.course.ended_at)
            .filter(|_| job.course.exit_code.is_some() && job.sweep().is_none())
        {
            self.run_times.submit(job.id.0, sketch(&job.user, &job.request, ""), job.submitted_at);
            self.run_times.end(job.id.0, Some(runtime), Some(fate), ended_at);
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
        let Some(WaitSample { site: name, prospect, since, had_a_gap }) = self.wait_samples.remove(&id)
        else {
            return;
        };
        let site = self.site_mut(&name);
        // A slot has room for the engine's delay, and the agent's own takes up to a poll.
        let poll = site.profile.terms.as_ref().map_or(Span::ZERO, |terms| terms.poll);
        let waited = left_at - since - site.plan.inventory.habits.start_delay - poll;
        let planned = prospect.planned_wait;
        let slacks = [(planned, 2), (planned * 3, 2), (limit, 4), (limit, 1), (limit * 4, 1)];
        let slacks = slacks.into_iter().map(|(span, parts)| Span::from_millis(span.millis() / parts));
        site.profile.punctuality.learn(&prospect, waited, started_at.is_some(), slacks);
        if had_a_gap && (started_at.is_some() || waited > Span::ZERO) {
            site.profile.punctuality.learn_gap(waited == Span::ZERO);
        }
        self.changes.profiles.insert(name);
    }

    /// A dedicated site has no engine to keep its history, so its ended attempts are its records.
    pub(super) fn record_of(&self, attempt: &Attempt) -> Option<Record> {
        let (job, ending) = (&self.jobs[&attempt.job], attempt.news.ending.as_ref()?);
        let (shape, counts) = (&job.request.resources, job.course.counts);
        Some(Record {
            site: attempt.site.to_string(),
            job: if job.is_spread() { format!("{}_{}", job.id, attempt.id) } else { job.id.to_string() },
            user: job.user.to_string(),
            name: job.name().to_owned(),
            submit: Some(job.submitted_at),
            start: Some(attempt.news.started_at?),
            end: Some(ending.at),
            runtime: Some(ending.at - attempt.news.started_at?),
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

impl Site {
    /// What is known of the start of a job that the plan starts at `start`.
    pub(crate) fn prospect(
        &self,
        request: &Request,
        partition: u32,
        start: Instant,
        gap_at: Option<Instant>,
        now: Instant,
    ) -> Prospect {
        let is_current = |forecaster: &&Forecaster| {
            forecaster.knows_waits() && forecaster.heard_at().is_some_and(|at| now - at < CURRENT)
        };
        let forecast = self
            .forecaster
            .as_deref()
            .filter(is_current)
            .filter(|_| !self.is_dedicated() && start > now)
            .map(|forecaster| {
                // To its engine, every job of Feira's is the site's owner's.
                let queue =
                    self.plan.inventory.partitions.get(partition as usize).map_or("", |found| &found.name);
                let names = Sketch::new(self.profile.owner.as_str(), ENGINE_JOB_NAME, queue);
                let Sketch { cpus, memory_mb, limit, .. } = sketch(&self.profile.owner, request, "");
                forecaster.forecast(&Sketch { cpus, memory_mb, limit, ..names }, now).wait
            });
        Prospect { planned_wait: start - now, gap_wait: gap_at.unwrap_or(start) - now, forecast }
    }

    /// The longest limit from `needed` up with which a job starts as soon as with `needed`, if that is sooner than with its own.
    pub(crate) fn sooner(&self, shape: &Shape, access: Access, needed: Span, now: Instant) -> Option<Sooner> {
        let start = |minutes: u64| {
            let limit = Span::MINUTE * minutes as u32;
            Some(self.plan.earliest_period(access.route, shape, limit, now, now)?.start)
        };
        let minutes = |span: Span| span.round_up(Span::MINUTE).count_of(Span::MINUTE);
        let (mut fits, mut too_long) = (minutes(needed).max(1), minutes(access.limit));
        let soonest = start(fits)
            .filter(|_| fits < too_long)
            .filter(|soonest| Some(*soonest + Span::MINUTE) < start(too_long))?;
        while too_long - fits > 1 {
            let middle = fits.midpoint(too_long);
            *if start(middle) == Some(soonest) { &mut fits } else { &mut too_long } = middle;
        }
        Some(Sooner { limit: Span::MINUTE * fits as u32, start: soonest })
    }
}

fn sketch(user: &Account, request: &Request, queue: &str) -> Sketch {
    let narrow = |amount: u64| amount.min(u32::MAX.into()) as u32;
    Sketch {
        cpus: narrow(request.resources.total_cpus()),
        memory_mb: narrow(memory_mb(request).unwrap_or(0)),
        limit: Some(request.limit()),
        ..Sketch::new(user.as_str(), request.name.as_deref().unwrap_or_default(), queue)
    }
}

fn memory_mb(request: &Request) -> Option<u64> {
    match request.resources.memory {
        Memory::PerNodeMb(size) => Some(size.saturating_mul(request.resources.nodes.unwrap_or(1).into())),
        Memory::PerCpuMb(size) => Some(size.saturating_mul(request.resources.total_cpus())),
        Memory::Default | Memory::WholeNode => None,
    }
}
