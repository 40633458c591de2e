//! The connections on which the store is read beside its writer. Opening one reads the whole
//! schema, which costs more than most reads do, so a few are kept.

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rusqlite::Result;

use super::Store;

/// Each idle connection holds up to 2 MB of pages.
const MOST_IDLE: usize = 3;

pub struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Store>>,
}

impl Readers {
    pub fn of(path: PathBuf) -> Self {
        Self {
            path,
            idle: Mutex::default(),
        }
    }

    /// Gives `read` one unchanging view of what is committed.
    pub fn snapshot<T>(&self, read: impl FnOnce(&Store) -> Result<T>) -> Result<T> {
        let kept = self.idle().pop();
        let store = kept.map_or_else(|| Store::reader(&self.path), Ok)?;
        store.begin()?;
        let found = read(&store)?;
        store.commit()?;

        let mut idle = self.idle();
        if idle.len() < MOST_IDLE {
            idle.push(store);
        }
        Ok(found)
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Store>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
