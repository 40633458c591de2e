//! The tar archives in which a portable job's files travel. They hold plain files and directories only,
//! and nothing is read or written outside the directory that they belong to.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, Read, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, bail};
use cap_std::ambient_authority;
use cap_std::fs::{Dir, OpenOptions};
use tar::{EntryType, Header};
use walkdir::WalkDir;

/// An archive that is being written, in a temporary file.
pub struct Packer {
    builder: tar::Builder<BufWriter<File>>,
    bytes: u64,
    most: u64,
}

/// The files are larger than the broker takes.
#[derive(Debug, thiserror::Error)]
#[error("the files are past the limit of {most} bytes")]
pub struct TooLarge {
    most: u64,
}

/// What unpacking did, by relative path.
#[derive(Debug, Default)]
pub struct Unpacked {
    /// Written, or there already with the same content.
    pub files: Vec<PathBuf>,
    /// There already with another content, and left as they were.
    pub kept: Vec<PathBuf>,
}

impl Packer {
    pub fn new(file: File, most: u64) -> Self {
        Self {
            builder: tar::Builder::new(BufWriter::new(file)),
            bytes: 1024,
            most,
        }
    }

    pub fn add(&mut self, name: &Path, file: File) -> anyhow::Result<()> {
        let found = file.metadata()?;
        let size = if found.is_dir() { 0 } else { found.len() };
        self.bytes = self.bytes.saturating_add(size + 2048);
        if self.bytes > self.most {
            bail!(TooLarge { most: self.most });
        }
        let mut header = Header::new_gnu();
        header.set_entry_type(if found.is_dir() {
            EntryType::Directory
        } else {
            EntryType::Regular
        });
        header.set_size(size);
        header.set_mode(found.mode() & 0o777);
        header.set_mtime(found.mtime().max(0).unsigned_abs());
        // A file that shrinks meanwhile must not shift the entries after it.
        Ok(self
            .builder
            .append_data(&mut header, name, file.chain(io::repeat(0)).take(size))?)
    }

    /// The archive, positioned at its start.
    pub fn finish(self) -> anyhow::Result<File> {
        let mut file = self.builder.into_inner()?.into_inner()?;
        file.rewind()?;
        Ok(file)
    }
}

/// Packs what a user sends. A relative path keeps its place; any other goes by its last name.
pub fn pack_inputs(paths: &[PathBuf], most: u64) -> anyhow::Result<File> {
    let mut entries = std::collections::BTreeMap::new();
    let here = std::env::current_dir()?;
    let mut bytes = 0u64;
    for path in paths {
        let real = path
            .canonicalize()
            .with_context(|| format!("cannot send {}", path.display()))?;
        let top = inside(path).unwrap_or_else(|| {
            path.file_name()
                .or(real.file_name())
                .unwrap_or_default()
                .into()
        });
        for entry in WalkDir::new(&real).follow_links(true) {
            let entry = entry.with_context(|| format!("cannot send {}", path.display()))?;
            let name: PathBuf = top
                .join(entry.path().strip_prefix(&real)?)
                .components()
                .collect();
            let source = entry.path().canonicalize()?;
            if !source.starts_with(&real) && !source.starts_with(&here) {
                bail!(
                    "{0} links outside what is sent; to send its target, add `--send {0}`",
                    name.display()
                );
            }
            if !entry.file_type().is_file() && !entry.file_type().is_dir() {
                bail!(
                    "cannot send {}: it is no plain file or directory",
                    name.display()
                );
            }
            match entries.insert(name.clone(), source.clone()) {
                Some(other) if other != source => {
                    bail!(
                        "{} and {} would both arrive as {}",
                        other.display(),
                        source.display(),
                        name.display()
                    )
                }
                Some(_) => {}
                None => bytes = bytes.saturating_add(entry.metadata()?.len()),
            }
            if bytes > most {
                bail!(TooLarge { most });
            }
        }
    }
    let mut packer = Packer::new(tempfile::tempfile()?, most);
    for (name, source) in entries
        .iter()
        .filter(|(name, _)| !name.as_os_str().is_empty())
    {
        packer.add(
            name,
            File::open(source).with_context(|| format!("cannot send {}", source.display()))?,
        )?;
    }
    packer.finish()
}

/// Unpacks an archive from anybody into `into`.
pub fn unpack(archive: File, into: &Path, overwrite: bool) -> anyhow::Result<Unpacked> {
    let dir = Dir::open_ambient_dir(into, ambient_authority())?;
    let mut unpacked = Unpacked::default();
    for entry in tar::Archive::new(BufReader::new(archive)).entries()? {
        let mut entry = entry?;
        let given = entry.path()?.into_owned();
        let kind = entry.header().entry_type();
        let Some(name) = inside(&given).filter(|_| kind.is_dir() || kind.is_file()) else {
            bail!("the archive holds {given:?}, which is no plain file inside its directory");
        };
        let mut write = || {
            dir.create_dir_all(Path::new(".").join(if kind.is_dir() {
                &name
            } else {
                name.parent().unwrap_or(&name)
            }))?;
            if kind.is_dir() {
                return Ok(());
            }
            if let Ok(there) = dir.symlink_metadata(&name) {
                if !overwrite {
                    let same = there.is_file()
                        && there.len() == entry.size()
                        && alike(dir.open(&name)?, &mut entry)?;
                    if same {
                        &mut unpacked.files
                    } else {
                        &mut unpacked.kept
                    }
                    .push(name.clone());
                    return Ok(());
                }
                dir.remove_file(&name)?;
            }
            let mut file = dir
                .open_with(&name, OpenOptions::new().write(true).create_new(true))?
                .into_std();
            io::copy(&mut entry, &mut file)?;
            file.set_permissions(fs::Permissions::from_mode(
                entry.header().mode()? & 0o755 | 0o600,
            ))?;
            if let Some(time) = UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?))
            {
                file.set_modified(time)?;
            }
            unpacked.files.push(name.clone());
            io::Result::Ok(())
        };
        write().with_context(|| format!("cannot write {}", into.join(&name).display()))?;
    }
    Ok(unpacked)
}

/// A relative path without `..`, in its plain form.
fn inside(path: &Path) -> Option<PathBuf> {
    let parts = path.components().filter(|part| *part != Component::CurDir);
    parts
        .map(|part| matches!(part, Component::Normal(_)).then_some(part))
        .collect()
}

fn alike(one: impl Read, other: impl Read) -> io::Result<bool> {
    let hash = |reader: &mut dyn Read| {
        blake3::Hasher::new()
            .update_reader(reader)
            .map(|hasher| hasher.finalize())
    };
    Ok(hash(&mut { one })? == hash(&mut { other })?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive_with(name: &str, kind: EntryType) -> File {
        let mut header = Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_link_name("/").unwrap();
        header.set_size(0);
        header.set_mode(0o644);
        header.set_mtime(0);
        header.set_cksum();
        let mut builder = tar::Builder::new(tempfile::tempfile().unwrap());
        builder.append(&header, io::empty()).unwrap();
        let mut file = builder.into_inner().unwrap();
        file.rewind().unwrap();
        file
    }

    #[test]
    fn nothing_is_unpacked_outside_the_directory() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("inner");
        fs::create_dir(&inner).unwrap();
        std::os::unix::fs::symlink(outer.path(), inner.join("up")).unwrap();
        for name in ["../out", "up/out"] {
            assert!(
                unpack(archive_with(name, EntryType::Regular), &inner, true).is_err(),
                "{name}"
            );
        }
        assert!(unpack(archive_with("link", EntryType::Symlink), &inner, true).is_err());
        assert!(!outer.path().join("out").exists());
        assert_eq!(
            unpack(archive_with("in", EntryType::Regular), &inner, true)
                .unwrap()
                .files,
            [Path::new("in")]
        );
    }
}
