//! From the sizes that a user gave to a job's shape. What was left out stays unsaid, unless another
//! size settles it.

use std::ops::RangeInclusive;

use feira_core::model::request::{Memory, Shape};

use crate::size::Gpus;

/// What was said of a job's size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizing {
    pub ntasks: Option<u32>,
    pub cpus: Option<u32>,
    pub nodes: Option<RangeInclusive<u32>>,
    pub ntasks_per_node: Option<u32>,
    pub ntasks_per_gpu: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub memory: Option<Memory>,
    pub memory_per_gpu_mb: Option<u64>,
    pub gpus: Option<GpuRequest>,
    pub exclusive: bool,
    pub features: Vec<String>,
    pub one_thread_per_core: bool,
    /// Whether its tasks share the CPUs of one on each node.
    pub overcommits: bool,
}

/// Slurm's three ways to count GPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuRequest {
    PerNode(Gpus),
    PerJob(Gpus),
    PerTask(Gpus),
}

impl Sizing {
    /// The memory on each node. To Slurm, no memory means all of it.
    pub fn memory_per_node(memory_mb: u64) -> Memory {
        if memory_mb == 0 {
            Memory::WholeNode
        } else {
            Memory::PerNodeMb(memory_mb)
        }
    }

    pub fn shape(&self) -> Shape {
        let mut shape = self.tasks_and_nodes();
        self.add_gpus(&mut shape);
        if self.overcommits && shape.gpus_per_task.is_none() {
            (shape.ntasks, shape.ntasks_per_node) = (None, None);
        }
        let tasks_per_node = shape.tasks().div_ceil(shape.nodes.unwrap_or(1));
        let for_gpus = self.cpus_per_gpu.filter(|_| shape.gpus > 0);
        let cpus = for_gpus.map(|each| each.saturating_mul(shape.gpus).div_ceil(tasks_per_node));
        let memory = self
            .memory_per_gpu_mb
            .map(|each| Memory::PerNodeMb(each.saturating_mul(shape.gpus.max(1).into())));
        Shape {
            // With `--ntasks-per-gpu`, Slurm gives each task one CPU whatever the partition's
            // default for a GPU.
            cpus: self.cpus.or(cpus).or(self.ntasks_per_gpu.map(|_| 1)),
            memory: self.memory.or(memory).unwrap_or_default(),
            exclusive: self.exclusive,
            features: self.features.clone(),
            one_thread_per_core: self.one_thread_per_core,
            ..shape
        }
    }

    /// The options whose meaning the shape only comes near, so that no other engine may be given it
    /// in their place.
    pub(super) fn only_for_slurm(&self) -> Vec<&'static str> {
        let shape = self.shape();
        let is_spread = match &self.gpus {
            Some(GpuRequest::PerJob(gpus)) => shape
                .nodes
                .map_or(shape.tasks() > 1, |nodes| gpus.count % nodes != 0),
            _ => false,
        };
        // Slurm also binds each task to its own GPUs.
        let is_bound = matches!(self.gpus, Some(GpuRequest::PerTask(_))) && shape.tasks() > 1;
        let found = [
            (is_spread, "gpus"),
            (is_bound, "gpus-per-task"),
            (is_bound, "tres-per-task"),
        ];
        found
            .into_iter()
            .filter_map(|(holds, name)| holds.then_some(name))
            .collect()
    }

    fn tasks_and_nodes(&self) -> Shape {
        let least_nodes = self.nodes.as_ref().map(|range| *range.start());
        let gpus = match &self.gpus {
            Some(GpuRequest::PerNode(gpus)) => {
                Some(gpus.count.saturating_mul(least_nodes.unwrap_or(1)))
            }
            Some(GpuRequest::PerJob(gpus)) => Some(gpus.count),
            _ => None,
        };
        let for_gpus = self
            .ntasks_per_gpu
            .zip(gpus)
            .map(|(each, gpus)| each.saturating_mul(gpus).max(1));
        let ntasks = self.ntasks.or(for_gpus);
        let nodes = match least_nodes {
            Some(least) => Some(least.min(ntasks.unwrap_or(least))),
            None => self
                .ntasks_per_node
                .map(|most| ntasks.map_or(1, |ntasks| ntasks.div_ceil(most))),
        };
        let max_nodes = self
            .nodes
            .as_ref()
            .filter(|range| range.start() < range.end())
            .map(|range| *range.end());
        Shape {
            ntasks,
            nodes,
            max_nodes,
            ntasks_per_node: self.ntasks_per_node,
            ..Shape::default()
        }
    }

    fn add_gpus(&self, shape: &mut Shape) {
        let (tasks, nodes) = (shape.tasks(), shape.nodes.unwrap_or(1));
        let is_free_to_spread = tasks > 1 && (shape.nodes.is_none() || shape.max_nodes.is_some());
        let (gpus, per_node, per_task) = match &self.gpus {
            Some(GpuRequest::PerNode(gpus)) => (gpus, gpus.count, None),
            Some(GpuRequest::PerJob(gpus)) => {
                let even =
                    (is_free_to_spread && gpus.count % tasks == 0).then_some(gpus.count / tasks);
                (gpus, gpus.count.div_ceil(nodes), even)
            }
            Some(GpuRequest::PerTask(gpus)) => (
                gpus,
                gpus.count.saturating_mul(tasks.div_ceil(nodes)),
                (tasks > 1).then_some(gpus.count),
            ),
            None => {
                shape.gpus = self
                    .ntasks_per_gpu
                    .map_or(0, |each| tasks.div_ceil(each).div_ceil(nodes));
                return;
            }
        };
        if per_node > 0 {
            (shape.gpus, shape.gpus_per_task, shape.gpu_type) =
                (per_node, per_task, gpus.kind.clone());
        }
    }
}
