//! What a change at a site means for the work that waits: a new schedule, new terms, opening and
//! closing.

use crate::dispatch::{queues, replanning};
use crate::lifecycle::{Grid, closing};
use crate::market::accounts::Accounts;
use crate::quoting::rejection::Rejection;
use crate::sites::Sites;
use crate::sites::contact::ScheduleNews;
use crate::sites::policy::SitePolicy;
use crate::work::Work;
use crate::{Account, Instant, SiteName};

/// Brings the bookings and the queues in line with a schedule that a site has taken.
pub(crate) fn follow_schedule(grid: &mut Grid, name: &SiteName, news: ScheduleNews, now: Instant) {
    if news.has_new_plan {
        let displaced = replanning::lay_out(
            grid.sites.edit(name),
            &mut grid.work,
            news.has_new_inventory,
            now,
        );
        closing::withdraw(grid, displaced, now);
    }
    if news.has_new_policy || news.has_new_inventory {
        queues::enqueue_all(&mut grid.sites, &grid.work);
    }
    reconsider(&mut grid.sites, &grid.work, name);
}

/// Asks for a look at what a site can start, and at the attempts that might move to or from it.
pub(crate) fn reconsider(sites: &mut Sites, work: &Work, name: &SiteName) {
    if !work.movable().is_empty() {
        sites.mark_new_schedule(name);
    }
    sites.mark_for_dispatch(name);
}

/// A site's policy with a change to it, if the two make sense together.
pub(crate) fn amended(
    accounts: &Accounts,
    policy: SitePolicy,
    change: SitePolicy,
) -> Result<SitePolicy, Rejection> {
    if let Some(group) = &change.lend_to {
        accounts.group(group)?;
    }
    policy
        .changed(change)
        .map_err(|fault| Rejection::Invalid(fault.into()))
}

/// Tells each site that lends to one group alone who is in it.
pub(crate) fn name_borrowers(sites: &mut Sites, accounts: &Accounts) {
    sites.name_borrowers(|group| accounts.members_of(group));
}

/// A site that lends to a group alone may take other jobs once the group's members have changed.
pub(crate) fn follow_members(sites: &mut Sites, work: &Work, accounts: &Accounts, group: &Account) {
    name_borrowers(sites, accounts);
    if sites
        .iter()
        .any(|site| site.profile().policy.lend_to.as_ref() == Some(group))
    {
        queues::enqueue_all(sites, work);
    }
}
