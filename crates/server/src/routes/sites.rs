//! Sites and their windows.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{
    Done, Drain, IssuedToken, NewConsent, NewSite, Outlook, Site, SiteChange, Window,
};
use feira_core::planning::windows::Filter;
use feira_core::{SiteName, Span};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Body, Path, Query};
use super::{Routes, Shared};
use crate::caller::User;
use crate::error::Answer;
use crate::operations::sites;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_sites, add_site))
        .routes(routes!(change_site))
        .routes(routes!(renew_site_token))
        .routes(routes!(remove_site))
        .routes(routes!(consent))
        .routes(routes!(drain))
        .routes(routes!(resume))
        .routes(routes!(windows))
        .routes(routes!(outlook))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wanted {
    site: Option<SiteName>,
    /// Free on one machine.
    cpus: Option<u32>,
    time_s: Option<Span>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Which {
    site: Option<SiteName>,
}

/// Every site, with its record.
#[utoipa::path(get, path = "/sites", responses((status = OK, body = Vec<Site>)))]
async fn list_sites(State(app): Shared, user: User) -> Answer<Vec<Site>> {
    Ok(Json(sites::list(&app, user).await?))
}

/// Adds a site, and gives its join token.
#[utoipa::path(post, path = "/sites", request_body = NewSite, responses((status = OK, body = IssuedToken)))]
async fn add_site(State(app): Shared, user: User, Body(new): Body<NewSite>) -> Answer<IssuedToken> {
    Ok(Json(sites::add(&app, user, new).await?))
}

/// Changes a site's prices and bounds. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}", params(("name" = String, Path)), request_body = SiteChange, responses((status = OK, body = Site)))]
async fn change_site(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
    Body(change): Body<SiteChange>,
) -> Answer<Site> {
    Ok(Json(sites::change(&app, user, name, change).await?))
}

/// Sets which of the caller's jobs may go to a site.
#[utoipa::path(post, path = "/sites/{name}/consent", params(("name" = String, Path)), request_body = NewConsent, responses((status = OK, body = Site)))]
async fn consent(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
    Body(new): Body<NewConsent>,
) -> Answer<Site> {
    Ok(Json(sites::consent(&app, user, name, new.consent).await?))
}

/// Gives a site no new work. What it runs or has promised goes on. For its owner and
/// administrators.
#[utoipa::path(post, path = "/sites/{name}/drain", params(("name" = String, Path)), request_body = Drain, responses((status = OK, body = Site)))]
async fn drain(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
    Body(drain): Body<Drain>,
) -> Answer<Site> {
    Ok(Json(
        sites::drain(&app, user, name, Some(drain.reason)).await?,
    ))
}

/// Ends a drain, and tries the machines that are set aside again. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}/resume", params(("name" = String, Path)), responses((status = OK, body = Site)))]
async fn resume(State(app): Shared, user: User, Path(name): Path<SiteName>) -> Answer<Site> {
    Ok(Json(sites::drain(&app, user, name, None).await?))
}

/// Revokes a site's token and gives a new one. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}/token", params(("name" = String, Path)), responses((status = OK, body = IssuedToken)))]
async fn renew_site_token(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
) -> Answer<IssuedToken> {
    Ok(Json(sites::renew_token(&app, user, name).await?))
}

/// Revokes a site's token and takes it off the grid. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}/remove", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn remove_site(State(app): Shared, user: User, Path(name): Path<SiteName>) -> Answer<Done> {
    sites::remove(&app, user, name).await?;
    Ok(Json(Done {}))
}

/// The windows of the sites that are online, the soonest first.
#[utoipa::path(get, path = "/windows", params(Wanted), responses((status = OK, body = Vec<Window>)))]
async fn windows(State(app): Shared, _: User, Query(wanted): Query<Wanted>) -> Answer<Vec<Window>> {
    let filter = Filter {
        cpus: wanted.cpus.unwrap_or(1),
        time: wanted.time_s.unwrap_or_default(),
    };
    Ok(Json(sites::windows(&app, wanted.site, filter).await?))
}

/// The free CPUs of the sites that are online, over the coming day.
#[utoipa::path(get, path = "/outlook", params(Which), responses((status = OK, body = Vec<Outlook>)))]
async fn outlook(State(app): Shared, _: User, Query(which): Query<Which>) -> Answer<Vec<Outlook>> {
    Ok(Json(sites::outlook(&app, which.site).await?))
}
