//! Pools: machines in groups of near-equal total power.

mod balanced;
mod hierarchical;
mod regroup;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use regroup::regroup;

/// Each machine's pool, from 0 to `count - 1`. No pool is empty.
pub fn divide(powers: &[f64], count: usize, method: Method) -> Result<Vec<usize>, BadCount> {
    if count == 0 {
        return Err(BadCount::None);
    }
    if count > powers.len() {
        return Err(BadCount::TooMany {
            pools: count,
            machines: powers.len(),
        });
    }
    let units = in_units(powers);
    let pools = match method {
        Method::Balanced => balanced::divide(&units, count),
        Method::Hierarchical => hierarchical::divide(&units, count),
    };
    Ok(membership(&pools, powers.len()))
}

/// The plain rival of [`Method::Balanced`]: the strongest machine left goes to the weakest pool.
pub fn largest_first(powers: &[f64], count: usize) -> Vec<usize> {
    let mut pools = vec![Pool::default(); count.max(1)];
    deal(&in_units(powers), (0..powers.len()).collect(), &mut pools);
    membership(&pools, powers.len())
}

/// The power of each pool.
pub fn totals(powers: &[f64], pools: &[usize]) -> Vec<f64> {
    let mut totals = vec![0.0; pools.iter().max().map_or(0, |last| last + 1)];
    for (power, &pool) in powers.iter().zip(pools) {
        totals[pool] += power;
    }
    totals
}

/// The largest total less the smallest, as a share of their mean.
pub fn spread(totals: &[f64]) -> f64 {
    let mean = totals.iter().sum::<f64>() / totals.len() as f64;
    let (least, most) = totals.iter().fold((f64::MAX, 0.0), |(least, most), &t| {
        (t.min(least), t.max(most))
    });
    if mean > 0.0 {
        (most - least) / mean
    } else {
        0.0
    }
}

/// The usual number of pools: about as many as each has machines.
pub fn usual_count(machines: usize) -> usize {
    machines.isqrt().max(1)
}

pub fn name(index: usize) -> String {
    format!("pool-{}", index + 1)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// The most even totals that a search finds.
    #[default]
    Balanced,
    /// Joins the groups that are farthest apart in power, round by round.
    Hierarchical,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the methods are balanced and hierarchical")]
pub struct BadMethod;

impl FromStr for Method {
    type Err = BadMethod;

    fn from_str(text: &str) -> Result<Self, BadMethod> {
        let named = |method: &Self| method.to_string().eq_ignore_ascii_case(text);
        [Self::Balanced, Self::Hierarchical]
            .into_iter()
            .find(named)
            .ok_or(BadMethod)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Balanced => "balanced",
            Self::Hierarchical => "hierarchical",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadCount {
    #[error("the count of pools is 0: ask for at least 1")]
    None,
    #[error(
        "more pools ({pools}) than machines ({machines}): every pool needs a machine, so ask for fewer"
    )]
    TooMany { pools: usize, machines: usize },
}

/// Power as a whole number, so that sums are exact and every search ends.
type Units = i64;

fn in_units(powers: &[f64]) -> Vec<Units> {
    const FLEET: f64 = (1u64 << 60) as f64;
    let sound = powers.iter().map(|&power| {
        if (0.0..1e200).contains(&power) {
            power
        } else {
            0.0
        }
    });
    let total = sound.clone().sum::<f64>().max(f64::MIN_POSITIVE);
    sound
        .map(|power| (power / total * FLEET) as Units)
        .collect()
}

#[derive(Clone, Default)]
struct Pool {
    total: Units,
    machines: Vec<usize>,
}

impl Pool {
    fn add(&mut self, machine: usize, units: &[Units]) {
        self.total += units[machine];
        self.machines.push(machine);
    }
}

/// Gives each of `machines`, strongest first, to the pool that is then the weakest.
fn deal(units: &[Units], mut machines: Vec<usize>, pools: &mut [Pool]) {
    machines.sort_unstable_by_key(|&machine| (Reverse(units[machine]), machine));
    let rank = |pool: &Pool, index| Reverse((pool.total, pool.machines.len(), index));
    let mut weakest: BinaryHeap<_> = pools
        .iter()
        .enumerate()
        .map(|(index, pool)| rank(pool, index))
        .collect();
    for machine in machines {
        let mut first = weakest.peek_mut().expect("there is a pool");
        let Reverse((_, _, index)) = *first;
        pools[index].add(machine, units);
        *first = rank(&pools[index], index);
    }
}

fn membership(pools: &[Pool], machines: usize) -> Vec<usize> {
    let mut membership = vec![0; machines];
    for (index, pool) in pools.iter().enumerate() {
        pool.machines
            .iter()
            .for_each(|&machine| membership[machine] = index);
    }
    membership
}

/// Takes out the groups that have a pool's share of the power already, to which nothing should be
/// added. Both lists are ordered from the weakest.
fn take_full(groups: &mut Vec<Pool>, mut count: usize) -> Vec<Pool> {
    let mut left: Units = groups.iter().map(|group| group.total).sum();
    let mut kept = groups.len();
    while count > 1 && groups[kept - 1].total > left / count as Units {
        kept -= 1;
        count -= 1;
        left -= groups[kept].total;
    }
    groups.split_off(kept)
}

/// Each machine as a group of its own, the weakest first.
fn singles(units: &[Units]) -> Vec<Pool> {
    let mut groups: Vec<_> = (0..)
        .zip(units)
        .map(|(machine, &total)| Pool {
            total,
            machines: vec![machine],
        })
        .collect();
    groups.sort_by_key(|group| group.total);
    groups
}
