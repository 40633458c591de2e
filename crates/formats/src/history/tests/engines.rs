//! What is particular to each engine's records.

use feira_core::Span;

use super::*;

fn sacct(columns: &str, row: &str) -> Record {
    records(&format!("JobID|{columns}\n7|{row}\n")).remove(0)
}

fn pbs(kind: &str, values: &str) -> String {
    format!("11/14/2023 22:24:20;{kind};7.head;user=ana ctime=1700000000 {values}\n")
}

#[test]
fn grid_engines_three_forms_tell_the_same() {
    assert_eq!(records(GRID_ENGINE)[0].used_memory_mb, Some(2));
    assert_eq!(records(GRID_ENGINE_JSON), records(GRID_ENGINE));
    assert_eq!(records(QACCT), records(GRID_ENGINE));

    for date in ["11/14/2023", "2023-11-14"] {
        let other = QACCT
            .replace("Tue Nov 14", date)
            .replace(" 2023\n", ".250\n");
        assert_eq!(records(&other), records(GRID_ENGINE), "{other}");
    }
    let part = GRID_ENGINE_JSON.replace("NONE", "1.n2");
    assert_eq!(records(&format!("{GRID_ENGINE_JSON}\n{part}\n")).len(), 1);
}

#[test]
fn colons_in_grid_engines_texts_shift_no_field() {
    let clean = records(GRID_ENGINE).remove(0);
    for (name, account, request) in [
        ("a:b:0042:c", "sge", "h_rt=3600"),
        ("fold", "lab:grant7", "h_rt=3600"),
        ("1:2", "a:b", "h_rt=1:00:00"),
        ("fold", "sge", "h_rt=1:00:00,licence=a:b -q x"),
    ] {
        let line = GRID_ENGINE
            .replace("fold:7:sge", &format!("{name}:7:{account}"))
            .replace("h_rt=3600", request);
        assert_eq!(
            records(&line),
            [Record {
                name: name.into(),
                ..clean.clone()
            }],
            "{line}"
        );
    }
}

#[test]
fn times_in_the_hour_that_came_twice_are_put_in_order() {
    let options = Options {
        zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(),
        ..Options::default()
    };
    for (clocks, elapsed, minutes, is_in_doubt) in [
        (["02:40", "02:45", "02:15"], "", [5, 30], false),
        (["02:50", "02:10", "04:10"], "", [20, 120], false),
        (["01:50", "02:10", "02:50"], "01:40:00", [20, 100], false),
        (["01:50", "02:10", "02:50"], "", [20, 40], true),
    ] {
        let times = clocks.map(|clock| format!("2025-10-26T{clock}:00"));
        for text in [
            format!(
                "JobID|Submit|Start|End|Elapsed\n7|{}|{elapsed}\n",
                times.join("|")
            ),
            format!(
                "job,submit,start,end,runtime_s\n7,{},{elapsed}\n",
                times.join(",")
            ),
        ] {
            let (found, summary) = read_with(text.as_bytes(), &options).unwrap();
            let lasted = found[0].end.unwrap() - found[0].start.unwrap();
            assert_eq!(
                [found[0].wait().unwrap(), lasted],
                minutes.map(|count| Span::MINUTE * count),
                "{text}"
            );
            assert_eq!(
                summary.notes.contains_key(&Note::InTheRepeatedHour),
                is_in_doubt,
                "{text}"
            );
        }
    }
}

#[test]
fn slurms_gpus_count_once_however_they_are_typed() {
    for (tres, count) in [
        ("gres/gpu:a100=2,gres/gpu:v100=1", 3),
        ("gres/gpu=3,gres/gpu:a100=2,gres/gpu:v100=1", 3),
        ("gres/gpu=3,gres/gpu:a100=2", 3),
        ("gres/gpumem=80G,gres/gpuutil=90", 0),
    ] {
        assert_eq!(
            sacct("AllocTRES", &format!("cpu=8,{tres}")).gpus,
            Some(count),
            "{tres}"
        );
    }
    assert_eq!(
        sacct("NNodes|AllocGRES|ReqGRES", "2|gpu:8|gpu:4").gpus,
        Some(8)
    );
    assert_eq!(sacct("NNodes|ReqGRES", "2|gpu:4").gpus, Some(8));

    let typed = r#"{"type": "gres", "name": "gpu:a100", "count": 2}, {"type": "gres", "name": "gpu:v100", "count": 1}, {"type": "cpu""#;
    assert_eq!(
        records(&SACCT_JSON.replace(r#"{"type": "cpu""#, typed))[0].gpus,
        Some(3)
    );
}

#[test]
fn sizes_that_a_record_states_are_weighed_against_each_other() {
    assert_eq!(sacct("ReqCPUS|AllocTRES", "1|cpu=2").cpus, Some(2));
    assert_eq!(sacct("NCPUS|ReqCPUS", "0|16").cpus, Some(16));
    assert_eq!(sacct("NCPUS", "1.024").cpus, Some(1024));
    assert!(refusal("JobID|NCPUS\n7|4.000\n").contains("ncpus cannot be `4.000`"));
    assert!(refusal("JobID|ElapsedRaw\n7|3.600\n").contains("cannot be `3.600`"));

    for (values, cpus, do_disagree) in [
        ("exec_host=n1/0 Resource_List.ncpus=8", 8, false),
        (
            "exec_host=n1/0-19 Resource_List.ncpus=1 Resource_List.nodes=1:ppn=20",
            20,
            false,
        ),
        ("Resource_List.select=2:ncpus=8+ncpus=4", 20, false),
        (
            "exec_host=n1/0-3 Resource_List.nodes=4:ppn=4 Resource_List.procs=16",
            16,
            true,
        ),
        ("exec_host=n1/0-19 Resource_List.nodes=1:ppn=4", 20, true),
        ("Resource_List.nodes=3", 3, false),
    ] {
        let line = pbs("E", &format!("end=1700000660 {values}"));
        assert_eq!(
            (records(&line)[0].cpus, !remarks(&line).is_empty()),
            (Some(cpus), do_disagree),
            "{values}"
        );
    }
    assert_eq!(
        records(&LSF.replace("\"n1\" \"n2\"", "\"4*n1\" \"4*n2\""))[0].cpus,
        Some(8)
    );
}

#[test]
fn pbs_counts_each_run_and_not_its_suspensions() {
    let log = [
        pbs("R", "start=1700000060 end=1700000160 Exit_status=-3"),
        pbs("R", "group=lab"),
        pbs(
            "E",
            "start=1700000200 end=1700010100 Exit_status=0 resources_used.walltime=00:10:00",
        ),
    ];
    let runs = records(&log.concat())
        .into_iter()
        .map(|run| (run.state.unwrap(), run.runtime.unwrap().secs()));
    assert_eq!(
        Vec::from_iter(runs),
        [(Fate::Requeued, 100), (Fate::Completed, 600)]
    );
}

#[test]
fn pbs_log_that_a_spreadsheet_has_saved_is_the_same() {
    let saved = PBS
        .replace('"', "\"\"")
        .replace(";E;7.head;", "; E; 7.head;\"")
        .replace("status=0", "status=0\"");
    assert_eq!(records(&saved), records(PBS));
}

#[test]
fn lsf_memory_is_read_in_its_own_unit_or_the_sites() {
    for (requirement, lsf_unit, memory_mb, remarks) in [
        ("rusage[mem=4GB]", None, 4096, 0),
        (
            "select[maxmem==9] rusage[gmem=7:mem=1.5G/task]",
            None,
            6144,
            0,
        ),
        ("rusage[mem=1G/host]", None, 2048, 0),
        ("rusage[mem=4]", Some(1 << 30), 4096, 0),
        ("rusage[mem=4.00]", None, 4, 1),
    ] {
        let line = LSF.replace("\"short\" \"\"", &format!("\"short\" \"{requirement}\""));
        let (found, summary) = read_with(
            line.as_bytes(),
            &Options {
                lsf_unit,
                ..Options::default()
            },
        )
        .unwrap();
        assert_eq!(
            (found[0].memory_mb, summary.remarks().len()),
            (Some(memory_mb), remarks),
            "{requirement}"
        );
    }
}

#[test]
fn swf_counts_a_job_and_not_its_parts_too() {
    let part =
        |job, status| format!("{job} -1 5 300 8 -1 -1 4 3600 -1 {status} 3 -1 -1 2 -1 -1 -1\n");
    let trace = [
        SWF.replace("MaxProcs", "MaxNodes"),
        part(7, 2),
        part(7, 3),
        part(8, 3),
    ]
    .concat();
    let (found, summary) = read_with(trace.as_bytes(), &Options::default()).unwrap();
    assert_eq!(
        Vec::from_iter(
            found
                .iter()
                .map(|job| (&*job.job, job.runtime.unwrap().secs()))
        ),
        [("7", 600), ("8", 300)]
    );
    assert_eq!(
        (summary.cpus, summary.notes[&Note::PartOfAJob]),
        (Some(64), 2)
    );
}
