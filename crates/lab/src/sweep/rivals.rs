//! The plain ways to share out a range. They learn of a failure as the broker does, after a minute
//! of silence.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use feira_core::sites::contact::SILENCE;

use super::{Fleet, Record};

/// What a failed machine held is split again among those that are left.
pub(super) fn equal_split(fleet: &Fleet) -> Record {
    let (mut record, random) = (Record::default(), &mut crate::random(fleet.seed));
    let mut free_at = vec![0.0_f64; fleet.machines.len()];
    let mut lost = vec![(0.0, fleet.numbers)];
    while let Some(first) =
        (0..lost.len()).min_by(|one, other| f64::total_cmp(&lost[*one].0, &lost[*other].0))
    {
        let (now, numbers) = lost.swap_remove(first);
        let takers = Vec::from_iter(
            (0..free_at.len())
                .filter(|it| fleet.machines[*it].fails_at == f64::INFINITY || now == 0.0),
        );
        let share = numbers / takers.len() as f64;
        for machine in takers {
            record.parts += 1;
            match give(fleet, machine, share, free_at[machine].max(now), random) {
                Ok(end) => {
                    free_at[machine] = end;
                    record.covered.push((end, share));
                }
                Err(noticed) => lost.push((noticed, share)),
            }
        }
    }
    record
}

/// Each machine takes the next chunk when it is free.
pub(super) fn chunks(fleet: &Fleet, count: usize) -> Record {
    let (mut record, random) = (Record::default(), &mut crate::random(fleet.seed));
    // Times are not negative, so their bits are in their order.
    let mut free =
        BinaryHeap::from_iter((0..fleet.machines.len()).map(|machine| Reverse((0, machine))));
    let mut waiting = BinaryHeap::from(vec![Reverse(0); count]);
    let size = fleet.numbers / count as f64;
    while let Some((Reverse(since), Reverse((free_at, machine)))) = waiting.pop().zip(free.pop()) {
        record.parts += 1;
        match give(
            fleet,
            machine,
            size,
            f64::from_bits(free_at.max(since)),
            random,
        ) {
            Ok(end) => {
                free.push(Reverse((end.to_bits(), machine)));
                record.covered.push((end, size));
            }
            Err(noticed) => waiting.push(Reverse(noticed.max(f64::from_bits(since)).to_bits())),
        }
    }
    record
}

/// When the result arrives, or else when the machine's failure is noticed.
fn give(
    fleet: &Fleet,
    machine: usize,
    numbers: f64,
    now: f64,
    random: &mut crate::Random,
) -> Result<f64, f64> {
    let end =
        now + 2.0 * fleet.design.latency.secs_f64() + fleet.run_time(machine, numbers, random);
    let fails_at = fleet.machines[machine].fails_at;
    if end < fails_at {
        Ok(end)
    } else {
        Err(fails_at + SILENCE.secs_f64())
    }
}
