//! What routes take from a request: who calls, in which role and zone, and checked bodies and parameters.

use std::sync::{Arc, PoisonError};

use axum::extract::FromRequestParts;
use axum::http::HeaderMap;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use feira_api::token::Token;
use feira_api::wire::{INSTANCE_HEADER, TIME_ZONE_HEADER};
use feira_core::{Account, SiteName};
use jiff::tz::TimeZone;
use serde::de::DeserializeOwned;

use super::App;
pub use super::body::{Body, Whole};
use crate::error::Error;
use crate::hub::Desk;
use crate::store::JobFilter;

/// Whose a token is.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Caller {
    User { name: Account, administrator: bool },
    Site(SiteName),
    Room(SiteName),
}

/// A user or an administrator.
#[derive(Clone)]
pub struct User {
    pub name: Account,
    pub administrator: bool,
    pub zone: TimeZone,
}

pub struct Administrator;

/// A site's agent.
pub struct Agent(pub SiteName);

/// The instance that an agent says it is. A program that names none is taken on its token.
pub struct Instance(Option<String>);

/// As axum's, but failing with a [`Problem`](feira_api::wire::Problem).
pub struct Path<T>(pub T);
pub struct Query<T>(pub T);

impl User {
    pub fn acts_for(&self, account: &Account) -> bool {
        self.administrator || self.name == *account
    }

    /// An account of their own or of their groups, and any for an administrator.
    pub fn sees(&self, desk: &Desk, account: &Account) -> bool {
        self.administrator || desk.broker.may_use(&self.name, account)
    }

    /// The jobs that they may see.
    pub fn jobs(&self, desk: &Desk) -> JobFilter {
        let groups = desk
            .broker
            .groups()
            .keys()
            .filter(|name| desk.broker.may_use(&self.name, name));
        JobFilter {
            reader: (!self.administrator).then(|| (self.name.clone(), groups.cloned().collect())),
            ..JobFilter::default()
        }
    }

    /// A group's site is run by the member who added it, and by the group's manager.
    pub fn runs(&self, desk: &Desk, owner: &Account, keeper: &Account) -> bool {
        let is_manager = desk
            .broker
            .group(owner)
            .is_ok_and(|group| group.manager == self.name);
        self.acts_for(owner) || self.sees(desk, owner) && (is_manager || *keeper == self.name)
    }

    /// The owner of a site that they add: themselves, unless they name another for whom they may.
    pub fn as_owner(&self, desk: &Desk, named: Option<Account>) -> Result<Account, Error> {
        let owner = named.unwrap_or_else(|| self.name.clone());
        self.sees(desk, &owner).then_some(owner).ok_or_else(|| {
            Error::Forbidden(
                "only an administrator may add a site for another owner than you or your groups"
                    .into(),
            )
        })
    }
}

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

impl App {
    /// Whose a token is. The request then counts as theirs.
    pub fn caller(&self, token_hash: &str) -> Result<Caller, Error> {
        let known = self
            .tokens
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .get(token_hash)
            .cloned();
        known
            .inspect(|caller| self.shares.charge(caller))
            .ok_or(Error::Unauthorized)
    }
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
        let user = User::from_request_parts(parts, app).await?;
        user.administrator
            .then_some(Self)
            .ok_or_else(|| Error::Forbidden("only an administrator may do this".into()))
    }
}

impl FromRequestParts<Arc<App>> for Agent {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Error> {
        match Caller::from_request_parts(parts, app).await? {
            Caller::Site(name) => Ok(Self(name)),
            Caller::Room(_) => Err(Error::Forbidden(
                "this is a room's token, which only enrols machines".into(),
            )),
            Caller::User { .. } => Err(Error::Forbidden(
                "this is a user's token; an agent needs one from `feira site add`".into(),
            )),
        }
    }
}

impl Instance {
    /// Fails if another serves the site.
    pub fn check(&self, desk: &Desk, site: &SiteName) -> Result<(), Error> {
        Ok(self
            .0
            .iter()
            .try_for_each(|instance| desk.broker.check_agent(site, instance))?)
    }
}

impl FromRequestParts<Arc<App>> for Instance {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &Arc<App>) -> Result<Self, Error> {
        let header = parts.headers.get(INSTANCE_HEADER);
        Ok(Self(header.map(|value| {
            String::from_utf8_lossy(value.as_bytes()).into_owned()
        })))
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
