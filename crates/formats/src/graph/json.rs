//! WfFormat 1.3 to 1.5, and a table:
//! `{"cost": {TASK: [SECONDS, …]}, "edges": [[PARENT, CHILD, SECONDS]]}`.

use std::collections::BTreeMap;
use std::io::BufRead;

use indexmap::IndexMap;
use serde::Deserialize;

use super::{Draft, Task, too_many};
use crate::cells::quoted;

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
    parents: Vec<String>,
    children: Vec<String>,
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

pub(super) fn read(bytes: impl BufRead, most_tasks: usize) -> Result<Draft, String> {
    let document: Document = serde_json::from_reader(std::io::BufReader::new(bytes))
        .map_err(|error| error.to_string())?;
    let draft = match document {
        Document {
            workflow: Some(workflow),
            ..
        } => of_workflow(workflow)?,
        Document {
            cost: Some(cost),
            edges: Some(edges),
            ..
        } => of_table(cost, edges)?,
        _ => return Err("it has neither `workflow`, nor `cost` and `edges`".into()),
    };
    if draft.tasks.len() > most_tasks {
        Err(too_many(most_tasks))
    } else {
        Ok(draft)
    }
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
