//! Machines, their readings, their links and their pools.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{Link, Machine, Means, Pool};
use feira_core::model::weights::Weights;
use feira_core::sites::pools::Method;
use feira_core::{SiteName, Span};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::Query;
use super::{Routes, Shared};
use crate::caller::User;
use crate::error::{Answer, Error};
use crate::operations::machines;
use crate::operations::paging::Part;

pub const LONGEST_LIST: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_machines))
        .routes(routes!(list_readings))
        .routes(routes!(list_links))
        .routes(routes!(list_pools))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Page {
    site: Option<SiteName>,
    #[serde(default)]
    skip: usize,
    /// How many to give: at most 1,000, which is the default.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Past {
    site: SiteName,
    /// Needed where the site has several.
    machine: Option<String>,
    /// How far back; a day if absent. It sets the length of the periods.
    span_s: Option<Span>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Division {
    /// Divides every machine that has been read, and not only the workstations.
    count: Option<usize>,
    /// `balanced` or `hierarchical`.
    #[param(value_type = Option<String>)]
    method: Option<Method>,
    /// A preset, or `cpu=1,memory=2`.
    weights: Option<String>,
}

/// The machines, by site, with their latest readings.
#[utoipa::path(get, path = "/machines", params(Page), responses((status = OK, body = Vec<Machine>)))]
async fn list_machines(
    State(app): Shared,
    user: User,
    Query(page): Query<Page>,
) -> Answer<Vec<Machine>> {
    let limit = page.limit.unwrap_or(LONGEST_LIST).min(LONGEST_LIST);
    let part = Part::Range {
        skip: page.skip,
        limit,
    };
    Ok(Json(
        machines::list(&app, user, page.site, part).await?.items,
    ))
}

/// One machine's readings over time, oldest first.
#[utoipa::path(get, path = "/readings", params(Past), responses((status = OK, body = Vec<Means>)))]
async fn list_readings(
    State(app): Shared,
    _: User,
    Query(past): Query<Past>,
) -> Answer<Vec<Means>> {
    let span = past.span_s.unwrap_or(Span::DAY);
    Ok(Json(
        machines::readings(&app, past.site, past.machine, span).await?,
    ))
}

/// The link of each agent to the broker, and those between agents that probe each other.
#[utoipa::path(get, path = "/links", responses((status = OK, body = Vec<Link>)))]
async fn list_links(State(app): Shared, _: User) -> Answer<Vec<Link>> {
    let sites = machines::links(&app, Part::ALL).await?.items;
    Ok(Json(
        sites.into_iter().flat_map(|(_, links)| links).collect(),
    ))
}

/// Machines in pools of near-equal power.
#[utoipa::path(get, path = "/pools", params(Division), responses((status = OK, body = Vec<Pool>)))]
async fn list_pools(
    State(app): Shared,
    _: User,
    Query(division): Query<Division>,
) -> Answer<Vec<Pool>> {
    let weights = division
        .weights
        .as_deref()
        .map(str::parse::<Weights>)
        .transpose();
    let weights = weights
        .map_err(|error| Error::Invalid(error.to_string()))?
        .unwrap_or_default();
    Ok(Json(match division.count {
        Some(count) => {
            machines::divide(&app, count, division.method.unwrap_or_default(), weights).await?
        }
        None => machines::standing_pools(&app, weights).await?,
    }))
}
