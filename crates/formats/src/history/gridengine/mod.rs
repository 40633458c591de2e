//! Grid Engine's records of ended runs, in each of the three ways in which it writes them.

mod colons;
mod jsonl;
mod qacct;

use feira_core::predict::history::{Fate, Record};
use feira_core::{Instant, Span};

use super::{ReadError, Sink, unix_time};
use crate::flaw::Flaw;
use crate::input::Input;
use crate::{duration, size};

/// The codes in `failed` for a run that was moved or put back in the queue, and for one that was
/// stopped at a limit.
const RESCHEDULED: [u32; 2] = [24, 25];
pub const AT_A_LIMIT: u32 = 37;

/// One run of a job or of an array's task.
#[derive(Default)]
pub struct Run {
    job: u64,
    /// 0 unless it is an array's.
    task: u64,
    user: String,
    queue: String,
    name: String,
    times: [Option<Instant>; 3],
    slots: u32,
    /// The options that the scheduler has looked at, such as `-l h_rt=3600`.
    category: String,
    /// Each part of a tightly integrated parallel job has a record beside the job's own.
    is_a_part: bool,
    pub failed: u32,
    pub exit_status: i64,
    peak_kb: f64,
    cpu_s: f64,
}

pub(super) fn is_telling(line: &str) -> bool {
    qacct::is_telling(line) || colons::run(line).is_ok()
}

pub(super) fn read(input: &mut Input<'_>, sink: &mut Sink<'_>) -> Result<(), ReadError> {
    if input.head().split(['\n', '\r']).any(qacct::is_telling) {
        return qacct::read(input, sink);
    }
    sink.each_line(input, |line, _| Ok(Run::of(line)?.map(|run| run.record())))
}

impl Run {
    /// Reads a line of `accounting` or of `accounting.jsonl`. None if it tells of no job's own run.
    pub fn of(line: &str) -> Result<Option<Self>, Flaw> {
        let run = match line.as_bytes() {
            [b'#', ..] => return Ok(None),
            [b'{', ..] => jsonl::run(line)?,
            _ => colons::run(line)?,
        };
        Ok((!run.is_a_part).then_some(run))
    }

    pub fn record(&self) -> Record {
        let [submit, start, end] = self.times;
        let time_limit = self
            .asked(&["h_rt"])
            .or(self.asked(&["s_rt"]))
            .and_then(duration::seconds_or_clock);
        let per_slot = self
            .asked(&["h_vmem", "mem_free", "m_mem_free", "virtual_free"])
            .and_then(|size| size::bytes(size).ok());
        let at_its_limit = start
            .zip(end)
            .zip(time_limit)
            .is_some_and(|((start, end), limit)| end - start >= limit);
        Record {
            job: match self.task {
                0 => self.job.to_string(),
                task => format!("{}.{task}", self.job),
            },
            user: self.user.clone(),
            queue: self.queue.clone(),
            name: self.name.clone(),
            submit,
            start,
            end,
            cpus: Some(self.slots).filter(|slots| *slots > 0),
            gpus: self
                .asked(&["gpu", "gpus", "ngpus"])
                .and_then(|count| count.parse().ok()),
            memory_mb: per_slot.map(|bytes| {
                bytes
                    .saturating_mul(self.slots.max(1).into())
                    .div_ceil(1 << 20)
            }),
            time_limit,
            state: Some(match (self.failed, self.exit_status) {
                (0, 0) => Fate::Completed,
                (failed, _) if RESCHEDULED.contains(&failed) => Fate::Requeued,
                (AT_A_LIMIT, _) if time_limit.is_none() => Fate::TimedOut,
                _ if at_its_limit => Fate::TimedOut,
                _ => Fate::Failed,
            }),
            used_memory_mb: Some((self.peak_kb / 1024.0).ceil() as u64).filter(|size| *size > 0),
            cpu_time: Some(Span::from_secs_f64(self.cpu_s)),
            ..Record::default()
        }
    }

    fn asked(&self, names: &[&str]) -> Option<&str> {
        let mut items = self
            .category
            .split([' ', ','])
            .filter_map(|item| item.split_once('='));
        items
            .find(|(name, _)| names.contains(name))
            .map(|(_, value)| value)
    }
}

/// A time since 1970. Univa counts it in milliseconds, and Open Cluster Scheduler in microseconds.
pub fn time_in_any_unit(count: i64) -> Option<Instant> {
    unix_time(match count {
        100_000_000_000_000.. => count / 1_000_000,
        100_000_000_000.. => count / 1000,
        _ => count,
    })
}

/// Whether the id of a parallel job's part names one.
fn names_a_part(id: &str) -> bool {
    !["", "NONE"].contains(&id)
}
