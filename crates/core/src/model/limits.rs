//! The sizes past which input is refused.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Span;

/// The longest name or tag.
pub const NAME_BYTES: usize = 256;
/// The longest time limit, and the farthest deadline.
pub const LONGEST_TIME: Span = Span::from_secs(3660 * 86_400);

/// The limits that a broker's operator can change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Limits {
    /// A script, or a command with its environment.
    pub script_bytes: u64,
    pub array_tasks: u32,
    /// The files sent with a job, and those that it returns.
    pub files_bytes: u64,
    /// A job's log, which is cut here with a note.
    pub log_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            script_bytes: 4 << 20,
            array_tasks: 1_000_000,
            files_bytes: 10 << 30,
            log_bytes: 1 << 30,
        }
    }
}

/// What is planned for a job that has no time limit. Slurm's backfilling assumes the same.
pub const UNLIMITED: Span = Span::from_secs(365 * 86_400);

/// The most queued jobs that are laid out one by one. Those behind them count by their CPU time.
pub(crate) const DEEPEST: usize = 1000;
