//! Drivers: the code that speaks to a site's engine.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;

use feira_core::AttemptId;
use feira_core::engine::{EngineJob, Submitted};
use feira_core::order::Order;
use feira_core::schedule::Schedule;

/// What the agent needs of an engine. Every call has a timeout, and a failed one changes nothing.
pub trait Driver: Send + Sync {
    /// One listing of the whole site. `ours` gives the attempt of each token that the agent has in hand.
    fn survey(&self, ours: &BTreeMap<String, AttemptId>) -> anyhow::Result<Survey>;

    /// Hands an attempt to the engine.
    fn submit(&self, launch: &Launch<'_>) -> Submitted;

    /// Stops every engine job that carries `token`. It is no error if there is none.
    fn cancel(&self, token: &str) -> anyhow::Result<()>;

    /// What accounting says of jobs that have left the queue, by token, in one call. It may lag or be off.
    fn account(&self, tokens: &[String]) -> anyhow::Result<BTreeMap<String, Vec<EngineJob>>>;
}

/// What one poll of an engine found.
#[derive(Debug, Default)]
pub struct Survey {
    pub schedule: Schedule,
    /// The engine's jobs for each of our tokens. A repeated submission can give a token several.
    pub jobs: BTreeMap<String, Vec<EngineJob>>,
}

/// An attempt that is ready for its engine.
#[derive(Debug)]
pub struct Launch<'a> {
    /// Unique to the attempt, written down before any submission, and fit to be an engine job's name.
    pub token: &'a str,
    pub order: &'a Order,
    /// The attempt's own directory in the agent's state. The runner's own output goes to `runner.log` in it.
    pub dir: &'a Path,
    /// The program and arguments that start the runner.
    pub runner: &'a [OsString],
}
