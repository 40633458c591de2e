//! Who is looking: links that sign a browser in once, the cookie that they leave, and requests from other origins.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::header::{AUTHORIZATION, COOKIE, HOST, ORIGIN, SET_COOKIE};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use axum::response::{IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use feira_api::clock;
use feira_api::token::{digest, fingerprint, random_hex};
use feira_api::wire::SignIn;
use feira_core::{Instant, Span};
use utoipa_axum::routes;

use super::layout::Failure;
use super::query::Query;
use crate::error::{Answer, Error};
use crate::routes::extract::{User, token_hash, zone_name};
use crate::routes::{App, Routes, Shared};

const LINK_HOLDS: Span = Span::from_secs(300);
const SESSION_HOLDS: Span = Span::from_secs(30 * 86_400);

/// By the hash of the token that asked for them, so that one user's many links cost only their own oldest.
#[derive(Default)]
pub struct Links(Mutex<BTreeMap<String, Vec<Link>>>);

struct Link {
    hash: String,
    zone: String,
    made_at: Instant,
}

/// A user, by their cookie or their token.
pub struct Viewer(pub User);

pub fn api() -> Routes {
    Routes::new().routes(routes!(make_link))
}

/// Makes a link that signs one browser in as the caller.
#[utoipa::path(post, path = "/sign-ins", responses((status = OK, body = SignIn)))]
async fn make_link(State(app): Shared, _: User, headers: HeaderMap) -> Answer<SignIn> {
    let (code, zone) = (
        random_hex()?,
        zone_name(&headers).chars().take(100).collect(),
    );
    let mut links = app
        .pages
        .links
        .0
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    let own = links.entry(token_hash(&headers)?).or_default();
    own.insert(
        0,
        Link {
            hash: fingerprint(code.as_bytes()),
            zone,
            made_at: clock::now(),
        },
    );
    own.truncate(16);
    Ok(Json(SignIn {
        path: format!("/sign-in?code={code}"),
    }))
}

pub async fn sign_in(
    State(app): Shared,
    headers: HeaderMap,
    query: Query,
) -> Result<Response, Failure> {
    check_origin(&app, &headers)?;
    let (hash, now) = (fingerprint(query.text("code").as_bytes()), clock::now());
    let found = app
        .pages
        .links
        .0
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .iter_mut()
        .find_map(|(token, links)| {
            links.retain(|link| now - link.made_at < LINK_HOLDS);
            Some((
                token.clone(),
                links
                    .remove(links.iter().position(|link| link.hash == hash)?)
                    .zone,
            ))
        });
    let spent = || {
        Error::Forbidden(
            "this link has been used or is too old; `feira open` makes a new one".into(),
        )
    };
    let ((token, zone), secret) = (found.ok_or_else(spent)?, random_hex().map_err(Error::from)?);
    let hash = fingerprint(secret.as_bytes());
    app.hub
        .call(move |desk| {
            Ok(desk
                .store
                .add_session(&hash, &token, &zone, now + SESSION_HOLDS, now)?)
        })
        .await?;
    Ok(with_cookie(&app, &secret, SESSION_HOLDS))
}

pub async fn sign_out(
    State(app): Shared,
    _: Viewer,
    headers: HeaderMap,
) -> Result<Response, Failure> {
    let hash = cookie_hash(&app, &headers).unwrap_or_default();
    app.hub
        .call(move |desk| Ok(desk.store.drop_session(&hash)?))
        .await?;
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
        let hash = cookie_hash(app, &parts.headers).ok_or(Error::Unauthorized)?;
        if is_a_change && !parts.headers.contains_key(ORIGIN) {
            return Err(
                Error::Forbidden("this request does not say where it comes from".into()).into(),
            );
        }
        let (token, zone) = app
            .read(move |store| store.session(&hash, clock::now()))
            .await?
            .0
            .ok_or(Error::Unauthorized)?;
        Ok(Self(app.caller(&token)?.user(&zone)?))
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
        origin == app.url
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
    format!("feira-{:08x}", digest(app.url.as_bytes()) >> 32)
}

fn cookie_hash(app: &App, headers: &HeaderMap) -> Option<String> {
    let name = cookie_name(app);
    let lists = headers
        .get_all(COOKIE)
        .iter()
        .filter_map(|value| value.to_str().ok());
    let cookie = lists
        .flat_map(Cookie::split_parse)
        .flatten()
        .find(|cookie| cookie.name() == name)?;
    Some(fingerprint(cookie.value().as_bytes()))
}

fn with_cookie(app: &App, secret: &str, holds: Span) -> Response {
    let cookie = Cookie::build((cookie_name(app), secret))
        .path("/")
        .max_age(cookie::time::Duration::seconds(holds.secs()))
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(app.url.starts_with("https:"));
    ([(SET_COOKIE, cookie.to_string())], Redirect::to("/")).into_response()
}
