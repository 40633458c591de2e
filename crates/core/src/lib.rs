//! Every decision that Feira makes, free of files, sockets, clocks and threads.
//!
//! Internal to Feira: nothing here is a stable interface.

pub mod credits;
pub mod engine;
pub mod ids;
pub mod job;
pub mod limits;
pub mod order;
pub mod request;
pub mod schedule;
pub mod tasks;
pub mod time;

pub use credits::Credits;
pub use ids::{Account, AttemptId, JobId, SiteName};
pub use time::{Instant, Span};
