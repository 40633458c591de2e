//! `/jobs/ID`: one job, its output and its files.

use axum::body::Body;
use axum::extract::State;
use axum::http::HeaderValue;
use axum::http::header::{CONTENT_DISPOSITION, CONTENT_TYPE};
use axum::response::{IntoResponse, Redirect};
use feira_api::wire::{self, SweepReport, TaskCounts};
use feira_charts::{Axis, Unit, bars, stacked_bars, strip};
use feira_core::model::request::Program;
use feira_core::work::attempt::Attempt;
use feira_core::work::job::Job;
use feira_core::{AttemptId, JobId};
use feira_formats::size::in_words;
use feira_reports::jobs as phrases;
use maud::{Markup, html};

use super::layout::{
    self, Shown, badge, chart, facts, gauge, link, live, or_dash, percent, table, text, time, words,
};
use super::query::Query;
use super::session::Viewer;
use crate::error::Error;
use crate::hub::Desk;
use crate::routes::extract::{Path, User};
use crate::routes::{Shared, jobs};
use crate::{sweeps, views};

const ATTEMPTS: u32 = 25;
const MACHINES: usize = 20;
const FILES: usize = 25;
const TAIL_BYTES: usize = 64 << 10;
const COMMAND_LETTERS: usize = 4000;
const PIECES: usize = 200;

pub async fn page(
    State(app): Shared,
    Viewer(user): Viewer,
    Path(id): Path<JobId>,
    query: Query,
) -> Shown {
    let viewer = user.clone();
    let (title, body) = app
        .hub
        .call(move |desk| body(desk, &viewer, id, &query))
        .await?;
    layout::page(&user, "/jobs", &title, &body)
}

pub async fn cancel(State(app): Shared, Viewer(user): Viewer, Path(id): Path<JobId>) -> Shown {
    app.hub
        .call(move |desk| jobs::stop(desk, &user, id))
        .await?;
    Ok(Redirect::to(&format!("/jobs/{id}")).into_response())
}

/// Both streams, in the order in which they arrived.
pub async fn log(State(app): Shared, Viewer(user): Viewer, Path(id): Path<JobId>) -> Shown {
    app.hub
        .call(move |desk| jobs::find(desk, &user, id).map(drop))
        .await?;
    let pages = futures_util::stream::try_unfold((app, Some(0)), move |(app, after)| async move {
        let Some(after) = after else {
            return Ok::<_, Error>(None);
        };
        let page = app.read(move |store| store.log(id, after)).await?.0;
        Ok(Some((
            Vec::from_iter(page.chunks.into_iter().flat_map(|chunk| chunk.data)),
            (app, page.more.then_some(page.next)),
        )))
    });
    let headers = [
        (CONTENT_TYPE, "application/octet-stream".into()),
        (
            CONTENT_DISPOSITION,
            format!("attachment; filename=job-{id}.log"),
        ),
    ];
    Ok((headers, Body::from_stream(pages)).into_response())
}

pub async fn outputs(
    State(app): Shared,
    Viewer(user): Viewer,
    Path((id, attempt)): Path<(JobId, AttemptId)>,
) -> Shown {
    let mut response = jobs::send_outputs(&app, user, id, attempt).await?;
    let name = HeaderValue::try_from(format!("attachment; filename=job-{id}-{attempt}.tar"));
    response
        .headers_mut()
        .extend(name.ok().map(|name| (CONTENT_DISPOSITION, name)));
    Ok(response)
}

fn body(desk: &Desk, user: &User, id: JobId, query: &Query) -> Result<(String, Markup), Error> {
    let (job, shown) = (jobs::find(desk, user, id)?, jobs::view(desk, user, id)?);
    let mut attempts =
        desk.store
            .attempts(id, query.value("before").unwrap_or(u64::MAX), ATTEMPTS + 1)?;
    attempts.reverse();
    let next = attempts
        .split_off(attempts.len().min(ATTEMPTS as usize))
        .first()
        .and(attempts.last())
        .map(|last| last.id.0);
    let ((tail, is_cut), outputs) = (
        desk.store.log_tail(id, TAIL_BYTES)?,
        desk.store.outputs(id)?,
    );
    let (files, more_files) = query.paged("files", FILES, outputs.iter());
    let command = match desk.store.payload(id)?.program {
        Program::Script { text, .. } => text,
        Program::Command(words) => {
            shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
        }
    };
    let is_open = !shown.state.has_ended();
    let summary = html! {
        div.card data-pace=[is_open.then_some(1)] {
            div.headline {
                (badge(shown.state.as_str()))
                @if let Some(reason) = &shown.reason { span { (words(reason)) } }
                @if is_open && jobs::check_control(desk, user, id).is_ok() {
                    form method="post" action=(format!("/jobs/{id}/cancel")) { button.danger { "Cancel job" } }
                }
            }
            (summary(&shown, attempts.iter().find_map(|attempt| attempt.reported.usage.as_ref()), user))
        }
    };
    let output = html! {
        @if tail.is_empty() { p.empty { @if is_open { "Nothing has been printed yet." } @else { "It printed nothing." } } } @else {
            div.output tabindex="0" role="log" aria-label="Output" { pre { @if is_cut { "…" } (String::from_utf8_lossy(&tail)) } }
            p { (link(&format!("/jobs/{id}/log"), "Download the whole log")) }
        }
    };
    let rest = html! {
        @if !files.is_empty() {
            h2 { "Files" }
            ul { @for file in files { li { (link(&format!("/jobs/{id}/outputs/{}", file.attempt), format!("job-{id}-{}.tar", file.attempt))) " (" (in_words(file.bytes)) ")" } } }
            (more_files)
        }
        @if !attempts.is_empty() { h2 { "Attempts" } (attempt_rows(&job, attempts, user)) (query.older(next)) }
    };
    let spread = html! {
        @if let Some(report) = sweeps::report(&job, desk.now) { (sweep(&report)) } @else if job.request.array.is_some() { (array(&shown)) }
    };
    let body = html! {
        (live("summary", &summary)) (live("spread", &spread))
        h2 { "Command" } pre.command tabindex="0" { (String::from_iter(command.chars().take(COMMAND_LETTERS))) @if command.chars().nth(COMMAND_LETTERS).is_some() { "…" } }
        h2 { "Output" } (live("output", &output)) (live("rest", &rest))
    };
    Ok((format!("Job {id}: {}", shown.name), body))
}

fn summary(
    job: &wire::Job,
    usage: Option<&feira_core::model::monitor::Usage>,
    user: &User,
) -> Markup {
    let is_single = phrases::tasks(job.tasks).is_none() && job.sweep.is_none();
    let ran = job
        .started_at
        .filter(|_| is_single && !job.state.has_ended())
        .map_or(job.used, |at| feira_api::clock::now() - at);
    let ran = if job.state.has_ended() {
        ran
    } else {
        ran.round_up(feira_core::Span::SECOND)
    };
    let used = html! {
        (ran.to_string()) @if is_single { " of " (job.time.to_string()) " " (gauge(Some((ran.secs_f64() / job.time.secs_f64()).min(1.0)))) } @else { " in all" }
        @if let Some(usage) = usage.filter(|_| is_single).and_then(phrases::usage) { small { (usage) } }
    };
    let promise = job.promise.as_ref().map(|promise| {
        html! { "by " (time(promise.deadline, user)) " (" (phrases::grade(promise.grade, promise.confidence)) ") " (super::jobs::verdict(promise)) }
    });
    let cost = html! { (job.cost.to_string()) " credits" @if !job.state.has_ended() { " so far, " (job.max_cost.to_string()) " at most" } };
    facts([
        (
            "User",
            Some(
                html! { (job.user.as_str()) @if job.payer != job.user { ", paid by " (job.payer.as_str()) } },
            ),
        ),
        (
            "Site",
            job.site
                .as_ref()
                .map(|site| link(&format!("/windows?site={site}"), site)),
        ),
        ("Promise", promise),
        ("Cost", Some(cost)),
        (
            "Requested",
            Some(text(format!(
                "{}, for up to {}",
                phrases::size(&job.resources),
                job.time
            ))),
        ),
        (
            "Given",
            job.given
                .as_ref()
                .map(|given| text(phrases::allocation(given))),
        ),
        ("Used", job.started_at.map(|_| used)),
        ("Submitted", Some(time(job.submitted_at, user))),
        ("Started", job.started_at.map(|at| time(at, user))),
        ("Ended", job.ended_at.map(|at| time(at, user))),
        ("Exit code", job.exit_code.map(text)),
    ])
}

fn attempt_rows(job: &Job, attempts: Vec<Attempt>, user: &User) -> Markup {
    let rows = attempts.into_iter().map(|attempt| {
        let index = |place| job.request.array.as_ref()?.index(place);
        let indices = index(attempt.tasks.first)
            .zip(index(attempt.tasks.first + attempt.tasks.count.saturating_sub(1)));
        let work = attempt.lease.map(|lease| lease.part.to_string()).or(indices.map(|(first, last)| {
            if first == last { format!("task {first}") } else { format!("tasks {first} to {last}") }
        }));
        let attempt = views::attempt(attempt);
        [
            text(attempt.id),
            html! { (badge(&attempt.state)) @if let Some(note) = &attempt.note { small { (words(note)) } } },
            text(attempt.site),
            or_dash(attempt.engine_id),
            or_dash(work),
            attempt.started_at.map_or_else(|| text("–"), |at| time(at, user)),
            or_dash(Some(attempt.used).filter(|used| *used > feira_core::Span::ZERO)),
        ]
    });
    table(
        [
            "Attempt", "State", "Site", "Id there", "Work", "Started", "Used#",
        ],
        rows,
    )
}

fn array(job: &wire::Job) -> Markup {
    let TaskCounts {
        waiting,
        queued,
        running,
        completed,
        failed,
        timed_out,
        cancelled,
    } = job.tasks;
    let counts = [
        ("completed", completed),
        ("failed", failed),
        ("timed out", timed_out),
        ("cancelled", cancelled),
        ("running", running),
        ("queued", queued),
        ("waiting", waiting),
    ];
    let parts = counts
        .into_iter()
        .filter(|(_, count)| *count > 0)
        .map(|(state, count)| (state.to_owned(), f64::from(count)));
    html! {
        h2 { "Tasks" }
        p { (phrases::tasks(job.tasks).unwrap_or_default()) }
        (chart(stacked_bars("Tasks by state", &Axis::linear("tasks", Unit::Number), &[(String::new(), parts.collect())])))
        @if !job.failed_tasks.is_empty() { p { "Failed: " (Vec::from_iter(job.failed_tasks.iter().map(u64::to_string)).join(", ")) } }
    }
}

fn sweep(report: &SweepReport) -> Markup {
    let (progress, mut shares) = (&report.progress, [0.0; PIECES]);
    let place = |number: wire::Number| {
        (number - progress.range.start).as_f64() / progress.range.size().as_f64() * PIECES as f64
    };
    for (start, end) in report
        .covered
        .iter()
        .map(|part| (place(part.start), place(part.end)))
    {
        for (piece, share) in shares
            .iter_mut()
            .enumerate()
            .take(end.ceil() as usize)
            .skip(start as usize)
        {
            *share += end.min(piece as f64 + 1.0) - start.max(piece as f64);
        }
    }
    let rates = report.machines.iter().take(MACHINES).filter_map(|machine| {
        let name = machine
            .machine
            .as_ref()
            .map(|name| format!("/{name}"))
            .unwrap_or_default();
        Some((
            format!(
                "{}{name}{}",
                machine.site,
                if machine.gpu { " (GPU)" } else { "" }
            ),
            vec![machine.rate?],
        ))
    });
    let rates = Vec::from_iter(rates);
    let left = progress
        .left
        .map(|left| format!(", {} left", feira_charts::brief_duration(left.secs_f64())))
        .unwrap_or_default();
    html! {
        h2 { "Coverage" }
        (chart(strip(&format!("{} searched{left}", percent(progress.share)), &format!("of the range {}", progress.range), &shares)))
        @if !rates.is_empty() { (chart(bars("The rate of one slot, on the machines that have searched most", &Axis::linear("numbers a second", Unit::Number), &["rate"], &rates))) }
        @if let Some((efficiency, advice)) = report.efficiency.zip(report.advice.as_ref()) { p { "Efficiency " (percent(efficiency)) ": " (words(advice)) "." } }
    }
}
