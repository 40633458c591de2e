//! The options that say how a simulated site is modelled.

use clap::Args;
use feira_core::Span;
use feira_formats::duration;
use feira_lab::grid::Scenario;
use feira_lab::site::{Backfilling, Model, NodeKind, Setup};
use serde::Serialize;

use crate::failure::usage;
use crate::output;

#[derive(Args, Serialize)]
pub struct Modelling {
    /// cpus: a plain count; nodes: machines with memory and GPUs, under a scheduler like Slurm's
    /// [default: cpus]
    #[arg(long, value_name = "MODEL")]
    site_model: Option<Model>,
    /// How many waiting jobs are planned for, on nodes or under `conservative` [default: 500]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    depth: Option<u32>,
    /// How often backfilling runs on nodes; a bare number is seconds, as in Slurm [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = interval)]
    #[serde(rename = "backfill_every_s")]
    backfill_every: Option<Span>,
}

/// The same for one site, whose nodes may be given too.
#[derive(Args, Serialize)]
pub struct OneSite {
    #[command(flatten)]
    #[serde(flatten)]
    pub modelling: Modelling,
    /// Some nodes, such as 4x32,mem=256G,gpus=4,partition=gpu; again for each kind. It implies
    /// `--site-model nodes` [default: guessed from the trace]
    #[arg(long, value_name = "COUNTxCPUS,…", value_delimiter = ' ')]
    pub nodes: Vec<NodeKind>,
}

impl Modelling {
    /// Lays these options over a scenario that has all of its sites.
    pub fn apply_to(&self, scenario: &mut Scenario) -> anyhow::Result<()> {
        scenario.site_model = self.site_model.unwrap_or(scenario.site_model);
        scenario.backfilling = self.backfilling(scenario.site_model, scenario.policies())?;
        Ok(())
    }

    fn is_given(&self) -> bool {
        self.site_model.is_some() || self.depth.is_some() || self.backfill_every.is_some()
    }

    /// The backfilling of sites of this model. Remarks on a `--depth` that none of `policies` has a
    /// use for.
    fn backfilling<'a>(
        &self,
        model: Model,
        policies: impl Iterator<Item = &'a str>,
    ) -> anyhow::Result<Backfilling> {
        if model == Model::Cpus && self.backfill_every.is_some() {
            return Err(usage("`--backfill-every` needs `--site-model nodes`"));
        }
        let policies = Vec::from_iter(policies);
        let plans = |policy: &&str| policy.trim().to_lowercase().starts_with("conservative");
        if model == Model::Cpus && self.depth.is_some() && !policies.iter().any(plans) {
            output::remark(
                "`--depth` has no effect here: on a count of CPUs only `conservative` has one",
            );
        }

        let passes_none = |policy: &&str| ["fcfs", "sjf"].contains(&policy.trim());
        if self.backfill_every.is_some() && !policies.is_empty() && policies.iter().all(passes_none)
        {
            output::remark("`--backfill-every` has no effect here, since no job may pass another");
        }

        let usual = Backfilling::default();
        let seconds = |every: Span| every.secs().clamp(1, u32::MAX.into()) as u32;
        Ok(Backfilling {
            depth: self.depth.unwrap_or(usual.depth),
            every_s: self.backfill_every.map_or(usual.every_s, seconds),
        })
    }
}

impl OneSite {
    pub fn is_given(&self) -> bool {
        self.modelling.is_given() || !self.nodes.is_empty()
    }

    pub fn model(&self) -> anyhow::Result<Model> {
        match (self.modelling.site_model, self.nodes.is_empty()) {
            (Some(Model::Cpus), false) => Err(usage("`--nodes` needs `--site-model nodes`")),
            (model, true) => Ok(model.unwrap_or_default()),
            (_, false) => Ok(Model::Nodes),
        }
    }

    /// The site, with the size that its trace states.
    pub fn setup<'a>(&self, policies: impl Iterator<Item = &'a str>) -> anyhow::Result<Setup> {
        let model = self.model()?;
        Ok(Setup {
            model,
            cpus: None,
            nodes: self.nodes.clone(),
            backfilling: self.modelling.backfilling(model, policies)?,
        })
    }
}

fn interval(text: &str) -> Result<Span, String> {
    let seconds = text.trim().parse::<u32>().map(|count| Span::SECOND * count);
    let span = seconds.or_else(|_| duration::parse(text).map_err(|error| error.to_string()))?;
    Some(span)
        .filter(|span| *span >= Span::SECOND)
        .ok_or_else(|| "it must be a second or more".into())
}
