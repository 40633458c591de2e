//! Where a job stands, and what became of one that has finished.

use feira_core::model::engine::{EngineJob, EngineState};
use feira_core::model::order::Outcome;
use feira_core::predict::history::{Fate, Record};
use feira_core::{Instant, Span};

use super::Object;

/// The `Exit_status` of a job that ran past its wall time.
const PAST_WALLTIME: i32 = -29;
/// The `substate` of a job that `qdel` ended, and of one that ran to its end.
const TERMINATED: &str = "91";
const FINISHED: &str = "92";

impl Object {
    pub fn job_name(&self) -> &str {
        self.text("job_name")
    }

    pub fn owner(&self) -> &str {
        self.text("job_owner").split('@').next().unwrap_or_default()
    }

    pub fn engine_job(&self) -> EngineJob {
        let comment = self.text("comment");
        let ended = |outcome| EngineState::Ended {
            outcome,
            words: format!("PBS says: {comment}"),
        };
        let state = match self.text("job_state") {
            "Q" if self.can_never_run() => ended(Outcome::Refused),
            // Only a manager could release it.
            "H" if comment.contains("too many failed attempts") => ended(Outcome::Lost),
            "Q" | "H" | "W" | "T" => EngineState::Queued {
                reason: (!comment.is_empty()).then(|| {
                    comment
                        .trim_start_matches("Not Running: ")
                        .trim()
                        .to_owned()
                }),
                planned_start: self.instant("estimated.start_time"),
            },
            // The first server keeps this record of a job that it has moved to a peer.
            "M" if self.text("substate") == FINISHED => ended(Outcome::Finished),
            "F" | "X" => {
                let status = self
                    .number::<i32>("exit_status")
                    .map(|status| format!(" (status {status})"));
                let words = format!("PBS says: {comment}{}", status.unwrap_or_default());
                EngineState::Ended {
                    outcome: self.outcome(),
                    words,
                }
            }
            _ => EngineState::Active,
        };
        EngineJob::new(self.id.clone(), state)
    }

    /// The job's record, once it has finished. An array's own entry only sums up its tasks'.
    pub fn record(&self) -> Option<Record> {
        let (asked, used) = (
            self.resources("resource_list"),
            self.resources("resources_used"),
        );
        let record = Record {
            job: self.id.split('.').next()?.to_owned(),
            user: self.owner().to_owned(),
            queue: self.text("queue").to_owned(),
            name: self.job_name().to_owned(),
            submit: self.instant("ctime"),
            start: self.instant("stime"),
            end: self.instant("obittime").or(self.instant("mtime")),
            runtime: self
                .span("resources_used.walltime")
                .filter(|time| *time > Span::ZERO),
            cpus: Some(asked.cpus).filter(|cpus| *cpus > 0),
            nodes: self.number("resource_list.nodect"),
            gpus: self.number("resource_list.ngpus"),
            memory_mb: Some(asked.memory_mb).filter(|size| *size > 0),
            time_limit: self.span("resource_list.walltime"),
            state: Some(match self.outcome() {
                Outcome::Finished if self.text("exit_status") == "0" => Fate::Completed,
                Outcome::TimedOut => Fate::TimedOut,
                Outcome::Cancelled => Fate::Cancelled,
                _ => Fate::Failed,
            }),
            used_memory_mb: Some(used.memory_mb).filter(|size| *size > 0),
            cpu_time: self.span("resources_used.cput"),
            ..Record::default()
        };
        (["F", "X"].contains(&self.text("job_state")) && !self.id.contains("[]"))
            .then(|| record.completed())
    }

    pub(super) fn can_never_run(&self) -> bool {
        self.text("comment").starts_with("Can Never Run")
    }

    fn outcome(&self) -> Outcome {
        let times = self
            .span("resources_used.walltime")
            .zip(self.span("resource_list.walltime"));
        match self.number("exit_status") {
            Some(PAST_WALLTIME) => Outcome::TimedOut,
            Some(256..) if times.is_some_and(|(used, limit)| used >= limit) => Outcome::TimedOut,
            _ if self.text("substate") == TERMINATED => Outcome::Cancelled,
            // Past its CPUs, memory or CPU time.
            Some(-28..=-24 | -31) => Outcome::Failed,
            Some(0..) => Outcome::Finished,
            _ => Outcome::Lost,
        }
    }
}

/// An instant as `qselect -t` takes it.
pub fn stamp(time: Instant) -> String {
    jiff::Timestamp::from_second(time.secs())
        .unwrap_or_default()
        .strftime("%Y%m%d%H%M.%S")
        .to_string()
}
