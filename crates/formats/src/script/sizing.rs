//! From the sizes that a user gave to a job's shape, with Slurm's defaults for those left out.

use std::ops::RangeInclusive;

use feira_core::request::{Effect, Memory, Shape, SlurmOption};

use crate::size::Gpus;

/// What was said of a job's size.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sizing {
    pub ntasks: Option<u32>,
    pub cpus: Option<u32>,
    pub nodes: Option<RangeInclusive<u32>>,
    pub ntasks_per_node: Option<u32>,
    pub memory: Option<Memory>,
    pub memory_per_gpu_mb: Option<u64>,
    pub gpus: Option<GpuRequest>,
    pub exclusive: bool,
    pub features: Vec<String>,
}

/// Slurm's three ways to count GPUs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuRequest {
    PerNode(Gpus),
    PerJob(Gpus),
    PerTask(Gpus),
}

impl Sizing {
    /// To Slurm, no memory means all of it.
    pub fn memory_per_node(memory_mb: u64) -> Memory {
        if memory_mb == 0 { Memory::WholeNode } else { Memory::PerNodeMb(memory_mb) }
    }

    /// What a shape cannot express is added to `passed_on`, and the shape is then the least that it takes.
    pub fn shape(&self, passed_on: &mut Vec<SlurmOption>) -> Shape {
        let mut pass_on = |argument: String, effect| passed_on.push(SlurmOption { argument, effect });
        let least_nodes = self.nodes.as_ref().map_or(1, |range| *range.start());
        let ntasks = self.ntasks.unwrap_or(least_nodes.saturating_mul(self.ntasks_per_node.unwrap_or(1)));
        let nodes = match &self.nodes {
            Some(range) if range.start() < range.end() && self.ntasks.is_some() => {
                let effect = if least_nodes == 1 { Effect::Nothing } else { Effect::Start };
                pass_on(format!("--nodes={least_nodes}-{}", range.end()), effect);
                None
            }
            Some(_) => Some(least_nodes.min(ntasks)),
            None => self.ntasks_per_node.map(|most| ntasks.div_ceil(most)),
        };
        let known_nodes = nodes.or((ntasks == 1).then_some(1));
        let written = |name: &str, gpus: &Gpus| match &gpus.kind {
            Some(kind) => format!("--{name}={kind}:{}", gpus.count),
            None => format!("--{name}={}", gpus.count),
        };
        let (gpus, gpu_type) = match (&self.gpus, known_nodes) {
            (None, _) => (0, &None),
            (Some(GpuRequest::PerNode(gpus)), _) => (gpus.count, &gpus.kind),
            (Some(GpuRequest::PerJob(gpus)), Some(nodes)) if gpus.count % nodes == 0 => {
                (gpus.count / nodes, &gpus.kind)
            }
            (Some(GpuRequest::PerJob(gpus)), _) => {
                pass_on(written("gpus", gpus), Effect::Start);
                (gpus.count.min(1), &gpus.kind)
            }
            (Some(GpuRequest::PerTask(gpus)), nodes) => {
                // Slurm also binds each task to its own GPUs.
                if ntasks > 1 {
                    pass_on(written("gpus-per-task", gpus), nodes.map_or(Effect::Start, |_| Effect::Result));
                }
                (gpus.count.saturating_mul(nodes.map_or(1, |nodes| ntasks.div_ceil(nodes))), &gpus.kind)
            }
        };
        let for_gpus =
            self.memory_per_gpu_mb.map(|each| Memory::PerNodeMb(each.saturating_mul(gpus.max(1).into())));
        Shape {
            ntasks,
            cpus: self.cpus.unwrap_or(1),
            nodes,
            ntasks_per_node: self.ntasks_per_node,
            memory: self.memory.or(for_gpus).unwrap_or_default(),
            gpus,
            gpu_type: gpu_type.clone(),
            exclusive: self.exclusive,
            features: self.features.clone(),
        }
    }
}
