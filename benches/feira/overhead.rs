//! What Feira adds to tasks that do nothing.

use std::io::Write;
use std::process::Command;

use crate::grid::{Grid, Said};
use crate::timing::{percentile, timed};

pub fn array() {
    println!(
        "| Tasks | `xargs -P2` | Feira | Ratio |\n|{}",
        " --- |".repeat(4)
    );
    let grid = Grid::up("--cpus 2");
    for tasks in [1000, 10_000] {
        // With the same environment, since each variable slows a start.
        let plain = format!("-c 'seq {tasks} | xargs -P2 -n1 /bin/true'");
        let rounds = [(); 5].map(|()| {
            let plain = timed(|| Said::of(&mut grid.command_of("sh".as_ref(), &plain)).ok());
            [
                plain,
                timed(|| grid.ok(&format!("run --array 1-{tasks} -- /bin/true"))),
            ]
        });
        let [plain, ours] = [0, 1].map(|side| percentile(&rounds.map(|round| round[side]), 50));
        let ratio = percentile(&rounds.map(|[plain, ours]| ours / plain), 50);
        println!("| {tasks} | {plain:.2} s | {ours:.2} s | {ratio:.2} |");
    }
}

pub fn latency() {
    let grid = Grid::up("--cpus 2");
    let mut file = std::fs::File::create(grid.path("feira/probe")).unwrap();
    let mut sync = || {
        timed(|| {
            file.write_all(&[1; 4096])
                .and_then(|()| file.sync_all())
                .unwrap()
        })
    };
    let start = || timed(|| Said::of(&mut Command::new("true")).ok());
    grid.ok("run -- true");
    println!(
        "| Runs | Median | 99th percentile | One sync | `true` alone |\n|{}",
        " --- |".repeat(5)
    );
    for runs in [50, 500] {
        let rounds =
            Vec::from_iter((0..runs).map(|_| [timed(|| grid.ok("run -- true")), sync(), start()]));
        let ms = |side: usize, rank| {
            1e3 * percentile(&Vec::from_iter(rounds.iter().map(|it| it[side])), rank)
        };
        println!(
            "| {runs} | {:.1} ms | {:.1} ms | {:.2} ms | {:.2} ms |",
            ms(0, 50),
            ms(0, 99),
            ms(1, 50),
            ms(2, 50)
        );
    }
}
