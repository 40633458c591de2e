//! The files that an experiment reads, each with its hash, so that a result says what it came from.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use feira_formats::cells::Calendar;
use feira_formats::graph::{self, Graph, MOST_TASKS};
use feira_formats::history::{self, ReadError};
use feira_formats::inventory::{self, Inventory};
use feira_formats::load::{self, Traces};
use feira_formats::settings;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::workload::Workload;
use crate::{Error, dag};

/// How files are read, and what has been read.
pub struct Sources {
    pub history: history::Options,
    pub most_tasks: usize,
    pub read: Vec<Source>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Source {
    pub file: String,
    /// The digest of the file's bytes as they are stored.
    pub blake3: String,
    /// The file's bad rows: how many, and the first with their causes.
    #[serde(skip)]
    pub bad_rows: (u64, Vec<String>),
}

struct Hashing(Box<dyn Read>, blake3::Hasher);

impl Default for Sources {
    fn default() -> Self {
        Self {
            history: history::Options::default(),
            most_tasks: MOST_TASKS,
            read: Vec::new(),
        }
    }
}

impl Sources {
    /// A history in any format, on a site of `cpus` or else of the size that it states.
    pub fn trace(&mut self, path: &Path, cpus: Option<u32>) -> Result<Workload, Error> {
        let (options, mut summaries) = (self.history.clone(), crate::workload::Intake::default());
        let briefing = self.open(path, |bytes| {
            history::summary::read(bytes, &options, |summary| summaries.take(summary))
        })?;
        if let Some(source) = self.read.last_mut() {
            source.bad_rows = (briefing.summary.skipped, briefing.summary.problems.clone());
        }
        let name = path
            .file_prefix()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        summaries
            .finish(name, briefing, cpus)
            .map_err(|cause| fault(path, cause))
    }

    /// A file, or a generated graph such as `random:100`.
    pub fn graph(&mut self, path: &Path, seed: u64) -> Result<Graph, Error> {
        let most_tasks = self.most_tasks;
        match path
            .to_str()
            .and_then(|text| text.split_once(':'))
            .filter(|_| !path.exists())
        {
            Some((kind, size)) => dag::generate(kind, size, most_tasks, seed),
            None => self.open(path, |bytes| graph::read(bytes, most_tasks)),
        }
    }

    pub fn inventory(&mut self, path: &Path) -> Result<Inventory, Error> {
        self.open(path, |bytes| inventory::read(bytes))
    }

    pub fn loads(&mut self, path: &Path) -> Result<Traces, Error> {
        let calendar = Calendar {
            zone: self.history.zone.clone(),
            order: self.history.date_order,
        };
        self.open(path, |bytes| load::read(bytes, &calendar))
    }

    /// A file of TOML.
    pub fn settings<T: DeserializeOwned>(&mut self, path: &Path) -> Result<T, Error> {
        self.open(path, |bytes| settings::read(&settings::text(bytes)?))
    }

    /// `-` is standard input.
    fn open<T>(
        &mut self,
        path: &Path,
        read: impl FnOnce(&mut dyn Read) -> Result<T, ReadError>,
    ) -> Result<T, Error> {
        let bytes: Box<dyn Read> = match path == Path::new("-") {
            true => Box::new(io::stdin()),
            false => Box::new(File::open(path).map_err(|error| fault(path, error))?),
        };
        let mut bytes = Hashing(bytes, blake3::Hasher::new());
        let found = read(&mut bytes).map_err(|error| fault(path, error))?;
        let (file, blake3) = (path.display().to_string(), bytes.1.finalize().to_string());
        self.read.push(Source {
            file,
            blake3,
            bad_rows: Default::default(),
        });
        Ok(found)
    }
}

pub(crate) fn fault(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Input(format!("{}: {cause}", path.display()))
}

impl Read for Hashing {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        self.1.update(&into[..count]);
        Ok(count)
    }
}
