//! One site that replays a workload under a batch policy.

pub mod check;
pub(crate) mod cluster;
mod conservative;
mod easy;
pub(crate) mod estimate;
mod figures;
pub(crate) mod interface;
mod lane;
pub(crate) mod nodes;
mod own;
mod rule;
pub(crate) mod scheduler;

use std::time::Duration;

pub use estimate::Estimate;
pub use figures::{Figures, Report, bounded_slowdown};
pub use rule::{POLICIES, Rule};

use crate::program::Program;
use crate::site::{Model, SiteModel};
use crate::workload::Workload;
use crate::{Error, named};
use cluster::Cluster;
use interface::BatchPolicy;
use rule::Backfill;
use scheduler::Scheduler;

/// What stands in place of a policy for what really happened.
pub const RECORDED: &str = "recorded";

/// What decides which jobs start.
pub enum Policy<'p> {
    BuiltIn(Rule),
    Own(Box<dyn BatchPolicy + 'p>),
}

/// One of [`POLICIES`], or `exec:COMMAND`.
pub fn policy(name: &str, patience: Duration) -> Result<Policy<'static>, Error> {
    match Program::named(name, patience)? {
        Some(program) => Ok(Policy::Own(Box::new(program))),
        None => named("policy", name, &POLICIES).map(Policy::BuiltIn),
    }
}

pub fn is_recorded(policy: &str) -> bool {
    policy.trim().eq_ignore_ascii_case(RECORDED)
}

/// The policy of a site that names none. On nodes it is Slurm's own, with no priorities.
pub fn usual_policy(model: Model) -> &'static str {
    match model {
        Model::Cpus => "easy",
        Model::Nodes => "conservative",
    }
}

impl<'p> Policy<'p> {
    fn scheduler(self, site: &SiteModel) -> Result<Box<dyn Scheduler + 'p>, Error> {
        Ok(match (self, &site.layout) {
            (Self::BuiltIn(rule), Some(layout)) => Box::new(nodes::NodeScheduler::new(
                rule,
                layout.clone(),
                site.backfilling,
            )),
            (Self::BuiltIn(rule), None) if rule.backfill == Backfill::Conservative => {
                Box::new(conservative::Conservative::new(site.backfilling.depth))
            }
            (Self::BuiltIn(rule), None) => Box::new(easy::Easy::new(rule)),
            (Self::Own(policy), None) => Box::new(own::Own::new(policy)),
            (Self::Own(_), Some(_)) => {
                return Err(Error::Input(
                    "a policy of your own sees only a count of CPUs, so it needs `--site-model cpus`".into(),
                ));
            }
        })
    }
}

/// Each job's start, once the schedule has passed the checker.
pub fn replay(
    workload: &Workload,
    policy: Policy<'_>,
    estimate: Estimate,
) -> Result<Vec<i64>, Error> {
    let jobs = &workload.jobs;
    let mut cluster = Cluster::new(&workload.site, policy, estimate)?;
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
    cluster.check_drained()?;
    check::capacity(workload.site.cpus, runs(workload, &starts))?;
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
