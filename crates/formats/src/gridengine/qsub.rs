//! The arguments of `qsub` for an order, and what its answer means.

use feira_core::model::engine::Submitted;
use feira_core::model::order::Order;
use feira_core::model::request::Memory;
use feira_core::model::schedule::Inventory;
use feira_core::model::trial::TrialVerdict;

use super::cell::{ADDRESS_SPACE, Cell, Consumable, Rule};
use crate::qsub::{self, OwnLines};
use crate::size;

/// What a program may reserve of its address space and never use, as Java and threads' heaps do.
const UNUSED_ADDRESSES_MB: u64 = 2048;
/// The resources that limit the address space, the runner's too.
const ADDRESS_LIMITS: [&str; 2] = [ADDRESS_SPACE, "s_vmem"];

/// The end of the batch script. Grid Engine signals the script's process group, so the script
/// passes each signal on to the runner. Status 99 would mean "queue me again", and 100 "park me in
/// error".
pub fn last_lines(runner: &str) -> String {
    format!(
        r#"{runner} &
for signal in HUP INT QUIT TERM USR1 USR2 XCPU ALRM URG; do trap "kill -$signal $!" $signal; done
while wait $!; status=$?; [ $status -gt 128 ] && kill -0 $! 2>/dev/null; do :; done
case $status in 99 | 100) exit 1 ;; esac
exit $status
"#
    )
}

/// What the order asks for, or why the cell cannot be asked for it. Later arguments take the place
/// of these. The runner needs `runner_mb` of address space.
pub fn request(
    order: &Order,
    cell: &Cell,
    inventory: &Inventory,
    runner_mb: u64,
) -> Result<Vec<String>, String> {
    let (lines, slots) = (
        OwnLines::of(order, inventory)?,
        order.resources.total_cpus().max(1),
    );
    let mut resources = Vec::from_iter(
        lines
            .needs_time
            .then(|| format!("h_rt={}", qsub::limit_s(order, inventory))),
    );
    if lines.needs_sizes {
        resources.extend(sizes(order, cell, inventory)?);
    }
    resources.extend(room_for_the_runner(
        &lines.arguments,
        runner_mb.div_ceil(slots),
    ));
    if !order.avoid.is_empty() && !lines.arguments.iter().any(|word| names_hosts(word)) {
        resources.push(format!("hostname=!({})", order.avoid.join("|")));
    }

    let mut arguments = lines.arguments;
    let mut add = |words: &[&str]| arguments.extend(words.iter().map(|word| (*word).to_owned()));
    // Without this, a job that no queue can hold waits for ever. A script may name what only a load
    // sensor reports, which this check would refuse.
    if order.qsub.is_none() {
        add(&["-w", "e"]);
    }
    if !resources.is_empty() {
        add(&["-l", &resources.join(",")]);
    }
    if let Some(queue) = lines.queue {
        add(&["-q", queue]);
    }
    // Without `-R y`, smaller jobs can pass it for ever.
    if lines.needs_sizes && slots > 1 {
        add(&[
            "-pe",
            environment(order, cell, inventory)?,
            &slots.to_string(),
            "-R",
            "y",
        ]);
    }
    Ok(arguments)
}

/// The resources that stand for the order's memory, GPUs and whole machines.
fn sizes(order: &Order, cell: &Cell, inventory: &Inventory) -> Result<Vec<String>, String> {
    let (shape, slots) = (&order.resources, order.resources.total_cpus().max(1));
    let nodes = u64::from(shape.nodes.unwrap_or(1).max(1));
    let ask = |consumable: &Option<Consumable>, per_node: u64, unit: &str| {
        let Consumable { name, per_slot } = consumable.as_ref().filter(|_| per_node > 0)?;
        let amount = if *per_slot {
            per_node.saturating_mul(nodes).div_ceil(slots)
        } else {
            per_node
        };
        Some(format!("{name}={amount}{unit}"))
    };

    let memory_mb = match shape.memory {
        Memory::PerNodeMb(size) => size,
        Memory::PerCpuMb(size) => size.saturating_mul(slots).div_ceil(nodes),
        Memory::Default | Memory::WholeNode => 0,
    };
    let largest_mb = qsub::machines(order, inventory)
        .map(|machine| machine.capacity.memory_mb)
        .max();
    let most_mb = largest_mb
        .map_or(u64::MAX, |size| size - size % slots)
        .max(memory_mb);
    let addresses_mb = if memory_mb > 0 {
        memory_mb.saturating_add(UNUSED_ADDRESSES_MB).min(most_mb)
    } else {
        0
    };

    let resources = [
        ask(&cell.memory, memory_mb, "M"),
        ask(&cell.address_space, addresses_mb, "M"),
        ask(&cell.gpus, shape.gpus.into(), ""),
    ];
    let mut resources = Vec::from_iter(resources.into_iter().flatten());
    if shape.exclusive || shape.memory == Memory::WholeNode {
        let name = cell
            .exclusive
            .as_ref()
            .ok_or("Grid Engine has no resource for whole machines here")?;
        resources.push(format!("{name}=true"));
    }
    Ok(resources)
}

/// Raises each of a script's limits on the address space under which the runner could not start.
fn room_for_the_runner(arguments: &[String], least_mb: u64) -> Vec<String> {
    let too_low = arguments
        .iter()
        .filter_map(|word| word.split_once('='))
        .filter(|(name, value)| {
            ADDRESS_LIMITS.contains(name)
                && size::bytes(value).is_ok_and(|bytes| bytes >> 20 < least_mb)
        });
    too_low
        .map(|(name, _)| format!("{name}={least_mb}M"))
        .collect()
}

fn names_hosts(resource: &str) -> bool {
    resource.starts_with("hostname=") || resource.starts_with("h=")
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

/// Reads the answer of `qsub -w v`, which judges a job against an empty cell.
pub fn verdict(success: bool, stdout: &str, stderr: &str) -> TrialVerdict {
    match outcome(false, stdout, stderr) {
        _ if success => TrialVerdict::Taken { partition: None },
        // An empty cell has no load, so it lacks every resource that only a load sensor reports.
        Submitted::Refused { words } if words.contains("job requests unknown resource (") => {
            TrialVerdict::NotAsked
        }
        Submitted::Refused { words } if words.contains("no suitable queues") => {
            TrialVerdict::NoStart { words }
        }
        Submitted::Refused { words } => TrialVerdict::Refused { words },
        _ => TrialVerdict::Unknown,
    }
}
