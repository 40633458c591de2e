//! A policy in another process, which answers each line of JSON with one.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// How long an answer may take, unless the user says otherwise.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// An answer may be this much longer than four times all the questions so far.
const LONGEST_ANSWER: u64 = 4 << 20;
/// How long a program gets to end by itself.
const GRACE: Duration = Duration::from_millis(500);

pub struct Program {
    command: String,
    child: Child,
    patience: Duration,
    questions: Option<Sender<Vec<u8>>>,
    answers: Receiver<io::Result<Vec<u8>>>,
}

impl Program {
    /// Starts the program if `name` is `exec:COMMAND`. The command is split as a shell would, but
    /// no shell runs it.
    pub fn named(name: &str, patience: Duration) -> Result<Option<Self>, Error> {
        let Some(command) = name.strip_prefix("exec:") else {
            return Ok(None);
        };
        let words = shlex::split(command).unwrap_or_default();
        let (program, arguments) = words
            .split_first()
            .ok_or_else(|| Error::Input(format!("`{name}` holds no command")))?;
        let mut child = (Command::new(program).args(arguments).process_group(0))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| {
                Error::Input(format!("cannot start the policy `{command}`: {error}"))
            })?;
        let (mut input, output) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .expect("both are piped");
        let ((questions, asked), (answer, answers)) = (channel::<Vec<u8>>(), channel());
        // Either pipe can block, so a thread holds them.
        std::thread::spawn(move || {
            let (mut output, mut most) = (BufReader::new(output), LONGEST_ANSWER);
            for question in asked {
                let mut line = Vec::new();
                most += 4 * question.len() as u64;
                let read = input
                    .write_all(&question)
                    .and_then(|()| (&mut output).take(most).read_until(b'\n', &mut line));
                answer.send(read.map(|_| line)).ok();
            }
        });
        Ok(Some(Self {
            command: command.to_owned(),
            child,
            patience,
            questions: Some(questions),
            answers,
        }))
    }

    pub fn ask<T: DeserializeOwned>(&mut self, question: &impl Serialize) -> Result<T, Error> {
        let mut line = serde_json::to_vec(question).expect("a question has only text keys");
        line.push(b'\n');
        self.questions
            .iter()
            .for_each(|questions| drop(questions.send(std::mem::take(&mut line))));
        let fault = match self.answers.recv_timeout(self.patience) {
            Ok(Ok(line)) if !line.is_empty() => match serde_json::from_slice(&line) {
                Ok(answer) => return Ok(answer),
                Err(error) => {
                    let said = String::from_utf8_lossy(&line[..line.len().min(200)])
                        .trim_end()
                        .to_owned();
                    format!("gave an answer that cannot be read ({error}): {said}")
                }
            },
            Err(RecvTimeoutError::Timeout) => format!(
                "stalled: it gave no answer within {:?}. It must flush its output after each line; `--patience` waits longer",
                self.patience
            ),
            _ => match self.await_end() {
                Some(status) => format!("died without an answer ({status})"),
                None => "closed its input or output without an answer".into(),
            },
        };
        Err(self.fault(&fault))
    }

    pub fn fault(&self, deed: &str) -> Error {
        Error::Policy(format!("the policy `{}` {deed}", self.command))
    }

    fn await_end(&mut self) -> Option<ExitStatus> {
        let began = Instant::now();
        while began.elapsed() < GRACE && matches!(self.child.try_wait(), Ok(None)) {
            std::thread::sleep(Duration::from_millis(2));
        }
        self.child.try_wait().ok()?
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.questions = None;
        if self.await_end().is_none() {
            kill_process_group(Pid::from_child(&self.child), Signal::KILL).ok();
            self.child.wait().ok();
        }
    }
}
