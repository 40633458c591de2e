//! The broker: one state machine that the server and the laboratory both drive.
//!
//! Each input is a method that is given the time. Afterwards [`Broker::take_changes`] tells what to
//! store and whom to wake, and [`Broker::wake_at`] when to call [`Broker::tick`].

mod admission;
mod bookings;
mod dispatch;
mod explain;
mod foresight;
mod orders;
mod progress;
mod settlement;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use admission::{Rejection, Submission};
pub use explain::{Standing, Wait};
pub use foresight::{ENGINE_JOB_NAME, Expectation, Sooner};
pub use orders::Instructions;

use crate::attempt::Attempt;
use crate::forecast::{Punctuality, RunTimes};
use crate::history;
use crate::job::Job;
use crate::ledger::{Entry, Ledger};
use crate::limits::Limits;
use crate::plan::Plan;
use crate::schedule::{Inventory, Schedule, Terms};
use crate::site::{Profile, Record, Site};
use crate::{Account, AttemptId, Credits, Instant, JobId, SiteName};

/// The open jobs, the sites and the credits of one grid.
#[derive(Debug, Default)]
pub struct Broker {
    pub ledger: Ledger,
    limits: Limits,
    sites: BTreeMap<SiteName, Site>,
    jobs: BTreeMap<JobId, Job>,
    attempts: BTreeMap<AttemptId, Attempt>,
    /// Each open job with a job that awaits it.
    dependents: BTreeSet<(JobId, JobId)>,
    last_job: JobId,
    last_attempt: AttemptId,
    last_turn: u64,
    /// Sites that may be able to start something, the first choice first.
    stirred: VecDeque<SiteName>,
    /// Learned from Feira's own jobs, at every site.
    run_times: RunTimes,
    changes: Changes,
}

/// What a broker starts from.
#[derive(Debug, Default)]
pub struct Saved {
    pub ledger: Ledger,
    pub sites: Vec<(Profile, Inventory)>,
    pub open_jobs: Vec<Job>,
    pub open_attempts: Vec<Attempt>,
    /// The last to have ended, oldest first, to learn run times from.
    pub recent_jobs: Vec<Job>,
    pub last_job: JobId,
    pub last_attempt: AttemptId,
}

/// What has changed. All of it is stored together before any of it is shown or ordered.
#[derive(Debug, Default)]
pub struct Changes {
    /// Open ones, to be read from the broker.
    pub jobs: BTreeSet<JobId>,
    pub attempts: BTreeSet<AttemptId>,
    /// These have left the broker.
    pub ended_jobs: Vec<Job>,
    pub ended_attempts: Vec<Attempt>,
    pub profiles: BTreeSet<SiteName>,
    pub inventories: BTreeSet<SiteName>,
    pub entries: Vec<Entry>,
    /// For the sites' histories.
    pub records: Vec<history::Record>,
    /// The sites that have something new to start or stop.
    pub orders: BTreeSet<SiteName>,
}

impl Broker {
    pub fn restore(saved: Saved, limits: Limits, now: Instant) -> Self {
        let sites = saved.sites.into_iter();
        let mut broker = Self {
            ledger: saved.ledger,
            limits,
            sites: sites
                .map(|(profile, inventory)| (profile.name.clone(), Site::new(profile, inventory, now)))
                .collect(),
            last_turn: saved.open_jobs.iter().map(|job| job.course.turn).max().unwrap_or(0),
            jobs: saved.open_jobs.into_iter().map(|job| (job.id, job)).collect(),
            last_job: saved.last_job,
            last_attempt: saved.last_attempt,
            ..Self::default()
        };
        saved.recent_jobs.iter().for_each(|job| broker.learn_run_time(job));
        saved.open_attempts.into_iter().for_each(|attempt| broker.file_attempt(attempt));
        for id in broker.jobs.keys().copied().collect::<Vec<_>>() {
            broker.dependents.extend(broker.jobs[&id].course.awaits.iter().map(|&first| (first, id)));
            broker.enqueue(id);
        }
        broker
    }

    /// False if the name is taken.
    pub fn add_site(&mut self, name: SiteName, owner: Account, price: Credits, now: Instant) -> bool {
        if self.sites.contains_key(&name) {
            return false;
        }
        self.ledger.open(owner.clone());
        let profile = Profile {
            name: name.clone(),
            owner,
            price,
            terms: None,
            record: Record::default(),
            punctuality: Punctuality::default(),
        };
        self.sites.insert(name.clone(), Site::new(profile, Inventory::default(), now));
        self.changes.profiles.insert(name);
        true
    }

    /// Takes a site's new schedule in place of the last.
    pub fn handle_schedule(&mut self, name: &SiteName, terms: Terms, schedule: &Schedule, now: Instant) {
        let Some(site) = self.sites.get_mut(name) else { return };
        let new_terms = site.profile.terms.as_ref() != Some(&terms);
        let new_inventory = site.plan.inventory != schedule.inventory;
        let was_online = site.is_online(now);
        site.profile.terms = Some(terms);
        (site.planned_at, site.reported_at, site.heard_at, site.trouble) = (Some(now), Some(now), now, None);
        // The plan of a dedicated site is the broker's own, and holds until the machines change.
        if !site.is_dedicated() || new_inventory || new_terms || !was_online {
            site.plan = Plan::new(schedule, now);
            self.lay_out_attempts(name, new_inventory, now);
        }
        self.changes.profiles.extend(new_terms.then(|| name.clone()));
        self.changes.inventories.extend(new_inventory.then(|| name.clone()));
        if new_terms || new_inventory {
            self.jobs.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.enqueue(id));
        }
        self.stir(name);
        self.dispatch(now);
    }

    /// Notes that a site's last schedule still stands.
    pub fn handle_same_schedule(&mut self, name: &SiteName, now: Instant) {
        if let Some(site) = self.sites.get_mut(name).filter(|site| site.has_schedule()) {
            (site.planned_at, site.reported_at, site.heard_at) = (Some(now), Some(now), now);
        }
    }

    /// Notes that a site's agent cannot read its engine. The last schedule stands until it is too old.
    pub fn handle_trouble(&mut self, name: &SiteName, trouble: String, now: Instant) {
        if let Some(site) = self.sites.get_mut(name) {
            (site.reported_at, site.heard_at, site.trouble) = (Some(now), now, Some(trouble));
        }
    }

    /// Does what has fallen due.
    pub fn tick(&mut self, now: Instant) {
        let due = self.sites.iter().filter(|(_, site)| site.wake_at <= now);
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.give_up_on_silence(&name, now);
            self.stir(&name);
        }
        self.dispatch(now);
    }

    pub fn wake_at(&self) -> Instant {
        self.sites.values().map(|site| site.wake_at).min().unwrap_or(Instant::NEVER)
    }

    pub fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        changes.jobs.retain(|id| self.jobs.contains_key(id));
        changes.attempts.retain(|id| self.attempts.contains_key(id));
        changes.entries = self.ledger.take_entries();
        changes
    }

    pub fn limits(&self) -> Limits {
        self.limits
    }

    pub fn sites(&self) -> &BTreeMap<SiteName, Site> {
        &self.sites
    }

    /// An open job.
    pub fn job(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    /// An open attempt.
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts.get(&id)
    }

    fn job_mut(&mut self, id: JobId) -> &mut Job {
        self.changes.jobs.insert(id);
        self.jobs.get_mut(&id).expect("only open jobs are changed")
    }

    fn attempt_mut(&mut self, id: AttemptId) -> &mut Attempt {
        self.changes.attempts.insert(id);
        self.attempts.get_mut(&id).expect("only open attempts are changed")
    }

    fn site_mut(&mut self, name: &SiteName) -> &mut Site {
        self.sites.get_mut(name).expect("sites are never removed")
    }

    fn stir(&mut self, name: &SiteName) {
        if !self.stirred.contains(name) {
            self.stirred.push_back(name.clone());
        }
    }
}
