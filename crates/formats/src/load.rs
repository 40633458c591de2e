//! Traces of CPU load: a table of `time,host,cpu`, read as hourly means.

use std::collections::BTreeMap;
use std::io::Read;

use feira_core::{Instant, Span};

use crate::cells::{self, Calendar};
use crate::input::{Input, LONGEST_LINE, ReadError};
use crate::sheet::{Header, Row, Sheet};

pub const COLUMNS: [&str; 3] = ["time", "host", "cpu"];

/// For each host, the start of each hour that has samples and their mean from 0 to 1, in order of time.
pub type Traces = BTreeMap<String, Vec<(Instant, f64)>>;

/// Reads samples at any interval and in any order. If a load is above 1, all are taken for percents.
pub fn read(bytes: impl Read, calendar: &Calendar) -> Result<Traces, ReadError> {
    let missing = "it has no header with the columns `time`, `host` and `cpu`";
    let input = Input::open(bytes, LONGEST_LINE)?;
    let mut sheet = Sheet::open(input, COLUMNS, |header: &Header<3>| header.found() == 3)?
        .ok_or_else(|| ReadError::Unusable(missing.into()))?;
    let mut hosts: BTreeMap<String, BTreeMap<Instant, (f64, f64)>> = BTreeMap::new();
    let mut highest = 0.0_f64;
    while let Some(row) = sheet.row()? {
        let refuse = |cause| ReadError::Unusable(format!("line {}: {cause}", row.line));
        let Some((time, load)) = sample(&row, calendar).map_err(refuse)? else { continue };
        highest = highest.max(load);
        let hours = hosts.entry(row.text(1).into_owned()).or_default();
        let (sum, count) = hours.entry(time.round_down(Span::HOUR)).or_default();
        (*sum, *count) = (*sum + load, *count + 1.0);
    }
    let scale = if highest > 1.0 { 100.0 } else { 1.0 };
    let mean = |(hour, (sum, count)): (Instant, (f64, f64))| (hour, sum / count / scale);
    Ok(hosts.into_iter().map(|(host, hours)| (host, hours.into_iter().map(mean).collect())).collect())
}

fn sample(row: &Row<'_, 3>, calendar: &Calendar) -> Result<Option<(Instant, f64)>, String> {
    row.check_width()?;
    let Some(load) = row.given(2) else { return Ok(None) };
    let time = calendar.time(&row.text(0)).map_err(|cause| row.fault(0, cause))?;
    let load =
        cells::number(load.trim_end_matches('%'), false).ok_or_else(|| row.fault(2, "is no number"))?;
    Ok(Some((time, load)))
}
