//! Having the sites' agents try a request, and taking in what their engines say.

use super::{Broker, Submission};
use crate::model::trial::{TrialAnswer, TrialKey};
use crate::{AttemptId, Instant, SiteName};

impl Broker {
    /// Asks each site that is open to a job to try it, unless it has before. True while an answer is worth waiting for.
    pub fn ask_engines(
        &mut self,
        Submission { user, request, .. }: &Submission,
        now: Instant,
    ) -> bool {
        if request.sweep.is_some() || self.check(request, now).is_err() {
            return false;
        }
        let mut is_awaited = false;
        for (name, site) in &mut self.sites {
            let answers = site
                .profile
                .agent_policy
                .as_ref()
                .is_some_and(|agent_policy| agent_policy.answers_trials);
            let is_asked = answers
                && site.is_online(now)
                && request.site.as_ref().is_none_or(|only| only == name);
            if let Some(order) = is_asked.then(|| site.trial_order(user, request)).flatten() {
                is_awaited |= site.trials.ask(order, now);
                self.changes
                    .orders
                    .extend(site.trials.has_unsent().then(|| name.clone()));
            }
        }
        is_awaited
    }

    pub fn handle_trial_answer(
        &mut self,
        name: &SiteName,
        key: TrialKey,
        answer: TrialAnswer,
        now: Instant,
    ) {
        if let Some(site) = self.sites.get_mut(name) {
            site.trials.handle_answer(key, answer, &site.plan, now);
            self.changes.has_trial_answers = true;
        }
    }

    /// Keeps an engine's refusal of an attempt, so that its site offers the same user the same no more.
    pub(super) fn note_refusal(&mut self, id: AttemptId, words: String, now: Instant) {
        let attempt = &self.attempts[&id];
        let (key, name) = (
            TrialKey::of(&self.order_of(attempt, now)),
            attempt.site.clone(),
        );
        // A batch, a lease and a reservation add arguments of Feira's own, which may be what was refused.
        if attempt.tasks.count == 1 && attempt.lease.is_none() && !attempt.slot.reserved {
            self.site_mut(&name).trials.handle_refusal(key, words, now);
        }
    }
}
