//! Holding a graph's file against the limits, before any of it is kept.

use std::io::BufRead;

use super::{Format, MOST_TASKS, too_many};
use crate::input::ReadError;
use crate::size::in_words;

/// A file may have so many bytes, and so many values, for each task that is allowed.
const BYTES_PER_TASK: u64 = 1024;
const VALUES_PER_TASK: usize = 20;
/// The longest string of JSON, and the longest tag or text of XML.
const LONGEST_STRING: usize = 4 << 20;
const DEEPEST: usize = 100;

pub struct Limits {
    tasks: usize,
    pub bytes: u64,
    values: usize,
}

/// How far a survey has come.
#[derive(Default)]
struct Gauge {
    bytes: u64,
    values: usize,
    depth: usize,
    deepest: usize,
    /// The length of the string, tag or text that it is in.
    string: usize,
    is_in_a_string: bool,
    before: u8,
}

impl Limits {
    pub fn of(tasks: usize) -> Self {
        let allowed = tasks.clamp(MOST_TASKS, 1 << 40);
        Self {
            tasks,
            bytes: BYTES_PER_TASK * allowed as u64,
            values: VALUES_PER_TASK * allowed,
        }
    }

    pub fn check_bytes(&self, bytes: u64) -> Result<(), ReadError> {
        refuse_if(bytes > self.bytes, || {
            format!(
                "it is past the limit of {}; `--max-tasks` raises it",
                in_words(self.bytes)
            )
        })
    }

    pub fn check_tasks(&self, tasks: usize) -> Result<(), ReadError> {
        refuse_if(tasks > self.tasks, || too_many(self.tasks))
    }

    /// Goes through a file, and returns how many values it has. Each task is at least one.
    pub fn survey(&self, mut input: impl BufRead, format: Format) -> Result<usize, ReadError> {
        let mut gauge = Gauge::default();
        loop {
            let chunk = input.fill_buf()?;
            match format {
                _ if chunk.is_empty() => return Ok(gauge.values),
                Format::Json => chunk.iter().for_each(|byte| gauge.take_json(*byte)),
                Format::Dax => chunk.iter().for_each(|byte| gauge.take_xml(*byte)),
                Format::Stg => chunk.iter().for_each(|byte| gauge.take_words(*byte)),
            }
            let length = chunk.len();
            input.consume(length);
            gauge.bytes += length as u64;

            self.check_bytes(gauge.bytes)?;
            refuse_if(gauge.deepest > DEEPEST, || {
                format!("it is nested more than {DEEPEST} deep")
            })?;
            refuse_if(gauge.string > LONGEST_STRING, || {
                format!(
                    "it has a text past the limit of {}",
                    in_words(LONGEST_STRING as u64)
                )
            })?;
            refuse_if(gauge.values > self.values, || {
                format!(
                    "it has more than {} values; `--max-tasks` raises that",
                    self.values
                )
            })?;
        }
    }
}

impl Gauge {
    fn take_json(&mut self, byte: u8) {
        let is_escaped = self.before == b'\\';
        self.before = if is_escaped { 0 } else { byte };
        match byte {
            b'"' if !is_escaped => (self.is_in_a_string, self.string) = (!self.is_in_a_string, 0),
            _ if self.is_in_a_string => self.string += 1,
            b',' => self.values += 1,
            b'{' | b'[' => self.go_down(),
            b'}' | b']' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
    }

    fn take_xml(&mut self, byte: u8) {
        match (std::mem::replace(&mut self.before, byte), byte) {
            (b'<', b'/') | (b'/', b'>') => self.depth = self.depth.saturating_sub(1),
            (b'<', b'!' | b'?') => {}
            (b'<', _) => self.go_down(),
            (_, b'<') => self.string = 0,
            _ => self.string += 1,
        }
    }

    fn take_words(&mut self, byte: u8) {
        let before = std::mem::replace(&mut self.before, byte);
        self.values += usize::from(before.is_ascii_whitespace() && !byte.is_ascii_whitespace());
    }

    fn go_down(&mut self) {
        self.values += 1;
        self.depth += 1;
        self.deepest = self.deepest.max(self.depth);
    }
}

fn refuse_if(is_past: bool, words: impl FnOnce() -> String) -> Result<(), ReadError> {
    if is_past {
        Err(ReadError::Unusable(words()))
    } else {
        Ok(())
    }
}
