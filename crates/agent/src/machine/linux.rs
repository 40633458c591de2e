//! What Linux tells of a machine in `/proc` and `/sys`.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use feira_core::Span;
use feira_core::model::monitor::Hardware;
use procfs_core::{CpuInfo, ExplicitSystemInfo, FromRead, FromReadSI, KernelStats, Meminfo};

pub use crate::kernel::memory_mb;

/// A sensor that is not connected gives a value outside of these.
const CREDIBLE_C: std::ops::Range<f64> = 1.0..125.0;
const NETWORK_DIR: &str = "/sys/class/net";

/// Without its disk and its GPUs.
pub fn hardware() -> Hardware {
    let cores = kernel_stats().map_or(0, |stats| stats.cpu_time.len());
    // The second is the speed of the moment, which a virtual machine alone keeps steady.
    let ghz = number::<f64>("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq")
        .map(|khz| khz / 1e6)
        .or_else(|| Some(present_mhz()? / 1e3));
    let speeds = network_cards()
        .into_iter()
        .filter_map(|card| number::<u32>(card.join("speed")));
    Hardware {
        cores: (cores > 0).then_some(cores as f64),
        ghz,
        memory_gb: Some(memory_mb() as f64 / 1024.0),
        network_gbps: speeds
            .max()
            .filter(|mbps| *mbps > 0)
            .map(|mbps| f64::from(mbps) / 1e3),
        ..Hardware::default()
    }
}

/// The share that cannot be given to a new program.
pub fn memory_in_use() -> Option<f64> {
    let memory = Meminfo::from_file("/proc/meminfo").ok()?;
    let share = memory.mem_available? as f64 / memory.mem_total as f64;
    share.is_finite().then(|| (1.0 - share).clamp(0.0, 1.0))
}

/// What all processes have used of all CPUs. Interrupts are left out, since nobody knows whom they
/// serve.
pub fn busy_time() -> Option<Span> {
    let total = kernel_stats()?.total;
    Some(of_ticks(total.user + total.nice + total.system))
}

pub fn of_ticks(ticks: u64) -> Span {
    Span::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
}

/// Sent and received.
pub fn network_bytes() -> Option<u64> {
    total(
        network_cards(),
        ["statistics/rx_bytes", "statistics/tx_bytes"],
    )
}

/// Sent and received on InfiniBand and its kin, which bypass the kernel, or else on the plain
/// network.
pub fn interconnect_bytes() -> Option<u64> {
    infiniband_bytes(Path::new("/sys/class/infiniband")).or_else(network_bytes)
}

/// The temperature of the hottest sensor.
pub fn temperature_c() -> Option<f64> {
    hottest(Path::new("/sys/class"))
}

/// How many GPUs NVIDIA's kernel module has found.
pub fn nvidia_gpus() -> u32 {
    entries("/proc/driver/nvidia/gpus").count() as u32
}

/// Empty if it cannot be read.
pub fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

pub fn entries<P: AsRef<Path>>(dir: P) -> impl Iterator<Item = PathBuf> + use<P> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
}

fn kernel_stats() -> Option<KernelStats> {
    let system = ExplicitSystemInfo {
        boot_time_secs: 0,
        ticks_per_second: rustix::param::clock_ticks_per_second(),
        page_size: rustix::param::page_size() as u64,
        is_little_endian: cfg!(target_endian = "little"),
    };
    KernelStats::from_file("/proc/stat", &system).ok()
}

fn present_mhz() -> Option<f64> {
    CpuInfo::from_file("/proc/cpuinfo")
        .ok()?
        .get_field(0, "cpu MHz")?
        .parse()
        .ok()
}

fn infiniband_bytes(dir: &Path) -> Option<u64> {
    let ports = entries(dir)
        .flat_map(|card| entries(card.join("ports")))
        .collect();
    // These count words of four bytes.
    total(ports, ["counters/port_rcv_data", "counters/port_xmit_data"])
        .map(|words| words.saturating_mul(4))
}

fn hottest(classes: &Path) -> Option<f64> {
    // Asking a disk for its temperature would keep it from sleeping.
    let chips =
        entries(classes.join("hwmon")).filter(|chip| text(chip.join("name")).trim() != "drivetemp");
    let is_a_sensor = |file: &PathBuf| {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        name.starts_with("temp") && name.ends_with("_input")
    };
    let zones = entries(classes.join("thermal")).map(|zone| zone.join("temp"));
    let degrees = chips
        .flat_map(entries)
        .filter(is_a_sensor)
        .chain(zones)
        .filter_map(number::<f64>);
    degrees
        .map(|thousandths| thousandths / 1e3)
        .filter(|it| CREDIBLE_C.contains(it))
        .reduce(f64::max)
}

/// A bridge or a tunnel would count a card's bytes again, so those count only where there is no
/// card.
fn network_cards() -> Vec<PathBuf> {
    let (cards, others): (Vec<_>, _) = entries(NETWORK_DIR)
        .filter(|it| !it.ends_with("lo"))
        .partition(|it| it.join("device").exists());
    if cards.is_empty() { others } else { cards }
}

fn total(dirs: Vec<PathBuf>, counters: [&str; 2]) -> Option<u64> {
    let counts = dirs
        .iter()
        .flat_map(|dir| counters.map(|counter| number::<u64>(dir.join(counter))));
    counts.flatten().reduce(u64::saturating_add)
}

fn number<T: FromStr>(path: impl AsRef<Path>) -> Option<T> {
    text(path).trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sensors_and_counters_are_read_where_there_are_any() {
        let dir = tempfile::tempdir().unwrap();
        let read = || {
            (
                hottest(dir.path()),
                infiniband_bytes(&dir.path().join("infiniband")),
            )
        };
        assert_eq!(read(), (None, None));
        for (name, value) in [
            ("hwmon/hwmon0/temp1_input", "61500\n"),
            ("hwmon/hwmon0/temp1_crit", "100000\n"),
            ("hwmon/hwmon1/temp3_input", "127000\n"),
            ("thermal/thermal_zone0/temp", "40000\n"),
            ("infiniband/mlx5_0/ports/1/counters/port_rcv_data", "10\n"),
            ("infiniband/mlx5_0/ports/1/counters/port_xmit_data", "5\n"),
            (
                "infiniband/mlx5_1/ports/1/counters/port_rcv_data",
                "N/A (no PMA)\n",
            ),
        ] {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, value).unwrap();
        }
        assert_eq!(read(), (Some(61.5), Some(60)));
    }
}
