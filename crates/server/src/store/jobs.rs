//! Jobs, open and ended, with their payloads, keys, attempts and files.

use feira_api::wire::Output;
use feira_core::model::request::Payload;
use feira_core::work::attempt::Attempt;
use feira_core::work::job::Job;
use feira_core::{Account, AttemptId, Instant, JobId};
use rusqlite::{Result, params};

use super::{Store, json, signed, to_json, unsigned};

impl Store {
    pub fn job(&self, id: JobId) -> Result<Option<Job>> {
        self.one(
            "SELECT body FROM jobs WHERE id = ?",
            [signed(id.0)],
            |row| json(row, 0),
        )
    }

    /// The latest ones before an id, oldest first.
    pub fn attempts(&self, job: JobId, before: u64, most: u32) -> Result<Vec<Attempt>> {
        let sql = "SELECT body FROM (SELECT id, body FROM attempts WHERE job = ? AND id < ? ORDER BY id DESC LIMIT ?) ORDER BY id";
        self.all(sql, params![signed(job.0), signed(before), most], |row| {
            json(row, 0)
        })
    }

    pub fn add_payload(&self, job: JobId, payload: &Payload) -> Result<()> {
        let sql = "INSERT INTO payloads (job, inputs, body) VALUES (?, ?, ?)";
        self.execute(
            sql,
            params![signed(job.0), payload.inputs, to_json(payload)?],
        )
        .map(drop)
    }

    pub fn payload(&self, job: JobId) -> Result<Payload> {
        let found = self.one(
            "SELECT body FROM payloads WHERE job = ?",
            [signed(job.0)],
            |row| json(row, 0),
        )?;
        found.ok_or(rusqlite::Error::QueryReturnedNoRows)
    }

    pub fn add_key(&self, user: &Account, key: &str, job: JobId) -> Result<()> {
        let sql = "INSERT INTO keys (user, key, job) VALUES (?, ?, ?)";
        self.execute(sql, params![user.as_str(), key, signed(job.0)])
            .map(drop)
    }

    pub fn job_of_key(&self, user: &Account, key: &str) -> Result<Option<JobId>> {
        let sql = "SELECT job FROM keys WHERE user = ? AND key = ?";
        self.one(sql, [user.as_str(), key], |row| unsigned(row, 0).map(JobId))
    }

    pub fn add_inputs(&self, id: &str, user: &Account, now: Instant) -> Result<()> {
        let sql = "INSERT INTO inputs (id, user, uploaded_at) VALUES (?, ?, ?)";
        self.execute(sql, params![id, user.as_str(), now.millis()])
            .map(drop)
    }

    pub fn has_inputs(&self, id: &str, user: &Account) -> Result<bool> {
        Ok(self
            .one(
                "SELECT 1 FROM inputs WHERE id = ? AND user = ?",
                [id, user.as_str()],
                |_| Ok(()),
            )?
            .is_some())
    }

    /// Forgets the old uploads that no open job needs, and returns their ids.
    pub fn drop_unused_inputs(&self, before: Instant) -> Result<Vec<String>> {
        let sql = "DELETE FROM inputs WHERE uploaded_at < ? AND NOT EXISTS
            (SELECT 1 FROM payloads JOIN jobs ON jobs.id = job WHERE payloads.inputs = inputs.id AND open)
            RETURNING id";
        self.all(sql, [before.millis()], |row| row.get(0))
    }

    pub fn add_output(&self, attempt: AttemptId, bytes: u64) -> Result<()> {
        let sql = "UPDATE attempts SET output_bytes = ? WHERE id = ?";
        self.execute(sql, [signed(bytes), signed(attempt.0)])
            .map(drop)
    }

    pub fn outputs(&self, job: JobId) -> Result<Vec<Output>> {
        let sql = "SELECT id, output_bytes FROM attempts WHERE job = ? AND output_bytes IS NOT NULL ORDER BY id";
        self.all(sql, [signed(job.0)], |row| {
            Ok(Output {
                attempt: AttemptId(unsigned(row, 0)?),
                bytes: unsigned(row, 1)?,
            })
        })
    }
}
