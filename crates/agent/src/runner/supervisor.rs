//! Running one task: its time limit, the signals that reach the runner, and the end of all its processes.

use std::io;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use feira_core::Span;
use feira_core::order::TaskResult;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::{
    SIGCHLD, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGURG, SIGUSR1, SIGUSR2, SIGXCPU,
};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

use super::minder::{Minder, Verdict};
use super::output::Output;
use crate::processes::{continue_descendants, signal_descendants};

/// An engine can send these to warn a job of its limit, so they are passed on.
const PASSED_ON: [i32; 7] = [SIGHUP, SIGINT, SIGQUIT, SIGUSR1, SIGUSR2, SIGURG, SIGXCPU];
/// How long what a task leaves behind, such as a `tee`, may take to end by itself.
const LINGER: Duration = Duration::from_millis(250);
/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(2);
/// How long SIGKILL is repeated. A process that survives it hangs in the kernel or is another user's.
const KILLING: Duration = Duration::from_secs(10);

pub struct Supervisor {
    signals: SignalDelivery<UnixStream, SignalOnly>,
    stopping: bool,
}

pub enum Exit {
    Ended(TaskResult),
    NotStarted(io::Error),
    /// The runner was told to stop.
    Stopped {
        cut_short: Span,
    },
    /// The runner itself has stopped it.
    Dismissed {
        verdict: Verdict,
        cut_short: Span,
    },
}

/// The task's first process.
struct Leader {
    pid: Pid,
    ended: Option<(Instant, u8)>,
}

impl Supervisor {
    pub fn new() -> io::Result<Self> {
        crate::kernel::adopt_orphans()?;
        let (read, write) = UnixStream::pair()?;
        let caught = PASSED_ON.iter().chain(&[SIGCHLD, SIGTERM]);
        Ok(Self { signals: SignalDelivery::with_pipe(read, write, SignalOnly, caught)?, stopping: false })
    }

    /// Returns once no process of the task is left.
    pub fn run(
        &mut self,
        command: &mut Command,
        limit: Span,
        output: &mut Output,
        minder: &mut Minder<'_>,
    ) -> io::Result<Exit> {
        if self.stopping {
            return Ok(Exit::Stopped { cut_short: Span::ZERO });
        }
        let (started, paused_before) = (Instant::now(), minder.paused());
        // In a group of its own, so that a script's `kill 0` spares the runner.
        let mut leader = match minder.spawn(command.process_group(0)) {
            Ok(child) => Leader { pid: Pid::from_child(&child), ended: None },
            Err(error) => return Ok(Exit::NotStarted(error)),
        };
        let (mut any_left, mut verdict, mut paused) = (true, None, Span::ZERO);
        while leader.ended.is_none() && !self.stopping && verdict.is_none() {
            let due =
                if minder.is_paused() { minder.next_look } else { started + Duration::from(limit + paused) };
            if Instant::now() >= due && !minder.is_paused() {
                break;
            }
            any_left = self.attend(&mut leader, output, due.min(minder.next_look))?;
            verdict = minder.look().filter(|_| leader.ended.is_none());
            paused = minder.paused() - paused_before;
        }
        let timed_out = leader.ended.is_none() && !self.stopping;

        if let Some((at, exit_code)) = leader.ended {
            // An engine signals a job's processes one by one, and may reach the task before the runner.
            let signalled = [128 + SIGTERM, 128 + SIGKILL].contains(&exit_code.into());
            while (any_left || signalled) && !self.stopping && Instant::now() < at + LINGER {
                any_left = self.attend(&mut leader, output, at + LINGER)?;
            }
        }
        let stopped = self.stopping;
        for (signal, patience, every) in [(Signal::TERM, GRACE, GRACE), (Signal::KILL, KILLING, LINGER)] {
            let until = Instant::now() + patience;
            while any_left && Instant::now() < until {
                signal_descendants(signal);
                if minder.is_paused() {
                    continue_descendants();
                }
                let again = Instant::now() + every;
                while any_left && Instant::now() < again {
                    any_left = self.attend(&mut leader, output, again)?;
                }
            }
        }
        output.drain()?;
        minder.handle_task_end();
        let (at, exit_code) = leader.ended.unwrap_or((Instant::now(), 128 + SIGKILL as u8));
        let used = Span::from(at - started) - paused;
        Ok(match verdict {
            _ if stopped => Exit::Stopped { cut_short: used },
            Some(verdict) => Exit::Dismissed { verdict, cut_short: used },
            None => Exit::Ended(TaskResult { exit_code, timed_out, used }),
        })
    }

    /// Handles what happens next, or nothing by `until`. True if any process is left.
    fn attend(&mut self, leader: &mut Leader, output: &mut Output, until: Instant) -> io::Result<bool> {
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        let [stdout, stderr] = output.pipes();
        let mut watched = [
            PollFd::new(self.signals.get_read(), PollFlags::IN),
            PollFd::new(stdout, PollFlags::IN),
            PollFd::new(stderr, PollFlags::IN),
        ];
        match poll(&mut watched, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        if watched[1..].iter().any(|pipe| !pipe.revents().is_empty()) {
            output.drain()?;
        }
        for signal in self.signals.pending() {
            self.stopping |= signal == SIGTERM;
            if PASSED_ON.contains(&signal) && leader.ended.is_none() {
                Signal::from_named_raw(signal).map(|signal| kill_process(leader.pid, signal));
            }
        }
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == leader.pid => {
                    let code =
                        status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    leader.ended = Some((Instant::now(), code.unwrap_or(255) as u8));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return Ok(true),
                Err(Errno::CHILD) => return Ok(false),
                Err(error) => return Err(error.into()),
            }
        }
    }
}
