//! The little of each job that a simulation needs, as plain numbers. An SWF line becomes one with
//! no allocation.

use std::collections::BTreeMap;
use std::io::Read;

use feira_core::Span;
use feira_core::predict::history::Record;

use super::{Format, Options, Origin, ReadError, Runs, Sink, Summary, detect, swf};
use crate::input::Input;

/// Times are seconds as the file counts them. A text is a number that equal texts share, and 0 if
/// unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Brief {
    /// An SWF job's number, or else the index of its id in [`Texts::ids`].
    pub id: i64,
    pub submit: Option<i64>,
    pub wait: Option<i64>,
    pub runtime: Option<i64>,
    pub limit: Option<i64>,
    pub cpus: Option<i64>,
    pub nodes: Option<u32>,
    /// Memory and GPUs count over all of its nodes.
    pub memory_mb: Option<u64>,
    pub gpus: Option<u32>,
    pub user: u32,
    pub name: u32,
    pub queue: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Briefs {
    pub summary: Summary,
    pub texts: Texts,
}

/// The texts behind the numbers of a history's briefs. SWF has none.
#[derive(Clone, Debug, Default)]
pub struct Texts {
    pub ids: Vec<String>,
    numbers: BTreeMap<String, u32>,
}

impl Texts {
    /// The number by which briefs know a user, a name or a queue.
    pub fn number_of(&self, text: &str) -> Option<u32> {
        match self.numbers.is_empty() {
            true => text.parse::<u32>().ok()?.checked_add(1),
            false => self.numbers.get(text).copied(),
        }
    }
}

/// Reads any history.
pub fn read(
    bytes: impl Read,
    origin: Origin<'_>,
    options: &Options,
    mut take: impl FnMut(Brief),
) -> Result<Briefs, ReadError> {
    let mut input = Input::open(bytes, options.longest_line)?;
    if detect::format(&input.head(), options)?.0 == Format::Swf {
        let mut no_records = |_| Ok(());
        let mut sink = Sink::new(options, origin, None, &mut no_records);
        swf::each(&mut input, &mut sink, |sink, _, fields, rest| {
            take(of_swf(fields, rest));
            sink.count_job()
        })?;
        return Ok(Briefs {
            summary: sink.finish()?,
            texts: Texts::default(),
        });
    }

    let (mut ids, mut numbers) = (Vec::new(), BTreeMap::from([(String::new(), 0)]));
    let mut add = |record: Record| {
        let (wait, record) = (record.wait(), record.shortened());
        let [user, name, queue] = [record.user, record.name, record.queue].map(|text| {
            let next = numbers.len() as u32;
            *numbers.entry(text).or_insert(next)
        });
        take(Brief {
            id: ids.len() as i64,
            submit: record.submit.map(|time| time.secs()),
            wait: wait.map(Span::secs),
            runtime: record.runtime.map(Span::secs),
            limit: record.time_limit.map(Span::secs),
            cpus: record.cpus.map(i64::from),
            nodes: record.nodes,
            memory_mb: record.memory_mb,
            gpus: record.gpus,
            user,
            name,
            queue,
        });
        ids.push(record.job);
        Ok(())
    };
    let mut runs = Runs::default();
    let summary = super::read_into(input, Sink::new(options, origin, Some(&mut runs), &mut add))?;
    runs.into_open().try_for_each(add)?;
    Ok(Briefs {
        summary,
        texts: Texts { ids, numbers },
    })
}

fn of_swf(fields: &swf::Fields, rest: &[u8]) -> Brief {
    let from = |least: i64, field: usize| Some(fields[field - 1]).filter(|number| *number >= least);
    let label = |number: Option<i64>| number.map_or(0, |number| (number + 1) as u32);
    Brief {
        id: fields[0],
        submit: from(0, 2),
        wait: from(0, 3),
        runtime: from(0, 4),
        limit: from(1, 9),
        cpus: from(1, 8).or(from(1, 5)),
        nodes: None,
        memory_mb: swf::memory_mb(fields, rest),
        gpus: None,
        user: label(from(0, 12)),
        name: label(from(0, 14)),
        queue: label(from(0, 15).or(from(0, 16))),
    }
}
