//! The broker's own core, with a simulated agent on each workstation.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::broker::{Broker, Submission};
use feira_core::market::rules::Rules;
use feira_core::model::monitor::{Observation, Presence, Reading, Usage};
use feira_core::model::order::{Ending, Order, Outcome, Report, TaskResult};
use feira_core::model::request::{Request, Shape};
use feira_core::model::schedule::AgentPolicy;
use feira_core::predict::signature::IDLE_BELOW;
use feira_core::sites::placement::Placement;
use feira_core::{Account, AttemptId, Instant, JobId, SiteName, Span};

use super::Takings;
use super::stage::{STEP, Stage, Workstation};
use crate::{Error, lenders};

/// How long a job stands still for the owner before it leaves.
const PATIENCE: Span = Span::from_secs(600);

pub(super) struct Record {
    /// Of each job that was completed.
    pub ends: Vec<Option<Instant>>,
    pub machines: Vec<Takings>,
    pub lost_cpu_hours: f64,
}

struct Room<'a> {
    stage: &'a Stage,
    broker: Broker,
    agents: Vec<Agent<'a>>,
    user: Account,
    /// The broker's jobs, with their places on the stage.
    places: BTreeMap<JobId, usize>,
    record: Record,
}

struct Agent<'a> {
    machine: &'a Workstation,
    site: SiteName,
    owner: Account,
    /// The owner's. While it is unknown, the machine is off.
    load: Option<f64>,
    runs: BTreeMap<AttemptId, Run>,
}

struct Run {
    job: usize,
    started_at: Instant,
    length: Span,
    /// When the owner came back or the machine went off, and which it was. A trace's hours are too coarse to
    /// show an owner who leaves again within `PATIENCE`, so no run goes on after this.
    stopped: Option<(Instant, Outcome)>,
}

pub(super) fn run(stage: &Stage, placement: Placement) -> Result<Record, Error> {
    let mut room = Room::new(stage, placement);
    let mut jobs = stage.jobs.iter().enumerate().peekable();
    let mut now = stage.start;
    while now < stage.end {
        if now == now.round_down(Span::HOUR) {
            room.read_machines(now);
        }
        if now >= stage.opens {
            room.report(now);
            while let Some((job, _)) = jobs.next_if(|(_, job)| job.submit <= now) {
                room.submit(job, now)?;
            }
            room.obey(now)?;
        }
        room.broker.take_changes();
        now = now + if now < stage.opens { Span::HOUR } else { STEP };
    }
    for (agent, takings) in room.agents.iter().zip(&mut room.record.machines) {
        let earned = room
            .broker
            .ledger
            .balance(&agent.owner)
            .unwrap_or_default()
            .available;
        takings.credits = earned.millionths() as f64 / 1e6;
    }
    Ok(room.record)
}

impl<'a> Room<'a> {
    fn new(stage: &'a Stage, placement: Placement) -> Self {
        let now = stage.start;
        let (mut broker, user) = lenders::broker(
            Rules {
                placement,
                ..Rules::default()
            },
            now,
        );
        // Readings come once an hour, as the trace has them, and the poll says how long one stands.
        let agent_policy = AgentPolicy {
            dedicated: true,
            idle_only: true,
            lends: true,
            poll: Span::HOUR,
            max_queued: u32::MAX,
            ..AgentPolicy::default()
        };
        let agents = Vec::from_iter(stage.machines.iter().enumerate().map(|(place, machine)| {
            let (site, owner) = lenders::add(&mut broker, place, machine.cpus, &agent_policy, now);
            Agent {
                machine,
                site,
                owner,
                load: None,
                runs: BTreeMap::new(),
            }
        }));
        let machines = vec![Takings::default(); agents.len()];
        let record = Record {
            ends: vec![None; stage.jobs.len()],
            machines,
            lost_cpu_hours: 0.0,
        };
        Self {
            stage,
            broker,
            agents,
            user,
            places: BTreeMap::new(),
            record,
        }
    }

    fn read_machines(&mut self, now: Instant) {
        for agent in &mut self.agents {
            agent.load = agent.machine.load_at(now);
            if !agent.is_idle() {
                let outcome = if agent.load.is_some() {
                    Outcome::Evicted
                } else {
                    Outcome::Lost
                };
                for run in agent
                    .runs
                    .values_mut()
                    .filter(|run| run.started_at + run.length > now)
                {
                    run.stopped.get_or_insert((now, outcome));
                }
            }
            if agent.load.is_some() {
                let owner = (!agent.is_idle()).then_some(Presence::Cpu);
                let seen = Observation {
                    name: agent.site.to_string(),
                    hardware: agent.machine.hardware,
                    speed: Some(agent.machine.speed),
                    reading: Reading {
                        owner_cpu: agent.load,
                        owner,
                        ..Reading::default()
                    },
                    ..Observation::default()
                };
                self.broker.handle_readings(&agent.site, &[seen], now);
            }
        }
    }

    /// Each agent whose machine is on says that it is there, and what has become of its attempts.
    fn report(&mut self, now: Instant) {
        for agent in self.agents.iter().filter(|agent| agent.load.is_some()) {
            self.broker.handle_same_schedule(&agent.site, now);
        }
        let each = self.agents.iter_mut().zip(&mut self.record.machines);
        for (agent, takings) in each.filter(|(agent, _)| agent.load.is_some()) {
            agent.runs.retain(|attempt, run| {
                let Some(report) = run.report(*attempt, now) else {
                    return true;
                };
                let (job, ending) = (self.stage.jobs[run.job], report.ending.clone());
                let cpu_hours = |time: Span| f64::from(job.cpus) * time.secs_f64() / 3600.0;
                match (&ending, run.stopped) {
                    (Some(Ending { at, .. }), None) if self.record.ends[run.job].is_none() => {
                        self.record.ends[run.job] = Some(*at);
                        takings.cpu_hours += cpu_hours(job.run_time);
                    }
                    (Some(_), Some((since, Outcome::Evicted))) => {
                        takings.evictions += 1;
                        self.record.lost_cpu_hours += cpu_hours(since - run.started_at);
                    }
                    _ => {}
                }
                self.broker.handle_report(&agent.site, report, now);
                ending.is_none()
            });
        }
        self.broker.tick(now);
    }

    fn submit(&mut self, place: usize, now: Instant) -> Result<(), Error> {
        let job = self.stage.jobs[place];
        let resources = Shape {
            cpus: Some(job.cpus),
            ..Shape::default()
        };
        let request = Request {
            resources,
            time: Some(job.limit),
            portable: true,
            ..Request::default()
        };
        let submission = Submission {
            user: self.user.clone(),
            request,
            ended: BTreeMap::new(),
        };
        let id = self
            .broker
            .submit(submission, now)
            .map_err(|why| Error::Policy(format!("the broker refused a job: {why:?}")))?;
        self.places.insert(id, place);
        Ok(())
    }

    /// Starts what the broker has ordered, and checks that it could.
    fn obey(&mut self, now: Instant) -> Result<(), Error> {
        let none = BTreeSet::new();
        for agent in self.agents.iter_mut().filter(|agent| agent.load.is_some()) {
            loop {
                let told = self.broker.handle_call(
                    &agent.site,
                    &agent.runs.keys().copied().collect(),
                    &none,
                    &none,
                    now,
                );
                // The broker gave these up while the machine was off.
                agent
                    .runs
                    .retain(|attempt, _| !told.cancel.contains(attempt));
                if told.start.is_empty() {
                    break;
                }
                for order in &told.start {
                    agent.start(order, self.places[&order.job], self.stage, now)?;
                    let report = Report {
                        attempt: order.attempt,
                        started_at: Some(now),
                        ..Report::default()
                    };
                    self.broker.handle_report(&agent.site, report, now);
                }
            }
        }
        Ok(())
    }
}

impl Agent<'_> {
    fn is_idle(&self) -> bool {
        self.load.is_some_and(|load| load < IDLE_BELOW)
    }

    fn start(
        &mut self,
        order: &Order,
        job: usize,
        stage: &Stage,
        now: Instant,
    ) -> Result<(), Error> {
        let length = Span::from_secs_f64(stage.jobs[job].run_time.secs_f64() / self.machine.speed);
        self.runs.insert(
            order.attempt,
            Run {
                job,
                started_at: now,
                length,
                stopped: None,
            },
        );
        let faults = [
            (!self.is_idle(), "its owner is there"),
            (
                self.runs
                    .values()
                    .map(|run| stage.jobs[run.job].cpus)
                    .sum::<u32>()
                    > self.machine.cpus,
                "it is full",
            ),
            (length > order.task_limit, "it is too slow for the limit"),
        ];
        match faults.into_iter().find(|(found, _)| *found) {
            Some((_, fault)) => Err(Error::Policy(format!(
                "the broker sent a job to `{}`, but {fault}",
                self.machine.name
            ))),
            None => Ok(()),
        }
    }
}

impl Run {
    /// None if there is no news.
    fn report(&self, attempt: AttemptId, now: Instant) -> Option<Report> {
        let report = Report {
            attempt,
            ..Report::default()
        };
        let end = self.started_at + self.length;
        match self.stopped {
            Some((since, Outcome::Evicted)) if now < since + PATIENCE => Some(Report {
                usage: Some(Usage {
                    paused_at: Some(since),
                    ..Usage::default()
                }),
                ..report
            }),
            Some((_, outcome)) => Some(Report {
                ending: Some(Ending::at(now, outcome, None)),
                ..report
            }),
            None => (end <= now).then(|| Report {
                results: vec![TaskResult {
                    exit_code: 0,
                    timed_out: false,
                    used: self.length,
                }],
                ending: Some(Ending::at(end, Outcome::Finished, None)),
                ..report
            }),
        }
    }
}
