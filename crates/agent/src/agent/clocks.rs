//! The three clocks that an agent deals with. Its state machine runs on the steady one, its engine
//! speaks by the machine's own, and all that goes to the broker is by the broker's.

use std::sync::{Mutex, PoisonError};

use feira_api::clock;
use feira_core::Instant;
use feira_core::model::skew::Skew;

/// How far the broker's clock is from the steady one, as the last calls have shown.
#[derive(Default)]
pub struct Clocks(Mutex<Skew>);

impl Clocks {
    /// Makes a call, and learns from the time that its answer tells.
    pub fn measure<T, E>(
        &self,
        call: impl FnOnce() -> Result<T, E>,
        time_of: impl FnOnce(&T) -> Instant,
    ) -> Result<T, E> {
        let sent_at = clock::steady();
        let answer = call()?;
        let answered_at = clock::steady();

        let mut skew = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *skew = skew.after_a_call(sent_at, answered_at, time_of(&answer));
        Ok(answer)
    }

    pub fn steady_to_broker(&self) -> Skew {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn machine_to_broker(&self) -> Skew {
        (Skew::between(clock::now(), clock::steady()) + self.steady_to_broker()).or_none()
    }
}
