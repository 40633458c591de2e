//! Rooms, and the sites that their tokens have enrolled.

use feira_core::sites::policy::SitePolicy;
use feira_core::{Account, SiteName};
use rusqlite::{Result, params};
use serde::{Deserialize, Serialize};

use super::{Store, json, name, to_json};

/// The terms on which a room's machines become sites.
#[derive(Serialize, Deserialize)]
pub struct Room {
    pub name: SiteName,
    pub owner: Account,
    pub keeper: Account,
    #[serde(rename = "charter")]
    pub policy: SitePolicy,
}

impl Store {
    /// Adds a room, and says whether the name was free.
    pub fn add_room(&self, room: &Room) -> Result<bool> {
        let sql = "INSERT OR IGNORE INTO rooms (name, body) VALUES (?, ?)";
        Ok(self.execute(sql, params![room.name.as_str(), to_json(room)?])? == 1)
    }

    /// Each with whether it has a token.
    pub fn rooms(&self) -> Result<Vec<(Room, bool)>> {
        self.all(
            "SELECT body, hash IS NOT NULL FROM rooms ORDER BY name",
            [],
            |row| Ok((json(row, 0)?, row.get(1)?)),
        )
    }

    pub fn room(&self, name: &SiteName) -> Result<Option<Room>> {
        self.one(
            "SELECT body FROM rooms WHERE name = ?",
            [name.as_str()],
            |row| json(row, 0),
        )
    }

    pub fn enrolled(&self, room: &SiteName) -> Result<Vec<SiteName>> {
        self.all(
            "SELECT site FROM enrolments WHERE room = ? ORDER BY site",
            [room.as_str()],
            |row| name(row, 0),
        )
    }

    pub fn enrolment(&self, room: &SiteName, instance: &str) -> Result<Option<SiteName>> {
        let sql = "SELECT site FROM enrolments WHERE room = ? AND instance = ?";
        self.one(sql, [room.as_str(), instance], |row| name(row, 0))
    }

    pub fn enrol(&self, room: &SiteName, instance: &str, site: &SiteName) -> Result<()> {
        let sql = "INSERT INTO enrolments (room, instance, site) VALUES (?, ?, ?)";
        self.execute(sql, [room.as_str(), instance, site.as_str()])
            .map(drop)
    }
}
