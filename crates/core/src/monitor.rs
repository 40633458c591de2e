//! What an agent measures: its machines, its links, and what jobs use. Whatever is absent is unknown, not zero.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Instant, SiteName, Span};

/// One machine at one instant.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Observation {
    /// As in the site's inventory.
    pub name: String,
    pub hardware: Hardware,
    /// Of one core, in millions of the benchmark's rounds a second.
    pub speed: Option<f64>,
    /// How far its clocks are ahead of UTC.
    pub utc_offset_s: i32,
    pub reading: Reading,
}

/// What a machine is made of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Hardware {
    pub cores: Option<f64>,
    pub ghz: Option<f64>,
    pub memory_gb: Option<f64>,
    pub disk_gb: Option<f64>,
    pub network_gbps: Option<f64>,
    pub gpus: Option<f64>,
}

/// How a machine was used since the reading before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Reading {
    /// The share of all its CPUs that anything but Feira used, from 0 to 1.
    pub owner_cpu: Option<f64>,
    pub feira_cpu: Option<f64>,
    /// The share of its memory that cannot be given to a new program.
    pub memory: Option<f64>,
    /// Where portable jobs get their directories.
    pub disk_free_mb: Option<u64>,
    /// Sent and received, loopback aside.
    pub network_bytes_per_s: Option<f64>,
    /// Of the hottest sensor.
    pub temperature_c: Option<f64>,
    pub gpus: Vec<GpuReading>,
    /// What shows that its owner is there. Absent if they are away, and where that is not watched.
    pub owner: Option<Presence>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct GpuReading {
    pub model: String,
    /// From 0 to 1.
    pub load: Option<f64>,
    pub memory_mb: Option<u64>,
    pub memory_used_mb: Option<u64>,
    pub temperature_c: Option<f64>,
}

/// A sign of a workstation's owner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Presence {
    /// A keyboard or a mouse.
    Input,
    /// A terminal that has been typed in.
    Login,
    Cpu,
    Gpu,
}

/// One use of a link: a real transfer, or a probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Crossing {
    /// The other end, if it is not the broker.
    #[serde(default)]
    pub peer: Option<SiteName>,
    #[serde(flatten)]
    pub kind: CrossingKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CrossingKind {
    /// A question and its answer, both tiny, on an open connection.
    RoundTrip {
        seconds: f64,
    },
    /// Towards the agent that reports it.
    Received {
        bytes: u64,
        seconds: f64,
    },
    Sent {
        bytes: u64,
        seconds: f64,
    },
    Failed,
}

/// What an attempt has used so far, as its runner measures it on the machine where it runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    /// As in the site's inventory.
    pub machine: Option<String>,
    #[serde(rename = "cpu_s")]
    pub cpu: Option<Span>,
    /// Of all of one task's processes together.
    pub peak_memory_mb: Option<u64>,
    /// The mean load of its GPUs, from 0 to 1.
    pub gpu_load: Option<f64>,
    pub peak_gpu_memory_mb: Option<u64>,
    /// What the machine's interconnect sent and received meanwhile, for whichever job.
    pub interconnect_bytes: Option<u64>,
    /// How long it has stood still for the machine's owner.
    #[serde(rename = "paused_s")]
    pub paused: Span,
    /// Set while it stands still.
    pub paused_at: Option<Instant>,
}
