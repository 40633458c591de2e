//! ClassAds: the attributes of a job or a slot.

use std::collections::BTreeMap;

use serde_json::Value;

/// A ClassAd. Its names go by no letter case. An attribute that is an expression counts as absent
/// where a number is wanted.
#[derive(Clone, Debug, Default)]
pub struct Ad(BTreeMap<String, Value>);

impl Ad {
    /// Reads what `-json` prints, which is nothing at all if no ad matches.
    pub fn list(text: &str) -> serde_json::Result<Vec<Self>> {
        if text.trim().is_empty() {
            return Ok(Vec::new());
        }
        let ads: Vec<BTreeMap<String, Value>> = serde_json::from_str(text)?;
        Ok(ads.into_iter().map(Self::of).collect())
    }

    /// Reads the numbers and plain strings of an ad in the long form, as a running job is given it.
    pub fn long(text: &str) -> Self {
        let pairs = text.lines().filter_map(|line| line.split_once(" = "));
        Self::of(pairs.filter_map(|(name, value)| Some((name.to_owned(), value.parse().ok()?))))
    }

    pub fn text(&self, name: &str) -> &str {
        self.0
            .get(&name.to_ascii_lowercase())
            .and_then(Value::as_str)
            .unwrap_or_default()
    }

    pub fn number(&self, name: &str) -> Option<f64> {
        self.0.get(&name.to_ascii_lowercase())?.as_f64()
    }

    /// The first of these that is a number.
    pub fn count(&self, names: &[&str]) -> Option<u32> {
        names
            .iter()
            .find_map(|name| self.number(name))
            .map(|number| number.ceil() as u32)
    }

    pub fn job_id(&self) -> Option<String> {
        Some(format!(
            "{}.{}",
            self.count(&["ClusterId"])?,
            self.count(&["ProcId"])?
        ))
    }

    fn of(pairs: impl IntoIterator<Item = (String, Value)>) -> Self {
        Self(
            pairs
                .into_iter()
                .map(|(name, value)| (name.to_ascii_lowercase(), value))
                .collect(),
        )
    }
}

/// A text as a string in an expression.
pub fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
