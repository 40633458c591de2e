//! Machines and links: what agents report of them, and what users see.

use std::net::SocketAddr;

use feira_core::SiteName;
use feira_core::monitor::{Crossing, Observation};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The most that `GET /agent/probe?bytes=N` sends, and that `POST /agent/probe` takes.
pub const LARGEST_PROBE: u64 = 4 << 20;

/// `POST /agent/readings`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Readings {
    pub machines: Vec<Observation>,
    /// Since the last report that arrived.
    pub crossings: Vec<Crossing>,
    /// Set if the agent probes other agents and answers their probes.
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

/// `POST /agent/enrol`, with a room's token. It answers with the token of a site of this machine's own, the same
/// site for the same instance. With a site's token it is `forbidden`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Enrol {
    pub host: String,
    pub instance: String,
}
