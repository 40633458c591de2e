//! The broker's own core, with the agent's own state machine on each workstation.

use std::collections::BTreeMap;

use feira_core::broker::Broker;
use feira_core::market::rules::Rules;
use feira_core::model::monitor::{Observation, Presence, Reading};
use feira_core::model::order::{Ending, Order, Outcome, TaskResult};
use feira_core::model::request::{Request, Shape};
use feira_core::model::schedule::AgentPolicy;
use feira_core::predict::signature::IDLE_BELOW;
use feira_core::quoting::submission::Submission;
use feira_core::sites::placement::Placement;
use feira_core::{Account, AttemptId, Instant, JobId, Span};

use super::MachineTotals;
use super::stage::{STEP, Stage, Workstation};
use crate::agent::{EngineCall, Fate, SimulatedAgent};
use crate::{Error, lenders};

/// How long a job stands still for the owner before it leaves.
const PATIENCE: Span = Span::from_secs(600);

pub(super) struct Record {
    /// The end of each job that was completed.
    pub ends: Vec<Option<Instant>>,
    pub machines: Vec<MachineTotals>,
    pub lost_cpu_hours: f64,
}

struct Room<'a> {
    stage: &'a Stage,
    broker: Broker,
    hosts: Vec<Host<'a>>,
    user: Account,
    /// The broker's jobs, with their places on the stage.
    positions: BTreeMap<JobId, usize>,
    record: Record,
}

/// One workstation, with its agent and what runs on it.
struct Host<'a> {
    machine: &'a Workstation,
    agent: SimulatedAgent,
    owner: Account,
    /// The owner's load. While it is unknown, the machine is off.
    load: Option<f64>,
    runs: BTreeMap<AttemptId, Run>,
}

struct Run {
    job: usize,
    started_at: Instant,
    length: Span,
    /// When the owner came back or the machine went off, and which it was. A trace's hours are too
    /// coarse to show an owner who leaves again within `PATIENCE`, so no run goes on after this.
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
    for (host, totals) in room.hosts.iter().zip(&mut room.record.machines) {
        let earned = room
            .broker
            .ledger()
            .balance(&host.owner)
            .unwrap_or_default()
            .available;
        totals.credits = earned.as_f64();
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
        let hosts = Vec::from_iter(
            stage
                .machines
                .iter()
                .enumerate()
                .map(|(position, machine)| {
                    let (site, owner) =
                        lenders::add(&mut broker, position, machine.cpus, &agent_policy, now);
                    Host {
                        machine,
                        agent: SimulatedAgent::new(site, agent_policy.clone()),
                        owner,
                        load: None,
                        runs: BTreeMap::new(),
                    }
                }),
        );
        let machines = vec![MachineTotals::default(); hosts.len()];
        let record = Record {
            ends: vec![None; stage.jobs.len()],
            machines,
            lost_cpu_hours: 0.0,
        };
        Self {
            stage,
            broker,
            hosts,
            user,
            positions: BTreeMap::new(),
            record,
        }
    }

    fn read_machines(&mut self, now: Instant) {
        for host in &mut self.hosts {
            host.load = host.machine.load_at(now);
            if !host.is_idle() {
                let outcome = if host.load.is_some() {
                    Outcome::Evicted
                } else {
                    Outcome::Lost
                };
                for run in host
                    .runs
                    .values_mut()
                    .filter(|run| run.started_at + run.length > now)
                {
                    run.stopped.get_or_insert((now, outcome));
                }
            }
            if host.load.is_some() {
                let owner = (!host.is_idle()).then_some(Presence::Cpu);
                let seen = Observation {
                    name: host.agent.site.to_string(),
                    hardware: host.machine.hardware,
                    speed: Some(host.machine.speed),
                    reading: Reading {
                        owner_cpu: host.load,
                        owner,
                        ..Reading::default()
                    },
                    ..Observation::default()
                };
                self.broker.handle_readings(&host.agent.site, &[seen], now);
            }
        }
    }

    /// Each agent whose machine is on says that it is there, and what has become of its attempts.
    fn report(&mut self, now: Instant) {
        for host in self.hosts.iter().filter(|host| host.load.is_some()) {
            self.broker.handle_same_schedule(&host.agent.site, now);
        }
        let each = self.hosts.iter_mut().zip(&mut self.record.machines);
        for (host, totals) in each.filter(|(host, _)| host.load.is_some()) {
            host.runs.retain(|attempt, run| {
                let Some(fate) = run.fate(now) else {
                    return true;
                };
                let job = self.stage.jobs[run.job];
                let cpu_hours = |time: Span| f64::from(job.cpus) * time.secs_f64() / 3600.0;
                match (&fate, run.stopped) {
                    (Fate::Ended(_, ending), None) if self.record.ends[run.job].is_none() => {
                        self.record.ends[run.job] = Some(ending.at);
                        totals.cpu_hours += cpu_hours(job.run_time);
                    }
                    (Fate::Ended(..), Some((since, Outcome::Evicted))) => {
                        totals.evictions += 1;
                        self.record.lost_cpu_hours += cpu_hours(since - run.started_at);
                    }
                    _ => {}
                }

                let goes_on = matches!(fate, Fate::Paused(_));
                host.agent.witness(*attempt, fate, now);
                host.agent.report(&mut self.broker, now);
                goes_on
            });
        }
        self.broker.tick(now);
    }

    fn submit(&mut self, position: usize, now: Instant) -> Result<(), Error> {
        let job = self.stage.jobs[position];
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
        self.positions.insert(id, position);
        Ok(())
    }

    /// Starts what the broker has ordered, and checks that it could.
    fn obey(&mut self, now: Instant) -> Result<(), Error> {
        for host in self.hosts.iter_mut().filter(|host| host.load.is_some()) {
            loop {
                let calls = host.agent.take_orders(&mut self.broker, now);
                if calls.is_empty() {
                    break;
                }
                for call in calls {
                    match call {
                        // The broker gave it up while the machine was off.
                        EngineCall::Cancel(attempt) => _ = host.runs.remove(&attempt),
                        EngineCall::Submit(order) => {
                            host.start(&order, self.positions[&order.job], self.stage, now)?;
                            host.agent.witness(order.attempt, Fate::Started(now), now);
                        }
                    }
                    host.agent.report(&mut self.broker, now);
                }
            }
        }
        Ok(())
    }
}

impl Host<'_> {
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
    /// What has become of the run, or None if there is no news.
    fn fate(&self, now: Instant) -> Option<Fate> {
        let end = self.started_at + self.length;
        let success = TaskResult {
            exit_code: 0,
            timed_out: false,
            used: self.length,
            ..TaskResult::default()
        };
        Some(match self.stopped {
            Some((since, Outcome::Evicted)) if now < since + PATIENCE => Fate::Paused(since),
            Some((_, Outcome::Lost)) => Fate::Lost,
            Some((_, outcome)) => Fate::Ended(Vec::new(), Ending::at(now, outcome, None)),
            None if end <= now => {
                Fate::Ended(vec![success], Ending::at(end, Outcome::Finished, None))
            }
            None => return None,
        })
    }
}
