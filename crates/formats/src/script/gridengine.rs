//! What Grid Engine's `#$` lines ask for.

use feira_core::model::request::Memory;

use super::GpuRequest;
use super::qsub::{Asked, Options, memory_mb, time_limit, unmodelled, yes};
use super::sbatch::count;
use crate::{Malformed, array, size};

/// Words in the name of a parallel environment whose slots are ranks. The slots of any other are
/// one machine's CPUs.
const FOR_RANKS: [&str; 4] = ["mpi", "orte", "fill", "robin"];
const WITH_A_VALUE: &str =
    "-A -ac -b -e -j -js -l -M -m -N -now -o -P -p -q -R -r -S -t -tc -v -w -wd";

#[derive(Default)]
pub(super) struct GridEngine {
    at_once: Option<u32>,
    slot_memory_mb: Option<u64>,
}

impl Options for GridEngine {
    fn values_of(option: &str) -> usize {
        if option == "-pe" {
            2
        } else {
            WITH_A_VALUE
                .split(' ')
                .filter(|known| *known == option)
                .count()
        }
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
            ("-pe", [name, range]) => {
                // Of a range, the least will do.
                let slots = Some(count(range.split('-').next().unwrap_or_default())?);
                let sizing = &mut asked.sbatch.sizing;
                let for_ranks = FOR_RANKS.iter().any(|part| name.contains(part));
                (sizing.ntasks, sizing.cpus) = if for_ranks {
                    (slots, None)
                } else {
                    (None, slots)
                };
            }
            ("-t", [range]) => asked.sbatch.array = Some(array::parse(range)?),
            ("-tc", [most]) => self.at_once = Some(count(most)?),
            ("-j", [answer]) => asked.joined = yes(answer)?,
            ("-wd", [dir]) => asked.set_dir(dir)?,
            ("-cwd", _) => asked.sbatch.dir = None,
            ("-hold_jid", _) => return Err("use `--after ID`".into()),
            ("-sync", _) => return Err("use `feira run`, which waits".into()),
            ("-b" | "-now", [answer]) => return Ok(!yes(answer)?),
            ("-ac" | "-js" | "-R" | "-w" | "-hard" | "-terse", _) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn finish(self, asked: &mut Asked) {
        let sbatch = &mut asked.sbatch;
        sbatch.sizing.memory = self.slot_memory_mb.map(Memory::PerCpuMb);
        sbatch.log_files.append = true;
        if let Some(array) = &mut sbatch.array {
            array.at_once = self.at_once;
        }
    }
}

impl GridEngine {
    fn resource(&mut self, item: &str, asked: &mut Asked) -> Result<(), Malformed> {
        let sbatch = &mut asked.sbatch;
        match item.split_once('=').unwrap_or((item, "1")) {
            ("h_rt", value) => sbatch.time = Some(time_limit(value)?),
            ("s_rt", value) => sbatch.time = sbatch.time.or(Some(time_limit(value)?)),
            (
                "h_vmem" | "s_vmem" | "h_rss" | "h_data" | "mem" | "mem_free" | "mf" | "m_mem_free"
                | "virtual_free" | "vf",
                value,
            ) => self.slot_memory_mb = self.slot_memory_mb.max(Some(memory_mb(value)?)),
            ("gpu" | "gpus" | "ngpus" | "gpu_card", value) => {
                sbatch.sizing.gpus = Some(GpuRequest::PerNode(size::gpus(value)?))
            }
            ("exclusive" | "excl", value) => sbatch.sizing.exclusive = yes(value)?,
            _ => return Err(unmodelled(format!("-l {item}"))),
        }
        Ok(())
    }
}
