//! Replaying a history through the forecasts, and scoring them against plain rivals.

use std::collections::BTreeMap;

use serde::Serialize;

use super::percentile::{LastWaits, pinball_loss};
use super::{Forecaster, Life, Moment, RunTimes, moments};
use crate::Span;

/// The run time that the plain rivals give a job with no limit and no past.
const NO_IDEA: Span = Span::HOUR;

/// What was expected of one job when it was submitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Expected {
    pub runtime: Span,
    pub wait: Span,
    pub wait_bound: Span,
}

/// How forecasts fared on all but the first eighth of a history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Scores {
    pub jobs: usize,
    /// The forecast's score of the scored jobs that ran for some time.
    pub forecast: Option<RunTimeScore>,
    pub last_two: Option<RunTimeScore>,
    pub request: Option<RunTimeScore>,
    /// The scores of two bounds on the wait of the jobs that started: the forecast's, and the 95th
    /// percentile of the last 1,000 waits.
    pub bound: Option<BoundScore>,
    pub recent_percentile: Option<BoundScore>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct RunTimeScore {
    /// The mean of the lesser of forecast and run time over the greater.
    pub accuracy: f64,
    pub mean_error_s: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct BoundScore {
    pub coverage: f64,
    /// The pinball loss at 0.95.
    pub pinball_loss_s: f64,
}

/// The mean of each user's last two run times, at most the limit, and the limit until there are
/// two.
#[derive(Clone, Debug, Default)]
pub struct LastTwo(BTreeMap<u64, [Option<Span>; 2]>);

impl LastTwo {
    pub fn forecast(&self, user: u64, limit: Option<Span>) -> Span {
        match self.0.get(&user) {
            Some(&[Some(last), Some(before)]) => {
                let mean = Span::from_secs((last + before).secs() / 2);
                limit.map_or(mean, |limit| mean.min(limit))
            }
            _ => limit.unwrap_or(NO_IDEA),
        }
    }

    pub fn learn(&mut self, user: u64, runtime: Span) {
        let last = self.0.entry(user).or_default();
        *last = [Some(runtime), last[0]];
    }
}

/// Each job's forecast from what had happened before its submit time.
pub fn replay(lives: &[Life]) -> Vec<Expected> {
    let (mut run_times, mut forecaster) = (RunTimes::default(), Forecaster::default());
    let mut expected = vec![Expected::default(); lives.len()];
    for (time, moment, index) in moments(lives) {
        let (key, life, expected) = (
            index.into(),
            &lives[index as usize],
            &mut expected[index as usize],
        );
        match moment {
            Moment::Submit => expected.runtime = run_times.submit(key, life.sketch, time).likely,
            Moment::Start => run_times.start(key, time),
            Moment::End => run_times.end(key, life.runtime, life.fate, time),
        }
        if let Some(wait) = forecaster.witness(key, life, moment, time) {
            (expected.wait, expected.wait_bound) = (wait.median(), wait.bound());
        }
    }
    expected
}

pub fn score(lives: &[Life], expected: &[Expected]) -> Scores {
    let mut last_two = LastTwo::default();
    let mut last_waits = LastWaits::default();
    let (mut run_times, mut bounds) = ([const { Vec::new() }; 3], [const { Vec::new() }; 2]);
    let mut submitted = 0;
    for (time, moment, index) in moments(lives) {
        let (life, expected) = (&lives[index as usize], expected[index as usize]);
        let (user, limit) = (life.sketch.user, life.sketch.limit);
        match moment {
            Moment::Submit if submitted < lives.len() / 8 => submitted += 1,
            Moment::Submit => {
                if let Some(actual) = life.runtime.filter(|runtime| *runtime > Span::ZERO) {
                    let forecasts = [
                        Some(expected.runtime),
                        Some(last_two.forecast(user, limit)),
                        limit,
                    ];
                    run_times
                        .iter_mut()
                        .zip(forecasts)
                        .for_each(|(pairs, forecast)| pairs.extend(forecast.zip(Some(actual))));
                }
                for (pairs, bound) in bounds
                    .iter_mut()
                    .zip([expected.wait_bound, last_waits.bound()])
                {
                    pairs.extend(life.start.map(|start| (bound, start - life.submit)));
                }
            }
            Moment::Start => last_waits.add(time - life.submit),
            Moment::End => life
                .runtime
                .filter(|runtime| *runtime > Span::ZERO)
                .into_iter()
                .for_each(|runtime| last_two.learn(user, runtime)),
        }
    }
    let [forecast, last_two, request] = run_times.map(|pairs| {
        let accuracy = mean(&pairs, |forecast, actual| {
            forecast.min(actual) / forecast.max(actual)
        })?;
        Some(RunTimeScore {
            accuracy,
            mean_error_s: mean(&pairs, |forecast, actual| (forecast - actual).abs())?,
        })
    });
    let [bound, recent_percentile] = bounds.map(|pairs| {
        let coverage = mean(&pairs, |bound, wait| f64::from(u8::from(wait <= bound)))?;
        Some(BoundScore {
            coverage,
            pinball_loss_s: mean(&pairs, pinball_loss)?,
        })
    });
    Scores {
        jobs: lives.len(),
        forecast,
        last_two,
        request,
        bound,
        recent_percentile,
    }
}

fn mean(pairs: &[(Span, Span)], of: impl Fn(f64, f64) -> f64) -> Option<f64> {
    let sum: f64 = pairs
        .iter()
        .map(|(forecast, actual)| of(forecast.secs_f64(), actual.secs_f64()))
        .sum();
    (!pairs.is_empty()).then(|| sum / pairs.len() as f64)
}
