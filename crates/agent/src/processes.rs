//! Finding a job's processes in `/proc`.

use std::collections::BTreeMap;
use std::fs;

use rustix::process::{Pid, Signal, getpid, kill_process};

/// In the environment of every process of an attempt, with the attempt's token.
pub const MARK: &str = "FEIRA_ATTEMPT";

/// Signals every descendant of this process. A subreaper's descendants cannot leave it.
pub fn signal_descendants(signal: Signal) {
    let mut children = BTreeMap::<i32, Vec<Pid>>::new();
    for (pid, stat) in each("stat") {
        // The parent is the second field after the name, which is in brackets and can hold anything.
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(1)?.parse().ok());
        children.entry(parent.unwrap_or(0)).or_default().push(pid);
    }
    let mut parents = vec![getpid()];
    while let Some(parent) = parents.pop() {
        for child in children.remove(&parent.as_raw_pid()).unwrap_or_default() {
            kill_process(child, signal).ok();
            parents.push(child);
        }
    }
}

/// Kills what an attempt left behind when its runner was killed.
pub fn kill_marked(token: &str) {
    let mark = format!("{MARK}={token}");
    for (pid, environment) in each("environ") {
        if environment.split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes()) {
            kill_process(pid, Signal::KILL).ok();
        }
    }
}

fn each(file: &str) -> impl Iterator<Item = (Pid, Vec<u8>)> {
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(move |entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, fs::read(entry.path().join(file)).ok()?))
    })
}
