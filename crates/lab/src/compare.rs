//! Policies against each other, over workloads and seeds, on all cores.

use std::collections::BTreeMap;
use std::time::Duration;

use rayon::prelude::*;
use serde::Serialize;

use crate::batch::{self, Estimate};
use crate::dag::{self, Tuning, problem::Problem};
use crate::grid::{self, Scenario};
use crate::workload::Workload;
use crate::{Error, mean, percentile};

/// One workload. With no seed it is as it was given; a seed makes another that is like it.
pub trait Subject: Sync {
    /// The first is the one by which rivals win.
    fn metrics(&self) -> &'static [Metric];
    fn run(&self, rival: &Rival, seed: Option<u64>) -> Result<Vec<f64>, Error>;

    /// The values of what really happened, if that is known.
    fn recorded(&self) -> Option<Vec<f64>> {
        None
    }

    /// How many jobs a rival's site is too small for.
    fn too_large(&self, _: &Rival) -> u64 {
        0
    }
}

/// One thing that is measured.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(into = "&str")]
pub struct Metric {
    /// Its name for programs, and for people.
    pub name: &'static str,
    pub words: &'static str,
    more_is_better: bool,
}

/// A policy, a strategy or an algorithm, perhaps on a site of another size.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Rival {
    pub policy: String,
    pub cpus: Option<u32>,
}

/// A seed draws its weeks anew. A policy is `NAME` or `NAME+ESTIMATE`.
pub struct Trace {
    /// The trace on a site of each of the rivals' sizes.
    pub by_size: BTreeMap<Option<u32>, Workload>,
    pub patience: Duration,
}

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

/// One metric of one rival on one workload.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Row {
    pub workload: String,
    #[serde(flatten)]
    pub rival: Rival,
    pub metric: Metric,
    /// The value on the workload as it was given.
    pub value: f64,
    /// Over the seeds, with the interval that holds 95% of them.
    pub mean: f64,
    pub low: f64,
    pub high: f64,
    /// The share of the seeds on which it is better than the first rival.
    pub beats_first: Option<f64>,
    /// What really happened, if that is known.
    pub recorded: Option<f64>,
    /// How many jobs were left out, as too large for the rival's site.
    pub too_large: u64,
}

impl Metric {
    const fn less(name: &'static str, words: &'static str) -> Self {
        Self {
            name,
            words,
            more_is_better: false,
        }
    }

    const fn more(name: &'static str, words: &'static str) -> Self {
        Self {
            name,
            words,
            more_is_better: true,
        }
    }
}

impl From<Metric> for &str {
    fn from(metric: Metric) -> Self {
        metric.name
    }
}

/// Every rival gets the same seeds. `progress` is called after each run.
pub fn compare(
    subjects: &[(String, Box<dyn Subject>)],
    rivals: &[Rival],
    seeds: &[u64],
    progress: impl Fn() + Sync,
) -> Result<Vec<Row>, Error> {
    let draws = Vec::from_iter([None].into_iter().chain(seeds.iter().copied().map(Some)));
    let cells = subjects
        .iter()
        .flat_map(|(_, subject)| rivals.iter().map(move |rival| (subject, rival)));
    let runs = Vec::from_iter(cells.flat_map(|cell| draws.iter().map(move |seed| (cell, *seed))));
    let results = runs
        .par_iter()
        .with_max_len(1)
        .map(|((subject, rival), seed)| subject.run(rival, *seed).inspect(|_| progress()));
    let results: Vec<Vec<f64>> = results.collect::<Result<_, _>>()?;

    let mut rows = Vec::new();
    for ((workload, subject), results) in subjects
        .iter()
        .zip(results.chunks(draws.len() * rivals.len()))
    {
        let recorded = subject.recorded();
        for (position, &metric) in subject.metrics().iter().enumerate() {
            let values = Vec::from_iter(results.iter().map(|result| result[position]));
            for (index, (rival, own)) in rivals.iter().zip(values.chunks(draws.len())).enumerate() {
                let wins = own
                    .iter()
                    .zip(&values)
                    .skip(1)
                    .map(|(own, first)| own != first && (own > first) == metric.more_is_better);
                let mut drawn = own[1..].to_vec();
                rows.push(Row {
                    workload: workload.clone(),
                    rival: rival.clone(),
                    metric,
                    value: own[0],
                    mean: mean(drawn.iter().copied()),
                    low: percentile(&mut drawn, 0.025),
                    high: percentile(&mut drawn, 0.975),
                    beats_first: (index > 0)
                        .then(|| mean(wins.map(|wins| f64::from(u8::from(wins))))),
                    recorded: recorded.as_ref().map(|values| values[position]),
                    too_large: subject.too_large(rival),
                });
            }
        }
    }
    Ok(rows)
}

impl Subject for Trace {
    fn metrics(&self) -> &'static [Metric] {
        const {
            &[
                Metric::less("mean_bounded_slowdown", "Mean bounded slowdown"),
                Metric::less("mean_wait_s", "Mean wait"),
                Metric::less("max_wait_s", "Longest wait"),
            ]
        }
    }

    fn run(&self, Rival { policy, cpus }: &Rival, seed: Option<u64>) -> Result<Vec<f64>, Error> {
        let drawn = seed.map(|seed| self.by_size[cpus].resampled(seed));
        let workload = drawn.as_ref().unwrap_or(&self.by_size[cpus]);
        if batch::is_recorded(policy) {
            let (workload, starts) = workload.clone().as_recorded()?;
            return Ok(values_of(batch::Figures::of(&workload, &starts)));
        }

        let (policy, estimate) = match policy.rsplit_once('+') {
            Some((name, estimate))
                if !policy.starts_with("exec:") || estimate.parse::<Estimate>().is_ok() =>
            {
                (name, estimate.parse()?)
            }
            _ => (policy.as_str(), Estimate::Request),
        };
        let starts = batch::replay(workload, batch::policy(policy, self.patience)?, estimate)?;
        Ok(values_of(batch::Figures::of(workload, &starts)))
    }

    fn recorded(&self) -> Option<Vec<f64>> {
        let (_, largest) = self.by_size.last_key_value()?;
        batch::Figures::recorded(largest).map(values_of)
    }

    fn too_large(&self, rival: &Rival) -> u64 {
        self.by_size[&rival.cpus].too_large
    }
}

fn values_of(figures: batch::Figures) -> Vec<f64> {
    vec![
        figures.mean_bounded_slowdown,
        figures.mean_wait_s,
        figures.max_wait_s,
    ]
}

impl Subject for Grid {
    fn metrics(&self) -> &'static [Metric] {
        const {
            &[
                Metric::more("in_time", "Grid jobs in time"),
                Metric::less("mean_wait_s", "Mean wait of grid jobs"),
                Metric::less("own_mean_wait_s", "Mean wait of the sites' own jobs"),
                Metric::more("promised", "Grid jobs promised"),
            ]
        }
    }

    fn run(&self, rival: &Rival, seed: Option<u64>) -> Result<Vec<f64>, Error> {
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
            &grid::run(&stage, &mut *grid::strategy(&rival.policy, &stage)?)?,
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
    fn metrics(&self) -> &'static [Metric] {
        const { &[Metric::less("makespan_s", "Makespan")] }
    }

    fn run(&self, rival: &Rival, seed: Option<u64>) -> Result<Vec<f64>, Error> {
        let plan = dag::plan(
            &self.problem,
            &rival.policy,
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
