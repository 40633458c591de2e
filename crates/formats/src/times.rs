//! Times in files, as programs write them and spreadsheets save them.

use std::ops::Range;

use feira_core::Instant;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::{AmbiguousOffset, TimeZone};

use crate::cells::Readings;
use crate::flaw::Cause;

const DATE_FORMS: [&str; 9] = [
    "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d %Y", "%B %d %Y",
    "%Y.%m.%d",
];
const CLOCK_FORMS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
/// A spreadsheet's numbers for the days from 1970 to 2099, and those days as `20270115`.
const DAYS_AS_NUMBERS: [Range<f64>; 2] = [25_569.0..73_051.0, 19_700_101.0..21_000_101.0];

/// How `01/02/2027` is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub enum DateOrder {
    #[serde(rename = "dmy")]
    DayFirst,
    #[serde(rename = "mdy")]
    MonthFirst,
}

/// How a file's times are read.
#[derive(Clone, Debug)]
pub struct Calendar {
    pub zone: TimeZone,
    pub order: Option<DateOrder>,
}

/// What a written time may mean. The two differ in the hour that comes twice when clocks go back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub earlier: Instant,
    pub later: Instant,
}

/// Why a cell is no time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error("is no time")]
    Malformed,
    #[error("has been rounded by a spreadsheet; format the column as whole numbers")]
    Rounded,
    #[error(
        "looks like a count of days or a bare date, and not like seconds; format the column as dates"
    )]
    DayNumber,
    #[error("could have its day or its month first; say which with `--date-order dmy` or `mdy`")]
    Ambiguous,
}

impl TimeError {
    pub fn cause(self) -> Cause {
        match self {
            Self::Malformed | Self::Rounded => Cause::Time,
            Self::DayNumber | Self::Ambiguous => Cause::Fatal,
        }
    }
}

impl From<Instant> for Moment {
    fn from(time: Instant) -> Self {
        Self {
            earlier: time,
            later: time,
        }
    }
}

impl Moment {
    /// The time of a number of seconds, which was written as `text`.
    pub fn of_seconds(seconds: f64, text: &str) -> Result<Self, TimeError> {
        let digits = |text: &str| text.bytes().filter(u8::is_ascii_digit).count();
        match (seconds, text.split_once(['e', 'E'])) {
            (_, Some((mantissa, _))) if digits(mantissa) < 10 => Err(TimeError::Rounded),
            // A sum of times, as in a row of totals, is beyond this.
            (0.0..5e9, _) => Ok(Instant::from_secs(seconds as i64).into()),
            _ => Err(TimeError::Malformed),
        }
    }

    pub fn is_repeated(self) -> bool {
        self.earlier != self.later
    }
}

/// Whether a number in a column of times may stand for a day.
pub fn may_be_a_day(number: f64) -> bool {
    DAYS_AS_NUMBERS.iter().any(|days| days.contains(&number))
}

/// Whether a text has the form of `2027-01-15T09:00:00`, as most times have.
pub fn is_iso(text: &str) -> bool {
    matches!(text.as_bytes(), [_, _, _, _, b'-', .., b':', _, _] if text.len() == 19)
}

impl Calendar {
    /// Unix seconds, or a date and a time of day.
    pub fn time(&self, text: &str) -> Result<Moment, TimeError> {
        match (!is_iso(text)).then(|| Readings::of(text).any()).flatten() {
            Some(number) if may_be_a_day(number) => Err(TimeError::DayNumber),
            Some(seconds) => Moment::of_seconds(seconds, text),
            None => self.date_and_time(text),
        }
    }

    pub fn date_and_time(&self, text: &str) -> Result<Moment, TimeError> {
        if is_iso(text) {
            return self.moment(text.parse().map_err(|_| TimeError::Malformed)?);
        }
        if let Ok(exact) = text.replace(" UTC", "Z").parse::<Timestamp>() {
            return Ok(Instant::from(exact).into());
        }

        let text = text.replace(',', "");
        let clock_starts = text
            .find(':')
            .and_then(|colon| text[..colon].rfind([' ', 'T']));
        let (date, clock) =
            clock_starts.map_or((&*text, "0:00"), |at| (text[..at].trim(), &text[at + 1..]));
        let clock = CLOCK_FORMS
            .iter()
            .find_map(|form| Time::strptime(form, clock).ok())
            .ok_or(TimeError::Malformed)?;
        self.moment(self.date(date)?.to_datetime(clock))
    }

    pub fn moment(&self, local: DateTime) -> Result<Moment, TimeError> {
        let found = self.zone.to_ambiguous_timestamp(local);
        let (earlier, later) = match found.offset() {
            AmbiguousOffset::Fold { .. } => (found.earlier(), found.later()),
            _ => (found.compatible(), found.compatible()),
        };
        let [earlier, later] = [earlier, later].map(|time| time.map_err(|_| TimeError::Malformed));
        Ok(Moment {
            earlier: earlier?.into(),
            later: later?.into(),
        })
    }

    fn date(&self, text: &str) -> Result<Date, TimeError> {
        let read = |form: &str| {
            let in_full = Date::strptime(form, text)
                .ok()
                .filter(|date| date.year() >= 1000);
            in_full.or_else(|| {
                Date::strptime(form.replace("%Y", "%y"), text)
                    .ok()
                    .filter(|_| !form.starts_with("%Y"))
            })
        };
        let either = |forms: [&str; 2]| forms.into_iter().find_map(read);
        let found = match (
            either(["%d/%m/%Y", "%d-%m-%Y"]),
            either(["%m/%d/%Y", "%m-%d-%Y"]),
            self.order,
        ) {
            (None, None, _) => DATE_FORMS.into_iter().find_map(read),
            (date, _, Some(DateOrder::DayFirst)) | (_, date, Some(DateOrder::MonthFirst)) => date,
            (Some(one), Some(other), None) if one != other => return Err(TimeError::Ambiguous),
            (one, other, None) => one.or(other),
        };
        found.ok_or(TimeError::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_in_the_zone_unless_they_name_one() {
        let calendar = Calendar {
            zone: TimeZone::fixed(jiff::tz::offset(1)),
            order: None,
        };
        let spellings = [
            "1800000000",
            "1.800.000.000",
            "2027-01-15T09:00:00",
            "2027-01-15 08:00:00Z",
            "15.01.2027 9:00",
            "1/15/27 9:00 AM",
            "Jan 15, 2027 09:00",
        ];
        for text in spellings {
            assert_eq!(
                calendar.time(text),
                Ok(Instant::from_secs(1_800_000_000).into()),
                "{text}"
            );
        }
        assert_eq!(calendar.time("01/02/2027 9:00"), Err(TimeError::Ambiguous));
        assert_eq!(calendar.time("1.8E+09"), Err(TimeError::Rounded));
        assert_eq!(calendar.time("46402,375"), Err(TimeError::DayNumber));
        assert_eq!(calendar.time("20270115"), Err(TimeError::DayNumber));
    }
}
