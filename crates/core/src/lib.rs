//! Every decision that Feira makes, free of files, sockets, clocks and threads.
//!
//! Internal to Feira: nothing here is a stable interface.

pub mod access;
pub mod attempt;
pub mod broker;
pub mod closure;
pub mod credits;
pub mod engine;
pub mod excess;
pub mod fit;
pub mod follow;
pub mod forecast;
pub mod group;
pub mod history;
pub mod ids;
pub mod job;
pub mod lanes;
pub mod ledger;
pub mod limits;
pub mod link;
pub mod market;
pub mod monitor;
mod offering;
pub mod order;
pub mod owner;
pub mod pace;
pub mod pilots;
pub mod placement;
pub mod plan;
pub mod pools;
pub mod power;
mod pricing;
pub mod quote;
pub mod request;
pub mod rollup;
mod routing;
pub mod schedule;
pub mod signature;
pub mod site;
pub mod sweep;
pub mod tasks;
pub mod time;
pub mod timeline;
pub mod trial;
pub mod vacancy;
mod vetting;
pub mod watched;
pub mod windows;

pub use credits::Credits;
pub use ids::{Account, AttemptId, JobId, SiteName};
pub use time::{Instant, Span};
