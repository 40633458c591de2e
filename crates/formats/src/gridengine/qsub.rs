//! The arguments of `qsub` for an order, and what its answer means.

use feira_core::model::engine::Submitted;
use feira_core::model::order::Order;
use feira_core::model::request::Memory;
use feira_core::model::schedule::Inventory;

use super::cell::{Cell, Consumable, Rule};
use crate::qsub;

/// The end of the batch script. To Grid Engine, status 99 means "queue me again" and 100 "park me
/// in error".
pub fn last_lines(runner: &str) -> String {
    format!("{runner}\nstatus=$?\ncase $status in 99 | 100) exit 1 ;; esac\nexit $status\n")
}

/// What the order asks for, or why the cell cannot be asked for it. Later arguments take the place
/// of these.
pub fn request(order: &Order, cell: &Cell, inventory: &Inventory) -> Result<Vec<String>, String> {
    let (shape, slots) = (&order.resources, order.resources.total_cpus().max(1));
    let nodes = u64::from(shape.nodes.unwrap_or(1).max(1));
    let mut resources = vec![format!("h_rt={}", qsub::limit_s(order, inventory))];
    let mut ask = |consumable: &Option<Consumable>, per_node: u64, unit: &str| {
        if let Some(Consumable { name, per_slot }) = consumable.as_ref().filter(|_| per_node > 0) {
            let amount = if *per_slot {
                per_node.saturating_mul(nodes).div_ceil(slots)
            } else {
                per_node
            };
            resources.push(format!("{name}={amount}{unit}"));
        }
    };
    match shape.memory {
        Memory::PerNodeMb(size) => ask(&cell.memory, size, "M"),
        Memory::PerCpuMb(size) => ask(
            &cell.memory,
            size.saturating_mul(slots).div_ceil(nodes),
            "M",
        ),
        Memory::Default | Memory::WholeNode => {}
    }
    ask(&cell.gpus, shape.gpus.into(), "");
    if shape.exclusive || shape.memory == Memory::WholeNode {
        let name = cell
            .exclusive
            .as_ref()
            .ok_or("Grid Engine has no resource for whole machines here")?;
        resources.push(format!("{name}=true"));
    }
    if !order.avoid.is_empty() {
        resources.push(format!("hostname=!({})", order.avoid.join("|")));
    }
    // Without `-w e`, a job that no queue can hold waits for ever.
    let mut arguments = Vec::from(["-w", "e", "-l", &resources.join(",")].map(str::to_owned));
    if !order.partition.is_empty() {
        arguments.extend(["-q".into(), order.partition.clone()]);
    }
    if slots > 1 {
        // Without `-R y`, smaller jobs can pass it for ever.
        arguments.extend(
            [
                "-pe",
                environment(order, cell, inventory)?,
                &slots.to_string(),
                "-R",
                "y",
            ]
            .map(str::to_owned),
        );
    }
    Ok(arguments)
}

/// The parallel environment that spreads slots as the order does. One machine is preferred where it
/// will do.
fn environment<'a>(
    order: &'a Order,
    cell: &'a Cell,
    inventory: &Inventory,
) -> Result<&'a str, String> {
    let (shape, slots) = (&order.resources, order.resources.total_cpus());
    let largest = qsub::most_cpus(order, inventory).map_or(slots, u64::from);
    let allows = |each: u64| {
        slots % each == 0
            && each.is_multiple_of(shape.cpus_per_task().max(1).into())
            && each <= largest
            && shape
                .nodes
                .is_none_or(|nodes| slots / each == u64::from(nodes))
            && shape
                .ntasks_per_node
                .is_none_or(|most| each <= u64::from(most) * u64::from(shape.cpus_per_task()))
    };
    let fitting = cell
        .environments_of(&order.partition)
        .filter(|environment| match environment.rule {
            Rule::OneMachine => allows(slots),
            Rule::EachMachine(each) => allows(each),
            Rule::Anywhere => {
                shape.cpus_per_task() == 1
                    && shape.nodes.is_none()
                    && shape.ntasks_per_node.is_none()
            }
        });
    let best = fitting.min_by_key(|environment| {
        (
            environment.rule != Rule::OneMachine,
            environment.name != "smp",
        )
    });
    best.map(|environment| environment.name.as_str()).ok_or_else(|| {
        format!(
            "no parallel environment of `{}` spreads {slots} slots as asked; leave out `--nodes`, or ask for one machine",
            order.partition
        )
    })
}

/// Reads the answer of `qsub -terse`. Only a whole line is an id, since banners hold digits too.
pub fn outcome(success: bool, stdout: &str, stderr: &str) -> Submitted {
    let id = stdout
        .lines()
        .map(str::trim)
        .rfind(|line| line.parse::<u64>().is_ok());
    qsub::outcome(id, success, if stderr.is_empty() { stdout } else { stderr })
}
