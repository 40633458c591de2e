//! A site's options, which `feira agent`, `feira up` and `feira site add --ssh` share.

use std::path::PathBuf;

use anyhow::{Context, bail};
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use feira_agent::drivers::{Found, find_engine};
use feira_agent::{Engine, IdleOnly, Options};
use feira_core::agent::owner::IdlePolicy;
use feira_core::planning::pilots::Policy;
use feira_core::{Account, Span};
use feira_formats::duration;
use serde::{Deserialize, Serialize};

use crate::failure::usage;

#[derive(Args, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[command(next_help_heading = "Site (with none of these, those of the last start hold)")]
pub struct SiteOptions {
    /// What runs the jobs [default: that of the last start, or else the machine's engine if it has
    /// one]
    #[arg(long, value_parser = engine_parser())]
    pub driver: Option<Engine>,
    /// The CPUs to offer with the local driver; may exceed the hardware
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub cpus: Option<u32>,
    /// How often to list the engine's queue [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = poll_interval)]
    poll: Option<Span>,
    /// Run this user's jobs under your account, as your own
    #[arg(long, value_name = "USER", value_delimiter = ',')]
    trust: Vec<Account>,
    /// Run other users' portable jobs in a sandbox, for credits
    #[arg(long)]
    lend: bool,
    /// Lend with no sandbox: those jobs can then read and change your files
    #[arg(long, requires = "lend")]
    no_sandbox: bool,
    /// Let lent jobs use the network, which includes what this machine serves on its loopback
    #[arg(long, requires = "lend")]
    lend_network: bool,
    /// Let lent jobs read this directory too
    #[arg(long, value_name = "DIR", requires = "lend")]
    share: Vec<PathBuf>,
    /// Where portable jobs get their directories; on a cluster, one that the nodes share
    #[arg(long, value_name = "DIR")]
    work_dir: Option<PathBuf>,
    /// The most of jobs' inputs that is kept there for later jobs [default: 20G]
    #[arg(long, value_name = "SIZE", value_parser = feira_formats::size::bytes)]
    cache_size: Option<u64>,
    /// Jobs submitted from a filesystem of this name run in place [default: the host name]
    #[arg(long, value_name = "NAME")]
    filesystem: Option<String>,
    /// A tag that jobs can ask for with --needs
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    has: Vec<String>,
    /// A file that bash reads before each job, for `module load`
    #[arg(long, value_name = "FILE")]
    prelude: Vec<PathBuf>,
    /// Submit only to these partitions
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    partition: Vec<String>,
    /// An argument for each submission, as in --engine-arg=--account=physics
    #[arg(long, value_name = "ARG", allow_hyphen_values = true)]
    engine_arg: Vec<String>,
    /// The most of Feira's jobs that wait in the engine's queue [default: 100]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    max_queued: Option<u32>,
    /// Do not send the engine's job history, which goes under pseudonyms, to the broker
    #[arg(long)]
    no_history: bool,
    /// Have Slurm reserve nodes for each promise, which is then firm; it needs an operator's rights
    #[arg(long)]
    reserve: bool,
    /// Run short jobs inside up to this many allocations, which the agent holds while there is work
    #[arg(long, value_name = "N", num_args = 0..=1, default_missing_value = "4", value_parser = clap::value_parser!(u32).range(1..=1000))]
    pilots: Option<u32>,
    /// The longest limit of a pilot; jobs of up to half of it count as short [default: 4h]
    #[arg(long, value_name = "DURATION", value_parser = duration::limit, requires = "pilots")]
    pilot_time: Option<Span>,
    /// How long an idle pilot is kept [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "pilots")]
    pilot_idle: Option<Span>,
    /// Work only while the machine's owner is away, at the lowest priority
    #[arg(long)]
    idle_only: bool,
    /// How long the keyboard, the mouse and terminals must rest before the owner is away [default:
    /// 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "idle_only")]
    idle_after: Option<Span>,
    /// How many CPUs other programs must keep busy to count as the owner [default: 0.5]
    #[arg(long, value_name = "CORES", value_parser = cores, requires = "idle_only")]
    owner_cpu: Option<f64>,
    /// The owner is there while this file exists; for a screen locker or a script
    #[arg(long, value_name = "FILE", requires = "idle_only")]
    owner_file: Option<PathBuf>,
    /// How long a job stays paused for the owner before it leaves [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "idle_only")]
    move_after: Option<Span>,
    /// Measure the links to other agents that give this too, and answer their probes here; 0 picks
    /// a port
    #[arg(long, value_name = "PORT")]
    probe_port: Option<u16>,
}

/// What starts an agent, which tells how sure one can be that its machine is no login node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Starter {
    /// `feira up`, or a first job.
    Up,
    Agent,
    /// `feira site add --ssh`, which is meant for login nodes.
    Ssh,
}

impl SiteOptions {
    /// The options to start with. With none given, they are those of the `last` start. Otherwise
    /// these take their place, but the driver stays unless one is named.
    pub fn resolve(self, last: Option<Options>, starter: Starter) -> anyhow::Result<Options> {
        match last {
            Some(last) if self == Self::default() => Ok(last),
            Some(last) => {
                let driver = self.driver.unwrap_or(last.driver);
                let options = self.with_driver(driver)?;
                remark_on_dropped(&last, &options)?;
                Ok(options)
            }
            None => {
                let driver = self
                    .driver
                    .map_or_else(|| self.machines_driver(starter), Ok)?;
                self.with_driver(driver)
            }
        }
    }

    /// The local driver is taken unasked only where nothing speaks for a login node.
    fn machines_driver(&self, starter: Starter) -> anyhow::Result<Engine> {
        const OR_LOCAL: &str = "To run jobs on this machine itself, give `--driver local`";
        let is_meant_for_here = self.cpus.is_some() || self.idle_only;
        Ok(match find_engine() {
            Found::Engine(engine) if !(is_meant_for_here && starter == Starter::Agent) => engine,
            _ if is_meant_for_here => Engine::Local,
            Found::Unreachable(program) => bail!(
                "`{program}` is on the PATH, so this may be a login node, but no driver finds its batch system; set up \
                 its commands in this shell, or name a `--driver`. {OR_LOCAL}"
            ),
            _ if starter == Starter::Ssh => bail!(
                "a login shell finds no batch system here; have your profile there load it, as with `module load slurm`. {OR_LOCAL}"
            ),
            _ => Engine::Local,
        })
    }

    fn with_driver(self, driver: Engine) -> anyhow::Result<Options> {
        let existing = |paths: Vec<PathBuf>| -> anyhow::Result<Vec<PathBuf>> {
            let found = |path: &PathBuf| path.metadata().and_then(|_| std::path::absolute(path));
            paths
                .iter()
                .map(|path| {
                    found(path)
                        .map_err(|error| usage(format!("cannot use {}: {error}", path.display())))
                })
                .collect()
        };
        if driver == Engine::Local
            && !(self.partition.is_empty() && self.engine_arg.is_empty() && self.pilots.is_none())
        {
            return Err(usage(
                "`--partition`, `--engine-arg` and `--pilots` are for an engine; add `--driver slurm`",
            ));
        }
        if driver != Engine::Local && self.cpus.is_some() {
            crate::output::remark(format!(
                "`--cpus` is for `--driver local`; {} tells its own CPUs",
                driver.as_str()
            ));
        }
        if driver != Engine::Local && self.idle_only {
            return Err(usage(
                "`--idle-only` is for a workstation; add `--driver local`",
            ));
        }
        let usual = IdlePolicy::default();
        let idle_only = IdleOnly {
            idle_policy: IdlePolicy {
                idle_after: self.idle_after.unwrap_or(usual.idle_after),
                owner_cpus: self.owner_cpu.unwrap_or(usual.owner_cpus),
                move_after: self.move_after.unwrap_or(usual.move_after),
            },
            owner_file: self.owner_file.map(std::path::absolute).transpose()?,
        };
        Ok(Options {
            driver,
            cpus: self.cpus,
            poll: self.poll,
            trust: self.trust,
            lend: self.lend,
            no_sandbox: self.no_sandbox,
            lend_network: self.lend_network,
            share: existing(self.share)?,
            work_dir: self.work_dir.map(std::path::absolute).transpose()?,
            cache_bytes: self.cache_size,
            filesystem: self.filesystem,
            has: self.has,
            preludes: existing(self.prelude)?,
            partition: (!self.partition.is_empty()).then(|| self.partition.join(",")),
            engine_args: self.engine_arg,
            max_queued: self.max_queued,
            no_history: self.no_history,
            reserve: self.reserve,
            pilots: self.pilots.map(|most| Policy {
                most,
                time: self.pilot_time.unwrap_or(Span::HOUR * 4),
                idle: self.pilot_idle.unwrap_or(Span::MINUTE),
            }),
            idle_only: self.idle_only.then_some(idle_only),
            probe_port: self.probe_port,
        })
    }
}

/// Names the options that the last start had and this one has not.
fn remark_on_dropped(last: &Options, now: &Options) -> anyhow::Result<()> {
    let [last, now, unset] = [last, now, &Options::default()].map(serde_json::to_value);
    let (last, now, unset) = (last?, now?, unset?);
    let fields = last
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, _)| !["driver", "filesystem"].contains(&name.as_str()));
    let dropped = fields.filter(|(name, value)| **value != unset[name] && now[name] == unset[name]);
    let names = Vec::from_iter(dropped.map(|(name, _)| match name.as_str() {
        "preludes" => "--prelude".into(),
        "engine_args" => "--engine-arg".into(),
        name => format!("--{}", name.replace('_', "-")),
    }));
    if !names.is_empty() {
        crate::output::remark(format!(
            "this start goes without `{}`, which the last one had",
            names.join("`, `")
        ));
    }
    Ok(())
}

pub fn engine_parser() -> impl TypedValueParser<Value = Engine> {
    let by_name = |name: String| {
        Engine::ALL
            .into_iter()
            .find(|engine| engine.as_str() == name)
            .unwrap_or_default()
    };
    PossibleValuesParser::new(Engine::ALL.map(Engine::as_str)).map(by_name)
}

fn poll_interval(text: &str) -> anyhow::Result<Span> {
    Some(duration::parse(text)?)
        .filter(|poll| *poll >= Span::from_millis(100))
        .context("the shortest is 0.1s")
}

fn cores(text: &str) -> anyhow::Result<f64> {
    let count = text.trim().replace(',', ".").parse::<f64>().ok();
    count
        .filter(|count| count.is_finite() && *count > 0.0)
        .context("write a number above zero, such as 0.5")
}
