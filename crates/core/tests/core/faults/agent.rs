//! An agent's process: the core's own state machine, fed with orders and listings, and with crashes
//! in between.

use std::collections::BTreeMap;

use feira_core::agent::attempt::Attempt;
use feira_core::agent::effect::{self, Next};
use feira_core::agent::follow::{Patience, Trace};
use feira_core::agent::{self, Obstacle};
use feira_core::model::engine::EngineJob;
use feira_core::model::inquiry::{Inquiry, PastAttempt};
use feira_core::model::order::{InHand, Instructions};
use feira_core::model::schedule::{AgentPolicy, Schedule};
use feira_core::model::skew::Skew;
use feira_core::{AttemptId, Instant, Span};

use super::effects::{Done, carry_out};
use super::engine::Engine;
use super::network::{Answer, Ask, Caller};
use super::runner::Spool;
use super::scene::{Clock, Event, Plant, Scene};
use super::users::{FILESYSTEM, USERS};
use crate::world::name;

pub const POLL: Span = Span::from_secs(30);
/// Timers fire up to this late, which keeps a seed cheap.
const SHORTEST_SLEEP: Span = Span::from_secs(2);

pub struct Agent {
    pub engine: Engine,
    policy: AgentPolicy,
    /// None while the agent is down.
    process: Option<Process>,
}

/// All that a crash loses.
struct Process {
    /// Tells this process from those before it.
    serial: u64,
    machine: agent::Agent,
    /// The machine's clock as it was when the process started, and how far the broker's is from it.
    steady: Clock,
    skew: Skew,
    /// What the broker's last orders have asked about.
    inquiry: Option<Inquiry>,
    /// The request for orders that is open.
    orders_call: u64,
    /// The attempts whose looks wait for the answer to a call, by its serial, each with what a
    /// plain answer means.
    reporting: BTreeMap<u64, (Box<Attempt>, Option<effect::Event>)>,
    /// When the next timer fires, in true time.
    timer_at: Instant,
}

/// What an engine said, which may take a while to reach the agent.
#[derive(Debug)]
pub struct Survey {
    process: u64,
    begun_at: Instant,
    schedule: Option<Schedule>,
    jobs: Vec<(AttemptId, Vec<EngineJob>)>,
}

impl Agent {
    /// A dishonest site says that it trusts everybody, to get their jobs.
    pub fn new(engine: Engine, is_dishonest: bool) -> Self {
        let trusted = if is_dishonest {
            &USERS[..]
        } else {
            &USERS[..1]
        };
        let policy = AgentPolicy {
            dedicated: engine.is_dedicated,
            trusted: trusted.iter().copied().map(name).collect(),
            lends: true,
            filesystem: FILESYSTEM.into(),
            max_queued: 4,
            poll: POLL,
            ..AgentPolicy::default()
        };
        Self {
            engine,
            policy,
            process: None,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.engine.is_idle()
            && self
                .engine
                .spools
                .values()
                .all(|spool| spool.order.is_none())
    }

    pub fn start(&mut self, scene: &mut Scene) {
        let patience = if self.engine.is_dedicated {
            Patience::LOCAL
        } else {
            Patience::CLUSTER
        };
        let mut machine = agent::Agent::new(
            self.policy.clone(),
            Patience {
                longest_pause: POLL,
                ..patience
            },
        );
        let orders = self
            .engine
            .spools
            .values()
            .filter_map(|spool| spool.order.as_ref());
        for order in orders.filter(|_| !scene.has(Plant::AgentForgetsOrders)) {
            machine.resume(order, self.engine.clock.read(scene));
        }

        self.process = Some(Process {
            serial: scene.serial(),
            machine,
            steady: self.engine.clock,
            skew: Skew::between(self.engine.clock.read(scene), scene.broker_time()),
            inquiry: None,
            orders_call: 0,
            reporting: BTreeMap::new(),
            timer_at: scene.now,
        });
        self.ask_for_orders(scene);
        self.poll(scene);
    }

    pub fn crash(&mut self, scene: &mut Scene) {
        if self.process.take().is_some() {
            let most = scene.pick(&[Span::SECOND, Span::SECOND * 20, Span::MINUTE * 3]);
            scene.within(most, Event::AgentStarts(self.engine.place));
        }
    }

    /// The agent's owner stops it for a while.
    pub fn stop(&mut self, span: Span, scene: &mut Scene) {
        if self.process.take().is_some() {
            scene.after(span, Event::AgentStarts(self.engine.place));
        }
    }

    pub fn poll(&mut self, scene: &mut Scene) {
        let (Some(process), engine) = (&self.process, &self.engine) else {
            return;
        };
        let mut schedule = (scene.now >= engine.out_until).then(|| engine.schedule(scene));
        let skew =
            Skew::between(engine.clock.read(scene), process.steady.read(scene)) + process.skew;
        schedule
            .iter_mut()
            .for_each(|schedule| schedule.shift(skew.or_none()));
        let listed = process
            .machine
            .in_hand()
            .attempts
            .into_iter()
            .filter(|_| schedule.is_some());
        let survey = Survey {
            process: process.serial,
            begun_at: process.steady.read(scene),
            jobs: listed.map(|id| (id, engine.list(id))).collect(),
            schedule,
        };

        if !engine.is_dedicated && scene.strikes(10, "listings late") {
            scene.within(POLL, Event::Surveyed(engine.place, Box::new(survey)));
        } else {
            self.handle_survey(survey, scene);
        }
    }

    pub fn handle_survey(&mut self, survey: Survey, scene: &mut Scene) {
        let Some(process) = self
            .process
            .as_mut()
            .filter(|process| process.serial == survey.process)
        else {
            return;
        };
        let schedule = Ask::Schedule(Box::new((self.policy.clone(), survey.schedule)));
        scene.call(Caller::Agent(self.engine.place), schedule);
        for (id, jobs) in survey
            .jobs
            .into_iter()
            .filter(|_| !scene.has(Plant::AgentIgnoresListings))
        {
            process.machine.handle_listing(id, jobs, survey.begun_at);
        }
        self.look_at_what_is_due(scene);
    }

    pub fn handle_answer(&mut self, serial: u64, answer: Answer, scene: &mut Scene) {
        let Some(process) = &mut self.process else {
            return;
        };
        let now = process.steady.read(scene);
        if !matches!(answer, Answer::Error) {
            process.skew = process.skew.after_a_call(now, now, scene.broker_time());
        }
        if let Some((attempt, meaning)) = process.reporting.remove(&serial) {
            let event = match (answer, meaning) {
                (Answer::Done, Some(event)) => event,
                (Answer::Received(receipt), _) => effect::Event::Received(receipt),
                _ => effect::Event::Failed {
                    is_broker_away: true,
                },
            };
            self.go_on(attempt, event, scene);
        } else if serial == process.orders_call {
            if let Answer::Orders {
                told,
                wants_schedule,
            } = answer
            {
                self.take_orders(told, scene);
                if wants_schedule && scene.now >= self.engine.out_until {
                    self.poll(scene);
                }
            }
            self.ask_for_orders(scene);
        }
        self.look_at_what_is_due(scene);
    }

    /// Notes that an attempt's files have changed.
    pub fn wake(&mut self, id: AttemptId, scene: &mut Scene) {
        if let Some(process) = &mut self.process {
            process.machine.wake(id);
        }
        self.look_at_what_is_due(scene);
    }

    pub fn look_at_what_is_due(&mut self, scene: &mut Scene) {
        let Some(now) = self
            .process
            .as_ref()
            .map(|process| process.steady.read(scene))
        else {
            return;
        };
        while let Some(attempt) = self
            .process
            .as_mut()
            .and_then(|process| process.machine.take_due(now))
        {
            self.go_on(attempt, effect::Event::Due, scene);
        }

        let Some(process) = &mut self.process else {
            return;
        };
        process.machine.check_invariants().unwrap();
        let sleep = (process.machine.wake_at().min(now + POLL) - now).max(SHORTEST_SLEEP);
        let has_no_timer = process.timer_at <= scene.now || process.timer_at > scene.now + sleep;
        if sleep < POLL && has_no_timer {
            process.timer_at = scene.now + sleep;
            scene.after(sleep, Event::Timer(self.engine.place));
        }
    }

    /// Goes on with a look until the attempt rests, waits for the broker, or the agent crashes.
    fn go_on(&mut self, mut attempt: Box<Attempt>, mut event: effect::Event, scene: &mut Scene) {
        let process = self.process.as_mut().unwrap();
        let now = process.steady.read(scene);
        while let Next::Do(effect) = attempt.handle(event, now) {
            event = match carry_out(effect, attempt.id(), process.skew, &mut self.engine, scene) {
                Done::Now(event) => event,
                Done::Later(serial, meaning) => {
                    process.reporting.insert(serial, (attempt, meaning));
                    return;
                }
                Done::Crashed => return self.crash(scene),
            };
        }
        process.machine.put_back(attempt);
    }

    fn ask_for_orders(&mut self, scene: &mut Scene) {
        if let Some(process) = &mut self.process {
            let has_run = |spool: &&Spool| matches!(spool.claim, Some(Trace::Running { .. }));
            let started = self
                .engine
                .spools
                .values()
                .filter(has_run)
                .filter_map(|spool| spool.past);
            let told = started.filter(|_| !scene.has(Plant::AgentDeniesItsPast));
            let past = process
                .inquiry
                .take()
                .map(|inquiry| told.filter(|it| inquiry.asks_about(it)).collect());
            let ask = Ask::Orders(InHand {
                past,
                ..process.machine.in_hand()
            });
            process.orders_call = scene.call(Caller::Agent(self.engine.place), ask);
        }
    }

    fn take_orders(&mut self, told: Instructions, scene: &mut Scene) {
        let process = self.process.as_mut().unwrap();
        let (machine, now, skew) = (
            &mut process.machine,
            process.steady.read(scene),
            process.skew,
        );
        process.inquiry = told.inquiry;
        machine.call_off(&told.cancel, &told.recall);
        for amend in &told.amend {
            self.engine.amend(amend, scene);
            machine.handle_amended(amend);
        }

        let claim_of = |id| self.engine.spools.get(&id)?.claim.as_ref();
        let mut not_taken = Vec::from_iter(
            told.missing
                .into_iter()
                .map(|id| (id, Obstacle::by_claim(claim_of(id)))),
        );
        for order in told.start {
            let spool = self.engine.spools.entry(order.attempt).or_default();
            if machine.holds(order.attempt) || spool.claim.is_some() {
                not_taken.push((order.attempt, Obstacle::by_claim(spool.claim.as_ref())));
                continue;
            }
            spool.past = Some(PastAttempt {
                job: order.job,
                attempt: order.attempt,
                tasks: Some(order.tasks),
            });
            machine.accept(spool.order.insert(order), now);
            if scene.strikes(150, "agent crashes between two steps") {
                return self.crash(scene);
            }
        }
        for mut report in not_taken
            .into_iter()
            .filter_map(|(id, obstacle)| machine.excuse(id, obstacle, now))
        {
            report.shift(skew);
            scene.call(
                Caller::Agent(self.engine.place),
                Ask::Report(Box::new(report), None),
            );
        }
    }
}
