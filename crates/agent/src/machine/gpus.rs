//! NVIDIA's GPUs, through the driver's own library, which is loaded only where it is found.

use std::sync::OnceLock;

use feira_api::clock;
use feira_core::Span;
use feira_core::model::monitor::GpuReading;
use nvml_wrapper::enum_wrappers::device::TemperatureSensor;
use nvml_wrapper::{Device, Nvml};

pub const VISIBLE_VARIABLE: &str = "CUDA_VISIBLE_DEVICES";
/// How far back the driver is asked which processes have used a GPU.
const LATELY: Span = Span::from_secs(2);

/// A GPU, known by its index in the order of the PCI bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Gpu(pub u32);

/// Without the library they are still counted, but give no readings.
pub fn all() -> Vec<Gpu> {
    let count = library().and_then(|library| library.device_count().ok());
    (0..count.unwrap_or_else(super::linux::nvidia_gpus))
        .map(Gpu)
        .collect()
}

/// The GPUs that this process's own `CUDA_VISIBLE_DEVICES` leaves it.
pub fn offered() -> Vec<Gpu> {
    let Ok(list) = std::env::var(VISIBLE_VARIABLE) else {
        return all();
    };
    let is_named = |gpu: &Gpu| {
        let uuid = gpu
            .device()
            .and_then(|device| device.uuid().ok())
            .unwrap_or_default();
        let mut names = list.split(',').map(str::trim);
        names.any(|name| {
            name.parse() == Ok(gpu.0) || name.starts_with("GPU-") && uuid.starts_with(name)
        })
    };
    all().into_iter().filter(is_named).collect()
}

/// The GPUs' type as `--gpus` names it, if all are of one type.
pub fn common_type(gpus: &[Gpu]) -> Option<String> {
    let mut types = gpus.iter().map(|gpu| type_of(&gpu.reading()?.model));
    let first = types.next()?;
    types.all(|other| other == first).then_some(first)?
}

/// The value of `CUDA_VISIBLE_DEVICES` that shows just these.
pub fn list(gpus: &[Gpu]) -> String {
    gpus.iter()
        .map(|gpu| gpu.0.to_string())
        .collect::<Vec<_>>()
        .join(",")
}

impl Gpu {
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

    fn device(self) -> Option<Device<'static>> {
        library()?.device_by_index(self.0).ok()
    }
}

fn library() -> Option<&'static Nvml> {
    static LIBRARY: OnceLock<Option<Nvml>> = OnceLock::new();
    LIBRARY.get_or_init(|| Nvml::init().ok()).as_ref()
}

fn load_of(device: &Device<'_>) -> Option<f64> {
    device
        .utilization_rates()
        .ok()
        .map(|rates| f64::from(rates.gpu.min(100)) / 100.0)
}

/// The word of a model's name that has its number, with the word before it if it is a number alone.
fn type_of(model: &str) -> Option<String> {
    let model = model.to_lowercase();
    let words: Vec<&str> = model.split([' ', '-']).collect();
    let index = words
        .iter()
        .position(|word| word.contains(|c: char| c.is_ascii_digit()))?;
    let is_bare = words[index].bytes().all(|byte| byte.is_ascii_digit());
    let has_a_suffix = matches!(words.get(index + 1), Some(&("ti" | "super")));
    Some(words[index.saturating_sub(is_bare.into())..=index + usize::from(has_a_suffix)].concat())
}

#[cfg(test)]
mod tests {
    #[test]
    fn type_is_the_models_short_name() {
        let models = [
            "NVIDIA A100-SXM4-40GB",
            "Tesla T4",
            "NVIDIA GeForce RTX 2080 Ti",
            "NVIDIA RTX A6000",
        ];
        assert_eq!(
            models.map(|model| super::type_of(model).unwrap()),
            ["a100", "t4", "rtx2080ti", "a6000"]
        );
    }
}
