//! Grid Engine's `accounting` file: 45 fields or more between colons.

use feira_core::Span;
use feira_core::predict::history::{Fate, Record};

use super::unix_time;
use crate::cells::quoted;
use crate::{duration, size};

/// The number of fields up to `maxvmem`, which every version has.
const LEAST_FIELDS: usize = 43;
/// Univa writes times in milliseconds, which are above this. Seconds are not.
const MILLISECONDS: i64 = 100_000_000_000;

pub fn record(line: &str) -> Result<Option<Record>, String> {
    if line.starts_with('#') {
        return Ok(None);
    }
    let fields: Vec<&str> = line.split(':').collect();
    if fields.len() < LEAST_FIELDS {
        return Err(format!(
            "it has {} of at least {LEAST_FIELDS} fields",
            fields.len()
        ));
    }
    let number = |index: usize, name: &str| {
        let found = fields[index]
            .parse::<f64>()
            .ok()
            .filter(|number| *number >= 0.0 || index == 12);
        found.ok_or_else(|| format!("{name} {} is no number", quoted(fields[index])))
    };
    let time = |index, name| {
        number(index, name).map(|time| time as i64).map(|time| {
            unix_time(if time > MILLISECONDS {
                time / 1000
            } else {
                time
            })
        })
    };
    let (job, task, slots) = (
        number(5, "job_number")?,
        number(35, "task_number")?,
        number(34, "slots")? as u32,
    );
    number(7, "priority")
        .or_else(|fault| fields[7].parse::<i32>().map(f64::from).map_err(|_| fault))?;

    // A limit written as a clock time puts colons into the request, which then runs on over several
    // fields.
    let spilled = fields[40..]
        .iter()
        .take_while(|field| field.parse::<f64>().is_err() || field.len() == 2)
        .count();
    let spilled = if fields[39].contains("_rt=") && fields.get(41 + spilled).is_some() {
        spilled
    } else {
        0
    };
    let request = fields[39..=39 + spilled].join(":");
    // Each part of a tightly integrated parallel job has a record beside the job's own.
    if !["NONE", ""].contains(&fields[41 + spilled]) {
        return Ok(None);
    }
    let asked = |names: &[&str]| {
        let mut items = request
            .split([' ', ','])
            .filter_map(|item| item.split_once('='));
        items
            .find(|(name, _)| names.contains(name))
            .map(|(_, value)| value)
    };
    let time_limit = asked(&["h_rt"])
        .or(asked(&["s_rt"]))
        .and_then(duration::seconds_or_clock);
    let per_slot = asked(&["h_vmem", "mem_free", "m_mem_free", "virtual_free"])
        .and_then(|size| size::bytes(size).ok());
    let (start, end) = (time(9, "start_time")?, time(10, "end_time")?);
    let at_its_limit = start
        .zip(end)
        .zip(time_limit)
        .is_some_and(|((start, end), limit)| end - start >= limit);
    Ok(Some(Record {
        job: if task > 0.0 {
            format!("{job}.{task}")
        } else {
            job.to_string()
        },
        user: fields[3].to_owned(),
        queue: fields[0].to_owned(),
        name: fields[4].to_owned(),
        submit: time(8, "submission_time")?,
        start,
        end,
        cpus: Some(slots).filter(|slots| *slots > 0),
        gpus: asked(&["gpu", "gpus", "ngpus"]).and_then(|count| count.parse().ok()),
        memory_mb: per_slot
            .map(|bytes| bytes.saturating_mul(slots.max(1).into()).div_ceil(1 << 20)),
        time_limit,
        state: Some(
            match (
                number(11, "failed")? as u32,
                number(12, "exit_status")? as i32,
            ) {
                (0, 0) => Fate::Completed,
                (24 | 25, _) => Fate::Requeued,
                (37, _) if time_limit.is_none() => Fate::TimedOut,
                _ if at_its_limit => Fate::TimedOut,
                _ => Fate::Failed,
            },
        ),
        used_memory_mb: Some((number(16, "ru_maxrss")? / 1024.0).ceil() as u64)
            .filter(|size| *size > 0),
        cpu_time: Some(Span::from_secs_f64(number(36, "cpu")?)),
        ..Record::default()
    }))
}
