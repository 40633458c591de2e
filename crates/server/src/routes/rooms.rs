//! Rooms: one token that makes a site of each machine that brings it.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{self, Done, Enrol, IssuedToken, NewRoom};
use feira_core::SiteName;
use utoipa_axum::routes;

use super::extract::{Body, OpenBody, Path};
use super::{Routes, Shared};
use crate::caller::Caller;
use crate::caller::User;
use crate::error::Answer;
use crate::operations::rooms;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_rooms, add_room))
        .routes(routes!(renew_room_token))
        .routes(routes!(revoke_room_token))
        .routes(routes!(enrol))
}

/// The caller's rooms and their groups'. An administrator gets all.
#[utoipa::path(get, path = "/rooms", responses((status = OK, body = Vec<wire::Room>)))]
async fn list_rooms(State(app): Shared, user: User) -> Answer<Vec<wire::Room>> {
    Ok(Json(rooms::list(&app, user).await?))
}

/// Adds a room, and gives its token.
#[utoipa::path(post, path = "/rooms", request_body = NewRoom, responses((status = OK, body = IssuedToken)))]
async fn add_room(State(app): Shared, user: User, Body(new): Body<NewRoom>) -> Answer<IssuedToken> {
    Ok(Json(rooms::add(&app, user, new).await?))
}

/// Revokes a room's token and gives a new one. For its owner and administrators.
#[utoipa::path(post, path = "/rooms/{name}/token", params(("name" = String, Path)), responses((status = OK, body = IssuedToken)))]
async fn renew_room_token(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
) -> Answer<IssuedToken> {
    Ok(Json(rooms::renew_token(&app, user, name).await?))
}

/// Revokes a room's token. Its machines keep their own. For its owner and administrators.
#[utoipa::path(post, path = "/rooms/{name}/revoke", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn revoke_room_token(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
) -> Answer<Done> {
    rooms::revoke_token(&app, user, name).await?;
    Ok(Json(Done {}))
}

/// Makes a site of a machine that has a room's token, and gives that site's token.
#[utoipa::path(post, path = "/agent/enrol", request_body = Enrol, responses((status = OK, body = IssuedToken)))]
async fn enrol(
    State(app): Shared,
    caller: Caller,
    OpenBody(machine): OpenBody<Enrol>,
) -> Answer<IssuedToken> {
    Ok(Json(rooms::enrol(&app, caller, machine).await?))
}
