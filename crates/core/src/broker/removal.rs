//! Removing users and sites. Their names stay taken: the ledger and ended jobs hold them, and agents trust by name.

use super::{Broker, Rejection};
use crate::model::order::{Ending, Outcome};
use crate::model::schedule::Inventory;
use crate::sites::site::Site;
use crate::work::job::JobState;
use crate::{Account, Instant, SiteName};

impl Broker {
    /// Refused while the site is in touch and has work. What a silent one has is lost, and jobs that only it could run fail.
    pub fn remove_site(&mut self, name: &SiteName, now: Instant) -> Result<(), Rejection> {
        let site = self.site(name)?;
        let open = Vec::from_iter(
            site.active
                .iter()
                .chain(site.booked.iter().map(|(_, id)| id))
                .copied(),
        );
        if !open.is_empty() && !site.is_silent(now) {
            return Err(Rejection::Impossible(format!(
                "`{name}` still has work; run `feira site drain {name}` and wait for its jobs, or cancel them"
            )));
        }
        let why = format!("the site `{name}` was removed");
        for id in open {
            // Ending one can cancel another, which came after it.
            if self.attempts.contains(&id) {
                self.close(id, Ending::at(now, Outcome::Lost, Some(why.clone())), now);
            }
        }
        let could_run = Vec::from_iter(
            self.jobs
                .iter()
                .filter(|job| super::dispatch::terms_at(&self.sites[name], job).is_some())
                .map(|job| job.id),
        );
        let old = self.sites.remove(name).expect("it has been found");
        self.changes.machines.extend(
            old.machines
                .into_keys()
                .map(|machine| (name.clone(), machine)),
        );
        let profile = crate::sites::site::Profile {
            agent_policy: None,
            agent: None,
            removed: true,
            peers: Default::default(),
            ..old.profile
        };
        self.sites
            .insert(name.clone(), Site::new(profile, Inventory::default(), now));
        self.suspects.retain(|(site, _)| site != name);
        self.changes.profiles.insert(name.clone());
        self.changes.inventories.insert(name.clone());
        self.changes.orders.insert(name.clone());
        for id in could_run {
            if self
                .jobs
                .get(&id)
                .is_some_and(|job| !job.progress.todo.is_empty() && !self.has_a_site(job))
            {
                let job = self.jobs.edit(id);
                job.drop_todo(JobState::Failed);
                job.progress.note = Some(format!("{why}, and no other can run it"));
                self.end_finished_jobs(id, now, now);
            }
        }
        self.dispatch(now);
        Ok(())
    }

    /// Cancels the user's jobs and ends their allowance. Their credits, and their shares in groups, stay on the books.
    pub fn remove_user(&mut self, user: &Account, now: Instant) -> Result<(), Rejection> {
        if let Some(site) = self
            .sites
            .values()
            .find(|site| site.profile.owner == *user && !site.profile.removed)
        {
            let name = &site.profile.name;
            return Err(Rejection::Impossible(format!(
                "`{user}` owns a site; run `feira site remove {name}` first"
            )));
        }
        for id in Vec::from_iter(
            self.jobs
                .iter()
                .filter(|job| job.user == *user)
                .map(|job| job.id),
        ) {
            if self.jobs.contains(&id) {
                self.stop(id, Some("its user was removed".into()), now);
                self.end_finished_jobs(id, now, now);
            }
        }
        self.accounts.remove_user(user);
        self.dispatch(now);
        Ok(())
    }

    pub fn readmit_user(&mut self, user: &Account) {
        self.accounts.readmit_user(user);
    }
}
