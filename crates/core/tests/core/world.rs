//! A broker with dedicated sites whose agents do as they are told, at once.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::broker::{Broker, Notice, Rejection, Saved, Submission};
use feira_core::job::Job;
use feira_core::ledger::Audit;
use feira_core::limits::Limits;
use feira_core::market::Charter;
use feira_core::monitor::Observation;
use feira_core::order::{Ending, Order, Outcome, Report, TaskResult};
use feira_core::request::{Request, Shape};
use feira_core::schedule::{Inventory, Machine, Partition, Resources, Schedule, Terms};
use feira_core::{Account, AttemptId, Credits, Instant, JobId, SiteName, Span};

pub struct World {
    pub broker: Broker,
    pub now: Instant,
    pub ended: BTreeMap<JobId, Job>,
    pub notices: Vec<Notice>,
    /// Sites whose agents say nothing.
    pub silent: BTreeSet<SiteName>,
    /// What those agents read that send readings.
    pub readings: BTreeMap<SiteName, Observation>,
    pub workstations: BTreeSet<SiteName>,
    /// Sites at which every task fails.
    pub broken: BTreeSet<SiteName>,
    sites: BTreeMap<SiteName, u32>,
    running: BTreeMap<AttemptId, Running>,
    run_times: BTreeMap<JobId, Span>,
    audit: Audit,
}

struct Running {
    site: SiteName,
    order: Order,
    start: Instant,
    each: Span,
    tasks: u32,
}

pub fn name<T: std::str::FromStr<Err: std::fmt::Debug>>(text: &str) -> T {
    text.parse().unwrap()
}

pub fn minutes(count: u32) -> Span {
    Span::MINUTE * count
}

pub fn at(minute: u32) -> Instant {
    Instant::default() + minutes(minute)
}

pub fn due(request: Request, minute: u32) -> Request {
    Request { deadline: Some(at(minute)), ..request }
}

/// A portable job.
pub fn request(cpus: u32, limit: u32) -> Request {
    Request {
        resources: Shape { cpus, ..Shape::default() },
        time: Some(minutes(limit)),
        portable: true,
        ..Request::default()
    }
}

impl World {
    /// Each site by its name, CPUs and price. `owner` has them all, and `user` has 1000 credits.
    pub fn new(sites: &[(&str, u32, &str)]) -> Self {
        let now = Instant::default();
        let mut broker = Broker::restore(Saved::default(), Limits::default(), now);
        broker.ledger.open(name("user"));
        broker.ledger.grant(&name("user"), name("1000"), now).unwrap();
        broker.add_user(&name("owner"), now);
        for (site, _, price) in sites {
            let charter = Charter { price: Some(name(price)), ..Charter::default() };
            broker.add_site(&name(site), &name("owner"), &name("owner"), charter, now).unwrap();
        }
        let mut world = Self {
            broker,
            now,
            ended: BTreeMap::new(),
            notices: Vec::new(),
            silent: BTreeSet::new(),
            readings: BTreeMap::new(),
            workstations: BTreeSet::new(),
            broken: BTreeSet::new(),
            sites: sites.iter().map(|(site, cpus, _)| (name(site), *cpus)).collect(),
            running: BTreeMap::new(),
            run_times: BTreeMap::new(),
            audit: Audit::default(),
        };
        world.step();
        world
    }

    /// Submits a job whose tasks each need `run_time`.
    pub fn submit(&mut self, request: Request, run_time: Span) -> Result<JobId, Rejection> {
        self.submit_as("user", request, run_time)
    }

    pub fn submit_as(&mut self, user: &str, request: Request, run_time: Span) -> Result<JobId, Rejection> {
        let ended = self.ended.iter().map(|(id, job)| (*id, job.final_state().unwrap())).collect();
        let id = self.broker.submit(Submission { user: name(user), request, ended }, self.now)?;
        self.run_times.insert(id, run_time);
        self.step();
        Ok(id)
    }

    pub fn add_user(&mut self, user: &str, credits: &str) {
        self.broker.add_user(&name(user), self.now);
        self.broker.ledger.grant(&name(user), name(credits), self.now).unwrap();
    }

    /// Adds a site of `owner`'s, in the care of `keeper`.
    pub fn add_site(&mut self, site: &str, cpus: u32, [owner, keeper]: [&str; 2], charter: Charter) {
        self.broker.add_site(&name(site), &name(owner), &name(keeper), charter, self.now).unwrap();
        self.sites.insert(name(site), cpus);
        self.step();
    }

    pub fn cost(&self, job: JobId) -> String {
        self.ended[&job].course.cost.to_string()
    }

    pub fn pass(&mut self, span: Span) {
        let until = self.now + span;
        while self.now < until {
            let ends = self.running.values().map(Running::end).chain([self.broker.wake_at()]);
            self.now = ends
                .filter(|end| *end > self.now)
                .fold(until.min(self.now + Span::from_secs(20)), Instant::min);
            self.step();
        }
    }

    /// Has the site of a job's attempt report that the attempt is lost.
    pub fn lose(&mut self, job: JobId) {
        self.end(job, Outcome::Lost);
    }

    pub fn end(&mut self, job: JobId, outcome: Outcome) {
        let Some((attempt, running)) =
            self.running.extract_if(.., |_, running| running.order.job == job).next()
        else {
            return;
        };
        let ending = Some(Ending::at(self.now, outcome, None));
        self.broker.handle_report(&running.site, Report { attempt, ending, ..Report::default() }, self.now);
        self.step();
    }

    pub fn started(&self, job: JobId) -> Instant {
        self.ended.get(&job).or(self.broker.job(job)).unwrap().course.started_at.unwrap()
    }

    pub fn available(&self, account: &str) -> Credits {
        self.broker.ledger.balance(&name::<Account>(account)).unwrap().available
    }

    /// Lets the agents speak until they have nothing more to say, and checks what must always hold.
    fn step(&mut self) {
        self.broker.tick(self.now);
        let speaking: Vec<_> =
            self.sites.clone().into_iter().filter(|(site, _)| !self.silent.contains(site)).collect();
        while speaking.iter().filter(|(site, cpus)| self.speak(site, *cpus)).count() > 0 {}
        let changes = self.broker.take_changes();
        changes.entries.iter().for_each(|entry| self.audit.add(entry));
        self.notices.extend(changes.notices);
        self.ended.extend(changes.ended_jobs.into_iter().map(|job| (job.id, job)));
        let open = self.run_times.keys().filter(|id| !self.ended.contains_key(id)).copied().collect();
        assert_eq!(self.audit.differences(&self.broker.ledger, &open), [""; 0]);
    }

    /// A machine of speed 100, or of none, takes the time that was given.
    fn run_time(&self, site: &SiteName, job: JobId) -> Span {
        let speed = self.readings.get(site).and_then(|seen| seen.speed).unwrap_or(100.0);
        Span::from_secs_f64(self.run_times[&job].secs_f64() * 100.0 / speed)
    }

    fn speak(&mut self, site: &SiteName, cpus: u32) -> bool {
        let now = self.now;
        let inventory = Inventory {
            machines: vec![Machine {
                capacity: Resources { cpus, memory_mb: 1 << 16, gpus: 2 },
                ..Machine::default()
            }],
            partitions: vec![Partition { machines: vec![0], ..Partition::default() }],
            ..Inventory::default()
        };
        let idle_only = self.workstations.contains(site);
        let terms = Terms { dedicated: true, lends: true, idle_only, ..Terms::default() };
        self.broker.handle_schedule(site, terms, &Schedule { inventory, ..Schedule::default() }, now);

        self.broker.handle_readings(site, self.readings.get(site).cloned().as_slice(), now);

        let here = self.running.iter().filter(|(_, running)| running.site == *site);
        let told = self.broker.handle_call(
            site,
            &here.map(|(id, _)| *id).collect(),
            &BTreeSet::new(),
            &BTreeSet::new(),
            now,
        );
        let lost = |attempt| Report {
            attempt,
            ending: Some(Ending::at(now, Outcome::Lost, None)),
            ..Report::default()
        };
        let mut reports = Vec::from_iter(told.missing.iter().copied().map(lost));
        for order in told.start {
            let each = self.run_time(site, order.job).min(order.task_limit);
            let tasks = (1 + (order.limit - order.task_limit).count_of(each) as u32).min(order.tasks.count);
            reports.push(Report { attempt: order.attempt, started_at: Some(now), ..Report::default() });
            self.running
                .insert(order.attempt, Running { site: site.clone(), order, start: now, each, tasks });
        }
        let here = self
            .running
            .values()
            .filter(|running| running.site == *site && !told.cancel.contains(&running.order.attempt));
        assert!(
            here.map(|running| running.order.resources.cpus).sum::<u32>() <= cpus,
            "{site} is overbooked"
        );
        let over = |id: &AttemptId, running: &mut Running| {
            running.site == *site && (running.end() <= now || told.cancel.contains(id))
        };
        for (attempt, running) in Vec::from_iter(self.running.extract_if(.., over)) {
            let done = ((now - running.start).count_of(running.each) as u32).min(running.tasks);
            let timed_out = self.run_time(site, running.order.job) > running.each;
            let exit_code = self.broken.contains(site).into();
            let outcome = if done == running.tasks { Outcome::Finished } else { Outcome::Cancelled };
            reports.push(Report {
                attempt,
                results: vec![TaskResult { exit_code, timed_out, used: running.each }; done as usize],
                ending: Some(Ending {
                    cut_short: now - running.start - running.each * done,
                    ..Ending::at(now, outcome, None)
                }),
                ..Report::default()
            });
        }
        let spoke = !reports.is_empty();
        reports.into_iter().for_each(|report| self.broker.handle_report(site, report, now));
        spoke
    }
}

impl Running {
    fn end(&self) -> Instant {
        self.start + self.each * self.tasks
    }
}
