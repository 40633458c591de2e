//! Which agent serves a site, where several hold its token.

use super::{Broker, Rejection};
use crate::{Instant, SiteName};

impl Broker {
    /// Lets one agent at a time serve a site. Another takes over only from one that is silent and has no
    /// attempts, since it would report those as lost while they run on.
    pub fn admit_agent(
        &mut self,
        name: &SiteName,
        instance: &str,
        now: Instant,
    ) -> Result<(), Rejection> {
        let site = self.site(name)?;
        if site.profile.agent.as_deref() == Some(instance) {
            return Ok(());
        }
        if !site.is_silent(now) || !site.active.is_empty() {
            self.check_agent(name, instance)?;
        }
        let site = self.site_mut(name);
        (site.profile.agent, site.heard_at) = (Some(instance.to_owned()), now);
        self.changes.profiles.insert(name.clone());
        self.mark_for_dispatch(name);
        Ok(())
    }

    /// Fails if another agent serves the site.
    pub fn check_agent(&self, name: &SiteName, instance: &str) -> Result<(), Rejection> {
        let site = self.site(name)?;
        if site
            .profile
            .agent
            .as_ref()
            .is_none_or(|serving| serving == instance)
        {
            return Ok(());
        }
        let way_out = match site.active.is_empty() {
            true => "stop it and wait a minute, or run",
            false => "it has jobs in hand, so keep it running, or give them up with",
        };
        Err(Rejection::Taken(format!(
            "another agent serves `{name}`; {way_out} `feira site token {name}`"
        )))
    }

    /// Leaves the site to the next agent that calls.
    pub fn dismiss_agent(&mut self, name: &SiteName) {
        if let Some(site) = self.sites.get_mut(name) {
            site.profile.agent = None;
            self.changes.profiles.insert(name.clone());
        }
    }
}
