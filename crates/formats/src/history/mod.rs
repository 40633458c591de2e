//! Job histories of every batch system, read as one kind of record, and written as CSV or SWF.

mod detect;
pub(crate) mod gridengine;
mod htcondor;
mod json;
mod lsf;
mod pbs;
mod sacct;
pub mod summary;
pub mod swf;
pub mod table;

use std::io::{self, Read};

use feira_core::Instant;
use feira_core::predict::history::Record;
use jiff::tz::TimeZone;

pub use crate::cells::DateOrder;
pub use crate::input::{LONGEST_LINE, ReadError};
pub use htcondor::ATTRIBUTES as HTCONDOR_ATTRIBUTES;
pub use sacct::COLUMNS as SACCT_COLUMNS;

use crate::cells::Calendar;
use crate::input::Input;

/// The most bad rows that are kept with their causes. All are counted.
const MOST_PROBLEMS: usize = 20;

/// A kind of history file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Swf,
    /// Delimited or JSON.
    Sacct,
    /// PBS Pro, OpenPBS and Torque.
    Pbs,
    GridEngine,
    /// Long or JSON.
    HtCondor,
    Lsf,
    Csv,
}

/// What a file does not say of itself.
#[derive(Clone, Debug)]
pub struct Options {
    pub format: Option<Format>,
    /// The columns of `sacct` output that has no header.
    pub columns: Option<Vec<String>>,
    /// The zone of times that name none.
    pub zone: TimeZone,
    pub date_order: Option<DateOrder>,
    pub longest_line: usize,
}

/// What a file held beside its jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub jobs: u64,
    pub skipped: u64,
    /// The first of the skipped rows: where each is, and what is wrong with it.
    pub problems: Vec<String>,
    /// The size of the site, if the file gives it.
    pub cpus: Option<u32>,
    /// What the file's own times count from.
    pub origin: Instant,
}

/// Where a format's reader puts what it finds.
struct Sink<'a> {
    take: &'a mut dyn FnMut(Record) -> io::Result<()>,
    summary: Summary,
}

impl Format {
    /// The formats, with the names that `--format` takes.
    pub const NAMES: [(&str, Self); 9] = [
        ("swf", Self::Swf),
        ("sacct", Self::Sacct),
        ("slurm", Self::Sacct),
        ("pbs", Self::Pbs),
        ("torque", Self::Pbs),
        ("gridengine", Self::GridEngine),
        ("htcondor", Self::HtCondor),
        ("lsf", Self::Lsf),
        ("csv", Self::Csv),
    ];
}

impl Default for Options {
    fn default() -> Self {
        Self {
            format: None,
            columns: None,
            zone: TimeZone::UTC,
            date_order: None,
            longest_line: LONGEST_LINE,
        }
    }
}

impl Options {
    fn calendar(&self) -> Calendar {
        Calendar {
            zone: self.zone.clone(),
            order: self.date_order,
        }
    }
}

/// Hands each job of a file, plain or gzip, to `take`, and keeps none.
pub fn read(
    bytes: impl Read,
    options: &Options,
    mut take: impl FnMut(Record) -> io::Result<()>,
) -> Result<Summary, ReadError> {
    let input = Input::open(bytes, options.longest_line)?;
    let layout = detect::format(&input.head(), options)?;
    read_as(input, layout, options, &mut take)
}

fn read_as(
    mut input: Input<'_>,
    (format, is_json): (Format, bool),
    options: &Options,
    take: &mut dyn FnMut(Record) -> io::Result<()>,
) -> Result<Summary, ReadError> {
    let mut sink = Sink {
        take,
        summary: Summary::default(),
    };
    match format {
        Format::Swf => swf::read(&mut input, &mut sink),
        Format::Sacct if is_json => sacct::json::read(input, &mut sink),
        Format::Sacct => sacct::read(&mut input, options, &mut sink),
        Format::Pbs => sink.each_line(&mut input, pbs::record),
        Format::GridEngine => sink.each_line(&mut input, gridengine::record),
        Format::HtCondor if is_json => htcondor::read_json(input, &mut sink),
        Format::HtCondor => htcondor::read_long(&mut input, &mut sink),
        Format::Lsf => sink.each_line(&mut input, lsf::record),
        Format::Csv => table::read(input, options, &mut sink),
    }?;
    sink.finish()
}

impl Sink<'_> {
    fn finish(self) -> Result<Summary, ReadError> {
        match &self.summary {
            Summary {
                jobs: 0, problems, ..
            } if !problems.is_empty() => Err(ReadError::Unusable(format!(
                "none of its rows can be read; {}",
                problems[0]
            ))),
            _ => Ok(self.summary),
        }
    }

    /// Takes a job, or counts a bad row. `index` is a word such as `line`, and a number.
    fn put(&mut self, index: (&str, u64), row: Result<Record, String>) -> Result<(), ReadError> {
        match row.map(Record::completed) {
            Ok(Record {
                start: Some(start),
                end: Some(end),
                runtime,
                ..
            }) if end < start && runtime == Some(Default::default()) => {
                self.skip(index, "it ends before it starts");
            }
            Ok(record) => {
                self.summary.jobs += 1;
                (self.take)(record).map_err(ReadError::Taking)?;
            }
            Err(cause) => self.skip(index, &cause),
        }
        Ok(())
    }

    fn skip(&mut self, (unit, number): (&str, u64), cause: &str) {
        self.summary.skipped += 1;
        if self.summary.problems.len() < MOST_PROBLEMS {
            self.summary
                .problems
                .push(format!("{unit} {number}: {cause}"));
        }
    }

    /// Reads a format in which each line stands alone. `record` gives None for a line that is about
    /// no job.
    fn each_line(
        &mut self,
        input: &mut Input<'_>,
        mut record: impl FnMut(&str) -> Result<Option<Record>, String>,
    ) -> Result<(), ReadError> {
        while let Some((number, line)) = input.line()? {
            if let Some(row) = (!line.trim().is_empty())
                .then(|| record(line.trim()))
                .and_then(Result::transpose)
            {
                self.put(("line", number), row)?;
            }
        }
        Ok(())
    }
}

/// Unix seconds, where 0 stands for never.
fn unix_time(seconds: i64) -> Option<Instant> {
    (seconds > 0).then(|| Instant::from_secs(seconds))
}

#[cfg(test)]
mod tests;
