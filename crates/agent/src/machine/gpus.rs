//! NVIDIA's GPUs, through the driver's own library, which is loaded only where it is found.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use feira_api::clock;
use feira_core::Span;
use feira_core::model::gpus::type_of;
use feira_core::model::monitor::GpuReading;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

pub const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
/// How far back the driver is asked which processes have used a GPU.
const LATELY: Span = Span::from_secs(2);

/// How long after a failure the library is tried again. Its driver may load after the agent starts.
const TRY_AGAIN: Duration = Duration::from_secs(10);

/// A GPU that a job can be given. A card is known by its index in the order of the PCI bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(untagged)]
pub enum Gpu {
    Card(u32),
    /// A part of a card that MIG has divided.
    Slice {
        card: u32,
        index: u32,
    },
}

/// Why the library gives no answer.
#[derive(Clone, Copy)]
enum Absence {
    NotInstalled,
    /// It is there and fails, as when it does not match the driver. No job could use a GPU either.
    Failing,
}

/// Where the library is not installed they are still counted, but give no readings.
pub fn all() -> Vec<Gpu> {
    match library() {
        Ok(library) => (0..library.device_count().unwrap_or(0))
            .flat_map(parts_of)
            .collect(),
        Err(Absence::NotInstalled) => (0..super::linux::nvidia_gpus()).map(Gpu::Card).collect(),
        Err(Absence::Failing) => Vec::new(),
    }
}

/// The GPUs that this process's own `CUDA_VISIBLE_DEVICES` leaves it.
pub fn offered() -> Vec<Gpu> {
    let Ok(list) = std::env::var(VISIBLE_VARIABLE) else {
        return all();
    };
    let is_named = |gpu: &Gpu| list.split(',').any(|name| gpu.is_named(name.trim()));
    all().into_iter().filter(is_named).collect()
}

/// How many GPUs there are of each type, if every type is known.
pub fn types(gpus: &[Gpu]) -> Option<BTreeMap<String, u32>> {
    let mut types = BTreeMap::new();
    for gpu in gpus {
        *types.entry(gpu.kind()?).or_default() += 1;
    }
    Some(types)
}

/// The value of `CUDA_VISIBLE_DEVICES` that shows just these.
pub fn list(gpus: &[Gpu]) -> String {
    let names = gpus.iter().map(|gpu| match gpu {
        Gpu::Card(index) => index.to_string(),
        Gpu::Slice { .. } => gpu.uuid().unwrap_or_default(),
    });
    Vec::from_iter(names).join(",")
}

/// A card's slices if MIG is on, since CUDA then cannot use the whole of it, and else the card.
fn parts_of(card: u32) -> Vec<Gpu> {
    let is_divided = |device: &Device<'_>| device.mig_mode().is_ok_and(|mode| mode.current != 0);
    let Some(device) = Gpu::Card(card).device().filter(is_divided) else {
        return vec![Gpu::Card(card)];
    };
    let slices =
        (0..device.mig_device_count().unwrap_or(0)).map(|index| Gpu::Slice { card, index });
    slices.filter(|slice| slice.device().is_some()).collect()
}

impl Gpu {
    /// Its type, as `--gpus` names it.
    pub fn kind(self) -> Option<String> {
        type_of(&self.device()?.name().ok()?)
    }

    pub fn reading(self) -> Option<GpuReading> {
        let device = self.device()?;
        let memory = device.memory_info().ok();
        Some(GpuReading {
            model: device.name().unwrap_or_default(),
            load: load_of(&device),
            memory_mb: memory.as_ref().map(|memory| memory.total >> 20),
            memory_used_mb: memory.map(|memory| memory.used >> 20),
            temperature_c: device
                .temperature(TemperatureSensor::Gpu)
                .ok()
                .map(f64::from),
        })
    }

    /// The load that is not from our processes, from 0 to 1.
    pub fn others_load(self, is_ours: impl Fn(u32) -> bool) -> Option<f64> {
        let device = self.device()?;
        let load = load_of(&device).filter(|load| *load > 0.0)?;
        let users = device.running_compute_processes();
        if users.is_ok_and(|users| !users.iter().any(|user| is_ours(user.pid))) {
            return Some(load);
        }
        let since_micros = (clock::now() - LATELY).millis().unsigned_abs() * 1000;
        let samples = device.process_utilization_stats(since_micros).ok()?;
        let others = samples.iter().filter(|sample| !is_ours(sample.pid));
        others
            .map(|sample| sample.sm_util)
            .max()
            .map(|percent| f64::from(percent) / 100.0)
    }

    /// A card's name stands for all of its slices.
    fn is_named(self, name: &str) -> bool {
        let is_an_id = name.starts_with("GPU-") || name.starts_with("MIG-");
        let has_that_id = is_an_id && self.uuid().is_some_and(|uuid| uuid.starts_with(name));
        match self {
            Self::Card(index) => has_that_id || name.parse() == Ok(index),
            Self::Slice { card, .. } => has_that_id || Self::Card(card).is_named(name),
        }
    }

    fn uuid(self) -> Option<String> {
        self.device()?.uuid().ok()
    }

    fn device(self) -> Option<Device<'static>> {
        match self {
            Self::Card(index) => library().ok()?.device_by_index(index).ok(),
            Self::Slice { card, index } => {
                Self::Card(card).device()?.mig_device_by_index(index).ok()
            }
        }
    }
}

fn library() -> Result<&'static Nvml, Absence> {
    static LIBRARY: OnceLock<Nvml> = OnceLock::new();
    static FAILURE: Mutex<Option<(Instant, Absence)>> = Mutex::new(None);
    let mut failure = FAILURE.lock().unwrap_or_else(PoisonError::into_inner);
    match (LIBRARY.get(), *failure) {
        (Some(library), _) => return Ok(library),
        (_, Some((at, absence))) if at.elapsed() < TRY_AGAIN => return Err(absence),
        _ => {}
    }
    let absence = match Nvml::init() {
        Ok(library) => return Ok(LIBRARY.get_or_init(|| library)),
        Err(NvmlError::LibloadingError(_)) => Absence::NotInstalled,
        Err(_) => Absence::Failing,
    };
    *failure = Some((Instant::now(), absence));
    Err(absence)
}

fn load_of(device: &Device<'_>) -> Option<f64> {
    device
        .utilization_rates()
        .ok()
        .map(|rates| f64::from(rates.gpu.min(100)) / 100.0)
}
