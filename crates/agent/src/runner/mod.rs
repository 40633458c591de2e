//! The runner: the process that an engine starts. It claims an attempt, runs its tasks one after the
//! other and records their results. It needs neither the agent nor the network.

mod away;
mod chirp;
mod command;
mod guise;
mod meter;
mod minder;
mod output;
mod priority;
#[cfg(target_os = "linux")]
mod sandbox;
mod supervisor;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use feira_api::clock;
use feira_core::Span;
use feira_core::follow::Trace;
use feira_core::order::{Ending, Outcome, TaskResult};
use feira_core::sweep::Lease;

pub use away::run as run_away;
pub(crate) use command::PLAIN_PATH;
pub use sandbox::check as check_sandbox;

use crate::Engine;
use crate::disk::with_room;
#[cfg(not(target_os = "linux"))]
use crate::kernel as sandbox;
use crate::spool::{Brief, Claim, Spool, result_line};
use command::Recipe;
use minder::{Minder, Verdict};
use output::Output;
use supervisor::{Exit, Supervisor};

const NOBODY: u32 = 65534;

/// Runs the attempt in `dir`, unless it has been claimed or has expired. Returns the status to exit with:
/// under an engine the highest of its tasks', so that the engine's accounting and mail tell the truth.
pub fn run(dir: &Path) -> anyhow::Result<u8> {
    let spool = Spool { dir: dir.to_owned() };
    let brief = spool.brief()?.with_context(|| format!("no open attempt in {}", dir.display()))?;
    if brief.engine == Engine::Local {
        rustix::process::setsid().ok();
    }
    if brief.engine == Engine::GridEngine {
        // It stops a job with SIGKILL to the batch script's group, which the tasks are not in.
        rustix::process::setpgid(None, None).ok();
        crate::kernel::end_with_parent()?;
    }
    claim_and_run(&spool, &brief, |claim| spool.take_claim(claim))
}

fn claim_and_run(
    spool: &Spool,
    brief: &Brief,
    take_claim: impl FnOnce(&Claim) -> anyhow::Result<bool>,
) -> anyhow::Result<u8> {
    let engine_id = crate::drivers::own_job_id(brief.engine);
    let mut supervisor = Supervisor::new()?;
    let started_at = clock::now();
    let claim = Claim { trace: Trace::Running { started_at }, engine_id };
    if started_at > brief.order.expires_at || !take_claim(&claim)? {
        return Ok(0);
    }
    let mut highest = 0;
    let ran = Minder::new(spool, brief).context("cannot lower the job's priority").and_then(|mut minder| {
        let end = run_tasks(spool, brief, &mut supervisor, &mut minder, &mut highest);
        minder.finish();
        end
    });
    let end = ran.unwrap_or_else(|error| {
        let outcome = if error.is::<Broken>() { Outcome::Lost } else { Outcome::Refused };
        Trace::Ended(Ending::at(clock::now(), outcome, Some(format!("{error:#}"))))
    });
    with_room(|| spool.write_end(&end))?;
    Ok(if brief.engine == Engine::Local { 0 } else { highest })
}

/// Becomes one task of a stranger's job. The job's variables are set only now, past the confinement,
/// since one such as `LD_PRELOAD` would act on this program too.
pub fn confine(dir: &Path, place: u32) -> anyhow::Result<u8> {
    let spool = Spool { dir: dir.to_owned() };
    let brief = spool.brief()?.context("the attempt is over")?;
    let recipe = Recipe::new(&spool, &brief)?;
    let mut command = recipe.command(place);
    command.envs(recipe.task_env(place));
    if let Some(id) = account_of(&brief) {
        command.uid(id).gid(id);
    }
    if let Some((stranger, room)) = brief.stranger.as_ref().filter(|it| it.sandbox).zip(brief.room.as_ref()) {
        sandbox::enter(stranger, room)?;
    }
    let (exit_code, words) = recipe.failure(&command.exec());
    eprint!("{words}");
    Ok(exit_code)
}

/// The user and group id that the job takes, if not the agent's.
pub(crate) fn account_of(brief: &Brief) -> Option<u32> {
    (brief.stranger.is_some() && rustix::process::geteuid().is_root()).then_some(NOBODY)
}

/// A fault after a task has started, so that the job cannot be called untried.
#[derive(Debug, thiserror::Error)]
#[error("the runner cannot go on")]
struct Broken;

fn run_tasks(
    spool: &Spool,
    brief: &Brief,
    supervisor: &mut Supervisor,
    minder: &mut Minder<'_>,
    highest: &mut u8,
) -> anyhow::Result<Trace> {
    let order = &brief.order;
    let recipe = Recipe::new(spool, brief)?;
    std::env::set_current_dir(&recipe.dir).with_context(|| {
        format!("cannot enter {} on {}", recipe.dir.display(), feira_api::host::host_name())
    })?;
    recipe.write_files()?;
    if brief.stranger.as_ref().is_some_and(|stranger| stranger.sandbox) {
        sandbox::check()?;
    }
    let mut output = Output::new(spool, brief)?;
    let results = File::create(spool.results_path())?;
    let mut command = recipe.command(order.tasks.first);
    output.connect(&mut command)?;

    let (mut end, mut pieces) = (None, Vec::new());
    for place in (order.tasks.first..).take(order.tasks.count as usize) {
        let (goes_on, limit) = match order.lease {
            Some(_) => (Lease::goes_on(&pieces, order.limit), order.limit - minder.ran()),
            None => (minder.ran() + order.task_limit <= order.limit, order.task_limit),
        };
        // With the owner back between two tasks, the rest are better off elsewhere.
        if place > order.tasks.first && (minder.is_paused() || !goes_on) {
            break;
        }
        output.open_copies(recipe.log_files(place))?;
        if brief.stranger.is_some() {
            command = Command::new("/proc/self/exe");
            command.arg("runner").arg(&spool.dir).arg(format!("--confine={place}"));
            output.connect(&mut command)?;
        } else {
            if !pieces.is_empty() {
                command = recipe.command(place);
                output.connect(&mut command)?;
            }
            command.envs(recipe.task_env(place));
        }
        let result = match supervisor.run(command.stdin(Stdio::null()), limit, &mut output, minder) {
            Ok(Exit::Ended(result)) => result,
            Ok(Exit::NotStarted(error)) => {
                let (exit_code, words) = recipe.failure(&error);
                output.remark(&words);
                TaskResult { exit_code, timed_out: false, used: Span::ZERO }
            }
            Ok(Exit::Stopped { cut_short }) => {
                end = Some(Trace::Stopped { at: clock::now(), cut_short });
                break;
            }
            Ok(Exit::Dismissed { verdict: Verdict { outcome, words }, cut_short }) => {
                end = Some(Trace::Ended(Ending {
                    cut_short,
                    ..Ending::at(clock::now(), outcome, Some(words))
                }));
                break;
            }
            Err(error) => return Err(error).context(Broken),
        };
        if order.lease.is_some() {
            output.end_line();
            pieces.push(result);
        }
        *highest = result.exit_code.max(*highest);
        let line = result_line(result);
        let offset = u64::from(place - order.tasks.first) * line.len() as u64;
        with_room(|| Ok(results.write_all_at(line.as_bytes(), offset)?)).context(Broken)?;
    }
    let at = clock::now();
    results.sync_all().context(Broken)?;
    let trouble = output.finish();
    // A lease's output is its result, so without all of it the lease must not count.
    let outcome = if trouble.is_some() && order.lease.is_some() { Outcome::Lost } else { Outcome::Finished };
    Ok(end.unwrap_or(Trace::Ended(Ending::at(at, outcome, trouble))))
}
