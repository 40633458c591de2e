//! What jobs printed, in the order in which it arrived.

use feira_api::wire::{LogChunk, Received, Stream};
use feira_core::{AttemptId, JobId};
use rusqlite::{Result, params};

use super::{Store, signed, unsigned};

/// One answer holds about this much of a log.
const PAGE_BYTES: usize = 4 << 20;

/// Part of a job's log.
pub struct Page {
    pub chunks: Vec<LogChunk>,
    pub next: u64,
    pub more: bool,
}

impl Store {
    /// Appends what follows the part of each stream that is there, until the job's log has `most` bytes.
    pub fn append_log(
        &self,
        job: JobId,
        attempt: AttemptId,
        chunks: &[LogChunk],
        most: u64,
    ) -> Result<Received> {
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
            let have = if stderr { &mut stderr_bytes } else { &mut stdout_bytes };
            let known = have.checked_sub(chunk.offset).and_then(|known| chunk.data.get(known as usize..));
            let Some(fresh) = known.filter(|fresh| !fresh.is_empty() && total <= most) else { continue };
            let kept = &fresh[..fresh.len().min((most - total) as usize)];
            add(stderr, *have, kept)?;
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
            self.execute("UPDATE jobs SET log_bytes = ? WHERE id = ?", [total, job.0].map(signed))?;
        }
        Ok(Received { stdout_bytes, stderr_bytes, log_full: total > most, ..Received::default() })
    }

    pub fn log(&self, job: JobId, after: u64) -> Result<Page> {
        let sql = "SELECT id, stderr, offset, data FROM log WHERE job = ? AND id > ? ORDER BY id";
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query([job.0, after].map(signed))?;
        let mut page = Page { chunks: Vec::new(), next: after, more: false };
        let mut size = 0;
        while let Some(row) = rows.next()? {
            if size >= PAGE_BYTES {
                page.more = true;
                break;
            }
            let stream = if row.get(1)? { Stream::Stderr } else { Stream::Stdout };
            let chunk = LogChunk { stream, offset: unsigned(row, 2)?, data: row.get(3)? };
            size += chunk.data.len() + 64;
            page.next = unsigned(row, 0)?;
            page.chunks.push(chunk);
        }
        Ok(page)
    }
}
