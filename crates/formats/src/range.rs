//! The range of a sweep: `0..2^40`, `0x1000..0xffff`, `1e9..2e9`.

use feira_core::model::number::{Number, NumberError, Part};

use crate::Malformed;

const HELP: &str =
    "write a range as START..END, such as 0..1000, 0..2^40, 1e9..2e9 or 0x100..0xffff";

/// The end is not part of it, unless it is written `..=`.
pub fn parse(text: &str) -> Result<Part, Malformed> {
    let text = text
        .to_lowercase()
        .replace([' ', '_'], "")
        .replace("**", "^");
    let (start, end) = text.split_once("..").ok_or(HELP)?;
    let start = if start.is_empty() {
        Number::ZERO
    } else {
        sum(start)?
    };
    let end = match end.strip_prefix('=') {
        Some(last) => sum(&format!("{last}+1"))?,
        None => sum(end)?,
    };
    match start.cmp(&end) {
        std::cmp::Ordering::Less => Ok(Part { start, end }),
        std::cmp::Ordering::Equal => {
            Err("the range is empty, since its end is not part of it".into())
        }
        std::cmp::Ordering::Greater => {
            Err("the range is reversed; write its lower end first".into())
        }
    }
}

fn sum(text: &str) -> Result<Number, Malformed> {
    let mut total = Number::ZERO;
    for signed in text.split('+') {
        for (index, term) in signed.split('-').enumerate() {
            let term = if term.is_empty() && index == 0 && signed.len() > 1 {
                Number::ZERO
            } else {
                product(term)?
            };
            total = match index {
                0 if term <= Number::MAX - total => total + term,
                1.. if term <= total => total - term,
                _ => return Err(NumberError.into()),
            };
        }
    }
    Ok(total)
}

fn product(text: &str) -> Result<Number, Malformed> {
    text.split('*').try_fold(Number::ONE, |product, factor| {
        Ok(product.times(power(factor)?)?)
    })
}

fn power(text: &str) -> Result<Number, Malformed> {
    let exponent = |text: &str| text.parse::<u32>().map_err(|_| Malformed::from(HELP));
    match (
        text.split_once('^'),
        text.split_once('e').filter(|_| !text.starts_with("0x")),
    ) {
        (Some((base, times)), _) => Ok(whole(base)?.power(exponent(times)?)?),
        (None, Some((digits, zeros))) => {
            let (before, after) = digits.split_once('.').unwrap_or((digits, ""));
            let zeros = exponent(zeros)?
                .checked_sub(after.len() as u32)
                .ok_or(NumberError)?;
            Ok(whole(&format!("{before}{after}"))?.times(Number::from(10).power(zeros)?)?)
        }
        (None, None) => whole(text),
    }
}

fn whole(text: &str) -> Result<Number, Malformed> {
    let (digits, radix) = text
        .strip_prefix("0x")
        .map_or((text, 10), |digits| (digits, 16));
    let is_grouped = digits.split(',').skip(1).all(|group| group.len() == 3);
    let digits = digits.replace(',', "");
    if !is_grouped || digits.is_empty() || !digits.chars().all(|digit| digit.is_digit(radix)) {
        return Err(HELP.into());
    }
    Ok(Number::from_digits(&digits, radix)?)
}

impl From<NumberError> for Malformed {
    fn from(error: NumberError) -> Self {
        Self(error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_read_however_its_numbers_are_written() {
        let spellings = [
            "0..1000",
            "..1e3",
            "0 .. 1,000",
            "0x0..0X3E8",
            "0..=999",
            "0..10**3",
            "0..2^10-24",
            "0..1.0E3",
        ];
        for text in spellings
            .into_iter()
            .chain(["0..8*5^3", "0..1_000", "0..0x3e+938"])
        {
            assert_eq!(
                parse(text).map(|part| part.to_string()),
                Ok("0..1000".into()),
                "{text}"
            );
        }
        for text in ["0..2^128", "0..=0xffffffffffffffffffffffffffffffff"] {
            assert_eq!(
                parse(text).unwrap().end.to_string(),
                "340282366920938463463374607431768211456"
            );
        }
    }

    #[test]
    fn a_range_that_cannot_be_searched_is_refused_with_the_cause() {
        let faults = [
            ("5..5", "empty"),
            ("9..2", "reversed"),
            ("0..2^129", "128 bits"),
            ("0..2^128+1", "128 bits"),
            ("0..9^4000000000", "128 bits"),
            ("-5..5", "from 0"),
            ("0..1.25e1", "whole"),
            ("1-100", "START..END"),
            ("0..", "START..END"),
            ("0..1,5", "START..END"),
            ("0...9", "START..END"),
        ];
        for (text, cause) in faults {
            assert!(parse(text).unwrap_err().0.contains(cause), "{text}");
        }
    }
}
