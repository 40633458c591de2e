//! What the winner of an auction pays.

use crate::Credits;
use crate::sites::site::Site;
use crate::work::Work;
use crate::work::attempt::Attempt;

/// How many waiting jobs are looked through for another payer's bid.
const BIDS_READ: usize = 100;

/// The rate of an attempt that has won its site: the highest bid that another payer left waiting,
/// within the site's price and the job's own bid. None where nobody is outbid, for a promise, and
/// for the site's owner.
pub(crate) fn winning_rate(site: &Site, work: &Work, attempt: &Attempt) -> Option<Credits> {
    let winner = &work[attempt.job];
    if winner.promise().is_some() || winner.payer == site.profile().owner {
        return None;
    }
    let mut waiting = site
        .queue()
        .in_turn()
        .take(BIDS_READ)
        .map(|rank| &work[rank.job]);
    let loser = waiting.find(|job| job.payer != winner.payer && job.promise().is_none())?;

    let losing_rate = loser.contract.bid.scaled(attempt.booking.cpus, 1);
    Some(losing_rate.min(winner.contract.max_rate).max(attempt.rate))
}
