//! The one suite that every driver passes. An engine's file describes it, and calls
//! [`suite::check`].

mod differential;
mod gridengine;
mod htcondor;
mod local;
mod pbs;
mod short_work;
mod slurm;
mod suite;
mod together;

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use crate::grid::{Grid, Running, Said};

/// All that the suite must know of an engine.
#[derive(Default)]
pub struct Engine {
    /// The site's name too.
    pub driver: &'static str,
    /// The agent's, beside `--driver` and `--poll`.
    pub options: &'static str,
    /// For the agent and the engine's programs.
    pub env: Vec<(&'static str, PathBuf)>,
    /// Where those programs are, if not on the PATH.
    pub bin: Option<PathBuf>,
    /// The user and group id of the agent, for an engine that refuses root.
    pub account: Option<u32>,
    /// The programs that list, whose calls are counted, and the most calls that one poll may make.
    pub listers: &'static [&'static str],
    pub calls_per_poll: usize,
    /// The programs that submit and cancel. In an outage they fail, as the listers do.
    pub changers: &'static [&'static str],
    /// The options of a job that leaves no room for another.
    pub filling: &'static str,
    /// A line of shell that prints a line for each job that waits or runs. None if the broker keeps
    /// the queue.
    pub queue: Option<&'static str>,
}

/// An engine as a site of a grid. Its agent reaches it through wrappers that count calls and can
/// fail.
pub struct Site<'a> {
    pub grid: &'a Grid,
    pub engine: &'a Engine,
    /// Holds the agent's home, and its copy of the program if it has an account of its own.
    pub dir: PathBuf,
}

/// The directory that holds the testbeds.
pub fn testbed() -> PathBuf {
    std::env::var_os("FEIRA_TESTBED")
        .expect("FEIRA_TESTBED names the testbed's directory")
        .into()
}

impl Engine {
    /// Runs a line of shell with the engine's programs.
    #[track_caller]
    pub fn shell(&self, line: &str) -> String {
        let mut command = Command::new("sh");
        command
            .args(["-ec", line])
            .envs(self.env.iter().cloned())
            .env("PATH", self.search_path());
        Said::of(command.current_dir("/")).ok()
    }

    /// How many jobs wait or run in it.
    pub fn jobs(&self) -> Option<usize> {
        self.queue.map(|line| self.shell(line).lines().count())
    }

    fn search_path(&self) -> String {
        let own = self.bin.iter().map(|bin| format!("{}:", bin.display()));
        own.chain([std::env::var("PATH").unwrap()]).collect()
    }
}

impl<'a> Site<'a> {
    pub fn new(grid: &'a Grid, engine: &'a Engine) -> Self {
        Self::within(grid, engine, grid.path(engine.driver))
    }

    pub fn within(grid: &'a Grid, engine: &'a Engine, dir: PathBuf) -> Self {
        fs::create_dir_all(dir.join("bin")).unwrap();
        fs::write(dir.join("calls"), "").unwrap();
        let place = shlex::try_quote(dir.to_str().unwrap()).unwrap();
        for name in engine.listers.iter().chain(engine.changers) {
            let real = engine.shell(&format!("command -v {name}"));
            let wrapper = format!(
                "#!/bin/sh\necho {name} >> {place}/calls\n\
                 if [ -e {place}/outage ]; then echo 'connection refused' >&2; exit 1; fi\nexec {real} \"$@\"\n"
            );
            fs::write(dir.join("bin").join(name), wrapper).unwrap();
            fs::set_permissions(dir.join("bin").join(name), PermissionsExt::from_mode(0o755))
                .unwrap();
        }
        if engine.account.is_some() {
            // By another process, since a file that a forked child holds open for writing cannot be
            // run.
            Said::of(
                Command::new("cp")
                    .arg(env!("CARGO_BIN_EXE_feira"))
                    .arg(&dir),
            )
            .ok();
            for path in [dir.clone(), dir.join("calls"), grid.path("cwd")] {
                chown(path, engine.account, engine.account).unwrap();
            }
        }
        Self { grid, engine, dir }
    }

    /// Adds the site to the grid, and starts its agent.
    pub fn join(&self, more_options: &str) -> Running {
        let Engine {
            driver, options, ..
        } = self.engine;
        let token = self.grid.ok(&format!("site add {driver}"));
        self.start(&format!(
            "--join {token} --driver {driver} --poll 1s {options} {more_options}"
        ))
    }

    /// With no options, the agent has those of its last start.
    pub fn start(&self, options: &str) -> Running {
        let line = format!("agent {options}");
        let mut command = self.grid.command(&line);
        if let Some(id) = self.engine.account {
            command = self.grid.command_of(&self.dir.join("feira"), &line);
            command.uid(id).gid(id);
        }
        command
            .env("FEIRA_HOME", self.dir.join("home"))
            .envs(self.engine.env.iter().cloned());
        command.env(
            "PATH",
            format!("{}/bin:{}", self.dir.display(), self.engine.search_path()),
        );
        self.grid.start_agent(self.engine.driver, &mut command)
    }

    fn listings(&self) -> usize {
        let calls = fs::read_to_string(self.dir.join("calls")).unwrap();
        calls
            .lines()
            .filter(|name| self.engine.listers.contains(name))
            .count()
    }
}
