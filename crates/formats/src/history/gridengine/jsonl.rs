//! The `accounting.jsonl` of Open Cluster Scheduler 9: one object on each line.

use serde::Deserialize;

use super::{Run, names_a_part, time_in_any_unit};
use crate::flaw::{Cause, Flaw};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Line {
    job_number: Option<u64>,
    task_number: u64,
    owner: Option<String>,
    qname: Option<String>,
    job_name: Option<String>,
    submission_time: i64,
    start_time: i64,
    end_time: i64,
    slots: u32,
    category: Option<String>,
    /// The manual spells it one way, and the program the other.
    #[serde(alias = "pe_task_id")]
    pe_taskid: Option<String>,
    failed: u32,
    exit_status: i64,
    usage: Usage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Usage {
    rusage: Figures,
    #[serde(alias = "usage")]
    eusage: Figures,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Figures {
    ru_maxrss: f64,
    cpu: f64,
}

pub fn run(line: &str) -> Result<Run, Flaw> {
    let line: Line = serde_json::from_str(line).map_err(|error| {
        Cause::Shape.flaw(format!("its JSON is damaged at byte {}", error.column()))
    })?;
    Ok(Run {
        job: line
            .job_number
            .ok_or_else(|| Cause::Missing.flaw("it has no job_number"))?,
        task: line.task_number,
        user: line.owner.unwrap_or_default(),
        queue: line.qname.unwrap_or_default(),
        name: line.job_name.unwrap_or_default(),
        times: [line.submission_time, line.start_time, line.end_time].map(time_in_any_unit),
        slots: line.slots,
        category: line.category.unwrap_or_default(),
        is_a_part: line.pe_taskid.as_deref().is_some_and(names_a_part),
        failed: line.failed,
        exit_status: line.exit_status,
        peak_kb: line.usage.rusage.ru_maxrss,
        cpu_s: line.usage.eusage.cpu,
    })
}
