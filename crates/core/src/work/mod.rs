//! What users have asked for, and how far it has come: jobs, attempts and sweeps.

pub mod attempt;
pub mod job;
pub mod sweep;
