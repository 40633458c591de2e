//! The columns of `sacct`, and putting a row's fields into them. `sacct` does not escape its
//! separator, so a name or a command line can spill over several fields.

use std::ops::Range;

use super::row::scaled;
use crate::cells::{Readings, quoted};
use crate::flaw::{Cause, Flaw};

/// What a column can hold. Each can be empty too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    /// Anything, the separator and line ends included.
    Text,
    Word,
    Id,
    Time,
    Duration,
    /// A number of CPUs, nodes or tasks.
    Size,
    Count,
    State,
}

const KINDS: [(Kind, &str); 8] = [
    (
        Kind::Text,
        "jobname submitline comment admincomment systemcomment constraints workdir container extra stdin stdout stderr",
    ),
    (Kind::Id, "jobid jobidraw"),
    (Kind::Time, "submit eligible start end"),
    (
        Kind::Duration,
        "elapsed timelimit totalcpu usercpu systemcpu cputime suspended",
    ),
    (
        Kind::Count,
        "elapsedraw timelimitraw cputimeraw uid gid priority exitcode derivedexitcode",
    ),
    (
        Kind::Size,
        "ncpus alloccpus reqcpus nnodes allocnodes ntasks",
    ),
    (Kind::State, "state"),
    (
        Kind::Word,
        "user account cluster partition qos group nodelist reqnodes reqmem reqtres alloctres reqgres allocgres maxrss averss maxvmsize tresusageintot",
    ),
];
/// The words with which Slurm leaves a time or a limit open.
pub const NO_VALUE: [&str; 8] = [
    "",
    "Unknown",
    "None",
    "N/A",
    "UNLIMITED",
    "Partition_Limit",
    "INVALID",
    "NOT_SET",
];
/// How many ways to place a row's surplus separators are tried.
const MOST_TRIES: u32 = 20_000;

/// A file's columns, in lower case.
pub struct Columns {
    names: Vec<String>,
    kinds: Vec<Kind>,
    /// The indices of those that go into a record.
    pub used: Vec<usize>,
}

struct Search<'a> {
    columns: &'a Columns,
    fields: &'a [&'a str],
    spans: Vec<Range<usize>>,
    found: Option<Vec<Range<usize>>>,
    tries: u32,
}

fn kind_of(name: &str) -> Option<Kind> {
    KINDS
        .iter()
        .find(|(_, names)| names.split(' ').any(|known| known == name))
        .map(|(kind, _)| *kind)
}

/// `JobName%30` is `jobname`.
fn plain(name: &str) -> String {
    name.split('%')
        .next()
        .unwrap_or_default()
        .trim()
        .to_lowercase()
}

pub fn is_known(name: &str) -> bool {
    kind_of(&plain(name)).is_some()
}

impl Columns {
    pub fn new(names: &[impl AsRef<str>]) -> Self {
        let mut names: Vec<String> = names.iter().map(|name| plain(name.as_ref())).collect();
        // `sacct -p` ends each line with the separator.
        while names.pop_if(|name| name.is_empty()).is_some() {}
        Self {
            kinds: names
                .iter()
                .map(|name| kind_of(name).unwrap_or(Kind::Word))
                .collect(),
            names,
            used: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.names.len()
    }

    /// The index of a column, which is from now on one whose value must be beyond doubt.
    pub fn select(&mut self, name: &str) -> Option<usize> {
        let index = self.names.iter().position(|known| known == name);
        self.used.extend(index);
        index
    }

    /// Whether a row that lacks the last column can be told from one whose fields have shifted.
    pub fn ends_after_a_typed_column(&self) -> bool {
        matches!(
            self.kinds[..],
            [.., Kind::Time | Kind::Duration, Kind::Word | Kind::Text]
        )
    }

    pub fn is_header(&self, fields: &[&str]) -> bool {
        fields
            .iter()
            .zip(&self.names)
            .all(|(field, name)| field.trim().eq_ignore_ascii_case(name))
    }

    /// Checks fields that stand one in each column.
    pub fn check(&self, fields: &[&str]) -> Result<(), Flaw> {
        match fields
            .iter()
            .zip(&self.kinds)
            .position(|(field, kind)| !kind.holds(field))
        {
            Some(index) => Err(self.kinds[index].cause().flaw(format!(
                "{} cannot be {}",
                self.names[index],
                quoted(fields[index])
            ))),
            None => Ok(()),
        }
    }

    /// The fields that each column takes, if only one reading of a row with too many makes sense.
    pub fn realign(&self, fields: &[&str]) -> Result<Vec<Range<usize>>, Flaw> {
        let mut search = Search {
            columns: self,
            fields,
            spans: Vec::new(),
            found: None,
            tries: 0,
        };
        let counts = format!(
            "it has {} fields for {} columns",
            fields.len(),
            self.count()
        );
        match search.go_on(0) {
            true => search.found.ok_or_else(|| Cause::Shape.flaw(counts)),
            false => Err(Cause::Shape.flaw(format!(
                "{counts}, and more than one could hold the separator"
            ))),
        }
    }
}

impl Search<'_> {
    /// Tries each way on from field `at`. False once two readings differ in a column that is used.
    fn go_on(&mut self, at: usize) -> bool {
        self.tries += 1;
        let (column, fields) = (self.spans.len(), self.fields);
        let Some(&kind) = self.columns.kinds.get(column) else {
            let Self {
                columns,
                spans,
                found,
                ..
            } = self;
            let agrees = |found: &[Range<usize>]| {
                columns
                    .used
                    .iter()
                    .all(|&index| fields[found[index].clone()] == fields[spans[index].clone()])
            };
            return at < fields.len() || agrees(found.get_or_insert_with(|| spans.clone()));
        };
        let spare = fields.len() - at - (self.columns.count() - column);
        let widths = 1..=if kind == Kind::Text {
            1 + spare
        } else {
            usize::from(kind.holds(fields[at]))
        };
        self.tries < MOST_TRIES
            && widths.into_iter().all(|width| {
                self.spans.push(at..at + width);
                let sure = self.go_on(at + width);
                self.spans.pop();
                sure
            })
    }
}

impl Kind {
    fn cause(self) -> Cause {
        match self {
            Self::Text | Self::Word | Self::Id => Cause::Shape,
            Self::Time | Self::Duration => Cause::Time,
            Self::Size | Self::Count => Cause::Number,
            Self::State => Cause::State,
        }
    }

    fn holds(self, field: &str) -> bool {
        let field = unpadded(field);
        let bytes = field.as_bytes();
        let made_of = |is_other: fn(u8) -> bool| {
            bytes
                .iter()
                .all(|byte| byte.is_ascii_digit() || is_other(*byte))
        };
        let has_digit_first = bytes.first().is_some_and(u8::is_ascii_digit);
        match self {
            Self::Text => true,
            Self::Word => !bytes.contains(&b'\n'),
            Self::Id => {
                has_digit_first && !bytes.contains(&b'\n') && !bytes.contains(&b':')
                    || field.contains("_[") && has_digit_first
            }
            Self::Time => {
                bytes.len() >= 8
                    && has_digit_first
                    && made_of(|byte| {
                        matches!(
                            byte,
                            b'-' | b':'
                                | b'T'
                                | b' '
                                | b'/'
                                | b'.'
                                | b','
                                | b'+'
                                | b'Z'
                                | b'A'
                                | b'P'
                                | b'M'
                        )
                    })
                    || NO_VALUE.contains(&field)
            }
            Self::Duration => {
                has_digit_first
                    && bytes.contains(&b':')
                    && made_of(|byte| matches!(byte, b'-' | b':' | b'.'))
                    || NO_VALUE.contains(&field)
            }
            Self::Size => has_digit_first && scaled(field).is_some() || NO_VALUE.contains(&field),
            Self::Count => {
                // A spreadsheet may have set the thousands apart, as in `1.024`.
                let is_beyond_doubt = || {
                    !bytes.contains(&b'.')
                        || field.ends_with(['K', 'M'])
                        || Readings::of(field).with_a_comma.is_none()
                };
                has_digit_first
                    && made_of(|byte| matches!(byte, b'.' | b':' | b'K' | b'M'))
                    && is_beyond_doubt()
                    || NO_VALUE.contains(&field)
            }
            Self::State => {
                !has_digit_first
                    && bytes
                        .iter()
                        .all(|byte| byte.is_ascii_alphanumeric() || b"_ +".contains(byte))
            }
        }
    }
}

/// A field without the spaces around it, which nearly none has.
pub(super) fn unpadded(field: &str) -> &str {
    match field.as_bytes() {
        [b' ', ..] | [.., b' '] => field.trim_matches(' '),
        _ => field,
    }
}
