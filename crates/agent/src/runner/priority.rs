//! Starting tasks at Linux's lowest priorities. Those belong to a thread, so one thread starts the
//! tasks, and the runner itself stays quick enough to stop them.

use std::io;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

const NICEST: i32 = 19;

/// The thread that starts tasks at the lowest priorities.
pub struct LowPriority {
    commands: Sender<Command>,
    started: Receiver<(Command, io::Result<Child>)>,
}

impl LowPriority {
    pub fn new() -> io::Result<Self> {
        let ((commands, wanted), (answers, started)) =
            (mpsc::channel::<Command>(), mpsc::channel());
        let (tell, told) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            tell.send(crate::kernel::thread_id()).ok();
            for mut command in wanted {
                let child = command.spawn();
                answers.send((command, child)).ok();
            }
        })?;
        let thread = told.recv().map_err(io::Error::other)?;
        rustix::process::setpriority_process(Some(thread), NICEST)?;
        // These go lower still, where util-linux is installed.
        for (program, options) in [
            ("chrt", ["--idle", "--pid", "0"]),
            ("ionice", ["--class", "3", "--pid"]),
        ] {
            let mut command = Command::new(program);
            command.args(options).arg(thread.as_raw_pid().to_string());
            command
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .status()
                .ok();
        }
        lower_the_session();
        Ok(Self { commands, started })
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        self.commands
            .send(std::mem::replace(command, Command::new("")))
            .map_err(io::Error::other)?;
        let child;
        (*command, child) = self.started.recv().map_err(io::Error::other)?;
        child
    }
}

/// A desktop kernel shares the CPUs among sessions first. It takes ten changes a second from all
/// plain users.
fn lower_the_session() {
    for _ in 0..20 {
        match std::fs::write("/proc/self/autogroup", NICEST.to_string()) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(100))
            }
            _ => break,
        }
    }
}
