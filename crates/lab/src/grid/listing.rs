//! A simulated site as its engine lists it to an agent. None of that tells a run time in advance.

use std::collections::BTreeMap;

use feira_core::model::limits::DEEPEST;
use feira_core::model::request::{Memory, Shape};
use feira_core::model::schedule::{
    EngineTraits, Inventory, Machine, Partition, Pending, Planned, Resources, Running, Schedule,
    Share,
};
use feira_core::{AttemptId, Instant, Span};

use super::member::Member;
use crate::batch::estimate::span;
use crate::batch::interface::Job;
use crate::batch::nodes::{Listed, NodeScheduler, Queued};
use crate::site::layout::Footprint;
use crate::site::{Layout, SiteModel};

/// The site's schedule. `attempts` has the broker's jobs, by their ids. The queue is cut off where
/// the broker's plan ends, but for those.
pub fn schedule(site: &Member<'_>, attempts: &BTreeMap<u32, AttemptId>, now_s: i64) -> Schedule {
    let (model, nodes) = (&site.staged.workload.site, site.cluster.on_nodes());
    let present = site.cluster.present(now_s);
    let running = present.running().map(|job| Running {
        shares: match nodes {
            Some(nodes) => nodes.shares_of(job.id).to_vec(),
            None => vec![Share {
                machine: 0,
                resources: cpus(job.cpus),
            }],
        },
        until: Some(Instant::from_secs(job.expected_end_s)),
        attempt: attempts.get(&job.id).copied(),
        gpu_type: None,
    });

    let mut queue: Vec<(Job, Pending)> = match nodes {
        Some(nodes) => nodes
            .listing(&present)
            .take(DEEPEST)
            .map(on_nodes)
            .collect(),
        None => site.waiting().take(DEEPEST).map(on_cpus).collect(),
    };
    if queue.len() == DEEPEST {
        let mut behind = attempts.clone();
        queue.iter().for_each(|(job, _)| _ = behind.remove(&job.id));
        let behind = behind.keys().filter_map(|id| site.waiting_job(*id));
        queue.extend(
            behind.map(|job| match nodes.and_then(|nodes| nodes.queued(job)) {
                Some(&queued) => on_nodes(Listed {
                    queued,
                    planned: None,
                }),
                None => on_cpus(job),
            }),
        );
    }
    let pending = queue.into_iter().map(|(job, pending)| Pending {
        limit: Some(span(job.limit_s)),
        attempt: attempts.get(&job.id).copied(),
        ..pending
    });

    let mut inventory = match model.layout.as_ref().zip(nodes) {
        Some((layout, nodes)) => inventory_of_nodes(layout, nodes, model),
        None => one_large_machine(model.cpus),
    };
    inventory
        .machines
        .iter_mut()
        .for_each(|machine| machine.down = site.is_down());
    Schedule {
        taken_at: Instant::from_secs(now_s),
        inventory,
        running: running.collect(),
        pending: pending.collect(),
        ..Schedule::default()
    }
}

/// What a job of this footprint would ask of Slurm.
pub fn shape(footprint: Footprint) -> Shape {
    let memory = |size, kind: fn(u64) -> Memory| {
        if size > 0 {
            kind(size)
        } else {
            Memory::Default
        }
    };
    match footprint {
        Footprint::Spread { cpus, memory_mb } => Shape {
            ntasks: Some(cpus),
            memory: memory(memory_mb, Memory::PerCpuMb),
            ..Shape::default()
        },
        Footprint::Nodes { count, each } => Shape {
            nodes: Some(count),
            ntasks: Some(count),
            cpus: Some(each.cpus),
            memory: memory(each.memory_mb, Memory::PerNodeMb),
            gpus: each.gpus,
            ..Shape::default()
        },
    }
}

fn on_cpus(job: &Job) -> (Job, Pending) {
    let shape = shape(Footprint::Spread {
        cpus: job.cpus,
        memory_mb: 0,
    });
    (
        *job,
        Pending {
            shape,
            partitions: vec![0],
            ..Pending::default()
        },
    )
}

fn on_nodes(Listed { queued, planned }: Listed) -> (Job, Pending) {
    let Queued {
        job,
        footprint,
        partition,
    } = queued;
    let planned = planned.map(|(start_s, shares)| Planned {
        start: Instant::from_secs(start_s),
        machines: shares.iter().map(|share| share.machine).collect(),
    });
    (
        job,
        Pending {
            shape: shape(footprint),
            partitions: vec![partition as u32],
            planned,
            ..Pending::default()
        },
    )
}

fn one_large_machine(size: u32) -> Inventory {
    Inventory {
        machines: vec![Machine {
            capacity: cpus(size),
            ..Machine::default()
        }],
        partitions: vec![Partition {
            machines: vec![0],
            ..Partition::default()
        }],
        ..Inventory::default()
    }
}

/// The traits are those that an agent reads from Slurm's configuration.
fn inventory_of_nodes(layout: &Layout, scheduler: &NodeScheduler, model: &SiteModel) -> Inventory {
    let machines = layout.nodes.iter().map(|&capacity| Machine {
        capacity,
        ..Machine::default()
    });
    let partitions = layout.partitions.iter().map(|partition| Partition {
        name: partition.name.clone(),
        machines: partition.nodes.ones().map(|node| node as u32).collect(),
        ..Partition::default()
    });
    Inventory {
        machines: machines.collect(),
        partitions: partitions.collect(),
        traits: EngineTraits {
            start_delay: Span::from_secs(model.backfilling.every_s.into()),
            plans_whole_machines: true,
            depth: Some(if scheduler.backfills() {
                model.backfilling.depth
            } else {
                0
            }),
            ..EngineTraits::default()
        },
        ..Inventory::default()
    }
}

fn cpus(cpus: u32) -> Resources {
    Resources {
        cpus,
        ..Resources::default()
    }
}
