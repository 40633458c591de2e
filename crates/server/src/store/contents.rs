//! Contents, who holds them, and the lists of uploaded inputs. Knowing a digest gives no right to a
//! content: only a holding does.

use feira_core::model::files::{Content, Digest, Inputs};
use feira_core::{Account, Instant, JobId};
use rusqlite::{Result, params};

use super::{Store, json, signed, to_json, unsigned};

/// Who holds a content, and for what.
#[derive(Clone)]
pub struct Holder {
    pub user: Account,
    /// None for an upload that no job has used yet.
    pub job: Option<JobId>,
}

/// What a content is to its holder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Input,
    Output,
}

impl Holder {
    fn job_number(&self) -> i64 {
        self.job.map_or(0, |job| signed(job.0))
    }
}

impl Store {
    /// Records a content. `data` is its bytes, unless they are in a file.
    pub fn add_content(&self, content: Content, data: Option<&[u8]>) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO contents (digest, size, data) VALUES (?, ?, ?)";
        self.execute(sql, params![content.digest.0, signed(content.size), data])
            .map(drop)
    }

    /// The bytes of a small content.
    pub fn data(&self, digest: Digest) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT data FROM contents WHERE digest = ? AND data IS NOT NULL";
        self.one(sql, [digest.0], |row| row.get(0))
    }

    /// Gives a holder a content that has been recorded.
    pub fn hold(&self, digest: Digest, holder: &Holder, role: Role, now: Instant) -> Result<()> {
        let sql = "INSERT INTO holdings (digest, user, job, is_input, is_output, at) VALUES (?1, ?2, ?3, ?4, NOT ?4, ?5)
            ON CONFLICT DO UPDATE SET is_input = is_input OR ?4, is_output = is_output OR NOT ?4, at = ?5";
        let values = params![
            digest.0,
            holder.user.as_str(),
            holder.job_number(),
            role == Role::Input,
            now.millis()
        ];
        self.execute(sql, values).map(drop)
    }

    /// Whether a holder has a content: a job in this role or else in any, or a user for any job.
    pub fn holds(&self, content: Content, holder: &Holder, role: Option<Role>) -> Result<bool> {
        let sql = "SELECT 1 FROM holdings JOIN contents USING (digest)
            WHERE digest = ?1 AND size = ?2 AND user = ?3 AND job BETWEEN ?4 AND ?5
            AND (?6 IS NULL OR iif(?6, is_input, is_output))";
        let (first, last) = holder
            .job
            .map_or((0, i64::MAX), |job| (signed(job.0), signed(job.0)));
        let is_input = role.map(|role| role == Role::Input);
        let values = params![
            content.digest.0,
            signed(content.size),
            holder.user.as_str(),
            first,
            last,
            is_input
        ];
        Ok(self.one(sql, values, |_| Ok(()))?.is_some())
    }

    /// Passes a user's contents on to a job, which holds them until it is cleaned.
    pub fn hold_inputs(&self, contents: &[Content], holder: &Holder, now: Instant) -> Result<()> {
        contents.iter().try_for_each(|content| {
            self.hold(content.digest, holder, Role::Input, now)?;
            let sql = "DELETE FROM holdings WHERE digest = ? AND user = ? AND job = 0";
            self.execute(sql, params![content.digest.0, holder.user.as_str()])
                .map(drop)
        })
    }

    pub fn stored_bytes(&self, user: &Account) -> Result<Option<u64>> {
        let sql = "SELECT max(stored_bytes, 0) FROM accounts WHERE name = ?";
        self.one(sql, [user.as_str()], |row| unsigned(row, 0))
    }

    pub fn add_inputs(
        &self,
        id: &str,
        user: &Account,
        inputs: &Inputs,
        now: Instant,
    ) -> Result<()> {
        let sql = "INSERT INTO inputs (id, user, uploaded_at, list) VALUES (?, ?, ?, ?)
            ON CONFLICT DO UPDATE SET list = excluded.list";
        self.execute(
            sql,
            params![id, user.as_str(), now.millis(), to_json(inputs)?],
        )
        .map(drop)
    }

    pub fn inputs(&self, id: &str, user: &Account) -> Result<Option<Inputs>> {
        let sql = "SELECT list FROM inputs WHERE id = ? AND user = ? AND list IS NOT NULL";
        self.one(sql, [id, user.as_str()], |row| json(row, 0))
    }

    /// Forgets the uploads of one user, or of all, that were made before some time and that no job
    /// has. Says whether there were any.
    pub fn drop_unused_uploads(&self, user: Option<&Account>, before: Instant) -> Result<bool> {
        let values = params![before.millis(), user.map(Account::as_str)];
        let sql = "DELETE FROM inputs WHERE uploaded_at < ?1 AND (?2 IS NULL OR user = ?2) AND NOT EXISTS
            (SELECT 1 FROM payloads JOIN jobs ON jobs.id = job WHERE payloads.inputs = inputs.id AND cleaned_at IS NULL)";
        self.execute(sql, values)?;
        let sql = "DELETE FROM holdings WHERE job = 0 AND at < ?1 AND (?2 IS NULL OR user = ?2)";
        Ok(self.execute(sql, values)? > 0)
    }

    /// The large contents whose files can go. They are named until [`Self::forget_garbage`].
    pub fn garbage(&self) -> Result<Vec<Digest>> {
        let sql = "SELECT digest FROM garbage WHERE digest NOT IN (SELECT digest FROM contents)";
        self.all(sql, [], |row| row.get(0).map(Digest))
    }

    pub fn forget_garbage(&self) -> Result<()> {
        self.execute("DELETE FROM garbage", []).map(drop)
    }
}
