//! Writing returned files into a user's directory.
//!
//! A directory there may be a link of the user's own, and is written through. A file appears whole
//! or not at all, and takes the place of another only if the caller allows that.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use feira_core::Instant;
use feira_core::files::tree;
use feira_core::model::files::{Content, FileKind};
use feira_formats::bytes::from_text;
use rayon::prelude::*;
use tempfile::{Builder, NamedTempFile};

use crate::entry::{content_of, finish_file, set_mode, under};
use crate::partial::{Arrived, Partials};

/// The bits of a mode that a site may set here. It makes nothing writable for everyone.
const GRANTED: u32 = 0o775;
const PARTIAL_DIR: &str = ".feira-partial";
/// So many small contents are written side by side, since each costs several calls of the
/// filesystem.
const SMALL_AT_ONCE: usize = 256;

/// A directory into which files are being fetched.
pub struct Destination {
    dir: PathBuf,
    /// The files that wait for each content.
    awaited: BTreeMap<Content, Vec<Awaited>>,
    /// The small contents that have come, with their files.
    arrived: Vec<(Arrived, Vec<Awaited>)>,
    /// The directories that are there, or that nothing is in the way of.
    directories: BTreeSet<String>,
    /// The directories that have been made, with the modes that they get in the end.
    made: Vec<(String, u32)>,
    delivery: Delivery,
}

/// What has become of each path.
#[derive(Default)]
pub struct Delivery {
    /// The files and links that are there now.
    pub files: Vec<String>,
    /// The paths at which something else is in the way.
    pub kept: Vec<String>,
    pub unwritten: Vec<(String, io::Error)>,
}

/// Something that lies where a returned entry should go.
pub struct Obstacle<'a> {
    pub path: &'a str,
    /// Its bytes, if it is a file or a link to one.
    pub content: Option<Content>,
    pub found: &'a Metadata,
}

/// Says whether an obstacle may be replaced.
pub type MayReplace<'a> = &'a dyn Fn(Obstacle<'_>) -> bool;

struct Awaited {
    path: String,
    mode: u32,
    modified_at: Instant,
    replaces: bool,
}

enum Placed {
    There,
    Later,
    Kept,
}

impl Destination {
    /// Makes the directories and the links, and finds out which files are to be written.
    pub fn prepare(
        dir: &Path,
        entries: BTreeMap<String, FileKind>,
        may_replace: MayReplace<'_>,
    ) -> Self {
        let mut destination = Self {
            dir: dir.to_owned(),
            awaited: BTreeMap::new(),
            arrived: Vec::new(),
            directories: BTreeSet::new(),
            made: Vec::new(),
            delivery: Delivery::default(),
        };
        for (path, kind) in entries {
            let placed = destination.place(&path, kind, may_replace);
            destination.note(path, placed);
        }
        destination
    }

    /// The contents that are still to come.
    pub fn awaited(&self) -> Vec<Content> {
        self.awaited.keys().copied().collect()
    }

    /// Where a transfer that was cut has left what it had.
    pub fn partials(&self) -> Partials {
        Partials {
            dir: self.dir.join(PARTIAL_DIR),
        }
    }

    /// Has a content written under each of its names.
    pub fn take(&mut self, content: Content, arrived: Arrived) {
        let is_large = matches!(arrived, Arrived::Large(_));
        self.arrived
            .push((arrived, self.awaited.remove(&content).unwrap_or_default()));
        if is_large || self.arrived.len() >= SMALL_AT_ONCE {
            self.write_arrived();
        }
    }

    pub fn finish(mut self) -> Delivery {
        self.write_arrived();
        for (path, mode) in self.made.iter().rev() {
            if let Err(error) = set_mode(&under(&self.dir, path), mode & GRANTED) {
                self.delivery.unwritten.push((path.clone(), error));
            }
        }
        fs::remove_dir(self.partials().dir).ok();
        self.delivery.files.sort_unstable();
        self.delivery
    }

    fn write_arrived(&mut self) {
        let arrived = std::mem::take(&mut self.arrived).into_par_iter();
        let written: Vec<_> = arrived
            .flat_map_iter(|(arrived, files)| self.write_all(&arrived, files))
            .collect();
        for (path, placed) in written {
            self.note(path, placed);
        }
    }

    fn write_all(
        &self,
        arrived: &Arrived,
        mut files: Vec<Awaited>,
    ) -> Vec<(String, io::Result<Placed>)> {
        let mut written = Vec::new();
        while let Some(file) = files.pop() {
            let placed = self.write(&file, arrived, files.is_empty());
            written.push((file.path, placed));
        }
        if let Arrived::Large(draft) = arrived {
            fs::remove_file(&draft.path).ok();
        }
        written
    }

    fn note(&mut self, path: String, placed: io::Result<Placed>) {
        match placed {
            Ok(Placed::There) => self.delivery.files.push(path),
            Ok(Placed::Kept) => self.delivery.kept.push(path),
            Ok(Placed::Later) => {}
            Err(error) => self.delivery.unwritten.push((path, error)),
        }
    }

    fn place(
        &mut self,
        path: &str,
        kind: FileKind,
        may_replace: MayReplace<'_>,
    ) -> io::Result<Placed> {
        // A link among the partial files would have a later transfer write through it.
        if path
            .split('/')
            .any(|name| name.eq_ignore_ascii_case(PARTIAL_DIR))
        {
            return Err(io::Error::other("that name is Feira's own"));
        }
        for parent in Vec::from_iter(tree::parents(path)).into_iter().rev() {
            if !self.make_directory(parent, None, may_replace)? {
                return Ok(Placed::Kept);
            }
        }
        match kind {
            FileKind::Directory { mode } => {
                let is_there = self.make_directory(path, Some(mode), may_replace)?;
                Ok(if is_there {
                    Placed::Later
                } else {
                    Placed::Kept
                })
            }
            FileKind::Link { target } => self.place_link(path, &target, may_replace),
            FileKind::File {
                content,
                mode,
                modified_at,
            } => {
                let file = Awaited {
                    path: path.to_owned(),
                    mode: mode & GRANTED,
                    modified_at,
                    replaces: false,
                };
                self.place_file(file, content, may_replace)
            }
        }
    }

    /// Says whether a directory can be had. One with no mode of its own is made with its first
    /// file.
    fn make_directory(
        &mut self,
        path: &str,
        mode: Option<u32>,
        may_replace: MayReplace<'_>,
    ) -> io::Result<bool> {
        if self.directories.contains(path) {
            return Ok(true);
        }
        let here = under(&self.dir, path);
        if !here.is_dir() {
            if let Some(found) = found_at(&here)? {
                if !may_replace(Obstacle {
                    path,
                    content: None,
                    found: &found,
                }) {
                    return Ok(false);
                }
                fs::remove_file(&here)?;
            }
            if let Some(mode) = mode {
                fs::create_dir_all(&here)?;
                self.made.push((path.to_owned(), mode));
            }
        }
        self.directories.insert(path.to_owned());
        Ok(true)
    }

    fn place_link(
        &self,
        path: &str,
        target: &str,
        may_replace: MayReplace<'_>,
    ) -> io::Result<Placed> {
        let (here, target) = (under(&self.dir, path), PathBuf::from(from_text(target)));
        let ups = target.iter().filter(|name| *name == "..").count();
        if tree::parents(path)
            .take(ups)
            .any(|parent| under(&self.dir, parent).is_symlink())
        {
            return Err(io::Error::other(
                "it is a link that would lead out through one of yours",
            ));
        }

        match found_at(&here)? {
            None => fs::create_dir_all(parent_of(&here)).and_then(|()| symlink(target, &here))?,
            Some(_) if fs::read_link(&here).is_ok_and(|there| there == target) => {}
            Some(found)
                if found.is_dir()
                    || !may_replace(Obstacle {
                        path,
                        content: content_at(&here),
                        found: &found,
                    }) =>
            {
                return Ok(Placed::Kept);
            }
            Some(_) => Builder::new()
                .make_in(parent_of(&here), |fresh| symlink(&target, fresh))?
                .persist(&here)?,
        }
        Ok(Placed::There)
    }

    fn place_file(
        &mut self,
        mut file: Awaited,
        content: Content,
        may_replace: MayReplace<'_>,
    ) -> io::Result<Placed> {
        let here = under(&self.dir, &file.path);
        if let Some(found) = found_at(&here)? {
            let obstacle = Obstacle {
                path: &file.path,
                content: content_at(&here),
                found: &found,
            };
            let is_the_same = obstacle.content == Some(content);
            file.replaces = !found.is_dir() && may_replace(obstacle);

            if is_the_same && file.replaces && found.is_file() {
                finish_file(&File::open(&here)?, file.mode, file.modified_at).ok();
            }
            if is_the_same || !file.replaces {
                return Ok(if is_the_same {
                    Placed::There
                } else {
                    Placed::Kept
                });
            }
        }
        self.awaited.entry(content).or_default().push(file);
        Ok(Placed::Later)
    }

    /// The last name of a large content takes the file that has come, unless that is on another
    /// filesystem.
    fn write(&self, file: &Awaited, arrived: &Arrived, is_the_last: bool) -> io::Result<Placed> {
        let here = under(&self.dir, &file.path);
        fs::create_dir_all(parent_of(&here))?;
        let mut fresh = NamedTempFile::new_in(parent_of(&here))?;
        match arrived {
            Arrived::Small(bytes) => fresh.write_all(bytes)?,
            Arrived::Large(draft)
                if is_the_last && fs::rename(&draft.path, fresh.path()).is_ok() =>
            {
                *fresh.as_file_mut() = draft.file.try_clone()?;
            }
            Arrived::Large(draft) => {
                _ = io::copy(&mut File::open(&draft.path)?, fresh.as_file_mut())?
            }
        }
        finish_file(fresh.as_file(), file.mode, file.modified_at)?;

        let persisted = if file.replaces {
            fresh.persist(&here)
        } else {
            fresh.persist_noclobber(&here)
        };
        match persisted {
            Ok(_) => Ok(Placed::There),
            Err(refused) if refused.error.kind() == io::ErrorKind::AlreadyExists => {
                Ok(Placed::Kept)
            }
            Err(refused) => Err(refused.error),
        }
    }
}

fn found_at(path: &Path) -> io::Result<Option<Metadata>> {
    match path.symlink_metadata() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found.map(Some),
    }
}

fn content_at(path: &Path) -> Option<Content> {
    path.is_file()
        .then(|| File::open(path).and_then(content_of).ok())?
}

fn parent_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
