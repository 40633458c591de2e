//! Running the operator's command for each promise that is at risk or missed.

use std::process::{Command, Stdio};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use feira_core::work::notice::Notice;

/// The most notices that wait for the command, and how long it may take over one.
const MOST_WAITING: usize = 10_000;
const PATIENCE: Duration = Duration::from_secs(30);

/// It runs one command at a time, off the core's thread.
pub struct Notifier(Option<SyncSender<Notice>>);

impl Notifier {
    /// With no words, it does nothing.
    pub fn start(words: Vec<String>) -> std::io::Result<Self> {
        if words.is_empty() {
            return Ok(Self(None));
        }
        let (sender, notices) = sync_channel(MOST_WAITING);
        std::thread::Builder::new()
            .name("notify".into())
            .spawn(move || {
                for notice in notices {
                    if let Err(error) = run(&words, &notice) {
                        tracing::warn!("the command `{}` for job {} {error}", words[0], notice.job);
                    }
                }
            })?;
        Ok(Self(Some(sender)))
    }

    pub fn tell(&self, notice: Notice) {
        let job = notice.job;
        if self
            .0
            .as_ref()
            .is_some_and(|sender| sender.try_send(notice).is_err())
        {
            tracing::warn!("no notice is given for job {job}, since {MOST_WAITING} others wait");
        }
    }
}

fn run(words: &[String], notice: &Notice) -> Result<(), String> {
    let (job, deadline) = (notice.job, notice.deadline.timestamp());
    let (event, message) = match notice.is_missed {
        true => (
            "missed",
            format!("Feira missed its promise to end job {job} by {deadline}"),
        ),
        false => (
            "at_risk",
            format!("Feira may not keep its promise to end job {job} by {deadline}"),
        ),
    };
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .stdin(Stdio::null())
        .env("FEIRA_EVENT", event)
        .env("FEIRA_MESSAGE", message);
    command
        .env("FEIRA_JOB_ID", job.to_string())
        .env("FEIRA_USER", notice.user.as_str())
        .env("FEIRA_DEADLINE", deadline.to_string());
    let (mut child, began) = (
        command
            .spawn()
            .map_err(|error| format!("cannot start: {error}"))?,
        Instant::now(),
    );
    while matches!(child.try_wait(), Ok(None)) && began.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.kill().ok();
    match child.wait() {
        Ok(status) if !status.success() => Err(format!("failed or took too long ({status})")),
        _ => Ok(()),
    }
}
