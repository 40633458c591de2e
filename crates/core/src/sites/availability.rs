//! Why a site that is online takes no new work just now.

use crate::model::monitor::Presence;
use crate::sites::machine_state::{Aside, MachineState};
use crate::sites::site::Site;
use crate::{Account, Instant, Span};

/// The least that an owner who is there is taken to stay.
const OWNER_STAYS: Span = Span::from_secs(900);

#[derive(Clone, Debug, PartialEq)]
pub enum Unavailable {
    /// Its owner has drained it, with these words.
    Drained(String),
    /// All of its machines are; this one is tried again first.
    SetAside(Aside),
    /// A workstation's owner is there, or its agent has not yet said that they are not.
    Owner(Option<Presence>),
}

impl Site {
    pub fn unavailability(&self, now: Instant) -> Option<Unavailable> {
        self.obstacle(now).or_else(|| self.drained())
    }

    /// Whether the site takes new work of users in general.
    pub fn takes_work(&self, now: Instant) -> bool {
        self.is_online(now) && self.unavailability(now).is_none()
    }

    pub(crate) fn takes_work_of(&self, user: &Account, now: Instant) -> bool {
        self.is_online(now) && self.unavailability_for(user, now).is_none()
    }

    pub(crate) fn unavailability_for(&self, user: &Account, now: Instant) -> Option<Unavailable> {
        self.obstacle_for(user, now).or_else(|| self.drained())
    }

    /// What holds up even the work that the site has promised, as draining does not.
    pub(crate) fn obstacle(&self, now: Instant) -> Option<Unavailable> {
        self.all_aside(|machine| machine.aside(now))
            .or_else(|| self.owner_in_the_way())
    }

    /// As [`Self::obstacle`], for one user. Nobody is in their own way, and a machine can be set
    /// aside for one user alone.
    pub(crate) fn obstacle_for(&self, user: &Account, now: Instant) -> Option<Unavailable> {
        self.all_aside(|machine| machine.aside_for(user, now))
            .or_else(|| {
                self.owner_in_the_way()
                    .filter(|_| self.resident() != Some(user))
            })
    }

    /// The soonest that the site can be expected to start anything of a user's.
    pub(crate) fn opens_at(&self, user: &Account, now: Instant) -> Instant {
        match self.obstacle_for(user, now) {
            Some(Unavailable::SetAside(aside)) => aside.until,
            Some(Unavailable::Owner(Some(_))) => now + OWNER_STAYS,
            _ => now,
        }
    }

    /// The user who sits at this workstation, if that is one of the grid's.
    pub(crate) fn resident(&self) -> Option<&Account> {
        self.agent_policy()?.resident.as_ref()
    }

    pub(crate) fn drained(&self) -> Option<Unavailable> {
        self.profile.drained.clone().map(Unavailable::Drained)
    }

    /// The first of the machines' rests to end, if each of them has one.
    fn all_aside(&self, aside_of: impl Fn(&MachineState) -> Option<Aside>) -> Option<Unavailable> {
        let machines = self.plan.inventory.machines.iter();
        let mut asides = machines.map(|machine| aside_of(self.machines.get(&machine.name)?));
        let first = asides.next()??;
        let sooner = |first: Aside, next: Option<Aside>| {
            Some(std::cmp::min_by_key(first, next?, |aside| aside.until))
        };
        asides.try_fold(first, sooner).map(Unavailable::SetAside)
    }

    fn owner_in_the_way(&self) -> Option<Unavailable> {
        match self.only_machine().filter(|_| self.has_readings) {
            _ if !self.is_workstation() => None,
            Some(machine) => Some(Unavailable::Owner(Some(machine.latest.reading.owner?))),
            None => Some(Unavailable::Owner(None)),
        }
    }

    pub fn only_machine(&self) -> Option<&MachineState> {
        self.machines
            .values()
            .next()
            .filter(|_| self.machines.len() == 1)
    }

    /// The site's machines that are set aside, by their indices in the inventory.
    pub(crate) fn asides(&self, now: Instant) -> Vec<(u32, Aside)> {
        let machines = (0..).zip(&self.plan.inventory.machines);
        machines
            .filter_map(|(index, machine)| {
                Some((index, self.machines.get(&machine.name)?.aside(now)?))
            })
            .collect()
    }
}
