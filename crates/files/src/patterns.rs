//! The patterns of `--fetch`.

use anyhow::ensure;
use feira_core::files::tree;
use globset::{GlobBuilder, GlobSet};

/// Patterns in which, as in a shell, `*` stops at a slash and `**` does not. One that matches a
/// directory stands for all that is in it.
pub struct Patterns(GlobSet);

impl Patterns {
    pub fn new(patterns: &[String]) -> anyhow::Result<Self> {
        let mut set = GlobSet::builder();
        for pattern in patterns {
            let plain = pattern.trim_start_matches("./").trim_end_matches('/');
            ensure!(
                !pattern.starts_with('/') && !plain.split('/').any(|part| part == ".."),
                "`{pattern}` leads outside the job's directory; name files inside it"
            );
            let plain = if matches!(plain, "" | ".") {
                "**"
            } else {
                plain
            };
            set.add(GlobBuilder::new(plain).literal_separator(true).build()?);
        }
        Ok(Self(set.build()?))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, path: &str) -> bool {
        tree::with_parents(path).any(|part| self.0.is_match(part))
    }

    /// The indices of the patterns that match a path.
    pub fn matching(&self, path: &str) -> impl Iterator<Item = usize> {
        tree::with_parents(path).flat_map(|part| self.0.matches(part))
    }
}
