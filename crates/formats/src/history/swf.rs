//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job, -1 for
//! unknown.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use feira_core::predict::history::{Fate, Record};
use feira_core::{Instant, Span};

use super::{ReadError, Sink};
use crate::cells::quoted;
use crate::input::Input;

const FIELDS: usize = 18;

pub(super) type Fields = [i64; FIELDS];

/// One line of a trace.
enum Line<'a> {
    /// A job's numbers, less their fractions, and whatever follows them.
    Job(Fields, &'a [u8]),
    /// A header's `; Key: number`.
    Setting(&'a str, i64),
    Blank,
}

impl<'a> Line<'a> {
    #[inline]
    fn read(line: &'a [u8]) -> Result<Self, String> {
        let mut rest = line.trim_ascii_start();
        match rest.first() {
            None => return Ok(Self::Blank),
            Some(b';' | b'#') => return Ok(setting(&rest[1..]).unwrap_or(Self::Blank)),
            Some(_) => {}
        }
        let mut fields = [0; FIELDS];
        for (index, field) in fields.iter_mut().enumerate() {
            let Some((number, after)) = leading_number(rest) else {
                let word = String::from_utf8_lossy(
                    rest.split(u8::is_ascii_whitespace)
                        .next()
                        .unwrap_or_default(),
                );
                return Err(match word.is_empty() {
                    true => format!("it has {index} of the {FIELDS} fields"),
                    false => format!("field {}, {}, is no number", index + 1, quoted(&word)),
                });
            };
            (*field, rest) = (number, after.trim_ascii_start());
        }
        // Dialects add words. One more number would mean that the others have shifted.
        match leading_number(rest) {
            Some(_) => Err(format!("it has more than {FIELDS} numbers")),
            None => Ok(Self::Job(fields, rest)),
        }
    }
}

#[inline(always)]
fn leading_number(text: &[u8]) -> Option<(i64, &[u8])> {
    // Half of a trace's fields are this.
    if let [b'-', b'1', b' ', rest @ ..] = text {
        return Some((-1, rest));
    }
    let (mut rest, mut number) = (text, 0i64);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        (rest, number) = (
            after,
            number.wrapping_mul(10).wrapping_add((digit - b'0').into()),
        );
    }
    match rest {
        [b' ' | b'\t', after @ ..] if text.len() - rest.len() <= 15 => Some((number, after)),
        _ => other_number(text),
    }
}

/// One with a sign, a fraction or an exponent, or the last of a line.
fn other_number(text: &[u8]) -> Option<(i64, &[u8])> {
    let word = text
        .split(u8::is_ascii_whitespace)
        .next()
        .filter(|word| !word.is_empty())?;
    let number = match word {
        b"-1" => -1.0,
        _ => str::from_utf8(word)
            .ok()?
            .parse()
            .ok()
            .filter(|number: &f64| number.abs() < 1e15)?,
    };
    Some((number as i64, &text[word.len()..]))
}

fn setting(comment: &[u8]) -> Option<Line<'_>> {
    let (key, value) = str::from_utf8(comment).ok()?.split_once(':')?;
    Some(Line::Setting(
        key.trim(),
        value.split_whitespace().next()?.parse().ok()?,
    ))
}

pub(super) fn is_row(line: &str) -> bool {
    matches!(Line::read(line.as_bytes()), Ok(Line::Job(..)))
}

pub(super) fn read(input: &mut Input<'_>, sink: &mut Sink<'_>) -> Result<(), ReadError> {
    each(input, sink, |sink, line, fields, rest| {
        sink.put(
            ("line", line),
            Ok(record(fields, rest, sink.summary.origin)),
        )
    })
}

/// Hands over each job's line number, fields and further words, and notes all else in the summary.
pub(super) fn each(
    input: &mut Input<'_>,
    sink: &mut Sink<'_>,
    mut take: impl FnMut(&mut Sink<'_>, u64, &Fields, &[u8]) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    while let Some((number, line)) = input.byte_line()? {
        let summary = &mut sink.summary;
        match Line::read(line) {
            Ok(Line::Job(fields, rest)) => take(sink, number, &fields, rest)?,
            Ok(Line::Setting("UnixStartTime", seconds)) => {
                summary.origin = Instant::from_secs(seconds)
            }
            Ok(Line::Setting("MaxProcs", cpus)) => {
                summary.cpus = cpus.try_into().ok().filter(|cpus| *cpus > 0)
            }
            Ok(_) => {}
            Err(cause) => sink.skip(("line", number), &cause),
        }
    }
    Ok(())
}

fn record(fields: &Fields, rest: &[u8], origin: Instant) -> Record {
    let known = |field: usize| Some(fields[field - 1]).filter(|number| *number >= 0);
    let positive = |field: usize| known(field).filter(|number| *number > 0);
    let text = |number: Option<i64>| number.map(|number| number.to_string()).unwrap_or_default();
    let cpus = positive(8)
        .or(positive(5))
        .and_then(|cpus| u32::try_from(cpus).ok());
    let total = |per_cpu: i64| {
        per_cpu
            .unsigned_abs()
            .saturating_mul(cpus.unwrap_or(1).into())
    };
    let submit = known(2).map(|seconds| origin + Span::from_secs(seconds));
    let after_wait = submit
        .zip(known(3))
        .map(|(submit, wait)| submit + Span::from_secs(wait));
    let runtime = known(4).map(Span::from_secs);
    let mut record = Record {
        job: fields[0].to_string(),
        user: text(known(12)),
        queue: text(known(15).or(known(16))),
        name: text(known(14)),
        submit,
        // A job that never ran left the queue at the end of its wait.
        start: after_wait.filter(|_| runtime.is_some()),
        end: after_wait.filter(|_| runtime.is_none()),
        runtime,
        cpus,
        memory_mb: positive(10).map(|size| total(size).div_ceil(1024)),
        time_limit: positive(9).map(Span::from_secs),
        state: match fields[10] {
            1 | 3 => Some(Fate::Completed),
            0 | 4 => Some(Fate::Failed),
            2 => Some(Fate::Requeued),
            5 => Some(Fate::Cancelled),
            _ => None,
        },
        used_memory_mb: positive(7).map(|size| total(size).div_ceil(1024)),
        cpu_time: known(6).map(|each| Span::from_secs(each) * cpus.unwrap_or(1)),
        ..Record::default()
    };
    // Alea's dialect adds the nodes and the queue's name, has memory in bytes, and makes up what
    // was used.
    if rest.starts_with(b"{") {
        record.queue = String::from_utf8_lossy(rest)
            .split_whitespace()
            .nth(1)
            .unwrap_or_default()
            .to_owned();
        record.memory_mb = positive(10).map(|bytes| bytes.unsigned_abs().div_ceil(1 << 20));
        (record.used_memory_mb, record.cpu_time, record.name) = (None, None, String::new());
    }
    record
}

/// Writes a trace. The format wants jobs by submit time, so they wait in a scratch file until all
/// are known.
pub struct Writer<S: Write> {
    scratch: BufWriter<S>,
    /// Each job's submit time in seconds, and where its line is in the scratch file.
    order: Vec<(i64, u64)>,
    written: u64,
    /// The numbers that stand for users, names and queues.
    numbers: [BTreeMap<String, usize>; 3],
    all_ids_are_numbers: bool,
    /// Jobs that have no submit time.
    pub left_out: u64,
}

impl<S: Read + Write + Seek> Writer<S> {
    pub fn new(scratch: S) -> Self {
        let scratch = BufWriter::new(scratch);
        Self {
            scratch,
            order: Vec::new(),
            written: 0,
            numbers: Default::default(),
            all_ids_are_numbers: true,
            left_out: 0,
        }
    }

    pub fn add(&mut self, record: &Record) -> io::Result<()> {
        let Some(submit) = record.submit else {
            self.left_out += 1;
            return Ok(());
        };
        let [users, names, queues] = &mut self.numbers;
        let [user, name, queue] = [
            (users, &record.user),
            (names, &record.name),
            (queues, &record.queue),
        ]
        .map(|(numbers, text)| {
            let next = numbers.len() + 1;
            if text.is_empty() {
                -1
            } else {
                numbers
                    .get(text)
                    .copied()
                    .unwrap_or_else(|| *numbers.entry(text.clone()).or_insert(next))
                    as i64
            }
        });
        let id = record.job.parse::<u64>();
        self.all_ids_are_numbers &= id.is_ok();
        let seconds = |span: Option<Span>| span.map_or(-1, Span::secs);
        let cpus = record.cpus.map_or(-1, i64::from);
        let per_cpu = |size: Option<u64>| {
            size.map_or(-1, |size| (size.min(1 << 38) * 1024) as i64 / cpus.max(1))
        };
        let wait = seconds(record.start.or(record.end).map(|left| left - submit));
        let cpu_time = record.cpu_time.map_or(-1, |time| time.secs() / cpus.max(1));
        let status = match record.state {
            Some(Fate::Completed) => 1,
            Some(Fate::Failed | Fate::TimedOut | Fate::Requeued) => 0,
            Some(Fate::Cancelled) => 5,
            _ => -1,
        };
        let (runtime, limit) = (seconds(record.runtime), seconds(record.time_limit));
        let (used, asked) = (per_cpu(record.used_memory_mb), per_cpu(record.memory_mb));
        let id = id.unwrap_or(0);
        let line = format!(
            "{id} {wait} {runtime} {cpus} {cpu_time} {used} {cpus} {limit} {asked} {status} {user} -1 {name} {queue} -1 -1 -1\n"
        );
        self.order.push((submit.secs(), self.written));
        self.written += line.len() as u64;
        self.scratch.write_all(line.as_bytes())
    }

    /// Jobs keep their ids if all are numbers, and are otherwise numbered from 1.
    pub fn finish(mut self, cpus: Option<u32>, out: &mut impl Write) -> io::Result<()> {
        self.order.sort_unstable();
        let origin = self.order.first().map_or(0, |(submit, _)| *submit);
        writeln!(
            out,
            "; Version: 2.2\n; Conversion: Feira\n; MaxJobs: {0}\n; MaxRecords: {0}",
            self.order.len()
        )?;
        writeln!(out, "; UnixStartTime: {origin}")?;
        cpus.iter()
            .try_for_each(|cpus| writeln!(out, "; MaxProcs: {cpus}"))?;
        let mut scratch = BufReader::with_capacity(
            1024,
            self.scratch
                .into_inner()
                .map_err(io::IntoInnerError::into_error)?,
        );
        let (mut at, mut line) = (scratch.seek(SeekFrom::Start(0))?, String::new());
        for (count, (submit, index)) in (1u64..).zip(self.order) {
            scratch.seek_relative(index as i64 - at as i64)?;
            line.clear();
            at = index + scratch.read_line(&mut line)? as u64;
            let (id, rest) = line.split_once(' ').unwrap_or_default();
            match self.all_ids_are_numbers {
                true => write!(out, "{id} {} {rest}", submit - origin)?,
                false => write!(out, "{count} {} {rest}", submit - origin)?,
            }
        }
        Ok(())
    }
}
