//! A plan, and building one task by task under either model of transfers.

use super::lane::Lane;
use super::problem::{Overheads, Problem, Step};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Each comes after all that it depends on, and a `Receive` right after its `Send`.
    pub activities: Vec<Activity>,
}

/// Something that holds a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Activity {
    pub kind: Kind,
    /// The task. For a message, it is the task that needs it.
    pub task: usize,
    pub machine: usize,
    pub start: f64,
    pub end: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Run,
    Send { parent: usize },
    Receive { parent: usize },
}

pub(crate) struct Builder<'p> {
    pub problem: &'p Problem,
    /// Whether a task may go into a gap, or only after all that its machine has.
    pub inserts: bool,
    pub activities: Vec<Activity>,
    lanes: Vec<Lane>,
    /// Where each task runs, and when it ends there.
    copies: Vec<Vec<(usize, f64)>>,
    /// How many looks it has taken at a machine or a parent. It stands for time where a budget is
    /// needed.
    pub effort: u64,
}

impl Plan {
    pub fn makespan_s(&self) -> f64 {
        self.activities
            .iter()
            .map(|activity| activity.end)
            .fold(0.0, f64::max)
    }

    pub fn runs(&self) -> impl Iterator<Item = &Activity> {
        self.activities
            .iter()
            .filter(|activity| activity.kind == Kind::Run)
    }

    /// The steps, ordered by start, and each after its parents.
    pub(crate) fn steps(&self) -> Vec<Step> {
        let mut runs = Vec::from_iter(self.runs());
        runs.sort_by(|a, b| a.start.total_cmp(&b.start));
        runs.into_iter()
            .map(|run| Step::new(run.task, run.machine))
            .collect()
    }
}

impl<'p> Builder<'p> {
    pub fn new(problem: &'p Problem, inserts: bool) -> Self {
        let (lanes, copies) = (
            vec![Lane::default(); problem.machines],
            vec![Vec::new(); problem.tasks()],
        );
        Self {
            problem,
            inserts,
            activities: Vec::new(),
            lanes,
            copies,
            effort: 0,
        }
    }

    pub fn plan(&self) -> Plan {
        Plan {
            activities: self.activities.clone(),
        }
    }

    pub fn copies(&self, task: usize) -> &[(usize, f64)] {
        &self.copies[task]
    }

    pub fn free_from(&self, machine: usize) -> f64 {
        self.lanes[machine].end()
    }

    /// When a parent's data could be at a machine if none were busy, and from where.
    #[inline]
    pub fn arrival(&self, (parent, size): (usize, f64), machine: usize) -> (f64, (usize, f64)) {
        let mut first = (f64::INFINITY, (machine, 0.0));
        for &(from, end) in &self.copies[parent] {
            let at = end + self.problem.transfer_s(from, machine, size);
            if at < first.0 {
                first = (at, (from, end));
            }
        }
        first
    }

    /// The same for all of a task's parents.
    #[inline]
    pub fn inputs_at(&mut self, task: usize, machine: usize) -> f64 {
        let parents = &self.problem.parents[task];
        self.effort += 4 + parents.len() as u64;
        parents
            .iter()
            .map(|&parent| self.arrival(parent, machine).0)
            .fold(0.0, f64::max)
    }

    /// When a task whose parents are placed would start and end on a machine.
    pub fn probe(&mut self, task: usize, machine: usize) -> (f64, f64) {
        let mark = self.activities.len();
        let period = self.prepare(task, machine);
        self.undo_to(mark);
        period
    }

    /// Returns its end.
    pub fn place(&mut self, task: usize, machine: usize) -> f64 {
        let (start, end) = self.prepare(task, machine);
        self.add(Activity {
            kind: Kind::Run,
            task,
            machine,
            start,
            end,
        });
        self.copies[task].push((machine, end));
        end
    }

    /// The first machine with the least score, which is given the machine, the start and the end.
    pub fn best_machine(&mut self, task: usize, score: impl Fn(usize, f64, f64) -> f64) -> usize {
        let scores = (0..self.problem.machines).map(|machine| {
            let (start, end) = self.probe(task, machine);
            (machine, score(machine, start, end))
        });
        scores
            .min_by(|a, b| a.1.total_cmp(&b.1))
            .map_or(0, |(machine, _)| machine)
    }

    /// Keeps only this many activities.
    pub fn undo_to(&mut self, mark: usize) {
        for activity in self.activities.drain(mark..).rev() {
            self.lanes[activity.machine].give((activity.start, activity.end));
            if activity.kind == Kind::Run {
                self.copies[activity.task].pop();
            }
        }
    }

    /// Books the messages that a task needs, and finds its period.
    #[inline]
    fn prepare(&mut self, task: usize, machine: usize) -> (f64, f64) {
        let ready = match self.problem.overheads {
            None => self.inputs_at(task, machine),
            Some(overheads) => self.send_inputs(task, machine, overheads),
        };
        self.period(machine, ready, self.problem.costs_s(task)[machine])
    }

    fn send_inputs(&mut self, task: usize, machine: usize, overheads: Overheads) -> f64 {
        let inputs = self.problem.parents[task]
            .iter()
            .map(|&parent| (self.arrival(parent, machine), parent));
        let mut inputs = Vec::from_iter(inputs);
        inputs.sort_by(|a, b| a.0.0.total_cmp(&b.0.0));
        self.effort += 8 + 24 * inputs.len() as u64;
        let mut ready = 0.0;
        for ((_, (from, mut at)), (parent, size)) in inputs {
            if from != machine {
                let (start, end) = self.period(from, at, overheads.send_s);
                self.add(Activity {
                    kind: Kind::Send { parent },
                    task,
                    machine: from,
                    start,
                    end,
                });
                let (start, end) = self.period(
                    machine,
                    end + self.problem.wire_s(from, machine, size),
                    overheads.receive_s,
                );
                self.add(Activity {
                    kind: Kind::Receive { parent },
                    task,
                    machine,
                    start,
                    end,
                });
                at = end;
            }
            ready = at.max(ready);
        }
        ready
    }

    #[inline]
    fn period(&self, machine: usize, ready: f64, length: f64) -> (f64, f64) {
        let lane = &self.lanes[machine];
        let start = if self.inserts {
            lane.first_gap(ready, length)
        } else {
            ready.max(lane.end())
        };
        (start, start + length)
    }

    fn add(&mut self, activity: Activity) {
        // A long lane takes longer to search and to keep.
        self.effort += if self.activities.len() > 256 { 24 } else { 8 };
        self.lanes[activity.machine].take((activity.start, activity.end));
        self.activities.push(activity);
    }
}
