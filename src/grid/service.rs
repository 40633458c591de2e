//! Starting Feira's own programs in the background, waiting for them, and stopping them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use feira_api::Client;
use feira_api::host::{holder, host_name, release};
use feira_api::wire::Site;
use feira_core::SiteName;
use rustix::process::{Pid, Signal, kill_process};

/// Longer than an engine's programs are given.
const PATIENCE: Duration = Duration::from_secs(90);

/// A broker or an agent that has just been started.
pub struct Starting {
    pub child: Child,
    log: PathBuf,
}

impl Starting {
    pub fn spawn(command: &mut Command, log: PathBuf) -> anyhow::Result<Self> {
        let file = File::options()
            .append(true)
            .create(true)
            .open(&log)
            .with_context(|| format!("cannot write {}", log.display()))?;
        Ok(Self {
            child: command
                .stdin(Stdio::null())
                .stdout(file.try_clone()?)
                .stderr(file)
                .spawn()?,
            log,
        })
    }
}

/// Waits for `look` to find something. Fails with the last words of a process that ends meanwhile.
pub fn until<T>(
    mut starting: Option<&mut Starting>,
    look: impl Fn() -> anyhow::Result<Option<T>>,
) -> anyhow::Result<T> {
    let began = Instant::now();
    loop {
        if let Some(found) = look()? {
            return Ok(found);
        }
        if let Some(Starting { child, log }) = &mut starting
            && child.try_wait()?.is_some()
        {
            let said = fs::read_to_string(log)?;
            bail!(
                "{}",
                said.lines()
                    .last()
                    .unwrap_or("it ended without a word")
                    .trim_start_matches("feira: ")
            );
        }
        if began.elapsed() > PATIENCE {
            bail!(
                "no answer in {} s; the logs are in FEIRA_HOME",
                PATIENCE.as_secs()
            );
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Ends the process that has claimed a directory. False if there is none.
pub fn stop(dir: &Path) -> anyhow::Result<bool> {
    let Some(running) = holder(dir) else {
        return Ok(false);
    };
    if running.host != host_name() {
        bail!(
            "{} is in use on `{}`; run `feira down` there first",
            dir.display(),
            running.host
        );
    }
    let pid = i32::try_from(running.pid)
        .ok()
        .and_then(Pid::from_raw)
        .context("the lock names no process")?;
    kill_process(pid, Signal::TERM)
        .with_context(|| format!("cannot stop process {}", running.pid))?;
    until(None, || Ok(holder(dir).is_none().then_some(())))?;
    release(dir);
    Ok(true)
}

/// Waits for a site's schedule. One from before `since` may be the word of an agent that has died.
pub fn await_site(
    client: &Client,
    name: &SiteName,
    starting: Option<&mut Starting>,
    since: Option<feira_core::Instant>,
) -> anyhow::Result<Site> {
    until(starting, || {
        match client
            .get::<Vec<Site>>("/sites")?
            .into_iter()
            .find(|site| site.name == *name)
        {
            Some(site) if site.reported_at < since => Ok(None),
            Some(Site {
                trouble: Some(trouble),
                ..
            }) => {
                bail!("the broker is up, but `{name}` cannot read its engine: {trouble}")
            }
            site => Ok(site.filter(|site| site.online)),
        }
    })
}
