//! The core's agent behind a lock, with each attempt's files. A few workers serve any number of
//! attempts, since login nodes limit a user's threads.

use std::collections::BTreeMap;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use feira_api::clock;
use feira_core::AttemptId;
use feira_core::agent::Agent as CoreAgent;
use feira_core::agent::attempt::Attempt;

use crate::agent::effects::AttemptFiles;

/// The attempts in hand, shared between the agent's threads.
pub struct Table {
    rows: Mutex<Rows>,
    /// Tells a worker that an attempt may be due sooner than it waits for.
    changed: Condvar,
}

struct Rows {
    core: CoreAgent,
    /// The name of each attempt's directory and engine job.
    labels: BTreeMap<AttemptId, String>,
    /// The files of the attempts that no worker has.
    files: BTreeMap<AttemptId, AttemptFiles>,
}

impl Table {
    pub fn new(core: CoreAgent) -> Self {
        let rows = Rows {
            core,
            labels: BTreeMap::new(),
            files: BTreeMap::new(),
        };
        Self {
            rows: Mutex::new(rows),
            changed: Condvar::new(),
        }
    }

    pub fn read<T>(&self, question: impl FnOnce(&CoreAgent) -> T) -> T {
        question(&self.lock().core)
    }

    /// Gives the state machine an input, and has what that makes due looked at.
    pub fn tell(&self, input: impl FnOnce(&mut CoreAgent)) {
        input(&mut self.lock().core);
        self.changed.notify_one();
    }

    /// Keeps the files of an attempt that `take_in_hand` gives to the state machine.
    pub fn insert(
        &self,
        id: AttemptId,
        files: AttemptFiles,
        take_in_hand: impl FnOnce(&mut CoreAgent),
    ) {
        let mut rows = self.lock();
        take_in_hand(&mut rows.core);
        rows.labels.insert(id, files.label());
        rows.files.insert(id, files);
        self.changed.notify_one();
    }

    pub fn labels(&self) -> BTreeMap<String, AttemptId> {
        let rows = self.lock();
        rows.labels
            .iter()
            .map(|(id, label)| (label.clone(), *id))
            .collect()
    }

    pub fn label_of(&self, id: AttemptId) -> Option<String> {
        self.lock().labels.get(&id).cloned()
    }

    /// Waits for an attempt to fall due.
    pub fn take(&self) -> (Box<Attempt>, AttemptFiles) {
        let mut rows = self.lock();
        loop {
            let now = clock::steady();
            if let Some(attempt) = rows.core.take_due(now) {
                let files = rows
                    .files
                    .remove(&attempt.id())
                    .expect("an attempt at rest has its files");
                // Another worker must now watch for the next one.
                self.changed.notify_one();
                return (attempt, files);
            }
            let pause = rows.core.wake_at() - now;
            (rows, _) = self
                .changed
                .wait_timeout(rows, pause.into())
                .unwrap_or_else(PoisonError::into_inner);
        }
    }

    pub fn put_back(&self, attempt: Box<Attempt>, files: AttemptFiles) {
        let (id, mut rows) = (attempt.id(), self.lock());
        rows.core.put_back(attempt);
        if rows.core.holds(id) {
            rows.files.insert(id, files);
        } else {
            rows.labels.remove(&id);
        }
    }

    fn lock(&self) -> MutexGuard<'_, Rows> {
        self.rows.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
