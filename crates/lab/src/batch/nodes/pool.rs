//! What is free on each node, and which nodes a job gets.

use std::cmp::Reverse;

use feira_core::model::schedule::{Resources, Share};
use fixedbitset::FixedBitSet;

use crate::site::layout::Footprint;

/// What is free on each node at one instant.
#[derive(Clone)]
pub(super) struct Pool {
    free: Vec<Resources>,
    /// The nodes that have a free CPU, and the sum of those CPUs.
    pub with_room: FixedBitSet,
    pub cpus: u32,
}

impl Pool {
    pub fn new(nodes: &[Resources]) -> Self {
        let mut with_room = FixedBitSet::with_capacity(nodes.len());
        with_room.insert_range(..);
        Self {
            free: nodes.to_vec(),
            with_room,
            cpus: nodes.iter().map(|node| node.cpus).sum(),
        }
    }

    pub fn take(&mut self, shares: &[Share]) {
        for share in shares {
            let free = &mut self.free[share.machine as usize];
            *free = free.less(share.resources);
            self.with_room.set(share.machine as usize, free.cpus > 0);
            self.cpus -= share.resources.cpus;
        }
    }

    pub fn give_back(&mut self, shares: &[Share]) {
        for share in shares {
            let free = &mut self.free[share.machine as usize];
            *free = free.plus(share.resources);
            self.with_room.insert(share.machine as usize);
            self.cpus += share.resources.cpus;
        }
    }

    /// Whether a job fits what is free on some nodes.
    pub fn holds(&self, footprint: Footprint, nodes: &FixedBitSet) -> bool {
        let mut parts = 0;
        nodes.ones().any(|node| {
            parts += footprint.parts_in(self.free[node]);
            parts >= footprint.parts()
        })
    }

    /// The shares of a job that fits some nodes. It gets as few nodes as will do, and of those that
    /// would do alike, the ones that leave the fewest GPUs and CPUs free.
    pub fn choose(&self, footprint: Footprint, nodes: &FixedBitSet) -> Vec<Share> {
        let rooms = nodes
            .ones()
            .map(|node| (footprint.parts_in(self.free[node]), node));
        let mut rooms = Vec::from_iter(rooms.filter(|(parts, _)| *parts > 0));
        let slack = |node: usize| (self.free[node].gpus, self.free[node].cpus, node);
        let share = |node: usize, parts: u32| Share {
            machine: node as u32,
            resources: footprint.share(parts),
        };

        let (mut shares, mut left) = (Vec::new(), footprint.parts());
        if rooms.iter().all(|(parts, _)| *parts < left) {
            rooms.sort_unstable_by_key(|&(parts, node)| (Reverse(parts), slack(node)));
            while let Some(&(parts, node)) =
                rooms.get(shares.len()).filter(|(parts, _)| *parts < left)
            {
                shares.push(share(node, parts));
                left -= parts;
            }
        }
        let for_the_rest = rooms[shares.len()..]
            .iter()
            .filter(|(parts, _)| *parts >= left);
        let tightest = for_the_rest
            .map(|(_, node)| *node)
            .min_by_key(|node| slack(*node));
        shares.extend(tightest.map(|node| share(node, left)));
        shares
    }
}
