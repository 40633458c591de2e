//! Numbers, times and text in the cells of a table, as programs write them and spreadsheets save
//! them.

use std::borrow::Cow;

use feira_core::Instant;
use jiff::Timestamp;
use jiff::civil::{Date, DateTime, Time};
use jiff::tz::TimeZone;

const DATE_FORMS: [&str; 9] = [
    "%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d %Y", "%B %d %Y",
    "%Y.%m.%d",
];
const CLOCK_FORMS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];
/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// How `01/02/2027` is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// How a file's times are read.
#[derive(Clone, Debug)]
pub struct Calendar {
    pub zone: TimeZone,
    pub order: Option<DateOrder>,
}

/// Why a cell is no time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TimeError {
    #[error("is no time")]
    Malformed,
    #[error("has been rounded by a spreadsheet; format the column as whole numbers")]
    Rounded,
    /// No other row of the file can be trusted either.
    #[error("could have its day or its month first; say which with `--date-order dmy` or `mdy`")]
    Ambiguous,
}

impl Calendar {
    /// Unix seconds, or a date and a time of day.
    pub fn time(&self, text: &str) -> Result<Instant, TimeError> {
        let in_zone = |time: DateTime| {
            self.zone
                .to_timestamp(time)
                .map(Instant::from)
                .map_err(|_| TimeError::Malformed)
        };
        if text.len() == 19 && text.as_bytes()[4] == b'-' && text.as_bytes()[16] == b':' {
            return in_zone(text.parse().map_err(|_| TimeError::Malformed)?);
        }
        if let Some(seconds) = number(text, false) {
            let digits = text
                .split(['e', 'E'])
                .next()
                .unwrap_or_default()
                .bytes()
                .filter(u8::is_ascii_digit)
                .count();
            return match seconds {
                _ if text.contains(['e', 'E']) && digits < 10 => Err(TimeError::Rounded),
                // A sum of times, as in a row of totals, is beyond this.
                0.0..5e9 => Ok(Instant::from_secs(seconds as i64)),
                _ => Err(TimeError::Malformed),
            };
        }
        if let Ok(exact) = text.replace(" UTC", "Z").parse::<Timestamp>() {
            return Ok(exact.into());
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
        in_zone(self.date(date)?.to_datetime(clock))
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

/// A number, perhaps with its thousands set apart. `decimal_comma` decides only what `1,234` and
/// `1.234` are.
pub fn number(text: &str, decimal_comma: bool) -> Option<f64> {
    if let Ok(whole) = text.parse::<i64>() {
        return Some(whole as f64);
    }
    let text: String = text
        .chars()
        .filter(|c| !c.is_whitespace() && !"'’_".contains(*c))
        .collect();
    let (whole, fraction) = match text.rfind(['.', ',']) {
        Some(at) => {
            let (before, mark, after) = (&text[..at], &text[at..=at], &text[at + 1..]);
            let could_group =
                after.len() == 3 && (1..=3).contains(&before.trim_start_matches(['-', '0']).len());
            let groups = before.contains(mark) || could_group && (mark == ",") != decimal_comma;
            if groups {
                (&*text, "")
            } else {
                (before, after)
            }
        }
        None => (&*text, ""),
    };
    let plain =
        whole.replace(['.', ','], "") + if fraction.is_empty() { "" } else { "." } + fraction;
    let well_grouped = whole
        .split(['.', ','])
        .skip(1)
        .all(|group| group.len() == 3);
    plain
        .parse()
        .ok()
        .filter(|number: &f64| well_grouped && number.is_finite())
}

/// Text that a spreadsheet will show as it is.
pub fn as_text(text: &str) -> Cow<'_, str> {
    if text.trim_start_matches('\'').starts_with(FORMULA_STARTS) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Undoes [`as_text`].
pub fn from_text(cell: &str) -> &str {
    cell.strip_prefix('\'')
        .filter(|rest| rest.trim_start_matches('\'').starts_with(FORMULA_STARTS))
        .unwrap_or(cell)
}

/// A value as a message shows it.
pub fn quoted(text: &str) -> String {
    format!("`{}`", text.chars().take(60).collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_read_however_they_are_grouped() {
        for text in [
            "1234567.5",
            "1,234,567.5",
            "1.234.567,5",
            "1 234 567,50",
            "1'234'567.5",
            "1.2345675E+06",
        ] {
            assert_eq!(
                [number(text, false), number(text, true)],
                [Some(1_234_567.5); 2],
                "{text}"
            );
        }
        assert_eq!(
            [
                number("1,234", false),
                number("1.234", true),
                number("0,125", false)
            ],
            [1234.0, 1234.0, 0.125].map(Some)
        );
        assert_eq!(
            ["1,2,3", "NaN", "x", ""].map(|text| number(text, false)),
            [None; 4]
        );
    }

    #[test]
    fn times_are_read_in_the_zone_unless_they_name_one() {
        let calendar = Calendar {
            zone: TimeZone::fixed(jiff::tz::offset(1)),
            order: None,
        };
        let spellings = [
            "1800000000",
            "2027-01-15T09:00:00",
            "2027-01-15 08:00:00Z",
            "15.01.2027 9:00",
            "1/15/27 9:00 AM",
            "Jan 15, 2027 09:00",
        ];
        for text in spellings {
            assert_eq!(
                calendar.time(text),
                Ok(Instant::from_secs(1_800_000_000)),
                "{text}"
            );
        }
        assert_eq!(calendar.time("01/02/2027 9:00"), Err(TimeError::Ambiguous));
        assert_eq!(calendar.time("1.8E+09"), Err(TimeError::Rounded));
    }

    #[test]
    fn formulas_become_text_and_come_back() {
        for text in ["=1+1", "'=x", "-v", "'plain", "plain"] {
            assert!(
                !as_text(text).starts_with(FORMULA_STARTS) && from_text(&as_text(text)) == text,
                "{text}"
            );
        }
    }
}
