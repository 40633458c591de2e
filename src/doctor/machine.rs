//! The checks of this machine: its engine, its directories and its sandbox.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use feira_agent::drivers::{self, Found};
use feira_agent::runner::Confinement;
use feira_agent::{Engine, Options};
use feira_api::host::shared_filesystem;
use feira_core::SiteName;
use feira_formats::size::{counted, in_words};

use super::{Check, Finding};
use crate::home::Home;

const ENGINE: Check = Check("engine");
pub const FILESYSTEM: Check = Check("filesystem");
const SANDBOX: Check = Check("sandbox");
const LITTLE_SPACE: u64 = 100 << 20;

/// The sites that are served from this home.
type Served = [(SiteName, Options)];

pub fn engines(named: Option<Engine>, served: &Served) -> Vec<Finding> {
    let all = served.iter().map(|(_, options)| options);
    let found = Vec::from_iter(
        all.filter(|options| named.is_none_or(|it| it == options.driver))
            .map(engine),
    );
    match named.map_or_else(drivers::find_engine, Found::Engine) {
        _ if !found.is_empty() => found,
        Found::Nothing => vec![ENGINE.skipped("this machine has none, and serves no site")],
        Found::Unreachable(program) => vec![ENGINE.warning(
            format!("`{program}` is on the PATH, but no driver finds its batch system"),
            "set up its commands in this shell, as with `module load`, or name a `--driver`",
        )],
        Found::Engine(driver) => vec![engine(&Options {
            driver,
            ..Options::default()
        })],
    }
}

fn engine(options: &Options) -> Finding {
    let name = options.driver.as_str();
    let survey = match drivers::connect(options) {
        Ok(driver) => driver.survey(&BTreeMap::new()),
        Err(error) => {
            let mend = "set up the engine's commands in this shell, as with `module load`, or name another `--driver`";
            return ENGINE.failed(format!("{name}: {error:#}"), mend);
        }
    };
    match survey.map(|survey| survey.schedule.inventory.machines) {
        Ok(machines) if machines.iter().all(|machine| machine.down) => {
            ENGINE.failed(format!("{name} shows no machine that is up"), "ask the cluster's administrator")
        }
        Ok(machines) => {
            let cpus = counted(machines.iter().map(|machine| u64::from(machine.capacity.cpus)).sum(), "CPU");
            ENGINE.ok(format!("{name} shows {} with {cpus}", counted(machines.len() as u64, "machine")))
        }
        Err(error) => ENGINE.failed(
            format!("{name}: {error:#}"),
            "run that command yourself; if it fails too, the engine is down or refuses your account",
        ),
    }
}

pub fn filesystems(home: &Home, served: &Served) -> Vec<Finding> {
    let mut findings = vec![directory(&home.dir, "set FEIRA_HOME to")];
    let work_dirs = served
        .iter()
        .filter_map(|(_, options)| options.work_dir.as_ref());
    findings.extend(work_dirs.map(|dir| directory(dir, "give the agent as `--work-dir`")));
    if let Some(filesystem) = shared_filesystem(&home.broker_dir()) {
        let found = format!(
            "the broker's store in {} is on {filesystem}, where it can be damaged",
            home.dir.display()
        );
        findings.push(FILESYSTEM.warning(found, "run the broker with FEIRA_HOME on a local disk"));
    }
    findings
}

/// Checks a directory. One that is not there yet is judged by where it would be made.
fn directory(dir: &Path, choose: &str) -> Finding {
    let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir);
    let free_bytes = || {
        let mut file = tempfile::NamedTempFile::new_in(existing)?;
        file.write_all(b"feira doctor\n")?;
        file.as_file().sync_all()?;
        let disk = rustix::fs::statvfs(existing)?;
        std::io::Result::Ok(disk.f_bavail.saturating_mul(disk.f_frsize))
    };
    let dir = dir.display();
    match free_bytes() {
        Ok(free) if free < LITTLE_SPACE => FILESYSTEM.warning(
            format!("{dir} has only {} free", in_words(free)),
            format!("make room, or {choose} another directory"),
        ),
        Ok(free) => FILESYSTEM.ok(format!(
            "{dir} can be written, and has {} free",
            in_words(free)
        )),
        Err(error) => FILESYSTEM.failed(
            format!("cannot write in {dir}: {error}"),
            format!("check your quota, or {choose} a directory of your own"),
        ),
    }
}

/// A cluster's jobs are confined on its nodes, whose kernel may be another than this one.
pub fn sandbox(served: &Served) -> Finding {
    let lent = || served.iter().filter(|(_, options)| options.lend);
    let is_needed_here = lent().any(|(_, options)| !options.no_sandbox);
    let waived = lent().find(|(_, options)| options.no_sandbox);
    match (feira_agent::runner::check_sandbox(), waived) {
        (Err(error), _) if is_needed_here => SANDBOX.failed(
            format!("{error:#}"),
            "start the agent without `--lend`, or ask for unprivileged user namespaces",
        ),
        (_, Some((site, _))) => SANDBOX.warning(
            format!(
                "`{site}` lends with no sandbox, so strangers' jobs can read and change your files"
            ),
            "start its agent without `--no-sandbox`",
        ),
        (Err(_), None) => {
            SANDBOX.skipped("this machine has none; only one that runs lent jobs needs it")
        }
        (Ok(Confinement::Namespaces), None) => SANDBOX.ok("this machine can confine a stranger's job"),
        (Ok(Confinement::Landlock), None) => SANDBOX.ok(
            "this machine can confine a stranger's job, but has no namespaces for it, so the job can use neither `chmod` nor shared memory",
        ),
    }
}
