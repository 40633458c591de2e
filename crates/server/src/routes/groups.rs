//! Work groups. Only its members and administrators see a group.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{Gift, Group, GroupMember, NewGroup, NewMember};
use feira_core::Account;
use utoipa_axum::routes;

use super::extract::{Body, Path, User};
use super::{Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::Desk;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_groups, create_group))
        .routes(routes!(show_group))
        .routes(routes!(add_member))
        .routes(routes!(give))
        .routes(routes!(leave))
}

/// The caller's groups. An administrator gets all.
#[utoipa::path(get, path = "/groups", responses((status = OK, body = Vec<Group>)))]
async fn list_groups(State(app): Shared, user: User) -> Answer<Vec<Group>> {
    let listed = app.hub.call(move |desk| {
        let names = desk
            .broker
            .groups()
            .keys()
            .filter(|name| user.sees(desk, name));
        names
            .map(|name| view(desk, name).map(|Json(group)| group))
            .collect::<Result<_, _>>()
            .map(Json)
    });
    listed.await
}

/// Founds a group.
#[utoipa::path(post, path = "/groups", request_body = NewGroup, responses((status = OK, body = Group)))]
async fn create_group(State(app): Shared, user: User, Body(new): Body<NewGroup>) -> Answer<Group> {
    let created = app.hub.call(move |desk| {
        desk.broker.create_group(&new.name, &user.name)?;
        view(desk, &new.name)
    });
    created.await
}

/// A group, with what each member gave, earned and spent.
#[utoipa::path(get, path = "/groups/{name}", params(("name" = String, Path)), responses((status = OK, body = Group)))]
async fn show_group(State(app): Shared, user: User, Path(name): Path<Account>) -> Answer<Group> {
    let shown = app.hub.call(move |desk| match user.sees(desk, &name) {
        true => view(desk, &name),
        false => Err(Error::Forbidden(format!("you are in no group `{name}`"))),
    });
    shown.await
}

/// Adds a member, or sets a member's cap anew. For the group's manager and administrators.
#[utoipa::path(post, path = "/groups/{name}/members", params(("name" = String, Path)), request_body = NewMember, responses((status = OK, body = Group)))]
async fn add_member(
    State(app): Shared,
    user: User,
    Path(name): Path<Account>,
    Body(new): Body<NewMember>,
) -> Answer<Group> {
    let added = app.hub.call(move |desk| {
        if !(user.acts_for(&desk.broker.group(&name)?.manager) && user.sees(desk, &name)) {
            return Err(Error::Forbidden(format!(
                "only the manager of `{name}` or an administrator may add members"
            )));
        }
        desk.broker.add_member(&name, &new.user, new.cap)?;
        view(desk, &name)
    });
    added.await
}

/// Moves the caller's credits to a group of theirs.
#[utoipa::path(post, path = "/groups/{name}/give", params(("name" = String, Path)), request_body = Gift, responses((status = OK, body = Group)))]
async fn give(
    State(app): Shared,
    user: User,
    Path(name): Path<Account>,
    Body(gift): Body<Gift>,
) -> Answer<Group> {
    let given = app.hub.call(move |desk| {
        if desk.broker.group(&name)?.member(&user.name).is_none() {
            return Err(Error::Refused(format!(
                "you are no member of `{name}`; `feira credits send` makes it a present"
            )));
        }
        desk.broker.send(&user.name, &name, gift.amount, desk.now)?;
        view(desk, &name)
    });
    given.await
}

/// Takes the caller out of a group, with their share of what is unspent.
#[utoipa::path(post, path = "/groups/{name}/leave", params(("name" = String, Path)), responses((status = OK, body = Group)))]
async fn leave(State(app): Shared, user: User, Path(name): Path<Account>) -> Answer<Group> {
    let left = app.hub.call(move |desk| {
        desk.broker.leave_group(&name, &user.name, desk.now)?;
        view(desk, &name)
    });
    left.await
}

fn view(desk: &Desk, name: &Account) -> Answer<Group> {
    let (group, balance) = (desk.broker.group(name)?, desk.broker.ledger.balance(name)?);
    let members = group.members.iter().map(|(user, record)| GroupMember {
        user: user.clone(),
        record: *record,
        share: group.share_of(user, balance.available + balance.held),
    });
    let (manager, members) = (group.manager.clone(), members.collect());
    Ok(Json(Group {
        name: name.clone(),
        manager,
        available: balance.available,
        held: balance.held,
        members,
    }))
}
