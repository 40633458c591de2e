//! The commands that set a grid up: its broker, agents, users and sites.

pub mod agent;
pub mod backup;
mod config;
pub mod members;
pub mod open;
pub mod options;
pub mod rooms;
pub mod serve;
mod service;
pub mod sites;
mod ssh;
pub mod up;

/// Starts the log of a broker or an agent. One that is `detached` outlives the terminal that
/// started it.
fn begin_service(detached: bool) {
    if detached {
        rustix::process::setsid().ok();
    }
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_target(false)
        .log_internal_errors(false)
        .init();
}
