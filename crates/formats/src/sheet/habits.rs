//! How one file writes its numbers and times, as far as its cells have shown.

use std::cell::{Cell, OnceCell};

use super::{Header, Kind, split};
use crate::cells::Readings;
use crate::flaw::Flaw;
use crate::input::ReadError;
use crate::times::may_be_a_day;

/// How many rows are looked at before the first is read.
const ROWS_AHEAD: usize = 1000;
/// A time below this counts from the start of a trace, since it would lie in 1973 or before.
const SMALL_SECONDS: f64 = 1e8;

#[derive(Default)]
pub struct Habits {
    /// Whether some number could only have a decimal point, and only a decimal comma.
    has_a_point: Cell<bool>,
    has_a_comma: Cell<bool>,
    /// Whether some time is a small number that cannot stand for a day.
    counts_seconds: Cell<bool>,
    /// The first time that may stand for a day, with its line.
    day_number: OnceCell<(u64, Flaw)>,
}

impl Habits {
    /// Looks ahead at the start of a table.
    pub fn of_the_first_rows<const N: usize>(lines_ahead: &str, header: &Header<N>) -> Self {
        let habits = Self::default();
        let lines = lines_ahead
            .split(['\n', '\r'])
            .filter(|line| !line.is_empty())
            .take(ROWS_AHEAD);
        for cells in lines
            .map(|line| split(line, header.separator))
            .filter(|cells| cells.len() == header.width)
        {
            for (position, (_, kind)) in header.positions.iter().zip(header.columns) {
                if let Some(position) =
                    position.filter(|_| !matches!(kind, Kind::Name | Kind::Text))
                {
                    habits.learn(
                        *kind,
                        Readings::of(cells[position].trim_matches([' ', '%'])),
                    );
                }
            }
        }
        habits
    }

    pub fn learn(&self, kind: Kind, readings: Readings) {
        match (readings.with_a_point, readings.with_a_comma) {
            (Some(_), None) => self.has_a_point.set(true),
            (None, Some(_)) => self.has_a_comma.set(true),
            _ => {}
        }
        let is_small = |seconds| seconds > 0.0 && seconds < SMALL_SECONDS && !may_be_a_day(seconds);
        if kind == Kind::Time && readings.only().is_some_and(is_small) {
            self.counts_seconds.set(true);
        }
    }

    /// Chooses between the two readings of a cell such as `12.500`. The file's other numbers
    /// decide, or else the mark that goes with its separator. None if that leaves a doubt.
    pub fn choose(&self, kind: Kind, readings: Readings, text: &str, separator: u8) -> Option<f64> {
        match (self.has_a_point.get(), self.has_a_comma.get(), separator) {
            (true, false, _) => readings.with_a_point,
            (false, true, _) => readings.with_a_comma,
            (_, _, b',') => readings.with_a_point,
            _ if kind == Kind::Count => readings.filter(|number| number.fract() == 0.0).only(),
            (_, _, b';') => readings.with_a_comma.filter(|_| text.contains(',')),
            _ => readings.with_a_point.filter(|_| text.contains('.')),
        }
    }

    /// Whether the file's times are known to be seconds, also where they look like days.
    pub fn counts_seconds(&self) -> bool {
        self.counts_seconds.get()
    }

    pub fn note_day_number(&self, line: u64, flaw: impl FnOnce() -> Flaw) {
        self.day_number.get_or_init(|| (line, flaw()));
    }

    /// Fails if a time may stand for a day, and no other has shown that the file counts seconds.
    pub fn check_day_numbers(&self) -> Result<(), ReadError> {
        match self.day_number.get().filter(|_| !self.counts_seconds()) {
            Some((line, flaw)) => Err(flaw.at_line(line)),
            None => Ok(()),
        }
    }
}
