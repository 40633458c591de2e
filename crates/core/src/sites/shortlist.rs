//! Asking no more workstations about a job than it takes to choose well among them.

use crate::model::request::{Memory, Request};
use crate::planning::fit::Size;
use crate::sites::site::Site;
use crate::{Account, Credits, Instant};

/// So many workstations that could start a job at once are enough to choose among.
const SHORTLIST: usize = 200;
/// Inputs of this size take ten seconds over a usual link, so it matters who has them already.
const LARGE_INPUTS: u64 = 100_000_000;

/// A job for which the workstations are lined up.
pub(crate) struct Shortlist<'a> {
    pub user: &'a Account,
    pub request: &'a Request,
    /// Whether every site must be asked, whatever the job.
    pub is_for_all: bool,
    pub now: Instant,
}

impl Shortlist<'_> {
    /// Puts the job to some sites, and returns how many were left out. If a site would start it at
    /// once, `ask` gives its rate before any premium.
    ///
    /// Workstations come last: those with the lowest price first, and of those the ones that are
    /// free and have waited longest for work. The asking ends once enough would start the job,
    /// and no other could be cheaper than the best of them.
    pub fn ask<'s>(
        &self,
        sites: Vec<&'s Site>,
        mut ask: impl FnMut(&'s Site) -> Option<Credits>,
    ) -> usize {
        if sites.len() <= SHORTLIST || self.needs_them_all() {
            sites.into_iter().for_each(|site| _ = ask(site));
            return 0;
        }

        let size = self.size();
        let price_and_turn = |site: &Site| (self.least_rate(site, size), site.bookings.last());
        let keyed = |site: &'s Site| (site.is_workstation().then(|| price_and_turn(site)), site);
        let mut keyed = Vec::from_iter(sites.into_iter().map(keyed));
        keyed.sort_by_key(|(key, _)| *key);

        let price = |key: Option<(Credits, _)>| key.map(|(price, _)| price);
        let at_one_price = keyed.chunk_by(|one, next| price(one.0) == price(next.0));
        let in_order = at_one_price.flat_map(|alike| {
            let those = move |are_free: bool| {
                let sites = alike.iter().map(|(_, site)| *site);
                sites.filter(move |site| site.takes_work_of(self.user, self.now) == are_free)
            };
            those(true).chain(those(false))
        });

        let (mut unasked, mut ready, mut best) = (keyed.len(), 0, Credits::MAX);
        for site in in_order {
            if ready >= SHORTLIST && self.least_rate(site, size) >= best {
                break;
            }
            unasked -= 1;
            if let Some(rate) = ask(site).filter(|_| site.is_workstation()) {
                (ready, best) = (ready + 1, best.min(rate));
            }
        }
        unasked
    }

    /// Weights seek the most powerful machine, and large inputs the one that has them.
    fn needs_them_all(&self) -> bool {
        let Request {
            weights,
            input_bytes,
            ..
        } = self.request;
        self.is_for_all || weights.is_some() || *input_bytes >= LARGE_INPUTS
    }

    /// The least that the job takes of one machine.
    fn size(&self) -> Size {
        let shape = &self.request.resources;
        Size {
            cpus: shape.total_cpus(),
            memory_mb: match shape.memory {
                Memory::PerNodeMb(all) => all,
                Memory::PerCpuMb(each) => each.saturating_mul(shape.total_cpus()),
                Memory::Default | Memory::WholeNode => 0,
            },
            gpus: shape.gpus.into(),
        }
    }

    fn least_rate(&self, site: &Site, size: Size) -> Credits {
        let payer = self.request.payer.as_ref().unwrap_or(self.user);
        site.rate_if(payer, size, || 0.0)
    }
}
