//! `feira logs`, `wait` and `cancel`: staying with a job, also while its broker restarts.

use std::io::Write;
use std::time::{Duration, Instant};

use feira_api::wire::{Job, JobState, Log, Stream};
use feira_api::{Client, Error, clock};
use feira_core::{JobId, Span};

use super::show;
use crate::failure::Exit;
use crate::output::{self, Format};

/// How long `cancel` waits for sites to confirm.
const STOPPING: Duration = Duration::from_secs(10);
/// A job that starts within this time needs no word on why it waits.
const QUIET: Span = Span::from_secs(2);

#[derive(Clone, Copy)]
pub struct Streaming {
    pub follow: bool,
    pub all_to_stderr: bool,
}

pub fn logs(client: &Client, id: JobId, follow: bool) -> anyhow::Result<Exit> {
    client.get::<Job>(&format!("/jobs/{id}"))?;
    stream(
        client,
        id,
        Streaming {
            follow,
            all_to_stderr: false,
        },
    )
    .map(|_| Exit::DONE)
}

/// Prints a job's log, and returns the job as it then stands.
pub fn stream(client: &Client, id: JobId, streaming: Streaming) -> anyhow::Result<Job> {
    let (mut after, mut patience, mut told) = (0, String::new(), None);
    let (began, mut at_risk) = (clock::now(), false);
    loop {
        let Log {
            chunks,
            next,
            more,
            job,
        } = persist(None, || {
            client.get(&format!("/jobs/{id}/log?after={after}{patience}"))
        })?;
        for chunk in chunks {
            match chunk.stream {
                Stream::Stdout if !streaming.all_to_stderr => output::write(&chunk.data)?,
                _ => drop(std::io::stderr().write_all(&chunk.data)),
            }
        }
        if !more && (job.state.has_ended() || !streaming.follow) {
            return Ok(job);
        }
        after = next;
        if job
            .promise
            .as_ref()
            .is_some_and(|promise| promise.at_risk != at_risk)
        {
            at_risk = !at_risk;
            let reported = if at_risk {
                "is at risk: no site's plan ends it in time"
            } else {
                "is no longer at risk"
            };
            output::remark(format!("the promise for job {id} {reported}"));
        }
        patience = format!(
            "&wait={}&state={}&at_risk={at_risk}",
            streaming.follow,
            job.state.as_str()
        );
        if matches!(job.state, JobState::Waiting | JobState::Queued) && job.started_at.is_none() {
            let waited = clock::now() - began;
            if streaming.follow && waited < QUIET {
                patience += &format!("&wait_s={}", QUIET.secs());
            } else if job.reason.is_some() && told.replace(job.state) != Some(job.state) {
                output::remark(format!(
                    "job {id} waits: {}",
                    job.reason.unwrap_or_default()
                ));
            }
        }
    }
}

pub fn wait(client: &Client, ids: &[JobId], format: Format) -> anyhow::Result<Exit> {
    let mut jobs = ids
        .iter()
        .map(|id| client.get(&format!("/jobs/{id}")))
        .collect::<Result<Vec<Job>, _>>()?;
    for job in &mut jobs {
        while !job.state.has_ended() {
            *job = persist(None, || client.get(&format!("/jobs/{}?wait=true", job.id)))?;
        }
        output::remark(show::outcome(job));
    }
    format.show(&jobs, |_| String::new())?;
    Ok(Exit::done_if(
        jobs.iter().all(|job| job.state == JobState::Completed),
    ))
}

/// Goes on past an id that is no job of the user's, and then fails.
pub fn cancel(client: &Client, ids: &[JobId], format: Format) -> anyhow::Result<Exit> {
    let mut jobs = Vec::<Job>::new();
    for id in ids {
        match client.post(&format!("/jobs/{id}/cancel"), &()) {
            Err(error @ Error::Rejected { status: 404, .. }) => output::remark(error),
            job => jobs.push(job?),
        }
    }
    let began = Instant::now();
    for job in &mut jobs {
        while !job.state.has_ended() && began.elapsed() < STOPPING {
            std::thread::sleep(Duration::from_millis(50));
            *job = client.get(&format!("/jobs/{}", job.id))?;
        }
        output::remark(show::outcome(job));
    }
    format.show(&jobs, |_| String::new())?;
    Ok(Exit::done_if(jobs.len() == ids.len()))
}

/// Repeats a call while the broker is away, for ever or for `at_most`.
pub fn persist<T>(
    at_most: Option<Duration>,
    call: impl Fn() -> Result<T, Error>,
) -> Result<T, Error> {
    repeat(at_most, call, |error| {
        output::remark(format!("{error}; trying again"))
    })
}

/// For a caller whose standard error a program reads as a part of the answer.
pub fn persist_quietly<T>(
    at_most: Duration,
    call: impl Fn() -> Result<T, Error>,
) -> Result<T, Error> {
    repeat(Some(at_most), call, |_| {})
}

fn repeat<T>(
    at_most: Option<Duration>,
    call: impl Fn() -> Result<T, Error>,
    at_first_failure: impl Fn(&Error),
) -> Result<T, Error> {
    let mut failed_at = None;
    loop {
        match call() {
            Err(error) if error.is_transient() => {
                let failed_at = failed_at.get_or_insert_with(|| {
                    at_first_failure(&error);
                    Instant::now()
                });
                if at_most.is_some_and(|most| failed_at.elapsed() > most) {
                    return Err(error);
                }
                std::thread::sleep(Duration::from_millis(500));
            }
            answer => return answer,
        }
    }
}
