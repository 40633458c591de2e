//! The commands that quote, submit and follow jobs.

pub mod draft;
mod fetch;
mod follow;
mod options;
mod show;
mod submit;
mod submitter;

pub use draft::{Draft, Wanted};
pub use fetch::{bring_home, fetch};
pub use follow::{cancel, logs, wait};
pub use follow::{persist, persist_quietly};
pub use options::JobOptions;
pub use show::{list, outcome, show, terms};
pub use submit::{Asked, cancel_on_signal, log_in_or_start, quote, run, send, submit};
