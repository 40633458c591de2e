//! The rules for a job's files: which lists are sound, what a task returns, and where that goes at
//! the user's end.

pub mod delivery;
pub mod outputs;
pub mod tree;
