//! The state of a cell's machines, from `qhost`.

use feira_core::model::monitor::{Hardware, Observation, Reading};
use feira_core::model::schedule::{Machine, Schedule};

use super::Listings;
use super::listings::value;
use crate::size;

impl Listings<'_> {
    /// `schedule` must come from these listings. A machine's load is split as its slots in use are.
    pub fn observations(&self, schedule: &Schedule, utc_offset_s: i32) -> Vec<Observation> {
        let mut slots = vec![[0.0; 2]; schedule.inventory.machines.len()];
        for job in &schedule.running {
            for share in &job.shares {
                slots[share.machine as usize][usize::from(job.attempt.is_some())] +=
                    f64::from(share.resources.cpus);
            }
        }
        let figures = self.figures();
        let observe = |(machine, [others, feiras]): (&Machine, [f64; 2])| {
            let text = |name| {
                figures
                    .get(&*machine.name)
                    .map_or("", |figures| value(figures, name))
            };
            let number = |name| {
                text(name)
                    .parse::<f64>()
                    .ok()
                    .filter(|number| number.is_finite())
            };
            let gb = |name| {
                size::bytes(text(name))
                    .ok()
                    .map(|bytes| bytes as f64 / f64::from(1 << 30))
            };
            let share = |part: Option<f64>, whole: Option<f64>| {
                Some((part? / whole.filter(|whole| *whole > 0.0)?).clamp(0.0, 1.0))
            };
            let load = share(number("load_avg"), number("num_proc"))
                .or(share(number("np_load_avg"), Some(1.0)));
            let ours = feiras / (feiras + others).max(1.0);
            Observation {
                name: machine.name.clone(),
                hardware: Hardware {
                    cores: number("num_proc"),
                    memory_gb: gb("mem_total"),
                    gpus: Some(machine.capacity.gpus.into()),
                    ..Hardware::default()
                },
                speed: None,
                utc_offset_s,
                reading: Reading {
                    owner_cpu: load.map(|load| load * (1.0 - ours)),
                    feira_cpu: load.map(|load| load * ours),
                    memory: share(gb("mem_used"), gb("mem_total")),
                    ..Reading::default()
                },
            }
        };
        schedule
            .inventory
            .machines
            .iter()
            .zip(slots)
            .map(observe)
            .collect()
    }
}
