//! What a site asks for a job.

use crate::model::request::Request;
use crate::planning::fit::Size;
use crate::planning::timeline::Period;
use crate::sites::access::Access;
use crate::sites::site::Site;
use crate::work::job::Job;
use crate::{Account, Credits, Instant, Span};

/// What a kept promise pays on top, in percent, for the owner's risk of earning nothing.
const PREMIUM_PERCENT: u64 = 20;
/// The most later starts whose prices are compared.
const STARTS_TRIED: usize = 48;

pub(crate) fn with_premium(rate: Credits) -> Credits {
    rate.scaled(100 + PREMIUM_PERCENT, 100)
}

pub(crate) fn without_premium(amount: Credits) -> Credits {
    amount.scaled(100, 100 + PREMIUM_PERCENT)
}

impl Site {
    /// What an hour of one task costs in a period that it has not taken yet, before any premium.
    pub(crate) fn rate(&self, payer: &Account, access: Access, period: Period) -> Credits {
        self.rate_if(payer, access.size, || self.booked(period))
    }

    /// What a CPU-hour from now on costs anybody but its owner.
    pub fn price(&self, now: Instant) -> Credits {
        let one_cpu = Size {
            cpus: 1,
            ..Size::default()
        };
        self.profile().policy.rate(one_cpu, || {
            self.booked(Period {
                start: now,
                end: now + Span::HOUR,
            })
        })
    }

    fn booked(&self, period: Period) -> f64 {
        let free = self.plan().mean_free_cpus(period) / self.cpus().max(1) as f64;
        // Work that waits at the broker is on no timeline.
        (1.0 - free).max(
            self.backlog().secs_f64()
                / (self.backlog() + (period.end - period.start))
                    .secs_f64()
                    .max(1.0),
        )
    }

    pub(crate) fn least_rate(&self, payer: &Account, access: Access) -> Credits {
        self.rate_if(payer, access.size, || 0.0)
    }

    /// The rate of a job that has been taken: as it was quoted here, or else today's if the job's
    /// hold covers that.
    pub(crate) fn rate_of(&self, job: &Job, access: Access, period: Period) -> Option<Credits> {
        if let Some(quoted) = job.contract.quoted_at(self.name()) {
            return Some(quoted.rate);
        }
        let rate = Some(self.rate(&job.payer, access, period))
            .filter(|rate| *rate <= job.contract.max_rate)?;
        Some(if job.contract.is_insured() {
            with_premium(rate).min(job.contract.max_rate)
        } else {
            rate
        })
    }

    /// What an hour of one of a sweep's slots costs from now on.
    pub(crate) fn lease_rate(&self, job: &Job, access: Access, now: Instant) -> Credits {
        let rate = self.rate(
            &job.payer,
            access,
            Period {
                start: now,
                end: now + Span::HOUR,
            },
        );
        if job.contract.is_insured() {
            with_premium(rate)
        } else {
            rate
        }
    }

    /// The rate of an attempt that was given other resources than were priced. It changes in
    /// proportion, so that a premium or a tender's price stays what it was.
    pub(crate) fn corrected_rate(&self, rate: Credits, priced: Size, given: Size) -> Credits {
        let listed = |size| self.profile().policy.rate(size, || 0.0).millionths();
        match listed(priced) {
            0 => rate,
            priced => rate.scaled(listed(given), priced).min(Credits::MAX),
        }
    }

    /// The first start up to `latest` that is cheapest, if it is cheaper than the earliest.
    pub(crate) fn cheaper_start(
        &self,
        payer: &Account,
        request: &Request,
        access: Access,
        starts: Period,
    ) -> Option<Instant> {
        let (limit, from) = self.at_pace(request.limit(), access.pace, starts.start, starts.start);
        let (shape, end) = (&request.resources, starts.end + Span::from_millis(1));
        let window = |start| {
            let within = Period { start, end };
            self.plan()
                .earliest_period(access.route, shape, limit, within, starts.start)
        };
        let first = window(from)?;
        let first_rate = self.rate(payer, access, first);
        if first_rate <= self.least_rate(payer, access) {
            return None;
        }
        let priced = |start| {
            let period = Period {
                start,
                end: start + (first.end - first.start),
            };
            (self.rate(payer, access, period), start)
        };
        let changes = self
            .plan()
            .free_cpu_profile()
            .changes(first.start, starts.end)
            .rev();
        let step = changes.len().div_ceil(STARTS_TRIED).max(1);
        let mut hopes = Vec::from_iter(changes.step_by(step).map(priced));
        hopes.sort_unstable();
        // Finding where the job fits takes far longer than pricing, so the best hopes are tried
        // first.
        let mut best = (first_rate, first.start);
        for hope in hopes {
            if hope >= best {
                break;
            }
            best = window(hope.1).map_or(best, |period| best.min(priced(period.start)));
        }
        (best.0 < first_rate).then_some(best.1)
    }
}
