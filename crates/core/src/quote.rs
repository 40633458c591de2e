//! One site's answer to a job: an offer of a start, a finish and a price, or the reason for none.

use crate::access::Access;
use crate::job::{Grade, Promise};
use crate::lanes::{Lane, end_of};
use crate::pricing::{hours, with_premium};
use crate::request::{Effect, Preference, Request};
use crate::schedule::Resources;
use crate::site::Site;
use crate::timeline::Period;
use crate::{Account, Credits, Instant, SiteName, Span};

/// The chance that a `likely` promise needs unless the job asks for another.
const DEFAULT_CONFIDENCE: f64 = 0.95;
/// How long a job with no deadline may be offered to wait for a lower price.
const THRIFT: Span = Span::DAY;

/// Every site's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quote {
    /// Best first.
    pub offers: Vec<Offer>,
    pub refusals: Vec<(SiteName, Refusal)>,
}

/// What a site would do for a job.
#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub site: SiteName,
    pub access: Access,
    pub start: Instant,
    /// Counts the whole time limit.
    pub finish_by: Instant,
    /// The promise that it makes, or could make if the job had a deadline.
    pub surety: Option<Surety>,
    /// For an hour of one task.
    pub rate: Credits,
    /// The site's own rate, which a tender may raise.
    pub bid: Credits,
    pub max_cost: Credits,
    pub cpu_hours: f64,
    /// At its start. Of offers that are otherwise alike, the roomiest is taken.
    pub free_cpus: u64,
    pub remark: Option<Remark>,
    /// What is booked if the offer is taken, and is a promise or a later window.
    pub lanes: Vec<Lane>,
}

/// How sure a promise is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Surety {
    pub grade: Grade,
    pub confidence: f64,
}

/// What an offer rests on, where that is less than usual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    Offline,
    HiddenQueue,
    NoRecord,
    /// The plan is too late, but at this site jobs start well before their plans.
    ByForecast,
    /// It starts later than it could, for a lower price.
    Later,
}

/// Why a site made no offer. Shown to the user, so each case carries what would help.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NotJoined,
    /// It neither trusts the user nor lends.
    Closed,
    /// It lends, and so runs the user's portable jobs only.
    NotPortable,
    LendsToOthers {
        group: Account,
    },
    /// The share that it lends is too small, or taken.
    LentOut {
        cpus: u64,
    },
    /// Feira may use only this much more there.
    SpentOut {
        cpu_hours: f64,
    },
    SettingsNeedTrust,
    OtherFilesystem {
        filesystem: String,
    },
    MissingTag {
        tag: String,
    },
    MissingFeature {
        feature: String,
    },
    SlurmOption {
        argument: String,
    },
    NoPartition {
        name: String,
        open: Vec<String>,
    },
    /// The machines are too few or too small, even when empty.
    TooLarge {
        machines: u32,
        largest: Resources,
        gpu_types: Vec<String>,
    },
    TooLong {
        longest: Span,
    },
    Quota {
        name: String,
        limit: u64,
    },
    MachinesDown,
    /// No promise can be made without a current schedule.
    Offline,
    NotFirm,
    HiddenQueue,
    /// An option leaves the start to the engine.
    Unplannable {
        argument: String,
    },
    Unsure {
        confidence: f64,
    },
    /// The array needs more attempts than can be booked within the partition's time limit.
    TooManyToPromise,
    TooDear {
        cost: Credits,
        budget: Credits,
    },
    TooPoor {
        cost: Credits,
        available: Credits,
        /// It is the member's cap that leaves no more.
        is_capped: bool,
    },
    TooLate {
        earliest_finish: Instant,
    },
}

/// A job, and what is known of it beyond the request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ask<'a> {
    pub user: &'a Account,
    pub payer: &'a Account,
    pub available: Credits,
    pub is_capped: bool,
    pub budget: Option<Credits>,
    pub request: &'a Request,
    /// The request's, unless the job goes without a promise.
    pub deadline: Option<Instant>,
    /// When the jobs that it comes after are due to have ended.
    pub not_before: Instant,
}

impl Quote {
    pub(crate) fn rank(&mut self, preference: Preference, is_array: bool) {
        self.offers.sort_by_key(|offer| {
            // Engines round limits differently, so the start tells better which job ends first.
            let time = if is_array { offer.finish_by } else { offer.start };
            let cost_first = (preference == Preference::Cost).then_some(offer.max_cost);
            let doubts = [Remark::Offline, Remark::ByForecast].map(|remark| offer.remark == Some(remark));
            (doubts, cost_first, time, offer.max_cost, offer.finish_by, std::cmp::Reverse(offer.free_cpus))
        });
    }
}

impl Site {
    /// Its first window, and a later one if that is cheaper.
    pub(crate) fn offers(&mut self, ask: Ask<'_>, now: Instant) -> Result<Vec<Offer>, Refusal> {
        let (request, from) = (ask.request, ask.not_before.max(now));
        let access = self.access(ask.user, request)?;
        if let Some(quota) = self.plan.exceeded_quota(access.partition, &request.resources, now) {
            return Err(Refusal::Quota { name: quota.name.clone(), limit: quota.limit });
        }
        let first = self.offer(ask, access, None, now);
        let (floor, ceiling) = self.profile.charter.range();
        if floor == ceiling || request.task_count() > 1 || !self.is_online(now) {
            return first.map(|offer| vec![offer]);
        }
        // Where it joins a queue only when its window opens, it keeps time in hand.
        let length = self.plan.length(request.limit()) * if self.is_dedicated() { 1 } else { 2 };
        let starts =
            Period { start: from, end: ask.deadline.map_or(now + THRIFT, |deadline| deadline - length) };
        let later = self
            .cheaper_start(ask.payer, request, access, starts)
            .map(|start| self.offer(ask, access, Some(start), now));
        match (first, later) {
            (Err(Refusal::TooDear { .. } | Refusal::TooPoor { .. }), Some(later)) => {
                later.map(|offer| vec![offer])
            }
            (first, later) => Ok([first?].into_iter().chain(later.and_then(Result::ok)).collect()),
        }
    }

    /// The plan is changed to try an array's lanes, and is left as it was.
    fn offer(
        &mut self,
        ask: Ask<'_>,
        access: Access,
        later: Option<Instant>,
        now: Instant,
    ) -> Result<Offer, Refusal> {
        let request = ask.request;
        let (mut surety, mut remark) =
            (self.surety(request, now), later.map(|_| Remark::Later).or(self.remark(now)));
        let (from, time) = (later.unwrap_or(ask.not_before).max(now), request.limit() * request.task_count());
        if let Some(left) =
            self.cpu_hours_left(self.open_cpu_hours).filter(|left| hours(access.cpus, time) > left + 1e-9)
        {
            return Err(Refusal::SpentOut { cpu_hours: left });
        }
        if ask.deadline.is_some() {
            surety.clone()?;
        }
        let (lanes, mut period, mut rate) = if ask.deadline.or(later).is_some() {
            let lanes = self.best_lanes(request, access, ask.deadline.is_some(), from, now)?;
            let start = lanes.iter().map(|lane| lane.slot.period.start).min().unwrap_or(now);
            let period = Period { start, end: end_of(&lanes) };
            (lanes, period, self.rate(ask.payer, access, period))
        } else {
            let slot = self.plan.earliest(access.partition, &request.resources, request.limit(), from, now);
            let first = slot.ok_or(Refusal::MachinesDown)?.period;
            let (backlog, rounds) =
                (self.backlog(), request.task_count().div_ceil(self.width(request, access)));
            let period = Period {
                start: first.start + backlog,
                end: first.end + backlog + request.limit() * (rounds - 1),
            };
            (Vec::new(), period, self.rate(ask.payer, access, first))
        };

        let needed = request.confidence.unwrap_or(DEFAULT_CONFIDENCE);
        let mut earliest_finish = period.end;
        if let Ok(Surety { grade: Grade::Likely, confidence }) = &mut surety {
            let last_start = lanes.iter().map(|lane| lane.slot.period.start).max().unwrap_or(period.start);
            let prospect = self.prospect(
                request,
                access.partition,
                last_start,
                lanes.last().and_then(|lane| lane.slot.gap_at),
                now,
            );
            let (punctuality, length) = (&self.profile.punctuality, period.end - last_start);
            let slack = ask.deadline.map_or(prospect.planned_wait, |deadline| deadline - now - length);
            let chance = punctuality.chance(&prospect, slack);
            *confidence = confidence.min(chance);
            // Jobs that end early bring a start forward, but neither a reservation's end nor a job that it awaits.
            let may_be_sooner = lanes.len() == 1 && from == now && !self.plan.is_reserved_before(period.end);
            match ask.deadline {
                // Only a user who is refused needs to know what would do.
                Some(_) if chance < needed && request.best_effort => {
                    return Err(Refusal::Unsure { confidence: *confidence });
                }
                Some(_) if chance < needed => {
                    let slack = punctuality
                        .slack_for(&prospect, needed)
                        .ok_or(Refusal::Unsure { confidence: *confidence })?;
                    earliest_finish = period.end.max(now + slack + length);
                }
                Some(deadline) if period.end > deadline && may_be_sooner && now + length <= deadline => {
                    (period, earliest_finish) =
                        (Period { start: deadline - length, end: deadline }, deadline);
                    remark = Some(Remark::ByForecast);
                }
                _ => {}
            }
        }
        // A refusal for lateness quotes the price of the promise that could be made.
        if ask.deadline.is_some()
            && surety.as_ref().is_ok_and(|surety| Promise::is_insured(surety.confidence.max(needed)))
        {
            rate = with_premium(rate);
        }
        let cost = rate.for_time(time);
        if let Some(budget) = ask.budget.filter(|budget| cost > *budget) {
            return Err(Refusal::TooDear { cost, budget });
        }
        if cost > ask.available {
            return Err(Refusal::TooPoor { cost, available: ask.available, is_capped: ask.is_capped });
        }
        if ask.deadline.is_some_and(|deadline| earliest_finish > deadline) {
            return Err(Refusal::TooLate { earliest_finish });
        }
        Ok(Offer {
            site: self.profile.name.clone(),
            access,
            start: period.start,
            finish_by: period.end,
            surety: surety.ok(),
            rate,
            bid: rate,
            free_cpus: self.plan.free_cpus(period.start),
            max_cost: cost,
            cpu_hours: hours(access.cpus, time),
            remark,
            lanes,
        })
    }

    fn surety(&self, request: &Request, now: Instant) -> Result<Surety, Refusal> {
        if !self.is_online(now) {
            return Err(Refusal::Offline);
        }
        if self.is_dedicated() {
            return Ok(Surety { grade: Grade::Firm, confidence: 1.0 });
        }
        if request.firm && !self.reserves_for(request) {
            return Err(Refusal::NotFirm);
        }
        if let Some(option) = request.slurm_options.iter().find(|option| option.effect == Effect::Start) {
            return Err(Refusal::Unplannable { argument: option.argument.clone() });
        }
        if self.reserves_for(request) {
            return Ok(Surety { grade: Grade::Firm, confidence: 1.0 });
        }
        let lately = self.profile.record.lately(now);
        if self.plan.inventory.habits.hides_jobs && lately.is_empty() {
            return Err(Refusal::HiddenQueue);
        }
        let confidence = lately.chance();
        if confidence < request.confidence.unwrap_or(DEFAULT_CONFIDENCE) {
            return Err(Refusal::Unsure { confidence });
        }
        Ok(Surety { grade: Grade::Likely, confidence })
    }

    fn remark(&self, now: Instant) -> Option<Remark> {
        let habits = &self.plan.inventory.habits;
        if !self.is_online(now) {
            Some(Remark::Offline)
        } else if habits.hides_jobs || habits.hides_reservations {
            Some(Remark::HiddenQueue)
        } else {
            (self.profile.terms.as_ref().is_some_and(|terms| !terms.dedicated && !terms.reserves)
                && self.profile.record.lately(now).is_empty())
            .then_some(Remark::NoRecord)
        }
    }
}
