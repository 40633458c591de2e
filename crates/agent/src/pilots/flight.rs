//! The pilot itself: the engine's job that starts runners as the agent tells it to. It needs no
//! network.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::Context;
use feira_api::clock;
use feira_api::host::read_json;
use rustix::process::{Pid, Signal, kill_process};

use super::mailbox::{self, AgentMessage, NEWS, ORDERS, PilotMessage, Reader};
use super::{PilotSpec, SPEC_FILE, pause};

/// The variable that is in the environment of a runner that a pilot has started, with the pilot's
/// process id.
pub const MARK: &str = "FEIRA_PILOT";
/// Where an engine has set these to the pilot's size, a task gets its own.
const SIZES: [&str; 5] = [
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "NCPUS",
    "OMP_NUM_THREADS",
];
/// The variables that tell of the pilot alone. A task does without them.
const OF_THE_PILOT: [&str; 4] = [
    "SLURM_JOB_CPUS_PER_NODE",
    "SLURM_JOB_END_TIME",
    "SLURM_MEM_PER_NODE",
    "SLURM_TRES_PER_TASK",
];

/// Whether this runner was started by a pilot that has ended since.
pub fn has_lost_its_pilot() -> bool {
    let pilot = std::env::var(MARK)
        .ok()
        .and_then(|id| Pid::from_raw(id.parse().ok()?));
    // A pilot of release 0.1.0 has put 1 there.
    pilot.is_some_and(|pilot| !pilot.is_init() && rustix::process::getppid() != Some(pilot))
}

/// Returns when it is told to leave, or has been idle for so long that its agent must be gone.
pub fn fly(dir: &Path) -> anyhow::Result<u8> {
    // A second copy, from a submission that was repeated, finds the file there.
    if File::create_new(dir.join(NEWS)).is_err() {
        return Ok(0);
    }
    let spec: PilotSpec =
        read_json(&dir.join(SPEC_FILE))?.context("this is no pilot's directory")?;
    mailbox::append(dir, NEWS, &PilotMessage::Ready { at: clock::now() })?;
    let (mut orders, mut runners) = (Reader::new(dir, ORDERS), BTreeMap::<String, Child>::new());
    let (mut active_at, mut is_leaving) = (Instant::now(), false);
    while !runners.is_empty()
        || !is_leaving && active_at.elapsed() < Duration::from(spec.forsaken_after)
    {
        std::thread::sleep(pause(active_at));
        let ended = runners.extract_if(.., |_, runner| !matches!(runner.try_wait(), Ok(None)));
        let mut exited = Vec::from_iter(ended.map(|(label, _)| label));
        for message in orders.read() {
            active_at = Instant::now();
            match message {
                AgentMessage::Run { label, cpus, .. } => {
                    match start(&spec.attempts_dir.join(&label), cpus) {
                        Ok(runner) => _ = runners.insert(label, runner),
                        Err(error) => {
                            eprintln!("cannot start the runner of {label}: {error}");
                            exited.push(label);
                        }
                    }
                }
                AgentMessage::Stop { label } => {
                    _ = runners
                        .get(&label)
                        .map(|it| kill_process(Pid::from_child(it), Signal::TERM))
                }
                AgentMessage::Leave => is_leaving = true,
            }
        }
        for label in exited {
            active_at = Instant::now();
            mailbox::append(dir, NEWS, &PilotMessage::Exited { label })?;
        }
    }
    mailbox::append(dir, NEWS, &PilotMessage::Left)?;
    Ok(0)
}

fn start(attempt: &Path, cpus: u32) -> io::Result<Child> {
    let log = File::create(attempt.join("runner.log"))?;
    let sizes = SIZES
        .into_iter()
        .filter(|name| std::env::var_os(name).is_some())
        .map(|name| (name, cpus.to_string()));
    let mut command = Command::new(std::env::current_exe()?);
    command
        .arg("runner")
        .arg(attempt)
        .current_dir(attempt)
        .envs(sizes)
        .env(MARK, std::process::id().to_string());
    OF_THE_PILOT
        .iter()
        .for_each(|name| _ = command.env_remove(name));
    command
        .stdin(Stdio::null())
        .stdout(log.try_clone()?)
        .stderr(log)
        .spawn()
}
