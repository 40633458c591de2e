//! Conservative backfilling on a count of CPUs: every job gets a reservation when it arrives, which
//! only ever moves forward.
//!
//! Each end can move every reservation, so there are only so many of them. A job beyond that depth
//! gets its own once it is within it.

use std::collections::BTreeMap;

use super::interface::Job;
use super::scheduler::{Present, Scheduler};
use crate::Error;
use crate::workload::Work;

pub(super) struct Conservative {
    depth: usize,
    profile: Profile,
    /// The foremost jobs, in the order of arrival, each with its reserved start.
    reserved: Vec<(Job, i64)>,
    /// The others, by serial.
    beyond: BTreeMap<u32, Job>,
    /// Whether a reservation has been given up since the last pass.
    has_a_hole: bool,
}

/// The free CPUs from each instant on. The first step is the present, and no two neighbours are
/// alike.
#[derive(Default)]
struct Profile(Vec<(i64, u32)>);

impl Scheduler for Conservative {
    fn submit(&mut self, job: Job, _: &Work) {
        self.beyond.insert(job.serial, job);
    }

    fn withdraw(&mut self, job: &Job) {
        if self.beyond.remove(&job.serial).is_none() {
            self.reserved
                .retain(|(other, _)| other.serial != job.serial);
            self.has_a_hole = true;
        }
    }

    fn pass(&mut self, site: &Present<'_>, starts: &mut Vec<Job>) -> Result<Option<i64>, Error> {
        let now_s = site.now_s;
        let is_overtaken = self.reserved.iter().any(|(_, start_s)| *start_s < now_s)
            || site.ended.iter().any(|job| job.expected_end_s < now_s);
        if self.profile.0.is_empty() || is_overtaken || !site.extended.is_empty() || self.has_a_hole
        {
            self.plan_anew(site);
        } else {
            self.profile.advance(now_s);
            for job in site.ended {
                self.profile.add(now_s, job.expected_end_s, job.cpus.into());
            }
            if !site.ended.is_empty() {
                self.compress();
            }
        }

        let due = self
            .reserved
            .extract_if(.., |(_, start_s)| *start_s == now_s);
        starts.extend(due.map(|(job, _)| job));
        while self.reserved.len() < self.depth
            && let Some((_, job)) = self.beyond.pop_first()
        {
            match self.profile.book(&job) {
                start_s if start_s == now_s => starts.push(job),
                start_s => self.reserved.push((job, start_s)),
            }
        }
        Ok(self.reserved.iter().map(|(_, start_s)| *start_s).min())
    }
}

impl Conservative {
    pub fn new(depth: u32) -> Self {
        Self {
            depth: depth as usize,
            profile: Profile::default(),
            reserved: Vec::new(),
            beyond: BTreeMap::new(),
            has_a_hole: false,
        }
    }

    /// Moves each reservation as far forward as it goes, in the order of arrival.
    fn compress(&mut self) {
        for (job, start_s) in &mut self.reserved {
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
    fn plan_anew(&mut self, site: &Present<'_>) {
        self.profile = Profile(vec![(site.now_s, site.cpus)]);
        site.running().for_each(|job| {
            self.profile
                .add(site.now_s, job.expected_end_s, -i64::from(job.cpus))
        });
        self.has_a_hole = false;

        let mut in_turn = Vec::from_iter(&mut self.reserved);
        in_turn.sort_by_key(|(_, start_s)| *start_s);
        for (job, start_s) in in_turn {
            *start_s = self.profile.book(job);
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
