//! What an agent still knows of the attempts that it is done with, by their claims.

use std::collections::BTreeMap;
use std::{fs, io};

use feira_core::AttemptId;
use feira_core::agent::Obstacle;
use feira_core::agent::follow::Trace;
use feira_core::model::inquiry::{Inquiry, PastAttempt};

use crate::agent::{Agent, label};
use crate::files::spool::Spool;

impl Agent {
    /// The attempts that a broker asks about, and that a runner has started here.
    pub(super) fn past_attempts(&self, inquiry: Inquiry) -> anyhow::Result<Vec<PastAttempt>> {
        let mut started = Vec::new();
        for (past, spool) in self.spools()?.filter(|(past, _)| inquiry.asks_about(past)) {
            if spool
                .claim()?
                .is_some_and(|claim| !matches!(claim.trace, Trace::Sealed(_)))
            {
                started.push(PastAttempt {
                    tasks: spool.past_tasks(),
                    ..past
                });
            }
        }
        Ok(started)
    }

    /// Why each of some attempts is not in hand.
    pub(super) fn obstacles(&self, missing: &[AttemptId]) -> Vec<(AttemptId, Obstacle)> {
        let mut obstacles = BTreeMap::from_iter(missing.iter().map(|id| (*id, Obstacle::NoRecord)));
        let spools = (!missing.is_empty()).then(|| self.spools().ok()).flatten();
        for (past, spool) in spools.into_iter().flatten() {
            obstacles
                .entry(past.attempt)
                .and_modify(|obstacle| *obstacle = obstacle_in(&spool));
        }
        Vec::from_iter(obstacles)
    }

    fn spools(&self) -> io::Result<impl Iterator<Item = (PastAttempt, Spool)>> {
        Ok(fs::read_dir(&self.attempts_dir)?
            .flatten()
            .filter_map(|entry| {
                let (job, attempt) = label::ids_of(entry.file_name().to_str()?)?;
                Some((
                    PastAttempt {
                        job,
                        attempt,
                        tasks: None,
                    },
                    Spool { dir: entry.path() },
                ))
            }))
    }
}

/// Why the attempt of a directory cannot be taken in hand again.
pub(super) fn obstacle_in(spool: &Spool) -> Obstacle {
    let claim = spool.claim().ok().flatten();
    Obstacle::by_claim(claim.as_ref().map(|claim| &claim.trace))
}
