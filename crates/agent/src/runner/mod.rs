//! The runner: the process that an engine starts. It claims an attempt, runs its tasks one after the
//! other and records their results. It needs neither the agent nor the network.

mod away;
mod chirp;
mod command;
mod engine_environment;
mod environment;
mod meter;
mod output;
mod priority;
#[cfg_attr(not(target_os = "linux"), path = "no_sandbox.rs")]
mod sandbox;
mod supervisor;
mod usage_monitor;
mod witness;

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::Context;
use feira_api::clock;
use feira_core::Span;
use feira_core::agent::follow::Trace;
use feira_core::model::lease::Lease;
use feira_core::model::order::{Ending, Order, Outcome, TaskResult};
use feira_formats::slurm::{self, sbatch};
use rustix::process::{Resource, Rlimit};
use signal_hook::low_level::{emulate_default_handler, signal_name};

pub use away::run as run_away;
pub(crate) use command::job_dir;
pub use sandbox::check as check_sandbox;
pub use witness::watch as watch_signals;

use crate::Engine;
use crate::files::disk::with_room;
use crate::files::spool::{Claim, RunSpec, Spool, result_line};
use crate::inheritance::{SoftLimits, take_umask};
use command::Recipe;
use output::Output;
use supervisor::{Exit, Supervisor};
use usage_monitor::{UsageMonitor, Verdict};

/// Runs the attempt in `dir`, unless it has been claimed or has expired. Returns the status to exit with:
/// under an engine the highest of its tasks', so that the engine's accounting and mail tell the truth.
pub fn run(dir: &Path) -> anyhow::Result<u8> {
    let spool = Spool {
        dir: dir.to_owned(),
    };
    let spec = spool
        .spec()?
        .with_context(|| format!("no open attempt in {}", dir.display()))?;
    if spec.engine == Engine::Local {
        rustix::process::setsid().ok();
    }
    if spec.engine == Engine::GridEngine {
        // It stops a job with SIGKILL to the batch script's group, which the tasks are not in.
        rustix::process::setpgid(None, None).ok();
        crate::kernel::end_with_parent()?;
    }
    let tally = claim_and_run(&spool, &spec, |claim| spool.take_claim(claim))?;
    // Slurm's accounting then names the signal, as it does for a script of its own.
    if let Some((_, signal)) = tally
        .killed
        .filter(|_| is_the_batch_script(&spec) && spec.order.is_one_task())
    {
        rustix::process::setrlimit(
            Resource::Core,
            Rlimit {
                current: Some(0),
                maximum: Some(0),
            },
        )?;
        emulate_default_handler(signal).ok();
    }
    Ok(if spec.engine == Engine::Local {
        0
    } else {
        tally.highest
    })
}

/// What an attempt's tasks have come to so far.
#[derive(Default)]
struct Tally {
    /// For how long the job ran before its engine requeued it.
    earlier: Span,
    highest: u8,
    /// The place of the first task that a signal killed, and that signal.
    killed: Option<(u32, i32)>,
}

/// Whether Slurm itself has started this runner, and not a pilot.
fn is_the_batch_script(spec: &RunSpec) -> bool {
    spec.engine == Engine::Slurm && std::env::var_os(crate::pilots::MARK).is_none()
}

fn claim_and_run(
    spool: &Spool,
    spec: &RunSpec,
    take_claim: impl FnOnce(&Claim) -> anyhow::Result<bool>,
) -> anyhow::Result<Tally> {
    let mut supervisor = Supervisor::new(spec.kill_wait)?;
    let claim = own_claim(spec);
    let mut tally = Tally::default();
    match restart_of(spool, &claim)? {
        Some(run) => {
            // The last end goes first, so that it is never taken for this runner's.
            tally.earlier = spool.forget_end()?;
            if !spool.take_restart(run, &claim)? {
                return Ok(tally);
            }
        }
        None if clock::now() > spec.order.expires_at || !take_claim(&claim)? => return Ok(tally),
        None => {}
    }

    let origin = spec.payload.origin.as_ref();
    origin.inspect(|origin| take_umask(origin));
    // Slurm has handed on those of the submitter's limits that the centre lets through.
    let limits = origin
        .filter(|_| !is_the_batch_script(spec))
        .map(SoftLimits::of)
        .unwrap_or_default();
    let ran = UsageMonitor::new(spool, spec, limits)
        .context("cannot lower the job's priority")
        .and_then(|mut usage_monitor| {
            let end = run_tasks(spool, spec, &mut supervisor, &mut usage_monitor, &mut tally);
            usage_monitor.finish();
            end
        });
    let end = ran.unwrap_or_else(|error| {
        let outcome = if error.is::<Broken>() {
            Outcome::Lost
        } else {
            Outcome::Refused
        };
        Trace::Ended(Ending::at(
            clock::now(),
            outcome,
            Some(format!("{error:#}")),
        ))
    });
    with_room(|| spool.write_end(&end))?;
    Ok(tally)
}

fn own_claim(spec: &RunSpec) -> Claim {
    let variable = |name: &str| std::env::var(name).ok();
    let restarts = || {
        variable("SLURM_RESTART_COUNT")
            .and_then(|count| count.parse().ok())
            .unwrap_or(0)
    };
    Claim {
        trace: Trace::Running {
            started_at: clock::now(),
        },
        engine_id: crate::drivers::own_job_id(spec.engine),
        run: (is_the_batch_script(spec) && spec.order.is_one_task()).then(restarts),
        given: is_the_batch_script(spec).then(|| slurm::allocation(variable)),
    }
}

/// Which restart this is, if the attempt is claimed by the same job of the engine's and no runner has had this restart.
fn restart_of(spool: &Spool, claim: &Claim) -> anyhow::Result<Option<u32>> {
    let Some(run @ 1..) = claim.run else {
        return Ok(None);
    };
    let is_its_own = spool
        .claim()?
        .is_some_and(|first| first.engine_id == claim.engine_id && first.run < claim.run);
    Ok((is_its_own && spool.restart(run)?.is_none()).then_some(run))
}

/// Becomes one task of a stranger's job. The job's variables are set only now, past the confinement,
/// since one such as `LD_PRELOAD` would act on this program too.
pub fn confine(dir: &Path, place: u32) -> anyhow::Result<u8> {
    let spool = Spool {
        dir: dir.to_owned(),
    };
    let spec = spool.spec()?.context("the attempt is over")?;
    let recipe = Recipe::new(&spool, &spec)?;
    let mut command = recipe.command(place);
    command.envs(recipe.task_env(place));
    if let Some(id) = spec.account() {
        command.uid(id).gid(id);
    }
    if let Some((stranger, room)) = spec
        .stranger
        .as_ref()
        .filter(|it| it.sandbox)
        .zip(spec.room.as_ref())
    {
        sandbox::enter(stranger, room)?;
    }
    let (exit_code, words) = recipe.failure(&command.exec());
    eprint!("{words}");
    Ok(exit_code)
}

/// A fault after a task has started, so that the job cannot be called untried.
#[derive(Debug, thiserror::Error)]
#[error("the runner cannot go on")]
struct Broken;

fn run_tasks(
    spool: &Spool,
    spec: &RunSpec,
    supervisor: &mut Supervisor,
    usage_monitor: &mut UsageMonitor<'_>,
    tally: &mut Tally,
) -> anyhow::Result<Trace> {
    let order = &spec.order;
    let recipe = Recipe::new(spool, spec)?;
    std::env::set_current_dir(&recipe.dir).with_context(|| {
        format!(
            "cannot enter {} on {}",
            recipe.dir.display(),
            feira_api::host::host_name()
        )
    })?;
    recipe.write_files()?;
    if spec
        .stranger
        .as_ref()
        .is_some_and(|stranger| stranger.sandbox)
    {
        sandbox::check()?;
    }
    let mut output = Output::new(spool, spec)?;
    let results = File::create(spool.results_path())?;
    let mut command = recipe.command(order.tasks.first);
    output.connect(&mut command)?;

    let is_slurms = is_the_batch_script(spec) && order.is_one_task();
    if is_slurms {
        supervisor.stand_in_for_the_script()?;
    }
    let has_input = is_slurms
        && order
            .slurm_options
            .iter()
            .any(|option| option.starts_with("--input="));

    let (mut end, mut pieces) = (None, Vec::new());
    for place in (order.tasks.first..).take(order.tasks.count as usize) {
        let (goes_on, limit) = match order.lease {
            Some(_) => (
                Lease::goes_on(&pieces, order.limit),
                order.limit - usage_monitor.ran(),
            ),
            None => (
                usage_monitor.ran() + order.task_limit <= order.limit,
                order.task_limit,
            ),
        };
        // With the owner back between two tasks, the rest are better off elsewhere.
        if place > order.tasks.first && (usage_monitor.is_paused() || !goes_on) {
            break;
        }
        output.open_copies(recipe.log_files(place))?;
        if spec.stranger.is_some() {
            command = Command::new("/proc/self/exe");
            command
                .arg("runner")
                .arg(&spool.dir)
                .arg(format!("--confine={place}"));
            output.connect(&mut command)?;
        } else {
            if !pieces.is_empty() {
                command = recipe.command(place);
                output.connect(&mut command)?;
            }
            command.envs(recipe.task_env(place));
        }
        command.stdin(if has_input {
            Stdio::inherit()
        } else {
            Stdio::null()
        });
        let limit = Some(limit).filter(|_| !(is_slurms && sbatch::enforces_limit(order)));
        let result = match supervisor.run(&mut command, limit, &mut output, usage_monitor) {
            Ok(Exit::Ended { result, signal }) => {
                tally.killed = tally.killed.or(signal.map(|signal| (place, signal)));
                TaskResult {
                    used: tally.earlier + result.used,
                    ..result
                }
            }
            Ok(Exit::NotStarted(error)) => {
                let (exit_code, words) = recipe.failure(&error);
                output.remark(&words);
                TaskResult {
                    exit_code,
                    timed_out: false,
                    used: Span::ZERO,
                }
            }
            Ok(Exit::Stopped { cut_short }) => {
                end = Some(Trace::Stopped {
                    at: clock::now(),
                    cut_short: tally.earlier + cut_short,
                });
                break;
            }
            Ok(Exit::Dismissed {
                verdict: Verdict { outcome, words },
                cut_short,
            }) => {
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
        tally.highest = tally.highest.max(result.exit_code);
        let line = result_line(result);
        let offset = u64::from(place - order.tasks.first) * line.len() as u64;
        with_room(|| Ok(results.write_all_at(line.as_bytes(), offset)?)).context(Broken)?;
    }
    let at = clock::now();
    results.sync_all().context(Broken)?;
    let trouble = output.finish();
    // A lease's output is its result, so without all of it the lease must not count.
    let outcome = if trouble.is_some() && order.lease.is_some() {
        Outcome::Lost
    } else {
        Outcome::Finished
    };
    let killed = tally
        .killed
        .filter(|_| order.lease.is_none())
        .map(|(place, signal)| death(order, place, signal));
    let note = [killed, trouble]
        .into_iter()
        .flatten()
        .reduce(|first, second| format!("{first}; {second}"));
    Ok(end.unwrap_or(Trace::Ended(Ending::at(at, outcome, note))))
}

/// An exit code of 139 may be a program's own, so the signal is named.
fn death(order: &Order, place: u32, signal: i32) -> String {
    let index = order.array.as_ref().and_then(|array| array.index(place));
    let who = index.map_or_else(|| "it".into(), |index| format!("task {index}"));
    let name = signal_name(signal)
        .map(|name| format!(" ({name})"))
        .unwrap_or_default();
    format!("{who} was killed by signal {signal}{name}")
}
