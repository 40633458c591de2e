//! The sites' job histories: taking them in, learning from them, and giving them out.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use feira_api::wire::{HistoryBatch, HistoryPage, Imported};
use feira_core::SiteName;
use feira_core::predict::forecast::Forecaster;
use feira_core::predict::history::Record;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Agent, Body, Path, Query, User};
use super::{App, Routes, Shared};
use crate::error::{Answer, Error};
use crate::store::Novelty;

/// How many of a site's latest jobs its forecasts are learned from anew.
pub const LEARNED: u32 = 20_000;
const PAGE: u32 = 10_000;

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

/// Job histories: all of the caller's sites', and elsewhere the caller's own jobs. An administrator sees all.
#[utoipa::path(get, path = "/history", params(Page), responses((status = OK, body = HistoryPage)))]
async fn list_history(
    State(app): Shared,
    user: User,
    Query(page): Query<Page>,
) -> Answer<HistoryPage> {
    app.read(move |store| {
        store.history(
            page.site.as_ref(),
            (!user.administrator).then_some(&user.name),
            page.after,
            PAGE,
        )
    })
    .await
}

/// Adds to a site's history. For its owner, and for administrators, who may also do so before the site is added.
#[utoipa::path(post, path = "/sites/{name}/history", params(("name" = String, Path)), request_body = HistoryBatch, responses((status = OK, body = Imported)))]
async fn import(
    State(app): Shared,
    user: User,
    Path(site): Path<SiteName>,
    Body(batch): Body<HistoryBatch>,
) -> Answer<Imported> {
    let name = site.clone();
    let is_theirs = move |desk: &mut crate::hub::Desk| {
        Ok(user.administrator
            || desk
                .broker
                .sites()
                .get(&name)
                .is_some_and(|site| user.runs(desk, &site.profile.owner, &site.profile.keeper)))
    };
    if !app.hub.call(is_theirs).await? {
        return Err(Error::Forbidden(format!(
            "only the owner of `{site}` or an administrator may add to its history"
        )));
    }
    take(
        &app,
        site,
        HistoryBatch {
            live: false,
            ..batch
        },
        false,
    )
    .await
}

/// Takes what is new in the history of the agent's site.
#[utoipa::path(post, path = "/agent/history", request_body = HistoryBatch, responses((status = OK, body = Imported)))]
async fn feed(
    State(app): Shared,
    Agent(site): Agent,
    Body(batch): Body<HistoryBatch>,
) -> Answer<Imported> {
    take(&app, site, batch, true).await
}

async fn take(app: &App, site: SiteName, batch: HistoryBatch, followed: bool) -> Answer<Imported> {
    let HistoryBatch {
        records,
        more,
        live,
    } = batch;
    if records.len() > HistoryBatch::MOST_RECORDS {
        return Err(Error::TooLarge(format!(
            "a batch may have at most {} records",
            HistoryBatch::MOST_RECORDS
        )));
    }
    let _turn = app.learning.lock().await;
    let name = site.clone();
    let stored = app.hub.call(move |desk| {
        let (mut imported, mut reported) = (Imported::default(), Vec::new());
        for record in records {
            let record = Record {
                site: name.to_string(),
                ..record
            }
            .completed()
            .shortened();
            let novelty = desk.store.add_record(&record, followed)?;
            *match novelty {
                Novelty::New => &mut imported.added,
                Novelty::Changed => &mut imported.updated,
                Novelty::Known => &mut imported.known,
            } += 1;
            reported.extend((live && novelty != Novelty::Known).then_some(record));
        }
        if !reported.is_empty() {
            desk.broker.handle_history(&name, &reported);
        }
        Ok(Json(imported))
    });
    let imported = stored.await?;
    if !live && !more {
        learn_anew(app, site).await?;
    }
    Ok(imported)
}

/// Has each site's forecasts learned from its stored history, after a start.
pub async fn recall(app: Arc<App>) -> Result<(), Error> {
    for site in app.read(|store| store.sites_with_history()).await?.0 {
        let _turn = app.learning.lock().await;
        learn_anew(&app, site).await?;
    }
    Ok(())
}

/// Off the core's thread, since it takes a good part of a second.
async fn learn_anew(app: &App, site: SiteName) -> Result<(), Error> {
    let name = site.clone();
    let learned = app.read(move |store| {
        let mut forecaster = Box::<Forecaster>::default();
        forecaster.learn(&store.latest_records(&name, None, LEARNED)?);
        Ok(forecaster)
    });
    let Json(forecaster) = learned.await?;
    let installed = app.hub.call(move |desk| {
        desk.broker.set_forecaster(&site, forecaster);
        Ok(())
    });
    installed.await
}
