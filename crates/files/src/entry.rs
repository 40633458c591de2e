//! Between a file on disk and its entry in a list.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use feira_core::Instant;
use feira_core::model::files::{Content, Digest, FileKind};
use feira_formats::bytes::from_text;

/// The bits of a mode that travel. Set-user-id and its kin do not.
const PERMISSIONS: u32 = 0o777;

pub fn content_of(reader: impl Read) -> io::Result<Content> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(reader)?;
    Ok(hashed(&hasher))
}

pub fn content_of_bytes(bytes: &[u8]) -> Content {
    hashed(blake3::Hasher::new().update(bytes))
}

pub(crate) fn hashed(hasher: &blake3::Hasher) -> Content {
    Content {
        digest: Digest(hasher.finalize().into()),
        size: hasher.count(),
    }
}

/// A plain file of this content, with its mode and its time.
pub fn file(content: Content, found: &Metadata) -> FileKind {
    let millis = found
        .mtime()
        .saturating_mul(1000)
        .saturating_add(found.mtime_nsec() / 1_000_000);
    FileKind::File {
        content,
        mode: found.mode() & PERMISSIONS,
        modified_at: Instant::from_millis(millis.max(0)),
    }
}

pub fn directory(found: &Metadata) -> FileKind {
    FileKind::Directory {
        mode: found.mode() & PERMISSIONS,
    }
}

/// Where an entry lies under a directory.
pub fn under(dir: &Path, path: &str) -> PathBuf {
    dir.join(from_text(path))
}

/// Gives a file that has been written its mode and its time.
pub fn finish_file(file: &File, mode: u32, modified_at: Instant) -> io::Result<()> {
    file.set_modified(
        UNIX_EPOCH + Duration::from_millis(modified_at.millis().max(0).unsigned_abs()),
    )?;
    file.set_permissions(Permissions::from_mode(mode & PERMISSIONS))
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, Permissions::from_mode(mode & PERMISSIONS))
}
