//! This machine, for Feira's own programs: its name, and the files in which they keep their state.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::Context;
use serde::de::DeserializeOwned;

pub use crate::lock::{Holder, Taken, claim, holder, release};

/// The filesystems that several hosts mount at once, by the number that Linux has for each.
const SHARED_FILESYSTEMS: [(u32, &str); 12] = [
    (0x6969, "NFS"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0x00c3_6400, "CephFS"),
    (0xaad7_aaea, "PanFS"),
    (0x1803_1977, "WekaFS"),
    (0x5346_414f, "AFS"),
    (0xff53_4d42, "CIFS"),
    (0xfe53_4d42, "SMB"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
];

pub fn make_private_dir(dir: &Path) -> anyhow::Result<()> {
    let made = fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir);
    made.with_context(|| format!("cannot make {}", dir.display()))
}

/// This machine's name, which is the default name of its filesystem.
pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

/// The kind of filesystem that a directory is on, if other hosts may mount it too. Only Linux
/// tells.
pub fn shared_filesystem(dir: &Path) -> Option<&'static str> {
    let found = rustix::fs::statfs(dir)
        .ok()
        .filter(|_| cfg!(target_os = "linux"))?;
    SHARED_FILESYSTEMS
        .into_iter()
        .find(|(number, _)| *number == found.f_type as u32)
        .map(|(_, name)| name)
}

/// Replaces a file whole and durably, readable by its owner alone.
pub fn write_private(path: &Path, bytes: &[u8]) -> anyhow::Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        file.persist(path).map_err(io::Error::from)
    };
    write()
        .map(drop)
        .with_context(|| format!("cannot write {}", path.display()))
}

/// Reads a file of JSON, or gives None if the file is not there.
pub fn read_json<T: DeserializeOwned>(path: &Path) -> anyhow::Result<Option<T>> {
    let read = || match fs::read(path) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        bytes => anyhow::Ok(Some(serde_json::from_slice(&bytes?)?)),
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
