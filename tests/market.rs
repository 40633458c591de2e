//! Groups, prices and the operator's settings, on a running grid.

use serde_json::{Value, json};

use crate::grid::{GATED, Grid, Said, until};

fn parsed(said: Said) -> Value {
    serde_json::from_str(&said.ok()).unwrap()
}

#[test]
fn group_pools_credits_keeps_outsiders_out_and_survives_a_restart() {
    let grid = Grid::up("--cpus 2 --trust ana,rui,eva");
    let [ana, rui, eva] = ["ana", "rui", "eva"].map(|user| grid.ok(&format!("user add {user}")));
    grid.as_user(&ana, "group create team").ok();
    grid.as_user(&rui, "group add team rui")
        .fails(1, "only the manager");
    grid.as_user(&ana, "group add team rui --cap 1").ok();
    grid.feira("user add team").fails(1, "exists");
    for (user, token) in [("ana", &ana), ("rui", &rui)] {
        grid.ok(&format!("credits grant {user} 3"));
        grid.as_user(token, "group give team 3").ok();
    }
    let entries = grid.json("credits audit")["entries"].clone();
    for (token, line, code, words) in [
        (
            &eva,
            "submit --payer team -- true",
            3,
            "no member of `team`",
        ),
        (&eva, "credits balance team", 1, "only an administrator"),
        (
            &rui,
            "submit --payer team --time 2h -- true",
            3,
            "your cap in the group leaves 1",
        ),
        (&rui, "group give team -1", 2, "negative"),
        (&rui, "group give team 0.0000001", 2, "no finer"),
        (&rui, "group give team 99999999999999999999", 2, "largest"),
        (&rui, "group give team 1", 3, "has 0 credits"),
    ] {
        grid.as_user(token, line).fails(code, words);
    }
    assert_eq!(grid.json("credits audit")["entries"], entries);

    let id = grid
        .as_user(&ana, &format!("submit --payer team --time 5h -- {GATED}"))
        .ok();
    grid.await_state(&id, "running");
    grid.kill_broker();
    grid.ok("up");
    grid.as_user(&rui, "group leave team")
        .fails(3, "held for open jobs");
    assert_eq!(
        parsed(grid.as_user(&rui, "jobs --json"))[0]["payer"],
        "team"
    );
    grid.as_user(&rui, &format!("cancel {id}"))
        .fails(1, "only its user");
    grid.as_user(&eva, &format!("job {id}")).fails(1, "no job");
    grid.write("go", "");
    grid.ok(&format!("wait {id}"));

    let left = parsed(grid.as_user(&rui, "group leave team --json"));
    assert_eq!(
        (&left["members"][0]["spent"], &left["members"][1]["took"]),
        (&grid.job(&id)["cost"], &json!("3"))
    );
    assert!(
        grid.as_user(&ana, "credits statement team")
            .ok()
            .contains("left with 3")
    );
    assert!(
        grid.as_user(&ana, "credits statement team --csv")
            .ok()
            .ends_with(",send,team,rui,3,")
    );
    grid.as_user(&ana, "site add ours --owner team").ok();
    grid.as_user(&eva, "site add theirs --owner team")
        .fails(1, "another owner");
    grid.ok("credits audit");
}

#[test]
fn racing_submits_cannot_overspend() {
    let grid = Grid::up("--cpus 1 --trust ana");
    let ana = grid.ok("user add ana");
    grid.ok("credits grant ana 5");
    let submit = || grid.as_user(&ana, &format!("submit -- {GATED}")).code;
    let mut codes = std::thread::scope(|scope| {
        [(); 12]
            .map(|()| scope.spawn(submit))
            .map(|thread| thread.join().unwrap())
    });
    codes.sort_unstable();
    assert_eq!(codes, [0, 0, 0, 0, 0, 3, 3, 3, 3, 3, 3, 3]);
    grid.ok("credits audit");
}

#[test]
fn quote_shows_a_later_and_cheaper_window_and_bounds_refuse_by_name() {
    let grid = Grid::up("--cpus 2 --trust ana");
    let ana = grid.ok("user add ana");
    grid.ok("credits grant ana 100");
    grid.ok("site set local --pricing demand --floor 1 --ceiling 3");
    grid.ok(&format!("submit --time 1h -- {GATED}"));
    let offers =
        parsed(grid.as_user(&ana, "quote --json --time 30m --prefer cost -- true"))["offers"]
            .clone();
    assert_eq!(
        (&offers[0]["max_cost"], &offers[1]["max_cost"]),
        (&json!("0.5"), &json!("1"))
    );
    let id = grid
        .as_user(&ana, "submit --time 30m --prefer cost -- true")
        .ok();
    assert!(
        grid.job(&id)["reason"]
            .as_str()
            .unwrap()
            .contains("cheaper window")
    );

    grid.ok("site set local --max-cpu-hours 2");
    grid.as_user(&ana, "submit --time 1h -- true")
        .fails(3, "CPU-hours left");
    grid.as_user(&ana, "site set local --price 0")
        .fails(1, "only a site's owner");
    grid.feira("site set local --floor 5")
        .fails(2, "above the ceiling");
    grid.feira("site set local --lend-share 2")
        .fails(2, "from 0 to 1");
    grid.feira("site set local --lend-to nobody")
        .fails(1, "no group");
}

#[test]
fn settings_give_a_welcome_and_a_notice_when_a_promise_cannot_be_kept() {
    let grid = Grid::bare();
    grid.write("bad.toml", "welcom = 5");
    grid.feira("up --config bad.toml")
        .fails(2, "unknown field `welcom`");
    let notices = grid.path("cwd/notices").display().to_string();
    let notify = format!(
        "notify = ['sh', '-c', 'echo $FEIRA_EVENT $FEIRA_JOB_ID $FEIRA_USER >> $0', '{notices}']"
    );
    grid.write(
        "grid.toml",
        &format!("market = 'tender'\nwelcome = 2.5\n{notify}"),
    );
    grid.ok("up --listen 127.0.0.1:0 --driver local --cpus 1 --config grid.toml");
    grid.ok("user add ana");
    assert_eq!(
        (
            &grid.json("credits balance ana")["available"],
            &grid.json("status")["market"]
        ),
        (&json!("2.5"), &json!("tender"))
    );

    // The first attempt kills its runner once a second one can no longer be promised.
    let job = "sh -c 'if [ -e tried ]; then until [ -e go ]; do sleep 0.05; done; else touch tried; sleep 6; kill -9 $PPID; fi'";
    std::thread::scope(|scope| {
        let run = scope.spawn(|| grid.feira(&format!("run --time 1h --deadline 1h5s -- {job}")));
        until("the notice is given", || {
            grid.read("notices") == "at_risk 1 admin\n"
        });
        assert!(grid.ok("job 1").contains("at risk"));
        grid.write("go", "");
        run.join().unwrap().fails(0, "is at risk");
    });
}

#[test]
fn mistyped_field_of_a_site_is_refused() {
    use feira_api::wire::{NewSite, SiteChange};
    assert!(
        serde_json::from_value::<NewSite>(json!({"name": "a", "price": "2", "lend_longest_s": 60}))
            .is_ok()
    );
    assert!(serde_json::from_value::<NewSite>(json!({"name": "a", "prize": "2"})).is_err());
    assert!(serde_json::from_value::<SiteChange>(json!({"prize": "2"})).is_err());
}
