//! Taking attempts in hand: from the broker's orders, and from the agent that ran before.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, bail};
use feira_api::clock;
use feira_api::wire::{InHand, Progress, Received, Work};
use feira_core::AttemptId;
use feira_core::agent::follow::Follower;
use feira_core::model::order::{Ending, Outcome, Place, Report};

use super::Agent;
use crate::agent::attempt::Attempt;
use crate::agent::orders::{self, Heard};
use crate::files::disk;
use crate::files::spool::{Room, RunSpec, Spool};

/// What came of asking for orders.
pub(super) struct Taken {
    pub is_news: bool,
    /// False if the broker has forgotten the site's schedule.
    pub is_known: bool,
}

impl Agent {
    /// Takes up the attempts that the last agent had in hand.
    pub(super) fn resume(&self) -> anyhow::Result<()> {
        for entry in fs::read_dir(&self.attempts_dir)? {
            let spool = Spool { dir: entry?.path() };
            let Some(spec) = spool.spec()? else { continue };
            if spec.engine != self.memory.options.driver {
                bail!(
                    "job {} is still open here; start with `--driver {}`",
                    spec.order.job,
                    spec.engine.as_str()
                );
            }
            self.driver.adopt(&spool.token(), &spool.dir);
            let follower = Follower::resumed(&spec.order, self.driver.patience(), clock::now());
            self.table.insert(Attempt::new(spool, spec, follower, None));
        }
        Ok(())
    }

    pub(super) fn take_orders(&self, wait: bool) -> Result<Taken, feira_api::Error> {
        let [attempts, cancelling, recalling] = self.table.ids();
        let in_hand = InHand {
            instance: self.memory.instance.clone(),
            attempts,
            cancelling,
            recalling,
            wait,
        };
        let Heard { start, orders } = self
            .monitor
            .links
            .watch(self.client.post("/agent/orders", &in_hand))?;
        let is_news = !(start.is_empty() && orders.cancel.is_empty() && orders.recall.is_empty());
        if orders.wants_schedule {
            self.monitor.handle_forgotten();
            self.poll_now.try_send(()).ok();
        }
        for trial in orders.trials {
            self.trials.try_send(trial).ok();
        }
        for id in orders.cancel {
            self.table.post(id, |mail| mail.cancel = true);
        }
        for id in orders.recall {
            self.table.post(id, |mail| mail.recall = true);
        }
        let ended = |attempt, outcome, words| {
            let ending = Some(Ending::at(clock::now(), outcome, Some(words)));
            Report {
                attempt,
                ending,
                ..Report::default()
            }
        };
        let missing = orders.missing.into_iter();
        let mut reports = Vec::from_iter(
            missing.map(|id| ended(id, Outcome::Lost, "its agent has no record of it".into())),
        );
        for mut sent in start {
            let attempt = AttemptId(sent["order"]["attempt"].as_u64().unwrap_or_default());
            reports.push(
                match orders::read(&mut sent).map(|work| self.accept(work)) {
                    Ok(Ok(())) => continue,
                    Ok(Err(error)) if disk::is_full(&error) => {
                        let words = format!(
                            "its agent's disk is full; make room in {}",
                            self.attempts_dir.display()
                        );
                        Report {
                            attempt,
                            waiting_for: Some(words),
                            ..Report::default()
                        }
                    }
                    Ok(Err(error)) => ended(attempt, Outcome::Lost, format!("{error:#}")),
                    Err(words) => {
                        tracing::warn!("job {}: {words}", sent["order"]["job"]);
                        ended(attempt, Outcome::Refused, words)
                    }
                },
            );
        }
        // The broker repeats at once an order that still waits.
        let pause = if reports.iter().any(|report| report.ending.is_none()) {
            disk::PAUSE
        } else {
            Duration::ZERO
        };
        for report in reports
            .into_iter()
            .filter(|report| !self.table.holds(report.attempt))
        {
            self.client.post::<Received>(
                "/agent/reports",
                &Progress {
                    report,
                    log: Vec::new(),
                },
            )?;
        }
        thread::sleep(pause);
        Ok(Taken {
            is_news,
            is_known: !orders.wants_schedule,
        })
    }

    /// Writes an order down before anything is done about it.
    fn accept(&self, Work { order, payload }: Work) -> anyhow::Result<()> {
        // The expiry sets it apart from an attempt of the same number under an earlier store.
        let serial = order.expires_at.millis() & 0xff_ffff;
        let token = format!(
            "feira-{}-{}-{:.6}{serial:06x}",
            order.job, order.attempt, self.memory.instance
        );
        let spool = Spool {
            dir: self.attempts_dir.join(&token),
        };
        if self.table.holds(order.attempt) || spool.claim()?.is_some() {
            bail!("its agent has run it before");
        }
        let follower = Follower::new(&order, self.driver.patience());
        let spec = RunSpec {
            site: self.memory.site.clone(),
            engine: self.memory.options.driver,
            stranger: (!self.agent_policy.trusted.contains(&order.user))
                .then(|| self.stranger.clone()),
            room: (order.place == Place::Fresh).then(|| Room(self.work_dir.join(&token))),
            preludes: self.memory.options.preludes.clone(),
            kill_wait: self.driver.kill_wait(),
            log_bytes: self.limits.log_bytes,
            site_env: self.env.clone(),
            idle_only: self.memory.options.idle_only.clone(),
            order,
            payload,
        };
        spool
            .write_spec(&spec)
            .context("its agent cannot write the order down")?;
        self.driver.announce(&spec.order, &spool.dir);
        self.table.insert(Attempt::new(
            spool,
            spec,
            follower,
            Some(Received::default()),
        ));
        Ok(())
    }
}
