//! Machines and links: what agents report of them, and what users see.

use std::net::SocketAddr;

use feira_core::model::monitor::{Crossing, Hardware, Observation, Reading};
use feira_core::sites::policy::SitePolicy;
use feira_core::{Account, Instant, SiteName, Span};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most that `GET /agent/probe?bytes=N` sends, and that `POST /agent/probe` takes.
pub const LARGEST_PROBE: u64 = 4 << 20;

/// `POST /agent/readings`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Readings {
    pub machines: Vec<Observation>,
    /// The crossings since the last report that arrived.
    pub crossings: Vec<Crossing>,
    /// How the agent is reached, if it probes other agents and answers their probes.
    pub probed: Option<Probed>,
}

/// Where an agent answers probes. It names no host: that is the one from which it calls the broker.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Probed {
    pub port: u16,
    /// What a probe must begin with.
    pub pass: String,
}

/// The answer to [`Readings`].
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Peers {
    /// Some of the other agents that are online and have opted in, if this one has.
    pub peers: Vec<Peer>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Peer {
    pub site: SiteName,
    #[schema(value_type = String)]
    pub address: SocketAddr,
    pub pass: String,
}

/// `POST /agent/enrol`, with a room's token. It answers with the token of a site of this machine's
/// own, the same site for the same instance. With a site's token it is `forbidden`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Enrol {
    pub host: String,
    pub instance: String,
}

/// `POST /rooms`, which answers with a token that enrols any number of machines, each as a site on
/// these terms.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewRoom {
    pub name: SiteName,
    /// Who earns by the room's machines, as for a site.
    #[serde(default)]
    pub owner: Option<Account>,
    #[serde(flatten)]
    pub policy: SitePolicy,
}

/// A row of `GET /rooms`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Room {
    pub name: SiteName,
    pub owner: Account,
    /// Whether it has a token.
    pub open: bool,
    pub sites: Vec<SiteName>,
}

/// `POST /sites/NAME/drain`. It answers with the site, as does `POST /sites/NAME/resume`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    pub reason: String,
}

/// A row of `GET /machines?site=NAME&skip=N&limit=N`. What is null is unknown.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Machine {
    pub site: SiteName,
    pub name: String,
    /// `up`, `in_use` (by a workstation's owner), `set_aside`, `drained`, `down` or `offline`.
    pub state: String,
    pub reason: Option<String>,
    /// When one that is set aside is tried again.
    pub retry_at: Option<Instant>,
    /// What it offers.
    pub cpus: u32,
    pub memory_mb: u64,
    pub gpus: u32,
    pub hardware: Hardware,
    /// The speed of one core, in millions of the benchmark's rounds a second.
    pub speed: Option<f64>,
    pub idle_only: bool,
    /// The factor by which a job's limit is multiplied there, and its rate divided.
    pub stretch: f64,
    pub read_at: Option<Instant>,
    pub reading: Option<Reading>,
}

/// A row of `GET /readings?site=NAME&machine=NAME&span_s=T`: the means of one period. One with no
/// reading has no row.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Means {
    pub start_at: Instant,
    #[serde(rename = "step_s")]
    pub step: Span,
    pub owner_cpu: Option<f64>,
    pub feira_cpu: Option<f64>,
    pub memory: Option<f64>,
    pub gpu: Option<f64>,
    pub disk_free_mb: Option<f64>,
    pub network_bytes_per_s: Option<f64>,
    pub temperature_c: Option<f64>,
}

/// A row of `GET /links`. What is null has not been measured.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub site: SiteName,
    /// Null for the broker.
    pub peer: Option<SiteName>,
    /// The time of a round trip.
    pub latency_s: Option<f64>,
    /// Towards `site`, and from it.
    pub receive_bytes_per_s: Option<f64>,
    pub send_bytes_per_s: Option<f64>,
    /// Transfers and probes, and how many of them failed.
    pub crossings: u64,
    pub failures: u64,
    /// The share of the latest probes that failed.
    pub failure_share: Option<f64>,
    pub measured_at: Option<Instant>,
}

/// A row of `GET /pools?count=K&method=M&weights=W`. With no count, they are the workstations'
/// standing pools.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pool {
    pub name: String,
    pub power: f64,
    pub machines: Vec<PoolMember>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct PoolMember {
    /// The name of its site, or `SITE/MACHINE` where that has several.
    pub name: String,
    pub power: f64,
}
