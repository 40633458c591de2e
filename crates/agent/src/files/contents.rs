//! A directory of read-only files, each under its digest.
//!
//! The cache, an attempt and its shared data all link the same file, so it is stored once. A job
//! that runs as the agent's user can write to it all the same. So each is sealed with one fixed
//! time, which any write replaces, and is never used again once that has happened.

use std::fs::{self, File, FileTimes, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use feira_core::model::files::{Content, Digest};
use feira_files::partial::Arrived;

/// The start of the year 2000. Archivers and compilers balk at much earlier times.
const SEALED_AT: Duration = Duration::from_secs(946_684_800);
const WRITABLE: u32 = 0o222;

pub struct Contents {
    pub dir: PathBuf,
}

impl Contents {
    pub fn path(&self, digest: Digest) -> PathBuf {
        self.dir.join(digest.to_string())
    }

    pub fn has(&self, content: Content) -> bool {
        is_intact(&self.path(content.digest), content)
    }

    pub fn put(&self, content: Content, arrived: Arrived) -> io::Result<()> {
        let path = self.path(content.digest);
        match arrived {
            Arrived::Small(bytes) => {
                let mut fresh = tempfile::NamedTempFile::new_in(&self.dir)?;
                fresh.write_all(&bytes)?;
                seal(fresh.as_file())?;
                Ok(fresh.persist(path).map(drop)?)
            }
            Arrived::Large(draft) => seal(&draft.file).and_then(|()| fs::rename(draft.path, path)),
        }
    }

    /// Gives a content a further name, which shares its bytes if the filesystem can.
    pub fn link(&self, content: Content, to: &Path) -> io::Result<()> {
        let from = self.path(content.digest);
        fs::remove_file(to).ok();
        if fs::hard_link(&from, to).is_ok() {
            return Ok(());
        }
        reflink_copy::reflink_or_copy(from, to)?;
        seal(&File::open(to)?)
    }
}

/// Marks a file or a directory as one that nobody has written to.
pub fn seal(file: &File) -> io::Result<()> {
    let mode = if file.metadata()?.is_dir() {
        0o555
    } else {
        0o444
    };
    file.set_times(
        FileTimes::new()
            .set_modified(UNIX_EPOCH + SEALED_AT)
            .set_accessed(SystemTime::now()),
    )?;
    file.set_permissions(fs::Permissions::from_mode(mode))
}

pub fn is_sealed(found: &Metadata) -> bool {
    found
        .modified()
        .is_ok_and(|at| at == UNIX_EPOCH + SEALED_AT)
        && found.permissions().mode() & WRITABLE == 0
}

pub fn is_intact(path: &Path, content: Content) -> bool {
    let found = path.symlink_metadata();
    found.is_ok_and(|found| found.is_file() && found.len() == content.size && is_sealed(&found))
}
