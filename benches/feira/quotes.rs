//! Quotes over many busy clusters, whose agents go on reporting meanwhile.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

use crate::caller::Caller;
use crate::crowd::{Cluster, POLL};
use crate::grid::Grid;
use crate::timing::{percentile, timed};

const QUOTES: usize = 1000;

pub fn measure() {
    println!(
        "| Prices | Sites | Machines | Jobs | Median | 99th percentile | Offers a quote |\n|{}",
        " --- |".repeat(7)
    );
    for (pricing, sites) in [("fixed", 5), ("fixed", 50), ("demand", 5), ("demand", 50)] {
        let grid = Grid::up("--no-site");
        let clusters = Vec::from_iter(
            (0..sites).map(|place| Cluster::add(&grid, &format!("c{place}"), 200, pricing)),
        );
        let token = grid.ok("user add ana");
        grid.ok("credits grant ana 1000000");
        let (mut caller, mut offers) = (Caller::new(&grid.address(), &token), 0);
        let is_done = AtomicBool::new(false);
        let times = std::thread::scope(|scope| {
            scope.spawn(|| {
                for cluster in clusters
                    .iter()
                    .cycle()
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                {
                    cluster.report();
                    std::thread::sleep(POLL / sites);
                }
            });
            let times = Vec::from_iter((0..QUOTES).map(|place| {
                let (request, mut answer) = (request(place).to_string(), None);
                let seconds = timed(|| answer = caller.call("POST /api/v1/quotes", &request));
                offers += serde_json::from_slice::<Value>(&answer.unwrap()).unwrap()["offers"]
                    .as_array()
                    .unwrap()
                    .len();
                std::thread::sleep(Duration::from_millis(5));
                seconds * 1e3
            }));
            is_done.store(true, Ordering::Relaxed);
            times
        });
        let [median, slow] = [50, 99].map(|rank| percentile(&times, rank));
        println!(
            "| {pricing} | {sites} | {} | {} | {median:.1} ms | {slow:.1} ms | {} |",
            sites * 200,
            sites * 2000,
            offers / QUOTES
        );
    }
}

/// From one CPU to eight machines, and from minutes to a day. Every other one has a deadline.
fn request(place: usize) -> Value {
    let (ntasks, cpus) = [(1, 1), (1, 4), (1, 16), (1, 32), (16, 1), (64, 1), (256, 1)][place % 7];
    let time_s = [600, 3600, 4 * 3600, 12 * 3600, 86_400][place % 5];
    let deadline = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(24 * 7);
    let deadline = place.is_multiple_of(2).then(|| deadline.to_string());
    json!({"resources": {"ntasks": ntasks, "cpus": cpus}, "time_s": time_s, "deadline": deadline, "portable": true})
}
