//! What an attempt uses on the machine where its runner is.

use std::time::{Duration, Instant};

use feira_core::Span;
use feira_core::model::monitor::Usage;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use crate::files::spool::RunSpec;
use crate::machine::gpus::{self, Gpu};
use crate::machine::linux::interconnect_bytes;
use crate::machine::processes::Process;

/// Processes are weighed again after this long, or once their resident size has changed by a
/// twentieth.
const WEIGHT_HOLDS: Duration = Duration::from_secs(10);

pub struct Meter {
    usage: Usage,
    has_gpus: bool,
    /// The CPU time of the runner's children before the first task.
    cpu_before: Span,
    /// The CPU time of the children that the runner has not waited for.
    cpu_running: Span,
    /// What [`ended_children`] gave when the last task ended.
    after_the_last_task: (Span, u64),
    /// The most memory that the running task has been seen to hold, in MiB.
    task_peak_mb: Option<u64>,
    bytes_before: Option<u64>,
    weight: Option<Weight>,
    sampled_at: Instant,
    /// The GPUs' load times seconds, and the seconds.
    gpu_work: [f64; 2],
}

#[derive(Clone, Copy)]
struct Weight {
    at: Instant,
    resident_kb: u64,
    held_kb: u64,
}

impl Meter {
    pub fn new(spec: &RunSpec) -> Self {
        let node = crate::drivers::own_machine(spec.engine);
        Self {
            usage: Usage {
                machine: Some(node.unwrap_or_else(feira_api::host::host_name)),
                dir: super::job_dir(spec, 0).map(feira_formats::bytes::to_text),
                ..Usage::default()
            },
            has_gpus: spec.order.resources.gpus > 0,
            cpu_before: ended_children().0,
            cpu_running: Span::ZERO,
            after_the_last_task: (ended_children().0, 0),
            task_peak_mb: None,
            bytes_before: interconnect_bytes(),
            weight: None,
            sampled_at: Instant::now(),
            gpu_work: [0.0; 2],
        }
    }

    /// Takes the running task's processes, and returns the memory that they hold, in MiB.
    pub fn sample(&mut self, processes: &[Process], is_paused: bool) -> u64 {
        self.cpu_running = processes
            .iter()
            .fold(Span::ZERO, |sum, process| sum + process.cpu);
        let seconds = std::mem::replace(&mut self.sampled_at, Instant::now())
            .elapsed()
            .as_secs_f64();
        if self.has_gpus && !is_paused {
            self.sample_gpus(seconds);
        }
        let resident_kb: u64 = processes.iter().map(|process| process.resident_kb).sum();
        let holds = |last: &Weight| {
            last.at.elapsed() < WEIGHT_HOLDS
                && last.resident_kb.abs_diff(resident_kb) <= resident_kb / 20
        };
        let weight = self.weight.filter(holds).unwrap_or_else(|| Weight {
            at: Instant::now(),
            resident_kb,
            held_kb: processes.iter().map(Process::held_kb).sum(),
        });
        self.weight = Some(weight);
        let held_mb = weight.held_kb.div_ceil(1024);
        self.usage.peak_memory_mb = self.usage.peak_memory_mb.max(Some(held_mb));
        self.task_peak_mb = self.task_peak_mb.max(Some(held_mb));
        held_mb
    }

    /// Notes that the task's processes have all been waited for, and returns their CPU time and
    /// their peak of memory. The kernel tells of a peak only if it is the runner's highest yet.
    pub fn handle_task_end(&mut self) -> (Span, Option<u64>) {
        (self.cpu_running, self.weight) = (Span::ZERO, None);
        let (cpu, largest_mb) = ended_children();
        let (cpu_before, largest_before) =
            std::mem::replace(&mut self.after_the_last_task, (cpu, largest_mb));
        let new_peak = Some(largest_mb).filter(|peak| *peak > largest_before);
        (cpu - cpu_before, self.task_peak_mb.take().max(new_peak))
    }

    pub fn usage(&self) -> Usage {
        let (cpu, largest_mb) = ended_children();
        let [work, seconds] = self.gpu_work;
        Usage {
            cpu: Some(cpu + self.cpu_running - self.cpu_before),
            // The kernel's figure catches a peak between two samples.
            peak_memory_mb: self.usage.peak_memory_mb.max(Some(largest_mb)),
            gpu_load: (seconds > 0.0).then(|| work / seconds),
            interconnect_bytes: self
                .bytes_before
                .and_then(|before| interconnect_bytes()?.checked_sub(before)),
            ..self.usage.clone()
        }
    }

    fn sample_gpus(&mut self, seconds: f64) {
        let readings: Vec<_> = gpus::offered()
            .into_iter()
            .filter_map(Gpu::reading)
            .collect();
        for load in readings.iter().filter_map(|reading| reading.load) {
            self.gpu_work = [
                self.gpu_work[0] + load * seconds,
                self.gpu_work[1] + seconds,
            ];
        }
        let used_mb = readings
            .iter()
            .filter_map(|reading| reading.memory_used_mb)
            .reduce(u64::saturating_add);
        self.usage.peak_gpu_memory_mb = self.usage.peak_gpu_memory_mb.max(used_mb);
    }
}

/// The CPU time of all that the runner has waited for, and the peak of the largest of them, in MiB.
fn ended_children() -> (Span, u64) {
    getrusage(UsageWho::RUSAGE_CHILDREN).map_or((Span::ZERO, 0), |used| {
        let cpu = Span::from_millis((used.user_time() + used.system_time()).num_milliseconds());
        (
            cpu,
            u64::try_from(used.max_rss()).unwrap_or(0).div_ceil(1024),
        )
    })
}
