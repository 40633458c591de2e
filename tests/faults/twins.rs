//! Two brokers on one directory, and two agents with one token.

use feira_api::{Client, Error};
use serde_json::{Value, json};

use super::{agent, assert_ran_once, start_gated};
use crate::grid::{Grid, Said};

#[test]
fn second_broker_on_a_directory_names_the_first_and_leaves_it_be() {
    let grid = Grid::up("");
    let (running, pid) = (start_gated(&grid), grid.broker_pid());
    let second = grid
        .feira("serve --listen 127.0.0.1:0")
        .fails(1, "another broker is running in");
    assert!(
        second.err.contains(&format!("as process {pid} ")),
        "{second:?}"
    );
    grid.write("go", "");
    assert_ran_once(&grid, &running);
    assert_eq!(grid.broker_pid(), pid);
}

#[test]
fn second_agent_with_a_token_gets_nothing_of_the_first_even_from_a_broker_that_starts_again() {
    let grid = Grid::up("--no-site");
    let token = grid.ok("site add desk");
    let first = grid.agent("desk", &format!("--join {token} --cpus 1"), &[]);
    let running = start_gated(&grid);
    drop(first);
    grid.kill_broker();
    grid.ok("up --no-site");

    Said::of(&mut agent(&grid, "twin", &format!("--join {token}")))
        .fails(1, "another agent serves `desk`");
    let twin = Client::new(&grid.login("url"), &token)
        .unwrap()
        .with_instance("twin");
    let attempt = &grid.job(&running)["attempts"][0]["id"];
    let ending = json!({"at": "2030-01-01T00:00:00Z", "outcome": "lost", "cut_short_s": 0});
    let machines = json!([{"name": "pc", "capacity": {"cpus": 64}}]);
    for (route, body) in [
        (
            "orders",
            json!({"instance": "twin", "attempts": [], "cancelling": [], "wait": false}),
        ),
        (
            "schedule",
            json!({"terms": {}, "schedule": {"inventory": {"machines": machines}}}),
        ),
        (
            "reports",
            json!({"report": {"attempt": attempt, "ending": ending}, "log": []}),
        ),
        ("readings", json!({"machines": []})),
        (&format!("attempts/{attempt}/outputs"), json!([])),
    ] {
        let answer = twin.post::<Value>(&format!("/agent/{route}"), &body);
        assert!(
            matches!(answer, Err(Error::Rejected { status: 409, .. })),
            "{route}: {answer:?}"
        );
    }
    assert_eq!(grid.json("sites")[0]["cpus"], 1);

    let mut first = grid.agent("desk", "", &[]);
    grid.write("go", "");
    assert_ran_once(&grid, &running);

    // The way out that the message names.
    let renewed = grid.ok("site token desk");
    let _twin = grid.start_agent(
        "desk",
        &mut agent(&grid, "twin", &format!("--join {renewed} --cpus 2")),
    );
    grid.ok("run --cpus 2 -- true");
    assert_eq!(first.0.wait().unwrap().code(), Some(1));
}
