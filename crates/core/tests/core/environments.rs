//! The time of a job's setup, in its price and in a site's longest limit.

use feira_core::JobId;
use feira_core::market::rules::Market;
use feira_core::model::change::Change;
use feira_core::model::files::Digest;
use feira_core::model::order::Outcome;
use feira_core::model::request::Request;
use feira_core::model::setup::{EnvironmentId, Setup};
use feira_core::sites::policy::SitePolicy;
use feira_core::work::job::JobState;

use crate::market::priced;
use crate::world::{World, due, minutes, name, request};

fn with_a_setup(limit: u32) -> Request {
    let setup = Setup {
        key: Digest([0; 32]),
        time: minutes(10),
    };
    Request {
        setup: Some(setup),
        ..request(1, limit)
    }
}

fn environment() -> EnvironmentId {
    with_a_setup(1).setup.unwrap().environment_of(&name("user"))
}

/// A site that has the environment and lends for an hour, so a job of 55 minutes just fits.
fn world_with_the_environment() -> World {
    let mut world = World::new(&[]);
    let for_an_hour = SitePolicy {
        lend_longest: Some(minutes(60)),
        ..priced("1")
    };
    world.add_site("lab", 1, ["owner"; 2], for_an_hour);
    world
        .broker
        .handle_environment(&name("lab"), environment(), world.now);
    world
}

fn assert_is_stranded(world: &World, job: JobId) {
    let job = &world.ended[&job];
    assert_eq!(job.final_state(), Some(JobState::Failed));
    assert!(
        job.progress
            .note
            .as_ref()
            .unwrap()
            .contains("has lost the job's environment")
    );
}

#[test]
fn job_fails_if_its_only_site_loses_the_environment_and_has_no_time_to_build_it() {
    let mut world = world_with_the_environment();
    let [_, long, short] =
        [30, 55, 40].map(|limit| world.submit(with_a_setup(limit), minutes(5)).unwrap());

    world
        .broker
        .handle_environments(&name("lab"), Vec::new(), world.now);
    world.pass(minutes(20));
    assert_is_stranded(&world, long);
    assert_eq!(world.ended[&short].final_state(), Some(JobState::Completed));
}

#[test]
fn job_fails_too_if_the_environment_goes_while_the_broker_is_down() {
    let mut world = world_with_the_environment();
    let [_, long] = [30, 55].map(|limit| world.submit(with_a_setup(limit), minutes(5)).unwrap());

    world.restart();
    world
        .broker
        .handle_environments(&name("lab"), Vec::new(), world.now);
    world.pass(minutes(20));
    assert_is_stranded(&world, long);
}

#[test]
fn job_that_is_put_off_fails_if_no_site_has_the_time_for_its_setup() {
    let mut world = world_with_the_environment();
    let job = world.submit(with_a_setup(55), minutes(5)).unwrap();
    world.end(job, Outcome::Deferred);
    world.pass(minutes(1));
    assert_is_stranded(&world, job);
}

/// A promised job that is booked behind another, at a site that then loses its environment.
fn booked_where_it_no_longer_fits() -> (World, JobId) {
    let mut world = world_with_the_environment();
    world.submit(request(1, 30), minutes(30)).unwrap();
    let job = world
        .submit(due(with_a_setup(55), 200), minutes(5))
        .unwrap();
    world
        .broker
        .handle_environments(&name("lab"), Vec::new(), world.now);
    (world, job)
}

#[test]
fn job_that_has_given_up_its_last_booking_fails_when_it_is_released() {
    let (mut world, job) = booked_where_it_no_longer_fits();
    world.broker.hold(job, world.now).unwrap();
    world.broker.release(job, world.now).unwrap();
    world.pass(minutes(1));
    assert_is_stranded(&world, job);
}

#[test]
fn shorter_limit_saves_a_job_that_no_longer_fits_its_site() {
    let (mut world, job) = booked_where_it_no_longer_fits();
    let shorter = Change {
        time: Some(minutes(30)),
        ..Change::default()
    };
    world.broker.update(job, &shorter, world.now).unwrap();
    world.pass(minutes(60));
    assert_eq!(world.ended[&job].final_state(), Some(JobState::Completed));
}

#[test]
fn waiting_job_gains_a_site_that_builds_its_environment() {
    let mut world = world_with_the_environment();
    world
        .broker
        .handle_environments(&name("lab"), Vec::new(), world.now);
    world.add_site("busy", 1, ["owner"; 2], priced("1"));
    world.submit(request(1, 600), minutes(600)).unwrap();
    let job = world.submit(with_a_setup(55), minutes(5)).unwrap();

    world
        .broker
        .handle_environment(&name("lab"), environment(), world.now);
    world.pass(minutes(10));
    assert_eq!(world.ended[&job].progress.site, Some(name("lab")));
}

#[test]
fn hold_of_a_tender_covers_the_setup() {
    let mut world = World::new(&[]);
    for (site, price) in [("low", "2"), ("high", "6")] {
        world.add_user(site, "0");
        world.add_site(site, 1, [site; 2], priced(price));
    }
    world.broker.rules.market = Market::Tender;

    world.submit(with_a_setup(20), minutes(5)).unwrap();
    assert_eq!(world.available("user"), name("997"));
}

#[test]
fn bid_in_an_auction_leaves_room_for_the_setup() {
    let mut world = World::new(&[("lab", 1, "2")]);
    world.broker.rules.market = Market::Auction;
    let bidding = Request {
        budget: Some(name("3")),
        ..with_a_setup(20)
    };

    let job = world.submit(bidding, minutes(5)).unwrap();
    assert_eq!(world.job(job).contract.max_rate, name("6"));
}
