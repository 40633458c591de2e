//! Policies against each other, over workloads and seeds, on all cores.

use rayon::prelude::*;
use serde::Serialize;

use crate::batch::{self, Estimate};
use crate::dag::{self, Tuning, problem::Problem};
use crate::grid::{self, Scenario};
use crate::workload::Workload;
use crate::{Error, mean, percentile};

/// One workload. With no seed it is as it was given; a seed makes another that is like it.
pub trait Subject: Sync {
    /// The first is the one by which policies win. Each has a name, and whether more of it is
    /// better.
    fn metrics(&self) -> &'static [(&'static str, bool)];
    fn run(&self, policy: &str, seed: Option<u64>) -> Result<Vec<f64>, Error>;
}

/// A seed draws its weeks anew. A policy is `NAME` or `NAME+ESTIMATE`.
pub struct Trace(pub Workload, pub std::time::Duration);

/// A seed draws the weeks of its traces anew, and its outages and synthetic jobs.
pub struct Grid {
    pub scenario: Scenario,
    pub traces: Vec<Option<Workload>>,
    pub seed: u64,
}

/// A seed is the algorithm's, and that of one run of its plan with noise.
pub struct TaskGraph {
    pub problem: Problem,
    pub tuning: Tuning,
    pub noise: f64,
}

/// One metric of one policy on one workload.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub workload: String,
    pub policy: String,
    pub metric: &'static str,
    /// The value on the workload as it was given.
    pub value: f64,
    /// Over the seeds, with the interval that holds 95% of them.
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    /// The share of the seeds on which it is better than the first policy.
    pub beats_first: Option<f64>,
}

/// Every policy gets the same seeds. `progress` is called after each run.
pub fn compare(
    subjects: &[(String, Box<dyn Subject>)],
    policies: &[String],
    seeds: &[u64],
    progress: impl Fn() + Sync,
) -> Result<Vec<Row>, Error> {
    let draws = Vec::from_iter([None].into_iter().chain(seeds.iter().copied().map(Some)));
    let cells = subjects
        .iter()
        .flat_map(|(_, subject)| policies.iter().map(move |policy| (subject, policy)));
    let runs = Vec::from_iter(cells.flat_map(|cell| draws.iter().map(move |seed| (cell, *seed))));
    let results = runs
        .par_iter()
        .with_max_len(1)
        .map(|((subject, policy), seed)| subject.run(policy, *seed).inspect(|_| progress()));
    let results: Vec<Vec<f64>> = results.collect::<Result<_, _>>()?;

    let mut rows = Vec::new();
    for ((workload, subject), results) in subjects
        .iter()
        .zip(results.chunks(draws.len() * policies.len()))
    {
        for (position, &(metric, more_is_better)) in subject.metrics().iter().enumerate() {
            let values = Vec::from_iter(results.iter().map(|result| result[position]));
            for (index, (policy, own)) in
                policies.iter().zip(values.chunks(draws.len())).enumerate()
            {
                let wins = own
                    .iter()
                    .zip(&values)
                    .skip(1)
                    .map(|(own, first)| own != first && (own > first) == more_is_better);
                let mut drawn = own[1..].to_vec();
                rows.push(Row {
                    workload: workload.clone(),
                    policy: policy.clone(),
                    metric,
                    value: own[0],
                    mean: mean(drawn.iter().copied()),
                    low: percentile(&mut drawn, 0.025),
                    high: percentile(&mut drawn, 0.975),
                    beats_first: (index > 0)
                        .then(|| mean(wins.map(|wins| f64::from(u8::from(wins))))),
                });
            }
        }
    }
    Ok(rows)
}

impl Subject for Trace {
    fn metrics(&self) -> &'static [(&'static str, bool)] {
        &[
            ("mean_bounded_slowdown", false),
            ("mean_wait_s", false),
            ("max_wait_s", false),
        ]
    }

    fn run(&self, policy: &str, seed: Option<u64>) -> Result<Vec<f64>, Error> {
        let with_estimate = policy
            .rsplit_once('+')
            .and_then(|(policy, estimate)| Some((policy, estimate.parse().ok()?)));
        let (policy, estimate) = with_estimate.unwrap_or((policy, Estimate::Request));
        let drawn = seed.map(|seed| self.0.resampled(seed));
        let workload = drawn.as_ref().unwrap_or(&self.0);
        let figures = batch::Figures::of(
            workload,
            &batch::replay(workload, batch::policy(policy, self.1)?, estimate)?,
        );
        Ok(vec![
            figures.mean_bounded_slowdown,
            figures.mean_wait_s,
            figures.max_wait_s,
        ])
    }
}

impl Subject for Grid {
    fn metrics(&self) -> &'static [(&'static str, bool)] {
        &[
            ("in_time", true),
            ("mean_wait_s", false),
            ("own_mean_wait_s", false),
            ("promised", true),
        ]
    }

    fn run(&self, strategy: &str, seed: Option<u64>) -> Result<Vec<f64>, Error> {
        let drawn = seed.map(|seed| {
            let each = (0u64..).zip(&self.traces);
            Vec::from_iter(
                each.map(|(site, trace)| Some(trace.as_ref()?.resampled(seed ^ (site << 48)))),
            )
        });
        let stage = self.scenario.stage_with(
            drawn.as_ref().unwrap_or(&self.traces),
            seed.unwrap_or(self.seed),
        )?;
        let figures = grid::Figures::of(
            &stage,
            &grid::run(&stage, &mut *grid::strategy(strategy, &stage)?)?,
        );
        Ok(vec![
            figures.in_time,
            figures.mean_wait_s,
            figures.own_mean_wait_s,
            figures.promised,
        ])
    }
}

impl Subject for TaskGraph {
    fn metrics(&self) -> &'static [(&'static str, bool)] {
        &[("makespan_s", false)]
    }

    fn run(&self, algorithm: &str, seed: Option<u64>) -> Result<Vec<f64>, Error> {
        let plan = dag::plan(
            &self.problem,
            algorithm,
            &Tuning {
                seed: seed.unwrap_or(self.tuning.seed),
                ..self.tuning.clone()
            },
        )?;
        Ok(vec![match seed {
            Some(seed) => {
                dag::check::robustness(&self.problem, &plan, self.noise, 1, seed)?.mean_makespan_s
            }
            None => plan.makespan_s(),
        }])
    }
}
