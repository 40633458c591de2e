//! The watch over attempts that have not started: it moves them to where they fare better, and
//! warns of promises that no site can keep. `dispatch::moves` decides which.
//!
//! A move has two steps, so that nothing runs twice. The first site is told to give the attempt
//! back unless it has started. Only when it confirms that are its tasks booked again, at whichever
//! site is then best.

use crate::dispatch::moves::{Review, Risk, Round};
use crate::lifecycle::{Grid, closing};
use crate::model::order::{Ending, Outcome};
use crate::sites::Sites;
use crate::sites::tentative::TentativeSlots;
use crate::work::Work;
use crate::{AttemptId, Instant};

/// Holds the schedules that have arrived against the attempts that wait.
pub(crate) fn watch(grid: &mut Grid, now: Instant) {
    let fresh = grid.sites.take_new_schedules();
    if fresh.is_empty() {
        return;
    }
    let mut round = Round::new(fresh);

    // Room that a moving attempt is bound for is kept from the others, so those that move go first.
    let mut attempts = Vec::from_iter(grid.work.movable().iter().copied());
    attempts.sort_by_cached_key(|id| !grid.work[*id].is_recalled());
    let mut grid = TentativeSlots::new(grid);
    for id in attempts {
        let Some(attempt) = grid
            .work
            .attempt(id)
            .filter(|attempt| !attempt.is_cancelling())
        else {
            continue;
        };
        let Review { better, risk } = round.review(&grid.sites, &grid.work, attempt, now);
        let (job, is_booked) = (attempt.job, attempt.is_booked());

        match risk {
            Risk::OnTrack => grid.work.mark_risk(job, false),
            Risk::CannotBeKept => grid.work.mark_risk(job, true),
            Risk::AsBefore => {}
        }
        match better {
            None => {}
            Some(_) if is_booked => {
                closing::close(&mut grid, id, Ending::at(now, Outcome::Moved, None), now)
            }
            Some(candidate) => {
                let Grid { sites, work, .. } = &mut *grid;
                recall(sites, work, id);
                grid.take(&candidate.site, candidate.slot);
            }
        }
    }
}

fn recall(sites: &mut Sites, work: &mut Work, id: AttemptId) {
    if !work[id].is_recalled() {
        work.recall(id);
        sites.mark_new_orders(&work[id].site);
    }
}
