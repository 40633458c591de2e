//! One site's answer to a job: an offer of a start, a finish and a price, or the reason for none.

use crate::access::Access;
use crate::fit::Demand;
use crate::job::{Grade, Promise};
use crate::plan::Slot;
use crate::request::{Effect, Preference, Request};
use crate::schedule::Resources;
use crate::site::Site;
use crate::{Account, Credits, Instant, SiteName, Span};

/// The chance that a `likely` promise needs unless the job asks for another.
const DEFAULT_CONFIDENCE: f64 = 0.95;
/// What a kept promise pays on top, in percent, for the owner's risk of earning nothing.
const PREMIUM_PERCENT: u64 = 20;
/// The most attempts that are booked side by side for a promised array.
const MOST_LANES: u32 = 256;
/// Booked beside each task's limit in a lane, for starting and reaping it.
const TASK_SLACK: Span = Span::from_millis(50);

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
    pub max_cost: Credits,
    pub cpu_hours: f64,
    pub remark: Option<Remark>,
    /// What is booked if the offer is a promise and is taken.
    pub lanes: Vec<Lane>,
}

/// How sure a promise is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Surety {
    pub grade: Grade,
    pub confidence: f64,
}

/// Tasks that run one after the other in one slot.
#[derive(Clone, Debug, PartialEq)]
pub struct Lane {
    pub slot: Slot,
    pub tasks: u32,
    pub limit: Span,
}

/// What an offer rests on, where that is less than usual.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remark {
    Offline,
    HiddenQueue,
    NoRecord,
}

/// Why a site made no offer. Shown to the user, so each case carries what would help.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NotJoined,
    /// It neither trusts the user nor lends.
    Closed,
    /// It lends, and so runs the user's portable jobs only.
    NotPortable,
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
            (offer.remark == Some(Remark::Offline), cost_first, time, offer.max_cost, offer.finish_by)
        });
    }
}

impl Site {
    /// The plan is changed to try an array's lanes, and is left as it was.
    pub(crate) fn offer(&mut self, ask: Ask<'_>, now: Instant) -> Result<Offer, Refusal> {
        let request = ask.request;
        let access = self.access(ask.user, request)?;
        if let Some(quota) = self.plan.exceeded_quota(access.partition, &request.resources, now) {
            return Err(Refusal::Quota { name: quota.name.clone(), limit: quota.limit });
        }
        let mut surety = self.surety(request, now);
        let mut rate = self.rate(ask.payer, access);
        let from = ask.not_before.max(now);
        let (lanes, start, finish_by) = if ask.deadline.is_some() {
            surety.clone()?;
            let lanes = self.best_lanes(request, access, from, now)?;
            let start = lanes.iter().map(|lane| lane.slot.period.start).min().unwrap_or(now);
            let finish_by = end_of(&lanes);
            (lanes, start, finish_by)
        } else {
            let slot = self.plan.earliest(access.partition, &request.resources, request.limit(), from, now);
            let period = slot.ok_or(Refusal::MachinesDown)?.period;
            let rounds = request.task_count().div_ceil(self.width(request, access));
            let backlog = self.backlog();
            (Vec::new(), period.start + backlog, period.end + backlog + request.limit() * (rounds - 1))
        };

        let mut earliest_finish = finish_by;
        if let Ok(Surety { grade: Grade::Likely, confidence }) = &mut surety {
            let last_start = lanes.iter().map(|lane| lane.slot.period.start).max().unwrap_or(start);
            let prospect = self.prospect(request, access.partition, last_start, now);
            let (punctuality, length) = (&self.profile.punctuality, finish_by - last_start);
            let slack = ask.deadline.map_or(prospect.planned_wait, |deadline| deadline - now - length);
            *confidence = confidence.min(punctuality.chance(&prospect, slack));
            if ask.deadline.is_some() {
                let needed =
                    punctuality.slack_for(&prospect, request.confidence.unwrap_or(DEFAULT_CONFIDENCE));
                earliest_finish =
                    finish_by.max(now + needed.ok_or(Refusal::Unsure { confidence: *confidence })? + length);
            }
        }
        // A refusal for lateness quotes the price of the promise that could be made.
        let insured = |surety: &Surety| {
            Promise::is_insured(surety.confidence.max(request.confidence.unwrap_or(DEFAULT_CONFIDENCE)))
        };
        if ask.deadline.is_some() && surety.as_ref().is_ok_and(insured) {
            rate = rate.scaled(100 + PREMIUM_PERCENT, 100);
        }
        let time = request.limit() * request.task_count();
        let cost = rate.for_time(time);
        if let Some(budget) = request.budget.filter(|budget| cost > *budget) {
            return Err(Refusal::TooDear { cost, budget });
        }
        if cost > ask.available {
            return Err(Refusal::TooPoor { cost, available: ask.available });
        }
        if ask.deadline.is_some_and(|deadline| earliest_finish > deadline) {
            return Err(Refusal::TooLate { earliest_finish });
        }
        Ok(Offer {
            site: self.profile.name.clone(),
            access,
            start,
            finish_by,
            surety: surety.ok(),
            rate,
            max_cost: cost,
            cpu_hours: access.cpus as f64 * time.secs_f64() / Span::HOUR.secs_f64(),
            remark: self.remark(now),
            lanes,
        })
    }

    /// How many of an array's tasks would run side by side if the site were idle.
    pub(crate) fn width(&self, request: &Request, access: Access) -> u32 {
        let inventory = &self.plan.inventory;
        let Some(array) = &request.array else { return 1 };
        let partition = &inventory.partitions[access.partition as usize];
        let side_by_side = Demand::new(&request.resources, partition, inventory).side_by_side();
        side_by_side.min(array.at_once.unwrap_or(u32::MAX)).min(request.task_count()).max(1)
    }

    fn surety(&self, request: &Request, now: Instant) -> Result<Surety, Refusal> {
        if !self.is_online(now) {
            return Err(Refusal::Offline);
        }
        if self.is_dedicated() {
            return Ok(Surety { grade: Grade::Firm, confidence: 1.0 });
        }
        if request.firm {
            return Err(Refusal::NotFirm);
        }
        if let Some(option) = request.slurm_options.iter().find(|option| option.effect == Effect::Start) {
            return Err(Refusal::Unplannable { argument: option.argument.clone() });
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
            (!self.is_dedicated() && self.profile.record.lately(now).is_empty()).then_some(Remark::NoRecord)
        }
    }

    /// Tries the full width and its halves, since on a busy site a few long lanes can end before many short.
    fn best_lanes(
        &mut self,
        request: &Request,
        access: Access,
        from: Instant,
        now: Instant,
    ) -> Result<Vec<Lane>, Refusal> {
        let widest = self.width(request, access).min(MOST_LANES);
        let widths = std::iter::successors(Some(widest), |width| (*width > 1).then_some(width / 2));
        let tries = widths.map(|width| self.lanes(request, access, width, from, now));
        tries
            .min_by_key(|lanes| lanes.as_deref().map_or(Instant::NEVER, end_of))
            .unwrap_or(Err(Refusal::MachinesDown))
    }

    fn lanes(
        &mut self,
        request: &Request,
        access: Access,
        width: u32,
        from: Instant,
        now: Instant,
    ) -> Result<Vec<Lane>, Refusal> {
        let longest = self.plan.inventory.partitions[access.partition as usize].max_time;
        let mut lanes = Vec::new();
        let mut left = request.task_count();
        let booked = (1..=width).rev().try_for_each(|lanes_left| {
            let tasks = left.div_ceil(lanes_left);
            let limit = request.limit() * tasks + TASK_SLACK * (tasks - 1);
            if longest.is_some_and(|longest| limit > longest) {
                return Err(Refusal::TooManyToPromise);
            }
            let slot = self.plan.earliest(access.partition, &request.resources, limit, from, now);
            let slot = slot.ok_or(Refusal::MachinesDown)?;
            self.plan.take(&slot);
            lanes.push(Lane { slot, tasks, limit });
            left -= tasks;
            Ok(())
        });
        lanes.iter().for_each(|lane| self.plan.give(&lane.slot));
        booked.map(|()| lanes)
    }
}

fn end_of(lanes: &[Lane]) -> Instant {
    lanes.iter().map(|lane| lane.slot.period.end).max().unwrap_or(Instant::NEVER)
}
