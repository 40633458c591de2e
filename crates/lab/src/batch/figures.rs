//! The measures of a site's schedule, whether it was replayed or recorded.

use serde::Serialize;

use crate::site::{Model, NodeKind};
use crate::workload::{Work, Workload};
use crate::{Error, mean, percentile};

/// Shorter run times count as this long in a slowdown.
const THRESHOLD_S: f64 = 10.0;

/// How a replay went, beside what really happened.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    #[serde(flatten)]
    pub figures: Figures,
    /// Bad rows, and jobs that cannot be replayed.
    pub skipped: u64,
    /// How many of those are too large for the site.
    pub too_large: u64,
    pub site_model: Model,
    /// Empty for a count of CPUs.
    pub nodes: Vec<NodeKind>,
    /// The figures of those jobs whose waits the trace tells, if it tells any.
    pub recorded: Option<Figures>,
}

/// How a schedule served its jobs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Figures {
    pub jobs: usize,
    pub cpus: u32,
    pub mean_wait_s: f64,
    pub p95_wait_s: f64,
    pub max_wait_s: f64,
    pub mean_bounded_slowdown: f64,
    /// The share of the CPUs in use, from the first submit to the last end.
    pub utilisation: f64,
    pub makespan_s: i64,
}

impl Report {
    pub fn of(workload: &Workload, starts: &[i64]) -> Self {
        let layout = workload.site.layout.as_ref();
        Self {
            figures: Figures::of(workload, starts),
            skipped: workload.skipped,
            too_large: workload.too_large,
            site_model: layout.map_or(Model::Cpus, |_| Model::Nodes),
            nodes: workload.site.kinds(),
            recorded: Figures::recorded(workload),
        }
    }
}

impl Figures {
    pub fn of(workload: &Workload, starts: &[i64]) -> Self {
        Self::of_runs(
            workload.site.cpus,
            workload.jobs.iter().zip(starts.iter().copied()),
        )
    }

    /// What really happened to the jobs whose waits are known, if any are.
    pub fn recorded(workload: &Workload) -> Option<Self> {
        let runs = workload
            .jobs
            .iter()
            .filter_map(|job| Some((job, job.recorded_start_s()?)));
        let figures = Self::of_runs(workload.real_cpus.unwrap_or(workload.site.cpus), runs);
        (figures.jobs > 0).then_some(figures)
    }

    /// `runs` has each job with its start, in the order of submit time.
    fn of_runs<'a>(cpus: u32, runs: impl Iterator<Item = (&'a Work, i64)>) -> Self {
        let (mut waits, mut slowdowns, mut work) = (Vec::new(), 0.0, 0.0);
        let (mut first_submit_s, mut makespan_s) = (None, 0);
        for (job, start_s) in runs {
            let wait_s = (start_s - job.submit_s) as f64;
            waits.push(wait_s);
            slowdowns += bounded_slowdown(wait_s, job.runtime_s.into());
            work += f64::from(job.cpus) * f64::from(job.runtime_s);
            let end_s = start_s + i64::from(job.runtime_s);
            makespan_s = makespan_s.max(end_s - *first_submit_s.get_or_insert(job.submit_s));
        }
        Self {
            jobs: waits.len(),
            cpus,
            mean_wait_s: mean(waits.iter().copied()),
            max_wait_s: waits.iter().copied().fold(0.0, f64::max),
            mean_bounded_slowdown: slowdowns / waits.len().max(1) as f64,
            p95_wait_s: percentile(&mut waits, 0.95),
            utilisation: work / f64::from(cpus) / makespan_s.max(1) as f64,
            makespan_s,
        }
    }
}

impl Workload {
    /// The jobs whose waits are known, and when each really started. The others count as skipped.
    pub fn as_recorded(mut self) -> Result<(Self, Vec<i64>), Error> {
        let unknown = self
            .jobs
            .extract_if(.., |job| job.waited_s.is_none())
            .count();
        if self.jobs.is_empty() {
            return Err(Error::Input(format!(
                "{} records no waits or starts, so it does not tell what really happened; replay it under a policy, such as `easy`",
                self.name
            )));
        }
        self.skipped += unknown as u64;
        self.site.cpus = self.real_cpus.unwrap_or(self.site.cpus);
        let starts = self
            .jobs
            .iter()
            .filter_map(Work::recorded_start_s)
            .collect();
        Ok((self, starts))
    }
}

pub fn bounded_slowdown(wait_s: f64, runtime_s: f64) -> f64 {
    ((wait_s + runtime_s) / runtime_s.max(THRESHOLD_S)).max(1.0)
}
