//! A sweep as a job: taking it, promising or refusing it once it is measured, and ending it.

use super::dispatch::terms_at;
use super::{Broker, Rejection, Submission};
use crate::market::pricing::with_premium;
use crate::model::lease::Lease;
use crate::model::request::{Preference, Request};
use crate::model::schedule::Counted;
use crate::model::search::Search;
use crate::planning::timeline::Period;
use crate::planning::windows;
use crate::quoting::offering::needed;
use crate::sites::site::Site;
use crate::work::job::{Grade, Job, JobState, Promise};
use crate::work::sweep::economy::{self, Bounds, Choice, Means};
use crate::work::sweep::{Crew, Stage, Stop, Sweep};
use crate::{AttemptId, Credits, Instant, JobId, SiteName, Span};

/// A sweep is looked over twenty times in the time that it has left, within these bounds.
const SHORTEST_REVIEW: Span = Span::from_millis(250);
const LONGEST_REVIEW: Span = Span::from_secs(30);
/// How long measuring waits for a slow site that may be cheaper, and for one without which the sweep is refused.
/// Neither takes more than its share of the time to a deadline.
const FOR_A_BARGAIN: (Span, i64) = (Span::from_secs(30), 20);
const FOR_A_RESCUE: (Span, i64) = (Span::from_secs(600), 4);

/// A measured crew that could work on.
struct Candidate {
    site: SiteName,
    on_gpu: bool,
    means: Means,
}

impl Broker {
    /// Nothing is held or promised yet, since nobody knows how long it takes.
    pub(super) fn submit_sweep(
        &mut self,
        submission: Submission,
        search: Search,
        now: Instant,
    ) -> Result<JobId, Rejection> {
        let request = &submission.request;
        self.check(
            &Request {
                time: Some(request.limit()),
                ..request.clone()
            },
            now,
        )?;
        let faults = [
            (
                search.range.is_empty(),
                "a range needs an end above its start, since the end is not part of it",
            ),
            (
                request.array.is_some(),
                "a sweep cuts its own tasks, so it cannot be an array",
            ),
            (
                request.no_retry,
                "a sweep covers its range by running lost parts again, so it cannot have `--no-retry`",
            ),
            (
                request.firm,
                "a sweep's promise rests on measured speeds, so it is `likely` and never `firm`",
            ),
        ];
        if let Some((_, fault)) = faults.iter().find(|(found, _)| *found) {
            return Err(Rejection::Invalid((*fault).into()));
        }
        let (mut offers, mut refusals) = (0, Vec::new());
        for &on_gpu in search.kinds() {
            let quote = self.quote(
                &Submission {
                    request: request.of_a_lease(on_gpu),
                    ..submission.clone()
                },
                now,
            )?;
            (offers, refusals) = (offers + quote.offers.len(), quote.refusals);
        }
        if offers == 0 {
            return Err(Rejection::NoOffer(refusals));
        }
        let sweep = Some(Box::new(Sweep::new(search, request)));
        let mut job = self.new_job(submission.user, submission.request, now);
        (job.max_rate, job.progress.sweep) = (Credits::MAX, sweep);
        let id = self.jobs.add(job);
        self.reviews.insert(id, now + SHORTEST_REVIEW);
        self.enqueue(id);
        self.dispatch(now);
        Ok(id)
    }

    /// A paused sweep gets no new leases, and those that it has run on. Its user thereby gives up its promise.
    pub fn pause(&mut self, id: JobId, is_paused: bool, now: Instant) -> Result<(), Rejection> {
        if self.jobs.get(&id).is_none_or(|job| job.sweep().is_none()) {
            return Err(Rejection::Invalid(format!("job {id} is no open sweep")));
        }
        self.jobs.mark_changed(id);
        self.sweep_mut(id).is_paused = is_paused;
        if is_paused {
            self.release_promise(id, now);
        }
        self.enqueue(id);
        self.dispatch(now);
        Ok(())
    }

    /// Notes that a site's open attempt has printed a line.
    pub fn handle_line(&mut self, site: &SiteName, id: AttemptId, now: Instant) {
        let Some(job) = self
            .attempts
            .get(&id)
            .filter(|it| it.site == *site)
            .map(|it| &self.jobs[&it.job])
        else {
            return;
        };
        let (job, stops) = (job.id, job.request.sweep.is_some_and(|search| search.first));
        if let Some(due) = stops
            .then(|| self.sweep_mut(job).handle_line(id, now))
            .flatten()
        {
            self.jobs.mark_changed(job);
            self.reviews.entry(job).and_modify(|at| *at = due.min(*at));
        }
    }

    pub(super) fn end_at_hit(&mut self, id: JobId, lease: Lease, now: Instant) {
        self.sweep_mut(id).hit = Some(lease.part);
        self.finish_sweep(id, JobState::Completed, None, now);
    }

    /// `is_news` if other sites may now have something to do, or the sweep something to decide.
    pub(super) fn review_after_lease(&mut self, id: JobId, is_news: bool, now: Instant) {
        let job = &self.jobs[&id];
        if is_news || job.progress.attempts.is_empty() {
            let soon = if job.progress.attempts.len() < 64 {
                now
            } else {
                now + SHORTEST_REVIEW
            };
            self.reviews.entry(id).and_modify(|at| *at = soon.min(*at));
        }
        self.judge_sweep(id, now);
    }

    /// Looks over the sweeps that are due for it.
    pub(super) fn review_sweeps(&mut self, now: Instant) {
        for id in Vec::from_iter(
            self.reviews
                .iter()
                .filter(|(_, at)| **at <= now)
                .map(|(id, _)| *id),
        ) {
            let Some(sweep) = self.job(id).and_then(Job::sweep) else {
                continue;
            };
            let (progress, line) = (sweep.progress(now), sweep.first_line());
            let age = now - self.jobs[&id].submitted_at;
            let left = if progress.rate > 0.0 {
                Span::from_secs_f64(progress.left / progress.rate)
            } else {
                age
            };
            let pause = Span::from_millis(left.min(age).millis() / 20)
                .clamp(SHORTEST_REVIEW, LONGEST_REVIEW);
            let line_due = line.map(|(due, _)| due).filter(|due| *due > now);
            self.reviews
                .insert(id, line_due.unwrap_or(Instant::NEVER).min(now + pause));
            if self.jobs[&id].progress.cancelling {
                continue;
            }
            if let Some((_, hit)) = line.filter(|(due, _)| *due <= now) {
                let attempt = self.attempts.edit(hit);
                attempt.reported.counts = true;
                attempt
                    .lease
                    .into_iter()
                    .for_each(|lease| self.end_at_hit(id, lease, now));
            } else {
                self.steer(id, progress.left, now);
                self.judge_sweep(id, now);
                self.enqueue(id);
            }
            self.end_finished_jobs(id, now, now);
        }
    }

    /// Stops a sweep that can go no further.
    fn judge_sweep(&mut self, id: JobId, now: Instant) {
        let job = &self.jobs[&id];
        let (Some(sweep), Some(search)) = (
            job.sweep().filter(|_| !job.progress.cancelling),
            job.request.sweep,
        ) else {
            return;
        };
        let is_idle = job.progress.attempts.is_empty();
        let hopes = || {
            let crews = self
                .sites
                .values()
                .filter(|site| terms_at(site, job).is_some())
                .flat_map(|site| {
                    let access = move |&on_gpu: &bool| {
                        Some((
                            site,
                            site.access_for(job, on_gpu)?,
                            sweep.crew(&site.profile.name, on_gpu),
                        ))
                    };
                    search.kinds().iter().filter_map(access)
                });
            // A site that is away is no reason to go on with a program that has failed at all the others.
            crews.filter(|(site, _, crew)| {
                !crew.is_some_and(Crew::is_hopeless)
                    && (site.is_online(now) || sweep.successes > 0 || sweep.last_error.is_none())
            })
        };
        let error = sweep
            .last_error
            .as_ref()
            .map(|words| format!(". The last to fail was {words}"))
            .unwrap_or_default();
        let why = match sweep.stop() {
            Some(Stop::Exhausted) if sweep.coverage.gaps(search.range).is_empty() => None,
            Some(Stop::Exhausted) => Some(format!("some parts keep failing{error}")),
            Some(Stop::FailsTooOften) => {
                Some(format!("its program fails on too many parts{error}"))
            }
            Some(Stop::FailsEverywhere) => Some(format!(
                "its program fails on every part that is tried{error}"
            )),
            None if !is_idle || sweep.last_error.is_none() && !sweep.is_short_of_credits => return,
            None if hopes().next().is_none() => Some(format!("it fails at every site{error}")),
            None if sweep.is_short_of_credits
                && hopes()
                    .all(|(site, access, _)| site.lease_rate(job, access, now) > Credits::ZERO) =>
            {
                let is_the_budget = job.request.budget.is_some_and(|budget| {
                    budget
                        <= job.progress.cost
                            + job.progress.owed.values().copied().sum()
                            + self.funds(job)
                });
                // It was promised, and is not done.
                self.jobs.edit(id).progress.losses = 1;
                Some(
                    if is_the_budget {
                        "its budget is spent"
                    } else {
                        "its payer's credits are spent"
                    }
                    .into(),
                )
            }
            None => return,
        };
        self.finish_sweep(
            id,
            if why.is_some() {
                JobState::Failed
            } else {
                JobState::Completed
            },
            why,
            now,
        );
    }

    fn finish_sweep(&mut self, id: JobId, state: JobState, why: Option<String>, now: Instant) {
        let job = self.jobs.edit(id);
        job.drop_todo(state);
        job.progress.exit_code = Some(u8::from(state != JobState::Completed));
        self.stop(id, why, now);
    }

    /// Takes the cheapest crews that suffice, and once they are measured promises or refuses.
    fn steer(&mut self, id: JobId, numbers: f64, now: Instant) {
        let job = &self.jobs[&id];
        let (request, is_thrifty) = (&job.request, job.request.prefer == Preference::Cost);
        let Some(sweep) = job.sweep().filter(|sweep| !sweep.is_paused) else {
            return;
        };
        if request.deadline.is_none() && request.budget.is_none() && !is_thrifty {
            return;
        }
        let candidates = self.candidates(job, sweep, now);
        let funds = self.funds(job) + sweep.committed();
        let credits = funds.millionths() as f64 / Credits::ONE.millionths() as f64;
        let bounds = Bounds {
            numbers,
            time: request.deadline.map(|deadline| deadline - now),
            credits,
            is_thrifty,
        };
        let means = Vec::from_iter(candidates.iter().map(|candidate| candidate.means));
        let choice = (!means.is_empty()).then(|| economy::choose(&means, bounds));
        let (is_measuring, is_overdue) = (
            sweep.stage == Stage::Measuring,
            request.deadline.is_some_and(|at| at < now),
        );
        if job.promise.is_some() && !is_overdue && sweep.has_slowed() {
            let why = "its promise is void, since the program has become three times slower than was measured";
            self.jobs.edit(id).progress.note = Some(why.into());
            self.release_promise(id, now);
        } else if is_measuring {
            self.decide(id, choice, &candidates, funds, now);
        } else if let Some(choice) = choice {
            let is_near = bounds
                .time
                .is_some_and(|left| choice.time.secs_f64() / economy::MARGIN > left.secs_f64());
            self.mark_risk(id, is_near && !is_overdue);
        }
        let (sweep, taken) = (
            self.sweep_mut(id),
            choice.map_or(usize::MAX, |choice| choice.crews),
        );
        sweep.crews_mut().for_each(|crew| crew.is_spare = false);
        for spare in candidates.iter().skip(taken) {
            sweep.crew_mut(&spare.site, spare.on_gpu).is_spare = true;
        }
    }

    fn decide(
        &mut self,
        id: JobId,
        choice: Option<Choice>,
        candidates: &[Candidate],
        funds: Credits,
        now: Instant,
    ) {
        let job = &self.jobs[&id];
        let (Some(sweep), request) = (job.sweep(), &job.request) else {
            return;
        };
        let from = sweep.began_at.unwrap_or(job.submitted_at);
        let has_waited = |(most, parts): (Span, i64)| {
            let share = request.deadline.map_or(most, |deadline| {
                Span::from_millis((deadline - from).millis() / parts)
            });
            now - from >= most.min(share)
        };
        let is_measured = sweep
            .crews()
            .all(|(.., crew)| crew.leases == 0 || crew.rate().is_some());
        let Some(choice) = choice else {
            if request
                .deadline
                .is_some_and(|deadline| now - from > deadline - now)
            {
                self.refuse(
                    id,
                    "no site has measured it in half of the time to its deadline".into(),
                    now,
                );
            }
            return;
        };
        let cost = Credits::from_millionths(
            (choice.credits * Credits::ONE.millionths() as f64).ceil() as u64,
        )
        .min(Credits::MAX);
        let sites = || {
            candidates[..choice.crews]
                .iter()
                .map(|candidate| &self.sites[&candidate.site])
        };
        let chance = sites()
            .map(|site| site.profile.record.lately(now).chance())
            .fold(0.0, f64::max);
        let obstacle = if !choice.is_in_time {
            let time = (choice.time + (now - job.submitted_at)).round_up(Span::SECOND);
            Some(format!(
                "at the speeds measured, all sites together need about {time} with a margin; give a later `--deadline`"
            ))
        } else if cost > funds {
            let whole = job.progress.cost + cost;
            Some(format!(
                "at the speeds measured it costs about {whole} credits with a margin, and it may spend {}",
                job.progress.cost + funds
            ))
        } else {
            (request.deadline.is_some() && chance < needed(request)).then(|| {
                format!(
                    "its sites keep {:.0}% of their promises; give a lower `--confidence`",
                    (chance * 100.0).floor()
                )
            })
        };
        if !is_measured
            && !has_waited(if obstacle.is_some() {
                FOR_A_RESCUE
            } else {
                FOR_A_BARGAIN
            })
        {
            return;
        }
        if let Some(why) = obstacle {
            return self.refuse(id, why, now);
        }
        if let Some(deadline) = request.deadline {
            let site = candidates[0].site.clone();
            let promise = Promise::new(site, deadline, now + choice.time, Grade::Likely, chance);
            self.set_promise(id, Some(promise));
            self.sweep_mut(id)
                .crews_mut()
                .for_each(|crew| crew.promised_rate = crew.rate());
            self.cover_cost(
                id,
                cost - self.jobs[&id]
                    .sweep()
                    .map_or(Credits::ZERO, Sweep::committed),
                now,
            );
        }
        self.jobs.mark_changed(id);
        self.sweep_mut(id).stage = Stage::Searching;
    }

    fn refuse(&mut self, id: JobId, why: String, now: Instant) {
        let job = self.jobs.edit(id);
        if job.request.best_effort {
            job.progress.note = Some(format!("it runs with no promise: {why}"));
            self.sweep_mut(id).stage = Stage::Searching;
        } else {
            self.sweep_mut(id).stage = Stage::Refused;
            self.finish_sweep(id, JobState::Failed, Some(why), now);
        }
    }

    /// Pays what was earned under a promise that its user has given up.
    fn release_promise(&mut self, id: JobId, now: Instant) {
        if self.jobs[&id]
            .promise
            .as_ref()
            .is_some_and(|promise| now <= promise.deadline)
        {
            self.set_promise(id, None);
            for (site, amount) in std::mem::take(&mut self.jobs.edit(id).progress.owed) {
                let paid = self.charge(id, &site, amount, now);
                self.jobs.edit(id).progress.cost += paid;
            }
        }
    }

    /// A promise changes a job's place in the queues.
    fn set_promise(&mut self, id: JobId, promise: Option<Promise>) {
        self.change_turn(id, self.jobs[&id].progress.turn);
        self.jobs.set_promise(id, promise);
    }

    /// The cheapest first.
    fn candidates(&self, job: &Job, sweep: &Sweep, now: Instant) -> Vec<Candidate> {
        let until = job
            .request
            .deadline
            .unwrap_or(now + Span::HOUR)
            .max(now + Span::SECOND);
        let candidate = |(name, on_gpu, crew): (&SiteName, bool, &Crew)| {
            let site = &self.sites[name];
            let is_at_hand =
                site.takes_work(now) && !crew.rests(now) && terms_at(site, job).is_some();
            let access = site.access_for(job, on_gpu).filter(|_| is_at_hand)?;
            let own = site
                .active
                .iter()
                .map(|id| &self.attempts[id])
                .filter(|attempt| attempt.job == job.id);
            let own = own.map(|it| {
                it.cpus as f64
                    * (it.slot.period.end.min(until) - it.slot.period.start.max(now)).secs_f64()
            });
            let period = Period {
                start: now,
                end: until,
            };
            let cpus = windows::mean_free_cpus(&site.plan, period)
                + own.sum::<f64>() / (until - now).secs_f64();
            let slots = f64::from(site.slots(&job.request.shape(on_gpu), access))
                * (cpus / site.cpus() as f64).min(1.0);
            let slots = slots.min(
                quota(site, access.route.partition, access.size.cpus, period)
                    + f64::from(crew.leases),
            );
            let slots = slots
                * if site.is_workstation() {
                    site.idle_chance(period, now)
                } else {
                    1.0
                };
            let mut rate = site.lease_rate(job, access, now);
            if sweep.stage == Stage::Measuring && job.request.deadline.is_some() {
                rate = with_premium(rate);
            }
            let hourly = rate.millionths() as f64 / Credits::ONE.millionths() as f64
                * access.pace.shrink(Span::HOUR).secs_f64()
                / 3600.0;
            let means = Means {
                rate: crew.rate()? * slots,
                price: hourly / 3600.0 / crew.rate()?,
                lead: crew.overhead(),
            };
            (means.rate > 0.0).then(|| Candidate {
                site: name.clone(),
                on_gpu,
                means,
            })
        };
        let mut candidates = Vec::from_iter(sweep.crews().filter_map(candidate));
        candidates.sort_by(|one, other| one.means.price.total_cmp(&other.means.price));
        candidates
    }
}

/// How many more attempts of so many CPUs a partition's quotas allow.
fn quota(site: &Site, partition: u32, cpus: u64, period: Period) -> f64 {
    let allowed = |counted| site.plan.allowed(partition, counted, period);
    allowed(Counted::Jobs).min(allowed(Counted::Cpus) / cpus.max(1)) as f64
}
