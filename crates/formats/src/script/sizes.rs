//! The options of `sbatch` that size a job, read into a [`Sizing`].

use feira_core::model::request::Memory;

use super::sbatch::{Carrier, count};
use super::{GpuRequest, Sizing};
use crate::Malformed;
use crate::size::{self, Gpus};

/// An option that says nothing of size is left to Slurm.
pub(super) fn model_size(
    sizing: &mut Sizing,
    name: &str,
    value: &str,
) -> Result<Carrier, Malformed> {
    match name {
        "ntasks" => sizing.ntasks = Some(count(value)?),
        "cpus-per-task" => sizing.cpus = Some(count(value)?),
        "cpus-per-gpu" => sizing.cpus_per_gpu = Some(count(value)?),
        "ntasks-per-node" => sizing.ntasks_per_node = Some(count(value)?),
        "nodes" => return model_nodes(sizing, value),
        "mem" => sizing.memory = Some(Sizing::memory_per_node(size::memory_mb(value)?)),
        "mem-per-cpu" if size::memory_mb(value)? == 0 => sizing.memory = Some(Memory::WholeNode),
        "mem-per-cpu" => sizing.memory = Some(Memory::PerCpuMb(size::memory_mb(value)?)),
        "mem-per-gpu" => sizing.memory_per_gpu_mb = Some(size::memory_mb(value)?),
        "gpus" => return model_gpus(sizing, GpuRequest::PerJob, value.split(',')),
        "gpus-per-node" => return model_gpus(sizing, GpuRequest::PerNode, value.split(',')),
        "gpus-per-task" => return model_gpus(sizing, GpuRequest::PerTask, value.split(',')),
        "gres" => return model_gres(sizing, value),
        "tres-per-task" => return model_tres_per_task(sizing, value),
        "exclusive" if value.is_empty() || value == "exclusive" => sizing.exclusive = true,
        "constraint" if !value.contains(['|', '*', '[', '(', '!']) => {
            sizing.features = value
                .split(['&', ','])
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
                .collect();
        }
        _ => return model_slurms_own(sizing, name, value),
    }
    Ok(Carrier::AnyEngine)
}

/// What the forecast can take from options that no other engine is given.
fn model_slurms_own(sizing: &mut Sizing, name: &str, value: &str) -> Result<Carrier, Malformed> {
    match name {
        "ntasks-per-gpu" => sizing.ntasks_per_gpu = Some(count(value)?),
        "hint" => {
            sizing.one_thread_per_core =
                value.contains("nomultithread") || value.contains("compute_bound")
        }
        "threads-per-core" | "ntasks-per-core" => sizing.one_thread_per_core = value == "1",
        "overcommit" => sizing.overcommits = true,
        "constraint" => sizing.features.clear(),
        "exclusive" => {
            sizing.exclusive = false;
            return Ok(Carrier::SlurmUnforeseen);
        }
        _ => {}
    }
    Ok(Carrier::Slurm)
}

/// `2`, `1-4`, or a choice of sizes such as `1,2,4` or `2-8:2`.
fn model_nodes(sizing: &mut Sizing, value: &str) -> Result<Carrier, Malformed> {
    let ends = value
        .split(':')
        .next()
        .unwrap_or_default()
        .split([',', '-']);
    let ends = ends
        .map(|end| if end == "0" { Ok(1) } else { count(end) })
        .collect::<Result<Vec<_>, _>>()?;
    let (least, most) = (
        ends.iter().copied().min().unwrap_or(1),
        ends.iter().copied().max().unwrap_or(1),
    );
    if !value.contains(',') && ends[0] > least {
        return Err("it ends before it starts".into());
    }
    sizing.nodes = Some(least..=most);
    Ok(if value.contains([',', ':']) {
        Carrier::SlurmUnforeseen
    } else {
        Carrier::AnyEngine
    })
}

/// GPUs of several types count as so many of any.
fn model_gpus<'a>(
    sizing: &mut Sizing,
    way: fn(Gpus) -> GpuRequest,
    items: impl Iterator<Item = &'a str>,
) -> Result<Carrier, Malformed> {
    let found = items.map(typed_gpus).collect::<Result<Vec<_>, _>>()?;
    let count = found
        .iter()
        .map(|gpus| gpus.count)
        .fold(0, u32::saturating_add);
    let (kind, carrier) = match &found[..] {
        [] => return Ok(Carrier::AnyEngine),
        [only] => (only.kind.clone(), Carrier::AnyEngine),
        _ => (None, Carrier::SlurmUnforeseen),
    };
    sizing.gpus = Some(way(Gpus { count, kind }));
    Ok(carrier)
}

/// A list such as `gpu:a100:2,tmpspace:10G`. It takes the place of an earlier list, and may stand
/// beside `--gpus`.
fn model_gres(sizing: &mut Sizing, value: &str) -> Result<Carrier, Malformed> {
    let items = value
        .split(',')
        .filter(|item| !item.is_empty() && !item.eq_ignore_ascii_case("none"));
    let (gpus, others): (Vec<_>, Vec<_>) = items.partition(|item| is_gpu(item));
    let gpus = gpus
        .into_iter()
        .map(|item| item.split_once(':').map_or("1", |(_, rest)| rest));
    Ok(match model_gpus(sizing, GpuRequest::PerNode, gpus)? {
        Carrier::AnyEngine if !others.is_empty() => Carrier::Slurm,
        carrier => carrier,
    })
}

/// A list such as `cpu=4,gres/gpu:a100=1`.
fn model_tres_per_task(sizing: &mut Sizing, value: &str) -> Result<Carrier, Malformed> {
    let mut carrier = Carrier::AnyEngine;
    for item in value.split(',').map(|item| item.replace('=', ":")) {
        match item.split_once(':').unwrap_or((&item, "1")) {
            ("cpu", cpus) => sizing.cpus = Some(count(cpus)?),
            ("gres/gpu", gpus) => sizing.gpus = Some(GpuRequest::PerTask(typed_gpus(gpus)?)),
            _ => carrier = Carrier::SlurmUnforeseen,
        }
    }
    Ok(carrier)
}

pub(super) fn is_gpu(item: &str) -> bool {
    item.trim_start_matches("gres/").split(':').next() == Some("gpu")
}

/// `2`, `a100` or `a100:2`. A MIG slice's type, such as `1g.5gb`, starts with a digit.
fn typed_gpus(text: &str) -> Result<Gpus, Malformed> {
    let is_a_type = text.contains(char::is_alphabetic) && !text.contains(':');
    if is_a_type {
        size::gpus(&format!("{text}:1"))
    } else {
        size::gpus(text)
    }
}
