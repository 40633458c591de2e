//! Tar archives, for browsers and for programs that send and fetch whole directories.

use std::cell::Cell;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use feira_core::Instant;
use feira_core::model::files::{Content, FileEntry, FileKind};
use feira_formats::bytes::{from_text, to_text};
use tar::{EntryType, Header};

const BLOCK: u64 = 512;
/// The two empty blocks that end an archive.
pub const END_BYTES: u64 = 2 * BLOCK;
/// A longer name or target takes an entry of its own.
const SHORT_NAME: usize = 99;

/// The most that may lie between two files' bytes. The reader holds long names in memory.
const HEAD_BYTES: u64 = 64 << 10;

/// Why an archive cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("this is no tar archive of files, directories and links: {0}")]
pub struct NoArchive(#[from] io::Error);

/// An archive that is being written.
pub struct Writer<W: Write>(tar::Builder<W>);

/// A reader that fails once it has given as many bytes as it was last allowed.
struct Rationed<'a, R>(R, &'a Cell<u64>);

/// Reads the entries of an archive. `keep` takes the bytes of each file, given their number.
pub fn read<E: From<NoArchive>>(
    archive: impl Read,
    mut keep: impl FnMut(u64, &mut dyn Read) -> Result<Content, E>,
    mut add: impl FnMut(FileEntry) -> Result<(), E>,
) -> Result<(), E> {
    let ration = Cell::new(HEAD_BYTES);
    for entry in tar::Archive::new(Rationed(archive, &ration))
        .entries()
        .map_err(NoArchive)?
    {
        let mut entry = entry.map_err(NoArchive)?;
        let path = to_text(without_dots(&entry.path().map_err(NoArchive)?));
        let (header, size) = (entry.header().clone(), entry.size());
        let mode = header.mode().map_err(NoArchive)? & 0o777;

        ration.set(HEAD_BYTES.saturating_add(if header.entry_type().is_file() {
            size
        } else {
            0
        }));
        let kind = match header.entry_type() {
            EntryType::XGlobalHeader => continue,
            EntryType::Directory if path.is_empty() => continue,
            EntryType::Directory => FileKind::Directory { mode },
            EntryType::Regular => FileKind::File {
                content: keep(size, &mut entry)?,
                mode,
                modified_at: Instant::from_secs(
                    header.mtime().unwrap_or(0).min(u32::MAX.into()) as i64
                ),
            },
            EntryType::Symlink => FileKind::Link {
                target: to_text(&*entry.link_name().map_err(NoArchive)?.unwrap_or_default()),
            },
            _ => return Err(NoArchive(io::Error::other(format!("`{path:.200}` is none"))).into()),
        };
        add(FileEntry { path, kind })?;
    }
    Ok(())
}

/// The most that an entry takes in an archive, under a directory whose name has so many bytes.
pub fn room_for(entry: &FileEntry, prefix_bytes: usize) -> u64 {
    let blocks = |bytes: u64| {
        bytes
            .div_ceil(BLOCK)
            .saturating_add(1)
            .saturating_mul(BLOCK)
    };
    let of_a_name = |bytes: usize| {
        if bytes > SHORT_NAME {
            blocks(bytes as u64 + 1)
        } else {
            0
        }
    };
    let own = match &entry.kind {
        FileKind::File { content, .. } => blocks(content.size),
        FileKind::Directory { .. } => BLOCK,
        FileKind::Link { target } => BLOCK + of_a_name(target.len()),
    };
    own.saturating_add(of_a_name(prefix_bytes + entry.path.len()))
}

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        let left = self.1.get().checked_sub(count as u64);
        self.1
            .set(left.ok_or_else(|| io::Error::other("the head of an entry is too long"))?);
        Ok(count)
    }
}

impl<W: Write> Writer<W> {
    pub fn new(to: W) -> Self {
        Self(tar::Builder::new(to))
    }

    /// Adds an entry. `open` gives the bytes of a file.
    pub fn add<R: Read>(
        &mut self,
        FileEntry { path, kind }: &FileEntry,
        open: impl FnOnce(Content) -> io::Result<R>,
    ) -> io::Result<()> {
        let path = from_text(path);
        match *kind {
            FileKind::File {
                content,
                mode,
                modified_at,
            } => {
                let mut header = header(EntryType::Regular, mode);
                header.set_size(content.size);
                header.set_mtime((modified_at.millis() / 1000).max(0).unsigned_abs());
                self.0
                    .append_data(&mut header, path, open(content)?.take(content.size))
            }
            FileKind::Directory { mode } => {
                self.0
                    .append_data(&mut header(EntryType::Directory, mode), path, io::empty())
            }
            FileKind::Link { ref target } => self.0.append_link(
                &mut header(EntryType::Symlink, 0o777),
                path,
                from_text(target),
            ),
        }
    }

    pub fn finish(self) -> io::Result<W> {
        self.0.into_inner()
    }
}

fn header(kind: EntryType, mode: u32) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o777);
    header.set_size(0);
    header.set_mtime(0);
    header
}

fn without_dots(path: &Path) -> PathBuf {
    path.components()
        .filter(|part| *part != Component::CurDir)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::entry::{content_of, content_of_bytes};

    #[test]
    fn entries_come_back_as_they_were_written_and_within_their_room() {
        let (long, bytes) = ("n".repeat(150), b"42\n");
        let content = content_of_bytes(bytes);
        let entries = [
            ("empty", FileKind::Directory { mode: 0o750 }),
            (
                &long,
                FileKind::File {
                    content,
                    mode: 0o444,
                    modified_at: Instant::from_secs(7),
                },
            ),
            (
                "link",
                FileKind::Link {
                    target: long.clone(),
                },
            ),
        ]
        .map(|(path, kind)| FileEntry {
            path: path.into(),
            kind,
        });

        let mut writer = Writer::new(Vec::new());
        for entry in &entries {
            writer.add(entry, |_| Ok(&bytes[..])).unwrap();
        }
        let archive = writer.finish().unwrap();
        let room: u64 = entries.iter().map(|entry| room_for(entry, 0)).sum();
        assert_eq!(archive.len() as u64, room + END_BYTES);

        let mut found = Vec::new();
        let add = |entry| {
            found.push(entry);
            Ok::<_, NoArchive>(())
        };
        read(&archive[..], |_, bytes| Ok(content_of(bytes)?), add).unwrap();
        assert_eq!(found, entries);
    }

    #[test]
    fn endless_name_is_refused_unread() {
        let mut head = header(EntryType::GNULongName, 0);
        head.set_size(1 << 40);
        head.set_cksum();

        let endless = head.as_bytes().chain(io::repeat(b'n'));
        let refusal = read(
            endless,
            |_, bytes| Ok(content_of(bytes)?),
            |_| Ok::<_, NoArchive>(()),
        );
        assert!(refusal.unwrap_err().to_string().contains("too long"));
    }
}
