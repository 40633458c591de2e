//! The coming week of each machine and of each standing pool.

use axum::Json;
use axum::extract::State;
use feira_api::wire::NamedWeek;
use feira_core::{SiteName, Span};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::Query;
use super::machines::LONGEST_LIST;
use super::{Routes, Shared};
use crate::caller::User;
use crate::error::{Answer, Error};
use crate::operations::signatures::{self, Wanted};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_signatures))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Asked {
    /// The site whose machines are wanted.
    site: Option<SiteName>,
    /// The one machine that is wanted: its name, or `SITE/MACHINE`, or the name of a site that has
    /// only one.
    machine: Option<String>,
    /// The one pool that is wanted.
    pool: Option<String>,
    /// How long a machine is to stay idle; an hour if absent.
    span_s: Option<Span>,
    #[serde(default)]
    skip: usize,
    /// How many to give: at most 1,000, which is the default.
    limit: Option<usize>,
}

/// The load to expect in each hour of the week, and the chance of staying idle.
#[utoipa::path(get, path = "/signatures", params(Asked), responses((status = OK, body = Vec<NamedWeek>)))]
async fn list_signatures(
    State(app): Shared,
    _: User,
    Query(asked): Query<Asked>,
) -> Answer<Vec<NamedWeek>> {
    let wanted = match (asked.site, asked.machine, asked.pool) {
        (None, None, None) => Wanted::All,
        (None, None, Some(pool)) => Wanted::Pool(pool),
        (site, name, None) => Wanted::Machines { site, name },
        _ => {
            return Err(Error::Invalid(
                "ask for a pool or for machines, not for both".into(),
            ));
        }
    };
    let span = asked.span_s.unwrap_or(Span::HOUR);
    let limit = asked.limit.unwrap_or(LONGEST_LIST).min(LONGEST_LIST);
    Ok(Json(
        signatures::weeks(&app, wanted, span, asked.skip, limit).await?,
    ))
}
