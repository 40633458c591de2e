//! What a placement strategy sees, and what it answers.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Error;
use crate::batch::interface::Site;
use crate::program::Program;

/// Sends each grid job to a site, once and for all.
pub trait Placement {
    /// `sites` are in the scenario's order. The job must fit the chosen one.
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

impl Choice {
    pub fn new(site: usize, promise: bool) -> Self {
        Self { site, promise }
    }
}

impl Placement for Program {
    fn place(&mut self, job: &GridJob, sites: &[Site<'_>]) -> Result<Choice, Error> {
        let sites = sites.iter().map(|site| {
            json!({"cpus": site.cpus, "free": site.free, "fits": site.fits, "waiting": site.waiting, "running": Vec::from_iter(site.running())})
        });
        self.ask(&json!({"job": job, "sites": Vec::from_iter(sites)}))
    }
}

impl<P: Placement + ?Sized> Placement for &mut P {
    fn place(&mut self, job: &GridJob, sites: &[Site<'_>]) -> Result<Choice, Error> {
        (**self).place(job, sites)
    }
}
