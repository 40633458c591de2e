//! Planning a task graph on unequal machines.

mod bound;
pub mod check;
mod dynamic;
mod generate;
mod lane;
mod list;
mod plan;
mod platform;
pub(crate) mod problem;
mod search;

use std::time::Duration;

use serde::Serialize;

pub use generate::generate;
pub use list::Priority;
pub use plan::{Activity, Kind, Plan};
pub use platform::{Model, Platform};
pub use search::BUDGET;

use crate::program::{PATIENCE, Program};
use crate::{Error, named};
use dynamic::Rule;
use plan::Builder;
use problem::{GraphPolicy, Problem, Step};

type Algorithm = fn(&Problem, &Tuning) -> Plan;

pub const ALGORITHMS: [(&str, Algorithm); 11] = [
    ("heft", |problem, _| {
        list::list(problem, &[Priority::Rank], true, 0)
    }),
    ("cpop", |problem, _| list::cpop(problem)),
    ("peft", |problem, _| list::peft(problem)),
    ("etf", |problem, _| by_rule(problem, Rule::Etf)),
    ("dls", |problem, _| by_rule(problem, Rule::Dls)),
    ("minmin", |problem, _| by_rule(problem, Rule::MinMin)),
    ("maxmin", |problem, _| by_rule(problem, Rule::MaxMin)),
    ("sufferage", |problem, _| by_rule(problem, Rule::Sufferage)),
    ("duplication", |problem, _| list::duplicating(problem)),
    ("list", |problem, tuning| {
        list::list(problem, &tuning.priorities, tuning.inserts, tuning.seed)
    }),
    ("best", |problem, tuning| {
        search::best(problem, tuning.budget, tuning.seed)
    }),
];

/// What single algorithms can be told.
#[derive(Clone, Debug)]
pub struct Tuning {
    /// The priorities of `list`: the first decides, and the others break ties.
    pub priorities: Vec<Priority>,
    pub inserts: bool,
    /// The budget of `best`.
    pub budget: u64,
    pub seed: u64,
    pub patience: Duration,
}

/// How good a plan is.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Figures {
    pub tasks: usize,
    pub machines: usize,
    pub makespan_s: f64,
    pub lower_bound_s: f64,
    pub tight_bound_s: f64,
    /// Against the best single machine.
    pub speedup: f64,
    pub duplicates: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            priorities: vec![Priority::Rank],
            inserts: true,
            budget: BUDGET,
            seed: 0,
            patience: PATIENCE,
        }
    }
}

fn by_rule(problem: &Problem, rule: Rule) -> Plan {
    dynamic::plan(problem, rule, u64::MAX).unwrap_or_default()
}

/// Plans by one of [`ALGORITHMS`], or by `exec:COMMAND`. The plan has passed the checker.
pub fn plan(problem: &Problem, algorithm: &str, tuning: &Tuning) -> Result<Plan, Error> {
    if let Some(mut program) = Program::named(algorithm, tuning.patience)? {
        return plan_with(problem, &mut program);
    }
    let plan = named("algorithm", algorithm, &ALGORITHMS)?(problem, tuning);
    check::check(problem, &plan).map(|()| plan)
}

pub(crate) fn plan_with(problem: &Problem, policy: &mut dyn GraphPolicy) -> Result<Plan, Error> {
    let mut builder = Builder::new(problem, true);
    for (place, Step { task, machine }) in policy.plan(problem)?.into_iter().enumerate() {
        let fault = |deed: String| Err(Error::Policy(format!("step {place} of the policy {deed}")));
        if task >= problem.tasks() || machine >= problem.machines {
            return fault(format!(
                "names task {task} of {} and machine {machine} of {}; both count from 0",
                problem.tasks(),
                problem.machines
            ));
        }
        if let Some(&(parent, _)) = problem
            .parents(task)
            .iter()
            .find(|(parent, _)| builder.copies(*parent).is_empty())
        {
            return fault(format!(
                "puts `{}` before its parent `{}`",
                problem.name(task),
                problem.name(parent)
            ));
        }
        if builder.copies(task).iter().any(|copy| copy.0 == machine) {
            return fault(format!(
                "puts `{}` on machine {machine} a second time",
                problem.name(task)
            ));
        }
        builder.place(task, machine);
    }
    let plan = builder.plan();
    check::check(problem, &plan).map(|()| plan)
}

impl Figures {
    pub fn of(problem: &Problem, plan: &Plan) -> Self {
        let alone = (0..problem.machines).map(|machine| {
            problem
                .costs
                .iter()
                .skip(machine)
                .step_by(problem.machines)
                .sum::<f64>()
        });
        let makespan_s = plan.makespan_s();
        Self {
            tasks: problem.tasks(),
            machines: problem.machines,
            makespan_s,
            lower_bound_s: bound::plain(problem),
            tight_bound_s: bound::tight(problem),
            speedup: if makespan_s > 0.0 {
                alone.fold(f64::INFINITY, f64::min) / makespan_s
            } else {
                1.0
            },
            duplicates: plan.runs().count() - problem.tasks(),
        }
    }
}
