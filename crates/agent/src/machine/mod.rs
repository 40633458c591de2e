//! Measuring the machine that this process runs on. Whatever it lacks or hides is left unknown.

pub mod gpus;
mod input;
pub mod linux;
pub mod owner_detector;
pub mod processes;
pub mod speed;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use feira_core::Span;
use feira_core::model::monitor::{Hardware, Observation, Reading};

use crate::machine::processes::ProcessTracker;
use gpus::Gpu;

/// The kernel counts CPU time in hundredths of a second, so a shorter time gives no rate.
pub const SHORTEST_LOOK: Duration = Duration::from_millis(500);

/// Takes this machine's readings.
pub struct Gauges {
    work_dir: PathBuf,
    hardware: Hardware,
    cpu: CpuMeter,
    network_bytes: Option<u64>,
    last: Reading,
}

/// Tells Feira's use of the CPUs from everybody else's.
struct CpuMeter {
    tracker: ProcessTracker,
    read_at: Instant,
    busy: Option<Span>,
    /// The CPU time of each of Feira's trees of processes.
    trees: BTreeMap<i32, Span>,
}

/// The CPUs that were busy, on average.
#[derive(Clone, Copy)]
struct Busy {
    owner: f64,
    feira: f64,
}

impl Gauges {
    pub fn new(work_dir: &Path) -> Self {
        let hardware = Hardware {
            disk_gb: disk_bytes(work_dir).map(|[size, _]| size as f64 / 1e9),
            ..linux::hardware()
        };
        let (cpu, network_bytes) = (CpuMeter::new(), linux::network_bytes());
        Self {
            work_dir: work_dir.to_owned(),
            hardware,
            cpu,
            network_bytes,
            last: Reading::default(),
        }
    }

    /// Reads the machine. The rates are those since the call before, or the same again if that was
    /// a moment ago.
    pub fn observe(&mut self) -> Observation {
        let passed = self.cpu.read_at.elapsed();
        if passed >= SHORTEST_LOOK {
            let (busy, bytes) = (self.cpu.read(), linux::network_bytes());
            let share = |cpus: f64| Some((cpus / self.hardware.cores?).min(1.0));
            let moved = bytes
                .zip(self.network_bytes)
                .and_then(|(now, before)| now.checked_sub(before));
            self.last.owner_cpu = busy.and_then(|busy| share(busy.owner));
            self.last.feira_cpu = busy.and_then(|busy| share(busy.feira));
            self.last.network_bytes_per_s = moved.map(|moved| moved as f64 / passed.as_secs_f64());
            self.network_bytes = bytes;
        }
        let reading = Reading {
            memory: linux::memory_in_use(),
            disk_free_mb: disk_bytes(&self.work_dir).map(|[_, free]| free >> 20),
            temperature_c: linux::temperature_c(),
            gpus: gpus::offered()
                .into_iter()
                .filter_map(Gpu::reading)
                .collect(),
            ..self.last.clone()
        };
        Observation {
            name: feira_api::host::host_name(),
            hardware: Hardware {
                gpus: Some(gpus::offered().len() as f64),
                ..self.hardware
            },
            speed: None,
            utc_offset_s: utc_offset_s(),
            reading,
        }
    }
}

impl CpuMeter {
    fn new() -> Self {
        let mut meter = Self {
            tracker: ProcessTracker::of_feira(),
            read_at: Instant::now(),
            busy: None,
            trees: BTreeMap::new(),
        };
        meter.read();
        meter
    }

    /// How busy the CPUs have been since the last call.
    fn read(&mut self) -> Option<Busy> {
        let mut trees = BTreeMap::<i32, Span>::new();
        for process in self.tracker.take() {
            *trees.entry(process.root).or_default() += process.cpu;
        }
        let grown = trees
            .iter()
            .map(|(root, cpu)| *cpu - self.trees.get(root).copied().unwrap_or_default());
        let feira = grown.fold(Span::ZERO, |sum, cpu| sum + cpu);
        let (before, seconds) = (self.busy, self.read_at.elapsed().as_secs_f64());
        (self.trees, self.busy, self.read_at) = (trees, linux::busy_time(), Instant::now());
        let all = self.busy? - before?;
        Some(Busy {
            owner: (all - feira).secs_f64() / seconds,
            feira: feira.min(all).secs_f64() / seconds,
        })
    }
}

/// How far this machine's clocks are ahead of UTC.
pub fn utc_offset_s() -> i32 {
    jiff::tz::TimeZone::system()
        .to_offset(jiff::Timestamp::now())
        .seconds()
}

/// The size of a filesystem, and what a plain user may still fill. Some virtual ones have no size.
fn disk_bytes(dir: &Path) -> Option<[u64; 2]> {
    let disk = rustix::fs::statvfs(dir)
        .ok()
        .filter(|disk| disk.f_blocks > 0)?;
    Some([disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize)))
}
