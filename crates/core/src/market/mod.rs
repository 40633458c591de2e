//! Credits and prices: the ledger, groups' accounts, and what a site asks for a job.

pub(crate) mod accounts;
pub(crate) mod billing;
pub mod group;
pub mod ledger;
pub(crate) mod pricing;
pub mod rules;
