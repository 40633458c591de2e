//! Repeating a call or a transfer while the broker is away.

use std::sync::Arc;
use std::time::{Duration, Instant};

use feira_api::Error;
use feira_files::transfer::{OnProgress, is_transient};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::output;

/// How long a command that does not wait for a job waits for its broker.
pub const BRIEFLY: Duration = Duration::from_secs(30);
const BETWEEN_TRIES: Duration = Duration::from_millis(500);
/// Fewer bytes move too quickly for a bar.
const WORTH_A_BAR: u64 = 1 << 20;

/// A bar on the terminal for some bytes that are read, sent or fetched.
pub struct Bar(ProgressBar);

/// A run of failures.
struct Outage {
    at_most: Option<Duration>,
    began: Option<Instant>,
}

/// Repeats a call while the broker is away, for ever or for `at_most`.
pub fn persist<T>(
    at_most: Option<Duration>,
    call: impl Fn() -> Result<T, Error>,
) -> Result<T, Error> {
    repeat(at_most, call, |error| {
        output::remark(format!("{error}; trying again"))
    })
}

/// Persists without a word, for a caller whose standard error a program reads as a part of the
/// answer.
pub fn persist_quietly<T>(
    at_most: Duration,
    call: impl Fn() -> Result<T, Error>,
) -> Result<T, Error> {
    repeat(Some(at_most), call, |_| {})
}

fn repeat<T>(
    at_most: Option<Duration>,
    call: impl Fn() -> Result<T, Error>,
    at_first_failure: impl Fn(&Error),
) -> Result<T, Error> {
    let mut outage = Outage {
        at_most,
        began: None,
    };
    loop {
        match call() {
            Err(error) if error.is_transient() && outage.sit_out(|| at_first_failure(&error)) => {}
            answer => return answer,
        }
    }
}

impl Bar {
    pub fn new(doing: &'static str, bytes: u64) -> Self {
        let template = "{prefix:9} {bar:24} {bytes} of {total_bytes}, {bytes_per_sec}, {eta} left";
        let style = ProgressStyle::with_template(template).expect("the template is sound");
        let target = if bytes < WORTH_A_BAR {
            ProgressDrawTarget::hidden()
        } else {
            ProgressDrawTarget::stderr()
        };
        Self(
            ProgressBar::with_draw_target(Some(bytes), target)
                .with_style(style)
                .with_prefix(doing),
        )
    }

    pub fn on_progress(&self) -> OnProgress {
        let bar = self.0.clone();
        Arc::new(move |bytes| bar.inc(bytes))
    }

    /// Repeats a transfer that is cut, until it has not got further for `at_most`. Each try first
    /// counts the bytes that it need not move again.
    pub fn persist(
        &self,
        at_most: Option<Duration>,
        mut transfer: impl FnMut(OnProgress) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (mut outage, mut furthest) = (
            Outage {
                at_most,
                began: None,
            },
            0,
        );
        loop {
            self.0.set_position(0);
            let error = match transfer(self.on_progress()) {
                Err(error) if is_transient(&error) => error,
                done => return done,
            };
            if self.0.position() > furthest {
                (furthest, outage.began) = (self.0.position(), None);
            }
            if !outage.sit_out(|| {
                self.0
                    .suspend(|| output::remark(format!("{error:#}; trying again")))
            }) {
                return Err(error);
            }
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

impl Outage {
    /// Pauses after a failure, and says whether to try again.
    fn sit_out(&mut self, at_its_start: impl FnOnce()) -> bool {
        let began = self.began.get_or_insert_with(|| {
            at_its_start();
            Instant::now()
        });
        let goes_on = self.at_most.is_none_or(|most| began.elapsed() <= most);
        if goes_on {
            std::thread::sleep(BETWEEN_TRIES);
        }
        goes_on
    }
}
