//! The queries by which `crate::upgrade` brings what release 0.1.0 has stored up to date.

use feira_core::model::files::FileEntry;
use feira_core::work::attempt::Attempt;
use feira_core::work::job::Job;
use feira_core::work::task::EndedTasks;
use feira_core::{Account, AttemptId, Instant, JobId};
use feira_records::JobRecord;
use rusqlite::{Result, params};

use super::{Origin, Store, attempt, job, name, signed, to_json, unsigned};

impl Store {
    /// The first jobs whose tasks have no rows yet.
    pub fn jobs_without_tasks(&self, most: u32) -> Result<Vec<Job>> {
        let sql = "SELECT body FROM jobs_without_tasks JOIN jobs ON id = job ORDER BY job LIMIT ?";
        self.all(sql, [most], job)
    }

    /// Stores a job anew, with the rows of its tasks.
    pub fn give_tasks(&self, job: &Job, tasks: &[EndedTasks]) -> Result<()> {
        let (id, ended_at) = (signed(job.id.0), job.ended_at().unwrap_or(job.submitted_at));
        tasks
            .iter()
            .try_for_each(|record| self.save_tasks(record, ended_at))?;
        self.execute(
            "UPDATE jobs SET body = ? WHERE id = ?",
            params![to_json(&JobRecord::from(job))?, id],
        )?;
        self.execute("DELETE FROM jobs_without_tasks WHERE job = ?", [id])
            .map(drop)
    }

    /// The user of an upload that is still a tar archive, when it was made, and the jobs that have
    /// it.
    pub fn archived_upload(&self, id: &str) -> Result<Option<(Account, Instant, Vec<JobId>)>> {
        let sql = "SELECT job FROM payloads WHERE inputs = ?";
        let jobs = self.all(sql, [id], |row| unsigned(row, 0).map(JobId))?;
        let sql = "SELECT user, uploaded_at FROM inputs WHERE id = ? AND list IS NULL";
        self.one(sql, [id], |row| {
            Ok((name(row, 0)?, Instant::from_millis(row.get(1)?), jobs))
        })
    }

    /// An attempt whose outputs are still a tar archive, and whether a later one of its job has
    /// any.
    pub fn archived_attempt(&self, id: AttemptId) -> Result<Option<(Attempt, bool)>> {
        let sql = "SELECT body, EXISTS (SELECT 1 FROM attempts WHERE job = own.job AND id > ?1 AND output_bytes IS NOT NULL)
            FROM attempts AS own WHERE id = ?1 AND output_bytes IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM outputs WHERE attempt = ?1)";
        self.one(sql, [signed(id.0)], |row| Ok((attempt(row)?, row.get(1)?)))
    }

    /// Records the files of such an archive, whose size the attempt has already.
    pub fn add_archived_outputs(&self, origin: &Origin, entries: &[FileEntry]) -> Result<()> {
        entries
            .iter()
            .try_for_each(|entry| self.insert_output(origin, entry).map(drop))
    }
}
