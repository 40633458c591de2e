//! The agents' routes. A site reaches only its own open attempts.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{
    Done, Heard, InHand, Join, Joined, Orders, Progress, Received, SiteReport, Tried,
};
use feira_core::AttemptId;
use utoipa_axum::routes;

use super::extract::{OpenBody, Path};
use super::{Routes, Shared};
use crate::error::Answer;
use crate::operations::agents::{self, Agent};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(join))
        .routes(routes!(schedule))
        .routes(routes!(orders))
        .routes(routes!(tried))
        .routes(routes!(report))
        .routes(routes!(exited))
}

/// Tells an agent which site it serves.
#[utoipa::path(post, path = "/agent/join", request_body = Join, responses((status = OK, body = Joined)))]
async fn join(State(app): Shared, agent: Agent, OpenBody(join): OpenBody<Join>) -> Answer<Joined> {
    Ok(Json(agents::join(&app, agent, join).await?))
}

/// Takes a site's terms and schedule. One that is past the limits becomes the site's `trouble`.
#[utoipa::path(post, path = "/agent/schedule", request_body = SiteReport, responses((status = OK, body = Heard)))]
async fn schedule(
    State(app): Shared,
    agent: Agent,
    OpenBody(report): OpenBody<SiteReport>,
) -> Answer<Heard> {
    Ok(Json(agents::take_schedule(&app, agent, report).await?))
}

/// What an agent should start and stop, as soon as there is anything.
#[utoipa::path(post, path = "/agent/orders", request_body = InHand, responses((status = OK, body = Orders)))]
async fn orders(
    State(app): Shared,
    agent: Agent,
    OpenBody(in_hand): OpenBody<InHand>,
) -> Answer<Orders> {
    Ok(Json(agents::orders(&app, agent, in_hand).await?))
}

/// Takes an engine's word on a request that the broker has asked its agent to try.
#[utoipa::path(post, path = "/agent/trials", request_body = Tried, responses((status = OK, body = Done)))]
async fn tried(State(app): Shared, agent: Agent, OpenBody(tried): OpenBody<Tried>) -> Answer<Done> {
    agents::take_trial_answer(&app, agent, tried).await?;
    Ok(Json(Done {}))
}

/// Takes the progress and the log of an attempt.
#[utoipa::path(post, path = "/agent/reports", request_body = Progress, responses((status = OK, body = Received)))]
async fn report(
    State(app): Shared,
    agent: Agent,
    OpenBody(progress): OpenBody<Progress>,
) -> Answer<Received> {
    Ok(Json(agents::take_progress(&app, agent, progress).await?))
}

/// Frees the CPUs of an attempt whose runner has exited, while its log and files are on their way.
#[utoipa::path(post, path = "/agent/attempts/{id}/exit", params(("id" = u64, Path)), responses((status = OK, body = Done)))]
async fn exited(State(app): Shared, agent: Agent, Path(id): Path<AttemptId>) -> Answer<Done> {
    agents::take_exit(&app, agent, id).await?;
    Ok(Json(Done {}))
}
