//! Amounts of credit, in whole millionths.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Span;

const MILLION: u64 = 1_000_000;

/// An amount that is never negative. In JSON it is a decimal string.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, example = "1.5")]
pub struct Credits(u64);

/// Why a text is no amount of credits.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmountError {
    #[error("an amount of credits is a decimal number such as 12 or 0.5")]
    Malformed,
    #[error("an amount of credits cannot be negative")]
    Negative,
    #[error("credits divide no finer than millionths (six decimals)")]
    TooFine,
    #[error("the largest amount is {} credits", Credits::MAX)]
    TooLarge,
}

impl Credits {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(MILLION);
    /// The most that may exist. Sums of a few such amounts still fit a signed 64-bit column.
    pub const MAX: Self = Self(MILLION * MILLION * MILLION);

    pub const fn from_millionths(millionths: u64) -> Self {
        Self(millionths)
    }

    /// The amount in whole credits, for charts and estimates. It is no longer exact.
    pub fn as_f64(self) -> f64 {
        self.millionths() as f64 / Self::ONE.millionths() as f64
    }

    pub const fn millionths(self) -> u64 {
        self.0
    }

    /// This amount times `numerator / denominator`, rounded down and capped at [`Self::MAX`].
    pub fn scaled(self, numerator: u64, denominator: u64) -> Self {
        let exact = u128::from(self.0) * u128::from(numerator) / u128::from(denominator.max(1));
        Self(exact.min(Self::MAX.0.into()) as u64)
    }

    /// What `time` costs when this is the rate for an hour.
    pub fn for_time(self, time: Span) -> Self {
        self.scaled(
            time.millis().unsigned_abs(),
            Span::HOUR.millis().unsigned_abs(),
        )
    }
}

impl std::ops::Add for Credits {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl std::ops::AddAssign for Credits {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Stops at zero.
impl std::ops::Sub for Credits {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Credits {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::ZERO, |sum, amount| sum + amount)
    }
}

impl FromStr for Credits {
    type Err = AmountError;

    fn from_str(text: &str) -> Result<Self, AmountError> {
        let text = text.trim();
        if text.starts_with('-') {
            return Err(AmountError::Negative);
        }
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        let digits = |part: &str| part.bytes().all(|byte| byte.is_ascii_digit());
        if !digits(whole) || !digits(fraction) || whole.len() + fraction.len() == 0 {
            return Err(AmountError::Malformed);
        }
        let fraction = fraction.trim_end_matches('0');
        if fraction.len() > 6 {
            return Err(AmountError::TooFine);
        }
        let amount = format!("{whole}{fraction:0<6}").parse().map(Self);
        amount
            .ok()
            .filter(|amount| *amount <= Self::MAX)
            .ok_or(AmountError::TooLarge)
    }
}

impl fmt::Display for Credits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let full = format!("{}.{:06}", self.0 / MILLION, self.0 % MILLION);
        f.pad(full.trim_end_matches('0').trim_end_matches('.'))
    }
}

impl TryFrom<String> for Credits {
    type Error = AmountError;
    fn try_from(text: String) -> Result<Self, AmountError> {
        text.parse()
    }
}

impl From<Credits> for String {
    fn from(amount: Credits) -> Self {
        amount.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_and_print_exactly() {
        for text in ["0", "10", "0.000001", "1200.5", "1000000000000"] {
            assert_eq!(text.parse::<Credits>().unwrap().to_string(), text);
        }
        assert_eq!(".50000000".parse(), Ok(Credits::from_millionths(500_000)));
    }

    #[test]
    fn bad_amounts_name_their_fault() {
        let fault = |text: &str| text.parse::<Credits>().unwrap_err();
        assert_eq!(fault("-1"), AmountError::Negative);
        assert_eq!(fault("0.0000001"), AmountError::TooFine);
        assert_eq!(fault("1000000000001"), AmountError::TooLarge);
        assert_eq!(fault("99999999999999999999999"), AmountError::TooLarge);
        for text in ["", ".", "1e3", "1,5", "+1"] {
            assert_eq!(fault(text), AmountError::Malformed);
        }
    }

    #[test]
    fn half_an_hour_costs_half_the_rate() {
        assert_eq!(Credits::ONE.for_time(Span::MINUTE * 30).to_string(), "0.5");
    }
}
