//! This machine, for Feira's own programs: its name, and the files in which they keep their state.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const LOCK_FILE: &str = "lock";

/// The process that has claimed a directory.
#[derive(Debug, Serialize, Deserialize)]
pub struct Holder {
    pub pid: u32,
    pub host: String,
}

/// Makes a private directory, and keeps it for one `role` for as long as the file is open.
pub fn claim(dir: &Path, role: &str) -> anyhow::Result<File> {
    make_private_dir(dir)?;
    let opened = File::options().write(true).create(true).truncate(false).open(dir.join(LOCK_FILE));
    let mut lock = opened.with_context(|| format!("cannot write in {}", dir.display()))?;
    // A look by `holder` takes the lock for a moment. A filesystem that has no locks stops nobody.
    let mut pauses = std::iter::repeat_n(Duration::from_millis(20), 10);
    while let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        let Some(pause) = pauses.next() else {
            let which = holder(dir).map(|it| format!(", as process {} on `{}`", it.pid, it.host));
            bail!("another {role} is running in {}{}", dir.display(), which.unwrap_or_default())
        };
        std::thread::sleep(pause);
    }
    lock.set_len(0)?;
    let written =
        lock.write_all(&serde_json::to_vec(&Holder { pid: std::process::id(), host: host_name() })?);
    written.with_context(|| format!("cannot write in {}", dir.display()))?;
    Ok(lock)
}

/// None if no living process has the directory.
pub fn holder(dir: &Path) -> Option<Holder> {
    let lock = File::open(dir.join(LOCK_FILE)).ok()?;
    let held = matches!(lock.try_lock_shared(), Err(fs::TryLockError::WouldBlock));
    held.then(|| serde_json::from_reader(&lock).ok())?
}

pub fn make_private_dir(dir: &Path) -> anyhow::Result<()> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir);
    made.with_context(|| format!("cannot make {}", dir.display()))
}

/// This machine's name, which is the default name of its filesystem.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// Only Linux tells filesystems apart by this number.
pub fn is_on_nfs(dir: &Path) -> bool {
    const NFS_MAGIC: u64 = 0x6969;
    cfg!(target_os = "linux") && rustix::fs::statfs(dir).is_ok_and(|found| found.f_type as u64 == NFS_MAGIC)
}

/// Replaces a file whole and durably, readable by its owner alone.
pub fn write_private(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(io::Error::from)
    };
    write().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

/// None if the file is not there.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let read = || match fs::read(path) {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        bytes => anyhow::Ok(Some(serde_json::from_slice(&bytes?)?)),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
