//! What jobs printed, in the order in which it arrived.

use feira_api::wire::{LogChunk, Received, Stream};
use feira_core::work::attempt::Attempt;
use feira_core::work::task::{LogSpan, LostOutput};
use feira_core::{AttemptId, JobId};
use rusqlite::{Result, params};

use super::{Store, signed, unsigned};

/// One answer holds about this much of a log.
const PAGE_BYTES: usize = 4 << 20;
const LAST_BYTES: u16 = 600;

/// Part of a job's log.
pub struct Page {
    /// The chunks, each with the attempt that printed it where that is known.
    pub chunks: Vec<(Option<AttemptId>, LogChunk)>,
    pub next: u64,
    pub more: bool,
}

impl Store {
    /// Appends what follows the part of each stream that is there, until the job's log has `most`
    /// bytes. A lease's is held back.
    pub fn append_log(
        &self,
        attempt: &Attempt,
        chunks: &[LogChunk],
        most: u64,
    ) -> Result<Received> {
        let (job, is_held, attempt) = (attempt.job, attempt.unit.lease().is_some(), attempt.id);
        let sql = "SELECT stdout_bytes, stderr_bytes, log_bytes FROM attempts JOIN jobs ON jobs.id = job WHERE attempts.id = ?";
        let sizes = self.one(sql, [signed(attempt.0)], |row| {
            Ok([unsigned(row, 0)?, unsigned(row, 1)?, unsigned(row, 2)?])
        })?;
        let [mut stdout_bytes, mut stderr_bytes, mut total] = sizes.unwrap_or_default();
        let add = |attempt: Option<AttemptId>, stderr: bool, offset: u64, data: &[u8]| {
            let sql = "INSERT INTO log (job, attempt, stderr, offset, data) VALUES (?, ?, ?, ?, ?)";
            self.execute(
                sql,
                params![
                    signed(job.0),
                    attempt.map(|id| signed(id.0)),
                    stderr,
                    signed(offset),
                    data
                ],
            )
        };
        // The note of the cut is counted too, so a total above the limit means that it has been
        // written.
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
                add(Some(attempt), stderr, *have, kept)?;
            }
            *have += kept.len() as u64;
            total += kept.len() as u64;
            if kept.len() < fresh.len() {
                let note = format!(
                    "\nfeira: the log is cut here, at its limit of {}\n",
                    feira_formats::size::in_words(most)
                );
                add(None, true, stderr_bytes, note.as_bytes())?;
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

    /// Publishes the output of a lease that counts, or only its first line, and drops that of any
    /// other.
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
            self.count_outputs_of(lease.id)?;
        } else {
            let sql = "UPDATE jobs SET log_bytes = log_bytes - (SELECT stdout_bytes + stderr_bytes FROM attempts WHERE id = ?)
                WHERE id = ? AND log_bytes BETWEEN 1 AND ?";
            self.execute(sql, [attempt, job, signed(most)])?;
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

    /// A page of a job's log behind a cursor, or of the part that one attempt has printed.
    pub fn log(&self, job: JobId, only: Option<AttemptId>, after: u64) -> Result<Page> {
        let (column, value) = only.map_or(("log.job", job.0), |attempt| ("attempt", attempt.0));
        let sql = format!(
            "SELECT log.id, stderr, offset, data, attempt, lost_from FROM log LEFT JOIN attempts ON attempts.id = attempt
            WHERE {column} = ? AND log.id > ? ORDER BY log.id"
        );
        let mut statement = self.connection.prepare_cached(&sql)?;
        let mut rows = statement.query([value, after].map(signed))?;
        let (mut page, mut size) = (
            Page {
                chunks: Vec::new(),
                next: after,
                more: false,
            },
            0,
        );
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
            let mut chunk = LogChunk::new(stream, unsigned(row, 2)?, row.get(3)?);
            (size, page.next) = (size + chunk.data.len() + 64, unsigned(row, 0)?);

            let number = |column| {
                row.get::<_, Option<i64>>(column)
                    .map(|it| it.map(i64::unsigned_abs))
            };
            let (attempt, lost_from) = (number(4)?.map(AttemptId), number(5)?);
            let lost = lost_from
                .filter(|_| stream == Stream::Stdout)
                .and_then(|from| chunk.split_off(from));
            let parts = [
                Some(chunk),
                lost.map(|lost| LogChunk { lost: true, ..lost }),
            ];
            page.chunks.extend(
                parts
                    .into_iter()
                    .flatten()
                    .filter(|it| !it.data.is_empty())
                    .map(|it| (attempt, it)),
            );
        }
        Ok(page)
    }

    /// How much of a job's log is the standard output of lost runs.
    pub fn lost_bytes(&self, job: JobId) -> Result<u64> {
        let found = self.one(
            "SELECT lost_bytes FROM jobs WHERE id = ?",
            [signed(job.0)],
            |row| unsigned(row, 0),
        );
        Ok(found?.unwrap_or(0))
    }

    /// Whether a job's log begins with lines of no known attempt, as release 0.1.0 stored them.
    pub fn has_undivided_log(&self, job: JobId) -> Result<bool> {
        let sql = "SELECT attempt IS NULL FROM log WHERE job = ? ORDER BY id";
        Ok(self
            .one(sql, [signed(job.0)], |row| row.get(0))?
            .unwrap_or(false))
    }

    /// The parts of an attempt's log, in order.
    pub fn log_spans(&self, attempt: AttemptId) -> Result<Vec<LogSpan>> {
        let sql = "SELECT position, stdout_end, stderr_end FROM log_spans WHERE attempt = ? ORDER BY position";
        self.all(sql, [signed(attempt.0)], |row| {
            Ok(LogSpan {
                attempt,
                position: row.get(0)?,
                ends: [unsigned(row, 1)?, unsigned(row, 2)?],
            })
        })
    }

    /// Stores a span, unless its attempt has printed nothing.
    pub(super) fn save_log_span(
        &self,
        LogSpan {
            attempt,
            position,
            ends,
        }: LogSpan,
    ) -> Result<()> {
        let sql = "REPLACE INTO log_spans SELECT id, ?2, ?3, ?4 FROM attempts WHERE id = ?1 AND stdout_bytes + stderr_bytes > 0";
        self.execute(
            sql,
            params![
                signed(attempt.0),
                position,
                signed(ends[0]),
                signed(ends[1])
            ],
        )
        .map(drop)
    }

    pub(super) fn save_lost_output(&self, LostOutput { attempt, from }: LostOutput) -> Result<()> {
        let sql = "UPDATE attempts SET lost_from = ?2 WHERE id = ?1 AND stdout_bytes > ?2 RETURNING stdout_bytes - ?2, job";
        let lost = self.one(sql, [attempt.0, from].map(signed), |row| {
            Ok([row.get::<_, i64>(0)?, row.get(1)?])
        })?;
        let sql = "UPDATE jobs SET lost_bytes = lost_bytes + ? WHERE id = ?";
        lost.map_or(Ok(()), |values| self.execute(sql, values).map(drop))
    }
}
