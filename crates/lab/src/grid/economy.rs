//! Members who lend their sites against members who only take, under each way of pricing and with
//! no credits.

use feira_core::Credits;
use feira_core::market::rules::Market;
use feira_core::sites::policy::Pricing;
use feira_formats::settings::Amount;
use rayon::prelude::*;
use serde::Serialize;

use super::brokered::Brokered;
use super::{Scenario, SiteSettings, run};
use crate::workload::{Synthetic, Workload};
use crate::{Error, mean};

/// Each with its name, and whether sites have prices.
const MODELS: [(&str, Market, Pricing, bool); 5] = [
    ("no credits", Market::Posted, Pricing::Fixed, false),
    ("posted", Market::Posted, Pricing::Fixed, true),
    ("demand", Market::Posted, Pricing::Demand, true),
    ("tender", Market::Tender, Pricing::Demand, true),
    ("auction", Market::Auction, Pricing::Fixed, true),
];
/// What each member starts with, unless the scenario says otherwise.
const GRANT: Credits = Credits::from_millionths(500_000_000);

/// How one kind of member fared under one model.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub model: &'static str,
    pub members: &'static str,
    pub jobs: usize,
    pub in_time: f64,
    pub mean_wait_s: f64,
    /// The share of their jobs that ran at others' sites.
    pub abroad: f64,
    /// The mean of their credits at the end.
    pub credits: f64,
}

/// Members with equal sites, each with a made-up workload of its own.
pub fn members(count: usize, cpus: u32, workload: Synthetic) -> Scenario {
    let site = SiteSettings {
        cpus: Some(cpus),
        synthetic: Some(workload),
        ..SiteSettings::default()
    };
    Scenario {
        sites: vec![site; count],
        ..Scenario::default()
    }
}

/// Every job goes through the broker. Each model runs twice, and the second time lenders and takers
/// change places, so that both kinds have the very same sites and jobs.
pub fn study(
    scenario: &Scenario,
    traces: &[Option<Workload>],
    seed: u64,
) -> Result<Vec<Row>, Error> {
    if scenario.sites.len() < 2 {
        return Err(Error::Input("an economy needs two members or more".into()));
    }
    let models = MODELS
        .par_iter()
        .map(|&(model, market, pricing, has_prices)| {
            // Of takers and of lenders: each job's lateness, wait and place, and each member's
            // credits.
            let mut kinds = [const { (Vec::new(), Vec::new()) }; 2];
            for round in 0..2 {
                let mut scenario = Scenario {
                    every: 1,
                    market,
                    grant: scenario.grant.or(Some(Amount(GRANT))),
                    ..scenario.clone()
                };
                for (index, site) in scenario.sites.iter_mut().enumerate() {
                    site.lends = Some((index + round) % 2 == 1);
                    (site.pricing, site.price) = (
                        pricing,
                        if has_prices {
                            site.price
                        } else {
                            Some(Amount(Credits::ZERO))
                        },
                    );
                }
                let stage = scenario.stage_with(traces, seed)?;
                let mut broker = Brokered::new(&stage);
                for (job, outcome) in stage.jobs.iter().zip(run(&stage, &mut broker)?) {
                    let [in_time, abroad] = [outcome.is_in_time(job), outcome.site != job.home]
                        .map(|holds| f64::from(u8::from(holds)));
                    kinds[(job.home + round) % 2]
                        .0
                        .push([in_time, outcome.wait_s(job), abroad]);
                }
                for (index, credits) in broker.balances().into_iter().enumerate() {
                    kinds[(index + round) % 2].1.push(credits.as_f64());
                }
            }
            Ok(
                [("lenders", &kinds[1]), ("takers", &kinds[0])].map(
                    |(members, (jobs, credits))| {
                        let [in_time, mean_wait_s, abroad] =
                            [0, 1, 2].map(|column| mean(jobs.iter().map(|job| job[column])));
                        Row {
                            model,
                            members,
                            jobs: jobs.len(),
                            in_time,
                            mean_wait_s,
                            abroad,
                            credits: mean(credits.iter().copied()),
                        }
                    },
                ),
            )
        });
    Ok(models.collect::<Result<Vec<_>, Error>>()?.concat())
}
