//! Telling a job that appears twice, as in two dumps that overlap, from one that has run twice.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash};

use feira_core::predict::history::Record;
use foldhash::quality::FixedState;
use foldhash::{HashMap, HashSet};

/// The most jobs without an end that are held back, and the longest texts that one may have.
const MOST_OPEN: usize = 100_000;
const LONGEST_OPEN: usize = 1024;

/// The runs that have been read. Jobs and runs are known by their hashes, so that each takes a few
/// bytes.
#[derive(Default)]
pub struct Runs {
    /// Each job's first run, and any further ones.
    first: HashMap<u64, u64>,
    further: HashSet<(u64, u64)>,
    /// The jobs that had not ended, each with its place among those.
    open: HashMap<u64, (u64, Record)>,
    opened: u64,
}

pub struct Admission {
    /// False for a record that is known already, or has been taken to be held back.
    pub is_handed_on: bool,
    pub is_repeated: bool,
}

impl Runs {
    /// Takes a record, which gets `site` if it names none. Of two for one run, the one that has
    /// come further counts, or else the first.
    pub fn admit(&mut self, record: &mut Record, site: &str) -> Admission {
        let job = hash((&record.site, &record.job, &record.user, record.submit));
        if record.site.is_empty() {
            site.clone_into(&mut record.site);
        }
        if record.is_open() {
            return self.admit_open(job, record);
        }
        let was_open = !self.open.is_empty() && self.open.remove(&job).is_some();
        let is_new = self.add(job, record);
        Admission {
            is_handed_on: is_new,
            is_repeated: was_open || !is_new,
        }
    }

    /// The jobs that were held back, in the order in which they came.
    pub fn into_open(self) -> impl Iterator<Item = Record> {
        let mut open = Vec::from_iter(self.open.into_values());
        open.sort_unstable_by_key(|(place, _)| *place);
        open.into_iter().map(|(_, record)| record)
    }

    fn admit_open(&mut self, job: u64, record: &mut Record) -> Admission {
        let is_repeated = self.first.contains_key(&job) || self.open.contains_key(&job);
        let texts = [
            &record.site,
            &record.job,
            &record.user,
            &record.queue,
            &record.name,
        ];
        let has_room = self.open.len() < MOST_OPEN
            && texts.iter().map(|text| text.len()).sum::<usize>() <= LONGEST_OPEN;
        let mut is_handed_on = false;
        match self.open.get_mut(&job) {
            Some((_, held)) if held.start < record.start => *held = std::mem::take(record),
            _ if is_repeated => {}
            _ if has_room => {
                self.opened += 1;
                self.open.insert(job, (self.opened, std::mem::take(record)));
            }
            _ => is_handed_on = self.add(job, record),
        }
        Admission {
            is_handed_on,
            is_repeated,
        }
    }

    /// Notes a run, and returns whether it is new.
    fn add(&mut self, job: u64, record: &Record) -> bool {
        // PBS tells of a rerun twice, once without its run time.
        let runtime = record.runtime.filter(|_| record.start.is_none());
        let run = hash((record.start, record.end, runtime, record.cpus));
        match self.first.entry(job) {
            Entry::Vacant(entry) => {
                entry.insert(run);
                true
            }
            Entry::Occupied(first) => *first.get() != run && self.further.insert((job, run)),
        }
    }
}

pub fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}
