//! Requests that schemathesis draws from the OpenAPI description.

use std::process::Command;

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
    for (caller, routes) in [(&ana, "--exclude-path-regex"), (&site, "--include-path-regex")] {
        let mut command = Command::new("schemathesis");
        command.current_dir(grid.path("cwd")).env("NO_PROXY", "*");
        command.args(["run", "openapi.json", "--url", &grid.login("url"), "--header", &caller.header()]);
        command.args([routes, "^/api/v1/agent/", "--checks", "not_a_server_error", "--phases", "fuzzing"]);
        command.args(["--seed", "1", "--max-examples", "20", "--suppress-health-check", "all"]);
        command.args(["--max-redirects", "0", "--warnings", "off", "--no-color"]);
        let said = Said::of(&mut command).ok();
        assert!(said.contains(" passed"), "{said}");
    }
    assert!(["/groups", "/rooms"].iter().any(|path| ana.get(path)[0].is_object()), "nothing was let in");
    assert_is_sound(&grid);
}
