//! The largest arrays, and the largest inputs.

use crate::grid::{Grid, Said};
use crate::process::peak_memory_mb;
use crate::relay::Relay;
use crate::timing::timed;

/// Runs every task, of which one in a thousand fails.
pub fn million() {
    println!(
        "| Tasks | Ran in | The broker's peak memory | `tasks --state failed` |\n|{}",
        " --- |".repeat(4)
    );
    for tasks in [100_000, 1_000_000] {
        let grid = Grid::up("--cpus 2");
        let items =
            String::from_iter((1..=tasks).map(|task| if task % 1000 == 0 { "0\n" } else { "1\n" }));
        grid.write("items", &items);
        let ran = timed(|| {
            grid.feira("run --each items -- test {item} = 1")
                .fails(1, "failed")
        });

        let listing = timed(|| {
            assert_eq!(
                grid.ok("tasks 1 --state failed").lines().count(),
                1 + tasks / 1000
            )
        });
        println!(
            "| {tasks} | {ran:.0} s | {:.0} MB | {listing:.3} s |",
            peak_memory_mb(grid.broker_pid())
        );
    }
}

/// Sends a gigabyte of random bytes with 1,000 tasks, twice.
pub fn shared_data() {
    let grid = Grid::up("--no-site");
    let [to_the_user, to_the_site] = [(); 2].map(|()| Relay::to(&grid.address()));
    let agent = grid.agent(
        "desk",
        &format!(
            "--join {} --url {} --cpus 2",
            grid.ok("site add desk"),
            to_the_site.url
        ),
        &[],
    );
    grid.bash("head -c 1000000000 /dev/urandom >data").ok();

    println!(
        "| Run | Took | From the user | To the site | Kept at the site | Broker's peak | Agent's peak |\n|{}",
        " --- |".repeat(7)
    );
    for round in ["first", "second"] {
        let before = [to_the_user.bytes(), to_the_site.bytes()];
        let mut run = grid.command("run --array 1-1000 --data data -- test -s data");
        let took = timed(|| {
            Said::of(
                run.env("FEIRA_URL", &to_the_user.url)
                    .env("FEIRA_TOKEN", grid.login("token")),
            )
            .ok()
        });

        let [user, site] = [
            to_the_user.bytes() - before[0],
            to_the_site.bytes() - before[1],
        ]
        .map(|bytes| bytes as f64 / 1e6);
        let kept = grid
            .bash("du -s --block-size=1MB ../desk 2>/dev/null | cut -f1")
            .ok();
        let [broker, agent] = [grid.broker_pid(), agent.0.id().into()].map(peak_memory_mb);
        println!(
            "| {round} | {took:.1} s | {user:.2} MB | {site:.2} MB | {kept} MB | {broker:.0} MB | {agent:.0} MB |"
        );
    }
}
