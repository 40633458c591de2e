//! Users and credits.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{self, Audit, Balance, Done, Entry, IssuedToken, NewUser, Payment};
use feira_core::Account;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Administrator, Body, Path, Query, User};
use super::{Caller, Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::Desk;

const LONGEST_STATEMENT: u32 = 10_000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_users, add_user))
        .routes(routes!(renew_user_token))
        .routes(routes!(remove_user))
        .routes(routes!(grant))
        .routes(routes!(send))
        .routes(routes!(balance))
        .routes(routes!(statement))
        .routes(routes!(audit))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Whose {
    /// The caller's if absent. It may be a group of theirs; only an administrator may name another.
    account: Option<Account>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Page {
    /// The id of the last entry of the page before.
    after: Option<u64>,
    /// At most 10,000, which is the default.
    limit: Option<u32>,
}

impl Whose {
    fn balance(self, desk: &Desk, user: &User) -> Answer<Balance> {
        let account = self.account.unwrap_or_else(|| user.name.clone());
        match user.sees(desk, &account) {
            true => balance_of(desk, account),
            false => Err(Error::Forbidden(
                "only an administrator may see another's credits".into(),
            )),
        }
    }
}

/// Every user. For administrators.
#[utoipa::path(get, path = "/users", responses((status = OK, body = Vec<wire::User>)))]
async fn list_users(State(app): Shared, _: Administrator) -> Answer<Vec<wire::User>> {
    app.read(|store| store.users()).await
}

/// Adds a user. For administrators.
#[utoipa::path(post, path = "/users", request_body = NewUser, responses((status = OK, body = IssuedToken)))]
async fn add_user(
    State(app): Shared,
    _: Administrator,
    Body(new): Body<NewUser>,
) -> Answer<IssuedToken> {
    let NewUser {
        name,
        administrator,
    } = new;
    app.issue(move |desk| {
        if !desk.store.add_user(&name, administrator)? {
            return Err(Error::Conflict(format!(
                "`{name}` exists; `feira user token {name}` gives it a new token"
            )));
        }
        desk.broker.add_user(&name, desk.now);
        Ok(Caller::User {
            name,
            administrator,
        })
    })
    .await
}

/// Revokes a user's token and gives a new one. For that user and administrators.
#[utoipa::path(post, path = "/users/{name}/token", params(("name" = String, Path)), responses((status = OK, body = IssuedToken)))]
async fn renew_user_token(
    State(app): Shared,
    user: User,
    Path(name): Path<Account>,
) -> Answer<IssuedToken> {
    if !user.acts_for(&name) {
        return Err(Error::Forbidden(
            "only an administrator may renew another's token".into(),
        ));
    }
    app.issue(move |desk| {
        let caller = find_user(desk, &name)?;
        desk.broker.readmit_user(&name);
        desk.store.set_removed(&name, false)?;
        Ok(caller)
    })
    .await
}

/// Revokes a user's token and cancels their jobs. A new token brings them back. For administrators.
#[utoipa::path(post, path = "/users/{name}/remove", params(("name" = String, Path)), responses((status = OK, body = Done)))]
async fn remove_user(
    State(app): Shared,
    _: Administrator,
    Path(name): Path<Account>,
) -> Answer<Done> {
    let removed = app.set_token(None, move |desk| {
        let caller = find_user(desk, &name)?;
        if name.as_str() == crate::ADMIN {
            return Err(Error::Refused(format!(
                "`{name}` is the broker's own user; `feira user token {name}` revokes its token"
            )));
        }
        if let Some((room, _)) = desk
            .store
            .rooms()?
            .iter()
            .find(|(room, is_open)| *is_open && room.keeper == name)
        {
            return Err(Error::Refused(format!(
                "`{name}` has a room's token; run `feira room revoke {}` first",
                room.name
            )));
        }
        desk.broker.remove_user(&name, desk.now)?;
        desk.store.set_removed(&name, true)?;
        Ok(caller)
    });
    removed.await.map(|()| Json(Done {}))
}

fn find_user(desk: &Desk, name: &Account) -> Result<Caller, Error> {
    let found = desk
        .store
        .users()?
        .into_iter()
        .find(|found| found.name == *name);
    let found = found.ok_or_else(|| Error::NotFound(format!("there is no user `{name}`")))?;
    Ok(Caller::User {
        name: found.name,
        administrator: found.administrator,
    })
}

/// Issues credits. For administrators.
#[utoipa::path(post, path = "/credits/grant", request_body = Payment, responses((status = OK, body = Balance)))]
async fn grant(
    State(app): Shared,
    _: Administrator,
    Body(payment): Body<Payment>,
) -> Answer<Balance> {
    let granted = app.hub.call(move |desk| {
        desk.broker
            .ledger
            .grant(&payment.to, payment.amount, desk.now)?;
        balance_of(desk, payment.to)
    });
    granted.await
}

/// Moves the caller's credits to another account.
#[utoipa::path(post, path = "/credits/send", request_body = Payment, responses((status = OK, body = Balance)))]
async fn send(State(app): Shared, user: User, Body(payment): Body<Payment>) -> Answer<Balance> {
    let sent = app.hub.call(move |desk| {
        desk.broker
            .send(&user.name, &payment.to, payment.amount, desk.now)?;
        balance_of(desk, user.name)
    });
    sent.await
}

/// An account's credits.
#[utoipa::path(get, path = "/credits/balance", params(Whose), responses((status = OK, body = Balance)))]
async fn balance(State(app): Shared, user: User, Query(whose): Query<Whose>) -> Answer<Balance> {
    app.hub.call(move |desk| whose.balance(desk, &user)).await
}

/// An account's entries, oldest first.
#[utoipa::path(get, path = "/credits/statement", params(Whose, Page), responses((status = OK, body = Vec<Entry>)))]
async fn statement(
    State(app): Shared,
    user: User,
    Query(whose): Query<Whose>,
    Query(page): Query<Page>,
) -> Answer<Vec<Entry>> {
    let account = app
        .hub
        .call(move |desk| whose.balance(desk, &user))
        .await?
        .0
        .account;
    let limit = page
        .limit
        .unwrap_or(LONGEST_STATEMENT)
        .min(LONGEST_STATEMENT);
    app.read(move |store| store.statement(&account, page.after.unwrap_or(0), false, limit))
        .await
}

/// Adds every entry up again, and compares the sums with the stored balances and holds.
#[utoipa::path(get, path = "/credits/audit", responses((status = OK, body = Audit)))]
async fn audit(State(app): Shared, user: User) -> Answer<Audit> {
    let Json(mut audit) = app.read(|store| store.audit()).await?;
    if !user.administrator && !audit.ok {
        audit.differences =
            vec!["the balances differ from the entries; an administrator can see where".into()];
    }
    Ok(Json(audit))
}

fn balance_of(desk: &Desk, account: Account) -> Answer<Balance> {
    let balance = desk.broker.ledger.balance(&account)?;
    Ok(Json(Balance {
        account,
        available: balance.available,
        held: balance.held,
    }))
}
