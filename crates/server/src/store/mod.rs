//! The broker's database. All SQL is in this module.

mod accounts;
mod faults;
mod history;
mod jobs;
mod log;
mod machines;
mod prices;
mod rooms;
mod search;
mod sessions;
mod state;

use std::path::Path;
use std::str::FromStr;

use anyhow::bail;
use rusqlite::types::Type;
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, Result, Row};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use faults::{check, explain, in_words};
pub use history::Novelty;
pub use rooms::Room;
pub use search::JobFilter;

/// A released migration is never changed; a new one goes at the end.
const MIGRATIONS: &[M<'_>] = &[
    M::up(include_str!("001-grid.sql")),
    M::up(include_str!("002-history.sql")),
    M::up(include_str!("003-market.sql")),
    M::up(include_str!("004-machines.sql")),
    M::up(include_str!("005-sweeps.sql")),
    M::up(include_str!("006-removal.sql")),
    M::up(include_str!("007-dashboard.sql")),
];

pub struct Store {
    connection: Connection,
}

impl Store {
    /// Opens the one writer, and brings an older store up to date.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let mut connection = Connection::open(path)?;
        connection.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON",
        )?;
        connection.set_prepared_statement_cache_capacity(64);
        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version as usize > MIGRATIONS.len() {
            bail!("a later release of Feira wrote it (format {version}); run that one");
        }
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        Ok(Self { connection })
    }

    /// One unchanging view of what is committed, for long reads beside the writer.
    pub fn snapshot(path: &Path) -> Result<Self> {
        let store = Self {
            connection: Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?,
        };
        store.begin()?;
        Ok(store)
    }

    /// Writes what is committed to a new file, beside a writer that goes on.
    pub fn copy(from: &Path, to: &Path) -> Result<()> {
        let connection = Connection::open_with_flags(from, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        connection
            .execute("VACUUM INTO ?", [to.to_string_lossy()])
            .map(drop)
    }

    pub fn begin(&self) -> Result<()> {
        self.execute("BEGIN", []).map(drop)
    }

    pub fn commit(&self) -> Result<()> {
        self.execute("COMMIT", []).map(drop)
    }

    /// SQLite has already rolled back after some errors, so this may find nothing to do.
    pub fn roll_back(&self) {
        self.execute("ROLLBACK", []).ok();
    }

    fn execute(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        self.connection.prepare_cached(sql)?.execute(parameters)
    }

    fn one<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnOnce(&Row<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        self.connection
            .prepare_cached(sql)?
            .query_row(parameters, read)
            .optional()
    }

    fn all<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        parameters: impl Params,
        read: impl FnMut(&Row<'_>) -> Result<T>,
    ) -> Result<C> {
        self.connection
            .prepare_cached(sql)?
            .query_map(parameters, read)?
            .collect()
    }
}

fn to_json(value: &impl Serialize) -> Result<String> {
    serde_json::to_string(value)
        .map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn json<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| damaged(column, error))
}

fn name<T: FromStr<Err = feira_core::model::ids::NameError>>(
    row: &Row<'_>,
    column: usize,
) -> Result<T> {
    row.get_ref(column)?
        .as_str()?
        .parse()
        .map_err(|error| damaged(column, error))
}

fn damaged(
    column: usize,
    error: impl std::error::Error + Send + Sync + 'static,
) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, error.into())
}

/// SQLite's integers are signed. No id or size that Feira makes reaches the cap.
fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn unsigned(row: &Row<'_>, column: usize) -> Result<u64> {
    row.get::<_, i64>(column)?
        .try_into()
        .map_err(|error| damaged(column, error))
}
