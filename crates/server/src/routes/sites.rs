//! Sites and their windows.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{Done, Drain, IssuedToken, NewSite, Outlook, Site, SiteChange, Window};
use feira_core::broker::{Broker, Rejection};
use feira_core::planning::plan::Plan;
use feira_core::planning::windows::Filter;
use feira_core::{Instant, SiteName, Span};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Body, Path, Query, User};
use super::{App, Caller, Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::Desk;
use crate::views;
use crate::words::Words;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_sites, add_site))
        .routes(routes!(change_site))
        .routes(routes!(renew_site_token))
        .routes(routes!(remove_site))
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
    let listed = app.hub.call(move |desk| {
        let words = Words {
            zone: &user.zone,
            now: desk.now,
        };
        Ok(Json(
            desk.broker
                .sites()
                .values()
                .filter(|site| !site.profile.removed)
                .map(|site| views::site(site, &words))
                .collect(),
        ))
    });
    listed.await
}

/// Adds a site, and gives its join token.
#[utoipa::path(post, path = "/sites", request_body = NewSite, responses((status = OK, body = IssuedToken)))]
async fn add_site(State(app): Shared, user: User, Body(new): Body<NewSite>) -> Answer<IssuedToken> {
    let NewSite {
        name,
        owner,
        policy,
    } = new;
    app.issue(move |desk| {
        let owner = user.as_owner(desk, owner)?;
        desk.broker
            .add_site(&name, &owner, &user.name, policy, desk.now)?;
        Ok(Caller::Site(name))
    })
    .await
}

/// Changes a site's prices and bounds. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}", params(("name" = String, Path)), request_body = SiteChange, responses((status = OK, body = Site)))]
async fn change_site(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
    Body(change): Body<SiteChange>,
) -> Answer<Site> {
    alter(&app, user, name, move |broker, name, now| {
        broker.change_site(name, change.policy, change.lift_bounds, now)
    })
    .await
}

/// Gives a site no new work. What it runs or has promised goes on. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}/drain", params(("name" = String, Path)), request_body = Drain, responses((status = OK, body = Site)))]
async fn drain(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
    Body(drain): Body<Drain>,
) -> Answer<Site> {
    alter(&app, user, name, move |broker, name, now| {
        broker.drain(name, Some(drain.reason), now)
    })
    .await
}

/// Ends a drain, and tries the machines that are set aside again. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}/resume", params(("name" = String, Path)), responses((status = OK, body = Site)))]
async fn resume(State(app): Shared, user: User, Path(name): Path<SiteName>) -> Answer<Site> {
    alter(&app, user, name, |broker, name, now| {
        broker.drain(name, None, now)
    })
    .await
}

/// Revokes a site's token and gives a new one. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}/token", params(("name" = String, Path)), responses((status = OK, body = IssuedToken)))]
async fn renew_site_token(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
) -> Answer<IssuedToken> {
    app.issue(move |desk| {
        check_owner(desk, &user, &name)?;
        desk.broker.dismiss_agent(&name);
        Ok(Caller::Site(name))
    })
    .await
}

/// Revokes a site's token and takes it off the grid. For its owner and administrators.
#[utoipa::path(post, path = "/sites/{name}/remove", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn remove_site(State(app): Shared, user: User, Path(name): Path<SiteName>) -> Answer<Done> {
    let removed = app.set_token(None, move |desk| {
        check_owner(desk, &user, &name)?;
        desk.broker.remove_site(&name, desk.now)?;
        desk.instances.remove(&name);
        desk.peers.remove(&name);
        Ok(Caller::Site(name))
    });
    removed.await.map(|()| Json(Done {}))
}

/// The windows of the sites that are online, the soonest first.
#[utoipa::path(get, path = "/windows", params(Wanted), responses((status = OK, body = Vec<Window>)))]
async fn windows(State(app): Shared, _: User, Query(wanted): Query<Wanted>) -> Answer<Vec<Window>> {
    let filter = Filter {
        cpus: wanted.cpus.unwrap_or(1),
        time: wanted.time_s.unwrap_or_default(),
    };
    let Json(found) = each_plan(&app, wanted.site, move |name, plan, now| {
        Window::of_plan(name, plan, &filter, now)
    })
    .await?;
    let mut windows = found.concat();
    windows.sort_by_key(|window| window.start_at);
    Ok(Json(windows))
}

/// The free CPUs of the sites that are online, over the coming day.
#[utoipa::path(get, path = "/outlook", params(Which), responses((status = OK, body = Vec<Outlook>)))]
async fn outlook(State(app): Shared, _: User, Query(which): Query<Which>) -> Answer<Vec<Outlook>> {
    each_plan(&app, which.site, Outlook::of_plan).await
}

/// Views the plan of each site that is online, or of `only` that one.
async fn each_plan<T: Send + 'static>(
    app: &App,
    only: Option<SiteName>,
    view: impl Fn(&str, &Plan, Instant) -> T + Send + 'static,
) -> Answer<Vec<T>> {
    app.await_first_schedules().await?;
    let viewed = app.hub.call(move |desk| {
        let sites = desk.broker.sites();
        if let Some(name) = only.as_ref().filter(|name| !sites.contains_key(name)) {
            return Err(Rejection::no_site(name).into());
        }
        let shown = sites.iter().filter(|(name, site)| {
            site.is_online(desk.now) && only.as_ref().is_none_or(|only| only == *name)
        });
        Ok(Json(
            shown
                .map(|(name, site)| view(name.as_str(), &site.plan, desk.now))
                .collect(),
        ))
    });
    viewed.await
}

async fn alter(
    app: &App,
    user: User,
    name: SiteName,
    change: impl FnOnce(&mut Broker, &SiteName, Instant) -> Result<(), Rejection> + Send + 'static,
) -> Answer<Site> {
    let changed = app.hub.call(move |desk| {
        check_owner(desk, &user, &name)?;
        change(&mut desk.broker, &name, desk.now)?;
        Ok(Json(views::site(
            &desk.broker.sites()[&name],
            &Words {
                zone: &user.zone,
                now: desk.now,
            },
        )))
    });
    changed.await
}

fn check_owner(desk: &Desk, user: &User, name: &SiteName) -> Result<(), Error> {
    let site = desk.broker.site(name)?;
    let forbidden = || {
        Error::Forbidden(
            "only a site's owner or an administrator may change it or renew its token".into(),
        )
    };
    user.runs(desk, &site.profile.owner, &site.profile.keeper)
        .then_some(())
        .ok_or_else(forbidden)
}
