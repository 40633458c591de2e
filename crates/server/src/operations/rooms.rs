//! Rooms: one token that makes a site of each machine that brings it.

use std::sync::Arc;

use feira_api::wire::{self, Enrol, IssuedToken, NewRoom};
use feira_core::SiteName;
use feira_core::model::limits::NAME_BYTES;
use feira_core::sites::Keeper;

use crate::caller::{Caller, User};
use crate::error::Error;
use crate::hub::Writer;
use crate::operations::App;
use crate::operations::accounts::owner_for;
use crate::operations::sites::is_kept_for_its_history;
use crate::store::Room;

const MOST_MACHINES: usize = 10_000;
/// The longest label of a host's name.
const HOST_LETTERS: usize = 63;

/// The rooms of a user and of their groups. An administrator gets all.
pub async fn list(app: &App, user: User) -> Result<Vec<wire::Room>, Error> {
    let listed = app.hub.write(move |Writer { broker, store, .. }| {
        let seen = store
            .rooms()?
            .into_iter()
            .filter(|(room, _)| user.sees(broker, &room.owner));
        let view = |(Room { name, owner, .. }, open)| {
            Ok(wire::Room {
                sites: store.enrolled(&name)?,
                name,
                owner,
                open,
            })
        };
        seen.map(view).collect()
    });
    listed.await
}

pub async fn add(
    app: &Arc<App>,
    user: User,
    NewRoom {
        name,
        owner,
        policy,
    }: NewRoom,
) -> Result<IssuedToken, Error> {
    app.issue(move |writer| {
        let owner = owner_for(&writer.broker, &user, owner)?;
        let policy = writer.broker.check_policy(&owner, policy)?;
        let room = Room {
            name: name.clone(),
            owner,
            keeper: user.name,
            policy,
        };
        if !writer.store.add_room(&room)? {
            return Err(Error::Conflict(format!(
                "`{name}` exists; `feira room token {name}` gives it a new token"
            )));
        }
        Ok(Caller::Room(name))
    })
    .await
}

pub async fn renew_token(app: &Arc<App>, user: User, name: SiteName) -> Result<IssuedToken, Error> {
    app.issue(move |writer| owned(writer, &user, name)).await
}

/// The room's machines keep their own tokens.
pub async fn revoke_token(app: &Arc<App>, user: User, name: SiteName) -> Result<(), Error> {
    app.revoke(move |writer| owned(writer, &user, name)).await
}

/// Makes a site of a machine that has a room's token, unless it has one, and gives that site's
/// token.
pub async fn enrol(
    app: &Arc<App>,
    caller: Caller,
    Enrol { host, instance }: Enrol,
) -> Result<IssuedToken, Error> {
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

    app.issue(move |writer| {
        if let Some(site) = writer.store.enrolment(&name, &instance)? {
            writer.broker.site(&site).map_err(|_| {
                Error::Forbidden(format!("this machine's site `{site}` was removed"))
            })?;
            return Ok(Caller::Site(site));
        }
        if writer.store.enrolled(&name)?.len() >= MOST_MACHINES {
            return Err(Error::TooLarge(format!(
                "a room may have at most {MOST_MACHINES} machines"
            )));
        }

        let Room {
            owner,
            keeper,
            policy,
            ..
        } = find(writer, &name)?;
        let site = free_name(writer, &name, &host)?;
        let keeper = Keeper {
            is_administrator: writer.store.is_administrator(&keeper)?,
            name: keeper,
        };
        writer
            .broker
            .add_site(&site, &owner, keeper, policy, writer.now)?;
        writer.store.enrol(&name, &instance, &site)?;
        Ok(Caller::Site(site))
    })
    .await
}

/// `ROOM-HOST`, with a number after it if that is taken.
fn free_name(writer: &Writer, room: &SiteName, host: &str) -> Result<SiteName, Error> {
    let label = host.split('.').next().unwrap_or_default().chars();
    let plain = label.filter(|letter| letter.is_ascii_alphanumeric() || "_-".contains(*letter));
    let stem = format!(
        "{:.180}-{}",
        room.as_str(),
        String::from_iter(plain.take(HOST_LETTERS))
    );

    let names = std::iter::once(stem.clone()).chain((2..).map(|count| format!("{stem}-{count}")));
    for site in names.filter_map(|text| text.parse().ok()) {
        if !writer.broker.sites().contains_key(&site) && !is_kept_for_its_history(writer, &site)? {
            return Ok(site);
        }
    }
    unreachable!("the names have no end")
}

fn find(writer: &Writer, name: &SiteName) -> Result<Room, Error> {
    writer.store.room(name)?.ok_or_else(|| {
        Error::NotFound(format!(
            "there is no room `{name}`; `feira room list` lists them"
        ))
    })
}

fn owned(writer: &Writer, user: &User, name: SiteName) -> Result<Caller, Error> {
    let room = find(writer, &name)?;
    match user.runs(&writer.broker, &room.owner, &room.keeper) {
        true => Ok(Caller::Room(name)),
        false => Err(Error::Forbidden(
            "only a room's owner or an administrator may change its token".into(),
        )),
    }
}
