//! What routes take from a request: who calls, in which role and zone, and checked bodies and
//! parameters.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use feira_api::token::Token;
use feira_api::wire::{INSTANCE_HEADER, TIME_ZONE_HEADER};
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;

pub use super::body::{Body, OpenBody, Whole};
use crate::caller::{Caller, User};
use crate::error::Error;
use crate::operations::agents::Agent;
use crate::operations::{Administrator, App};

/// A path's parameters, read as axum does, but failing with a
/// [`Problem`](feira_api::wire::Problem).
pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

impl FromRequestParts<Arc<App>> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Error> {
        app.caller(&token_hash(&parts.headers)?)
    }
}

pub fn token_hash(headers: &HeaderMap) -> Result<String, Error> {
    let header = headers
        .get(AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
    token
        .and_then(|(_, token)| token.parse::<Token>().ok())
        .map(|token| token.hash())
        .ok_or(Error::Unauthorized)
}

/// The name that the caller gives to their time zone.
pub fn zone_name(headers: &HeaderMap) -> &str {
    headers
        .get(TIME_ZONE_HEADER)
        .and_then(|value| value.to_str().ok())
        .unwrap_or_default()
}

impl Caller {
    pub fn user(self, zone: &str) -> Result<User, Error> {
        let Self::User {
            name,
            administrator,
        } = self
        else {
            return Err(Error::Forbidden(
                "this is a site's token, which only `feira agent --join` takes".into(),
            ));
        };
        Ok(User {
            name,
            administrator,
            zone: TimeZone::get(zone)
                .or_else(|_| TimeZone::posix(zone))
                .unwrap_or(TimeZone::UTC),
        })
    }
}

impl FromRequestParts<Arc<App>> for User {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Error> {
        Caller::from_request_parts(parts, app)
            .await?
            .user(zone_name(&parts.headers))
    }
}

impl FromRequestParts<Arc<App>> for Administrator {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Error> {
        User::from_request_parts(parts, app).await?.try_into()
    }
}

impl FromRequestParts<Arc<App>> for Agent {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Error> {
        match Caller::from_request_parts(parts, app).await? {
            Caller::Site(site) => {
                let header = parts.headers.get(INSTANCE_HEADER);
                let instance =
                    header.map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
                Ok(Self {
                    site,
                    instance,
                    token: token_hash(&parts.headers)?,
                })
            }
            Caller::Room(_) => Err(Error::Forbidden(
                "this is a room's token, which only enrols machines".into(),
            )),
            Caller::User { .. } => Err(Error::Forbidden(
                "this is a user's token; an agent needs one from `feira site add`".into(),
            )),
        }
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<Arc<App>> for Path<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Error> {
        Ok(Self(
            axum::extract::Path::from_request_parts(parts, app).await?.0,
        ))
    }
}

impl<T: DeserializeOwned> FromRequestParts<Arc<App>> for Query<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<App>) -> Result<Self, Error> {
        Ok(Self(axum::extract::Query::try_from_uri(&parts.uri)?.0))
    }
}
