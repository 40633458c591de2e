//! Adding and changing sites, and taking in their schedules.

use std::collections::BTreeMap;

use super::{Broker, Rejection};
use crate::model::schedule::{AgentPolicy, Inventory, Schedule};
use crate::planning::plan::Plan;
use crate::predict::forecast::Punctuality;
use crate::sites::policy::SitePolicy;
use crate::sites::site::{Profile, Record, Site};
use crate::{Account, Instant, SiteName};

impl Broker {
    /// `keeper` is the user who adds it.
    pub fn add_site(
        &mut self,
        name: &SiteName,
        owner: &Account,
        keeper: &Account,
        policy: SitePolicy,
        now: Instant,
    ) -> Result<(), Rejection> {
        if let Some(Site { profile, .. }) = self
            .sites
            .get(name)
            .filter(|it| !it.profile.removed || it.profile.owner != *owner)
        {
            return Err(Rejection::Taken(match profile.removed {
                true => format!(
                    "`{name}` was a site of `{}`, and its history keeps the name; choose another",
                    profile.owner
                ),
                false => format!("`{name}` exists; `feira site token {name}` gives it a new token"),
            }));
        }
        let before = self.sites.get(name).map(|site| &site.profile);
        let profile = Profile {
            name: name.clone(),
            agent: None,
            owner: owner.clone(),
            keeper: keeper.clone(),
            policy: self.check_policy(owner, policy)?,
            used_cpu_hours: 0.0,
            agent_policy: None,
            record: before.map_or_else(Record::default, |before| before.record.clone()),
            punctuality: Punctuality::default(),
            drained: None,
            link: Default::default(),
            peers: BTreeMap::new(),
            pool: None,
            removed: false,
        };
        self.sites
            .insert(name.clone(), Site::new(profile, Inventory::default(), now));
        self.changes.profiles.insert(name.clone());
        self.name_borrowers();
        Ok(())
    }

    /// Fails unless a site could be added on these terms.
    pub fn check_policy(
        &self,
        owner: &Account,
        policy: SitePolicy,
    ) -> Result<SitePolicy, Rejection> {
        self.ledger.balance(owner)?;
        self.amended(SitePolicy::default(), policy)
    }

    /// Changes a site's prices and bounds. What has been quoted or booked stands.
    pub fn change_site(
        &mut self,
        name: &SiteName,
        change: SitePolicy,
        lift_bounds: bool,
        now: Instant,
    ) -> Result<(), Rejection> {
        let old = self.site(name)?.profile.policy.clone();
        self.site_mut(name).profile.policy =
            self.amended(if lift_bounds { old.unbounded() } else { old }, change)?;
        self.changes.profiles.insert(name.clone());
        self.name_borrowers();
        self.enqueue_all();
        self.dispatch(now);
        Ok(())
    }

    /// Takes a site's new schedule in place of the last.
    pub fn handle_schedule(
        &mut self,
        name: &SiteName,
        agent_policy: AgentPolicy,
        schedule: &Schedule,
        now: Instant,
    ) {
        let Some(site) = self
            .sites
            .get_mut(name)
            .filter(|site| !site.profile.removed)
        else {
            return;
        };
        let new_terms = site.profile.agent_policy.as_ref() != Some(&agent_policy);
        let new_inventory = site.plan.inventory != schedule.inventory;
        if new_terms || new_inventory && !site.plan.inventory.has_the_rules_of(&schedule.inventory)
        {
            site.trials.forget_answers();
        }
        let was_online = site.is_online(now);
        site.profile.agent_policy = Some(agent_policy);
        site.pilots.clone_from(&schedule.pilots);
        (
            site.planned_at,
            site.reported_at,
            site.heard_at,
            site.trouble,
        ) = (Some(now), Some(now), now, None);
        // The plan of a dedicated site is the broker's own, and holds until the machines change.
        if !site.is_dedicated() || new_inventory || new_terms || !was_online {
            site.plan = Plan::new(schedule, now);
            site.plan.fills_gaps = site.profile.punctuality.fills_gaps();
            self.match_machines(name, new_inventory, now);
            self.lay_out_attempts(name, new_inventory, now);
        }
        self.changes
            .profiles
            .extend(new_terms.then(|| name.clone()));
        self.changes
            .inventories
            .extend(new_inventory.then(|| name.clone()));
        if new_terms || new_inventory {
            self.are_speeds_stale = true;
            self.enqueue_all();
        }
        self.sites_with_new_schedule
            .extend((!self.attempts.movable().is_empty()).then(|| name.clone()));
        self.mark_for_dispatch(name);
        self.dispatch(now);
    }

    /// Notes that a site's last schedule still stands. What waits for the site starts at the next tick.
    pub fn handle_same_schedule(&mut self, name: &SiteName, now: Instant) {
        if let Some(site) = self.sites.get_mut(name).filter(|site| site.has_schedule()) {
            (site.planned_at, site.reported_at, site.heard_at) = (Some(now), Some(now), now);
            site.wake_at = site.wake_at.min(now);
        }
    }

    /// Notes that a site's agent cannot read its engine. The last schedule stands until it is too old.
    pub fn handle_trouble(&mut self, name: &SiteName, trouble: String, now: Instant) {
        if let Some(site) = self.sites.get_mut(name) {
            (site.reported_at, site.heard_at, site.trouble) = (Some(now), now, Some(trouble));
        }
    }

    fn amended(&self, policy: SitePolicy, change: SitePolicy) -> Result<SitePolicy, Rejection> {
        change
            .lend_to
            .iter()
            .try_for_each(|name| self.group(name).map(drop))?;
        policy
            .changed(change)
            .map_err(|fault| Rejection::Invalid(fault.into()))
    }
}
