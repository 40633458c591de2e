//! A broker with dedicated sites whose agents do as they are told, at once.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::broker::{Broker, Saved};
use feira_core::files::handover::Handed;
use feira_core::flows::offer::FlowOffer;
use feira_core::flows::submission::{FlowSubmission, StepRequest};
use feira_core::market::consumption::Consumption;
use feira_core::market::group::Cap;
use feira_core::market::ledger::Audit;
use feira_core::model::amendments::Amend;
use feira_core::model::lease::Lease;
use feira_core::model::legs::SaveCause;
use feira_core::model::limits::Limits;
use feira_core::model::monitor::Observation;
use feira_core::model::number::{Number, Part};
use feira_core::model::order::InHand;
use feira_core::model::order::{Ending, Order, Outcome, Report, TaskResult};
use feira_core::model::request::{Request, Shape};
use feira_core::model::schedule::{
    AgentPolicy, Inventory, Machine, Partition, Resources, Schedule,
};
use feira_core::model::tasks::{Array, IndexRange};
use feira_core::quoting::rejection::Rejection;
use feira_core::quoting::submission::Submission;
use feira_core::sites::Keeper;
use feira_core::sites::policy::SitePolicy;
use feira_core::work::attempt::Attempt;
use feira_core::work::job::Job;
use feira_core::work::notice::Notice;
use feira_core::{Account, AttemptId, Credits, Instant, JobId, SiteName, Span};

pub struct World {
    pub broker: Broker,
    pub now: Instant,
    pub ended: BTreeMap<JobId, Job>,
    pub notices: Vec<Notice>,
    pub consumption: Vec<Consumption>,
    /// Sites whose agents say nothing.
    pub silent: BTreeSet<SiteName>,
    /// What those agents read that send readings.
    pub readings: BTreeMap<SiteName, Observation>,
    pub workstations: BTreeSet<SiteName>,
    /// Sites at which every task fails.
    pub broken: BTreeSet<SiteName>,
    /// The numbers at which a sweep's program fails, and how long it takes to start.
    pub bad: Vec<Part>,
    pub startup: Span,
    /// A sweep's program prints a line as soon as it is given this number.
    pub needle: Option<Number>,
    pub ended_attempts: Vec<Attempt>,
    /// The longest limit that a site's partition allows.
    pub longest: BTreeMap<SiteName, Span>,
    /// The work that is in the saved state of each task, by its job and position.
    saved: BTreeMap<(JobId, u32), Span>,
    sites: BTreeMap<SiteName, u32>,
    running: BTreeMap<AttemptId, Running>,
    run_times: BTreeMap<JobId, Span>,
    /// The steps that each step of a flow comes after.
    parents: BTreeMap<JobId, Vec<JobId>>,
    audit: Audit,
}

struct Running {
    site: SiteName,
    order: Order,
    start: Instant,
    end: Instant,
    results: Vec<TaskResult>,
    /// Why a leg saves its state at its end, which takes it no time.
    saves: Option<SaveCause>,
}

pub fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

/// A user who adds a site, and is no administrator.
pub fn keeper(user: &str) -> Keeper {
    name::<Account>(user).into()
}

/// A cap that is never renewed.
pub fn cap(credits: &str) -> Option<Cap> {
    Some(Cap {
        credits: name(credits),
        every: None,
    })
}

pub fn minutes(count: u32) -> Span {
    Span::MINUTE * count
}

pub fn at(minute: u32) -> Instant {
    Instant::default() + minutes(minute)
}

pub fn due(request: Request, minute: u32) -> Request {
    Request {
        deadline: Some(at(minute)),
        ..request
    }
}

/// A portable job.
pub fn request(cpus: u32, limit: u32) -> Request {
    Request {
        resources: Shape {
            cpus: Some(cpus),
            ..Shape::default()
        },
        time: Some(minutes(limit)),
        portable: true,
        ..Request::default()
    }
}

pub fn array(count: u32) -> Option<Array> {
    Some(Array {
        ranges: vec![IndexRange {
            first: 0,
            step: 1,
            count,
        }],
        at_once: None,
    })
}

impl World {
    /// Each site by its name, CPUs and price. `owner` has them all, and `user` has 1000 credits.
    pub fn new(sites: &[(&str, u32, &str)]) -> Self {
        let now = Instant::default();
        let mut broker = Broker::restore(Saved::default(), Limits::default(), now);
        broker.add_user(&name("user"), Instant::default());
        broker.grant(&name("user"), name("1000"), now).unwrap();
        broker.add_user(&name("owner"), now);
        for (site, _, price) in sites {
            let policy = SitePolicy {
                price: Some(name(price)),
                ..SitePolicy::default()
            };
            broker
                .add_site(&name(site), &name("owner"), keeper("owner"), policy, now)
                .unwrap();
        }
        let mut world = Self {
            broker,
            now,
            ended: BTreeMap::new(),
            notices: Vec::new(),
            consumption: Vec::new(),
            silent: BTreeSet::new(),
            readings: BTreeMap::new(),
            workstations: BTreeSet::new(),
            broken: BTreeSet::new(),
            bad: Vec::new(),
            startup: Span::ZERO,
            needle: None,
            ended_attempts: Vec::new(),
            longest: BTreeMap::new(),
            saved: BTreeMap::new(),
            sites: sites
                .iter()
                .map(|(site, cpus, _)| (name(site), *cpus))
                .collect(),
            running: BTreeMap::new(),
            run_times: BTreeMap::new(),
            parents: BTreeMap::new(),
            audit: Audit::default(),
        };
        world.step();
        world
    }

    /// Submits a job whose tasks each need `run_time`, or a sweep that needs it for a million
    /// numbers.
    pub fn submit(&mut self, request: Request, run_time: Span) -> Result<JobId, Rejection> {
        self.submit_as("user", request, run_time)
    }

    pub fn submit_as(
        &mut self,
        user: &str,
        request: Request,
        run_time: Span,
    ) -> Result<JobId, Rejection> {
        let ended = self
            .ended
            .iter()
            .map(|(id, job)| (*id, job.final_state().unwrap()))
            .collect();
        let id = self.broker.submit(
            Submission {
                user: name(user),
                request,
                ended,
            },
            self.now,
        )?;
        self.run_times.insert(id, run_time);
        self.step();
        Ok(id)
    }

    /// Submits a flow of steps, each with the time that its tasks need. Each step returns as much
    /// as it has said.
    pub fn submit_flow(
        &mut self,
        terms: Request,
        steps: &[(StepRequest, Span)],
    ) -> Result<(JobId, FlowOffer), Rejection> {
        let flow = FlowSubmission {
            user: name("user"),
            terms,
            steps: steps.iter().map(|(step, _)| step.clone()).collect(),
        };
        let (id, offer) = self.broker.submit_flow(&flow, self.now)?;

        self.run_times.insert(id, Span::ZERO);
        for (planned, step) in offer.steps.iter().zip((id.0 + 1..).map(JobId)) {
            self.run_times.insert(step, steps[planned.position].1);
            let parents = self.job(step).request.predecessors().collect();
            self.parents.insert(step, parents);
        }
        self.step();
        Ok((id, offer))
    }

    pub fn job(&self, id: JobId) -> &Job {
        self.ended.get(&id).or(self.broker.job(id)).unwrap()
    }

    pub fn add_user(&mut self, user: &str, credits: &str) {
        self.broker.add_user(&name(user), self.now);
        self.broker
            .grant(&name(user), name(credits), self.now)
            .unwrap();
    }

    /// Adds a site of `owner`'s, in the care of `keeper`.
    pub fn add_site(
        &mut self,
        site: &str,
        cpus: u32,
        [owner, keeper]: [&str; 2],
        policy: SitePolicy,
    ) {
        self.broker
            .add_site(
                &name(site),
                &name(owner),
                self::keeper(keeper),
                policy,
                self.now,
            )
            .unwrap();
        self.sites.insert(name(site), cpus);
        self.step();
    }

    pub fn cost(&self, job: JobId) -> String {
        self.ended[&job].progress.cost.to_string()
    }

    pub fn pass(&mut self, span: Span) {
        let until = self.now + span;
        while self.now < until {
            let ends = self
                .running
                .values()
                .map(|running| running.end)
                .chain([self.broker.wake_at()]);
            self.now = ends
                .filter(|end| *end > self.now)
                .fold(until.min(self.now + Span::from_secs(20)), Instant::min);
            self.step();
        }
    }

    /// Stops the broker, and starts another from what that has stored.
    pub fn restart(&mut self) {
        self.take_changes();
        let old = &self.broker;
        let jobs = Vec::from_iter(self.run_times.keys().filter_map(|id| old.job(*id)));
        let attempts = jobs.iter().flat_map(|job| &job.progress.attempts);
        let attempts = Vec::from_iter(attempts.filter_map(|id| old.attempt(*id).cloned()));
        let ids = attempts.iter().chain(&self.ended_attempts).map(|it| it.id);
        let sites = old.sites().values();

        let saved = Saved {
            ledger: old.ledger().clone(),
            sites: sites
                .map(|it| (it.profile().clone(), it.plan().inventory.clone()))
                .collect(),
            open_jobs: jobs.into_iter().cloned().map(Box::new).collect(),
            last_job: self.run_times.keys().copied().max().unwrap_or_default(),
            last_attempt: ids.max().unwrap_or_default(),
            open_attempts: attempts,
            ..Saved::default()
        };
        self.broker = Broker::restore(saved, Limits::default(), self.now);
    }

    /// Has the site of a job's attempt report that the attempt is lost.
    pub fn lose(&mut self, job: JobId) {
        self.end(job, Outcome::Lost);
    }

    pub fn end(&mut self, job: JobId, outcome: Outcome) {
        let Some((attempt, running)) = self
            .running
            .extract_if(.., |_, running| running.order.job == job)
            .next()
        else {
            return;
        };
        let ending = Some(Ending::at(self.now, outcome, None));
        self.broker.handle_report(
            &running.site,
            Report {
                attempt,
                ending,
                ..Report::default()
            },
            self.now,
        );
        self.step();
    }

    pub fn started(&self, job: JobId) -> Instant {
        self.job(job).progress.started_at.unwrap()
    }

    pub fn available(&self, account: &str) -> Credits {
        self.broker
            .ledger()
            .balance(&name::<Account>(account))
            .unwrap()
            .available
    }

    /// Lets the agents speak until they have nothing more to say, and checks what must always hold.
    fn step(&mut self) {
        self.broker.tick(self.now);
        let speaking: Vec<_> = self
            .sites
            .clone()
            .into_iter()
            .filter(|(site, _)| !self.silent.contains(site))
            .collect();
        loop {
            let has_fed = self.feed();
            let spoken = speaking
                .iter()
                .filter(|(site, cpus)| self.speak(site, *cpus));
            if spoken.count() == 0 && !has_fed {
                break;
            }
            self.broker.tick(self.now);
        }
        self.take_changes();
        let open = self
            .run_times
            .keys()
            .filter(|id| !self.ended.contains_key(id))
            .copied()
            .collect();
        assert_eq!(self.audit.differences(self.broker.ledger(), &open), [""; 0]);
    }

    fn take_changes(&mut self) {
        self.broker.check_invariants().unwrap();
        let changes = self.broker.take_changes();
        changes
            .entries
            .iter()
            .for_each(|entry| self.audit.add(entry));
        self.ended_attempts.extend(changes.ended_attempts);
        self.notices.extend(changes.notices);
        self.consumption.extend(changes.consumption);
        self.ended
            .extend(changes.ended_jobs.into_iter().map(|job| (job.id, job)));
    }

    /// Hands steps what those before them have returned. Returns whether any awaited that.
    fn feed(&mut self) -> bool {
        let steps = self.broker.take_steps_to_feed();
        if steps.is_empty() {
            return false;
        }
        self.take_changes();

        let inputs = steps.into_iter().map(|step| {
            let mut handed = Handed::default();
            for parent in self.parents[&step].iter().map(|id| &self.ended[id]) {
                let bytes = parent.step().unwrap().output_bytes;
                handed.add(parent.progress.site.as_ref(), bytes);
            }
            (step, Ok(handed))
        });
        self.broker.handle_step_inputs(inputs.collect(), self.now);
        true
    }

    /// A machine of speed 100, or of none, takes the time that was given.
    fn run_time(&self, site: &SiteName, job: JobId) -> Span {
        let speed = self
            .readings
            .get(site)
            .and_then(|seen| seen.speed)
            .unwrap_or(100.0);
        Span::from_secs_f64(self.run_times[&job].secs_f64() * 100.0 / speed)
    }

    /// How long each task of an order needs.
    fn work_left(&self, site: &SiteName, order: &Order) -> Span {
        let saved = self.saved.get(&(order.job, order.tasks.first));
        self.run_time(site, order.job) - saved.copied().unwrap_or_default()
    }

    fn begin(&self, site: &SiteName, order: Order) -> Running {
        let due = order
            .leg
            .map(|leg| leg.checkpoint.due_after(order.task_limit));
        let cut = due.filter(|due| *due < self.work_left(site, &order));
        let results = cut.map_or_else(|| self.results(site, &order), |_| Vec::new());
        let used = results.iter().map(|result| result.used).chain(cut);
        Running {
            site: site.clone(),
            order,
            start: self.now,
            end: used.fold(self.now, |end, used| end + used),
            results,
            saves: cut.map(|_| SaveCause::EndOfLeg),
        }
    }

    fn results(&self, site: &SiteName, order: &Order) -> Vec<TaskResult> {
        let (each, is_broken) = (self.work_left(site, order), self.broken.contains(site));
        let result = |time: Span, fails: bool| TaskResult {
            exit_code: fails.into(),
            timed_out: time > order.task_limit,
            used: time.min(order.task_limit),
            ..TaskResult::default()
        };
        let Some(lease) = order.lease else {
            let tasks =
                1 + (order.limit - order.task_limit).count_of(each.min(order.task_limit)) as u32;
            return vec![result(each, is_broken); tasks.min(order.tasks.count) as usize];
        };
        let mut results = Vec::new();
        for piece in lease.pieces() {
            let fails = is_broken
                || self
                    .bad
                    .iter()
                    .any(|bad| bad.start < piece.end && piece.start < bad.end);
            let each = each.secs_f64() / if lease.on_gpu { 50e6 } else { 1e6 };
            let time = Span::from_secs_f64(if fails {
                0.01
            } else {
                each * piece.size().as_f64()
            });
            results.push(result(self.startup + time.max(Span::from_millis(1)), fails));
            if !Lease::goes_on(&results, order.limit) {
                break;
            }
        }
        results
    }

    fn amend(
        &mut self,
        Amend {
            attempt,
            amendments,
        }: &Amend,
    ) {
        if let Some((running, cause)) = self.running.get_mut(attempt).zip(amendments.save_for) {
            (running.end, running.saves) = (self.now, Some(cause));
            running.results.clear();
        }
        let Some(limit) = amendments.task_limit else {
            return;
        };
        let mut running = self.running.remove(attempt).unwrap();
        (running.order.limit, running.order.task_limit) = (limit, limit);
        running.results = self.results(&running.site, &running.order);
        running.end = running.start + running.results[0].used;
        self.running.insert(*attempt, running);
    }

    fn speak(&mut self, site: &SiteName, cpus: u32) -> bool {
        let now = self.now;
        let inventory = Inventory {
            machines: vec![Machine {
                capacity: Resources {
                    cpus,
                    memory_mb: 1 << 16,
                    gpus: 2,
                },
                ..Machine::default()
            }],
            partitions: vec![Partition {
                machines: vec![0],
                max_time: self.longest.get(site).copied(),
                ..Partition::default()
            }],
            ..Inventory::default()
        };
        let idle_only = self.workstations.contains(site);
        let agent_policy = AgentPolicy {
            dedicated: true,
            lends: true,
            idle_only,
            ..AgentPolicy::default()
        };
        self.broker.handle_schedule(
            site,
            agent_policy,
            &Schedule {
                inventory,
                ..Schedule::default()
            },
            now,
        );

        self.broker
            .handle_readings(site, self.readings.get(site).cloned().as_slice(), now);

        let here = self
            .running
            .iter()
            .filter(|(_, running)| running.site == *site);
        let told = self
            .broker
            .handle_call(site, &InHand::of(here.map(|(id, _)| *id)), now);
        for amend in &told.amend {
            self.amend(amend);
        }
        let lost = |attempt| Report {
            attempt,
            ending: Some(Ending::at(now, Outcome::Lost, None)),
            ..Report::default()
        };
        let mut reports = Vec::from_iter(told.missing.iter().copied().map(lost));
        for order in told.start {
            let running = self.begin(site, order);
            let Running { order, results, .. } = &running;
            let mut pieces = order
                .lease
                .into_iter()
                .flat_map(Lease::pieces)
                .take(results.len());
            if pieces.any(|piece| {
                self.needle
                    .is_some_and(|needle| (piece.start..piece.end).contains(&needle))
            }) {
                self.broker.handle_line(site, order.attempt, now);
            }
            reports.push(Report {
                attempt: order.attempt,
                started_at: Some(now),
                ..Report::default()
            });
            self.running.insert(order.attempt, running);
        }
        let here = self.running.values().filter(|running| {
            running.site == *site && !told.cancel.contains(&running.order.attempt)
        });
        assert!(
            here.map(|running| running.order.resources.cpus_per_task())
                .sum::<u32>()
                <= cpus,
            "{site} is overbooked"
        );
        let over = |id: &AttemptId, running: &mut Running| {
            running.site == *site && (running.end <= now || told.cancel.contains(id))
        };
        for (attempt, running) in Vec::from_iter(self.running.extract_if(.., over)) {
            let mut cut_short = now - running.start;
            let is_done = |result: &TaskResult| {
                let is_done = result.used <= cut_short;
                cut_short = if is_done {
                    cut_short - result.used
                } else {
                    cut_short
                };
                is_done
            };
            let results = Vec::from_iter(running.results.into_iter().take_while(is_done));
            let stopped = |outcome| Ending {
                cut_short,
                ..Ending::at(now, outcome, None)
            };
            let ending = Some(match running.saves {
                _ if running.end > now => stopped(Outcome::Cancelled),
                None => stopped(Outcome::Finished),
                Some(cause) => {
                    let task = (running.order.job, running.order.tasks.first);
                    *self.saved.entry(task).or_default() += cut_short;
                    Ending::saved(now, cut_short, cause)
                }
            });
            reports.push(Report {
                attempt,
                results,
                ending,
                ..Report::default()
            });
        }
        let spoke = !reports.is_empty();
        reports
            .into_iter()
            .for_each(|report| self.broker.handle_report(site, report, now));
        spoke
    }
}
