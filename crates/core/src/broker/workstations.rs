//! The workstations among the sites: their speeds, their pools, and which of them gets a job.

use std::collections::BTreeMap;

use super::Broker;
use super::dispatch::{Start, start_at};
use crate::model::monitor::Hardware;
use crate::model::request::Request;
use crate::model::weights::Weights;
use crate::planning::timeline::Period;
use crate::quoting::quote::{Offer, Quote};
use crate::sites::pace::Pace;
use crate::sites::placement::{Candidate, Opening, Placement};
use crate::sites::site::Site;
use crate::sites::workstation::HORIZON;
use crate::sites::{pools, power};
use crate::work::job::Job;
use crate::{Instant, JobId, SiteName, Span};

/// A workstation that has said nothing for this long has left its pool.
const ABSENCE: Span = Span::from_secs(7 * 86_400);
/// For so many profiles the pools are remembered.
const PROFILES_KEPT: usize = 16;

/// The workstations' pools under one profile.
#[derive(Debug, Default)]
pub struct Pools {
    weights: Weights,
    pub members: BTreeMap<SiteName, Member>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Member {
    pub pool: usize,
    pub power: f64,
    hardware: Hardware,
}

impl Broker {
    /// The standing pools. Machines that have joined or left since the last call move few others.
    pub fn pools(&mut self, weights: Weights, now: Instant) -> &Pools {
        let place = self.pools.iter().position(|pools| pools.weights == weights);
        let mut pools = place.map_or(
            Pools {
                weights,
                ..Pools::default()
            },
            |place| self.pools.remove(place),
        );
        let present = self
            .sites
            .iter()
            .filter(|(_, site)| site.is_workstation())
            .filter_map(|(name, site)| {
                let machine = site
                    .only_machine()
                    .filter(|it| it.read_at.is_some_and(|at| now - at < ABSENCE))?;
                Some((name, machine.latest.hardware))
            });
        if !present.clone().eq(pools
            .members
            .iter()
            .map(|(name, member)| (name, member.hardware)))
        {
            let (names, fleet): (Vec<SiteName>, Vec<Hardware>) =
                present.map(|(name, it)| (name.clone(), it)).unzip();
            // The usual profile's pools are stored, so that they last over a restart.
            let is_stored = weights == Weights::default();
            let before = Vec::from_iter(names.iter().map(|name| match is_stored {
                true => self.sites[name].profile.pool,
                false => pools.members.get(name).map(|member| member.pool),
            }));
            let powers = power::of_fleet(&fleet, weights);
            let after = pools::regroup(&powers, &before, pools::usual_count(names.len()));
            pools.members.clear();
            for (place, name) in names.into_iter().enumerate() {
                if is_stored && before[place] != Some(after[place]) {
                    self.site_mut(&name).profile.pool = Some(after[place]);
                    self.changes.profiles.insert(name.clone());
                }
                pools.members.insert(
                    name,
                    Member {
                        pool: after[place],
                        power: powers[place],
                        hardware: fleet[place],
                    },
                );
            }
        }
        self.pools.truncate(PROFILES_KEPT - 1);
        self.pools.insert(0, pools);
        &self.pools[0]
    }

    /// Holds each workstation against the speed that nine in ten of the measured machines do not pass, so that
    /// one that overstates its own cannot lower the others' rates.
    pub(super) fn compare_speeds(&mut self) {
        if !std::mem::take(&mut self.are_speeds_stale) {
            return;
        }
        let mut speeds = Vec::from_iter(self.sites.values().filter_map(Site::speed));
        speeds.sort_by(f64::total_cmp);
        let reference = speeds.get(speeds.len() * 9 / 10).copied();
        for site in self.sites.values_mut() {
            let speeds = site
                .speed()
                .zip(reference)
                .filter(|_| site.is_workstation());
            site.slower_percent = speeds.map_or(0, |(speed, reference)| {
                Pace::slower_percent(speed, reference)
            });
        }
    }

    /// Gives the first place that a workstation has in a ranked quote to the one whose turn it is.
    pub(super) fn place_offers(&mut self, quote: &mut Quote, request: &Request, now: Instant) {
        let Some(first) = quote
            .offers
            .iter()
            .position(|offer| offer.idle_chance.is_some())
        else {
            return;
        };
        let leader = &quote.offers[first];
        let is_as_good = |offer: &Offer| {
            offer.max_cost <= leader.max_cost
                && self.sites[&offer.site].is_online(now)
                && offer.closed.is_none()
        };
        let rivals = quote
            .offers
            .iter()
            .enumerate()
            .filter(|(_, offer)| is_as_good(offer))
            .filter_map(|(place, offer)| {
                Some((
                    place,
                    (
                        offer.site.clone(),
                        Opening {
                            start: offer.start,
                            chance: offer.idle_chance?,
                        },
                    ),
                ))
            });
        let (places, openings): (Vec<_>, Vec<_>) = rivals.unzip();
        if let Some(chosen) = self.choose(&openings, request, now) {
            quote.offers[first..=places[chosen]].rotate_right(1);
        }
    }

    /// Of the workstations that would start a waiting job now, the one whose turn it is.
    pub(super) fn place_job(&mut self, id: JobId, now: Instant) -> Option<(SiteName, Start)> {
        let job = &self.jobs[&id];
        let open = self
            .sites
            .values()
            .filter(|site| site.is_workstation() && site.takes_work(now));
        let mut starts = Vec::from_iter(open.filter_map(|site| {
            let start =
                start_at(site, job, now).filter(|start| start.lane.slot.period.start <= now)?;
            let opening = self.opening_now(site, job, &start, now)?;
            Some(((site.profile.name.clone(), opening), start))
        }));
        let is_in_time = |start: &Start| {
            job.request
                .deadline
                .is_none_or(|due| start.lane.slot.period.end <= due)
        };
        if starts.iter().any(|(_, start)| is_in_time(start)) {
            starts.retain(|(_, start)| is_in_time(start));
        }
        let cheapest = starts.iter().map(|(_, start)| start.rate).min()?;
        let (openings, mut starts): (Vec<_>, Vec<_>) = starts
            .into_iter()
            .filter(|(_, start)| start.rate == cheapest)
            .unzip();
        let chosen = self.choose(&openings, &job.request.clone(), now)?;
        Some((openings[chosen].0.clone(), starts.swap_remove(chosen)))
    }

    /// None if the job does better to wait for a later hour of this workstation.
    pub(super) fn opening_now(
        &self,
        site: &Site,
        job: &Job,
        start: &Start,
        now: Instant,
    ) -> Option<Opening> {
        let length = start.lane.slot.period.end - now;
        let end = match self.rules.placement {
            Placement::Signature => job
                .request
                .deadline
                .map_or(job.submitted_at + HORIZON, |due| due - length),
            Placement::Fastest | Placement::Random => now,
        };
        let opening = site.opening(Period { start: now, end }, length, None, now);
        (opening.start == now).then_some(opening)
    }

    fn choose(
        &mut self,
        openings: &[(SiteName, Opening)],
        request: &Request,
        now: Instant,
    ) -> Option<usize> {
        if openings.len() < 2 {
            return openings.first().map(|_| 0);
        }
        self.pools(request.profile.unwrap_or_default(), now);
        let candidates = Vec::from_iter(openings.iter().map(|(name, opening)| {
            let (site, member) = (&self.sites[name], self.pools[0].members.get(name));
            Candidate {
                pool: member.map_or(usize::MAX, |member| member.pool),
                power: member.map_or(0.0, |member| member.power),
                speed: site.speed().unwrap_or(0.0),
                opening: *opening,
                turn: site.last_attempt.0,
            }
        }));
        self.rules
            .placement
            .choose(&candidates, request.limit(), self.attempts.last_id().0, now)
    }
}
