//! The engine as the authority on a job: trials before a promise, and reading back what was given.

use feira_core::broker::{Broker, Saved};
use feira_core::model::limits::Limits;
use feira_core::model::order::InHand;
use feira_core::model::order::Instructions;
use feira_core::model::order::{Allocation, Ending, Order, Outcome, PartitionChoice, Report};
use feira_core::model::request::{Memory, Request, Shape};
use feira_core::model::schedule::{
    AgentPolicy, EngineTraits, Inventory, Machine, Partition, Reservation, Resources, Running,
    Schedule, Share,
};
use feira_core::model::tasks::Array;
use feira_core::model::trial::{PATIENCE, TrialAnswer, TrialVerdict};
use feira_core::quoting::quote::{Quote, Refusal};
use feira_core::quoting::rejection::Rejection;
use feira_core::quoting::submission::Submission;
use feira_core::sites::Keeper;
use feira_core::sites::policy::SitePolicy;
use feira_core::work::contract::Grade;
use feira_core::{Credits, Instant, JobId, SiteName, Span};

use crate::world::{at, minutes, name};

/// A broker with one Slurm site, which asks a credit for a CPU-hour and trusts `ana` and `bo`.
struct Centre {
    broker: Broker,
    now: Instant,
    schedule: Schedule,
    max_queued: u32,
    reserves: bool,
}

fn site() -> SiteName {
    name("centre")
}

/// A batch script that runs in place, with this one option for its limit.
fn script(limit: Option<u32>) -> Request {
    Request {
        time: limit.map(minutes),
        sbatch: Some(Vec::from_iter(limit.map(|limit| format!("--time={limit}")))),
        filesystem: Some("home".into()),
        ..Request::default()
    }
}

fn taken() -> TrialVerdict {
    TrialVerdict::Taken { partition: None }
}

impl Centre {
    fn new() -> Self {
        let machine = Machine {
            capacity: Resources {
                cpus: 16,
                memory_mb: 64_000,
                gpus: 2,
            },
            ..Machine::default()
        };
        let short = Partition {
            name: "short".into(),
            machines: vec![0],
            is_default: true,
            default_time: Some(minutes(180)),
            max_time: Some(minutes(600)),
            default_cpus_per_gpu: Some(4),
            max_memory_per_cpu_mb: Some(4000),
            ..Partition::default()
        };
        let long = Partition {
            name: "long".into(),
            machines: vec![0],
            ..Partition::default()
        };
        let traits = EngineTraits {
            limit_step: Span::MINUTE,
            cpu_step: Some(2),
            ..EngineTraits::default()
        };
        let inventory = Inventory {
            machines: vec![machine],
            partitions: vec![short, long],
            traits,
            ..Inventory::default()
        };

        let mut broker = Broker::restore(Saved::default(), Limits::default(), at(0));
        ["owner", "ana", "bo"]
            .iter()
            .for_each(|user| broker.add_user(&name(user), at(0)));
        ["ana", "bo"]
            .iter()
            .for_each(|user| broker.grant(&name(user), name("100"), at(0)).unwrap());
        let policy = SitePolicy {
            price: Some(name("1")),
            ..SitePolicy::default()
        };
        let keeper = Keeper {
            name: name("owner"),
            is_administrator: true,
        };
        broker
            .add_site(&site(), &name("owner"), keeper, policy, at(0))
            .unwrap();
        let mut centre = Self {
            broker,
            now: at(0),
            max_queued: 100,
            reserves: false,
            schedule: Schedule {
                inventory,
                ..Schedule::default()
            },
        };
        centre.pass(Span::ZERO);
        centre
    }

    /// The agent sends its schedule at the end of it.
    fn pass(&mut self, time: Span) {
        self.now = self.now + time;
        let agent_policy = AgentPolicy {
            driver: "slurm".into(),
            trusted: vec![name("ana"), name("bo")],
            filesystem: "home".into(),
            max_queued: self.max_queued,
            reserves: self.reserves,
            answers_trials: true,
            ..AgentPolicy::default()
        };
        self.broker
            .handle_schedule(&site(), agent_policy, &self.schedule, self.now);
    }

    fn call(&mut self) -> Instructions {
        self.broker
            .handle_call(&site(), &InHand::default(), self.now)
    }

    fn ask(&mut self, user: &str, request: &Request) -> bool {
        self.broker
            .ask_engines(&submission(user, request), self.now)
    }

    /// Returns how many trials the agent was given.
    fn try_out(&mut self, user: &str, request: &Request, verdict: TrialVerdict) -> usize {
        self.ask(user, request);
        let trials = self.call().trials;
        for trial in &trials {
            let answer = TrialAnswer {
                sent: String::new(),
                verdict: verdict.clone(),
            };
            self.broker
                .handle_trial_answer(&site(), trial.key, answer, self.now);
        }
        trials.len()
    }

    fn quote(&mut self, user: &str, request: &Request) -> Quote {
        self.broker
            .quote(&submission(user, request), self.now)
            .unwrap()
    }

    fn submit(&mut self, request: &Request) -> (JobId, Order) {
        self.try_out("ana", request, taken());
        let id = self
            .broker
            .submit(submission("ana", request), self.now)
            .unwrap();
        (id, self.call().start.pop().unwrap())
    }

    fn give(&mut self, order: &Order, cpus: u64, limit: u32, has_started: bool) {
        let given = Some(Allocation {
            cpus: Some(cpus),
            limit: Some(minutes(limit)),
            ..Allocation::default()
        });
        let started_at = has_started.then_some(self.now);
        let report = Report {
            attempt: order.attempt,
            engine_id: Some("7".into()),
            given,
            started_at,
            ..Report::default()
        };
        self.broker.handle_report(&site(), report, self.now);
    }

    fn held(&self) -> Credits {
        self.broker.ledger().balance(&name("ana")).unwrap().held
    }
}

fn submission(user: &str, request: &Request) -> Submission {
    Submission {
        user: name(user),
        request: request.clone(),
        ended: Default::default(),
    }
}

#[test]
fn forecast_has_the_partitions_limit_whole_cores_and_the_cpus_that_gpus_or_memory_bring() {
    let mut centre = Centre::new();
    let mut cpu_hours = |limit, resources| {
        centre
            .quote(
                "ana",
                &Request {
                    resources,
                    ..script(limit)
                },
            )
            .offers[0]
            .cpu_hours
    };
    assert_eq!(cpu_hours(None, Shape::default()), 6.0);
    assert_eq!(
        cpu_hours(
            Some(60),
            Shape {
                gpus: 2,
                ..Shape::default()
            }
        ),
        8.0
    );
    assert_eq!(
        cpu_hours(
            Some(60),
            Shape {
                gpus: 2,
                cpus: Some(1),
                ..Shape::default()
            }
        ),
        2.0
    );
    assert_eq!(
        cpu_hours(
            Some(60),
            Shape {
                memory: Memory::PerCpuMb(20_000),
                ..Shape::default()
            }
        ),
        6.0
    );
    assert_eq!(
        cpu_hours(
            Some(60),
            Shape {
                memory: Memory::PerNodeMb(30_000),
                ..Shape::default()
            }
        ),
        8.0
    );
}

#[test]
fn refusal_is_evidence_about_one_user_and_those_arguments_until_a_later_trial_passes() {
    let (mut centre, request) = (Centre::new(), script(Some(5)));
    assert_eq!(
        centre.try_out(
            "ana",
            &request,
            TrialVerdict::Refused { words: "no".into() }
        ),
        1
    );
    assert_eq!(centre.try_out("ana", &request, taken()), 0);
    let refused = centre
        .broker
        .submit(submission("ana", &request), centre.now);
    let by_engine = Refusal::ByEngine {
        words: "no".into(),
        way_out: None,
    };
    assert_eq!(
        (refused, centre.held()),
        (
            Err(Rejection::NoOffer(vec![(site(), by_engine)])),
            Credits::ZERO
        )
    );
    assert!(
        centre.quote("bo", &request).offers[0].is_untried
            && centre.quote("ana", &script(Some(6))).offers[0].is_untried
    );

    centre.pass(minutes(6));
    assert_eq!(centre.try_out("ana", &request, TrialVerdict::Unknown), 1);
    assert!(centre.quote("ana", &request).offers.is_empty());
    centre.pass(minutes(1));
    centre.try_out("ana", &request, taken());
    assert!(!centre.quote("ana", &request).offers[0].is_untried);
}

#[test]
fn refused_submission_stands_although_its_trial_passed_until_the_configuration_changes() {
    let (mut centre, request) = (Centre::new(), script(None));
    let (_, order) = centre.submit(&request);
    let ending = Some(Ending::at(centre.now, Outcome::Refused, Some("no".into())));
    let report = Report {
        attempt: order.attempt,
        ending,
        is_refused_by_engine: true,
        ..Report::default()
    };
    centre.broker.handle_report(&site(), report, centre.now);

    centre.schedule.inventory.machines[0].down = true;
    centre.pass(minutes(10));
    centre.schedule.inventory.machines[0].down = false;
    centre.pass(minutes(10));
    assert_eq!(centre.try_out("ana", &request, taken()), 0);
    assert!(centre.quote("ana", &request).offers.is_empty());
    centre.schedule.inventory.partitions[0].max_time = None;
    centre.pass(minutes(1));
    assert_eq!(centre.quote("ana", &request).offers.len(), 1);
}

#[test]
fn trial_that_finds_no_start_is_a_refusal_only_if_the_jobs_machines_are_in_service() {
    let mut centre = Centre::new();
    centre.schedule.reservations.push(Reservation {
        machines: vec![0],
        start: at(60),
        end: at(120),
    });
    centre.pass(Span::ZERO);
    let starts = [30, 90].map(|limit| {
        centre.try_out(
            "ana",
            &script(Some(limit)),
            TrialVerdict::NoStart { words: "no".into() },
        );
        centre
            .quote("ana", &script(Some(limit)))
            .offers
            .first()
            .map(|offer| offer.start)
    });
    assert_eq!(starts, [None, Some(at(120))]);
}

#[test]
fn trials_are_bounded_in_rate_and_a_silent_agent_is_waited_for_once() {
    let mut centre = Centre::new();
    let tried: usize = (1..=500)
        .map(|limit| centre.try_out("ana", &script(Some(limit)), taken()))
        .sum();
    centre.pass(Span::from_secs(10));
    let later: usize = (501..=600)
        .map(|limit| centre.try_out("ana", &script(Some(limit)), taken()))
        .sum();
    assert_eq!((tried, later), (120, 10));

    centre.pass(minutes(5));
    assert!(centre.ask("bo", &script(Some(1))));
    centre.pass(PATIENCE);
    assert!(!centre.ask("bo", &script(Some(1))) && !centre.ask("bo", &script(Some(2))));
}

#[test]
fn script_that_only_the_model_doubts_goes_to_the_engine_with_no_promise() {
    let (mut centre, request) = (Centre::new(), script(Some(700)));
    let too_long = vec![(
        site(),
        Refusal::TooLong {
            longest: minutes(600),
        },
    )];
    assert_eq!(centre.quote("ana", &request).refusals, too_long);
    let (_, order) = centre.submit(&request);
    assert_eq!(
        (order.partition_choice, order.sbatch),
        (PartitionChoice::LeftToEngine, request.sbatch.clone())
    );
    assert_eq!(
        centre
            .quote(
                "ana",
                &Request {
                    deadline: Some(at(9999)),
                    ..request.clone()
                }
            )
            .refusals,
        too_long
    );

    // A command has no engine of its own, so Feira finds it a partition.
    let (_, order) = centre.submit(&Request {
        sbatch: None,
        ..request
    });
    assert_eq!(
        (order.partition_choice, &*order.partition),
        (PartitionChoice::Picked, "long")
    );
}

#[test]
fn hold_rises_with_what_the_engine_gives_and_a_job_that_it_cannot_cover_is_withdrawn() {
    let mut centre = Centre::new();
    let (id, order) = centre.submit(&script(Some(60)));
    centre.give(&order, 1, 60, false);
    assert_eq!(centre.held(), name("2"));
    centre.give(&order, 8, 120, false);
    assert_eq!(
        (
            centre.held(),
            centre.broker.job(id).unwrap().request.limit()
        ),
        (name("16"), minutes(120))
    );

    centre.give(&order, 16, 600, false);
    let job = centre.broker.job(id).unwrap();
    assert!(
        job.is_stopping()
            && job
                .progress
                .note
                .as_ref()
                .unwrap()
                .contains("144 credits more, and `ana` has 84"),
        "{job:?}"
    );
}

#[test]
fn running_job_keeps_time_that_an_administrator_grants_beyond_its_budget() {
    let mut centre = Centre::new();
    let (id, order) = centre.submit(&Request {
        budget: Some(name("3")),
        deadline: Some(at(90)),
        ..script(Some(60))
    });
    centre.give(&order, 2, 60, true);
    centre.give(&order, 2, 600, true);
    let job = centre.broker.job(id).unwrap();
    assert!(!job.is_stopping() && job.promise().unwrap().is_at_risk());
    assert_eq!(centre.held(), name("2.4"));
}

fn command(limit: u32) -> Request {
    Request {
        time: Some(minutes(limit)),
        portable: true,
        ..Request::default()
    }
}

fn promised_array(tasks: u32) -> Request {
    Request {
        array: Some(Array::of(1..=tasks, None)),
        deadline: Some(at(2880)),
        ..command(5)
    }
}

impl Centre {
    /// Another user's job takes the whole machine until then.
    fn jam(&mut self, until: Instant) {
        let resources = self.schedule.inventory.machines[0].capacity;
        let shares = vec![Share {
            machine: 0,
            resources,
        }];
        self.schedule.running = vec![Running {
            shares,
            until: Some(until),
            ..Running::default()
        }];
        self.pass(Span::ZERO);
    }

    fn take(&mut self, user: &str, request: &Request) -> JobId {
        self.broker
            .submit(submission(user, request), self.now)
            .unwrap()
    }
}

#[test]
fn jam_of_a_minute_puts_an_array_off_by_a_minute() {
    let mut centre = Centre::new();
    centre.schedule.inventory.traits.plans_whole_machines = true;
    centre.pass(Span::ZERO);
    let idle = centre.quote("ana", &promised_array(64)).offers[0].finish_by;
    centre.jam(at(1));

    assert_eq!(
        centre.quote("ana", &promised_array(64)).offers[0].finish_by,
        idle + minutes(1)
    );
}

#[test]
fn promises_keep_to_the_queues_bound_and_allow_for_the_rounds_that_it_takes() {
    let mut centre = Centre::new();
    centre.jam(at(10));
    let unbounded = centre.quote("ana", &promised_array(8)).offers[0].finish_by;
    centre.max_queued = 2;
    centre.pass(Span::ZERO);
    let bounded = centre.quote("ana", &promised_array(8)).offers[0].finish_by;
    centre.take("ana", &promised_array(8));
    let first = centre.call().start;

    assert_eq!((bounded - unbounded, first.len()), (minutes(30), 2));
    centre.give(&first[0], 2, 5, true);
    assert_eq!(centre.broker.sites()[&site()].active_count(), 3);
}

#[test]
fn one_users_backlog_leaves_another_a_place_in_the_engines_queue() {
    let mut centre = Centre::new();
    centre.max_queued = 4;
    centre.jam(at(60));
    (0..10).for_each(|_| _ = centre.take("ana", &command(5)));
    centre.take("bo", &command(5));
    let users = centre
        .call()
        .start
        .into_iter()
        .map(|order| order.user.to_string());

    assert_eq!(Vec::from_iter(users), ["ana", "ana", "ana", "bo"]);
}

#[test]
fn promise_whose_reservation_is_refused_is_no_longer_firm_and_nor_is_the_next() {
    let mut centre = Centre::new();
    centre.reserves = true;
    centre.pass(Span::ZERO);
    let firm = Request {
        deadline: Some(at(60)),
        firm: true,
        ..command(5)
    };
    let (id, order) = centre.submit(&firm);
    let report = Report {
        attempt: order.attempt,
        no_reservation: Some("nodes are busy".into()),
        ..Report::default()
    };
    centre.broker.handle_report(&site(), report, centre.now);

    let promise = centre.broker.job(id).unwrap().promise().unwrap();
    assert_eq!((promise.grade, promise.confidence), (Grade::Likely, 0.97));
    assert_eq!(centre.broker.take_changes().notices.len(), 1);
    assert_eq!(
        centre.quote("ana", &firm).refusals,
        [(site(), Refusal::NotFirm)]
    );
}
