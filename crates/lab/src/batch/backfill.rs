//! Policies that serve a queue in some order, and may let other jobs past the first that must wait.

use std::collections::BTreeMap;

use super::interface::{BatchPolicy, Decision, Job, Site};
use crate::Error;

const HALF_LIFE_S: f64 = 7.0 * 86_400.0;

/// First come, first served.
pub struct Fcfs;

/// The first waiting job has a reservation. Any other may start if that does not delay it.
#[derive(Default)]
pub struct Easy {
    /// Try the others by their estimates, and not by arrival.
    pub shortest_first: bool,
    /// It stands for as long as jobs only arrive.
    reservation: Option<Reservation>,
    candidates: Vec<usize>,
}

/// The queue in another order than arrival, with or without EASY's backfilling.
pub struct Ordered {
    order: Order,
    backfills: bool,
}

pub enum Order {
    Shortest,
    /// Largest expansion factor: the wait so far, over the estimate.
    MostSlowed,
    /// Each user's CPU-seconds, as the logarithm of what they are worth at time 0, which keeps
    /// their order for ever.
    LeastUsage(BTreeMap<u32, f64>),
}

/// When the first waiting job is due to start, and the CPUs that it will then leave over.
#[derive(Clone, Copy)]
struct Reservation {
    start_s: i64,
    spare: u32,
}

/// The CPUs that are still free in one pass, and the jobs that have taken the others.
struct Pass<'a> {
    site: &'a Site<'a>,
    decision: &'a mut Decision,
    free: u32,
}

impl<'a> Pass<'a> {
    fn new(site: &'a Site<'a>, decision: &'a mut Decision) -> Self {
        Self {
            site,
            decision,
            free: site.free,
        }
    }

    /// Starts a job, and says whether it fitted.
    fn start(&mut self, place: usize) -> bool {
        let Some(free) = self.free.checked_sub(self.site.waiting[place].cpus) else {
            return false;
        };
        self.free = free;
        self.decision.start(place);
        true
    }

    /// The spare CPUs include those of every job that is due to end at the reservation's start.
    fn reserve(&self, first: &Job) -> Reservation {
        let started = self
            .decision
            .places
            .iter()
            .map(|&place| &self.site.waiting[place]);
        let mut started = Vec::from_iter(
            started.map(|job| (self.site.now_s + i64::from(job.estimate_s), job.cpus)),
        );
        started.sort_unstable_by(|a, b| b.cmp(a));
        let mut running = self
            .site
            .running()
            .map(|job| (job.expected_end_s, job.cpus))
            .peekable();
        let (mut start_s, mut free) = (self.site.now_s, self.free);
        while let Some((end_s, cpus)) = running
            .next_if(|next| started.last().is_none_or(|new| next < new))
            .or_else(|| started.pop())
        {
            if free >= first.cpus && end_s > start_s {
                break;
            }
            (start_s, free) = (end_s, free + cpus);
        }
        Reservation {
            start_s,
            spare: free - first.cpus,
        }
    }

    /// Starts a job if it fits and leaves the reservation alone, which is made when it is first
    /// needed.
    #[inline]
    fn backfill(&mut self, place: usize, first: &Job, reservation: &mut Option<Reservation>) {
        let job = &self.site.waiting[place];
        if job.cpus <= self.free {
            let reservation = reservation.get_or_insert_with(|| self.reserve(first));
            if self.site.now_s + i64::from(job.estimate_s) <= reservation.start_s {
                self.start(place);
            } else if job.cpus <= reservation.spare {
                reservation.spare -= job.cpus;
                self.start(place);
            }
        }
    }
}

impl BatchPolicy for Fcfs {
    fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error> {
        let mut pass = Pass::new(site, decision);
        (0..site.waiting.len()).all(|place| pass.start(place));
        Ok(())
    }
}

impl Easy {
    pub fn shortest_first() -> Self {
        Self {
            shortest_first: true,
            ..Self::default()
        }
    }
}

impl BatchPolicy for Easy {
    fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error> {
        let (mut pass, waiting) = (Pass::new(site, decision), site.waiting);
        let first = (0..waiting.len())
            .take_while(|&place| pass.start(place))
            .count();
        // A job that could not pass the last time cannot now, unless more has happened than
        // arrivals.
        let mut from = (waiting.len() - site.submitted.len()).max(first + 1);
        if first > 0 || !site.is_as_it_was() {
            (self.reservation, from) = (None, first + 1);
        }
        if self.shortest_first {
            self.candidates.clear();
            self.candidates
                .extend((from..waiting.len()).filter(|&place| waiting[place].cpus <= pass.free));
            self.candidates
                .sort_by_key(|&place| waiting[place].estimate_s);
            self.candidates
                .iter()
                .for_each(|&place| pass.backfill(place, &waiting[first], &mut self.reservation));
            return Ok(());
        }
        while pass.free > 0 && from < waiting.len() {
            let (free, (time_s, spare)) = (
                pass.free,
                self.reservation.map_or((i64::MAX, 0), |held| {
                    (held.start_s - site.now_s, held.spare)
                }),
            );
            let may_start = |job: &Job| {
                job.cpus
                    <= if i64::from(job.estimate_s) <= time_s {
                        free
                    } else {
                        free.min(spare)
                    }
            };
            let Some(found) = waiting[from..].iter().position(may_start) else {
                break;
            };
            pass.backfill(from + found, &waiting[first], &mut self.reservation);
            from += found + 1;
        }
        Ok(())
    }
}

impl Ordered {
    pub fn strict(order: Order) -> Self {
        Self {
            order,
            backfills: false,
        }
    }

    pub fn easy(order: Order) -> Self {
        Self {
            order,
            backfills: true,
        }
    }
}

impl BatchPolicy for Ordered {
    fn schedule(&mut self, site: &Site<'_>, decision: &mut Decision) -> Result<(), Error> {
        if let Order::LeastUsage(usage) = &mut self.order {
            for job in site.ended {
                let new = (f64::from(job.cpus) * f64::from(job.runtime_s.max(1))).log2()
                    + site.now_s as f64 / HALF_LIFE_S;
                let old = usage.entry(job.user).or_insert(f64::NEG_INFINITY);
                *old = new.max(*old) + (1.0 + (-(new - *old).abs()).exp2()).log2();
            }
        }
        if site.waiting.iter().all(|job| job.cpus > site.free) {
            return Ok(());
        }
        // No key is negative, so their bits are in their order.
        let key = |job: &Job| match &self.order {
            Order::Shortest => job.estimate_s.into(),
            Order::MostSlowed => (f64::from(job.estimate_s.max(10))
                / (site.now_s - job.submit_s + 1) as f64)
                .to_bits(),
            Order::LeastUsage(usage) => usage.get(&job.user).map_or(0, |used| used.to_bits()),
        };
        // Of the jobs that cannot fit, only the foremost matters.
        let (mut queue, mut too_large) = (Vec::new(), None);
        for (place, job) in site.waiting.iter().enumerate() {
            let rank = (key(job), place);
            if job.cpus <= site.free {
                queue.push(rank);
            } else if too_large.is_none_or(|least| rank < least) {
                too_large = Some(rank);
            }
        }
        queue.extend(too_large);
        queue.sort_unstable();
        let (mut pass, mut queue) = (
            Pass::new(site, decision),
            queue.into_iter().map(|(_, place)| place),
        );
        if let Some(first) = queue
            .find(|&place| !pass.start(place))
            .filter(|_| self.backfills)
        {
            let (mut reservation, mut others) = (None, Vec::from_iter(queue));
            if matches!(self.order, Order::MostSlowed) {
                others.sort_by_key(|&place| site.waiting[place].estimate_s);
            }
            others
                .into_iter()
                .for_each(|place| pass.backfill(place, &site.waiting[first], &mut reservation));
        }
        Ok(())
    }
}
