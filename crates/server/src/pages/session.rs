//! Who is looking: the cookie that signing in leaves, and requests from other origins.

use std::sync::Arc;

use axum::extract::{FromRequestParts, State};
use axum::http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use feira_api::token::digest;
use feira_core::Span;

use super::layout::{Failure, Shown};
use super::query::Query;
use crate::caller::User;
use crate::error::Error;
use crate::operations::{App, sessions};
use crate::routes::Shared;

/// A user, by their cookie or their token.
pub struct Viewer(pub User);

pub async fn sign_in(State(app): Shared, headers: HeaderMap, query: Query) -> Shown {
    check_origin(&app, &headers)?;
    let secret = sessions::open(&app, query.text("code")).await?;
    Ok(with_cookie(&app, &secret, sessions::SESSION_HOLDS))
}

pub async fn sign_out(State(app): Shared, _: Viewer, headers: HeaderMap) -> Shown {
    sessions::close(&app, &secret(&app, &headers).unwrap_or_default()).await?;
    Ok(with_cookie(&app, "", Span::ZERO))
}

impl FromRequestParts<Arc<App>> for Viewer {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Failure> {
        let is_a_change = ![Method::GET, Method::HEAD].contains(&parts.method);
        if is_a_change {
            check_origin(app, &parts.headers)?;
        }
        if parts.headers.contains_key(AUTHORIZATION) {
            return Ok(Self(User::from_request_parts(parts, app).await?));
        }
        let secret = secret(app, &parts.headers).ok_or(Error::Unauthorized)?;
        if is_a_change && !parts.headers.contains_key(ORIGIN) {
            return Err(
                Error::Forbidden("this request does not say where it comes from".into()).into(),
            );
        }
        let (caller, zone) = sessions::caller(app, &secret).await?;
        Ok(Self(caller.user(&zone)?))
    }
}

/// SameSite is not enough: another port of the same host is the same site.
fn check_origin(app: &App, headers: &HeaderMap) -> Result<(), Error> {
    let text = |name: &str| {
        headers
            .get(name)
            .map(|value| value.to_str().unwrap_or_default())
    };
    let is_own = |origin: &str| {
        origin == app.settings.url
            || origin
                .split_once("://")
                .is_some_and(|(_, host)| Some(host) == text(HOST.as_str()))
    };
    let is_sound = text(ORIGIN.as_str()).is_none_or(is_own)
        && matches!(text("sec-fetch-site"), None | Some("none" | "same-origin"));
    is_sound.then_some(()).ok_or_else(|| {
        Error::Forbidden(
            "this request comes from another site; to follow a link, paste it into the address bar"
                .into(),
        )
    })
}

/// Brokers on one host share their cookies, so each has a name of its own.
fn cookie_name(app: &App) -> String {
    format!("feira-{:08x}", digest(app.settings.url.as_bytes()) >> 32)
}

/// The secret of the session that a request names.
fn secret(app: &App, headers: &HeaderMap) -> Option<String> {
    let name = cookie_name(app);
    let lists = headers
        .get_all(COOKIE)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let cookie = lists
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == name)?;
    Some(cookie.value().to_owned())
}

fn with_cookie(app: &App, secret: &str, holds: Span) -> Response {
    let cookie = Cookie::build((cookie_name(app), secret))
        .path("/")
        .max_age(cookie::time::Duration::seconds(holds.secs()))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(app.settings.url.starts_with("https:"));
    ([(SET_COOKIE, cookie.to_string())], Redirect::to("/")).into_response()
}
