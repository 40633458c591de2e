//! `feira shims`: the commands through which workflow tools hand their jobs to Feira.

mod slurm;
mod snakemake;
mod squeue;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, bail};
use clap::ValueEnum;
use feira_agent::drivers::{SHIM_HEAD, is_shim};
use feira_api::Error;
use feira_api::host::write_private;
use feira_api::wire::{Job, Status};
use feira_core::JobId;

use crate::failure::{Exit, usage};
use crate::home::{Home, variable};
use crate::jobs::draft::read_options;
use crate::jobs::{self, Draft, JobOptions, persist_quietly};
use crate::output::{self, Format};

/// Holds Feira's options for every job that a shim submits.
const OPTIONS_VARIABLE: &str = "FEIRA_SHIM_OPTIONS";
/// How long a shim waits for a broker that is away.
const PATIENCE: Duration = Duration::from_secs(30);
/// Cancellations that reach the broker together share a commit.
const CANCELS_AT_ONCE: usize = 32;

/// Each is named as its file is.
#[derive(Clone, Copy, ValueEnum)]
pub enum Shim {
    Sbatch,
    Squeue,
    Scancel,
    #[value(name = "feira-snakemake-submit")]
    SnakemakeSubmit,
    #[value(name = "feira-snakemake-status")]
    SnakemakeStatus,
    #[value(name = "feira-snakemake-cancel")]
    SnakemakeCancel,
}

/// Replaces older shims, and no other file.
pub fn write(dir: &Path, format: Format) -> anyhow::Result<Exit> {
    let dir = std::path::absolute(dir)?;
    let program = std::env::current_exe()?;
    let program = shlex::try_quote(
        program
            .to_str()
            .context("the path of `feira` is not UTF-8")?,
    )?;
    let values = Shim::value_variants()
        .iter()
        .filter_map(Shim::to_possible_value);
    let names = Vec::from_iter(values.map(|value| value.get_name().to_owned()));
    let paths = Vec::from_iter(names.iter().map(|name| dir.join(name)));
    if let Some(path) = paths
        .iter()
        .find(|path| path.symlink_metadata().is_ok() && !is_shim(path))
    {
        bail!(
            "{} is there already, and is no shim; name another directory",
            path.display()
        );
    }
    fs::create_dir_all(&dir).with_context(|| format!("cannot make {}", dir.display()))?;
    for (name, path) in names.iter().zip(&paths) {
        write_private(
            path,
            format!("{SHIM_HEAD}exec {program} shim {name} -- \"$@\"\n").as_bytes(),
        )?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
    }
    output::remark(format!(
        "wrote {}; put {} first on the PATH of your tool",
        names.join(", "),
        dir.display()
    ));
    format.show(&paths, |_| String::new())
}

pub fn perform(shim: Shim, words: &[String]) -> anyhow::Result<Exit> {
    match shim {
        Shim::Sbatch => slurm::sbatch(words),
        Shim::Squeue => squeue::list(words),
        Shim::Scancel => slurm::scancel(words),
        Shim::SnakemakeSubmit => snakemake::submit(words),
        Shim::SnakemakeStatus => snakemake::status(words),
        Shim::SnakemakeCancel => snakemake::cancel(words),
    }
}

/// The command line of a shim that takes a subset of the real program's.
fn arguments<T: clap::Parser>(program: &str, words: &[String]) -> anyhow::Result<T> {
    read_options(words).map_err(|cause| {
        let cause = cause.split("; to pass").next().unwrap_or_default();
        usage(format!(
            "{program}: {cause}; this is Feira's shim, which takes only what workflow tools use"
        ))
    })
}

/// Feira's options from `source`, less those that a workflow tool could not follow.
fn options(source: &str, words: &[String]) -> anyhow::Result<JobOptions> {
    let options: JobOptions =
        read_options(words).map_err(|cause| usage(format!("{source}: {cause}")))?;
    let unfit = [
        ("--key", options.key.is_some()),
        ("--array", options.array.is_some()),
        ("--each", options.each.is_some()),
    ];
    match unfit.iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => Err(usage(format!(
            "{source}: remove `{option}`; each call of a shim is one new job"
        ))),
        None => Ok(options),
    }
}

fn options_of_the_environment() -> anyhow::Result<JobOptions> {
    let words = shlex::split(&variable(OPTIONS_VARIABLE).unwrap_or_default());
    options(
        OPTIONS_VARIABLE,
        &words.ok_or_else(|| usage(format!("{OPTIONS_VARIABLE}: a quote is not closed")))?,
    )
}

fn send(draft: Draft) -> anyhow::Result<JobId> {
    let login = jobs::log_in_or_start()?;
    let client = login.client()?;
    persist_quietly(PATIENCE, || client.get::<Status>("/status"))?;
    Ok(jobs::send(&login, &client, draft)?.id)
}

/// Does not wait for the jobs to end. Returns the broker's words on each id that is no job of the
/// user's.
fn cancel(ids: &[JobId]) -> anyhow::Result<Vec<Error>> {
    let client = Home::find()?.client()?;
    let cancel_some = |ids: &[JobId]| {
        let mut unknown = Vec::new();
        for id in ids {
            match persist_quietly(PATIENCE, || {
                client.post::<Job>(&format!("/jobs/{id}/cancel"), &())
            }) {
                Err(error @ Error::Rejected { status: 404, .. }) => unknown.push(error),
                answer => drop(answer?),
            }
        }
        anyhow::Ok(unknown)
    };
    std::thread::scope(|scope| {
        let shares = ids.chunks(ids.len().div_ceil(CANCELS_AT_ONCE).max(1));
        let threads = Vec::from_iter(shares.map(|ids| scope.spawn(move || cancel_some(ids))));
        let mut unknown = Vec::new();
        for thread in threads {
            unknown.extend(
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))?,
            );
        }
        Ok(unknown)
    })
}

fn print(line: impl std::fmt::Display) -> anyhow::Result<Exit> {
    output::write(format!("{line}\n").as_bytes()).map(|()| Exit::DONE)
}
