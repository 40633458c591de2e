//! Input past each stated limit is refused in far less memory than it would fill.

use std::io::Write;

use serde_json::json;

use super::{Caller, answer, assert_is_sound, job_at, limited, limited_broker};
use crate::grid::{Grid, Said};

#[test]
fn command_line_refuses_each_excess_in_128_mib() {
    let grid = Grid::up("--no-site");
    // It takes no room on the disk.
    std::fs::File::create(grid.path("cwd/huge"))
        .unwrap()
        .set_len(11 << 30)
        .unwrap();
    let mut lines = std::fs::File::create(grid.path("cwd/line.csv")).unwrap();
    write!(
        lines,
        "job,submit,start,end,name,cores,time,cpu\n{}",
        "7".repeat(1 << 20)
    )
    .unwrap();
    lines.set_len(11 << 30).unwrap();
    grid.write("graph.stg", "4000000000\n");
    let long = "x".repeat(257);
    for (line, words) in [
        ("submit huge", "4 MiB"),
        ("submit --send huge -- true", "past the limit"),
        ("submit --data huge -- true", "past the limit"),
        ("submit --stdin huge -- true", "past the limit"),
        ("submit --each huge -- true", "32 MiB"),
        (
            "submit --array 0-4000000000 -- true",
            "at most 1000000 tasks",
        ),
        (&format!("submit --name {long} -- true"), "256 bytes"),
        (&format!("submit --needs {long} -- true"), "256 bytes"),
        ("submit --time 3661d -- true", "3660d"),
        ("submit --time 1h --deadline 3661d -- true", "3660d"),
        ("sweep --range 0..2^4000000000 -- echo {start}", "128 bits"),
        ("history report line.csv", "4 MiB"),
        ("pools --from line.csv", "4 MiB"),
        ("signature --from line.csv", "4 MiB"),
        ("lab dag graph.stg", "at most 1000000 tasks"),
        ("lab dag gauss:1000001", "at most 1000000 tasks"),
    ] {
        let said = Said::of(&mut limited(&grid, "--data=134217728", line));
        assert!(
            [1, 2].contains(&said.code) && said.err.contains(words),
            "{line:.40}: {said:?}"
        );
    }
}

#[test]
fn broker_refuses_each_excess_in_512_mib() {
    let grid = limited_broker("--data=536870912", "--max-files 1M --max-log 1K");
    let (ana, site) = (Caller::user(&grid, "ana"), Caller::admin(&grid).site("lab"));
    let long = "x".repeat(257);
    for (part, field, value, words) in [
        (
            "payload",
            "program",
            json!({"script": {"name": "s", "text": "#".repeat((4 << 20) + 1)}}),
            "4 MiB",
        ),
        ("payload", "env", json!({"A": "a".repeat(4 << 20)}), "4 MiB"),
        (
            "request",
            "array",
            json!({"ranges": [{"first": 0, "count": u32::MAX, "step": 1}]}),
            "1000000 tasks",
        ),
        ("request", "name", json!(long), "256 bytes"),
        ("request", "needs", json!([long]), "256 bytes"),
        ("request", "after", json!(vec![1; 10_001]), "at most 10000"),
        ("request", "time_s", json!(3661 * 86_400), "3660d"),
        (
            "request",
            "deadline",
            json!("9000-01-01T00:00:00Z"),
            "3660d",
        ),
        (
            "request",
            "sweep",
            json!({"range": {"start": "0", "end": "9".repeat(40)}}),
            "128 bits",
        ),
    ] {
        let mut job = job_at("lab");
        job[part][field] = value;
        let reply = ana.send("POST /api/v1/jobs", &job.to_string());
        assert!(
            [400, 413].contains(&reply.status) && reply.body.contains(words),
            "{field}: {:.300}",
            reply.body
        );
    }
    let mut job = job_at("lab");
    job["key"] = json!(long);
    assert_eq!(ana.send("POST /api/v1/jobs", &job.to_string()).status, 413);

    ana.post("/jobs", job_at("lab"));
    site.orders();
    let log = json!([{"stream": "stdout", "offset": 0, "data": "AAAA".repeat(1000)}]);
    let received = site.post(
        "/agent/reports",
        json!({"report": {"attempt": 1}, "log": log}),
    );
    assert_eq!(
        (&received["stdout_bytes"], &received["log_full"]),
        (&json!(1024), &json!(true))
    );

    // Its 12 MB would become 700 MB.
    let dense = format!(
        r#"{{"terms": {{}}, "schedule": {{"pending": [{}{{}}]}}}}"#,
        "{},".repeat(4_000_000)
    );
    assert_eq!(site.send("POST /api/v1/agent/schedule", &dense).status, 413);

    let mut head = tar::Header::new_gnu();
    head.set_path("huge").unwrap();
    head.set_mode(0o644);
    head.set_size(1 << 32);
    head.set_cksum();
    let mut upload = ana.begin("POST /api/v1/files", 1 << 40);
    upload.write_all(head.as_bytes()).unwrap();
    assert!(answer(&upload).starts_with("HTTP/1.1 413"));

    let endless = [
        (&ana, "/api/v1/groups"),
        (&ana, "/api/v1/jobs"),
        (&ana, "/windows"),
        (&site, "/api/v1/agent/attempts/1/outputs"),
        (&site, "/api/v1/agent/probe"),
    ];
    // Together these would pass the cap, if the broker read them side by side.
    let schedules = [(&site, "/api/v1/agent/schedule"); 10];
    std::thread::scope(|threads| {
        for (caller, path) in endless.into_iter().chain(schedules) {
            threads.spawn(move || {
                let mut connection = caller.begin(&format!("POST {path}"), 1 << 40);
                let spaces = vec![b' '; 1 << 20];
                assert!(
                    (0..200).any(|_| connection.write_all(&spaces).is_err()),
                    "{path} took it all"
                );
                let answer = answer(&connection);
                assert!(answer.starts_with("HTTP/1.1 413"), "{path}: {answer}");
            });
        }
    });
    assert_is_sound(&grid);
}
