//! Whether a change to an open job can be made, and in which way.
//!
//! A job that has not begun is quoted again. One that has keeps its sites and its rate, and only
//! gets what those still allow.

use crate::market::rules::Market;
use crate::model::request::Request;
use crate::planning::timeline::Period;
use crate::quoting::quote::{Offer, Quote, Refusal};
use crate::quoting::quoter::Quoter;
use crate::quoting::rejection::Rejection;
use crate::quoting::submission;
use crate::sites::Sites;
use crate::sites::bounds::hours;
use crate::work::Work;
use crate::work::attempt::Attempt;
use crate::work::contract::{Grade, Quoted};
use crate::work::job::Job;
use crate::{AttemptId, Credits, Instant, JobId, Span};

/// A runner hears of a new limit within this time.
const NOTICE: Span = Span::from_secs(3);

/// How a change is made.
pub(crate) enum Revision {
    /// The job's bookings and its price hold as they are.
    InPlace,
    /// The job gives up what it has, and takes the best offer of this quote.
    Requoted(Quote),
    /// The one attempt of the job gets the new limit, and the hold must reach this much.
    Resized { attempt: AttemptId, hold: Credits },
    /// The tasks that have not started get the new limit, and the hold must reach this much.
    ForTheRest { hold: Credits },
    /// Each open task gets the further time in later legs, and the hold must reach this much.
    InLaterLegs { hold: Credits },
}

/// An open job, with the request that its user wants in place of its own.
struct Wish<'a> {
    sites: &'a Sites,
    work: &'a Work,
    job: &'a Job,
    wanted: &'a Request,
    now: Instant,
}

impl Quoter<'_> {
    /// How an open job can get this request in place of its own.
    pub fn revise(&mut self, id: JobId, wanted: &Request) -> Result<Revision, Rejection> {
        let job = &self.work[id];
        let with_its_limit = Request {
            time: wanted.time.or(wanted.sweep.map(|_| wanted.limit())),
            ..wanted.clone()
        };
        submission::check(&with_its_limit, self.sites, self.limits, self.now)?;
        let wish = Wish {
            sites: self.sites,
            work: self.work,
            job,
            wanted,
            now: self.now,
        };

        let changes_the_bid =
            self.rules.market == Market::Auction && wanted.budget != job.request.budget;
        if wanted.name.as_ref().is_some_and(String::is_empty) && wanted.name != job.request.name {
            Err(Rejection::Invalid("a name cannot be empty".into()))
        } else if job.is_stopping() {
            Err(wish.refusal("is being cancelled"))
        } else if wish.has_begun() {
            wish.on_its_present_terms()
        } else if let Ok(Revision::InPlace) = wish.on_its_present_terms()
            && !changes_the_bid
        {
            Ok(Revision::InPlace)
        } else {
            wish.check_sites_answer()?;
            self.quote_again(job, wanted).map(Revision::Requoted)
        }
    }

    /// The quote for a job as if its own slots were free, and its hold at hand.
    fn quote_again(&mut self, job: &Job, wanted: &Request) -> Result<Quote, Rejection> {
        let work = self.work;
        let freed = Vec::from_iter(work.attempts_of(job).filter_map(|attempt| {
            let site = self.sites.edit(&attempt.site);
            Some((
                &attempt.site,
                site.free_for_a_moment(attempt.id, &attempt.booking)?,
            ))
        }));
        for attempt in work.attempts_of(job) {
            self.sites.free_room(attempt.id, &attempt.later_legs);
        }
        let quote = self.quote_open_job(job, wanted);
        for attempt in work.attempts_of(job) {
            self.sites.keep_room(attempt.id, &attempt.later_legs);
        }
        for (site, slot) in freed {
            self.sites.edit(site).lay_out(&slot);
        }

        match quote? {
            quote if quote.offers.is_empty() => Err(Rejection::NoOffer(quote.refusals)),
            // A job that is expected to start does not give its place up for one that is not.
            quote => match (&quote.offers[0], &job.contract.quoted) {
                (
                    Offer {
                        site,
                        doubt: Some(cause),
                        ..
                    },
                    Some(Quoted {
                        is_doubted: false, ..
                    }),
                ) => Err(Rejection::NoOffer(vec![(site.clone(), cause.clone())])),
                _ => Ok(quote),
            },
        }
    }
}

impl Wish<'_> {
    /// Whether some of the job has run, is about to, or was cancelled. An array that an engine has
    /// queued counts too if its limit is cut, since a task may yet start with the old one, and be
    /// paid for by the new.
    fn has_begun(&self) -> bool {
        let may_outrun_it = self.job.is_spread() && self.wanted.limit() < self.job.request.limit();
        let is_under_way = |attempt: &Attempt| {
            let cannot_wait = self.sites[&attempt.site].is_dedicated() || may_outrun_it;
            attempt.started_at().is_some() || !attempt.is_booked() && cannot_wait
        };
        let has_lost_a_task =
            |it: &Attempt| it.is_cancelling() || !it.amendments.skipped.is_empty();
        self.job.sweep().is_some()
            || !self.job.has_all_its_tasks()
            || self.attempts().any(has_lost_a_task)
            || self.attempts().any(is_under_way)
    }

    fn on_its_present_terms(&self) -> Result<Revision, Rejection> {
        let (job, wanted) = (self.job, self.wanted);
        if wanted.budget != job.request.budget && wanted.budget < Some(job.contract.hold) {
            let hold = job.contract.hold;
            return Err(self.refusal(&format!(
                "has begun, and {hold} credits are held for it; try `--budget {hold}`, or cancel it"
            )));
        }

        let revision = match self.attempts().next() {
            _ if wanted.limit() == job.request.limit() => Revision::InPlace,
            _ if job.request.checkpoint.is_some() => self.lengthen_the_last_leg()?,
            Some(attempt) if !job.is_spread() && job.progress.tries.is_none() => {
                self.resize(attempt)?
            }
            _ => self.lengthen_the_rest()?,
        };
        let is_resized = matches!(revision, Revision::Resized { .. });
        if wanted.deadline != job.request.deadline || is_resized && job.promise().is_some() {
            self.check_deadline()?;
        }
        Ok(revision)
    }

    /// Only at a dedicated site is a running task's limit Feira's to change.
    fn resize(&self, attempt: &Attempt) -> Result<Revision, Rejection> {
        let (site, name, booking) = (&self.sites[&attempt.site], &attempt.site, &attempt.booking);
        if !site.is_dedicated() {
            return Err(self.refusal(&format!(
                "has started at `{name}`, whose engine now keeps its limit; Feira follows if its administrator changes that"
            )));
        }
        self.check_sites_answer()?;

        let more = booking.pace.stretch(self.wanted.limit()) - booking.local_limit();
        let due_at = attempt.due_at().map(|old| old.min(self.due_at(attempt)));
        if attempt.is_over() || due_at.is_some_and(|due_at| due_at < self.now + NOTICE) {
            return Err(self.refusal("has run for too long to get that limit"));
        }
        let access = site.access(&self.job.user, self.wanted).and_then(|_| {
            Ok(site.has_cpu_hours(hours(booking.cpus, self.wanted.limit() - booking.limit))?)
        });
        access.map_err(|refusal| Rejection::NoOffer(vec![(name.clone(), refusal)]))?;

        let end = booking.slot.period.end;
        let longer = Period {
            start: end,
            end: end + more,
        };
        if more > Span::ZERO && !site.plan().has_room_for(&booking.slot.shares, longer) {
            return Err(self.refusal(&format!(
                "cannot run for that long, since `{name}` has booked its machines for another job"
            )));
        }
        Ok(Revision::Resized {
            attempt: attempt.id,
            hold: self.hold_for(1, attempt.rate),
        })
    }

    /// A leg keeps the limit that it has, and saves its state at the end of that.
    fn lengthen_the_last_leg(&self) -> Result<Revision, Rejection> {
        let job = self.job;
        if job.promise().is_some() || job.progress.tries.is_some() {
            return Err(self.refusal("has begun, and keeps its limit, since its promise or its further tries rest on that"));
        } else if self.wanted.limit() < job.request.limit() {
            return Err(self.refusal("has begun, so its limit can only be raised"));
        }
        let open = job.progress.todo.count() + job.progress.attempts.len() as u32;
        let quoted = job.contract.quoted.iter().map(|quoted| quoted.rate);
        let rate = quoted.fold(job.contract.max_rate, Credits::max);
        let used = job
            .progress
            .legs
            .values()
            .map(|past| rate.for_time(past.used));
        Ok(Revision::InLaterLegs {
            hold: self.hold_for(open, rate) - used.sum(),
        })
    }

    fn lengthen_the_rest(&self) -> Result<Revision, Rejection> {
        let job = self.job;
        let retry = format!(
            "once it has ended, `feira retry {} --failed` takes a `--time`",
            job.id
        );
        if job.sweep().is_some() {
            return Err(self.refusal("is a sweep, whose leases keep the limit that they have"));
        } else if job.promise().is_some() || job.progress.tries.is_some() {
            return Err(self.refusal(&format!(
                "has begun, and its tasks are planned with their limit; {retry}"
            )));
        } else if self.wanted.limit() < job.request.limit() {
            return Err(self.refusal("has begun, so its limit can only be raised"));
        } else if job.progress.todo.is_empty()
            && self.attempts().all(|it| it.started_at().is_some())
        {
            return Err(self.refusal(&format!("has handed all of its tasks out; {retry}")));
        }

        let changed = Job {
            request: self.wanted.clone(),
            ..job.clone()
        };
        if !self
            .sites
            .iter()
            .any(|site| site.job_access(&changed).is_some())
        {
            return Err(self.refusal("has no site that allows that limit"));
        }
        let held_out: u32 = self
            .attempts()
            .map(|attempt| attempt.unit.tasks().count)
            .sum();
        let quoted = job.contract.quoted.iter().map(|quoted| quoted.rate);
        let rate = quoted.fold(job.contract.max_rate, Credits::max);
        Ok(Revision::ForTheRest {
            hold: self.hold_for(job.progress.todo.count() + held_out, rate),
        })
    }

    /// A promise can be given more time. It can be given less only if the job's end is certain.
    fn check_deadline(&self) -> Result<(), Rejection> {
        let promise = self.job.promise().filter(|_| self.job.sweep().is_none());
        let Some((promise, deadline)) = promise.zip(self.wanted.deadline) else {
            return Err(self.refusal("has begun with no promise whose deadline could be moved"));
        };
        if promise.deadline < self.now {
            return Err(self.refusal("has missed its promise already"));
        }

        let all_run = self.job.progress.todo.is_empty() && self.attempts().all(Attempt::is_running);
        let all_run = all_run
            && self
                .attempts()
                .all(|it| it.time_after(self.job) == Span::ZERO);
        let ends = self.attempts().map(|attempt| self.due_at(attempt));
        let end = match ends.max() {
            Some(end) if all_run || self.wanted.limit() != self.job.request.limit() => end,
            _ if deadline >= promise.deadline && (self.has_begun() || !promise.is_at_risk()) => {
                return Ok(());
            }
            end if promise.grade == Grade::Firm
                && !promise.is_at_risk()
                && !self.job.is_blocked() =>
            {
                end.unwrap_or(promise.finish_by)
            }
            _ => return Err(self.refusal("has begun, so its deadline can only be put off")),
        };
        if end > deadline {
            let late = Refusal::TooLate {
                earliest_finish: end,
            };
            return Err(Rejection::NoOffer(vec![(promise.site.clone(), late)]));
        }
        Ok(())
    }

    /// What a silent site has been sent may be running, on the terms that it was sent with.
    fn check_sites_answer(&self) -> Result<(), Rejection> {
        let mut sent = self.attempts().filter(|attempt| !attempt.is_booked());
        match sent.find(|attempt| !self.sites[&attempt.site].is_online(self.now)) {
            Some(Attempt { site, .. }) => {
                Err(self.refusal(&format!("is at `{site}`, which is offline")))
            }
            None => Ok(()),
        }
    }

    /// When an attempt has ended at the latest, under the limit that is wanted.
    fn due_at(&self, attempt: &Attempt) -> Instant {
        let (pace, end) = (attempt.booking.pace, attempt.booking.slot.period.end);
        let (old, new) = (
            pace.stretch(self.job.request.limit()),
            pace.stretch(self.wanted.limit()),
        );
        attempt.finish_after(self.job, attempt.due_at().unwrap_or(end)) + new - old
    }

    /// The hold that covers what has been billed, and so many more tasks with the wanted limit.
    fn hold_for(&self, tasks: u32, rate: Credits) -> Credits {
        self.job.billed() + rate.for_time(self.wanted.over_all_tries(self.wanted.limit() * tasks))
    }

    fn attempts(&self) -> impl Iterator<Item = &Attempt> {
        self.work.attempts_of(self.job)
    }

    fn refusal(&self, words: &str) -> Rejection {
        Rejection::Impossible(format!("job {} {words}", self.job.id))
    }
}
