//! Slurm's `sacct -P`, with any columns and any separator.

mod columns;
pub mod json;
mod row;

use std::borrow::Cow;
use std::collections::VecDeque;

use feira_core::predict::history::{Fate, Record};

use super::{Options, ReadError, Sink, Summary};
use crate::flaw::{Cause, Flaw};
use crate::input::Input;
use crate::sheet;
use columns::Columns;
use row::{Reader, Row};

/// All that a record takes from `sacct`. The name is last, since it can hold anything.
pub const COLUMNS: &str = "JobID,Cluster,User,Partition,Submit,Start,End,Elapsed,Timelimit,State,NCPUS,NNodes,NTasks,\
    ReqMem,ReqTRES,AllocTRES,MaxRSS,TotalCPU,NodeList,JobName";
pub const NEEDS_COLUMNS: &str = "this looks like `sacct` output with no header; name its columns in order, as in \
    `--columns JobID,User,Submit,Start,End,Timelimit,NCPUS,State`";
/// How many separators a row's texts may hold, over how many lines, and from how many lines such a
/// row is sought.
const MOST_SURPLUS: usize = 200;
const MOST_LINES: usize = 5000;
const MOST_STARTS: usize = 4;

struct Table {
    columns: Columns,
    reader: Reader,
    separator: String,
    /// Whether each line ends with the separator.
    is_terminated: bool,
    has_header: bool,
}

/// A line that is no row by itself, but may be part of one.
struct Unread {
    number: u64,
    text: String,
    separators: usize,
    flaw: Flaw,
}

/// A state, as a word or a code.
pub fn fate(state: &str) -> Option<Fate> {
    Some(match state.split([' ', '+']).next()? {
        "PENDING" | "PD" => Fate::Queued,
        "RUNNING" | "R" | "SUSPENDED" | "S" | "COMPLETING" | "CONFIGURING" => Fate::Running,
        "COMPLETED" | "CD" => Fate::Completed,
        "FAILED" | "F" | "NODE_FAIL" | "NF" | "BOOT_FAIL" | "BF" | "OUT_OF_MEMORY" | "OOM"
        | "DEADLINE" | "DL" => Fate::Failed,
        "TIMEOUT" | "TO" => Fate::TimedOut,
        "CANCELLED" | "CA" | "REVOKED" | "RV" => Fate::Cancelled,
        "REQUEUED" | "RQ" | "PREEMPTED" | "PR" | "RESIZING" | "RS" => Fate::Requeued,
        _ => return None,
    })
}

/// The GPUs among generic resources. Slurm may count them as `gpu`, by type as `gpu:a100`, or both.
fn gpus_among<'a>(resources: impl Iterator<Item = (&'a str, u32)>) -> Option<u32> {
    let (mut in_all, mut by_type) = (None, None::<u32>);
    for (name, count) in resources {
        if name == "gpu" {
            in_all = Some(count);
        } else if name.starts_with("gpu:") {
            by_type = Some(by_type.unwrap_or(0).saturating_add(count));
        }
    }
    in_all.max(by_type)
}

pub fn is_header(line: &str) -> bool {
    header_separator(line).is_some()
}

/// The separator of a line that names columns of `sacct`: whatever follows the first name.
fn header_separator(line: &str) -> Option<&str> {
    let rest = line.trim_start_matches(|c: char| c.is_alphanumeric() || c == '"' || c == ' ');
    let separator =
        rest[..rest.find(|c: char| c.is_alphanumeric() || c == '"' || c == ' ')?].trim_matches('_');
    let names: Vec<_> = line
        .split(Some(separator).filter(|it| !it.is_empty())?)
        .map(|name| name.trim_matches(['"', ' ']))
        .collect();
    let known = names.iter().filter(|name| columns::is_known(name)).count();
    let all_are_words = names
        .iter()
        .all(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric()));
    (known >= 2 && all_are_words).then_some(separator)
}

pub(super) fn read(input: &mut Input<'_>, sink: &mut Sink<'_>) -> Result<(), ReadError> {
    let table = Table::find(input, sink.options)?;
    let mut job: Option<(u64, Record)> = None;
    let mut unread = VecDeque::<Unread>::new();
    let (mut bytes, mut separators) = (0, 0);
    let most_bytes = input.longest_line;
    while let Some((mut number, line)) = input.line()? {
        let mut row = table.row(line, &mut sink.summary);
        if row.as_ref().is_err_and(|flaw| flaw.cause != Cause::Fatal)
            && line.contains(&table.separator)
        {
            let joined = (0..unread.len().min(MOST_STARTS)).rev().find_map(|first| {
                let lines: Vec<&str> = unread
                    .range(first..)
                    .map(|line| &*line.text)
                    .chain([line])
                    .collect();
                Some((first, table.row(&lines.join("\n"), &mut sink.summary).ok()?))
            });
            if let Some((first, joined)) = joined {
                (number, row) = (unread[first].number, Ok(joined));
                unread.truncate(first);
            }
        }
        match row {
            Ok(Row::Nothing) => continue,
            Err(flaw) if flaw.cause == Cause::Fatal => return Err(flaw.at_line(number)),
            Err(flaw) => {
                let line = Unread {
                    number,
                    separators: line.matches(&table.separator).count(),
                    text: line.to_owned(),
                    flaw,
                };
                (bytes, separators) = (bytes + line.text.len(), separators + line.separators);
                unread.push_back(line);
                while (bytes > most_bytes || separators > table.columns.count() + MOST_SURPLUS)
                    && let Some(line) = unread.pop_front()
                {
                    (bytes, separators) = (bytes - line.text.len(), separators - line.separators);
                    sink.skip(("line", line.number), &line.flaw)?;
                }
                if unread.len() < MOST_LINES {
                    continue;
                }
            }
            Ok(Row::Step(step)) => job.iter_mut().for_each(|(_, job)| step.add_to(job)),
            Ok(Row::Job(mut next)) => {
                if next.job.is_empty() {
                    next.job = number.to_string();
                }
                job.replace((number, *next))
                    .into_iter()
                    .try_for_each(|(number, job)| sink.put(("line", number), Ok(job)))?;
            }
        }
        unread
            .drain(..)
            .try_for_each(|line| sink.skip(("line", line.number), &line.flaw))?;
        (bytes, separators) = (0, 0);
    }
    unread
        .iter()
        .try_for_each(|line| sink.skip(("line", line.number), &line.flaw))?;
    job.into_iter()
        .try_for_each(|(number, job)| sink.put(("line", number), Ok(job)))
}

impl Table {
    /// Takes the file's header, and what stands above it, or else the columns that the user named.
    fn find(input: &mut Input<'_>, options: &Options) -> Result<Self, ReadError> {
        let head = input.head().into_owned();
        let lines = || {
            head.split(['\n', '\r'])
                .map(str::trim_end)
                .filter(|line| !line.is_empty())
        };
        let header = lines()
            .take(200)
            .find_map(|line| Some((line, header_separator(line)?)));
        let (mut columns, separator, first) = match (header, &options.columns) {
            (Some((header, separator)), _) => {
                while input
                    .line()?
                    .is_some_and(|(_, line)| line.trim_end() != header)
                {}
                let names: Vec<_> = header
                    .split(separator)
                    .map(|name| name.trim_matches(['"', ' ']))
                    .collect();
                (Columns::new(&names), separator, header)
            }
            (None, Some(names)) => {
                if !names.iter().any(|name| columns::is_known(name)) {
                    return Err(ReadError::Unusable(format!(
                        "`--columns` names no column of `sacct`, such as {COLUMNS}"
                    )));
                }
                let first = lines().next().unwrap_or_default();
                let separator = ["|", "\t", ";", ","]
                    .into_iter()
                    .find(|separator| first.contains(separator));
                (Columns::new(names), separator.unwrap_or("|"), first)
            }
            (None, None) => return Err(ReadError::Unusable(NEEDS_COLUMNS.into())),
        };
        Ok(Self {
            reader: Reader::new(&mut columns, options.calendar()),
            is_terminated: first.ends_with(separator)
                && first.matches(separator).count() >= columns.count(),
            has_header: header.is_some(),
            separator: separator.to_owned(),
            columns,
        })
    }

    fn row(&self, line: &str, summary: &mut Summary) -> Result<Row, Flaw> {
        let (count, separator) = (self.columns.count(), self.separator.as_str());
        let line = line
            .strip_suffix(separator)
            .filter(|_| self.is_terminated)
            .unwrap_or(line);
        let unquoted;
        let mut fields = Vec::with_capacity(count + 1);
        match *separator.as_bytes() {
            // `sacct` quotes nothing, but a spreadsheet that saves its output does.
            [byte @ (b',' | b';' | b'\t')] if line.contains('"') && !line.contains('\n') => {
                unquoted = sheet::split(line, byte);
                fields.extend(unquoted.iter().map(String::as_str));
            }
            [b'|'] if line.starts_with('"') && !line.contains('\n') => {
                unquoted = sheet::split(line, b'|');
                fields.extend(unquoted.iter().map(String::as_str));
            }
            [byte] => {
                let mut start = 0;
                for end in memchr::memchr_iter(byte, line.as_bytes()).chain([line.len()]) {
                    fields.push(&line[std::mem::replace(&mut start, end + 1)..end]);
                }
            }
            _ => fields.extend(line.split(separator)),
        }
        if fields.iter().all(|field| field.trim().is_empty()) || self.columns.is_header(&fields) {
            return Ok(Row::Nothing);
        }
        let miscounted =
            |found| Cause::Shape.flaw(format!("it has {found} fields for {count} columns"));
        if fields.len() > count + MOST_SURPLUS {
            return Err(miscounted(fields.len()));
        }
        if fields.len() > count {
            let spans = self.columns.realign(&fields)?;
            let joined: Vec<Cow<'_, str>> = spans
                .into_iter()
                .map(|span| fields[span].join(separator).into())
                .collect();
            return self.reader.read(
                &joined.iter().map(|field| &**field).collect::<Vec<_>>(),
                summary,
            );
        }
        // Where output with no header was added to over time, the older rows lack the newest
        // column.
        if fields.len() + usize::from(!self.has_header && self.columns.ends_after_a_typed_column())
            < count
        {
            return Err(miscounted(fields.len()));
        }
        self.columns.check(&fields)?;
        self.reader.read(&fields, summary)
    }
}
