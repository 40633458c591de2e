//! A machine as the broker watches it: its latest reading, its habits, and whether it is fit for
//! work.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::monitor::Observation;
use crate::predict::signature::{IDLE_BELOW, Signature};
use crate::sites::rollup::{Rollup, STEPS, Sum};
use crate::{Account, Instant, Span};

/// A machine is overloaded once others have used this share of its CPUs, or of its memory, for so
/// long.
const FULL_CPU: f64 = 0.9;
const FULL_MEMORY: f64 = 0.98;
const STRAIN: Span = Span::from_secs(300);
const LEAST_DISK_MB: u64 = 100;
/// How long it is first set aside. That doubles each time in a row, six times at most.
const FIRST_REST: Span = Span::from_secs(300);
/// An hour in which its readings cover less than this is unknown, unless the owner was seen.
const ENOUGH_OF_AN_HOUR: Span = Span::from_secs(1800);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineState {
    pub latest: Observation,
    pub read_at: Option<Instant>,
    pub signature: Signature,
    /// It stays here once it has run out, until the machine has proved itself.
    aside: Option<Aside>,
    /// The users whose jobs alone have failed here, with the time in which it gets none of theirs.
    #[serde(skip)]
    shunned_by: BTreeMap<Account, Aside>,
    strained_since: Option<Instant>,
    hour: Hour,
    #[serde(skip)]
    period: Rollup,
    /// The programs whose tasks have failed here since one last succeeded.
    pub(super) failures: Vec<u64>,
    pub(super) failing_since: Instant,
}

/// A time in which a machine gets no work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Aside {
    pub cause: Fault,
    /// When it is tried again.
    pub until: Instant,
    times: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    Overloaded,
    OutOfMemory,
    OutOfDisk,
    /// Jobs fail there that succeed elsewhere.
    FailingJobs,
}

/// The hour of the latest reading, so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Hour {
    load: Sum,
    covered: Span,
    saw_the_owner: bool,
}

/// How a site's machines are read.
#[derive(Clone, Copy)]
pub(super) struct ReadingRules {
    /// A reading stands until the next, but no longer than this.
    pub stands_for: Span,
    /// Others' load is a fault, as it is neither in an engine's queue nor on a workstation.
    pub is_ours_alone: bool,
    pub watches_the_owner: bool,
}

/// What a reading has brought about.
#[derive(Default)]
pub(super) struct Noted {
    /// The finest period that it has closed, by its start.
    pub period: Option<(Instant, Rollup)>,
    pub is_worth_storing: bool,
}

impl Aside {
    /// The rest that follows the last one.
    fn after(last: Option<Self>, cause: Fault, now: Instant) -> Self {
        let times = last
            .filter(|last| last.cause == cause)
            .map_or(0, |last| last.times + 1);
        Self {
            cause,
            until: now + FIRST_REST * (1 << times.min(6)),
            times,
        }
    }
}

impl MachineState {
    pub fn aside(&self, now: Instant) -> Option<Aside> {
        self.aside.filter(|aside| aside.until > now)
    }

    pub(crate) fn aside_for(&self, user: &Account, now: Instant) -> Option<Aside> {
        let own = self.shunned_by.get(user).filter(|aside| aside.until > now);
        self.aside(now).or(own.copied())
    }

    pub(super) fn is_set_aside_for_anybody(&self, now: Instant) -> bool {
        self.aside(now).is_some() || !self.shunned_by.is_empty()
    }

    pub(super) fn note(
        &mut self,
        mut seen: Observation,
        reading_rules: ReadingRules,
        now: Instant,
    ) -> Noted {
        seen.tidy();
        seen.speed = seen.speed.or(self.latest.speed);
        let mut noted = Noted::default();
        if let Some(last) = self.read_at {
            let (hour, step) = (last.round_down(Span::HOUR), STEPS[0].0);
            self.hour.covered += (now.min(hour + Span::HOUR) - last).min(reading_rules.stands_for);
            if now.round_down(Span::HOUR) != hour {
                self.close_hour(hour, reading_rules);
                noted.is_worth_storing = true;
            }
            if now.round_down(step) != last.round_down(step) {
                noted.period = Some((last.round_down(step), std::mem::take(&mut self.period)));
            }
        }
        self.period = self.period.plus(Rollup::of(&seen.reading));
        self.hour.load = self.hour.load.plus(Sum::of(seen.reading.owner_cpu));
        self.hour.saw_the_owner |= seen.reading.owner.is_some();
        noted.is_worth_storing |= self.read_at.is_none()
            || (seen.hardware, seen.speed) != (self.latest.hardware, self.latest.speed);
        (self.latest, self.read_at) = (seen, Some(now));

        let before = self.aside;
        self.judge(reading_rules, now);
        noted.is_worth_storing |= self.aside != before;
        noted
    }

    /// The readings since the last period was closed.
    pub fn open_period(&self) -> Option<(Instant, Rollup)> {
        let at = self.read_at.filter(|_| self.period != Rollup::default())?;
        Some((at.round_down(STEPS[0].0), self.period))
    }

    pub(super) fn set_aside(&mut self, cause: Fault, now: Instant) {
        self.aside = Some(Aside::after(self.aside, cause, now));
    }

    /// Sets the machine aside for one user, whose jobs keep failing on it.
    pub(super) fn shun(&mut self, user: Account, now: Instant) {
        if self.aside_for(&user, now).is_none() {
            let last = self.shunned_by.get(&user).copied();
            self.shunned_by
                .insert(user, Aside::after(last, Fault::FailingJobs, now));
        }
    }

    /// Notes that so many tasks of a program have failed here, and remembers the last `kept`
    /// failures.
    pub(super) fn note_failures(&mut self, program: u64, count: usize, kept: usize, now: Instant) {
        if self.failures.is_empty() {
            self.failing_since = now;
        }
        self.failures.extend(std::iter::repeat_n(program, count));
        self.failures
            .drain(..self.failures.len().saturating_sub(kept));
    }

    /// Notes that a user's task has succeeded here.
    pub(super) fn prove(&mut self, user: &Account) {
        self.shunned_by.remove(user);
        self.failures.clear();
        self.aside
            .take_if(|aside| aside.cause == Fault::FailingJobs);
    }

    pub(super) fn forgive(&mut self) {
        (self.aside, self.strained_since) = (None, None);
        self.shunned_by.clear();
        self.failures.clear();
    }

    fn close_hour(&mut self, start: Instant, reading_rules: ReadingRules) {
        let Hour {
            load,
            covered,
            saw_the_owner,
        } = std::mem::take(&mut self.hour);
        if let Some(load) = load
            .mean()
            .filter(|_| saw_the_owner || covered >= ENOUGH_OF_AN_HOUR)
        {
            let was_idle = if reading_rules.watches_the_owner {
                !saw_the_owner
            } else {
                load < IDLE_BELOW
            };
            self.signature
                .observe(start, self.latest.utc_offset_s, load, was_idle);
        }
    }

    fn judge(&mut self, reading_rules: ReadingRules, now: Instant) {
        let reading = &self.latest.reading;
        let is_full = |share: Option<f64>, full| {
            reading_rules.is_ours_alone && share.is_some_and(|it| it >= full)
        };
        let faults = [
            (
                reading
                    .disk_free_mb
                    .is_some_and(|free| free < LEAST_DISK_MB),
                Fault::OutOfDisk,
            ),
            (is_full(reading.memory, FULL_MEMORY), Fault::OutOfMemory),
            (is_full(reading.owner_cpu, FULL_CPU), Fault::Overloaded),
        ];
        self.aside
            .take_if(|aside| faults.contains(&(false, aside.cause)));
        let Some((_, fault)) = faults.into_iter().find(|(found, _)| *found) else {
            self.strained_since = None;
            return;
        };
        if fault == Fault::OutOfDisk {
            // A reading tells as well as a job would, so the rest is renewed before it runs out.
            if self.aside(now + reading_rules.stands_for).is_none() {
                self.aside = Some(Aside {
                    cause: fault,
                    until: now + reading_rules.stands_for + FIRST_REST,
                    times: 0,
                });
            }
        } else if self.aside(now).is_none()
            && now - *self.strained_since.get_or_insert(now) >= STRAIN
        {
            self.strained_since = None;
            self.set_aside(fault, now);
        }
    }
}
