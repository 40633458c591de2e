//! LSF's `lsb.acct`: numbers and quoted texts, with counted lists among them. A job is its
//! `JOB_FINISH` record.

use std::collections::BTreeSet;

use feira_core::Span;
use feira_core::predict::history::{Fate, Record};

use super::unix_time;
use crate::cells::quoted;
use crate::sheet;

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

pub fn record(line: &str) -> Result<Option<Record>, String> {
    if !line.starts_with("\"JOB_FINISH\"") {
        return if is_record(line) {
            Ok(None)
        } else {
            Err("it is no accounting record".into())
        };
    }
    let fields = sheet::split(line, b' ');
    let text = |position: usize| {
        fields
            .get(position)
            .ok_or_else(|| format!("it ends after {} fields", fields.len()))
    };
    let number = |position: usize| {
        let given = text(position)?;
        given
            .parse::<f64>()
            .map_err(|_| format!("field {}, {}, is no number", position + 1, quoted(given)))
    };
    let whole = |position| number(position).map(|number| number as i64);
    // The place after a list that starts with its length.
    let after = |position: usize, each: usize| {
        Ok::<_, String>(position + 1 + each * (number(position)? as usize).min(fields.len()))
    };

    let hosts_at = after(22, 1)?;
    let status_at = after(hosts_at, 1)?;
    let status = whole(status_at)?;
    let hosts = fields[hosts_at + 1..status_at]
        .iter()
        .map(|host| host.rsplit('*').next());
    let (usage_at, index_at) = (status_at + 4, status_at + 29);
    let (id, index) = (whole(3)?, whole(index_at).unwrap_or(0));
    // From version 9 on, the run limit follows the submit extensions and the hosts' use.
    let limit = after(index_at + 24, 2)
        .and_then(|position| after(position, 6))
        .and_then(whole)
        .ok();
    let reason = whole(index_at + 9).unwrap_or(0);
    let cpu_time = number(usage_at)? + number(usage_at + 1)?;
    let reserved = text(13)?
        .split_once("mem=")
        .and_then(|(_, rest)| rest.split([']', ',', ':']).next()?.parse::<f64>().ok());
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
        cpus: Some(number(6)? as u32).filter(|cpus| *cpus > 0),
        nodes: Some(hosts.collect::<BTreeSet<_>>().len() as u32).filter(|nodes| *nodes > 0),
        memory_mb: reserved.map(|size| size as u64),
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
