//! Staying with a sweep: its output, its progress bar, its promise and its verdict.

use std::io::Write;
use std::sync::atomic::Ordering;
use std::time::Duration;

use feira_api::Client;
use feira_api::wire::{Job, JobState, Log, Stream, SweepReport};
use feira_core::JobId;
use indicatif::{ProgressBar, ProgressStyle};

use super::report;
use crate::failure::{Exit, is_closed_output, usage};
use crate::jobs::{self, Replacing, persist};
use crate::output::{self, Format};

const BAR_STEPS: u64 = 1000;
/// Between looks, while there is a bar to draw or a promise to wait for.
const PAUSE: Duration = Duration::from_millis(100);

pub struct Follower<'a> {
    client: &'a Client,
    id: JobId,
    format: Format,
    bar: ProgressBar,
}

impl<'a> Follower<'a> {
    pub fn new(client: &'a Client, id: JobId, format: Format) -> Self {
        let style =
            ProgressStyle::with_template("{bar:24} {wide_msg}").expect("the template is sound");
        Self {
            client,
            id,
            format,
            bar: ProgressBar::new(BAR_STEPS).with_style(style),
        }
    }

    /// Returns as soon as the sweep is taken or refused.
    pub fn detach(self) -> anyhow::Result<Exit> {
        let job = self.follow(false)?;
        if job.sweep.as_ref().is_some_and(|sweep| sweep.refused) {
            return self.conclude(&job, true);
        }
        self.format.show(&job, |job| job.id.to_string())
    }

    /// Waits, and cancels the sweep at a signal or when its output is closed.
    pub fn own(self, replacing: Replacing) -> anyhow::Result<Exit> {
        let signal = jobs::cancel_on_signal(self.client.clone(), self.id)?;
        match self.wait(replacing) {
            Err(error) if is_closed_output(&error) => {
                self.client
                    .post::<Job>(&format!("/jobs/{}/cancel", self.id), &())?;
                Err(error)
            }
            _ if signal.load(Ordering::SeqCst) > 0 => {
                Ok(Exit::of_signal(signal.load(Ordering::SeqCst)))
            }
            exit => exit,
        }
    }

    pub fn wait(&self, replacing: Replacing) -> anyhow::Result<Exit> {
        let job = self.follow(true)?;
        let has_its_files = jobs::bring_home(self.client, &job, replacing)?;
        self.conclude(&job, has_its_files)
    }

    fn follow(&self, to_the_end: bool) -> anyhow::Result<Job> {
        let (id, mut after, mut wait) = (self.id, 0, false);
        let (mut was_measuring, mut last_reason) = (true, None);
        loop {
            let Log {
                chunks,
                next,
                more,
                job,
                ..
            } = persist(None, || {
                self.client
                    .get(&format!("/jobs/{id}/log?after={after}&wait={wait}"))
            })?;
            let sweep = job
                .sweep
                .as_ref()
                .ok_or_else(|| usage(format!("job {id} is no sweep")))?;
            for chunk in chunks.iter().filter(|_| to_the_end) {
                match chunk.stream {
                    Stream::Stdout if self.format == Format::Text => {
                        self.bar.suspend(|| output::write(&chunk.data))?
                    }
                    _ => self
                        .bar
                        .suspend(|| drop(std::io::stderr().write_all(&chunk.data))),
                }
            }
            if !sweep.measuring && std::mem::take(&mut was_measuring) && !job.state.has_ended() {
                let promise = job
                    .promise
                    .as_ref()
                    .map(|promise| format!("is promised {}", jobs::terms(promise)));
                let reported = promise.or(job
                    .reason
                    .clone()
                    .filter(|reason| reason.contains("no promise")));
                reported.inspect(|reported| {
                    self.bar.suspend(|| {
                        output::remark(format!(
                            "sweep {id}: it {}",
                            reported.trim_start_matches("it ")
                        ))
                    })
                });
            }
            if job.state.has_ended() && !more || !to_the_end && !sweep.measuring {
                self.bar.finish_and_clear();
                return Ok(job);
            }
            let why = job
                .reason
                .clone()
                .filter(|_| job.state != JobState::Running || sweep.paused);
            if self.bar.is_hidden()
                && wait
                && chunks.is_empty()
                && why.is_some()
                && last_reason != why
            {
                output::remark(format!(
                    "sweep {id} waits: {}",
                    why.as_deref().unwrap_or_default()
                ));
                last_reason.clone_from(&why);
            }
            self.bar
                .set_position((sweep.share * BAR_STEPS as f64) as u64);
            self.bar
                .set_message(output::plain(&why.unwrap_or_else(|| report::pace(sweep))));
            (after, wait) = (next, self.bar.is_hidden() && !sweep.measuring);
            if !wait && !more {
                std::thread::sleep(PAUSE);
            }
        }
    }

    fn conclude(&self, job: &Job, has_its_files: bool) -> anyhow::Result<Exit> {
        let report: SweepReport = persist(None, || {
            self.client.get(&format!("/jobs/{}/sweep", self.id))
        })?;
        match job.reason.as_ref().filter(|_| report.progress.refused) {
            Some(why) => output::remark(format!("sweep {} is refused: {why}", job.id)),
            None => [jobs::outcome(job)]
                .into_iter()
                .chain(report::verdict(&report))
                .for_each(output::remark),
        }
        self.format.show(job, |_| String::new())?;
        Ok(if report.progress.refused {
            Exit::REFUSED
        } else {
            Exit::done_if(job.state == JobState::Completed && has_its_files && !job.log_cut)
        })
    }
}
