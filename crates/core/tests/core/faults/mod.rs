//! A seeded simulation of a grid under faults: the real broker and the real agent's state machine,
//! with all around them made up.
//!
//! `FEIRA_SEEDS=A..B` runs other seeds. A range of one seed prints all that happens in it.

mod agent;
mod auditor;
mod books;
mod effects;
mod engine;
mod flows;
mod grid;
mod hub;
mod leg;
mod network;
mod runner;
mod scene;
mod store;
mod trust;
mod users;

use std::collections::BTreeMap;
use std::ops::Range;

use auditor::Check;
use scene::Plant;

const SEEDS: Range<u64> = 0..400;
/// The seeds among which something rare is sought. The search ends when it is found.
const SEARCHED: Range<u64> = 0..5000;

#[test]
fn nothing_is_lost_or_done_twice_under_faults() {
    let seeds = std::env::var("FEIRA_SEEDS").map_or(SEEDS, |text| {
        let range = text
            .split_once("..")
            .and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
        range
            .filter(|range: &Range<u64>| !range.is_empty())
            .expect("FEIRA_SEEDS is a range such as 0..1000")
    });
    let (mut tally, mut failed) = (BTreeMap::<_, u64>::new(), 0);
    for seed in seeds.clone() {
        let auditor = grid::run(seed, None, seeds.end - seeds.start == 1);
        if let Some((check, words)) = auditor.findings.first() {
            println!("seed {seed}: {check:?}: {words}");
            failed += 1;
        }
        auditor
            .tally
            .into_iter()
            .for_each(|(what, count)| *tally.entry(what).or_default() += count);
    }
    println!("seeds {seeds:?}: {tally:#?}");
    assert_eq!(failed, 0, "so many seeds failed");
}

#[test]
fn rare_meetings_of_faults_do_no_harm() {
    for (seed, meeting) in [
        (4709, "consent is withdrawn while a site owes its word"),
        (
            5911,
            "a booking stands in the way of the sweep that it awaits",
        ),
        (6226, "a booking is cancelled after a restore"),
        (19680, "a leg starts late at a site that has been silent"),
        (26126, "a booking that has run since the backup is held"),
        (31871, "a backup that has no heartbeat is restored"),
        (50430, "a booking that runs since the backup is held"),
        (61650, "an array's leg starts late at a silent site"),
        (72622, "a job is given back too late for its new promise"),
        (99912, "a job is changed after an engine has refused it"),
        (121731, "a cancellation is lost in a restore"),
        (336228, "a step ends in time while its agent is away"),
        (366744, "one part of a step is late, at its second site"),
        (569455, "a chain of bookings stands in the way of a sweep"),
        (598230, "a leg has had a successor since the backup"),
    ] {
        assert_eq!(grid::run(seed, None, false).findings, [], "{meeting}");
    }
}

#[test]
fn the_seeds_reach_every_fault_and_every_fate() {
    let mut missing = vec![
        "broker crashes before a commit",
        "broker crashes before an answer",
        "broker restarts through JSON",
        "agent crashes between two steps",
        "messages lost",
        "messages repeated",
        "messages late",
        "partitions",
        "clock steps",
        "engine outages",
        "broker pauses",
        "restores",
        "consents changed",
        "forged reports",
        "own agents stopped",
        "tasks of forgotten attempts run again",
        "misses laid on a site",
        "misses laid on the broker",
        "misses laid on their user",
        "misses laid on a predecessor",
        "unknown submissions",
        "transfers put off",
        "runners killed",
        "claims lost by a runner",
        "claims lost by an agent",
        "attempts moved",
        "attempts written off",
        "tasks run again",
        "tasks skipped",
        "jobs held",
        "jobs changed",
        "tasks that failed and then completed",
        "tasks checked for their files",
        "promises kept",
        "promises missed",
        "sweeps completed",
        "flows completed",
        "flows not completed",
        "flows' promises missed",
        "steps fed",
        "steps refused their inputs",
        "legs saved at their end",
        "legs saved for a drain",
        "legs saved unasked",
        "legs run again from the last state",
        "jobs cancelled",
        "jobs failed",
    ];
    let reached = SEARCHED.into_iter().any(|seed| {
        let tally = grid::run(seed, None, false).tally;
        missing.retain(|what| !tally.contains_key(what));
        missing.is_empty()
    });
    assert!(reached, "never reached: {missing:?}");
}

#[test]
fn a_seed_repeats_its_run() {
    for seed in 0..5 {
        assert_eq!(
            grid::run(seed, None, false).tally,
            grid::run(seed, None, false).tally
        );
    }
}

#[test]
fn the_auditor_catches_each_planted_fault() {
    let plants = [
        (Plant::StoreSkipsEarnings, Check::CreditsConserved),
        (Plant::StoreKeepsClosedHolds, Check::HoldsClosedOnce),
        (Plant::StoreRepeatsReleases, Check::HoldsClosedOnce),
        (Plant::AgentOverstatesCpus, Check::NotOverbooked),
        (Plant::AnswerBeforeCommit, Check::NoJobLost),
        (Plant::RunnerIgnoresClaim, Check::NotRunTwice),
        (Plant::AgentForgetsOrders, Check::NotRunTwice),
        (Plant::StoreForgetsCoverage, Check::CountedOnce),
        (Plant::AgentRepeatsResults, Check::CountedOnce),
        (Plant::AgentKeepsFiles, Check::FilesOfTheCountedRun),
        (Plant::StoreKeepsFirstFiles, Check::FilesOfTheCountedRun),
        (Plant::AgentIgnoresListings, Check::AllEnds),
        (Plant::AgentDeniesItsPast, Check::NotRunTwice),
        (Plant::BrokerVouchesForAllSites, Check::Consent),
        (Plant::StoreForgetsConsent, Check::Consent),
        (Plant::RestoreGoesUnnoticed, Check::OwnResults),
        (Plant::BrokerTakesAnySitesWord, Check::OwnResults),
        (Plant::StoreForgetsAwaitedInputs, Check::InputsWhole),
        (Plant::StoreForgetsLegs, Check::StateKept),
        (Plant::RunnerIgnoresClaim, Check::OneLegAtATime),
        (Plant::BrokerMissesItsPauses, Check::MissLaidOnItsCause),
    ];
    for (plant, check) in plants {
        let is_caught = |seed: &u64| {
            grid::run(*seed, Some(plant), false)
                .findings
                .iter()
                .any(|(found, _)| *found == check)
        };
        let seed = SEARCHED.into_iter().find(is_caught);
        println!("{plant:?} breaks {check:?} at seed {seed:?}");
        assert!(seed.is_some(), "{plant:?} never broke {check:?}");
    }
}
