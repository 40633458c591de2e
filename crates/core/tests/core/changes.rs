//! Changing, holding and requeueing open jobs.

use feira_core::model::amendments::{Action, Interruption};
use feira_core::model::change::Change;
use feira_core::model::order::Outcome;
use feira_core::model::request::Request;
use feira_core::quoting::rejection::Rejection;
use feira_core::work::contract::Blame;
use feira_core::work::job::JobState;
use feira_core::work::notice::Event;
use feira_core::{JobId, Span};

use crate::world::{World, array, at, due, minutes, name, request};

fn limit(count: u32) -> Change {
    Change {
        time: Some(minutes(count)),
        ..Change::default()
    }
}

fn deadline(minute: u32) -> Change {
    Change {
        deadline: Some(at(minute)),
        ..Change::default()
    }
}

fn update(world: &mut World, job: JobId, change: Change) -> Result<(), Rejection> {
    world.broker.update(job, &change, world.now)
}

/// Asserts that a change is refused, and leaves the job and the books as they were.
fn refuse(world: &mut World, job: JobId, change: Change) -> Rejection {
    let before = (world.broker.job(job).cloned(), world.available("user"));
    let rejection = update(world, job, change).unwrap_err();
    assert_eq!(
        (world.broker.job(job).cloned(), world.available("user")),
        before
    );
    rejection
}

#[test]
fn waiting_job_gets_a_longer_limit_and_holds_its_price() {
    let mut world = World::new(&[("lab", 2, "6")]);
    world.submit(request(2, 30), minutes(30)).unwrap();
    let job = world.submit(request(2, 10), minutes(15)).unwrap();
    update(&mut world, job, limit(20)).unwrap();
    assert_eq!(world.broker.job(job).unwrap().contract.hold, name("4"));

    world.pass(Span::HOUR);
    assert_eq!(world.ended[&job].final_state(), Some(JobState::Completed));
    assert_eq!(world.cost(job), "3");
}

#[test]
fn shorter_limit_gives_a_part_of_the_hold_back() {
    let mut world = World::new(&[("lab", 2, "6")]);
    world.submit(request(2, 30), minutes(30)).unwrap();
    let job = world.submit(request(2, 60), minutes(5)).unwrap();
    let before = world.available("user");
    update(&mut world, job, limit(10)).unwrap();
    assert_eq!(world.available("user"), before + name("10"));
}

#[test]
fn refused_change_leaves_the_promise_and_its_slot() {
    let mut world = World::new(&[("lab", 2, "1")]);
    world.submit(request(2, 30), minutes(30)).unwrap();
    let job = world.submit(due(request(2, 10), 45), minutes(10)).unwrap();
    world.submit(due(request(2, 10), 50), minutes(10)).unwrap();
    let budget = Change {
        budget: Some(name("0.01")),
        ..Change::default()
    };
    for change in [limit(11), deadline(39), budget] {
        assert!(matches!(
            refuse(&mut world, job, change),
            Rejection::NoOffer(_)
        ));
    }

    world.pass(Span::HOUR);
    assert_eq!(world.started(job), at(30));
    assert_eq!(world.ended[&job].promise().unwrap().kept, Some(true));
}

#[test]
fn job_may_use_its_own_slot_for_its_new_terms() {
    let mut world = World::new(&[("lab", 2, "1")]);
    world.submit(request(2, 30), minutes(30)).unwrap();
    let job = world.submit(due(request(2, 10), 45), minutes(14)).unwrap();
    update(&mut world, job, limit(15)).unwrap();
    world.pass(Span::HOUR);
    assert_eq!(world.ended[&job].final_state(), Some(JobState::Completed));
    assert_eq!(world.ended[&job].promise().unwrap().kept, Some(true));
}

#[test]
fn waiting_job_can_be_given_a_promise() {
    let mut world = World::new(&[("lab", 2, "1")]);
    world.submit(request(2, 30), minutes(30)).unwrap();
    let job = world.submit(request(2, 10), minutes(10)).unwrap();
    update(&mut world, job, deadline(40)).unwrap();
    world.pass(Span::HOUR);
    assert_eq!(world.ended[&job].promise().unwrap().kept, Some(true));
}

#[test]
fn running_job_is_lengthened_unless_that_breaks_a_promise() {
    let mut world = World::new(&[("lab", 2, "6")]);
    let job = world.submit(request(2, 10), minutes(15)).unwrap();
    world.pass(minutes(5));
    update(&mut world, job, limit(20)).unwrap();
    let next = world.submit(due(request(2, 10), 30), minutes(10)).unwrap();
    refuse(&mut world, job, limit(21));
    refuse(&mut world, job, limit(4));

    world.pass(Span::HOUR);
    assert_eq!(world.ended[&job].final_state(), Some(JobState::Completed));
    assert_eq!(world.cost(job), "3");
    assert_eq!(world.ended[&next].promise().unwrap().kept, Some(true));
}

#[test]
fn running_job_gets_no_limit_that_ends_after_its_deadline() {
    let mut world = World::new(&[("lab", 2, "1")]);
    let job = world.submit(due(request(2, 10), 15), minutes(18)).unwrap();
    refuse(&mut world, job, limit(20));
    update(
        &mut world,
        job,
        Change {
            deadline: Some(at(20)),
            ..limit(20)
        },
    )
    .unwrap();
    world.pass(Span::HOUR);
    assert_eq!(world.ended[&job].promise().unwrap().kept, Some(true));
}

#[test]
fn held_job_frees_its_slot_and_starts_only_when_it_is_released() {
    let mut world = World::new(&[("lab", 2, "1")]);
    let first = world.submit(request(2, 10), minutes(10)).unwrap();
    let held = world.submit(due(request(2, 10), 100), minutes(10)).unwrap();
    world.broker.hold(held, world.now).unwrap();
    assert!(world.broker.hold(first, world.now).is_err());
    let other = world.submit(due(request(2, 10), 20), minutes(10)).unwrap();

    world.pass(Span::HOUR);
    world.broker.release(held, world.now).unwrap();
    world.pass(Span::HOUR);
    assert_eq!(world.started(other), at(10));
    assert!((at(60)..at(61)).contains(&world.started(held)));
    assert_eq!(world.ended[&held].promise().unwrap().kept, Some(true));
}

#[test]
fn promise_that_is_missed_through_a_hold_is_its_users_doing_and_is_paid_for() {
    let mut world = World::new(&[("lab", 2, "3")]);
    world.submit(request(2, 10), minutes(10)).unwrap();
    let job = world.submit(due(request(2, 10), 30), minutes(10)).unwrap();
    world.broker.hold(job, world.now).unwrap();
    world.pass(Span::HOUR);
    world.broker.release(job, world.now).unwrap();
    world.pass(Span::HOUR);
    assert_eq!(
        world.ended[&job].promise().unwrap().blame,
        Some(Blame::User)
    );
    assert_ne!(world.cost(job), "0");
}

#[test]
fn requeued_job_runs_again_and_a_site_cannot_make_a_requeue_up() {
    let mut world = World::new(&[("lab", 2, "6")]);
    let job = world.submit(request(2, 10), minutes(10)).unwrap();
    world.end(job, Outcome::Requeued);
    assert_eq!(world.broker.job(job).unwrap().restarts_of(0), 0);

    let requeue = Interruption {
        position: None,
        action: Action::Requeue,
    };
    world.broker.interrupt(job, requeue).unwrap();
    world.end(job, Outcome::Requeued);
    assert_eq!(world.broker.job(job).unwrap().restarts_of(0), 1);
    world.pass(Span::HOUR);
    assert_eq!(world.ended[&job].final_state(), Some(JobState::Completed));
}

#[test]
fn end_is_told_only_of_a_job_that_asks_for_it() {
    let mut world = World::new(&[("lab", 2, "0")]);
    world.submit(request(1, 10), minutes(1)).unwrap();
    let job = world
        .submit(
            Request {
                notify: true,
                ..request(1, 10)
            },
            minutes(11),
        )
        .unwrap();
    world.pass(Span::HOUR);
    let [notice] = &world.notices[..] else {
        panic!("{:?}", world.notices)
    };
    assert_eq!(notice.job, job);
    assert!(matches!(
        notice.event,
        Event::Ended {
            state: JobState::TimedOut,
            ..
        }
    ));
}

#[test]
fn consumption_has_the_time_of_free_jobs_and_the_cost_of_promised_ones() {
    let mut world = World::new(&[("free", 2, "0"), ("dear", 4, "3")]);
    let free = world
        .submit(
            Request {
                site: Some(name("free")),
                ..request(2, 60)
            },
            minutes(30),
        )
        .unwrap();
    let promised = world.submit(due(request(4, 60), 60), minutes(10)).unwrap();
    world.pass(Span::HOUR);
    let sum = |job| {
        let own = world.consumption.iter().filter(|it| it.job == job);
        own.fold(
            (0.0, name("0")),
            |(cpu, credits): (f64, feira_core::Credits), it| {
                (cpu + it.cpu_seconds, credits + it.credits)
            },
        )
    };
    assert_eq!(
        [sum(free), sum(promised)],
        [(3600.0, name("0")), (2400.0, name("2.4"))]
    );
}

/// A job that a free site has refused, and that waits for a busy one.
fn refused_job() -> (World, JobId) {
    let mut world = World::new(&[("busy", 1, "1"), ("free", 1, "1")]);
    let other = Request {
        site: Some(name("busy")),
        ..request(1, 30)
    };
    world.submit(other, minutes(30)).unwrap();
    let job = world.submit(request(1, 10), minutes(5)).unwrap();
    world.end(job, Outcome::Refused);
    (world, job)
}

#[test]
fn job_is_not_promised_at_a_site_that_has_refused_it() {
    let (mut world, job) = refused_job();
    refuse(&mut world, job, deadline(20));
    update(&mut world, job, deadline(60)).unwrap();

    world.pass(Span::HOUR);
    assert_eq!(world.ended[&job].progress.site, Some(name("busy")));
    assert_eq!(world.ended[&job].promise().unwrap().kept, Some(true));
}

#[test]
fn job_with_a_new_limit_is_offered_again_to_a_site_that_has_refused_it() {
    let (mut world, job) = refused_job();
    update(&mut world, job, limit(8)).unwrap();

    world.pass(minutes(10));
    assert_eq!(world.ended[&job].progress.site, Some(name("free")));
}

#[test]
fn user_answers_for_a_miss_that_follows_from_holding_an_earlier_job() {
    let mut world = World::new(&[("lab", 1, "1")]);
    world.submit(request(1, 5), minutes(5)).unwrap();
    let first = world.submit(due(request(1, 10), 20), minutes(10)).unwrap();
    let after_it = Request {
        after: vec![first],
        ..due(request(1, 10), 40)
    };
    let next = world.submit(after_it, minutes(10)).unwrap();

    world.broker.hold(first, world.now).unwrap();
    world.pass(Span::HOUR);
    world.broker.release(first, world.now).unwrap();
    world.pass(Span::HOUR);
    assert_eq!(
        world.ended[&next].promise().unwrap().blame,
        Some(Blame::User)
    );
}

fn book_a_batch_of_three(world: &mut World) -> JobId {
    world.submit(request(1, 5), minutes(5)).unwrap();
    let three = Request {
        array: array(3),
        ..due(request(1, 1), 60)
    };
    let job = world.submit(three, Span::SECOND).unwrap();
    assert_eq!(world.job(job).progress.attempts.len(), 1);
    job
}

#[test]
fn task_that_was_cancelled_in_its_batch_stays_so_through_a_change() {
    let mut world = World::new(&[("lab", 1, "1")]);
    let job = book_a_batch_of_three(&mut world);
    world.broker.cancel_task(job, 1, world.now);

    refuse(&mut world, job, limit(2));
    update(&mut world, job, deadline(90)).unwrap();
}

#[test]
fn job_ends_when_all_tasks_of_its_booked_batch_are_cancelled() {
    let mut world = World::new(&[("lab", 1, "1")]);
    let job = book_a_batch_of_three(&mut world);
    for position in [2, 0, 1] {
        world.broker.cancel_task(job, position, world.now);
    }

    world.pass(Span::SECOND);
    assert_eq!(world.ended[&job].progress.counts.cancelled, 3);
}
