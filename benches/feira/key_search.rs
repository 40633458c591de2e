//! A key search of about a minute as a sweep, against the same program run directly on every core;
//! and the broker's memory under a small and a vast range.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use crate::grid::Grid;
use crate::process::peak_memory_mb;

const LENGTH_S: f64 = 60.0;

pub fn measure() {
    let program = Path::new(env!("CARGO_BIN_EXE_feira")).with_file_name("examples/aes_key");
    let cores = std::thread::available_parallelism().unwrap().get() as u64;
    let direct = |keys: u64| {
        let began = Instant::now();
        let share = |core: u64| {
            let bounds = [core, core + 1].map(|core| (keys / cores * core).to_string());
            Command::new(&program)
                .args(bounds)
                .arg("64")
                .stdout(Stdio::null())
                .spawn()
                .expect("the example is built")
        };
        Vec::from_iter((0..cores).map(share))
            .iter_mut()
            .for_each(|child| assert!(child.wait().unwrap().success()));
        began.elapsed().as_secs_f64()
    };
    let keys = (f64::from(1 << 27) * LENGTH_S / direct(1 << 27)) as u64;
    let sweep = |options: &str| {
        format!(
            "sweep {options} -- {} {{start}} {{end}} 64",
            program.display()
        )
    };

    let (before, grid) = (direct(keys), Grid::up(""));
    let began = Instant::now();
    grid.ok(&sweep(&format!("--range 0..{keys}")));
    let swept = began.elapsed().as_secs_f64();
    let after = direct(keys);
    let efficiency = 100.0 * before.midpoint(after) / swept;
    println!(
        "{keys} keys: directly {before:.1} s and {after:.1} s, as a sweep {swept:.1} s: {efficiency:.1}%"
    );

    for range in ["0..2^34", "0..2^128"] {
        let grid = Grid::up("");
        grid.ok(&sweep(&format!("--detach --range {range}")));
        std::thread::sleep(Duration::from_secs(5));
        println!(
            "{range}: the broker's peak is {:.1} MB",
            peak_memory_mb(grid.broker_pid())
        );
    }
}
