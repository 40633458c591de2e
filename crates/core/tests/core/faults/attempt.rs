//! One attempt in an agent's hand, step for step as in `feira-agent`'s `attempt.rs`.

use feira_core::agent::follow::{Follower, Step, Trace};
use feira_core::model::engine::EngineJob;
use feira_core::model::order::{Ending, Report};
use feira_core::{AttemptId, Instant};

use super::engine::Engine;
use super::network::{Ask, Caller, Received};
use super::scene::{Plant, Scene};

pub struct Attempt {
    id: AttemptId,
    follower: Follower,
    pub cancel: bool,
    pub recall: bool,
    pub listing: Option<(Vec<EngineJob>, Instant)>,
    ending: Option<Ending>,
    /// Unknown after a restart.
    received: Option<Received>,
    /// The last report that was answered, without its results.
    told: Report,
    /// The call that it waits for, and what that tells.
    pub awaited: Option<(u64, Report)>,
}

/// What came of attending to an attempt.
pub enum Turn {
    Open,
    Cleared,
    Crashed,
}

impl Attempt {
    pub fn new(id: AttemptId, follower: Follower, received: Option<Received>) -> Self {
        let told = Report {
            attempt: id,
            ..Report::default()
        };
        Self {
            id,
            follower,
            cancel: false,
            recall: false,
            listing: None,
            ending: None,
            received,
            told,
            awaited: None,
        }
    }

    /// None if the report failed.
    pub fn handle_answer(&mut self, received: Option<Received>) {
        if let Some((received, (_, told))) = received.zip(self.awaited.take()) {
            (self.received, self.told) = (Some(received), told);
        }
    }

    pub fn attend(&mut self, engine: &mut Engine, scene: &mut Scene) -> Turn {
        let is_closed = self.received.is_some_and(|received| received.closed);
        if self.awaited.is_some() {
            return Turn::Open;
        }
        if self.cancel || is_closed {
            self.follower.cancel();
        }
        if self.recall {
            self.follower.recall();
        }
        if let Some((jobs, begun_at)) = self.listing.take() {
            self.follower.handle_listing(&jobs, begun_at);
        }
        while self.ending.is_none() {
            let (trace, now) = (
                engine.spools[&self.id].trace(scene),
                engine.clock.read(scene),
            );
            match self.follower.step(&trace, now) {
                Step::Wait => break,
                Step::Submit => {
                    let order = engine.spools[&self.id].order.clone().unwrap();
                    self.follower
                        .handle_submitted(engine.submit(&order, scene), now);
                }
                Step::Seal(ending) => self.seal(ending, engine, scene),
                Step::Stop if engine.cancel(self.id, scene) => self.follower.handle_stopped(now),
                Step::Stop => return Turn::Open,
                Step::End(ending) => {
                    if matches!(trace, Trace::Running { .. }) || self.follower.may_have_a_twin() {
                        engine.cancel(self.id, scene);
                    }
                    self.ending = Some(ending);
                }
            }
            if scene.strikes(150, "agent crashes between two steps") {
                return Turn::Crashed;
            }
        }
        if is_closed && self.ending.is_some() {
            engine.spools.get_mut(&self.id).unwrap().order = None;
            return Turn::Cleared;
        }
        if !is_closed {
            self.report(engine, scene);
        }
        Turn::Open
    }

    /// A runner may start between the agent's look at the claim and its taking it.
    fn seal(&self, ending: Ending, engine: &mut Engine, scene: &mut Scene) {
        if scene.one_in(2) {
            engine.pass(scene);
        }
        match &mut engine.spools.get_mut(&self.id).unwrap().claim {
            Some(_) => scene.auditor.count("claims lost by an agent"),
            free => *free = Some(Trace::Sealed(ending)),
        }
    }

    fn report(&mut self, engine: &Engine, scene: &mut Scene) {
        let (spool, mut told) = (
            &engine.spools[&self.id],
            Report {
                attempt: self.id,
                ..Report::default()
            },
        );
        self.follower.describe(&mut told);
        if let Some(Trace::Running { started_at }) = spool.claim {
            (told.started_at, told.waiting_for) = (Some(started_at), None);
        }
        let mut report = told.clone();
        if let Some(received) = self.received.filter(|_| spool.claim.is_some()) {
            let known = (received.results as usize).min(spool.results.len());
            let skipped = if scene.has(Plant::AgentRepeatsResults) && self.ending.is_some() {
                0
            } else {
                known
            };
            (report.results_before, report.results) =
                (received.results, spool.results[skipped..].to_vec());
            report.ending = self.ending.clone();
        }
        if self.received.is_none()
            || report.ending.is_some()
            || !report.results.is_empty()
            || told != self.told
        {
            self.awaited = Some((
                scene.call(Caller::Agent(engine.place), Ask::Report(Box::new(report))),
                told,
            ));
        }
    }
}
