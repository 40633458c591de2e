//! Jobs that can save their state: where they are cut, and what their one hold and promise come to.

use feira_core::flows::submission::StepRequest;
use feira_core::model::change::Change;
use feira_core::model::legs::Checkpoint;
use feira_core::model::order::Outcome;
use feira_core::model::request::{Preference, Request};
use feira_core::quoting::quote::Refusal;
use feira_core::quoting::rejection::Rejection;
use feira_core::work::job::JobState;
use feira_core::{JobId, Span};
use proptest::prelude::*;

use crate::world::{World, array, at, due, minutes, name, request};

/// A portable job with a lead of one minute, and legs of ten or more.
pub fn in_legs(cpus: u32, limit: u32) -> Request {
    let checkpoint = Checkpoint {
        signal: 10,
        lead: minutes(1),
        min_leg: minutes(10),
    };
    Request {
        checkpoint: Some(checkpoint),
        ..request(cpus, limit)
    }
}

/// The legs of a job that have run: each by its site, its first minute and its last.
pub fn legs_of(world: &World, job: JobId) -> Vec<(&str, i64, i64)> {
    let attempts = world.ended_attempts.iter().filter(|it| it.job == job);
    let legs = attempts.filter_map(|leg| {
        let (start, end) = (leg.started_at()?, leg.ending()?.at);
        Some((leg.site.as_str(), start.secs() / 60, end.secs() / 60))
    });
    legs.collect()
}

/// Promises all CPUs of a site to another job, from one minute to another.
fn reserve(world: &mut World, site: &str, cpus: u32, [from, to]: [u32; 2]) -> JobId {
    let request = Request {
        site: Some(name(site)),
        begin: Some(at(from)),
        ..due(request(cpus, to - from), to + 1)
    };
    world.submit(request, minutes(to - from)).unwrap()
}

fn with_limit(sites: &[(&str, u32, &str)], limit: u32) -> World {
    let mut world = World::new(sites);
    for (site, ..) in sites {
        world.longest.insert(name(site), minutes(limit));
    }
    world.pass(Span::SECOND);
    world
}

fn state(world: &World, job: JobId) -> Option<JobState> {
    world.job(job).final_state()
}

fn is_kept(world: &World, job: JobId) -> bool {
    world.job(job).promise().unwrap().kept == Some(true)
}

#[test]
fn job_uses_the_gap_before_a_promise_and_keeps_a_deadline_that_it_could_not_unbroken() {
    let mut world = World::new(&[("only", 1, "60")]);
    let other = reserve(&mut world, "only", 1, [60, 120]);
    assert!(
        world
            .submit(due(request(1, 100), 180), minutes(90))
            .is_err()
    );

    let job = world.submit(due(in_legs(1, 100), 180), minutes(90));
    let job = job.unwrap();
    world.pass(minutes(180));

    let legs = legs_of(&world, job);
    assert!(
        matches!(legs[..], [(_, 0, 55..60), (_, 120, 150..156)]),
        "{legs:?}"
    );
    assert!(is_kept(&world, job) && is_kept(&world, other));
    assert_eq!(world.ended[&job].progress.used, minutes(90));
}

#[test]
fn job_is_not_cut_where_that_gains_nothing() {
    let mut world = World::new(&[("busy", 1, "1"), ("free", 1, "1")]);
    reserve(&mut world, "busy", 1, [60, 120]);
    let jobs = [in_legs(1, 100), due(in_legs(1, 100), 600)].map(|request| {
        let job = world.submit(request, minutes(90)).unwrap();
        world.pass(minutes(91));
        job
    });

    for job in jobs {
        assert_eq!(state(&world, job), Some(JobState::Completed));
    }
    assert_eq!(legs_of(&world, jobs[0]), [("free", 0, 90)]);
    assert_eq!(legs_of(&world, jobs[1]), [("free", 91, 181)]);
}

#[test]
fn gap_shorter_than_the_shortest_leg_is_left() {
    let mut world = World::new(&[("only", 1, "1")]);
    reserve(&mut world, "only", 1, [8, 60]);
    let job = world.submit(in_legs(1, 100), minutes(90)).unwrap();
    world.pass(minutes(200));
    assert_eq!(legs_of(&world, job), [("only", 60, 150)]);
}

#[test]
fn job_goes_on_at_the_site_that_is_free_next() {
    let mut world = World::new(&[("early", 1, "1"), ("late", 1, "1")]);
    reserve(&mut world, "early", 1, [60, 600]);
    reserve(&mut world, "late", 1, [0, 70]);
    let job = world.submit(due(in_legs(1, 100), 130), minutes(95));
    let job = job.unwrap();
    world.pass(minutes(130));

    let legs = legs_of(&world, job);
    assert!(
        matches!(legs[..], [("early", 0, _), ("late", 70, _)]),
        "{legs:?}"
    );
    assert!(is_kept(&world, job));
}

#[test]
fn job_longer_than_a_partition_allows_pays_once_for_what_it_has_used() {
    let mut world = with_limit(&[("only", 1, "60")], 30);
    assert!(world.submit(request(1, 100), minutes(90)).is_err());

    let job = world.submit(in_legs(1, 100), minutes(90)).unwrap();
    assert_eq!(world.available("user"), name("900"));
    world.pass(minutes(100));

    assert_eq!(state(&world, job), Some(JobState::Completed));
    assert_eq!(legs_of(&world, job).len(), 4);
    assert_eq!(world.cost(job), "90");
    assert_eq!(world.available("user"), name("910"));
}

#[test]
fn job_that_never_finishes_ends_at_its_time_limit() {
    let mut world = with_limit(&[("only", 1, "60")], 30);
    let job = world.submit(in_legs(1, 100), Span::DAY).unwrap();
    world.pass(minutes(110));

    assert_eq!(state(&world, job), Some(JobState::TimedOut));
    assert_eq!(world.ended[&job].progress.used, minutes(99));
}

#[test]
fn lost_leg_runs_again_from_the_last_state_and_is_not_paid_for() {
    let mut world = with_limit(&[("only", 1, "60")], 30);
    let job = world.submit(in_legs(1, 60), minutes(50)).unwrap();
    world.pass(minutes(40));
    world.lose(job);
    world.pass(minutes(30));

    let legs = legs_of(&world, job);
    assert!(
        matches!(legs[..], [(_, 0, 29), (_, 29, 40), (_, 40, 61)]),
        "{legs:?}"
    );
    assert_eq!(state(&world, job), Some(JobState::Completed));
    assert_eq!(world.cost(job), "50");
}

#[test]
fn leg_that_reaches_its_end_without_saving_fails_the_job() {
    let mut world = with_limit(&[("only", 1, "1")], 30);
    let job = world.submit(in_legs(1, 100), minutes(90)).unwrap();
    world.pass(minutes(20));
    world.end(job, Outcome::TimedOut);

    assert_eq!(state(&world, job), Some(JobState::Failed));
    let note = world.ended[&job].progress.note.clone().unwrap();
    assert!(note.contains("leg 1 ended without saving"), "{note}");
}

#[test]
fn drain_has_a_leg_save_and_go_on_elsewhere() {
    let mut world = World::new(&[("first", 1, "1"), ("second", 1, "2")]);
    let job = world.submit(in_legs(1, 100), minutes(90)).unwrap();
    world.pass(minutes(30));
    let reason = Some("a new disk".into());
    world
        .broker
        .drain(&name("first"), reason, world.now)
        .unwrap();
    world.pass(minutes(70));

    assert_eq!(legs_of(&world, job), [("first", 0, 30), ("second", 30, 90)]);
    assert_eq!(state(&world, job), Some(JobState::Completed));
}

#[test]
fn drained_site_keeps_a_promise_that_no_other_can() {
    let mut world = with_limit(&[("only", 1, "1")], 30);
    let job = world.submit(due(in_legs(1, 100), 150), minutes(90));
    let job = job.unwrap();
    world.pass(minutes(10));
    let reason = Some("a new disk".into());
    world
        .broker
        .drain(&name("only"), reason, world.now)
        .unwrap();
    world.pass(minutes(140));
    assert!(is_kept(&world, job));
}

#[test]
fn room_for_later_legs_is_promised_to_nobody_else() {
    let mut world = with_limit(&[("only", 1, "1")], 30);
    let job = world.submit(due(in_legs(1, 100), 110), minutes(98));
    let job = job.unwrap();
    assert!(world.submit(due(request(1, 30), 70), minutes(30)).is_err());
    let unpromised = world.submit(request(1, 30), minutes(30)).unwrap();
    world.pass(minutes(140));

    assert!(is_kept(&world, job));
    assert_eq!(state(&world, unpromised), Some(JobState::Completed));
}

#[test]
fn prefer_cost_takes_the_cheap_sites_gaps() {
    let mut world = World::new(&[("cheap", 1, "1"), ("dear", 1, "9")]);
    reserve(&mut world, "cheap", 1, [60, 120]);
    let request = Request {
        prefer: Preference::Cost,
        ..due(in_legs(1, 100), 180)
    };
    let job = world.submit(request, minutes(90)).unwrap();
    world.pass(minutes(180));

    let legs = legs_of(&world, job);
    assert!(
        matches!(legs[..], [("cheap", ..), ("cheap", ..)]),
        "{legs:?}"
    );
    assert!(is_kept(&world, job));
}

#[test]
fn leg_that_was_not_seen_to_start_is_replaced_only_once_it_can_no_longer_run() {
    let mut world = World::new(&[("a", 2, "1"), ("b", 1, "1")]);
    world.silent.insert(name("a"));
    let job = world.submit(in_legs(1, 20), minutes(5)).unwrap();

    world.pass(minutes(80));
    assert_eq!(legs_of(&world, job), []);
    world.pass(minutes(10));
    assert_eq!(legs_of(&world, job), [("b", 82, 87)]);
}

#[test]
fn firm_promise_is_refused_where_it_would_need_legs() {
    let mut world = with_limit(&[("only", 1, "1")], 30);
    let request = Request {
        firm: true,
        ..due(in_legs(1, 100), 600)
    };
    let Err(Rejection::NoOffer(refusals)) = world.submit(request, minutes(90)) else {
        panic!("it was not refused by its site");
    };
    assert_eq!(refusals, [(name("only"), Refusal::LegsAreNotFirm)]);
}

#[test]
fn each_task_of_an_array_has_legs_of_its_own() {
    let mut world = with_limit(&[("only", 2, "60")], 30);
    let request = Request {
        array: array(3),
        ..due(in_legs(1, 50), 200)
    };
    let job = world.submit(request, minutes(40)).unwrap();
    world.pass(minutes(200));

    assert_eq!(world.ended[&job].progress.counts.completed, 3);
    assert_eq!(legs_of(&world, job).len(), 6);
    assert_eq!(world.ended[&job].progress.used, minutes(120));
    assert!(is_kept(&world, job));
}

#[test]
fn step_of_a_flow_runs_in_legs_before_the_next_begins() {
    let mut world = with_limit(&[("only", 1, "1")], 30);
    let step = |called: &str, request, after: &[usize]| StepRequest {
        request: Request {
            name: Some(called.into()),
            ..request
        },
        after: after.into(),
        ..StepRequest::default()
    };
    let steps = [
        (step("train", in_legs(1, 100), &[]), minutes(90)),
        (step("report", request(1, 10), &[0]), minutes(10)),
    ];
    let terms = due(Request::default(), 200);
    let (flow, _) = world.submit_flow(terms, &steps).unwrap();
    world.pass(minutes(200));

    let [train, report] = [1, 2].map(|place| legs_of(&world, JobId(flow.0 + place)));
    assert_eq!((train.len(), report.len()), (4, 1));
    assert!(train[3].2 <= report[0].1);
    assert!(is_kept(&world, flow));
}

#[test]
fn raised_limit_gives_a_running_job_more_legs() {
    let mut world = with_limit(&[("only", 1, "1")], 30);
    let job = world.submit(in_legs(1, 60), minutes(90)).unwrap();
    world.pass(minutes(40));
    let change = Change {
        time: Some(minutes(100)),
        ..Change::default()
    };
    world.broker.update(job, &change, world.now).unwrap();
    world.pass(minutes(60));
    assert_eq!(state(&world, job), Some(JobState::Completed));
}

#[test]
fn cancel_between_legs_pays_for_those_that_have_run() {
    let mut world = World::new(&[("only", 1, "60")]);
    reserve(&mut world, "only", 1, [60, 600]);
    let job = world.submit(in_legs(1, 100), minutes(90)).unwrap();
    world.pass(minutes(70));
    world.broker.cancel(job, world.now);
    world.pass(minutes(1));

    let [(_, 0, end)] = legs_of(&world, job)[..] else {
        panic!("{:?}", legs_of(&world, job));
    };
    assert_eq!(state(&world, job), Some(JobState::Cancelled));
    let cost: f64 = world.cost(job).parse().unwrap();
    assert_eq!(cost.floor() as i64, end);
}

proptest! {
    #![proptest_config(crate::seeded(60))]

    #[test]
    fn with_no_fault_every_promise_beside_legs_is_kept(
        longest in 20..120u32,
        jobs in prop::collection::vec((0..30u32, 1..3u32, 12..150u32, 0..400u32, any::<bool>()), 1..9),
    ) {
        let mut world = with_limit(&[("a", 2, "1"), ("b", 3, "2")], longest);
        let mut promised = Vec::new();
        for (pause, cpus, limit, slack, can_save) in jobs {
            world.pass(minutes(pause));
            let request = Request {
                deadline: Some(world.now + minutes(limit + slack)),
                ..if can_save { in_legs(cpus, limit) } else { request(cpus, limit) }
            };
            promised.extend(world.submit(request, minutes(limit - 1)));
        }
        world.pass(minutes(600));
        for job in promised {
            prop_assert!(is_kept(&world, job), "{:?}", legs_of(&world, job));
            prop_assert_eq!(state(&world, job), Some(JobState::Completed));
        }
    }
}
