//! A contract: what taking an offer fixes between a user and the grid.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Credits, Instant, SiteName};

/// The stated chance from which a miss costs the user nothing. A kept promise pays a premium for
/// that.
const INSURED_FROM: f64 = 0.95;

/// A job's price and promise. A sweep starts with neither, and gets them once it is measured.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contract {
    /// The price that holds at the site whose offer was taken.
    pub quoted: Option<Quoted>,
    /// The credits that are set aside for the job, and so the most that it can cost.
    pub hold: Credits,
    /// The most that an hour of one task may cost at any other site, so that the hold covers every
    /// task.
    pub max_rate: Credits,
    /// What the job bids for a CPU-hour in an auction.
    pub bid: Credits,
    pub promise: Option<Promise>,
    /// The promise for the first try, once that is over and the job goes on with later ones.
    pub settled: Option<Box<Promise>>,
}

/// One site's price for a job.
#[derive(Clone, Debug, PartialEq)]
pub struct Quoted {
    pub site: SiteName,
    /// The price of an hour of one task.
    pub rate: Credits,
    /// Whether the engine took the job although Feira's model expects it not to start.
    pub is_doubted: bool,
}

/// An accepted deadline.
#[derive(Clone, Debug, PartialEq)]
pub struct Promise {
    pub site: SiteName,
    pub deadline: Instant,
    /// The end of the job's booking.
    pub finish_by: Instant,
    pub grade: Grade,
    /// The chance that was stated.
    pub confidence: f64,
    pub warning: Warning,
    /// Whether the user has been told that the deadline has passed.
    pub told_missed: bool,
    /// The verdict, once the job has ended. It stays absent if the job was cancelled before its
    /// deadline.
    pub kept: Option<bool>,
    /// Whose fault a miss was.
    pub blame: Option<Blame>,
}

/// The party on whom a missed promise is laid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    /// This site started the job late, lost it, or was away.
    Site(SiteName),
    /// A job that it comes after was late at this other site.
    Predecessor(SiteName),
    /// The user held the job up, or their own job or agent failed.
    User,
    /// The broker was away, has forgotten what became of the job, or has misjudged a sweep.
    Broker,
}

/// Whether a promise is or has been at risk. Its user is warned only the first time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warning {
    NotGiven,
    /// No site's plan ends the job in time. It may still be in time, since jobs end before their
    /// limits.
    Stands,
    Lifted,
}

/// How sure a promise is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Grade {
    /// Feira controls the capacity and has booked the whole time limit. Only a fault breaks it.
    Firm,
    /// The job fits the current plan of somebody else's queue.
    Likely,
}

impl Contract {
    pub(crate) fn quoted_at(&self, site: &SiteName) -> Option<&Quoted> {
        self.quoted.as_ref().filter(|quoted| quoted.site == *site)
    }

    /// Whether a miss would cost the user nothing.
    pub(crate) fn is_insured(&self) -> bool {
        self.promise
            .as_ref()
            .is_some_and(|promise| Promise::is_insured(promise.confidence))
    }
}

impl Promise {
    pub(crate) fn new(
        site: SiteName,
        deadline: Instant,
        finish_by: Instant,
        grade: Grade,
        confidence: f64,
    ) -> Self {
        Self {
            site,
            deadline,
            finish_by,
            grade,
            confidence,
            warning: Warning::NotGiven,
            told_missed: false,
            kept: None,
            blame: None,
        }
    }

    /// Whether a miss of a promise with this chance costs the user nothing.
    pub fn is_insured(confidence: f64) -> bool {
        confidence >= INSURED_FROM
    }

    /// Makes a `firm` promise `likely`, with about this chance. It stays insured.
    pub(crate) fn weaken(&mut self, confidence: f64) {
        if self.grade == Grade::Firm {
            (self.grade, self.confidence) = (Grade::Likely, confidence.max(INSURED_FROM));
        }
    }

    pub fn is_at_risk(&self) -> bool {
        self.warning == Warning::Stands
    }
}

impl Blame {
    /// The party as JSON spells it.
    pub fn as_str(&self) -> &'static str {
        match self {
            Self::Site(_) => "site",
            Self::Predecessor(_) => "predecessor",
            Self::User => "user",
            Self::Broker => "broker",
        }
    }

    /// The site that the miss counts against.
    pub fn site(&self) -> Option<&SiteName> {
        match self {
            Self::Site(site) | Self::Predecessor(site) => Some(site),
            Self::User | Self::Broker => None,
        }
    }
}

impl Grade {
    /// The grade as JSON spells it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Firm => "firm",
            Self::Likely => "likely",
        }
    }
}
