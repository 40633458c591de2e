//! `sacct --json`, from Slurm 21.08 to 25.05. Over these a number became an object and a state a
//! list.

use feira_core::Span;
use feira_core::predict::history::Record;
use serde::Deserialize;
use serde_json::Value;

use crate::flaw::{Cause, Flaw};
use crate::history::json::{self, Layout};
use crate::history::{ReadError, Sink, detect, unix_time};
use crate::input::Input;

/// From here up, a 32-bit number stands for "none" or "unlimited".
const NO_NUMBER: i64 = 0xffff_fffe;

/// Only these parts are kept. Each is loose, so that one odd job does not end the file.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    job_id: Value,
    array: Value,
    cluster: Value,
    user: Value,
    partition: Value,
    name: Value,
    nodes: Value,
    time: Value,
    state: Value,
    tres: Value,
    required: Value,
    steps: Option<Vec<Step>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Step {
    tres: StepUse,
}

/// What Slurm calls requested is here what was used.
#[derive(Default, Deserialize)]
#[serde(default)]
struct StepUse {
    requested: Totals,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Totals {
    total: Value,
}

pub(in crate::history) fn read(input: Input<'_>, sink: &mut Sink<'_>) -> Result<(), ReadError> {
    let found = json::each(input, Layout::Under("jobs"), |number, job: Job| {
        if number == 1 && job.time.is_null() {
            return Err(ReadError::Unusable(
                "this lists a queue, and has no job history; run `sacct --json`".into(),
            ));
        }
        sink.put(("job", number), record(&job))
    })?;
    if found {
        Ok(())
    } else {
        Err(detect::unknown())
    }
}

fn number(value: &Value) -> Option<i64> {
    let is_set = value["set"] != false && value["infinite"] != true;
    value
        .as_i64()
        .or(value["number"].as_i64().filter(|_| is_set))
        .filter(|number| *number >= 0)
}

/// How much of a resource a list holds.
fn amount(list: &Value, kind: &str) -> Option<i64> {
    let items = list.as_array()?.iter().filter(|item| item["type"] == kind);
    items.filter_map(|item| number(&item["count"])).max()
}

fn gpus(list: &Value) -> Option<i64> {
    let items = list
        .as_array()?
        .iter()
        .filter(|item| item["type"] == "gres");
    let counts = items.filter_map(|item| {
        Some((
            item["name"].as_str()?,
            number(&item["count"])?.try_into().ok()?,
        ))
    });
    super::gpus_among(counts).map(i64::from)
}

fn record(job: &Job) -> Result<Record, Flaw> {
    let text = |value: &Value| {
        value
            .as_str()
            .or(value[0].as_str())
            .unwrap_or_default()
            .to_owned()
    };
    let small = |value: &Value| number(value).filter(|number| *number < NO_NUMBER);
    let time = |key: &str| match &job.time[key] {
        value @ (Value::Null | Value::Number(_) | Value::Object(_)) => {
            Ok(small(value).and_then(unix_time))
        }
        _ => Err(Cause::Time.flaw(format!("its {key} is no time"))),
    };
    let id = number(&job.job_id).ok_or_else(|| Cause::Missing.flaw("it has no job_id"))?;
    let array = number(&job.array["job_id"]).filter(|id| *id > 0);
    let held = |kind| amount(&job.tres["allocated"], kind).or(amount(&job.tres["requested"], kind));
    let count = |amount: Option<i64>| amount.and_then(|amount| u32::try_from(amount).ok());
    let ran = time("start")?.is_some() && job.nodes != "None assigned";
    let peaks = job
        .steps
        .iter()
        .flatten()
        .filter_map(|step| amount(&step.tres.requested.total, "mem"));
    Ok(Record {
        site: text(&job.cluster),
        job: match (
            array,
            small(&job.array["task_id"]),
            text(&job.array["task"]),
        ) {
            (Some(array), Some(task), _) => format!("{array}_{task}"),
            (Some(array), None, tasks) if !tasks.is_empty() => format!("{array}_[{tasks}]"),
            _ => id.to_string(),
        },
        user: text(&job.user),
        queue: text(&job.partition),
        name: text(&job.name),
        submit: time("submission")?,
        start: time("start")?.filter(|_| ran),
        end: time("end")?,
        runtime: number(&job.time["elapsed"])
            .filter(|_| ran)
            .map(Span::from_secs),
        cpus: count(held("cpu").or(number(&job.required["CPUs"]))),
        nodes: count(held("node")),
        gpus: count(
            gpus(&job.tres["allocated"])
                .or(gpus(&job.tres["requested"]))
                .or(held("cpu").and(Some(0))),
        ),
        memory_mb: held("mem").map(i64::unsigned_abs),
        time_limit: small(&job.time["limit"])
            .filter(|minutes| *minutes > 0)
            .map(|minutes| Span::from_secs(minutes * 60)),
        state: super::fate(&text(&job.state["current"])),
        used_memory_mb: peaks
            .max()
            .map(|bytes| bytes.unsigned_abs().div_ceil(1 << 20)),
        cpu_time: number(&job.time["total"]["seconds"]).map(Span::from_secs),
    })
}
