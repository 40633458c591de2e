//! The sites as the broker knows them: their policies, records, machines, links and pools.

pub mod access;
pub mod availability;
pub(crate) mod bounds;
pub mod link;
pub mod machine_state;
pub mod pace;
pub mod placement;
pub mod policy;
pub mod pools;
pub mod power;
pub mod rollup;
pub mod site;
pub(crate) mod trials;
pub(crate) mod workstation;
