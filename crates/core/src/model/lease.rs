//! A lease as its runner sees it: the pieces that it runs, and how their bounds reach the program.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Span;
use crate::model::number::{Number, Part};
use crate::model::order::TaskResult;

/// Each piece of a ladder is this many times as large as the last.
const GROWTH: u32 = 4;
/// A shorter piece tells little of a speed.
const TELLING: Span = Span::from_millis(250);

/// The part of a sweep's range that one attempt holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub part: Part,
    /// A ladder measures a slot. It runs pieces of 1, 4, 16… numbers until one has taken long
    /// enough, and the rest goes back. Any other lease is one piece.
    pub is_ladder: bool,
    /// Whether it runs the sweep's command for GPUs.
    pub on_gpu: bool,
}

impl Lease {
    pub fn pieces(self) -> impl Iterator<Item = Part> {
        let mut rest = self.part;
        let mut size = if self.is_ladder {
            Number::ONE
        } else {
            rest.size()
        };
        std::iter::from_fn(move || {
            let piece;
            (piece, rest) = rest.split(size);
            size = size.times(u128::from(GROWTH).into()).unwrap_or(Number::MAX);
            Some(piece).filter(|piece| !piece.is_empty())
        })
    }

    /// Whether the next piece starts after those that had these results.
    pub fn goes_on(results: &[TaskResult], limit: Span) -> bool {
        let (Some(first), Some(last)) = (results.first(), results.last()) else {
            return true;
        };
        let used = results
            .iter()
            .fold(Span::ZERO, |used, result| used + result.used);
        // The first piece is as good as all start-up, which must be the lesser part of the last.
        let has_measured = last.used >= TELLING.max(first.used * GROWTH);
        last.is_success() && !has_measured && (used + last.used * GROWTH) * 2 <= limit
    }
}

impl Part {
    /// A word of a command, with `{start}`, `{end}` and `{count}` filled in; in hexadecimal as
    /// `{start:x}`.
    pub fn fill(self, word: &str) -> String {
        let values = [
            ("start", self.start),
            ("end", self.end),
            ("count", self.size()),
        ];
        values.iter().fold(word.to_owned(), |word, (name, value)| {
            word.replace(&format!("{{{name}}}"), &value.to_string())
                .replace(&format!("{{{name}:x}}"), &format!("{value:x}"))
        })
    }

    /// Whether any word has a place for one of those values.
    pub fn is_named(name: &str, words: &[String]) -> bool {
        let indices = [format!("{{{name}}}"), format!("{{{name}:x}}")];
        words
            .iter()
            .any(|word| indices.iter().any(|index| word.contains(index)))
    }
}
