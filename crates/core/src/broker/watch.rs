//! The watch over attempts that have not started: it moves them to where they fare better, and warns of promises
//! that no site can keep.
//!
//! A move has two steps, so that nothing runs twice. The first site is told to give the attempt back unless it has
//! started. Only when it confirms that are its tasks booked again, at whichever site is then best.

use std::collections::BTreeSet;

use super::Broker;
use super::dispatch::terms_at;
use crate::model::order::{Ending, Outcome};
use crate::planning::timeline::Period;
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
struct Candidate {
    site: SiteName,
    access: Access,
    rate: Credits,
    lane: Lane,
}

/// One pass of the watch.
struct Round {
    /// The sites whose schedules have arrived since the last pass.
    fresh: BTreeSet<SiteName>,
    /// For how many attempts another site has been sought.
    sought: usize,
}

/// How an attempt that has not started fares where it is.
struct Outlook {
    /// When its site's plan ends it.
    end: Instant,
    deadline: Instant,
    /// Whether it waits for long enough that another site may be worth a move, even if it is in time.
    may_gain: bool,
}

/// What a review says of a job's promise.
enum Risk {
    OnTrack,
    CannotBeKept,
    /// This attempt alone does not tell.
    AsBefore,
}

impl Outlook {
    fn is_late(&self) -> bool {
        self.end > self.deadline
    }

    /// Whether a period elsewhere saves the deadline, or ends well sooner and at least halves the wait.
    fn is_beaten_by(&self, other: Period, limit: Span, now: Instant) -> bool {
        let saves = self.is_late() && other.end <= self.deadline;
        let halves_the_wait = (other.start - now) * 2 < self.end - limit - now;

        saves || self.may_gain && other.end + GAIN < self.end && halves_the_wait
    }
}

impl Broker {
    /// Holds the schedules that have arrived against the attempts that wait.
    pub(super) fn watch(&mut self, now: Instant) {
        let mut round = Round {
            fresh: std::mem::take(&mut self.sites_with_new_schedule),
            sought: 0,
        };
        if round.fresh.is_empty() {
            return;
        }

        // Room that a moving attempt is bound for is kept from the others, so those that move go first.
        let (moving, staying): (Vec<AttemptId>, Vec<AttemptId>) = self
            .attempts
            .movable()
            .iter()
            .partition(|id| self.attempts[id].recalled);
        let mut kept_slots = Vec::new();
        for id in moving.into_iter().chain(staying) {
            let Some(attempt) = self.attempts.get(&id).filter(|attempt| !attempt.cancelling) else {
                continue;
            };
            let outlook = self.outlook(attempt, now);
            let better = self.better_site(attempt, &outlook, &mut round, now);
            let (job, phase) = (attempt.job, attempt.phase());

            match self.risk(attempt, &outlook, better.as_ref(), now) {
                Risk::OnTrack => self.mark_risk(job, false),
                Risk::CannotBeKept => self.mark_risk(job, true),
                Risk::AsBefore => {}
            }
            match better {
                None => {}
                Some(_) if phase == Phase::Booked => {
                    self.close(id, Ending::at(now, Outcome::Moved, None), now)
                }
                Some(Candidate { site, lane, .. }) => {
                    self.recall(id);
                    self.site_mut(&site).plan.take(&lane.slot);
                    kept_slots.push((site, lane.slot));
                }
            }
        }
        for (site, slot) in kept_slots {
            self.site_mut(&site).plan.give(&slot);
        }
    }

    fn outlook(&self, attempt: &Attempt, now: Instant) -> Outlook {
        let (job, site) = (&self.jobs[&attempt.job], &self.sites[&attempt.site]);
        let end = planned_end(site, attempt, job.promise.is_some(), now);
        let waits_long = end - attempt.limit > now + GAIN;
        let is_in_a_queue = attempt.ordered_at.is_some() && !attempt.slot.is_assured();

        Outlook {
            end,
            deadline: job.request.deadline.unwrap_or(Instant::NEVER),
            may_gain: waits_long && is_in_a_queue && job.progress.moves < FREE_MOVES,
        }
    }

    /// The site that an attempt should move to, if any. One that is being recalled has left already, and takes the best.
    fn better_site(
        &self,
        attempt: &Attempt,
        outlook: &Outlook,
        round: &mut Round,
        now: Instant,
    ) -> Option<Candidate> {
        let job = &self.jobs[&attempt.job];
        let has_cause = outlook.is_late() || outlook.may_gain;
        let may_move =
            has_cause && job.progress.moves < MOST_MOVES && job.progress.awaits.is_empty();
        if !(attempt.recalled || may_move && round.sought < SOUGHT) {
            return None;
        }
        round.sought += 1;

        // A site that was no better in the last pass can be so now only if one of the two schedules is new.
        let tries_all = attempt.recalled || round.fresh.contains(&attempt.site);
        let is_worth_trying = |other: &Site| {
            let name = &other.profile.name;
            *name != attempt.site
                && (tries_all || round.fresh.contains(name))
                && (outlook.is_late() || other.plan.has_room(now))
        };
        let best = self.best_candidate(
            job,
            attempt.tasks.count,
            attempt.limit,
            is_worth_trying,
            now,
        )?;

        let is_better =
            attempt.recalled || outlook.is_beaten_by(best.lane.slot.period, attempt.limit, now);
        let can_be_given_back =
            attempt.ordered_at.is_none() || !self.sites[&attempt.site].is_silent(now);
        (is_better && can_be_given_back).then_some(best)
    }

    fn risk(
        &self,
        attempt: &Attempt,
        outlook: &Outlook,
        better: Option<&Candidate>,
        now: Instant,
    ) -> Risk {
        let job = &self.jobs[&attempt.job];
        let is_saved = better.is_some_and(|better| better.lane.slot.period.end <= outlook.deadline);
        if !outlook.is_late() || is_saved {
            return if job.progress.attempts.len() == 1 {
                Risk::OnTrack
            } else {
                Risk::AsBefore
            };
        }

        match &job.promise {
            Some(promise) if outlook.end > promise.finish_by => Risk::CannotBeKept,
            Some(_) if now + attempt.limit > outlook.deadline => Risk::CannotBeKept,
            _ => Risk::AsBefore,
        }
    }

    /// Books tasks whose attempt came to nothing at the site that ends them first, if one is online.
    pub(super) fn rebook_elsewhere(
        &mut self,
        id: JobId,
        tasks: u32,
        limit: Span,
        now: Instant,
    ) -> Option<AttemptId> {
        self.jobs.edit(id).not_before = None;
        let job = &self.jobs[&id];
        let candidate = self.best_candidate(job, tasks, limit, |_| true, now);
        let is_late = candidate
            .as_ref()
            .is_none_or(|candidate| Some(candidate.lane.slot.period.end) > job.request.deadline);
        if is_late {
            self.mark_risk(id, true);
        }
        let Candidate {
            site,
            access,
            rate,
            lane,
        } = candidate?;
        self.mark_for_dispatch(&site);
        Some(self.book(id, &site, access, rate, lane))
    }

    /// Whether this is about the last moment at which another site can keep a promise.
    pub(super) fn is_last_chance(&self, attempt: &Attempt, now: Instant) -> bool {
        let job = &self.jobs[&attempt.job];
        job.promise.as_ref().is_some_and(|promise| {
            let end = self
                .best_candidate(job, attempt.tasks.count, attempt.limit, |_| true, now)
                .map(|candidate| candidate.lane.slot.period.end);
            end.is_some_and(|end| end <= promise.deadline && end + SILENCE * 2 > promise.deadline)
        })
    }

    /// The user is told the first time.
    pub(super) fn mark_risk(&mut self, id: JobId, at_risk: bool) {
        if self.jobs[&id]
            .promise
            .as_ref()
            .is_none_or(|promise| promise.at_risk == at_risk)
        {
            return;
        }
        let job = self.jobs.edit(id);
        let Some(promise) = &mut job.promise else {
            return;
        };
        promise.at_risk = at_risk;
        if !std::mem::replace(&mut promise.warned, true) {
            self.changes
                .notices
                .extend(Notice::of(&self.jobs[&id], false));
        }
    }

    /// Calls the promises missed whose jobs are open past their deadlines, and known not to have ended before.
    pub(super) fn pass_deadlines(&mut self, now: Instant) {
        while let Some(job) = self.jobs.take_missed(now) {
            self.changes.notices.extend(Notice::of(job, true));
        }
    }

    fn recall(&mut self, id: AttemptId) {
        if !self.attempts[&id].recalled {
            self.attempts.edit(id).recalled = true;
            self.changes.orders.insert(self.attempts[&id].site.clone());
        }
    }

    fn best_candidate(
        &self,
        job: &Job,
        tasks: u32,
        limit: Span,
        is_open: impl Fn(&Site) -> bool,
        now: Instant,
    ) -> Option<Candidate> {
        let candidates = self
            .sites
            .values()
            .filter(|site| site.takes_work(now) && is_open(site))
            .filter_map(|site| {
                let access = terms_at(site, job)?;
                site.within_limits(access, 1, limit).ok()?;
                let slot =
                    site.slot_for(&job.request, access, limit, job.promise.is_some(), now, now)?;
                let rate = site.rate_of(job, access, slot.period)?;
                Some(Candidate {
                    site: site.profile.name.clone(),
                    access,
                    rate,
                    lane: Lane { slot, tasks, limit },
                })
            });
        // Of those that are in time, the one that is least likely to be taken back by its owner.
        candidates.min_by_key(|candidate| {
            let (site, period) = (&self.sites[&candidate.site], candidate.lane.slot.period);
            let is_late = job
                .request
                .deadline
                .is_some_and(|deadline| period.end > deadline);
            let risk = if site.is_workstation() && !is_late {
                1.0 - site.idle_chance(period, now)
            } else {
                0.0
            };
            (is_late, (risk * 20.0) as u8, period.end, candidate.rate)
        })
    }
}

/// When its site's plan ends an attempt that has not started.
fn planned_end(site: &Site, attempt: &Attempt, is_promised: bool, now: Instant) -> Instant {
    let is_queued = is_promised
        && attempt.phase() == Phase::Queued
        && !site.is_dedicated()
        && !attempt.slot.is_assured();
    let end = match site.plan.listed().get(&attempt.id) {
        _ if attempt.ordered_at.is_none() && site.is_silent(now) => Instant::NEVER,
        Some(slot) if slot.shares.is_empty() => Instant::NEVER,
        Some(slot) => slot.period.end,
        // The engine has it, but not in line: it is held, or stands behind a limit. Only a promise overrides that.
        None if is_queued
            && attempt
                .ordered_at
                .is_some_and(|at| site.planned_at > Some(at + GAIN)) =>
        {
            Instant::NEVER
        }
        None => attempt.slot.period.end,
    };
    end.max(
        if attempt.ordered_at.is_none() {
            site.opens_at(now)
        } else {
            now
        } + attempt.length(now),
    )
}
