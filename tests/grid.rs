//! A broker with its agents and users in a temporary directory, which ends with the test.

use std::fs;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

pub struct Grid {
    dir: TempDir,
    /// Set for every command.
    pub env: Vec<(String, String)>,
    /// The user and group id that every command runs as, if not the test's.
    account: Option<u32>,
}

/// What a command did.
#[derive(Debug)]
pub struct Said {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// A process that is killed when it goes out of scope.
pub struct Running(pub Child);

impl Grid {
    /// With nothing running.
    pub fn bare() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        fs::create_dir(dir.path().join("cwd")).unwrap();
        Self {
            dir,
            env: Vec::new(),
            account: None,
        }
    }

    /// With nothing running, for another account, which gets a copy of the program that it can
    /// reach.
    pub fn of_account(id: u32) -> Self {
        let mut grid = Self::bare();
        // By another process, since a file that this one holds open for writing could not be run.
        Said::of(
            Command::new("cp")
                .arg(env!("CARGO_BIN_EXE_feira"))
                .arg(grid.path("program")),
        )
        .ok();
        fs::create_dir(grid.path("home")).unwrap();
        ["", "cwd", "home"]
            .iter()
            .for_each(|name| chown(grid.path(name), Some(id), Some(id)).unwrap());
        grid.account = Some(id);
        grid
    }

    pub fn up(options: &str) -> Self {
        let grid = Self::bare();
        grid.ok(&format!("up --listen 127.0.0.1:0 --driver local {options}"));
        grid
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().canonicalize().unwrap().join(name)
    }

    /// Of the directory in which commands run.
    pub fn write(&self, name: &str, text: &str) {
        let path = self.path("cwd").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path("cwd").join(name)).unwrap_or_default()
    }

    /// `line` is split as a shell would.
    pub fn command(&self, line: &str) -> Command {
        self.command_of(&self.program(), line)
    }

    pub fn program(&self) -> PathBuf {
        self.account
            .map_or(env!("CARGO_BIN_EXE_feira").into(), |_| self.path("program"))
    }

    /// Runs a line of bash as the grid's user, with the program in `$feira`.
    pub fn bash(&self, line: &str) -> Said {
        Said::of(
            self.command_of(Path::new("/bin/bash"), "-c")
                .arg(line)
                .env("feira", self.program()),
        )
    }

    /// For a copy of the program.
    pub fn command_of(&self, program: &Path, line: &str) -> Command {
        let mut command = Command::new(program);
        command
            .args(shlex::split(line).unwrap())
            .current_dir(self.path("cwd"))
            .stdin(Stdio::null());
        command
            .env_clear()
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("TZ", "UTC");
        command
            .env("HOME", self.path("home"))
            .env("FEIRA_HOME", self.path("feira"))
            .envs(self.env.clone());
        self.account.inspect(|id| _ = command.uid(*id).gid(*id));
        command
    }

    pub fn feira(&self, line: &str) -> Said {
        Said::of(&mut self.command(line))
    }

    pub fn as_user(&self, token: &str, line: &str) -> Said {
        Said::of(self.command(line).env("FEIRA_TOKEN", token))
    }

    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.feira(line).ok()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(&format!("--json {line}"))).unwrap()
    }

    /// The administrator's `url` or `token`.
    pub fn login(&self, field: &str) -> String {
        let login: Value =
            serde_json::from_slice(&fs::read(self.path("feira/login.json")).unwrap()).unwrap();
        login[field].as_str().unwrap().to_owned()
    }

    /// The broker's host and port.
    pub fn address(&self) -> String {
        self.login("url").split_once("://").unwrap().1.to_owned()
    }

    pub fn client(&self) -> feira_api::Client {
        feira_api::Client::new(&self.login("url"), &self.login("token")).unwrap()
    }

    pub fn api(&self, path: &str) -> Value {
        self.client().get(path).unwrap()
    }

    #[track_caller]
    pub fn job(&self, id: &str) -> Value {
        self.json(&format!("job {id}"))
    }

    #[track_caller]
    pub fn await_state(&self, id: &str, state: &str) {
        until(&format!("job {id} is {state}"), || {
            self.job(id)["state"] == state
        });
    }

    /// Starts the agent of a site, with a home of its own, and waits for its schedule.
    pub fn agent(&self, site: &str, options: &str, env: &[(&str, PathBuf)]) -> Running {
        let mut command = self.command(&format!("agent {options}"));
        self.start_agent(
            site,
            command
                .env("FEIRA_HOME", self.path(site))
                .envs(env.iter().cloned()),
        )
    }

    pub fn start_agent(&self, site: &str, command: &mut Command) -> Running {
        let reported = || {
            let sites = self.json("sites");
            let found = sites
                .as_array()
                .unwrap()
                .iter()
                .find(|found| found["name"] == site)
                .unwrap();
            (found["online"] == true).then(|| found["reported_at"].clone())
        };
        let before = reported();
        command.stdout(Stdio::null());
        let log = fs::File::options()
            .append(true)
            .create(true)
            .open(self.path(&format!("{site}.log")))
            .unwrap();
        let mut agent = Running(command.stderr(log).spawn().unwrap());
        until(&format!("{site} is online"), || {
            let said = || fs::read_to_string(self.path(&format!("{site}.log"))).unwrap();
            assert!(agent.0.try_wait().unwrap().is_none(), "{}", said());
            reported().is_some_and(|at| Some(at) != before)
        });
        agent
    }

    pub fn broker_pid(&self) -> i64 {
        self.json("status")["pid"].as_i64().unwrap()
    }

    pub fn kill_broker(&self) {
        signal(self.broker_pid(), Signal::KILL);
        until("the broker is gone", || self.feira("status").code == 1);
    }
}

impl Drop for Grid {
    fn drop(&mut self) {
        let open =
            serde_json::from_str::<Vec<Value>>(&self.feira("jobs --json").out).unwrap_or_default();
        if !open.is_empty() {
            self.feira(&format!(
                "cancel {}",
                open.iter()
                    .map(|job| format!("{} ", job["id"]))
                    .collect::<String>()
            ));
        }
        self.feira("down");
    }
}

impl Said {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap_or(-1),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{self:?}");
        self.out.trim_end().to_owned()
    }

    #[track_caller]
    pub fn fails(self, code: i32, words: &str) -> Self {
        assert!(
            self.code == code && self.err.contains(words),
            "expected {code} and `{words}`: {self:?}"
        );
        self
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

pub fn signal(pid: i64, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

/// Whether a process exists and is no zombie.
pub fn lives(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}

/// A command that prints `started`, and ends once the file `go` is there.
pub const GATED: &str =
    "sh -c 'echo started; echo run >> runs; until [ -e go ]; do sleep 0.05; done; echo ended'";

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(
            began.elapsed() < Duration::from_secs(150),
            "gave up waiting until {what}"
        );
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn seconds(time: &Value) -> f64 {
    time.as_str()
        .unwrap()
        .parse::<jiff::Timestamp>()
        .unwrap()
        .as_millisecond() as f64
        / 1000.0
}

pub fn now() -> f64 {
    jiff::Timestamp::now().as_millisecond() as f64 / 1000.0
}
