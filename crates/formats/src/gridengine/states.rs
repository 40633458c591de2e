//! Where a job stands: in the queue, or in the `accounting` file once it has left.

use std::collections::BTreeMap;

use feira_core::Instant;
use feira_core::model::engine::{EngineJob, EngineState};
use feira_core::model::order::Outcome;
use feira_core::predict::history::{Fate, Record};

use super::Job;
use crate::history::gridengine::{AT_A_LIMIT, Run};

impl Job {
    /// Whether it is in `Eqw`, where it stays until somebody deletes it.
    pub fn is_parked(&self) -> bool {
        self.state.contains('E')
    }

    /// `errors` are those of [`errors`].
    pub fn engine_job(
        &self,
        planned_start: Option<Instant>,
        errors: &BTreeMap<u64, &str>,
    ) -> EngineJob {
        let state = if self.is_parked() {
            let cause = errors.get(&self.id).unwrap_or(&"it gave no reason");
            EngineState::Ended {
                outcome: Outcome::Lost,
                words: format!("Grid Engine could not start it: {cause}"),
            }
        } else if self.state.contains('q') {
            EngineState::Queued {
                reason: self.state.contains('h').then(|| "held".into()),
                planned_start,
            }
        } else {
            EngineState::Active
        };
        EngineJob::new(self.id.to_string(), state)
    }
}

/// Why each job of a `qstat -j` listing is parked.
pub fn errors(listing: &str) -> BTreeMap<u64, &str> {
    let (mut errors, mut id) = (BTreeMap::new(), 0);
    for (key, text) in listing.lines().filter_map(|line| line.split_once(':')) {
        if key == "job_number" {
            id = text.trim().parse().unwrap_or(0);
        } else if key.starts_with("error reason") {
            let cause = text.split_once("]: ").map_or(text, |(_, cause)| cause);
            errors.insert(id, cause.trim().trim_start_matches("error: "));
        }
    }
    errors
}

/// The job on a line of the `accounting` file.
pub fn record(line: &str) -> Option<Record> {
    Some(Run::of(line).ok()??.record().completed())
}

/// The same, with how it ended.
pub fn accounted(line: &str) -> Option<(Record, EngineJob)> {
    let run = Run::of(line).ok()??;
    let (record, failed, status) = (run.record().completed(), run.failed, run.exit_status);
    let (outcome, words) = match failed {
        0 => (Outcome::Finished, format!("status {status}")),
        _ if record.state == Some(Fate::TimedOut) => (
            Outcome::TimedOut,
            "Grid Engine stopped it at its h_rt".into(),
        ),
        AT_A_LIMIT => (
            Outcome::Failed,
            "Grid Engine stopped it at its limit on memory or CPU time".into(),
        ),
        100 => (
            Outcome::Cancelled,
            "it was deleted or killed at Grid Engine".into(),
        ),
        _ => (
            Outcome::Lost,
            format!("Grid Engine gave it up with failure code {failed}"),
        ),
    };
    let job = EngineJob::new(record.job.clone(), EngineState::Ended { outcome, words });
    Some((record, job))
}
