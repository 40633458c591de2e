//! What a job pays where prices are not simply posted: under a tender, and in an auction.

use super::Broker;
use crate::market::rules::Market;
use crate::model::request::Request;
use crate::quoting::quote::{Ask, Offer, Quote};
use crate::{AttemptId, Credits, SiteName, Span};

/// How many waiting jobs are looked through for another payer's bid.
const BIDS_READ: usize = 100;

/// What is set aside for a job, and what that lets it pay.
#[derive(Clone, Copy)]
pub(super) struct HoldTerms {
    pub max_cost: Credits,
    /// For an hour of one task, at any site but that of its offer.
    pub max_rate: Credits,
    /// For a CPU-hour.
    pub bid: Credits,
}

impl Broker {
    /// Puts the lowest bid first, at the price of the next lowest of another owner, as far as the job can pay that.
    /// A site's own owner pays nothing.
    pub(super) fn award_tender(
        &self,
        quote: &mut Quote,
        bids: &[Offer],
        Ask {
            request,
            budget,
            available,
            ..
        }: Ask<'_>,
    ) {
        let Some(lowest) = quote
            .offers
            .first_mut()
            .filter(|lowest| lowest.rate > Credits::ZERO)
        else {
            return;
        };
        let is_rival = |offer: &&Offer| {
            self.sites[&offer.site].profile.owner != self.sites[&lowest.site].profile.owner
        };
        if let Some(second) = bids.iter().find(is_rival) {
            let most = budget.map_or(available, |budget| budget.min(available));
            let time = lowest.access.limit * request.task_count();
            lowest.rate = second.rate.min(rate_for(most, time)).max(lowest.rate);
            lowest.max_cost = lowest.rate.for_time(time);
        }
    }

    pub(super) fn hold_terms(
        &self,
        quote: &Quote,
        best: &Offer,
        request: &Request,
        spendable: Credits,
    ) -> HoldTerms {
        let as_offered = |offer: &Offer| HoldTerms {
            max_cost: offer.max_cost,
            max_rate: offer.rate,
            bid: Credits::ZERO,
        };
        match self.rules.market {
            Market::Tender => HoldTerms {
                max_rate: best.bid,
                ..as_offered(best)
            },
            _ if !best.lanes.is_empty() => as_offered(best),
            // On one's own site one bids its price, and pays nothing.
            Market::Auction if best.rate == Credits::ZERO && request.budget.is_none() => {
                HoldTerms {
                    bid: self.sites[&best.site].profile.policy.price(),
                    ..as_offered(best)
                }
            }
            Market::Auction => {
                let max_cost = request
                    .budget
                    .map_or(best.max_cost, |budget| budget.min(spendable));
                let max_rate = if max_cost > best.max_cost {
                    rate_for(max_cost, request.limit() * request.task_count()).max(best.rate)
                } else {
                    best.rate
                };
                HoldTerms {
                    max_cost,
                    max_rate,
                    bid: max_rate.scaled(1, best.access.size.cpus),
                }
            }
            // An array spreads over every site that made an offer, so its hold covers the dearest.
            Market::Posted
                if request.task_count() > 1
                    && request.prefer == crate::model::request::Preference::Time =>
            {
                let alike = quote
                    .offers
                    .iter()
                    .filter(|offer| offer.access.limit >= best.access.limit);
                as_offered(alike.max_by_key(|offer| offer.rate).unwrap_or(best))
            }
            Market::Posted => as_offered(best),
        }
    }

    /// Raises the rates of a pass's winners to the highest bid that another payer left waiting.
    pub(super) fn clear_auction(&mut self, name: &SiteName, winners: &[AttemptId]) {
        for id in winners {
            let (attempt, queue) = (&self.attempts[id], &self.sites[name].queue);
            let winner = &self.jobs[&attempt.job];
            let loser = queue
                .in_turn()
                .take(BIDS_READ)
                .map(|job| &self.jobs[&job])
                .find(|job| job.payer != winner.payer && job.promise.is_none());
            if let Some(loser) = loser.filter(|_| {
                winner.promise.is_none() && winner.payer != self.sites[name].profile.owner
            }) {
                let rate = loser
                    .bid
                    .scaled(attempt.cpus, 1)
                    .min(winner.max_rate)
                    .max(attempt.rate);
                self.attempts.edit(*id).rate = rate;
            }
        }
    }
}

/// The highest rate at which this time costs at most this.
fn rate_for(cost: Credits, time: Span) -> Credits {
    cost.scaled(
        Span::HOUR.millis().unsigned_abs(),
        time.millis().unsigned_abs(),
    )
}
