//! Work groups. Only its members and administrators see a group.

use feira_api::wire::{Group, GroupMember, NewMember};
use feira_core::broker::Broker;
use feira_core::{Account, Credits};

use crate::caller::User;
use crate::error::Error;
use crate::operations::App;
use crate::operations::paging::{Paged, Part};

/// The groups that a user sees.
pub async fn list(app: &App, user: User, part: Part) -> Result<Paged<Group>, Error> {
    let listed = app.hub.read(move |broker, _| {
        let seen = broker
            .groups()
            .keys()
            .filter(|name| user.sees(broker, name));
        let Paged {
            items,
            skipped,
            total,
        } = part.of(seen);
        let items = items
            .into_iter()
            .map(|name| view(broker, name))
            .collect::<Result<_, _>>()?;
        Ok(Paged {
            items,
            skipped,
            total,
        })
    });
    listed.await
}

/// The groups whose credits a user may spend.
pub async fn payers(app: &App, user: User) -> Result<Vec<Account>, Error> {
    app.hub.read(move |broker, _| Ok(user.groups(broker))).await
}

pub async fn show(app: &App, user: User, name: Account) -> Result<Group, Error> {
    let shown = app
        .hub
        .read(move |broker, _| match user.sees(broker, &name) {
            true => view(broker, &name),
            false => Err(Error::Forbidden(format!("you are in no group `{name}`"))),
        });
    shown.await
}

pub async fn create(app: &App, user: User, name: Account) -> Result<Group, Error> {
    let created = app.hub.write(move |writer| {
        writer.broker.create_group(&name, &user.name)?;
        view(&writer.broker, &name)
    });
    created.await
}

pub async fn add_member(
    app: &App,
    user: User,
    name: Account,
    new: NewMember,
) -> Result<Group, Error> {
    let added = app.hub.write(move |writer| {
        let broker = &mut writer.broker;
        if !(user.acts_for(&broker.group(&name)?.manager) && user.sees(broker, &name)) {
            return Err(Error::Forbidden(format!(
                "only the manager of `{name}` or an administrator may add members"
            )));
        }
        broker.add_member(&name, &new.user, new.cap)?;
        view(broker, &name)
    });
    added.await
}

pub async fn give(app: &App, user: User, name: Account, amount: Credits) -> Result<Group, Error> {
    let given = app.hub.write(move |writer| {
        if writer.broker.group(&name)?.member(&user.name).is_none() {
            return Err(Error::Refused(format!(
                "you are no member of `{name}`; `feira credits send` makes it a present"
            )));
        }
        writer.broker.send(&user.name, &name, amount, writer.now)?;
        view(&writer.broker, &name)
    });
    given.await
}

pub async fn leave(app: &App, user: User, name: Account) -> Result<Group, Error> {
    let left = app.hub.write(move |writer| {
        writer.broker.leave_group(&name, &user.name, writer.now)?;
        view(&writer.broker, &name)
    });
    left.await
}

fn view(broker: &Broker, name: &Account) -> Result<Group, Error> {
    let (group, balance) = (broker.group(name)?, broker.ledger().balance(name)?);
    let members = group.members.iter().map(|(user, record)| GroupMember {
        user: user.clone(),
        record: *record,
        share: group.share_of(user, balance.available + balance.held),
    });
    Ok(Group {
        name: name.clone(),
        manager: group.manager.clone(),
        available: balance.available,
        held: balance.held,
        members: members.collect(),
    })
}
