//! Running the operator's command for a promise that is at risk or missed.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use feira_core::work::notice::Notice;

/// How long the command may take over one notice.
const PATIENCE: Duration = Duration::from_secs(30);

/// Runs a program with its arguments for a notice, and waits for it.
pub fn tell(words: &[String], notice: &Notice) {
    if let Err(error) = run(words, notice) {
        tracing::warn!("the command `{}` for job {} {error}", words[0], notice.job);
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
