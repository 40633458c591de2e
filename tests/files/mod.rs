//! A job's files on their way: what arrives, what is replaced, and what is no success.

mod storage;
mod transfers;

use std::fs;

use serde_json::json;

use crate::grid::{Grid, until};

#[test]
fn modes_empty_directories_and_links_survive_both_ways() {
    let grid = Grid::up("");
    let make = "mkdir -p in/empty in/sub; echo 1 >in/sub/a; echo 2 >in/tool; printf 3 >in/$'b\\xff'; : >in/none
        chmod 750 in/tool; chmod 440 in/sub/a; chmod 700 in/empty; ln -s sub/a in/near; ln -s ../tool in/sub/up; ln -s sub in/dir";
    grid.bash(make).ok();
    grid.ok("run --send in --fetch out -- cp -a in out");

    let listing = |dir| {
        grid.bash(&format!(
            "cd {dir}; find . -printf '%p %y %m %l\\n' | sort | cat -v; cat near dir/up"
        ))
        .ok()
    };
    assert_eq!(listing("out"), listing("in"));
    assert!(
        listing("out").contains("./empty d 700")
            && listing("out").contains("./sub/up l 777 ../tool")
    );
}

#[test]
fn directory_that_is_a_link_here_is_fetched_into() {
    let grid = Grid::up("");
    grid.bash("mkdir ../scratch; ln -s ../scratch results").ok();
    grid.ok("run --anywhere -- sh -c 'mkdir results; echo 1 >results/a; head -c 1M /dev/zero >results/b'");

    assert!(grid.path("cwd/results").is_symlink());
    assert_eq!(grid.read("../scratch/a"), "1\n");
    assert_eq!(grid.read("../scratch/b").len(), 1 << 20);
}

#[test]
fn results_of_one_name_fail_the_fetch_unless_each_task_has_a_directory() {
    let grid = Grid::up("--cpus 2");
    let command = "sh -c 'echo $FEIRA_TASK_ID >found; echo same >same'";
    grid.feira(&format!("run --array 1-3 --anywhere -- {command}"))
        .fails(125, "`feira fetch --per-task 1`");
    assert_eq!([grid.read("found"), grid.read("same")], ["", "same\n"]);
    grid.feira("fetch --force 1").fails(1, "--per-task");

    grid.ok("fetch --per-task 1 each");
    grid.ok("fetch 1_2 one");
    assert_eq!(
        ["each/1/found", "each/3/found", "one/found"].map(|name| grid.read(name)),
        ["1\n", "3\n", "2\n"]
    );

    let sweep = "--range 0..100000 -- sh -c 'seq {start} $(({end} - 1)) >>found'";
    grid.feira(&format!("sweep --anywhere {sweep}"))
        .fails(1, "--per-task");
    grid.ok(&format!("sweep --per-task {sweep}"));
    assert_eq!(
        grid.bash("cat [0-9]*/found | sort -u | wc -l").ok(),
        "100000"
    );
}

#[test]
fn run_replaces_what_it_sent_or_asked_for_unless_that_has_changed_here() {
    let grid = Grid::up("");
    for name in ["sent", "asked", "other"] {
        grid.write(name, "old");
    }
    grid.ok("run --send sent -- sh -c 'printf new >sent'");
    grid.ok("run --fetch asked -- sh -c 'printf new >asked'");
    grid.feira("run --anywhere -- sh -c 'printf new >other'")
        .fails(125, "in the way: other");
    assert_eq!(
        ["sent", "asked", "other"].map(|name| grid.read(name)),
        ["new", "new", "old"]
    );
    grid.ok("run --force --anywhere -- sh -c 'printf new >other'");
    assert_eq!(grid.read("other"), "new");

    let here = grid.path("cwd").display().to_string();
    let edits = format!(
        "sleep 0.1; for name in sent asked; do printf job >$name; printf mine >{here}/$name; done"
    );
    grid.feira(&format!(
        "run --send sent --fetch sent --fetch asked -- sh -c '{edits}'"
    ))
    .fails(125, "in the way: asked, sent");
    assert_eq!([grid.read("sent"), grid.read("asked")], ["mine", "mine"]);
}

#[test]
fn files_that_cannot_be_returned_fail_the_job_and_stay_at_the_site_until_it_is_cleaned() {
    let grid = Grid::up("--max-files 1M");
    let said = grid
        .feira("run --anywhere -- sh -c 'echo 1 >small; head -c 2M /dev/zero >large'")
        .fails(125, "not returned: `large`");
    assert_eq!(grid.read("small"), "1\n");
    grid.feira("wait 1").fails(1, "failed");
    grid.feira("fetch 1")
        .fails(1, "have not reached the broker");

    let left = std::path::Path::new(said.err.rsplit_once(" in ").unwrap().1.trim()).join("large");
    assert_eq!(fs::metadata(&left).unwrap().len(), 2 << 20);
    grid.ok("clean 1");
    until("the site has removed it", || !left.exists());

    grid.feira("run --anywhere --time 1s -- sh -c 'head -c 2M /dev/zero >large; sleep 60'")
        .fails(124, "not returned");
    grid.feira("fetch 2")
        .fails(1, "have not reached the broker");
    grid.feira("run --anywhere -- ln -s /etc/hostname link")
        .fails(125, "links outside");
}

#[test]
fn data_is_shared_and_never_returned_and_no_task_changes_it_for_the_next() {
    let grid = Grid::up("--cpus 1");
    grid.write("ref/genome", "ACGT");
    grid.ok("run --array 1-20 --data ref --per-task -- sh -c 'stat -L -c %i ref/genome >inode; cat ref/genome >seen'");
    assert_eq!(grid.bash("cat */inode | sort -u | wc -l").ok(), "1");
    assert_eq!(
        grid.json("fetch 1_7 one")["files"],
        json!(["7/inode", "7/seen"])
    );

    let vandal = "cat ref/genome >seen; if [ $FEIRA_TASK_ID = 12 ]; then chmod u+w ref/genome; printf XXXX >ref/genome; fi";
    grid.feira(&format!(
        "run --force --array 1-30 --data ref --per-task -- sh -c '{vandal}'"
    ))
    .fails(125, "29 completed, 1 failed");
    assert!(grid.ok("job 2_12").contains("read-only"));
    assert!((1..=30).all(|task| grid.read(&format!("{task}/seen")) == "ACGT"));
    assert_eq!(grid.ok("run --data ref -- cat ref/genome"), "ACGT");

    grid.feira("run --data ref -- cp -r ref copy")
        .fails(125, "`cp -L`");
    grid.feira("run --force --data ref/genome -- sed -i s/A/T/ ref/genome")
        .fails(125, "read-only");
    assert_eq!(grid.read("ref/genome"), "ACGT");
}

#[test]
fn each_task_reads_all_of_the_standard_input_that_was_named() {
    let grid = Grid::up("--cpus 1");
    grid.write("lines", "a\nb\nc\n");
    assert_eq!(
        grid.ok("run --stdin lines --array 1-12 -- wc -l"),
        ["3"; 12].join("\n")
    );
    assert_eq!(
        grid.bash("seq 100000 | $feira run --stdin - --anywhere -- wc -l")
            .ok(),
        "100000"
    );
    assert_eq!(grid.bash("$feira run --stdin <(seq 5) -- wc -l").ok(), "5");

    let unnamed = grid
        .bash("cat lines | $feira run -- wc -l")
        .fails(0, "add `--stdin -`");
    assert_eq!(unnamed.out, "0\n");
    assert!(!grid.feira("run -- true").err.contains("--stdin"));
    grid.feira("submit --stdin nothing -- true")
        .fails(2, "nothing");
}

#[test]
fn nothing_of_a_lost_run_is_mixed_with_what_counts() {
    let grid = Grid::up("--cpus 1");
    let mark = grid.path("cwd/mark").display().to_string();
    let script = format!(
        "if [ -e {mark} ]; then echo second; touch second; exit; fi\necho first; touch first {mark}\n\
         until [ -s {mark} ]; do sleep 0.05; done; kill -9 $PPID\n"
    );
    grid.write("job.sh", &script);

    let said = std::thread::scope(|threads| {
        let run = threads.spawn(|| grid.bash("$feira run --anywhere job.sh >printed"));
        until("the first run's line is out", || {
            grid.read("printed") == "first\n"
        });
        grid.write("mark", "go");
        run.join().unwrap()
    });
    said.fails(125, "`feira logs 1` prints only what counts");
    assert_eq!(grid.ok("logs 1"), "second");
    assert_eq!(grid.json("fetch 1 got")["files"], json!(["second"]));
}

#[test]
fn program_can_send_and_fetch_tar_archives() {
    let grid = Grid::up("");
    grid.bash("mkdir in; echo 6 >in/number; tar -cf in.tar -C in .")
        .ok();
    let client = grid.client();
    let upload: serde_json::Value = client
        .upload("/files", fs::File::open(grid.path("cwd/in.tar")).unwrap())
        .unwrap();
    let payload = json!({"program": {"command": ["sh", "-c", "expr 7 '*' $(cat number) >answer"]}, "inputs": upload["id"]});
    client
        .post::<serde_json::Value>(
            "/jobs",
            &json!({"request": {"portable": true}, "payload": payload}),
        )
        .unwrap();
    grid.ok("wait 1");

    for route in ["/jobs/1/outputs/1", "/jobs/1/archive"] {
        client
            .download(
                route,
                &mut fs::File::create(grid.path("cwd/out.tar")).unwrap(),
            )
            .unwrap();
        assert_eq!(grid.bash("tar -xOf out.tar answer").ok(), "42");
    }
}
