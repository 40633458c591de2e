//! Where each format's reader puts what it finds, and the checks that hold for all of them.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use feira_core::Span;
use feira_core::predict::history::Record;

use super::runs::{Admission, Runs};
use super::{Options, Origin, ReadError, Summary};
use crate::cells::{LOST_LETTERS, has_lost_letters, quoted};
use crate::flaw::{Cause, Flaw};
use crate::input::{Input, unpacked};
use crate::size::in_words;

/// The most bad rows that are kept with their causes. All are counted.
const MOST_PROBLEMS: usize = 20;
/// The longest name of a job, a user or a queue. LSF names a job by its whole command.
const LONGEST_TEXT: usize = 64 << 10;
/// At this row a file is counted to its end, before its jobs take much memory.
const COUNT_AHEAD_AT: u64 = 200_000;

/// Where a row is: a word such as `line`, and a number.
pub type Place = (&'static str, u64);

pub struct Sink<'a> {
    pub options: &'a Options,
    pub summary: Summary,
    origin: Origin<'a>,
    /// None where the rows are only counted.
    runs: Option<&'a mut Runs>,
    take: &'a mut dyn FnMut(Record) -> io::Result<()>,
    rows: u64,
}

impl<'a> Sink<'a> {
    pub fn new(
        options: &'a Options,
        origin: Origin<'a>,
        runs: Option<&'a mut Runs>,
        take: &'a mut dyn FnMut(Record) -> io::Result<()>,
    ) -> Self {
        Self {
            options,
            summary: Summary::default(),
            origin,
            runs,
            take,
            rows: 0,
        }
    }

    pub fn finish(self) -> Result<Summary, ReadError> {
        match self
            .summary
            .problems
            .first()
            .filter(|_| self.summary.jobs == 0)
        {
            Some(first) => Err(ReadError::Unusable(format!(
                "none of its rows can be read; {first}"
            ))),
            None => Ok(self.summary),
        }
    }

    /// Takes a job, or counts a bad row.
    pub fn put(&mut self, place: Place, mut row: Result<Record, Flaw>) -> Result<(), ReadError> {
        // A record is large, so it stays where it is until it is handed on.
        let record = match &mut row {
            Ok(record) => record,
            Err(flaw) => return self.skip(place, flaw),
        };
        record.complete();
        if let Err(flaw) = check(record) {
            return self.skip(place, &flaw);
        }
        self.count_job()?;
        let Some(runs) = &mut self.runs else {
            return Ok(());
        };
        let Admission {
            is_handed_on,
            is_repeated,
        } = runs.admit(record, self.origin.site);
        self.summary.repeated += u64::from(is_repeated);
        match row {
            Ok(record) if is_handed_on => (self.take)(record).map_err(ReadError::Taking),
            _ => Ok(()),
        }
    }

    pub fn skip(&mut self, (unit, number): Place, flaw: &Flaw) -> Result<(), ReadError> {
        let problem = || format!("{unit} {number}: {}", flaw.words);
        if flaw.cause == Cause::Fatal {
            return Err(ReadError::Unusable(problem()));
        }
        *self.summary.skipped.entry(flaw.cause).or_default() += 1;
        if self.summary.problems.len() < MOST_PROBLEMS {
            self.summary.problems.push(problem());
        }
        self.count_row()
    }

    pub fn count_job(&mut self) -> Result<(), ReadError> {
        self.summary.jobs += 1;
        self.count_row()
    }

    /// Reads a format in which each line stands alone. `record` gives None for a line that is about
    /// no job.
    pub fn each_line(
        &mut self,
        input: &mut Input<'_>,
        mut record: impl FnMut(&str, &mut Summary) -> Result<Option<Record>, Flaw>,
    ) -> Result<(), ReadError> {
        while let Some((number, line)) = input.line()? {
            if !line.trim().is_empty()
                && let Some(row) = record(line.trim(), &mut self.summary).transpose()
            {
                self.put(("line", number), row)?;
            }
        }
        Ok(())
    }

    fn count_row(&mut self) -> Result<(), ReadError> {
        self.rows += 1;
        if self.rows > self.options.most_rows {
            return Err(ReadError::Unusable(format!(
                "a history may have at most {} rows; `--max-rows` raises that",
                self.options.most_rows
            )));
        }
        match self.origin.path {
            Some(path) if self.rows == COUNT_AHEAD_AT && path.is_file() => {
                count_ahead(path, self.options)
            }
            _ => Ok(()),
        }
    }
}

fn check(record: &Record) -> Result<(), Flaw> {
    let Record {
        site,
        job,
        user,
        queue,
        name,
        start,
        end,
        runtime,
        ..
    } = record;
    if [site, job, user, queue, name]
        .iter()
        .any(|text| text.len() > LONGEST_TEXT)
    {
        let limit = in_words(LONGEST_TEXT as u64);
        return Err(Cause::Fatal.flaw(format!("a name is past the limit of {limit}")));
    }
    if let Some(text) = [site, user, queue]
        .into_iter()
        .find(|text| has_lost_letters(text))
    {
        return Err(Cause::Text.flaw(format!("{} {LOST_LETTERS}", quoted(text))));
    }
    if end.is_some() && end < start && *runtime == Some(Span::ZERO) {
        return Err(Cause::Order.flaw("it ends before it starts"));
    }
    Ok(())
}

/// Fails if a file has too many rows. It keeps none of them, and reads them only if there may be
/// that many.
fn count_ahead(path: &Path, options: &Options) -> Result<(), ReadError> {
    if may_have_more_rows(path, options.most_rows)? {
        let input = Input::open(File::open(path)?, options.longest_line)?;
        super::read_into(
            input,
            Sink::new(options, Origin::default(), None, &mut |_| Ok(())),
        )?;
    }
    Ok(())
}

/// Each row ends a line, or opens an object of JSON.
fn may_have_more_rows(path: &Path, most: u64) -> io::Result<bool> {
    let mut bytes = BufReader::with_capacity(1 << 17, unpacked(File::open(path)?)?);
    let mut counts = [0; 3];
    while counts.iter().all(|count| *count < most) {
        let chunk = bytes.fill_buf()?;
        if chunk.is_empty() {
            return Ok(false);
        }
        for (count, byte) in counts.iter_mut().zip(b"\n\r{") {
            *count += memchr::memchr_iter(*byte, chunk).count() as u64;
        }
        let length = chunk.len();
        bytes.consume(length);
    }
    Ok(true)
}
