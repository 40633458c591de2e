//! A pool's schedule and the state of its machines, from `condor_status` and `condor_q`.
//!
//! A machine is a partitionable or a static slot, since no job can have more than one slot.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::model::monitor::{Hardware, Observation, Reading};
use feira_core::model::request::{Memory, Shape};
use feira_core::model::schedule::{
    EngineTraits, Inventory, Machine, Partition, Pending, Resources, Running, Schedule, Share,
};
use feira_core::{AttemptId, Instant, Span};

use super::Ad;
use super::states::IDLE;

/// What is read of a slot, and of a job.
pub const SLOT_ATTRIBUTES: &str = "Name,SlotType,State,Activity,Cpus,Memory,GPUs,TotalSlotCpus,TotalSlotMemory,\
    TotalSlotGPUs,TotalSlotDisk,GPUs_DeviceName,GlobalJobId,FileSystemDomain,TotalCpus,TotalLoadAvg";
pub const JOB_ATTRIBUTES: &str = "ClusterId,ProcId,GlobalJobId,Owner,JobBatchName,JobStatus,JobUniverse,JobPrio,\
    EnteredCurrentStatus,JobCurrentStartDate,RemoteHost,RequestCpus,RequestMemory,RequestGPUs,CpusProvisioned,\
    MemoryProvisioned,AllowedJobDuration,AllowedExecuteDuration,MaxRuntime,NumJobStarts,HoldReason,HoldReasonCode,\
    LastHoldReason,LastHoldReasonCode,HoldReasonSubCode,LastHoldReasonSubCode,RemoveReason";

/// Running, sending its output, and suspended.
const IN_A_SLOT: [u32; 3] = [2, 6, 7];
/// The scheduler, grid and local universes, whose jobs take no slot.
const SLOTLESS: [u32; 3] = [7, 9, 12];

/// One listing of a pool.
pub struct Pool<'a> {
    pub slots: &'a [Ad],
    /// The jobs of this access point. Other jobs show only in the slots that they hold.
    pub jobs: &'a [Ad],
    /// How often jobs are matched with slots.
    pub cycle: Span,
}

/// `slot1@host` for `slot1_3@host`, which is a part of it.
pub fn slot_name(name: &str) -> String {
    match name.split_once('@') {
        Some((slot, host)) => format!("{}@{host}", slot.split('_').next().unwrap_or(slot)),
        None => name.to_owned(),
    }
}

impl Pool<'_> {
    pub fn schedule(
        &self,
        attempt_of: impl Fn(&Ad) -> Option<AttemptId>,
        now: Instant,
    ) -> Schedule {
        let machines = Vec::from_iter(self.whole_slots().into_iter().map(machine));
        let indices =
            BTreeMap::from_iter(machines.iter().map(|machine| machine.name.clone()).zip(0..));
        let share = |slot, resources| {
            Some(Share {
                machine: *indices.get(&slot_name(slot))?,
                resources,
            })
        };

        let in_slots = || {
            self.jobs
                .iter()
                .filter(|job| IN_A_SLOT.contains(&status(job)))
        };
        let known: BTreeSet<_> = in_slots().map(|job| job.text("GlobalJobId")).collect();
        let listed = in_slots().filter_map(|job| {
            Some(Running {
                shares: vec![share(job.text("RemoteHost"), wanted(job))?],
                until: time(job, "JobCurrentStartDate")
                    .zip(limit(job))
                    .map(|(start, limit)| start + limit),
                attempt: attempt_of(job),
                gpu_type: None,
            })
        });
        let is_busy = |slot: &&Ad| {
            ["Claimed", "Preempting"].contains(&slot.text("State"))
                && slot.text("Activity") != "Idle"
                && !known.contains(slot.text("GlobalJobId"))
        };
        let others = self.slots.iter().filter(is_busy).filter_map(|slot| {
            Some(Running {
                shares: vec![share(slot.text("Name"), size(slot))?],
                ..Running::default()
            })
        });
        let running = Vec::from_iter(listed.chain(others));

        let partition = Partition {
            machines: (0..machines.len() as u32).collect(),
            max_nodes: Some(1),
            ..Partition::default()
        };
        Schedule {
            taken_at: now,
            pending: self.pending(&free(&machines, &running), &attempt_of, now),
            running,
            inventory: Inventory {
                machines,
                partitions: vec![partition],
                traits: EngineTraits {
                    start_delay: self.cycle,
                    // Such a pool flocks to others, or gets its machines once jobs wait.
                    hides_machines: self.slots.is_empty(),
                    ..EngineTraits::default()
                },
                associations: Vec::new(),
            },
            ..Schedule::default()
        }
    }

    /// `schedule` must come from the same listing. A host's load is split as the slot's busy CPUs
    /// are.
    pub fn observations(&self, schedule: &Schedule, utc_offset_s: i32) -> Vec<Observation> {
        let mut busy = BTreeMap::<u32, (f64, f64)>::new();
        for job in &schedule.running {
            for share in &job.shares {
                let (feiras, all) = busy.entry(share.machine).or_default();
                *feiras += job.attempt.map_or(0.0, |_| share.resources.cpus.into());
                *all += f64::from(share.resources.cpus);
            }
        }
        let observe = |(slot, index): (&Ad, u32)| {
            let Resources {
                cpus,
                memory_mb,
                gpus,
            } = size(slot);
            let load = slot
                .number("TotalLoadAvg")
                .zip(slot.number("TotalCpus").filter(|cpus| *cpus > 0.0));
            let load = load.map(|(load, cpus)| (load / cpus).clamp(0.0, 1.0));
            let ours = busy
                .get(&index)
                .map_or(0.0, |(feiras, all)| feiras / all.max(1.0));
            Observation {
                name: slot.text("Name").to_owned(),
                hardware: Hardware {
                    cores: Some(cpus.into()),
                    memory_gb: Some(memory_mb as f64 / 1024.0),
                    disk_gb: slot.number("TotalSlotDisk").map(|kb| kb * 1024.0 / 1e9),
                    gpus: Some(gpus.into()),
                    ..Hardware::default()
                },
                speed: None,
                utc_offset_s,
                reading: Reading {
                    owner_cpu: load.map(|load| load * (1.0 - ours)),
                    feira_cpu: load.map(|load| load * ours),
                    ..Reading::default()
                },
            }
        };
        self.whole_slots()
            .into_iter()
            .zip(0..)
            .map(observe)
            .collect()
    }

    /// The whole slots, sorted by name, since the collector keeps no order.
    fn whole_slots(&self) -> Vec<&Ad> {
        let whole = self
            .slots
            .iter()
            .filter(|slot| slot.text("SlotType") != "Dynamic");
        BTreeMap::from_iter(whole.map(|slot| (slot.text("Name"), slot)))
            .into_values()
            .collect()
    }

    fn pending(
        &self,
        free: &BTreeSet<Resources>,
        attempt_of: impl Fn(&Ad) -> Option<AttemptId>,
        now: Instant,
    ) -> Vec<Pending> {
        // Requirements are not evaluated here. A job that has long waited beside room for it cannot
        // use that room.
        let is_passed_over = |job: &Ad| {
            time(job, "EnteredCurrentStatus")
                .is_some_and(|since| now - since > self.cycle * 2 + Span::MINUTE)
                && free.iter().any(|free| free.holds(wanted(job)))
        };
        let takes_a_slot = |job: &Ad| {
            job.count(&["JobUniverse"])
                .is_none_or(|kind| !SLOTLESS.contains(&kind))
        };
        let idle = self
            .jobs
            .iter()
            .filter(|job| status(job) == IDLE && takes_a_slot(job));
        let mut idle = Vec::from_iter(idle.filter(|job| !is_passed_over(job)));
        let kind = |job: &Ad| {
            let priority = job.number("JobPrio").unwrap_or(0.0) as i64;
            (
                std::cmp::Reverse(priority),
                job.count(&["ClusterId"]),
                wanted(job),
                limit(job),
            )
        };
        idle.sort_by_cached_key(|job| kind(job));
        let pending = |alike: &[&Ad]| {
            let Resources {
                cpus,
                memory_mb,
                gpus,
            } = wanted(alike[0]);
            let memory = if memory_mb > 0 {
                Memory::PerNodeMb(memory_mb)
            } else {
                Memory::Default
            };
            Pending {
                shape: Shape {
                    cpus: Some(cpus),
                    memory,
                    gpus,
                    ..Shape::default()
                },
                partitions: vec![0],
                limit: limit(alike[0]),
                array_tasks: (alike.len() > 1).then_some(alike.len() as u32),
                planned: None,
                attempt: attempt_of(alike[0]),
                association: 0,
            }
        };
        idle.chunk_by(|one, next| kind(one) == kind(next))
            .map(pending)
            .collect()
    }
}

fn machine(slot: &Ad) -> Machine {
    Machine {
        name: slot.text("Name").to_owned(),
        capacity: size(slot),
        gpu_type: Some(slot.text("GPUs_DeviceName").to_owned()).filter(|name| !name.is_empty()),
        features: Vec::new(),
        down: ["Owner", "Drained"].contains(&slot.text("State")),
        mixed_gpus: Default::default(),
    }
}

/// The amounts that are free now, on any machine that is up.
fn free(machines: &[Machine], running: &[Running]) -> BTreeSet<Resources> {
    let mut free = Vec::from_iter(machines.iter().map(|machine| machine.capacity));
    for Share { machine, resources } in running.iter().flat_map(|job| &job.shares) {
        let left = &mut free[*machine as usize];
        left.cpus = left.cpus.saturating_sub(resources.cpus);
        left.memory_mb = left.memory_mb.saturating_sub(resources.memory_mb);
        left.gpus = left.gpus.saturating_sub(resources.gpus);
    }
    free.into_iter()
        .zip(machines)
        .filter(|(_, machine)| !machine.down)
        .map(|(free, _)| free)
        .collect()
}

/// A partitionable slot's `Cpus` are only those that are free.
fn size(slot: &Ad) -> Resources {
    Resources {
        cpus: slot.count(&["TotalSlotCpus", "Cpus"]).unwrap_or(1),
        memory_mb: slot
            .count(&["TotalSlotMemory", "Memory"])
            .unwrap_or(0)
            .into(),
        gpus: slot.count(&["TotalSlotGPUs", "GPUs"]).unwrap_or(0),
    }
}

fn wanted(job: &Ad) -> Resources {
    Resources {
        cpus: job
            .count(&["CpusProvisioned", "RequestCpus"])
            .unwrap_or(1)
            .max(1),
        memory_mb: job
            .count(&["MemoryProvisioned", "RequestMemory"])
            .unwrap_or(0)
            .into(),
        gpus: job.count(&["RequestGPUs"]).unwrap_or(0),
    }
}

fn status(job: &Ad) -> u32 {
    job.count(&["JobStatus"]).unwrap_or(0)
}

fn limit(job: &Ad) -> Option<Span> {
    job.count(&["AllowedJobDuration", "AllowedExecuteDuration", "MaxRuntime"])
        .map(|secs| Span::SECOND * secs)
}

fn time(job: &Ad, name: &str) -> Option<Instant> {
    job.count(&[name])
        .map(|secs| Instant::default() + Span::SECOND * secs)
}
