//! The cell of `testbed/gridengine`.

use std::sync::{Mutex, MutexGuard, PoisonError};

use super::{Engine, Site, suite, testbed};
use crate::grid::{Grid, now, seconds, until};

static TURN: Mutex<()> = Mutex::new(());

/// The cell, emptied, for one test at a time.
pub fn take() -> (Engine, MutexGuard<'static, ()>) {
    let (turn, root) = (
        TURN.lock().unwrap_or_else(PoisonError::into_inner),
        testbed().join("gridengine"),
    );
    let engine = Engine {
        driver: "gridengine",
        bin: Some(root.join("bin")),
        env: vec![("SGE_ROOT", root)],
        listers: &["qstat", "qhost", "qrstat", "qconf", "qselect"],
        calls_per_poll: 3,
        changers: &["qsub", "qdel"],
        filling: "--cpus 8",
        queue: Some("qstat -u '*' | tail -n +3"),
        ..Engine::default()
    };
    engine.shell("qdel -u '*' || true; qrdel -u '*' || true");
    until("the cell is empty", || engine.jobs() == Some(0));
    (engine, turn)
}

#[test]
#[ignore = "needs the Grid Engine testbed"]
fn passes_the_suite() {
    let (engine, _turn) = take();
    suite::check(&engine);
}

#[test]
#[ignore = "needs the Grid Engine testbed"]
fn windows_end_before_plans_and_the_cells_own_words_reach_the_user() {
    let (engine, _turn) = take();
    let grid = Grid::up("--no-site");
    let _agent = Site::new(&grid, &engine).join("");
    let submit =
        |options: &str| engine.shell(&format!("qsub -terse -b y -j y -o /dev/null {options}"));
    let short = submit("-N past true");
    grid.write(
        "two.sh",
        "#$ -pe smp 2 -l h_rt=60\ntest -d \"$TMPDIR\" && echo $NSLOTS $PE $JOB_NAME $PATH\n",
    );
    let two = grid.ok("submit two.sh");
    let parked =
        grid.ok("submit --time 1m --no-retry --engine-arg 'gridengine:-i /nowhere' -- true");
    grid.feira("run --time 1m --engine-arg 'gridengine:-l odd=1' -- true")
        .fails(125, "unknown resource \"odd\"");
    grid.ok(&format!("wait {two}"));
    assert_eq!(
        grid.ok(&format!("logs {two}")),
        format!("2 smp two.sh {}", std::env::var("PATH").unwrap())
    );
    grid.await_state(&parked, "failed");
    assert!(grid.job(&parked).to_string().contains("/nowhere"));
    until("the parked job is deleted", || engine.jobs() == Some(0));

    // Six slots are busy for half an hour, and then all eight are planned for.
    submit("-pe smp 6 -l h_rt=1800 sleep 300");
    until("it runs", || engine.shell("qstat -s r").contains("sleep"));
    submit("-pe smp 8 -R y -l h_rt=600 true");
    let first_is_left = |minutes: std::ops::Range<f64>| {
        let first = &grid.json("windows")[0];
        first["cpus"] == 2
            && first["end_at"].is_string()
            && minutes.contains(&((seconds(&first["end_at"]) - now()) / 60.0))
    };
    until("the plan ends the window", || first_is_left(28.0..30.0));
    engine.shell("qrsub -a $(date -d '15 min' +%Y%m%d%H%M.%S) -d 60");
    until("the reservation ends it sooner", || {
        first_is_left(13.0..14.0)
    });
    let is_past =
        |record: &serde_json::Value| record["job"] == *short && record["state"] == "completed";
    until("the history arrives", || {
        grid.api("/history?site=gridengine")["records"]
            .as_array()
            .unwrap()
            .iter()
            .any(is_past)
    });
    engine.shell("qdel -u '*'; qrdel -u '*'");
}

#[test]
#[ignore = "needs the Grid Engine testbed"]
fn the_cell_suspends_and_warns_a_job_as_it_would_its_own() {
    let (engine, _turn) = take();
    let grid = Grid::up("--no-site");
    let _agent = Site::new(&grid, &engine).join("--no-history");
    grid.write(
        "tick.sh",
        "#$ -l h_rt=300\necho $$ > pid\nuntil [ -e go ]; do sleep 0.1; done\n",
    );
    grid.write(
        "warned.sh",
        "#$ -l s_rt=2,h_rt=120\ntrap 'echo warned; exit 0' USR1\nsleep 100 & wait\n",
    );
    grid.write("tiny.sh", "#$ -l h_rt=60,h_vmem=20M\necho small\n");
    let [ticking, warned, tiny] =
        ["tick", "warned", "tiny"].map(|name| grid.ok(&format!("submit {name}.sh")));

    until("it runs", || grid.read("pid").ends_with('\n'));
    let stat = format!("/proc/{}/stat", grid.read("pid").trim());
    let is_stopped = || std::fs::read_to_string(&stat).unwrap().contains(") T ");
    let id = super::htcondor::engine_id(&grid, &ticking);
    until("it is suspended", || {
        engine.shell(&format!("qmod -sj {id} || true"));
        is_stopped()
    });
    until("it says so", || {
        grid.ok(&format!("job {ticking}"))
            .contains("has suspended it")
    });
    engine.shell(&format!("qmod -usj {id}"));
    until("it goes on", || !is_stopped());
    grid.write("go", "");

    grid.ok(&format!("wait {ticking} {warned} {tiny}"));
    assert_eq!(
        [warned, tiny].map(|id| grid.ok(&format!("logs {id}"))),
        ["warned", "small"]
    );
}

#[test]
#[ignore = "needs the Grid Engine testbed"]
fn hosts_own_caps_bound_what_is_offered() {
    let (engine, _turn) = take();
    let caps = |values: &str| {
        engine.shell(&format!(
            "qconf -rattr exechost complex_values {values} node1"
        ))
    };
    caps("slots=2,h_vmem=4G");
    let grid = Grid::up("--no-site");
    let _agent = Site::new(&grid, &engine).join("--no-history");
    let [window, too_large] = [
        grid.feira("windows --json"),
        grid.feira("quote --mem 10G -- true"),
    ];
    caps("NONE");

    let windows: serde_json::Value = serde_json::from_str(&window.ok()).unwrap();
    assert_eq!(
        (&windows[0]["cpus"], &windows[0]["memory_mb"]),
        (&2.into(), &4096.into())
    );
    too_large.fails(3, "4 GiB");
}
