//! The arguments of `qsub` for an order, and what its answer means.

use feira_core::model::engine::Submitted;
use feira_core::model::order::Order;
use feira_core::model::request::Memory;
use feira_core::model::schedule::Inventory;

use crate::qsub;

/// The end of the batch script.
pub fn last_lines(runner: &str) -> String {
    format!("exec {runner}\n")
}

/// What the order asks for. Later arguments take the place of these.
pub fn request(order: &Order, inventory: &Inventory) -> Vec<String> {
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
    let limit = qsub::limit_s(order, inventory);
    let index = [
        nodes.filter(|nodes| *nodes > 1).map(|_| "scatter"),
        is_exclusive.then_some("exclhost"),
    ];
    let index = Vec::from_iter(index.into_iter().flatten()).join(":");
    let options = [
        Some(("-l", format!("select={}", Vec::from_iter(select).join("+")))),
        Some((
            "-l",
            format!(
                "walltime={:02}:{:02}:{:02}",
                limit / 3600,
                limit / 60 % 60,
                limit % 60
            ),
        )),
        (!index.is_empty()).then(|| ("-l", format!("place={index}"))),
        (!order.partition.is_empty()).then(|| ("-q", order.partition.clone())),
        Some(("-m", "n".into())),
    ];
    options
        .into_iter()
        .flatten()
        .flat_map(|(option, value)| [option.to_owned(), value])
        .collect()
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
