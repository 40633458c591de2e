//! Jobs, vnodes, queues, servers and reservations, as lists of attributes.

use std::collections::BTreeMap;
use std::str::FromStr;

use feira_core::model::schedule::Resources;
use feira_core::{Instant, Span};

use crate::{Malformed, duration, size};

/// One thing that PBS lists. A resource is an attribute such as `resource_list.ncpus`. Keys are in
/// lower case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object {
    pub id: String,
    attributes: BTreeMap<String, String>,
}

impl Object {
    /// Reads what `-F json` prints, line by line: PBS writes one attribute on each, and a quote or
    /// a backslash in anybody's job can keep the whole from being JSON.
    pub fn read_json(program: &str, text: &str) -> Result<Vec<Self>, Malformed> {
        let (mut objects, mut path, mut is_whole) =
            (Vec::<Self>::new(), Vec::new(), text.trim().is_empty());
        for line in text.lines().map(str::trim) {
            let pair = line
                .strip_prefix('"')
                .and_then(|rest| rest.split_once("\":"));
            match pair.map(|(key, value)| (key, value.trim().trim_end_matches(','))) {
                Some((key, "{")) => {
                    path.push(key);
                    objects.extend((path.len() == 2).then(|| Self {
                        id: key.to_owned(),
                        ..Self::default()
                    }));
                }
                Some((key, value)) if path.len() >= 2 && !path.contains(&"Variable_List") => {
                    let key = [&path[2..], &[key]].concat().join(".").to_lowercase();
                    let text = serde_json::from_str(value)
                        .unwrap_or_else(|_| value.trim_matches('"').to_owned());
                    objects
                        .last_mut()
                        .map(|object| object.attributes.entry(key).or_insert(text));
                }
                None if ["}", "},"].contains(&line) => is_whole = path.pop().is_none(),
                _ => {}
            }
        }
        let cause = || {
            Malformed(format!(
                "cannot read what `{program} -F json` prints; it needs PBS 18 or later"
            ))
        };
        is_whole.then_some(objects).ok_or_else(cause)
    }

    /// Reads what `pbs_rstat -f` prints.
    pub fn read_reservations(text: &str) -> Vec<Self> {
        let mut objects = Vec::<Self>::new();
        for line in text.lines() {
            if let Some(id) = line.strip_prefix("Resv ID: ") {
                objects.push(Self {
                    id: id.trim().to_owned(),
                    ..Self::default()
                });
            } else if let Some(((key, value), object)) =
                line.split_once(" = ").zip(objects.last_mut())
            {
                object
                    .attributes
                    .insert(key.trim().to_lowercase(), value.trim().to_owned());
            }
        }
        objects
    }

    /// Empty if it is absent.
    pub fn text(&self, key: &str) -> &str {
        self.attributes.get(key).map_or("", String::as_str)
    }

    pub fn is(&self, key: &str) -> bool {
        self.text(key).eq_ignore_ascii_case("true")
    }

    pub(super) fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.text(key).parse().ok()
    }

    pub(super) fn list(&self, key: &str) -> impl Iterator<Item = &str> + Clone + use<'_> {
        self.text(key)
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
    }

    pub(super) fn span(&self, key: &str) -> Option<Span> {
        duration::seconds_or_clock(self.text(key))
    }

    /// An instant that is given in words, or in seconds as vnodes have it.
    pub(super) fn instant(&self, key: &str) -> Option<Instant> {
        let in_words = || {
            let time =
                jiff::civil::DateTime::strptime("%a %b %e %H:%M:%S %Y", self.text(key)).ok()?;
            Some(jiff::tz::Offset::UTC.to_timestamp(time).ok()?.as_second())
        };
        self.number::<u32>(key)
            .map(i64::from)
            .or_else(in_words)
            .map(Instant::from_secs)
    }

    pub(super) fn resources(&self, list: &str) -> Resources {
        resources(|name| self.text(&format!("{list}.{name}")))
    }
}

/// The vnodes of `(a:ncpus=2:mem=1gb+b:ncpus=1)+(c:ncpus=4)`, each with what it gives.
pub(super) fn vnodes(text: &str) -> impl Iterator<Item = (&str, Resources)> {
    text.split('+').filter(|part| !part.is_empty()).map(|part| {
        let part = part.trim_matches(['(', ')']);
        let amount = |name: &str| {
            part.split(':')
                .find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
                .unwrap_or_default()
        };
        (
            part.split(':').next().unwrap_or_default(),
            resources(amount),
        )
    })
}

fn resources<'a>(amount: impl Fn(&str) -> &'a str) -> Resources {
    Resources {
        cpus: amount("ncpus").parse().unwrap_or(0),
        memory_mb: size::bytes(amount("mem")).unwrap_or(0) >> 20,
        gpus: amount("ngpus").parse().unwrap_or(0),
    }
}
