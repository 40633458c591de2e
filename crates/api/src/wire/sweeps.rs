//! Sweeps. One is submitted as a job whose request has `sweep`, and its output is that job's log.

use feira_core::{JobId, SiteName, Span};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use feira_core::model::number::{Number, Part};
pub use feira_core::work::sweep::{Bottleneck, Times};

/// How far a sweep has come. `POST /jobs/ID/pause` and `/resume` answer with its job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sweep {
    pub range: Part,
    /// How many numbers have been searched by leases that ended well.
    pub covered: Number,
    /// The share that has been searched, from 0 to 1. Of an open sweep, it counts what the running
    /// leases are taken to have done.
    pub share: f64,
    /// The rate in numbers a second: that of the running leases, or the mean of a sweep that has
    /// ended.
    pub rate: f64,
    #[serde(rename = "left_s")]
    pub left: Option<Span>,
    pub leases_done: u64,
    pub leases_running: u32,
    /// It has a deadline or a budget, and has been neither promised nor refused yet.
    pub measuring: bool,
    pub refused: bool,
    pub paused: bool,
    /// Whether it stops at its first line, and the lease that printed it.
    pub first: bool,
    pub hit: Option<Part>,
}

/// `GET /jobs/ID/sweep`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SweepReport {
    pub job: JobId,
    pub progress: Sweep,
    /// Ascending, and together the whole range.
    pub covered: Vec<Part>,
    pub not_covered: Vec<Part>,
    /// The machines that took part. Those that have searched most come first.
    pub machines: Vec<SweepMachine>,
    /// What they searched, of what they could have at their speeds. Null until a lease has counted,
    /// as are the next two.
    pub efficiency: Option<f64>,
    pub bottleneck: Option<Bottleneck>,
    /// The bottleneck in words, and what would help.
    pub advice: Option<String>,
    pub last_error: Option<String>,
}

/// What one machine's CPU slots, or its GPU slots, have done for a sweep.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SweepMachine {
    pub site: SiteName,
    /// Null where the engine did not tell.
    pub machine: Option<String>,
    pub gpu: bool,
    pub leases: u64,
    pub numbers: Number,
    /// The rate of one slot, in numbers a second.
    pub rate: Option<f64>,
    #[serde(flatten)]
    pub times: Times,
}
