//! The sites of a grid in one virtual time, and what becomes of every job.

use feira_core::Credits;

use super::interface::{GridJob, Placement};
use super::scenario::Stage;
use crate::Error;
use crate::batch::check::{self, Run};
use crate::batch::cluster::{Cluster, Holder};
use crate::batch::{self, Estimate};

pub struct World<'s> {
    pub(crate) stage: &'s Stage,
    pub(crate) now_s: i64,
    pub(crate) clusters: Vec<Cluster<'s>>,
    pub(crate) outcomes: Vec<Outcome>,
    /// What has happened since the strategy last looked.
    pub(crate) events: Vec<Event>,
    /// How many edges of each site's outages have passed.
    edges: Vec<usize>,
    runs: Vec<Vec<Run>>,
}

/// The outcome of a job's last stay at a site.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Outcome {
    pub site: usize,
    pub queued_s: i64,
    pub start_s: Option<i64>,
    pub end_s: Option<i64>,
    /// It ran at a site slower than its own, and reached its limit.
    pub cut_short: bool,
    pub promised: bool,
    /// The chance that the broker stated with its promise.
    pub confidence: Option<f64>,
    /// How often it was taken out of a queue.
    pub moves: u32,
    pub cost: Credits,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Event {
    pub site: usize,
    pub job: u32,
    pub kind: Happening,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Happening {
    Queued,
    Started,
    Ended,
    Withdrawn,
    /// The job was lost to an outage.
    Lost,
}

/// Whoever places the grid jobs.
pub trait Strategy {
    fn submit(&mut self, world: &mut World<'_>, job: GridJob) -> Result<(), Error>;

    /// Called after the sites' passes. It takes the events, and finds a place for each job that was
    /// lost.
    fn observe(&mut self, world: &mut World<'_>);

    /// When it wants to look, though nothing may happen then.
    fn wake_at(&self, _: &World<'_>) -> Option<i64> {
        None
    }
}

/// A strategy that sees the sites as they are, and chooses once.
pub struct Direct<P>(pub P);

/// Every job's outcome, once each site's schedule has passed the checker.
pub fn run(stage: &Stage, strategy: &mut dyn Strategy) -> Result<Vec<Outcome>, Error> {
    let clusters = stage.sites.iter().map(|site| {
        Ok(Cluster::new(
            site.workload.cpus,
            batch::policy(&site.policy, stage.scenario.patience)?,
            Estimate::Request,
        ))
    });
    let mut world = World {
        stage,
        now_s: 0,
        clusters: clusters.collect::<Result<_, _>>()?,
        outcomes: vec![Outcome::default(); stage.jobs.len()],
        events: Vec::new(),
        edges: vec![0; stage.sites.len()],
        runs: vec![Vec::new(); stage.sites.len()],
    };
    let mut jobs = (0..).zip(&stage.jobs).peekable();
    while let Some(now_s) = [
        jobs.peek().map(|(_, job)| job.work.submit_s),
        world.next_event(),
        strategy.wake_at(&world),
    ]
    .into_iter()
    .flatten()
    .min()
    {
        world.advance(now_s);
        while let Some((id, job)) = jobs.next_if(|(_, job)| job.work.submit_s == now_s) {
            let (home, work) = (job.home, job.work);
            match job.deadline_s {
                Some(deadline_s) => {
                    let job = GridJob {
                        id,
                        home,
                        user: work.user,
                        cpus: work.cpus,
                        limit_s: work.limit_s,
                        submit_s: now_s,
                        deadline_s,
                    };
                    strategy.submit(&mut world, job)?;
                }
                None => world.send(id, home),
            }
        }
        loop {
            world.pass()?;
            strategy.observe(&mut world);
            if world.events.is_empty() {
                break;
            }
        }
    }
    world.check()?;
    Ok(world.outcomes)
}

impl World<'_> {
    pub(crate) fn is_down(&self, site: usize) -> bool {
        self.edges[site] % 2 == 1
    }

    /// Whether no job runs anywhere.
    pub(crate) fn is_idle(&self) -> bool {
        self.clusters
            .iter()
            .all(|cluster| cluster.holders().next().is_none())
    }

    /// Puts a job at the end of a site's queue. Another site's user is a stranger there.
    pub(crate) fn send(&mut self, job: u32, site: usize) {
        let entry = &self.stage.jobs[job as usize];
        let abroad = (entry.home as u32 + 1).wrapping_mul(1 << 24);
        let user = if site == entry.home {
            entry.work.user
        } else {
            entry.work.user ^ abroad
        };
        self.clusters[site].submit(
            job,
            &crate::workload::Work { user, ..entry.work },
            self.now_s,
        );
        let outcome = &mut self.outcomes[job as usize];
        *outcome = Outcome {
            site,
            queued_s: self.now_s,
            start_s: None,
            end_s: None,
            ..*outcome
        };
        self.events.push(Event {
            site,
            job,
            kind: Happening::Queued,
        });
    }

    /// Takes a job out of its site's queue, if it waits there.
    pub(crate) fn recall(&mut self, job: u32) {
        let outcome = &mut self.outcomes[job as usize];
        let waited = self.clusters[outcome.site].withdraw(job, self.now_s);
        outcome.moves += u32::from(waited);
        self.events.extend(waited.then_some(Event {
            site: outcome.site,
            job,
            kind: Happening::Withdrawn,
        }));
    }

    fn next_event(&self) -> Option<i64> {
        let each = self
            .clusters
            .iter()
            .enumerate()
            .flat_map(|(site, cluster)| {
                [
                    cluster.next_event().filter(|_| !self.is_down(site)),
                    self.stage.sites[site]
                        .outages
                        .get(self.edges[site])
                        .copied(),
                ]
            });
        each.flatten().min()
    }

    fn advance(&mut self, now_s: i64) {
        self.now_s = now_s;
        for site in 0..self.clusters.len() {
            while let Some(holder) = self.clusters[site].end_one(now_s) {
                self.outcomes[holder.job.id as usize].end_s = Some(now_s);
                self.leave(site, holder, Happening::Ended);
            }
            if self.stage.sites[site].outages.get(self.edges[site]) == Some(&now_s) {
                self.edges[site] += 1;
                let mut running =
                    Vec::from_iter(self.clusters[site].holders().map(|holder| holder.job.id));
                running.sort_unstable();
                for holder in Vec::from_iter(
                    running
                        .into_iter()
                        .filter_map(|id| self.clusters[site].kill(id, now_s)),
                ) {
                    self.leave(site, holder, Happening::Lost);
                }
            }
        }
    }

    fn leave(&mut self, site: usize, Holder { job, start_s, .. }: Holder, kind: Happening) {
        let submit_s = self.stage.jobs[job.id as usize].work.submit_s;
        self.runs[site].push(Run {
            submit_s,
            start_s,
            end_s: self.now_s,
            cpus: job.cpus,
        });
        self.events.push(Event {
            site,
            job: job.id,
            kind,
        });
    }

    fn pass(&mut self) -> Result<(), Error> {
        let (stage, now_s) = (self.stage, self.now_s);
        for (site, cluster) in self
            .clusters
            .iter_mut()
            .enumerate()
            .filter(|(site, _)| self.edges[*site].is_multiple_of(2))
        {
            cluster.pass(now_s, |job| {
                let (entry, outcome) = (
                    &stage.jobs[job.id as usize],
                    &mut self.outcomes[job.id as usize],
                );
                let slowness = stage.sites[entry.home].speed / stage.sites[site].speed;
                let needed_s = (f64::from(entry.work.runtime_s) * slowness).ceil() as u32;
                (outcome.start_s, outcome.cut_short) = (Some(now_s), needed_s > job.limit_s);
                self.events.push(Event {
                    site,
                    job: job.id,
                    kind: Happening::Started,
                });
                needed_s.min(job.limit_s)
            })?;
        }
        Ok(())
    }

    fn check(&self) -> Result<(), Error> {
        for ((cluster, runs), site) in self.clusters.iter().zip(&self.runs).zip(&self.stage.sites) {
            batch::check_drained(cluster)?;
            // An outage takes all CPUs.
            let outages = site.outages.chunks(2).map(|edges| Run {
                submit_s: 0,
                start_s: edges[0],
                end_s: edges[1],
                cpus: cluster.cpus,
            });
            check::capacity(cluster.cpus, runs.iter().copied().chain(outages))?;
        }
        match self
            .outcomes
            .iter()
            .position(|outcome| outcome.end_s.is_none())
        {
            Some(job) => Err(Error::Policy(format!(
                "the schedule fails its check: job {job} never ended"
            ))),
            None => Ok(()),
        }
    }
}

impl<P: Placement> Strategy for Direct<P> {
    fn submit(&mut self, world: &mut World<'_>, job: GridJob) -> Result<(), Error> {
        let sites = Vec::from_iter(
            world
                .clusters
                .iter()
                .map(|cluster| cluster.site(world.now_s)),
        );
        let choice = self.0.place(&job, &sites)?;
        let (id, cpus, site) = (job.id, job.cpus, choice.site);
        match sites.get(site).map(|site| site.cpus) {
            None => Err(Error::Policy(format!(
                "the strategy sent job {id} to site {site}, but they count from 0 to {}",
                sites.len() - 1
            ))),
            Some(size) if size < cpus => Err(Error::Policy(format!(
                "the strategy overbooked site {site}: it has {size} CPUs, and job {id} needs {cpus}"
            ))),
            Some(_) => {
                world.outcomes[id as usize].promised = choice.promise;
                world.send(id, site);
                Ok(())
            }
        }
    }

    fn observe(&mut self, world: &mut World<'_>) {
        for Event { site, job, kind } in std::mem::take(&mut world.events) {
            let (entry, outcome) = (
                &world.stage.jobs[job as usize],
                &mut world.outcomes[job as usize],
            );
            match kind {
                Happening::Lost => world.send(job, site),
                Happening::Ended if entry.deadline_s.is_some() => {
                    let used = feira_core::Span::from_secs(
                        world.now_s - outcome.start_s.unwrap_or(world.now_s),
                    );
                    outcome.cost = world.stage.sites[site]
                        .price
                        .scaled(entry.work.cpus.into(), 1)
                        .for_time(used);
                }
                _ => {}
            }
        }
    }
}
