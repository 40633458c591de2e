//! Readings added up over periods, which get coarser with age so that a machine's past takes
//! bounded room.

use serde::{Deserialize, Serialize};

use crate::Span;
use crate::model::monitor::Reading;

/// The length of each kind of period, finest first, and how many of them are kept.
pub const STEPS: [(Span, u32); 3] = [
    (Span::from_secs(300), 288),
    (Span::HOUR, 336),
    (Span::DAY, 366),
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rollup {
    pub owner_cpu: Sum,
    pub feira_cpu: Sum,
    pub memory: Sum,
    pub gpu: Sum,
    pub disk_free_mb: Sum,
    pub network_bytes_per_s: Sum,
    pub temperature_c: Sum,
}

/// Known values, and how many they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sum(f32, u32);

impl Rollup {
    pub fn of(reading: &Reading) -> Self {
        let loads = reading.gpus.iter().map(|gpu| Sum::of(gpu.load));
        Self {
            owner_cpu: Sum::of(reading.owner_cpu),
            feira_cpu: Sum::of(reading.feira_cpu),
            memory: Sum::of(reading.memory),
            gpu: Sum::of(loads.fold(Sum::default(), Sum::plus).mean()),
            disk_free_mb: Sum::of(reading.disk_free_mb.map(|free| free as f64)),
            network_bytes_per_s: Sum::of(reading.network_bytes_per_s),
            temperature_c: Sum::of(reading.temperature_c),
        }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            owner_cpu: self.owner_cpu.plus(other.owner_cpu),
            feira_cpu: self.feira_cpu.plus(other.feira_cpu),
            memory: self.memory.plus(other.memory),
            gpu: self.gpu.plus(other.gpu),
            disk_free_mb: self.disk_free_mb.plus(other.disk_free_mb),
            network_bytes_per_s: self.network_bytes_per_s.plus(other.network_bytes_per_s),
            temperature_c: self.temperature_c.plus(other.temperature_c),
        }
    }
}

impl Sum {
    pub(crate) fn of(value: Option<f64>) -> Self {
        value.map_or_else(Self::default, |value| Self(value as f32, 1))
    }

    pub(crate) fn plus(self, other: Self) -> Self {
        Self(self.0 + other.0, self.1.saturating_add(other.1))
    }

    pub fn mean(self) -> Option<f64> {
        (self.1 > 0).then(|| f64::from(self.0) / f64::from(self.1))
    }
}
