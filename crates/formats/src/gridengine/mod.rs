//! What Grid Engine's programs print, and the arguments that they are given.
//!
//! Every listing must be made with `TZ=UTC`, since times are printed with no offset.

mod cell;
mod listings;
pub mod qsub;
mod readings;
mod schedule;
pub mod states;

pub use cell::{Cell, Environment};
pub use listings::{Job, Queues, reservation_ids};
pub use schedule::Listings;

#[cfg(test)]
mod tests;
