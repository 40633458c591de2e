//! Task graphs: WfFormat, Pegasus DAX, the Standard Task Graph Set's, and a table of costs in JSON.

mod dax;
mod json;
mod stg;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;

use crate::cells::quoted;
use crate::input::{Input, LONGEST_LINE, ReadError};
use crate::size::in_words;

/// The most tasks, unless the user raises it.
pub const MOST_TASKS: usize = 1_000_000;
/// A graph's file is read whole. It may have this many bytes for each task that is allowed.
const BYTES_PER_TASK: u64 = 1024;

/// Tasks and what they pass to each other. It has no cycle, and no pair of tasks has two edges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub tasks: Vec<Task>,
    pub edges: Vec<Edge>,
    /// Whether the edges' sizes are seconds, and not bytes.
    pub sizes_are_times: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub name: String,
    /// The run time at speed 1.
    pub runtime_s: f64,
    /// The task's time on each machine, if the file gives that.
    pub costs_s: Vec<f64>,
}

/// A dependency between two tasks. Its ends are indices into [`Graph::tasks`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Edge {
    pub parent: usize,
    pub child: usize,
    pub size: f64,
}

/// A graph as a file names its parts.
#[derive(Default)]
struct Draft {
    tasks: Vec<Task>,
    /// What each task reads, and what it writes with the sizes.
    files: Vec<(BTreeSet<String>, BTreeMap<String, f64>)>,
    /// Parent, child, and the size if the files do not tell it.
    edges: Vec<(String, String, Option<f64>)>,
    /// Second names of tasks.
    aliases: BTreeMap<String, usize>,
}

/// Reads a file, plain or gzip, whose format is told from its content.
pub fn read(bytes: impl Read, most_tasks: usize) -> Result<Graph, ReadError> {
    let mut input = Input::open(bytes, LONGEST_LINE)?;
    let most_bytes = BYTES_PER_TASK.saturating_mul(most_tasks.max(MOST_TASKS) as u64);
    let start = input.head().trim_start().chars().next();
    let mut limited = (&mut input).take(most_bytes);
    let draft = match start {
        Some('{') => json::read(&mut limited, most_tasks),
        Some('<') => dax::read(&mut limited, most_tasks),
        Some('0'..='9' | '#') => Ok(stg::read(limited.get_mut(), most_tasks)?),
        _ => Err(
            "this is no known task graph; Feira reads WfFormat, DAX, STG and its own JSON".into(),
        ),
    };
    if limited.limit() == 0 {
        return Err(ReadError::Unusable(format!(
            "it is past the limit of {}; `--max-tasks` raises it",
            in_words(most_bytes)
        )));
    }
    draft.and_then(Draft::resolve).map_err(ReadError::Unusable)
}

pub fn too_many(most: usize) -> String {
    format!("a graph may have at most {most} tasks; `--max-tasks` raises that")
}

impl Draft {
    fn resolve(self) -> Result<Graph, String> {
        let mut indices: BTreeMap<&str, usize> = BTreeMap::new();
        for (index, task) in self.tasks.iter().enumerate() {
            if indices.insert(&task.name, index).is_some() {
                return Err(format!("two tasks are named {}", quoted(&task.name)));
            }
            let sizes = self
                .files
                .get(index)
                .into_iter()
                .flat_map(|(_, written)| written.values());
            amount(
                &format!("the run time of task {}", quoted(&task.name)),
                task.runtime_s,
            )?;
            for (what, value) in task
                .costs_s
                .iter()
                .map(|cost| ("cost", cost))
                .chain(sizes.map(|size| ("file size", size)))
            {
                amount(&format!("a {what} of task {}", quoted(&task.name)), *value)?;
            }
        }
        let find = |name: &str| indices.get(name).or(self.aliases.get(name)).copied();
        let mut sizes = BTreeMap::new();
        for (parent, child, size) in &self.edges {
            let missing = |task, role, name| {
                format!(
                    "task {} names the {role} {}, which is no task",
                    quoted(task),
                    quoted(name)
                )
            };
            let from = find(parent).ok_or_else(|| missing(child, "parent", parent))?;
            let to = find(child).ok_or_else(|| missing(parent, "child", child))?;
            let size = match size {
                Some(size) => amount(
                    &format!("the edge from {} to {}", quoted(parent), quoted(child)),
                    *size,
                )?,
                None => self.shared_bytes(from, to),
            };
            sizes.insert((from, to), size);
        }
        let edges = sizes
            .into_iter()
            .map(|((parent, child), size)| Edge {
                parent,
                child,
                size,
            })
            .collect();
        let graph = Graph {
            sizes_are_times: self.files.is_empty(),
            tasks: self.tasks,
            edges,
        };
        match graph.order() {
            _ if graph.tasks.is_empty() => Err("it has no tasks".into()),
            Ok(_) => Ok(graph),
            Err(cycle) => {
                let names = cycle
                    .iter()
                    .chain(cycle.first())
                    .map(|&task| quoted(&graph.tasks[task].name));
                let more = if cycle.len() >= 50 { " → …" } else { "" };
                Err(format!(
                    "these tasks form a cycle: {}{more}",
                    Vec::from_iter(names.take(50)).join(" → ")
                ))
            }
        }
    }

    /// Where writer and reader give one file different sizes, the writer's counts.
    fn shared_bytes(&self, parent: usize, child: usize) -> f64 {
        let (written, read) = (&self.files[parent].1, &self.files[child].0);
        match written.len() < read.len() {
            true => written
                .iter()
                .filter(|(name, _)| read.contains(*name))
                .fold(0.0, |sum, (_, size)| sum + size),
            false => read
                .iter()
                .filter_map(|name| written.get(name))
                .fold(0.0, |sum, size| sum + size),
        }
    }
}

/// A time or size, which is small enough that sums of such stay finite.
pub fn amount(what: &str, value: f64) -> Result<f64, String> {
    match value {
        0.0..=1e18 => Ok(value),
        ..0.0 => Err(format!("{what} is negative: {value}")),
        _ => Err(format!("{what} is no number from 0 to 1e18")),
    }
}

impl Graph {
    /// The tasks with each after its parents, or else a cycle.
    pub fn order(&self) -> Result<Vec<usize>, Vec<usize>> {
        let mut children = vec![Vec::new(); self.tasks.len()];
        let mut awaited = vec![0; self.tasks.len()];
        for edge in &self.edges {
            children[edge.parent].push(edge.child);
            awaited[edge.child] += 1;
        }
        let mut order: Vec<usize> = (0..self.tasks.len())
            .filter(|&task| awaited[task] == 0)
            .collect();
        let mut next = 0;
        while let Some(&task) = order.get(next) {
            next += 1;
            for &child in &children[task] {
                awaited[child] -= 1;
                order.extend((awaited[child] == 0).then_some(child));
            }
        }
        // Each task that is left has a parent that is left, so going back from one ends in a cycle.
        let stuck = self.edges.iter().filter(|edge| awaited[edge.parent] > 0);
        let mut back: BTreeMap<usize, usize> =
            stuck.map(|edge| (edge.child, edge.parent)).collect();
        let Some(mut task) = back.keys().next().copied() else {
            return Ok(order);
        };
        let mut path = Vec::new();
        while let Some(parent) = back.remove(&task) {
            path.push(task);
            task = parent;
        }
        Err(path
            .into_iter()
            .skip_while(|other| *other != task)
            .collect::<Vec<_>>()
            .into_iter()
            .rev()
            .collect())
    }
}

#[cfg(test)]
mod tests;
