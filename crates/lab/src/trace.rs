//! A history as the laboratory takes it, before it is put on a site.

use std::sync::Arc;

use feira_formats::history::brief::{Brief, Briefs, Texts};

use crate::site::Setup;
use crate::site::guess::Evidence;
use crate::workload::{Work, Workload};

/// The latest submit time: the year 5000 in Unix seconds.
const LATEST_S: i64 = 100_000_000_000;

/// The jobs of a history that ran, in the order of submit time.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    name: String,
    jobs: Vec<Work>,
    skipped: u64,
    /// The site's size, as far as the file states it.
    cpus: Option<u32>,
    nodes: Option<u32>,
    texts: Arc<Texts>,
}

impl Trace {
    /// Takes a job as it is read.
    pub(crate) fn take(&mut self, brief: Brief) {
        let positive =
            |number: Option<i64>| u32::try_from(number?).ok().filter(|number| *number > 0);
        let (Some(submit_s @ 0..LATEST_S), Some(runtime_s), Some(cpus)) =
            (brief.submit, positive(brief.runtime), positive(brief.cpus))
        else {
            self.skipped += 1;
            return;
        };
        let limit_s = positive(brief.limit).unwrap_or(runtime_s);
        let gpus = brief.gpus.unwrap_or(0);
        self.jobs.push(Work {
            id: brief.id,
            submit_s,
            runtime_s: runtime_s.min(limit_s),
            limit_s,
            waited_s: brief.wait.and_then(|wait| wait.try_into().ok()),
            cpus,
            nodes: brief.nodes.unwrap_or(0).max((gpus > 0).into()).min(cpus),
            memory_mb: brief.memory_mb.unwrap_or(0).try_into().unwrap_or(u32::MAX),
            gpus,
            user: brief.user,
            name: brief.name,
            queue: brief.queue,
        });
    }

    /// The trace once its file has been read to the end.
    pub(crate) fn finish(mut self, name: String, briefs: Briefs) -> Self {
        if !self.jobs.is_sorted_by_key(|job| job.submit_s) {
            self.jobs.sort_by_key(|job| job.submit_s);
        }
        Self {
            name,
            jobs: self.jobs,
            skipped: self.skipped + briefs.summary.skipped_in_all(),
            cpus: briefs.summary.cpus,
            nodes: briefs.summary.nodes,
            texts: Arc::new(briefs.texts),
        }
    }

    /// The jobs that fit a site, and what the user should know of that site and of the others.
    pub(crate) fn on(self, setup: &Setup) -> Result<(Workload, Vec<String>), String> {
        let (mut workload, mut remarks) = self.whole_on(setup)?;
        remarks.extend(workload.leave_out_the_too_large());
        if workload.jobs.is_empty() {
            return Err(remarks.join("; "));
        }
        Ok((workload, remarks))
    }

    /// The same with all jobs, whether they fit or not.
    pub(crate) fn whole_on(self, setup: &Setup) -> Result<(Workload, Vec<String>), String> {
        if self.jobs.is_empty() {
            return Err("none of its jobs has a submit time, a run time and a size".into());
        }
        let evidence = Evidence {
            jobs: &self.jobs,
            cpus: self.cpus,
            nodes: self.nodes,
        };
        let (mut site, mut remarks) = setup.model(&evidence)?;
        if let Some(layout) = &mut site.layout {
            remarks.extend(layout.name_queues(&self.texts, &self.jobs));
        }

        let known = self
            .jobs
            .iter()
            .filter(|job| job.waited_s.is_some())
            .count();
        if (1..self.jobs.len()).contains(&known) {
            remarks.push(format!(
                "it records the waits of only {known} of its {} jobs, so the recorded figures are \
                 of those",
                self.jobs.len()
            ));
        }

        let workload = Workload {
            name: self.name,
            site,
            jobs: self.jobs,
            skipped: self.skipped,
            too_large: 0,
            real_cpus: self.cpus,
            texts: self.texts,
        };
        Ok((workload, remarks))
    }
}
