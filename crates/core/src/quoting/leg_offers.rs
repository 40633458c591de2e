//! Offers to run a job in legs: at one site, or across several.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use crate::market::pricing::with_premium;
use crate::model::legs::Checkpoint;
use crate::model::request::{Preference, Request};
use crate::planning::timeline::Period;
use crate::quoting::itinerary::{Caution, Itinerary, Leg, Rest, Way};
use crate::quoting::lanes::MOST_LANES;
use crate::quoting::odds::{Hazard, Odds};
use crate::quoting::offering::needed;
use crate::quoting::quote::{Ask, Offer, Quote, Refusal, Remark, Surety};
use crate::quoting::vetting::Vetted;
use crate::sites::Sites;
use crate::sites::access::Access;
use crate::sites::bounds::hours;
use crate::sites::site::Site;
use crate::sites::tentative::TentativeSite;
use crate::work::contract::{Grade, Promise};
use crate::{Account, Credits, Instant, SiteName, Span};

/// The most legs that are planned for all tasks of an array together.
const MOST_OF_AN_ARRAY: usize = 5000;
/// With `--prefer cost`, a plan is made for the sites up to each of so many of the lowest prices.
const PRICES_TRIED: usize = 4;
/// The most workstations at which a job's legs are planned.
const WORKSTATIONS_TRIED: usize = 4;

/// A job that can save its state, while it is quoted.
#[derive(Clone, Copy)]
pub(super) struct InLegs<'a> {
    pub ask: Ask<'a>,
    pub checkpoint: Checkpoint,
    pub now: Instant,
}

/// The legs of each task that is planned. Without a promise that is only the first.
struct Plan {
    tasks: Vec<Itinerary>,
    /// How much later the tasks that are not planned end.
    further_rounds: Span,
}

impl Site {
    /// How the site would take a job: whole if it can, and else in legs.
    pub(crate) fn vet_in_legs(
        &self,
        user: &Account,
        request: &Request,
        now: Instant,
    ) -> Result<Vetted, Refusal> {
        let whole = self.vet(user, request, now);
        let is_sound = whole.as_ref().is_ok_and(|vetted| vetted.doubt.is_none());
        let Some(shortest) = request.of_the_shortest_leg().filter(|_| !is_sound) else {
            return whole;
        };
        let mut vetted = self.vet(user, &shortest, now)?;
        vetted.access.limit = request.limit();
        Ok(vetted)
    }

    /// The legs of so many tasks here, each of which sees those before it as taken.
    pub(crate) fn itineraries(
        &self,
        rest: &Rest<'_>,
        accesses: &[Access],
        tasks: u32,
    ) -> Result<Vec<Itinerary>, Refusal> {
        let at_once = rest.request.array.as_ref().and_then(|array| array.at_once);
        if tasks > at_once.unwrap_or(u32::MAX).min(MOST_LANES) {
            return Err(Refusal::TooManyToPromise);
        }
        self.within_limits(accesses[0], tasks, Span::ZERO)?;

        let (mut site, mut planned, mut legs) = (TentativeSite::new(self), Vec::new(), 0);
        for tasks_left in (0..tasks).rev() {
            let ways = accesses.iter().map(|&access| Way {
                site: &site,
                access,
                opens_at: site.opens_at(rest.user, rest.now),
            });
            let ways = Vec::from_iter(ways);
            let first = rest.next_leg(&ways).ok_or(Refusal::MachinesDown)?;
            let itinerary = rest.itinerary_from(first, &ways);
            let itinerary = itinerary.ok_or(Refusal::TooManyLegs)?;

            legs += itinerary.legs().len();
            if legs > MOST_OF_AN_ARRAY {
                return Err(Refusal::TooManyToPromise);
            }
            for leg in itinerary.legs().iter().filter(|_| tasks_left > 0) {
                site.take(&leg.slot);
            }
            planned.push(itinerary);
        }
        Ok(planned)
    }

    /// What may keep a leg from its plan here, if anything. `ceiling` is the most that the site's
    /// record allows.
    pub(crate) fn hazard_to(&self, rest: &Rest<'_>, leg: &Leg, ceiling: f64) -> Option<Hazard> {
        let Rest { user, now, .. } = *rest;
        if self.is_workstation() {
            let chance = self.idle_chance(user, leg.slot.period, now);
            return Some(Hazard::owner(chance, ceiling));
        }
        (!self.is_dedicated()).then(|| {
            let request = rest.request.of_a_leg(leg.limit);
            let forecast = self.wait_forecast(&request, leg.access.route.partition, now);
            let sent = (&leg.slot, leg.ready_at, leg.ready_at <= now);
            Hazard::queue(self, sent, forecast, ceiling)
        })
    }
}

impl InLegs<'_> {
    /// Adds the offers in which the job is cut. They take the place of their sites' refusals, and
    /// a site that has none gives the reason that stands nearest to an offer.
    pub fn add_to(self, quote: &mut Quote, sites: &Sites, may_cross_sites: bool) {
        let request = self.ask.request;
        let asked = sites.asked_by(request);
        let mut willing = Vec::new();
        for site in asked {
            match self.accesses_at(site) {
                Ok(accesses) => willing.push((site.name().clone(), accesses)),
                Err(refusal) => note_refusal(quote, request, site.name(), refusal),
            }
        }

        let mut open = Vec::new();
        for (name, accesses) in self.worth_planning(sites, willing) {
            open.extend(accesses.iter().map(|it| (name.clone(), *it)));
            match self.at_one_site(sites, &name, accesses) {
                Ok(None) => {}
                Ok(Some(offer)) => quote.offers.push(offer),
                Err(refusal) => note_refusal(quote, request, &name, refusal),
            }
        }

        if may_cross_sites && request.task_count() == 1 {
            for answer in self.across_sites(sites, &open) {
                match answer {
                    (_, Ok(offer)) => quote.offers.push(offer),
                    (name, Err(refusal)) => note_refusal(quote, request, &name, refusal),
                }
            }
        }
        let offering = BTreeSet::from_iter(quote.offers.iter().map(|it| it.site.clone()));
        quote.refusals.retain(|(name, _)| !offering.contains(name));
    }

    /// The ways in which a site would run the job's legs, and could promise them if that is asked.
    fn accesses_at(self, site: &Site) -> Result<Vec<Access>, Refusal> {
        let Ask { user, request, .. } = self.ask;
        self.ask.check_not_refused(site.name())?;
        let vetted = site.vet_in_legs(user, request, self.now)?;
        if let Some(doubt) = vetted.doubt {
            return Err(doubt);
        }
        site.check_disk(request, vetted.access)?;
        site.has_cpu_hours(hours(vetted.access.size.cpus, self.time_of_all()))?;

        let shortest = request.of_the_shortest_leg();
        let short = shortest.and_then(|leg| site.vet(user, &leg, self.now).ok());
        let other = short.filter(|it| {
            it.doubt.is_none() && it.access.route != vetted.access.route && request.array.is_none()
        });
        let other = other.map(|it| Access {
            limit: vetted.access.limit,
            ..it.access
        });
        let accesses = std::iter::once(vetted.access).chain(other);
        let (sure, unsure): (Vec<_>, Vec<_>) = accesses
            .map(|access| self.ceiling_at(site, access).map(|_| access))
            .partition(Result::is_ok);
        if sure.is_empty() { unsure } else { sure }
            .into_iter()
            .collect()
    }

    /// Leaves out all workstations but those whose first legs look best, since a plan among owners'
    /// habits takes long to make.
    fn worth_planning(
        self,
        sites: &Sites,
        willing: Vec<(SiteName, Vec<Access>)>,
    ) -> Vec<(SiteName, Vec<Access>)> {
        let (mut workstations, others): (Vec<_>, Vec<_>) = willing
            .into_iter()
            .partition(|(name, _)| sites[name].is_workstation());
        let price = |site: &Site, access, period| Some(site.rate(self.ask.payer, access, period));
        let rest = self.rest(&price);
        let merit = |(name, accesses): &(SiteName, Vec<Access>)| {
            let site = &sites[name];
            let way = Way {
                site,
                access: accesses[0],
                opens_at: self.opens_at(site),
            };
            let leg = rest.next_leg(&[way])?;
            let rate = (self.ask.request.prefer == Preference::Cost).then_some(leg.rate);
            Some(Reverse((rate, rest.end_at_the_pace_of(site, &leg))))
        };

        if workstations.len() > WORKSTATIONS_TRIED {
            workstations.sort_by_cached_key(|it| Reverse(merit(it)));
            workstations.truncate(WORKSTATIONS_TRIED);
        }
        others.into_iter().chain(workstations).collect()
    }

    /// The most that a promise may claim at a site. Without a deadline it is enough that the site
    /// takes work.
    fn ceiling_at(self, site: &Site, access: Access) -> Result<f64, Refusal> {
        let Ask { user, request, .. } = self.ask;
        let surety = site.step_surety(user, request, access, needed(request), self.now);
        match surety {
            Ok(surety) => Ok(surety.confidence),
            Err(Refusal::NotFirm) => Err(Refusal::LegsAreNotFirm),
            Err(refusal) => self.ask.deadline.map_or(Ok(0.0), |_| Err(refusal)),
        }
    }

    fn at_one_site(
        self,
        sites: &Sites,
        name: &SiteName,
        accesses: Vec<Access>,
    ) -> Result<Option<Offer>, Refusal> {
        let (request, site) = (self.ask.request, &sites[name]);
        let price = |site: &Site, access, period| Some(site.rate(self.ask.payer, access, period));
        let mut rest = self.rest(&price);
        rest.ready_at = rest.ready_at.max(self.opens_at(site));

        let (planned, rounds) = match self.ask.deadline {
            Some(_) => (request.task_count(), 1),
            None => (
                1,
                request
                    .task_count()
                    .div_ceil(site.width(request, accesses[0])),
            ),
        };
        let plan = Plan {
            tasks: site.itineraries(&rest, &accesses, planned)?,
            further_rounds: accesses[0].pace.stretch(request.limit()) * (rounds - 1),
        };
        let is_cut = plan.tasks.iter().any(|task| task.legs().len() > 1);
        is_cut.then(|| self.offer(sites, &rest, plan)).transpose()
    }

    /// The plans that use more than one site, each with the site of its first leg.
    fn across_sites(
        self,
        sites: &Sites,
        open: &[(SiteName, Access)],
    ) -> Vec<(SiteName, Result<Offer, Refusal>)> {
        let Ask { payer, user, .. } = self.ask;
        let ways = open.iter().map(|(name, access)| Way {
            site: &sites[name],
            access: *access,
            opens_at: self.opens_at(&sites[name]),
        });
        let is_at_work =
            |way: &Way<'_>| way.site.is_online(self.now) && way.site.shut(user, self.now).is_none();
        let ways = Vec::from_iter(ways.filter(is_at_work));

        let lowest = ways
            .iter()
            .map(|way| way.site.least_rate(payer, way.access));
        let tried = match self.ask.request.prefer {
            Preference::Time => 0,
            Preference::Cost => PRICES_TRIED,
        };
        let dearest = BTreeSet::from_iter(lowest).into_iter().take(tried);
        let mut answers = Vec::<(SiteName, Result<Offer, Refusal>)>::new();
        for most in dearest.chain([Credits::MAX]) {
            let price = |site: &Site, access, period| {
                let rate = site.rate(payer, access, period);
                let paid = self.ask.deadline.map_or(rate, |_| with_premium(rate));
                let can_pay = self.ask.check_cost(self.cost_at(paid, Span::ZERO)).is_ok();
                (rate <= most && can_pay).then_some(rate)
            };
            let rest = self.rest(&price);
            let Some(task) = rest.itinerary(&ways).filter(crosses_sites) else {
                continue;
            };
            let site = task.first().site.clone();
            let plan = Plan {
                tasks: vec![task],
                further_rounds: Span::ZERO,
            };
            answers.push((site, self.offer(sites, &rest, plan)));
        }
        answers.dedup();
        answers
    }

    fn offer(self, sites: &Sites, rest: &Rest<'_>, plan: Plan) -> Result<Offer, Refusal> {
        let Ask { user, deadline, .. } = self.ask;
        let (first, legs) = (plan.tasks[0].first(), plan.legs());
        let (site, start) = (&sites[&first.site], first.slot.period.start);
        let planned_end = plan.tasks.iter().map(Itinerary::end).max().unwrap_or(start);
        let lanes = Vec::from_iter(plan.tasks.iter().map(Itinerary::lane));
        let held_back = match lanes.len() {
            1 => Span::ZERO,
            _ => site.time_held_back(&lanes, start - self.now)?,
        };
        let finish_by = planned_end + plan.further_rounds + held_back;

        let hazards = self.hazards(sites, rest, &plan)?;
        let odds = Odds(hazards.iter().map(Vec::from_iter).collect());
        let confidence = odds.chance(deadline.unwrap_or(finish_by) - finish_by);
        let needed = needed(self.ask.request);
        let is_insured = deadline.is_some() && Promise::is_insured(confidence.max(needed));
        let paid = |rate| if is_insured { with_premium(rate) } else { rate };

        let dearest = |legs: &mut dyn Iterator<Item = &Leg>| {
            paid(legs.map(|leg| leg.rate).max().unwrap_or_default())
        };
        let rate = dearest(&mut legs.clone().filter(|leg| leg.site == first.site));
        let max_rate = dearest(&mut legs.clone());
        let setups = plan.tasks[0].legs().iter().map(|leg| leg.access.pace);
        let setups = setups.fold(Span::ZERO, |sum, pace| sum + pace.paid_setup());
        let max_cost = self.cost_at(max_rate, setups);
        self.ask.check_cost(max_cost)?;
        self.check_deadline(&odds, finish_by)?;

        let is_waiting_for_quiet = site.is_workstation() && start > rest.ready_at;
        Ok(Offer {
            site: first.site.clone(),
            access: first.access,
            start,
            finish_by,
            surety: Some(Surety {
                grade: Grade::Likely,
                confidence,
            })
            .filter(|_| confidence >= needed),
            rate,
            max_rate,
            bid: rate,
            max_cost,
            cpu_hours: hours(first.access.size.cpus, setups + self.time_of_all()),
            free_cpus: site.plan().free_cpus(start),
            remark: site
                .remark(user, self.now)
                .or(is_waiting_for_quiet.then_some(Remark::Quieter)),
            doubt: None,
            is_untried: false,
            picks_partition: false,
            closed: site.shut(user, self.now),
            idle_chance: site
                .is_workstation()
                .then(|| site.idle_chance(user, first.slot.period, self.now)),
            power: 0.0,
            legs: plan.tasks[0].planned().collect(),
            lanes: deadline.map_or(Vec::new(), |_| lanes),
        })
    }

    /// The waits of a plan. The tasks of an array wait side by side for their first legs, then for
    /// their second, and so on.
    fn hazards(
        self,
        sites: &Sites,
        rest: &Rest<'_>,
        plan: &Plan,
    ) -> Result<Vec<Vec<Hazard>>, Refusal> {
        let mut waits = vec![vec![Hazard::legs()]];
        for task in &plan.tasks {
            for (leg, index) in task.legs().iter().zip(1..) {
                let site = &sites[&leg.site];
                let hazard = site.hazard_to(rest, leg, self.ceiling_at(site, leg.access)?);
                waits.resize_with(waits.len().max(index + 1), Vec::new);
                waits[index].extend(hazard);
            }
        }
        waits.retain(|together| !together.is_empty());
        Ok(waits)
    }

    fn check_deadline(self, odds: &Odds<'_>, finish_by: Instant) -> Result<(), Refusal> {
        let Some(deadline) = self.ask.deadline else {
            return Ok(());
        };
        let (needed, confidence) = (needed(self.ask.request), odds.chance(deadline - finish_by));
        if self.ask.request.firm {
            return Err(Refusal::LegsAreNotFirm);
        } else if finish_by <= deadline && confidence >= needed {
            return Ok(());
        }
        Err(match odds.spare_for(needed) {
            Some(spare) => Refusal::TooLate {
                earliest_finish: finish_by + spare,
            },
            None => Refusal::Unsure { confidence },
        })
    }

    fn rest<'a>(&'a self, price: &'a dyn Fn(&Site, Access, Period) -> Option<Credits>) -> Rest<'a> {
        Rest {
            user: self.ask.user,
            request: self.ask.request,
            checkpoint: self.checkpoint,
            time: self.ask.request.limit(),
            state: None,
            ready_at: self.ask.not_before,
            caution: self
                .ask
                .deadline
                .map_or(Caution::Usual, |_| Caution::ForAPromise),
            price,
            now: self.now,
        }
    }

    /// Work without a promise stands behind what waits at the broker.
    fn opens_at(self, site: &Site) -> Instant {
        let backlog = self.ask.deadline.map_or(site.backlog(), |_| Span::ZERO);
        site.opens_at(self.ask.user, self.now)
            .max(self.now + backlog)
    }

    fn time_of_all(self) -> Span {
        self.ask.request.limit() * self.ask.request.task_count()
    }

    fn cost_at(self, rate: Credits, setups: Span) -> Credits {
        rate.for_time(setups + self.ask.request.over_all_tries(self.time_of_all()))
    }
}

impl Plan {
    fn legs(&self) -> impl Iterator<Item = &Leg> + Clone {
        self.tasks.iter().flat_map(Itinerary::legs)
    }
}

fn crosses_sites(task: &Itinerary) -> bool {
    task.legs().iter().any(|leg| leg.site != task.first().site)
}

/// Puts a site's reason for no offer in legs in the place of that for no unbroken one, if it tells
/// more: a length no longer matters, and of two deadlines the earlier does.
fn note_refusal(quote: &mut Quote, request: &Request, name: &SiteName, in_legs: Refusal) {
    let mut refusals = quote.refusals.iter_mut();
    let Some((_, unbroken)) = refusals.find(|(site, _)| site == name) else {
        return;
    };
    let tells_more = match (&*unbroken, &in_legs) {
        (
            Refusal::TooLate { earliest_finish },
            Refusal::TooLate {
                earliest_finish: sooner,
            },
        ) => sooner < earliest_finish,
        (Refusal::TooLong { .. } | Refusal::TooLongWithItsSetup { .. }, _) => true,
        (Refusal::ByEngine { .. } | Refusal::Quota { .. }, _) => true,
        _ => false,
    };
    if tells_more {
        *unbroken = match in_legs {
            Refusal::TooLong { longest } => Refusal::LegTooLong {
                longest,
                has_a_setup: request.setup.is_some(),
            },
            other => other,
        };
    }
}
