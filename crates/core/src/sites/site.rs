//! A site as the broker holds it: its profile, its plan, and the work that is or may go there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::files::{Digest, total_size};
use crate::model::inquiry::Inquiry;
use crate::model::request::Request;
use crate::model::schedule::{AgentPolicy, Inventory, Partition, Schedule};
use crate::model::setup::EnvironmentId;
use crate::planning::fit::Size;
use crate::planning::plan::Plan;
use crate::predict::forecast::{Forecaster, Punctuality};
use crate::predict::signature::{IDLE_BELOW, Sighting};
use crate::sites::access::Access;
use crate::sites::booking::Bookings;
use crate::sites::consent::Consent;
use crate::sites::contact::LastHeard;
use crate::sites::kind::SiteKind;
use crate::sites::link::Link;
use crate::sites::machine_state::MachineState;
use crate::sites::pace::Pace;
use crate::sites::policy::SitePolicy;
use crate::sites::track_record::TrackRecord;
use crate::sites::trials::Trials;
use crate::{Account, Credits, Instant, SiteName, Span};

/// How long no `firm` promise rests on reservations at a site whose engine has refused one.
const REFUSAL_HOLDS: Span = Span::HOUR;

/// One cluster or one machine.
#[derive(Clone, Debug)]
pub struct Site {
    pub(super) profile: Profile,
    pub(super) kind: SiteKind,
    pub(super) plan: Plan,
    pub(super) heard: LastHeard,
    pub(super) bookings: Bookings,
    /// The CPU-seconds of the jobs that wait at the broker, and are expected to run here.
    pub(super) expected_cpu_seconds: u128,
    /// What the site's history teaches, if it has one.
    pub(super) forecaster: Option<Arc<Forecaster>>,
    /// The members of the group that the site lends to, if it lends to one alone.
    pub(super) borrowers: BTreeSet<Account>,
    /// The members of the group that owns the site, if one does.
    pub(super) members: BTreeSet<Account>,
    /// When the engine last refused a reservation.
    pub(super) reservation_refused_at: Option<Instant>,
    /// Since when the broker has listened without a break.
    pub(super) listening_since: Instant,
    /// The machines of which a reading has come, by name.
    pub(super) machines: Arc<BTreeMap<String, MachineState>>,
    /// Whether any reading has come since the broker started.
    pub(super) has_readings: bool,
    pub(super) trials: Trials,
    /// The largest contents in the site's cache, as its agent last told them.
    pub(super) cached: BTreeSet<Digest>,
}

/// What is stored of a site, beside its inventory.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    pub name: SiteName,
    pub owner: Account,
    /// The user who added the site. In a group that owns it, they count as earning what it does.
    pub keeper: Account,
    pub is_added_by_an_administrator: bool,
    /// What users have said of which of their jobs may come here.
    pub consents: BTreeMap<Account, Consent>,
    pub policy: SitePolicy,
    /// What Feira's ended attempts have used here.
    pub used_cpu_hours: f64,
    /// What the site's agent accepts. It is absent until one has joined.
    pub agent_policy: Option<AgentPolicy>,
    pub record: TrackRecord,
    pub punctuality: Punctuality,
    /// The owner's reason, while they want no new work here.
    pub drained: Option<String>,
    /// The agent's link to the broker.
    pub link: Link,
    /// The agent's links to the other agents that it probes.
    pub peers: BTreeMap<SiteName, Link>,
    /// A workstation's pool, with all components weighed alike.
    pub pool: Option<usize>,
    /// A removed site stays in the books, since ended jobs and its record name it.
    pub removed: bool,
    /// The instance of the agent that serves the site.
    pub agent: Option<String>,
    /// What the site has still to answer after a restore.
    pub inquiry: Option<Inquiry>,
    /// The environments that the site has built, as far as it has said.
    pub environments: BTreeSet<EnvironmentId>,
}

impl Site {
    pub(super) fn new(profile: Profile, inventory: Inventory, now: Instant) -> Self {
        let nothing_runs = Schedule {
            inventory,
            ..Schedule::default()
        };
        Self {
            kind: SiteKind::of(profile.agent_policy.as_ref()),
            profile,
            plan: Plan::new(&nothing_runs, now),
            heard: LastHeard::at(now),
            bookings: Bookings::default(),
            expected_cpu_seconds: 0,
            forecaster: None,
            borrowers: BTreeSet::new(),
            members: BTreeSet::new(),
            reservation_refused_at: None,
            listening_since: now,
            machines: Arc::default(),
            has_readings: false,
            trials: Trials::default(),
            cached: BTreeSet::new(),
        }
    }

    pub fn name(&self) -> &SiteName {
        &self.profile.name
    }

    pub fn profile(&self) -> &Profile {
        &self.profile
    }

    pub fn agent_policy(&self) -> Option<&AgentPolicy> {
        self.profile.agent_policy.as_ref()
    }

    pub fn kind(&self) -> &SiteKind {
        &self.kind
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn machines(&self) -> &BTreeMap<String, MachineState> {
        &self.machines
    }

    /// The partition that a job would run in.
    pub(crate) fn partition(&self, access: Access) -> &Partition {
        &self.plan.inventory.partitions[access.route.partition as usize]
    }

    pub(crate) fn forecaster(&self) -> Option<&Forecaster> {
        self.forecaster.as_deref()
    }

    pub(crate) fn trials(&self) -> &Trials {
        &self.trials
    }

    pub(crate) fn is_a_borrower(&self, user: &Account) -> bool {
        self.borrowers.contains(user) || self.members.contains(user)
    }

    /// The user who added the site for a group of theirs.
    pub fn member_keeper(&self) -> Option<&Account> {
        self.members.get(&self.profile.keeper)
    }

    /// Whether the site is an account's own: it owns the site, or has added it for its group.
    pub(crate) fn is_own(&self, account: &Account) -> bool {
        self.profile.owner == *account || self.member_keeper() == Some(account)
    }

    /// What an hour of one task costs a payer, in a period of which `booked` is taken. One's own
    /// site is free.
    pub(crate) fn rate_if(
        &self,
        payer: &Account,
        size: Size,
        booked: impl FnOnce() -> f64,
    ) -> Credits {
        match self.is_own(payer) {
            true => Credits::ZERO,
            false => self.profile.policy.rate(size, booked),
        }
    }

    /// Whether a user answers for the site, so that their word alone counts against it.
    pub(crate) fn is_run_by(&self, user: &Account) -> bool {
        self.profile.owner == *user || self.profile.keeper == *user
    }

    pub(crate) fn note_refused_reservation(&mut self, now: Instant) {
        self.reservation_refused_at = Some(now);
    }

    /// Whether the engine can be expected to make a reservation, having refused none lately.
    pub(crate) fn may_reserve(&self, now: Instant) -> bool {
        self.reservation_refused_at
            .is_none_or(|at| now - at >= REFUSAL_HOLDS)
    }

    /// For how long the broker has waited for the site's answer to an inquiry, if it does.
    pub(crate) fn owes_an_answer_for(&self, now: Instant) -> Option<Span> {
        self.profile.inquiry.map(|_| now - self.listening_since)
    }

    /// Whether the broker picks the start times here, as it does on a workstation too.
    pub fn is_dedicated(&self) -> bool {
        !matches!(self.kind, SiteKind::Cluster(_))
    }

    pub fn is_workstation(&self) -> bool {
        matches!(self.kind, SiteKind::Workstation { .. })
    }

    /// The last that was seen of one of the site's machines.
    pub fn sighting(&self, machine: &MachineState) -> Sighting {
        let reading = &machine.latest.reading;
        let was_idle = match self.kind {
            SiteKind::Workstation { .. } => reading.owner.is_none(),
            _ => reading.owner_cpu.is_some_and(|load| load < IDLE_BELOW),
        };
        Sighting {
            at: machine.read_at.unwrap_or_default(),
            was_idle,
        }
    }

    /// The limit and the earliest start to plan with. Inputs travel during the slot where Feira
    /// starts the job, and before it where the job must first join a queue.
    pub(crate) fn at_pace(
        &self,
        limit: Span,
        pace: Pace,
        from: Instant,
        now: Instant,
    ) -> (Span, Instant) {
        match self.kind {
            SiteKind::Cluster(_) => (pace.setup + limit, from.max(now + pace.staging)),
            _ => (pace.length(limit), from),
        }
    }

    /// How much of a job's inputs must travel to the site.
    pub(crate) fn lacking_bytes(&self, request: &Request) -> u64 {
        let there = request
            .largest_inputs
            .iter()
            .filter(|content| self.cached.contains(&content.digest));
        let made_here = request.bytes_at.get(self.name()).copied().unwrap_or(0);
        request
            .input_bytes
            .saturating_sub(total_size(there.copied()))
            .saturating_sub(made_here)
    }

    /// How long after the end of a job's slot the broker has its result, and so many bytes of files.
    /// At a cluster the agent may learn of the end only with its next poll.
    pub(crate) fn handover(&self, bytes: u64) -> Span {
        let noticed = match self.kind {
            SiteKind::Cluster(_) => self.poll(),
            _ => Span::ZERO,
        };
        noticed + Span::SECOND + self.profile.link.returning(bytes)
    }

    pub fn cpus(&self) -> u64 {
        self.plan.cpus()
    }

    /// How long the work that waits at the broker would keep all of the site's CPUs busy.
    pub(crate) fn backlog(&self) -> Span {
        Span::from_secs_f64(self.expected_cpu_seconds as f64 / self.cpus().max(1) as f64)
    }
}
