//! Running tasks again: by `retry`, and by `--max-tries`.

use serde_json::json;

use super::column;
use crate::grid::Grid;

#[test]
fn only_the_failed_tasks_run_again_and_the_new_job_has_all_results() {
    let grid = Grid::up("--cpus 2");
    grid.write("items", "a\nb\nc\nd\n");
    grid.write("bad", "b\nd\n");
    grid.write("job.sh", "echo $FEIRA_ITEM $FEIRA_JOB_ID >out\nif grep -q $FEIRA_ITEM bad; then touch wreck; exit 1; fi\n");
    grid.feira("run --each items --send bad job.sh")
        .fails(1, "2 completed, 2 failed");

    grid.write("bad", "d\n");
    assert_eq!(grid.ok("retry 1 --failed --send bad --time 7m"), "2");
    grid.feira("wait 2").fails(1, "1 completed, 1 failed");
    assert_eq!(
        (column(&grid, "2", "task"), grid.job("2")["time_s"].take()),
        (json!([2, 4]), json!(420))
    );
    grid.write("bad", "");
    grid.ok(&format!("wait {}", grid.ok("retry 2 --failed --send bad")));

    grid.ok("clean 1 2");
    let fetched = grid.json("fetch 3 all");
    assert_eq!(
        fetched["files"],
        json!(["1/out", "2/out", "3/out", "4/out"])
    );
    assert_eq!(
        [1, 2, 3, 4].map(|task| grid.read(&format!("all/{task}/out"))),
        ["a 1\n", "b 2\n", "c 1\n", "d 3\n"]
    );
    grid.feira("retry 3 --failed")
        .fails(3, "all of job 3 has completed");
    grid.feira("logs 3_2").fails(1, "try 2_2");

    grid.ok(&format!("wait {}", grid.ok("retry 3")));
    assert_eq!(column(&grid, "4", "item"), json!(["a", "b", "c", "d"]));
    grid.ok(&format!("wait {}", grid.ok("retry 4 --array 2-3%1")));
    assert_eq!(column(&grid, "5", "item"), json!(["b", "c"]));
    grid.feira("retry 4 --array 1-5").fails(2, "has no item 5");
}

#[test]
fn retry_in_place_has_the_present_environment_and_brings_back_what_waited() {
    let mut grid = Grid::up("");
    grid.write("job.sh", "#SBATCH --mem=100M --cpus-per-task=1\nuntil [ -e go ]; do sleep 0.05; done; test $MENDED\n");
    grid.ok("submit job.sh");
    grid.ok("submit --after 1 -- sh -c 'echo $MENDED >second'");
    grid.ok("submit --after 2 -- cp second third");
    grid.feira("retry 1").fails(3, "has not ended");
    grid.write("go", "");
    grid.feira("wait 3").fails(1, "cancelled");

    grid.env.push(("MENDED".into(), "yes".into()));
    let said = grid
        .feira("retry --failed 1 --mem 200M")
        .fails(0, "job 3, which came after it, is submitted again as job 6");
    assert_eq!(said.out, "4\n");
    grid.ok("wait 4 5 6");
    assert_eq!(grid.read("third"), "yes\n");
    assert!(grid.ok("job 4").contains("1 CPU, 200 MiB per node"));
}

#[test]
fn one_task_is_retried_by_its_id() {
    let grid = Grid::up("");
    grid.ok("run --array 1-5 -- sh -c 'echo $FEIRA_TASK_ID'");
    grid.ok(&format!("wait {}", grid.ok("retry 1_4")));
    assert_eq!(grid.ok("logs 2"), "4");
}

#[test]
fn failed_task_runs_again_in_a_fresh_directory_and_only_its_last_try_counts() {
    let grid = Grid::up("--cpus 2");
    let count = grid.path("cwd/count").display().to_string();
    let script = format!(
        "echo >>{count}$FEIRA_TASK_ID; try=$(wc -l <{count}$FEIRA_TASK_ID)\necho try $try; touch try$try\ntest $try -ge $FEIRA_TASK_ID\n"
    );
    grid.write("job.sh", &script);
    let said = grid
        .feira("run --array 1-4 --max-tries 3 --per-task job.sh")
        .fails(1, "3 completed, 1 failed");
    assert_eq!(said.out, "try 1\ntry 2\ntry 3\ntry 3\n");
    assert_eq!(grid.feira("logs 1").out, said.out);

    assert_eq!(column(&grid, "1", "tries"), json!([1, 2, 3, 3]));
    assert_eq!(
        grid.json("fetch 1 got")["files"],
        json!(["1/try1", "2/try2", "3/try3", "4/try3"])
    );
    assert_eq!(grid.ok("logs 1_3"), "try 3");
}

#[test]
fn task_that_ran_out_of_time_or_memory_gets_more() {
    let grid = Grid::up("--cpus 2");
    grid.ok("run --time 1s --max-tries 2 --grow 20 -- sleep 2");
    let hold = "import time; held = b'x' * (150 << 20); time.sleep(4)";
    grid.ok(&format!(
        "run --mem 50M --max-tries 2 --grow 8 -- python3 -c \"{hold}\""
    ));
    assert_eq!(
        [
            grid.job("1_0")["tries"].take(),
            grid.job("2_0")["tries"].take()
        ],
        [2, 2]
    );

    grid.feira("submit --grow 2 -- true")
        .fails(2, "add `--max-tries`");
    grid.feira("submit --max-tries 2 --no-retry -- true")
        .fails(2, "forbids");
}

#[test]
fn hold_covers_every_try() {
    let grid = Grid::up("--no-site");
    let token = grid.ok("site add desk --price 60");
    let _agent = grid.agent("desk", &format!("--join {token} --cpus 1 --trust ana"), &[]);
    let ana = grid.ok("user add ana");
    grid.ok("credits grant ana 100");

    // One, two and four minutes at a credit each, and a fifth more for a firm promise.
    grid.as_user(
        &ana,
        "run --anywhere --time 1m --deadline 10m --max-tries 3 --grow 2 -- false",
    )
    .fails(1, "for at most 8.4 credits");
    assert_eq!(grid.job("1")["promise"]["kept"], true);
    grid.ok("credits audit");
}
