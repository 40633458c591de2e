//! Choosing where one record says a thing in several ways, or a time has two meanings.

use feira_core::{Instant, Span};

use super::{Note, Summary};
use crate::times::Moment;

/// A count that a record states in several ways, the most trusted first. The one that is stated
/// most often counts. A 1 yields to any other, since engines write it where nothing was said.
pub fn count<const N: usize>(statements: [Option<u32>; N], summary: &mut Summary) -> Option<u32> {
    let telling = || {
        statements
            .iter()
            .flatten()
            .copied()
            .filter(|count| *count > 1)
    };
    let support = |count: &u32| telling().filter(|other| other == count).count();
    let Some(chosen) = telling().rev().max_by_key(support) else {
        return statements.contains(&Some(1)).then_some(1);
    };
    if telling().any(|count| count != chosen) {
        summary.note(Note::SizesDisagree);
    }
    Some(chosen)
}

/// A job's submit time, start and end. Where one lies in the hour that came twice, they are taken
/// so that they are in order and fit the job's elapsed time.
pub fn times(
    moments: [Option<Moment>; 3],
    elapsed: Option<Span>,
    summary: &mut Summary,
) -> [Option<Instant>; 3] {
    let reading = |choice: usize| {
        std::array::from_fn(|index| {
            let is_later = choice >> (2 - index) & 1 == 1;
            moments[index].map(|moment| {
                if is_later {
                    moment.later
                } else {
                    moment.earlier
                }
            })
        })
    };
    if !moments.iter().flatten().any(|moment| moment.is_repeated()) {
        return reading(0);
    }

    let misfit = |times: &[Option<Instant>; 3]| match (times[1], times[2], elapsed) {
        (Some(start), Some(end), Some(elapsed)) => {
            ((end - start).millis() - elapsed.millis()).abs()
        }
        _ => 0,
    };
    let in_order = || {
        (0..8)
            .map(reading)
            .filter(|times| times.iter().flatten().is_sorted())
    };
    let Some(best) = in_order().min_by_key(misfit) else {
        return reading(0);
    };
    if in_order().any(|other| other != best && misfit(&other) == misfit(&best)) {
        summary.note(Note::InTheRepeatedHour);
    }
    best
}
