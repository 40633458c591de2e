//! What a running process has used.

/// Its user and system time, and that of its children.
pub fn cpu_seconds(pid: i64) -> f64 {
    numbers(pid, "stat", ")")[10..14].iter().sum::<f64>()
        / rustix::param::clock_ticks_per_second() as f64
}

pub fn peak_memory_mb(pid: i64) -> f64 {
    numbers(pid, "status", "VmHWM:")[0] * 1024.0 / 1e6
}

fn numbers(pid: i64, file: &str, after: &str) -> Vec<f64> {
    let text = std::fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    text.rsplit_once(after)
        .unwrap()
        .1
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect()
}
