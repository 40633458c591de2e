//! Whether a site is open to a job at all, whatever its load.

use crate::Account;
use crate::model::order::Place;
use crate::model::request::{Effect, Request};
use crate::model::schedule::{AgentPolicy, Route};
use crate::planning::fit::Demand;
use crate::quoting::quote::Refusal;
use crate::quoting::routing::Routing;
use crate::sites::access::Access;
use crate::sites::pace::Pace;
use crate::sites::site::Site;

impl Site {
    /// By the first route that could ever hold the job.
    pub fn access(&self, user: &Account, request: &Request) -> Result<Access, Refusal> {
        let routing = self.routing(user, request)?;
        match routing.first_route() {
            Ok(route) => self.access_by(route, &routing),
            Err(cause) => {
                let route = routing.last_resort().ok_or(cause)?;
                Ok(Access {
                    is_doubted: true,
                    ..self.access_by(route, &routing)?
                })
            }
        }
    }

    /// Fails if the site's terms shut the job out, whatever its size.
    pub(crate) fn routing<'a>(
        &'a self,
        user: &'a Account,
        request: &'a Request,
    ) -> Result<Routing<'a>, Refusal> {
        let agent_policy = self
            .profile
            .agent_policy
            .as_ref()
            .ok_or(Refusal::NotJoined)?;
        let place = self.place(agent_policy, user, request)?;
        if let Some(tag) = request
            .needs
            .iter()
            .find(|tag| **tag != agent_policy.driver && !agent_policy.tags.contains(tag))
        {
            return Err(Refusal::MissingTag { tag: tag.clone() });
        }
        let takes_options = agent_policy.takes_slurm_options(user);
        let mut weighty = request
            .slurm_options
            .iter()
            .filter(|option| option.effect != Effect::Nothing);
        if let Some(option) = weighty.next().filter(|_| !takes_options) {
            return Err(Refusal::SlurmOption {
                argument: option.argument.clone(),
            });
        }
        let named = |long, short| {
            takes_options
                .then(|| request.slurm_value(&self.profile.name, long, Some(short)))
                .flatten()
        };
        Ok(Routing {
            inventory: &self.plan.inventory,
            user,
            request,
            place,
            is_lent: !agent_policy.trusted.contains(user),
            is_slurm: agent_policy.is_slurm(),
            is_verbatim: takes_options && request.sbatch.is_some() && request.sweep.is_none(),
            account: named("--account", "-A"),
            qos: named("--qos", "-q"),
            engines_choice: None,
        })
    }

    pub(crate) fn access_by(&self, route: Route, routing: &Routing<'_>) -> Result<Access, Refusal> {
        let Routing {
            inventory,
            user,
            request,
            place,
            is_lent,
            ..
        } = *routing;
        let partition = &inventory.partitions[route.partition as usize];
        let demand = Demand::new(&request.resources, partition, inventory);
        let size = if routing.is_slurm {
            demand.size()
        } else {
            demand.least_size()
        };
        let (limit, policy) = (routing.limit(route), &self.profile.policy);
        if let Some(group) = policy
            .lend_to
            .clone()
            .filter(|_| is_lent && !self.borrowers.contains(user))
        {
            return Err(Refusal::LendsToOthers { group });
        }
        if let Some(longest) = policy
            .lend_longest
            .filter(|longest| is_lent && limit > *longest)
        {
            return Err(Refusal::TooLong { longest });
        }
        if is_lent && size.cpus > self.lendable_cpus() {
            return Err(Refusal::LentOut {
                cpus: self.lendable_cpus(),
            });
        }
        let staging = self.profile.link.staging(if place == Place::Fresh {
            request.input_bytes
        } else {
            0
        });
        let pace = Pace {
            slower_percent: self.slower_percent,
            staging,
        };
        Ok(Access {
            place,
            route,
            size,
            limit,
            is_doubted: false,
            is_lent,
            pace,
        })
    }

    /// The options of a job that mean nothing here, and cannot change its result.
    pub fn ignored_options<'a>(&self, user: &Account, request: &'a Request) -> Vec<&'a str> {
        let takes_them = self
            .profile
            .agent_policy
            .as_ref()
            .is_some_and(|agent_policy| agent_policy.takes_slurm_options(user));
        request
            .slurm_options
            .iter()
            .filter(|_| !takes_them)
            .map(|option| option.argument.as_str())
            .collect()
    }

    fn place(
        &self,
        agent_policy: &AgentPolicy,
        user: &Account,
        request: &Request,
    ) -> Result<Place, Refusal> {
        let settings = request.at.get(&self.profile.name);
        match agent_policy.trusted.contains(user) {
            false if !agent_policy.lends => Err(Refusal::Closed),
            false if settings.is_some() => Err(Refusal::SettingsNeedTrust),
            false if !request.portable => Err(Refusal::NotPortable),
            _ if settings.is_some_and(|settings| settings.dir.is_some()) => Ok(Place::SiteDir),
            _ if request.portable => Ok(Place::Fresh),
            _ if request.filesystem.as_ref() == Some(&agent_policy.filesystem) => Ok(Place::Origin),
            _ => Err(Refusal::OtherFilesystem {
                filesystem: agent_policy.filesystem.clone(),
            }),
        }
    }
}
