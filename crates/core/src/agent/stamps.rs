//! Moving the times that a runner has written onto the agent's clock.
//!
//! A runner's machine has a clock of its own, which may be hours off or step while it runs. The
//! agent knows between which of its looks a start and an end fell, and believes a time that fits.

use crate::agent::follow::Trace;
use crate::model::order::Ending;
use crate::model::skew::Skew;
use crate::{Instant, Span};

/// How long a runner may take to write a time down, as on a busy disk.
const WRITING: Span = Span::MINUTE;

/// What an agent has learned of one runner's clock.
#[derive(Debug)]
pub(super) struct Stamps {
    /// How long a runner's files may take to show.
    lag: Span,
    /// When the attempt was last seen to have no claim, and to have no end.
    unclaimed_at: Option<Instant>,
    unended_at: Option<Instant>,
    /// The start and the end as the runner has written them, each with its correction.
    start: Option<(Instant, Skew)>,
    end: Option<(Instant, Skew)>,
}

impl Stamps {
    pub fn new(lag: Span) -> Self {
        Self {
            lag,
            unclaimed_at: None,
            unended_at: None,
            start: None,
            end: None,
        }
    }

    /// The correction for the times of the attempt's tasks.
    pub fn skew(&self) -> Skew {
        self.start.map(|(_, skew)| skew).unwrap_or_default()
    }

    /// Corrects a claim and an end that have just been read.
    pub fn correct(&mut self, claim: Option<&mut Trace>, end: Option<&mut Trace>, now: Instant) {
        match claim {
            Some(Trace::Running { started_at }) => {
                self.start = Some(self.placed(self.start, *started_at, self.unclaimed_at, now));
                *started_at = *started_at + self.skew();
            }
            Some(_) => {}
            None => self.unclaimed_at = Some(now),
        }
        match end {
            Some(Trace::Stopped { at, .. } | Trace::Ended(Ending { at, .. })) => {
                let (written, skew) = self.placed(self.end, *at, self.unended_at, now);
                (self.end, *at) = (Some((written, skew)), written + skew);
            }
            _ => self.unended_at = Some(now),
        }
    }

    /// A written time with its correction. One that cannot be true is taken to be now.
    fn placed(
        &self,
        known: Option<(Instant, Skew)>,
        written: Instant,
        absent_at: Option<Instant>,
        now: Instant,
    ) -> (Instant, Skew) {
        if let Some(known) = known.filter(|(before, _)| *before == written) {
            return known;
        }
        let at = written + self.skew();
        let is_possible =
            at <= now && absent_at.is_none_or(|absent_at| absent_at - at <= self.lag + WRITING);
        (
            written,
            if is_possible {
                self.skew()
            } else {
                Skew::between(written, now)
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::order::Outcome;

    /// What is believed of a runner's start and end. The agent has seen neither at 10,000 s, the
    /// start at 10,005 s, and the end after a pause of its own, at 11,000 s.
    fn believed(start: i64, end: i64) -> [i64; 2] {
        let (at, mut stamps) = (Instant::from_secs, Stamps::new(Span::ZERO));
        let claim = || Trace::Running {
            started_at: at(start),
        };
        let (mut last_claim, mut ended) = (
            claim(),
            Trace::Ended(Ending::at(at(end), Outcome::Finished, None)),
        );
        stamps.correct(None, None, at(10_000));
        stamps.correct(Some(&mut claim()), None, at(10_005));
        stamps.correct(Some(&mut last_claim), Some(&mut ended), at(11_000));

        match (last_claim, ended) {
            (Trace::Running { started_at }, Trace::Ended(ending)) => {
                [started_at.secs(), ending.at.secs()]
            }
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn times_that_fit_the_looks_are_believed() {
        assert_eq!(believed(10_002, 10_102), [10_002, 10_102]);
    }

    #[test]
    fn clock_that_is_hours_off_either_way_keeps_only_the_length_of_the_run() {
        assert_eq!(believed(17_202, 17_302), [10_005, 10_105]);
        assert_eq!(believed(2_802, 2_902), [10_005, 10_105]);
    }

    #[test]
    fn end_after_a_step_of_the_clock_is_when_it_was_seen() {
        assert_eq!(believed(10_002, 2_902), [10_002, 11_000]);
    }
}
