//! What a sweep has beside a job's routes.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{Job, SweepReport};
use feira_core::JobId;
use utoipa_axum::routes;

use super::extract::{Path, User};
use super::jobs::{check_control, find, view};
use super::{App, Routes, Shared};
use crate::error::{Answer, Error};
use crate::sweeps;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(report))
        .routes(routes!(pause))
        .routes(routes!(resume))
}

/// A sweep's coverage, and its efficiency by machine.
#[utoipa::path(get, path = "/jobs/{id}/sweep", operation_id = "sweep_report", params(("id" = u64, Path)), responses((status = OK, body = SweepReport)))]
async fn report(State(app): Shared, user: User, Path(id): Path<JobId>) -> Answer<SweepReport> {
    let found = app
        .hub
        .call(move |desk| Ok(sweeps::report(&*find(desk, &user, id)?, desk.now)));
    found
        .await?
        .map(Json)
        .ok_or_else(|| Error::Invalid(format!("job {id} is no sweep")))
}

/// Gives a sweep no new leases. Those that it has run on, and its promise is given up.
#[utoipa::path(post, path = "/jobs/{id}/pause", params(("id" = u64, Path)), responses((status = OK, body = Job)))]
async fn pause(State(app): Shared, user: User, Path(id): Path<JobId>) -> Answer<Job> {
    set_paused(&app, user, id, true).await
}

/// Lets a paused sweep go on.
#[utoipa::path(post, path = "/jobs/{id}/resume", operation_id = "resume_sweep", params(("id" = u64, Path)), responses((status = OK, body = Job)))]
async fn resume(State(app): Shared, user: User, Path(id): Path<JobId>) -> Answer<Job> {
    set_paused(&app, user, id, false).await
}

async fn set_paused(app: &App, user: User, id: JobId, is_paused: bool) -> Answer<Job> {
    let changed = app.hub.call(move |desk| {
        check_control(desk, &user, id)?;
        desk.broker.pause(id, is_paused, desk.now)?;
        desk.save()?;
        view(desk, &user, id).map(Json)
    });
    changed.await
}
