//! A site's free CPUs over time, summed over its open machines, for pricing many periods at once.

use crate::Instant;
use crate::planning::plan::Plan;
use crate::planning::timeline::Period;
use crate::planning::windows::open_machines;

/// How many CPUs are free from each instant on.
pub struct FreeCpuProfile {
    /// Ascending, and never empty.
    steps: Vec<Step>,
}

#[derive(Clone, Copy)]
struct Step {
    at: Instant,
    cpus: i64,
    /// The CPU-seconds that were free between the first step and this one.
    cpu_seconds: f64,
}

impl FreeCpuProfile {
    pub fn new(plan: &Plan, from: Instant) -> Self {
        let (mut first, mut changes) = (0, Vec::new());
        for machine in open_machines(plan) {
            let mut before = 0;
            for stretch in plan.timeline.stretches(machine, from) {
                let cpus = i64::from(stretch.free.cpus);
                match stretch.period.start {
                    at if at == from => first += cpus,
                    at => changes.push((at, cpus - before)),
                }
                before = cpus;
            }
        }
        changes.sort_unstable_by_key(|(at, _)| *at);
        let mut last = Step {
            at: from,
            cpus: first,
            cpu_seconds: 0.0,
        };
        let mut steps = vec![last];
        for together in changes.chunk_by(|one, other| one.0 == other.0) {
            let (at, change) = (
                together[0].0,
                together.iter().map(|(_, change)| change).sum::<i64>(),
            );
            last = Step {
                at,
                cpus: last.cpus + change,
                cpu_seconds: last.cpu_seconds_until(at),
            };
            steps.push(last);
        }
        Self { steps }
    }

    /// The instants after its beginning, and up to `latest`, at which something changes on a
    /// machine.
    pub fn changes(
        &self,
        latest: Instant,
    ) -> impl DoubleEndedIterator<Item = Instant> + ExactSizeIterator {
        self.steps[1..=self.place_of(latest)]
            .iter()
            .map(|step| step.at)
    }

    /// As [`crate::planning::windows::mean_free_cpus`], for a period that does not start before its
    /// beginning.
    pub fn mean(&self, period: Period) -> f64 {
        let until = |at| self.steps[self.place_of(at)].cpu_seconds_until(at);
        (until(period.end) - until(period.start)) / (period.end - period.start).secs_f64()
    }

    fn place_of(&self, at: Instant) -> usize {
        self.steps
            .partition_point(|step| step.at <= at)
            .saturating_sub(1)
    }
}

impl Step {
    fn cpu_seconds_until(self, at: Instant) -> f64 {
        self.cpu_seconds + self.cpus as f64 * (at - self.at).secs_f64()
    }
}
