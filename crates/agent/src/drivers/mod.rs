//! Drivers: the code that speaks to a site's engine.

mod command;
mod gridengine;
mod htcondor;
mod local;
mod pbs;
mod qsub;
mod slurm;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use feira_api::token::is_secret;
use feira_core::engine::{EngineJob, Submitted};
use feira_core::follow::Patience;
use feira_core::history::Record;
use feira_core::monitor::Observation;
use feira_core::order::Order;
use feira_core::schedule::Schedule;
use feira_core::timeline::Period;
use feira_core::{AttemptId, Span};

pub use command::{SHIM_HEAD, is_shim};

use crate::{Engine, Options};

/// What the agent needs of an engine. Every call has a timeout, and a failed one changes nothing.
pub trait Driver: Send + Sync {
    /// What the machine or the cluster calls itself.
    fn name(&self) -> anyhow::Result<String>;

    /// One listing of the whole site. `ours` gives the attempt of each token that the agent has in hand.
    fn survey(&self, ours: &BTreeMap<String, AttemptId>) -> anyhow::Result<Survey>;

    /// Whether the engine carries a portable attempt's files to its machine and back.
    fn transfers_files(&self, _order: &Order) -> bool {
        false
    }
    /// Tells of an order that has just arrived, and will be submitted once its inputs are in place.
    fn announce(&self, _order: &Order, _dir: &Path) {}

    /// Hands an attempt to the engine.
    fn submit(&self, launch: Launch<'_>) -> Submitted;

    /// Stops every engine job that carries `token`. It is no error if there is none.
    fn cancel(&self, token: &str) -> anyhow::Result<()>;

    /// Fails unless the agent may have the engine reserve machines.
    fn check_reserving(&self) -> anyhow::Result<()> {
        anyhow::bail!("`--reserve` is for Slurm; the local driver and pilots make `firm` promises without it")
    }

    /// Deletes the reservation that was made for the attempt of this token.
    fn release(&self, _token: &str) -> anyhow::Result<()> {
        Ok(())
    }

    /// What accounting says of jobs that have left the queue, by token, in one call. It may lag or be off.
    fn account(&self, tokens: &[String]) -> anyhow::Result<BTreeMap<String, Vec<EngineJob>>>;

    /// Everybody's jobs that waited or ran in a period, as far as the engine keeps and shows them.
    fn history(&self, _period: Period) -> anyhow::Result<Vec<Record>> {
        Ok(Vec::new())
    }

    /// Tells the driver of an attempt that an earlier agent may have submitted.
    fn adopt(&self, _token: &str, _dir: &Path) {}

    fn patience(&self) -> Patience;

    /// The longest pause between looks at an attempt's files.
    fn longest_pause(&self) -> Span;
}

/// What one poll of an engine found.
#[derive(Debug, Default)]
pub struct Survey {
    pub schedule: Schedule,
    /// The engine's jobs for each of our tokens. A repeated submission can give a token several.
    pub jobs: BTreeMap<String, Vec<EngineJob>>,
    /// The names of all that the engine has.
    pub reservations: Vec<String>,
    /// What the engine knows of each machine's state. Empty where the agent measures its own.
    pub nodes: Vec<Observation>,
}

/// An attempt that is ready for its engine.
pub struct Launch<'a> {
    /// Unique to the attempt, written down before any submission, and fit to be an engine job's name.
    pub token: &'a str,
    pub order: &'a Order,
    /// The attempt's own directory in the agent's state. The runner's own output goes to `runner.log` in it.
    pub dir: &'a Path,
    /// The program and arguments that start the runner.
    pub runner: &'a [OsString],
    pub env: &'a BTreeMap<String, String>,
    /// A driver that sees the runner exit calls this, with whether it exited by itself.
    pub on_exit: Box<dyn FnOnce(bool) + Send>,
}

/// Fails if the engine's programs or configuration are not there.
pub fn connect(options: &Options) -> anyhow::Result<Box<dyn Driver>> {
    Ok(match options.driver {
        Engine::Local if !crate::CAN_SERVE => anyhow::bail!(crate::NEEDS_LINUX),
        Engine::Local => Box::new(local::Local::new(options.cpus)),
        Engine::Slurm => Box::new(slurm::Slurm::connect(options.partition.as_deref(), &options.engine_args)?),
        Engine::HtCondor => Box::new(htcondor::HtCondor::connect(options)?),
        Engine::GridEngine => Box::new(gridengine::GridEngine::connect(options)?),
        Engine::Pbs => Box::new(pbs::Pbs::connect(options)?),
    })
}

/// The engine that this machine belongs to, so that nothing runs on a login node by accident.
pub fn configured() -> Engine {
    match () {
        _ if slurm::Slurm::is_configured() => Engine::Slurm,
        _ if htcondor::HtCondor::is_configured() => Engine::HtCondor,
        _ if gridengine::GridEngine::is_configured() => Engine::GridEngine,
        _ if pbs::Pbs::is_configured() => Engine::Pbs,
        _ => Engine::Local,
    }
}

/// The id of the engine's job in which this process runs.
pub(crate) fn own_job_id(engine: Engine) -> Option<String> {
    match engine {
        Engine::Local => Some(std::process::id().to_string()),
        Engine::Slurm => std::env::var("SLURM_JOB_ID").ok(),
        Engine::HtCondor => htcondor::own_job_id(),
        Engine::GridEngine => std::env::var("JOB_ID").ok(),
        Engine::Pbs => std::env::var("PBS_JOBID").ok(),
    }
}

/// The engine's name for the machine on which this process runs, if it may differ from the host's.
pub(crate) fn own_machine(engine: Engine) -> Option<String> {
    match engine {
        Engine::Slurm => std::env::var("SLURMD_NODENAME").ok(),
        Engine::HtCondor => htcondor::own_slot(),
        _ => None,
    }
}

/// The site's environment: this process's, without Feira's own variables and those of an enclosing job.
pub fn environment() -> BTreeMap<String, String> {
    let texts =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let ours = |name: &str| name.starts_with("FEIRA_") || feira_formats::slurm::is_inherited(name);
    texts.filter(|(name, value)| !ours(name) && !is_secret(name, value)).collect()
}

/// The account under which the agent runs, as its engine knows it.
pub fn user_name() -> Option<&'static str> {
    static NAME: std::sync::OnceLock<Option<String>> = std::sync::OnceLock::new();
    let look_up = || command::read(std::process::Command::new("id").arg("-un")).ok();
    NAME.get_or_init(look_up).as_deref().map(str::trim)
}
