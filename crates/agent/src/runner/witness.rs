//! Finding out whom a signal was sent to, so that a task gets each of Slurm's exactly once.
//!
//! Slurm signals a job in three ways: the batch script alone (`--signal=B:`, `scancel --batch`),
//! its process group (`scancel --full`), or every process (at the limit, and to cancel, preempt or
//! requeue). The runner stands where the script would, and sees the same signal each time. Two idle
//! processes tell the ways apart: one in the runner's group, and one in a group of its own, as the
//! task is.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use signal_hook::iterator::Signals;

use super::supervisor::CAUGHT;

/// How long after the runner's signal a witness may tell of its own. Slurm signals processes one by
/// one.
const LAG: Duration = Duration::from_millis(500);
/// What a witness prints first, once it catches signals.
const READY: u8 = 0;

/// Who got a signal that reached the runner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    RunnerAlone,
    Group,
    EveryProcess,
}

/// The two witnesses. They end when this is dropped, or with the runner.
pub struct Witnesses {
    in_group: Witness,
    apart: Witness,
}

struct Witness {
    child: Child,
    words: ChildStdout,
    /// The signals that it has told of, and that nobody has asked about yet.
    seen: Vec<u8>,
}

impl Witnesses {
    pub fn start() -> io::Result<Self> {
        let command = || {
            let mut command = Command::new("/proc/self/exe");
            command
                .arg0("feira")
                .args(["runner", "--witness", "."])
                .env_clear();
            command
        };
        let mut both = Self {
            in_group: Witness::start(&mut command())?,
            apart: Witness::start(command().process_group(0))?,
        };
        both.in_group.words.read_exact(&mut [READY])?;
        both.apart.words.read_exact(&mut [READY])?;
        Ok(both)
    }

    pub fn reach(&mut self, signal: i32) -> Reach {
        let until = Instant::now() + LAG;
        match [&mut self.apart, &mut self.in_group].map(|witness| witness.has_seen(signal, until)) {
            [true, _] => Reach::EveryProcess,
            [false, true] => Reach::Group,
            [false, false] => Reach::RunnerAlone,
        }
    }
}

impl Witness {
    fn start(command: &mut Command) -> io::Result<Self> {
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let words = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            child,
            words,
            seen: Vec::new(),
        })
    }

    fn has_seen(&mut self, signal: i32, until: Instant) -> bool {
        loop {
            if let Some(index) = self.seen.iter().position(|seen| i32::from(*seen) == signal) {
                self.seen.remove(index);
                return true;
            }
            let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
            let mut said = [0];
            match poll(
                &mut [PollFd::new(&self.words, PollFlags::IN)],
                timeout.as_ref(),
            ) {
                Err(rustix::io::Errno::INTR) => {}
                Ok(1..) if self.words.read_exact(&mut said).is_ok() => self.seen.extend(said),
                _ => return false,
            }
        }
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        // Waiting closes its standard input, on which it ends.
        self.child.wait().ok();
    }
}

/// Is a witness: prints each signal's number as a byte, until standard input closes.
pub fn watch() -> anyhow::Result<u8> {
    let mut signals = Signals::new(CAUGHT)?;
    let tell = |byte: u8| {
        io::stdout()
            .write_all(&[byte])
            .and_then(|()| io::stdout().flush())
    };
    tell(READY)?;
    std::thread::spawn(move || signals.forever().try_for_each(|signal| tell(signal as u8)));
    io::copy(&mut io::stdin(), &mut io::sink())?;
    Ok(0)
}
