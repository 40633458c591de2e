//! The broker: one state machine that the server and the laboratory both drive.
//!
//! Each input is a method that is given the time. Afterwards [`Broker::take_changes`] tells what to
//! store and whom to wake, and [`Broker::wake_at`] when to call [`Broker::tick`].

mod accounts;
mod admission;
mod auction;
mod bookings;
mod dispatch;
mod explain;
mod foresight;
mod invariants;
mod leases;
mod machines;
mod occupancy;
mod orders;
mod progress;
mod readback;
mod removal;
mod service;
mod settlement;
mod sites;
mod sweeps;
mod trials;
mod watch;
mod workstations;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

pub use admission::{Rejection, Submission};
pub use explain::{Standing, Wait};
pub use foresight::Expectation;
pub use machines::ClosedPeriod;
pub use occupancy::Occupancy;
pub use orders::Instructions;
pub use watch::Notice;
pub use workstations::{Member, Pools};

use crate::market::accounts::Accounts;
use crate::market::group::Group;
use crate::market::ledger::{Entry, Ledger};
use crate::market::rules::Rules;
use crate::model::limits::Limits;
use crate::model::schedule::Inventory;
use crate::predict::forecast::RunTimes;
use crate::predict::history;
use crate::sites::machine_state::MachineState;
use crate::sites::site::{Profile, Site};
use crate::work::attempt::Attempt;
use crate::work::job::Job;
use crate::work::open_attempts::OpenAttempts;
use crate::work::open_jobs::OpenJobs;
use crate::{Account, AttemptId, Instant, JobId, SiteName};

/// The open jobs, the sites and the credits of one grid.
#[derive(Debug, Default)]
pub struct Broker {
    pub ledger: Ledger,
    pub rules: Rules,
    limits: Limits,
    accounts: Accounts,
    sites: BTreeMap<SiteName, Site>,
    jobs: OpenJobs,
    attempts: OpenAttempts,
    /// Sites that may be able to start something, the first choice first.
    sites_to_dispatch: VecDeque<SiteName>,
    /// The sites whose latest schedules have not been held against the movable attempts.
    sites_with_new_schedule: BTreeSet<SiteName>,
    /// When each open sweep is next looked over.
    reviews: BTreeMap<JobId, Instant>,
    /// What was known of each attempt in an engine's queue when its job was first sent to one.
    wait_samples: BTreeMap<AttemptId, foresight::WaitSample>,
    /// Learned from Feira's own jobs, at every site.
    run_times: RunTimes,
    kinds: BTreeMap<u64, machines::Kind>,
    /// The machines on which tasks keep failing.
    suspects: BTreeSet<(SiteName, String)>,
    /// For each profile, the one last used first.
    pools: Vec<Pools>,
    are_speeds_stale: bool,
    changes: Changes,
}

/// What a broker starts from.
#[derive(Debug, Default)]
pub struct Saved {
    pub ledger: Ledger,
    pub groups: BTreeMap<Account, Group>,
    pub removed_users: BTreeSet<Account>,
    /// When the last allowances were granted.
    pub allowed_at: Instant,
    pub sites: Vec<(Profile, Inventory)>,
    pub machines: Vec<(SiteName, MachineState)>,
    pub open_jobs: Vec<Box<Job>>,
    pub open_attempts: Vec<Attempt>,
    /// The last to have ended, oldest first, to learn run times from.
    pub recent_jobs: Vec<Job>,
    pub last_job: JobId,
    pub last_attempt: AttemptId,
}

/// What has changed. All of it is stored together before any of it is shown or ordered.
#[derive(Debug, Default)]
pub struct Changes {
    /// The open jobs and attempts that have changed, to be read from the broker.
    pub jobs: BTreeSet<JobId>,
    pub attempts: BTreeSet<AttemptId>,
    /// The jobs and attempts that ended in this step, and so have left the broker.
    pub ended_jobs: Vec<Job>,
    pub ended_attempts: Vec<Attempt>,
    pub profiles: BTreeSet<SiteName>,
    pub inventories: BTreeSet<SiteName>,
    /// One that its site no longer has is forgotten.
    pub machines: BTreeSet<(SiteName, String)>,
    pub periods: Vec<ClosedPeriod>,
    pub entries: Vec<Entry>,
    pub groups: BTreeSet<Account>,
    pub allowed_at: Option<Instant>,
    pub notices: Vec<Notice>,
    /// For the sites' histories.
    pub records: Vec<history::Record>,
    /// The sites that have something new to start or stop.
    pub orders: BTreeSet<SiteName>,
    /// Whether an agent has answered a trial.
    pub has_trial_answers: bool,
}

impl Broker {
    pub fn restore(saved: Saved, limits: Limits, now: Instant) -> Self {
        let sites = saved.sites.into_iter();
        let mut broker = Self {
            ledger: saved.ledger,
            accounts: Accounts::restore(saved.groups, saved.removed_users, saved.allowed_at),
            limits,
            sites: sites
                .map(|(profile, inventory)| {
                    (profile.name.clone(), Site::new(profile, inventory, now))
                })
                .collect(),
            jobs: OpenJobs::restore(saved.open_jobs, saved.last_job),
            attempts: OpenAttempts::after(saved.last_attempt),
            are_speeds_stale: true,
            ..Self::default()
        };
        for (site, machine) in saved.machines {
            broker
                .site_mut(&site)
                .machines
                .insert(machine.latest.name.clone(), machine);
        }
        broker.name_borrowers();
        saved
            .recent_jobs
            .iter()
            .for_each(|job| broker.learn_run_time(job));
        saved
            .open_attempts
            .into_iter()
            .for_each(|attempt| broker.file_attempt(attempt));
        for id in broker.jobs.ids() {
            broker.enqueue(id);
            // Its agents call back first, lest it seem to have no site.
            broker.reviews.extend(
                broker.jobs[&id]
                    .sweep()
                    .map(|_| (id, now + crate::Span::from_secs(5))),
            );
        }
        broker
    }

    /// Does what has fallen due.
    pub fn tick(&mut self, now: Instant) {
        let due = self.sites.iter().filter(|(_, site)| site.wake_at <= now);
        for name in due.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.give_up_on_silence(&name, now);
            self.mark_for_dispatch(&name);
        }
        self.grant_allowances(now);
        self.pass_deadlines(now);
        self.compare_speeds();
        self.watch(now);
        self.review_sweeps(now);
        self.dispatch(now);
    }

    pub fn wake_at(&self) -> Instant {
        let others = [
            self.jobs.next_deadline(),
            self.sites_with_new_schedule
                .first()
                .map(|_| Instant::default()),
        ];
        self.sites
            .values()
            .map(|site| site.wake_at)
            .chain(others.into_iter().flatten())
            .chain(self.reviews.values().copied())
            .fold(self.allowance_due(), Instant::min)
    }

    /// Whether a job waits that a new schedule could start or move.
    pub fn has_waiting_jobs(&self) -> bool {
        !self.attempts.movable().is_empty()
            || self.sites.values().any(|site| !site.queue.is_empty())
    }

    pub fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        changes.jobs = self.jobs.take_changed();
        changes.attempts = self.attempts.take_changed();
        changes.groups = self.accounts.take_changed();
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

    pub fn last_job(&self) -> JobId {
        self.jobs.last_id()
    }

    pub fn open_jobs(&self) -> impl DoubleEndedIterator<Item = &Job> {
        self.jobs.iter()
    }

    /// One that has not been removed.
    pub fn site(&self, name: &SiteName) -> Result<&Site, Rejection> {
        self.sites
            .get(name)
            .filter(|site| !site.profile.removed)
            .ok_or_else(|| Rejection::no_site(name))
    }

    /// An open attempt.
    pub fn attempt(&self, id: AttemptId) -> Option<&Attempt> {
        self.attempts.get(&id)
    }

    fn enqueue_all(&mut self) {
        self.jobs.ids().into_iter().for_each(|id| self.enqueue(id));
    }

    fn site_mut(&mut self, name: &SiteName) -> &mut Site {
        self.sites.get_mut(name).expect("sites are never removed")
    }

    fn mark_for_dispatch(&mut self, name: &SiteName) {
        if !std::mem::replace(&mut self.site_mut(name).needs_dispatch, true) {
            self.sites_to_dispatch.push_back(name.clone());
        }
    }
}
