//! Every page of the dashboard, with 1,000,000 ended jobs and 10,000 machines in the store.

use std::time::Instant;

use crate::crowd::{Cluster, fill_with_ended_jobs};
use crate::grid::{Grid, until};
use crate::http::Reply;
use crate::timing::percentile;

const PAGES: [&str; 15] = [
    "/",
    "/windows",
    "/windows?ask=1&cpus=8&time=2h&days=7",
    "/jobs",
    "/jobs?before=500000",
    "/jobs?name=job-7&site=local",
    "/jobs?state=failed",
    "/jobs?user=ana&state=failed",
    "/jobs/1",
    "/machines?page=150",
    "/machine?site=c7&name=n7",
    "/links",
    "/pools",
    "/credits?account=ana&past=90d",
    "/history?site=local",
];

pub fn measure() {
    let grid = Grid::bare();
    fill_with_ended_jobs(&grid, 1_000_000);
    grid.ok("up");
    let clusters = Vec::from_iter(
        (0..50).map(|place| Cluster::add(&grid, &format!("c{place}"), 200, "demand")),
    );
    let header = format!("Authorization: Bearer {}", grid.login("token"));
    println!(
        "| Page | First | Median of 21 | Slowest | Whole after | Size |\n|{}",
        " --- |".repeat(6)
    );
    for (place, path) in PAGES.into_iter().enumerate() {
        clusters
            .iter()
            .skip(place % 3)
            .step_by(3)
            .for_each(Cluster::report);
        let get = || {
            let (began, reply) = (
                Instant::now(),
                Reply::of(&grid, &format!("GET {path}"), &[&header], ""),
            );
            assert_eq!(reply.status, 200, "{}", reply.body);
            (began.elapsed().as_secs_f64() * 1e3, reply.body)
        };
        let (began, (first, _)) = (Instant::now(), get());
        until("it is whole", || !get().1.contains("being worked out"));
        let whole = began.elapsed().as_millis();
        let times = [(); 21].map(|()| get().0);
        println!(
            "| `{path}` | {first:.0} ms | {:.0} ms | {:.0} ms | {whole} ms | {} kB |",
            percentile(&times, 50),
            percentile(&times, 100),
            get().1.len() / 1000
        );
    }
}
