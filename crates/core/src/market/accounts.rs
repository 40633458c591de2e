//! Who may spend which credits: groups and their members, users who were removed, and the allowance.

use std::collections::{BTreeMap, BTreeSet};

use crate::market::group::{Group, Member};
use crate::market::ledger::{Ledger, LedgerError};
use crate::model::invariant::{Broken, ensure};
use crate::{Account, Credits, Instant, Span};

/// What is known of a grid's accounts beside their balances, which are the [`Ledger`]'s.
#[derive(Debug, Default)]
pub(crate) struct Accounts {
    groups: BTreeMap<Account, Group>,
    /// The users who get no more allowance. Their names stay taken.
    removed_users: BTreeSet<Account>,
    /// When the last allowances were granted.
    allowed_at: Instant,
    /// The groups that have changed since they were last stored.
    changed: BTreeSet<Account>,
}

/// Why a change to an account was not made.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AccountError {
    #[error("there is no group `{0}`")]
    NoGroup(Account),
    #[error("`{0}` exists; users and groups share their names")]
    NameTaken(Account),
    #[error("`{0}` is a group, and only users can be members")]
    NotAUser(Account),
    #[error("`{user}` is no member of `{group}`")]
    NoMember { user: Account, group: Account },
    #[error("`{user}` is no member of `{payer}`, and cannot spend its credits")]
    MayNotSpend { user: Account, payer: Account },
    #[error(
        "`{group}` has {held} credits held for open jobs, so the shares are not known yet; \
         wait for those or cancel them"
    )]
    SharesUnknown { group: Account, held: Credits },
    #[error(transparent)]
    Ledger(#[from] LedgerError),
}

/// The most of an account's credits that one user may hold now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Spendable {
    pub credits: Credits,
    /// Whether the user's cap sets that, and not the balance.
    pub is_capped: bool,
}

impl Accounts {
    pub fn restore(
        groups: BTreeMap<Account, Group>,
        removed_users: BTreeSet<Account>,
        allowed_at: Instant,
    ) -> Self {
        Self {
            groups,
            removed_users,
            allowed_at,
            changed: BTreeSet::new(),
        }
    }

    pub fn groups(&self) -> &BTreeMap<Account, Group> {
        &self.groups
    }

    pub fn group(&self, name: &Account) -> Result<&Group, AccountError> {
        self.groups
            .get(name)
            .ok_or_else(|| AccountError::NoGroup(name.clone()))
    }

    /// Whether an account is the user's own or one of their groups'.
    pub fn may_use(&self, user: &Account, account: &Account) -> bool {
        user == account || self.member(account, user).is_some()
    }

    pub fn spendable(
        &self,
        ledger: &Ledger,
        user: &Account,
        payer: &Account,
    ) -> Result<Spendable, AccountError> {
        if !self.may_use(user, payer) {
            return Err(AccountError::MayNotSpend {
                user: user.clone(),
                payer: payer.clone(),
            });
        }
        let available = ledger.balance(payer).unwrap_or_default().available;
        let under_the_cap = self
            .member(payer, user)
            .and_then(|member| Some(member.cap? - member.spent - member.held));

        Ok(match under_the_cap {
            Some(credits) if credits < available => Spendable {
                credits,
                is_capped: true,
            },
            _ => Spendable {
                credits: available,
                is_capped: false,
            },
        })
    }

    pub fn create_group(
        &mut self,
        ledger: &mut Ledger,
        name: &Account,
        founder: &Account,
    ) -> Result<(), AccountError> {
        if ledger.balance(name).is_ok() {
            return Err(AccountError::NameTaken(name.clone()));
        }
        ledger.open(name.clone());
        self.groups.insert(
            name.clone(),
            Group {
                manager: founder.clone(),
                members: BTreeMap::new(),
            },
        );
        self.add_member(ledger, name, founder, None)
    }

    /// For one who is a member already, it sets the cap anew.
    pub fn add_member(
        &mut self,
        ledger: &Ledger,
        name: &Account,
        user: &Account,
        cap: Option<Credits>,
    ) -> Result<(), AccountError> {
        ledger.balance(user)?;
        if self.groups.contains_key(user) {
            return Err(AccountError::NotAUser(user.clone()));
        }

        let mut group = self.group(name)?.clone();
        let member = group.members.entry(user.clone()).or_default();
        (member.cap, member.has_left) = (cap, false);
        self.put_group(name, group);
        Ok(())
    }

    /// Returns the share that the member takes along.
    pub fn leave_group(
        &mut self,
        ledger: &mut Ledger,
        name: &Account,
        user: &Account,
        now: Instant,
    ) -> Result<Credits, AccountError> {
        let (mut group, balance) = (self.group(name)?.clone(), ledger.balance(name)?);
        if group.member(user).is_none() {
            return Err(AccountError::NoMember {
                user: user.clone(),
                group: name.clone(),
            });
        }
        if balance.held > Credits::ZERO {
            return Err(AccountError::SharesUnknown {
                group: name.clone(),
                held: balance.held,
            });
        }

        let share = group.share_of(user, balance.available);
        ledger.send(name, user, share, now)?;
        let member = group.members.entry(user.clone()).or_default();
        (member.took, member.has_left) = (member.took + share, true);
        self.put_group(name, group);
        Ok(share)
    }

    /// Changes a member's record, if the account is a group of theirs.
    pub fn note_member(
        &mut self,
        account: &Account,
        user: &Account,
        change: impl FnOnce(&mut Member),
    ) {
        let member = self
            .groups
            .get_mut(account)
            .and_then(|group| group.members.get_mut(user));
        if let Some(member) = member.filter(|member| !member.has_left) {
            change(member);
            self.changed.insert(account.clone());
        }
    }

    pub fn remove_user(&mut self, user: &Account) {
        self.removed_users.insert(user.clone());
    }

    pub fn readmit_user(&mut self, user: &Account) {
        self.removed_users.remove(user);
    }

    /// When an allowance that is granted once in each such period is next due.
    pub fn allowance_due(&self, every: Span) -> Instant {
        self.allowed_at.round_down(every) + every
    }

    /// Grants each user the amount, as far as that many credits may exist.
    pub fn grant_allowances(&mut self, ledger: &mut Ledger, amount: Credits, now: Instant) {
        let is_a_user = |name: &&Account| {
            !self.groups.contains_key(*name) && !self.removed_users.contains(*name)
        };
        for user in Vec::from_iter(ledger.accounts().filter(is_a_user).cloned()) {
            ledger.grant(&user, amount, now).ok();
        }
        self.allowed_at = now;
    }

    pub fn take_changed(&mut self) -> BTreeSet<Account> {
        std::mem::take(&mut self.changed)
    }

    pub fn check_invariants(&self, ledger: &Ledger) -> Result<(), Broken> {
        for (name, group) in &self.groups {
            let has_a_manager =
                group.member(&group.manager).is_some() || group.present().next().is_none();
            ensure(
                has_a_manager,
                "a group that has members is managed by one of them",
            )?;

            let held: Credits = group.present().map(|(_, member)| member.held).sum();
            let balance = ledger.balance(name).ok();
            ensure(
                balance.is_some_and(|balance| balance.held == held),
                "a group holds what its members' jobs hold",
            )?;
        }
        Ok(())
    }

    fn member(&self, group: &Account, user: &Account) -> Option<&Member> {
        self.groups.get(group)?.member(user)
    }

    /// A group whose manager has left passes to its first member by name.
    fn put_group(&mut self, name: &Account, mut group: Group) {
        let heir = group.present().next().map(|(heir, _)| heir.clone());
        if let Some(heir) = heir.filter(|_| group.member(&group.manager).is_none()) {
            group.manager = heir;
        }
        self.groups.insert(name.clone(), group);
        self.changed.insert(name.clone());
    }
}
