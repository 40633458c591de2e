//! What an agent tells of its cluster's past, and the hints that a plan gives.

use super::Testbed;
use crate::grid::{Grid, now, until};

#[test]
#[ignore = "needs the Slurm testbed"]
fn agent_feeds_each_job_once_and_others_names_stay_at_the_site() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let agent = bed.beta.join(&grid, "", "");
    let mine = format!("mine-{}", now() as u64);
    bed.beta.shell(&format!(
        "sbatch -W -t 5 -o /dev/null -J {mine} --wrap 'sleep 1'"
    ));
    let theirs = bed
        .beta
        .shell("sbatch -W --parsable -t 5 -o /dev/null --uid nobody -J secret --wrap true");
    let theirs = theirs.split(';').next().unwrap();

    let history = || {
        grid.api("/history?site=beta")["records"]
            .as_array()
            .unwrap()
            .clone()
    };
    let has_ended =
        |record: &serde_json::Value| record["job"] == theirs && record["state"] == "completed";
    until("the history arrives", || history().iter().any(has_ended));
    let records = history();
    assert_eq!(
        records
            .iter()
            .filter(|record| record["name"] == *mine && record["user"] == "admin")
            .count(),
        1
    );
    let text = serde_json::to_string(&records).unwrap();
    assert!(!text.contains("secret") && !text.contains("nobody"));

    // A new start sends the last minutes again.
    drop(agent);
    let _agent = grid.agent("beta", "", &[("SLURM_CONF", bed.beta.conf())]);
    bed.beta.shell(&format!(
        "sbatch -W -t 5 -o /dev/null -J {mine}-last --wrap true"
    ));
    until("the last job arrives", || {
        history()
            .iter()
            .any(|record| record["name"] == *format!("{mine}-last"))
    });
    assert_eq!(history().len(), records.len() + 1);
}

#[test]
#[ignore = "needs the Slurm testbed"]
fn quote_hints_at_the_limit_that_fits_a_gap() {
    let bed = Testbed::take();
    bed.beta.shell(
        "scontrol create reservation starttime=now+30minutes duration=180 nodes=ALL users=nobody",
    );
    let grid = Grid::up("--no-site");
    let _agent = bed.beta.join(&grid, "", "--no-history");
    let hint = |time: &str| {
        grid.json(&format!("quote --time {time} -- true"))["offers"][0]["hint"].clone()
    };
    let shorter = hint("1h");
    let advised = shorter
        .as_str()
        .unwrap()
        .split("--time ")
        .nth(1)
        .unwrap()
        .split('`')
        .next()
        .unwrap();
    assert!(["27m", "28m", "29m"].contains(&advised), "{shorter}");
    assert!(hint("20m").is_null());
}
