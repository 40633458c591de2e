//! A list of entries as a tree. One that passes [`check`] reaches nothing outside its directory.

use std::collections::{BTreeMap, BTreeSet};

use crate::model::files::{FileEntry, FileKind, Inputs};
use crate::model::limits::{MOST_FILES, PATH_BYTES};

/// Why a list of entries cannot be written into a directory.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum TreeError {
    #[error("a job may send, and a task return, at most {MOST_FILES} files; pack them with `tar`")]
    TooMany,
    #[error("`{0:.200}` is no path inside a job's directory, of at most {PATH_BYTES} bytes")]
    Outside(String),
    #[error("the link `{0:.200}` leads outside the job's directory")]
    LinkOutside(String),
    #[error("`{0:.200}` is there twice")]
    Twice(String),
    #[error("`{0:.200}` lies in something that is no directory")]
    NotInADirectory(String),
}

pub fn check<'a>(entries: impl IntoIterator<Item = &'a FileEntry>) -> Result<(), TreeError> {
    let mut by_path = BTreeMap::new();
    for entry in entries {
        check_entry(entry)?;
        if by_path.insert(entry.path.as_str(), entry).is_some() {
            return Err(TreeError::Twice(entry.path.clone()));
        }
        if by_path.len() > MOST_FILES {
            return Err(TreeError::TooMany);
        }
    }

    let is_no_directory = |path| by_path.get(path).is_some_and(|entry| !entry.is_directory());
    match by_path
        .keys()
        .find(|path| parents(path).any(is_no_directory))
    {
        Some(path) => Err(TreeError::NotInADirectory((*path).to_owned())),
        None => Ok(()),
    }
}

/// As [`check`]. A task cannot have a copy of a file inside a directory that is shared.
pub fn check_inputs(inputs: &Inputs) -> Result<(), TreeError> {
    check(inputs.files.iter().chain(&inputs.data))?;
    let shared = BTreeSet::from_iter(tops(&inputs.data));
    let mut copied = inputs.files.iter().map(|entry| &entry.path);
    match copied.find(|path| parents(path).any(|parent| shared.contains(parent))) {
        Some(path) => Err(TreeError::Twice(path.clone())),
        None => Ok(()),
    }
}

pub fn check_entry(FileEntry { path, kind }: &FileEntry) -> Result<(), TreeError> {
    let is_a_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains('\0');
    if path.len() > PATH_BYTES || !path.split('/').all(is_a_name) {
        return Err(TreeError::Outside(path.clone()));
    }
    match kind {
        FileKind::Link { target } if link_target(path, target).is_none() => {
            Err(TreeError::LinkOutside(path.clone()))
        }
        _ => Ok(()),
    }
}

/// The directories that a path lies in, the nearest first.
pub fn parents(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}

/// A path, and then the directories that it lies in.
pub fn with_parents(path: &str) -> impl Iterator<Item = &str> {
    std::iter::once(path).chain(parents(path))
}

/// The paths of the entries that lie in no other.
pub fn tops(entries: &[FileEntry]) -> Vec<&str> {
    let paths = BTreeSet::from_iter(entries.iter().map(|entry| entry.path.as_str()));
    let is_a_top = |path: &&str| !parents(path).any(|parent| paths.contains(parent));
    paths.iter().copied().filter(is_a_top).collect()
}

/// Inputs in which all that `newer` names takes the place of what `older` had there.
pub fn overlaid(mut older: Inputs, newer: Inputs) -> Inputs {
    let replaced = BTreeSet::from_iter(tops(&newer.files).into_iter().chain(tops(&newer.data)));
    for entries in [&mut older.files, &mut older.data] {
        entries.retain(|entry| !with_parents(&entry.path).any(|part| replaced.contains(part)));
    }

    older.files.extend(newer.files);
    older.data.extend(newer.data);
    Inputs {
        stdin: newer.stdin.or(older.stdin),
        ..older
    }
}

/// The path that a link names, which is empty for the job's directory itself. None if the link may
/// lead outside. Only leading `..` are allowed, since one after another link could go anywhere.
pub fn link_target(link: &str, target: &str) -> Option<String> {
    let is_plain = !target.is_empty() && !target.starts_with('/') && !target.contains('\0');
    let names = Vec::from_iter(target.split('/').filter(|name| !matches!(*name, "" | ".")));
    let ups = names.iter().take_while(|name| **name == "..").count();
    if !is_plain || target.len() > PATH_BYTES || names[ups..].contains(&"..") {
        return None;
    }

    let start = parents(link).chain([""]).nth(ups)?;
    let start = Some(start).filter(|start| !start.is_empty());
    Some(Vec::from_iter(start.iter().chain(&names[ups..]).copied()).join("/"))
}

/// The target by which a link at one path reaches another.
pub fn target_between(link: &str, to: &str) -> String {
    let target = "../".repeat(parents(link).count()) + to;
    if target.is_empty() {
        ".".into()
    } else {
        target
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn directory(path: &str) -> FileEntry {
        FileEntry {
            path: path.into(),
            kind: FileKind::Directory { mode: 0o755 },
        }
    }

    fn link(path: &str, target: &str) -> FileEntry {
        FileEntry {
            path: path.into(),
            kind: FileKind::Link {
                target: target.into(),
            },
        }
    }

    #[test]
    fn path_that_could_leave_the_directory_is_refused() {
        for path in ["", "/etc", "../up", "a/../b", "a//b", "a/", "./a", "a\0"] {
            assert_eq!(
                check([&directory(path)]),
                Err(TreeError::Outside(path.into()))
            );
        }
        assert_eq!(check([&directory("a/..b/c d")]), Ok(()));
    }

    #[test]
    fn link_names_a_path_only_while_it_surely_stays_inside() {
        assert_eq!(link_target("a/b/l", "../c/./d").as_deref(), Some("a/c/d"));
        assert_eq!(link_target("a/l", "..").as_deref(), Some(""));
        for target in ["../..", "/etc", "other/..", ""] {
            assert_eq!(link_target("a/l", target), None, "{target}");
        }
        assert_eq!(
            link_target("a/b/l", &target_between("a/b/l", "c/d")).as_deref(),
            Some("c/d")
        );
    }

    #[test]
    fn nothing_lies_behind_a_link() {
        let entries = [link("a/up", ".."), link("a/up/out", "../..")];
        assert_eq!(
            check(&entries),
            Err(TreeError::NotInADirectory("a/up/out".into()))
        );
    }
}
