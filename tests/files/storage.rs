//! The room that files take at the broker and at a site, and freeing it.

use serde_json::json;

use crate::grid::{Grid, until};

/// The megabytes under a directory of the grid's.
fn megabytes(grid: &Grid, dir: &str) -> u64 {
    grid.bash(&format!(
        "du -sm {} 2>/dev/null | cut -f1",
        grid.path(dir).display()
    ))
    .ok()
    .parse()
    .unwrap()
}

fn used_megabytes(grid: &Grid) -> u64 {
    grid.json("storage")["used_bytes"].as_u64().unwrap() >> 20
}

#[test]
fn content_is_kept_once_until_its_last_job_is_cleaned() {
    let grid = Grid::up("--cpus 4");
    grid.bash("head -c 20M /dev/urandom >a; cp a b").ok();
    grid.ok("run --array 1-12 --send a --data b -- cmp a b");
    grid.ok("run --send b -- sh -c 'head -c 10M /dev/urandom >out; head -c 5M /dev/urandom | base64 >&2'");
    assert_eq!(used_megabytes(&grid), 36);
    until("the site has only its cache", || {
        megabytes(&grid, "feira/agents") < 23
    });

    assert_eq!(
        grid.json("clean --older-than 0s --dry-run")
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(grid.json("clean --older-than 1d"), json!([]));
    grid.ok("clean 2");
    assert_eq!(used_megabytes(&grid), 20);
    grid.ok("clean 1");
    assert!(used_megabytes(&grid) == 0 && megabytes(&grid, "feira/broker") < 4);
    until("the site is clean", || megabytes(&grid, "feira/agents") < 3);

    assert_eq!(grid.job("1_12")["state"], "completed");
    grid.feira("fetch 2").fails(1, "cleaned away");
    grid.feira("logs 2").fails(1, "cleaned away");
    grid.feira("retry 2").fails(2, "name them again");
}

#[test]
fn full_quota_refuses_new_work_and_keeps_the_results_of_what_ran() {
    let grid = Grid::up("--max-stored 1M --max-open-jobs 1");
    grid.bash("head -c 2M /dev/urandom >large").ok();
    grid.feira("submit --send large -- true")
        .fails(3, "feira clean");
    grid.ok("run --fetch out -- sh -c 'head -c 2M /dev/urandom >out'");
    assert_eq!(grid.json("storage")["quota_bytes"], 1 << 20);
    grid.feira("submit -- true").fails(3, "feira clean");

    grid.ok("clean 1");
    assert_eq!(grid.ok("submit -- sleep 300"), "2");
    grid.feira("submit -- true")
        .fails(3, "the most for one user");
    grid.feira("clean 2").fails(3, "has not ended");
}

#[test]
fn operator_may_have_old_files_removed() {
    let grid = Grid::bare();
    grid.write("../feira/feira.toml", "keep_files = '2s'\n");
    grid.ok("up --listen 127.0.0.1:0 --driver local");
    grid.ok("submit --anywhere -- sh -c 'echo 1 >out'");

    until("the job is cleaned", || {
        grid.job("1")["paths"]["cleaned_at"].is_string()
    });
    assert_eq!(
        (
            grid.json("storage")["used_bytes"].take(),
            grid.job("1")["state"].take()
        ),
        (json!(0), json!("completed"))
    );
}

#[test]
fn sites_cache_keeps_to_its_size() {
    let grid = Grid::up("--cache-size 5M");
    for _ in 0..3 {
        grid.bash("head -c 4M /dev/urandom >data").ok();
        grid.ok("run --data data -- test -s data");
    }
    until("the cache has one of the three", || {
        (4..=6).contains(&megabytes(&grid, "feira/agents"))
    });
}
