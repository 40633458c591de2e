//! Exit statuses, and the line that an error becomes.

use std::process::ExitCode;

use feira_api::Error;

use crate::home::Home;
use crate::output;

/// The status that the program exits with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit(pub u8);

/// Something that the user typed cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

impl Exit {
    pub const DONE: Self = Self(0);
    pub const FAILED: Self = Self(1);
    pub const USAGE: Self = Self(2);
    pub const REFUSED: Self = Self(3);
    /// The status of an agent over SSH whose site the last one still has: `EX_TEMPFAIL`.
    pub const SITE_TAKEN: Self = Self(75);
    /// The status of a job that reached its time limit. Only `run` gives this and the next.
    pub const TIME_LIMIT: Self = Self(124);
    pub const NOT_RUN: Self = Self(125);

    pub fn done_if(done: bool) -> Self {
        if done { Self::DONE } else { Self::FAILED }
    }

    /// The status by which a shell reports a program that a signal ended.
    pub fn of_signal(signal: i32) -> Self {
        Self(128 + signal as u8)
    }
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        exit.0.into()
    }
}

/// An error that exits as wrong usage.
pub fn usage(words: impl std::fmt::Display) -> anyhow::Error {
    Usage(format!("{words:#}")).into()
}

/// Whether whoever read the standard output has gone, as `head` does.
pub fn is_closed_output(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<std::io::Error>()
        .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe)
}

/// Prints an error. A command that `passes_on` a job's status keeps the low statuses for the job.
pub fn report(error: &anyhow::Error, passes_on: bool) -> Exit {
    if is_closed_output(error) {
        return Exit::of_signal(signal_hook::consts::SIGPIPE);
    }
    let (exit, hint) = match error.downcast_ref::<Error>() {
        Some(Error::Rejected { kind, .. }) if kind == "refused" => (Exit::REFUSED, ""),
        Some(Error::Rejected { kind, .. }) if kind == "invalid" || kind == "too_large" => {
            (Exit::USAGE, "")
        }
        Some(Error::Unreachable { url, .. }) if Home::find().is_ok_and(|home| home.serves(url)) => {
            (Exit::FAILED, "; start it with `feira up`")
        }
        _ if matches!(
            error.downcast_ref(),
            Some(feira_lab::policy::Error::Input(_))
        ) =>
        {
            (Exit::USAGE, "")
        }
        _ if error.is::<Usage>() => (Exit::USAGE, ""),
        _ => (Exit::FAILED, ""),
    };
    output::remark(format!("{error:#}{hint}"));
    if passes_on && exit != Exit::USAGE {
        Exit::NOT_RUN
    } else {
        exit
    }
}
