//! The shapes in which the broker's store keeps jobs, attempts and sites.
//!
//! What a release has stored must open in every later one. So the core's types may change freely,
//! and these records may only gain fields that have a default. Plain types that the store shares
//! with the core, such as a `Slot` or a `Sweep`, are held to the same rule by the recorded stores
//! in `tests/compatibility`.
//!
//! Internal to Feira: nothing here is a stable interface.

mod attempt;
mod job;
mod request;
mod site;

pub use attempt::AttemptRecord;
pub use job::JobRecord;
pub use request::PayloadRecord;
pub use site::SiteRecord;
