//! The one way to read a table with named columns, also as a spreadsheet saves it: any encoding,
//! separator, order or letter case, a title above the header, empty rows, and totals below.

mod habits;
mod header;
mod row;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io::{self, Read};

use csv::{ReaderBuilder, StringRecord};

use crate::flaw::Cause;
use crate::input::{Input, ReadError, too_long};
use crate::times::Calendar;
use habits::Habits;
pub use header::{Header, split};
pub use row::Row;

/// How many lines may stand above the header.
const LONGEST_TITLE: usize = 1000;

/// What a column holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// What a row is about, such as a job or a machine.
    Name,
    Text,
    Time,
    /// A number that is whole as a rule.
    Count,
    /// A number that is never above this.
    UpTo(f64),
}

/// The columns that a reader knows. A row's cells go by their indices here.
pub type Columns<const N: usize> = [(&'static str, Kind); N];

/// The rows below a header.
pub struct Sheet<'a, const N: usize> {
    header: Header<N>,
    calendar: Calendar,
    habits: Habits,
    reader: csv::Reader<Lines<'a>>,
    record: StringRecord,
}

/// Hands a file on one line at a time, so that its count of lines tells where a record has ended.
/// It ends where one record has taken more than a line may.
struct Lines<'a> {
    input: Input<'a>,
    line: VecDeque<u8>,
    left: usize,
    has_ended: bool,
}

impl<'a, const N: usize> Sheet<'a, N> {
    /// Passes over lines until one `is_header`. None if there is none.
    pub fn open(
        mut input: Input<'a>,
        columns: &'static Columns<N>,
        calendar: Calendar,
        is_header: impl Fn(&Header<N>) -> bool,
    ) -> Result<Option<Self>, ReadError> {
        for _ in 0..LONGEST_TITLE {
            let Some((number, line)) = input.line()? else {
                break;
            };
            let Some(header) = Header::of(line, columns).filter(&is_header) else {
                continue;
            };
            if let Some(name) = header.repeated {
                let flaw = Cause::Fatal.flaw(format!("there are two columns `{name}`"));
                return Err(flaw.at_line(number));
            }

            let habits = Habits::of_the_first_rows(&input.lines_ahead(), &header);
            let reader = ReaderBuilder::new()
                .delimiter(header.separator)
                .has_headers(false)
                .flexible(true)
                .from_reader(Lines {
                    input,
                    line: VecDeque::new(),
                    left: 0,
                    has_ended: false,
                });
            return Ok(Some(Self {
                header,
                calendar,
                habits,
                reader,
                record: StringRecord::new(),
            }));
        }
        Ok(None)
    }

    pub fn header(&self) -> &Header<N> {
        &self.header
    }

    /// The next row that is about something: not an empty one, a total, or the header again.
    pub fn row(&mut self) -> Result<Option<Row<'_, N>>, ReadError> {
        while let Some(line) = self.read_record()? {
            if self.row_at(line).is_another_header() {
                let words = "a header with the columns in another order begins here; make a file of each part";
                return Err(Cause::Fatal.flaw(words).at_line(line));
            }
            if self.row_at(line).is_data() {
                return Ok(Some(self.row_at(line)));
            }
        }
        self.habits.check_day_numbers().map(|()| None)
    }

    fn row_at(&self, line: u64) -> Row<'_, N> {
        Row {
            line,
            header: &self.header,
            calendar: &self.calendar,
            habits: &self.habits,
            record: &self.record,
        }
    }

    /// Reads the next record, and returns the line on which it starts.
    fn read_record(&mut self) -> Result<Option<u64>, ReadError> {
        let most = self.reader.get_ref().input.longest_line;
        self.reader.get_mut().left = most.saturating_add(2);
        let has_read = self
            .reader
            .read_record(&mut self.record)
            .map_err(unreadable)?;

        // A quote that is never closed takes in the last line's end too.
        let (
            text,
            Lines {
                input,
                left,
                has_ended,
                ..
            },
        ) = (self.record.as_slice(), self.reader.get_ref());
        let within = text
            .strip_suffix('\n')
            .filter(|_| *has_ended)
            .unwrap_or(text);
        let line = input
            .lines
            .saturating_sub(within.matches('\n').count() as u64);
        if self.has_swallowed_a_row() {
            let words = "a quote opens here and takes in the next rows; close it, or remove it";
            return Err(Cause::Fatal.flaw(words).at_line(line));
        }
        if *left == 0 {
            return Err(too_long(line, most));
        }
        Ok(has_read.then_some(line))
    }

    /// Whether a cell runs over several lines, and holds as many separators as a row does.
    fn has_swallowed_a_row(&self) -> bool {
        let has_lines = |text: &str| text.contains('\n');
        let cells_in = |text: &str| text.split(char::from(self.header.separator)).count();
        has_lines(self.record.as_slice())
            && self
                .record
                .iter()
                .any(|cell| has_lines(cell) && cells_in(cell) >= self.header.width)
    }
}

impl Read for Lines<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.line.is_empty() && self.left > 0 {
            match self.input.byte_line().map_err(io::Error::other)? {
                Some((_, line)) => {
                    self.left = self.left.saturating_sub(line.len() + 1);
                    self.line.extend(line);
                    self.line.push_back(b'\n');
                }
                None => self.has_ended = true,
            }
        }
        self.line.read(into)
    }
}

/// The error that [`Lines`] has met.
fn unreadable(error: csv::Error) -> ReadError {
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error.downcast().unwrap_or_else(ReadError::Io),
        other => ReadError::Unusable(format!("{other:?}")),
    }
}
