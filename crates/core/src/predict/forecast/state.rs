//! The state of a site's queue, and the numbers in which the wait model sees it.

use std::collections::BTreeMap;

use super::Sketch;
use super::recent::Recent;
use crate::{Instant, Span};

const GROUPS: usize = 5;
const OF_A_GROUP: usize = 9;
pub const FEATURES: usize = GROUPS * OF_A_GROUP + 23;
/// How many of the running jobs' ends are looked through for room.
const ENDS_SEARCHED: usize = 48;

pub type Features = [f32; FEATURES];

/// A job that waits or runs.
#[derive(Clone, Copy, Debug)]
pub struct Open {
    pub serial: u64,
    pub sketch: Sketch,
    pub expected: Span,
    pub submit: Instant,
    pub start: Option<Instant>,
}

#[derive(Clone, Debug, Default)]
pub struct QueueState {
    /// All jobs; and those of one user, queue, size, and size with limit.
    groups: [Recent<Group, 4096>; GROUPS],
    /// The CPUs of running jobs, by the ends that are expected and by their limits.
    ends: [BTreeMap<(Instant, u64), u32>; 2],
    /// The most CPUs that have been in use at once, which stands for the site's size.
    peak: i64,
}

#[derive(Clone, Debug, Default)]
struct Group {
    /// Submit times by serial.
    waiting: BTreeMap<u64, Instant>,
    /// The CPU-seconds that the waiting jobs are expected to take.
    work: f64,
    running_cpus: i64,
    last_start: Option<Instant>,
    last_submit: Option<Instant>,
    /// The scaled wait of the last job to start, and a quick and a slow mean of those.
    waits: [f32; 3],
    /// The longest recent wait, fading with each start.
    worst: f32,
}

/// Spans from a second to weeks, as numbers from about -1 to 2.
pub fn scaled(seconds: f32) -> f32 {
    ((seconds.max(0.0) + 10.0).ln() - 6.0) / 3.5
}

pub fn unscaled(value: f32) -> f32 {
    ((value * 3.5 + 6.0).exp() - 10.0).max(0.0)
}

fn keys(sketch: &Sketch) -> [u64; GROUPS] {
    let size = u64::from(sketch.cpus.max(1).ilog2());
    let length = sketch.limit.map_or(0, |limit| {
        1 + u64::from(limit.secs().max(1).ilog2()) * 2 / 3
    });
    [0, sketch.user, sketch.queue, size, size / 2 * 64 + length]
}

impl Open {
    fn work(&self) -> f64 {
        self.expected.secs_f64() * f64::from(self.sketch.cpus)
    }

    fn ends(&self, start: Instant) -> [(Instant, u64); 2] {
        [
            self.expected,
            self.sketch.limit.unwrap_or(self.expected * 4),
        ]
        .map(|length| (start + length, self.serial))
    }
}

impl QueueState {
    pub fn submit(&mut self, job: &Open) {
        self.each_group(job, |group| {
            group.waiting.insert(job.serial, job.submit);
            group.work += job.work();
            group.last_submit = Some(job.submit);
        });
    }

    pub fn start(&mut self, job: &mut Open, now: Instant) {
        job.start = Some(now);
        let wait = scaled((now - job.submit).secs_f64() as f32);
        self.each_group(job, |group| {
            group.stop_waiting(job);
            group.running_cpus += i64::from(job.sketch.cpus);
            let is_first = group.last_start.replace(now).is_none();
            for (mean, rate) in group.waits.iter_mut().zip([1.0, 0.25, 0.03]) {
                *mean += (wait - *mean) * if is_first { 1.0 } else { rate };
            }
            group.worst = if is_first {
                wait
            } else {
                wait.max(group.worst - 0.02)
            };
        });
        for (ends, end) in self.ends.iter_mut().zip(job.ends(now)) {
            ends.insert(end, job.sketch.cpus);
        }
    }

    pub fn end(&mut self, job: &Open) {
        let Some(start) = job.start else {
            return self.each_group(job, |group| group.stop_waiting(job));
        };
        self.each_group(job, |group| {
            group.running_cpus = (group.running_cpus - i64::from(job.sketch.cpus)).max(0)
        });
        for (ends, end) in self.ends.iter_mut().zip(job.ends(start)) {
            ends.remove(&end);
        }
        self.peak = self.peak.max(self.groups[0].touch(0).running_cpus);
    }

    /// What a job that is submitted now finds.
    pub fn features(&self, sketch: &Sketch, expected: Span, now: Instant) -> Features {
        let nobody = Group::default();
        let keys = keys(sketch);
        let groups: [&Group; GROUPS] =
            std::array::from_fn(|kind| self.groups[kind].get(keys[kind]).unwrap_or(&nobody));
        let (cpus, used) = (i64::from(sketch.cpus), groups[0].running_cpus);
        let size = self.peak.max(used).max(cpus);
        let span = |span: Span| scaled(span.secs_f64() as f32);
        let since = |time: Option<Instant>| time.map_or(-1.0, |time| span(now - time));
        let share = |cpus: i64| (cpus as f32 / size as f32).sqrt();

        let of_groups = groups.iter().flat_map(|group| {
            [
                (group.waiting.len() as f32).ln_1p() / 3.0 - 0.5,
                scaled((group.work / size as f64) as f32),
                since(group.waiting.values().next().copied()),
                since(group.waiting.values().next_back().copied()),
                since(group.last_start),
                group.waits[0],
                group.waits[1],
                group.waits[2],
                group.worst,
            ]
        });
        let room_after = self.ends.each_ref().map(|ends| {
            let mut lacking = cpus + used - size;
            let needed = ends.iter().take(ENDS_SEARCHED).take_while(|(_, freed)| {
                lacking -= i64::from(**freed);
                lacking + i64::from(**freed) > 0
            });
            needed.last().map_or(-1.0, |((end, _), _)| span(*end - now))
        });
        let user = groups[1];
        let day =
            (now.secs().rem_euclid(86_400) as f32 / 86_400.0 * std::f32::consts::TAU).sin_cos();
        let week = (now.secs().rem_euclid(7 * 86_400) as f32 / (7.0 * 86_400.0)
            * std::f32::consts::TAU)
            .sin_cos();
        let others = [
            (cpus as f32 / size as f32).ln() / 4.0 + 1.0,
            share(cpus) * 2.0 - 0.5,
            span(sketch.limit.unwrap_or(expected * 4)),
            span(expected),
            share(size - used) * 3.0 - 1.0,
            if cpus + used <= size { 1.0 } else { -1.0 },
            (((size - used + 1) as f32 / cpus as f32).ln() / 2.0).clamp(-1.5, 1.5),
            room_after[0],
            room_after[1],
            share(user.running_cpus) * 2.0,
            (user.running_cpus as f32 / cpus as f32).ln_1p() / 2.0,
            // How long the user's own line would take at the pace at which it is served.
            scaled((user.work / user.running_cpus.max(cpus) as f64) as f32),
            scaled((groups[2].work / groups[2].running_cpus.max(cpus) as f64) as f32),
            since(user.last_submit),
            share(groups[2].running_cpus),
            day.0,
            day.1,
            week.0,
            week.1,
            2.0 * week.0 * week.1,
            week.1 * week.1 - week.0 * week.0,
            2.0 * day.0 * day.1,
            day.1 * day.1 - day.0 * day.0,
        ];
        let mut features = [0.0; FEATURES];
        features
            .iter_mut()
            .zip(of_groups.chain(others))
            .for_each(|(feature, value)| *feature = value.clamp(-3.0, 3.0));
        features
    }

    fn each_group(&mut self, job: &Open, mut change: impl FnMut(&mut Group)) {
        self.groups
            .iter_mut()
            .zip(keys(&job.sketch))
            .for_each(|(groups, key)| change(groups.touch(key)));
    }
}

impl Group {
    fn stop_waiting(&mut self, job: &Open) {
        if self.waiting.remove(&job.serial).is_some() {
            self.work = if self.waiting.is_empty() {
                0.0
            } else {
                (self.work - job.work()).max(0.0)
            };
        }
    }
}
