//! Histories from files, in the broker, and in quotes.

use std::path::PathBuf;

use serde_json::Value;

use crate::grid::{Grid, now};

/// A file under the directory of real traces and histories, which is in `FEIRA_DATA`.
pub fn data(name: &str) -> String {
    let dir = PathBuf::from(
        std::env::var_os("FEIRA_DATA").expect("FEIRA_DATA names the data's directory"),
    );
    dir.join(name).to_str().unwrap().to_owned()
}

/// Forty jobs of the last day, each of which asked for ten hours and ran for ten minutes.
fn write_history(grid: &Grid, user: &str, name: &str) {
    let rows = (0..40).map(|job| {
        let submit = now() as i64 - 86_400 + job * 1800;
        format!(
            "{job},{user},{name},{submit},{},600,1,36000,completed\n",
            submit + 5
        )
    });
    let header = "job,user,name,submit,start,runtime_s,cpus,time_limit_s,state\n";
    grid.write("past.csv", &format!("{header}{}", rows.collect::<String>()));
}

#[test]
fn report_advises_a_limit_and_keeps_names_as_text() {
    let grid = Grid::bare();
    write_history(&grid, "ana", "<script>alert(1)</script>");
    let report = grid.ok("history report past.csv");
    assert!(
        report.contains("usually asks for 10h, but a limit of 10m"),
        "{report}"
    );
    grid.ok("history report past.csv --html past.html");
    let page = grid.read("past.html");
    assert!(
        page.contains("<svg")
            && page.contains("&lt;script&gt;alert")
            && !page.contains("<script>alert")
    );

    grid.ok("history backtest past.csv --out forecasts.csv");
    let forecasts = grid.read("forecasts.csv");
    assert!(forecasts.starts_with("job,runtime_forecast_s,wait_forecast_s,wait_bound_s\n"));
    assert!(
        forecasts.lines().last().unwrap().starts_with("39,600,"),
        "{forecasts}"
    );
}

#[test]
fn report_says_how_many_jobs_appeared_twice_and_why_rows_were_skipped() {
    let grid = Grid::bare();
    let (header, long) = ("job,submit,start,end,cpus", "2,100,100,36100,10");
    grid.write("jan.csv", &format!("{header}\n1,50,50,3650,4\n{long}\n"));
    grid.write("feb.csv", &format!("{header}\n{long}\n3,soon,,,1\n"));

    let report = grid.ok("history report jan.csv feb.csv");
    let lines = [
        "2 jobs of 0 users took 104 CPU-hours",
        "1 job appears twice, and counts once.",
        "Skipped 1 bad row: 1 with a bad time or duration.",
    ];
    assert!(lines.iter().all(|line| report.contains(line)), "{report}");
    let report = grid.json("history report jan.csv feb.csv");
    assert_eq!(
        [&report["repeated"], &report["skipped_by_cause"]["time"]],
        [1, 1]
    );
}

#[test]
fn what_cannot_be_read_or_scored_is_named() {
    let grid = Grid::bare();
    grid.write("units.csv", "job,start,Runtime (h)\n1,1700000000,2\n");
    grid.feira("history convert units.csv")
        .fails(0, "the column `Runtime (h)` is passed over");
    grid.write("ids.csv", "job,start,runtime_s\n1.23457E+11,1700000000,2\n");
    grid.feira("history convert ids.csv")
        .fails(2, "line 2: job `1.23457E+11` has been rounded");

    grid.write("bare.csv", "job,submit,runtime_s\n1,1700000000,2\n");
    grid.feira("history backtest bare.csv")
        .fails(0, "records no waits");
    assert!(grid.json("history backtest bare.csv")["bound"].is_null());
}

#[test]
fn file_past_the_limit_is_refused_before_most_of_it_is_read() {
    let grid = Grid::bare();
    let rows = (0..300_001).map(|job| format!("{job} 0 0 1 1 -1 -1 1 1 -1 1 1 1 1 1 1 -1 -1\n"));
    grid.write("many.swf", &String::from_iter(rows));
    let said = grid
        .feira("history convert many.swf --max-rows 300000")
        .fails(2, "at most 300000 rows");
    assert!(said.out.lines().count() <= 200_000);
}

#[test]
fn second_import_adds_nothing_and_quotes_learn_from_the_first() {
    let grid = Grid::up("--cpus 1");
    let quote = || grid.json("quote --time 10h --name fold -- true")["offers"][0].clone();
    assert_eq!(quote()["expected_time_s"], Value::Null);
    write_history(&grid, "admin", "fold");
    assert_eq!(
        grid.json("history import past.csv --site local")["added"],
        40
    );
    let again = grid.json("history import past.csv --site local");
    assert_eq!((&again["added"], &again["known"]), (&0.into(), &40.into()));
    assert!(
        (quote()["expected_time_s"].as_f64().unwrap() - 600.0).abs() < 60.0,
        "{}",
        quote()
    );

    grid.ok("run -- true");
    assert_eq!(grid.json("history report")["jobs"], 41);
    let token = grid.ok("user add ana");
    grid.as_user(&token, "history import past.csv --site local")
        .fails(1, "only the owner");
    assert!(!grid.as_user(&token, "history report").out.contains("fold"));
}

#[test]
#[ignore = "needs real histories in FEIRA_DATA"]
fn real_histories_give_their_known_counts() {
    let xdmod = "JobID,JobIDRaw,Cluster,Partition,QOS,Account,Group,GID,User,UID,Submit,Eligible,Start,End,Elapsed,\
        ExitCode,State,NNodes,NCPUS,ReqCPUS,ReqMem,ReqTRES,AllocTRES,Timelimit,NodeList,JobName";
    let grid = Grid::bare();
    let convert = |file: &str| {
        grid.feira(&format!(
            "history convert {}",
            data(&format!("history/{file}"))
        ))
    };
    for (file, jobs) in [
        (
            &*format!("slurm/sacct-xdmod-pozidriv.txt.gz --columns {xdmod}"),
            11_704,
        ),
        (
            &format!("slurm/sacct-array-ranges.txt --columns {xdmod}"),
            6,
        ),
        ("slurm/sacct-large-array.txt.gz", 6944),
        ("slurm/sacct-micro-cluster.txt", 500),
        ("slurm/sacct-all-invalid-utf8.txt", 2),
        ("slurm/sacct-slurm2sql.txt", 2),
        ("slurm/sacct-21.08.json", 1),
        ("slurm/sacct-23.02.json", 1),
        ("slurm/sacct-23.11.json", 1),
        ("slurm/sacct-25.05.json", 13),
        ("pbspro/accounting-steele-2010.gz", 6510),
        ("pbspro/accounting-casper-2025.txt", 5),
        ("pbspro/accounting-mixed-odd.txt", 8),
        // Three of its 11,157 end records repeat another.
        ("torque/accounting-leuven-2016-06.gz", 11_154),
        ("gridengine/accounting-wynton.txt", 1000),
        ("gridengine/accounting-univa.txt", 2),
        ("lsf/lsb.acct-6.0-infn.gz", 1150),
        // Its two records are of one job.
        ("lsf/lsb.acct-xdmod.txt", 1),
        ("htcondor/history-chtc-2025.txt", 5),
        ("htcondor/epoch-history-chtc-2025.txt", 5),
        ("../swf/CERIT-wagap-2013.swf.gz", 17_900),
        ("../swf/COARE-Saliksik-2020-cln.swf.gz", 19_760),
    ] {
        assert_eq!(convert(file).ok().lines().count() - 1, jobs, "{file}");
    }
    convert("slurm/sacct-aws.txt").fails(2, "--columns");
    convert("slurm/sacct-fixed-width.txt").fails(2, "no times");
    convert("slurm/eagle-sample.csv").fails(2, "no known format");
}

#[test]
#[ignore = "needs real traces in FEIRA_DATA"]
fn forecasts_beat_the_plain_rivals_on_a_real_trace() {
    let trace = data("swf/KTH-SP2-1996-2.1-cln.swf.gz");
    let scores = Grid::bare().json(&format!("history backtest {trace} --out forecasts.csv"));
    let score = |of: &str, field: &str| scores[of][field].as_f64().unwrap();
    assert!(
        score("forecast", "accuracy") > score("last_two", "accuracy") + 0.05,
        "{scores}"
    );
    assert!(
        score("forecast", "mean_error_s") < score("last_two", "mean_error_s"),
        "{scores}"
    );
    assert!(score("bound", "coverage") >= 0.94, "{scores}");
    assert!(
        score("bound", "pinball_loss_s") <= 0.55 * score("recent_percentile", "pinball_loss_s"),
        "{scores}"
    );
}
