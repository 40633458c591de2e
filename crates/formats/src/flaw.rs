//! What is wrong with one row of a file.

use std::fmt::Display;

use crate::input::ReadError;

/// The kinds of flaw, by which skipped rows are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Shape,
    Missing,
    Time,
    Number,
    State,
    Text,
    Order,
    /// The row has two readings, or is past a limit. No other row of the file is then trusted.
    Fatal,
}

/// Why a row cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flaw {
    pub cause: Cause,
    pub words: String,
}

impl Cause {
    pub fn flaw(self, words: impl Into<String>) -> Flaw {
        Flaw {
            cause: self,
            words: words.into(),
        }
    }

    /// The cause's name in JSON.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Shape => "shape",
            Self::Missing => "missing",
            Self::Time => "time",
            Self::Number => "number",
            Self::State => "state",
            Self::Text => "text",
            Self::Order => "order",
            Self::Fatal => "fatal",
        }
    }

    /// The words that follow a count of rows.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Shape => "with too many or too few fields",
            Self::Missing => "without an id or an end",
            Self::Time => "with a bad time or duration",
            Self::Number => "with a bad number",
            Self::State => "with an unknown state",
            Self::Text => "with damaged text",
            Self::Order => "with an end before the start",
            Self::Fatal => "in doubt",
        }
    }
}

impl Flaw {
    /// The refusal of a whole file for this flaw.
    pub fn at_line(&self, line: impl Display) -> ReadError {
        ReadError::Unusable(format!("line {line}: {}", self.words))
    }
}
