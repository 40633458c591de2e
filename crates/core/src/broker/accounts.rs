//! Users, groups and their credits, apart from what jobs cost.

use super::{Broker, Rejection};
use crate::market::group::{Group, Member};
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
        self.note_member(to, from, |member| member.gave += amount);
        Ok(())
    }

    pub fn groups(&self) -> &std::collections::BTreeMap<Account, Group> {
        &self.groups
    }

    /// Whether an account is the user's own or one of their groups'.
    pub fn may_use(&self, user: &Account, account: &Account) -> bool {
        user == account
            || self
                .groups
                .get(account)
                .is_some_and(|group| group.member(user).is_some())
    }

    pub fn group(&self, name: &Account) -> Result<&Group, Rejection> {
        self.groups
            .get(name)
            .ok_or_else(|| Rejection::Unknown(format!("there is no group `{name}`")))
    }

    pub fn create_group(&mut self, name: &Account, founder: &Account) -> Result<(), Rejection> {
        if self.ledger.balance(name).is_ok() {
            return Err(Rejection::Taken(format!(
                "`{name}` exists; users and groups share their names"
            )));
        }
        self.ledger.open(name.clone());
        self.groups.insert(
            name.clone(),
            Group {
                manager: founder.clone(),
                members: Default::default(),
            },
        );
        self.add_member(name, founder, None)
    }

    /// For one who is a member already, it sets the cap anew.
    pub fn add_member(
        &mut self,
        name: &Account,
        user: &Account,
        cap: Option<Credits>,
    ) -> Result<(), Rejection> {
        self.ledger.balance(user)?;
        if self.groups.contains_key(user) {
            return Err(Rejection::Invalid(format!(
                "`{user}` is a group, and only users can be members"
            )));
        }
        let mut group = self.group(name)?.clone();
        let member = group.members.entry(user.clone()).or_default();
        *member = Member {
            cap,
            has_left: false,
            ..*member
        };
        self.put_group(name, group);
        Ok(())
    }

    /// Returns the share that the member takes along.
    pub fn leave_group(
        &mut self,
        name: &Account,
        user: &Account,
        now: Instant,
    ) -> Result<Credits, Rejection> {
        let (mut group, balance) = (self.group(name)?.clone(), self.ledger.balance(name)?);
        if group.member(user).is_none() {
            return Err(Rejection::Impossible(format!(
                "`{user}` is no member of `{name}`"
            )));
        }
        if balance.held > Credits::ZERO {
            return Err(Rejection::Impossible(format!(
                "`{name}` has {} credits held for open jobs, so the shares are not known yet; wait for those or cancel them",
                balance.held
            )));
        }
        let share = group.share_of(user, balance.available);
        self.ledger.send(name, user, share, now)?;
        let member = group.members.entry(user.clone()).or_default();
        (member.took, member.has_left) = (member.took + share, true);
        self.put_group(name, group);
        Ok(share)
    }

    /// The most of an account's credits that a user may hold now, and whether their cap is what sets that.
    pub(super) fn spendable(
        &self,
        user: &Account,
        payer: &Account,
    ) -> Result<(Credits, bool), Rejection> {
        if !self.may_use(user, payer) {
            return Err(Rejection::Impossible(format!(
                "`{user}` is no member of `{payer}`, and cannot spend its credits"
            )));
        }
        let available = self.ledger.balance(payer).unwrap_or_default().available;
        let member = self.groups.get(payer).and_then(|group| group.member(user));
        let allowed = member.and_then(|member| Some(member.cap? - member.spent - member.held));
        Ok(allowed
            .filter(|allowed| *allowed < available)
            .map_or((available, false), |allowed| (allowed, true)))
    }

    /// Changes a member's record, if the account is a group of theirs.
    pub(super) fn note_member(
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
            self.changes.groups.insert(account.clone());
        }
    }

    pub(super) fn allowance_due(&self) -> Instant {
        self.rules.allowance.map_or(Instant::NEVER, |(_, every)| {
            self.allowed_at.round_down(every) + every
        })
    }

    /// Once, however many periods have passed.
    pub(super) fn grant_allowances(&mut self, now: Instant) {
        let Some((amount, _)) = self.rules.allowance.filter(|_| now >= self.allowance_due()) else {
            return;
        };
        for user in Vec::from_iter(
            self.ledger
                .accounts()
                .filter(|name| {
                    !self.groups.contains_key(name) && !self.removed_users.contains(name)
                })
                .cloned(),
        ) {
            self.ledger.grant(&user, amount, now).ok();
        }
        (self.allowed_at, self.changes.allowed_at) = (now, Some(now));
    }

    /// Tells each site that lends to a group alone who is in it.
    pub(super) fn name_borrowers(&mut self) {
        for site in self.sites.values_mut() {
            let group = site
                .profile
                .policy
                .lend_to
                .as_ref()
                .and_then(|name| self.groups.get(name));
            site.borrowers = group
                .into_iter()
                .flat_map(Group::present)
                .map(|(name, _)| name.clone())
                .collect();
        }
    }

    fn put_group(&mut self, name: &Account, mut group: Group) {
        let heir = group
            .present()
            .next()
            .filter(|_| group.member(&group.manager).is_none())
            .map(|(heir, _)| heir.clone());
        group.manager = heir.unwrap_or(group.manager);
        self.groups.insert(name.clone(), group);
        self.changes.groups.insert(name.clone());
        self.name_borrowers();
        if self
            .sites
            .values()
            .any(|site| site.profile.policy.lend_to.as_ref() == Some(name))
        {
            self.enqueue_all();
        }
    }
}
