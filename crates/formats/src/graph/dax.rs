//! Pegasus DAX. Version 2 has a run time as an attribute, and version 3 as a profile.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use serde::Deserialize;

use super::{Draft, Task, too_many};
use crate::cells::quoted;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    job: Vec<Job>,
    child: Vec<Relative>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Job {
    #[serde(rename = "@id")]
    id: String,
    #[serde(rename = "@runtime")]
    runtime: Option<String>,
    profile: Vec<Profile>,
    uses: Vec<File>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Profile {
    #[serde(rename = "@key")]
    key: String,
    #[serde(rename = "$text")]
    value: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    #[serde(rename = "@file")]
    file: Option<String>,
    #[serde(rename = "@name")]
    name: String,
    #[serde(rename = "@link")]
    link: String,
    #[serde(rename = "@size")]
    size: Option<String>,
}

#[derive(Deserialize)]
struct Relative {
    #[serde(rename = "@ref")]
    id: String,
    #[serde(default)]
    parent: Vec<Parent>,
}

#[derive(Deserialize)]
struct Parent {
    #[serde(rename = "@ref")]
    id: String,
}

pub(super) fn read(bytes: impl BufRead, most_tasks: usize) -> Result<Draft, String> {
    let mut reader = quick_xml::de::Deserializer::from_reader(bytes);
    let document = Document::deserialize(&mut reader).map_err(|error| {
        format!(
            "near byte {}: {error}",
            reader.get_ref().get_ref().buffer_position()
        )
    })?;
    if document.job.len() > most_tasks {
        return Err(too_many(most_tasks));
    }
    // A text that is no number is refused later, with its task's name.
    let number = |text: String| text.trim().parse().unwrap_or(f64::NAN);
    let mut draft = Draft::default();
    for job in document.job {
        let profile = job
            .profile
            .into_iter()
            .find(|profile| profile.key == "runtime");
        let runtime = job.runtime.or(profile.map(|profile| profile.value));
        let runtime_s =
            number(runtime.ok_or_else(|| format!("task {} has no run time", quoted(&job.id)))?);
        let (mut read, mut written) = <(BTreeSet<_>, BTreeMap<_, _>)>::default();
        for file in job.uses {
            let name = file.file.unwrap_or(file.name);
            read.extend((file.link != "output").then(|| name.clone()));
            written.extend((file.link != "input").then(|| (name, file.size.map_or(0.0, number))));
        }
        draft.files.push((read, written));
        draft.tasks.push(Task {
            name: job.id,
            runtime_s,
            costs_s: Vec::new(),
        });
    }
    for child in document.child {
        draft.edges.extend(
            child
                .parent
                .into_iter()
                .map(|parent| (parent.id, child.id.clone(), None)),
        );
    }
    Ok(draft)
}
