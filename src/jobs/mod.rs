//! The commands that quote, submit and follow jobs.

mod control;
pub mod draft;
mod fetch;
mod inputs;
mod logs;
mod options;
mod overlay;
mod patience;
mod quote;
mod retry;
mod run;
mod show;
mod storage;
mod submit;
mod submitter;
mod target;
mod tasks;

pub use control::{cancel, cancel_on_signal, wait};
pub use draft::Draft;
pub use draft::Wanted;
pub use fetch::{Fetch, Replacing, bring_home, fetch};
pub use inputs::remark_on_waiting_input;
pub use logs::{Logs, logs};
pub use options::JobOptions;
pub use patience::{persist, persist_quietly};
pub use quote::{Asked, quote};
pub use retry::{Again, retry};
pub use run::{Run, run};
pub use show::{list, outcome, show, terms};
pub use storage::{Cleaning, clean, storage};
pub use submit::{log_in_or_start, send, submit};
pub use target::Target;
pub use tasks::{Listing, tasks};
