//! Carrying out an agent's effects on a simulated site.

use feira_core::AttemptId;
use feira_core::agent::effect::{Claim, Effect, Event, Outputs, Progress, Return, Sighting};
use feira_core::agent::follow::Trace;
use feira_core::model::order::Ending;
use feira_core::model::skew::Skew;

use super::engine::Engine;
use super::network::{Ask, Caller};
use super::scene::{Plant, Scene};

/// What came of an effect.
pub enum Done {
    Now(Event),
    /// The answer to the call with this serial tells. With files, it means this if it is no error.
    Later(u64, Option<Event>),
    /// The agent's process has died, just after the effect.
    Crashed,
}

/// `skew` is that from the agent's steady clock to the broker's.
pub fn carry_out(
    effect: Effect,
    id: AttemptId,
    skew: Skew,
    engine: &mut Engine,
    scene: &mut Scene,
) -> Done {
    let leaves_a_mark = matches!(
        effect,
        Effect::Submit | Effect::Seal(_) | Effect::Stop | Effect::WindUp(_)
    );
    let event = match effect {
        Effect::ReadTrace { .. } => Event::Traced(sighting(id, engine, scene)),
        Effect::StageIn if scene.strikes(30, "transfers put off") => Event::Postponed,
        Effect::StageIn => Event::Staged { has_inputs: false },
        Effect::Submit => {
            let order = engine.spools[&id].order.clone().unwrap();
            Event::Submitted(engine.submit(&order, scene))
        }
        Effect::Seal(ending) => {
            seal(id, ending, engine, scene);
            Event::Traced(sighting(id, engine, scene))
        }
        Effect::Stop if engine.cancel(id, scene) => Event::Stopped,
        Effect::Stop => Event::Failed {
            is_broker_away: false,
        },
        Effect::AskForListing => Event::ListingAsked,
        Effect::WindUp(steps) => {
            if steps.cancels {
                engine.cancel(id, scene);
            }
            Event::WoundUp { runner_words: None }
        }
        Effect::ReturnFiles(_) if scene.strikes(30, "transfers put off") => Event::Postponed,
        Effect::ReturnFiles(wanted) => return return_files(wanted, id, engine, scene),
        Effect::ReadProgress(receipt) => {
            let spool = &engine.spools[&id];
            let repeats = scene.has(Plant::AgentRepeatsResults) && spool.end.is_some();
            let known = if repeats { 0 } else { receipt.results as usize };
            let results = spool.results.iter().skip(known).cloned().collect();
            Event::Progressed(Progress {
                results,
                ..Progress::default()
            })
        }
        Effect::Report(mut report) => {
            report.shift(skew);
            let name = engine.spools[&id]
                .order
                .as_ref()
                .map(|order| order.name.clone());
            return Done::Later(
                scene.call(Caller::Agent(engine.place), Ask::Report(report, name)),
                None,
            );
        }
        Effect::Clear => {
            engine.spools.get_mut(&id).unwrap().order = None;
            Event::Cleared
        }
    };

    if leaves_a_mark && scene.strikes(150, "agent crashes between two steps") {
        return Done::Crashed;
    }
    Done::Now(event)
}

/// Sends the files of some of the tasks, or of all. A task has files once it has started.
fn return_files(wanted: Return, id: AttemptId, engine: &Engine, scene: &mut Scene) -> Done {
    let spool = &engine.spools[&id];
    let order = spool.order.as_ref().unwrap();
    let count = if scene.one_in(4) {
        1
    } else {
        wanted.tasks.count
    };
    let numbers = wanted.tasks.positions().take(count as usize);
    let positions = Vec::from_iter(numbers.map(|number| order.tasks.first + number));

    let program = scene.programs[&order.name];
    let is_too_large = |position: &u32| program.too_large == Some(u64::from(*position));
    let outputs = positions.iter().map(|position| Outputs {
        fault: is_too_large(position).then(|| "not returned".into()),
        remark: None,
    });
    let returned = Event::FilesReturned(outputs.collect());
    if scene.has(Plant::AgentKeepsFiles) && scene.one_in(5) {
        return Done::Now(returned);
    }

    let has_files = |position: &u32| spool.started.contains(position) && !is_too_large(position);
    let files = Ask::Files(id, positions.into_iter().filter(has_files).collect());
    Done::Later(
        scene.call(Caller::Agent(engine.place), files),
        Some(returned),
    )
}

fn sighting(id: AttemptId, engine: &Engine, scene: &Scene) -> Sighting {
    let spool = &engine.spools[&id];
    let end = spool
        .end
        .as_ref()
        .filter(|(_, shows_at)| *shows_at <= scene.now);
    Sighting {
        claim: spool.claim.clone().map(Claim::of),
        end: end.map(|(end, _)| end.clone()),
        owner_is_there: false,
    }
}

/// A runner may start between the agent's look at the claim and its taking it.
fn seal(id: AttemptId, ending: Ending, engine: &mut Engine, scene: &mut Scene) {
    if scene.one_in(2) {
        engine.pass(scene);
    }
    match &mut engine.spools.get_mut(&id).unwrap().claim {
        Some(_) => scene.auditor.count("claims lost by an agent"),
        free => *free = Some(Trace::Sealed(ending)),
    }
}
