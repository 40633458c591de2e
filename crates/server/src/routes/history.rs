//! The sites' job histories: taking them in, learning from them, and giving them out.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{HistoryBatch, HistoryPage, Imported};
use feira_core::SiteName;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{OpenBody, Path, Query};
use super::{Routes, Shared};
use crate::caller::User;
use crate::error::Answer;
use crate::operations::agents::Agent;
use crate::operations::history;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_history))
        .routes(routes!(import))
        .routes(routes!(feed))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Page {
    site: Option<SiteName>,
    /// The `next` of the page before.
    #[serde(default)]
    after: u64,
}

/// Job histories: all of the caller's sites', and elsewhere the caller's own jobs. An administrator
/// sees all.
#[utoipa::path(get, path = "/history", params(Page), responses((status = OK, body = HistoryPage)))]
async fn list_history(
    State(app): Shared,
    user: User,
    Query(page): Query<Page>,
) -> Answer<HistoryPage> {
    Ok(Json(
        history::list(&app, user, page.site, page.after).await?,
    ))
}

/// Adds to a site's history. For its owner, and for administrators, who may also do so before the
/// site is added.
#[utoipa::path(post, path = "/sites/{name}/history", params(("name" = String, Path)), request_body = HistoryBatch, responses((status = OK, body = Imported)))]
async fn import(
    State(app): Shared,
    user: User,
    Path(site): Path<SiteName>,
    OpenBody(batch): OpenBody<HistoryBatch>,
) -> Answer<Imported> {
    Ok(Json(history::import(&app, user, site, batch).await?))
}

/// Takes what is new in the history of the agent's site.
#[utoipa::path(post, path = "/agent/history", request_body = HistoryBatch, responses((status = OK, body = Imported)))]
async fn feed(
    State(app): Shared,
    agent: Agent,
    OpenBody(batch): OpenBody<HistoryBatch>,
) -> Answer<Imported> {
    Ok(Json(history::feed(&app, agent.site, batch).await?))
}
