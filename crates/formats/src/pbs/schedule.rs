//! A server's listings, put together as a site's schedule.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use feira_core::model::monitor::{Hardware, Observation, Reading};
use feira_core::model::request::{Memory, Shape};
use feira_core::model::schedule::{
    EngineTraits, Inventory, Machine, Partition, Pending, Planned, Reservation, Resources, Running,
    Schedule, Share,
};
use feira_core::{AttemptId, Instant, Span};

use super::inventory::{Hosts, is_of_a_reservation};
use super::objects::Object;
use crate::{Malformed, qsub};

/// PBS starts a scheduling cycle at each submission. This allows for the cycle itself.
const START_DELAY: Span = Span::from_secs(10);

/// One poll of a server. Jobs must be listed before vnodes, so that one which starts in between
/// still counts.
pub struct Listings<'a> {
    pub server: &'a Object,
    pub queues: &'a [Object],
    /// The jobs, with the tasks of arrays.
    pub jobs: &'a [Object],
    pub vnodes: &'a [Object],
    pub reservations: &'a [Object],
}

impl Listings<'_> {
    /// `named` are the only queues to submit to, if there are any. `attempt_of` tells which jobs
    /// are Feira's.
    pub fn schedule(
        &self,
        user: &str,
        named: &BTreeSet<String>,
        attempt_of: impl Fn(&Object) -> Option<AttemptId>,
        now: Instant,
    ) -> Result<Schedule, Malformed> {
        let hosts = Hosts::new(self.vnodes);
        let mut partitions = Vec::from_iter(
            self.queues
                .iter()
                .map(|queue| hosts.partition(queue, self.queues, user)),
        );
        let default = self.server.text("default_queue");
        for partition in &mut partitions {
            partition.is_default = partition.name == default;
            partition.default_time = partition
                .default_time
                .or(self.server.span("resources_default.walltime"));
        }
        qsub::open_first(&mut partitions, named, default)?;
        let hides_jobs = !self.server.is("query_other_jobs");
        let reservations = self.reservations.iter().filter_map(|reserved| {
            Some(Reservation {
                machines: hosts
                    .shares(reserved.text("resv_nodes"))
                    .into_keys()
                    .collect(),
                start: reserved.instant("reserve_start")? - qsub::GRACE,
                end: reserved.instant("reserve_end")?,
            })
        });
        let traits = EngineTraits {
            start_delay: START_DELAY,
            hides_jobs,
            ..EngineTraits::default()
        };
        Ok(Schedule {
            taken_at: now,
            pilots: Vec::new(),
            running: self.running(&hosts, &attempt_of, hides_jobs, now),
            pending: self.pending(&hosts, &partitions, &attempt_of),
            reservations: reservations.collect(),
            quotas: Vec::new(),
            inventory: Inventory {
                machines: hosts.machines,
                partitions,
                traits,
                associations: Vec::new(),
            },
            out_of_line: Vec::new(),
            powered_down: Vec::new(),
        })
    }

    /// PBS tells of a machine's size, and nothing of its load.
    pub fn observations(schedule: &Schedule, utc_offset_s: i32) -> Vec<Observation> {
        let observe = |Machine { name, capacity, .. }: &Machine| Observation {
            name: name.clone(),
            hardware: Hardware {
                cores: (capacity.cpus > 0).then_some(capacity.cpus.into()),
                memory_gb: (capacity.memory_mb > 0).then_some(capacity.memory_mb as f64 / 1024.0),
                gpus: Some(capacity.gpus.into()),
                ..Hardware::default()
            },
            speed: None,
            utc_offset_s,
            reading: Reading::default(),
        };
        schedule.inventory.machines.iter().map(observe).collect()
    }

    fn running(
        &self,
        hosts: &Hosts<'_>,
        attempt_of: impl Fn(&Object) -> Option<AttemptId>,
        hides_jobs: bool,
        now: Instant,
    ) -> Vec<Running> {
        let (mut running, mut unexplained) = (Vec::new(), hosts.assigned.clone());
        for job in self
            .jobs
            .iter()
            .filter(|job| ["R", "E"].contains(&job.text("job_state")))
        {
            let shares =
                hosts
                    .shares(job.text("exec_vnode"))
                    .into_iter()
                    .map(|(machine, mut resources)| {
                        let left = &mut unexplained[machine as usize];
                        *left = left.less(resources);
                        if is_exclusive(job) {
                            resources.cpus = hosts.machines[machine as usize].capacity.cpus;
                        }
                        Share { machine, resources }
                    });
            let until = job
                .span("resource_list.walltime")
                .map(|limit| job.instant("stime").unwrap_or(now) + limit);
            running.push(Running {
                shares: shares.collect(),
                until,
                attempt: attempt_of(job),
                gpu_type: None,
            });
        }
        // A reservation that has begun shows as assigned too, and is counted by itself.
        let begun = self.reservations.iter().filter(|it| {
            it.instant("reserve_start")
                .is_some_and(|start| start <= now)
        });
        for machine in
            begun.flat_map(|reserved| hosts.shares(reserved.text("resv_nodes")).into_keys())
        {
            unexplained[machine as usize] = Resources::default();
        }
        let shares = (0..)
            .zip(unexplained)
            .map(|(machine, resources)| Share { machine, resources });
        let shares: Vec<_> = shares.filter(|share| share.resources.cpus > 0).collect();
        if !shares.is_empty() {
            running.push(Running {
                shares,
                until: (!hides_jobs).then_some(now + Span::DAY),
                attempt: None,
                gpu_type: None,
            });
        }
        running
    }

    /// The pending jobs, ordered by their queues' priorities, and then as they came.
    fn pending(
        &self,
        hosts: &Hosts<'_>,
        partitions: &[Partition],
        attempt_of: impl Fn(&Object) -> Option<AttemptId>,
    ) -> Vec<Pending> {
        let mut waiting = Vec::from_iter(self.jobs.iter().filter(|job| {
            job.text("job_state") == "Q"
                && !job.id.contains("[]")
                && !is_of_a_reservation(job.text("queue"))
                && !job.can_never_run()
        }));
        waiting.sort_by_cached_key(|job| {
            let queue = self
                .queues
                .iter()
                .find(|queue| queue.id == job.text("queue"));
            Reverse(
                queue
                    .and_then(|queue| queue.number::<i64>("priority"))
                    .unwrap_or(0),
            )
        });
        let is_one_array = |a: &&Object, b: &&Object| {
            a.id.split_once('[')
                .zip(b.id.split_once('['))
                .is_some_and(|((a, _), (b, _))| a == b)
        };
        let pending = waiting.chunk_by(is_one_array).map(|tasks| {
            let job = tasks[0];
            let machines =
                Vec::from_iter(hosts.shares(job.text("estimated.exec_vnode")).into_keys());
            let start = job
                .instant("estimated.start_time")
                .filter(|_| !machines.is_empty());
            let named = (0..)
                .zip(partitions)
                .filter(|(_, queue)| queue.name == job.text("queue"));
            Pending {
                shape: shape(job),
                partitions: named.map(|(index, _)| index).collect(),
                limit: job.span("resource_list.walltime"),
                array_tasks: job.id.contains('[').then_some(tasks.len() as u32),
                planned: start.map(|start| Planned {
                    start: start - qsub::GRACE,
                    machines,
                }),
                attempt: attempt_of(job),
                association: 0,
            }
        });
        pending.collect()
    }
}

fn is_exclusive(job: &Object) -> bool {
    job.text("resource_list.place").contains("excl")
}

/// Each chunk is a task. Chunks of unequal sizes count as their mean.
fn shape(job: &Object) -> Shape {
    let (total, place) = (
        job.resources("resource_list"),
        job.text("resource_list.place"),
    );
    let chunks = job
        .number("resource_list.nodect")
        .filter(|_| !place.contains("pack"))
        .unwrap_or(1u32)
        .max(1);
    Shape {
        ntasks: Some(chunks),
        cpus: Some(total.cpus.div_ceil(chunks).max(1)),
        nodes: place.contains("scatter").then_some(chunks),
        memory: match total.memory_mb {
            0 => Memory::Default,
            all => Memory::PerCpuMb(all.div_ceil(total.cpus.max(1).into())),
        },
        gpus: total.gpus.div_ceil(chunks),
        exclusive: is_exclusive(job),
        ..Shape::default()
    }
}
