//! Times that no plan can beat. They count no transfer, so they hold under either model and with duplicates.

use super::problem::Problem;

/// The most distinct times that are tried at the start of a plan.
const MOST_HEADS: usize = 400;

/// The longest way on the quickest machines, or all the work spread over all of them.
pub fn plain(problem: &Problem) -> f64 {
    let path = problem.to_the_end(|task| problem.least_cost_s(task), |_| 0.0).into_iter().fold(0.0, f64::max);
    path.max((0..problem.tasks()).map(|task| problem.least_cost_s(task)).sum::<f64>() / power(problem))
}

/// Tasks that cannot start before some time, and must end some time before the end, need their work's time between.
pub fn tight(problem: &Problem) -> f64 {
    let least = |task| problem.least_cost_s(task);
    let (heads, ranks) = (problem.since_the_start(least, |_| 0.0), problem.to_the_end(least, |_| 0.0));
    let mut tasks = Vec::from_iter(
        (0..problem.tasks()).map(|task| (heads[task], least(task), ranks[task] - least(task))),
    );
    tasks.sort_by(|a, b| b.2.total_cmp(&a.2));
    let mut starts = heads;
    starts.sort_by(f64::total_cmp);
    starts.dedup();
    let (mut bound, power) = (plain(problem), power(problem));
    for start in starts.iter().step_by(starts.len().div_ceil(MOST_HEADS)) {
        let mut work = 0.0;
        for (_, cost, tail) in tasks.iter().filter(|(head, ..)| head >= start) {
            work += cost;
            bound = bound.max(start + work / power + tail);
        }
    }
    let is_whole = |time: &f64| time.fract() == 0.0;
    let has_no_transfers = problem.overheads.is_none()
        && problem.parents.iter().flatten().all(|(_, size)| problem.mean_transfer_s(*size) == 0.0);
    if has_no_transfers && problem.costs.iter().all(is_whole) {
        (bound - 1e-6).ceil().max(0.0)
    } else {
        bound
    }
}

/// How many of the quickest machine all of them are worth.
fn power(problem: &Problem) -> f64 {
    let speeds = problem.speeds.as_deref();
    speeds.map_or(problem.machines as f64, |speeds| {
        speeds.iter().sum::<f64>() / speeds.iter().copied().fold(0.0, f64::max)
    })
}
