//! What a history says of a site: its use, its waits, and the error of its users' requests.

use std::collections::BTreeMap;

use serde::Serialize;

use super::usage::{Level, Usage};
use super::{Fate, Record};
use crate::planning::timeline::Period;
use crate::{Instant, Span};

/// The most users, queues and names in each list: those with the most CPU time.
const MOST_GROUPS: usize = 1000;
/// The limits that people ask for, in minutes. Beyond them come whole days.
const USUAL_LIMITS: [u32; 17] = [
    5, 10, 15, 20, 30, 45, 60, 90, 120, 180, 240, 360, 480, 720, 1080, 1440, 2160,
];

/// Takes records one by one, and keeps the little of each that a report needs.
#[derive(Debug, Default)]
pub struct Tally {
    jobs: Vec<Job>,
    /// The indices of users, queues and names.
    labels: [BTreeMap<String, u32>; 3],
    changes: Vec<Level>,
    first_end: Option<Instant>,
    first_start: Option<Instant>,
    last_submit: Option<Instant>,
    last_end: Option<Instant>,
    states: BTreeMap<&'static str, u64>,
}

#[derive(Clone, Copy, Debug)]
struct Job {
    labels: [u32; 3],
    cpus: u32,
    /// The wait. This and the next fields are in seconds and MiB, and NaN where unknown.
    wait: f32,
    runtime: f32,
    limit: f32,
    memory: f32,
    used_memory: f32,
    cpu_time: f32,
    timed_out: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Report {
    pub jobs: usize,
    pub users: usize,
    pub states: BTreeMap<&'static str, u64>,
    /// The use of the CPUs. Absent where the history has no starts or no sizes.
    pub usage: Option<Usage>,
    pub all: Group,
    pub by_size: Vec<Group>,
    pub by_user: Vec<Group>,
    pub by_queue: Vec<Group>,
    pub by_name: Vec<Group>,
    /// How many jobs had about each limit and run time, in seconds.
    #[serde(skip)]
    pub limit_against_runtime: Vec<(f64, f64, u64)>,
}

/// Some of the jobs. Each figure is over those of them for which it is recorded.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Group {
    pub name: String,
    pub jobs: usize,
    pub cpu_hours: f64,
    #[serde(rename = "median_wait_s")]
    pub median_wait: Option<Span>,
    #[serde(rename = "wait_95_s")]
    pub wait_95: Option<Span>,
    #[serde(rename = "median_limit_s")]
    pub median_limit: Option<Span>,
    #[serde(rename = "median_runtime_s")]
    pub median_runtime: Option<Span>,
    /// The median job's run time over its limit, and its peak memory over what it asked for.
    pub time_used: Option<f64>,
    pub memory_used: Option<f64>,
    /// CPU time over the CPU time that was held.
    pub cpu_used: Option<f64>,
    /// What was asked for and not used.
    pub unused_cpu_hours: f64,
    /// Jobs that were stopped at their limits.
    pub timed_out: usize,
    /// The shortest usual limit that would have covered 95% of the jobs, and all of them.
    #[serde(rename = "limit_for_95_s")]
    pub limit_for_95: Option<Span>,
    #[serde(rename = "limit_for_all_s")]
    pub limit_for_all: Option<Span>,
}

impl Tally {
    pub fn add(&mut self, record: &Record) {
        let seconds = |span: Option<Span>| span.map_or(f32::NAN, |span| span.secs_f64() as f32);
        let size = |size: Option<u64>| {
            size.filter(|size| *size > 0)
                .map_or(f32::NAN, |size| size as f32)
        };
        let texts = [&record.user, &record.queue, &record.name];
        let labels = std::array::from_fn(|kind| {
            let (labels, next) = (&mut self.labels[kind], texts[kind]);
            let count = labels.len() as u32;
            labels
                .get(next)
                .copied()
                .unwrap_or_else(|| *labels.entry(next.clone()).or_insert(count))
        });
        let limit = record.time_limit.filter(|limit| *limit > Span::ZERO);
        // Not every history tells a timeout from a failure, or from a success.
        let at_its_limit = record
            .runtime
            .zip(limit)
            .is_some_and(|(runtime, limit)| runtime >= limit);
        self.jobs.push(Job {
            labels,
            cpus: record.cpus.unwrap_or(0),
            wait: seconds(record.wait()),
            runtime: seconds(record.runtime),
            limit: seconds(limit),
            memory: size(record.memory_mb),
            used_memory: size(record.used_memory_mb),
            // Without a job's steps, `sacct` gives no CPU time as zero.
            cpu_time: seconds(record.cpu_time.filter(|time| *time > Span::ZERO)),
            timed_out: record.state == Some(Fate::TimedOut) || at_its_limit,
        });
        *self
            .states
            .entry(record.state.map_or("unknown", Fate::as_str))
            .or_default() += 1;

        let cpus = i64::from(record.cpus.unwrap_or(0));
        let mut change = |at: Option<Instant>, running, waiting| {
            self.changes.extend(at.map(|at| Level {
                at,
                running,
                waiting,
            }))
        };
        if let Some(left) = record
            .start
            .or(record.end)
            .filter(|_| record.submit.is_some())
        {
            change(record.submit.min(Some(left)), 0, cpus);
            change(Some(left), 0, -cpus);
        }
        if record.start.is_some() && (record.end.is_some() || record.is_open()) {
            change(record.start, cpus, 0);
            change(
                record.end.map(|end| end.max(record.start.unwrap_or(end))),
                -cpus,
                0,
            );
        }
        self.first_end = self.first_end.into_iter().chain(record.end).min();
        self.first_start = self.first_start.into_iter().chain(record.start).min();
        (self.last_submit, self.last_end) = (
            self.last_submit.max(record.submit),
            self.last_end.max(record.end),
        );
    }

    /// `cpus` is the site's size, if it is known.
    pub fn report(self, cpus: Option<u64>) -> Report {
        // A history has the jobs that ended in a period, or those submitted in it, so only the part
        // between its first end and its last submit is sure to be whole. Where that is little, all
        // of it is shown.
        let period = |start: Option<Instant>, end: Option<Instant>| {
            start.zip(end).map(|(start, end)| Period { start, end })
        };
        let (whole, sure) = (
            period(self.first_start, self.last_end),
            period(self.first_end, self.last_submit),
        );
        let covered = sure
            .filter(|sure| sure.end - sure.start >= Span::DAY)
            .or(whole);
        let Self {
            mut jobs,
            labels,
            changes,
            states,
            ..
        } = self;

        let mut cells = BTreeMap::<(i32, i32), u64>::new();
        for job in jobs
            .iter()
            .filter(|job| job.limit > 0.0 && job.runtime >= 0.0)
        {
            let cell = |seconds: f32| (seconds.max(1.0).log2() * 2.0).round() as i32;
            *cells
                .entry((cell(job.limit), cell(job.runtime)))
                .or_default() += 1;
        }
        let centre = |cell: i32| (f64::from(cell) / 2.0).exp2();
        let size_class = |job: &Job| {
            job.cpus
                .checked_sub(1)
                .map(|less| less.checked_ilog(4).map_or(0, |power| power + 1))
        };
        jobs.sort_unstable_by_key(size_class);
        let by_size = jobs
            .chunk_by(|a, b| size_class(a) == size_class(b))
            .filter_map(|jobs| {
                let most = 4u64.pow(size_class(&jobs[0])?);
                Some(Group::of(
                    if most == 1 {
                        "1".into()
                    } else {
                        format!("{}-{most}", most / 4 + 1)
                    },
                    jobs,
                ))
            });
        let by_size = by_size.collect();
        let [by_user, by_queue, by_name] = [0, 1, 2].map(|kind| {
            let names: BTreeMap<u32, &String> = labels[kind]
                .iter()
                .map(|(name, index)| (*index, name))
                .collect();
            jobs.sort_unstable_by_key(|job| job.labels[kind]);
            let chunks = jobs.chunk_by(|a, b| a.labels[kind] == b.labels[kind]);
            let mut chunks: Vec<_> = chunks
                .map(|jobs| (cpu_hours(jobs), names[&jobs[0].labels[kind]], jobs))
                .collect();
            chunks.retain(|(_, name, _)| !name.is_empty());
            chunks.sort_by(|a, b| b.0.total_cmp(&a.0).then(b.2.len().cmp(&a.2.len())));
            chunks
                .into_iter()
                .take(MOST_GROUPS)
                .map(|(_, name, jobs)| Group::of(name.clone(), jobs))
                .collect()
        });
        Report {
            jobs: jobs.len(),
            users: labels[0].keys().filter(|name| !name.is_empty()).count(),
            states,
            usage: covered.and_then(|period| Usage::new(changes, period, cpus)),
            all: Group::of("all".into(), &jobs),
            by_size,
            by_user,
            by_queue,
            by_name,
            limit_against_runtime: cells
                .into_iter()
                .map(|((limit, runtime), count)| (centre(limit), centre(runtime), count))
                .collect(),
        }
    }
}

impl Group {
    fn of(name: String, jobs: &[Job]) -> Self {
        let quantile = |level: f64, of: &dyn Fn(&Job) -> f32| {
            let mut values: Vec<f32> = jobs
                .iter()
                .map(of)
                .filter(|value| value.is_finite())
                .collect();
            let index = ((values.len() as f64 * level).ceil() as usize).checked_sub(1)?;
            Some(f64::from(
                *values.select_nth_unstable_by(index, f32::total_cmp).1,
            ))
        };
        let span = |level, of: &dyn Fn(&Job) -> f32| quantile(level, of).map(Span::from_secs_f64);
        let measured = || {
            jobs.iter()
                .filter(|job| job.cpu_time > 0.0 && job.runtime > 0.0 && job.cpus > 0)
        };
        let held = sum(measured().map(|job| job.runtime * job.cpus as f32));
        Self {
            name,
            jobs: jobs.len(),
            cpu_hours: cpu_hours(jobs),
            median_wait: span(0.5, &|job| job.wait),
            wait_95: span(0.95, &|job| job.wait),
            median_limit: span(0.5, &|job| job.limit),
            median_runtime: span(0.5, &|job| job.runtime),
            time_used: quantile(0.5, &|job| job.runtime / job.limit),
            memory_used: quantile(0.5, &|job| job.used_memory / job.memory),
            cpu_used: (held > 0.0).then(|| sum(measured().map(|job| job.cpu_time)) / held),
            unused_cpu_hours: sum(jobs
                .iter()
                .map(|job| (job.limit - job.runtime).max(0.0) * job.cpus as f32))
                / 3600.0,
            timed_out: jobs.iter().filter(|job| job.timed_out).count(),
            limit_for_95: span(0.95, &|job| job.runtime).map(usual_limit),
            limit_for_all: span(1.0, &|job| job.runtime).map(usual_limit),
        }
    }
}

/// The first of the limits that people ask for which is at least this long.
pub fn usual_limit(needed: Span) -> Span {
    let mut usual = USUAL_LIMITS
        .into_iter()
        .map(|minutes| Span::MINUTE * minutes);
    usual
        .find(|limit| *limit >= needed)
        .unwrap_or(needed.round_up(Span::DAY))
}

fn cpu_hours(jobs: &[Job]) -> f64 {
    sum(jobs.iter().map(|job| job.runtime * job.cpus as f32)) / 3600.0
}

/// The sum of the values that are known.
fn sum(values: impl Iterator<Item = f32>) -> f64 {
    values
        .filter(|value| value.is_finite())
        .fold(0.0, |sum, value| sum + f64::from(value))
}
