//! What the drivers of Grid Engine and PBS share: calling their programs, and handing a script to
//! `qsub`.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, bail};
use feira_core::model::engine::Submitted;
use feira_core::model::order::Order;
use feira_core::model::schedule::Inventory;
use feira_core::model::trial::{TrialAnswer, TrialVerdict};
use feira_formats::qsub;

use super::command::{call, is_on_the_path, read};
use super::{Driver, Launch, user_name};
use crate::Options;

pub struct Client {
    env: BTreeMap<String, String>,
    pub user: &'static str,
    /// The only ones to submit to, if any are named.
    pub queues: BTreeSet<String>,
    engine_args: Vec<String>,
    inventory: Mutex<Option<Arc<Inventory>>>,
}

/// How one engine's `qsub` is called for an attempt.
pub struct Submission {
    /// What the site's and the user's arguments may overrule.
    pub request: Vec<String>,
    /// What they may not.
    pub fixed: &'static [&'static str],
    /// The end of the script, given the runner's command line.
    pub last_lines: fn(&str) -> String,
    pub outcome: fn(bool, &str, &str) -> Submitted,
}

impl Client {
    /// Checks that the engine's programs are there, and calls none of them.
    pub fn new(options: &Options, programs: &[&str]) -> anyhow::Result<Self> {
        if let Some(missing) = programs.iter().find(|program| !is_on_the_path(program)) {
            bail!(
                "`{missing}` is not on the PATH; the {} driver needs the engine's client programs, as on a login node",
                options.driver.as_str()
            );
        }
        Ok(Self {
            env: super::environment(),
            user: user_name()
                .context("this account has no name, and the engine knows its users by name")?,
            queues: options
                .partition
                .iter()
                .flat_map(|list| list.split(','))
                .map(str::to_owned)
                .collect(),
            engine_args: options.engine_args.clone(),
            inventory: Mutex::default(),
        })
    }

    pub fn program(&self, name: &str) -> Command {
        let mut command = Command::new(name);
        command
            .env_clear()
            .envs(&self.env)
            .envs([("LC_ALL", "C"), ("TZ", "UTC")]);
        command
    }

    pub fn read(&self, name: &str, arguments: &[&str]) -> anyhow::Result<String> {
        read(self.program(name).args(arguments))
    }

    /// Runs a program that fails when there is nothing to list or to do. A failure that holds one
    /// of `harmless` is taken for that.
    pub fn read_any(
        &self,
        name: &str,
        arguments: &[&str],
        harmless: &[&str],
    ) -> anyhow::Result<String> {
        let answer = call(self.program(name).args(arguments), "")
            .with_context(|| format!("cannot run `{name}`"))?;
        let said = if answer.stderr.is_empty() {
            answer.stdout.trim()
        } else {
            &answer.stderr
        };
        if !answer.success && !harmless.iter().any(|words| said.contains(words)) {
            bail!("`{name}` failed: {said}");
        }
        Ok(answer.stdout)
    }

    pub fn remember(&self, inventory: &Inventory) {
        *self
            .inventory
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = Some(Arc::new(inventory.clone()));
    }

    /// The inventory of the last poll, or of a poll now if there has been none.
    pub fn inventory(&self, driver: &dyn Driver) -> anyhow::Result<Arc<Inventory>> {
        let known = self
            .inventory
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        known.map_or_else(
            || {
                Ok(Arc::new(
                    driver.survey(&BTreeMap::new())?.schedule.inventory,
                ))
            },
            Ok,
        )
    }

    /// What `qsub` would be given, less what names the attempt.
    pub fn preview(&self, order: &Order, request: anyhow::Result<Vec<String>>) -> TrialAnswer {
        let sent = request.map(|request| {
            let arguments = request
                .iter()
                .map(String::as_str)
                .chain(qsub::engine_arguments(&self.engine_args, order));
            super::typed(std::iter::once("qsub").chain(arguments))
        });
        TrialAnswer {
            sent: sent.unwrap_or_default(),
            verdict: TrialVerdict::NotAsked,
        }
    }

    /// There is no `-V`, since both engines show a job's variables to others. The runner has the
    /// site's in its spec.
    pub fn submit(&self, launch: &Launch<'_>, submission: Submission) -> Submitted {
        let quoted = |word: &OsStr| Some(shlex::try_quote(word.to_str()?).ok()?.into_owned());
        let runner: Option<Vec<_>> = launch.runner.iter().map(|word| quoted(word)).collect();
        let Some((dir, runner)) = quoted(launch.dir.as_os_str()).zip(runner) else {
            return Submitted::Refused {
                words: "the path of its agent's program or state is not UTF-8".into(),
            };
        };
        let last_lines = (submission.last_lines)(&runner.join(" "));
        let script = format!("#!/bin/sh\ncd {dir} || exit 1\nexec >>runner.log 2>&1\n{last_lines}");
        let mut command = Command::new("qsub");
        command.env_clear().envs(&self.env).current_dir(launch.dir);
        command
            .args(submission.request)
            .args(qsub::engine_arguments(&self.engine_args, launch.order));
        command
            .args(["-N", launch.label, "-r", "n", "-S", "/bin/sh"])
            .args(submission.fixed);
        match call(&mut command, &script) {
            Ok(answer) => (submission.outcome)(answer.success, &answer.stdout, &answer.stderr),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => Submitted::Unknown {
                words: format!("`qsub` gave {error}"),
            },
            Err(error) => Submitted::NotNow {
                words: format!("its agent cannot run `qsub`: {error}"),
            },
        }
    }
}
