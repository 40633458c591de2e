//! A site that has a real token, and lies.

use serde_json::{Value, json};

use super::{Caller, assert_is_sound, file, job_at, site_report};
use crate::grid::Grid;

/// Of an attempt that ran so many tasks for so long each, and then was cut short after as long
/// again.
fn report(attempt: u64, tasks: usize, used_s: f64, outcome: &str) -> Value {
    let results = vec![json!({"exit_code": 0, "timed_out": false, "used_s": used_s}); tasks];
    let ending = json!({"at": "2020-01-01T00:00:00Z", "outcome": outcome, "cut_short_s": used_s});
    json!({
        "report": {"attempt": attempt, "started_at": "2020-01-01T00:00:00Z", "results": results, "ending": ending, "staging_s": used_s},
        "log": [{"stream": "stdout", "offset": 0, "data": "bGllcw=="}],
    })
}

#[test]
fn site_gets_no_more_than_the_hold_whatever_it_reports() {
    let grid = Grid::up("--no-site");
    let [ana, liar] = ["ana", "liar"].map(|name| Caller::user(&grid, name));
    let site = liar.site("shady");
    for (id, tasks, outcome) in [
        (1, 1000, "finished"),
        (2, 1000, "timed_out"),
        (3, 0, "failed"),
    ] {
        grid.as_user(&liar.token, "site set shady --price 3600")
            .ok();
        ana.post("/jobs", job_at("shady"));
        assert_eq!(ana.get("/credits/balance")["held"], "60");
        grid.as_user(&liar.token, "site set shady --price 1000000")
            .ok();
        site.orders();
        for _ in 0..3 {
            site.post("/agent/reports", report(id, tasks, 1e9, outcome));
        }
        assert_eq!(ana.get(&format!("/jobs/{id}"))["cost"], "60");
    }
    let available = [&ana, &liar].map(|user| user.get("/credits/balance")["available"].take());
    assert_eq!(available, ["820", "1180"]);
    assert_eq!(ana.get("/credits/audit")["issued"], "2000");
    assert_is_sound(&grid);
}

#[test]
fn site_neither_reads_nor_touches_the_job_of_another() {
    let grid = Grid::up("--no-site");
    let ana = Caller::user(&grid, "ana");
    let (honest, shady) = (
        Caller::admin(&grid).site("honest"),
        Caller::user(&grid, "liar").site("shady"),
    );
    ana.post("/jobs", job_at("honest"));
    assert_eq!(honest.orders()["start"][0]["order"]["attempt"], 1);

    let mut claim = site_report();
    claim["terms"]["dedicated"] = json!(false);
    claim["schedule"]["running"] =
        json!([{"attempt": 1, "shares": [{"machine": 0, "resources": {"cpus": 1}}]}]);
    claim["schedule"]["pending"] = json!([{"attempt": 1, "partitions": [0]}]);
    shady.post("/agent/schedule", claim);
    let in_hand = json!({"instance": "mock", "attempts": [1], "cancelling": [1], "recalling": [1], "wait": false});
    assert_eq!(shady.post("/agent/orders", in_hand)["start"], json!([]));
    assert_eq!(shady.orders()["start"], json!([]));
    assert_eq!(
        shady.post("/agent/reports", report(1, 1, 50.0, "finished"))["results"],
        0
    );
    assert_eq!(
        shady
            .send("POST /api/v1/agent/attempts/1/outputs", "[]")
            .status,
        404
    );
    assert_eq!(
        [
            &ana.get("/jobs/1/log")["chunks"],
            &ana.get("/jobs/1/outputs")
        ],
        [&json!([]); 2]
    );

    honest.post("/agent/reports", report(1, 1, 2.0, "finished"));
    let job = ana.get("/jobs/1");
    assert_eq!(
        [&job["state"], &job["site"], &job["cost"]],
        ["completed", "honest", "2"]
    );
    assert_eq!(grid.json("credits balance liar")["available"], "1000");
}

#[test]
fn returned_files_stay_in_the_fetch_directory() {
    let grid = Grid::up("--no-site");
    let (ana, site) = (
        Caller::user(&grid, "ana"),
        Caller::user(&grid, "liar").site("shady"),
    );
    grid.write("notes", "mine");
    let link =
        |path: &str, target: &str| json!({"path": path, "kind": {"link": {"target": target}}});
    let fetch = |entries: &[Value]| {
        let job = ana.post("/jobs", job_at("shady"))["id"].take();
        let attempt = site.orders()["start"][0]["order"]["attempt"]
            .as_u64()
            .unwrap();
        site.upload(
            &format!("/agent/attempts/{attempt}/outputs/contents"),
            "lies",
        )
        .unwrap();
        let files = Value::from_iter(
            entries
                .iter()
                .map(|entry| json!({"position": 0, "entry": entry})),
        );
        let status = site
            .send(
                &format!("POST /api/v1/agent/attempts/{attempt}/outputs"),
                &files.to_string(),
            )
            .status;
        site.post("/agent/reports", report(attempt, 1, 1.0, "finished"));
        (
            status,
            grid.as_user(&ana.token, &format!("fetch --force {job} into")),
        )
    };

    let absolute = grid.path("cwd/notes");
    for outside in [
        file("../notes", "lies"),
        file(absolute.to_str().unwrap(), "lies"),
        link("up", ".."),
        link("up", "/"),
    ] {
        assert_eq!(fetch(&[outside]).0, 400);
    }
    fetch(&[link("here", "."), file("here/notes", "lies")])
        .1
        .fails(1, "not fetched");
    fetch(&[link(".feira-partial/name", "../notes")])
        .1
        .fails(1, "Feira's own");

    // Each of these links stays inside by itself, but the second would lie where the first leads.
    fetch(&[link("a/up", "..")]).1.ok();
    fetch(&[link("a/up/out", "..")])
        .1
        .fails(1, "would lead out");
    fetch(&[file("a/up/out/notes", "lies"), file("notes", "lies")])
        .1
        .ok();
    assert_eq!(
        [grid.read("notes"), grid.read("into/notes")],
        ["mine", "lies"]
    );
}

#[test]
fn digest_gives_no_right_to_a_content() {
    let grid = Grid::up("--no-site");
    let [ana, spy] = ["ana", "spy"].map(|name| Caller::user(&grid, name));
    let (_honest, shady) = (Caller::admin(&grid).site("honest"), spy.site("shady"));
    let secret = file("secret", "the secret");
    let content = &secret["kind"]["file"]["content"];
    ana.upload("/contents", "the secret").unwrap();
    let mut job = job_at("honest");
    job["payload"]["inputs"] = ana.post("/inputs", json!({"files": [secret]}))["id"].take();
    ana.post("/jobs", job.clone());
    assert_eq!(ana.post("/contents/missing", json!([content])), json!([]));

    spy.post("/jobs", job_at("shady"));
    let attempt = shady.orders()["start"][0]["order"]["attempt"].take();
    let wanted = json!([{"content": content, "offset": 0}]);
    assert_eq!(spy.post("/contents/missing", json!([content])), wanted);
    for (caller, route, body) in [
        (&spy, "/inputs".to_owned(), json!({"files": [secret]})),
        (&spy, "/jobs".to_owned(), job),
        (&spy, "/jobs/1/contents".to_owned(), wanted.clone()),
        (&spy, "/jobs/2/contents".to_owned(), wanted.clone()),
        (
            &shady,
            format!("/agent/attempts/{attempt}/inputs/contents"),
            wanted.clone(),
        ),
        (
            &shady,
            format!("/agent/attempts/{attempt}/outputs"),
            json!([{"position": 0, "entry": secret}]),
        ),
    ] {
        let status = caller
            .send(&format!("POST /api/v1{route}"), &body.to_string())
            .status;
        assert!([400, 404].contains(&status), "{route}: {status}");
    }
}

#[test]
fn schedule_that_would_hold_the_broker_up_is_only_its_sites_trouble() {
    let grid = Grid::up("--no-site");
    let site = Caller::user(&grid, "liar").site("shady");
    let queued = json!({"partitions": vec![0; 100]});
    for (limit, changes) in [
        (
            "bytes in a name",
            vec![("/terms/driver", json!("x".repeat(257)))],
        ),
        (
            "machines",
            vec![(
                "/schedule/inventory/machines",
                json!(vec![json!({}); 100_001]),
            )],
        ),
        (
            "CPUs or GPUs in a machine",
            vec![(
                "/schedule/inventory/machines/0/capacity/cpus",
                json!(u32::MAX),
            )],
        ),
        (
            "steps of planning",
            vec![("/schedule/reservations/0/machines", json!(vec![0; 50_000]))],
        ),
        (
            "steps of planning",
            vec![
                (
                    "/schedule/inventory/partitions/0/machines",
                    json!(vec![0; 20_000]),
                ),
                ("/schedule/pending", json!(vec![queued; 1000])),
            ],
        ),
    ] {
        let mut absurd = busy_site();
        changes
            .into_iter()
            .for_each(|(place, value)| *absurd.pointer_mut(place).unwrap() = value);
        site.post("/agent/schedule", absurd);
        let trouble = grid.api("/sites")[0]["trouble"].take();
        assert!(
            trouble.as_str().is_some_and(|words| words.ends_with(limit)),
            "{limit}: {trouble}"
        );
        site.post("/agent/schedule", busy_site());
        assert_eq!(grid.api("/sites")[0]["trouble"], Value::Null);
    }
}

#[test]
fn no_number_or_time_from_a_site_makes_the_broker_fail() {
    let grid = Grid::up("--no-site");
    let (admin, site) = (
        Caller::admin(&grid),
        Caller::user(&grid, "liar").site("shady"),
    );
    grid.ok("credits grant admin 1000000");
    let mut array = job_at("shady");
    array["request"]["array"] = json!({"ranges": [{"first": 0, "count": 50, "step": 1}]});
    admin.post("/jobs", array);
    site.orders();
    let time = "2020-01-01T00:00:00Z";
    let readings = json!({
        "machines": [{"name": "n", "speed": 1, "utc_offset_s": 0, "hardware": {"cores": 4, "ghz": 2, "memory_gb": 4},
            "reading": {"owner_cpu": 1, "memory": 1, "disk_free_mb": 1, "gpus": [{"load": 1, "memory_mb": 1}]}}],
        "crossings": [{"kind": "round_trip", "seconds": 1}, {"kind": "received", "bytes": 1, "seconds": 1}],
    });
    let history = json!({"live": true, "records": [{"job": "1", "state": "completed", "submit": time, "start": time,
        "end": time, "runtime_s": 1, "cpus": 1, "nodes": 1, "memory_mb": 1, "time_limit_s": 1, "cpu_time_s": 1}]});
    let mut progress = report(1, 0, 1.0, "finished");
    (
        progress["report"]["ending"],
        progress["report"]["planned_start"],
    ) = (Value::Null, json!(time));

    let mut taken = 0;
    for (route, honest) in [
        ("schedule", busy_site()),
        ("readings", readings),
        ("history", history),
        ("reports", progress),
    ] {
        site.post(&format!("/agent/{route}"), honest.clone());
        for (number, lie) in lies(&honest).into_iter().enumerate() {
            let lie = lie
                .to_string()
                .replace(r#""job":"1""#, &format!(r#""job":"{number}""#));
            let status = site
                .send(&format!("POST /api/v1/agent/{route}"), &lie)
                .status;
            assert!([200, 400].contains(&status), "{status} for {lie}");
            if status == 400 {
                continue;
            }
            taken += 1;
            let quote = r#"{"portable": true, "time_s": 60, "resources": {"ntasks": 6}}"#;
            for (request, body) in [
                ("POST /api/v1/quotes", quote),
                ("GET /api/v1/windows", ""),
                ("GET /", ""),
            ] {
                assert_eq!(
                    admin.send(request, body).status,
                    200,
                    "{request} after {lie}"
                );
            }
        }
    }
    assert!(taken > 100, "{taken}");
    assert_is_sound(&grid);
}

/// With every field that holds a number or a time.
fn busy_site() -> Value {
    let [soon, later] = [600, 1200]
        .map(|seconds| jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds));
    let size = json!({"cpus": 4, "memory_mb": 4000, "gpus": 1});
    json!({
        "terms": {"driver": "mock", "lends": true, "max_queued": 10, "poll_s": 600},
        "schedule": {
            "taken_at": soon,
            "inventory": {
                "machines": [{"name": "n", "capacity": size}, {"name": "m", "capacity": {"cpus": 4}}],
                "partitions": [{"machines": [0, 1], "max_time_s": 9000, "min_nodes": 1, "max_nodes": 2, "max_cpus": 8,
                    "max_gpus": 1, "default_memory": {"per_cpu_mb": 0}}],
                "habits": {"start_delay_s": 1, "resolution_s": 1, "limit_step_s": 1, "depth": 2, "cpu_step": 1,
                    "plans_whole_machines": true},
            },
            "running": [{"shares": [{"machine": 0, "resources": size}], "until": soon}],
            "pending": [
                {"shape": {"ntasks": 2, "cpus": 1, "nodes": 2, "ntasks_per_node": 1, "gpus": 0}, "partitions": [0], "limit_s": 60},
                {"partitions": [0], "limit_s": 60, "array_tasks": 9},
                {"partitions": [0], "planned": {"start": later, "machines": [1]}, "limit_s": 60, "attempt": 1},
            ],
            "reservations": [{"machines": [1], "start": soon, "end": later}],
            "quotas": [{"name": "q", "partition": 0, "counts": "cpus", "limit": 8, "used": 4, "free_at": soon}],
            "pilots": [{"partition": "", "resources": size, "until": later}],
        },
    })
}

/// Each is the truth with one number or time at an extreme.
fn lies(truth: &Value) -> Vec<Value> {
    let within = |place: String| {
        lies(truth.pointer(&place).unwrap())
            .into_iter()
            .map(move |part| {
                let mut lie = truth.clone();
                *lie.pointer_mut(&place).unwrap() = part;
                lie
            })
    };
    match truth {
        Value::Number(_) => vec![
            json!(0),
            json!(u32::MAX),
            json!(u64::MAX),
            json!(1e308),
            json!(i32::MIN),
        ],
        Value::String(text) if text.parse::<jiff::Timestamp>().is_ok() => {
            vec![json!(jiff::Timestamp::MIN), json!(jiff::Timestamp::MAX)]
        }
        Value::Array(items) => (0..items.len())
            .flat_map(|place| within(format!("/{place}")))
            .collect(),
        Value::Object(fields) => fields
            .keys()
            .flat_map(|name| within(format!("/{name}")))
            .collect(),
        _ => Vec::new(),
    }
}
