//! The run time that a scheduler expects of a job.

use std::str::FromStr;

use feira_core::predict::forecast::backtest::LastTwo;
use feira_core::predict::forecast::{RunTimes, Sketch};
use feira_core::predict::history::Fate;
use feira_core::{Instant, Span};

use super::interface::Job;
use crate::workload::Work;
use crate::{Error, named};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Estimate {
    #[default]
    Request,
    /// It knows the future.
    Exact,
    LastTwo,
    /// Run times are estimated by the broker's own forecast.
    Learned,
}

pub enum Estimator {
    Request,
    Exact,
    LastTwo(LastTwo),
    Learned(Box<RunTimes>),
}

impl FromStr for Estimate {
    type Err = Error;
    fn from_str(name: &str) -> Result<Self, Error> {
        let all = [
            ("request", Self::Request),
            ("exact", Self::Exact),
            ("last-two", Self::LastTwo),
            ("learned", Self::Learned),
        ];
        named("estimate", name, &all)
    }
}

pub fn span(seconds: u32) -> Span {
    Span::from_secs(seconds.into())
}

impl Estimator {
    pub fn new(estimate: Estimate) -> Self {
        match estimate {
            Estimate::Request => Self::Request,
            Estimate::Exact => Self::Exact,
            Estimate::LastTwo => Self::LastTwo(LastTwo::default()),
            Estimate::Learned => Self::Learned(Box::default()),
        }
    }

    #[inline]
    pub fn submit(&mut self, id: u32, work: &Work, now_s: i64) -> u32 {
        let limit = Some(span(work.limit_s));
        let expected = match self {
            Self::Request => return work.limit_s,
            Self::Exact => return work.runtime_s,
            Self::LastTwo(last_two) => last_two.forecast(work.user.into(), limit),
            Self::Learned(model) => {
                let [user, name, queue] = [work.user, work.name, work.queue].map(u64::from);
                let sketch = Sketch {
                    user,
                    name,
                    stem: name,
                    queue,
                    cpus: work.cpus,
                    memory_mb: 0,
                    limit,
                };
                model
                    .submit(id.into(), sketch, Instant::from_secs(now_s))
                    .likely
            }
        };
        expected.secs().clamp(1, work.limit_s.into()) as u32
    }

    #[inline]
    pub fn start(&mut self, id: u32, now_s: i64) {
        if let Self::Learned(model) = self {
            model.start(id.into(), Instant::from_secs(now_s));
        }
    }

    /// The run time is absent for a job that did not run to its own end.
    #[inline]
    pub fn end(&mut self, job: &Job, runtime_s: Option<u32>, now_s: i64) {
        match (self, runtime_s.map(span)) {
            (Self::LastTwo(last_two), Some(runtime)) => last_two.learn(job.user.into(), runtime),
            (Self::Learned(model), runtime) => {
                let fate = if runtime_s == Some(job.limit_s) {
                    Fate::TimedOut
                } else {
                    Fate::Completed
                };
                model.end(
                    job.id.into(),
                    runtime,
                    Some(fate),
                    Instant::from_secs(now_s),
                );
            }
            _ => {}
        }
    }
}
