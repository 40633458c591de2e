mod engines;
mod repeats;

use std::io::Write;

use feira_core::predict::history::Fate;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

/// Each sample below tells of this job, as far as its format can.
const JOB: &str = "ana,short,fold,1700000000,1700000060,1700000660,600,4";

const SACCT: &str = "JobID|User|Partition|JobName|Submit|Start|End|NCPUS|Timelimit|State|ReqMem|NNodes|MaxRSS
7|ana|short|fold|2023-11-14T22:13:20|2023-11-14T22:14:20|2023-11-14T22:24:20|4|01:00:00|COMPLETED|500Mc|1|
7.batch|||batch|2023-11-14T22:14:20|2023-11-14T22:14:20|2023-11-14T22:24:20|4||COMPLETED|500Mc|1|102400K
";
const SACCT_JSON: &str = r#"{"meta": {}, "jobs": [{"job_id": 7, "user": "ana", "partition": "short", "name": "fold",
 "time": {"submission": 1700000000, "start": 1700000060, "end": 1700000660, "elapsed": 600,
          "limit": {"set": true, "infinite": false, "number": 60}},
 "state": {"current": ["COMPLETED"]}, "tres": {"allocated": [{"type": "cpu", "count": 4}]}}]}"#;
const PBS: &str = "11/14/2023 22:13:20;Q;7.head;queue=short
11/14/2023 22:24:20;E;7.head;user=ana account=\"a b=c\" jobname=fold queue=short ctime=1700000000 start=1700000060 \
exec_host=n1/0-3 Resource_List.walltime=01:00:00 end=1700000660 Exit_status=0
";
const GRID_ENGINE: &str = "# Version: 8.1.9
short:n1:lab:ana:fold:7:sge:0:1700000000:1700000060:1700000660:0:0:600:1.0:1.0:2048:0:0:0:0:0:0:0:0:0:0:0:0:0:0:NONE:\
dept:smp:4:0:2.0:0.1:0.1:-l h_rt=3600:0.0:NONE:1000:0:0
";
const GRID_ENGINE_JSON: &str = concat!(
    r#"{"job_number":7,"task_number":0,"start_time":1700000060000000,"end_time":1700000660000000,"#,
    r#""owner":"ana","qname":"short","project":null,"slots":4,"job_name":"fold","#,
    r#""submission_time":1700000000000000,"pe_taskid":"NONE","category":"-l h_rt=3600","failed":0,"#,
    r#""exit_status":0,"usage":{"rusage":{"ru_maxrss":2048},"eusage":{"cpu":2.0}}}"#,
);
const QACCT: &str = "=====\nqname        short\nowner        ana\njobname      fold\njobnumber    7
taskid       undefined\nqsub_time    Tue Nov 14 22:13:20 2023\nstart_time   Tue Nov 14 22:14:20 2023
end_time     Tue Nov 14 22:24:20 2023\nslots        4\nfailed       0    \nexit_status  0
ru_maxrss    2.000KB\ncpu          2.000s\ncategory     -l h_rt=3600\n";
const HTCONDOR: &str = "ClusterId = 7\nProcId = 0\nOwner = \"ana\"\nAcctGroup = \"short\"\nCmd = \"/bin/fold\"
QDate = 1700000000\nJobCurrentStartDate = 1700000060\nCompletionDate = 1700000660\nRequestCpus = 4\nJobStatus = 4
ExitCode = 0\n*** Offset = 0 ClusterId = 7\n";
const HTCONDOR_JSON: &str = r#"[{"ClusterId": 7, "Owner": "ana", "AcctGroup": "short", "Cmd": "/bin/fold",
 "QDate": 1700000000, "JobCurrentStartDate": 1700000060, "CompletionDate": 1700000660, "RequestCpus": 4,
 "JobStatus": 4, "ExitCode": 0}]"#;
const LSF: &str = "\"JOB_FINISH\" \"7.06\" 1700000660 7 1000 0 4 1700000000 0 0 1700000060 \"ana\" \"short\" \"\" \"\" \
\"\" \"head\" \"work\" \"\" \"\" \"\" \"x.7\" 0 2 \"n1\" \"n2\" 64 1.0 \"fold\" \"echo \"\"a b\"\"\" 1.0 1.0\n";
const CSV: &str = "job,user,queue,name,submit,start,end,cpus,state
7,ana,short,fold,1700000000,1700000060,1700000660,4,completed
";
const SWF: &str = "; UnixStartTime: 1700000000\n; MaxProcs: 64 (of 80)\n\
7 0 60 600 8 12.5 -1 4 3600 -1 1 3 -1 -1 2 -1 -1 -1\n";
const SAMPLES: [&str; 11] = [
    SACCT,
    SACCT_JSON,
    PBS,
    GRID_ENGINE,
    GRID_ENGINE_JSON,
    QACCT,
    HTCONDOR,
    HTCONDOR_JSON,
    LSF,
    CSV,
    SWF,
];

fn read_with(bytes: &[u8], options: &Options) -> Result<(Vec<Record>, Summary), ReadError> {
    let mut records = Vec::new();
    let summary = read(bytes, options, |record| {
        records.push(record);
        Ok(())
    })?;
    Ok((records, summary))
}

fn records(text: &str) -> Vec<Record> {
    read_with(text.as_bytes(), &Options::default()).unwrap().0
}

fn remarks(text: &str) -> Vec<String> {
    read_with(text.as_bytes(), &Options::default())
        .unwrap()
        .1
        .remarks()
}

fn refusal(text: &str) -> String {
    read_with(text.as_bytes(), &Options::default())
        .unwrap_err()
        .to_string()
}

fn as_csv(records: &[Record]) -> String {
    let mut out = Vec::new();
    let mut writer = table::Writer::new(&mut out, true);
    records
        .iter()
        .for_each(|record| writer.add(record).unwrap());
    writer.finish().unwrap();
    String::from_utf8(out).unwrap()
}

#[test]
fn every_engine_gives_the_same_job_plain_or_gzip() {
    for sample in &SAMPLES[..10] {
        let found = records(sample);
        assert!(
            found.len() == 1 && as_csv(&found).contains(JOB),
            "{sample}\n{}",
            as_csv(&found)
        );
        assert_eq!(found[0].state, Some(Fate::Completed), "{sample}");

        let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        packed
            .write_all(sample.replace('\n', "\r\n").as_bytes())
            .unwrap();
        assert_eq!(
            read_with(&packed.finish().unwrap(), &Options::default())
                .unwrap()
                .0,
            found
        );
    }
}

#[test]
fn swf_size_is_the_requested_one_and_times_count_from_the_header() {
    let (found, summary) = read_with(SWF.as_bytes(), &Options::default()).unwrap();
    assert!(as_csv(&found).contains(",7,3,2,,1700000000,1700000060,1700000660,600,4,"));
    assert_eq!(summary.cpus, Some(64));
}

#[test]
fn steps_add_their_memory_to_their_job() {
    let job = &records(SACCT)[0];
    assert_eq!((job.memory_mb, job.used_memory_mb), (Some(2000), Some(100)));
}

#[test]
fn a_separator_in_a_name_shifts_no_field() {
    let found = records(&SACCT.replace("fold", "fold|2"));
    assert_eq!((&*found[0].name, found[0].cpus), ("fold|2", Some(4)));
}

#[test]
fn a_bad_row_is_counted_with_its_line_and_cause() {
    for (sample, row, cause) in [
        (SWF, "8 0 60 600 8\n", "line 4: it has 5 of the 18 fields"),
        (
            SWF,
            "8 0 0 60 600 8 1 -1 4 3600 -1 1 3 -1 -1 2 -1 -1 -1\n",
            "line 4: it has more than 18",
        ),
        (CSV, "8,ana,short,fold,soon,,,4,failed\n", "line 3: submit"),
        (CSV, "8,ana,short,fold,a,b,1,2,3,4,failed\n", "line 3: "),
        (
            PBS,
            "11/14/2023 22:24:20;E;8.head;user=ana\n",
            "line 3: it has no end time",
        ),
    ] {
        let (found, summary) =
            read_with(format!("{sample}{row}").as_bytes(), &Options::default()).unwrap();
        assert_eq!((found.len(), summary.skipped_in_all()), (1, 1), "{row}");
        assert!(
            summary.problems[0].starts_with(cause),
            "{:?}",
            summary.problems
        );
    }
}

#[test]
fn bad_rows_are_counted_by_cause() {
    let rows =
        "8,a,q,n,soon,,,4,failed\n9,a,q,n,later,,,4,failed\n10,a,q,n,5,6,7,many,failed\n11,a\n";
    assert!(remarks(&format!("{CSV}{rows}"))[0].starts_with(
        "skipped 4 bad rows: 1 with too many or too few fields, 2 with a bad time or duration, 1 with a bad number\n  line 3: submit"
    ));
}

#[test]
fn too_many_rows_and_too_long_a_name_are_refused() {
    let options = Options {
        most_rows: 2,
        ..Options::default()
    };
    let three = format!("{CSV}8,a\n9,a,q,n,5,6,7,4,failed\n");
    assert!(
        read_with(three.as_bytes(), &options)
            .unwrap_err()
            .to_string()
            .contains("at most 2 rows; `--max-rows`")
    );
    assert_eq!(
        refusal(&CSV.replace("fold", &"x".repeat(70_000))),
        "line 2: a name is past the limit of 64 KiB"
    );
}

#[test]
fn sacct_with_no_header_needs_its_columns() {
    let (header, rows) = SACCT.split_once('\n').unwrap();
    assert!(refusal(rows).contains("--columns"));
    let columns = Some(header.split('|').map(str::to_lowercase).collect());
    assert_eq!(
        read_with(
            rows.as_bytes(),
            &Options {
                columns,
                ..Options::default()
            }
        )
        .unwrap()
        .0,
        records(SACCT)
    );
}

#[test]
fn a_time_with_no_zone_is_in_the_given_one() {
    let zone = TimeZone::fixed(jiff::tz::offset(1));
    let found = read_with(
        SACCT.as_bytes(),
        &Options {
            zone,
            ..Options::default()
        },
    )
    .unwrap()
    .0;
    assert_eq!(
        found[0].submit,
        Some(Instant::from_secs(1_700_000_000 - 3600))
    );
}

#[test]
fn a_spreadsheets_csv_reads_as_the_clean_one() {
    let saved = "\u{feff}Jobs of November;;\n;;\nState;CPUs;Job;User;Queue;Name;Submit;Start;End\n\n\
        Completed;4,0;7;ana;short;fold;14.11.2023 22:13:20;2023-11-14 22:14:20;14/11/2023 22:24:20\n;;;;;;;;\n";
    assert_eq!(records(saved), records(CSV));
    assert!(refusal("job,submit\n1,01/02/2023 10:00\n").contains("--date-order"));
}

#[test]
fn a_formula_stays_text_and_comes_back_as_it_was() {
    let mut found = records(SACCT);
    found[0].name = "=1+1".into();
    assert!(as_csv(&found).contains(",'=1+1,"));
    assert_eq!(records(&as_csv(&found)), found);
}

#[test]
fn written_swf_is_in_submit_order_and_reads_back() {
    let late = records(SACCT).remove(0);
    let early = Record {
        job: "3".into(),
        submit: Some(Instant::from_secs(1_600_000_000)),
        ..late.clone()
    };
    let mut writer = swf::Writer::new(io::Cursor::new(Vec::new()));
    [&late, &early]
        .into_iter()
        .for_each(|record| writer.add(record).unwrap());
    let mut out = Vec::new();
    writer.finish(None, &mut out).unwrap();
    let times = |record: &Record| {
        (
            record.job.clone(),
            record.submit,
            record.start,
            record.end,
            record.cpus,
        )
    };
    let back: Vec<_> = records(str::from_utf8(&out).unwrap())
        .iter()
        .map(times)
        .collect();
    assert_eq!(back, [times(&early), times(&late)]);
}

#[test]
fn an_endless_line_is_refused() {
    for start in [SWF, CSV, SACCT, "{\"jobs\": [{\"name\": \""] {
        let options = Options {
            longest_line: 1 << 20,
            ..Options::default()
        };
        let error = read(start.as_bytes().chain(io::repeat(b'x')), &options, |_| {
            Ok(())
        })
        .unwrap_err();
        assert!(error.to_string().contains("--max-line"), "{error}");
    }
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn damage_never_panics_and_every_job_is_counted(
        sample in prop::sample::select(&SAMPLES[..]),
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..6usize, "-|9{12,22}|1e300|[|:;,\" \n=é]|"), 1..4),
    ) {
        let mut bytes = sample.as_bytes().to_vec();
        for (index, length, text) in edits {
            let at = index.index(bytes.len());
            bytes.splice(at..(at + length).min(bytes.len()), text.bytes());
        }
        if let Ok((found, summary)) = read_with(&bytes, &Options::default()) {
            prop_assert_eq!(found.len() as u64, summary.jobs - summary.repeated);
            as_csv(&found);
            let mut writer = swf::Writer::new(io::Cursor::new(Vec::new()));
            found.iter().for_each(|record| writer.add(record).unwrap());
        }
    }
}
