//! A portable attempt's own directory at its site.
//!
//! ```text
//! files, files-1, …   the directory of each task, by its number in the attempt
//! tmp                 the home of a stranger's task
//! root                where a stranger's task has its own mounts
//! data                the shared data, which each task's directory links to
//! contents            the inputs by digest, and inputs.json with their names
//! kept                there if some files could not be returned
//! ```

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use feira_files::entry::set_mode;
use serde::{Deserialize, Serialize};

const FIRST_TASK: &str = "files";

/// A job writes in its task's directory and in `tmp`, and cannot replace them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Workspace(pub PathBuf);

impl Workspace {
    pub fn task_dir(&self, number: u32) -> PathBuf {
        self.0.join(numbered(FIRST_TASK, number))
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    pub fn data(&self) -> PathBuf {
        self.0.join("data")
    }

    /// Has the directory stay until its job is cleaned.
    pub fn keep(&self) -> io::Result<()> {
        fs::write(self.0.join("kept"), "")
    }

    pub fn is_kept(&self) -> bool {
        self.0.join("kept").exists()
    }

    /// Removes all but the directories of tasks, and the whole if none of those is left.
    pub fn tidy(&self) {
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            let name = entry.file_name();
            if !name.to_string_lossy().starts_with(FIRST_TASK) && name != "kept" {
                remove(&entry.path());
            }
        }
        fs::remove_dir(&self.0).ok();
    }
}

/// The name of something that each task of an attempt has. The first has the plain name.
pub fn numbered(name: &str, number: u32) -> String {
    match number {
        0 => name.to_owned(),
        _ => format!("{name}-{number}"),
    }
}

/// Removes a file or a directory, whatever modes a job gave its parts.
pub fn remove(path: &Path) {
    if fs::remove_dir_all(path)
        .or_else(|_| fs::remove_file(path))
        .is_ok()
    {
        return;
    }
    let mut dirs = vec![path.to_owned()];
    while let Some(dir) = dirs.pop() {
        set_mode(&dir, 0o700).ok();
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        let inner = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        dirs.extend(inner.map(|entry| entry.path()));
    }
    fs::remove_dir_all(path).ok();
}

pub fn is_older(path: &Path, age: Duration) -> bool {
    let changed_at = path.metadata().and_then(|found| found.modified());
    changed_at.is_ok_and(|at| at.elapsed().is_ok_and(|its| its > age))
}
