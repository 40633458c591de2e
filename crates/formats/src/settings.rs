//! Files of settings in TOML, with values spelt as on the command line.

use std::fmt::Display;
use std::io::{self, Read};

use feira_core::{Credits, Span};
use serde::de::{self, DeserializeOwned};
use serde::{Deserialize, Deserializer};

use crate::input::ReadError;
use crate::{duration, size};

const LARGEST: u64 = 64 << 20;

/// Each of these may be a text or a number.
#[derive(Clone, Copy, Debug)]
pub struct Amount(pub Credits);
#[derive(Clone, Copy, Debug, Default)]
pub struct Length(pub Span);
#[derive(Clone, Copy, Debug)]
pub struct Size(pub u64);

pub fn text(bytes: impl Read) -> Result<String, ReadError> {
    let text = io::read_to_string(bytes.take(LARGEST))?;
    match text.len() as u64 {
        LARGEST => Err(ReadError::Unusable(format!(
            "it is past the limit of {}",
            size::in_words(LARGEST)
        ))),
        _ => Ok(text),
    }
}

/// A fault is named with its line.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<T, ReadError> {
    toml::from_str(text)
        .map_err(|error| ReadError::Unusable(error.to_string().trim_end().to_owned()))
}

fn typed<'de, D: Deserializer<'de>, T, E: Display>(
    from: D,
    read: impl Fn(&str) -> Result<T, E>,
) -> Result<T, D::Error> {
    let text = match toml::Value::deserialize(from)? {
        toml::Value::String(text) => text,
        toml::Value::Integer(number) => number.to_string(),
        toml::Value::Float(number) => number.to_string(),
        _ => String::new(),
    };
    read(&text).map_err(de::Error::custom)
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        typed(from, str::parse).map(Self)
    }
}

impl<'de> Deserialize<'de> for Length {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        typed(from, duration::parse).map(Self)
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        typed(from, size::bytes).map(Self)
    }
}
