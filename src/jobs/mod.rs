//! The commands that quote, submit and follow jobs.

mod draft;
mod fetch;
mod follow;
mod options;
mod show;
mod submit;

pub use draft::Wanted;
pub use fetch::fetch;
pub use follow::persist;
pub use follow::{cancel, logs, wait};
pub use show::{list, show};
pub use submit::{quote, run, submit};
