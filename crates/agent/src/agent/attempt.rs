//! Carrying out the steps that the core decides for one attempt, and reporting it to the broker.

use std::ffi::OsString;
use std::sync::Arc;

use feira_api::clock;
use feira_api::wire::{LogChunk, Progress, Received, Stream};
use feira_core::agent::follow::{Follower, Step, Trace};
use feira_core::model::engine::Submitted;
use feira_core::model::order::{Ending, Outcome, Report, TaskResult};
use feira_core::{AttemptId, Instant, Span};

use crate::agent::Agent;
use crate::agent::table::Mail;
use crate::drivers::Launch;
use crate::files::spool::{Claim, Room, RunSpec, Spool, read_part};
use crate::files::staging;
use crate::files::travel::{self, Returned};

/// The most of each stream in one report.
const CHUNK_BYTES: u64 = 2 << 20;
/// The first pause between looks at an attempt's files. It grows with the attempt's age.
const FIRST_PAUSE: Span = Span::from_millis(20);

pub struct Attempt {
    spool: Spool,
    spec: RunSpec,
    follower: Follower,
    taken_at: Instant,
    /// Until its inputs were in place.
    staging: Span,
    /// That of the latest runner.
    claim: Option<Claim>,
    is_refused_by_engine: bool,
    /// Its files, if the engine has carried them back.
    returned: Option<Returned>,
    /// Set once it is over and its outputs are with the broker.
    ending: Option<Ending>,
    /// What the broker has. Unknown after a restart.
    received: Option<Received>,
    /// The last report, without its results.
    told: Report,
    trouble: Option<String>,
}

impl Attempt {
    pub fn new(
        spool: Spool,
        spec: RunSpec,
        follower: Follower,
        received: Option<Received>,
    ) -> Self {
        let told = Report {
            attempt: spec.order.attempt,
            ..Report::default()
        };
        Self {
            spool,
            spec,
            follower,
            taken_at: clock::now(),
            staging: Span::ZERO,
            claim: None,
            is_refused_by_engine: false,
            returned: None,
            ending: None,
            received,
            told,
            trouble: None,
        }
    }

    pub fn id(&self) -> AttemptId {
        self.spec.order.attempt
    }

    pub fn token(&self) -> String {
        self.spool.token()
    }

    /// Whether it can be left to a later agent: the engine has it, and the broker knows that.
    pub fn is_settled(&self) -> bool {
        self.ending.is_none()
            && !self.follower.is_in_doubt()
            && (self.told.engine_id.is_some() || self.told.waiting_for.is_some())
    }

    /// Does what is due, and returns when to look again, unless the attempt is done with.
    pub fn attend(&mut self, agent: &Arc<Agent>, mail: Mail) -> Option<Instant> {
        if mail.cancel {
            self.follower.cancel();
        }
        if mail.recall {
            self.follower.recall();
        }
        if let Some((jobs, begun_at)) = mail.listing {
            self.follower.handle_listing(&jobs, begun_at);
        }
        let pause = self.advance(agent).unwrap_or_else(|error| {
            let words = format!("{error:#}");
            if !is_transient(&error) && self.trouble.replace(words.clone()).as_ref() != Some(&words)
            {
                tracing::warn!("job {}: {words}", self.spec.order.job);
            }
            Some(if is_transient(&error) {
                Span::SECOND
            } else {
                Span::SECOND * 5
            })
        });
        pause.map(|pause| clock::now() + pause)
    }

    fn advance(&mut self, agent: &Arc<Agent>) -> anyhow::Result<Option<Span>> {
        while self.ending.is_none() {
            let trace = self.trace()?;
            self.follower.handle_run(self.run(), &trace, clock::now());
            self.follower.handle_owner(agent.monitor.owner_is_there());
            match self.follower.step(&trace, clock::now()) {
                Step::Wait => {
                    if self.follower.awaits_a_listing() {
                        agent.ask_for_a_listing();
                    }
                    break;
                }
                Step::Submit => {
                    let Some(submitted) = self.submit(agent)? else {
                        break;
                    };
                    self.follower.handle_submitted(submitted, clock::now());
                    // A tiny task is over by the next look, and then one report tells all.
                    return Ok(Some(FIRST_PAUSE));
                }
                Step::Seal(ending) => {
                    self.spool.take_claim(&Claim {
                        trace: Trace::Sealed(ending),
                        engine_id: None,
                        run: None,
                        given: None,
                    })?;
                    anyhow::ensure!(
                        self.trace()? != Trace::Unclaimed,
                        "its claim is taken but cannot be read yet"
                    );
                }
                Step::Stop => {
                    agent.driver.cancel(&self.token())?;
                    self.follower.handle_stopped(clock::now());
                }
                Step::End(ending) => {
                    self.ending = self.wind_up(agent, &trace, ending)?;
                    break;
                }
            }
        }
        let more = self.report(agent)?;
        if self.received.is_some_and(|received| received.closed) {
            if self.ending.is_some() {
                // A sweep has too many leases for each to leave a copy of its inputs behind.
                self.spec
                    .room
                    .iter()
                    .filter(|_| self.spec.order.lease.is_some())
                    .for_each(|room| staging::remove(&room.0));
                return Ok(self.spool.clear().map(|()| None)?);
            }
            self.follower.cancel();
        }
        let age = Span::from_millis((clock::now() - self.taken_at).millis() / 4);
        Ok(Some(if more {
            Span::ZERO
        } else {
            age.clamp(FIRST_PAUSE, agent.driver.longest_pause())
        }))
    }

    fn trace(&mut self) -> anyhow::Result<Trace> {
        if self.claim.is_none() {
            self.claim = self.spool.claim()?;
        }
        let later_runs = self.run().map_or(0..0, |run| run..self.follower.restarts());
        if let Some(latest) = later_runs
            .rev()
            .find_map(|before| self.spool.restart(before + 1).transpose())
        {
            self.claim = Some(latest?);
        }
        let Some(claim) = &self.claim else {
            return Ok(Trace::Unclaimed);
        };
        self.returned = self.returned.take().or_else(|| Returned::find(&self.spool));
        Ok(self.written().end()?.unwrap_or_else(|| claim.trace.clone()))
    }

    /// Which of the engine's starts has the claim, if the engine has the last word on the attempt's end.
    fn run(&self) -> Option<u32> {
        self.claim.as_ref()?.run
    }

    /// The results after the first `skip` that count. Where the engine has the last word, none does before it
    /// has spoken, and a task that it has stopped or found at fault has not succeeded.
    fn results(&self, skip: u32) -> anyhow::Result<Vec<TaskResult>> {
        let mut results = self.written().results(skip)?;
        if self.run().is_some() {
            let outcome = self.ending.as_ref().map(|ending| ending.outcome);
            results.retain(|result| {
                outcome == Some(Outcome::Finished)
                    || outcome == Some(Outcome::Failed) && !result.is_success()
            });
        }
        Ok(results)
    }

    /// Where the runner's files are.
    fn written(&self) -> &Spool {
        self.returned
            .as_ref()
            .map_or(&self.spool, |returned| &returned.spool)
    }

    /// None if it must wait, as for its turn to transfer.
    fn submit(&mut self, agent: &Arc<Agent>) -> anyhow::Result<Option<Submitted>> {
        if let Some(words) = crate::options::objection(&agent.agent_policy, &self.spec.order) {
            return Ok(Some(Submitted::Refused { words }));
        }
        if let Some(room) = &self.spec.room {
            let turn = match staging::shared_inputs(&self.spec) {
                Some(path) if !path.exists() => agent.turn_of(self.spec.order.job),
                _ => agent.turn_to_transfer(),
            };
            if turn.is_none() && self.spec.payload.inputs.is_some() {
                return Ok(None);
            }
            match self.stage_in(agent, room) {
                Err(error) if is_transient(&error) => return Err(error),
                Err(error) => {
                    return Ok(Some(Submitted::Refused {
                        words: format!("{error:#}"),
                    }));
                }
                Ok(()) if self.spec.payload.inputs.is_some() => {
                    self.staging = self.staging.max(clock::now() - self.taken_at)
                }
                Ok(()) => {}
            }
        }
        // The owner may have come back while the inputs were on their way.
        if agent.monitor.owner_is_there() {
            return Ok(None);
        }
        let runner: [OsString; 3] = [
            agent.program.clone().into(),
            "runner".into(),
            self.spool.dir.clone().into(),
        ];
        let (id, waker) = (self.id(), Arc::clone(agent));
        let job_dir = crate::runner::job_dir(&self.spec).filter(|_| self.spec.stranger.is_none());
        let submitted = agent.driver.submit(Launch {
            token: &self.token(),
            order: &self.spec.order,
            dir: &self.spool.dir,
            runner: &runner,
            env: &self.spec.site_env,
            job_dir: job_dir.as_deref(),
            origin: self.spec.payload.origin.as_ref(),
            on_exit: Box::new(move |clean| waker.handle_exit(id, clean)),
        });
        self.is_refused_by_engine = matches!(submitted, Submitted::Refused { .. });
        Ok(Some(submitted))
    }

    /// Does nothing if the attempt has been staged before.
    fn stage_in(&self, agent: &Agent, room: &Room) -> anyhow::Result<()> {
        let Self { spool, spec, .. } = self;
        let path = format!("/agent/attempts/{}/inputs", self.id());
        let download = |file: &mut _| agent.monitor.links.download(&agent.client, &path, file);
        let inputs = || staging::inputs(spec, room, download);
        match agent.driver.transfers_files(&spec.order) {
            true => travel::pack(spool, spec, room, agent.limits.files_bytes, inputs),
            false => staging::fill(spool, spec, room, inputs),
        }
    }

    /// Returns the ending as it is reported, or None if it must wait for its turn to transfer.
    fn wind_up(
        &self,
        agent: &Agent,
        trace: &Trace,
        mut ending: Ending,
    ) -> anyhow::Result<Option<Ending>> {
        let may_restart = self.follower.may_restart() && ending.outcome != Outcome::Finished;
        if matches!(trace, Trace::Running { .. }) || self.follower.may_have_a_twin() || may_restart
        {
            agent.driver.cancel(&self.token()).ok();
        }
        // Slurm keeps a reservation while a job is still leaving it. A later poll then deletes it.
        if self.spec.order.reserve.is_some() {
            agent.driver.release(&self.token()).ok();
        }
        // The time of a task whose result the engine has overruled was used all the same.
        if self.run().is_some() && ending.outcome != Outcome::Finished {
            ending.cut_short = self
                .written()
                .results(0)?
                .first()
                .map_or(ending.cut_short, |result| result.used);
        }
        let mut notes = Vec::from_iter(ending.note.take());
        if matches!(ending.outcome, Outcome::Lost | Outcome::Failed) {
            notes.extend(self.spool.runner_words());
        }
        if let Some(room) = self
            .spec
            .room
            .as_ref()
            .filter(|_| !matches!(trace, Trace::Sealed(_)))
        {
            let Some(_turn) = agent.turn_to_transfer() else {
                return Ok(None);
            };
            match self.return_outputs(agent, room) {
                Err(error) if is_transient(&error) => return Err(error),
                Err(error) if self.returned.is_some() => {
                    notes.push(format!("its outputs are lost: {error:#}"))
                }
                Err(error) => notes.push(format!(
                    "its outputs stay in {}: {error:#}",
                    room.files().display()
                )),
                Ok(note) => notes.extend(note.filter(|_| ending.outcome == Outcome::Finished)),
            }
        }
        Ok(Some(Ending {
            note: (!notes.is_empty()).then(|| notes.join("; ")),
            ..ending
        }))
    }

    fn return_outputs(&self, agent: &Agent, room: &Room) -> anyhow::Result<Option<String>> {
        let outputs = match &self.returned {
            Some(returned) => returned.outputs()?,
            None if travel::is_packed(&self.spool.dir) => return Ok(None),
            None => staging::stage_out(&self.spool, &self.spec, room, agent.limits.files_bytes)?,
        };
        if let Some(archive) = outputs.archive {
            let path = format!("/agent/attempts/{}/outputs", self.id());
            agent.monitor.links.upload(&agent.client, &path, archive)?;
        }
        Ok(outputs.note)
    }

    /// Sends what the broker lacks, if anything. True if there is more.
    fn report(&mut self, agent: &Agent) -> anyhow::Result<bool> {
        let mut told = Report {
            attempt: self.id(),
            staging: self.staging,
            ..Report::default()
        };
        told.is_refused_by_engine = self.is_refused_by_engine;
        if let Some(Claim {
            trace: Trace::Running { started_at },
            ..
        }) = &self.claim
        {
            told.started_at = Some(*started_at);
        }
        self.follower.describe(&mut told);
        if let Some(Claim {
            trace: Trace::Running { .. },
            engine_id,
            given,
            ..
        }) = &self.claim
        {
            told.waiting_for.take_if(|_| !told.is_requeued);
            told.given = told.given.or(given.clone());
            told.engine_id = engine_id.clone().or(told.engine_id);
            told.usage = self.written().usage();
        }
        let mut progress = Progress {
            report: told.clone(),
            log: Vec::new(),
        };
        let mut more = self.received.is_none();
        if let Some(received) = self.received.filter(|_| self.claim.is_some()) {
            if received.closed {
                return Ok(false);
            }
            progress.report.results_before = received.results;
            progress.report.results = self.results(received.results)?;
            let streams = [
                (Stream::Stdout, received.stdout_bytes),
                (Stream::Stderr, received.stderr_bytes),
            ];
            for (stream, offset) in streams.into_iter().filter(|_| !received.log_full) {
                let data = read_part(&self.written().log_path(stream), offset, CHUNK_BYTES)?;
                more |= data.len() as u64 == CHUNK_BYTES;
                progress.log.extend((!data.is_empty()).then_some(LogChunk {
                    stream,
                    offset,
                    data,
                }));
            }
            progress.report.ending = self.ending.clone().filter(|_| !more);
        }
        let Progress { report, log } = &progress;
        if more
            || told != self.told
            || !log.is_empty()
            || !report.results.is_empty()
            || report.ending.is_some()
        {
            self.received = Some(
                agent
                    .monitor
                    .links
                    .watch(agent.client.post("/agent/reports", &progress))?,
            );
            self.told = told;
        }
        Ok(more)
    }
}

/// Whether the broker is away, which the loop that takes orders reports.
fn is_transient(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<feira_api::Error>()
        .is_some_and(feira_api::Error::is_transient)
}
