//! Machines from `pbsnodes -av`, and partitions from `qstat -Qf`.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::model::schedule::{Machine, Partition, Resources};

use super::objects::{Object, vnodes};
use crate::qsub::sum;

const OUT_OF_USE: [&str; 7] = [
    "down",
    "offline",
    "unknown",
    "stale",
    "unresolvable",
    "maintenance",
    "sleep",
];

/// A machine is a host, with all of its vnodes.
#[derive(Default)]
pub(super) struct Hosts<'a> {
    pub machines: Vec<Machine>,
    /// What the server has given out on each.
    pub assigned: Vec<Resources>,
    /// The vnodes, each with its machine.
    vnodes: BTreeMap<&'a str, (u32, &'a Object)>,
}

impl<'a> Hosts<'a> {
    pub fn new(vnodes: &'a [Object]) -> Self {
        let (mut hosts, mut indices) = (Self::default(), BTreeMap::new());
        for vnode in vnodes {
            let name = Some(vnode.text("resources_available.host")).filter(|name| !name.is_empty());
            let name = name.unwrap_or(&vnode.id);
            let index = *indices.entry(name).or_insert_with(|| {
                hosts.machines.push(Machine {
                    name: name.to_owned(),
                    ..Machine::default()
                });
                hosts.assigned.push(Resources::default());
                hosts.machines.len() - 1
            });
            let machine = &mut hosts.machines[index];
            machine.capacity = sum(machine.capacity, vnode.resources("resources_available"));
            machine.down |= OUT_OF_USE
                .iter()
                .any(|word| vnode.text("state").to_lowercase().contains(word));
            hosts.assigned[index] = sum(
                hosts.assigned[index],
                held(vnode, vnode.resources("resources_assigned")),
            );
            hosts.vnodes.insert(&vnode.id, (index as u32, vnode));
        }
        hosts
    }

    /// What each machine gives in an `exec_vnode`.
    pub fn shares(&self, text: &str) -> BTreeMap<u32, Resources> {
        let mut by_vnode = BTreeMap::<&str, Resources>::new();
        for (name, resources) in vnodes(text) {
            let share = by_vnode.entry(name).or_default();
            *share = sum(*share, resources);
        }

        let mut shares = BTreeMap::<u32, Resources>::new();
        for (name, resources) in by_vnode {
            if let Some((index, vnode)) = self.vnodes.get(name) {
                let share = shares.entry(*index).or_default();
                *share = sum(*share, held(vnode, resources));
            }
        }
        shares
    }

    /// A routing queue stands for the queues that it feeds.
    pub fn partition(&self, queue: &Object, queues: &[Object], user: &str) -> Partition {
        let feeds = |other: &&Object| {
            queue
                .list("route_destinations")
                .any(|name| name == other.id)
        };
        let mut ends = Vec::from_iter(queues.iter().filter(feeds));
        if ends.is_empty() {
            ends.push(queue);
        }
        let longest = ends
            .iter()
            .map(|end| end.span("resources_max.walltime"))
            .reduce(|a, b| a.zip(b).map(|(a, b)| a.max(b)));
        let is_listed = queue
            .list("acl_users")
            .any(|entry| entry.trim_start_matches('+').split('@').next() == Some(user));
        Partition {
            name: queue.id.clone(),
            machines: BTreeSet::from_iter(ends.iter().flat_map(|end| self.machines_of(end)))
                .into_iter()
                .collect(),
            closed: !queue.is("enabled")
                || !queue.is("started")
                || queue.is("from_route_only")
                || queue.is("acl_user_enable") && !is_listed
                || is_of_a_reservation(&queue.id),
            max_time: queue.span("resources_max.walltime").or(longest.flatten()),
            default_time: queue.span("resources_default.walltime"),
            min_nodes: queue.number("resources_min.nodect"),
            max_nodes: queue.number("resources_max.nodect"),
            max_cpus: queue.number("resources_max.ncpus"),
            max_gpus: queue.number("resources_max.ngpus"),
            exclusive: queue.text("resources_default.place").contains("excl"),
            ..Partition::default()
        }
    }

    /// A queue has the vnodes that name it, or else those that name none. Many sites tie the two by
    /// `Qlist`.
    fn machines_of(&self, queue: &Object) -> Vec<u32> {
        let has_own = self
            .vnodes
            .values()
            .any(|(_, vnode)| vnode.text("queue") == queue.id);
        let tag = queue.text("default_chunk.qlist");
        let serving = self.vnodes.values().filter(|(_, vnode)| {
            vnode.text("queue") == if has_own { queue.id.as_str() } else { "" }
                && (tag.is_empty()
                    || vnode
                        .list("resources_available.qlist")
                        .any(|item| item == tag))
        });
        serving.map(|(index, _)| *index).collect()
    }
}

/// What is taken of a vnode that has given out these resources. One that is held exclusively has
/// no free CPUs, however few its job has asked for.
fn held(vnode: &Object, given: Resources) -> Resources {
    match vnode.list("state").any(|state| state == "job-exclusive") {
        true => Resources {
            cpus: vnode.resources("resources_available").cpus,
            ..given
        },
        false => given,
    }
}

/// Such a queue is named as its reservation is: `R12`, `S13` or `M14`.
pub(super) fn is_of_a_reservation(queue: &str) -> bool {
    queue
        .strip_prefix(['R', 'S', 'M'])
        .is_some_and(|number| number.parse::<u64>().is_ok())
}
