//! The names and numbers by which accounts, sites, jobs and attempts are known.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::model::limits;

/// A text that cannot name an account or a site.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "a name starts with a letter or digit, goes on with those or . _ - @, and has at most {} bytes",
    limits::NAME_BYTES
)]
pub struct NameError;

/// Names appear in paths, URLs and `SITE:VALUE` options, so they hold nothing that is special
/// there.
fn check_name(text: &str) -> Result<(), NameError> {
    let plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-@".contains(c));
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    (plain && starts_well && text.len() <= limits::NAME_BYTES)
        .then_some(())
        .ok_or(NameError)
}

macro_rules! name {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        #[serde(try_from = "String")]
        #[schema(value_type = String)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = NameError;
            fn from_str(text: &str) -> Result<Self, NameError> {
                check_name(text).map(|()| Self(text.into()))
            }
        }

        impl TryFrom<String> for $name {
            type Error = NameError;
            fn try_from(text: String) -> Result<Self, NameError> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

macro_rules! number {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        pub struct $name(pub u64);

        impl FromStr for $name {
            type Err = std::num::ParseIntError;
            fn from_str(text: &str) -> Result<Self, Self::Err> {
                text.parse().map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

name! {
    /// Whoever can hold credits and own sites.
    Account
}
name! {
    /// One cluster or one machine.
    SiteName
}
number! {
    /// What a user submitted. An array has one id.
    JobId
}
number! {
    /// One try of a job, or of some of an array's tasks, at one site.
    AttemptId
}
