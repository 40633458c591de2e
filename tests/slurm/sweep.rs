//! One search over this machine and both clusters.

use std::collections::BTreeSet;
use std::process::Command;

use super::Testbed;
use crate::grid::{Grid, Said, until};

#[test]
#[ignore = "needs the Slurm testbed"]
fn primes_are_counted_once_although_an_agent_dies_and_the_broker_restarts() {
    let testbed = Testbed::take();
    let grid = Grid::up("--cpus 4");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/primes.rs");
    Said::of(
        Command::new("rustc")
            .args(["--edition=2024", "-O", source, "-o"])
            .arg(grid.path("cwd/primes")),
    )
    .ok();
    // A slot is held to two million numbers a second, so that the faults come while it runs.
    grid.write("slowly", "sleep $(($3 / 2000))e-3\n./primes $1 $2\n");
    let (_alpha, beta) = (
        testbed.alpha.join(&grid, "", ""),
        testbed.beta.join(&grid, "", ""),
    );

    let id = grid.ok("sweep --detach --range 0..1e9 --cpus 2 slowly {start} {end} {count}");
    let leases = || grid.job(&id)["attempts"].as_array().unwrap().clone();
    until("every site has covered a part, and beta is at work", || {
        let leases = leases();
        let counted = leases.iter().filter(|lease| !lease["covered"].is_null());
        BTreeSet::from_iter(counted.map(|lease| lease["site"].as_str())).len() == 3
            && leases
                .iter()
                .any(|lease| lease["site"] == "beta" && lease["state"] == "running")
    });
    drop(beta);
    assert_eq!(grid.job(&id)["state"], "running");
    grid.kill_broker();
    grid.ok("up");

    let counts = grid.ok(&format!("sweep follow {id}"));
    assert_eq!(
        counts
            .lines()
            .map(|line| line.parse::<u64>().unwrap())
            .sum::<u64>(),
        50_847_534
    );
    let bound = |part: &serde_json::Value, name: &str| part[name].as_str()?.parse::<u64>().ok();
    let leases = leases();
    let parts = leases
        .iter()
        .filter_map(|it| bound(&it["covered"], "start").zip(bound(&it["covered"], "end")));
    let mut parts = Vec::from_iter(parts);
    parts.sort_unstable();
    assert_eq!(
        parts
            .iter()
            .try_fold(0, |at, (start, end)| (at == *start).then_some(*end)),
        Some(1_000_000_000)
    );
    assert!(
        leases
            .iter()
            .any(|lease| lease["site"] == "beta" && lease["covered"].is_null())
    );
}
