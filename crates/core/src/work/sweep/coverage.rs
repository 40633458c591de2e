//! What has become of each number of a sweep. A number is in exactly one of these sets, or else in
//! an open lease.
//!
//! A part that fails is halved, and each half is tried, until single numbers are left. That finds a
//! bad number in few steps, but would try every number of a bad stretch. So after a run of failures
//! only the parts beside covered ones are tried, which finds the stretch's edges, and its inside is
//! reported with the rest as not covered.

use std::collections::BTreeMap;

use rangemap::RangeSet;
use serde::{Deserialize, Serialize};

use crate::model::number::{Number, Part};

/// How often a single number is tried.
const TRIES: u8 = 3;
const FUTILE: u32 = 48;
/// The most failed parts with which a sweep goes on, so that its size is bounded whatever the
/// program does.
const MOST_FAILED_PARTS: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    covered: RangeSet<Number>,
    todo: RangeSet<Number>,
    /// The halves of parts that failed, by their starts.
    suspects: BTreeMap<Number, Suspect>,
    /// Single numbers that failed every try.
    failed: RangeSet<Number>,
    /// How many suspects in a row have failed.
    futile: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Suspect {
    end: Number,
    failures: u8,
}

/// A part that has left the sets for a lease.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Taken {
    pub part: Part,
    /// How often the part has failed as a single number, if it is a suspect.
    failures: Option<u8>,
}

impl Taken {
    pub fn is_suspect(self) -> bool {
        self.failures.is_some()
    }

    fn fresh(part: Part) -> Self {
        Self {
            part,
            failures: None,
        }
    }
}

impl Coverage {
    pub fn of(range: Part) -> Self {
        Self {
            todo: RangeSet::from_iter([range.range()]),
            ..Self::default()
        }
    }

    pub fn covered(&self) -> impl Iterator<Item = Part> {
        self.covered.iter().map(Part::from)
    }

    pub fn gaps(&self, range: Part) -> Vec<Part> {
        self.covered
            .gaps(&range.range())
            .map(|gap| Part::from(&gap))
            .collect()
    }

    /// How many numbers wait that have not failed.
    pub fn waiting(&self) -> f64 {
        self.todo
            .iter()
            .map(|range| Part::from(range).size().as_f64())
            .sum()
    }

    pub fn has_work(&self) -> bool {
        !self.todo.is_empty() || self.next_suspect().is_some()
    }

    pub fn is_riddled(&self) -> bool {
        self.suspects.len() + self.failed.len() > MOST_FAILED_PARTS
    }

    /// About `size` numbers that have not failed, the lowest that can be had in one piece.
    pub fn next(&self, size: Number) -> Option<Taken> {
        let fitting = self
            .todo
            .iter()
            .map(Part::from)
            .find(|part| part.size() >= size.half());
        let whole = fitting.or_else(|| self.largest())?;
        let (part, rest) = whole.split(size);
        // A sliver would cost a lease of its own.
        Some(Taken::fresh(if rest.size() < size.half().half() {
            whole
        } else {
            part
        }))
    }

    /// The next part to narrow down, unless it is far larger than `size`: then its beginning.
    pub fn suspect(&self, size: Number) -> Option<Taken> {
        let (&start, suspect) = self.next_suspect()?;
        Some(Taken {
            part: Part {
                start,
                end: suspect.end,
            }
            .split(size + size)
            .0,
            failures: Some(suspect.failures),
        })
    }

    /// Takes at most `size` numbers of the largest part that waits, from the share `offset` of it
    /// on.
    pub fn sample(&self, size: Number, offset: f64) -> Option<Taken> {
        let whole = self.largest()?;
        let skipped =
            Number::about(whole.size().as_f64() * offset + 1.0).min(whole.size()) - Number::ONE;
        Some(Taken::fresh(whole.split(skipped).1.split(size).0))
    }

    pub fn take(&mut self, taken: Taken) {
        match self.suspects.remove(&taken.part.start) {
            Some(suspect) if suspect.end > taken.part.end => {
                _ = self.suspects.insert(taken.part.end, suspect)
            }
            Some(_) => {}
            None => self.todo.remove(taken.part.range()),
        }
    }

    /// It has come to nothing, through no fault of its own.
    pub fn put_back(&mut self, Taken { part, failures }: Taken) {
        match failures {
            _ if part.is_empty() => {}
            Some(failures) => {
                _ = self.suspects.insert(
                    part.start,
                    Suspect {
                        end: part.end,
                        failures,
                    },
                )
            }
            None => self.todo.insert(part.range()),
        }
    }

    /// Records that the first `size` numbers of a part have been searched. The rest go back.
    pub fn cover(&mut self, taken: Taken, size: Number) {
        let (done, rest) = taken.part.split(size);
        assert!(
            !self.covered.overlaps(&done.range()),
            "{done} would count twice"
        );
        self.covered.insert(done.range());
        self.put_back(Taken {
            part: rest,
            ..taken
        });
        if taken.is_suspect() {
            self.futile = 0;
        }
    }

    pub fn fail(&mut self, Taken { part, failures }: Taken) {
        self.futile += u32::from(failures.is_some());
        let (first, second) = part.split(part.size().half());
        match failures.unwrap_or(0) + 1 {
            _ if !first.is_empty() => [first, second].into_iter().for_each(|part| {
                self.put_back(Taken {
                    part,
                    failures: Some(0),
                })
            }),
            TRIES.. => self.failed.insert(part.range()),
            failures => self.put_back(Taken {
                part,
                failures: Some(failures),
            }),
        }
    }

    fn largest(&self) -> Option<Part> {
        self.todo
            .iter()
            .rev()
            .map(Part::from)
            .max_by_key(|part| part.size())
    }

    fn next_suspect(&self) -> Option<(&Number, &Suspect)> {
        let is_at_an_edge = |(start, suspect): &(&Number, &Suspect)| {
            self.covered.contains(&suspect.end) || self.covered.contains(&(**start - Number::ONE))
        };
        self.suspects.iter().find(is_at_an_edge).or(self
            .suspects
            .iter()
            .next()
            .filter(|_| self.futile < FUTILE))
    }
}
