//! The numbers of a sweep. The end of a 128-bit range is itself 129 bits wide.

use std::fmt;
use std::ops::{Add, Range, Sub};
use std::str::FromStr;

use ethnum::{AsU256, U256};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A number from 0 to 2^128. In JSON it is a decimal string.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, example = "1099511627776")]
pub struct Number(U256);

/// The numbers from `start` up to, and without, `end`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema,
)]
pub struct Part {
    pub start: Number,
    pub end: Number,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a number of a range is a whole one from 0 to 2^128, since a range has at most 128 bits")]
pub struct NumberError;

impl Number {
    pub const ZERO: Self = Self(U256::ZERO);
    pub const ONE: Self = Self(U256::ONE);
    pub const MAX: Self = Self(U256::from_words(1, 0));

    pub fn from_digits(digits: &str, radix: u32) -> Result<Self, NumberError> {
        Self::checked(U256::from_str_radix(digits, radix).ok())
    }

    pub fn power(self, exponent: u32) -> Result<Self, NumberError> {
        Self::checked(self.0.checked_pow(exponent))
    }

    pub fn times(self, factor: Self) -> Result<Self, NumberError> {
        Self::checked(self.0.checked_mul(factor.0))
    }

    /// Rounded down, and at least one.
    pub fn about(amount: f64) -> Self {
        Self(amount.max(1.0).min(Self::MAX.as_f64()).as_u256())
    }

    pub fn as_f64(self) -> f64 {
        self.0.as_f64()
    }

    pub(crate) fn half(self) -> Self {
        Self(self.0 >> 1)
    }

    fn checked(number: Option<U256>) -> Result<Self, NumberError> {
        number
            .map(Self)
            .filter(|number| *number <= Self::MAX)
            .ok_or(NumberError)
    }
}

impl Part {
    pub fn size(self) -> Number {
        self.end - self.start
    }

    pub fn is_empty(self) -> bool {
        self.end <= self.start
    }

    /// Splits the part into its first `size` numbers and the rest.
    pub fn split(self, size: Number) -> (Self, Self) {
        let middle = (self.start + size).min(self.end);
        (
            Self {
                end: middle,
                ..self
            },
            Self {
                start: middle,
                ..self
            },
        )
    }

    pub(crate) fn range(self) -> Range<Number> {
        self.start..self.end
    }
}

impl From<&Range<Number>> for Part {
    fn from(range: &Range<Number>) -> Self {
        Self {
            start: range.start,
            end: range.end,
        }
    }
}

impl From<u128> for Number {
    fn from(number: u128) -> Self {
        Self(number.into())
    }
}

/// Stops at 2^128.
impl Add for Number {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0).min(Self::MAX)
    }
}

/// Stops at zero.
impl Sub for Number {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl std::iter::Sum for Number {
    fn sum<I: Iterator<Item = Self>>(numbers: I) -> Self {
        numbers.fold(Self::ZERO, Add::add)
    }
}

impl FromStr for Number {
    type Err = NumberError;
    fn from_str(text: &str) -> Result<Self, NumberError> {
        Self::from_digits(text, 10)
    }
}

impl TryFrom<String> for Number {
    type Error = NumberError;
    fn try_from(text: String) -> Result<Self, NumberError> {
        text.parse()
    }
}

impl From<Number> for String {
    fn from(number: Number) -> Self {
        number.to_string()
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::LowerHex for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::LowerHex::fmt(&self.0, f)
    }
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{}", self.start, self.end)
    }
}
