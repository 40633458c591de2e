//! Conservative backfilling: every job gets a reservation when it arrives, which only ever moves
//! forward.

use super::interface::{BatchPolicy, Decision, Job, Site};
use crate::Error;

#[derive(Default)]
pub struct Conservative {
    profile: Profile,
    /// Each waiting job's id and reserved start, in the queue's order.
    reserved: Vec<(u32, i64)>,
}

/// The free CPUs from each instant on. The first step is the present, and no two neighbours are
/// alike.
#[derive(Default)]
struct Profile(Vec<(i64, u32)>);

impl BatchPolicy for Conservative {
    fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error> {
        let is_overtaken = self
            .reserved
            .iter()
            .any(|(_, start_s)| *start_s < site.now_s)
            || site.ended.iter().any(|job| job.expected_end_s < site.now_s);
        if self.profile.0.is_empty()
            || is_overtaken
            || !site.extended.is_empty()
            || !site.withdrawn.is_empty()
        {
            self.plan_anew(site);
        } else {
            self.profile.advance(site.now_s);
            for job in site.ended {
                self.profile
                    .add(site.now_s, job.expected_end_s, job.cpus.into());
            }
            if !site.ended.is_empty() {
                self.compress(site.waiting);
            }
        }
        for job in site.submitted {
            self.reserved.push((job.id, self.profile.book(job)));
        }
        let due = self
            .reserved
            .iter()
            .enumerate()
            .filter(|(_, (_, start_s))| *start_s == site.now_s);
        due.for_each(|(index, _)| decision.start(index));
        self.reserved.retain(|(_, start_s)| *start_s > site.now_s);
        decision.wake_at_s = self.reserved.iter().map(|(_, start_s)| *start_s).min();
        Ok(())
    }
}

impl Conservative {
    /// Moves each reservation as far forward as it goes, in the order of arrival.
    fn compress(&mut self, waiting: &[Job]) {
        for ((_, start_s), job) in self.reserved.iter_mut().zip(waiting) {
            let sooner = self.profile.first_fit(job, *start_s);
            if sooner < *start_s {
                let (length, cpus) = (i64::from(job.estimate_s), i64::from(job.cpus));
                self.profile
                    .add(sooner, (sooner + length).min(*start_s), -cpus);
                self.profile
                    .add((sooner + length).max(*start_s), *start_s + length, cpus);
                *start_s = sooner;
            }
        }
    }

    /// When a job has outrun its estimate the reservations cannot all stand. They are made again in
    /// their order.
    fn plan_anew(&mut self, site: &Site<'_>) {
        self.profile = Profile(vec![(site.now_s, site.cpus)]);
        site.running().for_each(|job| {
            self.profile
                .add(site.now_s, job.expected_end_s, -i64::from(job.cpus))
        });
        self.reserved.retain(|(id, _)| !site.withdrawn.contains(id));
        let mut indices = Vec::from_iter(0..self.reserved.len());
        indices.sort_by_key(|&index| self.reserved[index].1);
        for index in indices {
            self.reserved[index].1 = self.profile.book(&site.waiting[index]);
        }
    }
}

impl Profile {
    fn advance(&mut self, now_s: i64) {
        self.0
            .drain(..self.0.partition_point(|(at, _)| *at <= now_s) - 1);
        self.0[0].0 = now_s;
    }

    fn book(&mut self, job: &Job) -> i64 {
        let start_s = self.first_fit(job, i64::MAX);
        self.add(
            start_s,
            start_s + i64::from(job.estimate_s),
            -i64::from(job.cpus),
        );
        start_s
    }

    /// The first start for a job that holds its CPUs from `held_from` on already.
    #[inline]
    fn first_fit(&self, job: &Job, held_from: i64) -> i64 {
        let mut steps = self.0.iter();
        while let Some(&(start, _)) = steps.find(|(at, free)| *free >= job.cpus || *at >= held_from)
        {
            let end = (start + i64::from(job.estimate_s)).min(held_from);
            if steps
                .find(|(at, free)| *free < job.cpus || *at >= end)
                .is_none_or(|(at, _)| *at >= end)
            {
                return start.min(held_from);
            }
        }
        held_from
    }

    fn add(&mut self, from: i64, until: i64, cpus: i64) {
        if from >= until {
            return;
        }
        let [first, end] = [from, until].map(|time| {
            let after = self.0.partition_point(|(at, _)| *at <= time);
            let (at, free) = self.0[after - 1];
            if at < time {
                self.0.insert(after, (time, free));
            }
            after - usize::from(at == time)
        });
        self.0[first..end]
            .iter_mut()
            .for_each(|(_, free)| *free = (i64::from(*free) + cpus) as u32);
        for index in [end, first] {
            if index > 0 && self.0[index].1 == self.0[index - 1].1 {
                self.0.remove(index);
            }
        }
    }
}
