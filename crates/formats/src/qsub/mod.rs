//! What Grid Engine and PBS have in common: a `qsub` that takes a script, and queues of machines.

mod variables;

use std::collections::BTreeSet;

use crate::submitted::Wording;
use feira_core::Span;
use feira_core::model::engine::Submitted;
use feira_core::model::order::Order;
use feira_core::model::schedule::{Inventory, Partition};

pub use variables::Task;

/// Added to the engine's limit, so that the runner is the one to stop a job and can say why.
pub const GRACE: Span = Span::from_secs(10);

/// Words in an error after which the engine may still take the job.
const IN_DOUBT: [&str; 11] = [
    "timed out",
    "timeout",
    "commlib",
    "unable to contact",
    "unable to send",
    "gdi request",
    "cannot connect",
    "communication",
    "end of file",
    "premature end",
    "connection",
];
/// Words in an error that passes with time.
const PASSING: [&str; 7] = [
    "jobs are allowed per",
    "job count",
    "would exceed",
    "maximum number of jobs",
    "not enabled",
    "temporarily",
    "try again",
];

/// The limit that the engine is given, in seconds.
pub fn limit_s(order: &Order, inventory: &Inventory) -> i64 {
    let queue = inventory
        .partitions
        .iter()
        .find(|queue| queue.name == order.partition);
    let most = queue
        .and_then(|queue| queue.max_time)
        .unwrap_or(order.limit + GRACE);
    (order.limit + GRACE)
        .min(most)
        .max(order.limit)
        .round_up(Span::SECOND)
        .secs()
}

/// The CPUs of the largest machine in the order's queue.
pub fn most_cpus(order: &Order, inventory: &Inventory) -> Option<u32> {
    let queue = inventory
        .partitions
        .iter()
        .find(|queue| queue.name == order.partition)?;
    let machines = queue
        .machines
        .iter()
        .filter_map(|&index| inventory.machines.get(index as usize));
    machines.map(|machine| machine.capacity.cpus).max()
}

/// The site's and then the user's arguments. `-l x=1` in one argument is two to `qsub`.
pub fn engine_arguments<'a>(site: &'a [String], order: &'a Order) -> impl Iterator<Item = &'a str> {
    let given = site.iter().chain(&order.settings.engine_args);
    given.flat_map(|argument| match argument.split_once(' ') {
        Some(("-pe", rest)) => std::iter::once("-pe")
            .chain(rest.split_whitespace())
            .collect(),
        Some((option, value)) if option.starts_with('-') => vec![option, value.trim_start()],
        _ => vec![argument.as_str()],
    })
}

/// What `qsub`'s answer means. `id` is the job's, if it printed one.
pub fn outcome(id: Option<&str>, success: bool, said: &str) -> Submitted {
    let noise = &["Unable to run job: ", "qsub: ", "error: ", "; Exiting."];
    let wording = Wording {
        command: "qsub",
        noise,
        in_doubt: &IN_DOUBT,
        passing: &PASSING,
    };
    wording.outcome(id, success, said.trim())
}

/// Closes the queues that the site's owner has not named, if any are named, and puts the open ones
/// first.
pub fn open_first(
    queues: &mut [Partition],
    named: &BTreeSet<String>,
    default: &str,
) -> Result<(), crate::Malformed> {
    if let Some(name) = named
        .iter()
        .find(|name| queues.iter().all(|queue| queue.name != **name))
    {
        let known = Vec::from_iter(queues.iter().map(|queue| queue.name.as_str())).join(", ");
        return Err(crate::Malformed(format!(
            "the cluster has no queue `{name}`; it has {known}"
        )));
    }
    for queue in queues.iter_mut() {
        queue.closed |= !named.is_empty() && !named.contains(&queue.name);
    }
    queues.sort_by_key(|queue| (queue.closed, queue.name != default));
    Ok(())
}

/// Whether the engine sets a variable for each job. The rest of what a runner inherits is a
/// daemon's or a login shell's.
pub fn is_of_the_job(name: &str) -> bool {
    let whole = "JOB_ID JOB_NAME NSLOTS NHOSTS NQUEUES QUEUE PE PE_HOSTFILE RESTARTED ENVIRONMENT HOSTNAME \
                 TMPDIR TMP NCPUS OMP_NUM_THREADS";
    name.starts_with("SGE_")
        || name.starts_with("PBS_")
        || whole.split(' ').any(|known| known == name)
}

#[cfg(test)]
pub(crate) mod tests {
    use feira_core::model::request::Shape;
    use serde_json::json;

    use super::*;

    /// An order for one hour.
    pub fn order(partition: &str, resources: Shape) -> Order {
        let order = json!({
            "attempt": 1, "job": 1, "name": "", "user": "me", "resources": resources, "partition": partition,
            "tasks": {"first": 0, "count": 1}, "task_limit_s": 3600, "limit_s": 3600,
            "place": "origin", "settings": {}, "slurm_options": [],
        });
        feira_api::wire::OrderFields::deserialize(order).unwrap()
    }

    #[test]
    fn grace_never_takes_a_job_past_its_queues_limit() {
        let queue = Partition {
            max_time: Some(Span::HOUR),
            ..Partition::default()
        };
        let inventory = Inventory {
            partitions: vec![queue],
            ..Inventory::default()
        };
        assert_eq!(limit_s(&order("", Shape::default()), &inventory), 3600);
    }
}
