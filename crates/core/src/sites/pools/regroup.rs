//! Pools kept even as machines come and go, at the cost of few moves.

use std::collections::BTreeSet;

use super::{Pool, Units, deal, in_units, membership};

/// Totals within one part in this many of their mean are not worth a move.
const TOLERANCE: Units = 50;

/// Each machine's pool, given where it was `before`. One that is new, or whose pool is gone, joins
/// the weakest. Then the strongest pool hands machines to the weakest, until they are within 2% or
/// no move helps much.
pub fn regroup(powers: &[f64], before: &[Option<usize>], count: usize) -> Vec<usize> {
    let count = count.clamp(1, powers.len().max(1));
    let units = in_units(powers);
    let mut pools = vec![Pool::default(); count];
    let mut displaced = Vec::new();
    for machine in 0..units.len() {
        match before
            .get(machine)
            .copied()
            .flatten()
            .and_then(|pool| pools.get_mut(pool))
        {
            Some(pool) => pool.add(machine, &units),
            None => displaced.push(machine),
        }
    }
    deal(&units, displaced, &mut pools);
    let mut homes = membership(&pools, units.len());

    let tolerance = units.iter().sum::<Units>() / count as Units / TOLERANCE;
    let members = |pool: &Pool| {
        pool.machines
            .iter()
            .map(|&machine| (units[machine], machine))
            .collect()
    };
    let mut members: Vec<Members> = pools.iter().map(members).collect();
    let ranks = pools.iter().enumerate().map(|(index, pool)| Rank {
        total: pool.total,
        size: pool.machines.len(),
        index,
    });
    let mut takers: BTreeSet<Rank> = ranks.collect();
    // A pool of one machine has nothing to spare, however strong it is.
    let mut givers: BTreeSet<Rank> = takers
        .iter()
        .filter(|rank| rank.size > 1)
        .copied()
        .collect();
    while let (Some(&strong), Some(&weak)) = (givers.last(), takers.first()) {
        let gap = strong.total - weak.total;
        if gap <= tolerance && weak.size > 0 {
            break;
        }
        let Some(Trade { give, take }) = trade(&members[strong.index], &members[weak.index], gap)
        else {
            break;
        };
        for (rank, leaves, joins) in [(strong, Some(give), take), (weak, take, Some(give))] {
            let (pool, mut total) = (&mut members[rank.index], rank.total);
            if let Some(member) = leaves {
                pool.remove(&member);
                total -= member.0;
            }
            if let Some(member) = joins {
                pool.insert(member);
                total += member.0;
                homes[member.1] = rank.index;
            }
            let after = Rank {
                total,
                size: pool.len(),
                ..rank
            };
            takers.remove(&rank);
            givers.remove(&rank);
            takers.insert(after);
            givers.extend((after.size > 1).then_some(after));
        }
    }
    homes
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    total: Units,
    size: usize,
    index: usize,
}

/// A machine's power and its index in the fleet.
type Member = (Units, usize);
type Members = BTreeSet<Member>;

struct Trade {
    give: Member,
    take: Option<Member>,
}

/// The move or swap that narrows the gap most for each machine that it displaces.
fn trade(strong: &Members, weak: &Members, gap: Units) -> Option<Trade> {
    let &largest = strong.last()?;
    if 2 * largest.0 <= gap {
        return Some(Trade {
            give: largest,
            take: None,
        });
    }
    let gain = |Trade { give, take }: &Trade| match take {
        None => gap - (gap - 2 * give.0).abs(),
        Some(take) => (gap - (gap - 2 * (give.0 - take.0)).abs()) / 2,
    };
    let nearest = |take: Option<Member>| {
        let ideal = (take.map_or(0, |take| take.0) + gap / 2, 0);
        let around = strong
            .range(..ideal)
            .next_back()
            .into_iter()
            .chain(strong.range(ideal..).next());
        around.map(move |&give| Trade { give, take })
    };
    let best = weak
        .iter()
        .copied()
        .map(Some)
        .chain([None])
        .flat_map(nearest)
        .max_by_key(gain)?;
    (gain(&best) > gap / 16 || weak.is_empty()).then_some(best)
}
