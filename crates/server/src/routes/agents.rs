//! The agents' routes. A site reaches only its own open attempts.

use std::collections::BTreeSet;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use feira_api::wire::{
    Done, InHand, Join, Joined, LONGEST_WAIT, Orders, Progress, Received, Release, SiteReport,
    Stream, Tried, Work,
};
use feira_core::model::limits::NAME_BYTES;
use feira_core::model::order::Place;
use feira_core::work::attempt::Attempt;
use feira_core::{AttemptId, SiteName, Span};
use utoipa_axum::routes;

use super::extract::{Agent, Body, Instance, Path};
use super::{Routes, Shared};
use crate::error::{Answer, Error};
use crate::files;
use crate::hub::{Desk, Look, Topic};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(join))
        .routes(routes!(schedule))
        .routes(routes!(orders))
        .routes(routes!(tried))
        .routes(routes!(report))
        .routes(routes!(inputs))
        .routes(routes!(outputs))
}

/// Tells an agent which site it serves.
#[utoipa::path(post, path = "/agent/join", request_body = Join, responses((status = OK, body = Joined)))]
async fn join(State(app): Shared, Agent(site): Agent, Body(join): Body<Join>) -> Answer<Joined> {
    Release::agree(&join.release, &Release::this()).map_err(Error::Refused)?;
    let joined = app.hub.call(move |desk| {
        claim(desk, &site, &join.instance)?;
        let owner = desk.broker.sites()[&site].profile.owner.clone();
        Ok(Json(Joined {
            site,
            owner,
            limits: desk.broker.limits(),
            release: Release::this(),
        }))
    });
    joined.await
}

/// Takes a site's terms and schedule. One that is past the limits becomes the site's `trouble`.
#[utoipa::path(post, path = "/agent/schedule", request_body = SiteReport, responses((status = OK, body = Done)))]
async fn schedule(
    State(app): Shared,
    Agent(site): Agent,
    instance: Instance,
    Body(mut report): Body<SiteReport>,
) -> Answer<Done> {
    if let Some(Err(excess)) = report
        .schedule
        .as_ref()
        .map(|schedule| schedule.check(&report.agent_policy))
    {
        (report.schedule, report.trouble) = (None, Some(excess.to_string()));
    }
    let taken = app.hub.call(move |desk| {
        instance.check(desk, &site)?;
        match report.schedule {
            Some(schedule) => {
                desk.broker
                    .handle_schedule(&site, report.agent_policy, &schedule, desk.now)
            }
            None => {
                let trouble = report
                    .trouble
                    .unwrap_or_default()
                    .chars()
                    .take(1000)
                    .collect();
                desk.broker.handle_trouble(&site, trouble, desk.now);
            }
        }
        Ok(Json(Done {}))
    });
    taken.await
}

/// What an agent should start and stop, as soon as there is anything.
#[utoipa::path(post, path = "/agent/orders", request_body = InHand, responses((status = OK, body = Orders)))]
async fn orders(
    State(app): Shared,
    Agent(site): Agent,
    Body(in_hand): Body<InHand>,
) -> Answer<Orders> {
    let InHand {
        instance,
        attempts,
        cancelling,
        recalling,
        wait,
    } = in_hand;
    let [attempts, cancelling, recalling] =
        [attempts, cancelling, recalling].map(BTreeSet::from_iter);
    let topic = Topic::Orders(site.clone());
    let look = move |desk: &mut Desk| {
        claim(desk, &site, &instance)?;
        let is_new = desk
            .instances
            .insert(site.clone(), instance.clone())
            .as_ref()
            != Some(&instance);
        let instructions =
            desk.broker
                .handle_call(&site, &attempts, &cancelling, &recalling, desk.now);
        let mut start = Vec::new();
        for order in instructions.start {
            let mut payload = desk.store.payload(order.job)?;
            payload.origin.take_if(|_| order.place != Place::Origin);
            if let Some(program) = payload
                .gpu_program
                .take()
                .filter(|_| order.lease.is_some_and(|lease| lease.on_gpu))
            {
                payload.program = program;
            }
            start.push(Work { order, payload });
        }
        let wants_schedule = !desk.broker.sites()[&site].has_schedule();
        let reported = is_new
            || !(start.is_empty()
                && instructions.cancel.is_empty()
                && instructions.recall.is_empty()
                && instructions.missing.is_empty()
                && instructions.trials.is_empty());
        let orders = Json(Orders {
            start,
            cancel: instructions.cancel,
            recall: instructions.recall,
            missing: instructions.missing,
            trials: instructions.trials,
            wants_schedule,
        });
        Ok(if reported {
            Look::Ready(orders)
        } else {
            Look::Stale(orders)
        })
    };
    app.hub
        .watch(topic, if wait { LONGEST_WAIT } else { Span::ZERO }, look)
        .await
}

/// Takes an engine's word on a request that the broker has asked its agent to try.
#[utoipa::path(post, path = "/agent/trials", request_body = Tried, responses((status = OK, body = Done)))]
async fn tried(
    State(app): Shared,
    Agent(site): Agent,
    instance: Instance,
    Body(tried): Body<Tried>,
) -> Answer<Done> {
    let taken = app.hub.call(move |desk| {
        instance.check(desk, &site)?;
        desk.broker
            .handle_trial_answer(&site, tried.key, tried.answer, desk.now);
        Ok(Json(Done {}))
    });
    taken.await
}

/// Takes the progress and the log of an attempt.
#[utoipa::path(post, path = "/agent/reports", request_body = Progress, responses((status = OK, body = Received)))]
async fn report(
    State(app): Shared,
    Agent(site): Agent,
    instance: Instance,
    Body(progress): Body<Progress>,
) -> Answer<Received> {
    let taken = app.hub.call(move |desk| {
        instance.check(desk, &site)?;
        let id = progress.report.attempt;
        let Ok(attempt) = own(desk, &site, id) else {
            return Ok(Json(Received {
                closed: true,
                ..Received::default()
            }));
        };
        let Progress { mut report, log } = progress;
        let received = desk
            .store
            .append_log(attempt, &log, desk.broker.limits().log_bytes)?;
        if attempt.lease.is_some() {
            let has_failed = attempt
                .reported
                .pieces
                .iter()
                .chain(&report.results)
                .any(|result| !result.is_success());
            if let Some(ending) = report.ending.as_mut().filter(|_| has_failed) {
                ending.note = desk.store.last_words(id)?.or(ending.note.take());
            }
            if log
                .iter()
                .any(|chunk| chunk.stream == Stream::Stdout && chunk.data.contains(&b'\n'))
            {
                desk.broker.handle_line(&site, id, desk.now);
            }
        }
        desk.broker.handle_report(&site, report, desk.now);
        let results = desk
            .broker
            .attempt(id)
            .map(|attempt| attempt.reported.results);
        Ok(Json(Received {
            results: results.unwrap_or(0),
            closed: results.is_none(),
            ..received
        }))
    });
    taken.await
}

/// The archive of an attempt's inputs.
#[utoipa::path(get, path = "/agent/attempts/{id}/inputs", params(("id" = u64, Path)), responses((status = OK, content_type = "application/x-tar")))]
async fn inputs(
    State(app): Shared,
    Agent(site): Agent,
    Path(id): Path<AttemptId>,
) -> Result<Response, Error> {
    let inputs = app
        .hub
        .call(move |desk| Ok(desk.store.payload(own(desk, &site, id)?.job)?.inputs))
        .await?;
    let inputs = inputs.ok_or_else(|| Error::NotFound(format!("attempt {id} has no inputs")))?;
    files::send(&app.files.inputs(&inputs)).await
}

/// Takes the archive of an attempt's outputs, in place of any earlier one.
#[utoipa::path(
    post,
    path = "/agent/attempts/{id}/outputs",
    params(("id" = u64, Path)),
    request_body(content_type = "application/octet-stream"),
    responses((status = OK, body = Done))
)]
async fn outputs(
    State(app): Shared,
    Agent(site): Agent,
    instance: Instance,
    Path(id): Path<AttemptId>,
    body: axum::body::Body,
) -> Answer<Done> {
    let others = app.hub.call(move |desk| {
        instance.check(desk, &site)?;
        let outputs = desk.store.outputs(own(desk, &site, id)?.job)?;
        Ok(outputs
            .iter()
            .filter(|output| output.attempt != id)
            .map(|output| output.bytes)
            .sum())
    });
    let room = app.limits.files_bytes.saturating_sub(others.await?);
    let bytes = app
        .files
        .receive(body, &app.files.outputs(id), room)
        .await?;
    app.hub
        .call(move |desk| Ok(desk.store.add_output(id, bytes)?))
        .await?;
    Ok(Json(Done {}))
}

fn claim(desk: &mut Desk, site: &SiteName, instance: &str) -> Result<(), Error> {
    if instance.len() > NAME_BYTES {
        return Err(Error::TooLarge(format!(
            "an instance's name may have at most {NAME_BYTES} bytes"
        )));
    }
    desk.broker.site(site).map_err(|_| Error::Unauthorized)?;
    Ok(desk.broker.admit_agent(site, instance, desk.now)?)
}

fn own<'a>(desk: &'a Desk, site: &SiteName, id: AttemptId) -> Result<&'a Attempt, Error> {
    let attempt = desk
        .broker
        .attempt(id)
        .filter(|attempt| attempt.site == *site && attempt.ordered_at.is_some());
    attempt.ok_or_else(|| Error::NotFound(format!("`{site}` has no open attempt {id}")))
}
