//! Control from readings: staging, machines set aside, drains, and placement on workstations.

use std::collections::BTreeMap;

use feira_core::dispatch::standing::Wait;
use feira_core::model::monitor::{
    Crossing, CrossingKind, Hardware, Observation, Presence, Reading,
};
use feira_core::model::order::Outcome;
use feira_core::model::request::{Memory, Preference, Request};
use feira_core::model::weights::Weights;
use feira_core::quoting::quote::{Quote, Refusal};
use feira_core::quoting::rejection::Rejection;
use feira_core::quoting::submission::Submission;
use feira_core::sites::availability::Unavailable;
use feira_core::sites::machine_state::Fault;
use feira_core::sites::policy::SitePolicy;
use feira_core::work::contract::Grade;
use feira_core::work::job::JobState;
use feira_core::{JobId, Span};

use crate::legs::{in_legs, legs_of};
use crate::market::priced;
use crate::world::{World, at, due, minutes, name, request};

/// Each by its name and speed, with one CPU and its owner away.
fn workstations(machines: &[(&str, f64)]) -> World {
    let mut world = World::new(&Vec::from_iter(
        machines.iter().map(|(site, _)| (*site, 1, "60")),
    ));
    for (site, speed) in machines {
        let hardware = Hardware {
            cores: Some(1.0),
            ghz: Some(speed / 30.0),
            ..Hardware::default()
        };
        let reading = Reading {
            owner_cpu: Some(0.0),
            ..Reading::default()
        };
        world.readings.insert(
            name(site),
            Observation {
                hardware,
                speed: Some(*speed),
                reading,
                ..Observation::default()
            },
        );
        world.workstations.insert(name(site));
    }
    world.pass(Span::SECOND);
    world
}

fn reading<'a>(world: &'a mut World, site: &str) -> &'a mut Reading {
    &mut world.readings.entry(name(site)).or_default().reading
}

fn quote(world: &mut World, request: Request) -> Quote {
    world
        .broker
        .quote(
            &Submission {
                user: name("user"),
                request,
                ended: [].into(),
            },
            world.now,
        )
        .unwrap()
}

fn site_of(world: &World, job: JobId) -> String {
    world
        .ended
        .get(&job)
        .or(world.broker.job(job))
        .unwrap()
        .progress
        .site
        .as_ref()
        .unwrap()
        .to_string()
}

fn fault(world: &World, site: &str) -> Option<Fault> {
    match world.broker.sites()[&name(site)].unavailability(world.now) {
        Some(Unavailable::SetAside(aside)) => Some(aside.cause),
        _ => None,
    }
}

fn wait(world: &World, job: JobId) -> Option<Wait> {
    world
        .broker
        .standing(world.broker.job(job).unwrap(), world.now)
        .wait
}

#[test]
fn large_inputs_go_to_the_well_connected_site_even_if_they_wait_for_it() {
    let mut world = World::new(&[("far", 4, "1"), ("near", 1, "1")]);
    for (site, seconds) in [("far", 1.0), ("near", 0.001)] {
        let kind = CrossingKind::Received {
            bytes: 1_000_000,
            seconds,
        };
        world
            .broker
            .handle_crossings(&name(site), &[Crossing { peer: None, kind }], world.now);
    }
    let large = Request {
        input_bytes: 480_000_000,
        ..request(1, 1)
    };
    let offers = quote(&mut world, large.clone()).offers;
    assert_eq!(
        Vec::from_iter(
            offers
                .iter()
                .map(|offer| (offer.site.as_str(), offer.start))
        ),
        [("near", at(0)), ("far", at(10))]
    );
    let refused = world.submit(
        due(
            Request {
                site: Some(name("far")),
                ..large.clone()
            },
            5,
        ),
        minutes(1),
    );
    assert_eq!(
        refused,
        Err(Rejection::NoOffer(vec![(
            name("far"),
            Refusal::TooLate {
                earliest_finish: at(11)
            }
        )]))
    );

    let jobs = [large.clone(), large, request(1, 1)]
        .map(|request| world.submit(request, minutes(1)).unwrap());
    world.pass(minutes(3));
    assert_eq!(
        jobs.map(|job| site_of(&world, job)),
        ["near", "near", "far"]
    );
}

#[test]
fn machine_is_set_aside_while_it_is_out_of_disk_or_long_overloaded() {
    let mut world = World::new(&[("only", 1, "1")]);
    reading(&mut world, "only").disk_free_mb = Some(3);
    world.pass(Span::SECOND);
    let job = world.submit(request(1, 1), minutes(1)).unwrap();
    world.pass(minutes(30));
    assert!(
        matches!(wait(&world, job), Some(Wait::Shut { .. }))
            && fault(&world, "only") == Some(Fault::OutOfDisk)
    );
    *reading(&mut world, "only") = Reading {
        owner_cpu: Some(0.97),
        ..Reading::default()
    };
    world.pass(minutes(4));
    assert_eq!(
        (fault(&world, "only"), world.ended[&job].final_state()),
        (None, Some(JobState::Completed))
    );
    world.pass(minutes(2));
    assert_eq!(fault(&world, "only"), Some(Fault::Overloaded));
    world.pass(minutes(5));
    assert_eq!(fault(&world, "only"), None, "it is tried again");
}

#[test]
fn machine_that_fails_its_owners_jobs_that_succeed_elsewhere_is_set_aside_and_tried_again() {
    let mut world = World::new(&[("bad", 1, "1"), ("good", 1, "1")]);
    ["bad", "good"]
        .into_iter()
        .for_each(|site| _ = reading(&mut world, site));
    world.broken.insert(name("bad"));
    let run = |world: &mut World, site: &str, kind| {
        let job = world
            .submit_as(
                "owner",
                Request {
                    site: Some(name(site)),
                    ..request(1, 1)
                },
                Span::SECOND,
            )
            .unwrap();
        world.broker.set_kind(job, kind);
        world.pass(Span::SECOND * 2);
    };
    (0..3).for_each(|_| run(&mut world, "bad", 1001));
    run(&mut world, "good", 1002);
    assert_eq!(
        fault(&world, "bad"),
        None,
        "those jobs may be at fault themselves"
    );
    run(&mut world, "good", 1001);
    assert_eq!(fault(&world, "bad"), Some(Fault::FailingJobs));
    assert!(matches!(
        quote(&mut world, request(1, 1)).refusals[..],
        [(_, Refusal::Shut(Unavailable::SetAside(_)))]
    ));

    world.pass(minutes(5));
    run(&mut world, "bad", 1001);
    world.pass(minutes(9));
    assert_eq!(
        fault(&world, "bad"),
        Some(Fault::FailingJobs),
        "the second rest is twice as long"
    );
    world.broken.clear();
    run(&mut world, "bad", 1001);
    world.pass(minutes(2));
    assert_eq!(
        world.ended.values().last().unwrap().final_state(),
        Some(JobState::Completed)
    );
}

#[test]
fn drained_site_keeps_its_word_and_takes_nothing_new() {
    let mut world = World::new(&[("only", 1, "1")]);
    let promised = [10, 30].map(|deadline| {
        world
            .submit(due(request(1, 10), deadline), minutes(10))
            .unwrap()
    });
    world
        .broker
        .drain(&name("only"), Some("new disk".into()), world.now)
        .unwrap();
    assert!(world.submit(due(request(1, 1), 600), minutes(1)).is_err());
    let waiting = world.submit(request(1, 1), minutes(1)).unwrap();
    world.pass(minutes(40));
    assert_eq!(
        promised.map(|job| world.ended[&job].promise().unwrap().kept),
        [Some(true); 2]
    );
    assert_eq!(
        wait(&world, waiting),
        Some(Wait::Shut {
            site: name("only"),
            unavailability: Unavailable::Drained("new disk".into())
        })
    );
    world.broker.drain(&name("only"), None, world.now).unwrap();
    world.pass(minutes(2));
    assert!(world.ended.contains_key(&waiting));
}

#[test]
fn slower_workstation_gets_a_longer_limit_for_the_same_cost() {
    let mut world = workstations(&[("fast", 100.0), ("slow", 25.0)]);
    let jobs = ["fast", "slow"].map(|site| {
        world
            .submit(
                Request {
                    site: Some(name(site)),
                    ..request(1, 10)
                },
                minutes(9),
            )
            .unwrap()
    });
    world.pass(minutes(40));
    let fared = jobs.map(|job| {
        (
            world.ended[&job].final_state().unwrap(),
            world.ended[&job].progress.used,
            world.cost(job),
        )
    });
    assert_eq!(
        fared,
        [
            (JobState::Completed, minutes(9), "9".into()),
            (JobState::Completed, minutes(36), "9".into())
        ]
    );
}

#[test]
fn work_rotates_over_all_workstations_that_can_meet_the_deadline() {
    let mut world = workstations(&[("a", 100.0), ("b", 100.0), ("c", 50.0), ("d", 10.0)]);
    let mut shares = |slack: Option<Span>| {
        let mut counts = BTreeMap::<String, u32>::new();
        for _ in 0..12 {
            let deadline = slack.map(|slack| world.now + slack);
            let job = world
                .submit(
                    Request {
                        deadline,
                        time: Some(Span::SECOND * 10),
                        ..request(1, 0)
                    },
                    Span::SECOND,
                )
                .unwrap();
            world.pass(minutes(1));
            *counts.entry(site_of(&world, job)).or_default() += 1;
        }
        Vec::from_iter(counts.into_values())
    };
    assert_eq!(shares(None), [3; 4]);
    assert_eq!(shares(Some(minutes(1))), [4; 3]);
}

#[test]
fn evicted_job_moves_however_often_and_pays_only_for_its_last_run() {
    let mut world = workstations(&[("a", 100.0), ("b", 100.0)]);
    let job = world.submit(request(1, 10), minutes(5)).unwrap();
    for _ in 0..5 {
        let site = site_of(&world, job);
        reading(&mut world, &site).owner = Some(Presence::Input);
        world.pass(minutes(1));
        world.end(job, Outcome::Evicted);
        assert_ne!(site_of(&world, job), site);
        reading(&mut world, &site).owner = None;
    }
    world.pass(minutes(6));
    assert_eq!(
        (world.ended[&job].final_state(), world.cost(job)),
        (Some(JobState::Completed), "5".into())
    );
}

/// Lets the owner of `office` work from nine to five.
fn live(world: &mut World, hours: u32) {
    for _ in 0..hours {
        let is_there = (9..17).contains(&(world.now.secs() / 3600 % 24));
        *reading(world, "office") = Reading {
            owner_cpu: Some(f64::from(u8::from(is_there))),
            owner: is_there.then_some(Presence::Input),
            ..Reading::default()
        };
        world
            .pass(world.now.round_down(Span::HOUR) + Span::HOUR - Span::from_millis(1) - world.now);
        reading(world, "office").owner = None;
        world.pass(Span::from_millis(1));
    }
}

#[test]
fn legs_on_an_office_machine_end_before_its_owner_usually_comes() {
    let mut world = workstations(&[("office", 100.0)]);
    world.add_user("rich", "10000");
    live(&mut world, 21 * 24 + 20);
    let job = world.submit_as("rich", in_legs(1, 30 * 60), Span::HOUR * 28);
    let job = job.unwrap();
    live(&mut world, 3 * 24);

    assert_eq!(world.ended[&job].final_state(), Some(JobState::Completed));
    let legs = legs_of(&world, job);
    let is_in_office_hours = |minute: i64| (9..17).contains(&(minute / 60 % 24));
    assert!(legs.len() <= 3, "{legs:?}");
    for (_, start, end) in &legs {
        assert!(!(*start..*end).any(is_in_office_hours), "{legs:?}");
    }
}

#[test]
fn long_job_waits_for_the_evening_of_an_office_machine() {
    let mut world = workstations(&[("office", 100.0)]);
    live(&mut world, 21 * 24 + 8);
    let morning = world.now;
    let [short, long] =
        [10, 240].map(|limit| world.submit(request(1, limit), minutes(limit)).unwrap());
    let promised = Request {
        deadline: Some(morning + Span::DAY),
        confidence: Some(0.8),
        ..request(1, 240)
    };
    let offer = quote(&mut world, promised.clone()).offers.remove(0);
    assert!(
        offer.start >= morning + Span::HOUR * 9 && offer.surety.unwrap().grade == Grade::Likely,
        "{offer:?}"
    );
    let too_soon = quote(
        &mut world,
        Request {
            deadline: Some(morning + Span::HOUR * 6),
            ..promised
        },
    );
    assert!(matches!(
        too_soon.refusals[..],
        [(_, Refusal::Unsure { .. })]
    ));
    live(&mut world, 16);
    assert_eq!(world.started(short), morning);
    assert_eq!(world.started(long) - morning, Span::HOUR * 9);
    assert!(world.ended.contains_key(&long));
}

#[test]
fn workstation_that_joins_moves_few_others() {
    let names = Vec::from_iter((0..31).map(|number| format!("pc{number}")));
    let mut world = workstations(&Vec::from_iter(
        names
            .iter()
            .zip(20..)
            .map(|(site, speed)| (&**site, f64::from(speed))),
    ));
    world.workstations.remove(&name("pc7"));
    let pools = |world: &mut World| {
        world.pass(Span::SECOND);
        world
            .broker
            .pools(Weights::default(), world.now)
            .members
            .clone()
    };
    let before = pools(&mut world);
    world.workstations.insert(name("pc7"));
    let after = pools(&mut world);
    assert_eq!((before.len(), after.len()), (30, 31));
    assert!(
        before
            .iter()
            .filter(|(site, member)| after[site].pool != member.pool)
            .count()
            <= 8
    );
}

/// So many alike, and one more that is named.
fn many_workstations(count: usize, last: &str, speed: f64) -> World {
    let names = Vec::from_iter((0..count).map(|number| format!("desk{number}")));
    let alike = names.iter().map(|site| (site.as_str(), 100.0));
    workstations(&Vec::from_iter(alike.chain([(last, speed)])))
}

#[test]
fn large_grid_asks_only_enough_workstations_and_the_cheapest_among_them() {
    let mut world = many_workstations(249, "last", 100.0);
    let cheaper = world
        .broker
        .change_site(&name("last"), priced("1"), true, world.now);
    cheaper.unwrap();

    let quote = quote(&mut world, request(1, 10));
    assert_eq!((quote.offers.len(), quote.unasked), (200, 50));
    assert!(quote.offers.iter().any(|offer| offer.site == name("last")));
}

#[test]
fn lost_job_finds_the_one_free_workstation_of_a_large_grid() {
    let mut world = many_workstations(201, "last", 100.0);
    let promised = Request {
        confidence: Some(0.1),
        ..due(request(1, 10), 30)
    };
    let job = world.submit(promised, minutes(5)).unwrap();
    for site in world.workstations.clone() {
        let reason = (site != name("last")).then(|| "a new disk".into());
        world.broker.drain(&site, reason, world.now).unwrap();
    }

    world.lose(job);
    world.pass(minutes(6));
    assert_eq!(world.ended[&job].progress.site, Some(name("last")));
}

#[test]
fn job_that_seeks_power_asks_every_workstation() {
    let mut world = many_workstations(249, "last", 400.0);
    let seeking = Request {
        weights: Some(name("cpu")),
        ..request(1, 10)
    };

    let quote = quote(&mut world, seeking);
    assert_eq!((quote.offers.len(), quote.unasked), (250, 0));
    assert_eq!(quote.offers[0].site, name("last"));
}

#[test]
fn workstation_with_a_higher_price_is_asked_if_the_job_could_cost_less_there() {
    let mut world = many_workstations(249, "last", 100.0);
    let with_dear_memory = SitePolicy {
        memory_price: Some(name("100")),
        ..priced("1")
    };
    for number in 0..249 {
        let site = name(&format!("desk{number}"));
        let changed = world
            .broker
            .change_site(&site, with_dear_memory.clone(), true, world.now);
        changed.unwrap();
    }
    let mut whole = request(1, 10);
    whole.resources.memory = Memory::WholeNode;
    whole.prefer = Preference::Cost;

    assert_eq!(quote(&mut world, whole).offers[0].site, name("last"));
}
