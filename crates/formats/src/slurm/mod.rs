//! What Slurm's programs print, and the arguments and variables that they are given.
//!
//! Every listing must be made with `SLURM_TIME_FORMAT=%s`.

mod config;
pub(crate) mod fields;
pub mod hostlist;
mod inventory;
mod limits;
pub mod queue;
mod readings;
pub mod sbatch;
mod schedule;
pub mod states;
mod variables;

use std::collections::BTreeSet;

pub use config::Config;
pub use inventory::{partition_names, reservation_names};
pub use readings::observations;
pub use schedule::Listings;
pub use variables::{LogName, is_inherited, job_variables, size_variables, tells_size};

/// As whom, and where, an agent submits.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Submitter {
    pub uid: u32,
    /// The user's default ones if absent.
    pub account: Option<String>,
    pub qos: Option<String>,
    /// The reservation that its jobs run in.
    pub reservation: Option<String>,
    /// The partitions that Slurm shows to the user and that the site's owner has not ruled out.
    pub partitions: BTreeSet<String>,
}

#[cfg(test)]
mod tests;
