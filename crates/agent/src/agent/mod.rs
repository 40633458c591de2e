//! The agent: one thread takes orders, a few speak to the engine, and a few workers look at
//! attempts. What becomes of an attempt is decided by the state machine in `feira_core::agent`,
//! which they all feed.

mod effects;
mod feed;
mod inputs;
mod intake;
mod label;
mod orders;
mod polling;
mod returns;
mod start;
pub(crate) mod state;
mod table;
mod tidying;
mod trials;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, MutexGuard};

use feira_api::Client;
use feira_api::wire::Trial;
use feira_core::model::files::Digest;
use feira_core::model::limits::Limits;
use feira_core::model::schedule::AgentPolicy;
use feira_core::{AttemptId, JobId};
pub use start::{Start, last_options, serve};

use crate::agent::state::AgentState;
use crate::agent::table::Table;
use crate::drivers::Driver;
use crate::files::cache::Cache;
use crate::files::spool::Stranger;
use crate::monitor::Monitor;

const WORKERS: usize = 8;
/// Fewer than the workers, so that large files hold up no other job.
const TRANSFERS: usize = 4;

pub struct Agent {
    pub client: Client,
    pub driver: Box<dyn Driver>,
    pub monitor: Arc<Monitor>,
    pub agent_policy: AgentPolicy,
    pub limits: Limits,
    /// This program, which is the runner too.
    pub program: PathBuf,
    state: AgentState,
    attempts_dir: PathBuf,
    work_dir: PathBuf,
    stranger: Stranger,
    env: BTreeMap<String, String>,
    table: Table,
    cache: Cache,
    /// The jobs that have been cleaned here, until the broker knows.
    cleaned: Mutex<Vec<JobId>>,
    transfers: [Mutex<()>; TRANSFERS],
    poll_now: SyncSender<()>,
    list_now: SyncSender<()>,
    trials: SyncSender<Trial>,
}

impl Agent {
    pub fn turn_to_transfer(&self) -> Option<MutexGuard<'_, ()>> {
        self.transfers.iter().find_map(|turn| turn.try_lock().ok())
    }

    /// The same turn for all attempts whose largest input is this, so that only the first fetches
    /// it.
    pub fn turn_to_fetch(&self, largest: Digest) -> Option<MutexGuard<'_, ()>> {
        self.transfers[usize::from(largest.0[0]) % TRANSFERS]
            .try_lock()
            .ok()
    }

    /// Has the engine's word on the agent's own jobs fetched ahead of the next poll.
    pub fn ask_for_a_listing(&self) {
        self.list_now.try_send(()).ok();
    }

    /// Notes that a runner on this machine has exited. One that died has left no result, so the
    /// engine is asked.
    pub fn handle_exit(&self, id: AttemptId, clean: bool) {
        self.table.tell(|core| core.wake(id));
        if !clean {
            self.poll_now.try_send(()).ok();
        }
    }
}
