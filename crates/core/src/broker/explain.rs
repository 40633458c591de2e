//! Where a job stands, and why it waits.

use super::Broker;
use super::dispatch::{next_lane, terms_at};
use crate::sites::availability::Unavailable;
use crate::work::attempt::Phase;
use crate::work::job::{Job, JobState, TaskCounts};
use crate::{Instant, JobId, SiteName};

/// How many jobs ahead are counted, at most.
const COUNTED_AHEAD: usize = 1000;

/// A job's state with its tasks'.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    pub state: JobState,
    pub tasks: TaskCounts,
    pub wait: Option<Wait>,
}

/// What an open job waits for.
#[derive(Clone, Debug, PartialEq)]
pub enum Wait {
    /// Its site has been told to stop it.
    Stopping {
        site: SiteName,
    },
    /// Its site has been told to give it back, since another can run it sooner.
    Moving {
        site: SiteName,
    },
    /// For the cheaper window that it was quoted.
    Thrifty {
        site: SiteName,
        start: Instant,
    },
    /// Its site says nothing, and it is presumed to go on there.
    Silent {
        site: SiteName,
    },
    After {
        jobs: Vec<JobId>,
    },
    Booked {
        site: SiteName,
        start: Instant,
    },
    /// The agent has the order, and the engine has not yet taken it.
    Sent {
        site: SiteName,
        words: Option<String>,
    },
    AtEngine {
        site: SiteName,
        words: Option<String>,
        planned_start: Option<Instant>,
    },
    /// The engine has put it back in its queue after it started.
    Requeued {
        site: SiteName,
        words: Option<String>,
        planned_start: Option<Instant>,
    },
    /// No site has room. This one has the first, if nothing ahead takes it.
    Busy {
        site: SiteName,
        ahead: usize,
        start: Instant,
    },
    /// It stands still while a workstation's owner is there.
    Paused {
        site: SiteName,
    },
    /// A sweep's user has paused it.
    Suspended,
    /// For an hour at which a workstation's owner is more often away.
    Quieter {
        site: SiteName,
    },
    /// The sites that could run it take no new work now. This is one of them.
    Shut {
        site: SiteName,
        unavailability: Unavailable,
    },
    /// The sites that could run it are offline, or their machines are down.
    Unavailable {
        sites: Vec<SiteName>,
    },
}

impl Broker {
    pub fn state_of(&self, job: &Job) -> JobState {
        let attempts = || {
            job.progress
                .attempts
                .iter()
                .filter_map(|id| self.attempts.get(id))
        };
        // Between two leases a sweep is still under way.
        let is_under_way = job
            .sweep()
            .is_some_and(|sweep| sweep.successes > 0 && !job.progress.attempts.is_empty());
        job.final_state().unwrap_or_else(|| match () {
            _ if is_under_way || attempts().any(|attempt| attempt.is_running()) => {
                JobState::Running
            }
            _ if attempts()
                .any(|attempt| matches!(attempt.phase(), Phase::Queued | Phase::Running)) =>
            {
                JobState::Queued
            }
            _ => JobState::Waiting,
        })
    }

    /// Of an open or an ended job.
    pub fn standing(&self, job: &Job, now: Instant) -> Standing {
        let mut tasks = job.progress.counts;
        if let Some(state) = job.final_state() {
            return Standing {
                state,
                tasks,
                wait: None,
            };
        }
        tasks.waiting = job.progress.todo.count();
        for attempt in job
            .progress
            .attempts
            .iter()
            .filter_map(|id| self.attempts.get(id))
        {
            let left = attempt.unfinished().count;
            match attempt.phase() {
                Phase::Booked | Phase::Ordered => tasks.waiting += left,
                Phase::Running if attempt.is_running() => {
                    tasks.running += left.min(1);
                    tasks.queued += left.saturating_sub(1);
                }
                _ => tasks.queued += left,
            }
        }
        let state = self.state_of(job);
        if let Some(sweep) = job.sweep() {
            let is = |wanted| u32::from(state == wanted);
            let (waiting, queued, running) = (
                is(JobState::Waiting),
                is(JobState::Queued),
                is(JobState::Running),
            );
            let wait = if sweep.is_paused {
                Some(Wait::Suspended)
            } else {
                self.wait_of(job, now).filter(|_| running == 0)
            };
            return Standing {
                state,
                tasks: TaskCounts {
                    waiting,
                    queued,
                    running,
                    ..TaskCounts::default()
                },
                wait,
            };
        }
        Standing {
            state,
            tasks,
            wait: self.wait_of(job, now),
        }
    }

    fn wait_of(&self, job: &Job, now: Instant) -> Option<Wait> {
        if !job.progress.awaits.is_empty() {
            return Some(Wait::After {
                jobs: job.progress.awaits.iter().copied().collect(),
            });
        }
        let attempts = job
            .progress
            .attempts
            .iter()
            .filter_map(|id| self.attempts.get(id));
        let Some(foremost) =
            attempts.min_by_key(|attempt| (!attempt.is_running(), attempt.slot.period.start))
        else {
            return Some(self.wait_at_the_broker(job, now));
        };
        let (site, words) = (foremost.site.clone(), foremost.reported.waiting_for.clone());
        match foremost.phase() {
            Phase::Booked if !self.sites[&site].is_online(now) => {
                Some(Wait::Unavailable { sites: vec![site] })
            }
            Phase::Booked if job.not_before > Some(now) && self.sites[&site].is_workstation() => {
                Some(Wait::Quieter { site })
            }
            Phase::Booked if job.not_before > Some(now) => Some(Wait::Thrifty {
                site,
                start: foremost.slot.period.start,
            }),
            Phase::Booked => Some(match self.sites[&site].obstacle(now) {
                Some(unavailability) => Wait::Shut {
                    site,
                    unavailability,
                },
                None => Wait::Booked {
                    site,
                    start: foremost.slot.period.start,
                },
            }),
            _ if self.sites[&site].is_silent(now) => Some(Wait::Silent { site }),
            _ if foremost.cancelling => Some(Wait::Stopping { site }),
            _ if foremost.recalled => Some(Wait::Moving { site }),
            Phase::Ordered => Some(Wait::Sent { site, words }),
            Phase::Queued => Some(Wait::AtEngine {
                site,
                words,
                planned_start: foremost.reported.planned_start,
            }),
            Phase::Running if foremost.reported.is_requeued => Some(Wait::Requeued {
                site,
                words,
                planned_start: foremost.reported.planned_start,
            }),
            Phase::Running | Phase::Ended(_) => foremost
                .reported
                .usage
                .as_ref()?
                .paused_at
                .map(|_| Wait::Paused { site }),
        }
    }

    fn wait_at_the_broker(&self, job: &Job, now: Instant) -> Wait {
        let turn = job.rank();
        let open_to_it = || {
            self.sites
                .values()
                .filter(|site| site.queue.holds(turn, job.id))
        };
        let starts = open_to_it()
            .filter(|site| site.takes_work(now))
            .filter_map(|site| {
                let lane = next_lane(site, job, terms_at(site, job)?, now)?;
                Some((lane.slot.period.start, site))
            });
        match starts.min_by_key(|(start, _)| *start) {
            Some((start, site)) if start <= now && site.is_workstation() => Wait::Quieter {
                site: site.profile.name.clone(),
            },
            Some((start, site)) => Wait::Busy {
                site: site.profile.name.clone(),
                ahead: site.queue.count_before(turn, job.id, COUNTED_AHEAD),
                start,
            },
            None => open_to_it()
                .filter(|site| site.is_online(now))
                .find_map(|site| {
                    Some(Wait::Shut {
                        site: site.profile.name.clone(),
                        unavailability: site.unavailability(now)?,
                    })
                })
                .unwrap_or_else(|| Wait::Unavailable {
                    sites: open_to_it().map(|site| site.profile.name.clone()).collect(),
                }),
        }
    }
}
