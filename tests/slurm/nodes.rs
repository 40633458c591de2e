//! Reading a cluster's nodes, and keeping jobs off one that is set aside.

use super::Testbed;
use crate::grid::Grid;
use crate::monitor::{await_machine, number, usage};

#[test]
#[ignore = "needs the Slurm testbed"]
fn nodes_are_read_from_slurm_and_one_that_fails_sound_jobs_is_excluded() {
    let bed = Testbed::take();
    let grid = Grid::up("--no-site");
    let _agent = bed.alpha.join(&grid, "", "");
    let first = await_machine(&grid, "alpha", |machine| {
        machine["reading"]["owner_cpu"].is_number()
    });
    assert_eq!(
        (
            number(&first["hardware"]["cores"]),
            number(&first["reading"]["feira_cpu"])
        ),
        (8.0, 0.0)
    );
    let machines = grid.json("machines");
    assert_eq!(machines[3]["hardware"]["gpus"], 2.0);

    let [broken, sound, spared] = [0, 1, 2].map(|place| machines[place]["name"].as_str().unwrap());
    grid.write(
        "job.sh",
        &format!("#!/bin/sh\necho $SLURM_JOB_ID\n[ $SLURMD_NODENAME != {broken} ]\n"),
    );
    let run = |argument: String| {
        grid.feira(&format!(
            "run --time 1m --engine-arg alpha:{argument} job.sh"
        ))
    };
    run(format!("--nodelist={sound}")).ok();
    let used = usage(&grid, "1");
    assert!(
        used["machine"] == sound
            && used["cpu_s"].is_number()
            && number(&used["peak_memory_mb"]) > 0.0,
        "{used}"
    );
    for _ in 0..3 {
        run(format!("--nodelist={broken}")).fails(1, "");
    }
    assert_eq!(grid.json("machines")[0]["state"], "set_aside");

    let id = run(format!("--exclude={spared}")).ok();
    let listed = bed.alpha.shell(&format!(
        "scontrol show hostnames $(squeue -h -t all -j {id} -o %x) | sort"
    ));
    assert_eq!(listed, format!("{broken}\n{spared}"));
}
