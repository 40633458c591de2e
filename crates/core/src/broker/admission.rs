//! Quoting a job, and taking or refusing it.

use std::collections::BTreeMap;

use super::Broker;
use super::auction::HoldTerms;
use crate::market::accounts::Spendable;
use crate::market::rules::Market;
use crate::model::limits::{LONGEST_TIME, NAME_BYTES};
use crate::model::request::{Preference, Request};
use crate::quoting::quote::{Ask, Offer, Quote, Refusal, Remark};
use crate::sites::power;
use crate::work::job::{Job, JobState, Promise, Quoted, Target};
use crate::{Account, Credits, Instant, JobId, SiteName, Span};

/// A user's request, with what the store knows of the jobs that it comes after.
#[derive(Clone, Debug)]
pub struct Submission {
    pub user: Account,
    pub request: Request,
    /// The states of those of them that have ended.
    pub ended: BTreeMap<JobId, JobState>,
}

/// Why a job or a change was not taken.
#[derive(Clone, Debug, PartialEq)]
pub enum Rejection {
    /// The request contradicts itself, or names what is not there.
    Invalid(String),
    /// It is past one of the broker's limits.
    OverLimit(String),
    /// It is sound, but cannot be met.
    Impossible(String),
    /// It names an account, group or site that is not there, or gives a name that is.
    Unknown(String),
    Taken(String),
    NoOffer(Vec<(SiteName, Refusal)>),
}

impl Rejection {
    pub fn no_site(name: &SiteName) -> Self {
        Self::Unknown(format!(
            "there is no site `{name}`; `feira sites` lists them"
        ))
    }
}

impl Broker {
    /// What each site would do. With `best_effort`, a job that no site can promise gets plain offers.
    pub fn quote(&mut self, submission: &Submission, now: Instant) -> Result<Quote, Rejection> {
        let Submission { user, request, .. } = submission;
        self.check(request, now)?;
        if request.sweep.is_some() {
            return Err(Rejection::Invalid(
                "a sweep has no quote before it is measured; submit it with its deadline and budget".into(),
            ));
        }
        self.compare_speeds();
        let payer = request.payer.as_ref().unwrap_or(user);
        let Spendable {
            credits: available,
            is_capped,
        } = self.spendable(user, payer)?;
        let (not_before, unpromised) = self.look_back(submission, now)?;
        let ask = Ask {
            user,
            payer,
            available,
            is_capped,
            budget: request.budget,
            request,
            deadline: request.deadline,
            not_before,
        };
        if request.deadline.is_some() {
            match unpromised {
                None => {
                    let quote = self.ask_sites(ask, now);
                    if !request.best_effort || !quote.offers.is_empty() {
                        return Ok(quote);
                    }
                }
                Some(first) if !request.best_effort => {
                    return Err(Rejection::Impossible(format!(
                        "job {first} has no promise, so none can be made for a job that comes after it. \
                         Give it a deadline too, or add `--best-effort`"
                    )));
                }
                Some(_) => {}
            }
        }
        let mut quote = self.ask_sites(
            Ask {
                deadline: None,
                ..ask
            },
            now,
        );
        if request.deadline.is_some() {
            quote
                .offers
                .iter_mut()
                .for_each(|offer| offer.surety = None);
        }
        Ok(quote)
    }

    /// Takes the best offer: holds its price, and books its slots if it is a promise.
    pub fn submit(&mut self, submission: Submission, now: Instant) -> Result<JobId, Rejection> {
        self.take_offer(submission, now).map(|(id, _)| id)
    }

    /// As [`Self::submit`], and also returns the offer that was taken. A sweep has none.
    pub fn take_offer(
        &mut self,
        mut submission: Submission,
        now: Instant,
    ) -> Result<(JobId, Option<Offer>), Rejection> {
        if let Some(search) = submission.request.sweep {
            return Ok((self.submit_sweep(submission, search, now)?, None));
        }
        let mut quote = self.quote(&submission, now)?;
        let Some(best) = quote.offers.first() else {
            return Err(Rejection::NoOffer(quote.refusals));
        };
        // From here on the job is planned and held with the limit that it was quoted.
        if best.access.limit != submission.request.limit() {
            submission.request.time = Some(best.access.limit);
        }
        let mut job = self.new_job(submission.user, submission.request, now);
        for (site, refusal) in &quote.refusals {
            if let Refusal::ByEngine { words, .. } = refusal {
                job.progress.refused_by.insert(site.clone(), words.clone());
            }
        }
        let HoldTerms {
            max_cost,
            max_rate,
            bid,
        } = self.hold_terms(
            &quote,
            best,
            &job.request,
            self.spendable(&job.user, &job.payer)?.credits,
        );
        self.ledger.hold(job.id, &job.payer, max_cost, now)?;
        self.accounts
            .note_member(&job.payer, &job.user, |member| member.held += max_cost);

        let promise = job
            .request
            .deadline
            .zip(best.surety)
            .map(|(deadline, surety)| {
                let finish_by = best
                    .lanes
                    .iter()
                    .map(|lane| lane.slot.period.end)
                    .fold(best.finish_by, Instant::max);
                Promise::new(
                    best.site.clone(),
                    deadline,
                    finish_by,
                    surety.grade,
                    surety.confidence,
                )
            });
        if promise.is_some() {
            self.site_mut(&best.site).profile.record.made += 1;
            self.changes.profiles.insert(best.site.clone());
        }
        let target = Some(Target {
            site: best.site.clone(),
            start: best.start,
        });
        let quoted = Some(Quoted {
            site: best.site.clone(),
            rate: best.rate,
            is_doubted: best.access.is_doubted,
        });
        let first_slot = best.lanes.iter().map(|lane| lane.slot.period.start).min();
        let not_before =
            first_slot.filter(|_| matches!(best.remark, Some(Remark::Later | Remark::Quieter)));
        let id = self.jobs.add(Job {
            promise,
            max_cost,
            quoted,
            max_rate,
            bid,
            not_before,
            target,
            ..job
        });

        for lane in &best.lanes {
            self.book(id, &best.site, best.access, best.rate, lane.clone());
        }
        quote
            .offers
            .iter()
            .for_each(|offer| self.mark_for_dispatch(&offer.site));
        self.enqueue(id);
        self.dispatch(now);
        Ok((id, Some(quote.offers.swap_remove(0))))
    }

    /// The next job, with no terms yet.
    pub(super) fn new_job(&mut self, user: Account, request: Request, now: Instant) -> Job {
        let mut job = Job::new(self.jobs.next_id(), user, request, now);
        job.progress.turn = self.jobs.next_turn();
        job.progress.awaits = job
            .request
            .after
            .iter()
            .copied()
            .filter(|first| self.jobs.contains(first))
            .collect();
        job
    }

    fn ask_sites(&mut self, ask: Ask<'_>, now: Instant) -> Quote {
        let mut quote = self.offers(ask, now);
        if self.rules.market == Market::Tender {
            let bids = self
                .offers(
                    Ask {
                        budget: None,
                        available: Credits::MAX,
                        ..ask
                    },
                    now,
                )
                .offers;
            self.award_tender(&mut quote, &bids, ask);
        }
        quote
    }

    fn offers(&mut self, ask: Ask<'_>, now: Instant) -> Quote {
        let mut quote = Quote::default();
        for (name, site) in &mut self.sites {
            if !site.profile.removed && ask.request.site.as_ref().is_none_or(|only| only == name) {
                match site.offers(ask, now) {
                    Ok(offers) => quote.offers.extend(offers),
                    Err(refusal) => quote.refusals.push((name.clone(), refusal)),
                }
            }
        }
        if let Some(weights) = ask.request.profile {
            let hardware = |offer: &Offer| {
                let site = &self.sites[&offer.site];
                let first = site.plan.inventory.partitions[offer.access.route.partition as usize]
                    .machines
                    .first()?;
                Some(
                    site.machines
                        .get(&site.plan.inventory.machines.get(*first as usize)?.name)?
                        .latest
                        .hardware,
                )
            };
            let fleet = Vec::from_iter(
                quote
                    .offers
                    .iter()
                    .map(|offer| hardware(offer).unwrap_or_default()),
            );
            quote
                .offers
                .iter_mut()
                .zip(power::of_fleet(&fleet, weights))
                .for_each(|(offer, power)| offer.power = power);
        }
        let is_tender = self.rules.market == Market::Tender;
        quote.rank(
            if is_tender {
                Preference::Cost
            } else {
                ask.request.prefer
            },
            ask.request.task_count() > 1,
        );
        self.place_offers(&mut quote, ask.request, now);
        quote
    }

    /// When the jobs that this one comes after are due to have ended, and one of them that has no promise.
    fn look_back(
        &self,
        submission: &Submission,
        now: Instant,
    ) -> Result<(Instant, Option<JobId>), Rejection> {
        let (mut not_before, mut unpromised) = (now, None);
        for id in &submission.request.after {
            match (
                self.job(*id).filter(|job| job.user == submission.user),
                submission.ended.get(id),
            ) {
                (
                    Some(Job {
                        promise: Some(promise),
                        ..
                    }),
                    _,
                ) => not_before = not_before.max(promise.finish_by),
                (Some(job), _) => {
                    let start = job
                        .progress
                        .started_at
                        .or(job.target.as_ref().map(|target| target.start));
                    not_before = not_before.max(start.unwrap_or(now) + job.request.limit());
                    unpromised = Some(*id);
                }
                (None, Some(JobState::Completed)) => {}
                (None, Some(state)) => {
                    let state = state.as_str();
                    return Err(Rejection::Impossible(format!(
                        "job {id} ended as `{state}`, so a job that comes after it would never start"
                    )));
                }
                (None, None) => {
                    return Err(Rejection::Invalid(format!(
                        "you have no job {id} to come after"
                    )));
                }
            }
        }
        Ok((not_before, unpromised))
    }

    pub(super) fn check(&self, request: &Request, now: Instant) -> Result<(), Rejection> {
        let shape = &request.resources;
        let mut names = request
            .name
            .iter()
            .chain(&request.needs)
            .chain(&shape.features);
        let mut others = [&request.partition, &request.filesystem, &shape.gpu_type]
            .into_iter()
            .flatten();
        if names.any(|name| name.len() > NAME_BYTES) || others.any(|name| name.len() > NAME_BYTES) {
            return Err(Rejection::OverLimit(format!(
                "a name or tag may have at most {NAME_BYTES} bytes"
            )));
        }
        let most = self.limits.array_tasks;
        if request
            .array
            .as_ref()
            .is_some_and(|array| array.count() > most.into())
        {
            return Err(Rejection::OverLimit(format!(
                "an array may have at most {most} tasks"
            )));
        }
        if request.limit() > LONGEST_TIME
            || request
                .deadline
                .is_some_and(|deadline| deadline - now > LONGEST_TIME)
        {
            return Err(Rejection::OverLimit(format!(
                "a time limit or deadline may be at most {LONGEST_TIME}"
            )));
        }
        if let Some(name) = request
            .site
            .iter()
            .chain(request.at.keys())
            .find(|name| self.site(name).is_err())
        {
            return Err(Rejection::Invalid(format!(
                "there is no site `{name}`; `feira sites` lists them"
            )));
        }
        request
            .profile
            .iter()
            .try_for_each(|weights| weights.check())
            .map_err(|fault| Rejection::Invalid(fault.into()))?;
        let faults = [
            (
                request.limit() == Span::ZERO,
                "a time limit must be more than zero",
            ),
            (
                shape.ntasks == Some(0) || shape.cpus == Some(0),
                "a job needs at least one task of at least one CPU",
            ),
            (
                shape.nodes == Some(0) || shape.ntasks_per_node == Some(0),
                "a job needs at least one node",
            ),
            (
                shape
                    .max_nodes
                    .is_some_and(|most| shape.nodes.is_none_or(|least| least > most)),
                "`max_nodes` is the high end of a range that starts at `nodes`",
            ),
            (
                shape
                    .gpus_per_task
                    .is_some_and(|each| each == 0 || each > shape.gpus),
                "`gpus` counts `gpus_per_task` too",
            ),
            (
                request
                    .array
                    .as_ref()
                    .is_some_and(|array| !array.is_well_formed()),
                "an array needs ascending indices, each once, and room for one task at a time",
            ),
            (
                request.deadline.is_some() && request.time.is_none(),
                "a deadline needs a time limit, since a promise counts all of it. Add `--time`",
            ),
            (
                request.firm && request.deadline.is_none(),
                "`--firm` needs a deadline",
            ),
            (
                request
                    .confidence
                    .is_some_and(|chance| !(chance > 0.0 && chance <= 1.0)),
                "a confidence is above 0 and at most 1, such as 0.95",
            ),
        ];
        faults
            .iter()
            .find(|(found, _)| *found)
            .map_or(Ok(()), |(_, fault)| {
                Err(Rejection::Invalid((*fault).into()))
            })
    }
}
