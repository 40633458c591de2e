//! A cluster's listings, put together as a site's schedule.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use feira_core::schedule::{Inventory, Pending, Planned, Resources, Running, Schedule, Share};
use feira_core::{AttemptId, Instant, Span};

use super::inventory::{self, Nodes, Queue};
use super::limits::{self, Ends};
use super::queue::Row;
use super::{Config, Submitter};

/// The starts of the reasons under which a pending job is not in line for resources.
const NOT_IN_LINE: [&str; 10] = [
    "JobHeld",
    "BeginTime",
    "Dependency",
    "Partition",
    "QOS",
    "Assoc",
    "Invalid",
    "BadConstraints",
    "Max",
    "AccountNotAllowed",
];

/// One poll of a cluster. The queue must be listed before the nodes, so that a job which starts in
/// between still counts.
pub struct Listings<'a> {
    pub config: &'a Config,
    pub queue: &'a [Row],
    pub nodes: &'a str,
    pub partitions: &'a str,
    pub reservations: &'a str,
    /// Empty where limits are not enforced.
    pub limits: &'a str,
}

impl Listings<'_> {
    /// `attempt_of` tells which jobs are Feira's.
    pub fn schedule(
        &self,
        submitter: &Submitter,
        attempt_of: impl Fn(&Row) -> Option<AttemptId>,
        now: Instant,
    ) -> Schedule {
        let account =
            submitter.account.clone().or_else(|| limits::default_account(self.limits, submitter.uid));
        let submitter = &Submitter { account, ..submitter.clone() };
        let nodes = Nodes::read(self.nodes);
        let habits = self.config.habits(submitter.uid, nodes.threads);
        let mut queues = inventory::partitions(self.partitions, &nodes, self.config, submitter);

        let running = || self.queue.iter().filter(|row| row.state == "RUNNING");
        let ends = Ends {
            own: running().filter(|row| row.uid == submitter.uid).filter_map(|row| row.end).max(),
            all: running().filter_map(|row| row.end).max().filter(|_| !habits.hides_jobs),
        };
        Schedule {
            taken_at: now,
            pilots: Vec::new(),
            quotas: limits::apply(self.limits, submitter, &mut queues, ends),
            running: self.running(&nodes, &attempt_of, habits.hides_jobs, now),
            pending: self.pending(&nodes, &queues, &attempt_of),
            reservations: inventory::reservations(self.reservations, &nodes, submitter, now),
            inventory: Inventory {
                machines: nodes.machines,
                partitions: queues.into_iter().map(|queue| queue.partition).collect(),
                habits,
            },
        }
    }

    /// The queue gives only the totals of a job on several nodes. It counts with an even share on each,
    /// but the last to end on a node takes all of the node's use that no other job explains.
    fn running(
        &self,
        nodes: &Nodes,
        attempt_of: impl Fn(&Row) -> Option<AttemptId>,
        hides_jobs: bool,
        now: Instant,
    ) -> Vec<Running> {
        let kill_wait = Span::from_secs(self.config.number("killwait").unwrap_or(30).min(3600) as i64);
        let holding = self.queue.iter().filter_map(|row| {
            let (until, total) = match row.state.as_str() {
                "RUNNING" | "CONFIGURING" | "RESIZING" | "SIGNALING" | "STOPPED" => (row.end, row.total),
                "COMPLETING" | "STAGE_OUT" => (Some(now + kill_wait), row.total),
                "SUSPENDED" => (row.limit.map(|limit| now + limit), Resources { cpus: 0, ..row.total }),
                _ => return None,
            };
            Some((nodes.named(&row.nodes), until, total, row))
        });
        let mut holding: Vec<_> = holding.collect();
        holding.sort_by_key(|(machines, until, ..)| (machines.len() > 1, until.unwrap_or(Instant::NEVER)));
        let mut last_on = BTreeMap::new();
        for (place, (machines, ..)) in holding.iter().enumerate() {
            last_on.extend(machines.iter().map(|&machine| (machine, place)));
        }

        let mut unexplained = nodes.allocated.clone();
        let mut running = Vec::new();
        for (place, (machines, until, total, row)) in holding.into_iter().enumerate() {
            let count = machines.len().max(1) as u32;
            let even = Resources {
                cpus: total.cpus / count,
                memory_mb: total.memory_mb / u64::from(count),
                gpus: total.gpus.div_ceil(count),
            };
            let shares = machines.iter().map(|&machine| {
                let left = &mut unexplained[machine as usize];
                let resources = match count {
                    1 => total,
                    // Not every cluster tracks the GPUs in use on a node.
                    _ if last_on[&machine] == place => {
                        left.least(total).most(Resources { gpus: even.gpus, ..Resources::default() })
                    }
                    _ => Resources { gpus: even.gpus, ..left.least(even) },
                };
                *left = left.less(resources);
                Share { machine, resources }
            });
            running.push(Running { shares: shares.collect(), until, attempt: attempt_of(row) });
        }
        let shares = (0..).zip(unexplained).map(|(machine, resources)| Share { machine, resources });
        let shares: Vec<_> = shares.filter(|share| share.resources != Resources::default()).collect();
        if !shares.is_empty() {
            // Unless jobs are hidden, these started after the queue was listed, and the next poll has them.
            running.push(Running { shares, until: (!hides_jobs).then_some(now + Span::DAY), attempt: None });
        }
        running
    }

    fn pending(
        &self,
        nodes: &Nodes,
        queues: &[Queue<'_>],
        attempt_of: impl Fn(&Row) -> Option<AttemptId>,
    ) -> Vec<Pending> {
        let mut pending = Vec::new();
        for row in self.queue.iter().filter(|row| row.state == "PENDING" && row.priority > 0) {
            let waits_for_more =
                row.has_dependency || NOT_IN_LINE.iter().any(|start| row.reason.starts_with(start));
            let planned = row.start.map(|start| Planned { start, machines: nodes.named(&row.planned_nodes) });
            let planned = planned.filter(|planned| !planned.machines.is_empty());
            if row.in_reservation || waits_for_more && (planned.is_none() || row.has_dependency) {
                continue;
            }
            let named = (0..)
                .zip(queues)
                .filter(|(_, queue)| row.partitions.split(',').any(|name| name == queue.partition.name));
            let tier = named.clone().map(|(_, queue)| queue.tier).max();
            let job = Pending {
                shape: row.shape.clone(),
                partitions: named.map(|(place, _)| place).collect(),
                limit: row.limit,
                array_tasks: row.array_tasks.map(|(tasks, _)| tasks),
                planned,
                attempt: attempt_of(row),
            };
            pending.push(((Reverse(tier), Reverse(row.priority), row.id), self.throttled(row, job)));
        }
        pending.sort_by_key(|(rank, _)| *rank);
        pending.into_iter().filter_map(|(_, job)| job).collect()
    }

    /// Leaves out the tasks that an array's own limit holds back.
    fn throttled(&self, row: &Row, job: Pending) -> Option<Pending> {
        let Some((tasks, Some(at_once))) = row.array_tasks else { return Some(job) };
        let running =
            self.queue.iter().filter(|other| other.array_id == row.array_id && other.state == "RUNNING");
        let tasks = tasks.min(at_once.saturating_sub(running.count() as u32));
        (tasks > 0).then_some(Pending { array_tasks: Some(tasks), ..job })
    }
}
