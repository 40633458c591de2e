//! Taking one page of a long list, so that only that is copied out of the core.

/// Which items of a list are wanted.
#[derive(Clone, Copy, Debug)]
pub enum Part {
    /// A page of at most `limit` items after the first `skip`.
    Range { skip: usize, limit: usize },
    /// The page of this number, from 0, or the last one if there are fewer.
    Page { number: usize, size: usize },
}

/// Some items of a list, and where they stand in it.
#[derive(Clone, Debug)]
pub struct Paged<T> {
    pub items: Vec<T>,
    pub skipped: usize,
    pub total: usize,
}

impl Part {
    pub const ALL: Self = Self::Range {
        skip: 0,
        limit: usize::MAX,
    };

    pub fn of<T>(self, items: impl Iterator<Item = T> + Clone) -> Paged<T> {
        let total = items.clone().count();
        let (skipped, limit) = match self {
            Self::Range { skip, limit } => (skip, limit),
            Self::Page { number, size } => {
                (number.min(total.saturating_sub(1) / size) * size, size)
            }
        };
        Paged {
            items: items.skip(skipped).take(limit).collect(),
            skipped,
            total,
        }
    }
}

impl<T> Paged<T> {
    pub fn map<U>(self, view: impl FnMut(T) -> U) -> Paged<U> {
        Paged {
            items: self.items.into_iter().map(view).collect(),
            skipped: self.skipped,
            total: self.total,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn page_past_the_end_is_the_last_one_and_a_range_past_it_is_empty() {
        let page = Part::Page { number: 9, size: 4 }.of(0..10);
        assert_eq!((page.items, page.skipped, page.total), (vec![8, 9], 8, 10));
        assert!(
            Part::Range { skip: 36, limit: 4 }
                .of(0..10)
                .items
                .is_empty()
        );
    }
}
