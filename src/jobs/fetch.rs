//! `feira fetch`: bringing a portable job's files here.

use std::io::Seek;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use feira_agent::files::archive::{self, Unpacked};
use feira_api::Client;
use feira_api::wire::{Job, Output};
use feira_core::JobId;
use serde_json::json;

use crate::failure::Exit;
use crate::output::{self, Format};

/// The most files that a remark names.
const NAMED: usize = 5;

pub fn fetch(
    client: &Client,
    id: JobId,
    dir: &Path,
    force: bool,
    format: Format,
) -> anyhow::Result<Exit> {
    let job: Job = client.get(&format!("/jobs/{id}"))?;
    if !job.portable {
        bail!(
            "job {id} runs in place, so its files are in its own directory; only a portable job returns files"
        );
    }
    std::fs::create_dir_all(dir).with_context(|| format!("cannot make {}", dir.display()))?;
    let unpacked = unpack_outputs(client, &job, dir, force)?;
    remark_on(&unpacked, id);
    if !job.state.has_ended() {
        output::remark(format!(
            "job {id} has not ended, and its files come when it does; `feira wait {id}` waits for that"
        ));
    } else if unpacked.files.is_empty() && unpacked.kept.is_empty() {
        output::remark(format!("job {id} returned no files"));
    }
    let names = |paths: &[PathBuf]| -> Vec<String> {
        paths
            .iter()
            .map(|path| path.display().to_string())
            .collect()
    };
    format.show(
        &json!({ "files": names(&unpacked.files), "kept": names(&unpacked.kept) }),
        |_| String::new(),
    )?;
    Ok(Exit::done_if(
        unpacked.kept.is_empty() && job.state.has_ended(),
    ))
}

pub fn unpack_outputs(
    client: &Client,
    job: &Job,
    dir: &Path,
    force: bool,
) -> anyhow::Result<Unpacked> {
    let mut outputs: Vec<Output> = client.get(&format!("/jobs/{}/outputs", job.id))?;
    outputs.sort_by_key(|output| output.attempt);
    // Of a job that was tried again, the last try counts. An array, which has no site, needs every attempt's files.
    let superseded = if job.site.is_some() {
        outputs.len().saturating_sub(1)
    } else {
        0
    };
    let mut all = Unpacked::default();
    for output in &outputs[superseded..] {
        let mut file = tempfile::tempfile_in(dir)
            .with_context(|| format!("cannot write in {}", dir.display()))?;
        client.download(
            &format!("/jobs/{}/outputs/{}", job.id, output.attempt),
            &mut file,
        )?;
        file.rewind()?;
        let unpacked = archive::unpack(file, dir, force)?;
        all.files.extend(unpacked.files);
        all.kept.extend(unpacked.kept);
    }
    Ok(all)
}

pub fn remark_on(unpacked: &Unpacked, id: JobId) {
    let listed = |paths: &[PathBuf]| {
        let named: Vec<_> = paths
            .iter()
            .take(NAMED)
            .map(|path| output::plain(&path.to_string_lossy()))
            .collect();
        let more = paths.len() - named.len();
        named.join(", ")
            + &if more > 0 {
                format!(" and {more} more")
            } else {
                String::new()
            }
    };
    if !unpacked.files.is_empty() {
        output::remark(format!("fetched {}", listed(&unpacked.files)));
    }
    if !unpacked.kept.is_empty() {
        let way_out =
            format!("run `feira fetch {id} DIR`, or `feira fetch --force {id}` to overwrite");
        output::remark(format!(
            "not fetched, since a different file is in the way: {}; {way_out}",
            listed(&unpacked.kept)
        ));
    }
}

/// Copies the files of a job that has been waited for, if it has any, to the current directory.
pub fn bring_home(client: &Client, job: &Job) -> anyhow::Result<()> {
    if job.portable {
        remark_on(&unpack_outputs(client, job, Path::new("."), false)?, job.id);
    }
    Ok(())
}
