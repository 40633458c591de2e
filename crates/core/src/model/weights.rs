//! How much each component of a machine matters to one kind of application.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// How much each component matters to an application.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Weights {
    #[serde(default)]
    pub cpu: f64,
    #[serde(default)]
    pub memory: f64,
    #[serde(default)]
    pub disk: f64,
    #[serde(default)]
    pub network: f64,
    #[serde(default)]
    pub gpu: f64,
}

const COMPONENTS: [&str; 5] = ["cpu", "memory", "disk", "network", "gpu"];

const PRESETS: [(&str, [f64; 5]); 4] = [
    ("cpu", [4.0, 1.0, 0.0, 0.0, 0.0]),
    ("memory", [1.0, 4.0, 0.0, 0.0, 0.0]),
    ("io", [1.0, 1.0, 4.0, 4.0, 0.0]),
    ("gpu", [1.0, 1.0, 0.0, 0.0, 8.0]),
];

impl Weights {
    pub fn check(&self) -> Result<(), &'static str> {
        if !self
            .values()
            .iter()
            .all(|weight| (0.0..=1e9).contains(weight))
        {
            Err("a weight is a number from 0 to 1000000000")
        } else if self.values().iter().all(|&weight| weight == 0.0) {
            Err("at least one weight must be above 0, and a component that is not named weighs 0")
        } else {
            Ok(())
        }
    }

    pub(crate) fn values(&self) -> [f64; 5] {
        [self.cpu, self.memory, self.disk, self.network, self.gpu]
    }

    fn from_values([cpu, memory, disk, network, gpu]: [f64; 5]) -> Self {
        Self {
            cpu,
            memory,
            disk,
            network,
            gpu,
        }
    }
}

impl Default for Weights {
    fn default() -> Self {
        Self::from_values([1.0; 5])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadWeights {
    #[error(
        "{0:?} is no preset and no weight: give cpu, memory, io or gpu, or weights such as cpu=1,memory=0.5"
    )]
    Form(String),
    #[error("{0:?} is no component: they are cpu, memory, disk, network and gpu")]
    Component(String),
    #[error("{0} has two weights: give it one")]
    Twice(&'static str),
    #[error("{0}")]
    Range(&'static str),
}

/// A preset, or weights as in `cpu=1,memory=2`, where a component that is not named weighs nothing.
impl FromStr for Weights {
    type Err = BadWeights;

    fn from_str(text: &str) -> Result<Self, BadWeights> {
        let text = text.trim().to_ascii_lowercase();
        if let Some((_, values)) = PRESETS.iter().find(|(name, _)| *name == text) {
            return Ok(Self::from_values(*values));
        }
        let mut values = [None; 5];
        for part in text.split(',').map(str::trim) {
            let malformed = || BadWeights::Form(part.to_owned());
            let (name, value) = part.split_once('=').ok_or_else(malformed)?;
            let index = COMPONENTS
                .iter()
                .position(|&component| component == name.trim());
            let index = index.ok_or_else(|| BadWeights::Component(name.to_owned()))?;
            if values[index]
                .replace(value.trim().parse().map_err(|_| malformed())?)
                .is_some()
            {
                return Err(BadWeights::Twice(COMPONENTS[index]));
            }
        }
        let weights = Self::from_values(values.map(|value| value.unwrap_or(0.0)));
        weights.check().map_err(BadWeights::Range)?;
        Ok(weights)
    }
}

impl fmt::Display for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            cpu,
            memory,
            disk,
            network,
            gpu,
        } = self;
        write!(
            f,
            "cpu={cpu},memory={memory},disk={disk},network={network},gpu={gpu}"
        )
    }
}
