//! What jobs printed, in the order in which it arrived.

use feira_api::wire::{LogChunk, Received, Stream};
use feira_core::work::attempt::Attempt;
use feira_core::{AttemptId, JobId};
use rusqlite::{Result, params};

use super::{Store, signed, unsigned};

/// One answer holds about this much of a log.
const PAGE_BYTES: usize = 4 << 20;
const LAST_BYTES: u16 = 600;

/// Part of a job's log.
pub struct Page {
    pub chunks: Vec<LogChunk>,
    pub next: u64,
    pub more: bool,
}

impl Store {
    /// Appends what follows the part of each stream that is there, until the job's log has `most` bytes.
    /// A lease's is held back.
    pub fn append_log(
        &self,
        attempt: &Attempt,
        chunks: &[LogChunk],
        most: u64,
    ) -> Result<Received> {
        let (job, is_held, attempt) = (attempt.job, attempt.lease.is_some(), attempt.id);
        let sql = "SELECT stdout_bytes, stderr_bytes, log_bytes FROM attempts JOIN jobs ON jobs.id = job WHERE attempts.id = ?";
        let sizes = self.one(sql, [signed(attempt.0)], |row| {
            Ok([unsigned(row, 0)?, unsigned(row, 1)?, unsigned(row, 2)?])
        })?;
        let [mut stdout_bytes, mut stderr_bytes, mut total] = sizes.unwrap_or_default();
        let add = |stderr: bool, offset: u64, data: &[u8]| {
            let sql = "INSERT INTO log (job, stderr, offset, data) VALUES (?, ?, ?, ?)";
            self.execute(sql, params![signed(job.0), stderr, signed(offset), data])
        };
        // The note of the cut is counted too, so a total above the limit means that it has been written.
        for chunk in chunks {
            let stderr = chunk.stream == Stream::Stderr;
            let have = if stderr {
                &mut stderr_bytes
            } else {
                &mut stdout_bytes
            };
            let known = have
                .checked_sub(chunk.offset)
                .and_then(|known| chunk.data.get(known as usize..));
            let Some(fresh) = known.filter(|fresh| !fresh.is_empty() && total <= most) else {
                continue;
            };
            let kept = &fresh[..fresh.len().min((most - total) as usize)];
            if is_held {
                let sql =
                    "INSERT INTO held_log (attempt, stderr, offset, data) VALUES (?, ?, ?, ?)";
                self.execute(sql, params![signed(attempt.0), stderr, signed(*have), kept])?;
            } else {
                add(stderr, *have, kept)?;
            }
            *have += kept.len() as u64;
            total += kept.len() as u64;
            if kept.len() < fresh.len() {
                let note = format!(
                    "\nfeira: the log is cut here, at its limit of {}\n",
                    feira_formats::size::in_words(most)
                );
                add(true, stderr_bytes, note.as_bytes())?;
                total += note.len() as u64;
            }
        }
        if !chunks.is_empty() {
            let sql = "UPDATE attempts SET stdout_bytes = ?, stderr_bytes = ? WHERE id = ?";
            self.execute(sql, [stdout_bytes, stderr_bytes, attempt.0].map(signed))?;
            self.execute(
                "UPDATE jobs SET log_bytes = ? WHERE id = ?",
                [total, job.0].map(signed),
            )?;
        }
        Ok(Received {
            stdout_bytes,
            stderr_bytes,
            log_full: total > most,
            ..Received::default()
        })
    }

    /// The end of what an open lease has printed to standard error.
    pub fn last_words(&self, attempt: AttemptId) -> Result<Option<String>> {
        let sql = "SELECT substr(data, -?2) FROM held_log WHERE attempt = ?1 AND stderr ORDER BY id DESC LIMIT 8";
        let mut chunks: Vec<Vec<u8>> =
            self.all(sql, params![signed(attempt.0), LAST_BYTES], |row| {
                row.get(0)
            })?;
        chunks.reverse();
        let bytes = chunks.concat();
        let words =
            String::from_utf8_lossy(&bytes[bytes.len().saturating_sub(LAST_BYTES.into())..]);
        Ok(Some(Vec::from_iter(words.split_whitespace()).join(" "))
            .filter(|words| !words.is_empty()))
    }

    /// Publishes the output of a lease that counts, or only its first line, and drops that of any other.
    pub(super) fn settle_log(
        &self,
        lease: &Attempt,
        first_line_only: bool,
        most: u64,
    ) -> Result<()> {
        let [attempt, job] = [lease.id.0, lease.job.0].map(signed);
        if first_line_only {
            let sql = "SELECT id, instr(data, x'0a') AS at FROM held_log WHERE attempt = ? AND NOT stderr AND at ORDER BY id";
            if let Some(cut) = self.one(sql, [attempt], |row| {
                Ok([row.get::<_, i64>(0)?, row.get(1)?])
            })? {
                self.execute(
                    "UPDATE held_log SET data = substr(data, 1, ?2) WHERE id = ?1",
                    cut,
                )?;
                self.execute(
                    "DELETE FROM held_log WHERE attempt = ? AND NOT stderr AND id > ?",
                    [attempt, cut[0]],
                )?;
            }
        }
        if lease.reported.counts {
            let sql = "INSERT INTO log (job, stderr, offset, data)
                SELECT ?, stderr, offset, data FROM held_log WHERE attempt = ? ORDER BY id";
            self.execute(sql, [job, attempt])?;
        } else {
            let sql = "UPDATE jobs SET log_bytes = log_bytes - (SELECT stdout_bytes + stderr_bytes FROM attempts WHERE id = ?)
                WHERE id = ? AND log_bytes BETWEEN 1 AND ?";
            self.execute(sql, [attempt, job, signed(most)])?;
            self.execute(
                "UPDATE attempts SET output_bytes = NULL WHERE id = ?",
                [attempt],
            )?;
        }
        self.execute("DELETE FROM held_log WHERE attempt = ?", [attempt])
            .map(drop)
    }

    /// The last bytes of both streams together, and whether there are more before them.
    pub fn log_tail(&self, job: JobId, most: usize) -> Result<(Vec<u8>, bool)> {
        let mut statement = self
            .connection
            .prepare_cached("SELECT data FROM log WHERE job = ? ORDER BY id DESC")?;
        let (mut rows, mut reversed) = (statement.query([signed(job.0)])?, Vec::new());
        while let Some(row) = rows.next()?.filter(|_| reversed.len() <= most) {
            reversed.extend(row.get_ref(0)?.as_blob()?.iter().rev().take(most + 1));
        }
        let is_cut = reversed.len() > most;
        Ok((reversed.into_iter().take(most).rev().collect(), is_cut))
    }

    pub fn log(&self, job: JobId, after: u64) -> Result<Page> {
        let sql = "SELECT id, stderr, offset, data FROM log WHERE job = ? AND id > ? ORDER BY id";
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query([job.0, after].map(signed))?;
        let mut page = Page {
            chunks: Vec::new(),
            next: after,
            more: false,
        };
        let mut size = 0;
        while let Some(row) = rows.next()? {
            if size >= PAGE_BYTES {
                page.more = true;
                break;
            }
            let stream = if row.get(1)? {
                Stream::Stderr
            } else {
                Stream::Stdout
            };
            let chunk = LogChunk {
                stream,
                offset: unsigned(row, 2)?,
                data: row.get(3)?,
            };
            size += chunk.data.len() + 64;
            page.next = unsigned(row, 0)?;
            page.chunks.push(chunk);
        }
        Ok(page)
    }
}
