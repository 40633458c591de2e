//! Checking a job against the grid, and having it quoted.

use std::collections::BTreeMap;

use crate::market::accounts::Accounts;
use crate::market::rules::Rules;
use crate::model::limits::Limits;
use crate::model::request::Request;
use crate::model::search::Search;
use crate::predict::forecast::{RunTime, Sketch};
use crate::quoting::canvass::{Canvass, Footing};
use crate::quoting::expectation::Expectation;
use crate::quoting::quote::{Offer, Quote};
use crate::quoting::rejection::Rejection;
use crate::quoting::spread::{InTurn, Spread};
use crate::quoting::submission::{self, Submission};
use crate::sites::Sites;
use crate::sites::site::Site;
use crate::work::Work;
use crate::work::job::Job;
use crate::{Account, Credits, Instant, SiteName};

/// All that a quote is made from.
pub(crate) struct Quoter<'a> {
    pub sites: &'a mut Sites,
    pub work: &'a Work,
    pub accounts: &'a Accounts,
    pub rules: &'a Rules,
    pub limits: Limits,
    pub now: Instant,
}

/// Makes one job's quote from a snapshot of the sites, so a driver can have that done beside the
/// broker.
pub struct QuoteMaker {
    sites: Sites,
    submission: Submission,
    footing: Footing,
    /// The run time that the user's earlier jobs suggest.
    own_run_time: RunTime,
    rules: Rules,
    draw: u64,
    now: Instant,
}

impl Quoter<'_> {
    /// What each site would do. With `best_effort`, a job that no site can promise gets plain
    /// offers.
    pub fn quote(&mut self, submission: &Submission) -> Result<Quote, Rejection> {
        self.check(submission)?;
        let footing = self.footing(submission, Credits::ZERO)?;
        Ok(self.canvass().quote(submission, &footing))
    }

    /// Checks a job, and returns what makes the same quote without the broker.
    pub fn quote_maker(&mut self, submission: Submission) -> Result<QuoteMaker, Rejection> {
        self.check(&submission)?;
        let sketch = Sketch::of(&submission.user, &submission.request, "");
        Ok(QuoteMaker {
            footing: self.footing(&submission, Credits::ZERO)?,
            own_run_time: self.work.forecast_run_time(&sketch, self.now),
            sites: self.sites.snapshot(),
            rules: *self.rules,
            draw: self.work.last_attempt().0,
            now: self.now,
            submission,
        })
    }

    /// Fails if a user may not have so many more open jobs.
    pub fn check_open_jobs(&self, user: &Account, more: u64) -> Result<(), Rejection> {
        let (open, most) = (self.work.open_jobs_of(user), self.limits.open_jobs);
        let excess = match more {
            _ if open + more <= most => return Ok(()),
            1 => "which is the most for one user".into(),
            _ => format!("and this flow's {more} would be past the {most} that one user may have"),
        };
        Err(Rejection::Impossible(format!(
            "you have {open} open jobs, {excess}; wait for some, or cancel them"
        )))
    }

    /// The quote for an open job under a request that has been checked. What is held for it is at
    /// hand, and the sites that have refused it stay out unless its limit is new.
    pub(super) fn quote_open_job(
        &mut self,
        job: &Job,
        wanted: &Request,
    ) -> Result<Quote, Rejection> {
        let submission = Submission::anew(job, wanted);
        let mut footing = self.footing(&submission, job.contract.hold - job.billed())?;
        if wanted.limit() == job.request.limit() {
            footing.refused_by.clone_from(&job.progress.refused_by);
        }
        Ok(self.canvass().quote(&submission, &footing))
    }

    /// Has each site that is open to a job try it, unless it has before. True while an answer is
    /// worth waiting for.
    pub fn ask_engines(&mut self, Submission { user, request, .. }: &Submission) -> bool {
        if request.sweep.is_some()
            || submission::check(request, self.sites, self.limits, self.now).is_err()
        {
            return false;
        }
        let is_asked = |site: &&Site| {
            let answers = site
                .agent_policy()
                .is_some_and(|policy| policy.answers_trials);
            answers && site.is_online(self.now)
        };
        let shortest_leg = request.of_the_shortest_leg();
        let trials = self
            .sites
            .asked_by(request)
            .filter(is_asked)
            .flat_map(|site| {
                let tried = std::iter::once(request).chain(&shortest_leg);
                tried.filter_map(|it| Some((site.name().clone(), site.trial_order(user, it)?)))
            });

        let mut is_awaited = false;
        for (name, order) in Vec::from_iter(trials) {
            is_awaited |= self.sites.ask_for_trial(&name, order, self.now);
        }
        is_awaited
    }

    /// Fails unless a sweep is sound, and some site would take one of its leases.
    pub fn check_sweep(
        &mut self,
        submission: &Submission,
        search: Search,
    ) -> Result<(), Rejection> {
        let request = &submission.request;
        let with_its_limit = Request {
            time: Some(request.limit()),
            ..request.clone()
        };
        submission::check(&with_its_limit, self.sites, self.limits, self.now)?;
        submission::check_sweep(request, search)?;

        let (mut has_an_offer, mut refusals) = (false, Vec::new());
        for &on_gpu in search.kinds() {
            let lease = Submission {
                request: request.of_a_lease(on_gpu),
                ..submission.clone()
            };
            let quote = self.quote(&lease)?;
            has_an_offer |= !quote.offers.is_empty();
            refusals = quote.refusals;
        }
        if has_an_offer {
            Ok(())
        } else {
            Err(Rejection::NoOffer(refusals))
        }
    }

    fn canvass(&self) -> Canvass<'_, InTurn> {
        Canvass {
            spread: InTurn,
            sites: self.sites,
            rules: *self.rules,
            draw: self.work.last_attempt().0,
            now: self.now,
        }
    }

    fn check(&self, Submission { user, request, .. }: &Submission) -> Result<(), Rejection> {
        submission::check(request, self.sites, self.limits, self.now)?;
        if request.sweep.is_some() {
            return Err(Rejection::Invalid(
                "a sweep has no quote before it is measured; submit it with its deadline and budget".into(),
            ));
        }
        self.check_open_jobs(user, 1)
    }

    /// Also brings up to date what the sites have worked out for such a job.
    fn footing(&mut self, submission: &Submission, held: Credits) -> Result<Footing, Rejection> {
        let Submission { user, request, .. } = submission;
        self.sites.compare_speeds();
        self.sites
            .pools(request.weights.unwrap_or_default(), self.now);

        let payer = request.payer.as_ref().unwrap_or(user);
        let mut spendable = self.accounts.spendable(user, payer)?;
        spendable.credits += held;
        let predecessors = submission.predecessors(self.work, self.now)?;
        let needs_a_promise = request.deadline.is_some() && !request.best_effort;
        if let Some(first) = predecessors.unpromised.filter(|_| needs_a_promise) {
            return Err(Rejection::Impossible(format!(
                "job {first} has no promise, so none can be made for a job that comes after it. \
                 Give it a deadline too, or add `--best-effort`"
            )));
        }
        Ok(Footing {
            spendable,
            not_before: request.begins_at(predecessors.due_at),
            may_be_promised: predecessors.unpromised.is_none(),
            refused_by: BTreeMap::new(),
        })
    }
}

impl QuoteMaker {
    pub fn quote(&self, spread: impl Spread) -> Quote {
        let canvass = Canvass {
            spread,
            sites: &self.sites,
            rules: self.rules,
            draw: self.draw,
            now: self.now,
        };
        canvass.quote(&self.submission, &self.footing)
    }

    /// What is expected under each of the quote's offers.
    pub fn expect(&self, offers: &[Offer], spread: impl Spread) -> Vec<Expectation> {
        let ranked = Vec::from_iter(offers.iter().enumerate());
        spread.map(&ranked, |&(rank, offer)| {
            let site = self.site(&offer.site);
            Expectation::of(
                site,
                &self.submission,
                self.own_run_time,
                (rank, offer),
                self.now,
            )
        })
    }

    pub fn submission(&self) -> &Submission {
        &self.submission
    }

    /// A site that the quote names.
    pub fn site(&self, name: &SiteName) -> &Site {
        &self.sites[name]
    }
}
