//! `feira storage` and `feira clean`.

use clap::Args;
use feira_api::Client;
use feira_api::wire::{Clean, Cleaned, Storage};
use feira_core::{Account, JobId, Span};
use feira_formats::duration;
use feira_formats::size::{counted, in_words};

use super::target::whole_job;
use crate::failure::Exit;
use crate::output::{self, Format};

#[derive(Args)]
pub struct Cleaning {
    #[arg(
        value_name = "ID", value_parser = whole_job,
        required_unless_present = "older_than",
        conflicts_with = "older_than"
    )]
    jobs: Vec<JobId>,
    /// All jobs that ended longer ago than this: 30d
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    older_than: Option<Span>,
    /// Whose jobs, for an administrator [default: yours]
    #[arg(long, value_name = "NAME")]
    user: Option<Account>,
    /// Only list the jobs
    #[arg(long)]
    dry_run: bool,
}

pub fn storage(client: &Client, user: Option<Account>, format: Format) -> anyhow::Result<Exit> {
    let query = user.map(|name| format!("?user={name}")).unwrap_or_default();
    format.show(
        &client.get(&format!("/storage{query}"))?,
        |storage: &Storage| {
            let kept = match storage.keep_files {
                Some(span) => format!("for {span} after a job's end"),
                None => "until `feira clean`".into(),
            };
            output::facts([
                ("user", Some(storage.user.to_string())),
                ("used", Some(in_words(storage.used_bytes))),
                ("quota", Some(in_words(storage.quota_bytes))),
                ("kept", Some(kept)),
            ])
        },
    )
}

pub fn clean(
    client: &Client,
    Cleaning {
        jobs,
        older_than,
        user,
        dry_run,
    }: Cleaning,
    format: Format,
) -> anyhow::Result<Exit> {
    let cleaned: Vec<Cleaned> = client.post(
        "/clean",
        &Clean {
            jobs,
            older_than,
            user,
            dry_run,
        },
    )?;
    format.show(&cleaned, |cleaned| {
        let rows = cleaned.iter().map(|job| {
            let sites = Vec::from_iter(job.sites.iter().map(ToString::to_string)).join(",");
            [
                job.job.to_string(),
                format!("{:.30}", job.name),
                output::short_time(job.ended_at),
                in_words(job.bytes),
                sites,
            ]
        });
        output::table(["ID", "NAME", "ENDED", "SIZE", "SITES"], rows)
    })?;

    let jobs = counted(cleaned.len() as u64, "job");
    output::remark(match (cleaned.is_empty(), dry_run) {
        (true, _) => "there is nothing to clean".into(),
        (false, true) => format!("without `--dry-run`, this removes the files and logs of {jobs}"),
        (false, false) => format!("removed the files and logs of {jobs}; the records stay"),
    });
    Ok(Exit::DONE)
}
