//! The agent's state machine, with each effect answered by hand.

use feira_core::agent::Agent;
use feira_core::agent::attempt::Attempt;
use feira_core::agent::effect::{
    Claim, Effect, Event, NewLog, Next, Outputs, Progress, Receipt, Sighting,
};
use feira_core::agent::follow::{Patience, Trace};
use feira_core::model::engine::Submitted;
use feira_core::model::order::{Ending, Outcome, Report, TaskResult};
use feira_core::model::schedule::AgentPolicy;
use feira_core::{AttemptId, Instant};

use crate::follow::order;
use crate::world::{at, name};

const ID: AttemptId = AttemptId(1);

fn agent_that_trusts(user: &str) -> Agent {
    let policy = AgentPolicy {
        trusted: vec![name(user)],
        ..AgentPolicy::default()
    };
    let mut agent = Agent::new(policy, Patience::LOCAL);
    agent.accept(&order(), at(0));
    agent
}

fn unclaimed() -> Event {
    Event::Traced(Sighting::default())
}

fn finished() -> Event {
    Event::Traced(Sighting {
        claim: Some(Claim::of(Trace::Running { started_at: at(0) })),
        end: Some(Trace::Ended(Ending::at(at(1), Outcome::Finished, None))),
        owner_is_there: false,
    })
}

fn log_read(log: NewLog) -> Event {
    Event::Progressed(Progress {
        log,
        ..Progress::default()
    })
}

/// What follows the last of some events.
fn after<const N: usize>(attempt: &mut Attempt, events: [Event; N]) -> Next {
    let steps = events.map(|event| attempt.handle(event, at(1)));
    steps.into_iter().next_back().unwrap()
}

fn report_in(next: Next) -> Report {
    match next {
        Next::Do(Effect::Report(report)) => *report,
        other => panic!("{other:?} is no report"),
    }
}

/// An attempt that has been submitted, and whose runner has finished.
fn finished_attempt(agent: &mut Agent) -> Box<Attempt> {
    let mut attempt = agent.take(ID).unwrap();
    let accepted = Event::Submitted(Submitted::Accepted { id: "7".into() });
    let staged = Event::Staged { has_inputs: true };
    after(
        &mut attempt,
        [Event::Due, unclaimed(), staged, unclaimed(), accepted],
    );

    let next = after(&mut attempt, [Event::Due, finished()]);
    assert!(matches!(next, Next::Do(Effect::WindUp(_))));
    attempt
}

fn wound_up() -> Event {
    Event::WoundUp { runner_words: None }
}

/// The files of one task have been returned.
fn returned() -> Event {
    Event::FilesReturned(vec![Outputs::default()])
}

#[test]
fn inputs_are_in_place_before_the_engine_hears_of_the_job() {
    let mut attempt = agent_that_trusts("user").take_due(at(0)).unwrap();
    let staged = Event::Staged { has_inputs: true };

    assert_eq!(
        after(&mut attempt, [Event::Due, unclaimed()]),
        Next::Do(Effect::StageIn)
    );
    assert_eq!(
        after(&mut attempt, [staged, unclaimed()]),
        Next::Do(Effect::Submit)
    );
}

#[test]
fn order_that_the_policy_forbids_is_sealed_as_refused_and_never_staged() {
    let mut attempt = agent_that_trusts("somebody").take_due(at(0)).unwrap();
    assert_eq!(after(&mut attempt, [Event::Due, unclaimed()]), Next::Rest);

    let next = after(&mut attempt, [Event::Due, unclaimed()]);
    assert!(matches!(next, Next::Do(Effect::Seal(ending)) if ending.outcome == Outcome::Refused));
}

#[test]
fn ending_is_held_back_until_the_outputs_and_all_of_the_log_are_with_the_broker() {
    let mut attempt = finished_attempt(&mut agent_that_trusts("user"));
    let received = || Event::Received(Receipt::NOTHING);

    let postponed = after(
        &mut attempt,
        [wound_up(), log_read(NewLog::All), Event::Postponed],
    );
    assert_eq!(report_in(postponed).ending, None);
    let events = [received(), Event::Due, log_read(NewLog::Part), returned()];
    assert_eq!(report_in(after(&mut attempt, events)).ending, None);

    let last = after(
        &mut attempt,
        [received(), Event::Due, log_read(NewLog::All)],
    );
    assert_eq!(report_in(last).ending.unwrap().outcome, Outcome::Finished);
}

#[test]
fn result_goes_only_behind_its_files_and_fails_if_some_stay_at_the_site() {
    let mut attempt = finished_attempt(&mut agent_that_trusts("user"));
    let one_success = || {
        Event::Progressed(Progress {
            results: vec![TaskResult::default()],
            ..Progress::default()
        })
    };

    let postponed = after(&mut attempt, [wound_up(), one_success(), Event::Postponed]);
    assert_eq!(report_in(postponed).results, []);

    let left = Outputs {
        fault: Some("too large".into()),
        remark: None,
    };
    let events = [
        Event::Received(Receipt::NOTHING),
        Event::Due,
        one_success(),
        Event::FilesReturned(vec![left]),
    ];
    let report = report_in(after(&mut attempt, events));
    assert_eq!(report.results[0].fault.as_deref(), Some("too large"));
    assert!(!report.results[0].is_success());
}

#[test]
fn attempt_leaves_the_hand_only_once_the_broker_has_closed_it() {
    let mut agent = agent_that_trusts("user");
    let mut attempt = finished_attempt(&mut agent);
    let lost = Event::Failed {
        is_broker_away: true,
    };
    after(
        &mut attempt,
        [wound_up(), log_read(NewLog::None), returned(), lost],
    );
    agent.put_back(attempt);
    assert!(agent.holds(ID));

    let mut attempt = agent.take_due(at(2)).unwrap();
    let closed = Event::Received(Receipt {
        is_closed: true,
        ..Receipt::NOTHING
    });
    let next = after(&mut attempt, [Event::Due, log_read(NewLog::None), closed]);
    assert_eq!(next, Next::Do(Effect::Clear));
    after(&mut attempt, [Event::Cleared]);
    agent.put_back(attempt);
    assert!(!agent.holds(ID));
    assert_eq!(agent.wake_at(), Instant::NEVER);
}

#[test]
fn cancellation_that_arrives_during_a_look_makes_the_attempt_due_at_once() {
    let mut agent = agent_that_trusts("user");
    let mut attempt = agent.take_due(at(0)).unwrap();
    agent.call_off(&[ID], &[]);
    assert!(agent.take_due(at(0)).is_none());
    after(
        &mut attempt,
        [
            Event::Due,
            Event::Failed {
                is_broker_away: false,
            },
        ],
    );
    agent.put_back(attempt);
    assert_eq!(agent.check_invariants(), Ok(()));

    let mut attempt = agent.take_due(at(1)).unwrap();
    let next = after(&mut attempt, [Event::Due, unclaimed()]);
    assert!(matches!(next, Next::Do(Effect::Seal(ending)) if ending.outcome == Outcome::Cancelled));
}
