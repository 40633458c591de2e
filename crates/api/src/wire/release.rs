//! Whether an agent and a broker of different releases can work together.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The version of this program.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Goes up when one side sends something that the other must understand and an earlier release
/// cannot. A field that may be ignored, or that only some jobs use, does not count.
const PROTOCOL: u32 = 3;
const OLDEST_PROTOCOL: u32 = 3;

/// What an agent and a broker tell each other of themselves.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Release {
    pub version: String,
    pub protocol: u32,
    /// The oldest protocol of the other side that this one works with.
    pub oldest_protocol: u32,
}

impl Release {
    pub fn this() -> Self {
        Self {
            version: VERSION.into(),
            protocol: PROTOCOL,
            oldest_protocol: OLDEST_PROTOCOL,
        }
    }

    /// Fails with both versions, and the side to upgrade.
    pub fn agree(agent: &Self, broker: &Self) -> Result<(), String> {
        let older = if agent.protocol < broker.oldest_protocol {
            "agent"
        } else if broker.protocol < agent.oldest_protocol {
            "broker"
        } else {
            return Ok(());
        };
        let [agent, broker] = [agent, broker]
            .map(|side| format!("Feira {:.40}, protocol {}", side.version, side.protocol));
        Err(format!(
            "the agent ({agent}) and the broker ({broker}) cannot work together; upgrade the {older}"
        ))
    }
}

/// The release of a side that does not say.
impl Default for Release {
    fn default() -> Self {
        Self {
            version: "unknown".into(),
            protocol: 1,
            oldest_protocol: 1,
        }
    }
}
