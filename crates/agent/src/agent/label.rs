//! An attempt's label: the name of its directory, and of its job at the engine.

use feira_core::model::order::Order;
use feira_core::{AttemptId, JobId};

const PREFIX: &str = "feira-";

/// The order's time sets the label apart from that of an attempt of the same number under an
/// earlier store.
pub fn of(order: &Order, instance: &str) -> String {
    let serial = order.ordered_at.millis() & 0xff_ffff;
    format!(
        "{PREFIX}{}-{}-{instance:.6}{serial:06x}",
        order.job, order.attempt
    )
}

/// Whether an engine's job has a name that some agent of Feira's has given.
pub fn is_feiras(name: &str) -> bool {
    name.starts_with(PREFIX)
}

/// Whether a name is a label that this instance of an agent has made.
pub fn is_of_instance(name: &str, instance: &str) -> bool {
    let last_part = name.rsplit('-').next().unwrap_or_default();
    is_feiras(name) && last_part.starts_with(&format!("{instance:.6}"))
}

/// The job and the attempt that have this label.
pub fn ids_of(label: &str) -> Option<(JobId, AttemptId)> {
    let mut parts = label.strip_prefix(PREFIX)?.split('-');
    Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
}
