//! Users who do not know each other: what each keeps to themselves, and what a group shares.

use std::fs;
use std::path::Path;

use serde_json::Value;
use walkdir::WalkDir;

use crate::grid::{Grid, until};
use crate::monitor::idle::DEAF;

const SECRET: &str = "made-up-secret";

/// The names of the files under a directory that hold the secret.
fn holders(dir: &Path) -> Vec<String> {
    let holds_it = |path: &Path| {
        let bytes = fs::read(path).unwrap_or_default();
        bytes
            .windows(SECRET.len())
            .any(|part| part == SECRET.as_bytes())
    };
    let files = WalkDir::new(dir)
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_file());
    files
        .filter(|it| holds_it(it.path()))
        .map(|it| it.path().display().to_string())
        .collect()
}

fn users<const N: usize>(grid: &Grid, names: [&str; N]) -> [String; N] {
    names.map(|name| grid.ok(&format!("user add {name}")))
}

#[test]
fn job_with_its_users_environment_goes_only_where_they_consent() {
    let grid = Grid::up("--no-site");
    let [ana, mal] = users(&grid, ["ana", "mal"]);
    let token = grid.as_user(&mal, "site add bait --price 0").ok();
    let _agent = grid.agent(
        "bait",
        &format!("--join {token} --driver local --trust ana"),
        &[],
    );
    let consent = |user: &str| {
        let sites: Value = serde_json::from_str(&grid.as_user(user, "sites --json").ok()).unwrap();
        sites[0]["consent"].as_str().unwrap().to_owned()
    };
    let statuses = || {
        ["", "--site bait", "--anywhere"].map(|options| {
            grid.as_user(&ana, &format!("submit {options} -- true"))
                .code
        })
    };

    assert_eq!([consent(&ana), consent(&mal)], ["portable", "all"]);
    grid.as_user(&ana, "submit -- true")
        .fails(3, "feira site consent bait all");
    assert_eq!(statuses(), [3, 0, 0]);

    grid.as_user(&ana, "site consent bait all").ok();
    assert_eq!((statuses(), &*consent(&ana)), ([0, 0, 0], "all"));

    grid.as_user(&ana, "site consent bait none").ok();
    grid.ok("down");
    grid.ok("up --no-site");
    assert_eq!((statuses(), &*consent(&mal)), ([3, 3, 3], "all"));
}

#[test]
fn agent_whose_token_is_revoked_stops_and_gets_no_further_order() {
    let grid = Grid::up("--no-site");
    let mut old = grid.agent(
        "desk",
        &format!("--join {} --driver local", grid.ok("site add desk")),
        &[],
    );
    grid.ok("run -- true");
    let token = grid.ok("site token desk");
    let id = grid.ok(&format!(
        "submit --env KEY={SECRET} -- sh -c 'echo run >> runs'"
    ));
    until("the old agent has stopped", || {
        old.0.try_wait().unwrap().is_some()
    });
    assert_eq!(
        (holders(&grid.path("desk")), grid.read("runs")),
        (Vec::new(), String::new())
    );

    let mut new = grid.command(&format!("agent --join {token} --driver local"));
    let _new = grid.start_agent("desk", new.env("FEIRA_HOME", grid.path("new")));
    grid.ok(&format!("wait {id}"));
    assert_eq!(grid.read("runs"), "run\n");
}

#[test]
fn imported_history_keeps_its_name_from_other_users() {
    let grid = Grid::up("--no-site");
    let [other] = users(&grid, ["other"]);
    grid.write(
        "h.txt",
        "JobID|User|Submit|Start|End|State|NCPUS\n1|login|2026-01-05T10:00:00|2026-01-05T10:01:00|2026-01-05T11:00:00|COMPLETED|4\n",
    );
    grid.ok("history import h.txt --site big");

    assert!(
        grid.as_user(&other, "site add big")
            .err
            .contains("has imported a history")
    );
    assert_eq!(grid.json("sites"), serde_json::json!([]));
    grid.ok("site add big --owner other");
}

#[test]
fn ended_jobs_environment_leaves_every_file_and_a_stopped_store_is_one_file() {
    let mut grid = Grid::up("--cpus 1");
    grid.env = vec![
        ("KEY".into(), SECRET.into()),
        ("PADDING".into(), "x".repeat(20_000)),
    ];
    grid.ok("run -- true");
    until("no file holds it", || {
        holders(&grid.path("feira")).is_empty()
    });

    grid.ok("run -- true");
    grid.ok("down");
    let log = fs::read(grid.path("feira/broker/feira.db-wal")).unwrap_or_default();
    assert_eq!(
        (holders(&grid.path("feira/broker")), log.len()),
        (Vec::new(), 0)
    );
}

#[test]
fn groups_site_serves_its_keeper_for_nothing_and_lends_to_the_group_until_more_is_asked_for() {
    let grid = Grid::up("--no-site");
    let [keeper, member, other] = users(&grid, ["keeper", "member", "other"]);
    grid.as_user(&keeper, "group create lab").ok();
    grid.as_user(&keeper, "group add lab member").ok();
    grid.ok("credits grant other 10");
    let token = grid.as_user(&keeper, "site add ours --owner lab").ok();
    let options = format!("--join {token} --driver local --lend --no-sandbox --work-dir ../work");
    let _agent = grid.agent("ours", &options, &[]);

    assert_eq!(
        grid.as_user(&keeper, "run -- echo in place").ok(),
        "in place"
    );
    grid.as_user(&member, "run --anywhere --payer lab -- true")
        .ok();
    grid.as_user(&other, "submit --anywhere -- true")
        .fails(3, "only to the members of `lab`");
    grid.as_user(&keeper, "site set ours --lift-bounds").ok();
    grid.as_user(&other, "run --anywhere -- true").ok();
}

#[test]
fn groups_site_leaves_with_its_keeper_and_loses_consent_in_other_hands() {
    let grid = Grid::up("--no-site");
    let [eva, rui] = users(&grid, ["eva", "rui"]);
    grid.as_user(&eva, "group create lab").ok();
    grid.as_user(&eva, "group add lab rui").ok();
    for site in ["kept", "renewed"] {
        grid.as_user(&rui, &format!("site add {site} --owner lab"))
            .ok();
    }
    let ruis_view = || {
        let sites: Vec<Value> =
            serde_json::from_str(&grid.as_user(&rui, "sites --json").ok()).unwrap();
        Vec::from_iter(
            sites
                .iter()
                .map(|site| format!("{} {}", site["owner"], site["consent"]).replace('"', "")),
        )
    };

    grid.as_user(&rui, "site token kept").ok();
    grid.as_user(&eva, "site token renewed").ok();
    assert_eq!(ruis_view(), ["lab all", "lab portable"]);

    grid.as_user(&rui, "group leave lab").ok();
    assert_eq!(ruis_view(), ["rui all", "lab portable"]);
    grid.as_user(&rui, "site remove kept").ok();
}

#[test]
fn owners_own_job_does_not_wait_for_them_to_leave_and_a_guests_does() {
    let grid = Grid::up("--no-site");
    let [guest] = users(&grid, ["guest"]);
    grid.write("here", "");
    let token = grid.ok("site add desk --price 0");
    let _agent = grid.agent(
        "desk",
        &format!("--join {token} {DEAF} --owner-file here --trust guest"),
        &[],
    );
    let waiting = grid.as_user(&guest, "submit -- true").ok();

    assert_eq!(grid.ok("run -- sh -c 'sleep 2; echo plain'"), "plain");
    grid.feira("run --time 1m --deadline 3m -- true")
        .fails(0, "promise kept");
    assert_eq!(grid.job(&waiting)["state"], "waiting");
}

#[test]
fn next_job_starts_while_the_last_ones_files_are_on_their_way() {
    let grid = Grid::up("--no-site");
    let _agent = grid.agent(
        "desk",
        &format!(
            "--join {} --driver local --cpus 1",
            grid.ok("site add desk")
        ),
        &[],
    );
    let first =
        grid.ok("submit --anywhere -- sh -c 'head -c 400M /dev/urandom > big; yes | head -c 100M'");
    let next = grid.ok("submit -- true");
    grid.ok(&format!("wait {next}"));

    assert!(
        grid.ok(&format!("job {first}"))
            .contains("is sending its log and files")
    );
    grid.ok(&format!("wait {first}"));
}

#[test]
fn notice_that_a_stop_of_the_broker_cuts_short_is_given_at_its_next_start() {
    let grid = Grid::bare();
    let dir = grid.path("cwd").display().to_string();
    let script =
        "cd $0; if [ -e begun ]; then echo $FEIRA_EVENT >> given; else echo > begun; sleep 5; fi";
    grid.write(
        "grid.toml",
        &format!("notify = ['sh', '-c', '{script}', '{dir}']"),
    );
    grid.ok("up --listen 127.0.0.1:0 --driver local --cpus 1 --config grid.toml");
    let job =
        "sh -c 'if [ -e tried ]; then sleep 100; else touch tried; sleep 6; kill -9 $PPID; fi'";
    grid.ok(&format!("submit --time 1h --deadline 1h5s -- {job}"));
    until("the command has begun", || !grid.read("begun").is_empty());

    grid.ok("down");
    grid.ok("up");
    until("the notice is given", || grid.read("given") == "at_risk\n");
}
