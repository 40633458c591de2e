//! The state of a cluster's nodes, from `scontrol -o show node`.

use feira_core::model::monitor::{Hardware, Observation, Reading};
use feira_core::model::schedule::Schedule;

use super::fields::{self, Fields};

/// `schedule` must come from the same listing. A node's load is split as its allocated CPUs are.
pub fn observations(nodes: &str, schedule: &Schedule, utc_offset_s: i32) -> Vec<Observation> {
    let mut feiras = vec![0.0; schedule.inventory.machines.len()];
    for share in schedule
        .running
        .iter()
        .filter(|job| job.attempt.is_some())
        .flat_map(|job| &job.shares)
    {
        if let Some(cpus) = feiras.get_mut(share.machine as usize) {
            *cpus += f64::from(share.resources.cpus);
        }
    }
    let observe = |(node, feiras): (Fields<'_>, f64)| {
        let size = |key| {
            node.number::<f64>(key)
                .filter(|size| size.is_finite() && *size > 0.0)
        };
        // Slurm goes on showing the last figures of a node that has fallen silent.
        let is_silent = ["NOT_RESPONDING", "*", "POWERED_DOWN"]
            .iter()
            .any(|word| node.text("State").contains(word));
        let share = |part, whole| {
            let share = node.number::<f64>(part)? / size(whole)?;
            (share.is_finite() && !is_silent).then(|| share.clamp(0.0, 1.0))
        };
        let load = share("CPULoad", "CPUTot");
        let ours = size("CPUAlloc").map_or(0.0, |allocated| (feiras / allocated).min(1.0));
        Observation {
            name: node.text("NodeName").to_owned(),
            hardware: Hardware {
                cores: size("CPUTot"),
                memory_gb: size("RealMemory").map(|mb| mb / 1024.0),
                disk_gb: size("TmpDisk").map(|mb| mb * 1_048_576.0 / 1e9),
                gpus: Some(fields::gpus(node.text("Gres")).count.into()),
                ..Hardware::default()
            },
            speed: None,
            utc_offset_s,
            reading: Reading {
                owner_cpu: load.map(|load| load * (1.0 - ours)),
                feira_cpu: load.map(|load| load * ours),
                memory: share("FreeMem", "RealMemory").map(|free| 1.0 - free),
                ..Reading::default()
            },
        }
    };
    Fields::records(nodes, "NodeName")
        .zip(feiras)
        .map(observe)
        .collect()
}
