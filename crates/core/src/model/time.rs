//! Instants and spans, in whole milliseconds. Arithmetic saturates, so outside input cannot
//! overflow it.

use std::fmt;
use std::ops::{Add, AddAssign, Mul, Sub};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use utoipa::ToSchema;

/// A point in time. In JSON it is an RFC 3339 string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Instant(i64);

/// A length of time, never negative. In JSON it is a number of seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema)]
#[schema(value_type = f64)]
pub struct Span(i64);

impl Instant {
    /// Later than every real time: the end of an open interval.
    pub const NEVER: Self = Self(i64::MAX);

    /// The instant from Unix seconds.
    pub const fn from_secs(seconds: i64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Unix seconds, rounded down.
    pub const fn secs(self) -> i64 {
        self.0.div_euclid(1000)
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    /// The last multiple of `step` at or before this instant.
    pub fn round_down(self, step: Span) -> Self {
        Self(self.0.saturating_sub(self.0.rem_euclid(step.0.max(1))))
    }

    /// The first multiple of `step` at or after this instant.
    pub fn round_up(self, step: Span) -> Self {
        (self + (step - Span(1))).round_down(step)
    }

    /// The same instant for calendar work, clamped to the years that a calendar has.
    pub fn timestamp(self) -> jiff::Timestamp {
        let nearest = if self.0 < 0 {
            jiff::Timestamp::MIN
        } else {
            jiff::Timestamp::MAX
        };
        jiff::Timestamp::from_millisecond(self.0).unwrap_or(nearest)
    }
}

impl Span {
    pub const ZERO: Self = Self(0);
    pub const SECOND: Self = Self::from_secs(1);
    pub const MINUTE: Self = Self::from_secs(60);
    pub const HOUR: Self = Self::from_secs(3600);
    pub const DAY: Self = Self::from_secs(86_400);

    pub const fn from_secs(seconds: i64) -> Self {
        Self::from_millis(seconds.saturating_mul(1000))
    }

    pub const fn from_millis(millis: i64) -> Self {
        Self(if millis < 0 { 0 } else { millis })
    }

    pub fn from_secs_f64(seconds: f64) -> Self {
        Self::from_millis((seconds * 1000.0).round() as i64)
    }

    /// Whole seconds, rounded down.
    pub const fn secs(self) -> i64 {
        self.0 / 1000
    }

    pub fn secs_f64(self) -> f64 {
        self.0 as f64 / 1000.0
    }

    pub const fn millis(self) -> i64 {
        self.0
    }

    /// The first multiple of `step` that is at least this long.
    pub fn round_up(self, step: Span) -> Self {
        Self(Instant(self.0).round_up(step).0)
    }

    /// This span times a factor, to the millisecond below.
    pub fn grown(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as i64)
    }

    /// How many whole times `part` fits into this span.
    pub fn count_of(self, part: Span) -> u64 {
        (self.0 / part.0.max(1)).unsigned_abs()
    }
}

impl Add<Span> for Instant {
    type Output = Self;
    fn add(self, span: Span) -> Self {
        Self(self.0.saturating_add(span.0))
    }
}

impl Sub<Span> for Instant {
    type Output = Self;
    fn sub(self, span: Span) -> Self {
        if self == Self::NEVER {
            self
        } else {
            Self(self.0.saturating_sub(span.0))
        }
    }
}

/// The time from `earlier` to `self`, or zero if it is not earlier.
impl Sub for Instant {
    type Output = Span;
    fn sub(self, earlier: Self) -> Span {
        Span::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add for Span {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Span {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::from_millis(self.0 - other.0)
    }
}

impl Mul<u32> for Span {
    type Output = Self;
    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(times.into()))
    }
}

impl From<jiff::Timestamp> for Instant {
    fn from(timestamp: jiff::Timestamp) -> Self {
        Self(timestamp.as_millisecond())
    }
}

impl From<Span> for std::time::Duration {
    fn from(span: Span) -> Self {
        Self::from_millis(span.0.unsigned_abs())
    }
}

impl From<std::time::Duration> for Span {
    fn from(duration: std::time::Duration) -> Self {
        Self(i64::try_from(duration.as_millis()).unwrap_or(i64::MAX))
    }
}

/// Writes a span as a user would type it: `1h30m`, `2d`, `0.25s`. Parts of a second show only below
/// a minute.
impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self < Self::MINUTE {
            return write!(f, "{}s", self.secs_f64());
        }
        let mut rest = self.secs();
        for (unit, seconds) in [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)] {
            if rest >= seconds {
                write!(f, "{}{unit}", rest / seconds)?;
                rest %= seconds;
            }
        }
        Ok(())
    }
}

impl Serialize for Instant {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.timestamp().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Instant {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::Timestamp::deserialize(deserializer).map(Self::from)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0 % 1000 == 0 {
            serializer.serialize_i64(self.secs())
        } else {
            serializer.serialize_f64(self.secs_f64())
        }
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            seconds if seconds >= 0.0 => Ok(Self::from_secs_f64(seconds)),
            _ => Err(de::Error::custom("a duration cannot be negative")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_print_as_they_are_typed() {
        let printed =
            [250, 59_000, 5_400_000, 172_801_000].map(|ms| Span::from_millis(ms).to_string());
        assert_eq!(printed, ["0.25s", "59s", "1h30m", "2d1s"]);
    }

    #[test]
    fn rounding_leaves_multiples_alone() {
        assert_eq!(
            Span::from_secs(61).round_up(Span::MINUTE),
            Span::from_secs(120)
        );
        assert_eq!(Span::MINUTE.round_up(Span::MINUTE), Span::MINUTE);
        assert_eq!(Span::MINUTE.round_up(Span::ZERO), Span::MINUTE);
        assert_eq!(
            Instant::from_secs(-1).round_down(Span::MINUTE),
            Instant::from_secs(-60)
        );
    }

    #[test]
    fn never_stays_never() {
        assert_eq!(Instant::NEVER + Span::DAY, Instant::NEVER);
        assert_eq!(Instant::NEVER - Span::DAY, Instant::NEVER);
    }
}
