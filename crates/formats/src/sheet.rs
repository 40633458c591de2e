//! A CSV file with named columns, also as a spreadsheet saves it: any separator, order or letter
//! case, a title above the header, and empty rows.

use std::borrow::Cow;
use std::io::{self, Read};

use csv::{ByteRecord, ReaderBuilder};

use crate::cells::{self, quoted};
use crate::input::{Input, ReadError, too_long};

const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// Where a file has each of the columns that its reader knows.
pub struct Header<const N: usize> {
    names: [&'static str; N],
    pub positions: [Option<usize>; N],
    /// The first of them that it has twice.
    repeated: Option<&'static str>,
    width: usize,
    separator: u8,
}

/// The rows below a header.
pub struct Sheet<'a, const N: usize> {
    header: Header<N>,
    reader: csv::Reader<Metered<'a>>,
    record: ByteRecord,
    lines_above: u64,
}

/// One row. Its cells go by the indices of their names in the reader's list.
pub struct Row<'a, const N: usize> {
    pub line: u64,
    header: &'a Header<N>,
    record: &'a ByteRecord,
}

/// Ends the input where one row has taken more than a line may, as after a quote that is never
/// closed.
struct Metered<'a> {
    input: Input<'a>,
    left: usize,
}

impl<const N: usize> Header<N> {
    /// Reads a line as a header, with the separator that finds the most of `names`.
    pub fn of(line: &str, names: [&'static str; N]) -> Self {
        let by_separator = SEPARATORS.map(|separator| {
            let cells: Vec<String> = split(line, separator)
                .iter()
                .map(|cell| plain_name(cell))
                .collect();
            let position = |name: &str| cells.iter().position(|cell| *cell == plain_name(name));
            let repeated = names.into_iter().find(|name| {
                cells
                    .iter()
                    .filter(|cell| **cell == plain_name(name))
                    .count()
                    > 1
            });
            Self {
                names,
                positions: names.map(position),
                repeated,
                width: cells.len(),
                separator,
            }
        });
        by_separator
            .into_iter()
            .rev()
            .max_by_key(Self::found)
            .expect("there are separators")
    }

    pub fn found(&self) -> usize {
        self.positions.iter().flatten().count()
    }
}

impl<'a, const N: usize> Sheet<'a, N> {
    /// Passes over lines until one `is_header`. None if there is none.
    pub fn open(
        mut input: Input<'a>,
        names: [&'static str; N],
        is_header: impl Fn(&Header<N>) -> bool,
    ) -> Result<Option<Self>, ReadError> {
        for _ in 0..1000 {
            let Some((lines_above, line)) = input.line()? else {
                break;
            };
            let header = Header::of(&line, names);
            if !is_header(&header) {
                continue;
            }
            if let Some(name) = header.repeated {
                return Err(ReadError::Unusable(format!(
                    "line {lines_above}: there are two columns `{name}`"
                )));
            }
            let mut builder = ReaderBuilder::new();
            builder
                .delimiter(header.separator)
                .has_headers(false)
                .flexible(true);
            let reader = builder.from_reader(Metered { input, left: 0 });
            return Ok(Some(Self {
                header,
                reader,
                record: ByteRecord::new(),
                lines_above,
            }));
        }
        Ok(None)
    }

    /// The next row that is not empty.
    pub fn row(&mut self) -> Result<Option<Row<'_, N>>, ReadError> {
        loop {
            let most = self.reader.get_ref().input.longest_line;
            self.reader.get_mut().left = most.saturating_add(1);
            let first_line = self.lines_above + self.reader.position().line();
            if !self
                .reader
                .read_byte_record(&mut self.record)
                .map_err(io::Error::from)?
            {
                return Ok(None);
            }
            if self.reader.get_ref().left == 0 {
                return Err(too_long(first_line, most));
            }
            if !self.record.as_slice().trim_ascii().is_empty() {
                // The reader counts the empty lines before a row, and the line feed of a pair, as
                // part of it.
                let within = memchr::memchr_iter(b'\n', self.record.as_slice()).count() as u64;
                let line =
                    first_line.max(self.lines_above + self.reader.position().line() - within - 1);
                return Ok(Some(Row {
                    line,
                    header: &self.header,
                    record: &self.record,
                }));
            }
        }
    }
}

impl<const N: usize> Row<'_, N> {
    /// Fails if its cells may have shifted.
    pub fn check_width(&self) -> Result<(), String> {
        let needed = self
            .header
            .positions
            .iter()
            .flatten()
            .max()
            .map_or(0, |last| last + 1);
        let overflows = self
            .record
            .iter()
            .skip(self.header.width)
            .any(|cell| !cell.trim_ascii().is_empty());
        match overflows || self.record.len() < needed {
            true => Err(format!(
                "it has {} cells, and the header has {}",
                self.record.len(),
                self.header.width
            )),
            false => Ok(()),
        }
    }

    /// Empty if the file has no such column.
    pub fn text(&self, column: usize) -> Cow<'_, str> {
        let cell = self.header.positions[column]
            .and_then(|position| self.record.get(position))
            .unwrap_or_default();
        match String::from_utf8_lossy(cell) {
            Cow::Borrowed(text) => cells::from_text(text.trim()).into(),
            Cow::Owned(text) => cells::from_text(text.trim()).to_owned().into(),
        }
    }

    /// The text, unless it is one of the ways to say "unknown".
    pub fn given(&self, column: usize) -> Option<Cow<'_, str>> {
        let unknown = [
            "", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown",
        ];
        Some(self.text(column))
            .filter(|text| !unknown.iter().any(|word| text.eq_ignore_ascii_case(word)))
    }

    /// A number that is not negative.
    pub fn amount(&self, column: usize) -> Result<Option<f64>, String> {
        let read = |text: Cow<'_, str>| match cells::number(&text, self.header.separator == b';') {
            Some(number) if number >= 0.0 => Ok(number),
            Some(_) => Err(self.fault(column, "is negative")),
            None => Err(self.fault(column, "is no number")),
        };
        self.given(column).map(read).transpose()
    }

    pub fn fault(&self, column: usize, cause: impl std::fmt::Display) -> String {
        format!(
            "{} {} {cause}",
            self.header.names[column],
            quoted(&self.text(column))
        )
    }
}

impl Read for Metered<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.input).take(self.left as u64).read(into)?;
        self.left -= count;
        Ok(count)
    }
}

/// The cells of one line, some of which may be in quotes.
pub fn split(line: &str, separator: u8) -> Vec<String> {
    let mut reader = ReaderBuilder::new()
        .delimiter(separator)
        .has_headers(false)
        .from_reader(line.as_bytes());
    let first = reader.records().next().and_then(Result::ok);
    first
        .map(|cells| cells.iter().map(str::to_owned).collect())
        .unwrap_or_default()
}

/// `Time Limit (s)` is `time_limit_s`.
fn plain_name(name: &str) -> String {
    name.chars()
        .filter(|c| c.is_alphanumeric())
        .flat_map(char::to_lowercase)
        .collect()
}
