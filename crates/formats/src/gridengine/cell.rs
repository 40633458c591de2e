//! A cell's settings, from `qconf` and `qselect`.

use std::collections::BTreeSet;

use feira_core::Span;

use crate::duration;

/// The names under which sites hand out memory and GPUs, the likeliest first.
const MEMORY: [&str; 5] = ["m_mem_free", "mem_free", "virtual_free", "h_rss", "mem"];
/// This one limits a job's address space, which is far larger than the memory that it uses.
pub(super) const ADDRESS_SPACE: &str = "h_vmem";
const GPUS: [&str; 4] = ["gpu", "gpus", "ngpus", "gpu_card"];

/// What seldom changes.
#[derive(Clone, Debug, Default)]
pub struct Cell {
    pub(super) memory: Option<Consumable>,
    pub(super) address_space: Option<Consumable>,
    pub(super) gpus: Option<Consumable>,
    /// The resource by which a job asks for whole machines.
    pub(super) exclusive: Option<String>,
    pub(super) interval: Span,
    /// The queues that the agent's account may use.
    open: BTreeSet<String>,
    pub environments: Vec<Environment>,
}

/// A resource that the cell counts out to jobs.
#[derive(Clone, Debug)]
pub(super) struct Consumable {
    pub name: String,
    pub per_slot: bool,
}

/// A parallel environment: a way to get several slots.
#[derive(Clone, Debug)]
pub struct Environment {
    pub(super) name: String,
    pub(super) rule: Rule,
    pub(super) queues: BTreeSet<String>,
}

/// How an environment spreads a job's slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rule {
    OneMachine,
    Anywhere,
    EachMachine(u64),
}

impl Cell {
    /// Reads the cell from `qconf -sc`, `qconf -ssconf` and `qselect -U USER`.
    pub fn read(complexes: &str, scheduler: &str, open: &str) -> Self {
        let rows = complexes.lines().filter(|line| !line.starts_with('#'));
        let rows: Vec<Vec<&str>> = rows.map(|line| line.split_whitespace().collect()).collect();
        let consumable = |names: &[&str]| {
            names.iter().find_map(|wanted| {
                rows.iter().find_map(|row| match row[..] {
                    [name, _, _, _, requestable, kind, ..]
                        if name == *wanted && requestable != "NO" =>
                    {
                        (kind != "NO").then(|| Consumable {
                            name: name.to_owned(),
                            per_slot: kind == "YES",
                        })
                    }
                    _ => None,
                })
            })
        };
        Self {
            memory: consumable(&MEMORY),
            address_space: consumable(&[ADDRESS_SPACE]),
            gpus: consumable(&GPUS),
            exclusive: rows
                .iter()
                .find(|row| row.get(3) == Some(&"EXCL"))
                .map(|row| row[0].to_owned()),
            interval: duration::seconds_or_clock(setting(scheduler, "schedule_interval"))
                .unwrap_or(Span::from_secs(15)),
            open: queue_names(open),
            environments: Vec::new(),
        }
    }

    /// The value of `qstat -F`.
    pub fn watched_resources(&self) -> String {
        self.gpus.as_ref().map_or("h_rt,s_rt".into(), |gpus| {
            format!("h_rt,s_rt,{}", gpus.name)
        })
    }

    /// The value of `qhost -F`: the resources that a host's `complex_values` may cap.
    pub fn capped_resources(&self) -> String {
        format!(
            "slots,{}",
            self.counted_memory()
                .map_or(ADDRESS_SPACE, |memory| &memory.name)
        )
    }

    /// The resource by which the cell counts a host's memory.
    pub(super) fn counted_memory(&self) -> Option<&Consumable> {
        self.memory.as_ref().or(self.address_space.as_ref())
    }

    pub(super) fn is_open(&self, queue: &str) -> bool {
        self.open.contains(queue)
    }

    pub(super) fn environments_of(
        &self,
        queue: &str,
    ) -> impl Iterator<Item = &Environment> + Clone {
        self.environments
            .iter()
            .filter(move |found| queue.is_empty() || found.queues.contains(queue))
    }
}

impl Environment {
    /// Reads a parallel environment from `qconf -sp NAME` and `qselect -pe NAME`.
    pub fn read(settings: &str, queues: &str) -> Self {
        let rule = match setting(settings, "allocation_rule") {
            "$pe_slots" => Rule::OneMachine,
            other => other
                .parse()
                .ok()
                .filter(|slots| *slots > 0)
                .map_or(Rule::Anywhere, Rule::EachMachine),
        };
        Self {
            name: setting(settings, "pe_name").to_owned(),
            rule,
            queues: queue_names(queues),
        }
    }
}

fn setting<'a>(text: &'a str, key: &str) -> &'a str {
    let mut pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs
        .find(|(name, _)| *name == key)
        .map_or("", |(_, value)| value.trim())
}

fn queue_names(instances: &str) -> BTreeSet<String> {
    instances
        .lines()
        .filter_map(|line| Some(line.trim().split_once('@')?.0.to_owned()))
        .collect()
}
