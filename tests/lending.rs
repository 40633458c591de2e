//! Strangers' jobs on a lent site.

use std::os::unix::net::UnixListener;

use serde_json::{Value, json};

use crate::grid::Grid;

/// Runs a stranger's job of two CPUs at a site of `admin` that asks 1800 credits for a CPU-hour.
pub fn check_a_strangers_job(grid: &Grid, site: &str) {
    let token = grid.ok("user add guest");
    let submit = |options: &str| {
        grid.as_user(
            &token,
            &format!("run --cpus 2 --time 1m --send in.txt {options} job.sh"),
        )
    };
    let (state, outside) = (
        grid.path(site).join(format!("agents/{site}/agent.json")),
        grid.path("cwd/outside"),
    );
    assert!(std::fs::read_to_string(&state).unwrap().contains("feira1."));
    grid.write("in.txt", "abc");
    let (state, outside_name) = (state.display(), outside.display());
    grid.write(
        "job.sh",
        &format!(
            "tr a-z A-Z <in.txt >out.txt; sleep 1; env; cat {state}; touch {outside_name}; true\n"
        ),
    );
    submit("").fails(125, "too few credits: the lowest price is 60");
    grid.ok("credits grant guest 100");
    submit("--budget 59").fails(125, "--budget 60");

    let said = submit("").fails(0, "agent.json: No such file");
    assert!(
        said.out.contains("FEIRA_JOB_ID") && !said.out.contains("feira1.") && !outside.exists(),
        "{said:?}"
    );
    assert_eq!(grid.read("out.txt"), "ABC");
    let job = grid.job("1");
    let millionths =
        |amount: &Value| (amount.as_str().unwrap().parse::<f64>().unwrap() * 1e6).round();
    let used = (job["used_s"].as_f64().unwrap() * 1e6).round();
    assert!(used >= 1e6 && millionths(&job["cost"]) == used, "{job}");
    assert_eq!(
        millionths(&grid.json("credits balance admin")["available"]),
        used
    );
    let balance = grid.json("credits balance guest");
    assert_eq!(
        (millionths(&balance["available"]), &balance["held"]),
        (100e6 - used, &json!("0"))
    );
    grid.ok("credits audit");
}

#[test]
#[ignore = "needs namespaces"]
fn strangers_job_gets_its_files_pays_for_its_time_and_cannot_read_the_token() {
    let grid = Grid::up("--no-site");
    let token = grid.ok("site add lab --price 1800");
    let _agent = grid.agent(
        "lab",
        &format!("--join {token} --cpus 2 --lend --work-dir ../work"),
        &[],
    );
    check_a_strangers_job(&grid, "lab");
}

#[test]
#[ignore = "needs namespaces, and perl"]
fn strangers_job_reaches_no_socket_and_signals_no_other_process() {
    let grid = Grid::up("--lend --work-dir ../work");
    let token = grid.ok("user add guest");
    grid.ok("credits grant guest 1");
    let socket = grid.path("socket");
    let _listener = UnixListener::bind(&socket).unwrap();
    std::fs::set_permissions(&socket, std::os::unix::fs::PermissionsExt::from_mode(0o777)).unwrap();
    let probe = r#"#!/usr/bin/perl
        use Socket;
        print socket(S, AF_UNIX, SOCK_STREAM, 0) && connect(S, pack_sockaddr_un($ARGV[0])) ? "open " : "shut ";
        print kill(0, $ARGV[1]) ? "open" : "shut";"#;
    grid.write("probe.pl", probe);
    let line = format!(
        "run --anywhere --time 1m probe.pl {} {}",
        socket.display(),
        std::process::id()
    );
    assert_eq!(
        (grid.ok(&line), grid.as_user(&token, &line).ok()),
        ("open open".into(), "shut shut".into())
    );
    grid.as_user(&token, "submit -- true")
        .fails(3, "takes only portable jobs");
}
