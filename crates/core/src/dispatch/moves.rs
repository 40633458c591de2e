//! Whether an attempt that has not started moves to another site, and whether its promise is at
//! risk.
//!
//! Nothing here changes anything: `lifecycle::watch` carries the moves out.

use std::collections::BTreeSet;

use crate::dispatch::candidates::{self, Batch, Candidate};
use crate::dispatch::legs;
use crate::planning::timeline::Period;
use crate::sites::Sites;
use crate::sites::contact::SILENCE;
use crate::sites::site::Site;
use crate::work::Work;
use crate::work::attempt::{Attempt, Phase};
use crate::work::job::Job;
use crate::{Instant, SiteName, Span};

/// The most attempts for which another site is sought in one round.
const SOUGHT: usize = 256;
/// A move that saves no deadline must gain this much, and a job makes only so many of them.
const GAIN: Span = Span::from_secs(300);
const FREE_MOVES: u32 = 3;
/// A job that has moved this often stays, whatever its deadline.
const MOST_MOVES: u32 = 10;

/// One round of reviews.
pub(crate) struct Round {
    /// The sites whose schedules have arrived since the last round.
    fresh: BTreeSet<SiteName>,
    /// The number of attempts for which another site has been sought.
    sought: usize,
}

/// What the review of one attempt has found.
pub(crate) struct Review {
    /// Where the attempt's tasks should run instead.
    pub better: Option<Candidate>,
    pub risk: Risk,
}

/// What a review says of a job's promise.
pub(crate) enum Risk {
    OnTrack,
    CannotBeKept,
    /// This attempt alone does not tell.
    AsBefore,
}

/// How an attempt that has not started fares where it is.
struct Outlook {
    /// When the site's plan starts the attempt, and when its tasks then end, with any later legs.
    start: Instant,
    end: Instant,
    /// The time that its tasks still need.
    needs: Span,
    deadline: Instant,
    /// Whether the attempt waits for long enough that another site may be worth a move, even if it
    /// is in time.
    may_gain: bool,
    /// Whether it waits for an engine that does not answer, and so for nobody knows how long.
    is_stranded: bool,
    /// Whether it is late here, and would be in time if it started now.
    may_be_saved: bool,
}

impl Round {
    pub fn new(fresh: BTreeSet<SiteName>) -> Self {
        Self { fresh, sought: 0 }
    }

    pub fn review(
        &mut self,
        sites: &Sites,
        work: &Work,
        attempt: &Attempt,
        now: Instant,
    ) -> Review {
        let job = &work[attempt.job];
        let outlook = Outlook::of(sites, attempt, job, now);
        let better = self.better_site(sites, job, attempt, &outlook, now);
        let risk = outlook.risk(job, better.as_ref(), now);
        Review { better, risk }
    }

    /// The site that an attempt should move to, if any. One that is being recalled has left
    /// already, and takes the best.
    fn better_site(
        &mut self,
        sites: &Sites,
        job: &Job,
        attempt: &Attempt,
        outlook: &Outlook,
        now: Instant,
    ) -> Option<Candidate> {
        let has_cause = outlook.may_be_saved || outlook.may_gain || outlook.is_stranded;
        let may_move = has_cause && job.progress.moves < MOST_MOVES && !job.is_blocked();
        if !(attempt.is_recalled() || may_move && self.sought < SOUGHT) {
            return None;
        }
        self.sought += 1;

        // A site that was no better in the last round can be so now only if one of the two
        // schedules is new.
        let tries_all = attempt.is_recalled() || self.fresh.contains(&attempt.site);
        let leg = legs::Task::of(job, attempt, now);
        // A leg of another length may start sooner at the same site.
        let is_worth_trying = |other: &Site| {
            (*other.name() != attempt.site || leg.is_some() && !outlook.is_stranded)
                && (tries_all || self.fresh.contains(other.name()))
                && (outlook.may_be_saved || other.plan().has_room(now))
        };
        let best = match leg {
            Some(task) => {
                let is_sooner =
                    |first: Period| first.start < outlook.start || attempt.is_recalled();
                task.best_leg(sites, is_worth_trying, |it| {
                    is_sooner(it) || outlook.is_stranded
                })
            }
            None => {
                let among = match tries_all {
                    true => Vec::from_iter(sites.iter()),
                    false => Vec::from_iter(self.fresh.iter().map(|name| &sites[name])),
                };
                let among = among.into_iter().filter(|site| is_worth_trying(site));
                candidates::best_for(sites, among, job, batch_of(attempt), now)
            }
        }?;

        let is_better = attempt.is_recalled() || outlook.is_beaten_by(best.period(), now);
        let can_be_given_back = attempt.is_booked() || !sites[&attempt.site].is_silent(now);
        (is_better && can_be_given_back).then_some(best)
    }
}

impl Outlook {
    fn of(sites: &Sites, attempt: &Attempt, job: &Job, now: Instant) -> Self {
        let site = &sites[&attempt.site];
        let own_end = planned_end(site, attempt, job, now);
        let (end, needs) = match legs::Task::of(job, attempt, now) {
            Some(task) => (task.finish_after(sites, attempt, own_end), task.time_left()),
            None => (own_end, attempt.booking.limit),
        };
        let start = own_end - attempt.booking.limit;
        let is_in_a_queue = !attempt.is_booked() && !attempt.booking.slot.is_assured();

        let deadline = job.request.deadline.unwrap_or(Instant::NEVER);

        Self {
            start,
            end,
            needs,
            deadline,
            is_stranded: is_in_a_queue && site.has_lost_its_engine(now),
            may_be_saved: end > deadline && now + needs <= deadline,
            may_gain: start > now + GAIN && is_in_a_queue && job.progress.moves < FREE_MOVES,
        }
    }

    fn is_late(&self) -> bool {
        self.end > self.deadline
    }

    /// Whether a period elsewhere saves the deadline, ends well sooner and at least halves the
    /// wait, or lets a stranded attempt start.
    fn is_beaten_by(&self, other: Period, now: Instant) -> bool {
        let saves = self.is_late() && other.end <= self.deadline;
        let halves_the_wait = (other.start - now) * 2 < self.start - now;
        let frees = self.is_stranded && other.start <= now + GAIN && other.end <= self.deadline;

        saves || frees || self.may_gain && other.end + GAIN < self.end && halves_the_wait
    }

    fn risk(&self, job: &Job, better: Option<&Candidate>, now: Instant) -> Risk {
        let is_saved = better.is_some_and(|better| better.period().end <= self.deadline);
        let is_in_time = !self.is_late() || is_saved;
        match job.promise() {
            _ if is_in_time && job.progress.attempts.len() == 1 => Risk::OnTrack,
            _ if is_in_time => Risk::AsBefore,
            Some(promise) if self.end > promise.finish_by => Risk::CannotBeKept,
            Some(_) if now + self.needs > self.deadline => Risk::CannotBeKept,
            _ => Risk::AsBefore,
        }
    }
}

/// Whether this is about the last moment at which another site can keep the promise of an attempt's
/// job. A leg has none, since two legs of a task never run at once.
pub(crate) fn is_last_chance(sites: &Sites, job: &Job, attempt: &Attempt, now: Instant) -> bool {
    let Some(promise) = job.promise().filter(|_| job.request.checkpoint.is_none()) else {
        return false;
    };
    let best = candidates::best_for(sites, sites.iter(), job, batch_of(attempt), now);
    let end = best.map(|candidate| candidate.slot.period.end);
    end.is_some_and(|end| end <= promise.deadline && end + SILENCE * 2 > promise.deadline)
}

fn batch_of(attempt: &Attempt) -> Batch {
    Batch {
        tasks: attempt.unit.tasks().count,
        limit: attempt.booking.limit,
    }
}

/// When its site's plan ends an attempt that has not started.
pub(crate) fn planned_end(site: &Site, attempt: &Attempt, job: &Job, now: Instant) -> Instant {
    let slot = &attempt.booking.slot;
    let is_queued = attempt.phase() == Phase::Queued && !site.is_dedicated() && !slot.is_assured();
    let should_be_listed = attempt
        .ordered_at()
        .is_some_and(|at| site.schedule_at() > Some(at + GAIN));
    let end = match site.plan().listed().get(&attempt.id) {
        _ if attempt.is_booked() && site.is_silent(now) => Instant::NEVER,
        Some(listed) if listed.shares.is_empty() => Instant::NEVER,
        Some(listed) => listed.period.end,
        // The engine has it, but not in line: it is held, or stands behind a limit. Only a promise
        // overrides that.
        None if job.promise().is_some() && is_queued && should_be_listed => Instant::NEVER,
        None => slot.period.end,
    };

    let soonest = if attempt.is_booked() {
        site.opens_at(&job.user, now)
    } else {
        now
    };
    end.max(soonest + attempt.length(now))
}
