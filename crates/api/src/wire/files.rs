//! Files by content, and the room that they take.
//!
//! To send files, ask `POST /contents/missing` what the broker lacks, send that to
//! `POST /contents`, and give the list of names to `POST /inputs`. To fetch them, list
//! `GET /jobs/ID/files`, and ask `POST /jobs/ID/contents` for their bytes.

use feira_core::model::files::{Content, Digest, FileEntry};
use feira_core::{Account, Instant, JobId, SiteName, Span};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most contents, or entries of returned files, that one call names.
pub const CONTENTS_PER_CALL: usize = 5000;

/// The bytes of a content from some offset on, since those before it are there already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Remainder {
    pub content: Content,
    #[serde(default)]
    pub offset: u64,
}

/// A row of `GET /jobs/ID/files`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ReturnedFile {
    /// The `after` with which a list goes on behind this row.
    pub cursor: u64,
    /// The index of the task that returned it. In a sweep, the first number that the run searched.
    pub task: String,
    pub entry: FileEntry,
}

/// An item of `POST /agent/attempts/ID/outputs`, whose contents have been sent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TaskFile {
    /// The task's position in its job.
    pub position: u32,
    pub entry: FileEntry,
}

/// `GET /storage`: the files and logs that the broker keeps for a user.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Storage {
    pub user: Account,
    /// A content counts once, however many jobs have it.
    pub used_bytes: u64,
    pub quota_bytes: u64,
    /// How long after a job's end its files are removed. Null if they stay until `clean`.
    #[serde(rename = "keep_files_s")]
    pub keep_files: Option<Span>,
}

/// `POST /clean`, which takes either `jobs` or `older_than_s`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Clean {
    pub jobs: Vec<JobId>,
    /// All of a user's jobs that ended longer ago than this.
    #[serde(rename = "older_than_s")]
    pub older_than: Option<Span>,
    /// Whose jobs, if not the caller's. Only an administrator may name another.
    pub user: Option<Account>,
    /// Only list the jobs.
    pub dry_run: bool,
}

/// A row of the answer to [`Clean`].
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cleaned {
    pub job: JobId,
    pub name: String,
    pub ended_at: Instant,
    /// The size of its files and its log. A content that another job has too stays for that one.
    pub bytes: u64,
    /// The sites that remove what is left of it, when their agents next call.
    pub sites: Vec<SiteName>,
}

/// What a site is to remove of a job that has been cleaned.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Cleaning {
    pub job: JobId,
    /// Its inputs that no other job has, which leave the site's cache.
    pub contents: Vec<Digest>,
}

impl Remainder {
    pub fn length(self) -> u64 {
        self.content.size.saturating_sub(self.offset)
    }
}
