//! The stand-in of `testbed/pbs`, which is no PBS server.

use std::path::Path;
use std::process::Command;

use super::{Engine, Site, suite};
use crate::grid::{Grid, Said, until};

fn engine(dir: &Path) -> Engine {
    Said::of(
        Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/testbed/pbs"))
            .arg("up")
            .arg(dir),
    )
    .ok();
    Engine {
        driver: "pbs",
        bin: Some(dir.join("bin")),
        listers: &["qstat", "pbsnodes", "pbs_rstat"],
        calls_per_poll: 5,
        changers: &["qsub", "qselect", "qdel"],
        filling: "--cpus 8",
        queue: Some("qselect"),
        ..Engine::default()
    }
}

#[test]
#[ignore = "needs Python, for the stand-in"]
fn passes_the_suite() {
    let dir = tempfile::tempdir().unwrap();
    suite::check(&engine(dir.path()));
}

#[test]
#[ignore = "needs Python, for the stand-in"]
fn refusals_deletions_and_history_reach_the_user() {
    let grid = Grid::up("--no-site");
    let engine = engine(&grid.path("server"));
    let site = Site::new(&grid, &engine);
    let agent = site.join("");
    grid.feira("run --time 1m --engine-arg 'pbs:-l odd=1' -- true")
        .fails(125, "Unknown resource Resource_List.odd");
    let wide = grid.ok("submit --time 1m --engine-arg 'pbs:-l select=1:ncpus=9' -- true");
    grid.write(
        "long.sh",
        "#PBS -N long -l ncpus=2,walltime=300\necho $PBS_JOBID $PBS_JOBNAME $NCPUS; sleep 300\n",
    );
    grid.await_state(&wide, "failed");
    assert!(grid.job(&wide).to_string().contains("Can Never Run"));
    let long = grid.ok("submit long.sh");
    until("it runs", || {
        grid.ok(&format!("logs {long}")) == "2.server long 2"
    });
    engine.shell("qdel 2.server");
    grid.await_state(&long, "cancelled");

    drop(agent);
    let _agent = site.start("");
    let is_ours =
        |record: &serde_json::Value| record["job"] == "2" && record["state"] == "cancelled";
    until("the history arrives", || {
        grid.api("/history?site=pbs")["records"]
            .as_array()
            .unwrap()
            .iter()
            .any(is_ours)
    });
}
