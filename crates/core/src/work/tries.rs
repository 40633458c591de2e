//! Running failed tasks again, with more memory or time if they ran out of it.
//!
//! A job runs in rounds. The first has all of its tasks, and each later one some that failed and
//! now need the same. During a round the job's request has that round's size, so that booking and
//! pricing need not know of tries.

use serde::{Deserialize, Serialize};

use crate::model::request::{Memory, Request};
use crate::model::tasks::{TaskRange, TaskSet};
use crate::work::job::Job;
use crate::{Credits, Span};

/// The tries of a job that has had a task fail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tries {
    first: FirstTry,
    /// The try of the round that is under way.
    current: Try,
    /// The later rounds, in order.
    rounds: Vec<(Try, TaskSet)>,
}

/// What a job asked for, as far as later tries change it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct FirstTry {
    time: Option<Span>,
    memory: Memory,
    sbatch: Option<Vec<String>>,
    max_rate: Credits,
}

/// What one try of a task gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Try {
    /// The number of the try, from 1.
    number: u32,
    limit: Span,
    memory: Memory,
    /// How often the memory has grown.
    growths: u32,
}

/// Why a try failed, as far as that changes the next.
#[derive(Clone, Copy, Debug)]
pub(super) enum Failure {
    OutOfTime,
    /// The task had so much on each node, if that is known.
    OutOfMemory {
        had_mb: Option<u64>,
    },
    Other,
}

impl Job {
    /// The number of the try that is under way, from 1.
    pub fn try_number(&self) -> u32 {
        self.progress
            .tries
            .as_ref()
            .map_or(1, |tries| tries.current.number)
    }

    /// The request as its user made it, with the size of the first try.
    pub fn first_request(&self) -> Request {
        let mut request = self.request.clone();
        if let Some(Tries { first, .. }) = self.progress.tries.as_deref() {
            (request.time, request.resources.memory) = (first.time, first.memory);
            request.sbatch.clone_from(&first.sbatch);
        }
        request
    }

    /// The tasks that no attempt holds: those of this round, and those that wait for a later one.
    pub fn waiting_tasks(&self) -> impl Iterator<Item = TaskRange> {
        self.waiting_by_try().map(|(_, tasks)| tasks)
    }

    /// As [`Self::waiting_tasks`], each with the number of the try that it waits for.
    pub(super) fn waiting_by_try(&self) -> impl Iterator<Item = (u32, TaskRange)> {
        let later = self.progress.tries.iter().flat_map(|tries| &tries.rounds);
        let later = later.map(|(next, tasks)| (next.number, tasks));
        let sets = std::iter::once((self.try_number(), &self.progress.todo)).chain(later);
        sets.flat_map(|(number, set)| set.ranges().iter().map(move |tasks| (number, *tasks)))
    }

    /// Whether this round is over, and another waits.
    pub(crate) fn is_between_rounds(&self) -> bool {
        let progress = &self.progress;
        let has_a_round = progress
            .tries
            .as_ref()
            .is_some_and(|tries| !tries.rounds.is_empty());
        has_a_round && progress.todo.is_empty() && progress.attempts.is_empty()
    }

    /// Keeps a failed task for a later round, and says whether it has a try left.
    pub(super) fn try_again(&mut self, position: u32, failure: Failure) -> bool {
        if self.try_number() >= self.request.tries() || self.is_stopping() {
            return false;
        }
        let growth = self.request.grow;
        let tries = match &mut self.progress.tries {
            Some(tries) => tries,
            none => none.insert(Box::new(Tries::of(&self.request, self.contract.max_rate))),
        };

        let next = tries.current.after(failure, growth);
        let at = tries.rounds.partition_point(|(other, _)| *other < next);
        if tries.rounds.get(at).is_none_or(|(other, _)| *other != next) {
            tries.rounds.insert(at, (next, TaskSet::default()));
        }
        tries.rounds[at].1.put(TaskRange::one(position));
        true
    }

    /// Gives the job the tasks and the size of its next round. A larger size is another request to
    /// the sites, at their present prices.
    pub(crate) fn begin_round(&mut self) {
        let mut request = self.first_request();
        let Some(tries) = self
            .progress
            .tries
            .as_mut()
            .filter(|it| !it.rounds.is_empty())
        else {
            return;
        };
        (tries.current, self.progress.todo) = tries.rounds.remove(0);
        tries.current.resize(&mut request);

        if request != self.request {
            self.progress.refused_by.clear();
        }
        if tries.current.growths > 0 {
            let growth = request
                .grow
                .unwrap_or(1.0)
                .powi(tries.current.growths as i32);
            let max_rate = tries.first.max_rate.millionths() as f64 * growth;
            self.contract.max_rate = Credits::from_millionths(max_rate as u64).min(Credits::MAX);
            self.contract.quoted = None;
        }
        (self.request, self.target, self.not_before) = (request, None, None);
    }

    /// Takes a task out of those that wait, and says whether it was among them.
    pub(super) fn take_waiting(&mut self, position: u32) -> bool {
        let is_in_a_round = self.progress.tries.as_mut().is_some_and(|tries| {
            let was_there = tries
                .rounds
                .iter_mut()
                .any(|(_, tasks)| tasks.remove(position));
            tries.rounds.retain(|(_, tasks)| !tasks.is_empty());
            was_there
        });
        is_in_a_round || self.progress.todo.remove(position)
    }

    /// Takes out the tasks that wait for later rounds.
    pub(super) fn take_later_rounds(&mut self) -> Vec<TaskRange> {
        let rounds = self
            .progress
            .tries
            .iter_mut()
            .flat_map(|tries| tries.rounds.drain(..));
        rounds
            .flat_map(|(_, tasks)| tasks.ranges().to_vec())
            .collect()
    }
}

impl Tries {
    fn of(request: &Request, max_rate: Credits) -> Self {
        let memory = request.resources.memory;
        Self {
            first: FirstTry {
                time: request.time,
                memory,
                sbatch: request.sbatch.clone(),
                max_rate,
            },
            current: Try {
                number: 1,
                limit: request.limit(),
                memory,
                growths: 0,
            },
            rounds: Vec::new(),
        }
    }
}

impl Try {
    fn after(self, failure: Failure, growth: Option<f64>) -> Self {
        let next = Self {
            number: self.number + 1,
            ..self
        };
        match (failure, growth) {
            (Failure::OutOfTime, Some(growth)) => Self {
                limit: self.limit.grown(growth),
                ..next
            },
            (Failure::OutOfMemory { had_mb }, Some(growth)) => {
                let grown = |size_mb: u64| (size_mb as f64 * growth) as u64;
                let memory = match (self.memory, had_mb) {
                    (Memory::PerCpuMb(size_mb), _) => Memory::PerCpuMb(grown(size_mb)),
                    (Memory::PerNodeMb(size_mb), _) | (Memory::Default, Some(size_mb)) => {
                        Memory::PerNodeMb(grown(size_mb))
                    }
                    (Memory::WholeNode | Memory::Default, _) => return next,
                };
                Self {
                    memory,
                    growths: self.growths + 1,
                    ..next
                }
            }
            _ => next,
        }
    }

    /// Sets this size in the request of the first try. Slurm gets a script's own options, of which
    /// the last counts.
    fn resize(self, request: &mut Request) {
        let mut options = Vec::new();
        if self.limit != request.limit() {
            request.time = Some(self.limit);
            let minutes = self.limit.round_up(Span::MINUTE).count_of(Span::MINUTE);
            options.push(format!("--time={minutes}"));
        }
        if self.memory != request.resources.memory {
            request.resources.memory = self.memory;
            options.extend(match self.memory {
                Memory::PerNodeMb(size_mb) => Some(format!("--mem={size_mb}M")),
                Memory::PerCpuMb(size_mb) => Some(format!("--mem-per-cpu={size_mb}M")),
                Memory::Default | Memory::WholeNode => None,
            });
        }
        if let Some(sbatch) = &mut request.sbatch {
            sbatch.extend(options);
        }
    }
}
