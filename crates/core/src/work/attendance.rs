//! When the broker itself was away: stopped, paused, or with a clock that leapt. That is nobody
//! else's fault, and what it did not hear then says nothing.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use crate::planning::timeline::Period;
use crate::work::Work;
use crate::{Instant, Span};

/// How often a broker that can be away says that it is not.
pub const HEARTBEAT: Span = Span::SECOND;
/// A longer time between two heartbeats is an absence.
const LONGEST_GAP: Span = Span::from_secs(3);
/// How old the stored heartbeat may be while a promise is open.
const STORED_EVERY: Span = Span::from_secs(5);
/// How long after an absence the agents' news may still be old, or on their way.
const CATCHING_UP: Span = Span::from_secs(10);
const ABSENCES_KEPT: usize = 100;

/// The broker's own attendance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attendance {
    /// The last heartbeat, unless there has been none.
    awake_at: Option<Instant>,
    /// The heartbeat that was last stored.
    stored_at: Instant,
    /// The latest absences, oldest first.
    absences: VecDeque<Period>,
}

impl Attendance {
    /// For how much of a period the broker was away.
    pub(crate) fn away_during(&self, period: Period) -> Span {
        let overlap =
            |absence: &Period| absence.end.min(period.end) - absence.start.max(period.start);
        self.absences
            .iter()
            .map(overlap)
            .fold(Span::ZERO, |sum, part| sum + part)
    }

    /// When the broker has caught up with the agents after its last absence.
    pub(super) fn caught_up_at(&self) -> Instant {
        let back_at = self.absences.back().map(|absence| absence.end);
        back_at.map_or(Instant::default(), |at| at + CATCHING_UP)
    }
}

impl Work {
    pub fn attendance(&self) -> &Attendance {
        &self.attendance
    }

    /// A broker that is restored has been away since its backup, even one that has no heartbeat.
    pub fn note_backup(&mut self, made_at: Instant) {
        self.attendance.awake_at.get_or_insert(made_at);
    }

    /// Takes a heartbeat. Returns the one before it if the time between them was an absence, or if
    /// the clock has gone back.
    pub fn take_heartbeat(&mut self, now: Instant) -> Option<Instant> {
        let attendance = &mut self.attendance;
        let last = attendance.awake_at.replace(now).unwrap_or(now);
        let (was_away, has_gone_back) = (now - last > LONGEST_GAP, last - now > LONGEST_GAP);
        if was_away || has_gone_back {
            attendance.absences.retain(|absence| absence.end <= now);
            attendance.absences.push_back(Period {
                start: last.min(now),
                end: now,
            });
        }
        if attendance.absences.len() > ABSENCES_KEPT {
            attendance.absences.pop_front();
        }

        // Only a promise needs any of this later, so an idle broker leaves its disk alone.
        let is_due = was_away || has_gone_back || now - attendance.stored_at >= STORED_EVERY;
        if is_due && self.jobs.next_deadline().is_some() {
            attendance.stored_at = now;
            self.changes.attendance = Some(attendance.clone());
        }
        if has_gone_back {
            self.resume_reviews(now);
        }
        (was_away || has_gone_back).then_some(last)
    }
}
