//! Pools built from below, by joining the groups that are farthest apart in power.
//!
//! A group joins once in a round. Otherwise the strongest would swallow all the others, one by one.

use super::{Pool, Units, singles, take_full};

pub(super) fn divide(units: &[Units], count: usize) -> Vec<Pool> {
    let mut pools = Vec::new();
    let mut groups = singles(units);
    loop {
        pools.extend(take_full(&mut groups, count - pools.len()));
        let wanted = count - pools.len();
        if groups.len() == wanted {
            pools.append(&mut groups);
            return pools;
        }
        // The strongest sit this round out, so that every later one can halve the groups exactly.
        let after = wanted << ((groups.len() - 1) / wanted).ilog2();
        let joins = groups.len() - after;
        let (weak, rest) = groups.split_at_mut(joins);
        for (weak, strong) in weak.iter_mut().rev().zip(rest) {
            strong.total += weak.total;
            strong.machines.append(&mut weak.machines);
        }
        groups.drain(..joins);
        groups.sort_by_key(|group| group.total);
    }
}
