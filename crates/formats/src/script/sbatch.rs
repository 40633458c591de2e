//! What `#SBATCH` lines ask for.

use std::collections::BTreeMap;

use feira_core::Span;
use feira_core::request::{Effect, LogFiles, Memory, SlurmOption};
use feira_core::tasks::Array;

use super::options::{self, Known};
use super::{Directive, GpuRequest, LineError, Sizing};
use crate::size::{self, Gpus};
use crate::{Malformed, array, duration};

/// The `#SBATCH` lines of one script. Of two that set the same thing, the later counts.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sbatch {
    pub name: Option<String>,
    pub time: Option<Span>,
    pub sizing: Sizing,
    pub array: Option<Array>,
    pub partition: Option<String>,
    pub log_files: LogFiles,
    pub dir: Option<String>,
    pub export: Export,
    pub no_requeue: bool,
    /// Those that Feira does not model, by name.
    pub passed_on: BTreeMap<String, SlurmOption>,
}

/// Slurm's `--export`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Export {
    /// Whether the job gets the site's environment in place of the submitter's.
    pub only_named: bool,
    /// One with no value takes the submitter's.
    pub named: Vec<(String, Option<String>)>,
}

impl Sbatch {
    pub(super) fn read(&mut self, directive: &Directive) -> Result<(), LineError> {
        let mut words = directive.words.iter().map(String::as_str).peekable();
        while let Some(word) = words.next() {
            let (known, name, attached) = split(word).map_err(|cause| directive.error(cause))?;
            let needs_value = known.map(|known| known.needs_value);
            let value = attached
                .or_else(|| words.next_if(|next| needs_value != Some(false) && !next.starts_with('-')));
            if value.is_some_and(|value| value.starts_with('='))
                || value == Some("") && words.peek().is_some()
            {
                return Err(directive.error(format!("write `--{name}=VALUE` with no spaces")));
            }
            if needs_value == Some(true) && value.is_none_or(str::is_empty) {
                return Err(directive.error(format!("`--{name}` needs a value")));
            }
            let modelled = self.model(name, value.unwrap_or_default());
            if !modelled.map_err(|cause| directive.error(format!("`--{name}`: {cause}")))? {
                let argument = value.map_or_else(|| format!("--{name}"), |value| format!("--{name}={value}"));
                let effect = known.map_or(Effect::Result, |known| known.effect);
                self.passed_on.insert(name.to_owned(), SlurmOption { argument, effect });
            }
        }
        Ok(())
    }

    /// False if the option must be passed on.
    fn model(&mut self, name: &str, value: &str) -> Result<bool, Malformed> {
        let sizing = &mut self.sizing;
        match name {
            "job-name" => self.name = Some(value.to_owned()),
            "time" => self.time = Some(duration::limit(value)?),
            "array" => self.array = Some(array::parse(value)?),
            "partition" => self.partition = Some(value.to_owned()),
            "output" => self.log_files.output = Some(value.to_owned()),
            "error" => self.log_files.error = Some(value.to_owned()),
            "open-mode" if value.starts_with(['a', 't']) => self.log_files.append = value.starts_with('a'),
            "open-mode" => return Err("it is `append` or `truncate`".into()),
            "chdir" | "workdir" => self.dir = Some(value.to_owned()),
            "export" => self.export = export(value),
            "no-requeue" | "requeue" => self.no_requeue = name == "no-requeue",
            "ntasks" => sizing.ntasks = Some(count(value)?),
            "cpus-per-task" => sizing.cpus = Some(count(value)?),
            "ntasks-per-node" | "tasks-per-node" => sizing.ntasks_per_node = Some(count(value)?),
            "nodes" => {
                let (least, most) = value.split_once('-').unwrap_or((value, value));
                let range = count(least)?..=count(most)?;
                sizing.nodes =
                    Some(Some(range).filter(|range| !range.is_empty()).ok_or("it ends before it starts")?);
            }
            "mem" => sizing.memory = Some(Sizing::memory_per_node(size::memory_mb(value)?)),
            "mem-per-cpu" => sizing.memory = Some(Memory::PerCpuMb(size::memory_mb(value)?)),
            "mem-per-gpu" => sizing.memory_per_gpu_mb = Some(size::memory_mb(value)?),
            "gpus" => sizing.gpus = Some(GpuRequest::PerJob(size::gpus(value)?)),
            "gpus-per-node" => sizing.gpus = Some(GpuRequest::PerNode(size::gpus(value)?)),
            "gpus-per-task" => sizing.gpus = Some(GpuRequest::PerTask(size::gpus(value)?)),
            "gres" => {
                let (gpus, others): (Vec<_>, Vec<_>) =
                    value.split(',').partition(|item| item.split(':').next() == Some("gpu"));
                if let Some(first) = gpus.first() {
                    sizing.gpus = Some(GpuRequest::PerNode(generic_gpus(first)?));
                }
                return Ok(gpus.len() == 1 && others.is_empty() || value.eq_ignore_ascii_case("none"));
            }
            "exclusive" if value.is_empty() => sizing.exclusive = true,
            "constraint" if !value.contains(['|', '*', '[', '(', '!']) => {
                sizing.features = value.split(['&', ',']).map(str::to_owned).collect();
            }
            "parsable" | "quiet" | "verbose" | "ignore-pbs" => {}
            "dependency" if value.contains("singleton") => {
                return Err(
                    "`singleton` goes by the job's name at Slurm, which is Feira's own; use `--after ID`"
                        .into(),
                );
            }
            "clusters" => return Err("Feira picks the cluster; use `--site NAME`".into()),
            "input" => return Err("a job's standard input is empty; redirect it inside the script".into()),
            "wait" => return Err("use `feira run`, which waits".into()),
            "test-only" => return Err("use `feira quote`, which submits nothing".into()),
            "wrap" | "help" | "usage" | "version" => return Err("it has no meaning inside a script".into()),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

/// An option, its full name, and the value that is in the same word.
pub(super) fn split(word: &str) -> Result<(Option<Known>, &str, Option<&str>), String> {
    if let Some(long) = word.strip_prefix("--").filter(|long| !long.is_empty()) {
        let (name, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
        let known = options::by_name(name)?;
        return Ok((known, known.map_or(name, |known| known.name), value));
    }
    if ["hetjob", "packjob"].contains(&word) {
        return Err("Feira does not run heterogeneous jobs; submit each part by itself".into());
    }
    let mut letters = word.strip_prefix('-').ok_or_else(|| format!("`{word}` is not an option"))?.chars();
    let known =
        letters.next().and_then(options::by_letter).ok_or_else(|| format!("`sbatch` has no `{word}`"))?;
    Ok((Some(known), known.name, Some(letters.as_str()).filter(|value| !value.is_empty())))
}

pub(super) fn count(text: &str) -> Result<u32, Malformed> {
    text.parse().ok().filter(|count| *count > 0).ok_or_else(|| "it takes a whole number from 1 up".into())
}

/// `gpu`, `gpu:2`, `gpu:a100` or `gpu:a100:2`.
fn generic_gpus(item: &str) -> Result<Gpus, Malformed> {
    match item.strip_prefix("gpu:") {
        None => size::gpus("1"),
        Some(kind) if kind.starts_with(char::is_alphabetic) && !kind.contains(':') => {
            size::gpus(&format!("{kind}:1"))
        }
        Some(rest) => size::gpus(rest),
    }
}

fn export(value: &str) -> Export {
    let is = |item: &str, word: &str| item.eq_ignore_ascii_case(word);
    let named = value.split(',').filter(|item| !["all", "none", "nil", ""].iter().any(|word| is(item, word)));
    let pair = |item: &str| match item.split_once('=') {
        Some((name, value)) => (name.to_owned(), Some(value.to_owned())),
        None => (item.to_owned(), None),
    };
    Export { only_named: !value.split(',').any(|item| is(item, "all")), named: named.map(pair).collect() }
}
