//! A site gains and loses environments. A job's setup counts against the site's longest limit, so
//! that changes which jobs it can run.

use std::collections::BTreeSet;

use crate::dispatch::queues;
use crate::lifecycle::{Grid, closing, stranded};
use crate::model::order::Ending;
use crate::model::setup::EnvironmentId;
use crate::sites::environments::MOST_ENVIRONMENTS;
use crate::{AttemptId, Instant, SiteName};

/// Takes the list of all environments that a site has.
pub(crate) fn take_list(grid: &mut Grid, name: &SiteName, all: Vec<EnvironmentId>, now: Instant) {
    let listed = BTreeSet::from_iter(all.into_iter().take(MOST_ENVIRONMENTS));
    if grid
        .sites
        .get(name)
        .is_some_and(|site| *site.environments() != listed)
    {
        replace(grid, name, listed, now);
    }
}

/// Adds one that has been built since that list, and that other attempts may be waiting for.
pub(crate) fn add(grid: &mut Grid, name: &SiteName, built: EnvironmentId, now: Instant) {
    if let Some(site) = grid
        .sites
        .get(name)
        .filter(|site| !site.environments().contains(&built))
    {
        let all = site.environments().iter().cloned().chain([built]).collect();
        take_list(grid, name, all, now);
    }
}

/// Ends an attempt that was put off, since its site may have removed the environment.
pub(super) fn put_off(grid: &mut Grid, id: AttemptId, ending: Ending, now: Instant) {
    let (name, job) = (grid.work[id].site.clone(), &grid.work[grid.work[id].job]);
    if let Some(setup) = job.request.setup {
        let mut left = grid.sites[&name].environments().clone();
        left.remove(&setup.environment_of(&job.user));
        take_list(grid, &name, Vec::from_iter(left), now);
    }
    closing::close(grid, id, ending, now);
}

fn replace(grid: &mut Grid, name: &SiteName, all: BTreeSet<EnvironmentId>, now: Instant) {
    let Grid { sites, work, .. } = grid;
    let concerned = Vec::from_iter(work.jobs().filter(|job| job.request.setup.is_some()));
    let could_run = concerned
        .iter()
        .filter(|job| sites[name].job_access(job).is_some());
    let could_run = could_run.map(|job| job.id).collect();

    sites.set_environments(name, all);
    queues::requeue_at(sites, concerned, name);
    stranded::fail_among(grid, could_run, &stranded::no_time_to_build_at(name), now);
}
