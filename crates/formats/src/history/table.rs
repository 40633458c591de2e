//! Feira's own CSV.

use std::io::{self, Write};

use feira_core::predict::history::{Fate, Record};
use feira_core::{Instant, Span};

use super::{Options, ReadError, Sink, sacct};
use crate::cells::{Calendar, TimeError, as_text};
use crate::duration;
use crate::input::Input;
use crate::sheet::{Header, Row, Sheet};

/// The last two are written only on request.
const COLUMNS: [&str; 17] = [
    "site",
    "job",
    "user",
    "queue",
    "name",
    "submit",
    "start",
    "end",
    "runtime_s",
    "cpus",
    "nodes",
    "gpus",
    "memory_mb",
    "time_limit_s",
    "state",
    "used_memory_mb",
    "cpu_time_s",
];
const TIMES: [usize; 3] = [5, 6, 7];

pub(super) fn is_header(line: &str) -> bool {
    is_ours(&Header::of(line, COLUMNS))
}

fn is_ours(header: &Header<17>) -> bool {
    header.positions[1].is_some() && header.positions[5..=8].iter().any(Option::is_some)
}

pub(super) fn read(
    input: Input<'_>,
    options: &Options,
    sink: &mut Sink<'_>,
) -> Result<(), ReadError> {
    let missing = "it has no header with the column `job` and one of `submit`, `start`, `end` and `runtime_s`";
    let mut sheet =
        Sheet::open(input, COLUMNS, is_ours)?.ok_or_else(|| ReadError::Unusable(missing.into()))?;
    let calendar = options.calendar();
    while let Some(row) = sheet.row()? {
        // Files that were joined repeat their header.
        if row.text(1).eq_ignore_ascii_case("job")
            && TIMES
                .iter()
                .any(|&time| row.text(time).eq_ignore_ascii_case(COLUMNS[time]))
        {
            continue;
        }
        let times = TIMES.map(|column| time(&row, column, &calendar));
        if let Some(position) = times
            .iter()
            .position(|time| *time == Err(TimeError::Ambiguous))
        {
            return Err(ReadError::Unusable(format!(
                "line {}: {}",
                row.line,
                row.fault(TIMES[position], TimeError::Ambiguous)
            )));
        }
        sink.put(("line", row.line), record(&row, times))?;
    }
    Ok(())
}

fn time(
    row: &Row<'_, 17>,
    column: usize,
    calendar: &Calendar,
) -> Result<Option<Instant>, TimeError> {
    row.given(column)
        .map(|text| calendar.time(&text))
        .transpose()
}

fn record(
    row: &Row<'_, 17>,
    times: [Result<Option<Instant>, TimeError>; 3],
) -> Result<Record, String> {
    row.check_width()?;
    let text = |column| row.text(column).into_owned();
    let time = |position: usize| times[position].map_err(|cause| row.fault(TIMES[position], cause));
    let span = |column| match row
        .given(column)
        .filter(|text| text.matches(':').count() == 2)
    {
        Some(clock) => duration::slurm(&clock)
            .map(Some)
            .ok_or_else(|| row.fault(column, "is no duration")),
        None => Ok(row.amount(column)?.map(Span::from_secs_f64)),
    };
    let count = |column| match row.amount(column)? {
        Some(count) if count.fract() != 0.0 || count > u32::MAX.into() => {
            Err(row.fault(column, "is no count"))
        }
        count => Ok(count.map(|count| count as u32)),
    };
    let size = |column| Ok::<_, String>(row.amount(column)?.map(|size| size.ceil() as u64));
    let state = row.given(14).map(|text| {
        let ours = Fate::ALL.into_iter().find(|fate| {
            text.replace([' ', '-'], "_")
                .eq_ignore_ascii_case(fate.as_str())
        });
        ours.or_else(|| sacct::fate(&text.to_uppercase()))
            .ok_or_else(|| row.fault(14, "is no state"))
    });
    Ok(Record {
        site: text(0),
        job: Some(text(1))
            .filter(|job| !job.is_empty())
            .ok_or("it names no job")?,
        user: text(2),
        queue: text(3),
        name: text(4),
        submit: time(0)?,
        start: time(1)?,
        end: time(2)?,
        runtime: span(8)?,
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
                .write_record(&COLUMNS[..self.width])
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
