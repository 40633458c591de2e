//! What a job inherits from its submitter, and from Slurm's conventions, at a site that has no
//! Slurm.

use crate::grid::Grid;

#[test]
fn job_in_place_has_its_submitters_umask_limits_functions_and_bytes() {
    let grid = Grid::up("");
    let line = r#"
module() { echo "module $*"; }; export -f module; export RAW=$'\xe9'; umask 077; ulimit -Ss 12345
mkdir $'dir\xff'; cd $'dir\xff'
printf '#!/bin/bash\n#SBATCH -o out\nmodule load; umask; ulimit -s; stat -c %%a out\necho "\xe8$RAW$1${PWD: -1}" | od -An -tx1\n' > job.sh
$feira run job.sh $'\xea' 2>/dev/null"#;
    assert_eq!(
        grid.bash(line).ok(),
        "module load\n0077\n12345\n600\n e8 e9 ea ff 0a"
    );
}

#[test]
fn script_for_slurm_finds_what_libraries_read_after_its_task_count() {
    let grid = Grid::up("--cpus 4");
    let names = "NTASKS NPROCS PROCID LOCALID NODEID NTASKS_PER_NODE JOB_CPUS_PER_NODE TASKS_PER_NODE MEM_PER_NODE JOBID";
    let body = format!(
        "for name in {names}; do printenv SLURM_$name; done | xargs; [ $SLURM_NODELIST = $(uname -n) ]"
    );
    grid.write(
        "job.sh",
        &format!("#SBATCH -N 1 --ntasks-per-node=2 -c 2 --mem=100 -A lab\n{body}\n"),
    );
    let said = grid
        .feira("run job.sh")
        .fails(0, "`local` ignores `--account=lab`");
    assert!(
        said.err.contains("states no `--time`, so it gets 1h"),
        "{said:?}"
    );
    assert_eq!(said.out, "2 2 0 0 0 2 4 2 100 1\n");
}

#[test]
fn sbatch_variables_size_a_job_in_place_and_are_named_where_they_do_not_count() {
    let grid = Grid::up("");
    grid.write(
        "job.sh",
        "#SBATCH -t 5\necho $SLURM_NTASKS $SLURM_CPU_BIND $SRUN_DEBUG\n",
    );
    let in_a_job = "SLURM_JOB_ID=7 SLURM_NTASKS=64 SLURM_CPU_BIND=mask SRUN_DEBUG=1";
    assert_eq!(
        grid.bash(&format!("SBATCH_TIMELIMIT=7 {in_a_job} $feira run job.sh"))
            .ok(),
        "1 1"
    );
    assert_eq!(grid.job("1")["time_s"], 420);
    grid.bash("SBATCH_QOS=long $feira submit job.sh")
        .fails(3, "--qos=long");
    grid.bash("SBATCH_QOS=long $feira run --anywhere job.sh")
        .fails(0, "SBATCH_QOS is not used");
}

#[test]
fn ending_tells_a_signal_from_an_exit_code() {
    let grid = Grid::up("");
    grid.feira("run -- sh -c 'ulimit -c 0; kill -SEGV $$'")
        .fails(139, "it was killed by signal 11 (SIGSEGV)");
    assert!(
        !grid
            .feira("run -- sh -c 'exit 139'")
            .fails(139, "exit code 139")
            .err
            .contains("signal")
    );
    grid.feira("run --array 4-5 -- sh -c '[ $FEIRA_TASK_ID = 4 ] || kill -KILL $$'")
        .fails(137, "task 5 was killed by signal 9");
}

#[test]
fn each_task_of_an_array_has_its_own_job_id_where_there_is_no_slurm() {
    let grid = Grid::up("");
    grid.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH -t 1 --array=1-30\ntouch out.$SLURM_JOB_ID\n",
    );
    grid.ok("run job.sh");
    assert_eq!(grid.bash("ls out.* | wc -l").ok(), "30");
}
