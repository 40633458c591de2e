//! What the programs of OpenPBS and PBS Professional print, and the arguments that they are given.
//!
//! Every listing must be made with `TZ=UTC` and `LC_ALL=C`, since times are printed in words, with
//! no offset.

mod inventory;
mod objects;
pub mod qsub;
mod schedule;
pub mod states;

pub use objects::Object;
pub use schedule::Listings;

#[cfg(test)]
mod tests;
