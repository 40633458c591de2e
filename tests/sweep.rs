//! Sweeps on this machine.

use std::fs;

use crate::grid::{Grid, lives, until};

/// Prints each number of its part.
const COUNT: &str = "sh -c 'seq $1 $(($2 - 1))' sh {start} {end}";

fn numbers(text: &str) -> Vec<u64> {
    let mut numbers = Vec::from_iter(text.lines().map(|line| line.parse::<u64>().unwrap()));
    numbers.sort_unstable();
    numbers
}

#[test]
fn each_number_is_printed_once_and_the_report_proves_it() {
    let grid = Grid::up("--cpus 3");
    let said = grid.feira(&format!("sweep --range 0x10..2e5 -- {COUNT}"));
    assert!(
        said.err.contains("covered 16..200000 exactly once"),
        "{}",
        said.err
    );
    assert_eq!(numbers(&said.ok()), Vec::from_iter(16..200_000));
    let report = grid.json("sweep report 1");
    assert_eq!(
        report["covered"],
        serde_json::json!([{ "start": "16", "end": "200000" }])
    );
    assert_eq!(report["machines"][0]["numbers"], "199984");
    assert!(grid.ok("sweep report 1").contains("bottleneck"));
    assert_eq!(grid.ok("sweep follow 1").lines().count(), 199_984);

    let last = grid.ok("sweep --range 2^128-1..2^128 -- printf '%s %s %s' {start:x} {end} {count}");
    assert_eq!(
        last,
        format!(
            "{} 340282366920938463463374607431768211456 1",
            "f".repeat(32)
        )
    );
}

#[test]
fn bad_sweeps_are_refused_before_anything_runs() {
    let grid = Grid::up("");
    let faults = [
        ("--range 5..5 -- echo {start}", "empty"),
        ("--range 9..1 -- echo {start}", "reversed"),
        ("--range 0..2^129 -- echo {start}", "128 bits"),
        ("--range 0..9 -- echo {end}", "needs `{start}`"),
        (
            "--range 0..9 --gpu-command 'echo 1' -- echo {start} {end}",
            "needs `{start}`",
        ),
        ("--range 0..9 --array 1-2 -- echo {start} {end}", "array"),
    ];
    for (line, cause) in faults {
        grid.feira(&format!("sweep {line}")).fails(2, cause);
    }
    assert_eq!(grid.json("jobs --all"), serde_json::json!([]));
    let slow = "sh -c 'sleep $(($1 / 100)).1' sh {count} {start}";
    grid.feira(&format!(
        "sweep --range 0..2^60 --deadline 1h --detach -- {slow}"
    ))
    .fails(3, "later `--deadline`");
    grid.feira("sweep --range 0..2^60 -- ./absent {start} {end}")
        .fails(1, "cannot run `./absent`");
}

#[test]
fn failing_number_is_narrowed_down_and_what_failed_leases_printed_is_dropped() {
    let grid = Grid::up("--cpus 2");
    grid.write(
        "scan",
        "seq $1 $(($2 - 1))\nif [ $1 -le 417 -a $2 -gt 417 ]; then echo 417 is cursed >&2; exit 4; fi\n",
    );
    let said = grid
        .feira("sweep --range 0..1000 scan {start} {end}")
        .fails(1, "not covered: 417..418\n");
    assert!(
        said.err.contains("exit code 4: 417 is cursed"),
        "{}",
        said.err
    );
    assert_eq!(
        numbers(&said.out),
        Vec::from_iter((0..1000).filter(|number| *number != 417))
    );
}

#[test]
fn first_line_stops_every_lease() {
    let grid = Grid::up("--cpus 2");
    grid.write(
        "seek",
        "echo $$ >> pids\nif [ $1 = 0 ]; then echo found; echo more; fi\nexec sleep 100\n",
    );
    assert_eq!(
        grid.ok("sweep --range 0..2^50 --first seek {start} {end}"),
        "found"
    );
    assert!(!grid.read("pids").lines().any(lives));
}

#[test]
fn inputs_cross_once_and_coverage_outlives_a_pause_and_the_broker() {
    let grid = Grid::up("--cpus 2");
    // It is slow until `hurry` is there, so that the pause finds most of the range left.
    let pace = format!(
        "sleep 0.05\n[ -e '{}' ] || sleep $(($2 - $1))e-3",
        grid.path("cwd/hurry").display()
    );
    grid.write(
        "scan",
        &format!("{pace}\nseq $1 $(($2 - 1))\n#{}\n", "x".repeat(100_000)),
    );
    let id =
        grid.ok("sweep --detach --range 0..3e5 --time 2s --send scan -- sh scan {start} {end}");
    until("a lease has counted", || {
        grid.job(&id)["sweep"]["leases_done"] != 0
    });
    grid.ok(&format!("sweep pause {id}"));
    until("its leases have ended", || {
        grid.job(&id)["state"] == "waiting"
    });
    let covered = grid.json(&format!("sweep report {id}"))["covered"].clone();
    grid.kill_broker();
    // Only the site's own copy is left.
    let uploads = walkdir::WalkDir::new(grid.path("feira/broker/files"))
        .into_iter()
        .flatten();
    let uploads = Vec::from_iter(uploads.filter(|entry| entry.file_type().is_file()));
    assert_eq!(uploads.len(), 1);
    fs::remove_file(uploads[0].path()).unwrap();
    grid.ok("up");
    assert_eq!(grid.json(&format!("sweep report {id}"))["covered"], covered);
    grid.write("hurry", "");
    grid.ok(&format!("sweep resume {id}"));
    assert_eq!(
        numbers(&grid.ok(&format!("sweep follow {id}"))),
        Vec::from_iter(0..300_000)
    );
}

#[test]
fn example_recovers_the_last_bits_of_the_sample_key() {
    let example =
        std::path::Path::new(env!("CARGO_BIN_EXE_feira")).with_file_name("examples/aes_key");
    let line = format!(
        "sweep --range 0..2^15 --first -- {} {{start}} {{end}} 15",
        example.display()
    );
    assert_eq!(
        Grid::up("--cpus 2").ok(&line),
        "2b7e151628aed2a6abf7158809cf4f3c"
    );
}

#[test]
fn leases_beat_their_rivals_on_a_simulated_fleet() {
    let grid = Grid::bare();
    let line = "lab sweep --machines 60 --failing 0.1";
    let result = grid.json(&format!("{line} --html lab.html"));
    let efficiency = |row: usize| result["rows"][row]["efficiency"].as_f64().unwrap();
    assert!((0.95..1.02).contains(&efficiency(0)), "{result}");
    assert!(
        (1..5).all(|rival| efficiency(rival) < efficiency(0) - 0.05),
        "{result}"
    );
    assert_eq!(result, grid.json(line));
    assert!(grid.read("lab.html").contains("How the search goes on"));

    // With nothing to adapt to, a plain split is the ideal.
    let even = grid.json("lab sweep --machines 4 --spread 1 --startup 0s --latency 0s --noise 0");
    assert_eq!(even["rows"][1]["efficiency"], 1.0);
    grid.feira("lab sweep --failing 1")
        .fails(2, "from 0 to 0.9");
}
