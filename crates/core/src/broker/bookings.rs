//! Attempts' slots in their sites' plans: booking them, moving them forward, and ordering those that are due.

use super::Broker;
use super::foresight::WaitSample;
use crate::model::schedule::Route;
use crate::model::tasks::TaskRange;
use crate::planning::pilots::{self, Need};
use crate::planning::plan::Slot;
use crate::planning::timeline::{Period, Timeline};
use crate::quoting::lanes::Lane;
use crate::sites::access::Access;
use crate::sites::bounds::hours;
use crate::work::attempt::{Attempt, AttemptReport};
use crate::{AttemptId, Credits, Instant, JobId, SiteName, Span};

/// How many of a site's bookings are tried at an earlier time in one pass.
const MOVED_FORWARD: usize = 64;
/// How much longer an attempt that has outstayed its slot is expected to stay.
const OVERSTAY: Span = Span::from_secs(2);
/// How far a booking is put off when the job that it comes after is late.
const PUT_OFF: Span = Span::MINUTE;

impl Broker {
    /// Makes an attempt of a job's next tasks, and takes its slot.
    pub(super) fn book(
        &mut self,
        job: JobId,
        site: &SiteName,
        access: Access,
        rate: Credits,
        lane: Lane,
    ) -> AttemptId {
        let id = self.attempts.new_id();
        let progress = &mut self.jobs.edit(job).progress;
        let tasks = match progress.sweep {
            Some(_) => TaskRange {
                first: 0,
                count: lane.tasks,
            },
            None => progress
                .todo
                .take(lane.tasks)
                .expect("only tasks that wait are booked"),
        };
        progress.attempts.insert(id);
        (progress.site, progress.engine_id, progress.given) = (Some(site.clone()), None, None);
        self.site_mut(site).last_attempt = id;
        let plan = &mut self.site_mut(site).plan;
        plan.take(&lane.slot);
        let partition = plan.inventory.partitions[access.route.partition as usize]
            .name
            .clone();
        self.file_attempt(Attempt {
            id,
            job,
            site: site.clone(),
            partition,
            place: access.place,
            tasks,
            lease: None,
            limit: lane.limit,
            pace: access.pace,
            rate,
            priced: Some(access.size),
            slot: lane.slot,
            ordered_at: None,
            cancelling: false,
            recalled: false,
            cpus: access.size.cpus,
            is_lent: access.is_lent,
            reported: AttemptReport::default(),
        });
        id
    }

    pub(super) fn file_attempt(&mut self, attempt: Attempt) {
        let job = &self.jobs[&attempt.job];
        let picks_its_start = job.request.unplannable_option().is_some();
        let is_queued_alone = job.request.task_count() == 1
            && !picks_its_start
            && !self.sites[&attempt.site].is_dedicated();
        let is_movable = attempt.reported.started_at.is_none()
            && job.sweep().is_none()
            && (job.promise.is_some() || is_queued_alone);
        let need = pilots::share(&job.request.resources).map(|resources| Need {
            partition: attempt.partition.clone(),
            resources,
            limit: attempt.limit + attempt.pace.staging,
            is_promised: attempt.slot.in_pilot,
        });
        let site = self.site_mut(&attempt.site);
        if let Some(need) = need.filter(|_| !site.is_dedicated()) {
            site.needs.insert(attempt.id, need);
        }
        site.lent_cpus += attempt.cpus * u64::from(attempt.is_lent);
        site.open_cpu_hours += hours(attempt.cpus, attempt.limit);
        match attempt.ordered_at {
            Some(_) => site.active.insert(attempt.id),
            None => site.booked.insert((attempt.slot.period.start, attempt.id)),
        };
        self.attempts.add(attempt, is_movable);
    }

    /// Tells a booked attempt's site to run it.
    pub(super) fn order(&mut self, id: AttemptId, now: Instant) {
        let attempt = self.attempts.edit(id);
        (attempt.ordered_at, attempt.reported.open_at) = (Some(now), now);
        let (name, start) = (attempt.site.clone(), attempt.slot.period.start);
        let (job, partition, gap_at) = (attempt.job, attempt.slot.partition, attempt.slot.gap_at);
        let site = self.sites.get_mut(&name).expect("sites are never removed");
        let is_a_sample =
            !self.attempts[&id].slot.is_assured() && self.attempts[&id].lease.is_none();
        if !site.is_dedicated() && is_a_sample && !self.wait_samples.contains_key(&id) {
            let prospect = site.prospect(&self.jobs[&job].request, partition, start, gap_at, now);
            self.wait_samples.insert(
                id,
                WaitSample {
                    site: name.clone(),
                    prospect,
                    since: now,
                    had_a_gap: gap_at == Some(now),
                },
            );
        }
        site.booked.remove(&(start, id));
        site.active.insert(id);
        self.changes.orders.insert(name);
    }

    /// Takes an ended attempt out of the broker and its site's plan.
    pub(super) fn unfile_attempt(&mut self, id: AttemptId) -> Attempt {
        let attempt = self.attempts.remove(id);
        let site = self.site_mut(&attempt.site);
        site.lent_cpus -= attempt.cpus * u64::from(attempt.is_lent);
        site.open_cpu_hours -= hours(attempt.cpus, attempt.limit);
        site.active.remove(&id);
        site.needs.remove(&id);
        site.booked.remove(&(attempt.slot.period.start, id));
        // Until a schedule arrives after a restart, the plan counts no attempt.
        if !site.plan.unlist(id) && site.has_schedule() {
            site.plan.give(&attempt.slot);
        }
        attempt
    }

    /// Puts a site's attempts on its new plan, which holds only those that the engine listed.
    pub(super) fn lay_out_attempts(&mut self, name: &SiteName, new_inventory: bool, now: Instant) {
        let site = self.sites.get_mut(name).expect("sites are never removed");
        for ended in site
            .plan
            .listed()
            .keys()
            .filter(|id| !site.active.contains(id))
            .copied()
            .collect::<Vec<_>>()
        {
            site.plan.unlist(ended);
        }
        let dedicated = site.is_dedicated();
        let unlisted = site
            .active
            .iter()
            .filter(|id| !site.plan.listed().contains_key(id));
        for id in unlisted.copied().collect::<Vec<_>>() {
            let slot = if self.sites[name].plan.is_out_of_line(id) {
                Some(Slot {
                    shares: Vec::new(),
                    ..self.attempts[&id].slot.clone()
                })
            } else if dedicated || self.attempts[&id].slot.is_assured() {
                None
            } else {
                self.refit(id, now, now)
            };
            let attempt = self.attempts.edit_unstored(id);
            attempt.slot = slot.unwrap_or_else(|| attempt.slot.clone());
            let slot = attempt.slot.clone();
            self.site_mut(name).plan.take(&slot);
        }
        let booked: Vec<_> = self.sites[name]
            .booked
            .iter()
            .map(|(_, id)| self.attempts[id].slot.clone())
            .collect();
        booked
            .iter()
            .for_each(|slot| self.site_mut(name).plan.take(slot));
        if new_inventory || !dedicated {
            self.rebook(name, now);
        }
    }

    /// Orders the bookings that can start, and returns when to look again.
    pub(super) fn advance_bookings(&mut self, name: &SiteName, now: Instant) -> Instant {
        let booked = |broker: &Self, most| -> Vec<AttemptId> {
            broker.sites[name]
                .booked
                .iter()
                .take(most)
                .map(|(_, id)| *id)
                .collect()
        };
        if !self.sites[name].is_dedicated() {
            // Somebody else's engine gives a job its place from the moment that it is submitted.
            let mut wake_at = Instant::NEVER;
            for id in booked(self, usize::MAX) {
                let attempt = &self.attempts[&id];
                match self.jobs[&attempt.job]
                    .not_before
                    .filter(|from| *from > now && !attempt.slot.is_assured())
                {
                    Some(from) => wake_at = wake_at.min(from),
                    None if self.is_free_to_start(id) => self.order(id, now),
                    None => {}
                }
            }
            return wake_at;
        }
        self.stretch_overstays(name, now);
        let site = &self.sites[name];
        if site
            .booked
            .first()
            .is_some_and(|(start, _)| *start + site.plan.inventory.traits.start_delay < now)
        {
            self.rebook(name, now);
        }
        for id in booked(self, MOVED_FORWARD) {
            if !self.is_free_to_start(id) {
                continue;
            }
            if self.attempts[&id].slot.period.start > now {
                self.move_forward(id, now);
            }
            if self.attempts[&id].slot.period.start <= now && self.fits_beside_the_active(id, now) {
                self.order(id, now);
            }
        }
        let next = self.sites[name]
            .booked
            .first()
            .map_or(Instant::NEVER, |(start, _)| *start);
        if next <= now {
            now + Span::SECOND
        } else {
            next
        }
    }

    fn is_free_to_start(&self, id: AttemptId) -> bool {
        self.jobs[&self.attempts[&id].job]
            .progress
            .awaits
            .is_empty()
    }

    fn awaits_unordered_work(&self, id: AttemptId) -> bool {
        let awaits = &self.jobs[&self.attempts[&id].job].progress.awaits;
        awaits
            .iter()
            .filter_map(|first| self.jobs.get(first))
            .any(|first| {
                !first.progress.todo.is_empty()
                    || first
                        .progress
                        .attempts
                        .iter()
                        .any(|its| self.attempts[its].ordered_at.is_none())
            })
    }

    /// A booking may be due while the attempt before it is still being stopped.
    fn fits_beside_the_active(&self, id: AttemptId, now: Instant) -> bool {
        let attempt = &self.attempts[&id];
        let site = &self.sites[&attempt.site];
        let always = Period {
            start: now,
            end: Instant::NEVER,
        };
        let mut timeline = Timeline::new(
            site.plan
                .inventory
                .machines
                .iter()
                .map(|machine| machine.capacity),
        );
        for share in site
            .active
            .iter()
            .flat_map(|other| &self.attempts[other].slot.shares)
        {
            timeline.take(share.machine, always, share.resources);
        }
        attempt
            .slot
            .shares
            .iter()
            .all(|share| timeline.free(share.machine, always).holds(share.resources))
    }

    fn stretch_overstays(&mut self, name: &SiteName, now: Instant) {
        let site = self.sites.get_mut(name).expect("sites are never removed");
        for id in &site.active {
            let slot = &mut self.attempts.edit_unstored(*id).slot;
            let Period { start, end } = slot.period;
            // It starts after now if the clock has been set back.
            if end <= now || start > now {
                site.plan.give(slot);
                slot.period = Period {
                    start: start.min(now),
                    end: if end <= now { now + OVERSTAY } else { end },
                };
                site.plan.take(slot);
            }
        }
    }

    fn move_forward(&mut self, id: AttemptId, now: Instant) {
        let old = self.lift(id);
        let sooner = self
            .refit(id, now, now)
            .filter(|slot| slot.period.start < old.period.start);
        self.put_down(id, sooner.unwrap_or(old));
    }

    /// Books a site's bookings again in their order. Those that can no longer be in time go last, but for those that
    /// are due before a job that they come after, and would keep it from ever starting.
    fn rebook(&mut self, name: &SiteName, now: Instant) {
        let ids: Vec<AttemptId> = self.sites[name].booked.iter().map(|(_, id)| *id).collect();
        let lifted: Vec<_> = ids.into_iter().map(|id| (id, self.lift(id))).collect();
        let (mut late, mut premature) = (Vec::new(), Vec::new());
        for (id, old) in lifted {
            let from = match old.period.start {
                _ if self.is_free_to_start(id) => now,
                start if start > now => start,
                _ if self.awaits_unordered_work(id) => {
                    premature.push((id, now + PUT_OFF));
                    continue;
                }
                _ => now + PUT_OFF,
            };
            let promise = self.jobs[&self.attempts[&id].job].promise.as_ref();
            let deadline = promise.map_or(Instant::NEVER, |promise| promise.deadline);
            match self.refit(id, from, now) {
                Some(slot) if slot.period.end <= deadline => self.put_down(id, slot),
                _ => late.push((id, from)),
            }
        }
        let mut homeless = Vec::new();
        for (id, from) in late.into_iter().chain(premature) {
            let slot = self.refit(id, from, now);
            homeless.extend(slot.is_none().then_some(id));
            self.put_down(id, slot.unwrap_or_default());
        }
        for id in homeless {
            // Withdrawing one can cancel another, which came after it.
            if self.attempts.contains(&id) {
                self.withdraw(id, "it no longer has the machines that were booked", now);
            }
        }
    }

    /// The first slot for an attempt whose own slot is not on the plan.
    fn refit(&self, id: AttemptId, from: Instant, now: Instant) -> Option<Slot> {
        let attempt = &self.attempts[&id];
        let site = &self.sites[&attempt.site];
        let partition = site
            .plan
            .inventory
            .partitions
            .iter()
            .position(|found| found.name == attempt.partition)?;
        let job = &self.jobs[&attempt.job];
        site.earliest(
            Route {
                partition: partition as u32,
                ..attempt.slot.route()
            },
            &job.request
                .shape(attempt.lease.is_some_and(|lease| lease.on_gpu)),
            attempt.limit,
            attempt.pace_left(now),
            from.max(job.not_before.unwrap_or(from)),
            now,
        )
    }

    fn lift(&mut self, id: AttemptId) -> Slot {
        let Attempt { site, slot, .. } = self.attempts[&id].clone();
        let site = self.site_mut(&site);
        site.booked.remove(&(slot.period.start, id));
        site.plan.give(&slot);
        slot
    }

    fn put_down(&mut self, id: AttemptId, slot: Slot) {
        let name = self.attempts[&id].site.clone();
        let site = self.site_mut(&name);
        site.booked.insert((slot.period.start, id));
        site.plan.take(&slot);
        if self.attempts[&id].slot != slot {
            self.attempts.edit(id).slot = slot;
        }
    }
}
