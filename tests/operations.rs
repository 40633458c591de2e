//! What an operator does: removing users and sites, backups, metrics, cron and proxies.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::mpsc;

use crate::grid::{GATED, Grid, Said, until};
use crate::http::Reply;

#[test]
fn removed_user_is_shut_out_and_their_jobs_are_cancelled() {
    let grid = Grid::up("--trust ana");
    let token = grid.ok("user add ana");
    grid.ok("credits grant ana 5");
    let id = grid.as_user(&token, &format!("submit -- {GATED}")).ok();
    grid.as_user(&token, "site add hers").ok();
    grid.as_user(&token, "user remove ana")
        .fails(1, "only an administrator");
    grid.feira("user remove ana")
        .fails(3, "feira site remove hers");
    grid.feira("user remove admin").fails(3, "the broker's own");
    grid.ok("site remove hers");
    grid.ok("user remove ana");

    grid.await_state(&id, "cancelled");
    grid.kill_broker();
    grid.ok("up");
    grid.as_user(&token, "jobs")
        .fails(1, "does not know this token");
    assert!(grid.ok("user list").contains("removed"));
    grid.feira("user add ana").fails(1, "exists");
    grid.ok("credits audit");
    grid.as_user(&grid.ok("user token ana"), "credits balance")
        .ok();
}

#[test]
fn removed_site_stops_its_agent_and_fails_what_only_it_could_run() {
    let grid = Grid::up("--no-site");
    let mut agent = grid.agent(
        "desk",
        &format!("--join {} --cpus 1", grid.ok("site add desk")),
        &[],
    );
    let running = grid.ok(&format!("submit -- {GATED}"));
    grid.await_state(&running, "running");
    grid.feira("site remove desk")
        .fails(3, "feira site drain desk");
    grid.ok("site drain desk");
    let waiting = grid.ok("submit -- true");
    grid.write("go", "");
    grid.ok(&format!("wait {running}"));

    grid.ok("site remove desk");
    grid.feira(&format!("wait {waiting}"))
        .fails(1, "`desk` was removed");
    assert_eq!(agent.0.wait().unwrap().code(), Some(1));
    assert_eq!((grid.ok("sites"), grid.ok("machines")), Default::default());
    grid.feira("submit --site desk -- true")
        .fails(2, "no site `desk`");
    grid.as_user(&grid.ok("user add ana"), "site add desk")
        .fails(1, "keeps the name");
    grid.ok("site add desk");
}

#[test]
fn backup_of_a_busy_broker_restores_jobs_files_credits_and_tokens() {
    let (grid, other) = (Grid::up(""), Grid::bare());
    let token = grid.ok("user add ana");
    grid.ok("credits grant ana 7");
    grid.ok("run --anywhere -- sh -c 'echo said; echo kept > result'");
    grid.ok("submit --array 1-100000 -- true");
    let backup = other.path("cwd/grid.tar");
    grid.ok(&format!("backup {}", backup.display()));
    assert_eq!(grid.job("2")["ended_at"], serde_json::Value::Null);
    grid.feira(&format!("restore {}", backup.display()))
        .fails(1, "move that away");

    let bytes = std::fs::read(&backup).unwrap();
    std::fs::write(other.path("cwd/cut.tar"), &bytes[..bytes.len() - 1536]).unwrap();
    other.feira("restore cut.tar").fails(1, "no whole backup");
    other.ok("restore grid.tar");
    other.ok("up --no-site --listen 127.0.0.1:0");
    other.ok("fetch 1");
    assert_eq!(
        (other.ok("logs 1"), other.read("result")),
        ("said".into(), "kept\n".into())
    );
    assert!(other.as_user(&token, "credits balance").ok().contains('7'));
    assert_eq!(other.json("jobs")[0]["id"], 2);
    other.ok("credits audit");
    other.ok("down");
}

fn metrics(grid: &Grid, token: &str) -> String {
    Reply::of(
        grid,
        "GET /metrics",
        &[&format!("Authorization: Bearer {token}")],
        "",
    )
    .body
}

#[test]
#[ignore = "needs promtool"]
fn metrics_count_what_has_happened_and_pass_promtool() {
    let grid = Grid::up("--cpus 3");
    grid.ok("run --time 1m --deadline 1h -- true");
    assert!(metrics(&grid, "none").contains("unauthorized"));
    let text = metrics(&grid, &grid.ok("user add prometheus"));
    for line in [
        "feira_site_cpus{site=\"local\"} 3",
        "feira_site_promises_kept_total{site=\"local\"} 1",
        "feira_jobs_open 0",
    ] {
        assert!(text.lines().any(|found| found == line), "{line} in {text}");
    }
    grid.write("metrics", &text);
    let file = std::fs::File::open(grid.path("cwd/metrics")).unwrap();
    Said::of(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(file),
    )
    .ok();
}

#[test]
fn agent_that_runs_once_leaves_its_job_running() {
    let grid = Grid::up("--no-site");
    grid.ok(&format!("agent --once --join {}", grid.ok("site add cron")));
    grid.feira("submit --time 1m --deadline 3m -- true")
        .fails(3, "Try `--deadline");
    let id = grid.ok(&format!("submit --time 1m --deadline 10m -- {GATED}"));
    grid.ok("agent --once");
    until("it runs", || grid.read("runs") == "run\n");
    grid.write("go", "");
    until("a run has collected it", || {
        grid.feira("agent --once").code == 0 && grid.job(&id)["state"] == "completed"
    });
    assert_eq!(
        (grid.ok(&format!("logs {id}")), grid.read("runs")),
        ("started\nended".into(), "run\n".into())
    );
}

#[test]
fn agent_reaches_its_broker_through_a_proxy() {
    let grid = Grid::bare();
    grid.ok("up --no-site --listen 127.0.0.1:0 --url https://broker.localhost:1");
    let broker = grid.address();
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (asked, requests)) = (proxy.local_addr().unwrap(), mpsc::channel());
    std::thread::spawn(move || {
        for client in proxy.incoming().flatten() {
            let head = BufReader::new(&client)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            asked.send(Vec::from_iter(head).swap_remove(0)).ok();
            (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
            let Ok(broker) = TcpStream::connect(&broker) else {
                return;
            };
            for (mut from, mut to) in [
                (client.try_clone().unwrap(), broker.try_clone().unwrap()),
                (broker, client),
            ] {
                std::thread::spawn(move || io::copy(&mut from, &mut to));
            }
        }
    });
    let join = format!("--join {}", grid.ok("site add far"));
    let _agent = grid.agent(
        "far",
        &join,
        &[("HTTPS_PROXY", format!("http://{address}").into())],
    );
    assert_eq!(grid.ok("run -- echo through"), "through");
    assert_eq!(
        requests.recv().unwrap(),
        "CONNECT broker.localhost:1 HTTP/1.1"
    );
}
