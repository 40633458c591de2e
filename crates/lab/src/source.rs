//! The files that an experiment reads, each with its hash, so that a result says what it came from.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use feira_formats::graph::{self, Graph};
use feira_formats::history::{self, Origin, ReadError};
use feira_formats::inventory::{self, Inventory};
use feira_formats::load::{self, Traces};
use feira_formats::settings;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::site::Setup;
use crate::trace::Trace;
use crate::workload::Workload;
use crate::{Error, dag};

/// How files are read, and what has been read.
#[derive(Default)]
pub struct Sources {
    pub history: history::Options,
    pub graphs: graph::Options,
    pub read: Vec<Source>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Source {
    pub file: String,
    /// The digest of the file's bytes as they are stored.
    pub blake3: String,
    /// What its user should know of how it was read.
    #[serde(skip)]
    pub remarks: Vec<String>,
}

struct Hashing(Box<dyn Read>, blake3::Hasher);

impl Sources {
    /// A history in any format, on a site.
    pub fn trace(&mut self, path: &Path, setup: &Setup) -> Result<Workload, Error> {
        let placed = self.history(path)?.on(setup);
        self.take_remarks(path, placed)
    }

    /// The same on each of some sites, whose nodes it remarks on.
    pub fn traces(&mut self, path: &Path, setups: &[Setup]) -> Result<Vec<Workload>, Error> {
        let (trace, mut workloads) = (self.history(path)?, Vec::new());
        for setup in setups {
            let workload = self.take_remarks(path, trace.clone().on(setup))?;
            let site = &workload.site;
            let nodes = site
                .layout
                .as_ref()
                .map(|_| format!("with {} CPUs, its site is {site}", site.cpus));
            self.remark_on_the_last(Vec::from_iter(nodes));
            workloads.push(workload);
        }
        Ok(workloads)
    }

    /// The jobs of a history as they really ran, with their starts. `cpus` stands for a size that
    /// it does not state.
    pub fn recorded(
        &mut self,
        path: &Path,
        cpus: Option<u32>,
    ) -> Result<(Workload, Vec<i64>), Error> {
        let placed = self.history(path)?.whole_on(&Setup {
            cpus,
            ..Setup::default()
        });
        self.take_remarks(path, placed)?.as_recorded()
    }

    /// A file, or a generated graph such as `random:100`.
    pub fn graph(&mut self, path: &Path, seed: u64) -> Result<Graph, Error> {
        let options = self.graphs;
        match path
            .to_str()
            .and_then(|text| text.split_once(':'))
            .filter(|_| !path.exists())
        {
            Some((kind, size)) => dag::generate(kind, size, options.most_tasks, seed),
            None => {
                let graph = self.open(path, |bytes| graph::read(bytes, options))?;
                self.remark_on_the_last(graph.remarks.clone());
                Ok(graph)
            }
        }
    }

    pub fn inventory(&mut self, path: &Path) -> Result<Inventory, Error> {
        self.open(path, |bytes| inventory::read(bytes))
    }

    pub fn loads(&mut self, path: &Path) -> Result<Traces, Error> {
        let calendar = self.history.calendar();
        self.open(path, |bytes| load::read(bytes, &calendar))
    }

    /// A file of TOML.
    pub fn settings<T: DeserializeOwned>(&mut self, path: &Path) -> Result<T, Error> {
        self.open(path, |bytes| settings::read(&settings::text(bytes)?))
    }

    fn history(&mut self, path: &Path) -> Result<Trace, Error> {
        let (options, mut trace) = (self.history.clone(), Trace::default());
        let briefs = self.open(path, |bytes| {
            let origin = Origin {
                site: "",
                path: Some(path),
            };
            history::brief::read(bytes, origin, &options, |brief| trace.take(brief))
        })?;
        self.remark_on_the_last(briefs.summary.remarks());

        let name = path.file_prefix().unwrap_or_default().to_string_lossy();
        Ok(trace.finish(name.into_owned(), briefs))
    }

    fn take_remarks(
        &mut self,
        path: &Path,
        placed: Result<(Workload, Vec<String>), String>,
    ) -> Result<Workload, Error> {
        let (workload, remarks) = placed.map_err(|cause| fault(path, cause))?;
        self.remark_on_the_last(remarks);
        Ok(workload)
    }

    fn remark_on_the_last(&mut self, mut remarks: Vec<String>) {
        if let Some(source) = self.read.last_mut() {
            remarks.retain(|remark| !source.remarks.contains(remark));
            source.remarks.extend(remarks);
        }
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
            remarks: Vec::new(),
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
