//! An attempt's directory in the agent's state: all that passes between the agent and the runner.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use feira_api::wire::Stream;
use feira_core::agent::follow::Trace;
use feira_core::model::monitor::Usage;
use feira_core::model::order::{Allocation, Order, TaskResult};
use feira_core::model::request::Payload;
use feira_core::{SiteName, Span};
use serde::{Deserialize, Serialize};

use crate::machine::gpus::Gpu;
use crate::{Engine, IdleOnly};
use feira_api::host::{read_json, write_private};

pub const CLAIM_FILE: &str = "claim.json";
pub const END_FILE: &str = "end.json";
pub const USAGE_FILE: &str = "usage.json";
/// The `PATH` of a job that gets neither its submitter's nor the site's.
pub const PLAIN_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// The id of the user and the group `nobody`.
const NOBODY: u32 = 65534;
/// A result is one line of this many bytes, so that the agent can go on from any of them.
const RESULT_BYTES: usize = 24;

pub struct Spool {
    pub dir: PathBuf,
}

/// All that the runner needs. It holds no token.
#[derive(Serialize, Deserialize)]
pub struct RunSpec {
    pub order: Order,
    pub payload: Payload,
    pub site: SiteName,
    pub engine: Engine,
    /// Absent for a user whom the site trusts.
    pub stranger: Option<Stranger>,
    /// For a portable job.
    pub room: Option<Room>,
    pub preludes: Vec<PathBuf>,
    /// How long the site lets a job live after SIGTERM, if its engine has a setting for that.
    #[serde(default)]
    pub kill_wait: Option<Span>,
    pub log_bytes: u64,
    /// What the engine was given, so that the runner can tell what the engine added.
    pub site_env: BTreeMap<String, String>,
    pub idle_only: Option<IdleOnly>,
}

/// How a stranger's job is confined.
#[derive(Clone, Serialize, Deserialize)]
pub struct Stranger {
    pub sandbox: bool,
    /// Readable beside the system's directories.
    pub shared: Vec<PathBuf>,
    /// Never readable, even inside one of those.
    pub hidden: Vec<PathBuf>,
}

/// A portable attempt's own place. The job writes in its two subdirectories, and cannot replace them.
#[derive(Serialize, Deserialize)]
pub struct Room(pub PathBuf);

/// Who has the right to run the attempt.
#[derive(Serialize, Deserialize)]
pub struct Claim {
    pub trace: Trace,
    /// Of the runner. For the local driver it is the runner's process id.
    pub engine_id: Option<String>,
    /// How often the engine had requeued the job when this runner started. Set only where the engine may
    /// requeue it again or name another cause for its end, and so has the last word.
    #[serde(default)]
    pub run: Option<u32>,
    #[serde(default)]
    pub given: Option<Allocation>,
}

impl RunSpec {
    /// The user and group id that the job takes, if not the agent's.
    pub fn account(&self) -> Option<u32> {
        (self.stranger.is_some() && rustix::process::geteuid().is_root()).then_some(NOBODY)
    }
}

impl Room {
    pub fn files(&self) -> PathBuf {
        self.0.join("files")
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }
}

impl Spool {
    /// The directory's name, which the engine's job carries too.
    pub fn token(&self) -> String {
        self.dir
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    pub fn write_spec(&self, spec: &RunSpec) -> anyhow::Result<()> {
        fs::create_dir_all(&self.dir)?;
        write_private(&self.dir.join("brief.json"), &serde_json::to_vec(spec)?)
    }

    /// None once the attempt has been cleared.
    pub fn spec(&self) -> anyhow::Result<Option<RunSpec>> {
        read_json(&self.dir.join("brief.json"))
    }

    /// False if the claim was taken.
    pub fn take_claim(&self, claim: &Claim) -> anyhow::Result<bool> {
        self.create(CLAIM_FILE, claim)
    }

    /// The same for a runner that its engine has started again. Each restart has a claim of its own.
    pub fn take_restart(&self, run: u32, claim: &Claim) -> anyhow::Result<bool> {
        self.create(&restart_file(run), claim)
    }

    pub fn restart(&self, run: u32) -> anyhow::Result<Option<Claim>> {
        read_json(&self.dir.join(restart_file(run)))
    }

    /// Removes what the last runner said of its end, which a restart makes void. Returns for how long the job had run.
    pub fn forget_end(&self) -> anyhow::Result<Span> {
        let cut_short = match self.end()? {
            Some(Trace::Stopped { cut_short, .. }) => cut_short,
            _ => Span::ZERO,
        };
        let used = self
            .results(0)?
            .iter()
            .fold(cut_short, |sum, result| sum + result.used);
        for path in [self.dir.join(END_FILE), self.results_path()]
            .into_iter()
            .filter(|path| path.exists())
        {
            fs::remove_file(path)?;
        }
        Ok(used)
    }

    fn create(&self, name: &str, claim: &Claim) -> anyhow::Result<bool> {
        let mut file = tempfile::NamedTempFile::new_in(&self.dir)?;
        file.write_all(&serde_json::to_vec(claim)?)?;
        file.as_file().sync_all()?;
        match file.persist_noclobber(self.dir.join(name)) {
            Err(error) if error.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            taken => Ok(taken.map(|_| true)?),
        }
    }

    pub fn claim(&self) -> anyhow::Result<Option<Claim>> {
        read_json(&self.dir.join(CLAIM_FILE))
    }

    pub fn write_end(&self, end: &Trace) -> anyhow::Result<()> {
        write_private(&self.dir.join(END_FILE), &serde_json::to_vec(end)?)
    }

    pub fn end(&self) -> anyhow::Result<Option<Trace>> {
        read_json(&self.dir.join(END_FILE))
    }

    /// Not durably, since a wait for the disk would slow every short attempt.
    pub fn write_usage(&self, usage: &Usage) -> io::Result<()> {
        let fresh = self.dir.join("usage.new");
        fs::write(&fresh, serde_json::to_vec(usage)?)?;
        fs::rename(fresh, self.dir.join(USAGE_FILE))
    }

    pub fn usage(&self) -> Option<Usage> {
        read_json(&self.dir.join(USAGE_FILE)).ok()?
    }

    pub fn write_gpus(&self, gpus: &[Gpu]) -> io::Result<()> {
        fs::write(self.dir.join("gpus.json"), serde_json::to_vec(gpus)?)
    }

    /// Those that the local driver has given it. None on a machine that has none.
    pub fn gpus(&self) -> Option<Vec<Gpu>> {
        read_json(&self.dir.join("gpus.json")).ok()?
    }

    pub fn results_path(&self) -> PathBuf {
        self.dir.join("results")
    }

    /// The results after the first `skip`.
    pub fn results(&self, skip: u32) -> io::Result<Vec<TaskResult>> {
        let bytes = read_part(
            &self.results_path(),
            u64::from(skip) * RESULT_BYTES as u64,
            u64::MAX,
        )?;
        Ok(bytes
            .chunks_exact(RESULT_BYTES)
            .map_while(read_result)
            .collect())
    }

    pub fn log_path(&self, stream: Stream) -> PathBuf {
        self.dir.join(if stream == Stream::Stdout {
            "stdout"
        } else {
            "stderr"
        })
    }

    /// All that a runner writes for the agent after its claim.
    pub fn reported_paths(&self) -> [PathBuf; 5] {
        let [stdout, stderr] = [Stream::Stdout, Stream::Stderr].map(|stream| self.log_path(stream));
        [
            stdout,
            stderr,
            self.results_path(),
            self.dir.join(USAGE_FILE),
            self.dir.join(END_FILE),
        ]
    }

    /// The start of what the runner or the engine printed, as opposed to the job.
    pub fn runner_words(&self) -> Option<String> {
        let bytes = read_part(&self.dir.join("runner.log"), 0, 1000).ok()?;
        let words = String::from_utf8_lossy(&bytes)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        (!words.is_empty()).then_some(words)
    }

    /// Leaves only the claim, which turns a late copy of the order or of the engine's job away.
    pub fn clear(&self) -> io::Result<()> {
        fs::remove_file(self.dir.join("brief.json"))?;
        let others = fs::read_dir(&self.dir)?
            .flatten()
            .filter(|entry| entry.file_name() != CLAIM_FILE);
        others
            .into_iter()
            .try_for_each(|entry| match entry.file_type()?.is_dir() {
                true => fs::remove_dir_all(entry.path()),
                false => fs::remove_file(entry.path()),
            })
    }
}

fn restart_file(run: u32) -> String {
    format!("claim-{run}.json")
}

pub fn result_line(result: TaskResult) -> String {
    format!(
        "{:03} {} {:017}\n",
        result.exit_code,
        u8::from(result.timed_out),
        result.used.millis()
    )
}

fn read_result(line: &[u8]) -> Option<TaskResult> {
    let mut fields = str::from_utf8(line).ok()?.split_whitespace();
    Some(TaskResult {
        exit_code: fields.next()?.parse().ok()?,
        timed_out: fields.next()? == "1",
        used: Span::from_millis(fields.next()?.parse().ok()?),
    })
}

/// Nothing if the file is not there yet.
pub fn read_part(path: &Path, offset: u64, most: u64) -> io::Result<Vec<u8>> {
    let mut file = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        file => file?,
    };
    file.seek(SeekFrom::Start(offset))?;
    let mut bytes = Vec::new();
    file.take(most).read_to_end(&mut bytes)?;
    Ok(bytes)
}
