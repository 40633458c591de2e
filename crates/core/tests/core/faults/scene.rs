//! What all parts of the simulation share: true time, the events to come, and chance.

use std::collections::BTreeMap;
use std::fmt::Arguments;

use feira_core::{AttemptId, Instant, Span};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::agent::Survey;
use super::auditor::Auditor;
use super::engine::Happening;
use super::leg::States;
use super::network::{Answer, Call, Caller};
use super::runner::Program;

const START: Instant = Instant::from_secs(1_800_000_000);
/// How long faults go on.
pub const STORM: Span = Span::from_secs(300);

pub struct Scene {
    pub now: Instant,
    pub calm_at: Instant,
    /// How many times as often as the least each fault happens. With 0 there are none.
    pub severity: u64,
    pub broker_clock: Clock,
    pub plant: Option<Plant>,
    pub auditor: Auditor,
    /// By the names of their jobs.
    pub programs: BTreeMap<String, Program>,
    pub states: States,
    /// Until when each site cannot reach the broker.
    pub cut_until: BTreeMap<usize, Instant>,
    /// Whether all that happens is printed.
    pub tells_all: bool,
    events: BTreeMap<(Instant, u64), Event>,
    last_serial: u64,
    random: Xoshiro256PlusPlus,
}

/// Sites are named by their indices in the grid.
#[derive(Debug)]
pub enum Event {
    Call(Call),
    Answer {
        to: Caller,
        serial: u64,
        answer: Answer,
    },
    /// The broker has news for a site's open request for orders.
    NewOrders(usize),
    BrokerStarts,
    AgentStarts(usize),
    Poll(usize),
    Surveyed(usize, Box<Survey>),
    /// An attempt's files have changed.
    Written(usize, AttemptId),
    /// An agent's next attempt may be due.
    Timer(usize),
    Engine(usize, Happening),
    Crowd(usize),
    Submit,
    SubmitFlow,
    SubmitInLegs,
    /// A site is drained, or is back at work.
    Drain(usize, bool),
    Cancel,
    /// A user holds, releases or changes a job.
    Meddle,
    Mishap,
    /// A user changes their consent to a site, or in the calm gives back all that they withheld.
    Consent,
    Reconcile,
    /// The dishonest site reports on an attempt that is not its own.
    Forge,
    Backup,
    Restore,
    Pause,
    /// The selfish user stops the agent of a site of their own.
    Shirk,
}

/// A fault in the simulation's own parts, which the auditor must find.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plant {
    StoreSkipsEarnings,
    StoreKeepsClosedHolds,
    StoreRepeatsReleases,
    StoreForgetsCoverage,
    StoreKeepsFirstFiles,
    AnswerBeforeCommit,
    AgentOverstatesCpus,
    AgentForgetsOrders,
    AgentRepeatsResults,
    AgentKeepsFiles,
    AgentIgnoresListings,
    RunnerIgnoresClaim,
    AgentDeniesItsPast,
    BrokerVouchesForAllSites,
    BrokerTakesAnySitesWord,
    BrokerMissesItsPauses,
    StoreForgetsConsent,
    RestoreGoesUnnoticed,
    StoreForgetsAwaitedInputs,
    StoreForgetsLegs,
}

/// A machine's clock, by how many milliseconds it is ahead.
#[derive(Clone, Copy)]
pub struct Clock(i64);

impl Scene {
    pub fn new(seed: u64, plant: Option<Plant>) -> Self {
        let mut scene = Self {
            now: START,
            calm_at: START + STORM,
            severity: 0,
            broker_clock: Clock(0),
            plant,
            auditor: Auditor::default(),
            programs: BTreeMap::new(),
            states: States::default(),
            cut_until: BTreeMap::new(),
            tells_all: false,
            events: BTreeMap::new(),
            last_serial: 0,
            random: Xoshiro256PlusPlus::seed_from_u64(seed),
        };
        scene.severity = scene.pick(&[0, 0, 0, 1, 1, 1, 2, 2, 2, 4, 4, 6]);
        scene.auditor.has_faults = scene.severity > 0;
        scene.auditor.trust.may_all_sites_fail = scene.severity > 0;
        scene.broker_clock = Clock::new(&mut scene);
        scene
    }

    pub fn tell(&self, what: Arguments) {
        if self.tells_all {
            println!("{:.3} {what}", (self.now - START).secs_f64());
        }
    }

    pub fn serial(&mut self) -> u64 {
        self.last_serial += 1;
        self.last_serial
    }

    pub fn after(&mut self, delay: Span, event: Event) {
        let place = (self.now + delay, self.serial());
        self.events.insert(place, event);
    }

    pub fn within(&mut self, most: Span, event: Event) {
        let delay = self.up_to(most);
        self.after(delay, event);
    }

    /// Moves on to the next event, or to `until` if that comes first.
    pub fn advance(&mut self, until: Instant) -> Option<Event> {
        let next = self
            .events
            .first_entry()
            .filter(|next| next.key().0 < until);
        self.now = next.as_ref().map_or(until, |next| next.key().0);
        next.map(|next| next.remove())
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.random.random::<u64>() % bound
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.below(among.len() as u64) as usize]
    }

    pub fn up_to(&mut self, most: Span) -> Span {
        Span::from_millis(1 + self.below(most.millis() as u64) as i64)
    }

    /// Whether a fault happens that the mildest storm brings once in `count` times.
    pub fn strikes(&mut self, count: u64, fault: &'static str) -> bool {
        let strikes = self.now < self.calm_at && self.below(count) < self.severity;
        if strikes {
            self.auditor.count(fault);
        }
        strikes
    }

    pub fn broker_time(&self) -> Instant {
        self.broker_clock.read(self)
    }

    pub fn has(&self, plant: Plant) -> bool {
        self.plant == Some(plant)
    }
}

impl Clock {
    pub fn new(scene: &mut Scene) -> Self {
        let mut clock = Self(0);
        if scene.severity > 0 {
            let most = scene.pick(&[1, 1, 1, 30, 30, 600, 600, 7200]);
            clock.step(Span::from_secs(most), scene);
        }
        clock
    }

    pub fn step(&mut self, most: Span, scene: &mut Scene) {
        self.0 += scene.up_to(most * 2).millis() - most.millis();
    }

    pub fn read(self, scene: &Scene) -> Instant {
        Instant::from_millis(scene.now.millis() + self.0)
    }
}
