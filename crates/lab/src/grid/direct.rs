//! Strategies that see the sites as they are, and choose once for each job.

use feira_core::Span;
use rand::RngExt;

use super::interface::{GridJob, Placement};
use super::world::{Event, Happening, Sender, Strategy, World};
use crate::batch::interface::Site;
use crate::{Error, Random};

/// The strategies that the broker is held against.
pub enum Plain {
    Home,
    AtRandom(Random),
    /// The fewest requested CPU-seconds outstanding for each CPU.
    LeastLoaded,
}

/// Queues each job at every site that it fits, under the grid's account, and runs it where it first
/// starts. No site would put up with that, so it only shows what any choice of site could gain.
pub struct Everywhere;

/// A user's own strategy.
pub struct Direct<P>(pub P);

impl Plain {
    /// A job that stays at home needs no broker.
    fn sender(&self) -> Sender {
        match self {
            Self::Home => Sender::User,
            Self::AtRandom(_) | Self::LeastLoaded => Sender::GRID,
        }
    }
}

impl Strategy for Plain {
    fn submit(&mut self, world: &mut World<'_>, job: GridJob) -> Result<(), Error> {
        let open = Vec::from_iter((0..world.sites.len()).filter(|site| world.fits(job.id, *site)));
        let site = match self {
            Self::Home => job.home,
            Self::AtRandom(random) => open[random.random_range(0..open.len() as u32) as usize],
            Self::LeastLoaded => {
                let loads = open
                    .into_iter()
                    .map(|site| (site, world.sites[site].load(world.now_s)));
                loads
                    .min_by(|a, b| a.1.total_cmp(&b.1))
                    .map_or(job.home, |(site, _)| site)
            }
        };
        world.send(job.id, site, self.sender());
        Ok(())
    }

    fn observe(&mut self, world: &mut World<'_>) {
        requeue_and_charge(world, self.sender());
    }
}

impl Strategy for Everywhere {
    fn submit(&mut self, world: &mut World<'_>, job: GridJob) -> Result<(), Error> {
        for site in 0..world.sites.len() {
            if world.fits(job.id, site) {
                world.send(job.id, site, Sender::GRID);
            }
        }
        Ok(())
    }

    fn observe(&mut self, world: &mut World<'_>) {
        requeue_and_charge(world, Sender::GRID);
    }
}

impl<P: Placement> Strategy for Direct<P> {
    fn submit(&mut self, world: &mut World<'_>, job: GridJob) -> Result<(), Error> {
        let queues = Vec::from_iter(
            world
                .sites
                .iter()
                .map(|site| Vec::from_iter(site.waiting().copied())),
        );
        let sites = Vec::from_iter(queues.iter().enumerate().map(|(index, waiting)| {
            let present = world.sites[index].cluster.present(world.now_s);
            Site {
                now_s: world.now_s,
                cpus: present.cpus,
                free: present.free,
                fits: world.fits(job.id, index),
                waiting,
                submitted: &[],
                ended: &[],
                extended: &[],
                withdrawn: &[],
                running: present.running,
            }
        }));

        let choice = self.0.place(&job, &sites)?;
        let (id, site) = (job.id, choice.site);
        match sites.get(site).map(|site| site.fits) {
            None => Err(Error::Policy(format!(
                "the strategy sent job {id} to site {site}, but they count from 0 to {}",
                sites.len() - 1
            ))),
            Some(false) => {
                let model = &world.stage.sites[site].workload.site;
                Err(Error::Policy(format!(
                    "the strategy overbooked site {site}: job {id} needs {}, which is too much for {model}",
                    model.asked_by(&world.stage.jobs[id as usize].work)
                )))
            }
            Some(true) => {
                world.outcomes[id as usize].promised = choice.promise;
                world.send(id, site, Sender::GRID);
                Ok(())
            }
        }
    }

    fn observe(&mut self, world: &mut World<'_>) {
        requeue_and_charge(world, Sender::GRID);
    }
}

/// A job that was lost queues again where it was, and a grid job that has ended pays its site.
fn requeue_and_charge(world: &mut World<'_>, sender: Sender) {
    for Event { site, job, kind } in std::mem::take(&mut world.events) {
        let (entry, outcome) = (
            &world.stage.jobs[job as usize],
            &mut world.outcomes[job as usize],
        );
        match kind {
            Happening::Lost => {
                let sender = if entry.deadline_s.is_some() {
                    sender
                } else {
                    Sender::User
                };
                world.send(job, site, sender);
            }
            Happening::Ended if entry.deadline_s.is_some() => {
                let used = Span::from_secs(world.now_s - outcome.start_s.unwrap_or(world.now_s));
                let price = world.stage.sites[site].price;
                outcome.cost = price.scaled(entry.work.cpus.into(), 1).for_time(used);
            }
            _ => {}
        }
    }
}
