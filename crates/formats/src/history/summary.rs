//! What a file held beside its jobs, and what its user is told of that.

use std::collections::BTreeMap;

use feira_core::Instant;

use crate::cells::quoted;
use crate::flaw::Cause;
use crate::size::counted;

/// What a file held beside its jobs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The rows that tell of a job, and how many of those tell of one that another row does.
    pub jobs: u64,
    pub repeated: u64,
    /// The bad rows.
    pub skipped: BTreeMap<Cause, u64>,
    /// The first of those: where each is, and what is wrong with it.
    pub problems: Vec<String>,
    /// For how many rows the reader had to choose.
    pub notes: BTreeMap<Note, u64>,
    /// Columns that look like one of Feira's in another unit, each with that one's name.
    pub columns_passed_over: Vec<(String, &'static str)>,
    /// The size of the site, if the file gives it.
    pub cpus: Option<u32>,
    pub nodes: Option<u32>,
    /// What the file's own times count from.
    pub origin: Instant,
}

/// A choice that the reader has made about a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Note {
    SizesDisagree,
    InTheRepeatedHour,
    PartOfAJob,
    MemoryWithNoUnit,
}

impl Note {
    /// The words that follow a count of rows.
    fn in_words(self) -> &'static str {
        match self {
            Self::SizesDisagree => {
                "with sizes that disagree; the one that is stated most often counts"
            }
            Self::InTheRepeatedHour => {
                "with a time in the hour that came twice as clocks went back; the earlier one counts"
            }
            Self::PartOfAJob => "left out as a part of a job that has a line for the whole",
            Self::MemoryWithNoUnit => {
                "with memory in no unit; it counts as MiB, unless `--lsf-unit` gives the site's"
            }
        }
    }
}

impl Summary {
    pub fn skipped_in_all(&self) -> u64 {
        self.skipped.values().sum()
    }

    pub(super) fn note(&mut self, note: Note) {
        *self.notes.entry(note).or_default() += 1;
    }

    /// Adds another file's counts.
    pub fn add(&mut self, other: &Self) {
        self.jobs += other.jobs;
        self.repeated += other.repeated;
        self.cpus = self.cpus.max(other.cpus);
        for (cause, count) in &other.skipped {
            *self.skipped.entry(*cause).or_default() += count;
        }
    }

    /// A sentence on the bad rows with their causes, if there are any.
    pub fn on_bad_rows(&self) -> Option<String> {
        let causes = self
            .skipped
            .iter()
            .map(|(cause, count)| format!("{count} {}", cause.in_words()));
        let (count, causes) = (self.skipped_in_all(), Vec::from_iter(causes).join(", "));
        (count > 0).then(|| format!("skipped {}: {causes}", counted(count, "bad row")))
    }

    /// A sentence on the jobs that appear twice, if there are any.
    pub fn on_repeats(&self) -> Option<String> {
        let verbs = if self.repeated == 1 {
            ["appears", "counts"]
        } else {
            ["appear", "count"]
        };
        (self.repeated > 0).then(|| {
            format!(
                "{} {} twice, and {} once",
                counted(self.repeated, "job"),
                verbs[0],
                verbs[1]
            )
        })
    }

    /// All that the file's user should know of how it was read.
    pub fn remarks(&self) -> Vec<String> {
        let more = if self.skipped_in_all() > self.problems.len() as u64 {
            "\n  …"
        } else {
            ""
        };
        let bad_rows = self
            .on_bad_rows()
            .map(|words| format!("{words}\n  {}{more}", self.problems.join("\n  ")));
        let notes = self
            .notes
            .iter()
            .map(|(note, count)| format!("{} {}", counted(*count, "row"), note.in_words()));
        let columns = self.columns_passed_over.iter().map(|(column, name)| {
            format!(
                "the column {} is passed over; to have it read, give it in the unit of \
                 `{name}` and under that name",
                quoted(column)
            )
        });
        bad_rows
            .into_iter()
            .chain(columns)
            .chain(self.on_repeats())
            .chain(notes)
            .collect()
    }
}
