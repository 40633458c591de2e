//! LSF's `lsb.acct`: numbers and quoted texts, with counted lists among them. A job is its
//! `JOB_FINISH` record.

use std::collections::BTreeSet;

use feira_core::Span;
use feira_core::predict::history::{Fate, Record};

use super::{Note, Summary, unix_time, weighing};
use crate::cells::quoted;
use crate::flaw::{Cause, Flaw};
use crate::{sheet, size};

/// `jStatus` of a job that ended well.
const DONE: i64 = 64;
/// Values of `exitInfo`.
const RUN_LIMIT: i64 = 5;
const KILLED_BY_A_PERSON: [i64; 4] = [8, 9, 14, 15];

pub fn is_record(line: &str) -> bool {
    ["\"JOB_", "\"EVENT_"]
        .iter()
        .any(|start| line.starts_with(start))
        && line.contains("\" \"")
}

/// `unit` is the bytes that the site means by a bare number.
pub fn record(
    line: &str,
    unit: Option<u64>,
    summary: &mut Summary,
) -> Result<Option<Record>, Flaw> {
    if !line.starts_with("\"JOB_FINISH\"") {
        return if is_record(line) {
            Ok(None)
        } else {
            Err(Cause::Shape.flaw("it is no accounting record"))
        };
    }
    let fields = sheet::split(line, b' ');
    let text = |position: usize| {
        fields
            .get(position)
            .ok_or_else(|| Cause::Shape.flaw(format!("it ends after {} fields", fields.len())))
    };
    let number = |position: usize| {
        let given = text(position)?;
        given.parse::<f64>().map_err(|_| {
            Cause::Number.flaw(format!(
                "field {}, {}, is no number",
                position + 1,
                quoted(given)
            ))
        })
    };
    let whole = |position| number(position).map(|number| number as i64);
    // The place after a list that starts with its length.
    let after = |position: usize, each: usize| {
        Ok::<_, Flaw>(position + 1 + each * (number(position)? as usize).min(fields.len()))
    };

    let hosts_at = after(22, 1)?;
    let status_at = after(hosts_at, 1)?;
    let status = whole(status_at)?;
    let (slots, nodes) = slots_and_nodes(&fields[hosts_at + 1..status_at]);
    // A job that asks for a range of processors states the least, and its hosts tell what it got.
    let asked = Some(number(6)? as u32);
    let cpus = weighing::count([slots.max(asked), asked], summary);
    let (usage_at, index_at) = (status_at + 4, status_at + 29);
    let (id, index) = (whole(3)?, whole(index_at).unwrap_or(0));
    // From version 9 on, the run limit follows the submit extensions and the hosts' use.
    let limit = after(index_at + 24, 2)
        .and_then(|position| after(position, 6))
        .and_then(whole)
        .ok();
    let reason = whole(index_at + 9).unwrap_or(0);
    let cpu_time = number(usage_at)? + number(usage_at + 1)?;
    Ok(Some(Record {
        job: if index > 0 {
            format!("{id}[{index}]")
        } else {
            id.to_string()
        },
        user: text(11)?.clone(),
        queue: text(12)?.clone(),
        name: text(status_at + 2)?.clone(),
        submit: unix_time(whole(7)?),
        start: unix_time(whole(10)?),
        end: unix_time(whole(2)?),
        cpus,
        nodes,
        memory_mb: reserved_mb(text(13)?, unit, cpus, nodes, summary),
        time_limit: limit.filter(|limit| *limit > 0).map(Span::from_secs),
        state: Some(match reason {
            _ if status == DONE => Fate::Completed,
            RUN_LIMIT => Fate::TimedOut,
            _ if KILLED_BY_A_PERSON.contains(&reason) || whole(10)? == 0 => Fate::Cancelled,
            _ => Fate::Failed,
        }),
        used_memory_mb: number(index_at + 1)
            .ok()
            .filter(|size| *size > 0.0)
            .map(|size| (size / 1024.0).ceil() as u64),
        cpu_time: (cpu_time >= 0.0).then(|| Span::from_secs_f64(cpu_time)),
        ..Record::default()
    }))
}

/// The list of a job's hosts names one for each slot, or has `4*HOST` for four.
fn slots_and_nodes(hosts: &[String]) -> (Option<u32>, Option<u32>) {
    let hosts = || {
        hosts
            .iter()
            .map(|host| host.split_once('*').unwrap_or(("1", host)))
    };
    let slots = hosts()
        .filter_map(|(count, _)| count.parse().ok())
        .reduce(u32::saturating_add);
    let nodes = BTreeSet::from_iter(hosts().map(|(_, host)| host)).len() as u32;
    (slots, Some(nodes).filter(|nodes| *nodes > 0))
}

/// The memory in a requirement such as `select[mem>1] rusage[mem=4GB/task]`.
fn reserved_mb(
    requirement: &str,
    unit: Option<u64>,
    cpus: Option<u32>,
    nodes: Option<u32>,
    summary: &mut Summary,
) -> Option<u64> {
    let sections = requirement
        .split("rusage")
        .skip(1)
        .filter_map(|rest| rest.split(']').next());
    let mut items = sections.flat_map(|section| section.split(['[', ',', ':', '|']));
    let (_, value) = items.find_map(|item| {
        item.split_once('=')
            .filter(|(name, _)| name.trim() == "mem")
    })?;
    let (amount, times) = match value.trim().split_once('/') {
        Some((amount, "task")) => (amount, cpus),
        Some((amount, "host")) => (amount, nodes),
        Some((amount, _)) => (amount, None),
        None => (value.trim(), None),
    };

    let bytes = match amount.parse::<f64>() {
        Ok(bare) => {
            if unit.is_none() {
                summary.note(Note::MemoryWithNoUnit);
            }
            (bare * unit.unwrap_or(1 << 20) as f64) as u64
        }
        Err(_) => size::bytes(amount).ok()?,
    };
    Some(
        bytes
            .saturating_mul(times.unwrap_or(1).into())
            .div_ceil(1 << 20),
    )
}
