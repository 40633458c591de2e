//! The stand-in of `testbed/pbs`, which is no PBS server.

use std::path::Path;
use std::process::Command;

use super::{Engine, Site, suite};
use crate::grid::{Grid, Said, lives, until};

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

#[test]
#[ignore = "needs Python, for the stand-in"]
fn scripts_own_lines_reach_the_server_and_no_other_site() {
    let grid = Grid::up("");
    let header = "#PBS -l select=1:ncpus=2:model=sky -l walltime=0:5:0,scratch=5gb\n#PBS -W group_list=lab -A heat";
    grid.write(
        "own.sh",
        &format!("{header}\necho $SET_BY_A_HOOK $KRB5CCNAME\n"),
    );
    grid.feira("submit own.sh").fails(
        3,
        "`-l select=1:ncpus=2:model=sky`, which passes only to PBS sites",
    );

    let engine = engine(&grid.path("server"));
    let _agent = Site::new(&grid, &engine).join("");
    assert_eq!(grid.ok("run own.sh"), "yes FILE:/tmp/krb5cc_1.server");
    let given = engine.shell("qstat -x -f -F json 1.server");
    let lines =
        "-l select=1:ncpus=2:model=sky -l walltime=0:5:0 -l scratch=5gb -W group_list=lab -A heat";
    assert!(given.contains(&format!("\"-m n {lines} -N ")), "{given}");

    assert!(
        grid.ok("quote --show --time 2m own.sh")
            .contains("-l 'walltime=00:02:10'")
    );
    grid.feira("submit --cpus 4 own.sh")
        .fails(3, "change that line of the script");
}

#[test]
#[ignore = "needs Python, for the stand-in"]
fn job_that_moves_to_a_peer_server_is_followed_and_cancelled_there() {
    cancel_at_a_peer_with_a_new_agent(&["peer"]);
}

#[test]
#[ignore = "needs Python, for the stand-in"]
fn job_that_moves_to_a_peer_server_is_found_though_its_agent_never_heard_its_id() {
    cancel_at_a_peer_with_a_new_agent(&["peer", "slow"]);
}

/// `switches` are the files that set how the stand-in behaves.
fn cancel_at_a_peer_with_a_new_agent(switches: &[&str]) {
    let grid = Grid::up("--no-site");
    let engine = engine(&grid.path("server"));
    for switch in switches {
        std::fs::write(grid.path("server").join(switch), "").unwrap();
    }
    let site = Site::new(&grid, &engine);
    let agent = site.join("--no-history");
    let id = grid.ok("submit --time 5m -- sh -c 'echo $$ >> runs; exec sleep 300'");
    until("it runs", || grid.read("runs").ends_with('\n'));
    drop(agent);

    // A new agent knows the job from the engine alone.
    let _agent = site.start("");
    grid.ok(&format!("cancel {id}"));
    grid.await_state(&id, "cancelled");
    until("its one run has ended", || !lives(&grid.read("runs")));
    assert_eq!(grid.read("runs").lines().count(), 1);
}
