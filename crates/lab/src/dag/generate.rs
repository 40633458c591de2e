//! Made-up graphs. Tasks take 1 to 19 s and edges carry up to 200 MB, evenly spread.

use feira_formats::graph::{Edge, Graph, Task, too_many};
use rand::RngExt;

use crate::{Error, Random, named, random};

/// The parents of each of at most so many tasks.
type Shape = fn(usize, &mut Random) -> Vec<Vec<usize>>;

const SHAPES: [(&str, Shape); 5] = [
    ("random", layered),
    ("fork-join", fork_join),
    ("tree", tree),
    ("diamond", diamond),
    ("gauss", gauss),
];

/// A graph of a shape, with as many tasks up to `size` as the shape allows.
pub fn generate(shape: &str, size: &str, most_tasks: usize, seed: u64) -> Result<Graph, Error> {
    let shape = named("file or generated graph", shape, &SHAPES)?;
    let size = match size.parse::<usize>() {
        Ok(size) if size > most_tasks => return Err(Error::Input(too_many(most_tasks))),
        Ok(size @ 2..) => size,
        _ => {
            return Err(Error::Input(format!(
                "a generated graph has 2 or more tasks, and not `{size}`"
            )));
        }
    };
    let (mut random, mut graph) = (random(seed), Graph::default());
    for (child, parents) in shape(size, &mut random).into_iter().enumerate() {
        graph.tasks.push(Task {
            name: format!("t{child}"),
            runtime_s: random.random_range(1.0..19.0),
            costs_s: Vec::new(),
        });
        graph.edges.extend(parents.into_iter().map(|parent| Edge {
            parent,
            child,
            size: random.random_range(0.0..2e8),
        }));
    }
    Ok(graph)
}

/// A graph of as many layers as each has tasks. A task has up to three parents in the two layers
/// before it.
fn layered(size: usize, random: &mut Random) -> Vec<Vec<usize>> {
    let width = size.isqrt();
    let parents = |task: usize| {
        let layer = task / width * width;
        let before = layer.saturating_sub(2 * width) as u64..layer as u64;
        let count = if layer == 0 {
            0
        } else {
            random.random_range(1..=3)
        };
        let drawn = std::collections::BTreeSet::from_iter(
            (0..count).map(|_| random.random_range(before.clone()) as usize),
        );
        Vec::from_iter(drawn)
    };
    (0..size).map(parents).collect()
}

fn fork_join(size: usize, _: &mut Random) -> Vec<Vec<usize>> {
    let parents = |task| {
        if task == size - 1 && size > 2 {
            (1..task).collect()
        } else {
            (0..task.min(1)).collect()
        }
    };
    (0..size).map(parents).collect()
}

/// Binary, from its root.
fn tree(size: usize, _: &mut Random) -> Vec<Vec<usize>> {
    (0..size)
        .map(|task| Vec::from_iter(task.checked_sub(1).map(|before| before / 2)))
        .collect()
}

/// A square, in which each task needs those above it and to its left.
fn diamond(size: usize, _: &mut Random) -> Vec<Vec<usize>> {
    let side = size.isqrt();
    let parents = |task: usize| {
        task.checked_sub(side)
            .into_iter()
            .chain((!task.is_multiple_of(side)).then(|| task - 1))
            .collect()
    };
    (0..side * side).map(parents).collect()
}

/// Gaussian elimination: each step has a pivot, and an update of each column after it.
fn gauss(size: usize, _: &mut Random) -> Vec<Vec<usize>> {
    let columns = (2..)
        .take_while(|columns| (columns * columns + columns - 2) / 2 <= size)
        .last()
        .unwrap_or(2);
    let (mut parents, mut last_updates) = (Vec::<Vec<usize>>::new(), vec![None; columns]);
    for step in 0..columns - 1 {
        let pivot = parents.len();
        parents.push(Vec::from_iter(last_updates[step]));
        for last in &mut last_updates[step + 1..] {
            parents.push(
                last.replace(parents.len())
                    .into_iter()
                    .chain([pivot])
                    .collect(),
            );
        }
    }
    parents
}
