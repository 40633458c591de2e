//! `feira quote`, `submit` and `run`.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use anyhow::{Context, bail};
use clap::Args;
use feira_agent::drivers::enclosing_job;
use feira_agent::files::archive::pack_inputs;
use feira_api::Client;
use feira_api::token::random_hex;
use feira_api::wire::{Job, JobState, Quote, Status, Submission, Uploaded};
use feira_core::model::request::Request;
use feira_core::{Credits, JobId};
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use walkdir::WalkDir;

use super::draft::{Draft, Wanted};
use super::follow::{self, Streaming, persist};
use super::{fetch, show};
use crate::failure::{Exit, is_closed_output, usage};
use crate::grid::up::{self, Up};
use crate::home::{Home, Login};
use crate::output::{self, Format, or_dash};

/// How long a submission is repeated while the broker gives no answer.
const SUBMITTING: Duration = Duration::from_secs(30);

#[derive(Args)]
#[command(args_override_self = true)]
pub struct Asked {
    /// Also print what each site's engine would be sent
    #[arg(long)]
    show: bool,
    #[command(flatten)]
    wanted: Wanted,
}

pub fn quote(Asked { show, mut wanted }: Asked, format: Format) -> anyhow::Result<Exit> {
    let format = if wanted.take_json() {
        Format::Json
    } else {
        format
    };
    let Draft {
        submission: Submission { mut request, .. },
        send,
    } = wanted.draft()?;
    let files = send
        .iter()
        .flat_map(|path| WalkDir::new(path).follow_links(true));
    for file in files {
        request.input_bytes += file.and_then(|file| file.metadata()).map_err(usage)?.len();
    }
    let login = Home::find()?.required_login()?;
    request.filesystem.get_or_insert(login.filesystem.clone());
    let quote: Quote = login.client()?.post("/quotes", &request)?;
    request.deadline.inspect(|deadline| {
        output::remark(format!("the deadline is {}", output::full_time(*deadline)))
    });
    format.show(&quote, |quote| {
        let parts = [
            describe_quote(quote),
            if show {
                describe_submissions(quote)
            } else {
                String::new()
            },
        ];
        parts.join("\n\n").trim_matches('\n').to_owned()
    })?;
    quote.advice.iter().for_each(output::remark);
    Ok(if quote.offers.is_empty() {
        Exit::REFUSED
    } else {
        Exit::DONE
    })
}

pub fn submit(wanted: Wanted, format: Format) -> anyhow::Result<Exit> {
    let draft = wanted.draft()?;
    let login = log_in_or_start()?;
    let job = send(&login, &login.client()?, draft)?;
    format.show(&job, |job| job.id.to_string())
}

/// With JSON, standard output is the ended job, and all that the job prints goes to standard error.
pub fn run(wanted: Wanted, format: Format) -> anyhow::Result<Exit> {
    let draft = wanted.draft()?;
    let login = log_in_or_start()?;
    let client = login.client()?;
    let id = send(&login, &client, draft)?.id;
    let signal = cancel_on_signal(client.clone(), id)?;
    let job = match follow::stream(
        &client,
        id,
        Streaming {
            follow: true,
            all_to_stderr: format == Format::Json,
        },
    ) {
        Err(error) if is_closed_output(&error) => {
            client.post::<Job>(&format!("/jobs/{id}/cancel"), &())?;
            return Err(error);
        }
        job => job?,
    };
    fetch::bring_home(&client, &job)?;
    output::remark(show::outcome(&job));
    format.show(&job, |_| String::new())?;
    Ok(match (job.state, job.exit_code) {
        (JobState::Completed, _) => Exit::DONE,
        (JobState::TimedOut, _) => Exit::TIME_LIMIT,
        (JobState::Failed, Some(code @ 1..)) => Exit(code),
        _ => Some(signal.load(Ordering::SeqCst))
            .filter(|signal| *signal > 0)
            .map_or(Exit::NOT_RUN, Exit::of_signal),
    })
}

pub fn log_in_or_start() -> anyhow::Result<Login> {
    let home = Home::find()?;
    match (home.login()?, enclosing_job()) {
        (Some(login), _) => Ok(login),
        (None, Some(system)) => bail!(
            "you are not logged in, and inside a {system} job no new grid is started; set FEIRA_HOME to the one \
             that has your login, or set FEIRA_TOKEN"
        ),
        (None, None) => up::start(&home, Up::default()),
    }
}

pub fn send(
    login: &Login,
    client: &Client,
    Draft {
        mut submission,
        send,
    }: Draft,
) -> anyhow::Result<Job> {
    let limits = client.get::<Status>("/status")?.limits;
    check_dependencies(client, &submission.request)?;
    submission
        .request
        .filesystem
        .get_or_insert(login.filesystem.clone());
    if !send.is_empty() {
        let archive = pack_inputs(&send, limits.files_bytes).map_err(usage)?;
        submission.payload.inputs = Some(client.upload::<Uploaded>("/files", archive)?.id);
    }
    // The key makes it safe to ask again when an answer is lost.
    let key = submission.key.get_or_insert(random_hex()?).clone();
    let job: Job = match persist(Some(SUBMITTING), || client.post("/jobs", &submission)) {
        Err(error) if error.is_transient() => {
            return Err(error).context(format!(
                "the job may have been taken; repeat it with `--key {key}` to be sure"
            ));
        }
        job => job?,
    };
    let held = if job.max_cost == Credits::ZERO {
        String::new()
    } else {
        format!(", for at most {} credits", job.max_cost)
    };
    let place = job
        .site
        .as_ref()
        .map(|site| format!(" at `{site}`"))
        .unwrap_or_default();
    match (&job.promise, submission.request.deadline) {
        _ if job.sweep.is_some() => {}
        (Some(promise), _) => output::remark(format!(
            "job {} is promised{place} {}{held}",
            job.id,
            show::terms(promise)
        )),
        (None, Some(deadline)) => {
            let by = output::full_time(deadline);
            output::remark(format!(
                "job {} runs with no promise, since no site can promise {by}{held}",
                job.id
            ));
        }
        (None, None) if held.is_empty() => {}
        (None, None) => output::remark(format!("job {} is taken{place}{held}", job.id)),
    }
    job.remarks
        .iter()
        .for_each(|remark| output::remark(format!("job {}: {remark}", job.id)));
    Ok(job)
}

/// `#SBATCH --dependency` goes to Slurm as it is. One that means a job of Feira's would there name some other job, or
/// none, and hold nothing back.
fn check_dependencies(client: &Client, request: &Request) -> anyhow::Result<()> {
    let mut lists = request
        .slurm_options
        .iter()
        .filter_map(|option| option.argument.strip_prefix("--dependency="));
    let Some(list) = lists.next_back().filter(|list| !list.is_empty()) else {
        return Ok(());
    };
    let ids = list
        .split([',', '?', ':'])
        .filter_map(|part| part.split(['+', '_']).next()?.parse::<JobId>().ok());
    for id in ids {
        if client
            .get::<Job>(&format!("/jobs/{id}"))
            .is_ok_and(|job| !job.state.has_ended() && job.engine_id != Some(id.to_string()))
        {
            return Err(usage(format!(
                "`--dependency={list}` names Slurm's jobs, but {id} is also an open job of Feira's. To wait for Feira's, \
                 use `--after {id}`; for Slurm's, use `--engine-arg SITE:--dependency={list}`"
            )));
        }
    }
    output::remark(format!(
        "`--dependency={list}` names Slurm's own jobs; to wait for one of Feira's, use `--after ID`"
    ));
    Ok(())
}

/// The first signal cancels the job, and is noted in what this returns. The second leaves at once.
pub fn cancel_on_signal(client: Client, id: JobId) -> anyhow::Result<Arc<AtomicI32>> {
    let mut signals = Signals::new([SIGINT, SIGTERM])?;
    let caught = Arc::new(AtomicI32::new(0));
    let noted = Arc::clone(&caught);
    std::thread::spawn(move || {
        for signal in &mut signals {
            if noted.swap(signal, Ordering::SeqCst) == 0 {
                output::remark(format!("cancelling job {id}"));
                match client.post::<Job>(&format!("/jobs/{id}/cancel"), &()) {
                    Ok(_) => continue,
                    Err(error) => output::remark(format!("{error}; job {id} goes on")),
                }
            }
            std::process::exit(Exit::of_signal(signal).0.into());
        }
    });
    Ok(caught)
}

fn describe_quote(quote: &Quote) -> String {
    let rows = quote.offers.iter().map(|offer| {
        [
            offer.site.to_string(),
            or_dash(offer.partition.as_ref()),
            or_dash((!offer.doubted).then(|| output::short_time(offer.start_at))),
            or_dash((!offer.doubted).then(|| output::short_time(offer.finish_by))),
            or_dash(
                offer
                    .grade
                    .zip(offer.confidence)
                    .map(|(grade, chance)| feira_reports::jobs::grade(grade, chance)),
            ),
            offer.max_cost.to_string(),
            format!("{:.2}", offer.cpu_hours),
        ]
    });
    let offers = output::table(
        [
            "SITE",
            "PARTITION",
            "START",
            "FINISH BY",
            "PROMISE",
            "MAX COST",
            "CPU-HOURS",
        ],
        rows,
    );
    let notes = quote.offers.iter().flat_map(|offer| {
        let expected = [
            (offer.expected_start_at != offer.start_at).then(|| {
                format!(
                    "to start at {}",
                    output::short_time(offer.expected_start_at)
                )
            }),
            offer.expected_time.map(|time| format!("to run for {time}")),
            (offer.expected_cost != offer.max_cost)
                .then(|| format!("to cost {}", offer.expected_cost)),
        ];
        let expected = Some(Vec::from_iter(expected.into_iter().flatten()).join(", "))
            .filter(|words| !words.is_empty());
        let notes = [
            expected.map(|words| format!("expected {words}")),
            offer.hint.clone(),
            offer.note.clone(),
        ];
        notes.into_iter().flatten().map(|note| {
            format!(
                "`{}` from {}: {note}",
                offer.site,
                output::short_time(offer.start_at)
            )
        })
    });
    // With no offer, the advice names each site.
    let refusals = quote
        .refusals
        .iter()
        .filter(|_| !quote.offers.is_empty() || quote.refusals.len() > 10);
    let lines =
        notes.chain(refusals.map(|refusal| format!("`{}` {}", refusal.site, refusal.reason)));
    format!(
        "{offers}\n\n{}",
        Vec::from_iter(lines.map(|line| output::plain(&line))).join("\n")
    )
    .trim_matches('\n')
    .to_owned()
}

fn describe_submissions(quote: &Quote) -> String {
    let offered = quote.offers.iter().map(|offer| (&offer.site, &offer.sent));
    let refused = quote
        .refusals
        .iter()
        .filter(|refusal| refusal.sent.is_some())
        .map(|it| (&it.site, &it.sent));
    let sites = BTreeMap::from_iter(offered.chain(refused));
    let described = sites.into_iter().map(|(site, sent)| match sent {
        Some(sent) => {
            let lines = sent.lines().map(|line| format!("\n  {}", output::plain(line)));
            format!("`{site}` would be sent:{}", String::from_iter(lines))
        }
        None => format!(
            "`{site}` shows nothing: it has no engine, is only lent to you, or its agent has not answered"
        ),
    });
    Vec::from_iter(described).join("\n")
}
