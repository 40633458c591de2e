//! Task graphs: WfFormat, Pegasus DAX, the Standard Task Graph Set's, and a table of costs in JSON.

mod dax;
mod json;
mod stg;
mod survey;

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read, Seek};

use crate::cells::quoted;
use crate::input::{Input, LONGEST_LINE, ReadError};
use crate::size::counted;
use survey::Limits;

/// The most tasks, unless the user raises it.
pub const MOST_TASKS: usize = 1_000_000;
/// A larger file waits on disk between its survey and its reading.
const LARGEST_IN_MEMORY: usize = 16 << 20;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub most_tasks: usize,
    /// Whether a negative time or size counts as 0. It is refused otherwise.
    pub zeroes_negatives: bool,
}

/// Tasks and what they pass to each other. It has no cycle, and no pair of tasks has two edges.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Graph {
    pub tasks: Vec<Task>,
    pub edges: Vec<Edge>,
    /// Whether the edges' sizes are seconds, and not bytes.
    pub sizes_are_times: bool,
    /// What its file says that a plan leaves out, or does not say that a plan needs.
    pub remarks: Vec<String>,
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
    remarks: Vec<String>,
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Dax,
    Stg,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            most_tasks: MOST_TASKS,
            zeroes_negatives: false,
        }
    }
}

/// Reads a file, plain or gzip, whose format is told from its content. A graph is held whole, so
/// the file is first surveyed with little memory.
pub fn read(bytes: impl Read, options: Options) -> Result<Graph, ReadError> {
    let limits = Limits::of(options.most_tasks);
    let mut copy = tempfile::spooled_tempfile(LARGEST_IN_MEMORY);
    limits.check_bytes(io::copy(&mut bytes.take(limits.bytes + 1), &mut copy)?)?;

    copy.rewind()?;
    let input = Input::open(&mut copy, LONGEST_LINE)?;
    let format = match input.head().trim_start().chars().next() {
        Some('{') => Format::Json,
        Some('<') => Format::Dax,
        Some('0'..='9' | '#') => Format::Stg,
        _ => {
            return Err(ReadError::Unusable(
                "this is no known task graph; Feira reads WfFormat, DAX, STG and its own JSON"
                    .into(),
            ));
        }
    };
    if limits.survey(input, format)? > options.most_tasks {
        copy.rewind()?;
        let input = Input::open(&mut copy, LONGEST_LINE)?;
        limits.check_tasks(match format {
            Format::Json => json::count_tasks(input)?,
            Format::Dax => dax::count_tasks(input)?,
            Format::Stg => 0,
        })?;
    }

    copy.rewind()?;
    let mut input = Input::open(copy, LONGEST_LINE)?;
    let mut draft = match format {
        Format::Json => json::read(input)?,
        Format::Dax => dax::read(input)?,
        Format::Stg => stg::read(&mut input, options.most_tasks)?,
    };
    if options.zeroes_negatives {
        draft.zero_negatives();
    }
    draft.resolve().map_err(ReadError::Unusable)
}

pub fn too_many(most: usize) -> String {
    format!("a graph may have at most {most} tasks; `--max-tasks` raises that")
}

impl Draft {
    fn zero_negatives(&mut self) {
        let times = self
            .tasks
            .iter_mut()
            .flat_map(|task| task.costs_s.iter_mut().chain([&mut task.runtime_s]));
        let sizes = self
            .files
            .iter_mut()
            .flat_map(|(_, written)| written.values_mut());
        let edges = self
            .edges
            .iter_mut()
            .filter_map(|(_, _, size)| size.as_mut());
        let negatives = Vec::from_iter(
            times
                .chain(sizes)
                .chain(edges)
                .filter(|value| **value < 0.0),
        );
        if !negatives.is_empty() {
            self.remarks.push(format!(
                "took {} as 0",
                counted(negatives.len() as u64, "negative value")
            ));
        }
        negatives.into_iter().for_each(|value| *value = 0.0);
    }

    fn resolve(mut self) -> Result<Graph, String> {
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
            read_amount(
                &format!("the run time of task {}", quoted(&task.name)),
                task.runtime_s,
            )?;
            for (what, value) in task
                .costs_s
                .iter()
                .map(|cost| ("cost", cost))
                .chain(sizes.map(|size| ("file size", size)))
            {
                read_amount(&format!("a {what} of task {}", quoted(&task.name)), *value)?;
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
                Some(size) => read_amount(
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
        let mut written = self
            .files
            .iter()
            .flat_map(|(_, written)| written.values())
            .peekable();
        if written.peek().is_some() && written.all(|size| *size == 0.0) {
            self.remarks
                .push("it gives the size of no file, so transfers cost nothing".into());
        }
        let graph = Graph {
            remarks: self.remarks,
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

/// The same for a value in a file.
fn read_amount(what: &str, value: f64) -> Result<f64, String> {
    let advice = if value < 0.0 {
        "; `--zero-negatives` takes such values as 0"
    } else {
        ""
    };
    amount(what, value).map_err(|words| words + advice)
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
