//! Users, tokens, roles and credits.

use serde_json::{Value, json};

use crate::grid::{Grid, Said};

#[test]
fn user_sees_only_their_own_and_a_renewed_token_revokes_the_old() {
    let grid = Grid::up("");
    let token = grid.ok("user add guest");
    let id = grid.ok("submit -- echo private");
    for command in ["job", "logs", "cancel", "fetch"] {
        grid.as_user(&token, &format!("{command} {id}"))
            .fails(1, "you have no job");
    }
    for command in [
        "user add other",
        "credits grant guest 1",
        "credits balance admin",
        "site token local",
    ] {
        grid.as_user(&token, command).fails(1, "administrator");
    }
    grid.as_user(&token, "submit --anywhere -- true")
        .fails(3, "does not trust you");
    let renewed = grid.ok("user token guest");
    grid.as_user(&token, "jobs")
        .fails(1, "does not know this token");
    assert_eq!(grid.as_user(&renewed, "jobs --all --json").ok(), "[]");
}

#[test]
fn credits_move_only_as_far_as_they_go() {
    let grid = Grid::up("");
    let token = grid.ok("user add guest");
    grid.ok("credits grant guest 2.5");
    grid.as_user(&token, "credits send admin 3")
        .fails(3, "has 2.5 credits available");
    grid.as_user(&token, "credits send admin -1")
        .fails(2, "cannot be negative");
    grid.as_user(&token, "credits send admin 0.5").ok();
    assert_eq!(
        grid.json("credits balance guest"),
        json!({"account": "guest", "available": "2", "held": "0"})
    );
    assert_eq!(
        grid.json("credits statement guest")
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(grid.json("credits audit")["ok"], true);
}

#[test]
fn login_over_tls_trusts_the_certificate_in_the_token_and_no_other() {
    let (grid, guest) = (Grid::up("--url https://feira.invalid"), Grid::bare());
    let address: Value =
        serde_json::from_slice(&std::fs::read(grid.path("feira/broker/address.json")).unwrap())
            .unwrap();
    let (url, token) = (
        address["local_url"].as_str().unwrap(),
        grid.ok("user add guest"),
    );
    assert!(url.starts_with("https://127.0.0.1:"));
    let mut parts: Vec<&str> = token.split('.').collect();
    parts[2] = "another";
    guest
        .as_user(&parts.join("."), &format!("login {url}"))
        .fails(1, "not the one that the token names");
    guest.as_user(&token, &format!("login {url}")).ok();
    let status = guest.json("status");
    assert_eq!(
        (&status["user"], &status["pid"]),
        (&json!("guest"), &json!(null))
    );
}

#[test]
fn agent_keeps_its_token_off_the_command_line_and_remembers_it() {
    let grid = Grid::up("--no-site");
    let token = grid.ok("site add lab");
    let agent = grid.agent("lab", &format!("--join {token} --cpus 5"), &[]);
    let line = std::fs::read_to_string(format!("/proc/{}/cmdline", agent.0.id())).unwrap();
    assert!(line.contains("--cpus") && !line.contains("feira1."));
    Said::of(grid.command("agent").env("FEIRA_HOME", grid.path("lab")))
        .fails(1, "another agent is running");
    drop(agent);
    let _agent = grid.agent("lab", "", &[]);
    assert_eq!(grid.ok("run --cpus 5 -- printenv FEIRA_SITE"), "lab");
}

#[test]
fn description_of_the_api_needs_a_token_and_lists_the_routes() {
    let (grid, other) = (Grid::up("--no-site"), Grid::up("--no-site"));
    let url = grid.json("status")["url"].as_str().unwrap().to_owned();
    let describe = |grid: &Grid| {
        feira_api::Client::new(&url, &grid.ok("user add guest"))
            .unwrap()
            .get::<Value>("/openapi.json")
    };
    assert!(describe(&grid).unwrap()["paths"]["/api/v1/jobs"]["post"].is_object());
    assert!(matches!(
        describe(&other),
        Err(feira_api::Error::Rejected { status: 401, .. })
    ));
}
