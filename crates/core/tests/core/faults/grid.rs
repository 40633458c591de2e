//! One run: a small grid, five minutes of work and faults, and then calm until all has ended.

use std::panic::{AssertUnwindSafe, catch_unwind};

use feira_core::Span;
use feira_core::model::order::{Report, TaskResult};

use super::agent::{Agent, POLL};
use super::auditor::{Auditor, Check};
use super::engine::Engine;
use super::hub::Hub;
use super::network::{Ask, Caller};
use super::scene::{Event, Plant, STORM, Scene};
use super::users::{SELFISH, Users};

/// How long after the last fault all work must have ended.
const GRACE: Span = Span::from_secs(5 * 3600);

/// The most by which a clock steps, either way.
const STEPS: [Span; 3] = [
    Span::from_secs(180),
    Span::from_secs(180),
    Span::from_secs(7200),
];

struct Grid {
    hub: Hub,
    agents: Vec<Agent>,
    users: Users,
}

/// Stops at the first event after which the auditor has found something.
pub fn run(seed: u64, plant: Option<Plant>, tells_all: bool) -> Auditor {
    let mut scene = Scene::new(seed, plant);
    scene.tells_all = tells_all;
    if catch_unwind(AssertUnwindSafe(|| {
        let grid = Grid::new(&mut scene);
        if seed.is_multiple_of(2) {
            plan_meddling(&mut scene);
        }
        if seed.is_multiple_of(3) {
            plan_flows(&mut scene);
        }
        if seed.is_multiple_of(5) {
            plan_legs(grid.agents.len(), &mut scene);
        }
        grid.play(&mut scene)
    }))
    .is_err()
    {
        scene
            .auditor
            .find(Check::NoPanic, "see the panic's message".into());
    }
    scene.auditor
}

fn plan_meddling(scene: &mut Scene) {
    let busy = scene.pick(&[Span::MINUTE, Span::MINUTE * 4]);
    (0..scene.below(12)).for_each(|_| scene.within(busy, Event::Meddle));
    scene.after(STORM * 2, Event::Reconcile);
}

fn plan_flows(scene: &mut Scene) {
    let busy = scene.pick(&[Span::MINUTE, Span::MINUTE * 4]);
    (0..=scene.below(3)).for_each(|_| scene.within(busy, Event::SubmitFlow));
}

fn plan_legs(sites: usize, scene: &mut Scene) {
    let busy = scene.pick(&[Span::MINUTE, Span::MINUTE * 4]);
    (0..=scene.below(4)).for_each(|_| scene.within(busy, Event::SubmitInLegs));
    if scene.severity > 0 && scene.one_in(2) {
        let site = scene.below(sites as u64) as usize;
        scene.within(busy, Event::Drain(site, true));
        scene.after(STORM * 2, Event::Drain(site, false));
    }
}

/// What users and the operator do to a grid. These also come with no other fault beside them, so
/// that the auditor knows the cause of each miss.
fn plan_upsets(busy: Span, scene: &mut Scene) {
    for upset in [Event::Pause, Event::Shirk, Event::Consent, Event::Backup] {
        if !scene.one_in(4) {
            continue;
        }
        let at = scene.up_to(busy);
        match upset {
            Event::Consent => scene.after(STORM * 2, Event::Reconcile),
            Event::Backup => {
                let age = scene.up_to(Span::MINUTE);
                scene.after(at + age, Event::Restore);
            }
            _ => {}
        }
        scene.auditor.has_faults = true;
        scene.after(at, upset);
    }
}

impl Grid {
    fn new(scene: &mut Scene) -> Self {
        let sites = scene.pick(&[1, 2, 2, 3]);
        let has_a_dishonest_site = sites > 1 && scene.one_in(3);
        let is_dishonest = |place| has_a_dishonest_site && place == sites - 1;
        let agents = Vec::from_iter(
            (0..sites).map(|place| Agent::new(Engine::new(place, scene), is_dishonest(place))),
        );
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
        if has_a_dishonest_site {
            (0..4).for_each(|_| scene.within(busy, Event::Forge));
        }
        plan_upsets(busy, scene);
        let hub = Hub::new(
            agents
                .iter()
                .map(|agent| agent.engine.name.clone())
                .collect(),
            has_a_dishonest_site,
            scene,
        );
        Self {
            hub,
            agents,
            users: Users::default(),
        }
    }

    fn play(mut self, scene: &mut Scene) {
        while scene.auditor.findings.is_empty() {
            let event = scene.advance(self.hub.wake_at);
            scene.tell(format_args!("{event:?}"));
            match event {
                Some(event) => self.handle(event, scene),
                None => self.hub.transact(None, scene),
            }
            let is_idle = || self.users.is_idle() && self.agents.iter().all(Agent::is_idle);
            let is_over =
                scene.now > scene.calm_at && self.hub.store.open_jobs.is_empty() && is_idle();
            if is_over || scene.now > scene.calm_at + GRACE {
                for job in self.hub.store.open_jobs.values() {
                    scene.tell(format_args!("still open: {job:?}"));
                }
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
            Event::Submit => self.users.submit(false, scene),
            Event::SubmitInLegs => self.users.submit(true, scene),
            Event::Drain(site, is_drained) => self.users.ask(Ask::Drain(site, is_drained), scene),
            Event::SubmitFlow => self.users.submit_flow(scene),
            Event::Cancel => self.users.cancel(&self.hub, scene),
            Event::Meddle => self.users.meddle(scene),
            Event::Mishap => self.mishap(scene),
            Event::Consent => self.users.change_consent(self.agents.len(), scene),
            Event::Reconcile => self.users.reconcile(scene),
            Event::Forge => self.forge(scene),
            Event::Backup => self.hub.back_up(scene),
            Event::Restore => self.hub.restore(scene),
            Event::Pause => self.hub.pause(scene.up_to(Span::MINUTE * 4), scene),
            Event::Shirk => self.shirk(scene),
        }
    }

    /// The last site says that a task has succeeded which another site has.
    fn forge(&self, scene: &mut Scene) {
        let engine = &self.agents[self.agents.len() - 1].engine;
        let Some(attempt) = self
            .hub
            .store
            .open_attempts
            .values()
            .find(|it| it.site != engine.name)
        else {
            return;
        };
        let report = Report {
            attempt: attempt.id,
            epoch: attempt.reported.epoch,
            started_at: Some(scene.broker_time()),
            results_before: attempt.reported.results,
            results: vec![TaskResult::default()],
            ..Report::default()
        };
        scene.auditor.count("forged reports");
        scene.call(
            Caller::Agent(engine.place),
            Ask::Report(Box::new(report), None),
        );
    }

    fn shirk(&mut self, scene: &mut Scene) {
        let trust = &mut scene.auditor.trust;
        let is_theirs = |agent: &&mut Agent| trust.owner_of(&agent.engine.name).as_str() == SELFISH;
        if let Some(agent) = self.agents.iter_mut().find(is_theirs) {
            trust.handle_trouble(&agent.engine.name);
            scene.auditor.count("own agents stopped");
            agent.stop(scene.up_to(Span::MINUTE * 3), scene);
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
                let (mut clock, most) = (scene.broker_clock, scene.pick(&STEPS));
                clock.step(most, scene);
                scene.broker_clock = clock;
                scene.auditor.handle_clock_step(scene.now);
                "clock steps"
            }
            6 => {
                agent.engine.clock.step(scene.pick(&STEPS), scene);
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
