//! The checker of a plan, and its replay with other run times. Both work from the plan's activities
//! alone, and share nothing with the heuristics.

use std::collections::BTreeMap;

use rand::RngExt;
use rand_distr::LogNormal;
use serde::Serialize;

use super::plan::{Activity, Kind, Plan};
use super::problem::Problem;
use crate::{Error, mean, percentile, random};

/// How well a plan holds when run times vary.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Robustness {
    pub noise: f64,
    pub runs: usize,
    pub mean_makespan_s: f64,
    pub p95_makespan_s: f64,
    #[serde(skip)]
    pub makespans_s: Vec<f64>,
}

/// What has ended, as far as a walk through a plan has come.
struct Past<'p> {
    problem: &'p Problem,
    /// Each task's machines and ends.
    runs: Vec<Vec<(usize, f64)>>,
    /// The machine and end of each `Send`, by its index in the plan.
    sent: BTreeMap<usize, (usize, f64)>,
    /// When data arrived, by parent, task and machine.
    received: BTreeMap<(usize, usize, usize), f64>,
}

impl<'p> Past<'p> {
    fn new(problem: &'p Problem) -> Self {
        Self {
            problem,
            runs: vec![Vec::new(); problem.tasks()],
            sent: BTreeMap::new(),
            received: BTreeMap::new(),
        }
    }

    /// When all that an activity needs is at its machine, and the parent that is last.
    fn ready(&self, index: usize, activity: &Activity) -> (f64, usize) {
        let (problem, task, here) = (self.problem, activity.task, activity.machine);
        let made_here = |parent: usize| {
            self.runs[parent]
                .iter()
                .filter(|run| run.0 == here)
                .map(|run| run.1)
                .fold(f64::INFINITY, f64::min)
        };
        let arrival = |&(parent, size): &(usize, f64)| {
            let sent = match problem.overheads {
                Some(_) => self
                    .received
                    .get(&(parent, task, here))
                    .copied()
                    .unwrap_or(f64::INFINITY),
                None => self.runs[parent]
                    .iter()
                    .map(|&(from, end)| end + problem.wire_s(from, here, size))
                    .fold(f64::INFINITY, f64::min),
            };
            (sent.min(made_here(parent)), parent)
        };
        match activity.kind {
            Kind::Run => problem.parents[task]
                .iter()
                .map(arrival)
                .max_by(|a, b| a.0.total_cmp(&b.0))
                .unwrap_or((0.0, task)),
            Kind::Send { parent } => (made_here(parent), parent),
            Kind::Receive { parent } => {
                let edge = problem.parents[task]
                    .binary_search_by_key(&parent, |edge| edge.0)
                    .ok();
                let sent = edge.zip(self.sent.get(&index.wrapping_sub(1)));
                (
                    sent.map_or(f64::INFINITY, |(edge, &(from, end))| {
                        end + problem.wire_s(from, here, problem.parents[task][edge].1)
                    }),
                    parent,
                )
            }
        }
    }

    fn add(&mut self, index: usize, activity: &Activity, end: f64) {
        match activity.kind {
            Kind::Run => self.runs[activity.task].push((activity.machine, end)),
            Kind::Send { .. } => _ = self.sent.insert(index, (activity.machine, end)),
            Kind::Receive { parent } => {
                _ = self
                    .received
                    .entry((parent, activity.task, activity.machine))
                    .or_insert(end)
            }
        }
    }
}

/// Every task runs, for its whole time, after its inputs have arrived; and a machine does one thing
/// at a time.
pub fn check(problem: &Problem, plan: &Plan) -> Result<(), Error> {
    let fault = |what: String| Err(Error::Policy(format!("the plan fails its check: {what}")));
    let is_before = |one: f64, other: f64| one + 1e-9 * one.max(1.0) < other;
    let (mut past, overheads) = (Past::new(problem), problem.overheads.unwrap_or_default());
    for (index, activity) in plan.activities.iter().enumerate() {
        let (name, (ready, parent)) = (problem.name(activity.task), past.ready(index, activity));
        let length = match activity.kind {
            Kind::Run => problem.costs_s(activity.task)[activity.machine],
            Kind::Send { .. } => overheads.send_s,
            Kind::Receive { .. } => overheads.receive_s,
        };
        if is_before(activity.start, ready) {
            return fault(format!(
                "`{name}` starts at {} s, before the data of `{}` is there",
                activity.start,
                problem.name(parent)
            ));
        }
        if is_before(activity.end, activity.start + length) {
            return fault(format!("`{name}` gets less than its {length} s"));
        }
        past.add(index, activity, activity.end);
    }
    if let Some(task) = past.runs.iter().position(Vec::is_empty) {
        return fault(format!("`{}` never runs", problem.name(task)));
    }
    let mut free = vec![(0.0, 0); problem.machines];
    for (_, activity) in by_time(plan) {
        let (end, task) =
            std::mem::replace(&mut free[activity.machine], (activity.end, activity.task));
        if is_before(activity.start, end) {
            return fault(format!(
                "`{}` and `{}` overlap on machine {}",
                problem.name(task),
                problem.name(activity.task),
                activity.machine
            ));
        }
    }
    Ok(())
}

/// Runs a plan many times. Each machine keeps its order, and each task's time is multiplied by a
/// log-normal factor with a mean of 1 and a standard deviation of `noise`.
pub fn robustness(
    problem: &Problem,
    plan: &Plan,
    noise: f64,
    runs: usize,
    seed: u64,
) -> Result<Robustness, Error> {
    let factor = LogNormal::from_mean_cv(1.0, noise)
        .ok()
        .filter(|_| noise <= 100.0);
    let factor = factor
        .ok_or_else(|| Error::Input("the noise is a number from 0 to 100, such as 0.2".into()))?;
    let (activities, mut random) = (by_time(plan), random(seed));
    let once = |_| {
        let factors = Vec::from_iter((0..problem.tasks()).map(|_| random.sample::<f64, _>(factor)));
        let (mut past, mut free) = (Past::new(problem), vec![0.0f64; problem.machines]);
        for &(index, activity) in &activities {
            let length = (activity.end - activity.start)
                * if activity.kind == Kind::Run {
                    factors[activity.task]
                } else {
                    1.0
                };
            free[activity.machine] =
                free[activity.machine].max(past.ready(index, activity).0) + length;
            past.add(index, activity, free[activity.machine]);
        }
        free.into_iter().fold(0.0, f64::max)
    };
    let mut makespans_s = Vec::from_iter((0..runs).map(once));
    let (mean_makespan_s, p95_makespan_s) = (
        mean(makespans_s.iter().copied()),
        percentile(&mut makespans_s, 0.95),
    );
    Ok(Robustness {
        noise,
        runs,
        mean_makespan_s,
        p95_makespan_s,
        makespans_s,
    })
}

/// The activities in the order of time, each with its index in the plan.
fn by_time(plan: &Plan) -> Vec<(usize, &Activity)> {
    let mut activities = Vec::from_iter(plan.activities.iter().enumerate());
    activities.sort_by(|(_, a), (_, b)| a.start.total_cmp(&b.start).then(a.end.total_cmp(&b.end)));
    activities
}
