//! What tasks print. It passes through the runner, so that a job never holds the files that are reported.

use std::fs::{File, OpenOptions};
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Context;
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptionsExt as _};
use feira_api::wire::Stream;

use crate::files::spool::{RunSpec, Spool};

/// The most that a pipe can hold, so that one pass empties it and an endless writer cannot hold up the runner.
const PIPE_BYTES: u64 = 1 << 20;

pub struct Output {
    /// Standard output, then standard error.
    channels: [Channel; 2],
    /// One file takes both, so they share a pipe and keep their order.
    merged: bool,
    /// A stranger's directory, outside which no copy is written, and its owner.
    jail: Option<(Dir, Option<u32>)>,
    /// How much more of the log is kept: one byte past the limit, by which the broker knows to note the cut.
    room: u64,
    buffer: Vec<u8>,
    is_mid_line: bool,
    trouble: Option<io::Error>,
}

/// The files that get a copy of one task's output.
#[derive(Default)]
pub struct Copies {
    pub paths: [Option<PathBuf>; 2],
    pub append: bool,
}

struct Channel {
    reader: PipeReader,
    writer: PipeWriter,
    path: PathBuf,
    log: Option<File>,
    copy: Option<File>,
}

impl Output {
    pub fn new(spool: &Spool, spec: &RunSpec) -> io::Result<Self> {
        let account = spec.account();
        let channel = |stream| {
            let (reader, writer) = io::pipe()?;
            rustix::io::ioctl_fionbio(&reader, true)?;
            // Only a pipe's owner can open it again as /dev/stdout.
            std::os::unix::fs::fchown(&writer, account, account)?;
            io::Result::Ok(Channel {
                reader,
                writer,
                path: spool.log_path(stream),
                log: None,
                copy: None,
            })
        };
        let files = &spec.payload.log_files;
        let jail = spec
            .stranger
            .as_ref()
            .map(|_| Dir::open_ambient_dir(".", ambient_authority()))
            .transpose()?;
        Ok(Self {
            channels: [channel(Stream::Stdout)?, channel(Stream::Stderr)?],
            merged: files.output.is_some()
                && (files.error.is_none() || files.error == files.output),
            jail: jail.map(|dir| (dir, account)),
            room: spec.log_bytes.saturating_add(1),
            buffer: Vec::new(),
            is_mid_line: false,
            trouble: None,
        })
    }

    pub fn connect(&self, command: &mut Command) -> io::Result<()> {
        command
            .stdout(self.channels[0].writer.try_clone()?)
            .stderr(self.channels[self.errors()].writer.try_clone()?);
        Ok(())
    }

    pub fn pipes(&self) -> [&PipeReader; 2] {
        self.channels.each_ref().map(|channel| &channel.reader)
    }

    pub fn open_copies(&mut self, copies: Copies) -> anyhow::Result<()> {
        for (place, path) in copies.paths.iter().enumerate() {
            let open = |path: &Path| {
                self.open(path, copies.append)
                    .with_context(|| format!("cannot write the log file {}", path.display()))
            };
            self.channels[place].copy = path.as_deref().map(open).transpose()?;
        }
        Ok(())
    }

    /// Records what the pipes hold.
    pub fn drain(&mut self) -> io::Result<()> {
        for place in 0..2 {
            self.buffer.clear();
            match (&self.channels[place].reader)
                .take(PIPE_BYTES)
                .read_to_end(&mut self.buffer)
            {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => self.record(place),
            }
        }
        Ok(())
    }

    /// Adds the runner's own words to standard error.
    pub fn remark(&mut self, words: &str) {
        self.buffer = words.into();
        self.record(self.errors());
    }

    /// Keeps the next task's standard output off this one's last line.
    pub fn end_line(&mut self) {
        if self.is_mid_line {
            self.buffer = b"\n".into();
            self.record(0);
        }
    }

    /// Makes the log durable, and tells if some of it was lost.
    pub fn finish(self) -> Option<String> {
        let synced = self
            .channels
            .iter()
            .filter_map(|channel| channel.log.as_ref())
            .try_for_each(File::sync_all);
        self.trouble
            .or(synced.err())
            .map(|error| format!("some of its output could not be written: {error}"))
    }

    fn errors(&self) -> usize {
        usize::from(!self.merged)
    }

    /// A full disk costs the job its log, not its run.
    fn record(&mut self, place: usize) {
        if let Some(last) = self.buffer.last().filter(|_| place == 0) {
            self.is_mid_line = *last != b'\n';
        }
        let Channel {
            path, log, copy, ..
        } = &mut self.channels[place];
        let kept = &self.buffer[..self
            .buffer
            .len()
            .min(self.room.try_into().unwrap_or(usize::MAX))];
        self.room -= kept.len() as u64;
        let logged = match log {
            _ if kept.is_empty() => Ok(()),
            Some(log) => log.write_all(kept),
            // A job that its engine has started again goes on with the same log.
            None => File::options()
                .append(true)
                .create(true)
                .open(path)
                .and_then(|file| log.insert(file).write_all(kept)),
        };
        let copied = copy
            .as_mut()
            .map_or(Ok(()), |copy| copy.write_all(&self.buffer));
        self.trouble = self.trouble.take().or(logged.and(copied).err());
    }

    /// Without blocking, since the name may be a pipe's.
    fn open(&self, path: &Path, append: bool) -> io::Result<File> {
        let parent = Path::new(".").join(path.parent().unwrap_or(path));
        let flags = libc::O_NONBLOCK | libc::O_APPEND | if append { 0 } else { libc::O_TRUNC };
        match &self.jail {
            Some((dir, account)) if path != Path::new("/dev/null") => {
                dir.create_dir_all(&parent)?;
                for made in parent.ancestors().filter(|made| made.file_name().is_some()) {
                    std::os::unix::fs::fchown(dir.open(made)?, *account, *account)?;
                }
                let mut options = cap_std::fs::OpenOptions::new();
                let file = dir
                    .open_with(path, options.write(true).create(true).custom_flags(flags))?
                    .into_std();
                std::os::unix::fs::fchown(&file, *account, *account).map(|()| file)
            }
            _ => {
                std::fs::create_dir_all(parent)?;
                OpenOptions::new()
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .custom_flags(flags)
                    .open(path)
            }
        }
    }
}
