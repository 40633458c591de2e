//! The attempts in hand, and which of them to look at next. A few workers serve any number of attempts,
//! since login nodes limit a user's threads.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use feira_api::clock;
use feira_core::model::engine::EngineJob;
use feira_core::{AttemptId, Instant};

use crate::agent::attempt::Attempt;

#[derive(Default)]
pub struct Table {
    rows: Mutex<Rows>,
    changed: Condvar,
}

/// What has come in for an attempt since it was last looked at.
#[derive(Default)]
pub struct Mail {
    pub cancel: bool,
    pub recall: bool,
    pub listing: Option<(Vec<EngineJob>, Instant)>,
}

#[derive(Default)]
struct Rows {
    by_id: BTreeMap<AttemptId, Row>,
    /// Those that no worker has.
    by_time: BTreeSet<(Instant, AttemptId)>,
}

struct Row {
    token: String,
    /// Absent while a worker has it.
    attempt: Option<Attempt>,
    due: Instant,
    mail: Mail,
}

impl Table {
    pub fn insert(&self, attempt: Attempt) {
        let (id, due) = (attempt.id(), clock::now());
        let mut rows = self.lock();
        rows.by_id.insert(
            id,
            Row {
                token: attempt.token(),
                attempt: Some(attempt),
                due,
                mail: Mail::default(),
            },
        );
        rows.by_time.insert((due, id));
        self.changed.notify_one();
    }

    pub fn holds(&self, id: AttemptId) -> bool {
        self.lock().by_id.contains_key(&id)
    }

    /// The attempts in hand, those of them that are being cancelled, and those that are to be given back.
    pub fn ids(&self) -> [Vec<AttemptId>; 3] {
        let rows = self.lock();
        let those = |is_one: fn(&Mail) -> bool| {
            rows.by_id
                .iter()
                .filter(|(_, row)| is_one(&row.mail))
                .map(|(id, _)| *id)
                .collect()
        };
        [
            those(|_| true),
            those(|mail| mail.cancel),
            those(|mail| mail.recall),
        ]
    }

    pub fn is_settled(&self) -> bool {
        self.lock().by_id.values().all(|row| {
            let Mail {
                cancel,
                recall,
                listing,
            } = &row.mail;
            !cancel
                && !recall
                && listing.is_none()
                && row.attempt.as_ref().is_some_and(Attempt::is_settled)
        })
    }

    pub fn tokens(&self) -> BTreeMap<String, AttemptId> {
        self.lock()
            .by_id
            .iter()
            .map(|(id, row)| (row.token.clone(), *id))
            .collect()
    }

    /// Leaves mail for an attempt, if it is in hand, and has it looked at now.
    pub fn post(&self, id: AttemptId, write: impl FnOnce(&mut Mail)) {
        let rows = &mut *self.lock();
        let Some(row) = rows.by_id.get_mut(&id) else {
            return;
        };
        write(&mut row.mail);
        let was = std::mem::take(&mut row.due);
        if rows.by_time.remove(&(was, id)) {
            rows.by_time.insert((row.due, id));
            self.changed.notify_one();
        }
    }

    /// Waits for an attempt to fall due.
    pub fn take(&self) -> (Attempt, Mail) {
        let mut rows = self.lock();
        loop {
            let (now, due) = (
                clock::now(),
                rows.by_time.first().map_or(Instant::NEVER, |(due, _)| *due),
            );
            if due > now {
                rows = self
                    .changed
                    .wait_timeout(rows, (due - now).into())
                    .unwrap_or_else(PoisonError::into_inner)
                    .0;
            } else if let Some((_, id)) = rows.by_time.pop_first()
                && let Some(row) = rows.by_id.get_mut(&id)
                && let Some(attempt) = row.attempt.take()
            {
                row.due = Instant::NEVER;
                // Another worker must now watch for the next one.
                self.changed.notify_one();
                return (
                    attempt,
                    Mail {
                        listing: row.mail.listing.take(),
                        ..row.mail
                    },
                );
            }
        }
    }

    /// Takes an attempt back until `due`, or for good if there is none.
    pub fn put_back(&self, attempt: Attempt, due: Option<Instant>) {
        let (id, rows) = (attempt.id(), &mut *self.lock());
        match rows.by_id.get_mut(&id).zip(due) {
            Some((row, due)) => {
                (row.due, row.attempt) = (row.due.min(due), Some(attempt));
                rows.by_time.insert((row.due, id));
            }
            None => drop(rows.by_id.remove(&id)),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Rows> {
        self.rows.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
