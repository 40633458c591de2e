//! The GPUs of each type on machines that have several types. A plan's timeline counts only their
//! sum.

use std::borrow::Cow;

use crate::Instant;
use crate::model::request::Shape;
use crate::model::schedule::{Machine, Resources, Share};
use crate::planning::timeline::{Period, Timeline};

/// What is free of each type, over time.
#[derive(Clone, Debug)]
pub(super) struct GpuTypes {
    /// A machine's index and one of its types, for each row of `free`. They are sorted by machine.
    rows: Vec<(u32, String)>,
    free: Timeline,
}

impl GpuTypes {
    pub fn new(machines: &[Machine]) -> Self {
        let types = || {
            (0..).zip(machines).flat_map(|(index, machine)| {
                machine
                    .mixed_gpus
                    .iter()
                    .map(move |(name, count)| (index, name, *count))
            })
        };
        Self {
            rows: types()
                .map(|(index, name, _)| (index, name.clone()))
                .collect(),
            free: Timeline::new(types().map(|(_, _, count)| gpus(count))),
        }
    }

    /// Takes or gives back a share's GPUs. Those of no known type may be of any, so they count
    /// against each.
    pub fn apply(
        &mut self,
        share: &Share,
        gpu_type: Option<&str>,
        period: Period,
        change: fn(&mut Timeline, u32, Period, Resources),
    ) {
        if share.resources.gpus == 0 {
            return;
        }
        let first = self
            .rows
            .partition_point(|(machine, _)| *machine < share.machine);
        let of_the_machine = self.rows[first..]
            .iter()
            .take_while(|(machine, _)| *machine == share.machine);
        for (row, (_, name)) in (first as u32..).zip(of_the_machine) {
            if gpu_type.is_none_or(|taken| taken.eq_ignore_ascii_case(name)) {
                change(&mut self.free, row, period, gpus(share.resources.gpus));
            }
        }
    }

    /// The timeline as a job sees it from `from` on: no machine has more GPUs free than it has of
    /// the job's type.
    pub fn narrow<'a>(
        &self,
        timeline: &'a Timeline,
        shape: &Shape,
        from: Instant,
    ) -> Cow<'a, Timeline> {
        let mut narrowed = Cow::Borrowed(timeline);
        let Some(wanted) = &shape.gpu_type else {
            return narrowed;
        };
        let rows = (0..)
            .zip(&self.rows)
            .filter(|(_, (_, name))| name.eq_ignore_ascii_case(wanted));
        for (row, &(machine, _)) in rows {
            for of_the_type in self.free.stretches(row, from) {
                let Period { start, end } = of_the_type.period;
                for of_all in timeline
                    .stretches(machine, start)
                    .take_while(|it| it.period.start < end)
                {
                    let others = of_all.free.gpus.saturating_sub(of_the_type.free.gpus);
                    let period = Period {
                        start: of_all.period.start,
                        end: of_all.period.end.min(end),
                    };
                    narrowed.to_mut().take(machine, period, gpus(others));
                }
            }
        }
        narrowed
    }
}

fn gpus(count: u32) -> Resources {
    Resources {
        gpus: count,
        ..Resources::default()
    }
}
