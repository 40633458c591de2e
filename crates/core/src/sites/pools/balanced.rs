//! The most even pools that a bounded search finds.
//!
//! It starts from largest-first, and lets two pools at a time trade machines. A trade only ever
//! brings the two closer, so the result is never less even than the start.

use std::collections::BTreeSet;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::{Pool, Units, deal, singles, take_full};

/// How many of a pool's machines are on offer in one trade. Every subset of them is weighed.
const ON_OFFER: usize = 9;
/// The search's allowance, in subsets weighed. Counting these and not time gives the same pools on
/// any machine.
const EFFORT: usize = 12_000_000;
/// What a trade costs besides its subsets.
const OVERHEAD: usize = 48;
/// Totals that differ by one part in this many are equal: no inventory is more exact.
const PRECISION: Units = 10_000_000;

pub(super) fn divide(units: &[Units], count: usize) -> Vec<Pool> {
    let mut rest = singles(units);
    let mut full = take_full(&mut rest, count);
    let mut pools = vec![Pool::default(); count - full.len()];
    deal(
        units,
        rest.iter().map(|single| single.machines[0]).collect(),
        &mut pools,
    );
    if pools.len() > 1 && rest.len() > pools.len() {
        // A handful of machines has few partitions to try.
        let effort = EFFORT.min(rest.len().saturating_pow(3).saturating_mul(100));
        pools = Search {
            units,
            effort,
            random: Xoshiro256PlusPlus::seed_from_u64(0),
        }
        .improve(pools, extremes(&full).1);
    }
    full.append(&mut pools);
    full
}

struct Search<'a> {
    units: &'a [Units],
    effort: usize,
    random: Xoshiro256PlusPlus,
}

impl Search<'_> {
    fn improve(&mut self, mut best: Vec<Pool>, largest_full: Units) -> Vec<Pool> {
        let close_enough = best[0].total / PRECISION;
        let unevenness = |pools: &[Pool]| {
            let (least, most) = extremes(pools);
            (most.max(largest_full) - least, most - least)
        };
        self.settle(&mut best, close_enough);
        // Where no two pools can do better, three or more often can: upset a few, and let them
        // settle again.
        while self.effort > 0 && unevenness(&best).1 > close_enough {
            let mut trial = best.clone();
            self.effort = self
                .effort
                .saturating_sub(self.units.len() + OVERHEAD * trial.len());
            self.upset(&mut trial);
            self.upset(&mut trial);
            self.settle(&mut trial, close_enough);
            if unevenness(&trial) <= unevenness(&best) {
                best = trial;
            }
        }
        best
    }

    /// Trades until the pools are even, or a long run of tries has found nothing.
    fn settle(&mut self, pools: &mut [Pool], close_enough: Units) {
        let mut ranked: BTreeSet<(Units, usize)> =
            pools.iter().map(|pool| pool.total).zip(0..).collect();
        let mut failures = 0;
        while self.effort > 0 && failures < 6 * pools.len() {
            let (&(least, weakest), &(most, strongest)) =
                ranked.first().zip(ranked.last()).expect("there are pools");
            if most - least <= close_enough {
                return;
            }
            // The extremes make the spread. Trades among the others give them new partners.
            let any = self.random.random_range(0..pools.len());
            let one = [weakest, strongest, any][self.random.random_range(0..3)];
            let other = self.other_than(one, pools.len());
            let before = [one, other].map(|index| (pools[index].total, index));
            if self.trade(pools.get_disjoint_mut([one, other]).expect("they differ")) {
                failures = 0;
                for (total, index) in before {
                    ranked.remove(&(total, index));
                    ranked.insert((pools[index].total, index));
                }
            } else {
                failures += 1;
            }
        }
    }

    /// Makes the trade that leaves the two closest, among some machines of each. False if none
    /// helps.
    fn trade(&mut self, [one, other]: [&mut Pool; 2]) -> bool {
        let (given, taken) = (self.offers(one), self.offers(other));
        self.effort = self
            .effort
            .saturating_sub(OVERHEAD + given.len() + taken.len());
        let gap = one.total - other.total;
        let (mut closest, mut best) = (gap.abs(), None);
        let (mut i, mut j) = (0, 0);
        while let (Some(give), Some(take)) = (given.get(i), taken.get(j)) {
            let after = gap - 2 * (give.total - take.total);
            if after.abs() < closest {
                (closest, best) = (after.abs(), Some((give.positions, take.positions)));
            }
            i += usize::from(after > 0);
            j += usize::from(after <= 0);
        }
        best.map(|(give, take)| self.exchange(one, give, other, take))
            .is_some()
    }

    /// Draws some of the pool's machines, and lists their subsets from the weakest.
    fn offers(&mut self, pool: &mut Pool) -> Vec<Subset> {
        let offered = pool.machines.len().min(ON_OFFER);
        self.draw(pool, offered);
        let mut subsets = Vec::with_capacity(1 << offered);
        subsets.push(Subset {
            total: 0,
            positions: 0,
        });
        for (position, &machine) in pool.machines.iter().rev().take(offered).enumerate() {
            add_to_each(
                &mut subsets,
                Subset {
                    total: self.units[machine],
                    positions: 1 << position,
                },
            );
        }
        subsets
    }

    /// Brings `count` random machines to the pool's end.
    fn draw(&mut self, pool: &mut Pool, count: usize) {
        for position in (0..pool.machines.len()).rev().take(count) {
            pool.machines
                .swap(position, self.random.random_range(0..=position));
        }
    }

    fn upset(&mut self, pools: &mut [Pool]) {
        let one = self.random.random_range(0..pools.len());
        let other = self.other_than(one, pools.len());
        let [one, other] = pools.get_disjoint_mut([one, other]).expect("they differ");
        self.draw(one, 1);
        self.draw(other, 1);
        self.exchange(one, 1, other, 1);
    }

    fn exchange(&self, one: &mut Pool, give: u16, other: &mut Pool, take: u16) {
        let (given, taken) = (self.withdraw(one, give), self.withdraw(other, take));
        given
            .into_iter()
            .for_each(|machine| other.add(machine, self.units));
        taken
            .into_iter()
            .for_each(|machine| one.add(machine, self.units));
    }

    fn withdraw(&self, pool: &mut Pool, positions: u16) -> Vec<usize> {
        let size = pool.machines.len();
        let chosen = (0..ON_OFFER).filter(|position| positions >> position & 1 == 1);
        let machines: Vec<_> = chosen
            .map(|position| pool.machines.swap_remove(size - 1 - position))
            .collect();
        pool.total -= machines
            .iter()
            .map(|&machine| self.units[machine])
            .sum::<Units>();
        machines
    }

    fn other_than(&mut self, one: usize, count: usize) -> usize {
        (one + self.random.random_range(1..count)) % count
    }
}

#[derive(Clone, Copy)]
struct Subset {
    total: Units,
    /// A bit for each machine, counted from the end of its pool.
    positions: u16,
}

/// Doubles an ordered list with each subset joined by `machine`. It merges from the top, so needs
/// no second list.
fn add_to_each(subsets: &mut Vec<Subset>, machine: Subset) {
    let (mut without, mut with) = (subsets.len(), subsets.len());
    subsets.extend_from_within(..);
    while with > 0 {
        let Subset { total, positions } = subsets[with - 1];
        let joined = Subset {
            total: total + machine.total,
            positions: positions | machine.positions,
        };
        if without > 0 && subsets[without - 1].total > joined.total {
            subsets[without + with - 1] = subsets[without - 1];
            without -= 1;
        } else {
            subsets[without + with - 1] = joined;
            with -= 1;
        }
    }
}

fn extremes(pools: &[Pool]) -> (Units, Units) {
    pools.iter().fold((Units::MAX, 0), |(least, most), pool| {
        (least.min(pool.total), most.max(pool.total))
    })
}
