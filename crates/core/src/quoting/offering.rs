//! How a site comes to its offers for a job.

use crate::market::pricing::with_premium;
use crate::model::order::Place;
use crate::model::request::Request;
use crate::planning::timeline::Period;
use crate::quoting::lanes::{Lane, end_of};
use crate::quoting::quote::{Ask, Offer, Refusal, Remark, Surety};
use crate::quoting::vetting::Vetted;
use crate::sites::access::Access;
use crate::sites::availability::Unavailable;
use crate::sites::bounds::hours;
use crate::sites::site::Site;
use crate::sites::track_record::USUAL_CHANCE;
use crate::work::contract::{Grade, Promise};
use crate::{Account, Credits, Instant, Span};

/// The most that is claimed for a job that can be preempted, since the schedule says nothing of who
/// will arrive.
const PREEMPTIBLE_CHANCE: f64 = 0.5;
/// How long a job with no deadline may be offered to wait for a lower price.
const THRIFT: Span = Span::DAY;
/// Inputs need room twice: as they arrive, and unpacked.
const STAGING_FACTOR: u64 = 2;
/// What is promised of capacity that Feira controls.
const FIRM: Surety = Surety {
    grade: Grade::Firm,
    confidence: 1.0,
};

/// When a job would run, before its chances and its price are known.
struct Draft {
    lanes: Vec<Lane>,
    period: Period,
    /// The period whose demand sets the price.
    priced: Period,
    /// The first deadline that could be promised.
    earliest_finish: Instant,
    remark: Option<Remark>,
}

/// A chance of being in time, held against the one that the job needs.
enum Confidence {
    Enough(f64),
    /// No deadline is to be had with the chance that it needs.
    TooLow(f64),
}

impl Draft {
    /// The period in which the job is known to need the site.
    fn at_work(&self) -> Period {
        if self.lanes.is_empty() {
            self.priced
        } else {
            self.period
        }
    }
}

impl Site {
    /// The site's offers: its first window, and a later one if that is cheaper.
    pub(crate) fn offers(&self, ask: Ask<'_>, now: Instant) -> Result<Vec<Offer>, Refusal> {
        ask.check_not_refused(self.name())?;
        let Vetted {
            access,
            doubt,
            is_untried,
            picks_partition,
        } = self.vet(ask.user, ask.request, now)?;
        if let Some(cause) = doubt.as_ref().filter(|_| ask.deadline.is_some()) {
            return Err(cause.clone());
        }
        let limit = self.planned_limit(ask, access, now);
        let forecast = (limit != ask.request.limit()).then(|| Request {
            time: Some(limit),
            ..ask.request.clone()
        });
        let mut offers = self.windows_for(
            Ask {
                request: forecast.as_ref().unwrap_or(ask.request),
                ..ask
            },
            access,
            now,
        )?;
        for offer in &mut offers {
            (offer.is_untried, offer.picks_partition) = (is_untried, picks_partition);
            offer.surety = offer.surety.filter(|_| doubt.is_none());
            offer.doubt.clone_from(&doubt);
        }
        Ok(offers)
    }

    /// The limit that a job is planned with. Slurm shortens it as far as `--time-min` allows, if
    /// the job then starts sooner.
    fn planned_limit(
        &self,
        Ask { request, user, .. }: Ask<'_>,
        access: Access,
        now: Instant,
    ) -> Span {
        let may_shorten = self
            .agent_policy()
            .is_some_and(|agent_policy| agent_policy.takes_slurm_options(user));
        let least = request
            .min_time
            .filter(|_| may_shorten && request.sbatch.is_some());
        let sooner = least.and_then(|least| self.sooner(&request.resources, access, least, now));
        sooner.map_or(access.limit, |sooner| sooner.limit)
    }

    fn windows_for(
        &self,
        ask: Ask<'_>,
        access: Access,
        now: Instant,
    ) -> Result<Vec<Offer>, Refusal> {
        let (request, mut from) = (
            ask.request,
            ask.not_before.max(self.opens_at(ask.user, now)),
        );
        self.check_disk(request, access)?;
        let mut remark = self.remark(ask.user, now);
        if self.is_workstation() {
            // The site's record has its share in the confidence too, but gets no better by waiting.
            let promise = ask.deadline.map(|deadline| (deadline, needed(request)));
            let opening = self.opening_for(ask.user, request, access, promise, from, now);
            remark =
                remark.or((opening.start > ask.not_before.max(now)).then_some(Remark::Quieter));
            from = opening.start;
        }
        let first = self.offer(ask, access, from, remark, now);
        let (floor, ceiling) = self.profile().policy.range();
        if floor == ceiling || access.is_doubted || request.task_count() > 1 || !self.is_online(now)
        {
            return first.map(|offer| vec![offer]);
        }
        // Where it joins a queue only when its window opens, it keeps time in hand.
        let length = self.plan().length(access.pace.length(request.limit()));
        let length = length * if self.is_dedicated() { 1 } else { 2 };
        let starts = Period {
            start: from,
            end: ask
                .deadline
                .map_or(now + THRIFT, |deadline| deadline - length),
        };
        let later = self
            .cheaper_start(ask.payer, request, access, starts)
            .map(|start| self.offer(ask, access, start, Some(Remark::Later), now));
        match (first, later) {
            (Err(Refusal::TooDear { .. } | Refusal::TooPoor { .. }), Some(later)) => {
                later.map(|offer| vec![offer])
            }
            (first, later) => Ok([first?]
                .into_iter()
                .chain(later.and_then(Result::ok))
                .collect()),
        }
    }

    /// Fails if the site is one machine, and that has no room for a job's inputs.
    pub(crate) fn check_disk(&self, request: &Request, access: Access) -> Result<(), Refusal> {
        let free_mb = self
            .only_machine()
            .and_then(|machine| machine.latest.reading.disk_free_mb);
        let needed_mb = self.lacking_bytes(request).saturating_mul(STAGING_FACTOR) / (1 << 20);
        let is_too_little = |free_mb: &u64| access.place == Place::Fresh && *free_mb < needed_mb;
        match free_mb.filter(is_too_little) {
            Some(free_mb) => Err(Refusal::NoRoomForInputs { free_mb }),
            None => Ok(()),
        }
    }

    /// The offer for the first window from `from` on.
    fn offer(
        &self,
        ask: Ask<'_>,
        access: Access,
        from: Instant,
        remark: Option<Remark>,
        now: Instant,
    ) -> Result<Offer, Refusal> {
        let time = access.limit * ask.request.task_count();
        self.has_cpu_hours(hours(access.size.cpus, time))?;

        let (mut draft, mut surety) = match self.draft_in_a_pilot(ask, access, from, now) {
            Some(draft) => (draft, Some(FIRM)),
            None => {
                let surety = match self.surety(ask, access, now) {
                    Err(refusal) if ask.deadline.is_some() => return Err(refusal),
                    surety => surety.ok(),
                };
                (self.draft(ask, access, from, remark, now)?, surety)
            }
        };

        let idle_chance = self
            .is_workstation()
            .then(|| self.idle_chance(ask.user, draft.at_work(), now));
        if let Some(Surety {
            grade: Grade::Likely,
            confidence,
        }) = &mut surety
        {
            let in_time = match idle_chance {
                Some(chance) if ask.deadline.is_some() && chance < needed(ask.request) => {
                    Confidence::TooLow(chance)
                }
                Some(chance) => Confidence::Enough(chance),
                None => self.chance_in_the_queue(&mut draft, ask, access, from, now),
            };
            match in_time {
                Confidence::Enough(chance) => *confidence = confidence.min(chance),
                Confidence::TooLow(chance) => {
                    return Err(Refusal::Unsure {
                        confidence: chance.min(*confidence),
                    });
                }
            }
        }

        // The price is judged before the finish, so that a refusal for lateness names a promise
        // that can be paid for.
        let rate = self.quoted_rate(ask, access, draft.priced, surety);
        let max_cost = rate.for_time(access.most_paid_time(ask.request));
        ask.check_cost(max_cost)?;
        if ask
            .deadline
            .is_some_and(|deadline| draft.earliest_finish > deadline)
        {
            return Err(Refusal::TooLate {
                earliest_finish: draft.earliest_finish,
            });
        }

        let Draft {
            lanes,
            period,
            remark,
            ..
        } = draft;
        Ok(Offer {
            site: self.name().clone(),
            access,
            start: period.start
                + if self.is_dedicated() {
                    access.pace.staging
                } else {
                    Span::ZERO
                },
            finish_by: period.end,
            surety,
            rate,
            max_rate: rate,
            bid: rate,
            free_cpus: self.plan().free_cpus(period.start),
            max_cost,
            cpu_hours: hours(
                access.size.cpus,
                access.pace.stretch(access.pace.paid_setup() + time),
            ),
            remark,
            doubt: None,
            is_untried: false,
            picks_partition: false,
            closed: self.shut(ask.user, now),
            idle_chance,
            power: 0.0,
            legs: Vec::new(),
            lanes,
        })
    }

    /// The site's rate, with the premium if a miss would cost the user nothing.
    fn quoted_rate(
        &self,
        ask: Ask<'_>,
        access: Access,
        period: Period,
        surety: Option<Surety>,
    ) -> Credits {
        let rate = self.rate(ask.payer, access, period);
        let promised = surety.filter(|_| ask.deadline.is_some());

        match promised {
            Some(surety) if Promise::is_insured(surety.confidence.max(needed(ask.request))) => {
                with_premium(rate)
            }
            _ => rate,
        }
    }

    /// A draft in a running pilot, if one can end the job by its deadline.
    fn draft_in_a_pilot(
        &self,
        ask: Ask<'_>,
        access: Access,
        from: Instant,
        now: Instant,
    ) -> Option<Draft> {
        let lane = self.pilot_lane(ask.request, access, now)?;
        let period = lane.slot.period;
        let is_in_time =
            from <= now && self.takes_work_of(ask.user, now) && period.end <= ask.deadline?;

        is_in_time.then(|| Draft {
            lanes: vec![lane],
            period,
            priced: period,
            earliest_finish: period.end,
            remark: None,
        })
    }

    fn draft(
        &self,
        ask: Ask<'_>,
        access: Access,
        from: Instant,
        remark: Option<Remark>,
        now: Instant,
    ) -> Result<Draft, Refusal> {
        let request = ask.request;
        if ask.deadline.is_some() || remark == Some(Remark::Later) {
            let lanes = self.best_lanes(request, access, ask.deadline.is_some(), from, now)?;
            let start = lanes
                .iter()
                .map(|lane| lane.slot.period.start)
                .min()
                .unwrap_or(now);
            let priced = Period {
                start,
                end: end_of(&lanes),
            };
            let held_back = self.time_held_back(&lanes, start - now)?;
            let period = Period {
                start,
                end: priced.end + held_back,
            };
            return Ok(Draft {
                lanes,
                period,
                priced,
                earliest_finish: period.end,
                remark,
            });
        }
        let slot = self.first_slot(&request.resources, access, request.limit(), from, now);
        let first = slot.ok_or(Refusal::MachinesDown)?.period;
        let (backlog, rounds) = (
            self.backlog(),
            request.task_count().div_ceil(self.width(request, access)),
        );
        let end = first.end + backlog + access.pace.stretch(request.limit()) * (rounds - 1);
        let period = Period {
            start: first.start + backlog,
            end,
        };
        Ok(Draft {
            lanes: Vec::new(),
            period,
            priced: first,
            earliest_finish: end,
            remark,
        })
    }

    /// How much later some lanes end than they are planned to, where the engine's queue may not
    /// hold them all at once. Each further round joins its back, and is taken to wait as the first
    /// does.
    pub(crate) fn time_held_back(&self, lanes: &[Lane], first_wait: Span) -> Result<Span, Refusal> {
        let further_rounds = match self.is_dedicated() {
            true => 0,
            false => self.rounds_in_the_queue(lanes.len()).saturating_sub(1),
        };
        if further_rounds > 0 && lanes.iter().any(|lane| lane.slot.reserved) {
            return Err(Refusal::QueueIsFull {
                most: self.max_queued(),
            });
        }
        Ok((first_wait + self.plan().inventory.traits.start_delay) * further_rounds)
    }

    /// The chance of being in time in somebody else's queue, whose record may move the draft's
    /// finish either way.
    fn chance_in_the_queue(
        &self,
        draft: &mut Draft,
        ask: Ask<'_>,
        access: Access,
        from: Instant,
        now: Instant,
    ) -> Confidence {
        let (request, period, lanes) = (ask.request, draft.period, &draft.lanes);
        let last_start = lanes
            .iter()
            .map(|lane| lane.slot.period.start)
            .max()
            .unwrap_or(period.start);
        let gap_at = lanes.last().and_then(|lane| lane.slot.gap_at);
        // The plan does not know who will be there by the time that a job may begin, so a window
        // that it shows as open then is not taken to be.
        let sent_at = request.begins_at(now);
        let start = match sent_at > now {
            true => last_start.max(sent_at + Span::from_millis(1)),
            false => last_start,
        };
        let prospect = self.prospect(request, access.route.partition, start, gap_at, sent_at);
        let (punctuality, length) = (&self.profile().punctuality, period.end - last_start);
        let slack = ask.deadline.map_or(prospect.planned_wait, |deadline| {
            deadline - sent_at - length
        });
        let chance = punctuality.chance(&prospect, slack);
        // Jobs that end early bring a start forward, but neither a reservation's end nor a job that
        // it awaits.
        let may_be_sooner =
            lanes.len() == 1 && from == now && !self.plan().is_reserved_before(period.end);
        match ask.deadline {
            // Only a user who is refused needs to know what would do.
            Some(_) if chance < needed(request) && request.best_effort => {
                return Confidence::TooLow(chance);
            }
            Some(_) if chance < needed(request) => {
                let Some(slack) = punctuality.slack_for(&prospect, needed(request)) else {
                    return Confidence::TooLow(chance);
                };
                draft.earliest_finish = period.end.max(sent_at + slack + length);
            }
            Some(deadline)
                if period.end > deadline
                    && may_be_sooner
                    && now + access.pace.staging + length <= deadline =>
            {
                (draft.period, draft.earliest_finish) = (
                    Period {
                        start: deadline - length,
                        end: deadline,
                    },
                    deadline,
                );
                draft.remark = Some(Remark::ByForecast);
            }
            _ => {}
        }
        Confidence::Enough(chance)
    }

    fn surety(
        &self,
        Ask { user, request, .. }: Ask<'_>,
        access: Access,
        now: Instant,
    ) -> Result<Surety, Refusal> {
        let reserves = self.reserves_for(request, now);
        self.surety_of(user, request, access, (reserves, needed(request)), now)
    }

    /// The promise that the site could make for a step of a flow or for a leg, which get no
    /// reservation.
    pub(crate) fn step_surety(
        &self,
        user: &Account,
        request: &Request,
        access: Access,
        needed: f64,
        now: Instant,
    ) -> Result<Surety, Refusal> {
        self.surety_of(user, request, access, (false, needed), now)
    }

    fn surety_of(
        &self,
        user: &Account,
        request: &Request,
        access: Access,
        (reserves, needed): (bool, f64),
        now: Instant,
    ) -> Result<Surety, Refusal> {
        if !self.is_online(now) {
            return Err(Refusal::Offline);
        }
        if let Some(unavailability) = self.shut(user, now) {
            return Err(Refusal::Shut(unavailability));
        }
        if self.is_dedicated() && !self.is_workstation() {
            return Ok(FIRM);
        }
        if request.firm && !reserves {
            return Err(Refusal::NotFirm);
        }
        if let Some(argument) = request.unplannable_option() {
            return Err(Refusal::Unplannable { argument });
        }
        if reserves {
            return Ok(FIRM);
        }
        let lately = self.profile().record.lately(user, now);
        if self.plan().inventory.traits.hides_jobs && lately.is_empty() {
            return Err(Refusal::HiddenQueue);
        }
        let preempts = self.partition(access).preempts;
        let confidence = lately
            .chance()
            .min(if preempts { PREEMPTIBLE_CHANCE } else { 1.0 });
        if preempts && needed > PREEMPTIBLE_CHANCE {
            return Err(Refusal::Preemptible);
        }
        if confidence < needed {
            return Err(Refusal::Unsure { confidence });
        }
        Ok(Surety {
            grade: Grade::Likely,
            confidence,
        })
    }

    /// An owner's presence is no reason to refuse: the signature tells when they will have gone.
    pub(super) fn shut(&self, user: &Account, now: Instant) -> Option<Unavailable> {
        let unavailability = self.drained().or_else(|| self.obstacle_for(user, now));
        unavailability.filter(|unavailability| !matches!(unavailability, Unavailable::Owner(_)))
    }

    pub(super) fn remark(&self, user: &Account, now: Instant) -> Option<Remark> {
        let traits = &self.plan().inventory.traits;
        if !self.is_online(now) {
            Some(Remark::Offline)
        } else if traits.hides_jobs || traits.hides_reservations || traits.hides_machines {
            Some(Remark::HiddenQueue)
        } else {
            (self
                .agent_policy()
                .is_some_and(|agent_policy| !agent_policy.dedicated && !agent_policy.reserves)
                && self.profile().record.lately(user, now).is_empty())
            .then_some(Remark::NoRecord)
        }
    }
}

/// The chance that a `likely` promise needs.
pub(crate) fn needed(request: &Request) -> f64 {
    request.confidence.unwrap_or(USUAL_CHANCE)
}
