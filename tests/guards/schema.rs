//! Requests that schemathesis draws from the OpenAPI description.

use std::process::Command;

use serde_json::Value;

use super::{Caller, assert_is_sound, job_at};
use crate::grid::{Grid, Said};

#[test]
#[ignore = "needs schemathesis"]
fn no_request_that_the_description_suggests_makes_the_broker_fail() {
    let grid = Grid::up("--no-site");
    let ana = Caller::user(&grid, "ana");
    // The only site is a mock, so nothing that is submitted runs.
    let site = ana.site("lab");
    ana.post("/jobs", job_at("lab"));
    site.orders();
    grid.write("openapi.json", &ana.get("/openapi.json").to_string());
    grid.write("schemathesis.toml", "[parameters]\nwait = false\n");
    // The site goes first, since its owner's requests replace its token.
    for (caller, routes) in [
        (&site, "--include-path-regex"),
        (&ana, "--exclude-path-regex"),
    ] {
        let mut command = Command::new("schemathesis");
        command.current_dir(grid.path("cwd")).env("NO_PROXY", "*");
        command.args([
            "run",
            "openapi.json",
            "--url",
            &grid.login("url"),
            "--header",
            &caller.header(),
        ]);
        command.args([
            routes,
            "^/api/v1/agent/",
            "--checks",
            "not_a_server_error",
            "--phases",
            "fuzzing",
        ]);
        command.args([
            "--seed",
            "1",
            "--max-examples",
            "20",
            "--suppress-health-check",
            "all",
        ]);
        command.args(["--max-redirects", "0", "--warnings", "off", "--no-color"]);
        command.args(["--report", "har", "--report-har-path", "calls.har"]);
        let said = Said::of(&mut command).ok();
        assert!(said.contains(" passed"), "{said}");
        let calls: Value = serde_json::from_str(&grid.read("calls.har")).unwrap();
        let calls = calls["log"]["entries"].as_array().unwrap();
        let taken =
            |call: &Value| call["request"]["method"] == "POST" && call["response"]["status"] == 200;
        assert!(calls.iter().any(taken), "nothing was let in");
    }
    assert_is_sound(&grid);
}
