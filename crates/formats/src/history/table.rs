//! Feira's own CSV.

use std::io::{self, Write};

use feira_core::predict::history::{Fate, Record};
use feira_core::{Instant, Span};

use super::{ReadError, Sink, Summary, sacct, weighing};
use crate::cells::as_text;
use crate::duration;
use crate::flaw::{Cause, Flaw};
use crate::input::Input;
use crate::sheet::{Columns, Header, Kind, Row, Sheet};

const SECONDS: Kind = Kind::UpTo(f64::MAX);
/// The last two are written only on request.
const COLUMNS: Columns<17> = [
    ("site", Kind::Text),
    ("job", Kind::Name),
    ("user", Kind::Text),
    ("queue", Kind::Text),
    ("name", Kind::Text),
    ("submit", Kind::Time),
    ("start", Kind::Time),
    ("end", Kind::Time),
    ("runtime_s", SECONDS),
    ("cpus", Kind::Count),
    ("nodes", Kind::Count),
    ("gpus", Kind::Count),
    ("memory_mb", Kind::Count),
    ("time_limit_s", Kind::Count),
    ("state", Kind::Text),
    ("used_memory_mb", Kind::UpTo(f64::MAX)),
    ("cpu_time_s", SECONDS),
];

pub(super) fn is_header(line: &str) -> bool {
    Header::of(line, &COLUMNS).is_some_and(|header| is_ours(&header))
}

fn is_ours(header: &Header<17>) -> bool {
    header.positions[1].is_some() && header.positions[5..=8].iter().any(Option::is_some)
}

pub(super) fn read(input: Input<'_>, sink: &mut Sink<'_>) -> Result<(), ReadError> {
    let missing = "it has no header with the column `job` and one of `submit`, `start`, `end` and `runtime_s`";
    let mut sheet = Sheet::open(input, &COLUMNS, sink.options.calendar(), is_ours)?
        .ok_or_else(|| ReadError::Unusable(missing.into()))?;
    let others = sheet.header().in_other_units();
    sink.summary.columns_passed_over = others.map(|(cell, name)| (cell.to_owned(), name)).collect();
    while let Some(row) = sheet.row()? {
        let record = record(&row, &mut sink.summary);
        sink.put(("line", row.line), record)?;
    }
    Ok(())
}

fn record(row: &Row<'_, 17>, summary: &mut Summary) -> Result<Record, Flaw> {
    row.check_width()?;
    if is_rounded(row.text(1)) {
        return Err(row.flaw(
            Cause::Fatal,
            1,
            "has been rounded by a spreadsheet; save the column as text",
        ));
    }
    let text = |column| row.text(column).to_owned();
    let span = |column| match row
        .given(column)
        .filter(|text| text.matches(':').count() == 2)
    {
        Some(clock) => duration::slurm(clock)
            .map(Some)
            .ok_or_else(|| row.flaw(Cause::Time, column, "is no duration")),
        None => Ok(row.number(column)?.map(Span::from_secs_f64)),
    };
    let count = |column| match row.number(column)? {
        Some(count) if count.fract() != 0.0 || count > u32::MAX.into() => {
            Err(row.flaw(Cause::Number, column, "is no count"))
        }
        count => Ok(count.map(|count| count as u32)),
    };
    let size = |column| Ok::<_, Flaw>(row.number(column)?.map(|size| size.ceil() as u64));
    let state = row
        .given(14)
        .map(|text| fate(text).ok_or_else(|| row.flaw(Cause::State, 14, "is no state")));

    let (moments, runtime) = ([row.time(5)?, row.time(6)?, row.time(7)?], span(8)?);
    let [submit, start, end] = weighing::times(moments, runtime, summary);
    Ok(Record {
        site: text(0),
        job: Some(text(1))
            .filter(|job| !job.is_empty())
            .ok_or_else(|| Cause::Missing.flaw("it names no job"))?,
        user: text(2),
        queue: text(3),
        name: text(4),
        submit,
        start,
        end,
        runtime,
        cpus: count(9)?,
        nodes: count(10)?,
        gpus: count(11)?,
        memory_mb: size(12)?,
        time_limit: span(13)?,
        state: state.transpose()?,
        used_memory_mb: size(15)?,
        cpu_time: span(16)?,
    })
}

/// Whether an id looks like `1.23457E+11`.
fn is_rounded(id: &str) -> bool {
    let is_digits = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    matches!(id.as_bytes(), [b'1'..=b'9', b'.' | b',', ..])
        && id[2..]
            .split_once("E+")
            .is_some_and(|(digits, power)| is_digits(digits) && is_digits(power))
}

/// A state in Feira's words, or in Slurm's.
fn fate(text: &str) -> Option<Fate> {
    let spelt = text.replace([' ', '-'], "_");
    let ours = Fate::ALL
        .into_iter()
        .find(|fate| spelt.eq_ignore_ascii_case(fate.as_str()));
    ours.or_else(|| sacct::fate(&text.to_uppercase()))
}

/// Writes records as they come.
pub struct Writer<W: Write> {
    csv: csv::Writer<W>,
    width: usize,
    /// It is written with the first row, so that a file which cannot be read leaves nothing.
    has_header: bool,
}

impl<W: Write> Writer<W> {
    /// A writer of the table. With `usage`, the memory and CPU time that jobs used come last.
    pub fn new(out: W, usage: bool) -> Self {
        Self {
            csv: csv::Writer::from_writer(out),
            width: COLUMNS.len() - if usage { 0 } else { 2 },
            has_header: false,
        }
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        self.begin()?;
        let (time, span) = (
            |time: Option<Instant>| time.map(Instant::secs),
            |span: Option<Span>| span.map(Span::secs),
        );
        let size = |size: Option<u64>| size.map(|size| size.min(i64::MAX as u64) as i64);
        let texts = [
            &record.site,
            &record.job,
            &record.user,
            &record.queue,
            &record.name,
        ]
        .map(|text| as_text(text));
        let times = [
            time(record.submit),
            time(record.start),
            time(record.end),
            span(record.runtime),
        ];
        let counts = [record.cpus, record.nodes, record.gpus];
        let row = (
            texts,
            times,
            counts,
            record.memory_mb,
            span(record.time_limit),
            record.state.map(Fate::as_str),
        );
        let written = match self.width == COLUMNS.len() {
            true => self
                .csv
                .serialize((row, [size(record.used_memory_mb), span(record.cpu_time)])),
            false => self.csv.serialize(row),
        };
        written.map_err(into_io)
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.begin().and_then(|()| self.csv.flush())
    }

    fn begin(&mut self) -> io::Result<()> {
        match std::mem::replace(&mut self.has_header, true) {
            true => Ok(()),
            false => self
                .csv
                .write_record(COLUMNS[..self.width].iter().map(|(name, _)| name))
                .map_err(into_io),
        }
    }
}

/// Keeps the kind of an I/O error, by which a closed pipe is known.
pub fn into_io(error: csv::Error) -> io::Error {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    }
}
