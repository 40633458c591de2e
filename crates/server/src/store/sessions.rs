//! Browsers' sign-ins.

use feira_core::Instant;
use rusqlite::{Result, params};

use super::Store;

impl Store {
    /// Does nothing if the token has been revoked meanwhile.
    pub fn add_session(
        &self,
        hash: &str,
        token: &str,
        zone: &str,
        expires_at: Instant,
        now: Instant,
    ) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE expires_at <= ?", [now.millis()])?;
        let sql = "INSERT INTO sessions (hash, token, zone, expires_at) SELECT ?, hash, ?, ? FROM tokens WHERE hash = ?";
        self.execute(sql, params![hash, zone, expires_at.millis(), token])
            .map(drop)
    }

    /// The hash of its token, and its time zone.
    pub fn session(&self, hash: &str, now: Instant) -> Result<Option<(String, String)>> {
        let sql = "SELECT token, zone FROM sessions WHERE hash = ? AND expires_at > ?";
        self.one(sql, params![hash, now.millis()], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
    }

    pub fn drop_session(&self, hash: &str) -> Result<()> {
        self.execute("DELETE FROM sessions WHERE hash = ?", [hash])
            .map(drop)
    }
}
