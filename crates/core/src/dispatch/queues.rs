//! Keeping each waiting job in the queues of the sites that may run it.

use std::collections::BTreeMap;

use crate::model::invariant::{Broken, ensure};
use crate::sites::Sites;
use crate::sites::lines::LineId;
use crate::sites::queue::Rank;
use crate::sites::site::Site;
use crate::work::Work;
use crate::work::job::Job;
use crate::{JobId, SiteName};

/// Puts a job in the queue of each site that may run its waiting tasks, and in no other.
pub(crate) fn enqueue(sites: &mut Sites, job: &Job) {
    let open = open_among(sites.asked_by(&job.request), job);
    wait_for(sites, job, open);
}

/// As [`enqueue`], but at no other sites than these.
pub(crate) fn enqueue_among<'a>(
    sites: &mut Sites,
    job: &Job,
    names: impl Iterator<Item = &'a SiteName>,
) {
    let mut open = open_among(names.map(|name| &sites[name]), job);
    open.sort_unstable();
    open.dedup();
    wait_for(sites, job, open);
}

/// Queues every job anew, since the terms of any site may have changed.
pub(crate) fn enqueue_all(sites: &mut Sites, work: &Work) {
    for job in work.jobs() {
        enqueue(sites, job);
    }
}

/// Makes one site's queue anew, since its terms have changed.
pub(crate) fn refill(sites: &mut Sites, work: &Work, name: &SiteName) {
    requeue_at(sites, work.jobs(), name);
}

/// Puts some jobs in one site's queue, or takes them out, as its present terms allow.
pub(crate) fn requeue_at<'a>(
    sites: &mut Sites,
    jobs: impl IntoIterator<Item = &'a Job>,
    name: &SiteName,
) {
    // The jobs of one line that gain or lose the site all go to the same other line.
    let mut successors = BTreeMap::<Option<LineId>, LineId>::new();
    for job in jobs.into_iter().filter(|job| job.is_ready()) {
        let (old, waits_for) = (
            sites.lines().line_of(job.id),
            sites.lines().sites_of(job.id),
        );
        let place = waits_for.binary_search(name);
        if place.is_ok() == sites[name].job_access(job).is_some() {
            continue;
        }

        if place.is_ok() && waits_for.len() == 1 {
            dequeue(sites, job);
            continue;
        }

        let line = match successors.get(&old) {
            Some(line) if sites.lines().is_open(*line) => *line,
            _ => {
                let mut others = waits_for.to_vec();
                match place {
                    Ok(place) => drop(others.remove(place)),
                    Err(place) => others.insert(place, name.clone()),
                }
                sites.lines_mut().open(others)
            }
        };
        successors.insert(old, line);
        join(sites, job, line);
    }
    sites.mark_for_dispatch(name);
}

/// Takes a job out of every queue.
pub(crate) fn dequeue(sites: &mut Sites, job: &Job) {
    sites.lines_mut().leave(&job.user, job.id);
    sites.expect_work(job.id, None);
}

/// Gives a job another turn, and queues it there.
pub(crate) fn change_turn(sites: &mut Sites, work: &mut Work, id: JobId, turn: u64) {
    work.edit_job(id).progress.turn = turn;
    enqueue(sites, &work[id]);
}

/// Whether any site may still run a job's tasks.
pub(crate) fn has_a_site(sites: &Sites, job: &Job) -> bool {
    sites.iter().any(|site| site.job_access(job).is_some())
}

pub(crate) fn check_invariants(sites: &Sites, work: &Work) -> Result<(), Broken> {
    let mut queued = sites.lines().ranks();
    ensure(
        queued.all(|rank| work.job(rank.job).is_some_and(|job| job.rank() == rank)),
        "a site's queue holds open jobs, each at its rank",
    )?;
    let waits_for_present_sites = |rank: Rank| {
        let mut open = sites.waited_for_by(rank.job).peekable();
        open.peek().is_some() && open.all(|site| !site.profile().removed)
    };
    ensure(
        sites.lines().ranks().all(waits_for_present_sites),
        "a job in a line waits for some sites, none of which is removed",
    )
}

fn open_among<'a>(sites: impl Iterator<Item = &'a Site>, job: &Job) -> Vec<SiteName> {
    if !job.is_ready() {
        return Vec::new();
    }
    let open = sites.filter(|site| site.job_access(job).is_some());
    open.map(|site| site.name().clone()).collect()
}

fn wait_for(sites: &mut Sites, job: &Job, open: Vec<SiteName>) {
    if open.is_empty() {
        return dequeue(sites, job);
    }
    for name in &open {
        sites.mark_for_dispatch(name);
    }
    let line = sites.lines_mut().open(open);
    join(sites, job, line);
}

/// A job's work weighs on the price of the one site at which it is expected.
fn join(sites: &mut Sites, job: &Job, line: LineId) {
    sites.lines_mut().join(line, &job.user, job.rank());
    let waits_for = |name: &&SiteName| sites.lines().sites_of(job.id).binary_search(name).is_ok();
    let target = job.target.as_ref().map(|target| &target.site);
    let expected = target.filter(waits_for);
    sites.expect_work(
        job.id,
        expected.map(|name| (name.clone(), cpu_seconds_left(job))),
    );
}

fn cpu_seconds_left(job: &Job) -> u64 {
    let by_the_mean = job.mean_task().map(|mean| mean * job.progress.todo.count());
    let time = by_the_mean.unwrap_or_else(|| job.time_to_hand_out());
    time.secs()
        .unsigned_abs()
        .saturating_mul(job.request.resources.total_cpus())
}
