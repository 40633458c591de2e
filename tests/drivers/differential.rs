//! The same script or request, given to an engine directly and through Feira, gets the same.

use std::collections::BTreeMap;

use super::htcondor::{Pool, engine_id};
use super::{Site, gridengine};
use crate::grid::{Grid, until};

/// What a job of Grid Engine's can see of what it was given, in a file of its task's own.
const GRID_ENGINE_PROBE: &str = r#"
{
    echo "slots $NSLOTS on $NHOSTS of ${PE-none} in $QUEUE"
    echo "task $SGE_TASK_ID of $SGE_TASK_FIRST-$SGE_TASK_LAST:$SGE_TASK_STEPSIZE, named $JOB_NAME"
    echo "addresses $(ulimit -v), CPU time $(ulimit -t), file size $(ulimit -f)"
    echo "variables $ENVIRONMENT $SGE_ACCOUNT ${COLOUR-none} $SGE_O_WORKDIR $PWD"
    basename "$TMP" | cut -d. -f3-
    cut -d' ' -f1-2 "${PE_HOSTFILE-/dev/null}"
    echo "job $JOB_ID"
} > "$1.$SGE_TASK_ID.new"
mv "$1.$SGE_TASK_ID.new" "$1.$SGE_TASK_ID"
"#;

/// Each with the task that is compared.
const HEADERS: [(&str, &str); 8] = [
    ("", "undefined"),
    ("-l h_rt=0:2:0 -pe smp 3", "undefined"),
    ("-l h_rt=90,h_vmem=1G -pe smp 2 -A heat", "undefined"),
    ("-l s_rt=50,h_rt=100,h_cpu=40,h_fsize=1G", "undefined"),
    (
        "-l h_rt=60,arch=lx-* -q all.q@node1 -v COLOUR=red",
        "undefined",
    ),
    ("-l h_rt=60,mem_free=100M -soft -l arch=other", "undefined"),
    ("-l h_rt=60 -pe smp 1-1 -p -10 -m n", "undefined"),
    ("-l h_rt=60 -t 5-9:4", "5"),
];

#[test]
#[ignore = "needs the Grid Engine testbed"]
fn script_gets_from_grid_engine_what_qsub_gives_it() {
    let (engine, _turn) = gridengine::take();
    let grid = Grid::up("--no-site");
    let _agent = Site::new(&grid, &engine).join("--no-history");
    let cwd = grid.path("cwd").display().to_string();
    let qsub = |script: &str, name: &str| {
        format!("cd {cwd}; qsub -terse -j y -o /dev/null {script} {name}")
    };

    for (number, (header, _)) in HEADERS.iter().enumerate() {
        let script = format!("{number}.sh");
        grid.write(
            &script,
            &format!("#!/bin/sh\n#$ -cwd -N probe\n#$ -V {header}\n{GRID_ENGINE_PROBE}"),
        );
        engine.shell(&qsub(&script, &format!("direct-{number}")));
        grid.ok(&format!("submit {script} feira-{number}"));
    }
    for (number, (header, task)) in HEADERS.iter().enumerate() {
        let [direct, feiras] = ["direct", "feira"].map(|way| {
            let file = format!("{way}-{number}.{task}");
            until("it has run", || !grid.read(&file).is_empty());
            let seen = grid.read(&file);
            let (seen, job) = seen.trim_end().rsplit_once("job ").unwrap();

            // The engine's own record tells the limits that it kept.
            let record = format!("qacct -j {job} 2>/dev/null | grep -m1 ^category || true");
            until("it is accounted", || !engine.shell(&record).is_empty());
            format!("{seen}{}", engine.shell(&record))
        });
        assert_eq!(feiras, direct, "{header}");
    }

    for header in [
        "-l nothing=1",
        "-P nobodys",
        "-pe smp 99",
        "-l arch=other",
        "-l h_rt=25:00:00",
    ] {
        grid.write("refused.sh", &format!("#$ {header}\ntrue\n"));
        let said = engine.shell(&format!("cd {cwd}; ! qsub -w v refused.sh 2>&1"));
        let cause = said
            .lines()
            .next()
            .unwrap()
            .rsplit([':', ')'])
            .next()
            .unwrap();
        let cause = cause.split_once(" cannot ").map_or(cause, |(_, rest)| rest);
        grid.feira("submit refused.sh").fails(3, cause.trim());
    }
}

#[test]
#[ignore = "needs the HTCondor testbed"]
fn request_gets_from_htcondor_what_condor_submit_gives_it() {
    let (mut pool, grid) = (Pool::take(), Grid::up("--no-site"));
    pool.engine
        .env
        .push(("_CONDOR_SUBMIT_REQUEST_MISSING_UNITS", "error".into()));
    let _agent = Site::new(&grid, &pool.engine).join("--no-history");
    let cwd = grid.path("cwd").display().to_string();
    grid.write(
        "probe.sh",
        r#"{
            grep -E '^(Cpus|Memory|GPUs) =' "$_CONDOR_MACHINE_AD" | sort
            echo "$OMP_NUM_THREADS $OPENBLAS_NUM_THREADS $BATCH_SYSTEM ${COLOUR-none}"
            echo "$CUDA_VISIBLE_DEVICES" | grep -o GPU- | wc -l
            test -d "$_CONDOR_SCRATCH_DIR" && test "$TMPDIR" = "$_CONDOR_SCRATCH_DIR" && echo scratch
        } > "$1.new"; mv "$1.new" "$1"
        "#,
    );

    let twins = [
        ("", ""),
        ("--cpus 3 --mem 1G", "request_cpus=3 request_memory=1GB"),
        (
            "--ntasks 2 --cpus 2 --mem 300M --env COLOUR=red",
            "request_cpus=4 request_memory=300MB environment=COLOUR=red",
        ),
        ("--gpus 2", "request_gpus=2"),
    ];
    for (number, (options, commands)) in twins.iter().enumerate() {
        let fixed = format!(
            "executable=/bin/sh transfer_executable=false should_transfer_files=NO initialdir={cwd} 'arguments=probe.sh direct-{number}'"
        );
        pool.engine.shell(&format!(
            "printf '%s\\n' {fixed} {commands} queue | condor_submit -terse -"
        ));
        let id = grid.ok(&format!(
            "submit --time 2m {options} -- sh probe.sh feira-{number}"
        ));

        let seen = BTreeMap::from(["direct", "feira"].map(|way| {
            let file = format!("{way}-{number}");
            until("it has run", || !grid.read(&file).is_empty());
            (way, grid.read(&file))
        }));
        assert!(seen["direct"].contains("Cpus = "), "{seen:?}");
        assert_eq!(seen["feira"], seen["direct"], "{options}");

        // The runner keeps the limit, and has a minute to say so.
        let limit = format!(
            "condor_history {} -af AllowedJobDuration",
            engine_id(&grid, &id)
        );
        until("it is in the history", || {
            pool.engine.shell(&limit) == "180"
        });
    }
}
