//! The broker's inputs about users, groups and their credits, apart from what jobs cost.

use std::collections::BTreeMap;

use super::{Broker, Rejection};
use crate::market::accounts::{AccountError, Spendable};
use crate::market::group::Group;
use crate::market::ledger::LedgerError;
use crate::{Account, Credits, Instant};

impl From<LedgerError> for Rejection {
    fn from(error: LedgerError) -> Self {
        match error {
            LedgerError::NoAccount(_) => Self::Unknown(error.to_string()),
            LedgerError::TooPoor { .. } | LedgerError::TooMany => {
                Self::Impossible(error.to_string())
            }
        }
    }
}

impl From<AccountError> for Rejection {
    fn from(error: AccountError) -> Self {
        let words = error.to_string();
        match error {
            AccountError::Ledger(error) => error.into(),
            AccountError::NoGroup(_) => Self::Unknown(words),
            AccountError::NameTaken(_) => Self::Taken(words),
            AccountError::NotAUser(_) => Self::Invalid(words),
            AccountError::NoMember { .. }
            | AccountError::MayNotSpend { .. }
            | AccountError::SharesUnknown { .. } => Self::Impossible(words),
        }
    }
}

impl Broker {
    /// Opens an account with the welcome grant, as far as that many credits may exist.
    pub fn add_user(&mut self, name: &Account, now: Instant) {
        self.ledger.open(name.clone());
        self.ledger.grant(name, self.rules.welcome, now).ok();
    }

    /// What a member sends to their group, they have given to it.
    pub fn send(
        &mut self,
        from: &Account,
        to: &Account,
        amount: Credits,
        now: Instant,
    ) -> Result<(), Rejection> {
        self.ledger.send(from, to, amount, now)?;
        self.accounts
            .note_member(to, from, |member| member.gave += amount);
        Ok(())
    }

    pub fn groups(&self) -> &BTreeMap<Account, Group> {
        self.accounts.groups()
    }

    pub fn group(&self, name: &Account) -> Result<&Group, Rejection> {
        Ok(self.accounts.group(name)?)
    }

    /// Whether an account is the user's own or one of their groups'.
    pub fn may_use(&self, user: &Account, account: &Account) -> bool {
        self.accounts.may_use(user, account)
    }

    pub fn create_group(&mut self, name: &Account, founder: &Account) -> Result<(), Rejection> {
        self.accounts
            .create_group(&mut self.ledger, name, founder)?;
        self.handle_new_members(name);
        Ok(())
    }

    /// For one who is a member already, it sets the cap anew.
    pub fn add_member(
        &mut self,
        name: &Account,
        user: &Account,
        cap: Option<Credits>,
    ) -> Result<(), Rejection> {
        self.accounts.add_member(&self.ledger, name, user, cap)?;
        self.handle_new_members(name);
        Ok(())
    }

    /// Returns the share that the member takes along.
    pub fn leave_group(
        &mut self,
        name: &Account,
        user: &Account,
        now: Instant,
    ) -> Result<Credits, Rejection> {
        let share = self
            .accounts
            .leave_group(&mut self.ledger, name, user, now)?;
        self.handle_new_members(name);
        Ok(share)
    }

    pub(super) fn spendable(
        &self,
        user: &Account,
        payer: &Account,
    ) -> Result<Spendable, Rejection> {
        Ok(self.accounts.spendable(&self.ledger, user, payer)?)
    }

    pub(super) fn allowance_due(&self) -> Instant {
        self.rules.allowance.map_or(Instant::NEVER, |(_, every)| {
            self.accounts.allowance_due(every)
        })
    }

    /// An allowance is granted once, however many periods have passed.
    pub(super) fn grant_allowances(&mut self, now: Instant) {
        if let Some((amount, _)) = self.rules.allowance.filter(|_| now >= self.allowance_due()) {
            self.accounts
                .grant_allowances(&mut self.ledger, amount, now);
            self.changes.allowed_at = Some(now);
        }
    }

    /// Tells each site that lends to a group alone who is in it.
    pub(super) fn name_borrowers(&mut self) {
        for site in self.sites.values_mut() {
            let group = site
                .profile
                .policy
                .lend_to
                .as_ref()
                .and_then(|name| self.accounts.groups().get(name));
            site.borrowers = group
                .into_iter()
                .flat_map(Group::present)
                .map(|(name, _)| name.clone())
                .collect();
        }
    }

    /// A site that lends to a group alone may now take other jobs than before.
    fn handle_new_members(&mut self, group: &Account) {
        self.name_borrowers();
        if self
            .sites
            .values()
            .any(|site| site.profile.policy.lend_to.as_ref() == Some(group))
        {
            self.enqueue_all();
        }
    }
}
