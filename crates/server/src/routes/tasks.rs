//! A job's tasks. A plain job has one, of index 0.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{JobState, TASKS_PER_CALL, Task};
use feira_core::JobId;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Path, Query};
use super::jobs::Patience;
use super::{Routes, Shared};
use crate::caller::User;
use crate::error::Answer;
use crate::operations::tasks;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_tasks))
        .routes(routes!(show_task))
        .routes(routes!(cancel_task))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Page {
    /// The one state whose tasks are wanted.
    state: Option<JobState>,
    /// The index of the last task of the page before.
    after: Option<u64>,
    /// How many to give: at most 10,000, which is the default.
    limit: Option<usize>,
}

/// A job's tasks, by index.
#[utoipa::path(get, path = "/jobs/{id}/tasks", params(("id" = u64, Path), Page), responses((status = OK, body = Vec<Task>)))]
async fn list_tasks(
    State(app): Shared,
    user: User,
    Path(id): Path<JobId>,
    Query(page): Query<Page>,
) -> Answer<Vec<Task>> {
    let most = page.limit.unwrap_or(TASKS_PER_CALL).min(TASKS_PER_CALL);
    Ok(Json(
        tasks::list(&app, user, id, page.state, page.after, most).await?,
    ))
}

/// One task.
#[utoipa::path(
    get,
    path = "/jobs/{id}/tasks/{task}",
    params(("id" = u64, Path), ("task" = u64, Path), Patience),
    responses((status = OK, body = Task))
)]
async fn show_task(
    State(app): Shared,
    user: User,
    Path((id, index)): Path<(JobId, u64)>,
    Query(patience): Query<Patience>,
) -> Answer<Task> {
    Ok(Json(
        tasks::show(&app, user, id, index, patience.span()).await?,
    ))
}

/// Stops one task, and leaves the others alone. It ends once its site confirms that.
#[utoipa::path(
    post,
    path = "/jobs/{id}/tasks/{task}/cancel",
    params(("id" = u64, Path), ("task" = u64, Path)),
    responses((status = OK, body = Task))
)]
async fn cancel_task(
    State(app): Shared,
    user: User,
    Path((id, index)): Path<(JobId, u64)>,
) -> Answer<Task> {
    Ok(Json(tasks::cancel(&app, user, id, index).await?))
}
