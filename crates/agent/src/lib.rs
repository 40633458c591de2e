//! A site's side of Feira: drivers, the monitor, the runner, the sandbox and staging.
//!
//! Internal to Feira: nothing here is a stable interface.

mod agent;
pub mod archive;
mod attempt;
pub mod drivers;
mod feed;
mod links;
mod machine;
mod monitor;
mod options;
pub mod pilots;
mod processes;
pub mod runner;
mod spool;
mod staging;
mod state;
mod table;
mod travel;

pub use agent::{Start, serve};
pub use options::{Engine, IdleOnly, Options};
pub use staging::globs;
pub use state::{remembered_options, state_dir};
