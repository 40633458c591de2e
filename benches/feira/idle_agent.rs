//! What agents with no work cost their machine, side by side.

use std::time::{Duration, Instant};

use crate::grid::Grid;
use crate::process::{cpu_seconds, peak_memory_mb};

/// For the first probes and the speed benchmark, which are repeated only after hours.
const SETTLING: Duration = Duration::from_secs(5);
const WATCHED: Duration = Duration::from_secs(60);

pub fn measure() {
    let grid = Grid::up("--no-site");
    let kinds = [
        ("plain", ""),
        ("desk", "--idle-only"),
        ("peer", "--idle-only --probe-port 0"),
    ];
    let agents = kinds.map(|(site, options)| {
        grid.agent(
            site,
            &format!("--join {} {options}", grid.ok(&format!("site add {site}"))),
            &[],
        )
    });
    std::thread::sleep(SETTLING);
    let pids = agents.each_ref().map(|agent| agent.0.id().into());
    let (began, before) = (Instant::now(), pids.map(cpu_seconds));
    std::thread::sleep(WATCHED);
    println!("| Options | Share of a core | Peak resident memory |\n| --- | --- | --- |");
    for (((_, options), agent), before) in kinds.iter().zip(pids).zip(before) {
        let percent = 100.0 * (cpu_seconds(agent) - before) / began.elapsed().as_secs_f64();

        println!(
            "| {options} | {percent:.2}% | {:.1} MB |",
            peak_memory_mb(agent)
        );
    }
}
