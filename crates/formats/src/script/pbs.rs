//! What `#PBS` lines ask for, in the forms of PBS Professional and of Torque.

use feira_core::model::request::{Effect, Memory};

use super::qsub::{Asked, Carrier, Options, SIZE, TIME, UNFORESEEN, memory_mb, time_limit};
use super::sbatch::count;
use super::{Dialect, GpuRequest};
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
    const DIALECT: Dialect = Dialect::Pbs;
    const DRIVER: &str = "pbs";

    fn values_of(option: &str) -> Option<usize> {
        match option.strip_prefix('-')?.parse::<char>().ok()? {
            letter if "AaCcdeJjklMmNoPpqRrStuvWw".contains(letter) => Some(1),
            letter => "fhIVXz".contains(letter).then_some(0),
        }
    }

    fn take(
        &mut self,
        option: &str,
        values: &[&str],
        asked: &mut Asked,
    ) -> Result<Carrier, Malformed> {
        match (option, values) {
            ("-l", [item]) => return self.resource(item, asked),
            ("-W", [list]) => return attributes(list),
            ("-J" | "-t", [range]) => asked.sbatch.array = Some(array::parse(range)?),
            ("-j", [how @ ("oe" | "eo" | "n")]) => asked.joined = *how != "n",
            ("-j", _) => return Err("it is `oe`, `eo` or `n`".into()),
            ("-d" | "-w", [dir]) => asked.set_dir(dir)?,
            ("-I" | "-X", _) => return Err("Feira runs no interactive jobs".into()),
            // These are about PBS's own copies of the log and its own checkpoints, and `qsub`
            // itself.
            ("-c" | "-k" | "-R" | "-z" | "-f", _) => {}
            _ => return asked.take(option, values),
        }
        Ok(Carrier::Feira)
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
    fn resource(&mut self, item: &str, asked: &mut Asked) -> Result<Carrier, Malformed> {
        let sizing = &mut asked.sbatch.sizing;
        let (name, value) = item.split_once('=').unwrap_or((item, ""));
        match name {
            "walltime" => {
                asked.sbatch.time = Some(time_limit(value)?);
                return Ok(TIME);
            }
            "ncpus" => self.cpus = Some(count(value)?),
            "procs" => self.chunks = Some(count(value)?),
            "mem" => self.memory_mb = Some(memory_mb(value)?),
            "vmem" => self.memory_mb = self.memory_mb.or(Some(memory_mb(value)?)),
            "pmem" | "pvmem" => sizing.memory = Some(Memory::PerCpuMb(memory_mb(value)?)),
            "ngpus" | "gpus" => self.gpus = size::gpus(value)?,
            "place" => return Ok(self.place(value, asked)),
            "select" | "nodes" if value.contains('+') => return self.unequal_chunks(value),
            "select" | "nodes" => {
                if name == "nodes" {
                    self.place = Place::Scatter;
                }
                return self.chunk(value, asked);
            }
            _ => return Ok(UNFORESEEN),
        }
        Ok(SIZE)
    }

    fn place(&mut self, words: &str, asked: &mut Asked) -> Carrier {
        let mut carrier = SIZE;
        for word in words.split(':') {
            match word {
                "free" => self.place = Place::Free,
                "scatter" | "vscatter" => self.place = Place::Scatter,
                "pack" => self.place = Place::Pack,
                "excl" | "exclhost" | "shared" => asked.sbatch.sizing.exclusive = word != "shared",
                _ => carrier = Carrier::OwnSize,
            }
        }
        carrier
    }

    /// So many chunks alike, as in `2:ncpus=8:model=sky`.
    fn chunk(&mut self, text: &str, asked: &mut Asked) -> Result<Carrier, Malformed> {
        let (mut parts, mut carrier) = (text.split(':').peekable(), SIZE);
        let number = parts.next_if(|first| !first.starts_with(char::is_alphabetic));
        self.chunks = Some(number.map_or(Ok(1), count)?);
        for part in parts {
            match part.split_once('=').unwrap_or_default() {
                ("ncpus" | "mpiprocs", "0") => carrier = Carrier::OwnSize,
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
                _ => carrier = Carrier::OwnSize,
            }
        }
        Ok(carrier)
    }

    /// Chunks that are joined by `+` are forecast as all of their CPUs, on any machines.
    fn unequal_chunks(&mut self, list: &str) -> Result<Carrier, Malformed> {
        let mut cpus = 0u32;
        for text in list.split('+') {
            let mut one = Self::default();
            one.chunk(text, &mut Asked::default())?;
            let each = one.cpus.or(one.ranks).unwrap_or(1);
            cpus = cpus.saturating_add(each.saturating_mul(one.chunks.unwrap_or(1)));
        }
        self.chunks = Some(cpus);
        Ok(Carrier::OwnSize)
    }
}

/// What `-W` sets.
fn attributes(list: &str) -> Result<Carrier, Malformed> {
    let names = || {
        list.split(',')
            .filter_map(|item| Some(item.split_once('=')?.0))
    };
    if names().any(|name| name == "depend") {
        return Err("use `--after ID`".into());
    }
    if names().any(|name| name == "block") {
        return Err("use `feira run`, which waits".into());
    }
    Ok(
        match names().all(|name| ["group_list", "umask"].contains(&name)) {
            true => Carrier::OwnEngine(Effect::Result),
            false => UNFORESEEN,
        },
    )
}
