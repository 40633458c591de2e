//! Heuristics that weigh every ready task on every machine at each step. Their time grows with the
//! tasks times the graph's width.

use super::list::Priority;
use super::plan::{Builder, Plan};
use super::problem::Problem;
use crate::percentile;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    /// Earliest Task First: the earliest start, and then the longest way to the end.
    Etf,
    /// Dynamic Level Scheduling: the way to the end, less the start, plus what the machine gains on
    /// the median.
    Dls,
    /// The task that can end first, or the one whose earliest end is last.
    MinMin,
    MaxMin,
    /// The task that would lose most on its second-best machine.
    Sufferage,
}

/// A plan by a rule, or None if it takes more than `most_effort`. Under LogP the choice allows for
/// overheads, but not for busy senders.
pub(crate) fn plan(problem: &Problem, rule: Rule, most_effort: u64) -> Option<Plan> {
    let machines = problem.machines;
    let medians = Vec::from_iter(
        (0..problem.tasks()).map(|task| percentile(&mut problem.costs_s(task).to_vec(), 0.5)),
    );
    let levels = match rule {
        Rule::Dls => problem.to_the_end(|task| medians[task], |_| 0.0),
        _ => Priority::Level.of_each(problem, 0),
    };
    let mut builder = Builder::new(problem, false);
    let mut awaited = Vec::from_iter(problem.parents.iter().map(Vec::len));
    // Each with when its inputs can be at each machine.
    let roots = (0..problem.tasks()).filter(|&task| awaited[task] == 0);
    let mut ready = Vec::from_iter(roots.map(|task| (task, vec![0.0f64; machines])));
    while !ready.is_empty() {
        let free = Vec::from_iter((0..machines).map(|machine| builder.free_from(machine)));
        let choices = ready.iter().enumerate().map(|(place, (task, inputs))| {
            let (mut best, mut second, mut chosen) = ((f64::INFINITY, 0.0), f64::INFINITY, 0);
            for (machine, cost) in problem.costs_s(*task).iter().enumerate() {
                let start = inputs[machine].max(free[machine]);
                let score = (
                    if rule == Rule::Etf {
                        start
                    } else {
                        start + cost
                    },
                    *cost,
                );
                second = second.min(score.0.max(best.0));
                if score < best {
                    (best, chosen) = (score, machine);
                }
            }
            let key = match rule {
                Rule::Etf => (best.0, -levels[*task]),
                Rule::Dls => (best.0 - levels[*task] - medians[*task], 0.0),
                Rule::MinMin => (best.0, 0.0),
                Rule::MaxMin => (-best.0, 0.0),
                Rule::Sufferage => (best.0 - second, 0.0),
            };
            (key, *task, place, chosen)
        });
        let (_, task, place, machine) =
            choices.reduce(|best, next| if next < best { next } else { best })?;
        builder.effort += (ready.len() * machines) as u64 / 2;
        if builder.effort > most_effort {
            return None;
        }
        ready.swap_remove(place);
        builder.place(task, machine);
        for &(child, _) in &problem.children[task] {
            awaited[child] -= 1;
            if awaited[child] == 0 {
                ready.push((
                    child,
                    (0..machines)
                        .map(|machine| builder.inputs_at(child, machine))
                        .collect(),
                ));
            }
        }
    }
    Some(builder.plan())
}
