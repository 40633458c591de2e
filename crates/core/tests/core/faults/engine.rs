//! A site below its agent: a batch engine that others use too, or one dedicated machine that starts
//! whatever it is given.

use std::collections::BTreeMap;

use feira_core::agent::follow::Trace;
use feira_core::model::amendments::Amend;
use feira_core::model::engine::{EngineJob, EngineState, Submitted};
use feira_core::model::order::{Order, Outcome};
use feira_core::model::request::Shape;
use feira_core::model::schedule::{
    EngineTraits, Inventory, Machine, Partition, Pending, Resources, Running, Schedule, Share,
};
use feira_core::{AttemptId, Instant, SiteName, Span};

use super::runner::{Runner, Spool};
use super::scene::{Clock, Event, Plant, Scene};
use crate::world::name;

const START_DELAY: Span = Span::from_secs(3);

pub struct Engine {
    pub place: usize,
    pub name: SiteName,
    pub is_dedicated: bool,
    pub clock: Clock,
    pub spools: BTreeMap<AttemptId, Spool>,
    /// Until when it answers nothing, in true time. Its jobs run on.
    pub out_until: Instant,
    cpus: u32,
    /// For each machine, until when others' jobs hold all that Feira's do not, in true time.
    taken_until: Vec<Instant>,
    jobs: BTreeMap<u64, Job>,
    /// When each job's task under way ends, in true time. A new limit moves that.
    task_ends: BTreeMap<u64, Instant>,
    accounting: BTreeMap<u64, (AttemptId, Outcome)>,
}

struct Job {
    attempt: AttemptId,
    shape: Shape,
    limit: Span,
    /// With its machine.
    runner: Option<(Runner, usize)>,
}

#[derive(Debug)]
pub enum Happening {
    /// A submission that timed out.
    Arrival(Box<Order>),
    Pass,
    TaskEnd(u64),
    Signal(u64),
}

impl Engine {
    pub fn new(place: usize, scene: &mut Scene) -> Self {
        let (is_dedicated, cpus) = (scene.one_in(2), scene.pick(&[2, 2, 3, 4]));
        let name: SiteName = name(&format!("site{place}"));
        scene
            .auditor
            .capacities
            .extend(is_dedicated.then(|| (name.clone(), cpus)));
        let taken_until = vec![scene.now; if is_dedicated { 1 } else { scene.pick(&[1, 2]) }];
        let (clock, (spools, jobs, accounting)) = (Clock::new(scene), Default::default());
        Self {
            place,
            name,
            is_dedicated,
            clock,
            spools,
            out_until: scene.now,
            task_ends: BTreeMap::new(),
            cpus,
            taken_until,
            jobs,
            accounting,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn submit(&mut self, order: &Order, scene: &mut Scene) -> Submitted {
        if !self.is_dedicated
            && (scene.now < self.out_until || scene.strikes(12, "unknown submissions"))
        {
            if scene.one_in(2) {
                let most = scene.pick(&[Span::SECOND, Span::MINUTE * 2]);
                scene.within(
                    most,
                    Event::Engine(self.place, Happening::Arrival(Box::new(order.clone()))),
                );
            }
            Submitted::Unknown {
                words: "timed out".into(),
            }
        } else if scene.strikes(25, "submit limits") {
            Submitted::NotNow {
                words: "too many jobs".into(),
            }
        } else if scene.strikes(150, "refusals") {
            Submitted::Refused {
                words: "no such account".into(),
            }
        } else {
            Submitted::Accepted {
                id: self.queue(order, scene).to_string(),
            }
        }
    }

    /// False if the engine does not answer.
    pub fn cancel(&mut self, attempt: AttemptId, scene: &mut Scene) -> bool {
        let answers = scene.now >= self.out_until;
        for (&id, _) in self
            .jobs
            .iter()
            .filter(|(_, job)| answers && job.attempt == attempt)
        {
            scene.within(
                START_DELAY,
                Event::Engine(self.place, Happening::Signal(id)),
            );
        }
        answers
    }

    pub fn handle(&mut self, happening: Happening, scene: &mut Scene) {
        match happening {
            Happening::Arrival(order) => _ = self.queue(&order, scene),
            Happening::Pass => self.pass(scene),
            Happening::TaskEnd(id) if self.task_ends.get(&id) == Some(&scene.now) => {
                self.go_on(id, scene)
            }
            Happening::TaskEnd(_) => {}
            Happening::Signal(id) => self.stop(id, true, Some(Outcome::Cancelled), scene),
        }
    }

    /// Writes an attempt's amendments down, where its runner follows a new limit at once.
    pub fn amend(&mut self, amend: &Amend, scene: &mut Scene) {
        let spool = self.spools.entry(amend.attempt).or_default();
        spool.amendments.clone_from(&amend.amendments);

        let mut jobs = self
            .jobs
            .iter_mut()
            .filter(|(_, job)| job.attempt == amend.attempt);
        let running = jobs.find_map(|(id, job)| Some((*id, &mut job.runner.as_mut()?.0)));
        if let Some(((id, runner), limit)) = running.zip(amend.amendments.task_limit)
            && let Some(time) = runner.follow_limit(limit, scene)
        {
            self.end_task_after(id, time, scene);
        }
    }

    /// Starts each queued job that fits.
    pub fn pass(&mut self, scene: &mut Scene) {
        for id in Vec::from_iter(
            self.jobs
                .iter()
                .filter(|(_, job)| job.runner.is_none())
                .map(|(id, _)| *id),
        ) {
            let (attempt, cpus) = (self.jobs[&id].attempt, self.jobs[&id].shape.cpus_per_task());
            let fits = |&machine: &usize| {
                self.is_dedicated
                    || self.taken_until[machine] <= scene.now && self.free(machine) >= cpus
            };
            let Some(machine) = (0..self.taken_until.len()).find(fits) else {
                continue;
            };
            match Runner::claim(
                self.spools.get_mut(&attempt).unwrap(),
                self.clock.read(scene),
                scene,
            ) {
                Some(runner) => {
                    scene
                        .auditor
                        .handle_runner_start(&self.name, id, &runner.order);
                    self.jobs.get_mut(&id).unwrap().runner = Some((runner, machine));
                    self.go_on(id, scene);
                    scene.within(Span::SECOND, Event::Written(self.place, attempt));
                }
                None => self.end(id, None, Some(Outcome::Finished), scene),
            }
        }
    }

    /// Others' jobs take the machines for a while, ahead of all that waits.
    pub fn crowd(&mut self, scene: &mut Scene) {
        let span = scene.up_to(Span::MINUTE * 10);
        for until in self.taken_until.iter_mut().filter(|_| !self.is_dedicated) {
            *until = (scene.now + span).max(*until);
        }
        scene.after(span, Event::Engine(self.place, Happening::Pass));
    }

    /// Loses one job in `one_in`, with or without a signal to its runner and a word of why.
    pub fn lose_jobs(&mut self, one_in: u64, scene: &mut Scene) {
        for id in Vec::from_iter(self.jobs.keys().copied().filter(|_| scene.one_in(one_in))) {
            if let Some((runner, _)) = &self.jobs[&id].runner {
                scene
                    .auditor
                    .handle_kill(runner.order.attempt, runner.numbers().unwrap().start);
            }
            let word = scene.pick(&[
                Outcome::Lost,
                Outcome::Failed,
                Outcome::TimedOut,
                Outcome::Finished,
            ]);
            self.stop(
                id,
                scene.one_in(2),
                Some(word).filter(|_| scene.one_in(2)),
                scene,
            );
        }
    }

    /// An attempt's jobs in the queue, or else in the accounting.
    pub fn list(&self, attempt: AttemptId) -> Vec<EngineJob> {
        let live = self
            .jobs
            .iter()
            .filter(|(_, job)| job.attempt == attempt)
            .map(|(id, job)| {
                let queued = EngineState::Queued {
                    reason: None,
                    planned_start: None,
                };
                (
                    id,
                    if job.runner.is_some() || self.is_dedicated {
                        EngineState::Active
                    } else {
                        queued
                    },
                )
            });
        let mut jobs = Vec::from_iter(live);
        if jobs.is_empty() {
            let ended = self.accounting.iter().filter(|(_, (of, _))| *of == attempt);
            jobs.extend(ended.map(|(id, &(_, outcome))| {
                (
                    id,
                    EngineState::Ended {
                        outcome,
                        words: "over".into(),
                    },
                )
            }));
        }
        jobs.into_iter()
            .map(|(id, state)| EngineJob::new(id.to_string(), state))
            .collect()
    }

    pub fn schedule(&self, scene: &Scene) -> Schedule {
        let cpus = self.cpus + u32::from(scene.has(Plant::AgentOverstatesCpus));
        let (machines, now) = (0..self.taken_until.len(), self.clock.read(scene));
        let capacity = Resources {
            cpus,
            memory_mb: 4096,
            gpus: 0,
        };
        let machine = |place| Machine {
            name: format!("node{place}"),
            capacity,
            ..Machine::default()
        };
        let inventory = Inventory {
            machines: machines.clone().map(machine).collect(),
            partitions: vec![Partition {
                machines: (0..machines.end as u32).collect(),
                ..Partition::default()
            }],
            traits: EngineTraits {
                start_delay: START_DELAY,
                ..EngineTraits::default()
            },
            associations: Vec::new(),
        };
        let mut schedule = Schedule {
            taken_at: now,
            inventory,
            ..Schedule::default()
        };
        let running = |machine: usize, cpus, until: Instant, attempt| Running {
            shares: vec![Share {
                machine: machine as u32,
                resources: Resources {
                    cpus,
                    ..Resources::default()
                },
            }],
            until: Some(now + (until - scene.now)),
            attempt,
            gpu_type: None,
        };
        for machine in machines.filter(|&machine| self.taken_until[machine] > scene.now) {
            schedule.running.push(running(
                machine,
                self.free(machine),
                self.taken_until[machine],
                None,
            ));
        }
        for Job {
            attempt,
            shape,
            limit,
            runner,
        } in self.jobs.values().filter(|_| !self.is_dedicated)
        {
            match runner {
                Some((runner, machine)) => schedule.running.push(running(
                    *machine,
                    shape.cpus_per_task(),
                    runner.since + *limit,
                    Some(*attempt),
                )),
                None => schedule.pending.push(Pending {
                    shape: shape.clone(),
                    partitions: vec![0],
                    limit: Some(*limit),
                    attempt: Some(*attempt),
                    ..Pending::default()
                }),
            }
        }
        schedule
    }

    fn free(&self, machine: usize) -> u32 {
        let here = self
            .jobs
            .values()
            .filter(|job| job.runner.as_ref().is_some_and(|(_, at)| *at == machine));
        self.cpus - here.map(|job| job.shape.cpus_per_task()).sum::<u32>()
    }

    fn queue(&mut self, order: &Order, scene: &mut Scene) -> u64 {
        let job = Job {
            attempt: order.attempt,
            shape: order.resources.clone(),
            limit: order.limit,
            runner: None,
        };
        let id = scene.serial();
        self.jobs.insert(id, job);
        let most = if self.is_dedicated {
            Span::from_millis(50)
        } else {
            START_DELAY
        };
        scene.within(most, Event::Engine(self.place, Happening::Pass));
        id
    }

    fn go_on(&mut self, id: u64, scene: &mut Scene) {
        let Some(Job {
            attempt,
            runner: Some((runner, _)),
            ..
        }) = self.jobs.get_mut(&id)
        else {
            return;
        };
        match runner.go_on(self.spools.get_mut(attempt).unwrap(), scene) {
            Some(time) => self.end_task_after(id, time, scene),
            None => {
                let end = Trace::Ended(runner.ending(self.clock.read(scene)));
                self.end(id, Some(end), Some(Outcome::Finished), scene);
            }
        }
    }

    fn end_task_after(&mut self, id: u64, time: Span, scene: &mut Scene) {
        self.task_ends.insert(id, scene.now + time);
        scene.after(time, Event::Engine(self.place, Happening::TaskEnd(id)));
    }

    fn stop(&mut self, id: u64, signals: bool, word: Option<Outcome>, scene: &mut Scene) {
        let Some(job) = self.jobs.get(&id) else {
            return;
        };
        let cut_short = job
            .runner
            .as_ref()
            .filter(|_| signals)
            .map(|(runner, _)| scene.now - runner.since);
        let end = cut_short.map(|cut_short| Trace::Stopped {
            at: self.clock.read(scene),
            cut_short,
        });
        self.end(id, end, word, scene);
    }

    fn end(&mut self, id: u64, end: Option<Trace>, word: Option<Outcome>, scene: &mut Scene) {
        let attempt = self.jobs.remove(&id).unwrap().attempt;
        scene.auditor.handle_runner_end(id);
        if let Some(end) = end {
            let is_slow = !self.is_dedicated && scene.strikes(20, "files late");
            let lag = if is_slow {
                scene.up_to(Span::SECOND * 50)
            } else {
                Span::ZERO
            };
            self.spools.get_mut(&attempt).unwrap().end = Some((end, scene.now + lag));
            scene.after(lag, Event::Written(self.place, attempt));
        }
        if !self.is_dedicated {
            self.accounting
                .extend(word.map(|word| (id, (attempt, word))));
            scene.within(START_DELAY, Event::Engine(self.place, Happening::Pass));
        }
    }
}
