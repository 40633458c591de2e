//! Watching machines and links, draining sites, and enrolling rooms.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::grid::{GATED, Grid, Running, until};

#[test]
fn a_machine_and_its_link_are_shown_once_and_again_and_again() {
    let grid = Grid::up("--cpus 3");
    until("it has been read", || {
        grid.json("machines")[0]["speed"]
            .as_f64()
            .is_some_and(|speed| speed > 0.0)
    });
    let machine = &grid.json("machines")[0];
    assert_eq!(
        (&machine["site"], &machine["state"], &machine["cpus"]),
        (&"local".into(), &"up".into(), &3.into())
    );
    assert!(machine["reading"]["disk_free_mb"].as_u64().unwrap() > 0);
    until("its link has been probed", || {
        grid.json("links")[0]["latency_s"].as_f64().is_some()
    });
    assert!(grid.ok("links").contains("(broker)"));
    assert!(
        grid.json("machines --site local --past 1h")[0]["memory"]
            .as_f64()
            .unwrap()
            > 0.0
    );
    grid.feira("machines --site nowhere")
        .fails(1, "there is no site `nowhere`");

    let mut watch = Running(
        grid.command("machines --watch --json")
            .stdout(Stdio::piped())
            .spawn()
            .unwrap(),
    );
    let lines = BufReader::new(watch.0.stdout.take().unwrap())
        .lines()
        .take(2);
    let sites =
        lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap()[0]["site"].clone());
    assert_eq!(Vec::from_iter(sites), ["local", "local"]);
}

#[test]
fn a_drained_site_ends_its_work_and_takes_no_more_until_it_is_resumed() {
    let grid = Grid::up("--cpus 2");
    let running = grid.ok(&format!("submit -- {GATED}"));
    grid.await_state(&running, "running");
    let stranger = grid.ok("user add bo");
    assert_ne!(grid.as_user(&stranger, "site drain local").code, 0);
    grid.ok("site drain local --reason 'a new disk'");
    assert_eq!(grid.json("machines")[0]["state"], "drained");
    grid.feira("submit --time 1m --deadline 1h -- true")
        .fails(3, "a new disk");

    let waiting = grid.ok("submit -- true");
    grid.write("go", "");
    grid.ok(&format!("wait {running}"));
    grid.kill_broker();
    grid.ok("up");
    let job = grid.job(&waiting);
    assert!(
        job["state"] == "waiting" && job["reason"].as_str().unwrap().contains("a new disk"),
        "{job}"
    );
    grid.ok("site resume local");
    grid.ok(&format!("wait {waiting}"));
}

#[test]
fn one_token_enrols_a_room_until_it_is_revoked() {
    let grid = Grid::up("--no-site");
    let token = grid.ok("room add lab --price 0.25");
    let join = |home: &str| {
        let mut command = grid.command(&format!("agent --join {token} --cpus 1"));
        command
            .env("FEIRA_HOME", grid.path(home))
            .stderr(Stdio::piped());
        command
    };
    let online = || {
        Vec::from_iter(
            grid.json("sites")
                .as_array()
                .unwrap()
                .iter()
                .filter(|site| site["online"] == true)
                .cloned(),
        )
    };
    let (first, _second) = (
        Running(join("one").spawn().unwrap()),
        Running(join("two").spawn().unwrap()),
    );
    until("both have joined", || online().len() == 2);
    assert!(online().iter().all(|site| site["price"] == "0.25"));

    grid.ok("room revoke lab");
    crate::grid::Said::of(&mut join("three")).fails(1, "token");
    drop(first);
    let _again = Running(join("one").spawn().unwrap());
    for site in online() {
        grid.ok(&format!(
            "run --site {} -- true",
            site["name"].as_str().unwrap()
        ));
    }
    let room = &grid.json("room list")[0];
    assert_eq!(
        (&room["open"], room["sites"].as_array().unwrap().len()),
        (&false.into(), 2)
    );
}
