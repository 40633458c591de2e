//! GPUs, through a stand-in for NVIDIA's library.

use std::process::Command;

use serde_json::{Value, json};

use super::{await_machine, number, usage};
use crate::grid::{Grid, Running, Said, until};

/// Its second GPU is busy until the file `busy` is removed.
fn grid_with_gpus() -> Grid {
    let mut grid = Grid::bare();
    grid.write("nvml.c", include_str!("nvml.c"));
    grid.write("busy", "");
    let mut compile = Command::new("cc");
    compile
        .args(["-shared", "-fPIC", "-o", "libnvidia-ml.so.1", "nvml.c"])
        .current_dir(grid.path("cwd"));
    Said::of(compile.arg(format!("-DSTATE={:?}", grid.path("cwd")))).ok();
    grid.env.push((
        "LD_LIBRARY_PATH".into(),
        grid.path("cwd").display().to_string(),
    ));
    grid.ok("up --listen 127.0.0.1:0 --no-site");
    grid
}

/// The agent of a new site, and its machine once that has been read.
fn join_desk(grid: &Grid) -> (Running, Value) {
    let options = format!("--join {} --cpus 4", grid.ok("site add desk"));
    let agent = grid.agent("desk", &options, &[]);
    let machine = await_machine(grid, "desk", |machine| !machine["reading"].is_null());
    (agent, machine)
}

#[test]
fn each_job_gets_gpus_of_its_own_even_from_a_later_agent() {
    let grid = grid_with_gpus();
    let (agent, machine) = join_desk(&grid);
    let second = json!({
        "model": "NVIDIA A100-SXM4-40GB", "load": 0.75, "memory_mb": 40960, "memory_used_mb": 2048, "temperature_c": 42.0
    });
    assert_eq!(
        (&machine["gpus"], &machine["reading"]["gpus"][1]),
        (&json!(2), &second)
    );

    grid.write(
        "job.sh",
        "#!/bin/sh\necho \"[$CUDA_VISIBLE_DEVICES]\"\nuntil [ -e go ]; do sleep 0.05; done\n",
    );
    let shown = |options: &str| {
        let id = grid.ok(&format!("submit {options} job.sh"));
        until("it has begun", || {
            !grid.ok(&format!("logs {id}")).is_empty()
        });
        grid.ok(&format!("logs {id}"))
    };
    assert_eq!(shown("--gpus a100:1"), "[0]");
    drop(agent);
    let _agent = grid.agent("desk", "", &[]);
    assert_eq!(
        [shown("--gpus 1"), shown("--env CUDA_VISIBLE_DEVICES=0")],
        ["[1]", "[]"]
    );
    until("its GPU has been sampled", || {
        number(&usage(&grid, "2")["gpu_load"]) > 0.0
    });
    grid.write("go", "");
    grid.ok("wait 1 2 3");
    for (job, load, memory_mb) in [("1", 0.0, 1024), ("2", 0.75, 2048)] {
        let used = usage(&grid, job);
        assert!(
            (number(&used["gpu_load"]) - load).abs() < 1e-9
                && used["peak_gpu_memory_mb"] == memory_mb,
            "{used}"
        );
    }
    assert_eq!(shown("--gpus 2"), "[0,1]");
}

#[test]
fn agent_offers_only_its_visible_gpus_and_waits_while_the_owner_uses_one() {
    let grid = grid_with_gpus();
    let options = format!("--join {} {}", grid.ok("site add desk"), super::idle::DEAF);
    let _agent = grid.agent(
        "desk",
        &options,
        &[("CUDA_VISIBLE_DEVICES", "GPU-2a".into())],
    );
    let machine = await_machine(&grid, "desk", |machine| {
        machine["reading"]["owner"] == "gpu"
    });
    assert_eq!(
        (&machine["state"], &machine["gpus"]),
        (&json!("in_use"), &json!(1))
    );
    std::fs::remove_file(grid.path("cwd/busy")).unwrap();
    assert_eq!(
        grid.ok("run --gpus 1 -- printenv CUDA_VISIBLE_DEVICES"),
        "1"
    );
}

#[test]
fn divided_card_is_offered_as_its_slices() {
    let grid = grid_with_gpus();
    grid.write("mig", "");
    let (_agent, machine) = join_desk(&grid);
    assert_eq!(machine["gpus"], 3);

    let shown = |gpus: &str| {
        grid.ok(&format!(
            "run --gpus {gpus} -- printenv CUDA_VISIBLE_DEVICES"
        ))
    };
    assert_eq!(shown("3g.20gb:2"), "MIG-10a-0000,MIG-11a-0000");
    assert_eq!(shown("a100:1"), "1");
}

#[test]
fn no_gpu_is_offered_until_a_failing_library_is_mended() {
    let grid = grid_with_gpus();
    grid.write("broken", "");
    let (_agent, machine) = join_desk(&grid);
    assert_eq!(machine["gpus"], 0);

    std::fs::remove_file(grid.path("cwd/broken")).unwrap();
    await_machine(&grid, "desk", |machine| machine["gpus"] == 2);
    assert_eq!(
        grid.ok("run --gpus 2 -- printenv CUDA_VISIBLE_DEVICES"),
        "0,1"
    );
}
