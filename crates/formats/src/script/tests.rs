use feira_core::Span;
use feira_core::model::request::{Effect, Memory, Shape};
use proptest::prelude::*;

use super::*;

const MPI: &str = "#!/bin/bash
# Two nodes, four ranks on each.

#SBATCH -J 'heat flow' -N2   # it's a short run
#SBATCH --ntasks-per-node 4
#SBATCH --time=0-01:30 --mem-per-cpu=2G
#SBATCH --gres=gpu:a100:2
#SBATCH -A physics --mail-type=END,FAIL
##SBATCH --exclusive
#FEIRA --deadline 'fri 18:00'
module load mpi
srun ./heat
";

fn sized(lines: &str) -> (Shape, Vec<(String, Effect)>) {
    let sbatch = Script::read(format!("#SBATCH {lines}").as_bytes())
        .unwrap()
        .sbatch
        .unwrap();
    (
        sbatch.sizing.shape(),
        sbatch
            .passed_on()
            .into_iter()
            .map(|option| (option.argument, option.effect))
            .collect(),
    )
}

#[test]
fn mpi_script_is_read_as_slurm_reads_it() {
    let script = Script::read(MPI.as_bytes()).unwrap();
    let sbatch = script.sbatch.unwrap();
    let expected = Shape {
        nodes: Some(2),
        ntasks_per_node: Some(4),
        memory: Memory::PerCpuMb(2048),
        gpus: 2,
        gpu_type: Some("a100".into()),
        ..Shape::default()
    };
    assert_eq!(sbatch.sizing.shape(), expected);
    assert_eq!(
        (sbatch.name.as_deref(), sbatch.time),
        (Some("heat flow"), Some(Span::MINUTE * 90))
    );
    assert_eq!(expected.tasks(), 8);
    let carried = [
        "--nodes=2",
        "--ntasks-per-node=4",
        "--time=0-01:30",
        "--mem-per-cpu=2G",
        "--gres=gpu:a100:2",
    ];
    assert_eq!(sbatch.carried(), carried);
    let passed_on = sbatch.passed_on();
    let passed_on = Vec::from_iter(
        passed_on
            .iter()
            .map(|option| (&*option.argument, option.effect)),
    );
    assert_eq!(
        passed_on,
        [
            ("--account=physics", Effect::Nothing),
            ("--mail-type=END,FAIL", Effect::Nothing)
        ]
    );
    assert_eq!(script.feira[0].words, ["--deadline", "fri 18:00"]);
    assert!(script.calls_srun && script.remarks.is_empty());
}

#[test]
fn script_saved_on_windows_is_the_same_script() {
    let windows = format!("\u{feff}{}", MPI.replace('\n', "\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [windows.as_bytes(), &wide] {
        assert_eq!(Script::read(bytes), Script::read(MPI.as_bytes()));
    }
}

#[test]
fn gpus_are_counted_per_node_where_that_can_be_known() {
    assert_eq!(
        sized("--gpus=4 -N 2"),
        (
            Shape {
                nodes: Some(2),
                gpus: 2,
                ..Shape::default()
            },
            vec![]
        )
    );
    assert_eq!(
        sized("--gres=gpu --mem-per-gpu=1G").0.memory,
        Memory::PerNodeMb(1024)
    );
    let (shape, passed_on) = sized("-N1 -n2 --gpus-per-task=1");
    assert_eq!(
        (shape.gpus, passed_on),
        (2, vec![("--gpus-per-task=1".into(), Effect::Result)])
    );
    let (shape, passed_on) = sized("-n8 --gpus=8");
    assert_eq!(
        (shape.gpus_per_task, passed_on),
        (Some(1), vec![("--gpus=8".into(), Effect::Result)])
    );
    let (shape, passed_on) = sized("--gpus=1g.5gb:1 --gres=tmpspace:10G");
    assert_eq!((shape.gpus, shape.gpu_type.as_deref()), (1, Some("1g.5gb")));
    assert_eq!(passed_on, [("--gres=tmpspace:10G".into(), Effect::Result)]);
}

#[test]
fn sizes_that_follow_from_others_are_worked_out_and_the_rest_stay_unsaid() {
    let counts = |line| {
        let shape = sized(line).0;
        (shape.ntasks, shape.cpus, shape.nodes, shape.max_nodes)
    };
    assert_eq!(counts("-t 5"), (None, None, None, None));
    assert_eq!(counts("-n 1 -c 1"), (Some(1), Some(1), None, None));
    assert_eq!(
        counts("--gpus=2 --cpus-per-gpu=4"),
        (None, Some(8), None, None)
    );
    assert_eq!(
        counts("--gres=gpu:4 --ntasks-per-gpu=2"),
        (Some(8), Some(1), None, None)
    );
    assert_eq!(counts("--tres-per-task=cpu=4"), (None, Some(4), None, None));
    assert_eq!(counts("-N 1-4"), (None, None, Some(1), Some(4)));
    assert_eq!(
        counts("-N 2-8:2 -n 1k"),
        (Some(1024), None, Some(2), Some(8))
    );
}

fn arguments(sbatch: &Sbatch) -> String {
    let passed_on = sbatch.passed_on().into_iter().map(|option| option.argument);
    Vec::from_iter(sbatch.carried().into_iter().chain(passed_on)).join(" ")
}

#[test]
fn lines_that_sbatch_takes_are_taken_and_passed_on_as_written() {
    let cases = [
        (" --gres=gpu:1#2", "--gres=gpu:1"),
        (" --job-name= -t 0", "--time=0"),
        ("--time=5", "--time=5"),
        (
            r#" --comment="a \"b\" #c" -HO"#,
            r#"--comment=a "b" #c --hold --overcommit"#,
        ),
        (
            " --mail-type=BEGIN --mail-type=END -q a -q b",
            "--mail-type=BEGIN --mail-type=END --qos=b",
        ),
        (
            " --no-requeue --requeue --constraint= --comment -x",
            "--requeue --constraint= --comment=-x",
        ),
        (" --gpus=a100:1,v100:1", "--gpus=a100:1,v100:1"),
    ];
    for (line, expected) in cases {
        assert_eq!(
            arguments(&asked(&format!("#SBATCH{line}\n")).1),
            expected,
            "{line}"
        );
    }
}

#[test]
fn variables_go_over_lines_and_the_command_line_over_both() {
    let mut sbatch =
        asked("#SBATCH -t 5 -q a --mem-per-cpu=1G --cpus-per-gpu=2 --gpus=1 --gres=disk:1").1;
    let variables = [
        ("SBATCH_TIMELIMIT", "7"),
        ("SBATCH_MEM_PER_NODE", "9G"),
        ("SBATCH_EXCLUSIVE", "0"),
        ("SBATCH_REQUEUE", ""),
        ("SBATCH_PARTITION", "p"),
        ("SBATCH_NOVELTY", "1"),
    ];
    sbatch
        .read_variables(&variables.map(|(name, value)| (name.into(), value.into())))
        .unwrap();
    sbatch.overrule("cpus-per-task", Some("3")).unwrap();
    sbatch
        .overrule_gpus(&crate::size::gpus("v100:2").unwrap())
        .unwrap();
    assert_eq!(
        arguments(&sbatch),
        "--mem-per-cpu=1G --time=7 --requeue --cpus-per-task=3 --qos=a --gres=disk:1,gpu:v100:2"
    );
    assert_eq!(
        (sbatch.time, sbatch.partition.as_deref()),
        (Some(Span::MINUTE * 7), Some("p"))
    );
    let error = sbatch
        .read_variables(&[("SBATCH_TIMELIMIT".into(), "soon".into())])
        .unwrap_err();
    assert!(error.starts_with("SBATCH_TIMELIMIT: "), "{error}");
}

#[test]
fn unmodelled_options_are_passed_on_under_their_full_names() {
    let expected = [
        ("--nodelist=n1", Effect::Start),
        ("--qos=long", Effect::Result),
        ("--container-image=x", Effect::Result),
        ("--constraint=a|b", Effect::Start),
    ];
    let found = sized("-w n1 --qo long --container-image x -C 'a|b'").1;
    assert_eq!(
        found,
        expected.map(|(argument, effect)| (argument.to_owned(), effect))
    );
}

#[test]
fn malformed_directive_is_pointed_at() {
    let cases = [
        ("--time=soon", "write a duration"),
        ("--time = 10", "no spaces"),
        ("--tiem=10", "did you mean `--time`"),
        ("--cpus_per_task=2", "did you mean `--cpus-per-task`"),
        ("--ntask=2", "write it out"),
        ("–-mem=1G", "typographic dash"),
        ("-c 0", "from 1 up"),
        ("--mem", "needs a value"),
        ("-J my job", "`job` is not an option"),
        ("-J 'open", "not closed"),
        ("-d singleton", "--after"),
    ];
    for (line, cause) in cases {
        let error = Script::read(format!("#!/bin/sh\n\n#SBATCH {line}\n").as_bytes()).unwrap_err();
        assert!(
            error.number == 3 && error.cause.contains(cause),
            "{line}: {error}"
        );
    }
}

#[test]
fn lines_that_slurm_ignores_are_ignored_with_a_remark() {
    let script = Script::read(b"#sbatch -c 2\n  #SBATCH -c 3\necho\n#SBATCH -c 4\n").unwrap();
    let numbers: Vec<_> = script.remarks.iter().map(|remark| remark.number).collect();
    assert_eq!((script.sbatch, numbers), (None, vec![1, 2, 4]));
}

fn asked(lines: &str) -> (Shape, Sbatch) {
    let sbatch = Script::read(lines.as_bytes()).unwrap().sbatch.unwrap();
    (sbatch.sizing.shape(), sbatch)
}

#[test]
fn pbs_and_grid_engine_lines_ask_for_what_their_slurm_twins_do() {
    let twins = [
        (
            "#PBS -N a -q b -l walltime=90 -J 2-8:2%2 -r n",
            "-J a -p b -t 1:30 -a 2-8:2%2 --no-requeue",
        ),
        (
            "#PBS -lselect=2:ncpus=8:mpiprocs=4:mem=4gb:ngpus=1",
            "-N2 --ntasks-per-node=4 -c2 --mem=4G --gres=gpu",
        ),
        (
            "#PBS -l select=4:ncpus=2:mem=2gb",
            "-n4 -c2 --mem-per-cpu=1G",
        ),
        (
            "#PBS -l select=4:ncpus=2:mem=2gb,place=pack:excl",
            "-N1 -n4 -c2 --mem=8G --exclusive",
        ),
        (
            "#PBS -l nodes=2:ppn=4,mem=8gb\n#PBS -m abe -V",
            "-N2 --ntasks-per-node=4 --mem=4G",
        ),
        (
            "#PBS -l ncpus=3 -j oe -o host:a%^array_index^ -e b",
            "-c3 -o a%%%a",
        ),
        (
            "#$ -pe smp 4-8 -l h_rt=1::,mem_free=1G,h_vmem=2G,gpu=1",
            "-c4 -t 60 --mem-per-cpu=2G --gres=gpu",
        ),
        (
            "#$-cwd -t 1-9 -tc 3 -j y -o $JOB_NAME.$TASK_ID\necho\n#$ -pe orte 16",
            "-n16 -a 1-9%3 -o %x.%a",
        ),
    ];
    for (lines, twin) in twins {
        let [ours, slurms] = [lines, &format!("#SBATCH {twin}")].map(|lines| {
            let (
                shape,
                Sbatch {
                    name,
                    time,
                    array,
                    partition,
                    log_files,
                    no_requeue,
                    ..
                },
            ) = asked(lines);
            (
                shape.counted(),
                name,
                time,
                array,
                partition,
                log_files.output,
                log_files.error,
                no_requeue,
            )
        });
        assert_eq!(ours, slurms, "{lines}");
    }
}

#[test]
fn what_only_a_site_knows_goes_through_as_it_was_written() {
    let cases: [(&str, &[(&str, Effect)]); 9] = [
        (
            "#PBS -l select=1:ncpus=2:model=sky,walltime=1:00:00:00",
            &[("-l select=1:ncpus=2:model=sky", Effect::Start)],
        ),
        (
            "#PBS -l nodes=1:ppn=8:ib -q batch@far",
            &[
                ("-l nodes=1:ppn=8:ib", Effect::Start),
                ("-q batch@far", Effect::Start),
            ],
        ),
        (
            "#PBS -l select=1:ncpus=1+2:ncpus=8",
            &[("-l select=1:ncpus=1+2:ncpus=8", Effect::Start)],
        ),
        (
            "#PBS -a 1200 -h -p -5",
            &[
                ("-a 1200", Effect::Start),
                ("-h", Effect::Start),
                ("-p -5", Effect::Nothing),
            ],
        ),
        (
            "#PBS -W group_list=lab -Aheat",
            &[
                ("-W group_list=lab", Effect::Result),
                ("-A heat", Effect::Nothing),
            ],
        ),
        (
            "#$ -l h_rt=60,scratch=5G,gpu=true",
            &[
                ("-l scratch=5G", Effect::Start),
                ("-l gpu=true", Effect::Start),
            ],
        ),
        (
            "#$ -soft -l gpu=1 -hard -l ssd",
            &[
                ("-soft -l gpu=1 -hard", Effect::Nothing),
                ("-l ssd", Effect::Start),
            ],
        ),
        (
            "#$ -binding pe linear:2 -notify",
            &[
                ("-binding pe linear:2", Effect::Start),
                ("-notify", Effect::Result),
            ],
        ),
        ("#$ -pe smp -8 -l h_vmem=2G -N a -cwd -sync n", &[]),
    ];
    for (line, expected) in cases {
        let lines = Script::read(line.as_bytes()).unwrap().qsub.unwrap();
        let expected = expected
            .iter()
            .map(|(option, effect)| ((*option).to_owned(), *effect));
        assert_eq!(
            Vec::from_iter(lines.own_options()),
            Vec::from_iter(expected),
            "{line}"
        );
    }
    assert_eq!(asked("#PBS -l walltime=1:00:00:00").1.time, Some(Span::DAY));
    assert_eq!(
        asked("#PBS -l select=1:ncpus=1+2:ncpus=8").0.total_cpus(),
        17
    );
}

#[test]
fn what_cannot_work_through_feira_is_refused_with_the_way_out() {
    let cases = [
        ("#PBS -W depend=afterok:1", "--after"),
        ("#PBS -l walltime=2h", "H:M:S"),
        ("#PBS -I", "no interactive"),
        ("#$ -hold_jid first", "--after"),
        ("#$ -i in.txt", "--stdin"),
        ("#$ -pe smp", "needs a value"),
        ("#$ –cwd", "typographic dash"),
    ];
    for (line, cause) in cases {
        let error = Script::read(format!("#!/bin/sh\n{line}\n").as_bytes()).unwrap_err();
        assert!(
            error.number == 2 && error.cause.contains(cause),
            "{line}: {error}"
        );
    }
}

#[test]
fn script_for_several_engines_uses_one_and_says_so() {
    let script = Script::read(b"#$ -l odd='\n#PBS -N p\n#$HOME is a comment\n").unwrap();
    assert_eq!(
        (script.dialect, script.sbatch.unwrap().name),
        (Some(Dialect::Pbs), Some("p".into()))
    );
    let remarks = Vec::from_iter(
        script
            .remarks
            .iter()
            .map(|remark| (remark.number, &*remark.cause)),
    );
    assert_eq!(
        remarks,
        [(1, "the `#$` lines are ignored, since it has `#PBS` lines")]
    );
    assert_eq!(
        Script::read(b"#!/bin/sh\n#$ -S /bin/bash\n").unwrap().text,
        "#!/bin/bash\n#$ -S /bin/bash\n"
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_qsub_line_gives_a_shape_or_an_error(
        line in r"#(PBS|\$)( -(l|pe smp|t|J|o|é) ?((select|nodes|ncpus|mpiprocs|mem|h_rt|place)=)?[-0-9:,é]{0,11}){0,4}",
    ) {
        match Script::read(line.as_bytes()) {
            Ok(script) => prop_assert!(script.sbatch.unwrap_or_default().sizing.shape().total_cpus() > 0),
            Err(error) => prop_assert_eq!(error.number, 1),
        }
    }

    #[test]
    fn any_directive_gives_a_shape_or_an_error_on_its_line(
        line in r"( (--?(N|n|c|G|a|t|gres|mem|gpus-per-task|ntasks-per-node)[ =]?)?[-0-9:%,gpué'=]{0,11}){0,4}",
    ) {
        match Script::read(format!("#SBATCH {line}").as_bytes()) {
            Ok(script) => prop_assert!(script.sbatch.unwrap().sizing.shape().total_cpus() > 0),
            Err(error) => prop_assert_eq!(error.number, 1),
        }
    }
}
