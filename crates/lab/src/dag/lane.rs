//! One machine's busy periods, with a quick search for the first gap that is long enough.

/// A block with more periods is split.
const BLOCK: usize = 64;

/// A period of no length still has its place: it is inside no other, and no other spans it.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    /// The busy periods in blocks, in order, and none is empty.
    blocks: Vec<Vec<(f64, f64)>>,
    /// A binary tree of maxima, with its root at 1. Each leaf is at least as long as any gap that
    /// ends in its block. The first block is always searched, so its leaf is not kept.
    widest: Vec<f64>,
}

impl Lane {
    #[inline]
    pub fn end(&self) -> f64 {
        self.blocks.last().map_or(0.0, |block| last(block).1)
    }

    #[inline]
    pub fn first_gap(&self, from: f64, length: f64) -> f64 {
        if from >= self.end() {
            return from;
        }
        let (mut index, mut start) = (
            self.blocks.partition_point(|block| last(block).1 <= from),
            from,
        );
        loop {
            let block = &self.blocks[index];
            for &(busy, free) in &block[block.partition_point(|period| period.1 <= start)..] {
                if start + length <= busy {
                    return start;
                }
                start = free;
            }
            let Some(next) = self.next_wide(index + 1, length) else {
                return self.end();
            };
            (index, start) = (next, last(&self.blocks[next - 1]).1);
        }
    }

    pub fn take(&mut self, period: (f64, f64)) {
        let index = self.block_of(period);
        let Some(block) = self.blocks.get_mut(index) else {
            return self.blocks.push(vec![period]);
        };
        let at = if last(block) <= period {
            block.len()
        } else {
            block.partition_point(|other| *other < period)
        };
        block.insert(at, period);
        if block.len() > BLOCK {
            let later = block.split_off(BLOCK / 2);
            self.blocks.insert(index + 1, later);
            self.renew(|leaves| leaves.insert(index + 1, 0.0));
            self.measure(index + 1);
        }
        self.measure(index);
    }

    /// Frees a period that was taken.
    pub fn give(&mut self, period: (f64, f64)) {
        let index = self.block_of(period);
        let block = &mut self.blocks[index];
        let at = if last(block) == period {
            block.len() - 1
        } else {
            block.partition_point(|other| *other < period)
        };
        block.remove(at);
        let was_last = at == block.len();
        if block.is_empty() {
            self.blocks.remove(index);
            self.renew(|leaves| _ = leaves.remove(index));
            self.measure(index);
        } else {
            self.measure(index + usize::from(was_last));
        }
    }

    fn block_of(&self, period: (f64, f64)) -> usize {
        self.blocks[..self.blocks.len().saturating_sub(1)]
            .partition_point(|block| last(block) < period)
    }

    /// The first block from `index` on that may have such a gap.
    fn next_wide(&self, index: usize, length: f64) -> Option<usize> {
        let leaves = self.widest.len() / 2;
        let mut node = Some(leaves + index).filter(|_| index < self.blocks.len())?;
        while self.widest[node] < length {
            node = Some(node >> node.trailing_ones()).filter(|left| *left > 0)? + 1;
        }
        while node < leaves {
            node = 2 * node + usize::from(self.widest[2 * node] < length);
        }
        Some(node - leaves).filter(|index| *index < self.blocks.len())
    }

    fn measure(&mut self, index: usize) {
        let Some(block) = self.blocks.get(index).filter(|_| index > 0) else {
            return;
        };
        let gaps = block.windows(2).map(|pair| pair[1].0 - pair[0].1);
        let mut node = self.widest.len() / 2 + index;
        self.widest[node] = gaps.fold(block[0].0 - last(&self.blocks[index - 1]).1, |most, gap| {
            if gap > most { gap } else { most }
        });
        while node > 1 {
            node /= 2;
            self.widest[node] = self.widest[2 * node].max(self.widest[2 * node + 1]);
        }
    }

    /// Builds the tree again, after a block has come or gone.
    fn renew(&mut self, change: impl FnOnce(&mut Vec<f64>)) {
        let mut leaves = self.widest.split_off(self.widest.len() / 2);
        leaves.push(0.0);
        change(&mut leaves);
        let count = self.blocks.len().next_power_of_two();
        leaves.resize(count, 0.0);
        self.widest.resize(count, 0.0);
        self.widest.append(&mut leaves);
        (1..count).rev().for_each(|node| {
            self.widest[node] = self.widest[2 * node].max(self.widest[2 * node + 1])
        });
    }
}

#[inline]
fn last(block: &[(f64, f64)]) -> (f64, f64) {
    block[block.len() - 1]
}

#[cfg(test)]
mod tests {
    use rand::RngExt;

    #[test]
    fn it_finds_the_gap_that_a_plain_search_finds() {
        let (mut random, mut lane, mut plain) = (
            crate::random(1),
            super::Lane::default(),
            Vec::<(f64, f64)>::new(),
        );
        for step in 0..20_000 {
            if !plain.is_empty() && random.random_bool(if step % 4000 < 2500 { 0.2 } else { 0.95 })
            {
                lane.give(plain.remove(random.random_range(0..plain.len() as u32) as usize));
                continue;
            }
            let (from, length) = (
                f64::from(random.random_range(0..5000)),
                f64::from(random.random_range(0..12)),
            );
            let start = plain.iter().fold(from, |start, &(busy, free)| {
                if start + length <= busy {
                    start
                } else {
                    start.max(free)
                }
            });
            assert_eq!(lane.first_gap(from, length), start);
            lane.take((start, start + length));
            plain.insert(
                plain.partition_point(|other| *other < (start, start + length)),
                (start, start + length),
            );
        }
    }
}
