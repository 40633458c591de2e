//! An agent's directory. It holds plain files only, so it is safe on NFS and can move between login nodes.

use std::fs::{self, File};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use feira_api::host::{read_json, write_private};
use feira_core::{Account, SiteName};
use serde::{Deserialize, Serialize};

use crate::Options;

const MEMORY_FILE: &str = "agent.json";

/// What an agent remembers between starts.
#[derive(Clone, Serialize, Deserialize)]
pub struct Memory {
    pub site: SiteName,
    pub token: String,
    /// The site's owner when it joined, whom the agent trusts whatever the broker says later.
    pub owner: Account,
    pub instance: String,
    pub options: Options,
}

impl Memory {
    /// Of every site that has been served from `agents`.
    pub fn all(agents: &Path) -> anyhow::Result<Vec<Self>> {
        let dirs = fs::read_dir(agents).into_iter().flatten().flatten();
        dirs.filter_map(|dir| read_json(&dir.path().join(MEMORY_FILE)).transpose()).collect()
    }

    pub fn save(&self, dir: &Path) -> anyhow::Result<()> {
        write_private(&dir.join(MEMORY_FILE), &serde_json::to_vec_pretty(self)?)
    }

    /// Where portable jobs get their directories.
    pub fn work_dir(&self, dir: &Path) -> anyhow::Result<PathBuf> {
        // A root agent runs strangers' jobs as `nobody`, who cannot pass through a private home.
        let for_nobody = self.options.lend && rustix::process::geteuid().is_root();
        let work = match &self.options.work_dir {
            Some(given) => given.join(format!("feira-{}", self.instance)),
            None if for_nobody => Path::new("/var/tmp").join(format!("feira-{}", self.instance)),
            None => dir.join("work"),
        };
        fs::create_dir_all(&work).with_context(|| format!("cannot make {}", work.display()))?;
        if fs::symlink_metadata(&work)?.uid() != rustix::process::geteuid().as_raw() {
            bail!("{} is somebody else's; choose another `--work-dir`", work.display());
        }
        fs::set_permissions(&work, fs::Permissions::from_mode(if for_nobody { 0o711 } else { 0o700 }))?;
        let work = work.canonicalize()?;
        let closed = |dir: &&Path| fs::metadata(dir).is_ok_and(|found| found.mode() & 0o001 == 0);
        if let Some(closed) = work.ancestors().find(closed).filter(|_| for_nobody) {
            bail!(
                "lent jobs run as `nobody`, who cannot enter {}; choose another `--work-dir`",
                closed.display()
            );
        }
        Ok(work)
    }
}

/// Makes an agent's directory, and locks it for as long as the file is open.
pub fn claim(dir: &Path) -> anyhow::Result<File> {
    let made = fs::DirBuilder::new().recursive(true).mode(0o700).create(dir.join("attempts"));
    made.with_context(|| format!("cannot make {}", dir.display()))?;
    let lock =
        File::create(dir.join("lock")).with_context(|| format!("cannot write in {}", dir.display()))?;
    // Some cluster filesystems have no locks. The runner's claim still keeps a job from running twice.
    if let Err(fs::TryLockError::WouldBlock) = lock.try_lock() {
        bail!("another agent is running in {}", dir.display());
    }
    Ok(lock)
}
