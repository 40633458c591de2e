//! What a real agent would tell the broker of a simulated site. It never knows a run time in advance.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::model::order::{Ending, Outcome, Report, TaskResult};
use feira_core::model::request::Shape;
use feira_core::model::schedule::{
    Inventory, Machine, Partition, Pending, Resources, Running, Schedule, Share,
};
use feira_core::predict::history::{Fate, Record};
use feira_core::quoting::prospects::ENGINE_JOB_NAME;
use feira_core::{Account, AttemptId, Instant, SiteName, Span};

use super::world::{Happening, World};
use crate::batch::estimate::span;

pub struct Agent {
    pub site: usize,
    pub name: SiteName,
    pub owner: Account,
    /// The broker's jobs that are at the site, with their attempts.
    attempts: BTreeMap<u32, AttemptId>,
    /// Those too of which the broker has still to hear the end.
    pub in_hand: BTreeSet<AttemptId>,
    pub reports: Vec<Report>,
    /// The jobs that have changed, as the site's accounting has them.
    history: BTreeMap<(u32, i64), Record>,
    /// Whether anything has happened since its last schedule.
    pub has_news: bool,
    was_down: bool,
}

impl Agent {
    pub fn new(site: usize) -> Self {
        Self {
            site,
            name: format!("site{site:06}")
                .parse()
                .expect("it is a plain name"),
            owner: format!("owner{site}").parse().expect("it is a plain name"),
            attempts: BTreeMap::new(),
            in_hand: BTreeSet::new(),
            reports: Vec::new(),
            history: BTreeMap::new(),
            has_news: true,
            was_down: false,
        }
    }

    pub fn start(&mut self, world: &mut World<'_>, job: u32, attempt: AttemptId) {
        self.attempts.insert(job, attempt);
        self.in_hand.insert(attempt);
        self.reports.push(Report {
            attempt,
            engine_id: Some(job.to_string()),
            ..Report::default()
        });
        world.send(job, self.site);
    }

    /// Takes an attempt out of the queue, if it still waits there.
    pub fn recall(&self, world: &mut World<'_>, attempt: AttemptId) {
        self.attempts
            .iter()
            .filter(|(_, other)| **other == attempt)
            .for_each(|(job, _)| world.recall(*job));
    }

    /// Notes what has happened to a job at its site. False if the job is not the broker's.
    pub fn witness(&mut self, world: &World<'_>, job: u32, kind: Happening) -> bool {
        let (work, outcome) = (
            &world.stage.jobs[job as usize].work,
            &world.outcomes[job as usize],
        );
        let (now, attempt) = (
            Instant::from_secs(world.now_s),
            self.attempts.get(&job).copied(),
        );
        let started_at = outcome
            .start_s
            .map(Instant::from_secs)
            .filter(|_| kind != Happening::Queued);
        let used = started_at.map_or(Span::ZERO, |start| now - start);
        let (fate, ending) = match kind {
            Happening::Queued => (Fate::Queued, None),
            Happening::Started => (Fate::Running, None),
            Happening::Ended if used >= span(work.limit_s) => {
                (Fate::TimedOut, Some(Outcome::Finished))
            }
            Happening::Ended => (Fate::Completed, Some(Outcome::Finished)),
            Happening::Withdrawn => (Fate::Cancelled, Some(Outcome::Moved)),
            Happening::Lost => (Fate::Requeued, Some(Outcome::Lost)),
        };
        let record = self
            .history
            .entry((job, outcome.queued_s))
            .or_insert_with(|| Record {
                job: job.to_string(),
                user: attempt.map_or_else(|| work.user.to_string(), |_| self.owner.to_string()),
                name: attempt.map_or_else(|| work.name.to_string(), |_| ENGINE_JOB_NAME.into()),
                submit: Some(Instant::from_secs(outcome.queued_s)),
                cpus: Some(work.cpus),
                time_limit: Some(span(work.limit_s)),
                ..Record::default()
            });
        (record.state, record.start, record.end) = (Some(fate), started_at, ending.map(|_| now));
        record.runtime = ending.and(started_at).map(|_| used);
        self.has_news = true;

        if let Some(attempt) = attempt.filter(|_| kind != Happening::Queued) {
            let result = TaskResult {
                exit_code: 0,
                timed_out: outcome.cut_short,
                used,
            };
            let results = Vec::from_iter((kind == Happening::Ended).then_some(result));
            let ending = ending.map(|outcome| Ending::at(now, outcome, None));
            self.attempts
                .retain(|other, _| *other != job || ending.is_none());
            self.reports.push(Report {
                attempt,
                started_at,
                results,
                ending,
                ..Report::default()
            });
        }
        attempt.is_some()
    }

    pub fn take_history(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.history).into_values().collect()
    }

    pub fn has_changed(&self, world: &World<'_>) -> bool {
        self.has_news || self.was_down != world.is_down(self.site)
    }

    /// The site as one large machine, with its queue in the order of arrival whatever its policy.
    pub fn schedule(&mut self, world: &World<'_>) -> Schedule {
        let cluster = &world.clusters[self.site];
        let cpus = |cpus| Resources {
            cpus,
            ..Resources::default()
        };
        (self.has_news, self.was_down) = (false, world.is_down(self.site));
        let machine = Machine {
            capacity: cpus(cluster.cpus),
            down: self.was_down,
            ..Machine::default()
        };
        let running = cluster.site(world.now_s).running().map(|job| Running {
            shares: vec![Share {
                machine: 0,
                resources: cpus(job.cpus),
            }],
            until: Some(Instant::from_secs(job.expected_end_s)),
            attempt: self.attempts.get(&job.id).copied(),
            gpu_type: None,
        });
        let pending = cluster.waiting().iter().map(|job| Pending {
            shape: Shape {
                ntasks: Some(job.cpus),
                ..Shape::default()
            },
            partitions: vec![0],
            limit: Some(span(job.limit_s)),
            attempt: self.attempts.get(&job.id).copied(),
            ..Pending::default()
        });
        Schedule {
            taken_at: Instant::from_secs(world.now_s),
            inventory: Inventory {
                machines: vec![machine],
                partitions: vec![Partition {
                    machines: vec![0],
                    ..Partition::default()
                }],
                ..Inventory::default()
            },
            running: running.collect(),
            pending: pending.collect(),
            ..Schedule::default()
        }
    }
}
