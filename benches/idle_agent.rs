//! What agents with no work cost their machine, side by side.
//!
//!     cargo bench --bench idle_agent

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/grid.rs"]
mod grid;

use std::fs;
use std::time::{Duration, Instant};

use grid::{Grid, Running};

/// For the first probes and the speed benchmark, which are repeated only after hours.
const SETTLING: Duration = Duration::from_secs(5);
const WATCHED: Duration = Duration::from_secs(120);

fn main() {
    let grid = Grid::up("--no-site");
    let kinds = [("plain", ""), ("desk", "--idle-only"), ("peer", "--idle-only --probe-port 0")];
    let agents = kinds.map(|(site, options)| {
        grid.agent(site, &format!("--join {} {options}", grid.ok(&format!("site add {site}"))), &[])
    });
    std::thread::sleep(SETTLING);
    let (began, before) = (Instant::now(), agents.each_ref().map(cpu_seconds));
    std::thread::sleep(WATCHED);
    println!("| Options | Share of a core | Peak resident memory |\n| --- | --- | --- |");
    for (((_, options), agent), before) in kinds.iter().zip(&agents).zip(before) {
        let percent = 100.0 * (cpu_seconds(agent) - before) / began.elapsed().as_secs_f64();
        let peak_kb = numbers(agent, "status", "VmHWM:")[0];
        println!("| {options} | {percent:.2}% | {:.1} MB |", peak_kb * 1024.0 / 1e6);
    }
}

/// Its user and system time, and that of its children.
fn cpu_seconds(agent: &Running) -> f64 {
    numbers(agent, "stat", ")")[10..14].iter().sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

fn numbers(agent: &Running, file: &str, after: &str) -> Vec<f64> {
    let text = fs::read_to_string(format!("/proc/{}/{file}", agent.0.id())).unwrap();
    text.rsplit_once(after).unwrap().1.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}
