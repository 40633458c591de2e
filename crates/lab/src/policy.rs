//! A policy of your own, as a Rust trait. Each `run_` function gives the figures that the matching
//! `feira lab` command prints with `--json`, after the schedule has passed the same checks.
//!
//! ```no_run
//! use feira_lab::policy::{BatchPolicy, Decision, Error, Site, run_replay};
//!
//! /// Starts every job that fits, in the order of arrival.
//! struct FirstFit;
//!
//! impl BatchPolicy for FirstFit {
//!     fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error> {
//!         let mut free = site.free;
//!         for (place, job) in site.waiting.iter().enumerate() {
//!             if job.cpus <= free {
//!                 free -= job.cpus;
//!                 decision.start(place);
//!             }
//!         }
//!         Ok(())
//!     }
//! }
//!
//! let figures = run_replay("trace.swf".as_ref(), None, "request", FirstFit)?;
//! println!("{}", figures["mean_bounded_slowdown"]);
//! # Ok::<(), Error>(())
//! ```

use std::path::Path;

use serde_json::{Value, json};

pub use crate::batch::interface::{BatchPolicy, Decision, Ended, Job, Running, Site};
pub use crate::dag::problem::{GraphPolicy, Problem, Step};
pub use crate::grid::interface::{Choice, GridJob, Placement};
use crate::site::Setup;
use crate::source::Sources;
use crate::{batch, dag, grid};

/// Why a run ended early.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or a setting cannot be used.
    #[error("{0}")]
    Input(String),
    /// The policy failed, or broke a rule.
    #[error("{0}")]
    Policy(String),
}

/// Runs a policy as `feira lab replay` does. `cpus` is by default the trace's, and `estimate` is as
/// for `--estimate`.
pub fn run_replay(
    trace: &Path,
    cpus: Option<u32>,
    estimate: &str,
    policy: impl BatchPolicy,
) -> Result<Value, Error> {
    let setup = Setup {
        cpus,
        ..Setup::default()
    };
    let workload = Sources::default().trace(trace, &setup)?;
    let starts = batch::replay(
        &workload,
        batch::Policy::Own(Box::new(policy)),
        estimate.parse()?,
    )?;
    Ok(json!(batch::Report::of(&workload, &starts)))
}

/// Runs a policy as `feira lab grid --scenario` does.
pub fn run_grid(scenario: &Path, seed: u64, mut policy: impl Placement) -> Result<Value, Error> {
    let mut sources = Sources::default();
    let stage = grid::Scenario::read(scenario, &mut sources)?.stage(&mut sources, seed)?;
    let outcomes = grid::run(&stage, &mut grid::Direct(&mut policy))?;
    Ok(json!(grid::Figures::of(&stage, &outcomes)))
}

/// Runs a policy as `feira lab dag --platform` does. A graph that holds its own costs needs no
/// platform.
pub fn run_dag(
    graph: &Path,
    platform: Option<&Path>,
    mut policy: impl GraphPolicy,
) -> Result<Value, Error> {
    let mut sources = Sources::default();
    let platform = platform
        .map(|path| dag::Platform::read(path, &mut sources))
        .transpose()?;
    let problem = platform
        .unwrap_or_default()
        .problem(&sources.graph(graph, 0)?, None)?;
    let plan = dag::plan_with(&problem, &mut policy)?;
    Ok(json!(dag::Figures::of(&problem, &plan)))
}
