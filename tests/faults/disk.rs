//! Disks that fill up, and have room again.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_ran_once, log, start_gated};
use crate::grid::{Grid, Said, lives, until};

/// A small filesystem. It must outlive the grid that uses it.
struct Disk(TempDir);

impl Disk {
    fn mount() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Said::of(
            Command::new("mount")
                .args(["-t", "tmpfs", "-o", "size=8m", "small"])
                .arg(dir.path()),
        )
        .ok();
        Self(dir)
    }

    fn link(&self, path: &Path) {
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::os::unix::fs::symlink(self.0.path(), path).unwrap();
    }

    fn fill(&self) {
        let mut filler = File::options()
            .append(true)
            .create(true)
            .open(self.0.path().join("filler"))
            .unwrap();
        assert_eq!(
            io::copy(&mut io::repeat(0), &mut filler)
                .unwrap_err()
                .kind(),
            ErrorKind::StorageFull
        );
    }

    fn make_room(&self) {
        fs::remove_file(self.0.path().join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        Command::new("umount")
            .arg("--lazy")
            .arg(self.0.path())
            .status()
            .ok();
    }
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn broker_with_a_full_disk_says_so_and_goes_on_once_there_is_room() {
    let disk = Disk::mount();
    let grid = Grid::bare();
    disk.link(&grid.path("feira/broker"));
    grid.ok("up --listen 127.0.0.1:0 --driver local --cpus 1");
    let (running, waiting) = (start_gated(&grid), grid.ok("submit -- true"));
    let runner = grid.job(&running)["engine_id"].clone();

    disk.fill();
    let submission =
        json!({"request": {"portable": true}, "payload": {"program": {"command": ["true"]}}});
    let refusal = grid
        .client()
        .post::<Value>("/jobs", &submission)
        .unwrap_err();
    assert!(
        refusal.is_transient() && refusal.to_string().contains("the broker's disk is full"),
        "{refusal}"
    );
    grid.write("in", "text");
    grid.feira("submit --send in -- true")
        .fails(1, "the broker's disk is full");
    let failures = || log(&grid, "feira/broker").matches("disk is full").count();
    grid.write("go", "");
    until("the runner has ended", || !lives(runner.as_str().unwrap()));
    let before = failures();
    until("the agent has tried again", || failures() > before + 3);

    disk.make_room();
    grid.await_state(&waiting, "completed");
    grid.ok("run -- true");
    grid.kill_broker();
    grid.ok("up");
    assert_ran_once(&grid, &running);
    assert_eq!(grid.json("jobs --all").as_array().unwrap().len(), 3);
}

#[test]
#[ignore = "needs root, to mount a small disk"]
fn agent_with_a_full_disk_keeps_a_result_and_an_order_until_there_is_room() {
    let disk = Disk::mount();
    let grid = Grid::up("--no-site");
    disk.link(&grid.path("desk"));
    // With its jobs' directories on so small a disk, the machine would be set aside from the start.
    let options = format!("--join {} --cpus 2 --work-dir .", grid.ok("site add desk"));
    let _agent = grid.agent("desk", &options, &[]);
    let running = start_gated(&grid);

    // The runner's files come and go, and the first pass may miss the room of one.
    disk.fill();
    disk.fill();
    let waiting = grid.ok("submit --no-retry -- true");
    until("the job says why it waits", || {
        let job = grid.job(&waiting);
        assert_eq!(job["ended_at"], Value::Null, "{job}");
        job["reason"]
            .to_string()
            .contains("its agent's disk is full")
    });
    grid.write("go", "");
    until("the task has ended", || {
        grid.ok(&format!("logs {running}")).ends_with("ended")
    });
    assert_eq!(grid.job(&running)["state"], "running");

    disk.make_room();
    assert_ran_once(&grid, &running);
    grid.ok(&format!("wait {waiting}"));
}
