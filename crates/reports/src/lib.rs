//! The reports and phrases that the terminal, standalone pages and the dashboard share.
//!
//! Internal to Feira: nothing here is a stable interface.

pub mod history;
pub mod jobs;
pub mod weeks;
