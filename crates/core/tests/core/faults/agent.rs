//! An agent's process, as in `feira-agent`'s `agent.rs`: it takes orders, polls its engine and attends to attempts.

use std::collections::BTreeMap;

use feira_core::agent::follow::{Follower, Patience};
use feira_core::broker::Instructions;
use feira_core::model::engine::EngineJob;
use feira_core::model::order::{Ending, Outcome, Report};
use feira_core::model::schedule::{AgentPolicy, Schedule};
use feira_core::{AttemptId, Instant, Span};

use super::attempt::{Attempt, Turn};
use super::engine::Engine;
use super::network::{Answer, Ask, Caller, Received};
use super::scene::{Event, Plant, Scene};
use super::users::{FILESYSTEM, USERS};
use crate::world::name;

pub const POLL: Span = Span::from_secs(30);

pub struct Agent {
    pub engine: Engine,
    agent_policy: AgentPolicy,
    patience: Patience,
    /// Tells it from the agents before it. None while it is down.
    life: Option<u64>,
    attempts: BTreeMap<AttemptId, Attempt>,
    /// The request for orders that it waits for.
    awaited: u64,
}

/// What an engine said, which may take a while to reach the agent.
#[derive(Debug)]
pub struct Survey {
    life: u64,
    begun_at: Instant,
    schedule: Option<Schedule>,
    jobs: Vec<(AttemptId, Vec<EngineJob>)>,
}

impl Agent {
    pub fn new(engine: Engine) -> Self {
        let agent_policy = AgentPolicy {
            dedicated: engine.is_dedicated,
            trusted: vec![name(USERS[0])],
            lends: true,
            filesystem: FILESYSTEM.into(),
            max_queued: 4,
            poll: POLL,
            ..AgentPolicy::default()
        };
        let patience = match engine.is_dedicated {
            true => Patience::default(),
            false => Patience {
                arrival: Span::from_secs(10),
                files: Span::MINUTE,
            },
        };
        Self {
            engine,
            agent_policy,
            patience,
            life: None,
            attempts: BTreeMap::new(),
            awaited: 0,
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
        let now = self.engine.clock.read(scene);
        let orders = self
            .engine
            .spools
            .values()
            .filter_map(|spool| spool.order.as_ref());
        for order in orders.filter(|_| !scene.has(Plant::AgentForgetsOrders)) {
            let follower = Follower::resumed(order, self.patience, now);
            self.attempts
                .insert(order.attempt, Attempt::new(order.attempt, follower, None));
        }
        self.life = Some(scene.serial());
        self.ask_for_orders(scene);
        self.poll(scene);
    }

    pub fn crash(&mut self, scene: &mut Scene) {
        if self.life.take().is_some() {
            (self.attempts, self.awaited) = (BTreeMap::new(), 0);
            let most = scene.pick(&[Span::SECOND, Span::SECOND * 20, Span::MINUTE * 3]);
            scene.within(most, Event::AgentStarts(self.engine.place));
        }
    }

    pub fn poll(&mut self, scene: &mut Scene) {
        let (Some(life), engine) = (self.life, &self.engine) else {
            return;
        };
        let schedule = (scene.now >= engine.out_until).then(|| engine.schedule(scene));
        let listed = self.attempts.keys().filter(|_| schedule.is_some());
        let jobs = listed.map(|&id| (id, engine.list(id))).collect();
        let survey = Survey {
            life,
            begun_at: engine.clock.read(scene),
            schedule,
            jobs,
        };
        if !engine.is_dedicated && scene.strikes(10, "listings late") {
            scene.within(POLL, Event::Surveyed(engine.place, Box::new(survey)));
        } else {
            self.handle_survey(survey, scene);
        }
    }

    pub fn handle_survey(
        &mut self,
        Survey {
            life,
            begun_at,
            schedule,
            jobs,
        }: Survey,
        scene: &mut Scene,
    ) {
        if self.life != Some(life) {
            return;
        }
        self.call(
            Ask::Schedule(Box::new((self.agent_policy.clone(), schedule))),
            scene,
        );
        for (id, jobs) in jobs
            .into_iter()
            .filter(|_| !scene.has(Plant::AgentIgnoresListings))
        {
            self.attempts
                .entry(id)
                .and_modify(|attempt| attempt.listing = Some((jobs, begun_at)));
        }
        Vec::from_iter(self.attempts.keys().copied())
            .into_iter()
            .for_each(|id| self.attend(id, scene));
    }

    pub fn handle_answer(&mut self, serial: u64, answer: Answer, scene: &mut Scene) {
        if serial == self.awaited {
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
            return self.ask_for_orders(scene);
        }
        let is_waiting = |attempt: &Attempt| {
            attempt
                .awaited
                .as_ref()
                .is_some_and(|(its, _)| *its == serial)
        };
        if let Some((&id, attempt)) = self
            .attempts
            .iter_mut()
            .find(|(_, attempt)| is_waiting(attempt))
        {
            attempt.handle_answer(if let Answer::Received(received) = answer {
                Some(received)
            } else {
                None
            });
            self.attend(id, scene);
        }
    }

    pub fn attend(&mut self, id: AttemptId, scene: &mut Scene) {
        match self
            .attempts
            .get_mut(&id)
            .map(|attempt| attempt.attend(&mut self.engine, scene))
        {
            Some(Turn::Cleared) => _ = self.attempts.remove(&id),
            Some(Turn::Crashed) => self.crash(scene),
            Some(Turn::Open) | None => {}
        }
    }

    fn call(&self, ask: Ask, scene: &mut Scene) -> u64 {
        scene.call(Caller::Agent(self.engine.place), ask)
    }

    fn ask_for_orders(&mut self, scene: &mut Scene) {
        let those = |is_one: fn(&Attempt) -> bool| {
            self.attempts
                .iter()
                .filter(|(_, attempt)| is_one(attempt))
                .map(|(id, _)| *id)
                .collect()
        };
        if self.life.is_some() {
            let in_hand = [
                those(|_| true),
                those(|it| it.cancel),
                those(|it| it.recall),
            ];
            self.awaited = self.call(Ask::Orders(in_hand), scene);
        }
    }

    fn take_orders(&mut self, told: Instructions, scene: &mut Scene) {
        let Instructions {
            start,
            cancel,
            recall,
            missing: mut lost,
            ..
        } = told;
        let mut mailed = [&cancel[..], &recall].concat();
        for (id, attempt) in &mut self.attempts {
            attempt.cancel |= cancel.contains(id);
            attempt.recall |= recall.contains(id);
        }
        for order in start {
            let (id, spool) = (
                order.attempt,
                self.engine.spools.entry(order.attempt).or_default(),
            );
            if self.attempts.contains_key(&id) || spool.claim.is_some() {
                lost.push(id);
                continue;
            }
            let follower = Follower::new(&order, self.patience);
            spool.order = Some(order);
            if scene.strikes(150, "agent crashes between two steps") {
                return self.crash(scene);
            }
            self.attempts
                .insert(id, Attempt::new(id, follower, Some(Received::default())));
            mailed.push(id);
        }
        for attempt in lost
            .into_iter()
            .filter(|id| !self.attempts.contains_key(id))
        {
            let ending = Some(Ending::at(
                self.engine.clock.read(scene),
                Outcome::Lost,
                None,
            ));
            self.call(
                Ask::Report(Box::new(Report {
                    attempt,
                    ending,
                    ..Report::default()
                })),
                scene,
            );
        }
        mailed.into_iter().for_each(|id| self.attend(id, scene));
    }
}
