//! What must hold of the broker between any two inputs: each component's own rules, and those that span several.

use std::collections::BTreeSet;

use super::Broker;
use crate::model::invariant::{Broken, ensure};
use crate::sites::bounds::hours;
use crate::sites::site::Site;

/// CPU-hours are summed as floats, in another order than they were booked in.
const ROUNDING: f64 = 1e-6;

impl Broker {
    /// It reads every job and attempt, so it is for simulations and tests.
    pub fn check_invariants(&self) -> Result<(), Broken> {
        self.accounts.check_invariants(&self.ledger)?;
        self.jobs.check_invariants()?;
        self.attempts.check_invariants()?;

        let by_jobs = self
            .jobs
            .iter()
            .flat_map(|job| job.progress.attempts.iter().map(|id| (job.id, *id)));
        let by_attempts = self
            .attempts
            .iter()
            .map(|attempt| (attempt.job, attempt.id));
        ensure(
            BTreeSet::from_iter(by_jobs) == BTreeSet::from_iter(by_attempts),
            "jobs and attempts name each other",
        )?;

        self.sites
            .values()
            .try_for_each(|site| self.check_site(site))
    }

    fn check_site(&self, site: &Site) -> Result<(), Broken> {
        let own = || {
            self.attempts
                .iter()
                .filter(|attempt| attempt.site == site.profile.name)
        };
        let ordered = own()
            .filter(|attempt| attempt.ordered_at.is_some())
            .map(|attempt| attempt.id);
        let booked = own().filter(|attempt| attempt.ordered_at.is_none());
        let booked = booked.map(|attempt| (attempt.slot.period.start, attempt.id));
        ensure(
            BTreeSet::from_iter(ordered) == site.active,
            "a site's active attempts are those that are ordered",
        )?;
        ensure(
            BTreeSet::from_iter(booked) == site.booked,
            "a site's bookings are filed by their starts",
        )?;
        ensure(
            site.needs.keys().all(|id| self.attempts.contains(id)),
            "only open attempts need a pilot",
        )?;

        let lent_cpus: u64 = own()
            .filter(|attempt| attempt.is_lent)
            .map(|attempt| attempt.cpus)
            .sum();
        let cpu_hours: f64 = own()
            .map(|attempt| hours(attempt.cpus, attempt.limit))
            .sum();
        ensure(
            site.lent_cpus == lent_cpus,
            "a site's lent CPUs are those of its borrowers' attempts",
        )?;
        ensure(
            (site.open_cpu_hours - cpu_hours).abs() <= ROUNDING * cpu_hours.max(1.0),
            "a site's open CPU-hours are those of its attempts",
        )?;

        let is_at_its_rank = |id| {
            self.jobs
                .get(&id)
                .is_some_and(|job| site.queue.holds(job.rank(), id))
        };
        ensure(
            site.queue.in_turn().all(is_at_its_rank),
            "a site's queue holds open jobs, each at its rank",
        )
    }
}
