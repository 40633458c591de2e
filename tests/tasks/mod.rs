//! Each task of an array on its own: its directory, its record, its log, and its further tries.

mod retry;

use serde_json::{Value, json};

use crate::grid::{Grid, seconds, until};

/// One field of each of a job's tasks.
fn column(grid: &Grid, job: &str, field: &str) -> Value {
    let tasks = grid.json(&format!("tasks {job}"));
    tasks
        .as_array()
        .unwrap()
        .iter()
        .map(|task| task[field].clone())
        .collect()
}

/// Whether some attempt of a job has had several tasks.
fn was_batched(grid: &Grid, job: &str) -> bool {
    let attempts = grid.job(job)["attempts"].take();
    attempts
        .as_array()
        .unwrap()
        .iter()
        .any(|attempt| attempt["tasks"].as_u64() > Some(1))
}

#[test]
fn each_task_of_a_batch_starts_with_the_inputs_as_they_were_sent() {
    let grid = Grid::up("--cpus 2");
    grid.write("in.tpl", "param=XX\n");
    grid.ok("run -t 1 --array 1-200 --send in.tpl --fetch 'o.*' -- sh -c 'sed -i s/XX/$FEIRA_TASK_ID/ in.tpl; echo $(cat in.tpl) * >o.$FEIRA_TASK_ID'");

    assert!(was_batched(&grid, "1"));
    for task in 1..=200 {
        assert_eq!(
            grid.read(&format!("o.{task}")),
            format!("param={task} in.tpl\n")
        );
    }
    assert_eq!(grid.read("in.tpl"), "param=XX\n");
}

#[test]
fn each_task_has_its_own_record_and_log() {
    let grid = Grid::up("--cpus 2");
    grid.write("job.sh", "echo out $FEIRA_TASK_ID; printf 'err %s' $FEIRA_TASK_ID >&2\ncase $FEIRA_TASK_ID in 70) exit 3;; 90) kill -SEGV $$;; esac\n");
    grid.feira("run --array 10-400:10 job.sh")
        .fails(139, "38 completed, 2 failed");
    assert!(was_batched(&grid, "1"));

    assert_eq!(
        column(&grid, "1", "task"),
        Value::from_iter((10..=400).step_by(10))
    );
    assert_eq!(
        column(&grid, "1 --state failed", "exit_code"),
        json!([3, 139])
    );
    let task = grid.job("1_90");
    assert!(
        task["reason"].as_str().unwrap().contains("SIGSEGV"),
        "{task}"
    );
    assert!(task["site"] == "local" && seconds(&task["started_at"]) <= seconds(&task["ended_at"]));

    for index in [10, 70, 250, 400] {
        let said = grid.feira(&format!("logs 1_{index}"));
        assert_eq!(
            (said.out, said.err),
            (format!("out {index}\n"), format!("err {index}"))
        );
    }
    let labelled = grid.feira("logs --label 1");
    assert_eq!(
        (labelled.out.lines().count(), labelled.err.lines().count()),
        (40, 40)
    );
    for line in labelled.out.lines().chain(labelled.err.lines()) {
        assert_eq!(line.split(':').next(), line.rsplit(' ').next(), "{line}");
    }

    grid.ok("wait 1_10 1_400");
    grid.feira("wait 1_70")
        .fails(1, "task 1_70 failed at `local` with exit code 3");
    grid.feira("job 1_15").fails(1, "job 1 has no task 15");
    grid.feira("job 1_x").fails(2, "as 12_7");
}

#[test]
fn failures_beside_successes_on_one_machine_do_not_set_it_aside() {
    let grid = Grid::up("--cpus 1");
    grid.feira("run --array 1-9 -- sh -c 'test $FEIRA_TASK_ID = 1'")
        .fails(1, "8 failed");
    assert!(!grid.ok("quote -- true").contains("set aside"));
    assert!(!grid.ok("machines").contains("fail"));
}

#[test]
fn arrays_use_is_that_of_all_its_tasks() {
    let grid = Grid::up("--cpus 1");
    let hold =
        "import os, time; held = b'x' * (200 << 20 if os.environ['FEIRA_TASK_ID'] == '1' else 1)";
    grid.ok(&format!("run --array 1-6 -- python3 -c \"{hold}\""));

    let (job, times) = (grid.job("1"), column(&grid, "1", "cpu_s"));
    assert!(
        job["usage"]["peak_memory_mb"].as_u64() >= Some(200),
        "{job}"
    );
    assert!(grid.job("1_1")["peak_memory_mb"].as_u64() >= Some(200));
    assert!(grid.job("1_6")["peak_memory_mb"].as_u64() < Some(100));
    let sum: f64 = times
        .as_array()
        .unwrap()
        .iter()
        .map(|time| time.as_f64().unwrap())
        .sum();
    assert!(
        (job["usage"]["cpu_s"].as_f64().unwrap() - sum).abs() < 0.02,
        "{job} {times}"
    );
}

#[test]
fn task_is_cancelled_alone_whether_it_runs_or_waits_in_a_batch() {
    let grid = Grid::up("--cpus 1");
    grid.write(
        "job.sh",
        "echo $FEIRA_TASK_ID >>ran\nif [ $FEIRA_TASK_ID = 20 ]; then exec sleep 300; fi\n",
    );
    grid.ok("submit --array 1-60 job.sh");
    grid.await_state("1_20", "running");
    until("task 20 has begun", || grid.read("ran").ends_with("20\n"));
    assert_eq!(grid.job("1_21")["state"], "queued");

    grid.ok("cancel 1_21 1_60 1_20");
    grid.feira("wait 1").fails(1, "57 completed, 3 cancelled");
    assert_eq!(
        column(&grid, "1 --state cancelled", "task"),
        json!([20, 21, 60])
    );
    assert!(
        grid.read("ran").lines().eq((1..60)
            .filter(|task| *task != 21)
            .map(|task| task.to_string()))
    );
}

#[test]
fn each_line_is_one_task_and_no_shell_reads_it() {
    let grid = Grid::up("");
    let items = ["two words", "$(touch pwned); `id` '\" {item}", "-n", "é\t*"];
    grid.write(
        "saved",
        &format!("\u{feff}{}\r\n\r\n", items.join("\r\n \r\n")),
    );
    grid.ok(r#"run --each saved --anywhere -- sh -c 'printf "%s|%s" "$1" "$FEIRA_ITEM" >got' sh {item}"#);

    for (task, item) in (1..).zip(items) {
        assert_eq!(grid.read(&format!("{task}/got")), format!("{item}|{item}"));
        assert_eq!(
            grid.path(&format!("cwd/{task}"))
                .read_dir()
                .unwrap()
                .count(),
            1
        );
    }
    assert_eq!(column(&grid, "1", "item"), json!(items));

    let piped = grid
        .bash("seq 3 | $feira run --each - --array 1-3%1 -- echo {item} x{item}")
        .fails(0, "whole argument");
    assert_eq!(piped.out, "1 x{item}\n2 x{item}\n3 x{item}\n");
    grid.feira("submit --each saved --array 1-2 -- true")
        .fails(2, "`--each` has 4 items");
    grid.write("empty", "\n \n");
    grid.feira("submit --each empty -- true")
        .fails(2, "no line");
}

#[test]
fn job_comes_after_any_end_of_another() {
    let grid = Grid::up("");
    grid.ok("submit -- sh -c 'until [ -e go ]; do sleep 0.05; done; echo first >>order; exit 1'");
    grid.ok("submit --after-any 1 -- sh -c 'echo second >>order'");
    grid.ok("submit --after 1 -- true");
    grid.write("go", "");

    grid.ok("wait 2");
    grid.ok("run --after-any 1,3 -- true");
    assert_eq!(
        (grid.read("order"), grid.job("3")["state"].take()),
        ("first\nsecond\n".into(), json!("cancelled"))
    );
}

#[test]
fn job_shows_its_directory_its_output_files_and_its_arguments() {
    let grid = Grid::up("");
    grid.write("job.sh", "#SBATCH -o out-%j -e err-%j\ntrue\n");
    grid.ok("run job.sh first 'and second'");

    let (shown, dir) = (grid.ok("job 1"), grid.path("cwd").display().to_string());
    for words in [
        "job.sh first 'and second'",
        &format!("{dir}\n"),
        &format!("{dir}/out-1"),
        &format!("{dir}/err-1"),
    ] {
        assert!(shown.contains(words), "{words}: {shown}");
    }
}
