//! Contents on their way in. What has come of a large one stays on disk if its transfer is cut, and
//! none is taken before its digest has been checked.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use feira_api::wire::Remainder;
use feira_core::model::files::{Content, Digest};

use crate::entry::{content_of_bytes, hashed};

/// A content of at most this size is held in memory, and is not worth resuming.
pub const SMALL_BYTES: u64 = 64 << 10;
/// How long a cut transfer can be resumed.
const KEPT: Duration = Duration::from_secs(86_400);

/// A directory for the contents that one sender has begun, each under its digest.
#[derive(Clone)]
pub struct Partials {
    pub dir: PathBuf,
}

/// A content that has come whole.
pub enum Arrived {
    Small(Vec<u8>),
    Large(Draft),
}

/// A whole file that is safe on disk, and is to be given its place. It is locked until then.
pub struct Draft {
    pub path: PathBuf,
    pub file: File,
}

/// Why a content has not come.
#[derive(Debug, thiserror::Error)]
pub enum ReceiveError {
    #[error("the transfer broke off: {0}")]
    Cut(io::Error),
    #[error("the transfer goes on from a point that is no longer there")]
    NothingToResume,
    #[error("the bytes that came are not those of the file {0:.16}; has it changed meanwhile?")]
    Mismatch(Digest),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

impl Partials {
    /// What is still to come of a content.
    pub fn remainder(&self, content: Content) -> Remainder {
        let size_there = || {
            self.path(content.digest)
                .metadata()
                .map_or(0, |found| found.len())
        };
        let offset = if content.size > SMALL_BYTES {
            size_there().min(content.size)
        } else {
            0
        };
        Remainder { content, offset }
    }

    /// The size of all that has been begun.
    pub fn bytes(&self) -> u64 {
        self.files().map(|(_, found)| found.len()).sum()
    }

    /// Takes the rest of a content from `bytes`.
    pub fn receive(
        &self,
        remainder: Remainder,
        mut bytes: impl Read,
    ) -> Result<Arrived, ReceiveError> {
        let Remainder { content, offset } = remainder;
        if content.size <= SMALL_BYTES {
            let mut small = Vec::new();
            copy_exactly(&mut bytes, remainder.length(), |chunk| {
                small.write_all(chunk)
            })?;
            let is_right = content_of_bytes(&small) == content;
            return is_right
                .then_some(Arrived::Small(small))
                .ok_or(ReceiveError::Mismatch(content.digest));
        }

        let Draft { path, mut file } = self.lock(content.digest)?;
        if file.metadata()?.len() < offset {
            return Err(ReceiveError::NothingToResume);
        }
        file.set_len(offset)?;
        let mut hasher = blake3::Hasher::new();
        hasher.update_reader(&file)?;
        copy_exactly(&mut bytes, remainder.length(), |chunk| {
            hasher.update(chunk);
            file.write_all(chunk)
        })?;

        if hashed(&hasher) != content {
            fs::remove_file(&path)?;
            // What was there before may be at fault, as after a crash.
            return Err(match offset {
                0 => ReceiveError::Mismatch(content.digest),
                _ => ReceiveError::NothingToResume,
            });
        }
        file.sync_all()?;
        Ok(Arrived::Large(Draft { path, file }))
    }

    /// Takes so many bytes, whose digest is not known beforehand.
    pub fn receive_unnamed(
        &self,
        size: u64,
        mut bytes: impl Read,
    ) -> Result<(Content, Arrived), ReceiveError> {
        if size <= SMALL_BYTES {
            let mut small = Vec::new();
            copy_exactly(&mut bytes, size, |chunk| small.write_all(chunk))?;
            return Ok((content_of_bytes(&small), Arrived::Small(small)));
        }

        fs::create_dir_all(&self.dir)?;
        let (mut fresh, mut hasher) = (
            tempfile::NamedTempFile::new_in(&self.dir)?,
            blake3::Hasher::new(),
        );
        copy_exactly(&mut bytes, size, |chunk| {
            hasher.update(chunk);
            fresh.write_all(chunk)
        })?;
        fresh.as_file().sync_all()?;
        let (file, path) = fresh.keep().map_err(io::Error::from)?;
        Ok((hashed(&hasher), Arrived::Large(Draft { path, file })))
    }

    /// Removes what nobody has added to for a day, and the directory if that leaves it empty.
    pub fn expire(&self) {
        let is_old = |found: &fs::Metadata| {
            found
                .modified()
                .is_ok_and(|at| at.elapsed().is_ok_and(|age| age > KEPT))
        };
        for (path, _) in self.files().filter(|(_, found)| is_old(found)) {
            fs::remove_file(path).ok();
        }
        if self.dir.metadata().is_ok_and(|found| is_old(&found)) {
            fs::remove_dir(&self.dir).ok();
        }
    }

    fn files(&self) -> impl Iterator<Item = (PathBuf, fs::Metadata)> {
        let entries = fs::read_dir(&self.dir).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?)))
    }

    fn path(&self, digest: Digest) -> PathBuf {
        self.dir.join(digest.to_string())
    }

    /// Waits for any other transfer of the same content, which may take the file away when it ends.
    fn lock(&self, digest: Digest) -> io::Result<Draft> {
        let path = self.path(digest);
        loop {
            fs::create_dir_all(&self.dir)?;
            let file = File::options()
                .read(true)
                .write(true)
                .create(true)
                .truncate(false)
                .open(&path)?;
            // Some clusters' filesystems have no locks. The digest still guards the content there.
            file.lock().ok();
            if is_at(&file, &path)? {
                return Ok(Draft { path, file });
            }
        }
    }
}

fn is_at(file: &File, path: &Path) -> io::Result<bool> {
    let inode = file.metadata()?.ino();
    Ok(path.metadata().is_ok_and(|found| found.ino() == inode))
}

/// Copies so many bytes, and tells the sender's faults from the disk's.
fn copy_exactly(
    from: &mut impl Read,
    mut left: u64,
    mut write: impl FnMut(&[u8]) -> io::Result<()>,
) -> Result<(), ReceiveError> {
    let mut buffer = vec![0; left.min(1 << 17) as usize];
    while left > 0 {
        let chunk = &mut buffer[..left.min(1 << 17) as usize];
        from.read_exact(chunk).map_err(ReceiveError::Cut)?;
        write(chunk)?;
        left -= chunk.len() as u64;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn large() -> (Vec<u8>, Content) {
        let bytes = Vec::from_iter((0..500_000u32).map(|number| (number % 251) as u8));
        let content = content_of_bytes(&bytes);
        (bytes, content)
    }

    #[test]
    fn cut_transfer_goes_on_from_what_has_come() {
        let (dir, (bytes, content)) = (tempfile::tempdir().unwrap(), large());
        let partials = Partials {
            dir: dir.path().join("ana"),
        };
        let cut = partials.receive(partials.remainder(content), &bytes[..300_000]);
        assert!(matches!(cut, Err(ReceiveError::Cut(_))));

        let rest = partials.remainder(content);
        assert!((200_000..=300_000).contains(&rest.offset));
        let Ok(Arrived::Large(draft)) = partials.receive(rest, &bytes[rest.offset as usize..])
        else {
            panic!("the rest has not come");
        };
        assert!(fs::read(draft.path).unwrap() == bytes);
    }

    #[test]
    fn other_bytes_are_never_taken_for_a_content() {
        let (dir, (mut bytes, content)) = (tempfile::tempdir().unwrap(), large());
        let partials = Partials {
            dir: dir.path().into(),
        };
        let without_bytes = partials.receive(
            Remainder {
                content,
                offset: content.size,
            },
            io::empty(),
        );
        assert!(matches!(without_bytes, Err(ReceiveError::NothingToResume)));

        bytes[7] ^= 1;
        let changed = partials.receive(partials.remainder(content), &bytes[..]);
        assert!(matches!(changed, Err(ReceiveError::Mismatch(_))));
        assert_eq!(partials.bytes(), 0);
    }
}
