//! `feira doctor`, on a sound grid and on broken ones.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;

use serde_json::Value;

use crate::grid::{Grid, Said};

/// The words of the one check of this name that failed.
#[track_caller]
fn failure(doctor: &mut Command, check: &str) -> String {
    let said = Said::of(doctor.arg("--json")).fails(1, "");
    let findings: Vec<Value> = serde_json::from_str(&said.out).unwrap();
    let found = findings
        .iter()
        .find(|it| it["check"] == check && it["result"] == "failed")
        .expect(&said.out);
    format!(
        "{}: {}",
        found["found"].as_str().unwrap(),
        found["mend"].as_str().unwrap()
    )
}

#[test]
fn a_sound_grid_passes_and_a_stopped_one_is_told_to_start() {
    let grid = Grid::up("--cpus 1");
    let findings = grid.json("doctor");
    let passed = findings
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["result"] == "ok" && it["check"] != "sandbox");
    let passed = Vec::from_iter(passed.map(|it| it["check"].as_str().unwrap()));
    assert_eq!(
        passed,
        [
            "login",
            "clock",
            "sites",
            "engine",
            "filesystem",
            "trial job"
        ]
    );
    assert_eq!(grid.job("1")["state"], "completed");

    grid.ok("submit -- sleep 100");
    assert!(
        failure(&mut grid.command("doctor --wait 0.2s"), "trial job").contains("a longer `--wait`")
    );
    grid.await_state("3", "cancelled");
    grid.ok("cancel 2");
    grid.ok("down");
    assert!(failure(&mut grid.command("doctor"), "login").ends_with("start it with `feira up`"));
}

#[test]
fn a_missing_engine_a_bad_home_and_a_broken_prelude_are_named() {
    let grid = Grid::bare();
    let engine = failure(
        grid.command("doctor --driver slurm")
            .env("PATH", "/nonexistent"),
        "engine",
    );
    assert!(
        engine.contains("`sbatch` is not on the PATH") && engine.contains("module load"),
        "{engine}"
    );
    grid.write("prelude.sh", "false\n");
    let home = failure(
        grid.command("doctor --driver local")
            .env("FEIRA_HOME", "prelude.sh/home"),
        "filesystem",
    );
    assert!(home.contains("set FEIRA_HOME"), "{home}");
    grid.ok("up --listen 127.0.0.1:0 --driver local --prelude prelude.sh");
    assert!(failure(&mut grid.command("doctor"), "trial job").contains("`feira logs 1`"));
}

#[test]
fn a_clock_that_differs_from_the_brokers_fails() {
    let grid = Grid::up("--no-site");
    let mut status = grid.api("/status");
    status["time"] = "2001-01-01T00:00:00Z".into();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        BufReader::new(&stream)
            .lines()
            .find(|line| line.as_ref().unwrap().is_empty());
        write!(
            stream,
            "HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{status}"
        )
        .unwrap();
    });
    let clock = failure(
        grid.command("doctor --driver local --no-trial")
            .env("FEIRA_URL", url),
        "clock",
    );
    assert!(
        clock.contains("ahead of the broker's") && clock.contains("timedatectl"),
        "{clock}"
    );
}
