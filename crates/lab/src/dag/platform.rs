//! The machines and links that a graph runs on, as a TOML file or options state them.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use feira_formats::graph::{Graph, amount};
use serde::{Deserialize, Serialize};

use super::problem::{Link, Overheads, Problem};
use crate::source::Sources;
use crate::{Error, named};

const MOST_MACHINES: usize = 4096;
/// The most tasks times machines.
const MOST_COSTS: usize = 200_000_000;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Platform {
    pub speeds: Vec<f64>,
    /// Each task's seconds on each machine, in place of speeds.
    pub costs: BTreeMap<String, Vec<f64>>,
    /// The bandwidth of every link that has none of its own, in bytes a second.
    pub bandwidth: Option<f64>,
    pub latency_s: f64,
    #[serde(rename = "link")]
    pub links: Vec<LinkSettings>,
    pub model: Option<Model>,
    pub send_s: f64,
    pub receive_s: f64,
    /// LogP's least time from one message of a machine to its next.
    pub gap_s: f64,
}

/// A link that goes both ways between two machines.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LinkSettings {
    between: [usize; 2],
    bandwidth: Option<f64>,
    latency_s: Option<f64>,
}

/// What a transfer costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    /// Latency, and size over bandwidth.
    Latency,
    /// A message takes that, and time of the machines at both ends.
    LogP,
}

impl FromStr for Model {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self, Error> {
        named(
            "model",
            name,
            &[("latency", Self::Latency), ("logp", Self::LogP)],
        )
    }
}

impl Platform {
    /// A file of TOML, or a graph in JSON whose table of costs is taken.
    pub fn read(path: &Path, sources: &mut Sources) -> Result<Self, Error> {
        if path
            .extension()
            .is_some_and(|extension| extension == "json")
        {
            let costs = sources
                .graph(path, 0)?
                .tasks
                .into_iter()
                .map(|task| (task.name, task.costs_s));
            return Ok(Self {
                costs: costs.collect(),
                ..Self::default()
            });
        }
        sources.settings(path)
    }

    /// `model` is by default the platform's, or else `latency`.
    pub fn problem(&self, graph: &Graph, model: Option<Model>) -> Result<Problem, Error> {
        let (costs, by_speed) = self.costs(graph).map_err(Error::Input)?;
        let links = self
            .links(costs.len() / graph.tasks.len(), graph.sizes_are_times)
            .map_err(Error::Input)?;
        let held = |name, time| {
            amount(name, time)
                .and(amount("`gap_s`", self.gap_s))
                .map(|gap| gap.max(time))
                .map_err(Error::Input)
        };
        let overheads = Overheads {
            send_s: held("`send_s`", self.send_s)?,
            receive_s: held("`receive_s`", self.receive_s)?,
        };
        Ok(Problem {
            speeds: by_speed.then(|| self.speeds.clone()),
            overheads: (model.or(self.model) == Some(Model::LogP)).then_some(overheads),
            ..Problem::new(graph, costs, links)?
        })
    }

    /// Each task's cost on each machine, and whether the costs come from speeds.
    fn costs(&self, graph: &Graph) -> Result<(Vec<f64>, bool), String> {
        let own = graph
            .tasks
            .first()
            .map(|task| &task.costs_s)
            .filter(|costs| !costs.is_empty());
        let table = self.costs.values().next().or(own);
        let machines = table.map_or(self.speeds.len(), Vec::len);
        if machines == 0 {
            return Err("give the machines, as in `--speeds 1,1,2`, or a `--platform`".into());
        }
        if machines > MOST_MACHINES || machines * graph.tasks.len() > MOST_COSTS {
            return Err(format!(
                "there may be at most {MOST_MACHINES} machines, and {MOST_COSTS} tasks times machines"
            ));
        }
        if table.is_some() && !self.speeds.is_empty() && self.speeds.len() != machines {
            return Err(format!(
                "there are {} speeds, but costs for {machines} machines",
                self.speeds.len()
            ));
        }
        if let Some(machine) = self
            .speeds
            .iter()
            .position(|speed| !(1e-9..=1e18).contains(speed))
        {
            return Err(format!(
                "the speed of machine {machine} must be a number above 0"
            ));
        }
        let names = std::collections::BTreeSet::from_iter(
            graph
                .tasks
                .iter()
                .map(|task| &task.name)
                .filter(|_| !self.costs.is_empty()),
        );
        if let Some(name) = self.costs.keys().find(|name| !names.contains(name)) {
            return Err(format!(
                "the platform has costs for `{name}`, which is no task"
            ));
        }
        let mut costs = Vec::with_capacity(machines * graph.tasks.len());
        for task in &graph.tasks {
            let row = table.map(|_| self.costs.get(&task.name).unwrap_or(&task.costs_s));
            if let Some(row) = row.filter(|row| row.len() != machines) {
                return Err(format!(
                    "task `{}` has {} costs for {machines} machines",
                    task.name,
                    row.len()
                ));
            }
            row.into_iter().flatten().try_for_each(|cost| {
                amount(&format!("a cost of task `{}`", task.name), *cost).map(drop)
            })?;
            let speed = |machine| self.speeds.get(machine).unwrap_or(&1.0);
            costs
                .extend((0..machines).map(|machine| {
                    row.map_or(task.runtime_s, |row| row[machine]) / speed(machine)
                }));
        }
        Ok((costs, table.is_none()))
    }

    fn links(&self, machines: usize, sizes_are_times: bool) -> Result<Vec<Link>, String> {
        let link = |bandwidth: Option<f64>, latency_s| match bandwidth
            .or(self.bandwidth)
            .or(sizes_are_times.then_some(1.0))
        {
            Some(bandwidth) if bandwidth.is_nan() || bandwidth < 1e-9 => {
                Err(format!("a bandwidth must be above 0, and not {bandwidth}"))
            }
            bandwidth => Ok(Link {
                latency_s: amount("a latency", latency_s)?,
                per_byte_s: bandwidth.map_or(0.0, f64::recip),
            }),
        };
        let mut links = vec![link(None, self.latency_s)?; machines * machines];
        for (
            index,
            LinkSettings {
                between: [one, other],
                bandwidth,
                latency_s,
            },
        ) in (1..).zip(self.links.iter().copied())
        {
            if one.max(other) >= machines {
                return Err(format!(
                    "link {index} names machine {}, but they count from 0 to {}",
                    one.max(other),
                    machines - 1
                ));
            }
            let own = link(bandwidth, latency_s.unwrap_or(self.latency_s))
                .map_err(|cause| format!("link {index}: {cause}"))?;
            (links[one * machines + other], links[other * machines + one]) = (own, own);
        }
        links
            .iter_mut()
            .step_by(machines + 1)
            .for_each(|link| *link = Link::default());
        Ok(links)
    }
}
