//! The little of each job that a simulation needs, as plain numbers. An SWF line becomes one with
//! no allocation.

use std::collections::BTreeMap;
use std::io::Read;

use feira_core::Span;
use feira_core::predict::history::Record;

use super::{Format, Options, ReadError, Sink, Summary, detect, swf};
use crate::input::Input;

/// Times are seconds as the file counts them. A text is a number that equal texts share, and 0 if
/// unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct JobSummary {
    /// An SWF job's number, or else the index of its id in [`Summaries::ids`].
    pub id: i64,
    pub submit: Option<i64>,
    pub runtime: Option<i64>,
    pub limit: Option<i64>,
    pub cpus: Option<i64>,
    pub user: u32,
    pub name: u32,
    pub queue: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Summaries {
    pub summary: Summary,
    /// Empty for SWF.
    pub ids: Vec<String>,
}

/// Reads any history.
pub fn read(
    bytes: impl Read,
    options: &Options,
    mut take: impl FnMut(JobSummary),
) -> Result<Summaries, ReadError> {
    let mut input = Input::open(bytes, options.longest_line)?;
    let layout = detect::format(&input.head(), options)?;
    if layout.0 == Format::Swf {
        let mut sink = Sink {
            take: &mut |_| Ok(()),
            summary: Summary::default(),
        };
        swf::each(&mut input, &mut sink, |sink, _, fields, _| {
            sink.summary.jobs += 1;
            take(of_swf(fields));
            Ok(())
        })?;
        return Ok(Summaries {
            summary: sink.finish()?,
            ids: Vec::new(),
        });
    }
    let (mut ids, mut numbers) = (Vec::new(), BTreeMap::from([(String::new(), 0)]));
    let summary = super::read_as(input, layout, options, &mut |record: Record| {
        let [user, name, queue] = [record.user, record.name, record.queue].map(|text| {
            let next = numbers.len() as u32;
            *numbers.entry(text).or_insert(next)
        });
        take(JobSummary {
            id: ids.len() as i64,
            submit: record.submit.map(|time| time.secs()),
            runtime: record.runtime.map(Span::secs),
            limit: record.time_limit.map(Span::secs),
            cpus: record.cpus.map(i64::from),
            user,
            name,
            queue,
        });
        ids.push(record.job);
        Ok(())
    })?;
    Ok(Summaries { summary, ids })
}

fn of_swf(fields: &swf::Fields) -> JobSummary {
    let from = |least: i64, field: usize| Some(fields[field - 1]).filter(|number| *number >= least);
    let label = |number: Option<i64>| number.map_or(0, |number| (number + 1) as u32);
    JobSummary {
        id: fields[0],
        submit: from(0, 2),
        runtime: from(0, 4),
        limit: from(1, 9),
        cpus: from(1, 8).or(from(1, 5)),
        user: label(from(0, 12)),
        name: label(from(0, 14)),
        queue: label(from(0, 15).or(from(0, 16))),
    }
}
