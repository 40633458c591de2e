//! Writing a history as a trace.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write};

use feira_core::Span;
use feira_core::predict::history::{Fate, Record};

/// The header line by which a trace that Feira has written is known.
pub const SIGNATURE: &str = "; Conversion: Feira";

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
            "; Version: 2.2\n{SIGNATURE}\n; MaxJobs: {0}\n; MaxRecords: {0}",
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
