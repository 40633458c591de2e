//! Schedules that no real site has, and that would take the broker too long to lay out or too much
//! memory to keep.

use crate::model::limits::{DEEPEST, NAME_BYTES};
use crate::model::schedule::{AgentPolicy, Inventory, Schedule};

/// The limit that a schedule is past.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the broker takes no schedule with more than {most} {what}")]
pub struct ScheduleTooLarge {
    pub what: &'static str,
    pub most: u64,
}

impl Schedule {
    /// Takes time in proportion to the schedule's size.
    pub fn check(&self, agent_policy: &AgentPolicy) -> Result<(), ScheduleTooLarge> {
        let Inventory {
            machines,
            partitions,
            associations,
            ..
        } = &self.inventory;
        let names = (machines
            .iter()
            .flat_map(|it| it.features.iter().chain(&it.gpu_type).chain([&it.name])))
        .chain(machines.iter().flat_map(|it| it.mixed_gpus.keys()))
        .chain(partitions.iter().map(|it| &it.name))
        .chain(associations.iter().flat_map(|it| [&it.account, &it.qos]))
        .chain(self.quotas.iter().map(|it| &it.name))
        .chain(self.pilots.iter().map(|it| &it.partition))
        .chain(
            agent_policy
                .tags
                .iter()
                .chain([&agent_policy.driver, &agent_policy.filesystem]),
        );
        let features = (machines
            .iter()
            .map(|it| it.features.len().max(it.mixed_gpus.len())))
        .chain(self.pending.iter().map(|it| it.shape.features.len()))
        .chain([agent_policy.tags.len()]);
        let slots = machines
            .iter()
            .map(|it| it.capacity.cpus.max(it.capacity.gpus) as usize);
        let limits = [
            (
                "bytes in a name",
                names.map(String::len).max().unwrap_or(0),
                NAME_BYTES as u64,
            ),
            ("machines", machines.len(), 100_000),
            (
                "CPUs or GPUs in a machine",
                slots.max().unwrap_or(0),
                65_536,
            ),
            (
                "features or tags in a list",
                features.max().unwrap_or(0),
                256,
            ),
            ("partitions", partitions.len(), 10_000),
            (
                "machines over all partitions",
                partitions.iter().map(|it| it.machines.len()).sum(),
                1_000_000,
            ),
            ("associations", associations.len(), 1000),
            (
                "limits over all associations",
                associations.iter().map(|it| it.limits.len()).sum(),
                1_000_000,
            ),
            (
                "associations of a quota",
                self.quotas
                    .iter()
                    .map(|it| it.associations.len())
                    .max()
                    .unwrap_or(0),
                1000,
            ),
            (
                "bytes of engine arguments",
                agent_policy.engine_args.iter().map(|it| it.len() + 1).sum(),
                65_536,
            ),
            ("quotas", self.quotas.len(), 1000),
            ("pilots", self.pilots.len(), 10_000),
            ("trusted users", agent_policy.trusted.len(), 100_000),
        ];
        let within = |what, found: u64, most| {
            if found > most {
                Err(ScheduleTooLarge { what, most })
            } else {
                Ok(())
            }
        };
        limits
            .into_iter()
            .try_for_each(|(what, found, most)| within(what, found as u64, most))?;
        within("steps of planning", self.steps() as u64, 2_000_000_000)
    }

    /// About the most that laying it out takes: each period on a machine is put among the others
    /// there, and each queued job looks at every period in its partitions.
    fn steps(&self) -> f64 {
        let front = || self.pending.iter().take(DEEPEST);
        let taken = (self
            .running
            .iter()
            .flat_map(|job| &job.shares)
            .map(|share| &share.machine))
        .chain(
            self.reservations
                .iter()
                .chain(&self.powered_down)
                .flat_map(|it| &it.machines),
        )
        .chain(
            front()
                .flat_map(|job| &job.planned)
                .flat_map(|it| &it.machines),
        );
        let mut periods = vec![1.0; self.inventory.machines.len()];
        for &machine in taken {
            if let Some(count) = periods.get_mut(machine as usize) {
                *count += 1.0;
            }
        }
        let over = |indices: &[u32], each: &[f64]| {
            indices
                .iter()
                .map(|&index| each.get(index as usize).unwrap_or(&1.0))
                .sum::<f64>()
        };
        let partitions = Vec::from_iter(
            self.inventory
                .partitions
                .iter()
                .map(|it| over(&it.machines, &periods)),
        );
        let queue = front()
            .map(|job| over(&job.partitions, &partitions) * (1 + job.shape.features.len()) as f64);
        periods.iter().map(|count| count * count).chain(queue).sum()
    }
}
