//! Sweeps in virtual time. Unless a test says otherwise, a machine searches a million numbers a
//! second.

use feira_core::model::number::{Number, Part};
use feira_core::model::order::Outcome;
use feira_core::model::request::{Preference, Request};
use feira_core::model::search::Search;
use feira_core::quoting::rejection::Rejection;
use feira_core::work::job::Job;
use feira_core::work::job::JobState;
use feira_core::work::sweep::{Stage, Sweep};
use feira_core::{Credits, JobId, Span};
use feira_records::JobRecord;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::world::{World, at, due, minutes, name, request};

const MILLION: u128 = 1_000_000;

fn part(start: u128, end: u128) -> Part {
    Part {
        start: start.into(),
        end: end.into(),
    }
}

fn search(range: Part) -> Request {
    Request {
        sweep: Some(Search {
            range,
            first: false,
            gpu_slots: false,
        }),
        ..request(1, 60)
    }
}

/// A search that takes one slot so many minutes.
fn lasting(minutes: u128) -> Request {
    search(part(0, minutes * 60 * MILLION))
}

fn set_speed(world: &mut World, site: &str, speed: f64) {
    world.readings.entry(name(site)).or_default().speed = Some(speed);
}

fn sweep(world: &World, id: JobId) -> &Sweep {
    world
        .ended
        .get(&id)
        .or(world.broker.job(id))
        .unwrap()
        .sweep()
        .unwrap()
}

/// Lets it end, checks that the leases which counted are exactly its coverage, and returns what is
/// not covered.
fn finish(world: &mut World, id: JobId) -> Vec<Part> {
    while !world.ended.contains_key(&id) {
        assert!(
            world.now < at(100_000),
            "it never ends: {:?}",
            sweep(world, id)
        );
        world.pass(Span::SECOND * 20);
    }
    let mut counted = Vec::from_iter(
        world
            .ended_attempts
            .iter()
            .filter(|it| it.job == id)
            .filter_map(|it| it.covered()),
    );
    counted.sort();
    counted.dedup_by(|next, whole| {
        assert!(whole.end <= next.start, "{whole} and {next} overlap");
        let touches = whole.end == next.start;
        whole.end = if touches { next.end } else { whole.end };
        touches
    });
    assert_eq!(counted, Vec::from_iter(sweep(world, id).coverage.covered()));
    sweep(world, id)
        .coverage
        .gaps(world.ended[&id].request.sweep.unwrap().range)
}

fn took(world: &World, id: JobId) -> Span {
    world.ended[&id].ended_at().unwrap() - world.ended[&id].submitted_at
}

fn share_of(world: &World, id: JobId, site: &str) -> f64 {
    let workers = sweep(world, id).workers(&name(site), false).unwrap();
    let range = world.ended[&id].request.sweep.unwrap().range;
    workers
        .machines
        .values()
        .map(|tally| tally.numbers.as_f64())
        .sum::<f64>()
        / range.size().as_f64()
}

fn why(world: &World, id: JobId) -> &str {
    world.ended[&id].progress.note.as_deref().unwrap()
}

#[test]
fn unequal_machines_end_together_and_each_number_is_paid_for_once() {
    let mut world = World::new(&[("fast", 2, "6"), ("slow", 4, "6")]);
    set_speed(&mut world, "slow", 1.0);
    let id = world.submit(lasting(204), Span::SECOND).unwrap();
    assert_eq!(finish(&mut world, id), []);
    assert!(took(&world, id) < minutes(101), "{}", took(&world, id));
    let paid = world.ended[&id].progress.cost;
    assert!(
        name::<Credits>("59") < paid && paid < name("60.5"),
        "{paid}"
    );
    assert_eq!(world.available("owner"), paid);
}

#[test]
fn costly_start_up_makes_leases_few_and_long() {
    let leases = [0, 20].map(|seconds| {
        let mut world = World::new(&[("only", 2, "0")]);
        world.startup = Span::from_secs(seconds);
        let id = world.submit(lasting(600), Span::SECOND).unwrap();
        assert_eq!(finish(&mut world, id), []);
        assert!(took(&world, id) < minutes(315), "{}", took(&world, id));
        sweep(&world, id).successes
    });
    assert!(leases[1] * 3 < leases[0], "{leases:?}");
}

#[test]
fn silent_site_loses_its_leases_and_is_not_paid_for_them() {
    let mut world = World::new(&[("gone", 1, "60"), ("stays", 1, "0")]);
    let id = world.submit(lasting(60), Span::SECOND).unwrap();
    world.pass(minutes(10));
    let paid = world.broker.job(id).unwrap().progress.cost;
    world.silent.insert(name("gone"));
    world.pass(minutes(2));
    world.silent.clear();
    world
        .broker
        .drain(&name("gone"), Some(String::new()), world.now)
        .unwrap();
    assert_eq!(finish(&mut world, id), []);
    assert_eq!(world.ended[&id].progress.cost, paid);
}

#[test]
fn straggler_is_duplicated_at_the_end() {
    let mut world = World::new(&[("lame", 1, "1"), ("sound", 1, "1")]);
    let id = world.submit(lasting(2), Span::SECOND).unwrap();
    world.pass(Span::SECOND * 45);
    set_speed(&mut world, "lame", 0.01);
    assert_eq!(finish(&mut world, id), []);
    assert!(took(&world, id) < Span::SECOND * 80, "{}", took(&world, id));
    let lame = world
        .ended_attempts
        .iter()
        .rfind(|attempt| attempt.site == name("lame"))
        .unwrap();
    assert_eq!(
        (lame.phase().as_str(), lame.rate),
        ("cancelled", Credits::ZERO)
    );
}

#[test]
fn bad_numbers_and_the_edges_of_a_bad_stretch_are_found_exactly() {
    let mut world = World::new(&[("one", 2, "0"), ("two", 1, "0")]);
    world.bad = vec![
        part(0, 1),
        part(77_777_777, 77_777_778),
        part(100 * MILLION + 3, 170 * MILLION + 5),
    ];
    let id = world.submit(lasting(5), Span::SECOND).unwrap();
    assert_eq!(finish(&mut world, id), world.bad);
    assert_eq!(world.ended[&id].final_state(), Some(JobState::Failed));
    assert!(
        world.ended_attempts.len() < 1000,
        "{}",
        world.ended_attempts.len()
    );
}

#[test]
fn program_that_fails_everywhere_stops_early_but_one_broken_site_condemns_nothing() {
    let mut world = World::new(&[("one", 2, "1"), ("two", 2, "1")]);
    world.broken.extend(["one", "two"].map(name));
    let hopeless = world
        .submit(
            search(Part {
                start: Number::ZERO,
                end: Number::MAX,
            }),
            Span::SECOND,
        )
        .unwrap();
    assert_eq!(finish(&mut world, hopeless).len(), 1);
    assert!(world.ended_attempts.len() < 20 && why(&world, hopeless).contains("exit code 1"));
    assert_eq!(world.cost(hopeless), "0");

    // Each number takes a minute, so that every lease is a single one.
    world.broken.clear();
    let scan = world
        .submit(search(part(0, 60)), Span::MINUTE * 1_000_000)
        .unwrap();
    world.pass(minutes(6));
    world.broken.insert(name("two"));
    assert_eq!(finish(&mut world, scan), []);

    let (long, before) = (
        world.submit(lasting(100_000), Span::SECOND).unwrap(),
        world.ended_attempts.len(),
    );
    world.pass(minutes(1));
    world.broken.insert(name("one"));
    finish(&mut world, long);
    assert!(world.ended_attempts.len() < before + 200 && why(&world, long).contains("every part"));
}

#[test]
fn dearer_site_takes_over_from_one_that_refuses() {
    let mut world = World::new(&[("cheap", 1, "1"), ("dear", 1, "5")]);
    let id = world
        .submit(
            Request {
                prefer: Preference::Cost,
                ..lasting(20)
            },
            Span::SECOND,
        )
        .unwrap();
    world.pass(minutes(5));
    world.end(id, Outcome::Refused);
    assert_eq!(finish(&mut world, id), []);
    assert!(share_of(&world, id, "dear") > 0.5);
}

#[test]
fn site_that_is_not_measured_takes_what_has_failed_once_no_other_will() {
    let mut world = World::new(&[("first", 1, "0"), ("late", 1, "0")]);
    world.silent.insert(name("late"));
    world.pass(minutes(2));
    (world.bad, world.startup) = (vec![part(60 * MILLION - 1, 60 * MILLION)], Span::SECOND);
    let id = world.submit(lasting(1), Span::SECOND).unwrap();
    while sweep(&world, id).last_error.is_none() {
        world.pass(Span::from_millis(100));
    }
    world.end(id, Outcome::Refused);
    world.bad.clear();
    world.silent.clear();
    assert_eq!(finish(&mut world, id), []);
}

#[test]
fn budget_that_cannot_pay_for_one_number_ends_the_sweep() {
    let mut world = World::new(&[("only", 1, "60")]);
    let request = Request {
        budget: Some(name("1")),
        ..search(part(0, 10))
    };
    let id = world.submit(request, minutes(2) * 1_000_000).unwrap();
    assert_eq!(finish(&mut world, id), [part(0, 10)]);
    assert_eq!(
        (why(&world, id), world.cost(id).as_str()),
        ("its budget is spent", "0")
    );
}

#[test]
fn first_line_stops_a_128_bit_search_whose_record_stays_small() {
    let mut world = World::new(&[("only", 4, "0")]);
    let range = Part {
        start: Number::ZERO,
        end: Number::MAX,
    };
    world.needle = Some(Number::from(4 * 7200 * MILLION));
    let request = Request {
        sweep: Some(Search {
            range,
            first: true,
            gpu_slots: false,
        }),
        ..request(1, 60)
    };
    let id = world.submit(request, Span::SECOND).unwrap();
    while let Some(job) = world.broker.job(id) {
        let stored = serde_json::to_string(&JobRecord::from(job)).unwrap();
        assert!(stored.len() < 4000 && world.now < at(121));
        assert_eq!(
            Job::from(serde_json::from_str::<JobRecord>(&stored).unwrap())
                .progress
                .attempts,
            job.progress.attempts
        );
        world.pass(minutes(1));
    }
    let hit = sweep(&world, id).hit.unwrap();
    assert!((hit.start..hit.end).contains(&world.needle.unwrap()));
    assert_eq!(world.ended[&id].final_state(), Some(JobState::Completed));
    assert_eq!(
        world
            .ended_attempts
            .iter()
            .filter(|it| it.reported.counts && it.covered().is_none())
            .count(),
        1
    );
}

#[test]
fn deadline_takes_the_cheapest_sites_that_suffice_and_dearer_ones_on_falling_behind() {
    for falls_behind in [false, true] {
        let mut world = World::new(&[("cheap", 2, "1"), ("dear", 8, "5")]);
        let id = world
            .submit(
                Request {
                    budget: Some(name("20")),
                    ..due(lasting(120), 100)
                },
                Span::SECOND,
            )
            .unwrap();
        world.pass(minutes(10));
        assert!(world.broker.job(id).unwrap().promise().is_some());
        if falls_behind {
            set_speed(&mut world, "cheap", 40.0);
        }
        assert_eq!(finish(&mut world, id), []);
        assert_eq!(world.ended[&id].promise().unwrap().kept, Some(true));
        let dear = share_of(&world, id, "dear");
        assert!(
            if falls_behind {
                dear > 0.2 && dear < 0.6
            } else {
                dear < 0.01
            },
            "{dear}"
        );
    }
}

#[test]
fn sweep_that_cannot_keep_to_its_bounds_is_refused_once_it_is_measured() {
    let mut world = World::new(&[("only", 2, "6")]);
    let thrifty = Request {
        budget: Some(name("5")),
        ..lasting(120)
    };
    for (request, cause) in [
        (due(lasting(120), 30), "later `--deadline`"),
        (thrifty.clone(), "costs about 14.9"),
    ] {
        let id = world.submit(request, Span::SECOND).unwrap();
        finish(&mut world, id);
        assert!(
            sweep(&world, id).stage == Stage::Refused && why(&world, id).contains(cause),
            "{}",
            why(&world, id)
        );
        assert!(took(&world, id) < Span::SECOND * 5);
    }
    let id = world
        .submit(
            Request {
                best_effort: true,
                ..thrifty
            },
            Span::SECOND,
        )
        .unwrap();
    finish(&mut world, id);
    let paid = world.ended[&id].progress.cost;
    assert!(
        why(&world, id) == "its budget is spent" && paid > name("4.9") && paid <= name("5"),
        "{paid}"
    );
    let empty = world.submit(search(part(5, 5)), Span::SECOND);
    assert!(matches!(empty, Err(Rejection::Invalid(_))));
}

#[test]
fn missed_promise_costs_nothing_unless_the_program_itself_slowed_down() {
    for is_the_programs_fault in [false, true] {
        let mut world = World::new(&[("only", 1, "6")]);
        let id = world.submit(due(lasting(30), 60), Span::SECOND).unwrap();
        world.pass(minutes(5));
        let measuring = world.broker.job(id).unwrap().progress.cost;
        set_speed(
            &mut world,
            "only",
            if is_the_programs_fault { 10.0 } else { 40.0 },
        );
        assert_eq!(finish(&mut world, id), []);
        let job = &world.ended[&id];
        assert_eq!(
            job.promise().map(|promise| promise.kept),
            (!is_the_programs_fault).then_some(Some(false))
        );
        assert_eq!(job.progress.cost > measuring, is_the_programs_fault);
    }
}

#[test]
fn gpu_and_cpu_slots_share_one_range() {
    let mut world = World::new(&[("only", 6, "0")]);
    let range = part(0, 104 * 600 * MILLION);
    let request = Request {
        sweep: Some(Search {
            range,
            first: false,
            gpu_slots: true,
        }),
        ..request(1, 60)
    };
    let id = world.submit(request, Span::SECOND).unwrap();
    assert_eq!(finish(&mut world, id), []);
    assert!(
        took(&world, id) < Span::SECOND * 612,
        "{}",
        took(&world, id)
    );
    assert!((0.03..0.05).contains(&share_of(&world, id, "only")));
}

#[test]
fn sweep_shares_its_site_and_stands_still_while_it_is_paused() {
    let mut world = World::new(&[("only", 2, "1")]);
    let id = world.submit(lasting(60), Span::SECOND).unwrap();
    world.pass(minutes(1));
    let wide = world.submit(request(2, 1), minutes(1)).unwrap();
    world.pass(minutes(3));
    assert!(world.ended.contains_key(&wide));
    world.broker.pause(id, true, world.now).unwrap();
    world.pass(minutes(1));
    let leases = sweep(&world, id).successes;
    world.pass(minutes(30));
    assert_eq!(sweep(&world, id).successes, leases);
    world.broker.pause(id, false, world.now).unwrap();
    assert_eq!(finish(&mut world, id), []);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 60, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_good_number_counts_once_whatever_happens(
        size in prop_oneof![1..40_u128, 1000..400 * MILLION],
        bad in prop::option::of(0.0..1.0_f64),
        mishaps in prop::collection::vec((0..4_u8, 0..3_usize, 1..90_000_i64), 0..12),
    ) {
        let sites = ["a", "b", "c"];
        let mut world = World::new(&[("a", 1, "1"), ("b", 3, "2"), ("c", 2, "0")]);
        world.bad = Vec::from_iter(bad.map(|share| (share * size as f64) as u128).map(|bad| part(bad, bad + 1)));
        let id = world.submit(search(part(0, size)), Span::SECOND).unwrap();
        for (mishap, site, millis) in mishaps {
            match mishap {
                0 => world.lose(id),
                1 => _ = world.silent.insert(name(sites[site])),
                2 => world.silent.clear(),
                _ => set_speed(&mut world, sites[site], (millis % 300 + 1) as f64),
            }
            world.pass(Span::from_millis(millis / 4));
        }
        world.silent.clear();
        prop_assert_eq!(finish(&mut world, id), world.bad.clone());
    }
}
