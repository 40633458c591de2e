//! What a placement strategy sees, and what it answers; and the plain strategies.

use rand::RngExt;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::batch::interface::Site;
use crate::program::Program;
use crate::{Error, Random};

/// Sends each grid job to a site, once and for all.
pub trait Placement {
    /// `sites` are in the scenario's order. The chosen one must have at least the job's CPUs.
    fn place(&mut self, job: &GridJob, sites: &[Site<'_>]) -> Result<Choice, Error>;
}

/// A job that may run at any site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GridJob {
    pub id: u32,
    /// The site from whose trace it comes.
    pub home: usize,
    pub user: u32,
    pub cpus: u32,
    pub limit_s: u32,
    pub submit_s: i64,
    pub deadline_s: i64,
}

/// Where a job goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Choice {
    pub site: usize,
    /// Whether its deadline is promised.
    #[serde(default)]
    pub promise: bool,
}

pub struct Home;
pub struct AtRandom(pub Random);
/// The fewest requested CPU-seconds outstanding for each CPU.
pub struct LeastLoaded;

impl Choice {
    pub fn new(site: usize, promise: bool) -> Self {
        Self { site, promise }
    }
}

fn large_enough(job: &GridJob, sites: &[Site<'_>]) -> Vec<usize> {
    (0..sites.len())
        .filter(|&place| sites[place].cpus >= job.cpus)
        .collect()
}

impl Placement for Home {
    fn place(&mut self, job: &GridJob, _: &[Site<'_>]) -> Result<Choice, Error> {
        Ok(Choice::new(job.home, false))
    }
}

impl Placement for AtRandom {
    fn place(&mut self, job: &GridJob, sites: &[Site<'_>]) -> Result<Choice, Error> {
        let places = large_enough(job, sites);
        Ok(Choice::new(
            places[self.0.random_range(0..places.len() as u32) as usize],
            false,
        ))
    }
}

impl Placement for LeastLoaded {
    fn place(&mut self, job: &GridJob, sites: &[Site<'_>]) -> Result<Choice, Error> {
        let load = |site: &Site<'_>| {
            let waiting = site
                .waiting
                .iter()
                .map(|job| f64::from(job.cpus) * f64::from(job.limit_s));
            let running = site
                .running()
                .map(|job| f64::from(job.cpus) * (job.expected_end_s - site.now_s) as f64);
            waiting.chain(running).fold(0.0, |sum, part| sum + part) / f64::from(site.cpus)
        };
        let loads = large_enough(job, sites)
            .into_iter()
            .map(|place| (place, load(&sites[place])));
        Ok(Choice::new(
            loads
                .min_by(|a, b| a.1.total_cmp(&b.1))
                .map_or(job.home, |(place, _)| place),
            false,
        ))
    }
}

impl Placement for Program {
    fn place(&mut self, job: &GridJob, sites: &[Site<'_>]) -> Result<Choice, Error> {
        let sites = sites.iter().map(|site| {
            json!({"cpus": site.cpus, "free": site.free, "waiting": site.waiting, "running": Vec::from_iter(site.running())})
        });
        self.ask(&json!({"job": job, "sites": Vec::from_iter(sites)}))
    }
}

impl<P: Placement + ?Sized> Placement for &mut P {
    fn place(&mut self, job: &GridJob, sites: &[Site<'_>]) -> Result<Choice, Error> {
        (**self).place(job, sites)
    }
}
