//! Scripts for PBS and Grid Engine, at a site that has neither.

use std::path::Path;

use crate::grid::Grid;

#[test]
fn scripts_for_pbs_and_grid_engine_run_on_a_plain_machine() {
    let grid = Grid::up("--cpus 4");
    grid.write(
        "p.sh",
        "#PBS -N heat -l nodes=1:ppn=2,walltime=1:00 -J 3-4 -v A=b\n#PBS -o logs/\n#$ -pe smp 64\n\
         cd /; cd $PBS_O_WORKDIR; echo $PBS_JOBID $PBS_ARRAY_INDEX $A $(wc -l < $PBS_NODEFILE) $(ls p.sh); echo aside >&2\n",
    );
    grid.write("logs/keep", "");
    grid.feira("run p.sh")
        .fails(0, "the `#$` lines are ignored");
    assert_eq!(
        (grid.read("logs/heat.o1.4"), grid.read("heat.e1.4")),
        ("1[4] 4 b 2 p.sh\n".into(), "aside\n".into())
    );

    grid.write(
        "g.sh",
        "#!/bin/sh\n#$ -S /bin/bash -wd logs -pe smp 2 -l h_rt=60 -t 5 -j y -o $JOB_NAME.$TASK_ID\n\
         [[ -d $TMPDIR ]] && echo $JOB_ID $SGE_TASK_ID $NSLOTS $SGE_O_WORKDIR $SLURM_JOB_ID >&2; echo $TMPDIR > scratch\n",
    );
    grid.ok("run g.sh");
    assert_eq!(
        grid.read("logs/g.sh.5"),
        format!("2 5 2 {}\n", grid.path("cwd").display())
    );
    crate::grid::until("its scratch is gone", || {
        !Path::new(grid.read("logs/scratch").trim()).exists()
    });

    grid.write("odd.sh", "#$ -l scratch=5G\ntrue\n");
    grid.feira("run odd.sh")
        .fails(125, "cannot honour `-l scratch=5G`");
}
