//! One site's answer to a job: an offer of a start, a finish and a price, or the reason for none.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::model::request::{Preference, Request};
use crate::model::schedule::Resources;
use crate::quoting::contract;
use crate::quoting::lanes::Lane;
use crate::quoting::rejection::Rejection;
use crate::sites::access::Access;
use crate::sites::availability::Unavailable;
use crate::sites::booking::PlannedLeg;
use crate::sites::bounds::BoundReached;
use crate::sites::consent::Consent;
use crate::work::contract::Grade;
use crate::{Account, Credits, Instant, SiteName, Span};

/// Every site's answer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quote {
    /// Best first.
    pub offers: Vec<Offer>,
    pub refusals: Vec<(SiteName, Refusal)>,
    /// How many workstations were not asked, since enough others would start the job at once.
    pub unasked: usize,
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
    /// The price for an hour of one task.
    pub rate: Credits,
    /// The most that such an hour costs in any of its legs.
    pub max_rate: Credits,
    /// The site's own rate, which a tender may raise.
    pub bid: Credits,
    pub max_cost: Credits,
    pub cpu_hours: f64,
    /// The CPUs that are free at its start. Of offers that are otherwise alike, the roomiest is
    /// taken.
    pub free_cpus: u64,
    pub remark: Option<Remark>,
    /// Why, by Feira's model, the engine will take the job and not start it. The start and finish
    /// then say nothing.
    pub doubt: Option<Refusal>,
    /// The engine could have been asked whether it takes the job, and no answer came.
    pub is_untried: bool,
    /// Feira has picked the partition, where the engine would have taken another.
    pub picks_partition: bool,
    /// Why the site takes no new work now, so that the job would wait for it.
    pub closed: Option<Unavailable>,
    /// At a workstation, the chance that its owner stays away.
    pub idle_chance: Option<f64>,
    /// The power of its first machine against those of the other offers, if the job has weights.
    pub power: f64,
    /// The legs of its first task, if the job is cut.
    pub legs: Vec<PlannedLeg>,
    /// What is booked if the offer is taken, and is a promise or a later window.
    pub lanes: Vec<Lane>,
}

/// What a user has seen of an offer that they take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShownOffer {
    pub start: Instant,
    pub max_cost: Credits,
    pub is_promised: bool,
    pub is_in_legs: bool,
}

/// How an offer has become worse since it was shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worse {
    Later,
    Dearer,
    Unpromised,
}

impl Offer {
    /// Whether taking it makes a promise.
    pub fn is_a_promise(&self, request: &Request) -> bool {
        contract::promise_of(self, request).is_some()
    }

    /// Whether its site takes work, and would have the job by this time but for its inputs' way.
    pub(super) fn starts_freely_by(&self, time: Instant) -> bool {
        let is_open = self.remark.is_none() && self.closed.is_none();
        is_open && self.start <= time + self.access.pace.staging
    }

    /// A start counts as the same within a minute of the one that was shown, or of the present.
    fn against(&self, shown: ShownOffer, request: &Request, now: Instant) -> Option<Worse> {
        if self.start > shown.start.max(now) + Span::MINUTE
            || self.is_in_legs() && !shown.is_in_legs
        {
            Some(Worse::Later)
        } else if self.max_cost > shown.max_cost {
            Some(Worse::Dearer)
        } else {
            (shown.is_promised && !self.is_a_promise(request)).then_some(Worse::Unpromised)
        }
    }

    fn is_in_legs(&self) -> bool {
        self.legs.len() > 1
    }
}

impl Quote {
    /// Leaves only the offer that is most like one that was shown, unless that has become worse.
    pub(crate) fn keep_to(
        &mut self,
        shown: ShownOffer,
        request: &Request,
        now: Instant,
    ) -> Result<(), Rejection> {
        self.offers.sort_by_key(|offer| {
            let is_worse = offer.against(shown, request, now).is_some();
            let distance = offer.start.millis().abs_diff(shown.start.millis());
            (is_worse, offer.is_in_legs() != shown.is_in_legs, distance)
        });
        self.offers.truncate(1);
        let worse = self.offers.first().and_then(|offer| {
            let how = offer.against(shown, request, now)?;
            Some(Rejection::Worse(how, Box::new(offer.clone())))
        });
        worse.map_or(Ok(()), Err)
    }

    /// The sites whose engines have refused the job, with their words.
    pub(crate) fn refused_by(&self) -> BTreeMap<SiteName, String> {
        Refusal::by_engines(&self.refusals).collect()
    }

    pub(crate) fn rank(&mut self, preference: Preference, request: &Request) {
        self.offers.sort_by_key(|offer| {
            // Engines round limits differently, so the start tells better which job ends first.
            let time = if request.may_spread() {
                offer.finish_by
            } else {
                offer.start
            };
            let cost_first = (preference == Preference::Cost).then_some(offer.max_cost);
            let is = |remark| offer.remark == Some(remark);
            let doubts = [
                offer.doubt.is_some(),
                is(Remark::Offline),
                offer.closed.is_some(),
                is(Remark::ByForecast),
            ];
            let power = Reverse(offer.power.to_bits());
            let among_equals = (
                offer.idle_chance.is_some(),
                power,
                offer.finish_by,
                Reverse(offer.free_cpus),
            );
            (doubts, cost_first, time, offer.max_cost, among_equals)
        });
        // A job goes where it is not expected to start only if it has no other site.
        if self.offers.first().is_some_and(|best| best.doubt.is_none()) {
            let doubted = self.offers.extract_if(.., |offer| offer.doubt.is_some());
            self.refusals
                .extend(doubted.filter_map(|offer| Some((offer.site, offer.doubt?))));
        }
        // A job waits for a site that is drained or set aside only if it has no other.
        if self
            .offers
            .first()
            .is_some_and(|best| best.closed.is_none() && best.remark != Some(Remark::Offline))
        {
            let shut = self.offers.extract_if(.., |offer| offer.closed.is_some());
            self.refusals
                .extend(shut.filter_map(|offer| Some((offer.site, Refusal::Shut(offer.closed?)))));
        }
    }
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
    /// It starts at an hour at which the workstation's owner is more often away.
    Quieter,
}

/// Why a site made no offer. Shown to the user, so each case carries what would help.
#[derive(Clone, Debug, PartialEq)]
pub enum Refusal {
    NotJoined,
    /// It neither trusts the user nor lends.
    Closed,
    /// It would lend, and has found that it cannot do so safely.
    CannotLend {
        words: String,
    },
    /// The user has given it only this consent, which does not cover the job.
    NoConsent(Consent),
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
    /// The job is portable, and asks for full consent all the same.
    NoFullConsent,
    /// The longest limit that is left beside the time for its setup.
    TooLongWithItsSetup {
        longest: Span,
        setup: Span,
    },
    SettingsNeedTrust,
    ContainerNeedsTrust,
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
    QsubOption {
        driver: String,
        option: String,
    },
    NoPartition {
        name: String,
        open: Vec<String>,
    },
    /// The agent's user has no such account or QOS at the engine.
    NoAssociation {
        account: Option<String>,
        qos: Option<String>,
    },
    /// The engine itself has refused these arguments.
    ByEngine {
        words: String,
        /// A partition that would hold the job, which has named none.
        way_out: Option<String>,
    },
    /// The machines are too few or too small, even when empty.
    TooLarge {
        machines: u32,
        largest: Resources,
        gpu_types: Vec<String>,
    },
    /// The job needs several machines, and the engine gives a job one.
    SeveralNodes,
    TooLong {
        longest: Span,
    },
    /// Even the shortest leg is longer than the site allows.
    LegTooLong {
        has_a_setup: bool,
        longest: Span,
    },
    /// Its windows are so short that the job would need more legs than are planned.
    TooManyLegs,
    LegsAreNotFirm,
    Quota {
        name: String,
        limit: u64,
    },
    /// The engine starts no job of fewer than these.
    BelowMinimum {
        cpus: u64,
        gpus: u64,
    },
    /// The little that the engine shows of its machines does not suit the job.
    HiddenMachines,
    MachinesDown,
    /// No promise can be made without a current schedule.
    Offline,
    /// It takes no new work now.
    Shut(Unavailable),
    NoRoomForInputs {
        free_mb: u64,
    },
    NotFirm,
    /// A reservation is made when the job joins the queue, which may hold only so many of Feira's.
    QueueIsFull {
        most: usize,
    },
    HiddenQueue,
    /// Jobs in its partition give way to others.
    Preemptible,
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
    /// The sites that have refused a job which is quoted again, with their words.
    pub refused_by: &'a BTreeMap<SiteName, String>,
}

impl Ask<'_> {
    /// Fails if a site has refused the job before.
    pub(crate) fn check_not_refused(&self, site: &SiteName) -> Result<(), Refusal> {
        match self.refused_by.get(site) {
            Some(words) => Err(Refusal::ByEngine {
                words: words.clone(),
                way_out: None,
            }),
            None => Ok(()),
        }
    }

    /// Fails if the job's budget or its payer's credits do not cover a cost.
    pub(crate) fn check_cost(&self, cost: Credits) -> Result<(), Refusal> {
        if let Some(budget) = self.budget.filter(|budget| cost > *budget) {
            return Err(Refusal::TooDear { cost, budget });
        }
        if cost > self.available {
            return Err(Refusal::TooPoor {
                cost,
                available: self.available,
                is_capped: self.is_capped,
            });
        }
        Ok(())
    }
}

impl Refusal {
    /// The engines' own refusals among some, each with its site.
    pub(crate) fn by_engines(all: &[(SiteName, Self)]) -> impl Iterator<Item = (SiteName, String)> {
        all.iter().filter_map(|(site, refusal)| match refusal {
            Self::ByEngine { words, .. } => Some((site.clone(), words.clone())),
            _ => None,
        })
    }
}

impl From<BoundReached> for Refusal {
    fn from(bound: BoundReached) -> Self {
        match bound {
            BoundReached::LentCpus { most } => Self::LentOut { cpus: most },
            BoundReached::CpuHours { left } => Self::SpentOut { cpu_hours: left },
        }
    }
}
