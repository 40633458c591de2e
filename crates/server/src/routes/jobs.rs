//! Following jobs: their state, log and outputs. A user sees their own and those that their groups pay for, an administrator all.

use std::borrow::Cow;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use feira_api::wire::{Job, JobState, LONGEST_WAIT, Log, Output};
use feira_core::{AttemptId, JobId, Span};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Path, Query, User};
use super::{App, Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::{Desk, Look, Topic};
use crate::store::JobFilter;
use crate::words::Words;
use crate::{files, views};

const LONGEST_LIST: u32 = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_jobs))
        .routes(routes!(show_job))
        .routes(routes!(cancel))
        .routes(routes!(log))
        .routes(routes!(list_outputs))
        .routes(routes!(download_outputs))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Page {
    /// Whether ended jobs are listed too.
    #[serde(default)]
    all: bool,
    /// The id of the last job of the page before.
    before: Option<u64>,
    /// At most 1,000, which is the default.
    limit: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Patience {
    /// Whether to wait, for up to 20 s, for the job's end or for more of its log.
    #[serde(default)]
    wait: bool,
    /// A shorter time to wait, in seconds.
    wait_s: Option<Span>,
}

impl Patience {
    fn span(&self) -> Span {
        self.wait_s
            .unwrap_or(if self.wait { LONGEST_WAIT } else { Span::ZERO })
    }
}

#[derive(Clone, Copy, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Cursor {
    /// The `next` of the answer before.
    #[serde(default)]
    after: u64,
    /// Ends a wait as soon as the job's state is another.
    state: Option<JobState>,
    /// And as soon as its promise's `at_risk` is another.
    at_risk: Option<bool>,
}

/// The open jobs, newest first.
#[utoipa::path(get, path = "/jobs", params(Page), responses((status = OK, body = Vec<Job>)))]
async fn list_jobs(State(app): Shared, user: User, Query(page): Query<Page>) -> Answer<Vec<Job>> {
    let listed = app.hub.call(move |desk| {
        let filter = JobFilter {
            only_open: !page.all,
            before: page.before,
            ..user.jobs(desk)
        };
        let found = desk.store.find_jobs(
            &filter,
            page.limit.unwrap_or(LONGEST_LIST).min(LONGEST_LIST) as usize,
            usize::MAX,
        )?;
        let words = Words {
            zone: &user.zone,
            now: desk.now,
        };
        Ok(Json(
            found
                .jobs
                .iter()
                .map(|job| views::job(job, &desk.broker, &words))
                .collect(),
        ))
    });
    listed.await
}

/// One job, with its command and its latest 1,000 attempts.
#[utoipa::path(get, path = "/jobs/{id}", params(("id" = u64, Path), Patience), responses((status = OK, body = Job)))]
async fn show_job(
    State(app): Shared,
    user: User,
    Path(id): Path<JobId>,
    Query(patience): Query<Patience>,
) -> Answer<Job> {
    if patience.span() > Span::ZERO {
        let user = user.clone();
        let look = move |desk: &mut Desk| match find(desk, &user, id)?.progress.ended_at {
            Some(_) => Ok(Look::Ready(())),
            None => Ok(Look::Stale(())),
        };
        app.hub.watch(Topic::Job(id), patience.span(), look).await?;
    }
    let shown = app.hub.call(move |desk| {
        let job = view(desk, &user, id)?;
        let attempts = desk
            .store
            .attempts(id, u64::MAX, LONGEST_LIST)?
            .into_iter()
            .map(views::attempt)
            .collect();
        Ok(Json(Job {
            command: Some(desk.store.payload(id)?.program.words()),
            attempts: Some(attempts),
            ..job
        }))
    });
    shown.await
}

/// Stops a job. It ends once its site confirms that. An ended job is left as it is.
#[utoipa::path(post, path = "/jobs/{id}/cancel", params(("id" = u64, Path)), responses((status = OK, body = Job)))]
async fn cancel(State(app): Shared, user: User, Path(id): Path<JobId>) -> Answer<Job> {
    app.hub
        .call(move |desk| stop(desk, &user, id).map(Json))
        .await
}

pub fn stop(desk: &mut Desk, user: &User, id: JobId) -> Result<Job, Error> {
    check_control(desk, user, id)?;
    desk.broker.cancel(id, desk.now);
    desk.save()?;
    view(desk, user, id)
}

/// What a job has printed.
#[utoipa::path(get, path = "/jobs/{id}/log", params(("id" = u64, Path), Patience, Cursor), responses((status = OK, body = Log)))]
async fn log(
    State(app): Shared,
    user: User,
    Path(id): Path<JobId>,
    Query(patience): Query<Patience>,
    Query(cursor): Query<Cursor>,
) -> Answer<Log> {
    let look = move |desk: &mut Desk| {
        let job = view(desk, &user, id)?;
        let page = desk.store.log(id, cursor.after)?;
        let reported = !page.chunks.is_empty()
            || job.state.has_ended()
            || cursor
                .at_risk
                .zip(job.promise.as_ref())
                .is_some_and(|(seen, promise)| seen != promise.at_risk)
            || cursor.state.is_some_and(|seen| seen != job.state);
        let log = Json(Log {
            chunks: page.chunks,
            next: page.next,
            more: page.more,
            job,
        });
        Ok(if reported {
            Look::Ready(log)
        } else {
            Look::Stale(log)
        })
    };
    app.hub.watch(Topic::Job(id), patience.span(), look).await
}

/// The archives that a portable job's attempts returned.
#[utoipa::path(get, path = "/jobs/{id}/outputs", params(("id" = u64, Path)), responses((status = OK, body = Vec<Output>)))]
async fn list_outputs(
    State(app): Shared,
    user: User,
    Path(id): Path<JobId>,
) -> Answer<Vec<Output>> {
    app.hub
        .call(move |desk| outputs(desk, &user, id).map(Json))
        .await
}

/// One of those archives.
#[utoipa::path(
    get,
    path = "/jobs/{id}/outputs/{attempt}",
    params(("id" = u64, Path), ("attempt" = u64, Path)),
    responses((status = OK, content_type = "application/x-tar"))
)]
async fn download_outputs(
    State(app): Shared,
    user: User,
    Path((id, attempt)): Path<(JobId, AttemptId)>,
) -> Result<Response, Error> {
    send_outputs(&app, user, id, attempt).await
}

pub async fn send_outputs(
    app: &App,
    user: User,
    id: JobId,
    attempt: AttemptId,
) -> Result<Response, Error> {
    if !app
        .hub
        .call(move |desk| outputs(desk, &user, id))
        .await?
        .iter()
        .any(|output| output.attempt == attempt)
    {
        return Err(Error::NotFound(format!(
            "job {id} has no outputs of attempt {attempt}"
        )));
    }
    files::send(&app.files.outputs(attempt)).await
}

pub fn view(desk: &Desk, user: &User, id: JobId) -> Result<Job, Error> {
    Ok(views::job(
        &*find(desk, user, id)?,
        &desk.broker,
        &Words {
            zone: &user.zone,
            now: desk.now,
        },
    ))
}

pub fn check_control(desk: &Desk, user: &User, id: JobId) -> Result<(), Error> {
    let job = find(desk, user, id)?;
    let is_manager = desk
        .broker
        .group(&job.payer)
        .is_ok_and(|group| group.manager == user.name);
    (user.acts_for(&job.user) || is_manager)
        .then_some(())
        .ok_or_else(|| {
            Error::Forbidden(format!(
                "only its user or the manager of `{}` may cancel or pause job {id}",
                job.payer
            ))
        })
}

fn outputs(desk: &Desk, user: &User, id: JobId) -> Result<Vec<Output>, Error> {
    find(desk, user, id)?;
    Ok(desk.store.outputs(id)?)
}

/// Another user's job is answered as one that does not exist.
pub fn find<'a>(
    desk: &'a Desk,
    user: &User,
    id: JobId,
) -> Result<Cow<'a, feira_core::work::job::Job>, Error> {
    let job = match desk.broker.job(id) {
        Some(open) => Some(Cow::Borrowed(open)),
        None => desk.store.job(id)?.map(Cow::Owned),
    };
    job.filter(|job| user.acts_for(&job.user) || user.sees(desk, &job.payer))
        .ok_or_else(|| Error::NotFound(format!("you have no job {id}")))
}
