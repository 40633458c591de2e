//! Some nodes that are alike, as users write them: `4x32,mem=256G,gpus=4,partition=gpu`.

use std::fmt;
use std::str::FromStr;

use feira_formats::size;
use serde::{Deserialize, Serialize};

use crate::Error;

/// Some nodes that are alike.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NodeKind {
    pub count: u32,
    /// What each of them has. With no memory stated, each has enough for any job.
    pub cpus: u32,
    pub memory_mb: Option<u64>,
    pub gpus: u32,
    pub partitions: Vec<String>,
}

impl FromStr for NodeKind {
    type Err = Error;
    fn from_str(text: &str) -> Result<Self, Error> {
        let fault = |part: &str| {
            Error::Input(format!(
                "`{part}` cannot be read; write nodes as COUNTxCPUS[,mem=SIZE][,gpus=N][,partition=NAME]…, such as 4x32,mem=256G,gpus=4"
            ))
        };
        let positive = |word: &str| word.trim().parse().ok().filter(|number| *number > 0);

        let mut parts = text.split(',').map(str::trim);
        let first = parts.next().unwrap_or_default();
        let (count, cpus) = first
            .split_once(['x', 'X'])
            .and_then(|(count, cpus)| positive(count).zip(positive(cpus)))
            .ok_or_else(|| fault(first))?;

        let (mut memory_mb, mut gpus, mut partitions) = (None, None, Vec::new());
        for part in parts {
            let (key, value) = part.split_once('=').ok_or_else(|| fault(part))?;
            match (&*key.trim().to_lowercase(), value.trim()) {
                ("mem", size) if memory_mb.is_none() => {
                    memory_mb = Some(size::memory_mb(size).map_err(|_| fault(part))?);
                }
                ("gpus", count) if gpus.is_none() => {
                    gpus = Some(count.parse().map_err(|_| fault(part))?)
                }
                ("partition", name) if !name.is_empty() => partitions.push(name.to_owned()),
                _ => return Err(fault(part)),
            }
        }
        Ok(Self {
            count,
            cpus,
            memory_mb,
            gpus: gpus.unwrap_or(0),
            partitions,
        })
    }
}

impl fmt::Display for NodeKind {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(to, "{}x{}", self.count, self.cpus)?;
        match self.memory_mb {
            Some(size) if size.is_multiple_of(1024) => write!(to, ",mem={}G", size / 1024)?,
            Some(size) => write!(to, ",mem={size}M")?,
            None => {}
        }
        if self.gpus > 0 {
            write!(to, ",gpus={}", self.gpus)?;
        }
        self.partitions
            .iter()
            .try_for_each(|name| write!(to, ",partition={name}"))
    }
}

impl TryFrom<String> for NodeKind {
    type Error = Error;
    fn try_from(text: String) -> Result<Self, Error> {
        text.parse()
    }
}

impl From<NodeKind> for String {
    fn from(kind: NodeKind) -> Self {
        kind.to_string()
    }
}
