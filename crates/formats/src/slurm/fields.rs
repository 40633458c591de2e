//! The `Key=value` records of `scontrol -o`, and the values that Slurm's programs share.

use std::collections::BTreeMap;
use std::str::FromStr;

use feira_core::model::schedule::Resources;
use feira_core::{Instant, Span};

use crate::{duration, size};

/// One record. Of two keys alike the first counts, since free text such as a comment comes last.
#[derive(Debug, Default)]
pub struct Fields<'a>(BTreeMap<&'a str, &'a str>);

impl<'a> Fields<'a> {
    pub fn new(words: impl Iterator<Item = &'a str>) -> Self {
        let mut fields = BTreeMap::new();
        for (key, value) in words.filter_map(|word| word.split_once('=')) {
            fields.entry(key).or_insert(value);
        }
        Self(fields)
    }

    /// The lines that start with `key`.
    pub fn records(text: &'a str, key: &'a str) -> impl Iterator<Item = Self> {
        let lines = text
            .lines()
            .filter(move |line| line.split_once('=').is_some_and(|(first, _)| first == key));
        lines.map(|line| Self::new(line.split_whitespace()))
    }

    /// A list of trackable resources: `cpu=6,mem=6G,gres/gpu=1`.
    pub fn tres(list: &'a str) -> Self {
        Self::new(list.split(','))
    }

    /// Empty if it is absent or unset.
    pub fn text(&self, key: &str) -> &'a str {
        self.0.get(key).copied().map_or("", given)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key).parse().ok()
    }

    pub fn list(&self, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.text(key).split(',').filter(|item| !item.is_empty())
    }

    /// The type of the GPUs in a list of trackable resources, if it has one alone.
    pub fn gpu_type(&self) -> Option<String> {
        let mut types = self
            .0
            .keys()
            .filter_map(|key| key.strip_prefix("gres/gpu:"));
        types
            .next()
            .filter(|_| types.next().is_none())
            .map(str::to_owned)
    }

    /// The resources in a list of trackable resources.
    pub fn resources(&self) -> Resources {
        let typed = self
            .0
            .iter()
            .filter(|(key, _)| key.starts_with("gres/gpu:"));
        let typed = typed
            .filter_map(|(_, count)| count.parse::<u32>().ok())
            .fold(0, u32::saturating_add);
        Resources {
            cpus: self.number("cpu").unwrap_or(0),
            memory_mb: size::memory_mb(self.text("mem")).unwrap_or(0),
            gpus: self.number("gres/gpu").unwrap_or(typed),
        }
    }
}

/// Empty in place of Slurm's words for nothing.
pub fn given(value: &str) -> &str {
    if ["(null)", "N/A", "n/a", "None", "NONE", "Unknown"].contains(&value) {
        ""
    } else {
        value
    }
}

pub fn instant(text: &str) -> Option<Instant> {
    text.parse()
        .ok()
        .filter(|seconds| *seconds > 0)
        .map(Instant::from_secs)
}

/// Reads a time limit, and gives None for `UNLIMITED` and its kin.
pub fn span(text: &str) -> Option<Span> {
    duration::slurm(text)
}

/// The GPUs in a list of generic resources, such as `gpu:a100:4(S:0-1),mps:100` or `gres/gpu=2`.
/// They have a type only if all have the same.
pub fn gpus(list: &str) -> size::Gpus {
    let found = gpus_by_type(list);
    let kind = found
        .keys()
        .next()
        .filter(|kind| found.len() == 1 && !kind.is_empty());
    size::Gpus {
        count: found.values().copied().fold(0, u32::saturating_add),
        kind: kind.cloned(),
    }
}

/// The same by their types, with an empty name for those that have none.
pub fn gpus_by_type(list: &str) -> BTreeMap<String, u32> {
    let mut found = BTreeMap::<String, u32>::new();
    for item in list.split(',') {
        let item = item.split('(').next().unwrap_or_default();
        let mut parts = item
            .split([':', '/', '='])
            .skip_while(|part| *part == "gres");
        if parts.next() == Some("gpu") {
            let parts: Vec<&str> = parts.filter(|part| *part != "no_consume").collect();
            let count = parts.last().and_then(|last| last.parse::<u32>().ok());
            let kind = parts
                .first()
                .filter(|_| parts.len() > usize::from(count.is_some()));
            let sum = found
                .entry(kind.copied().unwrap_or_default().to_owned())
                .or_default();
            *sum = sum.saturating_add(count.unwrap_or(1));
        }
    }
    found
}
