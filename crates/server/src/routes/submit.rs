//! Quotes, uploads and submissions.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use feira_api::token::{digest, is_secret, random_hex};
use feira_api::wire::{Job, Quote, Submission, Uploaded};
use feira_core::broker;
use feira_core::model::limits::{Limits, NAME_BYTES};
use feira_core::model::number::Part;
use feira_core::model::request::{LogFiles, Payload, Program, Request};
use feira_core::model::search::Search;
use feira_core::model::trial;
use utoipa_axum::routes;

use super::extract::{Body, User};
use super::jobs::view;
use super::{App, Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::{Desk, Look, Topic};
use crate::views;
use crate::words::Words;

/// The most tags, dependencies and options of one job.
const MOST_ITEMS: usize = 10_000;
/// About what Linux takes as one argument.
const MOST_OPTION_BYTES: usize = 128 << 10;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(quote))
        .routes(routes!(upload))
        .routes(routes!(submit))
}

/// What each site would do for a job. Nothing is held or booked.
#[utoipa::path(post, path = "/quotes", request_body = Request, responses((status = OK, body = Quote)))]
async fn quote(State(app): Shared, user: User, Body(request): Body<Request>) -> Answer<Quote> {
    offers(&app, user, request).await
}

pub async fn offers(app: &App, user: User, request: Request) -> Answer<Quote> {
    app.await_first_schedules().await?;
    let quoted = once_tried(app, move |desk, may_wait| {
        let words = Words {
            zone: &user.zone,
            now: desk.now,
        };
        let submission = look_up(desk, &user, request.clone())?;
        if may_wait && desk.broker.ask_engines(&submission, desk.now) {
            return Ok(None);
        }
        let quote = desk.broker.quote(&submission, desk.now);
        let quote = quote.map_err(|rejection| words.rejection(rejection, &submission.request))?;
        Ok(Some(views::quote(
            &quote,
            &submission,
            &desk.broker,
            &words,
        )))
    });
    quoted.await
}

/// Takes a tar archive of inputs, and keeps it for a day and while a job needs it.
#[utoipa::path(post, path = "/files", request_body(content_type = "application/octet-stream"), responses((status = OK, body = Uploaded)))]
async fn upload(State(app): Shared, user: User, body: axum::body::Body) -> Answer<Uploaded> {
    let id = random_hex()?;
    app.files
        .receive(body, &app.files.inputs(&id), app.limits.files_bytes)
        .await?;
    let noted = app.hub.call(move |desk| {
        desk.store.add_inputs(&id, &user.name, desk.now)?;
        Ok(Json(Uploaded { id }))
    });
    noted.await
}

/// Takes the best offer for a job, or refuses it with the cause and what would work.
#[utoipa::path(post, path = "/jobs", request_body = Submission, responses((status = OK, body = Job)))]
async fn submit(State(app): Shared, user: User, Body(submission): Body<Submission>) -> Answer<Job> {
    take(&app, user, submission).await
}

pub async fn take(app: &App, user: User, submission: Submission) -> Answer<Job> {
    let Submission {
        mut request,
        mut payload,
        key,
    } = submission;
    check(&payload, &request, app.limits)?;
    if key.as_ref().is_some_and(|key| key.len() > NAME_BYTES) {
        return Err(Error::TooLarge(format!(
            "a key may have at most {NAME_BYTES} bytes"
        )));
    }
    for env in [&mut payload.env].into_iter().chain(
        payload
            .origin
            .as_mut()
            .and_then(|origin| origin.env.as_mut()),
    ) {
        env.retain(|name, value| !is_secret(name, value));
    }
    request.name.get_or_insert_with(|| payload.program.name());
    let kind = digest(
        &serde_json::to_vec(&(&user.name, &payload.program, &payload.env)).unwrap_or_default(),
    );
    let files = app.files.clone();
    app.await_first_schedules().await?;
    let submitted = once_tried(app, move |desk, may_wait| {
        if let Some(id) = key
            .as_ref()
            .map(|key| desk.store.job_of_key(&user.name, key))
            .transpose()?
            .flatten()
        {
            return view(desk, &user, id).map(Some);
        }
        if let Some(id) = &payload.inputs
            && !desk.store.has_inputs(id, &user.name)?
        {
            return Err(Error::Invalid(
                "the inputs are not an upload of yours from the last day".into(),
            ));
        }
        let input_bytes = payload
            .inputs
            .as_ref()
            .map_or(Ok(0), |id| files.inputs(id).metadata().map(|it| it.len()))?;
        let submission = look_up(
            desk,
            &user,
            Request {
                input_bytes,
                ..request.clone()
            },
        )?;
        if may_wait && desk.broker.ask_engines(&submission, desk.now) {
            return Ok(None);
        }
        let words = Words {
            zone: &user.zone,
            now: desk.now,
        };
        let (id, offer) = desk
            .broker
            .take_offer(submission, desk.now)
            .map_err(|rejection| words.rejection(rejection, &request))?;
        desk.broker.set_kind(id, kind);
        desk.store.add_payload(id, &payload)?;
        key.iter()
            .try_for_each(|key| desk.store.add_key(&user.name, key, id))?;
        desk.save()?;
        let remarks = offer.map(|offer| {
            words.choices(
                &offer,
                &user.name,
                &request,
                &desk.broker.sites()[&offer.site],
            )
        });
        Ok(Some(Job {
            remarks: remarks.unwrap_or_default(),
            ..view(desk, &user, id)?
        }))
    });
    submitted.await
}

/// Calls `work` again as engines answer their trials, for as long as it returns nothing. When the time is up it is
/// told not to wait.
async fn once_tried<T: Send + 'static>(
    app: &App,
    work: impl Fn(&mut Desk, bool) -> Result<Option<T>, Error> + Send + Sync + 'static,
) -> Answer<T> {
    let work = Arc::new(work);
    let patiently = Arc::clone(&work);
    let look = move |desk: &mut Desk| {
        Ok(patiently(desk, true)?.map_or(Look::Stale(None), |done| Look::Ready(Some(done))))
    };
    let done = match app.hub.watch(Topic::Trials, trial::PATIENCE, look).await? {
        None => app.hub.call(move |desk| work(desk, false)).await?,
        done => done,
    };
    done.map(Json)
        .ok_or_else(|| Error::Unavailable("the sites' engines gave no answer".into()))
}

/// Adds what the store knows of the ended jobs that the request comes after.
fn look_up(desk: &Desk, user: &User, request: Request) -> Result<broker::Submission, Error> {
    let lists = [
        request.after.len(),
        request.needs.len(),
        request.slurm_options.len(),
        request.sbatch.as_ref().map_or(0, Vec::len),
        request.resources.features.len(),
    ];
    if lists.iter().any(|length| *length > MOST_ITEMS) {
        return Err(Error::TooLarge(format!(
            "a job may have at most {MOST_ITEMS} tags, dependencies or options"
        )));
    }
    let arguments = request
        .sbatch
        .iter()
        .flatten()
        .chain(request.slurm_options.iter().map(|option| &option.argument));
    if arguments.clone().map(String::len).sum::<usize>() > MOST_OPTION_BYTES {
        return Err(Error::TooLarge(format!(
            "a job's options for Slurm may have at most {MOST_OPTION_BYTES} bytes"
        )));
    }
    if let Some(odd) = arguments
        .into_iter()
        .find(|argument| !argument.starts_with('-') || argument.contains('\0'))
    {
        return Err(Error::Invalid(format!(
            "`{odd:.80}` is no option of `sbatch`"
        )));
    }
    let mut ended = BTreeMap::new();
    for &id in request
        .after
        .iter()
        .filter(|&&id| desk.broker.job(id).is_none())
    {
        let own = desk.store.job(id)?.filter(|job| job.user == user.name);
        ended.extend(
            own.and_then(|job| job.final_state())
                .map(|state| (id, state)),
        );
    }
    Ok(broker::Submission {
        user: user.name.clone(),
        request,
        ended,
    })
}

fn check(payload: &Payload, request: &Request, limits: Limits) -> Result<(), Error> {
    let (own, gpus) = (
        payload.program.words(),
        payload.gpu_program.as_ref().map(Program::words),
    );
    let words = [&own[..], gpus.as_deref().unwrap_or_default()].concat();
    let has_no_start = [&own]
        .into_iter()
        .chain(&gpus)
        .any(|words| !Part::is_named("start", words));
    let origin_env = payload
        .origin
        .iter()
        .flat_map(|origin| origin.env.iter().flatten());
    let env = || payload.env.iter().chain(origin_env.clone());
    let texts = || {
        words
            .iter()
            .chain(env().flat_map(|(name, value)| [name, value]))
    };
    let script = match &payload.program {
        Program::Script { text, .. } => text.len(),
        Program::Command(_) => 0,
    };
    if script.max(texts().map(String::len).sum()) as u64 > limits.script_bytes {
        let most = feira_formats::size::in_words(limits.script_bytes);
        return Err(Error::TooLarge(format!(
            "a script, or a command with its environment, may have at most {most}"
        )));
    }
    let faults = [
        (
            words.first().is_none_or(String::is_empty),
            "the command is empty",
        ),
        (
            texts().any(|text| text.contains('\0')),
            "a command or variable cannot hold a NUL byte",
        ),
        (
            env().any(|(name, _)| name.is_empty() || name.contains('=')),
            "a variable needs a name without `=`",
        ),
        (
            !request.portable && request.filesystem.is_some() && payload.origin.is_none(),
            "a job that runs in place needs `origin`, the directory that it was submitted in",
        ),
        (
            request.sweep.is_some() && has_no_start,
            Search::NEEDS_A_START,
        ),
        (
            request.sweep.is_some_and(|search| search.gpu_slots) != gpus.is_some()
                || matches!(payload.gpu_program, Some(Program::Script { .. })),
            "`gpu_program` is a command, and goes with a sweep's `gpu_slots`",
        ),
        (
            request.sweep.is_some() && payload.log_files != LogFiles::default(),
            "a sweep's output is its job's log, so it has no log files",
        ),
        (
            !request.portable && payload.inputs.is_some(),
            "only a portable job has inputs",
        ),
    ];
    faults
        .iter()
        .find(|(found, _)| *found)
        .map_or(Ok(()), |(_, fault)| Err(Error::Invalid((*fault).into())))
}
