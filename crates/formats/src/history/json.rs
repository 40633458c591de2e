//! Going through a JSON list of jobs one at a time, so that a file of any size takes little memory.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};
use std::marker::PhantomData;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess,
    Visitor,
};

use super::ReadError;
use crate::input::Input;
use crate::size::in_words;

/// A job with its steps may be this many times the longest line, since the whole file may be one
/// line.
const LINES_PER_JOB: usize = 16;

/// Where in a file the jobs are.
#[derive(Clone, Copy)]
pub enum Layout {
    /// The records are in lists that follow each other.
    Lists,
    /// The records are in a list under this key of each object.
    Under(&'static str),
    /// They follow each other.
    Bare,
}

struct Metered<'a, 'b> {
    input: Input<'a>,
    left: &'b Cell<usize>,
}

struct Walk<'a, T, F> {
    layout: Layout,
    take: F,
    left: &'a Cell<usize>,
    most: usize,
    count: u64,
    found: bool,
    failure: Option<ReadError>,
    job: PhantomData<T>,
}

/// Hands each job to `take` with its number, counted from 1. False if there was no list.
pub fn each<T: DeserializeOwned>(
    input: Input<'_>,
    layout: Layout,
    take: impl FnMut(u64, T) -> Result<(), ReadError>,
) -> Result<bool, ReadError> {
    let most = input.longest_line.saturating_mul(LINES_PER_JOB);
    let left = Cell::new(most);
    let mut json =
        serde_json::Deserializer::from_reader(BufReader::new(Metered { input, left: &left }));
    let mut walk = Walk {
        layout,
        take,
        left: &left,
        most,
        count: 0,
        found: false,
        failure: None,
        job: PhantomData,
    };
    while json.end().is_err() {
        if let Err(error) = (&mut walk).deserialize(&mut json) {
            return Err(match walk.failure {
                Some(failure) => failure,
                None if left.get() == 0 => ReadError::Unusable(format!(
                    "job {} is past the limit of {}; `--max-line` raises it",
                    walk.count + 1,
                    in_words(most as u64)
                )),
                None if error.is_io() => ReadError::Io(error.into()),
                None => ReadError::Unusable(format!(
                    "its JSON is damaged after {} jobs: {error}",
                    walk.count
                )),
            });
        }
    }
    Ok(walk.found)
}

impl<T, F: FnMut(u64, T) -> Result<(), ReadError>> Walk<'_, T, F> {
    fn hand_over<E: Error>(&mut self, job: T) -> Result<(), E> {
        self.count += 1;
        self.left.set(self.most);
        self.failure = (self.take)(self.count, job).err();
        if self.failure.is_some() {
            Err(E::custom("stopped"))
        } else {
            Ok(())
        }
    }
}

impl<'de, T: DeserializeOwned, F: FnMut(u64, T) -> Result<(), ReadError>> DeserializeSeed<'de>
    for &mut Walk<'_, T, F>
{
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        match self.layout {
            Layout::Bare => self.hand_over(T::deserialize(json)?),
            Layout::Lists | Layout::Under(_) => json.deserialize_any(self),
        }
    }
}

impl<'de, T: DeserializeOwned, F: FnMut(u64, T) -> Result<(), ReadError>> Visitor<'de>
    for &mut Walk<'_, T, F>
{
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of jobs")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut jobs: A) -> Result<(), A::Error> {
        self.found = true;
        while let Some(job) = jobs.next_element()? {
            self.hand_over(job)?;
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        while let Some(key) = object.next_key::<String>()? {
            match self.layout {
                Layout::Under(wanted) if key == wanted => object.next_value_seed(&mut *self)?,
                _ => drop(object.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

impl Read for Metered<'_, '_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = (&mut self.input).take(self.left.get() as u64).read(into)?;
        self.left.set(self.left.get() - count);
        Ok(count)
    }
}
