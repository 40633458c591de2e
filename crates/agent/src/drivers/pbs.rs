//! An OpenPBS or PBS Professional server as a site, through its command-line programs and with a
//! plain user's rights.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use feira_api::clock;
use feira_core::model::engine::{EngineJob, Submitted};
use feira_core::model::order::Order;
use feira_core::model::trial::TrialAnswer;
use feira_core::planning::timeline::Period;
use feira_core::predict::history::Record;
use feira_core::{AttemptId, Span};
use feira_formats::pbs::{Listings, Object, qsub, states};

use super::command::is_on_the_path;
use super::qsub::{Client, Submission};
use super::{Driver, Launch, Survey};
use crate::Options;

const PROGRAMS: [&str; 6] = ["qsub", "qstat", "qdel", "qselect", "pbsnodes", "pbs_rstat"];
/// The most ids on one command line.
const IDS_PER_CALL: usize = 1000;
/// What PBS says of a job that has left since it was selected.
const GONE: [&str; 2] = ["Unknown Job Id", "has finished"];

pub struct Pbs {
    client: Client,
}

impl Pbs {
    pub fn connect(options: &Options) -> anyhow::Result<Self> {
        Ok(Self {
            client: Client::new(options, &PROGRAMS)?,
        })
    }

    /// Whether this machine belongs to a PBS complex.
    pub fn is_configured() -> bool {
        let file =
            std::env::var_os("PBS_CONF_FILE").map_or_else(|| "/etc/pbs.conf".into(), PathBuf::from);
        file.exists() && is_on_the_path("pbsnodes")
    }

    fn list(&self, program: &str, arguments: &[&str]) -> anyhow::Result<Vec<Object>> {
        let arguments = [&["-F", "json"], arguments].concat();
        Ok(Object::read_json(
            program,
            &self.client.read_any(program, &arguments, &GONE)?,
        )?)
    }

    fn server(&self) -> anyhow::Result<Object> {
        self.list("qstat", &["-B", "-f"])?
            .pop()
            .context("`qstat -B` names no server")
    }

    /// The ids of finished jobs, the oldest first. There are none unless the server keeps them.
    fn finished(&self, conditions: &[&str]) -> anyhow::Result<String> {
        self.client.read_any(
            "qselect",
            &[&["-H", "-T"], conditions].concat(),
            &["maintain job history"],
        )
    }

    fn details(&self, ids: &[&str]) -> anyhow::Result<Vec<Object>> {
        if ids.is_empty() {
            Ok(Vec::new())
        } else {
            self.list("qstat", &[&["-x", "-f"], ids].concat())
        }
    }
}

impl Driver for Pbs {
    fn name(&self) -> anyhow::Result<String> {
        Ok(self
            .server()?
            .id
            .split('.')
            .next()
            .unwrap_or_default()
            .to_owned())
    }

    fn survey(&self, ours: &BTreeMap<String, AttemptId>) -> anyhow::Result<Survey> {
        let client = &self.client;
        let listings = Listings {
            server: &self.server()?,
            queues: &self.list("qstat", &["-Q", "-f"])?,
            jobs: &self.list("qstat", &["-f", "-t"])?,
            vnodes: &self.list("pbsnodes", &["-a", "-v"])?,
            reservations: &Object::read_reservations(&client.read("pbs_rstat", &["-f"])?),
        };
        // Anybody can give a job the name of one of ours.
        let attempt_of = |job: &Object| {
            ours.get(job.job_name())
                .copied()
                .filter(|_| job.owner() == client.user)
        };
        let schedule = listings.schedule(client.user, &client.queues, attempt_of, clock::now())?;
        client.remember(&schedule.inventory);
        let nodes = Listings::observations(&schedule, crate::machine::utc_offset_s());
        let mut survey = Survey {
            schedule,
            nodes,
            ..Survey::default()
        };
        for job in listings.jobs.iter().filter(|job| attempt_of(job).is_some()) {
            survey
                .jobs
                .entry(job.job_name().to_owned())
                .or_default()
                .push(job.engine_job());
        }
        Ok(survey)
    }

    fn try_out(&self, order: &Order) -> TrialAnswer {
        self.client.preview(
            order,
            self.client
                .inventory(self)
                .map(|inventory| qsub::request(order, &inventory)),
        )
    }

    fn submit(&self, launch: Launch<'_>) -> Submitted {
        let request = match self.client.inventory(self) {
            Ok(inventory) => qsub::request(launch.order, &inventory),
            Err(error) => {
                return Submitted::NotNow {
                    words: format!("{error:#}"),
                };
            }
        };
        // The script writes `runner.log` itself, since PBS would copy it there only after the job's
        // end.
        let fixed = &["-j", "oe", "-o", "/dev/null"];
        self.client.submit(
            &launch,
            Submission {
                request,
                fixed,
                last_lines: qsub::last_lines,
                outcome: qsub::outcome,
            },
        )
    }

    fn cancel(&self, label: &str) -> anyhow::Result<()> {
        let listed = self
            .client
            .read("qselect", &["-N", label, "-u", self.client.user])?;
        match &Vec::from_iter(listed.split_whitespace())[..] {
            [] => Ok(()),
            ids => self.client.read_any("qdel", ids, &GONE).map(drop),
        }
    }

    fn account(&self, labels: &[String]) -> anyhow::Result<BTreeMap<String, Vec<EngineJob>>> {
        let lately = format!("-tm.ge.{}", states::stamp(clock::now() - Span::DAY));
        let listed = self.finished(&["-u", self.client.user, &lately])?;
        let ids = Vec::from_iter(listed.split_whitespace().rev().take(IDS_PER_CALL));
        let mut jobs = BTreeMap::<String, Vec<EngineJob>>::new();
        for job in self
            .details(&ids)?
            .iter()
            .filter(|job| labels.iter().any(|label| label == job.job_name()))
        {
            jobs.entry(job.job_name().to_owned())
                .or_default()
                .push(job.engine_job());
        }
        Ok(jobs)
    }

    fn history(&self, period: Period) -> anyhow::Result<Vec<Record>> {
        let [start, end] = [period.start, period.end].map(states::stamp);
        let listed = self.finished(&[&format!("-tm.ge.{start}"), &format!("-tm.le.{end}")])?;
        let mut records = Vec::new();
        for ids in Vec::from_iter(listed.split_whitespace()).chunks(IDS_PER_CALL) {
            records.extend(
                self.details(ids)?
                    .iter()
                    .filter_map(Object::record)
                    .map(Record::shortened),
            );
        }
        Ok(records)
    }
}
