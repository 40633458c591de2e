//! The agent's own state machine, on a site where nothing fails that an experiment does not make
//! fail.
//!
//! An experiment plays the engine and the runners: it takes the agent's [`EngineCall`]s, and says
//! what becomes of each attempt. Only those looks are simulated that can find something, so the
//! machine's timers are not used.

use std::collections::{BTreeMap, VecDeque};

use feira_core::agent::attempt::Attempt;
use feira_core::agent::effect::{Claim, Effect, Event, Next, Outputs, Progress, Receipt, Sighting};
use feira_core::agent::follow::{Patience, Trace};
use feira_core::agent::{Agent, Obstacle};
use feira_core::broker::Broker;
use feira_core::model::engine::{EngineJob, EngineState, Submitted};
use feira_core::model::monitor::Usage;
use feira_core::model::order::{Ending, Order, Outcome, Report, TaskResult};
use feira_core::model::schedule::AgentPolicy;
use feira_core::{AttemptId, Instant, SiteName, Span};

/// One site's agent.
pub(crate) struct SimulatedAgent {
    pub site: SiteName,
    machine: Agent,
    files: BTreeMap<AttemptId, Files>,
    engine_calls: Vec<EngineCall>,
    /// The reports that the broker has not been given, each with the look that waits for its
    /// answer.
    outbox: VecDeque<(Box<Report>, Option<Box<Attempt>>)>,
}

/// What an agent has asked of its engine.
pub(crate) enum EngineCall {
    Submit(Box<Order>),
    Cancel(AttemptId),
}

/// What becomes of an attempt at its site.
pub(crate) enum Fate {
    /// The engine has it in its queue.
    Queued,
    Started(Instant),
    /// It stands still for a workstation's owner, since then.
    Paused(Instant),
    Ended(Vec<TaskResult>, Ending),
    /// It has vanished with its machine, as the engine's next listing shows.
    Lost,
}

/// An attempt's directory.
#[derive(Default)]
struct Files {
    /// The order, until the engine has it.
    order: Option<Box<Order>>,
    claim: Option<Trace>,
    results: Vec<TaskResult>,
    usage: Option<Usage>,
    end: Option<Trace>,
    /// Whether something has happened since the last look began.
    has_news: bool,
}

impl SimulatedAgent {
    pub fn new(site: SiteName, policy: AgentPolicy) -> Self {
        Self {
            site,
            machine: Agent::new(policy, Patience::LOCAL),
            files: BTreeMap::new(),
            engine_calls: Vec::new(),
            outbox: VecDeque::new(),
        }
    }

    /// Asks the broker for orders until it has no more, and returns what that asks of the engine.
    pub fn take_orders(&mut self, broker: &mut Broker, now: Instant) -> Vec<EngineCall> {
        loop {
            let told = broker.handle_call(&self.site, &self.machine.in_hand(), now);
            self.machine.call_off(&told.cancel, &told.recall);
            for &id in told.cancel.iter().chain(&told.recall) {
                self.look(id, now);
            }
            let excuses = told
                .missing
                .iter()
                .filter_map(|id| self.machine.excuse(*id, Obstacle::NoRecord, now));
            self.outbox
                .extend(excuses.map(|report| (Box::new(report), None)));
            if told.start.is_empty() {
                return std::mem::take(&mut self.engine_calls);
            }

            for order in told.start {
                let id = order.attempt;
                self.machine.accept(&order, now);
                self.files.insert(
                    id,
                    Files {
                        order: Some(Box::new(order)),
                        ..Files::default()
                    },
                );
                self.look(id, now);
            }
        }
    }

    /// Lets the broker hear from the agent, as its open request for orders does between two polls.
    pub fn stay_in_touch(&self, broker: &mut Broker, now: Instant) {
        broker.handle_call(&self.site, &self.machine.in_hand(), now);
    }

    /// Shows the agent what has become of an attempt, if it still has that in hand.
    pub fn witness(&mut self, id: AttemptId, fate: Fate, now: Instant) {
        let Some(files) = self.files.get_mut(&id) else {
            return;
        };
        match fate {
            Fate::Queued => {}
            Fate::Started(started_at) => {
                _ = files.claim.get_or_insert(Trace::Running { started_at })
            }
            Fate::Paused(since) => {
                files.usage = Some(Usage {
                    paused_at: Some(since),
                    ..Usage::default()
                })
            }
            Fate::Ended(results, ending) => {
                (files.results, files.end) = (results, Some(Trace::Ended(ending)))
            }
            Fate::Lost => {
                let state = EngineState::Ended {
                    outcome: Outcome::Lost,
                    words: "its machine failed".into(),
                };
                // A listing counts only if it was begun after the submission, which may have been
                // this instant.
                let begun_at = now + Span::from_millis(1);
                self.machine.handle_listing(
                    id,
                    vec![EngineJob::new(id.to_string(), state)],
                    begun_at,
                );
            }
        }
        self.look(id, now);
    }

    /// The reports that [`Self::report`] would send first.
    pub fn unsent(&self) -> impl Iterator<Item = &Report> {
        self.outbox.iter().map(|(report, _)| &**report)
    }

    /// Gives the broker all that there is to tell.
    pub fn report(&mut self, broker: &mut Broker, now: Instant) {
        while let Some((report, look)) = self.outbox.pop_front() {
            let id = report.attempt;
            broker.handle_report(&self.site, *report, now);
            let receipt = broker.receipt(&self.site, id);

            if let Some(attempt) = look {
                self.go_on(attempt, Event::Received(receipt), now);
            }
            if self.files.get(&id).is_some_and(|files| files.has_news) {
                self.look(id, now);
            }
        }
    }

    /// Looks at an attempt now, or else once its last look has had its answer.
    fn look(&mut self, id: AttemptId, now: Instant) {
        let attempt = self.machine.take(id);
        self.files
            .entry(id)
            .and_modify(|files| files.has_news = attempt.is_none());
        if let Some(attempt) = attempt {
            self.go_on(attempt, Event::Due, now);
        }
    }

    fn go_on(&mut self, mut attempt: Box<Attempt>, mut event: Event, now: Instant) {
        let id = attempt.id();
        while let Next::Do(effect) = attempt.handle(event, now) {
            let files = self
                .files
                .get_mut(&id)
                .expect("an attempt in hand has its files");
            event = match effect {
                Effect::ReadTrace { .. } => Event::Traced(files.sighting()),
                Effect::StageIn => Event::Staged { has_inputs: false },
                Effect::Submit => {
                    self.engine_calls
                        .extend(files.order.take().map(EngineCall::Submit));
                    Event::Submitted(Submitted::Accepted { id: id.to_string() })
                }
                Effect::Seal(ending) => {
                    files.claim.get_or_insert(Trace::Sealed(ending));
                    Event::Traced(files.sighting())
                }
                Effect::Stop => {
                    files.stop(now);
                    self.engine_calls.push(EngineCall::Cancel(id));
                    Event::Stopped
                }
                Effect::AskForListing => Event::ListingAsked,
                Effect::WindUp(_) => Event::WoundUp { runner_words: None },
                Effect::ReturnFiles(wanted) => {
                    Event::FilesReturned(vec![Outputs::default(); wanted.tasks.count as usize])
                }
                Effect::ReadProgress(receipt) => Event::Progressed(files.progress(receipt)),
                Effect::Report(report) => return self.outbox.push_back((report, Some(attempt))),
                Effect::Clear => {
                    self.files.remove(&id);
                    Event::Cleared
                }
            };
        }
        self.machine.put_back(attempt);
    }
}

impl Files {
    fn sighting(&self) -> Sighting {
        Sighting {
            claim: self.claim.clone().map(Claim::of),
            end: self.end.clone(),
            owner_is_there: false,
        }
    }

    fn progress(&self, receipt: Receipt) -> Progress {
        Progress {
            results: self
                .results
                .iter()
                .skip(receipt.results as usize)
                .cloned()
                .collect(),
            usage: self.usage.clone(),
            ..Progress::default()
        }
    }

    /// A runner that is told to stop does so at once.
    fn stop(&mut self, now: Instant) {
        if let Some(Trace::Running { started_at }) = self.claim {
            self.end.get_or_insert(Trace::Stopped {
                at: now,
                cut_short: now - started_at,
            });
        }
    }
}
