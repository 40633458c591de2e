//! Asking the sites for their offers, and ranking them. It only reads the sites, so it can be done
//! on a snapshot.

use std::collections::BTreeMap;

use crate::market::accounts::Spendable;
use crate::market::rules::{Market, Rules};
use crate::model::monitor::Hardware;
use crate::model::request::{Preference, Request};
use crate::model::weights::Weights;
use crate::planning::timeline::Period;
use crate::quoting::contract::award_tender;
use crate::quoting::leg_offers::InLegs;
use crate::quoting::quote::{Ask, Offer, Quote};
use crate::quoting::spread::Spread;
use crate::quoting::submission::Submission;
use crate::sites::placement::Opening;
use crate::sites::shortlist::Shortlist;
use crate::sites::site::Site;
use crate::sites::{Sites, power};
use crate::{Credits, Instant, SiteName};

/// One round of asking.
pub(super) struct Canvass<'a, S> {
    pub sites: &'a Sites,
    pub spread: S,
    pub rules: Rules,
    /// A number that differs from one choice of a workstation to the next.
    pub draw: u64,
    pub now: Instant,
}

/// What the ledger and the other jobs say of a job that is to be quoted.
pub(super) struct Footing {
    /// What its payer can hold for it.
    pub spendable: Spendable,
    pub not_before: Instant,
    /// Whether every job that it comes after has a promise.
    pub may_be_promised: bool,
    /// The sites that have refused it, if it is quoted again.
    pub refused_by: BTreeMap<SiteName, String>,
}

impl<S: Spread> Canvass<'_, S> {
    /// With `best_effort`, a job that no site can promise gets plain offers.
    pub fn quote(&self, Submission { user, request, .. }: &Submission, footing: &Footing) -> Quote {
        let ask = Ask {
            user,
            payer: request.payer.as_ref().unwrap_or(user),
            available: footing.spendable.credits,
            is_capped: footing.spendable.is_capped,
            budget: request.budget,
            request,
            deadline: request.deadline,
            not_before: footing.not_before,
            refused_by: &footing.refused_by,
        };
        if request.deadline.is_none() {
            return self.ask_market(ask);
        }

        let promising = footing.may_be_promised.then(|| self.ask_market(ask));
        promising
            .filter(|quote| !(request.best_effort && quote.offers.is_empty()))
            .unwrap_or_else(|| self.without_promise(ask))
    }

    fn without_promise(&self, ask: Ask<'_>) -> Quote {
        let mut quote = self.ask_market(Ask {
            deadline: None,
            ..ask
        });
        for offer in &mut quote.offers {
            offer.surety = None;
        }
        quote
    }

    fn ask_market(&self, ask: Ask<'_>) -> Quote {
        let mut quote = self.ask_sites(ask);
        if self.rules.market == Market::Tender {
            // A bid that the job could not pay, or of a site that it has ruled out by naming
            // another, still sets the price of the one below it.
            let anywhere = Request {
                site: None,
                ..ask.request.clone()
            };
            let at_any_price = Ask {
                request: &anywhere,
                budget: None,
                available: Credits::MAX,
                ..ask
            };
            let bids = self.ask_sites(at_any_price).offers;
            award_tender(self.sites, &mut quote, &bids, ask);
        }
        quote
    }

    fn ask_sites(&self, ask: Ask<'_>) -> Quote {
        let (request, mut quote) = (ask.request, Quote::default());
        let asked = Vec::from_iter(self.sites.asked_by(request));

        // A cluster's answer takes long, and each is needed.
        let clusters = Vec::from_iter(asked.iter().filter(|it| !it.is_dedicated()));
        let answers = self.spread.map(&clusters, |site| {
            (site.name().clone(), site.offers(ask, self.now))
        });
        let mut answers = BTreeMap::from_iter(answers);
        let mut answer_of = |site: &Site| {
            let known = answers.remove(site.name());
            known.unwrap_or_else(|| site.offers(ask, self.now))
        };

        let rate_at_once = |site: &Site| match answer_of(site) {
            Ok(offers) => {
                let soonest = ask.not_before.max(self.now);
                let at_once = offers.iter().find(|offer| offer.starts_freely_by(soonest));
                let rate = at_once.map(|offer| {
                    let period = Period {
                        start: offer.start,
                        end: offer.finish_by,
                    };
                    site.rate(ask.payer, offer.access, period)
                });
                quote.offers.extend(offers);
                rate
            }
            Err(refusal) => {
                quote.refusals.push((site.name().clone(), refusal));
                None
            }
        };
        // The hold of a job that spreads covers the dearest offer, and a tender's price is set by
        // another owner's bid.
        let shortlist = Shortlist {
            user: ask.user,
            request,
            is_for_all: request.may_spread() || self.rules.market == Market::Tender,
            now: self.now,
        };
        quote.unasked = shortlist.ask(asked, rate_at_once);

        // A script that leaves its limit to the engine has none yet that could be cut.
        if let Some(checkpoint) = request
            .checkpoint
            .filter(|_| !request.leaves_its_limit_open())
        {
            let in_legs = InLegs {
                ask,
                checkpoint,
                now: self.now,
            };
            in_legs.add_to(&mut quote, self.sites, self.rules.market == Market::Posted);
        }

        if let Some(weights) = request.weights {
            self.weigh_power(&mut quote.offers, weights);
        }
        let preference = match self.rules.market {
            Market::Tender => Preference::Cost,
            Market::Posted | Market::Auction => request.prefer,
        };
        quote.rank(preference, request);
        self.rotate_workstations(&mut quote.offers, request);
        quote
    }

    /// Holds the first machine of each offer's partition against the others'.
    fn weigh_power(&self, offers: &mut [Offer], weights: Weights) {
        let hardware =
            |offer: &Offer| first_machine(&self.sites[&offer.site], offer.access.route.partition);
        let fleet = Vec::from_iter(
            offers
                .iter()
                .map(|offer| hardware(offer).unwrap_or_default()),
        );
        for (offer, power) in offers.iter_mut().zip(power::of_fleet(&fleet, weights)) {
            offer.power = power;
        }
    }

    /// Gives the best rank that a workstation has to the one whose turn it is, of those that cost
    /// no more.
    fn rotate_workstations(&self, offers: &mut [Offer], request: &Request) {
        let Some(first) = offers.iter().position(|offer| offer.idle_chance.is_some()) else {
            return;
        };
        let opening_of = |offer: &Offer| {
            let chance = offer.idle_chance?;
            let is_open = self.sites[&offer.site].is_online(self.now) && offer.closed.is_none();
            let is_as_good = is_open
                && offer.max_cost <= offers[first].max_cost
                && offer.legs.len() == offers[first].legs.len();
            is_as_good.then(|| {
                (
                    offer.site.clone(),
                    Opening {
                        start: offer.start,
                        chance,
                    },
                )
            })
        };
        let rivals = offers
            .iter()
            .enumerate()
            .filter_map(|(rank, offer)| Some((rank, opening_of(offer)?)));
        let (ranks, openings): (Vec<_>, Vec<_>) = rivals.unzip();

        let (placement, draw) = (self.rules.placement, self.draw);
        if let Some(chosen) = self
            .sites
            .choose_workstation(&openings, request, placement, draw, self.now)
        {
            offers[first..=ranks[chosen]].rotate_right(1);
        }
    }
}

fn first_machine(site: &Site, partition: u32) -> Option<Hardware> {
    let inventory = &site.plan().inventory;
    let first = inventory.partitions[partition as usize].machines.first()?;
    let name = &inventory.machines.get(*first as usize)?.name;
    Some(site.machines().get(name)?.latest.hardware)
}
