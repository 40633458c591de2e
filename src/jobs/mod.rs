//! The commands that quote, submit and follow jobs.

mod draft;
mod fetch;
mod follow;
mod options;
mod show;
mod submit;

pub use draft::{Draft, Wanted};
pub use fetch::{bring_home, fetch};
pub use follow::persist;
pub use follow::{cancel, logs, wait};
pub use show::{list, outcome, show, terms};
pub use submit::{cancel_on_signal, log_in_or_start, quote, run, send, submit};
