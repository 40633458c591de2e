//! The Standard Workload Format of the Parallel Workloads Archive: 18 numbers for each job, -1 for
//! unknown.

mod writer;

use std::collections::BTreeSet;

use feira_core::predict::history::{Fate, Record};
use feira_core::{Instant, Span};

use super::runs::hash;
use super::{Note, ReadError, Sink};
use crate::cells::quoted;
use crate::flaw::{Cause, Flaw};
use crate::input::Input;
pub use writer::{SIGNATURE, Writer};

const FIELDS: usize = 18;

/// The statuses of the lines that tell of one part of a job that was swapped out.
const PARTS: [i64; 3] = [2, 3, 4];
pub(super) type Fields = [i64; FIELDS];

/// One line of a trace.
enum Line<'a> {
    /// A job's numbers, less their fractions, and whatever follows them.
    Job(Fields, &'a [u8]),
    /// A header's `; Key: number`.
    Setting(&'a str, i64),
    Blank,
}

/// The lines of whole jobs so far, each as the job's number and a hash of the rest.
#[derive(Default)]
struct Seen {
    /// Those that came in the order of their numbers, as nearly all do.
    in_order: Vec<(i64, u64)>,
    others: BTreeSet<(i64, u64)>,
}

impl Seen {
    fn has_job(&self, job: i64) -> bool {
        self.in_order
            .binary_search_by_key(&job, |(job, _)| *job)
            .is_ok()
            || self
                .others
                .range((job, 0)..=(job, u64::MAX))
                .next()
                .is_some()
    }

    /// Notes a line, and returns whether it is new.
    fn add(&mut self, fields: &Fields) -> bool {
        let line = (
            fields[0],
            hash((fields[1], fields[2], fields[3], fields[11])),
        );
        if self.in_order.last().is_none_or(|(last, _)| *last < line.0) {
            self.in_order.push(line);
            return true;
        }
        self.in_order.binary_search(&line).is_err() && self.others.insert(line)
    }
}

impl<'a> Line<'a> {
    #[inline]
    fn read(line: &'a [u8]) -> Result<Self, Flaw> {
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
                    true => Cause::Shape.flaw(format!("it has {index} of the {FIELDS} fields")),
                    false => Cause::Number.flaw(format!(
                        "field {}, {}, is no number",
                        index + 1,
                        quoted(&word)
                    )),
                });
            };
            (*field, rest) = (number, after.trim_ascii_start());
        }
        // Dialects add words. One more number would mean that the others have shifted.
        match leading_number(rest) {
            Some(_) => Err(Cause::Shape.flaw(format!("it has more than {FIELDS} numbers"))),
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
    let mut seen = Seen::default();
    let count = |number: i64| u32::try_from(number).ok().filter(|count| *count > 0);
    while let Some((number, line)) = input.byte_line()? {
        let summary = &mut sink.summary;
        match Line::read(line) {
            Ok(Line::Job(fields, rest)) => match PARTS.contains(&fields[10]) {
                true if seen.has_job(fields[0]) => summary.note(Note::PartOfAJob),
                false if !seen.add(&fields) => {
                    summary.repeated += 1;
                    sink.count_job()?;
                }
                _ => take(sink, number, &fields, rest)?,
            },
            Ok(Line::Setting("UnixStartTime", seconds)) => {
                summary.origin = Instant::from_secs(seconds)
            }
            Ok(Line::Setting("MaxProcs", cpus)) => summary.cpus = count(cpus),
            Ok(Line::Setting("MaxNodes", nodes)) => summary.nodes = count(nodes),
            Ok(_) => {}
            Err(flaw) => sink.skip(("line", number), &flaw)?,
        }
    }

    // The format gives both only where a node has several processors.
    sink.summary.cpus = sink.summary.cpus.or(sink.summary.nodes);
    Ok(())
}

/// Alea's dialect goes on with a job's nodes, in braces.
fn is_aleas(rest: &[u8]) -> bool {
    rest.starts_with(b"{")
}

/// The memory that a job asked for in all. The format has KiB for each processor, and Alea's
/// dialect bytes for the job.
pub(super) fn memory_mb(fields: &Fields, rest: &[u8]) -> Option<u64> {
    let positive = |field: usize| {
        u64::try_from(fields[field - 1])
            .ok()
            .filter(|number| *number > 0)
    };
    let (size, cpus) = (positive(10)?, positive(8).or(positive(5)).unwrap_or(1));
    Some(if is_aleas(rest) {
        size.div_ceil(1 << 20)
    } else {
        size.saturating_mul(cpus).div_ceil(1024)
    })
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
        memory_mb: memory_mb(fields, rest),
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
    // Alea's dialect adds the queue's name, and makes up what was used.
    if is_aleas(rest) {
        record.queue = String::from_utf8_lossy(rest)
            .split_whitespace()
            .nth(1)
            .unwrap_or_default()
            .to_owned();
        (record.used_memory_mb, record.cpu_time, record.name) = (None, None, String::new());
    }
    record
}
