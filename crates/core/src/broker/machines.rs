//! What the broker does with readings of machines and links, and with the tasks that fail on a machine.

use std::collections::BTreeSet;

use super::{Broker, Rejection};
use crate::model::monitor::{Crossing, CrossingKind, Observation};
use crate::model::order::Outcome;
use crate::sites::machine_state::{Fault, MachineState, Manner};
use crate::sites::rollup::Rollup;
use crate::{AttemptId, Instant, JobId, SiteName, Span};

/// The least time for which a reading stands.
const STANDS_FOR: Span = Span::from_secs(300);
const MOST_PEERS: usize = 64;
/// So many tasks in a row must fail on a machine before it is suspected.
const SUSPICIOUS: usize = 3;
/// Elsewhere they must succeed this many times as often as they fail.
const SOUND: u32 = 4;
const KINDS_KEPT: usize = 10_000;

/// One machine's readings in one of the finest periods.
#[derive(Debug)]
pub struct ClosedPeriod {
    pub site: SiteName,
    pub machine: String,
    pub start: Instant,
    pub rollup: Rollup,
}

/// How the tasks of jobs that run the same thing have fared.
#[derive(Debug, Default)]
pub(super) struct Kind {
    successes: u32,
    failures: u32,
    succeeded_at: Instant,
}

impl Broker {
    /// Takes readings of the machines in a site's inventory, or of its one machine before that has come.
    /// A reading stands for five minutes, or for one of the site's polls if that is longer.
    pub fn handle_readings(&mut self, name: &SiteName, observations: &[Observation], now: Instant) {
        let Some(site) = self.sites.get_mut(name) else {
            return;
        };
        let manner = Manner {
            stands_for: site
                .profile
                .agent_policy
                .as_ref()
                .map_or(STANDS_FOR, |agent_policy| agent_policy.poll.max(STANDS_FOR)),
            is_ours_alone: site.is_dedicated() && !site.is_workstation(),
            watches_the_owner: site.is_workstation(),
        };
        let listed = BTreeSet::from_iter(
            site.plan
                .inventory
                .machines
                .iter()
                .map(|machine| &machine.name),
        );
        let is_the_first = listed.is_empty() && site.machines.is_empty() && observations.len() == 1;
        let (unavailability, mut is_new_speed) = (site.unavailability(now), false);
        for seen in observations {
            if !(listed.contains(&seen.name)
                || is_the_first && seen.name.len() <= crate::model::limits::NAME_BYTES)
            {
                continue;
            }
            let machine = site.machines.entry(seen.name.clone()).or_default();
            let speed = machine.latest.speed;
            let noted = machine.note(seen.clone(), manner, now);
            is_new_speed |= machine.latest.speed != speed;
            self.changes.machines.extend(
                noted
                    .is_worth_storing
                    .then(|| (name.clone(), seen.name.clone())),
            );
            let closed = |(start, rollup)| ClosedPeriod {
                site: name.clone(),
                machine: seen.name.clone(),
                start,
                rollup,
            };
            self.changes.periods.extend(noted.period.map(closed));
            site.has_readings = true;
        }
        let has_changed = site.unavailability(now) != unavailability;
        self.are_speeds_stale |= is_new_speed;
        if has_changed {
            self.reconsider(name, now);
        }
    }

    /// Takes what a site's agent has seen of its links.
    pub fn handle_crossings(&mut self, name: &SiteName, crossings: &[Crossing], now: Instant) {
        for Crossing { peer, kind } in crossings {
            let is_a_peer = peer
                .as_ref()
                .is_some_and(|peer| peer != name && self.sites.contains_key(peer));
            let Some(profile) = self.sites.get_mut(name).map(|site| &mut site.profile) else {
                return;
            };
            let link = match peer {
                None => &mut profile.link,
                Some(peer) if is_a_peer => {
                    if profile.peers.len() >= MOST_PEERS && !profile.peers.contains_key(peer) {
                        let oldest = profile
                            .peers
                            .iter()
                            .min_by_key(|(_, link)| link.measured_at);
                        oldest
                            .map(|(peer, _)| peer.clone())
                            .map(|peer| profile.peers.remove(&peer));
                    }
                    profile.peers.entry(peer.clone()).or_default()
                }
                Some(_) => continue,
            };
            // Round trips are many and soon measured again, so they are stored with whatever comes next.
            if !matches!(kind, CrossingKind::RoundTrip { .. }) || link.round_trip_s().is_none() {
                self.changes.profiles.insert(name.clone());
            }
            link.learn(*kind, now);
        }
    }

    /// With words, the site gets no new work; what it runs or has promised goes on. With none, it is back at
    /// work, and so are those of its machines that were set aside.
    pub fn drain(
        &mut self,
        name: &SiteName,
        words: Option<String>,
        now: Instant,
    ) -> Result<(), Rejection> {
        let site = self
            .sites
            .get_mut(name)
            .ok_or_else(|| Rejection::no_site(name))?;
        if words.is_none() {
            for (machine, watched) in site
                .machines
                .iter_mut()
                .filter(|(_, it)| it.aside(now).is_some())
            {
                watched.forgive();
                self.changes
                    .machines
                    .insert((name.clone(), machine.clone()));
            }
        }
        site.profile.drained = words.map(super::progress::shorten);
        self.changes.profiles.insert(name.clone());
        self.reconsider(name, now);
        Ok(())
    }

    /// Says which other jobs run the same thing as this one: those with the same `kind`.
    pub fn set_kind(&mut self, id: JobId, kind: u64) {
        if self.jobs.contains(&id) {
            self.jobs.edit(id).kind = Some(kind);
        }
    }

    /// Forgets the machines that have left a site's inventory, and keeps an engine's plan off those set aside.
    pub(super) fn match_machines(&mut self, name: &SiteName, new_inventory: bool, now: Instant) {
        let site = self.sites.get_mut(name).expect("sites are never removed");
        if new_inventory {
            let listed = BTreeSet::from_iter(
                site.plan
                    .inventory
                    .machines
                    .iter()
                    .map(|machine| &machine.name),
            );
            let gone = site
                .machines
                .extract_if(.., |machine, _| !listed.contains(machine));
            self.changes
                .machines
                .extend(gone.map(|(machine, _)| (name.clone(), machine)));
        }
        if !site.is_dedicated() {
            for (machine, aside) in site.asides(now) {
                site.plan.withhold(
                    machine,
                    crate::planning::timeline::Period {
                        start: now,
                        end: aside.until,
                    },
                );
            }
        }
    }

    /// Learns from an attempt whose end its site has reported.
    pub(super) fn judge_machine(&mut self, id: AttemptId, outcome: Outcome, now: Instant) {
        let attempt = &self.attempts[&id];
        let (reported, job) = (&attempt.reported, &self.jobs[&attempt.job]);
        let is_a_fault =
            reported.started_at.is_some() && matches!(outcome, Outcome::Lost | Outcome::Failed);
        let failures = reported.failures + u32::from(is_a_fault);
        let site = self
            .sites
            .get_mut(&attempt.site)
            .expect("sites are never removed");
        let only = site
            .machines
            .keys()
            .next()
            .filter(|_| site.plan.inventory.machines.len() == 1);
        let Some(name) = only
            .or(reported
                .usage
                .as_ref()
                .and_then(|usage| usage.machine.as_ref()))
            .cloned()
        else {
            return;
        };
        let Some(machine) = site
            .machines
            .get_mut(&name)
            .filter(|_| reported.successes + failures > 0)
        else {
            return;
        };

        let id = job.kind.unwrap_or(job.id.0);
        if self.kinds.len() >= KINDS_KEPT && !self.kinds.contains_key(&id) {
            self.kinds.pop_first();
        }
        let (kind, key) = (
            self.kinds.entry(id).or_default(),
            (attempt.site.clone(), name),
        );
        if reported.successes > 0 {
            kind.successes = kind.successes.saturating_add(reported.successes);
            (kind.failures, kind.succeeded_at) = (kind.failures.saturating_add(failures), now);
            self.changes
                .machines
                .extend((!machine.failures.is_empty()).then(|| key.clone()));
            machine.prove();
            self.suspects.remove(&key);
        } else {
            if machine.failures.is_empty() {
                machine.failing_since = now;
            }
            let counted = (failures as usize).min(SUSPICIOUS);
            kind.failures = kind.failures.saturating_add(counted as u32);
            machine.failures.extend(std::iter::repeat_n(id, counted));
            machine
                .failures
                .drain(..machine.failures.len().saturating_sub(SUSPICIOUS * 10));
            self.suspects
                .extend((machine.failures.len() >= SUSPICIOUS).then_some(key));
        }
        self.convict(id, now);
    }

    /// Sets aside each suspect whose failures, among them one of this kind, are its own fault.
    fn convict(&mut self, kind: u64, now: Instant) {
        let is_at_fault = |machine: &MachineState| {
            let succeeds_elsewhere = |id: &&u64| {
                let here = machine.failures.iter().filter(|other| other == id).count() as u32;
                self.kinds.get(id).is_some_and(|kind| {
                    let is_fresh = kind.succeeded_at + Span::MINUTE >= machine.failing_since;
                    is_fresh
                        && kind.successes > 0
                        && kind.failures.saturating_sub(here).saturating_mul(SOUND)
                            <= kind.successes
                })
            };
            machine.failures.contains(&kind)
                && machine.failures.iter().filter(succeeds_elsewhere).count() >= SUSPICIOUS
        };
        let found = |(site, name): &(SiteName, String)| {
            self.sites[site].machines.get(name).is_some_and(is_at_fault)
        };
        for (site, name) in Vec::from_iter(self.suspects.iter().filter(|key| found(key)).cloned()) {
            let machine = self
                .site_mut(&site)
                .machines
                .get_mut(&name)
                .filter(|it| it.aside(now).is_none());
            machine
                .into_iter()
                .for_each(|machine| machine.set_aside(Fault::FailingJobs, now));
            self.suspects.remove(&(site.clone(), name.clone()));
            self.changes.machines.insert((site, name));
        }
    }

    /// A site has opened or closed.
    fn reconsider(&mut self, name: &SiteName, now: Instant) {
        self.sites_with_new_schedule
            .extend((!self.attempts.movable().is_empty()).then(|| name.clone()));
        self.mark_for_dispatch(name);
        self.dispatch(now);
    }
}
