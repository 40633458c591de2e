//! Times that no plan can beat. They count no transfer, so they hold under either model and with
//! duplicates.

use super::problem::Problem;

/// The most distinct times that are tried at the start of a plan.
const MOST_HEADS: usize = 100;
/// How many of the longest tasks are counted onto machines one by one, on up to this many machines.
const MOST_COUNTED: usize = 32;

/// A task that cannot start before `head`, takes at least `cost`, and must end `tail` before the
/// plan does.
#[derive(Clone, Copy)]
struct Demand {
    head: f64,
    cost: f64,
    tail: f64,
}

/// The longest way on the quickest machines, or all the work spread over all of them.
pub fn plain(problem: &Problem) -> f64 {
    let path = problem
        .to_the_end(|task| problem.least_cost_s(task), |_| 0.0)
        .into_iter()
        .fold(0.0, f64::max);
    path.max(
        (0..problem.tasks())
            .map(|task| problem.least_cost_s(task))
            .sum::<f64>()
            / speeds(problem).iter().sum::<f64>(),
    )
}

/// Any tasks need the least of their heads, the time to run them all, and the least of their tails.
pub fn tight(problem: &Problem) -> f64 {
    let (speeds, costs) = (
        speeds(problem),
        Vec::from_iter((0..problem.tasks()).map(|task| problem.least_cost_s(task))),
    );
    let heads = leads(&problem.parents, problem.order.iter(), &costs, &speeds);
    let tails = leads(
        &problem.children,
        problem.order.iter().rev(),
        &costs,
        &speeds,
    );
    let mut tasks = Vec::from_iter((0..costs.len()).map(|task| Demand {
        head: heads[task],
        cost: costs[task],
        tail: tails[task],
    }));
    let mut bound = tasks
        .iter()
        .map(|task| task.head + task.cost + task.tail)
        .fold(plain(problem), f64::max);

    tasks.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    let longest = &tasks[..tasks.len().min(MOST_COUNTED)];
    for (head, tail) in longest
        .iter()
        .flat_map(|one| longest.iter().map(|other| (one.head, other.tail)))
    {
        let within = Vec::from_iter(
            longest
                .iter()
                .filter(|task| task.head >= head && task.tail >= tail)
                .map(|task| task.cost),
        );
        bound = if within.is_empty() {
            bound
        } else {
            bound.max(head + counted(&within, &speeds) + tail)
        };
    }

    tasks.sort_by(|a, b| b.tail.total_cmp(&a.tail));
    let (mut starts, power) = (heads, speeds.iter().sum::<f64>());
    starts.sort_by(f64::total_cmp);
    starts.dedup();
    for &start in starts.iter().step_by(starts.len().div_ceil(MOST_HEADS)) {
        let mut work = 0.0;
        for task in tasks.iter().filter(|task| task.head >= start) {
            work += task.cost;
            bound = bound.max(start + work / power + task.tail);
        }
    }
    let is_free = |&(_, size): &(usize, f64)| problem.mean_transfer_s(size) == 0.0;
    let is_whole = problem.parents.iter().flatten().all(is_free)
        && problem.costs.iter().all(|cost| cost.fract() == 0.0);
    if is_whole {
        (bound - 1e-6).ceil().abs()
    } else {
        bound
    }
}

/// The least time that must pass on one side of each task, for its relatives on that side and all
/// beyond them.
fn leads<'a>(
    relatives: &[Vec<(usize, f64)>],
    order: impl Iterator<Item = &'a usize>,
    costs: &[f64],
    speeds: &[f64],
) -> Vec<f64> {
    let (mut leads, power) = (vec![0.0f64; costs.len()], speeds.iter().sum::<f64>());
    for &task in order {
        let mut near = Vec::from_iter(
            relatives[task]
                .iter()
                .map(|&(other, _)| (leads[other], costs[other])),
        );
        near.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut work = 0.0;
        for &(lead, cost) in &near {
            work += cost;
            leads[task] = leads[task].max(lead + cost.max(work / power));
        }
        if let [_, _, .., (least_lead, _)] = near[..] {
            near.sort_by(|a, b| b.1.total_cmp(&a.1));
            let longest = Vec::from_iter(near.iter().take(MOST_COUNTED).map(|(_, cost)| *cost));
            leads[task] = leads[task].max(least_lead + counted(&longest, speeds));
        }
    }
    leads
}

/// Tasks cannot be split. So the first few of `costs`, which descend, need the time in which the
/// machines can hold that many of them, were each to take the shortest.
fn counted(costs: &[f64], speeds: &[f64]) -> f64 {
    let speeds = &speeds[..speeds.len().min(MOST_COUNTED)];
    let needs = (1..=costs.len()).map(|count| {
        let sums = costs[..count].iter().rev().scan(0.0, |sum, cost| {
            *sum += cost;
            Some(*sum)
        });
        let mut ends =
            Vec::from_iter(sums.flat_map(|sum| speeds.iter().map(move |speed| sum / speed)));
        *ends.select_nth_unstable_by(count - 1, f64::total_cmp).1
    });
    needs.fold(0.0, f64::max)
}

/// The machines' speeds as shares of the quickest, descending. With a table of costs, each machine
/// may be the quickest.
fn speeds(problem: &Problem) -> Vec<f64> {
    let mut speeds = problem
        .speeds
        .clone()
        .unwrap_or_else(|| vec![1.0; problem.machines]);
    speeds.sort_by(|a, b| b.total_cmp(a));
    speeds.iter().map(|speed| speed / speeds[0]).collect()
}
