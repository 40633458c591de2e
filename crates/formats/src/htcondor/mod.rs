//! What HTCondor's programs print, and the submit descriptions that they are given.

mod ad;
mod pool;
pub mod states;
pub mod submit;

pub use ad::{Ad, quoted};
pub use pool::{JOB_ATTRIBUTES, Pool, SLOT_ATTRIBUTES, slot_name};

#[cfg(test)]
mod tests;
