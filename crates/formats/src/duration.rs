//! Durations: with units (`1h30m`), or in one of Slurm's forms (`30`, `1-12:00:00`).

use feira_core::Span;

use crate::Malformed;

pub fn parse(text: &str) -> Result<Span, Malformed> {
    let text = text.trim();
    let help =
        "write a duration as 90s, 1h30m or 2d, or as Slurm does: 30 (minutes), 2:30:00, 1-12:00:00";
    slurm(text)
        .or_else(|| with_units(text))
        .ok_or_else(|| help.into())
}

/// A job's time limit, which cannot be zero or endless.
pub fn limit(text: &str) -> Result<Span, Malformed> {
    let endless = ["unlimited", "infinite", "-1"]
        .iter()
        .any(|word| text.trim().eq_ignore_ascii_case(word));
    match parse(text) {
        Ok(span) if span > Span::ZERO => Ok(span),
        Err(error) if !endless => Err(error),
        _ => Err("every job needs a time limit above zero, such as 2h".into()),
    }
}

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` or `D-H:M:S`.
pub(crate) fn slurm(text: &str) -> Option<Span> {
    let (days, clock) = text
        .split_once('-')
        .map_or((None, text), |(days, clock)| (Some(days), clock));
    let parts = days.into_iter().chain(clock.splitn(4, ':'));
    let units: &[i64] = match (days, parts.clone().count()) {
        (None, 1 | 2) => &[60, 1],
        (None, 3) => &[3600, 60, 1],
        (Some(_), 2..=4) => &[86_400, 3600, 60, 1],
        _ => return None,
    };
    parts.zip(units).try_fold(Span::ZERO, |sum, (part, unit)| {
        let count: u32 = part.parse().ok()?;
        Some(sum + Span::from_secs(*unit) * count)
    })
}

/// Seconds, `M:S` or `H:M:S`, as PBS and Grid Engine write them, and as Slurm writes CPU time.
/// Fractions are dropped.
pub(crate) fn seconds_or_clock(text: &str) -> Option<Span> {
    let whole = text.split_once('.').map_or(text, |(whole, _)| whole);
    if whole.contains(':') {
        slurm(whole)
    } else {
        whole
            .parse()
            .ok()
            .filter(|seconds| *seconds >= 0)
            .map(Span::from_secs)
    }
}

pub(crate) fn with_units(text: &str) -> Option<Span> {
    let span: jiff::Span = text
        .to_lowercase()
        .parse()
        .ok()
        .filter(|_| !text.contains(':'))?;
    let length = span
        .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
        .ok()?;
    std::time::Duration::try_from(length).ok().map(Span::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_and_slurm_forms_are_read() {
        let cases = [
            ("90s", 90),
            ("1h30m", 5400),
            (" 1H 30M ", 5400),
            ("1.5h", 5400),
            ("2 days", 172_800),
            ("30", 1800),
            ("1:30", 90),
            ("48:00:00", 172_800),
            ("1-12", 129_600),
            ("1-0:30", 88_200),
            ("1-12:00:01", 129_601),
        ];
        for (text, seconds) in cases {
            assert_eq!(parse(text), Ok(Span::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn what_is_no_duration_is_refused() {
        for text in [
            "",
            "soon",
            "-5m",
            "5m ago",
            "1:2:3:4",
            "1-",
            "1h30",
            "1.5",
            "1mo",
            "99999999999999999999",
        ] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(limit("0").is_err() && limit("UNLIMITED").unwrap_err().0.contains("above zero"));
    }
}
