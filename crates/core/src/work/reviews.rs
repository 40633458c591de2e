//! When each open sweep is next looked over.

use crate::work::Work;
use crate::{AttemptId, Instant, JobId, Span};

/// A sweep is looked over this often in the time that it has left, within the next two bounds.
const REVIEWS_LEFT: i64 = 20;
const SHORTEST_PAUSE: Span = Span::from_millis(250);
const LONGEST_PAUSE: Span = Span::from_secs(30);
/// After a restart the agents call back first, lest a sweep seem to have no site.
const AFTER_A_RESTART: Span = Span::from_secs(5);
/// The number of open leases from which so many end that a review of each would cost more than it
/// gains.
const MANY_LEASES: usize = 64;

impl Work {
    pub fn due_reviews(&self, now: Instant) -> Vec<JobId> {
        let due = self.reviews.iter().filter(|(_, at)| **at <= now);
        due.map(|(id, _)| *id).collect()
    }

    /// Sets the review that follows the one of now.
    pub fn schedule_next_review(&mut self, id: JobId, now: Instant) {
        let job = &self[id];
        let Some(sweep) = job.sweep() else {
            return;
        };
        let (progress, age) = (sweep.progress(now), now - job.submitted_at);
        let left = if progress.rate > 0.0 {
            Span::from_secs_f64(progress.left / progress.rate)
        } else {
            age
        };
        let pause = Span::from_millis(left.min(age).millis() / REVIEWS_LEFT)
            .clamp(SHORTEST_PAUSE, LONGEST_PAUSE);

        let hit_due = sweep
            .first_line()
            .map(|(due, _)| due)
            .filter(|due| *due > now);
        self.reviews
            .insert(id, hit_due.unwrap_or(Instant::NEVER).min(now + pause));
    }

    /// Brings a sweep's review forward, since one of its leases has ended with news.
    pub fn review_soon(&mut self, id: JobId, now: Instant) {
        let is_busy = self[id].progress.attempts.len() >= MANY_LEASES;
        self.review_by(id, if is_busy { now + SHORTEST_PAUSE } else { now });
    }

    /// Notes that an open attempt has printed a line. In a sweep that ends at its first hit, that
    /// may be the one.
    pub fn note_line(&mut self, id: AttemptId, now: Instant) {
        let job = self[id].job;
        if self[job].request.sweep.is_some_and(|search| search.first)
            && let Some(due) = self.edit_sweep_unstored(job).handle_line(id, now)
        {
            self.jobs.mark_changed(job);
            self.review_by(job, due);
        }
    }

    pub(super) fn begin_reviews(&mut self, id: JobId, now: Instant) {
        self.reviews.insert(id, now + SHORTEST_PAUSE);
    }

    pub(super) fn resume_reviews(&mut self, now: Instant) {
        for id in self.find_jobs(|job| job.sweep().is_some()) {
            self.reviews.insert(id, now + AFTER_A_RESTART);
        }
    }

    fn review_by(&mut self, id: JobId, latest: Instant) {
        self.reviews
            .entry(id)
            .and_modify(|at| *at = latest.min(*at));
    }
}
