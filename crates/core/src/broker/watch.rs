//! The watch over attempts that have not started: it moves them to where they fare better, and warns of promises
//! that no site can keep.
//!
//! A move has two steps, so that nothing runs twice. The first site is told to give the attempt back unless it has
//! started. Only when it confirms that are its tasks booked again, at whichever site is then best.

use super::Broker;
use super::dispatch::terms_at;
use crate::model::order::{Ending, Outcome};
use crate::quoting::lanes::Lane;
use crate::sites::access::Access;
use crate::sites::site::{SILENCE, Site};
use crate::work::attempt::{Attempt, Phase};
use crate::work::job::Job;
use crate::{Account, AttemptId, Credits, Instant, JobId, SiteName, Span};

/// The most attempts for which another site is sought in one pass.
const SOUGHT: usize = 256;
/// A move that saves no deadline must gain this much, and a job makes only so many of them.
const GAIN: Span = Span::from_secs(300);
const FREE_MOVES: u32 = 3;
const MOST_MOVES: u32 = 10;

/// What a user is told at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Notice {
    pub job: JobId,
    pub user: Account,
    pub deadline: Instant,
    pub is_missed: bool,
}

impl Notice {
    pub(super) fn of(job: &Job, is_missed: bool) -> Option<Self> {
        Some(Self {
            job: job.id,
            user: job.user.clone(),
            deadline: job.promise.as_ref()?.deadline,
            is_missed,
        })
    }
}

/// A site that would take some of a job's tasks.
struct Berth {
    site: SiteName,
    access: Access,
    rate: Credits,
    lane: Lane,
}

impl Broker {
    /// Holds the schedules that have arrived against the attempts that wait.
    pub(super) fn watch(&mut self, now: Instant) {
        let fresh = std::mem::take(&mut self.unwatched);
        if fresh.is_empty() {
            return;
        }
        // Room that a moving attempt is bound for is kept from the others.
        let mut bound = Vec::new();
        let (moving, staying): (Vec<AttemptId>, Vec<AttemptId>) =
            self.watched.iter().partition(|id| self.attempts[id].recalled);
        let mut sought = 0;
        for id in moving.into_iter().chain(staying) {
            let Some(attempt) = self.attempts.get(&id).filter(|attempt| !attempt.cancelling) else {
                continue;
            };
            let (job, site) = (&self.jobs[&attempt.job], &self.sites[&attempt.site]);
            let (end, deadline) = (
                planned_end(site, attempt, job.promise.is_some(), now),
                job.request.deadline.unwrap_or(Instant::NEVER),
            );
            let is_late = end > deadline;
            let may_gain = end - attempt.limit > now + GAIN
                && attempt.ordered_at.is_some()
                && !attempt.slot.is_assured()
                && job.course.moves < FREE_MOVES;
            let may_move =
                (is_late || may_gain) && job.course.moves < MOST_MOVES && job.course.awaits.is_empty();
            let berth = (attempt.recalled || may_move && sought < SOUGHT).then(|| {
                sought += 1;
                let all = attempt.recalled || fresh.contains(&attempt.site);
                let is_open = |other: &Site| {
                    let name = &other.profile.name;
                    *name != attempt.site
                        && (all || fresh.contains(name))
                        && (is_late || other.plan.has_room(now))
                };
                self.best_berth(job, attempt.tasks.count, attempt.limit, is_open, now)
            });
            let is_better = |berth: &Berth| {
                let new = berth.lane.slot.period;
                let saves = is_late && new.end <= deadline;
                attempt.recalled
                    || saves
                    || may_gain && new.end + GAIN < end && (new.start - now) * 2 < end - attempt.limit - now
            };
            let can_confirm = attempt.ordered_at.is_none() || !site.is_silent(now);
            let berth = berth.flatten().filter(is_better).filter(|_| can_confirm);
            let is_saved = berth.as_ref().is_some_and(|berth| berth.lane.slot.period.end <= deadline);
            let is_hopeless = is_late
                && !is_saved
                && job
                    .promise
                    .as_ref()
                    .is_some_and(|promise| end > promise.finish_by || now + attempt.limit > deadline);
            let (job, is_alone, is_booked) =
                (job.id, job.course.attempts.len() == 1, attempt.phase() == Phase::Booked);
            if is_hopeless || is_alone && (!is_late || is_saved) {
                self.mark_risk(job, is_hopeless);
            }
            match berth {
                Some(_) if is_booked => self.close(id, Ending::at(now, Outcome::Moved, None), now),
                Some(Berth { site, lane, .. }) => {
                    self.recall(id);
                    self.site_mut(&site).plan.take(&lane.slot);
                    bound.push((site, lane.slot));
                }
                None => {}
            }
        }
        bound.iter().for_each(|(site, slot)| self.site_mut(site).plan.give(slot));
    }

    /// Books tasks whose attempt came to nothing at the site that ends them first, if one is online.
    pub(super) fn rehouse(&mut self, id: JobId, tasks: u32, limit: Span, now: Instant) -> Option<AttemptId> {
        self.job_mut(id).not_before = None;
        let job = &self.jobs[&id];
        let berth = self.best_berth(job, tasks, limit, |_| true, now);
        let is_late =
            berth.as_ref().is_none_or(|berth| Some(berth.lane.slot.period.end) > job.request.deadline);
        if is_late {
            self.mark_risk(id, true);
        }
        let Berth { site, access, rate, lane } = berth?;
        self.stir(&site);
        Some(self.book(id, &site, access, rate, lane))
    }

    /// Whether this is about the last moment at which another site can keep a promise.
    pub(super) fn is_last_chance(&self, attempt: &Attempt, now: Instant) -> bool {
        let job = &self.jobs[&attempt.job];
        job.promise.as_ref().is_some_and(|promise| {
            let end = self
                .best_berth(job, attempt.tasks.count, attempt.limit, |_| true, now)
                .map(|berth| berth.lane.slot.period.end);
            end.is_some_and(|end| end <= promise.deadline && end + SILENCE * 2 > promise.deadline)
        })
    }

    /// The user is told the first time.
    pub(super) fn mark_risk(&mut self, id: JobId, at_risk: bool) {
        if self.jobs[&id].promise.as_ref().is_none_or(|promise| promise.at_risk == at_risk) {
            return;
        }
        let job = self.job_mut(id);
        let Some(promise) = &mut job.promise else { return };
        promise.at_risk = at_risk;
        if !std::mem::replace(&mut promise.warned, true) {
            self.changes.notices.extend(Notice::of(&self.jobs[&id], false));
        }
    }

    /// Calls the promises missed whose jobs are open past their deadlines, and known not to have ended before.
    pub(super) fn pass_deadlines(&mut self, now: Instant) {
        while let Some(&(due, id)) = self.deadlines.first().filter(|(due, _)| *due <= now) {
            self.deadlines.remove(&(due, id));
            self.job_mut(id).promise.iter_mut().for_each(|promise| promise.told_missed = true);
            self.changes.notices.extend(Notice::of(&self.jobs[&id], true));
        }
    }

    fn recall(&mut self, id: AttemptId) {
        if !self.attempts[&id].recalled {
            self.attempt_mut(id).recalled = true;
            self.changes.orders.insert(self.attempts[&id].site.clone());
        }
    }

    fn best_berth(
        &self,
        job: &Job,
        tasks: u32,
        limit: Span,
        is_open: impl Fn(&Site) -> bool,
        now: Instant,
    ) -> Option<Berth> {
        let berths =
            self.sites.values().filter(|site| site.takes_work(now) && is_open(site)).filter_map(|site| {
                let access = terms_at(site, job)?;
                site.within_limits(access, 1, limit).ok()?;
                let slot = site.slot_for(&job.request, access, limit, job.promise.is_some(), now, now)?;
                let rate = site.rate_of(job, access, slot.period)?;
                Some(Berth {
                    site: site.profile.name.clone(),
                    access,
                    rate,
                    lane: Lane { slot, tasks, limit },
                })
            });
        // Of those that are in time, the one that is least likely to be taken back by its owner.
        berths.min_by_key(|berth| {
            let (site, period) = (&self.sites[&berth.site], berth.lane.slot.period);
            let is_late = job.request.deadline.is_some_and(|deadline| period.end > deadline);
            let risk =
                if site.is_workstation() && !is_late { 1.0 - site.idle_chance(period, now) } else { 0.0 };
            (is_late, (risk * 20.0) as u8, period.end, berth.rate)
        })
    }
}

/// When its site's plan ends an attempt that has not started.
fn planned_end(site: &Site, attempt: &Attempt, is_promised: bool, now: Instant) -> Instant {
    let is_queued =
        is_promised && attempt.phase() == Phase::Queued && !site.is_dedicated() && !attempt.slot.is_assured();
    let end = match site.plan.listed().get(&attempt.id) {
        _ if attempt.ordered_at.is_none() && site.is_silent(now) => Instant::NEVER,
        Some(slot) if slot.shares.is_empty() => Instant::NEVER,
        Some(slot) => slot.period.end,
        // The engine has it, but not in line: it is held, or stands behind a limit. Only a promise overrides that.
        None if is_queued && attempt.ordered_at.is_some_and(|at| site.planned_at > Some(at + GAIN)) => {
            Instant::NEVER
        }
        None => attempt.slot.period.end,
    };
    end.max(if attempt.ordered_at.is_none() { site.opens_at(now) } else { now } + attempt.length(now))
}
