//! The accounting logs of PBS Pro, OpenPBS and Torque: `DATE TIME;TYPE;ID;key=value …`. A job is
//! its `E` record, and each run that was cut short before that is an `R` record.

use std::collections::BTreeMap;

use feira_core::Span;
use feira_core::predict::history::{Fate, Record};

use super::{Summary, unix_time, weighing};
use crate::cells::quoted;
use crate::flaw::{Cause, Flaw};
use crate::{duration, size};

pub fn is_record(line: &str) -> bool {
    matches!(line.as_bytes(), [_, _, b'/', _, _, b'/', _, _, _, _, b' ', _, _, b':', _, _, b':', rest @ ..]
        if rest.split(|byte| *byte == b';').nth(1).is_some_and(|kind| kind.len() <= 4))
}

pub fn record(line: &str, summary: &mut Summary) -> Result<Option<Record>, Flaw> {
    let parts = Vec::from_iter(line.splitn(4, ';').map(str::trim));
    let (id, message, is_rerun) = match parts[..] {
        [_, "E", id, message] => (id, message, false),
        // Torque's record of a rerun tells no times.
        [_, "R", id, message] if message.contains(" end=") => (id, message, true),
        [_, _, _, _] if is_record(line) => return Ok(None),
        _ => return Err(Cause::Shape.flaw("it is no accounting record")),
    };
    // An array's own record only sums up its tasks'.
    if id.contains("[]") {
        return Ok(None);
    }
    // A spreadsheet puts a message in quotes if it holds any.
    let unquoted = message
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .map(|inner| inner.replace("\"\"", "\""));
    let values = pairs(unquoted.as_deref().unwrap_or(message));
    let text = |key: &str| values.get(key).copied().unwrap_or_default();
    let asked = |resource: &str| text(&format!("Resource_List.{resource}"));
    let time = |key| match text(key) {
        "" => Ok(None),
        given => given
            .parse()
            .map(unix_time)
            .map_err(|_| Cause::Time.flaw(format!("{key} {} is no time", quoted(given)))),
    };
    let span = |key| match text(key) {
        "" => Ok(None),
        given => duration::seconds_or_clock(given)
            .map(Some)
            .ok_or_else(|| Cause::Time.flaw(format!("{key} {} is no duration", quoted(given)))),
    };
    let (start, end) = (
        time("start")?,
        time("end")?.ok_or_else(|| Cause::Missing.flaw("it has no end time"))?,
    );
    let time_limit = span("Resource_List.walltime")?.filter(|limit| *limit > Span::ZERO);
    let count = |text: &str| text.parse::<u32>().ok().filter(|count| *count > 0);
    let in_nodes = |key| per_node(asked("nodes"), key);
    let in_chunks = |key| per_node(asked("select"), key);
    let sizes = [
        count(text("resources_used.ncpus")),
        count(text("total_execution_slots")),
        Some(slots(text("exec_host"))),
        in_chunks("ncpus="),
        in_nodes("ppn="),
        count(asked("procs")),
        count(asked("ncpus")),
    ];
    let cpus = weighing::count(sizes, summary).or(in_nodes(""));
    let megabytes = |text: &str| size::bytes(text).ok().map(|bytes| bytes.div_ceil(1 << 20));
    let per_cpu =
        megabytes(asked("pmem")).map(|each| each.saturating_mul(cpus.unwrap_or(1).into()));

    // The wall time leaves out suspensions. It is 0 where the machine has not reported it, and can
    // include earlier runs.
    let wall_time = span("resources_used.walltime")?.filter(|time| *time > Span::ZERO);
    let runtime = start.map(|start| (end - start).min(wall_time.unwrap_or(end - start)));
    let at_its_limit = start
        .zip(time_limit)
        .is_some_and(|(start, limit)| wall_time.unwrap_or(end - start) >= limit);
    let state = text("Exit_status")
        .parse()
        .ok()
        .map(|status: i32| match status {
            // Torque's and PBS Pro's codes for the wall time.
            -11 | -29 if at_its_limit => Fate::TimedOut,
            0 if start.is_some() => Fate::Completed,
            256.. if at_its_limit => Fate::TimedOut,
            // 271 is SIGTERM, which `qdel` sends.
            0 | 271 => Fate::Cancelled,
            _ => Fate::Failed,
        });
    Ok(Some(Record {
        job: id.split('.').next().unwrap_or(id).to_owned(),
        user: text("user").to_owned(),
        queue: text("queue").to_owned(),
        name: text("jobname").to_owned(),
        submit: time("ctime")?.or(time("qtime")?),
        start,
        end: Some(end),
        runtime,
        cpus,
        nodes: count(text("unique_node_count"))
            .or(count(asked("nodect").split(':').next().unwrap_or_default())),
        gpus: asked("ngpus")
            .parse()
            .ok()
            .or(count(asked("gpus")))
            .or(count(asked("gpu")))
            .or(in_nodes("gpus="))
            .or(in_chunks("ngpus=")),
        memory_mb: megabytes(asked("mem")).or(per_cpu),
        time_limit,
        state: is_rerun.then_some(Fate::Requeued).or(state),
        used_memory_mb: megabytes(text("resources_used.mem")),
        cpu_time: span("resources_used.cput")?,
        ..Record::default()
    }))
}

/// A value may be in quotes, and then hold spaces.
fn pairs(mut message: &str) -> BTreeMap<&str, &str> {
    let mut pairs = BTreeMap::new();
    while let Some((key, rest)) = message.split_once('=') {
        let in_quotes = ['"', '\'']
            .into_iter()
            .find_map(|quote| rest.strip_prefix(quote)?.split_once(quote));
        let (value, rest) = in_quotes.or(rest.split_once(' ')).unwrap_or((rest, ""));
        pairs
            .entry(key.rsplit(' ').next().unwrap_or(key))
            .or_insert(value);
        message = rest;
    }
    pairs
}

/// The CPUs in `n1/0+n1/1`, `n1/0-3,8` or `n1/0*8`.
fn slots(hosts: &str) -> u32 {
    let ranges = hosts
        .split('+')
        .filter_map(|host| Some(host.split_once('/')?.1))
        .flat_map(|slots| slots.split(','));
    let counts = ranges.filter_map(
        |range| match (range.split_once('*'), range.split_once('-')) {
            (Some((_, count)), _) => count.parse().ok(),
            (_, Some((first, last))) => last
                .parse::<u32>()
                .ok()?
                .checked_sub(first.parse().ok()?)?
                .checked_add(1),
            _ => Some(1),
        },
    );
    counts.fold(0, u32::saturating_add)
}

/// Adds up `key` over a request such as `2:ppn=8:gpus=1+bigmem:ppn=4`. With no key, the nodes.
fn per_node(request: &str, key: &str) -> Option<u32> {
    let chunks = request
        .split('+')
        .filter(|chunk| !chunk.is_empty())
        .filter_map(|chunk| {
            let nodes: u32 = chunk.split(':').next()?.parse().unwrap_or(1);
            let each = if key.is_empty() {
                1
            } else {
                chunk
                    .split(':')
                    .find_map(|part| part.strip_prefix(key))?
                    .parse()
                    .ok()?
            };
            Some(nodes.saturating_mul(each))
        });
    chunks.reduce(u32::saturating_add)
}
