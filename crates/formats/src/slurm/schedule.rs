//! A cluster's listings, put together as a site's schedule.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use feira_core::model::schedule::{
    Association, EngineTraits, Inventory, Pending, Planned, Reservation, Resources, Running,
    Schedule, Share,
};
use feira_core::{AttemptId, Instant, Span};

use super::accounts::{Accounts, Identity};
use super::inventory::{self, Nodes, Queue};
use super::limits::{Limits, Load};
use super::queue::Row;
use super::{Config, Submitter};

/// The starts of the reasons under which a pending job is not in line for resources.
const NOT_IN_LINE: [&str; 12] = [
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
    "Job's account",
    "Job's QOS",
];

/// One poll of a cluster. The queue must be listed before the nodes, so that a job which starts in
/// between still counts.
pub struct Listings<'a> {
    pub config: &'a Config,
    pub queue: &'a [Row],
    /// Empty where Slurm hides them.
    pub nodes: &'a str,
    pub partitions: &'a str,
    pub reservations: &'a str,
    /// Empty where limits are not enforced.
    pub limits: &'a str,
    pub accounts: &'a Accounts,
}

impl Listings<'_> {
    /// `attempt_of` tells which jobs are Feira's.
    pub fn schedule(
        &self,
        submitter: &Submitter,
        attempt_of: impl Fn(&Row) -> Option<AttemptId>,
        now: Instant,
    ) -> Schedule {
        let hides_machines =
            self.config.hides("nodes", submitter.uid) && !self.nodes.contains("NodeName=");
        let nodes = if hides_machines {
            Nodes::of_partitions(self.partitions)
        } else {
            Nodes::read(self.nodes)
        };
        let traits = EngineTraits {
            hides_machines,
            ..self.config.traits(submitter.uid, nodes.threads)
        };
        let limits = Limits::read(self.limits, submitter.uid);
        let account = submitter
            .account
            .clone()
            .or_else(|| limits.default_account());
        let identities = self.accounts.identities(submitter, account);
        let mut queues = inventory::partitions(
            self.partitions,
            &nodes,
            self.config,
            submitter,
            self.accounts,
        );
        let associations = self.associations(&mut queues, &identities, submitter, &limits);

        let running = || self.queue.iter().filter(|row| row.state == "RUNNING");
        let load = Load {
            own_end: running()
                .filter(|row| row.uid == submitter.uid)
                .filter_map(|row| row.end)
                .max(),
            last_end: running()
                .filter_map(|row| row.end)
                .max()
                .filter(|_| !traits.hides_jobs),
            bills_cpus: !queues.iter().any(Queue::weighs_billing),
        };
        let pending = self.pending(&nodes, &queues, &associations, &attempt_of);
        let in_line = BTreeSet::from_iter(pending.iter().filter_map(|job| job.attempt));
        let waiting = self
            .queue
            .iter()
            .filter(|row| row.state == "PENDING" && !row.in_reservation);
        Schedule {
            taken_at: now,
            pilots: Vec::new(),
            quotas: limits.quotas(&identities, &queues, self.accounts, load),
            running: self.running(&nodes, &queues, submitter.uid, &attempt_of, now),
            out_of_line: waiting
                .filter_map(&attempt_of)
                .filter(|attempt| !in_line.contains(attempt))
                .collect(),
            pending,
            reservations: inventory::reservations(self.reservations, &nodes, submitter, now),
            powered_down: self.powered_down(&nodes, &queues, now),
            inventory: Inventory {
                machines: nodes.machines,
                partitions: queues.into_iter().map(|queue| queue.partition).collect(),
                associations,
                traits,
            },
        }
    }

    /// Puts the partitions in order, narrows each by the limits of the agent's usual identity, and
    /// returns those of all.
    fn associations(
        &self,
        queues: &mut [Queue<'_>],
        identities: &[Identity],
        submitter: &Submitter,
        limits: &Limits<'_>,
    ) -> Vec<Association> {
        let limits_of = |identity: &Identity, queue: &Queue<'_>| {
            queue
                .admits(identity, submitter, limits)
                .then(|| limits.of_one_job(identity, queue, self.accounts))
        };
        queues.sort_by_cached_key(|queue| {
            (
                !queue.admits(&identities[0], submitter, limits) || queue.partition.is_hidden,
                !queue.partition.is_default,
                queue.partition.preempts,
            )
        });
        let known = identities.iter().filter(|_| !self.accounts.is_empty());
        let associations = Vec::from_iter(known.map(|identity| {
            Association {
                account: identity.account.clone().unwrap_or_default(),
                qos: identity.qos.clone().unwrap_or_default(),
                is_default_qos: identity.is_default_qos,
                limits: queues
                    .iter()
                    .map(|queue| limits_of(identity, queue))
                    .collect(),
            }
        }));
        for queue in queues {
            if let Some(usual) = limits_of(&identities[0], queue) {
                let partition = &mut queue.partition;
                (partition.closed, partition.max_time) = (partition.is_hidden, usual.time);
                (partition.max_cpus, partition.max_gpus) = (usual.cpus, usual.gpus);
            }
        }
        associations
    }

    fn powered_down(&self, nodes: &Nodes, queues: &[Queue<'_>], now: Instant) -> Vec<Reservation> {
        let periods = queues.iter().map(|queue| Reservation {
            machines: queue
                .partition
                .machines
                .iter()
                .filter(|it| nodes.powered_down.contains(it))
                .copied()
                .collect(),
            start: now,
            end: now + queue.resume_timeout(self.config),
        });
        periods
            .filter(|period| !period.machines.is_empty())
            .collect()
    }

    /// The queue gives only the totals of a job on several nodes. It counts with an even share on
    /// each, but the last to end on a node takes all of the node's use that no other job explains.
    fn running(
        &self,
        nodes: &Nodes,
        queues: &[Queue<'_>],
        uid: u32,
        attempt_of: impl Fn(&Row) -> Option<AttemptId>,
        now: Instant,
    ) -> Vec<Running> {
        let apart = queues.iter().filter(|queue| queue.keeps_users_apart());
        let apart = BTreeSet::from_iter(apart.flat_map(|queue| &queue.partition.machines));
        let holding = self.queue.iter().filter_map(|row| {
            let (until, total) = match row.state.as_str() {
                "RUNNING" | "CONFIGURING" | "RESIZING" | "SIGNALING" | "STOPPED" => {
                    (row.end, row.total)
                }
                "COMPLETING" | "STAGE_OUT" => (Some(now + self.config.kill_wait()), row.total),
                "SUSPENDED" => (
                    row.limit.map(|limit| now + limit),
                    Resources {
                        cpus: 0,
                        ..row.total
                    },
                ),
                _ => return None,
            };
            Some((nodes.named(&row.nodes), until, total, row))
        });
        let mut holding: Vec<_> = holding.collect();
        holding.sort_by_key(|(machines, until, ..)| {
            (machines.len() > 1, until.unwrap_or(Instant::NEVER))
        });
        let mut last_on = BTreeMap::new();
        for (index, (machines, ..)) in holding.iter().enumerate() {
            last_on.extend(machines.iter().map(|&machine| (machine, index)));
        }

        let mut unexplained = nodes.allocated.clone();
        let mut running = Vec::new();
        for (index, (machines, until, total, row)) in holding.into_iter().enumerate() {
            let count = machines.len().max(1) as u32;
            let even = Resources {
                cpus: total.cpus / count,
                memory_mb: total.memory_mb / u64::from(count),
                gpus: total.gpus.div_ceil(count),
            };
            let shares = machines.iter().map(|&machine| {
                let Some(left) = unexplained.get_mut(machine as usize) else {
                    return Share {
                        machine,
                        resources: even,
                    };
                };
                let resources = match count {
                    1 => total,
                    // Not every cluster tracks the GPUs in use on a node.
                    _ if last_on[&machine] == index => left.least(total).most(Resources {
                        gpus: even.gpus,
                        ..Resources::default()
                    }),
                    _ => Resources {
                        gpus: even.gpus,
                        ..left.least(even)
                    },
                };
                *left = left.less(resources);
                Share { machine, resources }
            });
            // A node that is another user's alone has no CPU for the agent's jobs.
            let shares = shares.map(|mut share| {
                if row.uid != uid && (row.keeps_users_off || apart.contains(&share.machine)) {
                    share.resources.cpus = nodes.machines[share.machine as usize].capacity.cpus;
                }
                share
            });
            let gpu_type = row.shape.gpu_type.clone();
            running.push(Running {
                shares: shares.collect(),
                until,
                gpu_type,
                attempt: attempt_of(row),
            });
        }
        let shares = (0..)
            .zip(unexplained)
            .map(|(machine, resources)| Share { machine, resources });
        let shares: Vec<_> = shares
            .filter(|share| share.resources != Resources::default())
            .collect();
        if !shares.is_empty() {
            // Unless jobs are hidden, these started after the queue was listed, and the next poll
            // has them.
            let waiting = self.queue.iter().filter(|row| row.state == "PENDING");
            let longest = waiting
                .map(|row| row.limit.unwrap_or(Span::DAY))
                .max()
                .unwrap_or(Span::DAY);
            let until = (!self.config.hides("jobs", uid)).then_some(now + longest);
            running.push(Running {
                shares,
                until,
                ..Running::default()
            });
        }
        running
    }

    fn pending(
        &self,
        nodes: &Nodes,
        queues: &[Queue<'_>],
        associations: &[Association],
        attempt_of: impl Fn(&Row) -> Option<AttemptId>,
    ) -> Vec<Pending> {
        let mut pending = Vec::new();
        for row in self
            .queue
            .iter()
            .filter(|row| row.state == "PENDING" && row.priority > 0)
        {
            let waits_for_more = row.has_dependency
                || NOT_IN_LINE
                    .iter()
                    .any(|start| row.reason.starts_with(start));
            let planned = row.start.map(|start| Planned {
                start,
                machines: nodes.named(&row.planned_nodes),
            });
            let planned = planned.filter(|planned| !planned.machines.is_empty());
            if row.in_reservation || waits_for_more && (planned.is_none() || row.has_dependency) {
                continue;
            }
            let named = (0..).zip(queues).filter(|(_, queue)| {
                row.partitions
                    .split(',')
                    .any(|name| name == queue.partition.name)
            });
            let tier = named.clone().map(|(_, queue)| queue.tier).max();
            let association = associations
                .iter()
                .position(|it| it.account == row.account && it.qos == row.qos);
            let job = Pending {
                association: association.unwrap_or(0) as u32,
                shape: row.shape.clone(),
                partitions: named.map(|(index, _)| index).collect(),
                limit: row.limit,
                array_tasks: row.array_tasks.map(|(tasks, _)| tasks),
                planned,
                attempt: attempt_of(row),
            };
            pending.push((
                (Reverse(tier), Reverse(row.priority), row.id),
                self.throttled(row, job),
            ));
        }
        pending.sort_by_key(|(rank, _)| *rank);
        pending.into_iter().filter_map(|(_, job)| job).collect()
    }

    /// Leaves out the tasks that an array's own limit holds back.
    fn throttled(&self, row: &Row, job: Pending) -> Option<Pending> {
        let Some((tasks, Some(at_once))) = row.array_tasks else {
            return Some(job);
        };
        let running = self
            .queue
            .iter()
            .filter(|other| other.array_id == row.array_id && other.state == "RUNNING");
        let tasks = tasks.min(at_once.saturating_sub(running.count() as u32));
        (tasks > 0).then_some(Pending {
            array_tasks: Some(tasks),
            ..job
        })
    }
}
