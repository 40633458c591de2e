//! The broker's own core, with the agent's own state machine on each machine.

use std::collections::BTreeMap;

use feira_core::broker::Broker;
use feira_core::model::lease::Lease;
use feira_core::model::number::{Number, Part};
use feira_core::model::order::{Ending, Order, Outcome, TaskResult};
use feira_core::model::request::Request;
use feira_core::model::schedule::AgentPolicy;
use feira_core::model::search::Search;
use feira_core::quoting::submission::Submission;
use feira_core::work::job::JobState;
use feira_core::{AttemptId, Instant, SiteName, Span};

use super::{Fleet, Record};
use crate::agent::{EngineCall, Fate, SimulatedAgent};
use crate::{Error, Random, lenders};

/// How often the agents say that they are there.
const HEARTBEAT: Span = Span::from_secs(20);

struct World<'a> {
    fleet: &'a Fleet,
    broker: Broker,
    agents: Vec<SimulatedAgent>,
    /// The number of each site's machine.
    machines: BTreeMap<SiteName, usize>,
    /// What becomes of the leases at each machine, by when the news reaches the broker and whether
    /// it is an end.
    news: BTreeMap<(Instant, AttemptId, bool), (usize, Fate)>,
    random: Random,
    record: Record,
}

pub(super) fn run(fleet: &Fleet) -> Result<Record, Error> {
    let mut now = Instant::default();
    let (mut broker, user) = lenders::broker(Default::default(), now);
    let agent_policy = AgentPolicy {
        dedicated: true,
        lends: true,
        poll: HEARTBEAT,
        ..AgentPolicy::default()
    };
    let sites = Vec::from_iter(
        (0..fleet.machines.len())
            .map(|index| lenders::add(&mut broker, index, 1, &agent_policy, now).0),
    );
    let range = Part {
        start: Number::ZERO,
        end: Number::about(fleet.numbers),
    };
    let sweep = Some(Search {
        range,
        first: false,
        gpu_slots: false,
    });
    let request = Request {
        sweep,
        time: Some(Span::DAY),
        portable: true,
        ..Request::default()
    };
    let submitted = broker.submit(
        Submission {
            user,
            request,
            ended: BTreeMap::new(),
        },
        now,
    );
    submitted.map_err(|why| Error::Policy(format!("the broker refused the sweep: {why:?}")))?;
    let mut world = World {
        fleet,
        broker,
        machines: sites.iter().cloned().zip(0..).collect(),
        agents: sites
            .into_iter()
            .map(|site| SimulatedAgent::new(site, agent_policy.clone()))
            .collect(),
        news: BTreeMap::new(),
        random: crate::random(fleet.seed),
        record: Record::default(),
    };
    let mut beats_at = now;
    while !world.obey(now)? {
        let (next_report, wake_at) = (
            world.news.keys().next().map(|(at, ..)| *at),
            world.broker.wake_at(),
        );
        now = next_report
            .unwrap_or(Instant::NEVER)
            .min(beats_at)
            .min(wake_at)
            .max(now);
        if now == beats_at {
            beats_at = now + HEARTBEAT;
            for machine in (0..world.agents.len()).filter(|machine| is_alive(fleet, *machine, now))
            {
                world
                    .broker
                    .handle_same_schedule(&world.agents[machine].site, now);
            }
        }
        while let Some(entry) = world
            .news
            .first_entry()
            .filter(|entry| entry.key().0 <= now)
        {
            let ((_, attempt, _), (machine, fate)) = entry.remove_entry();
            if is_alive(fleet, machine, now) {
                world.agents[machine].witness(attempt, fate, now);
                world.agents[machine].report(&mut world.broker, now);
            }
        }
        if wake_at <= now {
            world.broker.tick(now);
        }
    }
    Ok(world.record)
}

impl World<'_> {
    /// Has the agents do what they are told. True once the sweep has covered its range.
    fn obey(&mut self, now: Instant) -> Result<bool, Error> {
        let changes = self.broker.take_changes();
        let counted = changes
            .ended_attempts
            .iter()
            .filter_map(|attempt| attempt.covered());
        self.record
            .covered
            .extend(counted.map(|part| (seconds(now), part.size().as_f64())));
        for site in &changes.orders {
            let machine = self.machines[site];
            if !is_alive(self.fleet, machine, now) {
                continue;
            }
            for call in self.agents[machine].take_orders(&mut self.broker, now) {
                if let EngineCall::Submit(order) = call {
                    self.start(machine, &order, now);
                }
            }
            self.agents[machine].report(&mut self.broker, now);
        }
        match changes.ended_jobs.first() {
            Some(job) if job.final_state() != Some(JobState::Completed) => {
                Err(Error::Policy(format!(
                    "the sweep failed: {}",
                    job.progress.note.clone().unwrap_or_default()
                )))
            }
            ended => Ok(ended.is_some()),
        }
    }

    fn start(&mut self, machine: usize, order: &Order, now: Instant) {
        let (attempt, latency) = (order.attempt, self.fleet.design.latency);
        let (started_at, mut results) = (now + latency, Vec::new());
        let mut end = started_at;
        for piece in order.lease.into_iter().flat_map(Lease::pieces) {
            let needed = Span::from_secs_f64(self.fleet.run_time(
                machine,
                piece.size().as_f64(),
                &mut self.random,
            ));
            let used = needed.min(started_at + order.limit - end);
            end = end + used;
            results.push(TaskResult {
                exit_code: 0,
                timed_out: used < needed,
                used,
                ..TaskResult::default()
            });
            if !Lease::goes_on(&results, order.limit) {
                break;
            }
        }
        let ended = Fate::Ended(results, Ending::at(end, Outcome::Finished, None));
        self.news.insert(
            (started_at + latency, attempt, false),
            (machine, Fate::Started(started_at)),
        );
        self.news
            .insert((end + latency, attempt, true), (machine, ended));
        self.record.parts += 1;
    }
}

fn is_alive(fleet: &Fleet, machine: usize, now: Instant) -> bool {
    seconds(now) < fleet.machines[machine].fails_at
}

fn seconds(time: Instant) -> f64 {
    (time - Instant::default()).secs_f64()
}
