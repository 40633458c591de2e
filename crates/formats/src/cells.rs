//! Numbers and text in the cells of a table, as programs write them and spreadsheets save them.

use std::borrow::Cow;

/// A spreadsheet takes a cell that starts with one of these for a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// What is said of a name that [`has_lost_letters`].
pub const LOST_LETTERS: &str =
    "has lost letters, as when a file mixes encodings; save all of it in one";

/// What a cell means with each decimal mark. `1,234` is a number with either, and `1,5` with one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Readings {
    pub with_a_point: Option<f64>,
    pub with_a_comma: Option<f64>,
}

impl Readings {
    pub fn of(text: &str) -> Self {
        let whole = text.parse::<i64>().ok().map(|whole| whole as f64);
        Self {
            with_a_point: whole.or_else(|| number(text, '.')),
            with_a_comma: whole.or_else(|| number(text, ',')),
        }
    }

    pub fn any(self) -> Option<f64> {
        self.with_a_point.or(self.with_a_comma)
    }

    /// The number, unless there is none or there are two.
    pub fn only(self) -> Option<f64> {
        match (self.with_a_point, self.with_a_comma) {
            (Some(one), Some(other)) => (one == other).then_some(one),
            _ => self.any(),
        }
    }

    pub fn filter(self, is_possible: impl Fn(f64) -> bool) -> Self {
        Self {
            with_a_point: self.with_a_point.filter(|number| is_possible(*number)),
            with_a_comma: self.with_a_comma.filter(|number| is_possible(*number)),
        }
    }
}

/// A number with this decimal mark, perhaps with its thousands set apart.
fn number(text: &str, mark: char) -> Option<f64> {
    let sets_apart = |c: char| c.is_whitespace() || matches!(c, '.' | ',' | '\'' | '’' | '_');
    let (whole, fraction) = text.split_once(mark).unwrap_or((text, ""));
    let plain: Cow<'_, str> = if whole.contains(sets_apart) {
        are_thousands(whole.trim_start_matches(['-', '+']).split(sets_apart))
            .then(|| format!("{}.{fraction}", whole.replace(sets_apart, "")))?
            .into()
    } else if mark == ',' {
        text.replacen(',', ".", 1).into()
    } else {
        text.into()
    };
    plain.parse().ok().filter(|number: &f64| number.is_finite())
}

/// In India the groups before the last have two digits.
fn are_thousands<'a>(mut groups: impl Iterator<Item = &'a str>) -> bool {
    let first = groups.next().unwrap_or_default();
    let last = groups.try_fold(3, |before, group| {
        (2..=3).contains(&before).then_some(group.len())
    });
    (1..=3).contains(&first.len()) && !first.starts_with('0') && last == Some(3)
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

/// Whether a name has the sign that stands for any letter that could not be decoded, so that two
/// names may have become one.
pub fn has_lost_letters(name: &str) -> bool {
    !name.is_ascii() && name.contains(char::REPLACEMENT_CHARACTER)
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
            "12,34,567.5",
            "1.2345675E+06",
        ] {
            assert_eq!(Readings::of(text).only(), Some(1_234_567.5), "{text}");
        }
        assert_eq!(Readings::of("0,125").only(), Some(0.125));
        assert_eq!(
            Readings::of("1,234"),
            Readings {
                with_a_point: Some(1234.0),
                with_a_comma: Some(1.234)
            }
        );
        for text in ["1,2,3", "2 4", "1.2.2027", "NaN", "x", ""] {
            assert_eq!(Readings::of(text).any(), None, "{text}");
        }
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
