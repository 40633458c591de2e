//! Users, tokens and the ledger's entries.

use std::collections::BTreeMap;

use feira_api::wire;
use feira_core::market::ledger::{Audit, Entry};
use feira_core::{Account, Credits, Instant, JobId};
use rusqlite::{Result, Row, params};
use serde::Deserialize;
use serde::de::value::{Error as NameError, StrDeserializer};

use super::{Store, damaged, name, signed, to_json, unsigned};
use crate::caller::Caller;

const ENTRY: &str = "SELECT at, kind, source, target, amount, job, id FROM entries";

impl Store {
    /// Adds a user, and says whether the name was free.
    pub fn add_user(&self, name: &Account, administrator: bool) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO accounts (name, administrator) VALUES (?, ?)";
        Ok(self.execute(sql, params![name.as_str(), administrator])? == 1)
    }

    pub fn users(&self) -> Result<Vec<wire::User>> {
        self.all(
            "SELECT name, administrator, removed FROM accounts WHERE body IS NULL ORDER BY name",
            [],
            |row| {
                Ok(wire::User {
                    name: name(row, 0)?,
                    administrator: row.get(1)?,
                    removed: row.get(2)?,
                })
            },
        )
    }

    pub fn set_removed(&self, user: &Account, removed: bool) -> Result<()> {
        self.execute(
            "UPDATE accounts SET removed = ? WHERE name = ?",
            params![removed, user.as_str()],
        )
        .map(drop)
    }

    pub fn is_administrator(&self, user: &Account) -> Result<bool> {
        let sql = "SELECT administrator FROM accounts WHERE name = ?";
        Ok(self
            .one(sql, [user.as_str()], |row| row.get(0))?
            .unwrap_or(false))
    }

    /// Whether the token of a user or a site still stands.
    pub fn has_token(&self, hash: &str) -> Result<bool> {
        let found = self.one("SELECT 1 FROM tokens WHERE hash = ?", [hash], |_| Ok(()));
        Ok(found?.is_some())
    }

    /// Whose each token is, by its hash.
    pub fn tokens(&self) -> Result<BTreeMap<String, Caller>> {
        let sql = "SELECT hash, user, administrator, site, 0 FROM tokens LEFT JOIN accounts ON name = user
            UNION ALL SELECT hash, NULL, NULL, name, 1 FROM rooms WHERE hash IS NOT NULL";
        self.all(sql, [], |row| {
            let caller = match row.get(2)? {
                Some(administrator) => Caller::User {
                    name: name(row, 1)?,
                    administrator,
                },
                None if row.get(4)? => Caller::Room(name(row, 3)?),
                None => Caller::Site(name(row, 3)?),
            };
            Ok((row.get(0)?, caller))
        })
    }

    /// Stores a token in place of the caller's other tokens.
    pub fn set_token(&self, hash: Option<&str>, caller: &Caller) -> Result<()> {
        let (user, site) = match caller {
            Caller::User { name, .. } => (Some(name.as_str()), None),
            Caller::Site(name) => (None, Some(name.as_str())),
            Caller::Room(name) => {
                return self
                    .execute(
                        "UPDATE rooms SET hash = ? WHERE name = ?",
                        params![hash, name.as_str()],
                    )
                    .map(drop);
            }
        };
        self.execute(
            "DELETE FROM tokens WHERE user = ? OR site = ?",
            params![user, site],
        )?;
        self.execute(
            "INSERT INTO tokens (hash, user, site) SELECT ?1, ?2, ?3 WHERE ?1 IS NOT NULL",
            params![hash, user, site],
        )
        .map(drop)
    }

    pub(super) fn add_entry(&self, entry: &Entry) -> Result<()> {
        let parameters = params![
            entry.at.millis(),
            to_json(&entry.kind)?.trim_matches('"').to_owned(),
            entry.from.as_ref().map(Account::as_str),
            entry.to.as_str(),
            signed(entry.amount.millionths()),
            entry.job.map(|job| signed(job.0)),
        ];
        let sql =
            "INSERT INTO entries (at, kind, source, target, amount, job) VALUES (?, ?, ?, ?, ?, ?)";
        self.execute(sql, parameters).map(drop)
    }

    /// The entries after an id, oldest first; or those before it, newest first.
    pub fn statement(
        &self,
        account: &Account,
        from: u64,
        backwards: bool,
        limit: u32,
    ) -> Result<Vec<wire::Entry>> {
        let (beyond, order) = if backwards { ("<", "DESC") } else { (">", "") };
        let side = |column| {
            format!(
                "SELECT * FROM ({ENTRY} WHERE {column} = ?1 AND id {beyond} ?2 ORDER BY id {order} LIMIT ?3)"
            )
        };
        let sql = format!(
            "{} UNION {} ORDER BY id {order} LIMIT ?3",
            side("source"),
            side("target")
        );
        self.all(
            &sql,
            params![account.as_str(), signed(from), limit],
            |row| {
                let Entry {
                    at,
                    from,
                    to,
                    amount,
                    job,
                    ..
                } = entry(row)?;
                Ok(wire::Entry {
                    id: unsigned(row, 6)?,
                    at,
                    kind: row.get(1)?,
                    from,
                    to,
                    amount,
                    job,
                })
            },
        )
    }

    pub fn audit(&self) -> Result<wire::Audit> {
        let mut audit = Audit::default();
        self.all::<(), ()>(&format!("{ENTRY} ORDER BY id"), [], |row| {
            entry(row).map(|entry| audit.add(&entry))
        })?;
        let open_jobs = self.all("SELECT id FROM jobs WHERE open", [], |row| {
            unsigned(row, 0).map(JobId)
        })?;
        let differences = audit.differences(&self.ledger()?, &open_jobs);
        Ok(wire::Audit {
            ok: differences.is_empty(),
            entries: audit.entries,
            issued: audit.issued,
            differences,
        })
    }
}

fn entry(row: &Row<'_>) -> Result<Entry> {
    let kind = StrDeserializer::<NameError>::new(row.get_ref(1)?.as_str()?);
    Ok(Entry {
        at: Instant::from_millis(row.get(0)?),
        kind: Deserialize::deserialize(kind).map_err(|error| damaged(1, error))?,
        from: row
            .get_ref(2)?
            .as_str_or_null()?
            .map(|_| name(row, 2))
            .transpose()?,
        to: name(row, 3)?,
        amount: Credits::from_millionths(unsigned(row, 4)?),
        job: row
            .get::<_, Option<i64>>(5)?
            .map(|job| JobId(job.unsigned_abs())),
    })
}
