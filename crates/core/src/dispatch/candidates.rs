//! Where and how a job's next tasks could run.

use crate::dispatch::legs;
use crate::planning::plan::Slot;
use crate::planning::timeline::Period;
use crate::sites::Sites;
use crate::sites::access::Access;
use crate::sites::booking::PlannedLeg;
use crate::sites::kind::SiteKind;
use crate::sites::shortlist::Shortlist;
use crate::sites::site::Site;
use crate::work::job::Job;
use crate::work::unit::Cut;
use crate::{Credits, Instant, SiteName, Span};

/// The most tasks in one order.
const LARGEST_BATCH: u64 = 20_000;
/// Chances of being left alone that differ by less than one such step count as alike.
const RISK_STEPS: f64 = 20.0;

/// A placement that could be booked: a job's next unit, in one slot of one site, at one rate.
#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub site: SiteName,
    pub access: Access,
    pub rate: Credits,
    pub slot: Slot,
    /// The time limit of the whole unit.
    pub limit: Span,
    pub cut: Cut,
    /// The legs that are planned to follow, if it is a leg that does not end its task.
    pub later_legs: Vec<PlannedLeg>,
}

/// Some tasks that would run one after the other, and their time limit together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Batch {
    pub tasks: u32,
    pub limit: Span,
}

impl Candidate {
    pub fn starts_by(&self, time: Instant) -> bool {
        self.slot.period.start <= time
    }

    /// From its start to the end of its last leg.
    pub fn period(&self) -> Period {
        let last = self.later_legs.last().map_or(&self.slot, |leg| &leg.slot);
        Period {
            start: self.slot.period.start,
            end: last.period.end,
        }
    }

    /// The candidate for the first slot that a site has for a batch, if it takes work.
    fn first_at(site: &Site, job: &Job, batch: Batch, now: Instant) -> Option<Self> {
        if !site.takes_work_of(&job.user, now) {
            return None;
        }
        let access = site.job_access(job)?;
        site.within_limits(access, 1, batch.limit).ok()?;
        let is_promised = job.promise().is_some();
        let slot = site.slot_for(&job.request, access, batch.limit, is_promised, now, now)?;
        Self::priced(site, job, access, batch, slot)
    }

    /// The candidate for a slot, or None if the site's price in that slot is too high for the job.
    fn priced(site: &Site, job: &Job, access: Access, batch: Batch, slot: Slot) -> Option<Self> {
        Some(Self {
            site: site.name().clone(),
            access,
            rate: site.rate_of(job, access, slot.period)?,
            slot,
            limit: batch.limit,
            cut: Cut::Tasks(batch.tasks),
            later_legs: Vec::new(),
        })
    }
}

/// How a site would start a job's next tasks. None if it may not run them, or its price is too high
/// just now.
pub(crate) fn next_at(site: &Site, job: &Job, now: Instant) -> Option<Candidate> {
    let access = site.job_access(job)?;
    if let Some(task) = legs::Task::next_of(job, now).filter(|_| !access.is_doubted) {
        return task.leg_at(site);
    }
    let batch = next_batch(site, job, access);
    let slot = first_slot(site, job, access, batch, now)?;
    Candidate::priced(site, job, access, batch, slot)
}

/// When a site could start a job's next tasks, whatever its price.
pub(super) fn next_start_at(site: &Site, job: &Job, now: Instant) -> Option<Instant> {
    let access = site.job_access(job)?;
    if job.request.checkpoint.is_some() {
        return Some(next_at(site, job, now)?.slot.period.start);
    }
    let slot = first_slot(site, job, access, next_batch(site, job, access), now)?;
    Some(slot.period.start)
}

/// The site that does best by a batch, of those among some that take work. Of those that are in
/// time, that is the one whose owner is least likely to take it back, and then the one that ends it
/// first. Workstations are shortlisted, as for a quote.
pub(crate) fn best_for<'a>(
    sites: &'a Sites,
    among: impl IntoIterator<Item = &'a Site>,
    job: &Job,
    batch: Batch,
    now: Instant,
) -> Option<Candidate> {
    let deadline = job.request.deadline.unwrap_or(Instant::NEVER);
    let mut candidates = Vec::new();
    let rate_at_once = |site: &Site| {
        let candidate = Candidate::first_at(site, job, batch, now)?;
        let (access, period) = (candidate.access, candidate.slot.period);
        candidates.push(candidate);
        let does_well = period.start <= now + access.pace.staging && period.end <= deadline;
        does_well.then(|| site.rate(&job.payer, access, period))
    };
    let shortlist = Shortlist {
        user: &job.user,
        request: &job.request,
        is_for_all: false,
        now,
    };
    shortlist.ask(Vec::from_iter(among), rate_at_once);

    candidates.into_iter().min_by_key(|candidate| {
        let (site, period) = (&sites[&candidate.site], candidate.slot.period);
        let is_late = period.end > deadline;
        let risk = match site.kind() {
            SiteKind::Workstation { .. } if !is_late => {
                1.0 - site.idle_chance(&job.user, period, now)
            }
            _ => 0.0,
        };
        (
            is_late,
            (risk * RISK_STEPS) as u8,
            period.end,
            candidate.rate,
        )
    })
}

/// One task until their length is known, then as many as fill a slice of time, and fewer towards
/// the end so that the last orders end together.
fn next_batch(site: &Site, job: &Job, access: Access) -> Batch {
    let (next, waiting) = (job.progress.todo.first(), job.progress.todo.count());
    let limit = job.time_left(next.unwrap_or_default());
    let one_task = Batch { tasks: 1, limit };
    let Some(mean) = job
        .mean_task()
        .filter(|_| !site.runs_unbatched(&job.request, access))
    else {
        return one_task;
    };

    // An order should last well longer than its start takes: a queue's turn at a cluster, and
    // milliseconds elsewhere.
    let (shortest, slice) = match site.kind() {
        SiteKind::Cluster(_) => (
            Span::from_secs(10),
            limit.clamp(Span::MINUTE, Span::MINUTE * 10),
        ),
        _ => (Span::from_millis(100), Span::from_secs(10)),
    };
    let slice = site
        .longest(access)
        .map_or(slice, |longest| slice.min(longest - limit));
    let even_share = u64::from(waiting) / (2 * u64::from(site.width(&job.request, access)));
    let tasks = even_share
        .max(shortest.count_of(mean))
        .min(slice.count_of(mean))
        .min(LARGEST_BATCH);

    match waiting.min(tasks as u32) {
        0 | 1 => one_task,
        tasks => Batch {
            tasks,
            limit: limit + slice,
        },
    }
}

fn first_slot(site: &Site, job: &Job, access: Access, batch: Batch, now: Instant) -> Option<Slot> {
    site.within_limits(access, 1, batch.limit).ok()?;
    site.first_slot(&job.request.resources, access, batch.limit, now, now)
}
