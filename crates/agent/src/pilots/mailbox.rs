//! A pilot's directory: all that passes between it and the agent. Each side appends lines to a file
//! of its own, and opens the other's anew for each look, which is when NFS shows what has been
//! written.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use feira_core::Instant;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::disk::read_part;

pub const ORDERS: &str = "orders";
pub const NEWS: &str = "news";

/// A message from the agent. An attempt is named by its label.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentMessage {
    Run {
        #[serde(rename = "token")]
        label: String,
        cpus: u32,
        memory_mb: u64,
    },
    Stop {
        #[serde(rename = "token")]
        label: String,
    },
    Leave,
}

/// A message from the pilot.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PilotMessage {
    Ready {
        at: Instant,
    },
    Exited {
        #[serde(rename = "token")]
        label: String,
    },
    Left,
}

/// One of the two files, and how much of it has been read.
pub struct Reader {
    path: PathBuf,
    offset: u64,
}

impl Reader {
    pub fn new(dir: &Path, name: &str) -> Self {
        Self {
            path: dir.join(name),
            offset: 0,
        }
    }

    /// The whole lines that have come since the last call.
    pub fn read<T: DeserializeOwned>(&mut self) -> Vec<T> {
        let bytes = read_part(&self.path, self.offset, u64::MAX).unwrap_or_default();
        let whole = &bytes[..bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map_or(0, |end| end + 1)];
        self.offset += whole.len() as u64;
        whole
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect()
    }
}

pub fn append(dir: &Path, name: &str, message: &impl Serialize) -> io::Result<()> {
    // The first line end sets it apart from a line that a full disk has cut.
    let line = format!("\n{}\n", serde_json::to_string(message)?);
    File::options()
        .append(true)
        .create(true)
        .open(dir.join(name))?
        .write_all(line.as_bytes())
}
