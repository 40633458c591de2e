//! For which sites' word a job waits after a restore, and for how long.

use crate::sites::Sites;
use crate::sites::site::Site;
use crate::work::job::Job;
use crate::{Instant, Span};

/// How long a job waits for a site whose word it cannot do without.
const PATIENCE: Span = Span::DAY;

/// The sites that a job in doubt still waits for. Any may have been opened to it since the backup,
/// so each gets as long as it may be silent.
pub(crate) fn awaited<'a>(
    sites: &'a Sites,
    job: &'a Job,
    now: Instant,
) -> impl Iterator<Item = &'a Site> {
    sites.iter().filter(move |site| {
        site.owes_an_answer_for(now).is_some_and(|waited| {
            waited < site.allowed_silence() && site.is_asked_by(&job.request)
                || waited < PATIENCE && needs_the_word_of(site, job)
        })
    })
}

/// Whether a job may have run at a site since the backup, and must not run twice or beside itself.
pub(crate) fn needs_the_word_of(site: &Site, job: &Job) -> bool {
    if job
        .doubt()
        .is_some_and(|doubt| doubt.witnesses.contains(site.name()))
    {
        return true;
    }
    let request = &job.request;
    let may_have_joined_since = site.agent_policy().is_none()
        && site.is_asked_by(request)
        && site.has_consent_for(&job.user, request);
    match site.job_access(job) {
        Some(_) => request.no_retry || !request.is_always_fresh(),
        None => request.no_retry && may_have_joined_since,
    }
}
