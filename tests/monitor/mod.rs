//! What agents measure of their machines, jobs and links, and how they keep out of an owner's way.

mod gpus;
pub mod idle;
mod links;

use std::process::Command;

use serde_json::{Value, json};

use crate::grid::{Grid, Running, until};

const SPIN: &str = "while :; do :; done";

/// The first machine of a site, once it is as wanted.
#[track_caller]
pub fn await_machine(grid: &Grid, site: &str, holds: impl Fn(&Value) -> bool) -> Value {
    let mut machine = Value::Null;
    until(&format!("the machine of {site} is as wanted"), || {
        machine = grid.json(&format!("machines --site {site}"))[0].take();
        holds(&machine)
    });
    machine
}

pub fn usage(grid: &Grid, job: &str) -> Value {
    grid.job(job)["attempts"][0]["usage"].take()
}

/// What is unknown is neither above nor below anything.
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or(f64::NAN)
}

fn spin() -> Running {
    Running(Command::new("sh").args(["-c", SPIN]).spawn().unwrap())
}

#[test]
fn machine_is_measured_and_a_job_that_outlives_its_agent_is_still_not_the_owner() {
    let grid = Grid::up("--no-site");
    let agent = grid.agent("desk", &format!("--join {}", grid.ok("site add desk")), &[]);
    grid.ok(&format!("submit --time 3m -- sh -c '{SPIN}'"));
    grid.await_state("1", "running");
    drop(agent);
    let (_owner, _agent) = (spin(), grid.agent("desk", "", &[]));
    let machine = await_machine(&grid, "desk", |machine| {
        let cpus =
            |whose| number(&machine["reading"][whose]) * number(&machine["hardware"]["cores"]);
        cpus("feira_cpu") > 0.05 && cpus("owner_cpu") > 0.05 && number(&machine["speed"]) > 0.0
    });
    let (hardware, reading) = (&machine["hardware"], &machine["reading"]);
    assert!(
        number(&reading["feira_cpu"]) + number(&reading["owner_cpu"]) < 1.1,
        "{machine}"
    );
    assert_eq!(
        number(&hardware["memory_gb"]) * 1024.0,
        number(&machine["memory_mb"])
    );
    assert!(
        (0.001..1.0).contains(&number(&reading["memory"])),
        "{machine}"
    );
    let free_gb = number(&reading["disk_free_mb"]) / 1024.0;
    assert!(
        free_gb > 0.0 && free_gb < number(&hardware["disk_gb"]),
        "{machine}"
    );
    grid.ok("cancel 1");
}

#[test]
fn use_of_a_job_is_recorded_and_one_far_over_its_memory_is_stopped() {
    let grid = Grid::up("--cpus 1");
    // Each `dd` holds its block until somebody reads it.
    let hog = "dd if=/dev/zero bs=50M count=1 | { head -c 1 >/dev/null; sleep $1; }";
    grid.write("hogs.sh", &format!("#!/bin/sh\n{hog} &\n{hog}\n"));
    grid.feira("run --mem 16M hogs.sh 100")
        .fails(125, "it asked for 16 MiB; raise `--mem`");
    assert_eq!(grid.job("1")["attempts"].as_array().unwrap().len(), 1);
    assert!((81.0..130.0).contains(&number(&usage(&grid, "1")["peak_memory_mb"])));

    grid.ok("run --mem 90M hogs.sh 1");
    let used = usage(&grid, "2");
    assert!(
        (50.0..130.0).contains(&number(&used["peak_memory_mb"])),
        "{used}"
    );

    grid.feira(&format!("run -- sh -c 'ulimit -t 1; {SPIN}'"));
    // The kernel counts that limit in ticks, which overstate the time on a busy machine.
    assert!(
        (0.5..1.5).contains(&number(&usage(&grid, "3")["cpu_s"])),
        "{}",
        usage(&grid, "3")
    );
    assert!(grid.ok("job 3").contains("of CPU, at most"));
}

#[test]
fn machine_of_a_room_stays_one_site_even_after_the_token_is_revoked() {
    let grid = Grid::up("--no-site");
    let token = grid.ok("room add lab");
    let start = |options: &str| {
        let mut command = grid.command(&format!("agent {options}"));
        Running(
            command
                .env("FEIRA_HOME", grid.path("pc"))
                .stderr(std::process::Stdio::null())
                .spawn()
                .unwrap(),
        )
    };
    let mut agent = start(&format!("--join {token} --cpus 1"));
    until("it is online", || grid.json("sites")[0]["online"] == true);
    let site = grid.json("sites")[0]["name"].as_str().unwrap().to_owned();
    assert!(site.starts_with("lab-"), "{site}");
    assert_eq!(grid.ok("run -- sh -c 'echo $FEIRA_SITE'"), site);

    grid.ok("room revoke lab");
    for (options, cpus) in [
        (format!("--join {token} --cpus 2"), 2),
        ("--cpus 3".into(), 3),
    ] {
        drop(agent);
        agent = start(&options);
        await_machine(&grid, &site, |machine| machine["cpus"] == cpus);
    }
    assert_eq!(grid.json("room list")[0]["sites"], json!([site]));
    grid.feira(&format!("agent --join {token}"))
        .fails(1, "token");
}
