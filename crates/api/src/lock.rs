//! Keeping a directory for one process, also among login nodes that share a home.
//!
//! A file lock does that on one host. On a shared filesystem a lock may fail, or hold only on the
//! host that took it, as on Lustre with `localflock`. There the holder also touches the lock file
//! at a steady beat.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, bail};
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

use crate::host::{host_name, make_private_dir, read_json, shared_filesystem};

const LOCK_FILE: &str = "lock";
const BEAT: Duration = Duration::from_secs(5);
/// After this long with no beat, a holder is taken to have died.
const SILENCE: Duration = Duration::from_secs(30);

/// The process that has claimed a directory.
#[derive(Debug, Serialize, Deserialize)]
pub struct Holder {
    pub pid: u32,
    pub host: String,
    /// Whether it touches the lock file while it lives.
    #[serde(default)]
    beats: bool,
}

/// Another process holds the directory.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Taken(String);

/// Makes a private directory, and keeps it for one `role` until this process ends. The file must
/// stay open.
pub fn claim(dir: &Path, role: &str) -> anyhow::Result<File> {
    make_private_dir(dir)?;
    let cannot_write = || format!("cannot write in {}", dir.display());
    let path = dir.join(LOCK_FILE);
    let mut lock = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(&path)
        .with_context(cannot_write)?;
    let locked = lock_patiently(&lock);
    if matches!(locked, Err(TryLockError::WouldBlock)) || is_held_by_a_beat(&path, locked.is_ok()) {
        let which = read_json::<Holder>(&path)
            .ok()
            .flatten()
            .map(|it| format!(", as process {} on `{}`", it.pid, it.host));
        bail!(Taken(format!(
            "another {role} is running in {}{}",
            dir.display(),
            which.unwrap_or_default()
        )))
    }

    let beats = locked.is_err() || shared_filesystem(dir).is_some();
    lock.set_len(0)?;
    let own = serde_json::to_vec(&Holder {
        pid: std::process::id(),
        host: host_name(),
        beats,
    })?;
    lock.write_all(&own).with_context(cannot_write)?;
    if beats {
        lock.sync_all().with_context(cannot_write)?;
        let beating = lock.try_clone()?;
        std::thread::spawn(move || {
            loop {
                std::thread::sleep(BEAT);
                beating.set_modified(SystemTime::now()).ok();
            }
        });
    }
    Ok(lock)
}

/// The process that has the directory, or None if no living one does.
pub fn holder(dir: &Path) -> Option<Holder> {
    let path = dir.join(LOCK_FILE);
    match File::open(&path).ok()?.try_lock_shared() {
        Err(TryLockError::WouldBlock) => read_json(&path).ok()?,
        locked => beating(&path, locked.is_ok()).map(|(holder, _)| holder),
    }
}

/// Lets another host have a directory at once, whose holder on this one is known to have ended.
pub fn release(dir: &Path) {
    if let Ok(lock) = File::options().write(true).open(dir.join(LOCK_FILE))
        && !matches!(lock.try_lock(), Err(TryLockError::WouldBlock))
    {
        lock.set_len(0).ok();
    }
}

/// A look by [`holder`] takes the lock for a moment.
fn lock_patiently(lock: &File) -> Result<(), TryLockError> {
    for _ in 0..10 {
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(20)),
            locked => return locked,
        }
    }
    lock.try_lock()
}

/// Waits for the last holder's next beat, or for its silence to have lasted long enough.
fn is_held_by_a_beat(path: &Path, locks_work: bool) -> bool {
    let (began, Some((_, first))) = (std::time::Instant::now(), beating(path, locks_work)) else {
        return false;
    };
    while let Some((_, latest)) = beating(path, locks_work).filter(|_| began.elapsed() < SILENCE) {
        if latest != first {
            return true;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    false
}

/// A holder that no lock shows, with its last beat. On its own host, more is known of it than the
/// beat.
fn beating(path: &Path, locks_work: bool) -> Option<(Holder, SystemTime)> {
    let holder = read_json::<Holder>(path)
        .ok()?
        .filter(|holder| holder.beats)?;
    // Opening the file makes NFS fetch its times anew.
    let beat = File::open(path)
        .and_then(|file| file.metadata()?.modified())
        .ok()?;
    let lives =
        || Pid::from_raw(holder.pid as i32).is_some_and(|pid| test_kill_process(pid).is_ok());
    let may_live = holder.host != host_name() || !locks_work && lives();
    (may_live && beat.elapsed().unwrap_or_default() < SILENCE).then_some((holder, beat))
}
