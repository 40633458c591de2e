//! Trying requests on the engine for the broker, one at a time.

use std::sync::mpsc::Receiver;

use feira_api::wire::{Done, Trial, Tried};
use feira_core::model::order::Order;
use feira_core::model::trial::{TrialAnswer, TrialVerdict};

use super::Agent;

/// The most trials that wait for their turn. One that finds no room goes unanswered.
pub const WAITING_TRIALS: usize = 128;

impl Agent {
    pub(super) fn try_for_ever(&self, trials: &Receiver<Trial>) {
        for Trial { key, order } in trials {
            // Without an answer, the broker quotes from its model.
            self.client
                .post::<Done>(
                    "/agent/trials",
                    &Tried {
                        key,
                        answer: self.try_out(&order),
                    },
                )
                .ok();
        }
    }

    fn try_out(&self, order: &Order) -> TrialAnswer {
        match self.agent_policy.objection(order) {
            Some(words) => TrialAnswer {
                sent: String::new(),
                verdict: TrialVerdict::Refused { words },
            },
            None => self.driver.try_out(order),
        }
    }
}
