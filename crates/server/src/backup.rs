//! All that a broker keeps, as one tar archive.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use feira_api::host::{holder, host_name, make_private_dir};
use tempfile::TempDir;

use crate::store::Store;
use crate::{ADMIN_TOKEN_FILE, DATABASE_FILE, certificate};

const END: &str = "end";

/// The broker may be running. The store is copied first, so every file that it names is there
/// already.
pub fn write(dir: &Path, to: impl Write) -> anyhow::Result<()> {
    let database = dir.join(DATABASE_FILE);
    ensure!(
        database.exists(),
        "no broker has run from {}; back it up on its own machine",
        dir.display()
    );
    // SQLite's readers and its writer must share one host's memory.
    if let Some(broker) = holder(dir).filter(|broker| broker.host != host_name()) {
        bail!(
            "the broker runs on `{}`, and its store may be read only there; back it up on that machine",
            broker.host
        );
    }
    crate::store::check(dir)?;
    let scratch = TempDir::new_in(dir)?;
    let copy = scratch.path().join(DATABASE_FILE);
    Store::copy(&database, &copy).context("cannot copy the store")?;
    let mut archive = tar::Builder::new(to);
    archive.append_path_with_name(&copy, DATABASE_FILE)?;
    let files = fs::read_dir(dir.join("files"))?
        .flatten()
        .map(|entry| Path::new("files").join(entry.file_name()));
    for name in files.chain([ADMIN_TOKEN_FILE, certificate::GENERATED_FILE].map(Into::into)) {
        match File::open(dir.join(&name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Ok(file) if file.metadata()?.is_dir() => {}
            file => archive.append_file(&name, &mut file?)?,
        }
    }
    // An archive that is cut between two files would otherwise look whole.
    archive.append_file(END, &mut tempfile::tempfile_in(scratch.path())?)?;
    Ok(archive.into_inner()?.flush()?)
}

/// Whether a file begins as a backup does.
pub fn is_a_backup(file: impl Read) -> bool {
    let mut archive = tar::Archive::new(file);
    let first = archive
        .entries()
        .ok()
        .and_then(|mut entries| entries.next()?.ok());
    first.is_some_and(|entry| *entry.path_bytes() == *DATABASE_FILE.as_bytes())
}

/// Into a directory that is not there yet, or is empty.
pub fn restore(from: impl Read, dir: &Path) -> anyhow::Result<()> {
    let is_empty = fs::read_dir(dir).map_or(true, |mut entries| entries.next().is_none());
    ensure!(
        is_empty && holder(dir).is_none(),
        "{} holds a broker's state; stop it and move that away first",
        dir.display()
    );
    let parent = dir.parent().unwrap_or(dir);
    make_private_dir(parent)?;
    let draft = TempDir::new_in(parent)?;
    fs::set_permissions(
        draft.path(),
        std::os::unix::fs::PermissionsExt::from_mode(0o700),
    )?;
    let unpacked = tar::Archive::new(from)
        .unpack(draft.path())
        .and_then(|()| fs::remove_file(draft.path().join(END)));
    unpacked.context("this is no whole backup of Feira's")?;
    let database = draft.path().join(DATABASE_FILE);
    let made_at = jiff::Timestamp::try_from(database.metadata()?.modified()?)?;
    let store = Store::open(&database)?;
    store.note_restore(made_at.into())?;
    let audit = store.audit()?;
    drop(store);
    ensure!(
        audit.ok,
        "the backup's credits do not add up: {}",
        audit.differences.join("; ")
    );
    rustix::fs::sync();
    Ok(fs::rename(draft.path(), dir)?)
}
