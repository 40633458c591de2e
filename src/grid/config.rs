//! The operator's TOML file. An option on the command line wins over it.

use std::path::{Path, PathBuf};

use feira_core::market::rules::{Market, Rules};
use feira_core::sites::placement::Placement;
use feira_core::{Credits, Span};
use feira_formats::settings::{self, Amount, Length, Size};
use serde::Deserialize;

use crate::failure::usage;

/// The file's name in `FEIRA_HOME`, which is read unless another is named.
pub const FILE: &str = "feira.toml";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub url: Option<String>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub max_script: Option<Size>,
    pub max_array: Option<u32>,
    pub max_files: Option<Size>,
    pub max_log: Option<Size>,
    pub max_stored: Option<Size>,
    pub max_open_jobs: Option<u64>,
    pub keep_files: Option<Length>,
    /// A program and its arguments.
    pub notify: Vec<String>,
    market: Market,
    placement: Placement,
    welcome: Option<Amount>,
    allowance: Option<Allowance>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Allowance {
    credits: Amount,
    every: Length,
}

impl Config {
    /// Reads the file, and gives it with its text. A named file must be there, and the usual one
    /// need not.
    pub fn read(named: Option<&Path>, home: &Path) -> anyhow::Result<(Self, String)> {
        let usual = home.join(FILE);
        let Some(path) = named.or(usual.exists().then_some(&usual)) else {
            return Ok(Default::default());
        };
        let fault = |cause: &dyn std::fmt::Display| usage(format!("{}: {cause}", path.display()));
        let text = std::fs::File::open(path)
            .map_err(Into::into)
            .and_then(settings::text)
            .map_err(|error| fault(&error))?;
        let mut config: Self = settings::read(&text).map_err(|error| fault(&error))?;
        if config
            .allowance
            .as_ref()
            .is_some_and(|allowance| allowance.every.0 < Span::SECOND)
        {
            return Err(fault(&"an allowance comes at most every second"));
        }
        if config
            .keep_files
            .is_some_and(|length| length.0 < Span::SECOND)
        {
            return Err(fault(
                &"`keep_files` is at least a second; to keep files for ever, leave it out",
            ));
        }
        if config.tls_cert.is_some() != config.tls_key.is_some() {
            return Err(fault(&"`tls_cert` and `tls_key` go together"));
        }
        for file in config.tls_cert.iter_mut().chain(&mut config.tls_key) {
            *file = path.parent().unwrap_or(path).join(&file);
        }
        Ok((config, text))
    }

    pub fn rules(&self) -> Rules {
        Rules {
            market: self.market,
            placement: self.placement,
            welcome: self.welcome.map_or(Credits::ZERO, |amount| amount.0),
            allowance: self
                .allowance
                .as_ref()
                .map(|allowance| (allowance.credits.0, allowance.every.0)),
        }
    }
}
