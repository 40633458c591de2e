//! One machine's busy periods, with a quick search for the first gap that is long enough.

/// A block with more periods is split.
const BLOCK: usize = 128;

/// A period of no length still has its place: it is inside no other, and no other spans it.
#[derive(Clone, Debug, Default)]
pub struct Lane {
    /// In order, and none is empty.
    blocks: Vec<Block>,
}

#[derive(Clone, Debug)]
struct Block {
    periods: Vec<(f64, f64)>,
    /// No gap between its periods is longer.
    widest: f64,
}

impl Block {
    fn last(&self) -> (f64, f64) {
        self.periods[self.periods.len() - 1]
    }

    fn measure(&mut self) {
        self.widest = self.periods.windows(2).map(|pair| pair[1].0 - pair[0].1).fold(0.0, f64::max);
    }
}

impl Lane {
    #[inline]
    pub fn end(&self) -> f64 {
        self.blocks.last().map_or(0.0, |block| block.last().1)
    }

    #[inline]
    pub fn first_gap(&self, from: f64, length: f64) -> f64 {
        let mut start = from;
        for block in &self.blocks[self.blocks.partition_point(|block| block.last().1 <= from)..] {
            if block.widest < length && start + length > block.periods[0].0 {
                start = block.last().1;
                continue;
            }
            for &(busy, free) in &block.periods[block.periods.partition_point(|period| period.1 <= start)..] {
                if start + length <= busy {
                    return start;
                }
                start = free;
            }
        }
        start
    }

    pub fn take(&mut self, period: (f64, f64)) {
        let place = self.block_of(period);
        let Some(block) = self.blocks.get_mut(place) else {
            return self.blocks.push(Block { periods: vec![period], widest: 0.0 });
        };
        let (first, last) = (block.periods[0], block.last());
        block.widest = block.widest.max(period.0 - last.1).max(first.0 - period.1);
        let at = if last <= period {
            block.periods.len()
        } else {
            block.periods.partition_point(|other| *other < period)
        };
        block.periods.insert(at, period);
        if block.periods.len() > BLOCK {
            let mut later = Block { periods: block.periods.split_off(BLOCK / 2), widest: 0.0 };
            block.measure();
            later.measure();
            self.blocks.insert(place + 1, later);
        }
    }

    /// Frees a period that was taken.
    pub fn give(&mut self, period: (f64, f64)) {
        let place = self.block_of(period);
        let Block { periods, widest } = &mut self.blocks[place];
        let at = if periods.last() == Some(&period) {
            periods.len() - 1
        } else {
            periods.partition_point(|other| *other < period)
        };
        periods.remove(at);
        if let Some((before, after)) = at.checked_sub(1).map(|before| periods[before]).zip(periods.get(at)) {
            *widest = widest.max(after.0 - before.1);
        }
        if periods.is_empty() {
            self.blocks.remove(place);
        }
    }

    fn block_of(&self, period: (f64, f64)) -> usize {
        self.blocks[..self.blocks.len().saturating_sub(1)].partition_point(|block| block.last() < period)
    }
}
