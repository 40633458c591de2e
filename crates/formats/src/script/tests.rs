use feira_core::Span;
use feira_core::request::{Effect, Memory, Shape};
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
    let sbatch = Script::read(format!("#SBATCH {lines}").as_bytes()).unwrap().sbatch.unwrap();
    let mut passed_on = sbatch.passed_on.into_values().collect();
    let shape = sbatch.sizing.shape(&mut passed_on);
    (shape, passed_on.into_iter().map(|option| (option.argument, option.effect)).collect())
}

#[test]
fn mpi_script_is_read_as_slurm_reads_it() {
    let script = Script::read(MPI.as_bytes()).unwrap();
    let sbatch = script.sbatch.unwrap();
    let expected = Shape {
        ntasks: 8,
        nodes: Some(2),
        ntasks_per_node: Some(4),
        memory: Memory::PerCpuMb(2048),
        gpus: 2,
        gpu_type: Some("a100".into()),
        ..Shape::default()
    };
    assert_eq!(sbatch.sizing.shape(&mut Vec::new()), expected);
    assert_eq!((sbatch.name.as_deref(), sbatch.time), (Some("heat flow"), Some(Span::MINUTE * 90)));
    let passed_on: Vec<_> =
        sbatch.passed_on.values().map(|option| (&*option.argument, option.effect)).collect();
    assert_eq!(
        passed_on,
        [("--account=physics", Effect::Nothing), ("--mail-type=END,FAIL", Effect::Nothing)]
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
        (Shape { ntasks: 2, nodes: Some(2), gpus: 2, ..Shape::default() }, vec![])
    );
    assert_eq!(sized("--gres=gpu --mem-per-gpu=1G").0.memory, Memory::PerNodeMb(1024));
    let (shape, passed_on) = sized("-N1 -n2 --gpus-per-task=1");
    assert_eq!((shape.gpus, passed_on), (2, vec![("--gpus-per-task=1".into(), Effect::Result)]));
    let (shape, passed_on) = sized("-n8 --gpus=8");
    assert_eq!((shape.gpus, passed_on), (1, vec![("--gpus=8".into(), Effect::Start)]));
}

#[test]
fn unmodelled_options_are_passed_on_under_their_full_names() {
    let expected = [
        ("--constraint=a|b", Effect::Start),
        ("--container-image=x", Effect::Result),
        ("--nodelist=n1", Effect::Start),
        ("--qos=long", Effect::Result),
    ];
    let found = sized("-w n1 --qo long --container-image x -C 'a|b'").1;
    assert_eq!(found, expected.map(|(argument, effect)| (argument.to_owned(), effect)));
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
        assert!(error.number == 3 && error.cause.contains(cause), "{line}: {error}");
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
    (sbatch.sizing.shape(&mut Vec::new()), sbatch)
}

#[test]
fn pbs_and_grid_engine_lines_ask_for_what_their_slurm_twins_do() {
    let twins = [
        ("#PBS -N a -q b -l walltime=90 -J 2-8:2%2 -r n", "-J a -p b -t 1:30 -a 2-8:2%2 --no-requeue"),
        (
            "#PBS -lselect=2:ncpus=8:mpiprocs=4:mem=4gb:ngpus=1",
            "-N2 --ntasks-per-node=4 -c2 --mem=4G --gres=gpu",
        ),
        ("#PBS -l select=4:ncpus=2:mem=2gb", "-n4 -c2 --mem-per-cpu=1G"),
        ("#PBS -l select=4:ncpus=2:mem=2gb,place=pack:excl", "-N1 -n4 -c2 --mem=8G --exclusive"),
        ("#PBS -l nodes=2:ppn=4,mem=8gb\n#PBS -m abe -V", "-N2 --ntasks-per-node=4 --mem=4G"),
        ("#PBS -l ncpus=3 -j oe -o host:a%^array_index^ -e b", "-c3 -o a%%%a"),
        ("#$ -pe smp 4-8 -l h_rt=1::,mem_free=1G,h_vmem=2G,gpu=1", "-c4 -t 60 --mem-per-cpu=2G --gres=gpu"),
        ("#$-cwd -t 1-9 -tc 3 -j y -o $JOB_NAME.$TASK_ID\necho\n#$ -pe orte 16", "-n16 -a 1-9%3 -o %x.%a"),
    ];
    for (lines, twin) in twins {
        let [ours, slurms] = [lines, &format!("#SBATCH {twin}")].map(|lines| {
            let (shape, Sbatch { name, time, array, partition, log_files, no_requeue, .. }) = asked(lines);
            (shape, name, time, array, partition, log_files.output, log_files.error, no_requeue)
        });
        assert_eq!(ours, slurms, "{lines}");
    }
}

#[test]
fn what_only_one_engine_could_do_is_refused_with_the_way_out() {
    let cases = [
        ("#PBS -l select=1:ncpus=2:model=sky", "--engine-arg 'SITE:-l select=1:ncpus=2:model=sky'"),
        ("#PBS -a 1200", "--engine-arg 'SITE:-a 1200'"),
        ("#PBS -W depend=afterok:1", "--after"),
        ("#PBS -l walltime=2h", "H:M:S"),
        ("#$ -l h_rt=60,scratch=5G", "--engine-arg 'SITE:-l scratch=5G'"),
        ("#$ -pe smp", "needs a value"),
        ("#$ –cwd", "typographic dash"),
    ];
    for (line, cause) in cases {
        let error = Script::read(format!("#!/bin/sh\n{line}\n").as_bytes()).unwrap_err();
        assert!(error.number == 2 && error.cause.contains(cause), "{line}: {error}");
    }
}

#[test]
fn script_for_several_engines_uses_one_and_says_so() {
    let script = Script::read(b"#$ -l odd='\n#PBS -N p\n#$HOME is a comment\n").unwrap();
    assert_eq!((script.dialect, script.sbatch.unwrap().name), (Some(Dialect::Pbs), Some("p".into())));
    let remarks = Vec::from_iter(script.remarks.iter().map(|remark| (remark.number, &*remark.cause)));
    assert_eq!(remarks, [(1, "the `#$` lines are ignored, since it has `#PBS` lines")]);
    assert_eq!(Script::read(b"#!/bin/sh\n#$ -S /bin/bash\n").unwrap().text, "#!/bin/bash\n#$ -S /bin/bash\n");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn any_qsub_line_gives_a_shape_or_an_error(
        line in r"#(PBS|\$)( -(l|pe smp|t|J|o|é) ?((select|nodes|ncpus|mpiprocs|mem|h_rt|place)=)?[-0-9:,é]{0,11}){0,4}",
    ) {
        match Script::read(line.as_bytes()) {
            Ok(script) => prop_assert!(script.sbatch.unwrap_or_default().sizing.shape(&mut Vec::new()).total_cpus() > 0),
            Err(error) => prop_assert_eq!(error.number, 1),
        }
    }

    #[test]
    fn any_directive_gives_a_shape_or_an_error_on_its_line(
        line in r"( (--?(N|n|c|G|a|t|gres|mem|gpus-per-task|ntasks-per-node)[ =]?)?[-0-9:%,gpué'=]{0,11}){0,4}",
    ) {
        match Script::read(format!("#SBATCH {line}").as_bytes()) {
            Ok(script) => prop_assert!(script.sbatch.unwrap().sizing.shape(&mut Vec::new()).total_cpus() > 0),
            Err(error) => prop_assert_eq!(error.number, 1),
        }
    }
}
