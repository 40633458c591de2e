//! A site as the broker holds it: its terms, its record, its plan and the work that is or may go there.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::schedule::{AgentPolicy, Contact, Inventory, RunningPilot, Schedule};
use crate::planning::pilots::Need;
use crate::planning::plan::Plan;
use crate::predict::forecast::{Forecaster, Punctuality};
use crate::predict::signature::{IDLE_BELOW, Sighting};
use crate::sites::link::Link;
use crate::sites::machine_state::MachineState;
use crate::sites::pace::Pace;
use crate::sites::policy::SitePolicy;
use crate::sites::trials::Trials;
use crate::{Account, AttemptId, Instant, JobId, SiteName, Span};

/// A site that says nothing for this long gets no new work.
pub const SILENCE: Span = Span::MINUTE;
/// The days of a record that bear on the next promise, so that a site can live a bad week down.
const RECENT_DAYS: i64 = 7;
/// A record starts as if this many promises had been made on the schedule alone, and this share kept.
const PRIOR_PROMISES: f64 = 50.0;
const PRIOR_KEPT: f64 = 0.97;

/// One cluster or one machine.
#[derive(Debug)]
pub struct Site {
    pub profile: Profile,
    pub plan: Plan,
    /// Why its agent cannot read the engine.
    pub trouble: Option<String>,
    /// When its agent last sent a schedule or told of trouble.
    pub reported_at: Option<Instant>,
    /// When the last schedule arrived. None has since the broker started, if absent.
    pub(crate) planned_at: Option<Instant>,
    pub(crate) heard_at: Instant,
    /// Attempts that it has been told to run.
    pub(crate) active: BTreeSet<AttemptId>,
    /// Attempts that it has not been told of, by the start of their slots.
    pub(crate) booked: BTreeSet<(Instant, AttemptId)>,
    pub(crate) queue: Queue,
    /// What its history teaches, if it has one.
    pub(crate) forecaster: Option<Box<Forecaster>>,
    /// The members of the group that alone it lends to.
    pub(crate) borrowers: BTreeSet<Account>,
    /// What its open attempts count for against its bounds.
    pub(crate) lent_cpus: u64,
    pub(crate) open_cpu_hours: f64,
    /// When something here next changes by the passing of time alone.
    pub(crate) wake_at: Instant,
    /// Whether it is in line for a look at what can start.
    pub(crate) needs_dispatch: bool,
    /// Those that have been read, by name.
    pub(crate) machines: BTreeMap<String, MachineState>,
    /// Whether any reading has come since the broker started.
    pub(crate) has_readings: bool,
    /// How much longer work takes on it, if it is a workstation.
    pub slower_percent: u32,
    /// The last that was booked here.
    pub(crate) last_attempt: AttemptId,
    pub(crate) pilots: Vec<RunningPilot>,
    /// Of those of its open attempts that a pilot could hold.
    pub(crate) needs: BTreeMap<AttemptId, Need>,
    pub(crate) trials: Trials,
}

/// What is stored of a site, beside its inventory.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Profile {
    pub name: SiteName,
    pub owner: Account,
    /// The user who added it. In a group that owns it, they count as earning what it does.
    pub keeper: Account,
    #[serde(rename = "charter")]
    pub policy: SitePolicy,
    /// By Feira's attempts that have ended.
    pub used_cpu_hours: f64,
    /// Absent until an agent has joined.
    #[serde(rename = "terms")]
    pub agent_policy: Option<AgentPolicy>,
    pub record: Record,
    pub punctuality: Punctuality,
    /// Set, with the reason, while its owner wants no new work there.
    #[serde(default)]
    pub drained: Option<String>,
    /// To the broker, and to the other agents that it probes.
    #[serde(default)]
    pub link: Link,
    #[serde(default)]
    pub peers: BTreeMap<SiteName, Link>,
    /// Of a workstation, with all components weighed alike.
    #[serde(default)]
    pub pool: Option<usize>,
    /// It stays in the books, since ended jobs and its record name it.
    #[serde(default)]
    pub removed: bool,
    /// The instance of the agent that serves it.
    #[serde(default)]
    pub agent: Option<String>,
}

/// The promises that a site made, and what came of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub made: u64,
    pub ever: Tally,
    /// By day since 1970.
    recent: BTreeMap<i64, Tally>,
}

/// Promises that have been decided.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub kept: u64,
    pub missed: u64,
}

/// The jobs at the broker that a site could run, in turn.
#[derive(Debug, Default)]
pub(crate) struct Queue {
    /// Each with the CPU-seconds that it is expected to ask of this site.
    jobs: BTreeMap<(u128, JobId), u64>,
    cpu_seconds: u128,
}

impl Site {
    pub(crate) fn new(profile: Profile, inventory: Inventory, now: Instant) -> Self {
        Self {
            profile,
            plan: Plan::new(
                &Schedule {
                    inventory,
                    ..Schedule::default()
                },
                now,
            ),
            trouble: None,
            reported_at: None,
            planned_at: None,
            heard_at: now,
            active: BTreeSet::new(),
            booked: BTreeSet::new(),
            queue: Queue::default(),
            forecaster: None,
            borrowers: BTreeSet::new(),
            lent_cpus: 0,
            open_cpu_hours: 0.0,
            wake_at: now + SILENCE,
            needs_dispatch: false,
            machines: BTreeMap::new(),
            has_readings: false,
            slower_percent: 0,
            last_attempt: AttemptId::default(),
            pilots: Vec::new(),
            needs: BTreeMap::new(),
            trials: Trials::default(),
        }
    }

    /// Whether its agent is in touch and its schedule is current.
    pub fn is_online(&self, now: Instant) -> bool {
        let poll = self
            .profile
            .agent_policy
            .as_ref()
            .map_or(Span::ZERO, |agent_policy| agent_policy.poll);
        !self.is_silent(now)
            && self
                .planned_at
                .is_some_and(|at| now - at < SILENCE.max(poll * 3))
    }

    pub fn is_silent(&self, now: Instant) -> bool {
        now - self.heard_at >= self.silence()
    }

    /// How long it may say nothing.
    pub(crate) fn silence(&self) -> Span {
        let seldom = self
            .profile
            .agent_policy
            .as_ref()
            .filter(|agent_policy| agent_policy.contact == Contact::EachPoll);
        seldom.map_or(SILENCE, |agent_policy| SILENCE.max(agent_policy.poll * 3))
    }

    /// How many attempts it has been told to run.
    pub fn active_count(&self) -> usize {
        self.active.len()
    }

    pub fn has_schedule(&self) -> bool {
        self.planned_at.is_some()
    }

    pub fn is_dedicated(&self) -> bool {
        self.profile
            .agent_policy
            .as_ref()
            .is_some_and(|agent_policy| agent_policy.dedicated)
    }

    pub fn is_workstation(&self) -> bool {
        self.profile
            .agent_policy
            .as_ref()
            .is_some_and(|agent_policy| agent_policy.dedicated && agent_policy.idle_only)
    }

    pub fn machines(&self) -> &BTreeMap<String, MachineState> {
        &self.machines
    }

    /// The last that was seen of one of its machines.
    pub fn sighting(&self, machine: &MachineState) -> Sighting {
        let reading = &machine.latest.reading;
        let was_idle = match self.is_workstation() {
            true => reading.owner.is_none(),
            false => reading.owner_cpu.is_some_and(|load| load < IDLE_BELOW),
        };
        Sighting {
            at: machine.read_at.unwrap_or_default(),
            was_idle,
        }
    }

    /// Inputs travel during the slot where Feira starts the job, and before it where the job must first join a queue.
    pub(crate) fn at_pace(
        &self,
        limit: Span,
        pace: Pace,
        from: Instant,
        now: Instant,
    ) -> (Span, Instant) {
        match self.is_dedicated() {
            true => (pace.stretch(limit) + pace.staging, from),
            false => (limit, from.max(now + pace.staging)),
        }
    }

    pub fn cpus(&self) -> u64 {
        self.plan
            .inventory
            .machines
            .iter()
            .map(|machine| u64::from(machine.capacity.cpus))
            .sum()
    }

    /// How long the work that waits for it at the broker would keep all of its CPUs busy.
    pub(crate) fn backlog(&self) -> Span {
        Span::from_secs_f64(self.queue.cpu_seconds as f64 / self.cpus().max(1) as f64)
    }
}

impl Record {
    pub(crate) fn add(&mut self, kept: bool, now: Instant) {
        self.recent
            .retain(|day, _| *day > day_of(now) - RECENT_DAYS);
        for tally in [&mut self.ever, self.recent.entry(day_of(now)).or_default()] {
            *if kept {
                &mut tally.kept
            } else {
                &mut tally.missed
            } += 1;
        }
    }

    /// The promises decided in the last days.
    pub fn lately(&self, now: Instant) -> Tally {
        let days = self
            .recent
            .range(day_of(now) - RECENT_DAYS + 1..)
            .map(|(_, tally)| tally);
        days.fold(Tally::default(), |sum, day| Tally {
            kept: sum.kept + day.kept,
            missed: sum.missed + day.missed,
        })
    }
}

impl Tally {
    pub fn is_empty(self) -> bool {
        self.kept + self.missed == 0
    }

    /// The chance that the next promise which fits the schedule is kept.
    pub fn chance(self) -> f64 {
        (self.kept as f64 + PRIOR_KEPT * PRIOR_PROMISES)
            / ((self.kept + self.missed) as f64 + PRIOR_PROMISES)
    }
}

fn day_of(time: Instant) -> i64 {
    time.secs().div_euclid(Span::DAY.secs())
}

impl Queue {
    pub fn insert(&mut self, turn: u128, job: JobId, cpu_seconds: u64) {
        self.remove(turn, job);
        self.jobs.insert((turn, job), cpu_seconds);
        self.cpu_seconds += u128::from(cpu_seconds);
    }

    pub fn remove(&mut self, turn: u128, job: JobId) {
        self.cpu_seconds -= u128::from(self.jobs.remove(&(turn, job)).unwrap_or(0));
    }

    pub fn holds(&self, turn: u128, job: JobId) -> bool {
        self.jobs.contains_key(&(turn, job))
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn in_turn(&self) -> impl Iterator<Item = JobId> {
        self.jobs.keys().map(|(_, job)| *job)
    }

    /// The first job from this place in the order on.
    pub fn first_from(&self, place: (u128, JobId)) -> Option<(u128, JobId)> {
        self.jobs.range(place..).next().map(|(place, _)| *place)
    }

    pub fn count_before(&self, turn: u128, job: JobId, most: usize) -> usize {
        self.jobs.range(..(turn, job)).take(most).count()
    }
}
