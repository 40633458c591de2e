//! The sites as the broker knows them: their policies, records, machines, links and pools.

pub mod access;
pub(crate) mod bounds;
pub mod closure;
pub mod link;
pub mod pace;
pub mod placement;
pub mod policy;
pub mod pools;
pub mod power;
pub mod rollup;
pub mod site;
pub(crate) mod trials;
pub mod watched;
pub(crate) mod workstation;
