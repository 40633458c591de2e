//! Looking for a workstation's owner. The agent does, and so does each runner, which may outlive
//! it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use feira_api::clock;
use feira_core::agent::owner::{Signs, Watch};
use feira_core::model::monitor::Presence;

use super::input::{self, Devices};
use super::{CpuMeter, gpus};

pub const BETWEEN_LOOKS: Duration = Duration::from_secs(1);

/// Tells whether a workstation's owner is there.
pub struct OwnerDetector {
    watch: Watch,
    /// It exists while the owner says that they are there.
    owner_file: Option<PathBuf>,
    devices: Devices,
    cpu: CpuMeter,
}

impl OwnerDetector {
    pub fn new(watch: Watch, owner_file: Option<PathBuf>) -> Self {
        let mut devices = Devices::under(Path::new("/"));
        devices.look(clock::now());
        Self {
            watch,
            owner_file,
            devices,
            cpu: CpuMeter::new(),
        }
    }

    /// Whether the machine has a keyboard or a mouse that this account may not watch.
    pub fn is_partly_blind(&self) -> bool {
        self.devices.any_closed
    }

    /// Looks for signs of the owner, and gives None if the owner is away.
    pub fn look(&mut self) -> Option<Presence> {
        let now = clock::now();
        self.devices.look(now);
        let busy = self.cpu.read();
        let tracker = &self.cpu.tracker;
        let gpu_loads = gpus::all()
            .into_iter()
            .filter_map(|gpu| gpu.others_load(|pid| tracker.has(pid)));
        let signs = Signs {
            declared: self.owner_file.as_ref().is_some_and(|file| file.exists()),
            unwatched_desktop: self.is_partly_blind() && self.devices.has_a_desktop(),
            input_at: self.devices.used_at,
            typed_at: tracker
                .others_terminals()
                .into_iter()
                .filter_map(input::typed_at)
                .max(),
            cpus: busy.map_or(0.0, |busy| busy.owner),
            gpu_load: gpu_loads.fold(0.0, f64::max),
        };
        self.watch.handle_signs(&signs, now)
    }
}
