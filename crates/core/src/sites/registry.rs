//! Adding, changing, draining and removing sites, and the entries in their books.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::model::inquiry::Inquiry;
use crate::model::limits::shorten;
use crate::model::schedule::Inventory;
use crate::predict::forecast::Punctuality;
use crate::sites::Sites;
use crate::sites::bounds::hours;
use crate::sites::consent::Consent;
use crate::sites::link::Link;
use crate::sites::policy::SitePolicy;
use crate::sites::site::{Profile, Site};
use crate::sites::track_record::Miss;
use crate::{Account, Instant, SiteName, Span};

/// The user who adds a site.
#[derive(Clone, Debug)]
pub struct Keeper {
    pub name: Account,
    pub is_administrator: bool,
}

/// Why a change to a site was not made.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum SiteError {
    #[error("there is no site `{0}`; `feira sites` lists them")]
    NoSite(SiteName),
    #[error("`{0}` exists; `feira site token {0}` gives it a new token")]
    Exists(SiteName),
    #[error("`{name}` was a site of `{owner}`, and its history keeps the name; choose another")]
    NameIsKept { name: SiteName, owner: Account },
    #[error("another agent serves `{0}`; stop it and wait a minute, or run `feira site token {0}`")]
    ServedByAnother(SiteName),
    #[error(
        "another agent serves `{0}`; it has jobs in hand, so keep it running, \
         or give them up with `feira site token {0}`"
    )]
    ServedByABusyAgent(SiteName),
}

impl From<Account> for Keeper {
    fn from(name: Account) -> Self {
        Self {
            name,
            is_administrator: false,
        }
    }
}

impl Sites {
    /// A site that has not been removed.
    pub fn present(&self, name: &SiteName) -> Result<&Site, SiteError> {
        let site = self.get(name).filter(|site| !site.profile.removed);
        site.ok_or_else(|| SiteError::NoSite(name.clone()))
    }

    /// Fails unless an owner may add a site of this name. The name of a removed site is free for
    /// its own owner alone.
    pub fn check_name(&self, name: &SiteName, owner: &Account) -> Result<(), SiteError> {
        match self.get(name).map(Site::profile) {
            Some(profile) if !profile.removed => Err(SiteError::Exists(name.clone())),
            Some(profile) if profile.owner != *owner => Err(SiteError::NameIsKept {
                name: name.clone(),
                owner: profile.owner.clone(),
            }),
            _ => Ok(()),
        }
    }

    /// Adds a site whose name has been checked. One that comes back keeps its record of promises,
    /// and what users have withheld from it. It may be another machine, so full consent lapses.
    pub fn add(
        &mut self,
        name: &SiteName,
        owner: &Account,
        keeper: Keeper,
        policy: SitePolicy,
        now: Instant,
    ) {
        let before = self.get(name).map(Site::profile);
        let record = before
            .map(|before| before.record.clone())
            .unwrap_or_default();
        let mut consents = before
            .map(|before| before.consents.clone())
            .unwrap_or_default();
        consents.retain(|_, consent| *consent != Consent::All);
        let profile = Profile {
            name: name.clone(),
            owner: owner.clone(),
            keeper: keeper.name,
            is_added_by_an_administrator: keeper.is_administrator,
            consents,
            policy,
            used_cpu_hours: 0.0,
            agent_policy: None,
            record,
            punctuality: Punctuality::default(),
            drained: None,
            link: Link::default(),
            peers: BTreeMap::new(),
            pool: None,
            removed: false,
            agent: None,
            inquiry: None,
            environments: BTreeSet::new(),
        };
        self.start_afresh(profile, now);
    }

    pub fn set_policy(&mut self, name: &SiteName, policy: SitePolicy) {
        self.edit_profile(name).policy = policy;
    }

    /// With a reason, the site gets no new work. With none it is back at work, as are its machines
    /// that were set aside.
    pub fn drain(
        &mut self,
        name: &SiteName,
        reason: Option<String>,
        now: Instant,
    ) -> Result<(), SiteError> {
        let site = self
            .by_name
            .get_mut(name)
            .ok_or_else(|| SiteError::NoSite(name.clone()))?;
        for (machine, state) in Arc::make_mut(&mut site.machines) {
            if reason.is_none() && state.is_set_aside_for_anybody(now) {
                state.forgive();
                self.changes
                    .machines
                    .insert((name.clone(), machine.clone()));
            }
        }
        self.edit_profile(name).drained = reason.map(shorten);
        Ok(())
    }

    /// Forgets all of a site that has no attempts, but for its name, its owner and its books.
    pub fn remove(&mut self, name: &SiteName, now: Instant) {
        let site = &self.by_name[name];
        let machines = site
            .machines
            .keys()
            .map(|machine| (name.clone(), machine.clone()));
        self.changes.machines.extend(machines);
        let profile = Profile {
            agent_policy: None,
            agent: None,
            removed: true,
            peers: BTreeMap::new(),
            environments: BTreeSet::new(),
            ..site.profile.clone()
        };

        self.start_afresh(profile, now);
        self.suspects.forget_site(name);
        self.changes.inventories.insert(name.clone());
        self.mark_new_orders(name);
    }

    /// Notes who has been given a site's new token. Unless that is its keeper or an administrator,
    /// it may now be another machine, so they become its keeper and full consent lapses.
    pub fn hand_over(&mut self, name: &SiteName, to: Keeper) {
        if !to.is_administrator && self[name].profile().keeper != to.name {
            let profile = self.edit_profile(name);
            (profile.keeper, profile.is_added_by_an_administrator) = (to.name, false);
            profile
                .consents
                .retain(|_, consent| *consent != Consent::All);
        }
    }

    /// Gives a member who has left a group the sites that they had added for it.
    pub fn return_to_their_keeper(&mut self, group: &Account, keeper: &Account) {
        let is_theirs = |profile: &&Profile| profile.owner == *group && profile.keeper == *keeper;
        let theirs = self.iter().map(Site::profile).filter(is_theirs);
        for name in Vec::from_iter(theirs.map(|profile| profile.name.clone())) {
            self.edit_profile(&name).owner = keeper.clone();
        }
    }

    /// Tells a site who is in the group that owns it, and in the one that it lends to.
    pub fn name_members(
        &mut self,
        name: &SiteName,
        members_of: impl Fn(&Account) -> BTreeSet<Account>,
    ) {
        let site = self.edit(name);
        let group = site.profile.policy.lend_to.as_ref();
        site.borrowers = group.map(&members_of).unwrap_or_default();
        site.members = members_of(&site.profile.owner);
    }

    pub fn set_inquiry(&mut self, name: &SiteName, inquiry: Option<Inquiry>) {
        self.edit_profile(name).inquiry = inquiry;
    }

    pub fn count_promise(&mut self, name: &SiteName) {
        self.edit_profile(name).record.made += 1;
    }

    pub fn count_kept(&mut self, name: &SiteName, now: Instant) {
        self.edit_profile(name).record.add_kept(now);
    }

    pub fn count_miss(&mut self, name: &SiteName, miss: Miss<'_>, now: Instant) {
        let is_the_owners = self[name].is_run_by(miss.user);
        self.edit_profile(name)
            .record
            .add_miss(miss, is_the_owners, now);
    }

    /// Counts the time of an ended attempt against the site's CPU-hours.
    pub fn count_use(&mut self, name: &SiteName, cpus: u64, time: Span) {
        self.edit_profile(name).used_cpu_hours += hours(cpus, time);
    }

    fn start_afresh(&mut self, profile: Profile, now: Instant) {
        self.changes.profiles.insert(profile.name.clone());
        self.insert(Site::new(profile, Inventory::default(), now), now);
    }
}
