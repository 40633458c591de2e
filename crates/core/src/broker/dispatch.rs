//! Work without a booking: it waits at the broker in turn, and fills the gaps that promises leave.

use super::Broker;
use super::leases::Leased;
use crate::market::rules::Market;
use crate::planning::plan::Slot;
use crate::quoting::lanes::Lane;
use crate::sites::access::Access;
use crate::sites::availability::Unavailable;
use crate::sites::site::Site;
use crate::work::attempt::Phase;
use crate::work::job::{Job, Target};
use crate::{AttemptId, Credits, Instant, JobId, SiteName, Span};

/// How many jobs that cannot start are looked past in one pass.
const DEPTH: usize = 100;
/// How many of those keep later jobs from delaying them.
const MOST_RESERVED: usize = 4;
/// After this long the first in turn gets a booking, so that new promises cannot starve it either.
const PATIENCE: Span = Span::HOUR;
/// How long past its expected start a job keeps to the site of its best offer.
const LOYALTY: Span = Span::from_secs(600);
/// How many attempts of an array may wait in an engine's queue while fewer than that run there.
pub(super) const QUEUED_AHEAD: usize = 4;
/// The most tasks in one order.
const LARGEST_BATCH: u64 = 20_000;

/// How a site would start the next of a job's tasks.
pub(super) struct Start {
    pub access: Access,
    pub rate: Credits,
    pub lane: Lane,
}

/// One pass over a site's queue.
#[derive(Default)]
struct Pass {
    /// The place in the queue from which it goes on.
    next: (u128, JobId),
    /// How many jobs it has looked past.
    passed: usize,
    /// How many more attempts the site's engine may be given to queue.
    engine_room: usize,
    /// The slots of the first blocked jobs, which stay on the plan until the pass ends.
    kept_slots: Vec<Slot>,
    /// The attempts that have won the site in an auction.
    winners: Vec<AttemptId>,
}

/// What came of a job's turn.
enum Turn {
    Served,
    /// It could start here in this slot, but not now.
    Blocked(Slot),
    /// It has no use for the site just now.
    Skipped,
}

impl Pass {
    /// Whether a job is first in turn, and has waited for so long that it gets a booking. A workstation's future is
    /// its owner's, so only promises are booked there.
    fn is_overdue(&self, job: &Job, site: &Site, now: Instant) -> bool {
        self.passed == 0
            && job.progress.attempts.is_empty()
            && now - job.submitted_at >= PATIENCE
            && !site.is_workstation()
    }
}

impl Broker {
    /// Puts a job in the queue of each site that may run its waiting tasks, and in no other.
    pub(super) fn enqueue(&mut self, id: JobId) {
        let job = &self.jobs[&id];
        for (name, site) in &mut self.sites {
            if job.is_ready() && terms_at(site, job).is_some() {
                let expected_here = job
                    .target
                    .as_ref()
                    .is_some_and(|target| target.site == *name);
                let time =
                    job.mean_task().unwrap_or(job.request.limit()) * job.progress.todo.count();
                let work = time
                    .secs()
                    .unsigned_abs()
                    .saturating_mul(job.request.resources.total_cpus());
                site.queue
                    .insert(job.rank(), id, if expected_here { work } else { 0 });
                if !std::mem::replace(&mut site.needs_dispatch, true) {
                    self.sites_to_dispatch.push_back(name.clone());
                }
            } else {
                site.queue.remove(job.rank(), id);
            }
        }
    }

    pub(super) fn change_turn(&mut self, id: JobId, turn: u64) {
        let old = self.jobs[&id].rank();
        self.jobs.edit(id).progress.turn = turn;
        self.sites
            .values_mut()
            .for_each(|site| site.queue.remove(old, id));
    }

    /// Whether any site may still run a job's tasks.
    pub(super) fn has_a_site(&self, job: &Job) -> bool {
        self.sites
            .values()
            .any(|site| terms_at(site, job).is_some())
    }

    /// Starts what can start at the sites that are marked for dispatch.
    pub(super) fn dispatch(&mut self, now: Instant) {
        self.compare_speeds();
        while let Some(name) = self.sites_to_dispatch.front().cloned() {
            let mut wake_at = Instant::NEVER;
            match self.sites[&name].obstacle(now) {
                Some(Unavailable::SetAside(aside)) => wake_at = aside.until,
                None if self.sites[&name].is_online(now) => {
                    self.advance_bookings(&name, now);
                    self.fill(&name, now);
                    wake_at = self.advance_bookings(&name, now);
                }
                _ => {}
            }
            let site = self.site_mut(&name);
            site.needs_dispatch = false;
            if site.is_workstation() && !site.queue.is_empty() {
                wake_at = wake_at.min(now.round_down(Span::HOUR) + Span::HOUR);
            }
            if !site.active.is_empty() {
                wake_at = wake_at.min(
                    if site.is_silent(now) {
                        now
                    } else {
                        site.heard_at
                    } + site.silence(),
                );
            }
            site.wake_at = wake_at;
            self.sites_to_dispatch.pop_front();
        }
    }

    /// Offers a site's free room to the jobs that wait for it, in turn.
    fn fill(&mut self, name: &SiteName, now: Instant) {
        if self.sites[name].queue.is_empty() || self.sites[name].profile.drained.is_some() {
            return;
        }

        let mut pass = Pass {
            engine_room: self.queue_room(name),
            ..Pass::default()
        };
        while let Some((rank, id)) = self.sites[name].queue.first_from(pass.next) {
            if !self.has_room_for(&self.jobs[&id], name, &pass, now) {
                break;
            }
            pass.next = (rank, JobId(id.0 + 1));
            let turn = match self.jobs[&id].sweep() {
                Some(_) => self.serve_sweep((rank, id), name, &mut pass, now),
                None => self.serve_job(id, name, &mut pass, now),
            };
            match turn {
                Turn::Served => {}
                Turn::Skipped => pass.passed += 1,
                Turn::Blocked(slot) => {
                    pass.passed += 1;
                    self.reserve_for_blocked(name, slot, &mut pass.kept_slots);
                }
            }
        }

        for slot in &pass.kept_slots {
            self.site_mut(name).plan.give(slot);
        }
        self.clear_auction(name, &pass.winners);
    }

    /// Whether a pass goes on to this job.
    fn has_room_for(&self, job: &Job, name: &SiteName, pass: &Pass, now: Instant) -> bool {
        let site = &self.sites[name];
        let has_room = match site.is_dedicated() {
            true => pass.is_overdue(job, site, now) || site.plan.has_room(now),
            false => pass.engine_room > 0,
        };

        has_room && pass.passed < DEPTH
    }

    fn serve_sweep(
        &mut self,
        place: (u128, JobId),
        name: &SiteName,
        pass: &mut Pass,
        now: Instant,
    ) -> Turn {
        let (_, id) = place;
        match self.lease_out(id, name, now) {
            Leased::Given => pass.engine_room = pass.engine_room.saturating_sub(1),
            Leased::Blocked(slot) => return Turn::Blocked(slot),
            Leased::Nothing => return Turn::Skipped,
        }

        // Alone in the queue it keeps its turn, which spares a look at every other site.
        match self.sites[name].queue.first_from(pass.next) {
            Some(_) => self.send_to_the_back(id),
            None => pass.next = place,
        }
        Turn::Served
    }

    fn serve_job(&mut self, id: JobId, name: &SiteName, pass: &mut Pass, now: Instant) -> Turn {
        let (site, job) = (&self.sites[name], &self.jobs[&id]);
        let Some(start) =
            start_at(site, job, now).filter(|start| !self.is_better_off(job, site, start, now))
        else {
            return Turn::Skipped;
        };
        let starts_now = start.lane.slot.period.start <= now;
        if !starts_now && !self.may_wait_at(job, site, pass, now) {
            return Turn::Blocked(start.lane.slot);
        }

        let is_ordered_now = starts_now || !site.is_dedicated();
        let in_turn = if site.is_workstation() {
            self.place_job(id, now)
        } else {
            None
        };
        let (there, Start { access, rate, lane }) = in_turn.unwrap_or((name.clone(), start));
        let attempt = self.book(id, &there, access, rate, lane);
        self.mark_for_dispatch(&there);
        if self.rules.market == Market::Auction {
            pass.winners.push(attempt);
        }
        if is_ordered_now {
            self.order(attempt, now);
            pass.engine_room = pass.engine_room.saturating_sub(1);
        }
        self.send_to_the_back(id);
        Turn::Served
    }

    /// Whether a job that cannot start yet is booked at a site all the same.
    fn may_wait_at(&self, job: &Job, site: &Site, pass: &Pass, now: Instant) -> bool {
        let name = &site.profile.name;
        let is_taken = match (site.is_dedicated(), self.rules.market) {
            (true, _) => pass.is_overdue(job, site, now),
            // An engine serves its queue whatever the bids, so in an auction it gets only the next in line.
            (false, Market::Auction) => self.queued_at(name).next().is_none(),
            (false, _) => true,
        };

        is_taken && self.belongs_at(job, name, now)
    }

    /// An array or a sweep goes to the back after each order, so that it shares the site with later jobs.
    fn send_to_the_back(&mut self, id: JobId) {
        let turn = self.jobs.next_turn();
        self.change_turn(id, turn);
        self.enqueue(id);
    }

    /// Keeps later jobs of this pass from delaying one that is blocked.
    fn reserve_for_blocked(&mut self, name: &SiteName, slot: Slot, kept_slots: &mut Vec<Slot>) {
        if self.sites[name].is_dedicated() && kept_slots.len() < MOST_RESERVED {
            self.site_mut(name).plan.take(&slot);
            kept_slots.push(slot);
        }
    }

    /// Whether a job does better to wait: for a workstation's quieter hour, or for the site of its offer, which is
    /// due to start it before its inputs could be here.
    fn is_better_off(&self, job: &Job, site: &Site, start: &Start, now: Instant) -> bool {
        let staging = start.access.pace.staging;
        let is_sooner = |target: &Target| {
            let other = &self.sites[&target.site];
            let its_staging = terms_at(other, job)
                .filter(|_| other.takes_work(now))
                .map(|it| it.pace.staging);
            target.site != site.profile.name
                && now <= target.start + LOYALTY
                && its_staging.is_some_and(|its| target.start.max(now + its) < now + staging)
        };
        staging > Span::ZERO && job.target.as_ref().is_some_and(is_sooner)
            || site.is_workstation()
                && start.lane.slot.period.start <= now
                && self.opening_now(site, job, start, now).is_none()
    }

    /// The attempts that a site has been told to run, and that have not started.
    fn queued_at(&self, name: &SiteName) -> impl Iterator<Item = &AttemptId> {
        self.sites[name]
            .active
            .iter()
            .filter(|id| self.attempts[id].phase() != Phase::Running)
    }

    /// How many more attempts a site's engine may be given to queue.
    fn queue_room(&self, name: &SiteName) -> usize {
        let site = &self.sites[name];
        let queued = self.queued_at(name).count();
        site.profile
            .agent_policy
            .as_ref()
            .map_or(0, |agent_policy| agent_policy.max_queued as usize)
            .saturating_sub(queued)
    }

    /// Whether a job should be tied to a site at which it cannot start yet.
    fn belongs_at(&self, job: &Job, name: &SiteName, now: Instant) -> bool {
        if job.request.task_count() > 1 {
            let here = job
                .progress
                .attempts
                .iter()
                .map(|id| &self.attempts[id])
                .filter(|attempt| attempt.site == *name);
            let (running, queued): (Vec<_>, Vec<_>) =
                here.partition(|attempt| attempt.phase() == Phase::Running);
            if queued.len() >= running.len().max(QUEUED_AHEAD) {
                return false;
            }
        }
        job.target.as_ref().is_none_or(|target| {
            target.site == *name
                || now > target.start + LOYALTY
                || !self.sites[&target.site].takes_work(now)
        })
    }
}

/// How a site would run a job that has been taken, if it may and its price can be low enough.
pub(super) fn terms_at(site: &Site, job: &Job) -> Option<Access> {
    let name = &site.profile.name;
    if job.request.site.as_ref().is_some_and(|only| only != name)
        || job.progress.refused_by.contains_key(name)
    {
        return None;
    }
    if let Some(search) = job.request.sweep {
        return search
            .kinds()
            .iter()
            .rev()
            .find_map(|&on_gpu| site.access_for(job, on_gpu));
    }
    let access = site.access(&job.user, &job.request).ok()?;
    match job.quoted.as_ref().filter(|quoted| quoted.site == *name) {
        Some(quoted) => Some(Access {
            is_doubted: access.is_doubted || quoted.is_doubted,
            ..access
        }),
        None => (!access.is_doubted && site.least_rate(&job.payer, access) <= job.max_rate)
            .then_some(access),
    }
}

/// None if the site may not run the job, or its price is too high just now.
pub(super) fn start_at(site: &Site, job: &Job, now: Instant) -> Option<Start> {
    let access = terms_at(site, job)?;
    let lane = next_lane(site, job, access, now)?;
    Some(Start {
        access,
        rate: site.rate_of(job, access, lane.slot.period)?,
        lane,
    })
}

/// The next order of a job at a site: one task until their length is known, then as many as fill a
/// slice of time, and fewer towards the end so that the last orders end together.
pub(super) fn next_lane(site: &Site, job: &Job, access: Access, now: Instant) -> Option<Lane> {
    let limit = job.request.limit();
    let longest = site.longest(access);
    // An order should last well longer than its start takes: milliseconds here, a queue's turn there.
    let (shortest, slice) = match site.is_dedicated() {
        true => (Span::from_millis(100), Span::from_secs(10)),
        false => (
            Span::from_secs(10),
            limit.clamp(Span::MINUTE, Span::MINUTE * 10),
        ),
    };
    let slice = longest.map_or(slice, |longest| slice.min(longest - limit));
    let tasks = job
        .mean_task()
        .filter(|_| !site.runs_unbatched(&job.request, access))
        .map_or(1, |mean| {
            let even = u64::from(job.progress.todo.count())
                / (2 * u64::from(site.width(&job.request, access)));
            even.max(shortest.count_of(mean))
                .min(slice.count_of(mean))
                .min(LARGEST_BATCH)
        });
    let tasks = (tasks as u32).clamp(1, job.progress.todo.count().max(1));
    let limit = if tasks == 1 { limit } else { limit + slice };
    site.within_limits(access, 1, limit).ok()?;
    let slot = site.first_slot(&job.request.resources, access, limit, now, now)?;
    Some(Lane { slot, tasks, limit })
}
