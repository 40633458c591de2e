//! HTCondor's history: job ads in the long form, each ended by a banner or an empty line, or in
//! JSON.

use std::collections::BTreeMap;

use feira_core::Span;
use feira_core::predict::history::{Fate, Record};
use serde_json::Value;

use super::json::{self, Layout};
use super::{ReadError, Sink, detect, unix_time};
use crate::cells::quoted;
use crate::flaw::{Cause, Flaw};
use crate::input::Input;

/// The attributes that are read. Their names go by no letter case.
pub const ATTRIBUTES: [&str; 28] = [
    "ClusterId",
    "ProcId",
    "Owner",
    "User",
    "AcctGroup",
    "JobBatchName",
    "Cmd",
    "QDate",
    "JobCurrentStartDate",
    "JobStartDate",
    "CompletionDate",
    "EnteredCurrentStatus",
    "EpochWriteDate",
    "JobStatus",
    "ExitCode",
    "ExitBySignal",
    "RequestCpus",
    "CpusProvisioned",
    "RequestGpus",
    "RequestMemory",
    "MemoryProvisioned",
    "AllowedJobDuration",
    "AllowedExecuteDuration",
    "MaxRuntime",
    "ResidentSetSize",
    "RemoteUserCpu",
    "RemoteSysCpu",
    "LastHoldReasonCode",
];
/// The hold codes for a job that ran past its allowed duration.
const PAST_ITS_LIMIT: [f64; 2] = [46.0, 47.0];

#[derive(Default)]
struct Ad(BTreeMap<&'static str, String>);

pub fn is_telling(line: &str) -> bool {
    line.split_once(" = ")
        .is_some_and(|(name, _)| ["ClusterId", "GlobalJobId", "JobStatus", "QDate"].contains(&name))
}

pub fn read_long(input: &mut Input<'_>, sink: &mut Sink<'_>) -> Result<(), ReadError> {
    let (mut ad, mut first_line) = (Ad::default(), 0);
    loop {
        let line = input.line()?;
        let (number, text) = line
            .as_ref()
            .map_or((0, ""), |(number, text)| (*number, text.trim()));
        if !text.is_empty() && !text.starts_with("***") {
            first_line = if ad.0.is_empty() { number } else { first_line };
            text.split_once('=')
                .into_iter()
                .for_each(|(name, value)| ad.set(name.trim(), unquoted(value.trim())));
            continue;
        }
        // An epoch history has ads for a run's start and its transfers beside the one for its end.
        let kind = text
            .split_whitespace()
            .nth(1)
            .filter(|word| word.bytes().all(|byte| byte.is_ascii_uppercase()));
        if let Some((_, time)) = text.split_once("CurrentTime=") {
            ad.set("EpochWriteDate", time.to_owned());
        }
        let ended = std::mem::take(&mut ad);
        if !ended.0.is_empty() && kind.is_none_or(|kind| kind == "EPOCH") {
            sink.put(("line", first_line), ended.record())?;
        }
        if line.is_none() {
            return Ok(());
        }
    }
}

pub fn read_json(input: Input<'_>, sink: &mut Sink<'_>) -> Result<(), ReadError> {
    let layout = if input.head().trim_start().starts_with('[') {
        Layout::Lists
    } else {
        Layout::Bare
    };
    let taken = json::each(input, layout, |number, job: Value| {
        let mut ad = Ad::default();
        for (name, value) in job
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(_, value)| !value.is_null())
        {
            ad.set(
                name,
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned),
            );
        }
        if number == 1 && !ad.0.contains_key("ClusterId") {
            return Err(detect::unknown());
        }
        sink.put(("job", number), ad.record())
    });
    taken.map(drop)
}

fn unquoted(value: &str) -> String {
    let inner = value
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'));
    inner.map_or_else(|| value.to_owned(), |inner| inner.replace("\\\"", "\""))
}

impl Ad {
    fn set(&mut self, name: &str, value: String) {
        let known = ATTRIBUTES
            .into_iter()
            .find(|known| known.eq_ignore_ascii_case(name));
        self.0.extend(
            known
                .filter(|_| value != "undefined")
                .map(|known| (known, value)),
        );
    }

    fn text(&self, names: &[&str]) -> &str {
        names
            .iter()
            .find_map(|name| self.0.get(*name))
            .map_or("", String::as_str)
    }

    /// The value of the first of `names` that is a plain number and no expression.
    fn number(&self, names: &[&str]) -> Option<f64> {
        names
            .iter()
            .find_map(|name| self.0.get(*name)?.parse().ok())
    }

    fn record(&self) -> Result<Record, Flaw> {
        let time = |names: &[&str]| {
            let times = names
                .iter()
                .filter_map(|name| Some((name, self.0.get(*name)?)));
            let times = times.map(|(name, text)| {
                text.parse()
                    .map(unix_time)
                    .map_err(|_| Cause::Time.flaw(format!("{name} {} is no time", quoted(text))))
            });
            times.filter_map(Result::transpose).next().transpose()
        };
        let id = self
            .number(&["ClusterId"])
            .ok_or_else(|| Cause::Missing.flaw("the ad has no ClusterId"))?;
        let exited = match (self.number(&["ExitCode"]), self.text(&["ExitBySignal"])) {
            (Some(0.0), "false" | "") => Some(Fate::Completed),
            (None, "false" | "") => None,
            _ => Some(Fate::Failed),
        };
        let state = match self.number(&["JobStatus"]).map(|status| status as u8) {
            Some(3)
                if self
                    .number(&["LastHoldReasonCode"])
                    .is_some_and(|code| PAST_ITS_LIMIT.contains(&code)) =>
            {
                Some(Fate::TimedOut)
            }
            Some(3) => Some(Fate::Cancelled),
            Some(4) => exited.or(Some(Fate::Completed)),
            _ if self.0.contains_key("EpochWriteDate") => exited.or(Some(Fate::Requeued)),
            Some(1 | 5) => Some(Fate::Queued),
            Some(_) => Some(Fate::Running),
            None => exited,
        };
        let cpu_time = self
            .number(&["RemoteUserCpu"])
            .map(|user| user + self.number(&["RemoteSysCpu"]).unwrap_or(0.0));
        let program = self.text(&["Cmd"]).rsplit('/').next().unwrap_or_default();
        Ok(Record {
            job: format!("{id}.{}", self.number(&["ProcId"]).unwrap_or(0.0)),
            user: self.text(&["Owner", "User"]).to_owned(),
            queue: self.text(&["AcctGroup"]).to_owned(),
            name: self
                .0
                .get("JobBatchName")
                .map_or(program, String::as_str)
                .to_owned(),
            submit: time(&["QDate"])?,
            start: time(&["JobCurrentStartDate", "JobStartDate"])?,
            end: time(&["CompletionDate", "EpochWriteDate", "EnteredCurrentStatus"])?,
            cpus: self
                .number(&["RequestCpus", "CpusProvisioned"])
                .map(|cpus| cpus as u32),
            gpus: self.number(&["RequestGpus"]).map(|gpus| gpus as u32),
            memory_mb: self
                .number(&["RequestMemory", "MemoryProvisioned"])
                .map(|size| size as u64),
            time_limit: self
                .number(&["AllowedJobDuration", "AllowedExecuteDuration", "MaxRuntime"])
                .map(Span::from_secs_f64),
            state,
            used_memory_mb: self
                .number(&["ResidentSetSize"])
                .map(|size| (size / 1024.0).ceil() as u64),
            cpu_time: cpu_time.map(Span::from_secs_f64),
            ..Record::default()
        })
    }
}
