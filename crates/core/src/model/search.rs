//! The part of a request that makes it a sweep.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::number::Part;

/// What makes a job a sweep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Search {
    pub range: Part,
    /// Stop at the first line of output.
    #[serde(default)]
    pub first: bool,
    /// Whether GPU slots run the payload's `gpu_program` beside the CPU slots, which then take no
    /// GPU.
    #[serde(default)]
    pub gpu_slots: bool,
}

impl Search {
    pub const NEEDS_A_START: &str =
        "a sweep's command needs `{start}`, and usually `{end}`, to be told its part of the range";

    /// Whether each kind of slot that it has is for GPUs, the scarcer first.
    pub fn kinds(self) -> &'static [bool] {
        if self.gpu_slots {
            &[true, false]
        } else {
            &[false]
        }
    }
}
