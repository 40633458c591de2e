//! One run: a small grid, five minutes of work and faults, and then calm until all has ended.

use std::panic::{AssertUnwindSafe, catch_unwind};

use feira_core::Span;

use super::agent::{Agent, POLL};
use super::auditor::{Auditor, Check};
use super::engine::Engine;
use super::hub::Hub;
use super::network::Caller;
use super::scene::{Event, Plant, STORM, Scene};
use super::users::Users;

/// How long after the last fault all work must have ended.
const GRACE: Span = Span::from_secs(3 * 3600);

struct Grid {
    hub: Hub,
    agents: Vec<Agent>,
    users: Users,
}

/// Stops at the first event after which the auditor has found something.
pub fn run(seed: u64, plant: Option<Plant>, tells_all: bool) -> Auditor {
    let mut scene = Scene::new(seed, plant);
    if catch_unwind(AssertUnwindSafe(|| {
        Grid::new(&mut scene).play(&mut scene, tells_all)
    }))
    .is_err()
    {
        scene
            .auditor
            .find(Check::NoPanic, "see the panic's message".into());
    }
    scene.auditor
}

impl Grid {
    fn new(scene: &mut Scene) -> Self {
        let sites = scene.pick(&[1, 2, 2, 3]);
        let agents = Vec::from_iter((0..sites).map(|place| Agent::new(Engine::new(place, scene))));
        for site in 0..sites {
            scene.after(Span::ZERO, Event::AgentStarts(site));
            scene.within(POLL, Event::Poll(site));
            if scene.one_in(3) {
                scene.within(STORM, Event::Crowd(site));
            }
        }
        let busy = scene.pick(&[Span::MINUTE, Span::MINUTE * 4]);
        (0..3 + scene.below(6)).for_each(|_| scene.within(busy, Event::Submit));
        (0..scene.below(3)).for_each(|_| scene.within(busy + Span::MINUTE, Event::Cancel));
        (0..scene.severity * 2).for_each(|_| scene.within(busy + Span::MINUTE, Event::Mishap));
        let hub = Hub::new(
            agents
                .iter()
                .map(|agent| agent.engine.name.clone())
                .collect(),
            scene,
        );
        Self {
            hub,
            agents,
            users: Users::default(),
        }
    }

    fn play(mut self, scene: &mut Scene, tells_all: bool) {
        while scene.auditor.findings.is_empty() {
            let event = scene.advance(self.hub.wake_at);
            if tells_all {
                println!(
                    "{:.3} {event:?}",
                    (scene.now - (scene.calm_at - STORM)).secs_f64()
                );
            }
            match event {
                Some(event) => self.handle(event, scene),
                None => self.hub.transact(None, scene),
            }
            let is_idle = || self.users.is_idle() && self.agents.iter().all(Agent::is_idle);
            let is_over =
                scene.now > scene.calm_at && self.hub.store.open_jobs.is_empty() && is_idle();
            if is_over || scene.now > scene.calm_at + GRACE {
                self.hub
                    .store
                    .open_jobs
                    .values()
                    .filter(|_| tells_all)
                    .for_each(|job| println!("{job:?}"));
                return scene.auditor.finish(&self.hub.store, is_idle());
            }
        }
    }

    fn handle(&mut self, event: Event, scene: &mut Scene) {
        match event {
            Event::Call(call) => self.hub.transact(Some(call), scene),
            Event::Answer {
                to: Caller::User,
                serial,
                answer,
            } => self.users.handle_answer(serial, answer, &self.hub, scene),
            Event::Answer {
                to: Caller::Agent(site),
                serial,
                answer,
            } => self.agents[site].handle_answer(serial, answer, scene),
            Event::NewOrders(site) => self.hub.handle_news(site, scene),
            Event::BrokerStarts => self.hub.start(scene),
            Event::AgentStarts(site) => self.agents[site].start(scene),
            Event::Poll(site) => {
                self.agents[site].poll(scene);
                scene.after(POLL, Event::Poll(site));
            }
            Event::Surveyed(site, survey) => self.agents[site].handle_survey(*survey, scene),
            Event::Written(site, id) => self.agents[site].wake(id, scene),
            Event::Timer(site) => self.agents[site].look_at_what_is_due(scene),
            Event::Engine(site, happening) => self.agents[site].engine.handle(happening, scene),
            Event::Crowd(site) => self.agents[site].engine.crowd(scene),
            Event::Submit => self.users.submit(&self.hub, scene),
            Event::Cancel => self.users.cancel(&self.hub, scene),
            Event::Mishap => self.mishap(scene),
        }
    }

    /// A fault that comes from outside, and not in the course of a step.
    fn mishap(&mut self, scene: &mut Scene) {
        let site = scene.below(self.agents.len() as u64) as usize;
        let (agent, until) = (
            &mut self.agents[site],
            scene.now + scene.up_to(Span::MINUTE * 4),
        );
        let what = match scene.below(9) {
            0 => {
                self.hub.crash(scene);
                "broker crashes at rest"
            }
            1 => {
                agent.crash(scene);
                "agent crashes at rest"
            }
            2 => {
                agent.crash(scene);
                agent.engine.lose_jobs(1, scene);
                "power cuts at a site"
            }
            3 | 4 => {
                scene.cut_until.insert(site, until);
                "partitions"
            }
            5 if !agent.engine.is_dedicated => {
                agent.engine.out_until = until;
                "engine outages"
            }
            6 if scene.one_in(2) => {
                self.hub.clock.step(Span::MINUTE * 3, scene);
                scene.auditor.handle_clock_step();
                "clock steps"
            }
            6 => {
                agent.engine.clock.step(Span::MINUTE * 3, scene);
                "clock steps"
            }
            _ => {
                agent.engine.lose_jobs(2, scene);
                "engine failures"
            }
        };
        scene.auditor.count(what);
    }
}
