//! Forecasts of run times and waits, learned online from a site's jobs. They start from nothing,
//! and their memory is bounded.

pub mod backtest;
mod limit_use;
mod network;
mod percentile;
mod punctuality;
mod recent;
mod run_time;
mod state;
mod wait;

use std::collections::BTreeMap;

pub use punctuality::{Prospect, Punctuality};
pub use run_time::{RunTime, RunTimes};
pub use wait::Wait;

use crate::model::request::Request;
use crate::predict::history::{Fate, Record};
use crate::{Account, Instant, Span};
use limit_use::LimitUse;
use state::{Open, QueueState};
use wait::Waits;

/// The most jobs that are followed at one time. Past it, the oldest is forgotten.
const MOST_OPEN: usize = 200_000;
/// A job of which no more is heard is forgotten after this long.
const FORGOTTEN_AFTER: Span = Span::from_secs(120 * 86_400);

/// A site's run-time model serves only a user's first few jobs in Feira. So past so many jobs of a
/// history, one in so many teaches it what traits are worth.
const ALL_ARE_LESSONS: u64 = 2000;
const ONE_LESSON_IN: u64 = 16;

/// What is known of a job when it is submitted. Texts are hashed, and an unknown one is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sketch {
    pub user: u64,
    pub name: u64,
    /// The name without its digits, which `run-17` and `run-18` share.
    pub stem: u64,
    pub queue: u64,
    pub cpus: u32,
    pub memory_mb: u32,
    pub limit: Option<Span>,
}

/// One site's models. It must be told of events in the order of their times.
#[derive(Clone, Debug, Default)]
pub struct Forecaster {
    pub run_times: RunTimes,
    limit_use: LimitUse,
    waits: Waits,
    state: QueueState,
    /// The jobs that have not ended, by the caller's key, and the keys by age.
    open: BTreeMap<u64, Open>,
    by_age: BTreeMap<u64, u64>,
    submitted: u64,
    now: Option<Instant>,
}

/// A moment in a job's life.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    Submit,
    Start,
    End,
}

/// A job's past, as the models take it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub sketch: Sketch,
    pub submit: Instant,
    pub start: Option<Instant>,
    pub end: Option<Instant>,
    pub runtime: Option<Span>,
    pub fate: Option<Fate>,
}

/// FNV-1a, which is the same on every machine and in every release.
pub fn hash(bytes: impl IntoIterator<Item = u8>) -> u64 {
    const BASIS: u64 = 0xcbf2_9ce4_8422_2325;
    bytes.into_iter().fold(BASIS, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    }) ^ BASIS
}

impl Sketch {
    pub fn new(user: &str, name: &str, queue: &str) -> Self {
        let stem = hash(name.bytes().filter(|byte| !byte.is_ascii_digit()));
        Self {
            user: hash(user.bytes()),
            name: hash(name.bytes()),
            stem,
            queue: hash(queue.bytes()),
            cpus: 1,
            ..Self::default()
        }
    }

    /// A request to Feira, as the forecasts see it.
    pub(crate) fn of(user: &Account, request: &Request, queue: &str) -> Self {
        let narrow = |amount: u64| amount.min(u32::MAX.into()) as u32;
        let name = request.name.as_deref().unwrap_or_default();
        Self {
            cpus: narrow(request.resources.total_cpus()),
            memory_mb: narrow(request.resources.total_memory_mb().unwrap_or(0)),
            limit: Some(request.limit()),
            ..Self::new(user.as_str(), name, queue)
        }
    }
}

impl Life {
    /// A record's life, or None if it has no submit time. One with a run time and no start is taken
    /// to have started at once.
    pub fn of(record: &Record) -> Option<Self> {
        let submit = record.submit?;
        let sketch = Sketch {
            cpus: record.cpus.unwrap_or(1).max(1),
            memory_mb: record.memory_mb.unwrap_or(0).min(u32::MAX.into()) as u32,
            limit: record.time_limit.filter(|limit| *limit > Span::ZERO),
            ..Sketch::new(&record.user, &record.name, &record.queue)
        };
        let start = record
            .start
            .or(record.runtime.map(|_| submit))
            .map(|start| start.max(submit));
        let end = record.end.or(start
            .zip(record.runtime)
            .map(|(start, runtime)| start + runtime));
        let end = end.map(|end| end.max(start.unwrap_or(submit)));
        Some(Self {
            sketch,
            submit,
            start,
            end,
            runtime: record.runtime,
            fate: record.state,
        })
    }
}

/// Every moment of some lives in order, each with its life's place. Of what happens in one instant,
/// a new job is told nothing, since the order within it is unknown.
pub fn moments(lives: &[Life]) -> Vec<(Instant, Moment, u32)> {
    let each = (0..).zip(lives).flat_map(|(index, life)| {
        let times = [
            (Some(life.submit), Moment::Submit),
            (life.start, Moment::Start),
            (life.end, Moment::End),
        ];
        times
            .into_iter()
            .filter_map(move |(time, moment)| Some((time?, moment, index)))
    });
    let mut moments: Vec<_> = each.collect();
    moments.sort_unstable();
    moments
}

impl Forecaster {
    /// When it last heard of anything.
    pub fn heard_at(&self) -> Option<Instant> {
        self.now
    }

    /// The wait that a job submitted now could expect. Nothing is noted.
    pub fn wait(&self, sketch: &Sketch, now: Instant) -> Wait {
        let expected = self.limit_use.expected(sketch);
        self.waits
            .forecast(&self.state.features(sketch, expected, now))
    }

    /// Whether it has seen enough waits for its forecasts of them to be shown.
    pub fn knows_waits(&self) -> bool {
        self.waits.is_trained()
    }

    /// Takes a new job, under a key that no open job has, and returns the wait that it can expect.
    pub fn submit(&mut self, key: u64, sketch: Sketch, now: Instant) -> Wait {
        self.now = self.now.max(Some(now));
        while let Some((_, &oldest)) = self.by_age.first_key_value()
            && (self.open.len() >= MOST_OPEN || now - self.open[&oldest].submit > FORGOTTEN_AFTER)
        {
            self.end(oldest, None, None, now);
        }
        self.submitted += 1;
        let serial = self.submitted;
        let is_a_lesson = serial <= ALL_ARE_LESSONS || serial.is_multiple_of(ONE_LESSON_IN);
        self.run_times.note(serial, sketch, is_a_lesson, now);

        let expected = self.limit_use.expected(&sketch);
        let features = self.state.features(&sketch, expected, now);
        let wait = self.waits.submit(serial, sketch.user, features, now);
        let job = Open {
            serial,
            sketch,
            expected,
            submit: now,
            start: None,
        };
        self.state.submit(&job);
        self.open.insert(key, job);
        self.by_age.insert(serial, key);
        wait
    }

    pub fn start(&mut self, key: u64, now: Instant) {
        self.now = self.now.max(Some(now));
        if let Some(job) = self.open.get_mut(&key).filter(|job| job.start.is_none()) {
            self.state.start(job, now);
            self.waits.leave(job.serial, Some(now - job.submit), now);
            self.run_times.start(job.serial, now);
        }
    }

    /// `runtime` is absent for a job that never ran.
    pub fn end(&mut self, key: u64, runtime: Option<Span>, fate: Option<Fate>, now: Instant) {
        self.now = self.now.max(Some(now));
        let Some(job) = self.open.remove(&key) else {
            return;
        };
        self.by_age.remove(&job.serial);
        self.state.end(&job);
        if job.start.is_none() {
            self.waits.leave(job.serial, None, now);
        }
        if let Some(runtime) = runtime {
            self.limit_use.learn(&job.sketch, runtime);
        }
        self.run_times.end(job.serial, runtime, fate, now);
    }

    /// Takes one moment of a life, and returns the wait to expect if it is the first.
    pub fn witness(&mut self, key: u64, life: &Life, moment: Moment, now: Instant) -> Option<Wait> {
        match moment {
            Moment::Submit if !self.open.contains_key(&key) => {
                return Some(self.submit(key, life.sketch, now));
            }
            Moment::Submit => {}
            Moment::Start => self.start(key, now),
            Moment::End => self.end(key, life.runtime, life.fate, now),
        }
        None
    }

    /// Takes records that are new, or that have changed since they were last taken.
    pub fn learn(&mut self, records: &[Record]) {
        let keyed = records.iter().filter_map(|record| {
            let life = Life::of(record)?;
            Some((
                hash(record.job.bytes().chain(life.submit.millis().to_le_bytes())),
                life,
            ))
        });
        let (keys, lives): (Vec<u64>, Vec<Life>) = keyed.unzip();
        for (time, moment, index) in moments(&lives) {
            self.witness(keys[index as usize], &lives[index as usize], moment, time);
        }
    }
}
