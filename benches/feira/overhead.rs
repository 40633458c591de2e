//! What Feira adds to tasks that do nothing.

use std::io::Write;
use std::process::Command;

use crate::grid::{Grid, Said};
use crate::timing::{percentile, timed};

/// Starts `/bin/true` so often from two threads, with the environment of the grid's commands, since
/// each variable slows a start.
fn bare_loop(grid: &Grid, tasks: u32) {
    let half = || {
        let mut command = grid.command_of("/bin/true".as_ref(), "");
        (0..tasks / 2).for_each(|_| assert!(command.status().unwrap().success()));
    };
    std::thread::scope(|threads| {
        threads.spawn(half);
        half();
    });
}

pub fn array() {
    println!(
        "| Tasks | Kind | A bare loop | Feira | Ratio |\n|{}",
        " --- |".repeat(5)
    );
    let grid = Grid::up("--cpus 2");
    let kinds = [
        ("in place", "run", "/bin/true"),
        (
            "portable, with a result",
            "run --per-task",
            "/bin/sh -c 'echo $FEIRA_JOB_ID $FEIRA_TASK_ID >out'",
        ),
    ];
    for tasks in [1000, 10_000] {
        for (kind, run, command) in kinds {
            let rounds = [(); 5].map(|()| {
                let (dir, line) = (
                    tempfile::tempdir_in(grid.path("cwd")).unwrap().keep(),
                    format!("{run} --array 1-{tasks} -- {command}"),
                );
                let ours = timed(|| Said::of(grid.command(&line).current_dir(&dir)).ok());
                assert_eq!(
                    dir.read_dir().unwrap().count(),
                    if kind == "in place" {
                        0
                    } else {
                        tasks as usize
                    }
                );
                [timed(|| bare_loop(&grid, tasks)), ours]
            });
            let [bare, ours] = [0, 1].map(|side| percentile(&rounds.map(|round| round[side]), 50));
            let ratio = percentile(&rounds.map(|[bare, ours]| ours / bare), 50);
            println!("| {tasks} | {kind} | {bare:.2} s | {ours:.2} s | {ratio:.2} |");
        }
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
