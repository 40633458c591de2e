//! Who answers for a missed promise, and so what its user pays.

use crate::market::pricing::without_premium;
use crate::planning::timeline::Period;
use crate::sites::Sites;
use crate::sites::kind::SiteKind;
use crate::work::attendance::Attendance;
use crate::work::contract::{Blame, Promise};
use crate::work::job::Job;
use crate::{Credits, Instant, SiteName, Span};

/// How much longer than its own length the broker's absence can hold a job up, since the agents
/// must call back and send their schedules.
const AFTERMATH: Span = Span::MINUTE;

/// The party that answers for a job's being overdue. The first setback tells. With none,
/// it is the broker if it was away for long enough, and else the site that it waited for. A sweep's
/// promise rests on the broker's estimate of many sites.
pub(crate) fn blame(
    sites: &Sites,
    attendance: &Attendance,
    job: &Job,
    waited_for: &SiteName,
    overdue: Period,
) -> Blame {
    let away = attendance.away_during(Period {
        start: job.submitted_at - AFTERMATH,
        end: overdue.end,
    });
    let site = &sites[waited_for];
    match &job.progress.setback {
        Some(first) => first.clone(),
        None if away > Span::ZERO && overdue.end - overdue.start <= away + AFTERMATH => {
            Blame::Broker
        }
        // Only its agent can make a dedicated site late.
        None if site.is_own(&job.user) && matches!(site.kind(), SiteKind::Dedicated) => Blame::User,
        None if job.sweep().is_some() => Blame::Broker,
        None => Blame::Site(waited_for.clone()),
    }
}

/// The setback, if any, that a job has met since one that it comes after has ended late. What
/// counts is when the broker hears of that end, which is `now`.
pub(crate) fn setback_after(
    sites: &Sites,
    attendance: &Attendance,
    first: &Job,
    next: &Promise,
    now: Instant,
) -> Option<Blame> {
    let planned = first.promise()?;
    let overdue = Period {
        start: planned.finish_by,
        end: now,
    };

    // Any delay costs a booked job its slot. One that joins a queue has its time to spare.
    let allowed = match sites[&next.site].is_dedicated() {
        true => Span::ZERO,
        false => next.deadline - next.finish_by,
    };
    if overdue.end - overdue.start <= allowed {
        return None;
    }

    // A sweep takes as long as its user's program does.
    if first.sweep().is_some() {
        return Some(Blame::User);
    }
    let cause = blame(sites, attendance, first, &planned.site, overdue);
    Some(match cause.site() {
        Some(late) if *late == next.site => Blame::Site(late.clone()),
        Some(late) => Blame::Predecessor(late.clone()),
        None => cause,
    })
}

/// What a site is paid of what it has earned under a missed promise. A user gets nothing back for
/// what they, or a site of their own, have brought about.
pub(crate) fn payable(sites: &Sites, job: &Job, blame: &Blame, earned: Credits) -> Credits {
    match blame {
        Blame::Site(site) if !sites[site].is_own(&job.user) => Credits::ZERO,
        Blame::Broker => Credits::ZERO,
        Blame::Site(_) | Blame::Predecessor(_) | Blame::User => without_premium(earned),
    }
}

/// The time from a deadline to a job's end, which is empty for one that was lost before it.
pub(crate) fn overdue(deadline: Instant, ended_at: Instant) -> Period {
    Period {
        start: deadline.min(ended_at),
        end: ended_at,
    }
}
