//! An attempt's files, and the runner that claims them and runs the tasks.

use std::collections::BTreeSet;
use std::ops::Range;

use feira_core::agent::follow::Trace;
use feira_core::model::amendments::Amendments;
use feira_core::model::inquiry::PastAttempt;
use feira_core::model::lease::Lease;
use feira_core::model::legs::SaveCause;
use feira_core::model::order::{Ending, Order, Outcome, TaskResult};
use feira_core::{Instant, Span};

use super::leg::{LegTask, Step};
use super::scene::{Plant, Scene};

/// What a job's tasks do, or each number of a sweep.
#[derive(Clone, Copy)]
pub struct Program {
    pub time: Span,
    /// The task or the number at which it fails.
    pub bad: Option<u64>,
    /// Whether that task fails only now and then.
    pub is_flaky: bool,
    /// The task of a portable job whose files cannot be returned.
    pub too_large: Option<u64>,
    /// Whether it is a step whose inputs clash.
    pub cannot_be_fed: bool,
    /// How long a leg runs before it asks for another.
    pub saves_after: Option<Span>,
}

impl Program {
    pub fn fails_in(self, numbers: &Range<u64>, scene: &mut Scene) -> bool {
        let is_bad = self.bad.is_some_and(|bad| numbers.contains(&bad));
        is_bad && !(self.is_flaky && scene.one_in(2))
    }
}

/// An attempt's directory, which outlasts every crash.
#[derive(Default)]
pub struct Spool {
    /// Absent once the attempt has been cleared.
    pub order: Option<Order>,
    /// Whose tasks the attempt has had, which stays known.
    pub past: Option<PastAttempt>,
    pub claim: Option<Trace>,
    pub results: Vec<TaskResult>,
    pub amendments: Amendments,
    /// The positions of the tasks that have started.
    pub started: BTreeSet<u32>,
    /// With when it shows on the agent's machine, in true time.
    pub end: Option<(Trace, Instant)>,
}

pub struct Runner {
    pub order: Order,
    results: Vec<TaskResult>,
    /// The result that the task under way will have, and since when it runs, in true time.
    task: Option<TaskResult>,
    pub since: Instant,
    leg: Option<LegTask>,
    /// Why a leg has saved its state, and after how long.
    saved: Option<(SaveCause, Span)>,
}

impl Runner {
    /// None if the attempt is over or has been claimed.
    pub fn claim(spool: &mut Spool, started_at: Instant, scene: &mut Scene) -> Option<Self> {
        let order = spool.order.clone()?;
        if spool.claim.is_some() && !scene.has(Plant::RunnerIgnoresClaim) {
            scene.auditor.count("claims lost by a runner");
            return None;
        }
        spool.claim = Some(Trace::Running { started_at });
        Some(Self {
            leg: LegTask::start(&order, spool, scene),
            saved: None,
            order,
            results: Vec::new(),
            task: None,
            since: scene.now,
        })
    }

    /// Records the task under way, and starts the next. Returns how long that takes, if there is
    /// one.
    pub fn go_on(&mut self, spool: &mut Spool, scene: &mut Scene) -> Option<Span> {
        match self
            .leg
            .as_mut()
            .map(|leg| leg.go_on(&self.order, spool, scene))
        {
            Some(Step::WorksFor(time)) => return Some(time),
            Some(Step::Saved(cause, used)) => {
                self.saved = Some((cause, used));
                return None;
            }
            Some(Step::Ended(result)) => self.task = Some(result),
            None => {}
        }
        if let Some(result) = self.task.take() {
            let numbers = self.numbers()?;
            let is_returned = scene.programs[&self.order.name].too_large != Some(numbers.start);
            let succeeded =
                result.exit_code == 0 && !result.timed_out && !result.is_cancelled && is_returned;
            scene
                .auditor
                .handle_task_end(self.order.attempt, numbers, succeeded);
            self.results.push(result.clone());
            spool.results.push(result);
        }
        let (order, ran) = (
            &self.order,
            self.results
                .iter()
                .fold(Span::ZERO, |ran, it| ran + it.used),
        );
        let (goes_on, limit) = match order.lease {
            Some(_) => (
                Lease::goes_on(&self.results, order.limit),
                order.limit - ran,
            ),
            None => (
                self.results.is_empty() || ran + order.task_limit <= order.limit,
                spool.amendments.task_limit.unwrap_or(order.task_limit),
            ),
        };
        let numbers = self
            .numbers()
            .filter(|_| goes_on && self.results.len() < order.tasks.count as usize)?;
        let position = order.tasks.first + self.results.len() as u32;
        self.since = scene.now;
        if spool.amendments.skipped.contains(&position) {
            scene.auditor.count("tasks skipped");
            self.task = Some(TaskResult {
                is_cancelled: true,
                ..TaskResult::default()
            });
            return Some(Span::ZERO);
        }

        spool.started.insert(position);
        let program = scene.programs[&order.name];
        let time = program.time * (numbers.end - numbers.start) as u32;
        let exit_code = program.fails_in(&numbers, scene).into();
        if order.lease.is_none() {
            scene.auditor.handle_task_start(order, numbers.start);
        }
        self.task = Some(TaskResult {
            exit_code,
            timed_out: time > limit,
            used: time.min(limit),
            ..TaskResult::default()
        });
        Some(time.min(limit))
    }

    /// Gives the task under way another limit. Returns how long it then still takes.
    pub fn follow_limit(&mut self, limit: Span, scene: &Scene) -> Option<Span> {
        let task = self.task.as_mut()?;
        let (time, ran) = (
            scene.programs[&self.order.name].time,
            scene.now - self.since,
        );
        (task.timed_out, task.used) = (time > limit.max(ran), time.min(limit.max(ran)));
        Some(task.used - ran)
    }

    /// How it has ended, once it has nothing more to start.
    pub fn ending(&self, at: Instant) -> Ending {
        match self.saved {
            Some((cause, used)) => Ending::saved(at, used, cause),
            None => Ending::at(at, Outcome::Finished, None),
        }
    }

    /// The position of the first task that has no result, or the numbers of that piece of a lease.
    pub fn numbers(&self) -> Option<Range<u64>> {
        let place = u64::from(self.order.tasks.first) + self.results.len() as u64;
        let Some(lease) = self.order.lease else {
            return Some(place..place + 1);
        };
        let piece = lease.pieces().nth(self.results.len())?;
        Some(piece.start.as_f64() as u64..piece.end.as_f64() as u64)
    }
}
