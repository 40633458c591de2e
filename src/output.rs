//! Results on standard output, remarks on standard error.

use std::fmt::Display;
use std::io::{self, Write};

use comfy_table::{Table, presets};
use feira_api::clock;
use feira_core::Instant;
use jiff::tz::TimeZone;
use serde::Serialize;

use crate::failure::{Exit, OutputClosed};

/// Who reads the results.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
}

impl Format {
    /// Prints a result as JSON, or else the text that is made of it.
    pub fn show<T: Serialize>(self, result: &T, text: impl FnOnce(&T) -> String) -> anyhow::Result<Exit> {
        let text = match self {
            Self::Text => text(result),
            Self::Json => serde_json::to_string_pretty(result)?,
        };
        if !text.is_empty() {
            write(format!("{text}\n").as_bytes())?;
        }
        Ok(Exit::DONE)
    }

    /// Says `words` to a person for whom a list came out empty.
    pub fn remark_if_empty<T>(self, list: &[T], words: &str) {
        if self == Self::Text && list.is_empty() {
            remark(words);
        }
    }
}

pub fn write(bytes: &[u8]) -> anyhow::Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Err(OutputClosed.into()),
        written => Ok(written?),
    }
}

pub fn remark(words: impl Display) {
    let lines: Vec<_> = words.to_string().lines().map(plain).collect();
    writeln!(io::stderr(), "feira: {}", lines.join("\n")).ok();
}

/// Nothing if there are no rows.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    if rows.is_empty() { String::new() } else { columns([header.map(str::to_owned)].into_iter().chain(rows)) }
}

/// Names with their values. Those that have none are left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    columns(facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])))
}

/// A cell for a value that may be unknown.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub fn short_time(time: Instant) -> String {
    clock::in_short(time, clock::now(), &TimeZone::system())
}

pub fn full_time(time: Instant) -> String {
    clock::in_full(time, &TimeZone::system())
}

/// Others' text with its control characters spelt out, so that it cannot steer the terminal.
pub fn plain(text: &str) -> String {
    let mut plain = String::new();
    text.chars().for_each(|c| if c.is_control() { plain.extend(c.escape_default()) } else { plain.push(c) });
    plain
}

fn columns<const N: usize>(rows: impl Iterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.map(|row| row.map(|cell| plain(&cell))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}
