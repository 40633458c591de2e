//! A Slurm cluster as a site, through its command-line programs and with a plain user's rights.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, bail};
use feira_api::clock;
use feira_api::token::random_hex;
use feira_core::engine::{EngineJob, Submitted};
use feira_core::follow::Patience;
use feira_core::history::Record;
use feira_core::order::Reserve;
use feira_core::timeline::Period;
use feira_core::{AttemptId, Instant, Span};
use feira_formats::history;
use feira_formats::slurm::queue::{self, Row};
use feira_formats::slurm::{self, Config, Listings, Submitter, sbatch, states};

use super::command::{call, find, is_on_the_path, read};
use super::{Driver, Launch, Survey, user_name};

const PROGRAMS: [&str; 4] = ["sbatch", "squeue", "scontrol", "scancel"];
/// Where packages put the configuration, and where `sackd` and `slurmd` put a fetched one.
const CONFIG_PATHS: [&str; 5] = [
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/usr/local/etc/slurm.conf",
    "/opt/slurm/etc/slurm.conf",
    "/run/slurm/conf/slurm.conf",
];
/// How long the cluster's settings are taken to hold.
const SETTINGS_HOLD: Span = Span::from_secs(600);

pub struct Slurm {
    env: BTreeMap<String, String>,
    uid: u32,
    /// The only ones to submit to, if any are named.
    partitions: BTreeSet<String>,
    engine_args: Vec<String>,
    settings: Mutex<Option<Arc<Settings>>>,
}

/// What seldom changes.
struct Settings {
    read_at: Instant,
    config: Config,
    submitter: Submitter,
}

impl Slurm {
    /// Checks that the programs and a configuration are there, and calls none of them.
    pub fn connect(partitions: Option<&str>, engine_args: &[String]) -> anyhow::Result<Self> {
        if let Some(missing) = PROGRAMS.iter().find(|program| !is_on_the_path(program)) {
            bail!(
                "`{missing}` is not on the PATH; the slurm driver needs Slurm's client programs, as on a login node"
            );
        }
        let mut env = super::environment();
        if !is_chosen() {
            // With no configuration, Slurm's programs would search DNS for a controller.
            let Some(path) = config_path() else {
                bail!(
                    "Slurm has no configuration on this machine; set SLURM_CONF to the cluster's slurm.conf"
                );
            };
            env.insert("SLURM_CONF".into(), path.into());
        }
        let named = partitions
            .map(str::to_owned)
            .or_else(|| sbatch::value_of(engine_args, "--partition", Some("-p")));
        Ok(Self {
            env,
            uid: rustix::process::geteuid().as_raw(),
            partitions: named.iter().flat_map(|list| list.split(',')).map(str::to_owned).collect(),
            engine_args: engine_args.to_vec(),
            settings: Mutex::default(),
        })
    }

    /// Whether this machine belongs to a Slurm cluster.
    pub fn is_configured() -> bool {
        is_chosen() || config_path().is_some() && is_on_the_path("sbatch")
    }

    fn program(&self, name: &str) -> Command {
        let mut command = real(name);
        command.env_clear().envs(&self.env);
        command.envs([("LC_ALL", "C"), ("SLURM_TIME_FORMAT", "%s"), ("SLURM_BITSTR_LEN", "0")]);
        command
    }

    fn show(&self, words: &[&str]) -> anyhow::Result<String> {
        read(self.program("scontrol").arg("--oneliner").args(words))
    }

    fn settings(&self) -> anyhow::Result<Arc<Settings>> {
        let mut cached = self.settings.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(settings) =
            cached.as_ref().filter(|settings| clock::now() - settings.read_at < SETTINGS_HOLD)
        {
            return Ok(Arc::clone(settings));
        }
        let config = Config::read(&read(self.program("scontrol").args(["show", "config"]))?);
        let mut partitions = slurm::partition_names(&self.show(&["show", "partition"])?);
        if !self.partitions.is_empty() {
            // One that is hidden can still be used by name.
            let all = slurm::partition_names(&self.show(&["--all", "show", "partition"])?);
            if let Some(name) = self.partitions.difference(&all).next() {
                bail!("Slurm has no partition `{name}`; it has {}", Vec::from_iter(partitions).join(", "));
            }
            partitions.clone_from(&self.partitions);
        }
        let chosen = |long, short, variable: &str| {
            sbatch::value_of(&self.engine_args, long, short).or_else(|| self.env.get(variable).cloned())
        };
        let account = chosen("--account", Some("-A"), "SBATCH_ACCOUNT");
        let qos = chosen("--qos", Some("-q"), "SBATCH_QOS")
            .or_else(|| config.enforces_limits().then(|| self.default_qos(&config, account.as_deref())));
        let reservation = sbatch::value_of(&self.engine_args, "--reservation", None);
        let submitter = Submitter { uid: self.uid, account, qos, reservation, partitions };
        Ok(Arc::clone(cached.insert(Arc::new(Settings { read_at: clock::now(), config, submitter }))))
    }

    /// It is no fault if it is there from an earlier try. Slurm deletes one that stands unused for five minutes.
    fn reserve(&self, name: &str, nodes: &str, after: Span, length: Span) -> anyhow::Result<()> {
        let mut command = self.program("scontrol");
        command.args([
            "create",
            "reservation",
            &format!("ReservationName={name}"),
            nodes,
            "Flags=PURGE_COMP=5",
        ]);
        command.arg(format!("Users={}", user_name().unwrap_or_default()));
        command.arg(format!("StartTime=now+{}", after.round_up(Span::SECOND).secs()));
        command.arg(format!("Duration={}", length.count_of(Span::MINUTE).max(1)));
        read(&mut command)
            .or_else(|error| self.show(&["show", "reservation", name]).map_err(|_| error))
            .map(drop)
    }

    /// `normal`, as in Slurm, unless accounting names another or allows only one.
    fn default_qos(&self, config: &Config, account: Option<&str>) -> String {
        let mut command = self.program("sacctmgr");
        command.args([
            "-nP",
            "show",
            "assoc",
            "format=DefaultQOS,QOS",
            &format!("cluster={}", config.cluster()),
        ]);
        command
            .args(user_name().map(|user| format!("user={user}")))
            .args(account.map(|name| format!("account={name}")));
        let listed = read(&mut command).unwrap_or_default();
        let first = listed.lines().find(|line| line.contains('|')).unwrap_or_default();
        first.split('|').find(|qos| !qos.is_empty() && !qos.contains(',')).unwrap_or("normal").to_owned()
    }
}

impl Driver for Slurm {
    fn name(&self) -> anyhow::Result<String> {
        Ok(self.settings()?.config.cluster().to_owned())
    }

    fn survey(&self, ours: &BTreeMap<String, AttemptId>) -> anyhow::Result<Survey> {
        let settings = self.settings()?;
        let mark = format!("x{:.7}", random_hex()?);
        let arguments =
            ["--all", "--noheader", "--states=all", &format!("--Format={}", queue::format(&mark))];
        let listed = queue::read(&read(self.program("squeue").args(arguments))?, &mark);
        if listed.unreadable > 0 && listed.rows.is_empty() {
            bail!("cannot read what `squeue` prints");
        } else if listed.unreadable > 0 {
            tracing::warn!("{} rows of `squeue` cannot be read, and are left out", listed.unreadable);
        }
        let limits = match settings.config.enforces_limits() {
            // A centre may close this listing to users. The windows then know of no limit.
            true => self
                .show(&[
                    "show",
                    "assoc_mgr",
                    "flags=assoc,qos",
                    &format!("users={}", user_name().unwrap_or_default()),
                ])
                .unwrap_or_default(),
            false => String::new(),
        };
        let listings = Listings {
            config: &settings.config,
            queue: &listed.rows,
            nodes: &self.show(&["--all", "show", "node"])?,
            partitions: &self.show(&["--all", "show", "partition"])?,
            reservations: &self.show(&["show", "reservation"])?,
            limits: &limits,
        };
        // Anybody can give a job the name of one of ours.
        let attempt_of = |row: &Row| ours.get(&row.name).copied().filter(|_| row.uid == self.uid);
        let schedule = listings.schedule(&settings.submitter, attempt_of, clock::now());
        let mut survey = Survey {
            nodes: slurm::observations(listings.nodes, &schedule, crate::machine::utc_offset_s()),
            schedule,
            reservations: slurm::reservation_names(listings.reservations),
            ..Survey::default()
        };
        for row in listed.rows.iter().filter(|row| attempt_of(row).is_some()) {
            survey.jobs.entry(row.name.clone()).or_default().push(row.engine_job());
        }
        Ok(survey)
    }

    fn submit(&self, launch: Launch<'_>) -> Submitted {
        let order = launch.order;
        // The job inherits this environment, so the locale and the time format stay the site's.
        let mut command = real("sbatch");
        command.env_clear().envs(&self.env).current_dir(launch.dir);
        command.args(sbatch::request(order)).args(&self.engine_args).args(&order.settings.engine_args);
        if let Some(Reserve { machines, start_at, end_at }) = &order.reserve {
            let start = (*start_at).max(clock::now());
            // The broker watches a job that has got no reservation like any other.
            match self.reserve(
                launch.token,
                &format!("Nodes={}", machines.join(",")),
                start - clock::now(),
                (*end_at - start).max(order.limit),
            ) {
                Ok(()) => _ = command.arg(format!("--reservation={}", launch.token)),
                Err(error) => {
                    tracing::warn!("job {} joins the queue with no reservation: {error:#}", order.job)
                }
            }
        }
        command.args(&order.slurm_options).args(sbatch::exclusion(order, &self.engine_args));
        command.arg(format!("--job-name={}", launch.token));
        command.args([
            "--parsable",
            "--no-requeue",
            "--export=ALL",
            "--output=runner.log",
            "--error=runner.log",
        ]);
        command.arg("--chdir").arg(launch.dir).arg("/dev/stdin").args(launch.runner);
        match call(&mut command, sbatch::SCRIPT) {
            Ok(answer) => sbatch::outcome(answer.success, &answer.stdout, &answer.stderr),
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                Submitted::Unknown { words: format!("`sbatch` gave {error}") }
            }
            Err(error) => Submitted::NotNow { words: format!("its agent cannot run `sbatch`: {error}") },
        }
    }

    fn cancel(&self, token: &str) -> anyhow::Result<()> {
        read(self.program("scancel").args([
            "--quiet",
            &format!("--name={token}"),
            &format!("--user={}", self.uid),
        ]))
        .map(drop)
    }

    fn check_reserving(&self) -> anyhow::Result<()> {
        let name = format!("feira-trial-{:.8}", random_hex()?);
        let tried = self
            .reserve(&name, "NodeCnt=1", Span::DAY * 3000, Span::MINUTE)
            .and_then(|()| self.release(&name));
        tried.context("`--reserve` needs the right to create reservations, which Slurm gives to operators")
    }

    fn release(&self, token: &str) -> anyhow::Result<()> {
        read(self.program("scontrol").args(["delete", &format!("ReservationName={token}")])).map(drop)
    }

    fn account(&self, tokens: &[String]) -> anyhow::Result<BTreeMap<String, Vec<EngineJob>>> {
        let mut jobs = BTreeMap::<String, Vec<EngineJob>>::new();
        if self.settings()?.config.has_accounting() {
            let mut command = self.program("sacct");
            command.args(["-nXP", "--starttime=now-7days", "--format", states::ACCOUNT_COLUMNS]);
            command.args([format!("--uid={}", self.uid), format!("--name={}", tokens.join(","))]);
            for (name, job) in states::accounted(&read(&mut command)?) {
                jobs.entry(name.to_owned()).or_default().push(job);
            }
        }
        Ok(jobs)
    }

    fn history(&self, period: Period) -> anyhow::Result<Vec<Record>> {
        let mut records = Vec::new();
        if self.settings()?.config.has_accounting() {
            // Without steps, which would triple the listing and add only what jobs used.
            let columns = history::SACCT_COLUMNS.replace("MaxRSS,TotalCPU,", "");
            let ago = |time: Instant| format!("now-{}", (clock::now() - time).secs());
            let mut command = self.program("sacct");
            command.args([
                "-aXP",
                "--format",
                &columns,
                "--starttime",
                &ago(period.start),
                "--endtime",
                &ago(period.end),
            ]);
            let options = history::Options { format: Some(history::Format::Sacct), ..Default::default() };
            history::read(read(&mut command)?.as_bytes(), &options, |record| {
                records.push(record.shortened());
                Ok(())
            })?;
        }
        Ok(records)
    }

    fn patience(&self) -> Patience {
        // NFS may keep a directory's listing for a minute.
        Patience { arrival: Span::from_secs(10), files: Span::MINUTE }
    }

    fn longest_pause(&self) -> Span {
        Span::SECOND
    }
}

/// Never a shim, which would hand the job back to the broker. One that is missing fails to start.
fn real(name: &str) -> Command {
    Command::new(find(name).unwrap_or_else(|| Path::new("/nonexistent").join(name)))
}

fn is_chosen() -> bool {
    ["SLURM_CONF", "SLURM_CONF_SERVER"]
        .iter()
        .any(|name| std::env::var_os(name).is_some_and(|value| !value.is_empty()))
}

fn config_path() -> Option<&'static str> {
    CONFIG_PATHS.into_iter().find(|path| Path::new(path).exists())
}
