//! The attempts that have not ended, and which of them may still move to another site.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Index;

use crate::model::invariant::{Broken, ensure};
use crate::work::attempt::Attempt;
use crate::{AttemptId, Instant};

/// The open attempts of one grid. It notes each that changes, so that it is stored.
#[derive(Debug, Default)]
pub(super) struct OpenAttempts {
    by_id: BTreeMap<AttemptId, Attempt>,
    /// The attempts that have not started, and that the watch may move.
    movable: BTreeSet<AttemptId>,
    /// The highest id that was ever given out.
    last_id: AttemptId,
    /// The attempts that have changed since they were last stored.
    changed: BTreeSet<AttemptId>,
}

impl OpenAttempts {
    /// An empty table, whose ids go on from `last_id`.
    pub fn after(last_id: AttemptId) -> Self {
        Self {
            last_id,
            ..Self::default()
        }
    }

    pub fn get(&self, id: &AttemptId) -> Option<&Attempt> {
        self.by_id.get(id)
    }

    pub fn contains(&self, id: &AttemptId) -> bool {
        self.by_id.contains_key(id)
    }

    /// The attempts, in the order of their ids.
    pub fn iter(&self) -> impl Iterator<Item = &Attempt> {
        self.by_id.values()
    }

    pub fn movable(&self) -> &BTreeSet<AttemptId> {
        &self.movable
    }

    pub fn last_id(&self) -> AttemptId {
        self.last_id
    }

    pub fn skip_ids(&mut self, count: u64) {
        self.last_id.0 += count;
    }

    /// The id of an attempt that is about to be added, and then stored.
    pub fn new_id(&mut self) -> AttemptId {
        self.last_id.0 += 1;
        self.changed.insert(self.last_id);
        self.last_id
    }

    pub fn add(&mut self, attempt: Attempt, is_movable: bool) {
        if is_movable {
            self.movable.insert(attempt.id);
        }
        self.by_id.insert(attempt.id, attempt);
    }

    /// An attempt to change and to store.
    pub fn edit(&mut self, id: AttemptId) -> &mut Attempt {
        self.changed.insert(id);
        self.edit_unstored(id)
    }

    /// As [`Self::edit`], for a change that a restart may lose.
    pub fn edit_unstored(&mut self, id: AttemptId) -> &mut Attempt {
        self.by_id
            .get_mut(&id)
            .expect("only open attempts are changed")
    }

    /// An attempt that has started stays where it is, even if it was being recalled. Returns the
    /// start if it is news.
    pub fn start(&mut self, id: AttemptId, reported: Instant, now: Instant) -> Option<Instant> {
        self.movable.remove(&id);
        self.edit(id).start(reported, now)
    }

    pub fn recall(&mut self, id: AttemptId) {
        self.edit(id).recall();
        if self[&id].is_recalled() {
            self.movable.insert(id);
        }
    }

    pub fn remove(&mut self, id: AttemptId) -> Attempt {
        self.movable.remove(&id);
        self.changed.remove(&id);
        self.by_id.remove(&id).expect("only open attempts end")
    }

    pub fn take_changed(&mut self) -> BTreeSet<AttemptId> {
        std::mem::take(&mut self.changed)
    }

    pub fn check_invariants(&self) -> Result<(), Broken> {
        let waits = |id| {
            self.get(id)
                .is_some_and(|attempt| attempt.started_at().is_none())
        };
        ensure(
            self.movable.iter().all(waits),
            "only an attempt that has not started may move",
        )?;
        ensure(
            self.iter()
                .all(|attempt| !attempt.is_recalled() || self.movable.contains(&attempt.id)),
            "only an attempt that may move is recalled",
        )?;
        ensure(
            self.changed.iter().all(|id| self.contains(id)),
            "only open attempts count as changed",
        )?;
        ensure(
            self.iter().all(|attempt| attempt.id <= self.last_id),
            "no attempt's id will be given out again",
        )
    }
}

impl Index<&AttemptId> for OpenAttempts {
    type Output = Attempt;

    fn index(&self, id: &AttemptId) -> &Attempt {
        &self.by_id[id]
    }
}
