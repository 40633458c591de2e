//! `scontrol show config`: how a cluster schedules.

use std::collections::BTreeMap;

use feira_core::Span;
use feira_core::model::schedule::EngineTraits;

use super::fields::Fields;

/// The time from a backfill cycle's decision to the job's first instruction.
const LAUNCH: Span = Span::from_secs(2);

/// A cluster's settings, by name in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Config(BTreeMap<String, String>);

impl Config {
    pub fn read(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once('='));
        Self(
            pairs
                .map(|(key, value)| (key.trim().to_lowercase(), value.trim().to_owned()))
                .collect(),
        )
    }

    pub fn cluster(&self) -> &str {
        self.text("clustername")
    }

    pub fn has_accounting(&self) -> bool {
        self.text("accountingstoragetype").ends_with("slurmdbd")
    }

    pub fn enforces_limits(&self) -> bool {
        ["limits", "safe", "all"]
            .iter()
            .any(|word| self.lists("accountingstorageenforce", word))
    }

    /// The time from SIGTERM to SIGKILL, when Slurm ends a job.
    pub fn kill_wait(&self) -> Span {
        self.seconds("killwait", 30)
    }

    /// Whether `PrivateData` keeps something from a user.
    pub fn hides(&self, what: &str, uid: u32) -> bool {
        uid != 0 && self.lists("privatedata", what)
    }

    /// A setting such as `60 sec`, up to an hour.
    pub(super) fn seconds(&self, key: &str, default: u64) -> Span {
        Span::from_secs(self.number(key).unwrap_or(default).min(3600) as i64)
    }

    pub(super) fn gives_whole_nodes(&self) -> bool {
        self.text("selecttype").ends_with("linear")
    }

    pub(super) fn number(&self, key: &str) -> Option<u64> {
        self.text(key).split_whitespace().next()?.parse().ok()
    }

    /// `threads` is the most that a core of the cluster has. The defaults are Slurm's own.
    pub(super) fn traits(&self, uid: u32, threads: u32) -> EngineTraits {
        let parameters = Fields::tres(self.text("schedulerparameters"));
        let seconds = |key, default| Span::from_secs(parameters.number(key).unwrap_or(default));
        let backfills = self.text("schedulertype").ends_with("backfill")
            && parameters.text("bf_interval") != "-1";
        let selects = self.text("selecttypeparameters").to_lowercase();
        let hides = |what| self.hides(what, uid);
        EngineTraits {
            start_delay: LAUNCH
                + if backfills {
                    seconds("bf_interval", 30)
                } else {
                    seconds("sched_interval", 60)
                },
            resolution: seconds("bf_resolution", 60),
            limit_step: Span::MINUTE,
            plans_whole_machines: true,
            depth: Some(if backfills {
                parameters.number("bf_max_job_test").unwrap_or(500)
            } else {
                0
            }),
            cpu_step: (selects.contains("cr_core") && threads > 1).then_some(threads),
            hides_jobs: hides("jobs"),
            hides_reservations: hides("reservations"),
            hides_machines: false,
            ignores_memory: !selects.contains("memory"),
        }
    }

    pub(super) fn text(&self, key: &str) -> &str {
        self.0.get(key).map_or("", String::as_str)
    }

    fn lists(&self, key: &str, word: &str) -> bool {
        self.text(key)
            .split(',')
            .any(|item| item.eq_ignore_ascii_case(word))
    }
}
