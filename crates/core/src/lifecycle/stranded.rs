//! Jobs whose last site can no longer run them.

use crate::dispatch::queues;
use crate::lifecycle::{Grid, settlement};
use crate::sites::Sites;
use crate::work::Work;
use crate::work::job::{Job, JobState};
use crate::{Instant, JobId, SiteName};

/// Fails the waiting tasks of those jobs that have no site left.
pub(super) fn fail_among(grid: &mut Grid, jobs: Vec<JobId>, why: &str, now: Instant) {
    for id in jobs {
        let is_stranded =
            |job: &Job| !job.progress.todo.is_empty() && !queues::has_a_site(&grid.sites, job);
        if grid.work.job(id).is_some_and(is_stranded) {
            fail(grid.work.edit_job(id), why);
            settlement::end_if_finished(grid, id, now, now);
        }
    }
}

/// Fails the tasks that have come back to a job, if its last site has refused it or has lost its
/// environment. Any other obstacle, such as a price, may yet go. A job that is withheld may yet
/// change, and is judged when it goes on. The caller ends the job.
pub(super) fn fail_if_turned_away(sites: &Sites, work: &mut Work, id: JobId) {
    let job = &work[id];
    let (is_refused, has_a_setup) = (
        !job.progress.refused_by.is_empty(),
        job.request.setup.is_some(),
    );
    if !(is_refused || has_a_setup)
        || job.progress.withheld.is_some()
        || queues::has_a_site(sites, job)
    {
        return;
    }

    let mut with_no_setup = job.clone();
    with_no_setup.request.setup = None;
    let lacking = sites
        .iter()
        .find(|site| site.job_access(&with_no_setup).is_some());
    match lacking.filter(|_| !job.progress.todo.is_empty()) {
        Some(site) => fail(work.edit_job(id), &no_time_to_build_at(site.name())),
        None if is_refused => work.edit_job(id).drop_todo(JobState::Failed),
        None => {}
    }
}

pub(super) fn no_time_to_build_at(site: &SiteName) -> String {
    format!("`{site}` has lost the job's environment and allows too little time to build it again")
}

fn fail(job: &mut Job, why: &str) {
    job.drop_todo(JobState::Failed);
    job.progress.note = Some(format!("{why}, and no other can run it"));
}
