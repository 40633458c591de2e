//! What `#PBS` lines ask for, in the forms of PBS Professional and of Torque.

use feira_core::model::request::Memory;

use super::GpuRequest;
use super::qsub::{Asked, Options, memory_mb, time_limit, unmodelled};
use super::sbatch::count;
use crate::size::{self, Gpus};
use crate::{Malformed, array};

/// A job's size, as so many chunks alike.
#[derive(Default)]
pub(super) struct Pbs {
    chunks: Option<u32>,
    /// The CPUs of each chunk.
    cpus: Option<u32>,
    ranks: Option<u32>,
    chunk_memory_mb: Option<u64>,
    gpus: Gpus,
    /// The memory of the whole job.
    memory_mb: Option<u64>,
    place: Place,
}

#[derive(Default, PartialEq)]
enum Place {
    #[default]
    Free,
    Scatter,
    Pack,
}

impl Options for Pbs {
    fn values_of(option: &str) -> usize {
        usize::from(
            option.len() == 2
                && option.ends_with(|letter| "AcdeJjklMmNoPpqRrStvWw".contains(letter)),
        )
    }

    fn take(
        &mut self,
        option: &str,
        values: &[&str],
        asked: &mut Asked,
    ) -> Result<bool, Malformed> {
        match (option, values) {
            ("-l", [list]) => list
                .split(',')
                .filter(|item| !item.is_empty())
                .try_for_each(|item| self.resource(item, asked))?,
            ("-J" | "-t", [range]) => asked.sbatch.array = Some(array::parse(range)?),
            ("-j", [how @ ("oe" | "eo" | "n")]) => asked.joined = *how != "n",
            ("-j", _) => return Err("it is `oe`, `eo` or `n`".into()),
            ("-d" | "-w", [dir]) => asked.set_dir(dir)?,
            ("-W", [text]) if text.starts_with("depend=") => return Err("use `--after ID`".into()),
            ("-c" | "-k" | "-R" | "-z" | "-f", _) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn finish(self, asked: &mut Asked) {
        let sizing = &mut asked.sbatch.sizing;
        let (chunks, ranks) = (self.chunks.unwrap_or(1), self.ranks.unwrap_or(1));
        let on_each = if self.place == Place::Pack { chunks } else { 1 };
        let cpus = self.cpus.unwrap_or(ranks).div_ceil(ranks);
        // Chunks of one rank may share machines. Larger ones get one each.
        let is_free = self.place == Place::Free && chunks > 1 && ranks == 1 && self.gpus.count == 0;
        let nodes = chunks / on_each;
        if self.chunks.or(self.cpus).or(self.ranks).is_some() {
            (sizing.ntasks, sizing.cpus) = (Some(chunks.saturating_mul(ranks)), Some(cpus));
        }
        if self.chunks.is_some() && !is_free {
            sizing.nodes = Some(nodes..=nodes);
            sizing.ntasks_per_node = (nodes > 1).then_some(ranks);
        }
        let of_a_chunk = self
            .chunk_memory_mb
            .or(self.memory_mb.map(|all| all.div_ceil(chunks.into())));
        sizing.memory = sizing.memory.or(of_a_chunk.map(|size| match is_free {
            true => Memory::PerCpuMb(size.div_ceil(cpus.into())),
            false => Memory::PerNodeMb(size.saturating_mul(on_each.into())),
        }));
        let gpus = Gpus {
            count: self.gpus.count.saturating_mul(on_each),
            kind: None,
        };
        sizing.gpus = (gpus.count > 0).then_some(GpuRequest::PerNode(gpus));
    }
}

impl Pbs {
    fn resource(&mut self, item: &str, asked: &mut Asked) -> Result<(), Malformed> {
        let sizing = &mut asked.sbatch.sizing;
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        let refusal = || unmodelled(format!("-l {item}"));
        match name {
            "walltime" => asked.sbatch.time = Some(time_limit(value)?),
            "ncpus" => self.cpus = Some(count(value)?),
            "procs" => self.chunks = Some(count(value)?),
            "mem" => self.memory_mb = Some(memory_mb(value)?),
            "vmem" => self.memory_mb = self.memory_mb.or(Some(memory_mb(value)?)),
            "pmem" | "pvmem" => sizing.memory = Some(Memory::PerCpuMb(memory_mb(value)?)),
            "ngpus" | "gpus" => self.gpus = size::gpus(value)?,
            "place" => {
                for word in value.split(':') {
                    match word {
                        "free" => self.place = Place::Free,
                        "scatter" | "vscatter" => self.place = Place::Scatter,
                        "pack" => self.place = Place::Pack,
                        "excl" | "exclhost" | "shared" => sizing.exclusive = word != "shared",
                        _ => return Err(refusal()),
                    }
                }
            }
            "select" | "nodes" if !value.contains('+') => {
                let mut parts = value.split(':').peekable();
                let number = parts.next_if(|first| !first.starts_with(char::is_alphabetic));
                self.chunks = Some(number.map_or(Ok(1), count)?);
                if name == "nodes" {
                    self.place = Place::Scatter;
                }
                for part in parts {
                    match part.split_once('=').ok_or_else(refusal)? {
                        ("ncpus", value) => self.cpus = Some(count(value)?),
                        ("mpiprocs" | "ppn", value) => self.ranks = Some(count(value)?),
                        ("mem", value) => self.chunk_memory_mb = Some(memory_mb(value)?),
                        ("ngpus" | "gpus", value) => self.gpus = size::gpus(value)?,
                        ("ompthreads", value) => {
                            let threads = count(value)?.to_string();
                            asked
                                .sbatch
                                .export
                                .named
                                .push(("OMP_NUM_THREADS".into(), Some(threads)));
                        }
                        _ => return Err(refusal()),
                    }
                }
            }
            _ => return Err(refusal()),
        }
        Ok(())
    }
}
