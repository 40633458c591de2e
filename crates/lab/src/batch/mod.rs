//! One site that replays a workload under a batch policy.

mod backfill;
pub mod check;
pub(crate) mod cluster;
mod conservative;
pub(crate) mod estimate;
pub(crate) mod interface;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

pub use estimate::Estimate;

use crate::program::Program;
use crate::workload::Workload;
use crate::{Error, mean, named, percentile};
use backfill::{Easy, Fcfs, Order, Ordered};
use cluster::Cluster;
use interface::{BatchPolicy, Decision, Site};

/// Shorter run times count as this long in a slowdown.
const THRESHOLD_S: f64 = 10.0;

type Make = fn() -> Box<dyn BatchPolicy>;

pub const POLICIES: [(&str, Make); 7] = [
    ("fcfs", || Box::new(Fcfs)),
    ("easy", || Box::<Easy>::default()),
    ("conservative", || {
        Box::<conservative::Conservative>::default()
    }),
    ("sjf", || Box::new(Ordered::strict(Order::Shortest))),
    ("easy-sjbf", || Box::new(Easy::shortest_first())),
    ("easy-lxf", || Box::new(Ordered::easy(Order::MostSlowed))),
    ("fairshare", || {
        Box::new(Ordered::easy(Order::LeastUsage(BTreeMap::new())))
    }),
];

/// How a replay went.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Figures {
    pub jobs: usize,
    pub skipped: u64,
    pub cpus: u32,
    pub mean_wait_s: f64,
    pub p95_wait_s: f64,
    pub max_wait_s: f64,
    pub mean_bounded_slowdown: f64,
    /// The share of the CPUs in use, from the first submit to the last end.
    pub utilisation: f64,
    pub makespan_s: i64,
}

/// One of [`POLICIES`], or `exec:COMMAND`.
pub fn policy(name: &str, patience: Duration) -> Result<Box<dyn BatchPolicy>, Error> {
    match Program::named(name, patience)? {
        Some(program) => Ok(Box::new(program)),
        None => Ok(named("policy", name, &POLICIES)?()),
    }
}

/// Each job's start, once the schedule has passed the checker.
pub fn replay(
    workload: &Workload,
    policy: Box<dyn BatchPolicy + '_>,
    estimate: Estimate,
) -> Result<Vec<i64>, Error> {
    let jobs = &workload.jobs;
    let mut cluster = Cluster::new(workload.cpus, policy, estimate);
    let (mut starts, mut next) = (vec![0; jobs.len()], 0);
    while let Some(now_s) = jobs
        .get(next)
        .map(|job| job.submit_s)
        .into_iter()
        .chain(cluster.next_event())
        .min()
    {
        while cluster.end_one(now_s).is_some() {}
        while let Some(job) = jobs.get(next).filter(|job| job.submit_s == now_s) {
            cluster.submit(next as u32, job, now_s);
            next += 1;
        }
        cluster.pass(now_s, |job| {
            starts[job.id as usize] = now_s;
            jobs[job.id as usize].runtime_s
        })?;
    }
    check_drained(&cluster)?;
    check::capacity(workload.cpus, runs(workload, &starts))?;
    Ok(starts)
}

pub fn runs<'a>(
    workload: &'a Workload,
    starts: &'a [i64],
) -> impl Iterator<Item = check::Run> + Clone + 'a {
    workload
        .jobs
        .iter()
        .zip(starts)
        .map(|(job, &start_s)| check::Run {
            submit_s: job.submit_s,
            start_s,
            end_s: start_s + i64::from(job.runtime_s),
            cpus: job.cpus,
        })
}

pub(crate) fn check_drained(cluster: &Cluster<'_>) -> Result<(), Error> {
    match cluster.waiting() {
        [] => Ok(()),
        [first, others @ ..] => Err(Error::Policy(format!(
            "the policy stalled: it left job {} and {} more waiting at an idle site, with nothing more to come",
            first.id,
            others.len()
        ))),
    }
}

pub fn bounded_slowdown(wait_s: f64, runtime_s: f64) -> f64 {
    ((wait_s + runtime_s) / runtime_s.max(THRESHOLD_S)).max(1.0)
}

impl Figures {
    pub fn of(workload: &Workload, starts: &[i64]) -> Self {
        let runs = || workload.jobs.iter().zip(starts);
        let mut waits = Vec::from_iter(runs().map(|(job, start)| (start - job.submit_s) as f64));
        let last_end = runs()
            .map(|(job, start)| start + i64::from(job.runtime_s))
            .max()
            .unwrap_or(0);
        let makespan_s = last_end - workload.jobs.first().map_or(0, |job| job.submit_s);
        let work: f64 = workload
            .jobs
            .iter()
            .map(|job| f64::from(job.cpus) * f64::from(job.runtime_s))
            .sum();
        let slowdowns = workload
            .jobs
            .iter()
            .zip(&waits)
            .map(|(job, wait)| bounded_slowdown(*wait, job.runtime_s.into()));
        Self {
            jobs: starts.len(),
            skipped: workload.skipped,
            cpus: workload.cpus,
            mean_wait_s: mean(waits.iter().copied()),
            max_wait_s: waits.iter().copied().fold(0.0, f64::max),
            mean_bounded_slowdown: mean(slowdowns),
            p95_wait_s: percentile(&mut waits, 0.95),
            utilisation: work / f64::from(workload.cpus) / makespan_s.max(1) as f64,
            makespan_s,
        }
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Answer {
    start: Vec<u32>,
    wake_at_s: Option<i64>,
}

impl BatchPolicy for Program {
    fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error> {
        let Site {
            now_s,
            cpus,
            free,
            submitted,
            ended,
            extended,
            withdrawn,
            ..
        } = *site;
        let Answer { start, wake_at_s } = self.ask(&json!({
            "now_s": now_s, "cpus": cpus, "free": free,
            "submitted": submitted, "ended": ended, "extended": extended, "withdrawn": withdrawn,
        }))?;
        for id in start {
            let index = site.waiting.iter().position(|job| job.id == id);
            decision.start(index.ok_or_else(|| {
                self.fault(&format!(
                    "started job {id} at {now_s} s, which does not wait"
                ))
            })?);
        }
        decision.wake_at_s = wake_at_s;
        Ok(())
    }
}
