//! The guard that kills a job's processes if their runner is killed, so that none outlives its job.
//!
//! It is an idle shell, since that costs a tiny job next to nothing. It is no child of the
//! runner's, and so does not count among the job's processes.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};

use crate::files::spool::Spool;
use crate::machine::processes::kill_marked;

/// Waits in the background for a line, and runs its arguments if the pipe closes without one.
const SCRIPT: &str = r#"trap '' HUP INT QUIT TERM USR1 USR2 ALRM XCPU; exec 3<&0; { read -r _ <&3 || exec "$@"; } &"#;

/// The runner's end of the guard's pipe.
pub struct Guard(Option<ChildStdin>);

impl Guard {
    /// Starts the guard. This must come before the runner adopts orphans.
    pub fn post(spool: &Spool) -> io::Result<Self> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", SCRIPT, "feira-guard"])
            .arg(std::env::current_exe()?);
        command
            .arg("runner")
            .arg(&spool.dir)
            .arg(format!("--kill-orphans={}", std::process::id()));

        // The local driver takes an attempt to live for as long as the runner's input is open.
        let sign_of_life = io::stdin().as_fd().try_clone_to_owned()?;
        command
            .stdin(Stdio::piped())
            .stdout(sign_of_life)
            .stderr(Stdio::null());
        let mut shell = command.current_dir("/").process_group(0).spawn()?;

        let pipe = shell.stdin.take();
        shell.wait()?;
        Ok(Self(pipe))
    }

    /// Sends the guard away, since no process of the job is left.
    pub fn dismiss(self) {
        if let Some(mut pipe) = self.0 {
            pipe.write_all(b"\n").ok();
        }
    }
}

/// Does the guard's work. The runner's session is the job's alone only if the runner has led it.
pub fn kill_orphans(dir: &Path, runner: i32) -> u8 {
    let session = rustix::process::getsid(None)
        .ok()
        .map(|session| session.as_raw_pid());
    kill_marked(
        &Spool {
            dir: dir.to_owned(),
        }
        .label(),
        session.filter(|session| *session == runner),
    );
    0
}
