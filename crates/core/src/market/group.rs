//! A work group: people with one account, and what each has put in and taken out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Account, Credits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Adds members and sets their caps.
    pub manager: Account,
    /// The members. Those who have left stay on record.
    pub members: BTreeMap<Account, Member>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Member {
    /// The most that they may spend, in all.
    pub cap: Option<Credits>,
    pub gave: Credits,
    /// What the sites that they added for the group have earned.
    pub earned: Credits,
    pub spent: Credits,
    /// What is held for their open jobs.
    pub held: Credits,
    /// When they left.
    pub took: Credits,
    pub has_left: bool,
}

impl Member {
    fn stake(&self) -> Credits {
        self.gave + self.earned - self.spent - self.took
    }
}

impl Group {
    pub fn member(&self, name: &Account) -> Option<&Member> {
        self.members.get(name).filter(|member| !member.has_left)
    }

    pub fn present(&self) -> impl Iterator<Item = (&Account, &Member)> {
        self.members.iter().filter(|(_, member)| !member.has_left)
    }

    /// What a member would leave with. Each has a stake of what they gave and earned, less what
    /// they spent. If the credits do not cover all stakes, each gets the same part of theirs. What
    /// is over was granted to the group, and stays until its last member leaves, unless they have a
    /// cap.
    pub fn share_of(&self, name: &Account, unspent: Credits) -> Credits {
        let Some(member) = self.member(name) else {
            return Credits::ZERO;
        };
        let stakes: Credits = self.present().map(|(_, member)| member.stake()).sum();
        if stakes > unspent {
            unspent.scaled(member.stake().millionths(), stakes.millionths())
        } else if member.cap.is_none() && self.present().count() == 1 {
            unspent
        } else {
            member.stake()
        }
    }
}
