//! `feira pools` and `feira lab pools`.

use serde_json::Value;

use crate::grid::{Grid, until};
use crate::history::data;

fn totals(pools: &Value) -> Vec<f64> {
    pools
        .as_array()
        .unwrap()
        .iter()
        .map(|pool| pool["power"].as_f64().unwrap())
        .collect()
}

/// Whether `signature` evicts less than both rivals, and gives the weakest more work than `fastest`
/// does.
fn check_placement(result: &Value) {
    let figure = |name: &str| [0, 1, 2].map(|place| result["rows"][place][name].as_f64().unwrap());
    let ([ours, fastest, random], work) = (figure("evictions"), figure("weakest_quarter_work"));
    assert!(
        ours < fastest && ours < random && work[0] > work[1],
        "{result:#}"
    );
}

#[test]
fn an_inventory_is_divided_by_the_weights() {
    let grid = Grid::bare();
    grid.write(
        "room.csv",
        "name,cores,memory_gb\n<b>,6,4\nb,3,4\nc,2,4\nd,1,4\n",
    );
    let pools = grid.json("pools --from room.csv --count 2 --weights cpu=3 --html pools.html");
    assert_eq!(totals(&pools), [6.0, 6.0]);
    assert_eq!(
        pools[0]["machines"],
        serde_json::json!([{"name": "<b>", "power": 6.0}])
    );
    assert!(grid.read("pools.html").contains("&lt;b&gt;"));
    assert!(
        grid.ok("pools --from room.csv --method hierarchical")
            .contains("4 machines in 2 pools")
    );

    grid.feira("pools --from room.csv --count 5")
        .fails(2, "more pools (5) than machines (4)");
    grid.feira("pools --from room.csv --weights gpu=1")
        .fails(2, "no machine is known to have");
    grid.write("twice.csv", "name,cores\na,1\na,2\n");
    grid.feira("pools --from twice.csv")
        .fails(2, "twice.csv: line 3: the name `a`");
    grid.write("less.csv", "name,cores\na,1\nb,-2\n");
    grid.feira("pools --from less.csv")
        .fails(2, "`b`: cores `-2` is negative");
}

#[test]
fn the_broker_divides_the_machines_that_it_watches() {
    let grid = Grid::up("");
    until("the machine has been read", || {
        grid.feira("pools --count 1").code == 0
    });
    let pools = grid.json("pools --count 1 --method hierarchical --weights cpu=2,memory=0.5");
    assert_eq!(totals(&pools), [2.5]);
    // A dedicated machine is in none of the standing pools.
    assert_eq!(grid.json("pools"), serde_json::json!([]));
    grid.feira("pools --count 2")
        .fails(2, "more pools (2) than machines (1)");
    grid.feira("pools --method hierarchical")
        .fails(2, "add `--count`");
}

#[test]
#[ignore = "needs real inventories in FEIRA_DATA"]
fn real_machines_make_pools_within_a_thousandth() {
    for count in [4, 8, 16] {
        let pools = Grid::bare().json(&format!(
            "pools --from {} --count {count}",
            data("hosts/grid5000-2026.csv")
        ));
        assert!(
            feira_core::sites::pools::spread(&totals(&pools)) <= 0.001,
            "{count}"
        );
    }
}

#[test]
fn signatures_keep_jobs_from_owners_with_habits() {
    let grid = Grid::bare();
    let hosts =
        (1..=8).map(|size| format!("pc{size},{},{}\n", size * 2, 2.0 + f64::from(size) / 8.0));
    grid.write(
        "room.csv",
        &format!("name,cores,ghz\n{}", String::from_iter(hosts)),
    );
    // Each owner works eight hours a day, from an hour of their own, and one machine is off for a
    // while.
    let known = (0..8).flat_map(|host| (0..17 * 24).map(move |hour| (host, hour)));
    let loads = known
        .filter(|(host, hour)| *host != 3 || !(350..365).contains(hour))
        .map(|(host, hour)| {
            format!(
                "{},h{host},{}\n",
                1_800_000_000 + hour * 3600,
                if (hour + host * 3) % 24 < 8 {
                    0.6
                } else {
                    0.01
                }
            )
        });
    grid.write(
        "load.csv",
        &format!("time,host,cpu\n{}", String::from_iter(loads)),
    );

    let line = "lab pools --hosts room.csv --load load.csv --days 2 --demand 0.2";
    let result = grid.json(&format!("{line} --html lab.html"));
    check_placement(&result);
    assert_eq!(result["rows"][0]["unfinished"], 0);
    assert_eq!(result, grid.json(line));
    assert_ne!(
        result["rows"],
        grid.json(&format!("{line} --seed 1"))["rows"]
    );
    assert!(grid.read("lab.html").contains("How earnings spread"));

    grid.feira("lab pools").fails(2, "name two files");
    grid.feira("lab pools --hosts room.csv --load load.csv --days 12")
        .fails(2, "too short");
}

#[test]
#[ignore = "needs real inventories and loads in FEIRA_DATA"]
fn signatures_evict_least_on_a_real_trace() {
    let (hosts, load) = (
        data("hosts/grid5000-2011.csv"),
        data("load/azure-2017-hourly.csv.gz"),
    );
    check_placement(&Grid::bare().json(&format!("lab pools --hosts {hosts} --load {load}")));
}
