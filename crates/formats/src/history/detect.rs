//! Telling a history's format from its first lines.

use super::{Format, Options, ReadError, gridengine, htcondor, lsf, pbs, sacct, swf, table};

/// How many lines of a title, or of damage, may stand before the first that tells.
const LINES: usize = 200;
const KNOWN: &str = "Feira reads SWF, `sacct -P` and `sacct --json`, the accounting logs of PBS, Torque, Grid Engine \
    and LSF, `qacct -j`, HTCondor's history, and its own CSV (job,user,submit,start,end,…)";

/// The format, and whether it is that format's JSON form.
pub fn format(head: &str, options: &Options) -> Result<(Format, bool), ReadError> {
    let unusable = |words: &str| Err(ReadError::Unusable(words.to_owned()));
    let start = head.trim_start();
    let is_json = start
        .strip_prefix(['{', '['])
        .is_some_and(|rest| rest.trim_start().starts_with(['{', '"', ']', '}']));
    if let Some(format) = options
        .format
        .or(options.columns.as_ref().map(|_| Format::Sacct))
    {
        return Ok((format, is_json));
    }
    if start.is_empty() {
        return unusable("it is empty");
    }
    if is_json {
        let format = match () {
            _ if start.starts_with('[') || start.contains("\"ClusterId\"") => Format::HtCondor,
            _ if start.contains("\"job_number\"") => Format::GridEngine,
            _ => Format::Sacct,
        };
        return Ok((format, true));
    }

    let lines = || {
        start
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty())
    };
    let telling = lines()
        .filter(|line| !line.starts_with("; "))
        .take(LINES)
        .find_map(|line| match line {
            _ if swf::is_row(line) => Some(Format::Swf),
            _ if pbs::is_record(line) => Some(Format::Pbs),
            _ if lsf::is_record(line) => Some(Format::Lsf),
            _ if gridengine::is_telling(line) => Some(Format::GridEngine),
            _ if htcondor::is_telling(line) => Some(Format::HtCondor),
            _ if table::is_header(line) => Some(Format::Csv),
            _ if sacct::is_header(line) => Some(Format::Sacct),
            _ => None,
        });
    match telling {
        Some(format) => Ok((format, false)),
        None if lines().all(|line| line.starts_with(';')) => Ok((Format::Swf, false)),
        None if start.starts_with("# Version: ") => Ok((Format::GridEngine, false)),
        None if lines()
            .nth(1)
            .is_some_and(|line| line.starts_with("---") && line.contains(" --")) =>
        {
            unusable(&format!(
                "this is the fixed-width output of `sacct`, which cuts values short and by default has no times; \
             run `sacct -aP -S START -o {}`",
                sacct::COLUMNS
            ))
        }
        None if lines().take(1).any(|line| line.matches('|').count() >= 2) => {
            unusable(sacct::NEEDS_COLUMNS)
        }
        None => Err(unknown()),
    }
}

pub fn unknown() -> ReadError {
    ReadError::Unusable(format!("this is no known format of job history; {KNOWN}"))
}
