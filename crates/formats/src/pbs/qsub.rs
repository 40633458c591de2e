//! The arguments of `qsub` for an order, and what its answer means.

use feira_core::model::engine::Submitted;
use feira_core::model::order::Order;
use feira_core::model::request::Memory;
use feira_core::model::schedule::Inventory;

use crate::qsub::{self, OwnLines};

/// The end of the batch script.
pub fn last_lines(runner: &str) -> String {
    format!("exec {runner}\n")
}

/// What the order asks for, or why the server cannot be asked for it. Later arguments take the
/// place of these.
pub fn request(order: &Order, inventory: &Inventory) -> Result<Vec<String>, String> {
    let lines = OwnLines::of(order, inventory)?;
    let mut resources = if lines.needs_sizes {
        sizes(order, inventory)
    } else {
        Vec::new()
    };
    if lines.needs_time {
        let limit = qsub::limit_s(order, inventory);
        resources.push(format!(
            "walltime={:02}:{:02}:{:02}",
            limit / 3600,
            limit / 60 % 60,
            limit % 60
        ));
    }

    let resources = resources.iter().flat_map(|resource| ["-l", resource]);
    let queue = lines.queue.into_iter().flat_map(|queue| ["-q", queue]);
    let arguments = resources.chain(queue).chain(["-m", "n"]).map(str::to_owned);
    Ok(arguments.chain(lines.arguments).collect())
}

/// The resources `select` and `place`.
fn sizes(order: &Order, inventory: &Inventory) -> Vec<String> {
    let shape = &order.resources;
    let is_exclusive = shape.exclusive || shape.memory == Memory::WholeNode;
    // What is asked for each machine needs one chunk on each. Otherwise each task is a chunk, and
    // goes anywhere.
    let by_machine = is_exclusive
        || shape.gpus > 0
        || shape.ntasks_per_node.is_some()
        || matches!(shape.memory, Memory::PerNodeMb(_));
    let space = qsub::most_cpus(order, inventory)
        .map_or(shape.tasks(), |most| most / shape.cpus_per_task().max(1));
    let space = space.min(shape.ntasks_per_node.unwrap_or(u32::MAX)).max(1);
    let nodes = shape
        .nodes
        .or(by_machine.then(|| shape.tasks().div_ceil(space)));
    let chunks = nodes.unwrap_or(shape.tasks()).max(1);
    let (each, fuller) = (shape.tasks() / chunks, shape.tasks() % chunks);
    let kinds = [
        (fuller, each.saturating_add(1)),
        (chunks - fuller, each.max(1)),
    ];
    let select = kinds
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, tasks)| {
            let cpus = u64::from(tasks) * u64::from(shape.cpus_per_task());
            let memory = match shape.memory {
                Memory::PerNodeMb(size) => format!(":mem={size}mb"),
                Memory::PerCpuMb(size) => format!(":mem={}mb", size.saturating_mul(cpus)),
                Memory::Default | Memory::WholeNode => String::new(),
            };
            let gpus = if shape.gpus > 0 {
                format!(":ngpus={}", shape.gpus)
            } else {
                String::new()
            };
            format!(
                "{count}:ncpus={cpus}:mpiprocs={tasks}:ompthreads={}{memory}{gpus}",
                shape.cpus_per_task()
            )
        });
    let place = [
        nodes.filter(|nodes| *nodes > 1).map(|_| "scatter"),
        is_exclusive.then_some("exclhost"),
    ];
    let place = Vec::from_iter(place.into_iter().flatten()).join(":");
    let mut resources = vec![format!("select={}", Vec::from_iter(select).join("+"))];
    resources.extend((!place.is_empty()).then(|| format!("place={place}")));
    resources
}

/// An id is a whole line: a number, and mostly a dot and the server's name.
pub fn outcome(success: bool, stdout: &str, stderr: &str) -> Submitted {
    let is_id = |line: &&str| {
        !line.contains(' ')
            && line
                .split('.')
                .next()
                .is_some_and(|it| it.parse::<u64>().is_ok())
    };
    qsub::outcome(stdout.lines().map(str::trim).rfind(is_id), success, stderr)
}
