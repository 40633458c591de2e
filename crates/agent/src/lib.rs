//! A site's side of Feira: drivers, the monitor, the runner, the sandbox and staging.
//!
//! Internal to Feira: nothing here is a stable interface.

mod agent;
pub mod archive;
mod attempt;
mod disk;
pub mod drivers;
mod feed;
pub mod inheritance;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere.rs")]
mod kernel;
mod links;
mod machine;
mod monitor;
mod options;
mod orders;
pub mod pilots;
mod processes;
pub mod runner;
mod spool;
mod staging;
mod state;
mod table;
mod travel;

pub use agent::{Start, last_options, serve};
pub use options::{Engine, IdleOnly, Options};
pub use staging::globs;
pub use state::{remembered_options, remembered_sites, state_dir};

/// Whether an agent can run on this system.
pub const CAN_SERVE: bool = cfg!(target_os = "linux");
const NEEDS_LINUX: &str =
    "an agent needs Linux; run it on a Linux machine, with a token from `feira site add`";
