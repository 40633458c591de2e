//! What Grid Engine's `#$` lines ask for.

use feira_core::Span;
use feira_core::model::request::{Effect, Memory};

use super::qsub::{Asked, Carrier, Options, SIZE, TIME, UNFORESEEN, memory_mb, time_limit, yes};
use super::sbatch::count;
use super::{Dialect, GpuRequest};
use crate::{Malformed, array, size};

/// Words in the name of a parallel environment whose slots are ranks. The slots of any other are
/// one machine's CPUs.
const FOR_RANKS: [&str; 4] = ["mpi", "orte", "fill", "robin"];
const WITH_A_VALUE: &str =
    "-A -ac -b -e -j -js -l -M -m -N -now -o -P -p -q -R -r -S -t -tc -v -w -wd";
const WITH_NONE: &str = "-clear -cwd -h -hard -notify -soft -terse -V -verify";
/// How long a job has after its warning, unless its queue says otherwise.
const NOTIFY: Span = Span::MINUTE;

#[derive(Default)]
pub(super) struct GridEngine {
    at_once: Option<u32>,
    slot_memory_mb: Option<u64>,
    /// The limit at which the job is warned.
    soft_limit: Option<Span>,
    /// Whether `-soft` has made wishes of the resources and queues that follow.
    is_soft: bool,
}

impl Options for GridEngine {
    const DIALECT: Dialect = Dialect::GridEngine;
    const DRIVER: &str = "gridengine";

    fn values_of(option: &str) -> Option<usize> {
        [WITH_NONE, WITH_A_VALUE, "-pe"]
            .iter()
            .position(|known| known.split(' ').any(|name| name == option))
    }

    fn take(
        &mut self,
        option: &str,
        values: &[&str],
        asked: &mut Asked,
    ) -> Result<Carrier, Malformed> {
        match (option, values) {
            ("-l" | "-q", _) if self.is_soft => return Ok(Carrier::Wish),
            ("-l", [item]) => return self.resource(item, asked),
            ("-pe", [name, range]) => return slots(name, range, asked),
            ("-soft" | "-hard", _) => self.is_soft = option == "-soft",
            ("-t", [range]) => asked.sbatch.array = Some(array::parse(range)?),
            ("-tc", [most]) => self.at_once = Some(count(most)?),
            ("-j", [answer]) => asked.joined = yes(answer)?,
            ("-wd", [dir]) => asked.set_dir(dir)?,
            ("-cwd", _) => asked.sbatch.dir = None,
            ("-terse" | "-w", _) => {}
            ("-b" | "-now" | "-sync", [answer]) if !yes(answer)? => {}
            ("-ac" | "-js" | "-R", _) => return Ok(Carrier::OwnEngine(Effect::Nothing)),
            ("-notify", _) => {
                asked.expects_warnings = true;
                return Ok(Carrier::OwnEngine(Effect::Result));
            }
            ("-hold_jid" | "-hold_jid_ad", _) => return Err("use `--after ID`".into()),
            ("-sync", _) => return Err("use `feira run`, which waits".into()),
            ("-i", _) => return Err("use `--stdin FILE`".into()),
            ("-verify", _) => return Err("use `feira quote`, which submits nothing".into()),
            ("-b" | "-@", _) => return Err("it has no meaning inside a script".into()),
            _ => return asked.take(option, values),
        }
        Ok(Carrier::Feira)
    }

    fn finish(self, asked: &mut Asked) {
        let sbatch = &mut asked.sbatch;
        sbatch.sizing.memory = self.slot_memory_mb.map(Memory::PerCpuMb);
        sbatch.time = sbatch.time.or(self.soft_limit.map(|limit| limit + NOTIFY));
        sbatch.log_files.append = true;
        if let Some(array) = &mut sbatch.array {
            array.at_once = self.at_once;
        }
    }
}

impl GridEngine {
    fn resource(&mut self, item: &str, asked: &mut Asked) -> Result<Carrier, Malformed> {
        let sbatch = &mut asked.sbatch;
        match item.split_once('=').unwrap_or((item, "1")) {
            ("h_rt", value) => {
                sbatch.time = Some(time_limit(value)?);
                return Ok(TIME);
            }
            ("s_rt", value) => {
                (self.soft_limit, asked.expects_warnings) = (Some(time_limit(value)?), true);
                return Ok(TIME);
            }
            (
                "h_vmem" | "s_vmem" | "h_rss" | "h_data" | "mem" | "mem_free" | "mf" | "m_mem_free"
                | "virtual_free" | "vf",
                value,
            ) => self.slot_memory_mb = self.slot_memory_mb.max(Some(memory_mb(value)?)),
            ("gpu" | "gpus" | "ngpus" | "gpu_card", value) => match size::gpus(value) {
                Ok(gpus) => sbatch.sizing.gpus = Some(GpuRequest::PerNode(gpus)),
                // At some sites it is a switch, or a model's name.
                Err(_) => return Ok(UNFORESEEN),
            },
            ("exclusive" | "excl", value) => sbatch.sizing.exclusive = yes(value)?,
            _ => return Ok(UNFORESEEN),
        }
        Ok(SIZE)
    }
}

/// Of a range of slots, the least will do.
fn slots(environment: &str, range: &str, asked: &mut Asked) -> Result<Carrier, Malformed> {
    let least = Some(match range.split(['-', ',']).next() {
        Some("") | None => 1,
        Some(least) => count(least)?,
    });
    let sizing = &mut asked.sbatch.sizing;
    let is_for_ranks = FOR_RANKS.iter().any(|part| environment.contains(part));
    (sizing.ntasks, sizing.cpus) = if is_for_ranks {
        (least, None)
    } else {
        (None, least)
    };
    Ok(SIZE)
}
