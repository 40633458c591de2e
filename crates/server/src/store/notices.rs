//! The notices that are still to be given.

use feira_core::work::notice::Notice;
use feira_core::{Instant, JobId};
use rusqlite::{Result, params};

use super::{Store, name, signed, unsigned};

impl Store {
    pub fn add_notice(&self, notice: &Notice) -> Result<()> {
        let sql = "INSERT INTO notices (job, user, deadline, is_missed) VALUES (?, ?, ?, ?)";
        let Notice {
            job,
            user,
            deadline,
            is_missed,
        } = notice;
        self.execute(
            sql,
            params![signed(job.0), user.as_str(), deadline.millis(), is_missed],
        )
        .map(drop)
    }

    /// The oldest notice, with its id.
    pub fn first_notice(&self) -> Result<Option<(i64, Notice)>> {
        let sql = "SELECT id, job, user, deadline, is_missed FROM notices ORDER BY id";
        self.one(sql, [], |row| {
            let notice = Notice {
                job: JobId(unsigned(row, 1)?),
                user: name(row, 2)?,
                deadline: Instant::from_millis(row.get(3)?),
                is_missed: row.get(4)?,
            };
            Ok((row.get(0)?, notice))
        })
    }

    pub fn remove_notice(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM notices WHERE id = ?", [id])
            .map(drop)
    }
}
