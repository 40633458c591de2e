//! Telling a damaged store from a new one, and saying what is wrong with it.

use std::path::Path;

use anyhow::anyhow;
use rusqlite::{Error, ErrorCode};

use super::Store;
use crate::{ADMIN_TOKEN_FILE, DATABASE_FILE};

/// A check reads every page, so a larger store's are checked only as they are used.
const LARGEST_CHECKED: u64 = 64 << 20;
/// SQLite takes a file with less than one page for a new one, and deletes its write-ahead log.
const SMALLEST_PAGE: u64 = 512;

/// Fails if a broker has run from `dir` and its store is not whole. It changes nothing.
pub fn check(dir: &Path) -> anyhow::Result<()> {
    // That file is first written once the store has been made.
    if !dir.join(ADMIN_TOKEN_FILE).exists() {
        return Ok(());
    }
    let path = dir.join(DATABASE_FILE);
    let look = || {
        let store = Store::reader(&path)?;
        if store.one("PRAGMA user_version", [], |row| row.get(0))? == Some(0) {
            return Ok(Some("it holds nothing".to_owned()));
        }
        let is_small = path
            .metadata()
            .is_ok_and(|found| found.len() <= LARGEST_CHECKED);
        let verdict = is_small.then(|| store.one("PRAGMA quick_check(1)", [], |row| row.get(0)));
        Ok::<_, Error>(
            verdict
                .transpose()?
                .flatten()
                .filter(|verdict: &String| verdict != "ok"),
        )
    };
    let cause = match path.metadata() {
        Err(error) => Some(error.to_string()),
        Ok(found) if found.len() < SMALLEST_PAGE => Some("it is empty".to_owned()),
        Ok(_) => look().map_err(|error| explain(error.into(), dir))?,
    };
    cause.map_or(Ok(()), |cause| {
        Err(damaged(cause.lines().last().unwrap_or_default(), dir))
    })
}

/// Adds the way out to an error that comes from damage.
pub fn explain(error: anyhow::Error, dir: &Path) -> anyhow::Error {
    let damage = error
        .chain()
        .filter_map(|cause| cause.downcast_ref())
        .find(|cause| is_damage(cause));
    damage
        .map(|cause| damaged(&cause.to_string(), dir))
        .unwrap_or(error)
}

/// An error in words, for a user whose request met this error.
pub fn in_words(error: &Error) -> String {
    if error.sqlite_error_code() == Some(ErrorCode::DiskFull) {
        "the broker's disk is full, so it takes nothing new; it goes on once there is room".into()
    } else if is_damage(error) {
        format!(
            "the broker's store is damaged ({error}); its operator can bring a backup back with `feira restore`"
        )
    } else {
        format!("the broker cannot use its store: {error}")
    }
}

fn is_damage(error: &Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
    ) || matches!(error, Error::FromSqlConversionFailure(..))
}

fn damaged(cause: &str, dir: &Path) -> anyhow::Error {
    anyhow!(
        "the store {} is damaged ({cause}); move {} away, and bring a backup back with `feira restore FILE`",
        dir.join(DATABASE_FILE).display(),
        dir.display()
    )
}
