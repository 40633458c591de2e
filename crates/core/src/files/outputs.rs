//! What a task returns: the files that its job's patterns match, or else all that it made or
//! changed.

use std::collections::{BTreeMap, BTreeSet};

use crate::files::tree;
use crate::model::files::{FileEntry, FileKind, Inputs};

/// What each entry counts for against the limit on returned files, beside its content.
const ENTRY_BYTES: u64 = 512;

/// What a task found in its directory when it started.
#[derive(Debug, Default)]
pub struct Start {
    sent: BTreeMap<String, FileKind>,
    /// The directories that were sent, and those that were made to hold what was.
    directories: BTreeSet<String>,
    /// The paths at which the shared data begins.
    data: BTreeSet<String>,
}

impl Start {
    pub fn of(inputs: &Inputs) -> Self {
        let data = tree::tops(&inputs.data);
        let sent = inputs.files.iter().map(|entry| entry.path.as_str());
        let holding = sent.chain(data.iter().copied()).flat_map(tree::parents);
        let named = inputs.files.iter().filter(|entry| entry.is_directory());
        let directories =
            BTreeSet::from_iter(holding.chain(named.map(|entry| entry.path.as_str())));

        Self {
            sent: inputs
                .files
                .iter()
                .map(|entry| (entry.path.clone(), entry.kind.clone()))
                .collect(),
            directories: directories.into_iter().map(str::to_owned).collect(),
            data: data.into_iter().map(str::to_owned).collect(),
        }
    }

    pub fn is_data(&self, path: &str) -> bool {
        tree::with_parents(path).any(|part| self.data.contains(part))
    }

    /// Whether a file of this size may be the one that was sent, so that only its digest can tell.
    pub fn may_be_unchanged(&self, path: &str, size: u64) -> bool {
        matches!(self.sent.get(path), Some(FileKind::File { content, .. }) if content.size == size)
    }

    /// Whether an entry is as it was sent. A file's time says nothing, since `mv` and `cp -p` keep
    /// it.
    pub fn is_unchanged(&self, FileEntry { path, kind }: &FileEntry) -> bool {
        match (self.sent.get(path), kind) {
            (_, FileKind::Directory { .. }) => self.directories.contains(path),
            (
                Some(FileKind::File {
                    content: sent,
                    mode: sent_mode,
                    ..
                }),
                FileKind::File { content, mode, .. },
            ) => (sent, sent_mode) == (content, mode),
            (sent, _) => sent == Some(kind),
        }
    }
}

/// What an entry counts for against the limit on returned files.
pub fn weight(entry: &FileEntry) -> u64 {
    let size = entry.content().map_or(0, |content| content.size);
    size.saturating_add(ENTRY_BYTES)
}

/// Takes the largest entries out until the others are within the limit, and returns them.
pub fn take_excess(entries: &mut Vec<FileEntry>, most_bytes: u64) -> Vec<FileEntry> {
    entries.sort_by_key(weight);
    let mut bytes = 0u64;
    let fitting = entries.iter().take_while(|entry| {
        bytes = bytes.saturating_add(weight(entry));
        bytes <= most_bytes
    });
    entries.split_off(fitting.count())
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;
    use crate::Instant;
    use crate::model::files::{Content, Digest};

    /// A file whose content is known by its size.
    pub fn file(path: &str, size: u8, mode: u32) -> FileEntry {
        let content = Content {
            digest: Digest([size; 32]),
            size: size.into(),
        };
        let kind = FileKind::File {
            content,
            mode,
            modified_at: Instant::default(),
        };
        FileEntry {
            path: path.into(),
            kind,
        }
    }

    pub fn directory(path: &str) -> FileEntry {
        FileEntry {
            path: path.into(),
            kind: FileKind::Directory { mode: 0o755 },
        }
    }

    #[test]
    fn only_another_content_or_mode_is_a_change() {
        let start = Start::of(&Inputs {
            files: vec![file("in/a", 1, 0o644)],
            data: vec![file("ref/genome", 2, 0o644)],
            stdin: None,
        });

        for entry in [file("in/a", 1, 0o644), directory("in"), directory("ref")] {
            assert!(start.is_unchanged(&entry), "{entry:?}");
        }
        for entry in [
            file("in/a", 2, 0o644),
            file("in/a", 1, 0o755),
            directory("out"),
        ] {
            assert!(!start.is_unchanged(&entry), "{entry:?}");
        }
        assert!(start.is_data("ref/genome") && !start.is_data("ref/index"));
    }

    #[test]
    fn small_results_are_returned_beside_one_that_is_too_large() {
        let mut entries = vec![file("scratch", 200, 0o644), file("result", 2, 0o644)];
        let excess = take_excess(&mut entries, 2 * ENTRY_BYTES + 100);
        assert_eq!(
            (entries[0].path.as_str(), excess[0].path.as_str()),
            ("result", "scratch")
        );
    }
}
