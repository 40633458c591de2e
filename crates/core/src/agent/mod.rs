//! What an agent decides: how it follows an attempt, and when a workstation's owner has the machine.

pub mod follow;
pub mod owner;
