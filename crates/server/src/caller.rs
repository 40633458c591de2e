//! Who calls, and what a user may see and run.

use feira_core::broker::Broker;
use feira_core::work::job::Job;
use feira_core::{Account, SiteName};
use jiff::tz::TimeZone;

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

impl User {
    pub fn acts_for(&self, account: &Account) -> bool {
        self.administrator || self.name == *account
    }

    /// A user sees their own account and their groups', and an administrator any.
    pub fn sees(&self, broker: &Broker, account: &Account) -> bool {
        self.administrator || broker.may_use(&self.name, account)
    }

    /// A user sees their own jobs and those that their groups pay for.
    pub fn sees_job(&self, broker: &Broker, job: &Job) -> bool {
        self.acts_for(&job.user) || self.sees(broker, &job.payer)
    }

    /// A job is cancelled or paused by its user, and by the manager of the group that pays for it.
    pub fn controls(&self, broker: &Broker, job: &Job) -> bool {
        self.acts_for(&job.user) || self.manages(broker, &job.payer)
    }

    /// A group's site is run by the member who added it, and by the group's manager.
    pub fn runs(&self, broker: &Broker, owner: &Account, keeper: &Account) -> bool {
        let is_in_charge = self.manages(broker, owner) || *keeper == self.name;
        self.acts_for(owner) || self.sees(broker, owner) && is_in_charge
    }

    /// The groups of which the user is a member.
    pub fn groups(&self, broker: &Broker) -> Vec<Account> {
        let groups = broker.groups().keys();
        groups
            .filter(|group| broker.may_use(&self.name, group))
            .cloned()
            .collect()
    }

    fn manages(&self, broker: &Broker, account: &Account) -> bool {
        broker
            .group(account)
            .is_ok_and(|group| group.manager == self.name)
    }
}
