//! Job histories of every batch system, read as one kind of record, and written as CSV or SWF.

pub mod brief;
mod detect;
pub(crate) mod gridengine;
mod htcondor;
mod json;
mod lsf;
mod pbs;
mod runs;
mod sacct;
mod sink;
mod summary;
pub mod swf;
pub mod table;
#[cfg(test)]
mod tests;
mod weighing;

use std::io::{self, Read};
use std::path::Path;

use feira_core::Instant;
use feira_core::predict::history::Record;
use jiff::tz::TimeZone;

pub use crate::input::{LONGEST_LINE, ReadError};
pub use crate::times::DateOrder;
pub use htcondor::ATTRIBUTES as HTCONDOR_ATTRIBUTES;
pub use sacct::COLUMNS as SACCT_COLUMNS;
pub use summary::{Note, Summary};

use crate::input::Input;
use crate::times::Calendar;
use runs::Runs;
use sink::Sink;

/// The most rows of a file, unless the user raises it.
pub const MOST_ROWS: u64 = 10_000_000;

/// A kind of history file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Swf,
    /// Delimited or JSON.
    Sacct,
    /// PBS Pro, OpenPBS and Torque.
    Pbs,
    /// Its `accounting` file with colons or in JSON, or the text of `qacct -j`.
    GridEngine,
    /// Long or JSON.
    HtCondor,
    Lsf,
    Csv,
}

/// What a file does not say of itself, and the limits on it.
#[derive(Clone, Debug)]
pub struct Options {
    pub format: Option<Format>,
    /// The columns of `sacct` output that has no header.
    pub columns: Option<Vec<String>>,
    /// The zone of times that name none.
    pub zone: TimeZone,
    pub date_order: Option<DateOrder>,
    /// The bytes in a site's `LSF_UNIT_FOR_LIMITS`.
    pub lsf_unit: Option<u64>,
    pub longest_line: usize,
    pub most_rows: u64,
}

/// What is known of a file beside its content.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    /// The site of the jobs that name none.
    pub site: &'a str,
    /// Where it can be read a second time, so that one past the limit is refused early.
    pub path: Option<&'a Path>,
}

/// Reads files one after another, and hands over each run of a job once.
pub struct Reader<'a> {
    options: &'a Options,
    runs: Runs,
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
            lsf_unit: None,
            longest_line: LONGEST_LINE,
            most_rows: MOST_ROWS,
        }
    }
}

impl Options {
    pub fn calendar(&self) -> Calendar {
        Calendar {
            zone: self.zone.clone(),
            order: self.date_order,
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(options: &'a Options) -> Self {
        Self {
            options,
            runs: Runs::default(),
        }
    }

    /// Hands the jobs of a file, plain or gzip, to `take`. Those that have not ended are held back,
    /// since a later row may tell their end.
    pub fn read(
        &mut self,
        bytes: impl Read,
        origin: Origin<'_>,
        mut take: impl FnMut(Record) -> io::Result<()>,
    ) -> Result<Summary, ReadError> {
        let input = Input::open(bytes, self.options.longest_line)?;
        read_into(
            input,
            Sink::new(self.options, origin, Some(&mut self.runs), &mut take),
        )
    }

    /// The jobs that were held back.
    pub fn finish(self) -> impl Iterator<Item = Record> {
        self.runs.into_open()
    }
}

/// Hands each job of one file to `take`.
pub fn read(
    bytes: impl Read,
    options: &Options,
    mut take: impl FnMut(Record) -> io::Result<()>,
) -> Result<Summary, ReadError> {
    let mut reader = Reader::new(options);
    let summary = reader.read(bytes, Origin::default(), &mut take)?;
    reader
        .finish()
        .try_for_each(take)
        .map_err(ReadError::Taking)?;
    Ok(summary)
}

fn read_into(mut input: Input<'_>, mut sink: Sink<'_>) -> Result<Summary, ReadError> {
    let options = sink.options;
    let (format, is_json) = detect::format(&input.head(), options)?;
    match format {
        Format::Swf => swf::read(&mut input, &mut sink),
        Format::Sacct if is_json => sacct::json::read(input, &mut sink),
        Format::Sacct => sacct::read(&mut input, &mut sink),
        Format::Pbs => sink.each_line(&mut input, pbs::record),
        Format::GridEngine => gridengine::read(&mut input, &mut sink),
        Format::HtCondor if is_json => htcondor::read_json(input, &mut sink),
        Format::HtCondor => htcondor::read_long(&mut input, &mut sink),
        Format::Lsf => sink.each_line(&mut input, |line, summary| {
            lsf::record(line, options.lsf_unit, summary)
        }),
        Format::Csv => table::read(input, &mut sink),
    }?;
    sink.finish()
}

/// Unix seconds, where 0 stands for never.
fn unix_time(seconds: i64) -> Option<Instant> {
    (seconds > 0).then(|| Instant::from_secs(seconds))
}
