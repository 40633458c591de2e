//! What a simulated site is made of: a plain count of CPUs, or nodes.

pub(crate) mod guess;
mod kind;
pub(crate) mod layout;

use std::fmt;
use std::str::FromStr;

use feira_formats::size::{counted, in_words};
use serde::{Deserialize, Serialize};

pub use kind::NodeKind;
pub use layout::Layout;

use crate::workload::Work;
use crate::{Error, named};
use guess::Evidence;

/// How a site is modelled.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    /// Any free CPUs will do for a job, and nothing else counts.
    #[default]
    Cpus,
    /// Machines with CPUs, memory and GPUs, under a scheduler like Slurm's.
    Nodes,
}

/// What a user has said of a site. The rest is taken from its trace.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    pub model: Model,
    pub cpus: Option<u32>,
    pub nodes: Vec<NodeKind>,
    pub backfilling: Backfilling,
}

/// How far, and how often, a scheduler looks for jobs that may pass others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backfilling {
    /// How many waiting jobs it plans for.
    pub depth: u32,
    /// On nodes, it looks at the multiples of this.
    pub every_s: u32,
}

/// One site.
#[derive(Clone, Debug, Default)]
pub struct SiteModel {
    pub cpus: u32,
    /// Its nodes, unless it is a plain count of CPUs.
    pub layout: Option<Layout>,
    pub backfilling: Backfilling,
}

/// Slurm's `bf_max_job_test` and `bf_interval`.
impl Default for Backfilling {
    fn default() -> Self {
        Self {
            depth: 500,
            every_s: 30,
        }
    }
}

impl FromStr for Model {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self, Error> {
        named(
            "site model",
            name,
            &[("cpus", Self::Cpus), ("nodes", Self::Nodes)],
        )
    }
}

impl Setup {
    /// The site, with remarks on what was guessed.
    pub(crate) fn model(
        &self,
        evidence: &Evidence<'_>,
    ) -> Result<(SiteModel, Vec<String>), String> {
        if self.cpus == Some(0) {
            return Err("a site needs at least one CPU".into());
        }
        let mut remarks = Vec::new();
        let layout = match (self.model, self.nodes.is_empty()) {
            (Model::Cpus, true) => None,
            (Model::Cpus, false) => {
                return Err(
                    "a site with `nodes` needs the scenario's `site_model = \"nodes\"`".into(),
                );
            }
            (Model::Nodes, false) => Some(Layout::new(self.nodes.clone(), self.cpus)?),
            (Model::Nodes, true) => Some(self.guess_nodes(evidence, &mut remarks)?),
        };
        let cpus = match &layout {
            Some(layout) => layout.cpus(),
            None => self.size(evidence, &mut remarks)?,
        };
        Ok((
            SiteModel {
                cpus,
                layout,
                backfilling: self.backfilling,
            },
            remarks,
        ))
    }

    fn size(&self, evidence: &Evidence<'_>, remarks: &mut Vec<String>) -> Result<u32, String> {
        if let Some(stated) = self.cpus.or(evidence.cpus) {
            return Ok(stated);
        }
        let cpus = evidence.most_cpus_in_use()?;
        remarks.push(format!(
            "it does not state its site's size, which is taken from the {cpus} CPUs that were in \
             use at once; `--cpus` gives it, or a scenario's `cpus`"
        ));
        Ok(cpus)
    }

    /// The kinds are those of the site as it was, so that a site of another size has them too.
    fn guess_nodes(
        &self,
        evidence: &Evidence<'_>,
        remarks: &mut Vec<String>,
    ) -> Result<Layout, String> {
        let size = self.size(evidence, remarks)?;
        let as_it_was = evidence.cpus.or_else(|| evidence.most_cpus_in_use().ok());
        let kinds = evidence.nodes(as_it_was.unwrap_or(size));
        Ok(Layout {
            is_guessed: true,
            ..Layout::new(kinds, self.cpus.or(evidence.cpus))?
        })
    }
}

impl SiteModel {
    pub fn fits(&self, job: &Work) -> bool {
        match &self.layout {
            Some(layout) => layout.partition_for(job).is_some(),
            None => job.cpus <= self.cpus,
        }
    }

    /// The kinds of its nodes, of which a count of CPUs has none.
    pub fn kinds(&self) -> Vec<NodeKind> {
        self.layout
            .as_ref()
            .map(|layout| layout.kinds.clone())
            .unwrap_or_default()
    }

    /// What a job asks for, as far as this model counts it.
    pub(crate) fn asked_by(&self, job: &Work) -> String {
        let mut words = counted(job.cpus.into(), "CPU");
        if self.layout.is_some() {
            let memory = (job.memory_mb > 0).then(|| in_words(u64::from(job.memory_mb) << 20));
            let gpus = (job.gpus > 0).then(|| counted(job.gpus.into(), "GPU"));
            words.extend(
                memory
                    .into_iter()
                    .chain(gpus)
                    .map(|part| format!(" and {part}")),
            );
            words.extend(
                (job.nodes > 0).then(|| format!(" on {}", counted(job.nodes.into(), "node"))),
            );
        }
        words
    }
}

impl fmt::Display for SiteModel {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.layout {
            Some(layout) => write!(to, "the nodes {layout}"),
            None => write!(to, "a site of {}", counted(self.cpus.into(), "CPU")),
        }
    }
}
