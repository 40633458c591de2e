//! Traces of CPU load: a table of `time,host,cpu`, read as hourly means.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::ops::Range;

use feira_core::{Instant, Span};

use crate::cells::Calendar;
use crate::input::{Input, LONGEST_LINE, ReadError};
use crate::sheet::{Header, Row, Sheet};

pub const COLUMNS: [&str; 3] = ["time", "host", "cpu"];
const TIME: usize = 0;
const HOST: usize = 1;
const CPU: usize = 2;
const MOST_HOSTS: usize = 100_000;
/// The host of a file that names none.
const ONLY_HOST: &str = "machine";
/// Loads are added as whole numbers of these parts, so that their order makes no difference.
const PARTS: f64 = 1e9;
/// A spreadsheet's numbers for the days from 1998 to 2067.
const DAY_NUMBERS: Range<Instant> = Instant::from_secs(36_000)..Instant::from_secs(61_200);

/// For each host, the start of each hour that has samples and their mean from 0 to 1, in order of
/// time.
pub type Traces = BTreeMap<String, Vec<(Instant, f64)>>;

struct Sample {
    time: Instant,
    load: f64,
    has_percent_sign: bool,
}

#[derive(Default)]
struct Hour {
    bare: u128,
    percents: u128,
    samples: u64,
}

/// What shows whether the numbers without a `%` are shares or percents.
#[derive(Default)]
struct Scale {
    samples: u64,
    above_one: u64,
    highest: f64,
    first_above: String,
}

/// Reads samples at any interval and in any order, as shares of 1 or as percents. An empty load is
/// a gap.
pub fn read(bytes: impl Read, calendar: &Calendar) -> Result<Traces, ReadError> {
    let unusable = |cause: &str| ReadError::Unusable(cause.into());
    let is_header =
        |header: &Header<3>| header.positions[TIME].and(header.positions[CPU]).is_some();
    let mut sheet = Sheet::open(Input::open(bytes, LONGEST_LINE)?, COLUMNS, is_header)?
        .ok_or_else(|| unusable("it has no header with the columns `time`, `host` and `cpu`"))?;
    let mut hosts: BTreeMap<String, BTreeMap<Instant, Hour>> = BTreeMap::new();
    let (mut scale, mut nameless) = (Scale::default(), BTreeSet::new());
    while let Some(row) = sheet.row()? {
        let refuse = |cause: &str| unusable(&format!("line {}: {cause}", row.line));
        let Some(sample) = Sample::of(&row, calendar).map_err(|cause| refuse(&cause))? else {
            continue;
        };
        let host = row.text(HOST).into_owned();
        let is_nameless = host.is_empty();
        if is_nameless && !nameless.insert(sample.time) {
            return Err(refuse(
                "its time is there twice, and no column `host` tells whose each load is",
            ));
        }
        let hour = hosts
            .entry(host)
            .or_default()
            .entry(sample.time.round_down(Span::HOUR))
            .or_default();
        hour.samples += 1;
        if sample.has_percent_sign {
            hour.percents += (sample.load * PARTS).round() as u128;
        } else {
            hour.bare += (sample.load * PARTS).round() as u128;
            scale.note(sample.load, &row);
        }
        if hosts.len() > 1 && !nameless.is_empty() {
            return Err(refuse(
                "some rows up to here name a host and some do not; name it in each",
            ));
        }
        if hosts.len() > MOST_HOSTS {
            return Err(refuse(&format!(
                "there are more than {MOST_HOSTS} hosts; split the file"
            )));
        }
    }
    if hosts.is_empty() {
        return Err(unusable("it has no row with a load"));
    }
    if hosts
        .values()
        .flat_map(BTreeMap::keys)
        .all(|hour| DAY_NUMBERS.contains(hour))
    {
        return Err(unusable(
            "its times look like a spreadsheet's count of days; format the column as dates",
        ));
    }
    let in_percents = scale.hundredths()?;
    let mean = |(start, hour): (Instant, Hour)| {
        (
            start,
            (hour.bare * in_percents + hour.percents) as f64
                / (hour.samples as f64 * 100.0 * PARTS),
        )
    };
    let named = |host: String| {
        if host.is_empty() {
            ONLY_HOST.into()
        } else {
            host
        }
    };
    Ok(hosts
        .into_iter()
        .map(|(host, hours)| (named(host), hours.into_iter().map(mean).collect()))
        .collect())
}

impl Sample {
    fn of(row: &Row<'_, 3>, calendar: &Calendar) -> Result<Option<Self>, String> {
        // Files that were joined repeat their header, and a spreadsheet may end in a sum or a note.
        let is_header = row.text(CPU).eq_ignore_ascii_case(COLUMNS[CPU]);
        let is_sum = ["total", "sum", "mean", "average"].iter().any(|word| {
            [TIME, HOST]
                .iter()
                .any(|&column| row.text(column).eq_ignore_ascii_case(word))
                && calendar.time(&row.text(TIME)).is_err()
        });
        let Some(text) = row.given(CPU).filter(|_| !is_header && !is_sum) else {
            return Ok(None);
        };
        row.check_width()?;
        // Only the file's separator tells whether the point of `345.600` sets thousands apart.
        let whole = row
            .amount(TIME)
            .ok()
            .flatten()
            .filter(|seconds| (1e3..1e6).contains(seconds));
        let time = whole.map_or_else(
            || calendar.time(&row.text(TIME)),
            |seconds| Ok(Instant::from_secs(seconds as i64)),
        );
        let time = time.map_err(|cause| row.fault(TIME, cause))?;
        let number = text.strip_suffix('%');
        // A load has no thousands, so a comma can only be a decimal one.
        match number.unwrap_or(&text).trim().replace(',', ".").parse() {
            Ok(load @ 0.0..=100.0) => Ok(Some(Self {
                time,
                load,
                has_percent_sign: number.is_some(),
            })),
            Ok(load) if load < 0.0 => Err(row.fault(CPU, "is negative")),
            Ok(_) => Err(row.fault(
                CPU,
                "is above 100%; give the share of all the host's CPUs together",
            )),
            Err(_) => Err(row.fault(CPU, "is no number")),
        }
    }
}

impl Scale {
    fn note(&mut self, load: f64, row: &Row<'_, 3>) {
        self.samples += 1;
        self.above_one += u64::from(load > 1.0);
        self.highest = self.highest.max(load);
        if load > 1.0 && self.above_one == 1 {
            self.first_above = format!("line {}: {}", row.line, row.fault(CPU, "is above 1"));
        }
    }

    /// How many percent a bare 1 is. One stray value must not shrink all the others a hundredfold.
    fn hundredths(&self) -> Result<u128, ReadError> {
        match self.above_one {
            0 => Ok(100),
            many if self.highest > 2.0 && many * 100 > self.samples => Ok(1),
            _ => Err(ReadError::Unusable(format!(
                "{}, but the other loads look like shares of 1; correct it, or write percents with `%`",
                self.first_above
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::TimeZone;

    use super::*;

    fn traces(text: &str) -> Result<Traces, String> {
        read(
            text.as_bytes(),
            &Calendar {
                zone: TimeZone::UTC,
                order: None,
            },
        )
        .map_err(|error| error.to_string())
    }

    #[test]
    fn samples_become_hourly_means_however_they_are_saved() {
        let hours = vec![
            (Instant::from_secs(3600), 0.25),
            (Instant::from_secs(10_800), 0.125),
        ];
        for text in [
            "time,host,cpu\n3600,machine,0.1\n3900,machine,0.4\n7200,machine,\n10800,machine,0.125\n",
            "Load\n\nCPU;Host;Time\n12,500;machine;1970-01-01 03:00\n40;machine;3900\n10;machine;3600\n62,5;Total;\n",
            "time,cpu\n3600,10 %\n3900,0.4\ntime,cpu\n10800,12.5%\n",
        ] {
            assert_eq!(
                traces(text),
                Ok(Traces::from([("machine".into(), hours.clone())])),
                "{text}"
            );
        }
    }

    #[test]
    fn doubtful_rows_are_refused_with_the_cause() {
        for (rows, words) in [
            ("0,a,-0.1", "line 2: cpu `-0.1` is negative"),
            ("0,a,0.5\n1,a,1.2", "line 3: cpu `1.2` is above 1"),
            ("0,a,250", "above 100%"),
            ("0,a,0,5", "it has 4 cells"),
            ("soon,a,0.5", "time `soon` is no time"),
            ("01/02/2027 9:00,a,0.5", "--date-order"),
            ("0,a,0.5\n1,,0.5", "line 3: some rows"),
            ("0,,0.5\n0,,0.5", "there twice"),
            ("46382.25,a,0.5\n46383.5,a,0.5", "count of days"),
            ("0,a,", "no row with a load"),
        ] {
            let error = traces(&format!("time,host,cpu\n{rows}\n")).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
