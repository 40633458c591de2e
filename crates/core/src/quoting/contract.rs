//! The contract that taking an offer makes: how much is held, and what that lets a job pay in each
//! kind of market.

use crate::market::rules::Market;
use crate::model::request::{Preference, Request};
use crate::quoting::quote::{Ask, Offer, Quote};
use crate::sites::Sites;
use crate::work::contract::{Contract, Promise, Quoted};
use crate::{Credits, Instant, Span};

/// The contract for the first of a quote's `offers`, whose payer may hold `spendable`.
pub(crate) fn for_the_best(
    sites: &Sites,
    market: Market,
    offers: &[Offer],
    request: &Request,
    spendable: Credits,
) -> Contract {
    let best = &offers[0];
    let as_offered = Contract {
        quoted: Some(Quoted {
            site: best.site.clone(),
            rate: best.rate,
            is_doubted: best.access.is_doubted,
        }),
        hold: best.max_cost,
        max_rate: best.max_rate,
        bid: Credits::ZERO,
        promise: promise_of(best, request),
        settled: None,
    };

    match market {
        Market::Tender => Contract {
            max_rate: best.bid,
            ..as_offered
        },
        _ if !best.lanes.is_empty() => as_offered,
        // On one's own site one bids its price, and pays nothing.
        Market::Auction if best.rate == Credits::ZERO && request.budget.is_none() => Contract {
            bid: sites[&best.site].profile().policy.price(),
            ..as_offered
        },
        // A budget is the job's bid.
        Market::Auction => {
            let hold = request
                .budget
                .map_or(best.max_cost, |budget| budget.min(spendable));
            let max_rate = if hold > best.max_cost {
                let time = best.access.most_paid_time(request);
                rate_for(hold, time).max(best.rate)
            } else {
                best.rate
            };
            let bid = max_rate.scaled(1, best.access.size.cpus);
            Contract {
                hold,
                max_rate,
                bid,
                ..as_offered
            }
        }
        // Tasks and legs spread over every site that made an offer, so the hold covers the dearest.
        Market::Posted if request.may_spread() && request.prefer == Preference::Time => {
            let alike = offers
                .iter()
                .filter(|offer| offer.access.limit >= best.access.limit);
            let dearest = alike.max_by_key(|offer| offer.max_rate).unwrap_or(best);
            Contract {
                hold: dearest.max_cost,
                max_rate: dearest.max_rate,
                ..as_offered
            }
        }
        Market::Posted => as_offered,
    }
}

/// Raises the lowest bid of a tender to the next lowest of another owner, as far as the job can pay
/// that. A site's own owner pays nothing.
pub(super) fn award_tender(sites: &Sites, quote: &mut Quote, bids: &[Offer], ask: Ask<'_>) {
    let Some(lowest) = quote
        .offers
        .first_mut()
        .filter(|lowest| lowest.rate > Credits::ZERO)
    else {
        return;
    };
    let owner = |offer: &Offer| &sites[&offer.site].profile().owner;
    if let Some(second) = bids.iter().find(|bid| owner(bid) != owner(lowest)) {
        let most = ask
            .budget
            .map_or(ask.available, |budget| budget.min(ask.available));
        let time = lowest.access.most_paid_time(ask.request);
        lowest.rate = second.rate.min(rate_for(most, time)).max(lowest.rate);
        lowest.max_cost = lowest.rate.for_time(time);
    }
}

pub(super) fn promise_of(offer: &Offer, request: &Request) -> Option<Promise> {
    let (deadline, surety) = request.deadline.zip(offer.surety)?;
    let ends = offer.lanes.iter().map(|lane| lane.slot.period.end);
    let finish_by = ends.fold(offer.finish_by, Instant::max);
    Some(Promise::new(
        offer.site.clone(),
        deadline,
        finish_by,
        surety.grade,
        surety.confidence,
    ))
}

/// The highest rate at which this time costs at most this.
fn rate_for(cost: Credits, time: Span) -> Credits {
    cost.scaled(
        Span::HOUR.millis().unsigned_abs(),
        time.millis().unsigned_abs(),
    )
}
