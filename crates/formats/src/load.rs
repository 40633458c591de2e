//! Traces of CPU load: a table of `time,host,cpu`, read as hourly means.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use feira_core::{Instant, Span};

use crate::flaw::{Cause, Flaw};
use crate::input::{Input, LONGEST_LINE, ReadError};
use crate::sheet::{Columns, Header, Kind, Row, Sheet};
use crate::times::{Calendar, Moment};

pub const COLUMNS: Columns<3> = [
    ("time", Kind::Time),
    ("host", Kind::Name),
    ("cpu", Kind::UpTo(100.0)),
];
const TIME: usize = 0;
const HOST: usize = 1;
const CPU: usize = 2;

const MOST_HOSTS: usize = 100_000;
/// Of all hosts together: a year of a thousand hosts, or a month of ten thousand.
const MOST_HOURS: usize = 9_000_000;
/// The host of a file that names none.
const ONLY_HOST: &str = "machine";
/// Loads are added as whole numbers of these parts, so that their order makes no difference.
const PARTS: f64 = 1e9;

/// For each host, the start of each hour that has samples and their mean from 0 to 1, in order of
/// time.
pub type Traces = BTreeMap<String, Vec<(Instant, f64)>>;

#[derive(Default)]
struct Reader {
    hosts: BTreeMap<String, Host>,
    /// Whether the header says so, as `CPU (%)` does.
    is_in_percents: bool,
    scale: Scale,
    /// How many hours and times the hosts hold.
    held: usize,
}

#[derive(Default)]
struct Host {
    /// In order as far as `sorted`, and behind that as they came.
    hours: Vec<Hour>,
    sorted: usize,
    /// The times that must not come again: all where the file names no host, and else those of the
    /// hour that comes twice.
    times: BTreeSet<Instant>,
}

/// A host's samples of one hour that have a `%`, or those that have none.
struct Hour {
    /// Twice the hours since 1970, and one more with a `%`.
    key: i32,
    samples: u32,
    parts: u64,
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
    let mut sheet = Sheet::open(
        Input::open(bytes, LONGEST_LINE)?,
        &COLUMNS,
        calendar.clone(),
        is_header,
    )?
    .ok_or_else(|| unusable("it has no header with the columns `time`, `host` and `cpu`"))?;

    let is_in_percents = sheet
        .header()
        .title(CPU)
        .is_some_and(|title| title.contains('%'));
    let mut reader = Reader {
        is_in_percents,
        ..Reader::default()
    };
    while let Some(row) = sheet.row()? {
        reader.take(&row).map_err(|flaw| flaw.at_line(row.line))?;
    }
    if reader.hosts.is_empty() {
        return Err(unusable("it has no row with a load"));
    }

    let percents_in_one = reader.scale.hundredths()?;
    let traces = reader.hosts.into_iter().map(|(name, host)| {
        let name = if name.is_empty() {
            ONLY_HOST.into()
        } else {
            name
        };
        (name, host.means(percents_in_one))
    });
    Ok(traces.collect())
}

impl Reader {
    fn take(&mut self, row: &Row<'_, 3>) -> Result<(), Flaw> {
        let Some(text) = row.given(CPU) else {
            return Ok(());
        };
        row.check_width()?;
        let moment = row
            .time(TIME)?
            .ok_or_else(|| row.flaw(Cause::Time, TIME, "is no time"))?;
        let percents = text
            .strip_suffix('%')
            .map(str::trim_end)
            .or(self.is_in_percents.then_some(text));
        let load = row.number_in(CPU, percents.unwrap_or(text))?;
        if load > 100.0 {
            let words = "is above 100%; give the share of all the host's CPUs together";
            return Err(row.flaw(Cause::Number, CPU, words));
        }
        if percents.is_none() {
            self.scale.note(load, row);
        }

        let name = row.name(HOST)?;
        let host = match self.hosts.get_mut(name) {
            Some(host) => host,
            None => self.add_host(name)?,
        };
        let before = host.held();
        let time = host.place(moment, name.is_empty())?;
        host.add(time, load, percents.is_some());
        let after = host.held();
        self.held = self.held + after - before;
        self.check_size()
    }

    fn add_host(&mut self, name: &str) -> Result<&mut Host, Flaw> {
        if self.hosts.contains_key("") || name.is_empty() && !self.hosts.is_empty() {
            return Err(Cause::Fatal
                .flaw("some rows up to here name a host and some do not; name it in each"));
        }
        if self.hosts.len() == MOST_HOSTS {
            return Err(Cause::Fatal.flaw(format!(
                "there are more than {MOST_HOSTS} hosts; split the file"
            )));
        }
        Ok(self.hosts.entry(name.to_owned()).or_default())
    }

    fn check_size(&self) -> Result<(), Flaw> {
        match self.held > MOST_HOURS {
            true => Err(Cause::Fatal.flaw(format!(
                "the hosts have more than {MOST_HOURS} hours in all; split the file"
            ))),
            false => Ok(()),
        }
    }
}

impl Host {
    fn held(&self) -> usize {
        self.hours.len() + self.times.len()
    }

    /// The time of a sample. One that comes twice as clocks go back is the later at its second
    /// coming.
    fn place(&mut self, moment: Moment, is_nameless: bool) -> Result<Instant, Flaw> {
        if !is_nameless && !moment.is_repeated() {
            return Ok(moment.earlier);
        }
        let unused = [moment.earlier, moment.later]
            .into_iter()
            .find(|time| self.times.insert(*time));
        unused
            .or((!is_nameless).then_some(moment.later))
            .ok_or_else(|| {
                Cause::Fatal
                    .flaw("its time is there twice, and no column `host` tells whose each load is")
            })
    }

    fn add(&mut self, time: Instant, load: f64, is_in_percents: bool) {
        let key = 2 * time.secs().div_euclid(Span::HOUR.secs()) as i32 + i32::from(is_in_percents);
        let sample = Hour {
            key,
            samples: 1,
            parts: (load * PARTS).round() as u64,
        };
        let known = match self.hours.last() {
            Some(last) if last.key == key => Ok(self.hours.len() - 1),
            _ => self.hours[..self.sorted].binary_search_by_key(&key, |hour| hour.key),
        };
        if let Ok(index) = known {
            return self.hours[index].absorb(&sample);
        }

        // Room grows by an eighth, since there can be many hosts.
        if self.hours.len() == self.hours.capacity() {
            self.sort();
            self.hours.reserve_exact(self.hours.len() / 8 + 4);
        }
        self.hours.push(sample);
    }

    fn sort(&mut self) {
        self.hours.sort_unstable_by_key(|hour| hour.key);
        self.hours.dedup_by(|next, hour| {
            let is_the_same = next.key == hour.key;
            if is_the_same {
                hour.absorb(next);
            }
            is_the_same
        });
        self.sorted = self.hours.len();
    }

    fn means(mut self, percents_in_one: u64) -> Vec<(Instant, f64)> {
        self.sort();
        let number = |hour: &Hour| hour.key.div_euclid(2);
        let in_percents = |hour: &Hour| {
            let factor = if hour.key.rem_euclid(2) == 1 {
                1
            } else {
                percents_in_one
            };
            u128::from(hour.parts) * u128::from(factor)
        };
        let mean = |both: &[Hour]| {
            let samples: f64 = both.iter().map(|hour| f64::from(hour.samples)).sum();
            let start = Instant::from_secs(i64::from(number(&both[0])) * Span::HOUR.secs());
            (
                start,
                both.iter().map(in_percents).sum::<u128>() as f64 / (samples * 100.0 * PARTS),
            )
        };
        self.hours
            .chunk_by(|a, b| number(a) == number(b))
            .map(mean)
            .collect()
    }
}

impl Hour {
    fn absorb(&mut self, other: &Self) {
        self.samples = self.samples.saturating_add(other.samples);
        self.parts = self.parts.saturating_add(other.parts);
    }
}

impl Scale {
    fn note(&mut self, load: f64, row: &Row<'_, 3>) {
        self.samples += 1;
        self.above_one += u64::from(load > 1.0);
        self.highest = self.highest.max(load);
        if load > 1.0 && self.above_one == 1 {
            self.first_above = format!(
                "line {}: {}",
                row.line,
                row.flaw(Cause::Number, CPU, "is above 1").words
            );
        }
    }

    /// How many percent a bare 1 is. One stray value must not shrink all the others a hundredfold.
    fn hundredths(&self) -> Result<u64, ReadError> {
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
    fn header_that_names_percents_is_believed() {
        let found = traces("Time;Host;CPU (%)\n3600;a;0,5\n").unwrap();
        assert_eq!(found["a"][0].1, 0.005);
    }

    #[test]
    fn samples_in_any_order_give_the_same_means() {
        let rows = |stride: i64| {
            let times = (0..1009).map(|index| index * stride % 1009);
            String::from_iter(times.map(|time| format!("{},a,0.{}\n", time * 600, time % 7)))
        };
        let [in_order, mixed] =
            [1, 389].map(|stride| traces(&format!("time,host,cpu\n{}", rows(stride))).unwrap());
        assert_eq!((in_order["a"].len(), in_order["a"][0].1), (169, 0.25));
        assert_eq!(in_order, mixed);
    }

    #[test]
    fn hour_that_comes_twice_is_two_hours() {
        let calendar = Calendar {
            zone: TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap(),
            order: None,
        };
        let text = "time,cpu\n2025-10-26 02:30,0.25\n2025-10-26 02:30,0.75\n";
        let hours = [(1_761_436_800, 0.25), (1_761_440_400, 0.75)];
        assert_eq!(
            read(text.as_bytes(), &calendar).unwrap()["machine"],
            hours.map(|(start, load)| (Instant::from_secs(start), load))
        );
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
            (
                "0,a,0.5\nhost,time,cpu\nb,0,0.5",
                "line 3: a header with the columns in another order",
            ),
            ("0,a,", "no row with a load"),
        ] {
            let error = traces(&format!("time,host,cpu\n{rows}\n")).unwrap_err();
            assert!(error.contains(words), "{error}");
        }
    }
}
