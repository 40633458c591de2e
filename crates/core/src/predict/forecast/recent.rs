//! A map that forgets what has not been used for longest.

use std::collections::BTreeMap;

/// Holds at most `MOST` values.
#[derive(Clone, Debug)]
pub struct Recent<V, const MOST: usize> {
    values: BTreeMap<u64, (u64, V)>,
    uses: u64,
}

impl<V, const MOST: usize> Default for Recent<V, MOST> {
    fn default() -> Self {
        Self {
            values: BTreeMap::new(),
            uses: 0,
        }
    }
}

impl<V: Default, const MOST: usize> Recent<V, MOST> {
    pub fn get(&self, key: u64) -> Option<&V> {
        self.values.get(&key).map(|(_, value)| value)
    }

    /// The value, made if it is not there.
    pub fn touch(&mut self, key: u64) -> &mut V {
        if self.values.len() >= MOST && !self.values.contains_key(&key) {
            // A quarter goes at once, so that the search costs little for each.
            let mut uses: Vec<u64> = self.values.values().map(|(used, _)| *used).collect();
            let kept_from = *uses.select_nth_unstable(MOST / 4).1;
            self.values.retain(|_, (used, _)| *used >= kept_from);
        }
        self.uses += 1;
        let (used, value) = self.values.entry(key).or_default();
        *used = self.uses;
        value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_outlasts_any_number_of_newcomers() {
        let mut map = Recent::<u32, 8>::default();
        for key in 1..100 {
            *map.touch(0) += 1;
            map.touch(key);
        }
        assert!(map.values.len() <= 8 && map.get(0) == Some(&99) && map.get(1).is_none());
    }
}
