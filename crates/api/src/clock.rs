//! The real clock, for the programs that drive the core, and times as people read them.

use std::sync::LazyLock;

use feira_core::{Instant, Span};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub fn now() -> Instant {
    Timestamp::now().into()
}

/// The time by a clock that nobody sets. It starts at that of [`now`].
pub fn steady() -> Instant {
    static START: LazyLock<(Instant, std::time::Instant)> =
        LazyLock::new(|| (now(), std::time::Instant::now()));
    START.0 + Span::from(START.1.elapsed())
}

/// `Fri 2027-01-08 18:00:00 CET`, which `--deadline` reads back.
pub fn in_full(time: Instant, zone: &TimeZone) -> String {
    time.timestamp()
        .to_zoned_datetime(zone.clone())
        .strftime("%a %Y-%m-%d %H:%M:%S %Z")
        .to_string()
}

/// `18:00:05` on the day of `now`, `Fri 18:00` in the six days after, and `2027-01-08 18:00`
/// otherwise.
pub fn in_short(time: Instant, now: Instant, zone: &TimeZone) -> String {
    let local = time.timestamp().to_zoned_datetime(zone.clone());
    let today = now.timestamp().to_zoned_datetime(zone.clone()).date();
    let format = match local.date().duration_since(today).as_hours() / 24 {
        0 => "%H:%M:%S",
        1..=6 => "%a %H:%M",
        _ => "%Y-%m-%d %H:%M",
    };
    local.strftime(format).to_string()
}
