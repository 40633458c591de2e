//! A plan for a flow, with its end, its chance and its price.

use std::collections::{BTreeMap, BTreeSet};

use crate::flows::graph;
use crate::flows::layout::{Placement, finish_of};
use crate::flows::placing::{Client, Node};
use crate::market::pricing::with_premium;
use crate::quoting::odds::{Hazard, Odds};
use crate::quoting::quote::{Refusal, Surety};
use crate::sites::Sites;
use crate::work::contract::{Grade, Promise};
use crate::{Credits, Instant, SiteName, Span};

/// What the grid would do for a flow.
#[derive(Clone, Debug)]
pub struct FlowOffer {
    /// The steps in the order of their ranks, so that each stands after those that it awaits.
    pub steps: Vec<StepOffer>,
    /// Counts each step's whole time limit.
    pub finish_by: Instant,
    /// The promise that it makes, or could make if the flow had a deadline.
    pub surety: Option<Surety>,
    /// Whether the promise is made.
    pub is_promised: bool,
    pub max_cost: Credits,
    /// How often the plan waits in somebody else's queue, or for a workstation's owner to stay
    /// away. Steps that do so at one site side by side count once.
    pub waits: usize,
    /// The chain of steps that sets the end, as indices into `steps`.
    pub critical_path: Vec<usize>,
}

/// One step of an offer.
#[derive(Clone, Debug)]
pub struct StepOffer {
    /// The step's position in its submission.
    pub position: usize,
    pub placement: Placement,
    pub max_cost: Credits,
    /// The most that an hour of one task may cost, at any site.
    pub(crate) max_rate: Credits,
    /// The sites whose engines have refused the step, with their words.
    pub(crate) refused_by: Vec<(SiteName, String)>,
}

/// What a plan's price covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cover {
    /// Each step at its own sites.
    AsPlanned,
    /// Each step at the dearest of the plan's sites, so that it can move to any of them.
    AnySiteOfThePlan,
}

/// A flow's steps in the order of their ranks, and all else that an offer is made from.
pub(super) struct Ranked<'a> {
    pub client: Client<'a>,
    pub nodes: Vec<Node<'a>>,
    /// Each node's position in the submission.
    pub positions: Vec<usize>,
    /// The chance that a promise needs.
    pub needed: f64,
}

impl FlowOffer {
    /// The sites that the plan uses.
    pub fn sites(&self) -> BTreeSet<SiteName> {
        let parts = self.steps.iter().flat_map(|step| &step.placement.parts);
        parts.map(|part| part.site.clone()).collect()
    }

    /// The rate that is paid for a part which is priced so, with the premium if a miss would cost
    /// the user nothing.
    pub(crate) fn rate_paid(&self, rate: Credits) -> Credits {
        let surety = self.surety.filter(|_| self.is_promised);
        match surety.is_some_and(|surety| Promise::is_insured(surety.confidence)) {
            true => with_premium(rate),
            false => rate,
        }
    }

    pub(super) fn placements(&self) -> Vec<Placement> {
        self.steps.iter().map(|it| it.placement.clone()).collect()
    }
}

impl Ranked<'_> {
    pub fn offer(&self, sites: &Sites, placements: Vec<Placement>, cover: Cover) -> FlowOffer {
        let (finish_by, odds) = (finish_of(&placements), odds_of(&self.nodes, &placements));
        let spare = self.client.deadline.unwrap_or(finish_by) - finish_by;
        let mut parts = placements.iter().flat_map(|it| &it.parts);
        let surety = parts.all(|part| part.surety.is_some()).then(|| Surety {
            grade: match odds.waits() {
                0 => Grade::Firm,
                _ => Grade::Likely,
            },
            confidence: odds.chance(spare),
        });

        let parents = Vec::from_iter(self.nodes.iter().map(|node| node.parents.clone()));
        let ends = Vec::from_iter(placements.iter().map(|it| it.period().end));
        let mut offer = FlowOffer {
            steps: Vec::new(),
            finish_by,
            surety,
            is_promised: self.client.deadline.is_some(),
            max_cost: Credits::ZERO,
            waits: odds.waits(),
            critical_path: graph::critical_path(&parents, &ends),
        };

        let used = placements.iter().flat_map(|it| &it.parts);
        let used = BTreeSet::from_iter(used.map(|part| part.site.clone()));
        for (index, placement) in placements.into_iter().enumerate() {
            let node = &self.nodes[index];
            let covered = node.choices.iter().filter(|terms| match cover {
                Cover::AsPlanned => placement.parts.iter().any(|it| it.site == terms.site),
                Cover::AnySiteOfThePlan => used.contains(&terms.site),
            });
            let (mut rate, mut setup) = (Credits::ZERO, Span::ZERO);
            for terms in covered {
                let planned = placement.parts.iter().find(|it| it.site == terms.site);
                let (site, access) = (&sites[&terms.site], terms.access);
                rate = rate.max(planned.map_or_else(
                    || site.rate(self.client.payer, access, placement.period()),
                    |part| part.rate,
                ));
                setup = setup.max(access.pace.paid_setup());
            }

            let (request, max_rate) = (node.request, offer.rate_paid(rate));
            let time = placement.parts[0].access.limit * request.task_count();
            let setups = setup * placement.parts.len() as u32;
            let max_cost = max_rate.for_time(setups + request.over_all_tries(time));
            offer.max_cost += max_cost;
            offer.steps.push(StepOffer {
                position: self.positions[index],
                placement,
                max_cost,
                max_rate,
                refused_by: Refusal::by_engines(&node.refusals).collect(),
            });
        }
        offer
    }

    /// Whether an offer ends by the deadline with the chance that is needed, or has no deadline.
    pub fn is_in_time(&self, offer: &FlowOffer) -> bool {
        self.client.deadline.is_none_or(|deadline| {
            let is_sure_enough = |surety: Surety| surety.confidence >= self.needed;
            offer.finish_by <= deadline && offer.surety.is_some_and(is_sure_enough)
        })
    }

    /// The first deadline that could be promised on an offer's plan, or else the best chance that
    /// any could have.
    pub fn earliest_deadline(&self, offer: &FlowOffer) -> Result<Instant, f64> {
        let placements = offer.placements();
        let odds = odds_of(&self.nodes, &placements);
        let spare = odds.spare_for(self.needed);
        spare
            .map(|spare| offer.finish_by + spare)
            .ok_or_else(|| odds.chance(Instant::NEVER - offer.finish_by))
    }
}

/// The hazards of a plan, with those together that are met at one site side by side.
fn odds_of<'a>(nodes: &[Node<'_>], placements: &'a [Placement]) -> Odds<'a> {
    let mut waits = BTreeMap::<_, Vec<&Hazard>>::new();
    // The most waits on any way up to each step's end.
    let mut depths: Vec<usize> = Vec::new();
    for (node, placement) in nodes.iter().zip(placements) {
        let before = node.parents.iter().map(|&parent| depths[parent]);
        let depth = before.max().unwrap_or(0);
        for part in &placement.parts {
            for (hazard, depth) in part.hazards.iter().zip(depth..) {
                waits.entry((depth, &part.site)).or_default().push(hazard);
            }
        }
        let own = placement.parts.iter().map(|part| part.hazards.len());
        depths.push(depth + own.max().unwrap_or(0));
    }
    Odds(waits.into_values().collect())
}
