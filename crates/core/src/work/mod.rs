//! What users have asked for, and how far it has come: jobs, attempts and sweeps.

pub mod attempt;
pub mod job;
pub(crate) mod open_attempts;
pub(crate) mod open_jobs;
pub mod sweep;
