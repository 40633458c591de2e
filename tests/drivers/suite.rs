//! The scenarios. They share one grid, and run side by side where they can.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use super::{Engine, Site};
use crate::grid::{GATED, Grid, lives, until};

const SIDE_BY_SIDE: [fn(&Grid); 6] = [
    success,
    exit_code,
    signal,
    time_limit,
    odd_characters,
    cancel_while_running,
];
/// Enough that a call for each would show.
const QUEUED: usize = 12;

/// The engine must be idle, and the caller's alone.
pub fn check(engine: &Engine) {
    let grid = Grid::up("--no-site");
    let site = Site::new(&grid, engine);
    let agent = site.join("--no-history");
    std::thread::scope(|scope| {
        for scenario in SIDE_BY_SIDE {
            let grid = &grid;
            scope.spawn(move || scenario(grid));
        }
    });

    let running = grid.ok(&format!("submit --time 5m {} -- {GATED}", engine.filling));
    until("the engine is full", || {
        grid.ok(&format!("logs {running}")) == "started"
    });
    let queue = || grid.ok("submit --time 1m -- sh -c 'echo $FEIRA_JOB_ID >> queued'");
    let queued = Vec::from_iter((0..QUEUED).map(|_| queue()));
    until("the engine has them", || {
        engine.jobs().is_none_or(|jobs| jobs == QUEUED + 1)
    });
    let (spared, doomed) = queued.split_first().unwrap();
    if !engine.listers.is_empty() {
        listings_do_not_grow_with_jobs(&site);
        outage(&site, &running, spared);
    }
    cancel_while_queued(&site, doomed);

    // The agent is killed with one job running and one waiting, and the first ends while it is
    // away.
    drop(agent);
    grid.write("go", "");
    until("the running job has ended", || {
        engine.jobs().is_none_or(|jobs| jobs < 2)
    });
    let _agent = site.start("");
    grid.ok(&format!("wait {running} {spared}"));
    assert_eq!(grid.ok(&format!("logs {running}")), "started\nended");
    until("the engine is empty", || {
        engine.jobs().is_none_or(|jobs| jobs == 0)
    });
    assert_eq!(
        (grid.read("runs"), grid.read("queued")),
        ("run\n".into(), format!("{spared}\n"))
    );
}

fn success(grid: &Grid) {
    let said = grid.feira("run --time 1m --env WHO=you -- sh -c 'echo $WHO; pwd; echo aside >&2'");
    assert_eq!(
        said.fails(0, "aside").out,
        format!("you\n{}\n", grid.path("cwd").display())
    );
}

/// Grid Engine gives these two a meaning of its own.
fn exit_code(grid: &Grid) {
    let codes = [99, 100];
    let submit = |code| {
        grid.ok(&format!(
            "submit --time 1m -- sh -c 'echo run >> {code}; exit {code}'"
        ))
    };
    for (id, code) in codes.map(submit).iter().zip(codes) {
        grid.await_state(id, "failed");
        assert_eq!(grid.job(id)["exit_code"], code);
        assert_eq!(grid.read(&code.to_string()), "run\n");
    }
}

fn signal(grid: &Grid) {
    grid.feira("run --time 1m -- sh -c 'kill -KILL $$'")
        .fails(137, "");
}

fn time_limit(grid: &Grid) {
    grid.feira("run --time 2s -- sh -c 'echo $$ > limited; exec sleep 300'")
        .fails(124, "limit of 2s");
    assert!(!grid.read("limited").is_empty() && !lives(&grid.read("limited")));
}

fn odd_characters(grid: &Grid) {
    let words = [
        "$(id)",
        "$$(Name)",
        "a b",
        "",
        "it's \"x\"",
        "two\nlines",
        "é,;|#%j\\",
        "--json",
    ];
    let name = "1 $(x)/é:\"'|\n*";
    let mut command = grid.command("submit --time 1m");
    let id = crate::grid::Said::of(
        command
            .args(["--name", name, "--", "printf", "[%s]"])
            .args(words),
    )
    .ok();
    grid.ok(&format!("wait {id}"));
    assert_eq!(
        grid.ok(&format!("logs {id}")),
        format!("[{}]", words.join("]["))
    );
    assert_eq!(grid.job(&id)["name"], name);
}

fn cancel_while_running(grid: &Grid) {
    let id = grid.ok("submit --time 5m -- sh -c 'echo $$ > cancelled; exec sleep 300'");
    until("it runs", || {
        grid.read("cancelled").ends_with('\n') && grid.job(&id)["state"] == "running"
    });
    grid.ok(&format!("cancel {id}"));
    grid.await_state(&id, "cancelled");
    until("its process is gone", || !lives(&grid.read("cancelled")));
}

fn cancel_while_queued(site: &Site<'_>, ids: &[String]) {
    site.grid.ok(&format!("cancel {}", ids.join(" ")));
    ids.iter()
        .for_each(|id| site.grid.await_state(id, "cancelled"));
    until("they have left the engine", || {
        site.engine.jobs().is_none_or(|jobs| jobs == 2)
    });
}

fn listings_do_not_grow_with_jobs(site: &Site<'_>) {
    let (began, before, mut reports) = (Instant::now(), site.listings(), BTreeSet::new());
    until("three polls have passed", || {
        reports.insert(site.grid.json("sites")[0]["reported_at"].to_string());
        reports.len() > 3
    });
    // Polls are at least a second apart, and the count may begin and end in the middle of one.
    let (calls, polls) = (
        site.listings() - before,
        began.elapsed().as_secs() as usize + 2,
    );
    assert!(
        (2..=polls * site.engine.calls_per_poll).contains(&calls),
        "{calls} calls in {polls} polls"
    );
}

fn outage(site: &Site<'_>, running: &str, queued: &str) {
    let is_told = || {
        site.grid.json("sites")[0]
            .to_string()
            .contains("connection refused")
    };
    let attempts = |id| site.grid.job(id)["attempts"].as_array().unwrap().len();
    fs::write(site.dir.join("outage"), "").unwrap();
    until("the outage shows", is_told);
    let before = site.listings();
    until("another poll has failed", || site.listings() > before);
    fs::remove_file(site.dir.join("outage")).unwrap();
    until("the engine answers again", || !is_told());
    assert_eq!(site.grid.job(running)["state"], "running");
    assert_eq!((attempts(running), attempts(queued)), (1, 1));
}
