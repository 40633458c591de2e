//! Run times, from similar jobs that have ended.
//!
//! Each of the user's recent jobs proposes its own run time, as do a few of other users' and some
//! shares of the limit. A proposal's weight comes from its traits: how alike and how recent its job
//! is, and how it stands to the limit and to the user's running jobs. What each trait is worth is
//! learned at every end.

use std::collections::{BTreeMap, VecDeque};

use super::Sketch;
use super::recent::Recent;
use crate::predict::history::Fate;
use crate::{Instant, Span};

/// How many ended jobs are kept of each user, and how many of the nearest of them propose.
const KEPT: usize = 128;
const PROPOSING: usize = 40;
/// How many are kept of all users for each limit.
const KEPT_BY_LIMIT: usize = 8;
/// How many of a user's running jobs are looked at.
const WATCHED: usize = 16;
/// The most open jobs whose proposals are kept to learn from.
const MOST_LESSONS: usize = 4096;
const TRAITS: usize = 14;
const LEARNING_RATE: f32 = 0.06;

/// What is expected of a job's run time. None of it is above the job's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RunTime {
    /// The value that is expected to be nearest in ratio.
    pub likely: Span,
    pub mean: Span,
    /// Exceeded by one job in twenty, as far as similar jobs tell.
    pub high: Span,
    /// How many of the user's ended jobs it rests on.
    pub basis: usize,
}

/// The model.
#[derive(Clone, Debug)]
pub struct RunTimes {
    users: Recent<User, 2048>,
    by_limit: Recent<VecDeque<Past>, 1024>,
    open: BTreeMap<u64, Lesson>,
    lessons: usize,
    /// What each value of each trait adds to a weight's logarithm, and the sum of its squared
    /// gradients.
    worth: Vec<[[f32; 2]; 256]>,
}

#[derive(Clone, Debug, Default)]
struct User {
    /// The latest first.
    ended: VecDeque<Past>,
    running: VecDeque<(u64, Sketch, Instant)>,
    submitted_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Past {
    sketch: Sketch,
    submit: Instant,
    end: Instant,
    seconds: f32,
    fate: u8,
    /// The scale of the pause since the user's submit before.
    pause: u8,
}

/// An open job, with what was proposed for it.
#[derive(Clone, Debug)]
struct Lesson {
    past: Past,
    proposals: Vec<Proposal>,
}

#[derive(Clone, Copy, Debug)]
struct Proposal {
    seconds: f32,
    /// The logarithm of its weight before anything is learned.
    prior: f32,
    traits: [u8; TRAITS],
}

/// Where a proposal comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    /// An ended job of the user's that was asked for in the very same words.
    Twin,
    Own,
    /// The share of its limit that one of the user's jobs used.
    OwnShare,
    Other,
    Fixed,
}

/// What all proposals for one job are held against.
struct Setting<'a> {
    sketch: &'a Sketch,
    now: Instant,
    limit: f32,
    pause: u8,
    /// How long the user's longest-running twin, or else job of the same limit, has run.
    elapsed: Option<f32>,
    /// The scale of the time since the user's last end, and that job's fate.
    thought: u8,
    last_fate: u8,
}

impl Default for RunTimes {
    fn default() -> Self {
        let worth = vec![[[0.0, 0.05]; 256]; TRAITS];
        Self {
            users: Recent::default(),
            by_limit: Recent::default(),
            open: BTreeMap::new(),
            lessons: 0,
            worth,
        }
    }
}

impl RunTimes {
    pub fn forecast(&self, sketch: &Sketch, now: Instant) -> RunTime {
        self.choose(sketch, &self.propose(sketch, now))
    }

    /// Takes a new job, under a key that no open job has. Every job must be ended.
    pub fn submit(&mut self, key: u64, sketch: Sketch, now: Instant) -> RunTime {
        let proposals = self.propose(&sketch, now);
        let forecast = self.choose(&sketch, &proposals);
        self.open(key, sketch, proposals, now);
        forecast
    }

    /// As [`Self::submit`], with no forecast. The job will propose its run time for later ones, but
    /// teaches what traits are worth only if it `is_a_lesson`, which costs far more.
    pub fn note(&mut self, key: u64, sketch: Sketch, is_a_lesson: bool, now: Instant) {
        let proposals = if is_a_lesson {
            self.propose(&sketch, now)
        } else {
            Vec::new()
        };
        self.open(key, sketch, proposals, now);
    }

    fn open(&mut self, key: u64, sketch: Sketch, mut proposals: Vec<Proposal>, now: Instant) {
        if self.lessons == MOST_LESSONS {
            proposals = Vec::new();
        }
        self.lessons += usize::from(!proposals.is_empty());
        let pause = pause_scale(self.users.touch(sketch.user).submitted_at.replace(now), now);
        self.open.insert(
            key,
            Lesson {
                past: Past {
                    sketch,
                    submit: now,
                    pause,
                    ..Past::default()
                },
                proposals,
            },
        );
    }

    pub fn start(&mut self, key: u64, now: Instant) {
        if let Some(Lesson { past, .. }) = self.open.get(&key) {
            let running = &mut self.users.touch(past.sketch.user).running;
            if running.len() == WATCHED {
                running.remove(WATCHED / 2);
            }
            running.push_back((key, past.sketch, now));
        }
    }

    /// `runtime` is absent for a job that never ran.
    pub fn end(&mut self, key: u64, runtime: Option<Span>, fate: Option<Fate>, now: Instant) {
        let Some(Lesson { past, proposals }) = self.open.remove(&key) else {
            return;
        };
        self.lessons -= usize::from(!proposals.is_empty());
        let user = self.users.touch(past.sketch.user);
        user.running.retain(|(other, ..)| *other != key);
        let Some(runtime) = runtime else { return };
        let fate = match fate {
            Some(Fate::Failed | Fate::Requeued) => 1,
            Some(Fate::Cancelled) => 2,
            _ => 0,
        };
        let past = Past {
            end: now,
            seconds: seconds(runtime).max(1.0),
            fate,
            ..past
        };
        user.ended.truncate(KEPT - 1);
        user.ended.push_front(past);
        let alike = self.by_limit.touch(limit_key(&past.sketch));
        // One user's burst takes two places at most.
        let own = alike
            .iter()
            .enumerate()
            .filter(|(_, other)| other.sketch.user == past.sketch.user)
            .nth(1);
        alike.remove(own.map_or(KEPT_BY_LIMIT - 1, |(index, _)| index));
        alike.push_front(past);
        self.learn(&proposals, past.seconds);
    }

    /// Proposes run times from earlier jobs, in the order of their run times.
    fn propose(&self, sketch: &Sketch, now: Instant) -> Vec<Proposal> {
        let nobody = User::default();
        let user = self.users.get(sketch.user).unwrap_or(&nobody);
        let running_since = |alike: &dyn Fn(&Sketch) -> bool| {
            user.running.iter().find(|(_, other, _)| alike(other))
        };
        let running = running_since(&|other| other == sketch)
            .or_else(|| running_since(&|other| other.limit == sketch.limit));
        let setting = Setting {
            sketch,
            now,
            limit: sketch.limit.map_or(f32::INFINITY, seconds),
            pause: pause_scale(user.submitted_at, now),
            elapsed: running.map(|(.., start)| seconds(now - *start)),
            thought: pause_scale(user.ended.front().map(|last| last.end), now),
            last_fate: user.ended.front().map_or(3, |last| last.fate),
        };

        let mut proposals = Vec::with_capacity(2 * PROPOSING);
        let mut ranks = [0; 4];
        for (age, past) in user.ended.iter().enumerate() {
            let other = &past.sketch;
            let nearness = usize::from(other.limit == sketch.limit)
                + usize::from(other.cpus == sketch.cpus && other.name == sketch.name);
            let nearness = nearness + usize::from(other == sketch);
            // The less alike, the fewer of them propose.
            if ranks[nearness] >= [6, 10, 12, 28][nearness]
                || proposals.len() >= PROPOSING && (nearness < 3 || ranks[3] >= 8)
            {
                continue;
            }
            let rank = (age, ranks[nearness]);
            ranks[nearness] += 1;
            proposals.push(setting.proposal(
                if nearness == 3 {
                    Source::Twin
                } else {
                    Source::Own
                },
                past,
                past.seconds,
                rank,
            ));
            if let Some(limit) = other
                .limit
                .filter(|_| other.limit != sketch.limit && sketch.limit.is_some() && rank.1 < 6)
            {
                proposals.push(setting.proposal(
                    Source::OwnShare,
                    past,
                    past.seconds / seconds(limit) * setting.limit,
                    rank,
                ));
            }
        }
        let others = self.by_limit.get(limit_key(sketch)).into_iter().flatten();
        for (age, past) in others
            .filter(|past| past.sketch.user != sketch.user)
            .enumerate()
        {
            proposals.push(setting.proposal(Source::Other, past, past.seconds, (age, age)));
        }
        let top = if sketch.limit.is_some() {
            setting.limit
        } else {
            14_400.0
        };
        let blank = Past {
            sketch: *sketch,
            submit: now,
            end: now,
            ..Past::default()
        };
        for (index, seconds) in [
            top,
            top * 0.7,
            top * 0.45,
            top * 0.25,
            top * 0.1,
            300.0,
            60.0,
            15.0,
        ]
        .into_iter()
        .enumerate()
        {
            proposals.push(setting.proposal(Source::Fixed, &blank, seconds, (index, ranks[3])));
        }
        proposals.sort_unstable_by_key(|proposal| proposal.seconds.to_bits());
        proposals
    }

    /// They add up to 1.
    fn weights(&self, proposals: &[Proposal]) -> Vec<f32> {
        let scores = proposals.iter().map(|proposal| {
            let learned = self
                .worth
                .iter()
                .zip(proposal.traits)
                .map(|(worth, value)| worth[usize::from(value)][0]);
            (proposal.prior + learned.sum::<f32>())
                .clamp(-40.0, 40.0)
                .exp()
        });
        let mut weights: Vec<f32> = scores.collect();
        let sum: f32 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= sum);
        weights
    }

    fn choose(&self, sketch: &Sketch, proposals: &[Proposal]) -> RunTime {
        let weights = self.weights(proposals);
        let weighted = || {
            proposals
                .iter()
                .zip(&weights)
                .map(|(proposal, weight)| (f64::from(proposal.seconds), f64::from(*weight)))
        };
        // A choice c scores the sum of w × v / c over the lesser proposals, and of w × c / v over
        // the greater.
        let (mut lesser, mut greater) = (
            0.0,
            weighted()
                .map(|(value, weight)| weight / value)
                .sum::<f64>(),
        );
        let (mut best, mut likely, mut high, mut share) = (0.0, 0.0, 0.0, 0.0);
        for (value, weight) in weighted() {
            (lesser, greater) = (lesser + weight * value, greater - weight / value);
            let score = lesser / value + greater * value;
            (best, likely) = if score > best {
                (score, value)
            } else {
                (best, likely)
            };
            high = if share < 0.95 { value } else { high };
            share += weight;
        }
        let span = |seconds: f64| {
            Span::from_secs(seconds.round() as i64)
                .min(sketch.limit.unwrap_or(crate::model::limits::LONGEST_TIME))
        };
        let basis = self
            .users
            .get(sketch.user)
            .map_or(0, |user| user.ended.len());
        RunTime {
            likely: span(likely),
            mean: span(lesser),
            high: span(high),
            basis,
        }
    }

    /// One step of AdaGrad towards the proposals that came near.
    fn learn(&mut self, proposals: &[Proposal], actual: f32) {
        let weights = self.weights(proposals);
        let nearness = |proposal: &Proposal| {
            (proposal.seconds.min(actual) / proposal.seconds.max(actual)).powi(4) + 0.04
        };
        let total: f32 = proposals
            .iter()
            .zip(&weights)
            .map(|(proposal, weight)| weight * nearness(proposal))
            .sum();
        for (proposal, weight) in proposals.iter().zip(weights) {
            let gradient = weight * (nearness(proposal) / total - 1.0);
            if gradient.abs() > 0.002 {
                for (worth, value) in self.worth.iter_mut().zip(proposal.traits) {
                    let [worth, squares] = &mut worth[usize::from(value)];
                    // Capped, so that it never stops learning.
                    *squares = (*squares + gradient * gradient).min(200.0);
                    *worth += LEARNING_RATE * gradient / squares.sqrt();
                }
            }
        }
    }
}

impl Setting<'_> {
    /// `age` is the position of the proposing job among the user's, and `rank` its position among
    /// those as near as it.
    fn proposal(
        &self,
        source: Source,
        past: &Past,
        value: f32,
        (age, rank): (usize, usize),
    ) -> Proposal {
        let (sketch, other) = (self.sketch, &past.sketch);
        let value = value.min(self.limit).max(1.0);
        let same = [
            other.limit == sketch.limit,
            other.cpus == sketch.cpus,
            other.name == sketch.name,
            other.stem == sketch.stem,
            other.queue == sketch.queue && other.memory_mb == sketch.memory_mb,
        ];
        let likeness = same.iter().fold(0, |code, same| code * 2 + u8::from(*same));
        let by_source = |value: u8| source as u8 * 48 + value;
        let share = match value / self.limit {
            0.98.. => 0,
            share => {
                1 + doublings(1.0 / (share * share)).min(22) / if share < 0.1 { 2 } else { 1 }
                    + if share < 0.1 { 4 } else { 0 }
            }
        };
        let ratio = |one: f32, other: f32| {
            if one == other {
                0
            } else {
                1 + doublings(one / other * 16.0).min(8)
            }
        };
        let size = doublings(value).min(21) / 2;
        let outlived = self
            .elapsed
            .map_or(0, |elapsed| 1 + doublings(elapsed / value * 16.0).min(6));
        let since_submit = doublings(seconds(self.now - past.submit) / 8.0).min(20);
        let hour = ((self.now - past.submit).secs() + 1800) / 3600 % 24;
        let fixed = source == Source::Fixed;
        let traits = [
            by_source(likeness),
            by_source(if fixed {
                age as u8 * 4 + doublings(rank as f32 * 2.0).min(3)
            } else {
                doublings((age * age) as f32 * 2.0)
            }),
            by_source(doublings((rank * rank) as f32 * 2.0)),
            by_source(since_submit),
            by_source(doublings(seconds(self.now - past.end) / 8.0).min(20)),
            by_source(share),
            by_source(
                ratio(other.limit.map_or(f32::INFINITY, seconds), self.limit)
                    + 10 * u8::from(past.seconds > self.limit),
            ),
            by_source(ratio(other.cpus as f32, sketch.cpus as f32)),
            by_source(outlived),
            by_source(past.fate * 11 + size),
            if fixed {
                0
            } else {
                1 + self.pause * 8 + past.pause + 64 * u8::from(source == Source::Twin)
            },
            self.thought * 11 + size + 88 * u8::from(age == 0 && !fixed),
            self.last_fate * 48 + share * 2 + u8::from(self.elapsed.is_some()),
            by_source(hour.min(24 - hour) as u8 * 2 + u8::from(since_submit > 12)),
        ];
        let prior = match source {
            Source::Twin | Source::Own | Source::OwnShare => {
                0.6 * same.iter().filter(|same| **same).count() as f32
                    - 0.5 * f32::from(doublings(1.0 + age as f32))
            }
            Source::Other | Source::Fixed => -2.0,
        };
        Proposal {
            seconds: value,
            prior,
            traits,
        }
    }
}

fn seconds(span: Span) -> f32 {
    span.millis() as f32 * 0.001
}

/// The whole part of the logarithm to base 2, from 0 to 40.
fn doublings(value: f32) -> u8 {
    ((value.to_bits() >> 23) as u8).saturating_sub(127).min(40)
}

/// A pause's class, from 0 for a second to 6 for hours, and 7 for never.
fn pause_scale(last: Option<Instant>, now: Instant) -> u8 {
    last.map_or(7, |last| (doublings(seconds(now - last)) * 3 / 7).min(6))
}

fn limit_key(sketch: &Sketch) -> u64 {
    sketch
        .limit
        .map_or(0, |limit| limit.millis().unsigned_abs())
}
