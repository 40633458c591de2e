//! Rooms: one token that makes a site of each machine that brings it.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{self, Done, Enrol, IssuedToken, NewRoom};
use feira_core::SiteName;
use feira_core::model::limits::NAME_BYTES;
use utoipa_axum::routes;

use super::extract::{Body, Path, User};
use super::{Caller, Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::Desk;
use crate::store::Room;

const MOST_MACHINES: usize = 10_000;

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
    let listed = app.hub.call(move |desk| {
        let rooms = desk
            .store
            .rooms()?
            .into_iter()
            .filter(|(room, _)| user.sees(desk, &room.owner));
        let views = rooms.map(|(Room { name, owner, .. }, open)| {
            Ok(wire::Room {
                sites: desk.store.enrolled(&name)?,
                name,
                owner,
                open,
            })
        });
        views.collect::<Result<_, _>>().map(Json)
    });
    listed.await
}

/// Adds a room, and gives its token.
#[utoipa::path(post, path = "/rooms", request_body = NewRoom, responses((status = OK, body = IssuedToken)))]
async fn add_room(State(app): Shared, user: User, Body(new): Body<NewRoom>) -> Answer<IssuedToken> {
    app.issue(move |desk| {
        let NewRoom {
            name,
            owner,
            policy,
        } = new;
        let owner = user.as_owner(desk, owner)?;
        let policy = desk.broker.check_policy(&owner, policy)?;
        if !desk.store.add_room(&Room {
            name: name.clone(),
            owner,
            keeper: user.name,
            policy,
        })? {
            return Err(Error::Conflict(format!(
                "`{name}` exists; `feira room token {name}` gives it a new token"
            )));
        }
        Ok(Caller::Room(name))
    })
    .await
}

/// Revokes a room's token and gives a new one. For its owner and administrators.
#[utoipa::path(post, path = "/rooms/{name}/token", params(("name" = String, Path)), responses((status = OK, body = IssuedToken)))]
async fn renew_room_token(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
) -> Answer<IssuedToken> {
    app.issue(move |desk| owned(desk, &user, name)).await
}

/// Revokes a room's token. Its machines keep their own. For its owner and administrators.
#[utoipa::path(post, path = "/rooms/{name}/revoke", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn revoke_room_token(
    State(app): Shared,
    user: User,
    Path(name): Path<SiteName>,
) -> Answer<Done> {
    app.set_token(None, move |desk| owned(desk, &user, name))
        .await
        .map(|()| Json(Done {}))
}

/// Makes a site of a machine that has a room's token, and gives that site's token.
#[utoipa::path(post, path = "/agent/enrol", request_body = Enrol, responses((status = OK, body = IssuedToken)))]
async fn enrol(
    State(app): Shared,
    caller: Caller,
    Body(Enrol { host, instance }): Body<Enrol>,
) -> Answer<IssuedToken> {
    let Caller::Room(name) = caller else {
        return Err(Error::Forbidden(
            "this token enrols no machine; an agent needs one from `feira site add` or `feira room add`"
                .into(),
        ));
    };
    if instance.len() > NAME_BYTES {
        return Err(Error::TooLarge(format!(
            "an instance may have at most {NAME_BYTES} bytes"
        )));
    }
    app.issue(move |desk| {
        if let Some(site) = desk.store.enrolment(&name, &instance)? {
            desk.broker.site(&site).map_err(|_| {
                Error::Forbidden(format!("this machine's site `{site}` was removed"))
            })?;
            return Ok(Caller::Site(site));
        }
        if desk.store.enrolled(&name)?.len() >= MOST_MACHINES {
            return Err(Error::TooLarge(format!(
                "a room may have at most {MOST_MACHINES} machines"
            )));
        }
        let Room {
            owner,
            keeper,
            policy,
            ..
        } = find(desk, &name)?;
        let short = host.split('.').next().unwrap_or_default();
        let plain: String = short
            .chars()
            .filter(|c| c.is_ascii_alphanumeric() || "_-".contains(*c))
            .take(63)
            .collect();
        let stem = format!("{:.180}-{plain}", name.as_str());
        let names =
            std::iter::once(stem.clone()).chain((2..).map(|count| format!("{stem}-{count}")));
        let free = names
            .filter_map(|text| text.parse().ok())
            .find(|site| !desk.broker.sites().contains_key(site));
        let site = free.expect("the names have no end");
        desk.broker
            .add_site(&site, &owner, &keeper, policy, desk.now)?;
        desk.store.enrol(&name, &instance, &site)?;
        Ok(Caller::Site(site))
    })
    .await
}

fn find(desk: &Desk, name: &SiteName) -> Result<Room, Error> {
    desk.store.room(name)?.ok_or_else(|| {
        Error::NotFound(format!(
            "there is no room `{name}`; `feira room list` lists them"
        ))
    })
}

fn owned(desk: &Desk, user: &User, name: SiteName) -> Result<Caller, Error> {
    let room = find(desk, &name)?;
    match user.runs(desk, &room.owner, &room.keeper) {
        true => Ok(Caller::Room(name)),
        false => Err(Error::Forbidden(
            "only a room's owner or an administrator may change its token".into(),
        )),
    }
}
