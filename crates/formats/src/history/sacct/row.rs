//! What one row of `sacct` says of a job or of one of its steps.

use feira_core::Span;
use feira_core::predict::history::Record;

use super::columns::{Columns, NO_VALUE, unpadded};
use crate::cells::{Readings, quoted};
use crate::flaw::{Cause, Flaw};
use crate::history::{Summary, weighing};
use crate::slurm::fields::gpus;
use crate::times::{Calendar, TimeError};
use crate::{duration, size};

/// Older versions of Slurm mark memory per CPU by this bit, and some print it as part of the
/// number.
const PER_CPU: u64 = 1 << 31;

pub enum Row {
    Job(Box<Record>),
    Step(Step),
    /// An empty line, or the header again.
    Nothing,
}

pub struct Step {
    job: String,
    used_memory_mb: Option<u64>,
}

/// A list such as `cpu=6,mem=6G,node=2,gres/gpu=1`.
#[derive(Clone, Copy, Default)]
struct Trackable {
    cpus: Option<u32>,
    nodes: Option<u32>,
    memory_mb: Option<u64>,
    gpus: Option<u32>,
}

/// The indices of the columns that tell each thing, the best first.
pub struct Reader {
    calendar: Calendar,
    id: Vec<usize>,
    site: Vec<usize>,
    user: Vec<usize>,
    queue: Vec<usize>,
    name: Vec<usize>,
    times: [Vec<usize>; 3],
    elapsed: Vec<usize>,
    limit: [Vec<usize>; 2],
    state: Vec<usize>,
    /// What the job was given, under two names, and what it asked for.
    cpus: [Vec<usize>; 3],
    nodes: Vec<usize>,
    tasks: Vec<usize>,
    node_list: Vec<usize>,
    /// What the job was given, and what it asked for.
    tres: [Vec<usize>; 2],
    gres: [Vec<usize>; 2],
    memory: Vec<usize>,
    peak: Vec<usize>,
    cpu_time: [Vec<usize>; 3],
}

impl Step {
    /// A job's own row has no peak of memory; its steps have.
    pub fn add_to(&self, job: &mut Record) {
        if self.job.is_empty() || self.job == job.job {
            job.used_memory_mb = job.used_memory_mb.max(self.used_memory_mb);
        }
    }
}

impl Reader {
    pub fn new(columns: &mut Columns, calendar: Calendar) -> Self {
        let mut positions = |names: &str| {
            names
                .split(' ')
                .filter_map(|name| columns.select(name))
                .collect::<Vec<_>>()
        };
        Self {
            calendar,
            id: positions("jobid jobidraw"),
            site: positions("cluster"),
            user: positions("user uid"),
            queue: positions("partition"),
            name: positions("jobname"),
            times: ["submit", "start", "end"].map(&mut positions),
            elapsed: positions("elapsedraw elapsed"),
            limit: ["timelimit", "timelimitraw"].map(&mut positions),
            state: positions("state"),
            cpus: ["alloccpus", "ncpus", "reqcpus"].map(&mut positions),
            nodes: positions("nnodes allocnodes reqnodes"),
            tasks: positions("ntasks"),
            node_list: positions("nodelist"),
            tres: ["alloctres", "reqtres"].map(&mut positions),
            gres: ["allocgres", "reqgres"].map(&mut positions),
            memory: positions("reqmem"),
            peak: positions("maxrss"),
            cpu_time: ["totalcpu", "usercpu", "systemcpu"].map(&mut positions),
        }
    }

    pub fn read(&self, fields: &[&str], summary: &mut Summary) -> Result<Row, Flaw> {
        let field = |position: &usize| fields.get(*position).map(|field| unpadded(field));
        let text = |positions: &[usize]| {
            positions
                .iter()
                .filter_map(field)
                .find(|text| !text.is_empty())
                .unwrap_or_default()
        };
        let given =
            |positions: &[usize]| Some(text(positions)).filter(|text| !NO_VALUE.contains(text));
        let count = |positions: &[usize]| {
            positions
                .iter()
                .filter_map(field)
                .filter_map(scaled)
                .find(|count| *count > 0)
        };
        let peak = given(&self.peak).and_then(|size| size::bytes(size).ok());
        let used_memory_mb = peak.map(|bytes| {
            bytes
                .saturating_mul(count(&self.tasks).unwrap_or(1).into())
                .div_ceil(1 << 20)
        });
        // A spreadsheet can write a job's id as its first step's, but a step has no user.
        let id = text(&self.id);
        let id = id
            .strip_suffix(".0")
            .filter(|_| !text(&self.user).is_empty() && !text(&self.queue).is_empty())
            .unwrap_or(id);
        if id.contains('.') || id.is_empty() && !self.user.is_empty() && text(&self.user).is_empty()
        {
            return Ok(Row::Step(Step {
                job: id.split('.').next().unwrap_or_default().to_owned(),
                used_memory_mb,
            }));
        }

        let time = |position: usize| {
            let Some(text) = given(&self.times[position]) else {
                return Ok(None);
            };
            let time = match self.calendar.time(text) {
                Ok(time) if (1..1_000_000).contains(&time.earlier.secs()) => {
                    Err(TimeError::Malformed)
                }
                time => time,
            };
            let name = ["submit", "start", "end"][position];
            time.map(Some).map_err(|error| {
                error
                    .cause()
                    .flaw(format!("{name} {} {error}", quoted(text)))
            })
        };
        let span = |positions: &[usize], read: fn(&str) -> Option<Span>| {
            given(positions)
                .map(|text| {
                    read(text)
                        .ok_or_else(|| Cause::Time.flaw(format!("{} is no duration", quoted(text))))
                })
                .transpose()
        };
        let cpu_time = |position: usize| span(&self.cpu_time[position], duration::seconds_or_clock);
        let runtime = span(&self.elapsed, duration::seconds_or_clock)?;
        let [submit, start, end] =
            weighing::times([time(0)?, time(1)?, time(2)?], runtime, summary);
        // A job that was cancelled in the queue has the time of that as its start, or none.
        let has_no_start =
            start.is_none() && !self.times[1].is_empty() && runtime == Some(Span::ZERO);
        let ran = !has_no_start && text(&self.node_list) != "None assigned";

        let allocated = given(&self.tres[0]).map(Trackable::of);
        let tres = allocated
            .or_else(|| given(&self.tres[1]).map(Trackable::of))
            .unwrap_or_default();
        let sizes = [
            allocated.and_then(|tres| tres.cpus),
            count(&self.cpus[0]),
            count(&self.cpus[1]),
        ];
        let cpus = weighing::count(sizes, summary)
            .or(count(&self.cpus[2]))
            .or(tres.cpus);
        let nodes = allocated
            .and_then(|tres| tres.nodes)
            .or(count(&self.nodes))
            .or(tres.nodes);

        // Older versions count GPUs only as GRES: those given in all, those asked for on each node.
        let by_gres = given(&self.gres[0])
            .map(|list| gpus(list).count)
            .or_else(|| {
                Some(
                    gpus(given(&self.gres[1])?)
                        .count
                        .saturating_mul(nodes.unwrap_or(1)),
                )
            });
        let gpus = tres.gpus.or(by_gres).or(tres.cpus.and(Some(0)));
        Ok(Row::Job(Box::new(Record {
            site: text(&self.site).to_owned(),
            job: id.to_owned(),
            user: text(&self.user).to_owned(),
            queue: text(&self.queue).to_owned(),
            name: text(&self.name).to_owned(),
            submit,
            start: start.filter(|_| ran),
            end,
            runtime: runtime.filter(|_| ran),
            cpus,
            nodes,
            gpus,
            memory_mb: tres
                .memory_mb
                .filter(|size| *size > 0)
                .or_else(|| asked_memory(text(&self.memory), cpus, nodes)),
            time_limit: span(&self.limit[0], duration::slurm)?
                .or(span(&self.limit[1], duration::slurm)?),
            state: super::fate(text(&self.state)),
            used_memory_mb,
            cpu_time: cpu_time(0)?.or(cpu_time(1)?
                .zip(cpu_time(2)?)
                .map(|(user, system)| user + system)),
        })))
    }
}

/// `12`, `1.50K` as `--units` leaves it, or `1,024` as a spreadsheet saves it.
pub fn scaled(text: &str) -> Option<u32> {
    text.parse()
        .ok()
        .or_else(|| match text.ends_with(['K', 'M']) {
            true => size::bytes(text).ok()?.try_into().ok(),
            false => {
                let is_a_count = |number: f64| {
                    number.fract() == 0.0 && (0.0..=u32::MAX.into()).contains(&number)
                };
                Some(Readings::of(text).filter(is_a_count).only()? as u32)
            }
        })
}

impl Trackable {
    fn of(list: &str) -> Self {
        let items = || list.split(',').filter_map(|item| item.split_once('='));
        let value = |name| {
            items()
                .find(|(key, _)| *key == name)
                .map(|(_, value)| value)
        };
        let generic =
            items().filter_map(|(key, count)| Some((key.strip_prefix("gres/")?, scaled(count)?)));
        Self {
            cpus: value("cpu").and_then(scaled).filter(|cpus| *cpus > 0),
            nodes: value("node").and_then(scaled),
            memory_mb: value("mem").and_then(|size| size::memory_mb(size).ok()),
            gpus: super::gpus_among(generic),
        }
    }
}

/// `4Gn` is for each node and `4Gc` for each CPU. From Slurm 21.08 on it is the job's total, with
/// no letter.
fn asked_memory(text: &str, cpus: Option<u32>, nodes: Option<u32>) -> Option<u64> {
    let (each, times) = match size::memory_mb(text.trim_end_matches(['n', 'c'])).ok()? {
        flagged @ PER_CPU.. => (flagged - PER_CPU, cpus),
        size if text.ends_with('c') => (size, cpus),
        size => (size, nodes.filter(|_| text.ends_with('n'))),
    };
    Some(each.saturating_mul(times.unwrap_or(1).into())).filter(|size| *size > 0)
}
