//! `feira backup` and `feira restore`.

use std::fs::File;
use std::io::{BufReader, BufWriter};
use std::path::Path;

use anyhow::Context;
use feira_server::backup;

use crate::failure::{Exit, usage};
use crate::home::Home;
use crate::output;

/// The file holds the administrator's token, so only its owner can read it.
pub fn back_up(home: &Home, path: &Path) -> anyhow::Result<Exit> {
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

pub fn restore(home: &Home, path: &Path) -> anyhow::Result<Exit> {
    let file = File::open(path)
        .map_err(|error| usage(format!("cannot read {}: {error}", path.display())))?;
    backup::restore(BufReader::new(file), &home.broker_dir())?;
    output::remark(
        "restored; start the broker at its old address, with `feira up --listen` or `feira serve --listen`",
    );
    Ok(Exit::DONE)
}
