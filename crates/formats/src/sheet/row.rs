//! One row of a table, and its cells as names, numbers and times.

use std::fmt::Display;

use csv::StringRecord;

use super::header::is_named;
use super::{Habits, Header, Kind};
use crate::cells::{self, Readings, quoted};
use crate::flaw::{Cause, Flaw};
use crate::times::{Calendar, Moment, TimeError, is_iso, may_be_a_day};

const UNKNOWN: [&str; 9] = [
    "", "-", "na", "n/a", "#n/a", "nan", "null", "none", "unknown",
];
const TOTALS: &[&str] = &[
    "summe",
    "gesamt",
    "gesamtergebnis",
    "somme",
    "total geral",
    "total general",
    "totale",
    "totaal",
    "total",
    "totals",
    "grand total",
    "subtotal",
    "sum",
    "mean",
    "average",
];
/// The longest name of a host, in bytes.
const LONGEST_NAME: usize = 255;

/// One row. Its cells go by the indices of their columns in the reader's list.
pub struct Row<'a, const N: usize> {
    pub line: u64,
    pub(super) header: &'a Header<N>,
    pub(super) calendar: &'a Calendar,
    pub(super) habits: &'a Habits,
    pub(super) record: &'a StringRecord,
}

impl<'a, const N: usize> Row<'a, N> {
    /// Fails if its cells may have shifted.
    pub fn check_width(&self) -> Result<(), Flaw> {
        let (
            found,
            Header {
                width, least_width, ..
            },
        ) = (self.record.len(), self.header);
        let overflows = found > *width
            && self
                .record
                .iter()
                .skip(*width)
                .any(|cell| !cell.trim().is_empty());
        match overflows || found < *least_width {
            true => {
                Err(Cause::Shape.flaw(format!("it has {found} cells, and the header has {width}")))
            }
            false => Ok(()),
        }
    }

    /// Empty if the file has no such column.
    pub fn text(&self, column: usize) -> &'a str {
        let cell = self.header.positions[column].and_then(|position| self.record.get(position));
        cells::from_text(cell.unwrap_or_default().trim())
    }

    /// The text, unless it is one of the ways to say "unknown".
    pub fn given(&self, column: usize) -> Option<&'a str> {
        Some(self.text(column)).filter(|text| !is_among(text, &UNKNOWN))
    }

    /// A machine's name, which must tell it from every other.
    pub fn name(&self, column: usize) -> Result<&'a str, Flaw> {
        match self.text(column) {
            name if name.len() > LONGEST_NAME => Err(self.flaw(
                Cause::Fatal,
                column,
                format!("is past the limit of {LONGEST_NAME} bytes"),
            )),
            name if cells::has_lost_letters(name) => {
                Err(self.flaw(Cause::Text, column, cells::LOST_LETTERS))
            }
            name => Ok(name),
        }
    }

    /// A number that is not negative.
    pub fn number(&self, column: usize) -> Result<Option<f64>, Flaw> {
        self.given(column)
            .map(|text| self.number_in(column, text))
            .transpose()
    }

    /// The same of a part of a cell, such as the one before its unit.
    pub fn number_in(&self, column: usize, text: &str) -> Result<f64, Flaw> {
        match self.resolve(column, text, Readings::of(text))? {
            Some(number) if number >= 0.0 => Ok(number),
            Some(_) => Err(self.flaw(Cause::Number, column, "is negative")),
            None => Err(self.flaw(Cause::Number, column, "is no number")),
        }
    }

    /// Seconds, or a date and a time of day.
    pub fn time(&self, column: usize) -> Result<Option<Moment>, Flaw> {
        let Some(text) = self.given(column) else {
            return Ok(None);
        };
        let flaw = |error: TimeError| self.flaw(error.cause(), column, error);
        let seconds = match is_iso(text) {
            true => None,
            false => self.resolve(column, text, Readings::of(text))?,
        };
        let Some(seconds) = seconds else {
            return self.calendar.date_and_time(text).map(Some).map_err(flaw);
        };

        // A whole number may still turn out to be seconds further down.
        if may_be_a_day(seconds) && !self.habits.counts_seconds() {
            if seconds.fract() > 0.0 {
                return Err(flaw(TimeError::DayNumber));
            }
            self.habits
                .note_day_number(self.line, || flaw(TimeError::DayNumber));
        }
        Moment::of_seconds(seconds, text).map(Some).map_err(flaw)
    }

    pub fn flaw(&self, cause: Cause, column: usize, words: impl Display) -> Flaw {
        let (name, _) = self.header.columns[column];
        cause.flaw(format!("{name} {} {words}", quoted(self.text(column))))
    }

    /// Whether the row is neither empty, nor a total, nor the header of a file that was joined on.
    pub(super) fn is_data(&self) -> bool {
        let of_kind = |wanted: Kind| {
            (0..N).filter(move |&column| {
                self.header.positions[column].is_some() && self.header.columns[column].1 == wanted
            })
        };
        let says_total = |column| is_among(self.text(column).trim_end_matches(':'), TOTALS);
        let is_total = || {
            (of_kind(Kind::Name).any(says_total) || of_kind(Kind::Time).any(says_total))
                && of_kind(Kind::Time).all(|column| {
                    self.calendar.time(self.text(column)) == Err(TimeError::Malformed)
                })
        };
        !self.record.as_slice().trim().is_empty() && !self.is_the_header() && !is_total()
    }

    /// Whether the row names the header's columns, but in other places.
    pub(super) fn is_another_header(&self) -> bool {
        let is_somewhere = |column: usize| {
            self.record
                .iter()
                .any(|cell| is_named(cell, self.header.columns[column].0))
        };
        self.record
            .iter()
            .all(|cell| !cell.starts_with(|c: char| c.is_ascii_digit()))
            && self.known_columns().all(is_somewhere)
            && !self.is_the_header()
    }

    fn is_the_header(&self) -> bool {
        self.known_columns()
            .all(|column| is_named(self.text(column), self.header.columns[column].0))
    }

    fn known_columns(&self) -> impl Iterator<Item = usize> {
        (0..N).filter(|&column| self.header.positions[column].is_some())
    }

    /// The number that a cell means in this file, if it is one.
    fn resolve(&self, column: usize, text: &str, readings: Readings) -> Result<Option<f64>, Flaw> {
        let (_, kind) = self.header.columns[column];
        self.habits.learn(kind, readings);
        let possible = match kind {
            Kind::UpTo(most) => readings.filter(|number| number <= most),
            _ => readings,
        };
        let (Some(one), Some(other)) = (possible.with_a_point, possible.with_a_comma) else {
            return Ok(possible.any().or(readings.any()));
        };

        let chosen = possible.only().or_else(|| {
            self.habits
                .choose(kind, possible, text, self.header.separator)
        });
        chosen.map(Some).ok_or_else(|| {
            let words = format!("could be {one} or {other}; write it with no mark for thousands, or with other than three decimals");
            self.flaw(Cause::Fatal, column, words)
        })
    }
}

fn is_among(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}
