//! Why a site that is online takes no new work just now.

use crate::model::monitor::Presence;
use crate::sites::machine_state::{Aside, MachineState};
use crate::sites::site::Site;
use crate::{Instant, Span};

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
        self.obstacle(now)
            .or_else(|| self.profile.drained.clone().map(Unavailable::Drained))
    }

    pub fn takes_work(&self, now: Instant) -> bool {
        self.is_online(now) && self.profile.drained.is_none() && self.obstacle(now).is_none()
    }

    /// What holds up even the work that it has promised, as draining does not.
    pub(crate) fn obstacle(&self, now: Instant) -> Option<Unavailable> {
        let mut asides = self
            .plan
            .inventory
            .machines
            .iter()
            .map(|machine| self.machines.get(&machine.name)?.aside(now));
        let first = asides.next().flatten();
        let sooner = |first: Aside, next: Option<Aside>| {
            next.map(|next| {
                if next.until < first.until {
                    next
                } else {
                    first
                }
            })
        };
        if let Some(aside) = first.and_then(|first| asides.try_fold(first, sooner)) {
            return Some(Unavailable::SetAside(aside));
        }
        match self.only_machine().filter(|_| self.has_readings) {
            _ if !self.is_workstation() => None,
            Some(machine) => machine
                .latest
                .reading
                .owner
                .map(|sign| Unavailable::Owner(Some(sign))),
            None => Some(Unavailable::Owner(None)),
        }
    }

    /// The soonest that it can be expected to start anything.
    pub(crate) fn opens_at(&self, now: Instant) -> Instant {
        match self.obstacle(now) {
            Some(Unavailable::SetAside(aside)) => aside.until,
            Some(Unavailable::Owner(Some(_))) => now + OWNER_STAYS,
            _ => now,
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
