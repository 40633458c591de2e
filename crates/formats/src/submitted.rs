//! What a submitting command's answer means, whichever engine it is.

use feira_core::model::engine::Submitted;

/// How one command words its failures.
pub(crate) struct Wording {
    pub command: &'static str,
    /// What the command puts around the engine's own words.
    pub noise: &'static [&'static str],
    /// Phrases, in lower case, after which the engine may have the job all the same.
    pub in_doubt: &'static [&'static str],
    /// Phrases, in lower case, of a failure that will pass.
    pub passing: &'static [&'static str],
}

impl Wording {
    /// `id` is the job's, if the command printed one, and `said` is what it printed as an error.
    pub fn outcome(&self, id: Option<&str>, success: bool, said: &str) -> Submitted {
        let words = self
            .noise
            .iter()
            .fold(said.to_owned(), |words, noise| words.replace(noise, ""));
        let says = |phrases: &[&str]| {
            phrases
                .iter()
                .any(|phrase| words.to_lowercase().contains(phrase))
        };
        match id {
            Some(id) if success => Submitted::Accepted { id: id.to_owned() },
            _ if success || words.is_empty() => Submitted::Unknown {
                words: format!("`{}` gave no job id", self.command),
            },
            _ if says(self.in_doubt) => Submitted::Unknown { words },
            _ if says(self.passing) => Submitted::NotNow { words },
            _ => Submitted::Refused { words },
        }
    }
}
