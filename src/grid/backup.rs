//! `feira backup` and `feira restore`.

use std::fs::{File, Metadata};
use std::io::{BufReader, BufWriter};
use std::path::Path;

use anyhow::Context;
use feira_server::backup;

use crate::failure::{Exit, usage};
use crate::home::Home;
use crate::output;

/// The file holds the administrator's token, so only its owner can read it.
pub fn back_up(home: &Home, path: &Path) -> anyhow::Result<Exit> {
    check_target(home, path)?;
    let cannot_write = || format!("cannot write {}", path.display());
    let draft = tempfile::NamedTempFile::new_in(Path::new(".").join(path.parent().unwrap_or(path)))
        .with_context(cannot_write)?;
    backup::write(&home.broker_dir(), BufWriter::new(draft.as_file()))?;
    draft.as_file().sync_all().with_context(cannot_write)?;
    draft.persist(path).with_context(cannot_write)?;
    output::remark(format!(
        "the broker's state is in {0}; `feira restore {0}` brings it back",
        path.display()
    ));
    Ok(Exit::DONE)
}

/// A backup takes the place of an earlier one, and of nothing else.
fn check_target(home: &Home, path: &Path) -> anyhow::Result<()> {
    let dir = Path::new(".")
        .join(path.parent().unwrap_or(path))
        .canonicalize();
    if dir.is_ok_and(|dir| {
        home.broker_dir()
            .canonicalize()
            .is_ok_and(|own| dir.starts_with(own))
    }) {
        return Err(usage(format!(
            "{} is in the broker's own directory; name a file elsewhere",
            path.display()
        )));
    }

    let is_replaceable = |found: Metadata| {
        found.is_file() && (found.len() == 0 || File::open(path).is_ok_and(backup::is_a_backup))
    };
    if !path.symlink_metadata().map_or(true, is_replaceable) {
        return Err(usage(format!(
            "{} is there, and is no backup of Feira's; name another file, or remove it",
            path.display()
        )));
    }
    Ok(())
}

pub fn restore(home: &Home, path: &Path) -> anyhow::Result<Exit> {
    let file = File::open(path)
        .map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
    backup::restore(BufReader::new(file), &home.broker_dir())?;
    output::remark(
        "restored; start the broker at its old address, with `feira up --listen` or `feira serve --listen`",
    );
    output::remark(
        "tokens and consents are as they were in the backup, so revoke again what was revoked since",
    );
    Ok(Exit::DONE)
}
