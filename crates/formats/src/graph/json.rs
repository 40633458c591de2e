//! WfFormat 1.3 to 1.5, and a table:
//! `{"cost": {TASK: [SECONDS, …]}, "edges": [[PARENT, CHILD, SECONDS]]}`.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufReader, Read};

use indexmap::IndexMap;
use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::{Draft, Task};
use crate::cells::quoted;
use crate::input::ReadError;
use crate::size::counted;

#[derive(Deserialize)]
struct Document {
    workflow: Option<Workflow>,
    cost: Option<IndexMap<String, Vec<f64>>>,
    edges: Option<Vec<(String, String, f64)>>,
}

/// Up to 1.4 it holds the tasks itself. 1.5 keeps what was planned apart from what was measured.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Workflow {
    #[serde(alias = "jobs")]
    tasks: Vec<Entry>,
    specification: Part,
    execution: Part,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    tasks: Vec<Entry>,
    files: Vec<File>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    id: Option<String>,
    name: Option<String>,
    #[serde(alias = "runtime")]
    runtime_in_seconds: Option<f64>,
    #[serde(alias = "cores")]
    core_count: Option<f64>,
    parents: BTreeSet<String>,
    children: BTreeSet<String>,
    files: Vec<File>,
    input_files: Vec<String>,
    output_files: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct File {
    id: String,
    name: String,
    link: String,
    #[serde(alias = "size")]
    size_in_bytes: f64,
}

/// The lists of tasks in a document, with nothing kept of each.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Outline {
    #[serde(alias = "specification")]
    workflow: Option<Box<Outline>>,
    #[serde(alias = "jobs")]
    tasks: Vec<IgnoredAny>,
    #[serde(deserialize_with = "count_keys")]
    cost: usize,
}

struct KeyCounter;

impl<'de> Visitor<'de> for KeyCounter {
    type Value = usize;

    fn expecting(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<usize, A::Error> {
        let mut count = 0;
        while map.next_entry::<IgnoredAny, IgnoredAny>()?.is_some() {
            count += 1;
        }
        Ok(count)
    }
}

fn count_keys<'de, D: Deserializer<'de>>(from: D) -> Result<usize, D::Error> {
    from.deserialize_map(KeyCounter)
}

impl Outline {
    fn count(&self) -> usize {
        self.tasks.len() + self.cost + self.workflow.as_deref().map_or(0, Self::count)
    }
}

pub(super) fn count_tasks(bytes: impl Read) -> Result<usize, ReadError> {
    let outline: Outline = serde_json::from_reader(BufReader::new(bytes)).map_err(damaged)?;
    Ok(outline.count())
}

pub(super) fn read(bytes: impl Read) -> Result<Draft, ReadError> {
    let draft = match serde_json::from_str(&std::io::read_to_string(bytes)?).map_err(damaged)? {
        Document {
            workflow: Some(workflow),
            ..
        } => of_workflow(workflow),
        Document {
            cost: Some(cost),
            edges: Some(edges),
            ..
        } => of_table(cost, edges),
        _ => Err("it has neither `workflow`, nor `cost` and `edges`".into()),
    };
    draft.map_err(ReadError::Unusable)
}

fn damaged(error: serde_json::Error) -> ReadError {
    ReadError::Unusable(error.to_string())
}

fn of_table(
    cost: IndexMap<String, Vec<f64>>,
    edges: Vec<(String, String, f64)>,
) -> Result<Draft, String> {
    let machines = cost.values().next().map_or(0, Vec::len).max(1);
    if let Some((name, costs)) = cost.iter().find(|(_, costs)| costs.len() != machines) {
        return Err(format!(
            "task {} has {} costs for {machines} machines",
            quoted(name),
            costs.len()
        ));
    }
    Ok(Draft {
        tasks: cost
            .into_iter()
            .map(|(name, costs_s)| Task {
                name,
                runtime_s: 0.0,
                costs_s,
            })
            .collect(),
        edges: edges
            .into_iter()
            .map(|(parent, child, size)| (parent, child, Some(size)))
            .collect(),
        ..Draft::default()
    })
}

fn of_workflow(
    Workflow {
        tasks,
        specification,
        execution,
    }: Workflow,
) -> Result<Draft, String> {
    let is_parallel = |task: &&Entry| task.core_count.is_some_and(|cores| cores > 1.0);
    let parallel = tasks
        .iter()
        .chain(&execution.tasks)
        .filter(is_parallel)
        .count() as u64;
    let measured: BTreeMap<_, _> = execution
        .tasks
        .into_iter()
        .filter_map(|task| task.id.zip(task.runtime_in_seconds))
        .collect();
    let sizes: BTreeMap<_, _> = specification
        .files
        .into_iter()
        .map(|file| (file.id, file.size_in_bytes))
        .collect();
    // What `parents` holds is the name up to 1.4, and the id after it.
    let old = tasks.into_iter().map(|task| Entry {
        id: task.name,
        name: task.id,
        ..task
    });
    let mut draft = Draft::default();
    if parallel > 0 {
        draft.remarks.push(format!("{} ran on several cores; a plan gives each task one whole machine, for its measured time", counted(parallel, "task")));
    }
    for (index, task) in old.chain(specification.tasks).enumerate() {
        let name = task
            .id
            .or(task.name.clone())
            .ok_or_else(|| format!("task {} has no id or name", index + 1))?;
        let runtime_s = task.runtime_in_seconds.or(measured.get(&name).copied());
        let runtime_s =
            runtime_s.ok_or_else(|| format!("task {} has no run time", quoted(&name)))?;
        let (outputs, inputs): (Vec<_>, Vec<_>) = task
            .files
            .into_iter()
            .partition(|file| file.link == "output");
        let mut written: BTreeMap<_, _> = outputs
            .into_iter()
            .map(|file| (file.name, file.size_in_bytes))
            .collect();
        for file in task.output_files {
            let unknown = || {
                format!(
                    "task {} writes {}, which is not among the files",
                    quoted(&name),
                    quoted(&file)
                )
            };
            written.insert(file.clone(), *sizes.get(&file).ok_or_else(unknown)?);
        }
        draft.files.push((
            inputs
                .into_iter()
                .map(|file| file.name)
                .chain(task.input_files)
                .collect(),
            written,
        ));
        draft.edges.extend(
            task.parents
                .into_iter()
                .map(|parent| (parent, name.clone(), None)),
        );
        draft.edges.extend(
            task.children
                .into_iter()
                .map(|child| (name.clone(), child, None)),
        );
        draft.aliases.extend(task.name.map(|alias| (alias, index)));
        draft.tasks.push(Task {
            name,
            runtime_s,
            costs_s: Vec::new(),
        });
    }
    Ok(draft)
}
