//! One site with its jobs: those of a trace, of a trace's weeks drawn anew, or made up.

use std::borrow::Cow;
use std::sync::Arc;

use feira_formats::history::brief::Texts;
use feira_formats::size::counted;
use rand::RngExt;
use rand_distr::Exp1;
use serde::Deserialize;

use crate::site::SiteModel;
use crate::{Error, random};

const DAY_S: i64 = 86_400;
const WEEK_S: i64 = 7 * DAY_S;
const MOST_SYNTHETIC_JOBS: f64 = 10_000_000.0;
/// How many of the jobs that are too large are named.
const NAMED: usize = 5;

/// A site's jobs. They are in the order of submit time, and each fits the site.
#[derive(Clone, Debug, Default)]
pub struct Workload {
    pub name: String,
    pub site: SiteModel,
    pub jobs: Vec<Work>,
    /// Bad rows, and jobs that cannot be simulated.
    pub skipped: u64,
    /// How many of those are too large for the site.
    pub too_large: u64,
    /// The size that the site really had, if its trace tells.
    pub real_cpus: Option<u32>,
    /// Where the ids are texts, a job's `id` is an index into these.
    pub(crate) texts: Arc<Texts>,
}

/// One job, with what no policy may know in advance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub id: i64,
    pub submit_s: i64,
    /// Above 0, and at most the limit.
    pub runtime_s: u32,
    pub limit_s: u32,
    /// How long it really waited, if its trace tells.
    pub waited_s: Option<u32>,
    pub cpus: u32,
    /// 0 if its CPUs may lie on any number of nodes.
    pub nodes: u32,
    /// Memory and GPUs count over all of its nodes.
    pub memory_mb: u32,
    pub gpus: u32,
    pub user: u32,
    pub name: u32,
    pub queue: u32,
}

/// A made-up workload.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Synthetic {
    pub days: f64,
    /// The share of the site's CPU time that its jobs need.
    pub load: f64,
    pub users: Option<u32>,
}

impl Work {
    /// When it really started, if its trace tells.
    pub fn recorded_start_s(&self) -> Option<i64> {
        Some(self.submit_s + i64::from(self.waited_s?))
    }
}

impl Workload {
    /// The workload of a site that has no jobs of its own.
    pub fn idle(site: SiteModel) -> Self {
        Self {
            site,
            ..Self::default()
        }
    }

    /// Returns the remark that names them, if there are any.
    pub(crate) fn leave_out_the_too_large(&mut self) -> Option<String> {
        let too_large = Vec::from_iter(self.jobs.extract_if(.., |job| !self.site.fits(job)));
        self.too_large = too_large.len() as u64;
        self.skipped += self.too_large;

        let named = too_large.iter().take(NAMED);
        let named =
            named.map(|job| format!("job {} ({})", self.id_of(job), self.site.asked_by(job)));
        (self.too_large > 0).then(|| {
            format!(
                "{} left out as too large for {}: {}{}",
                counted(self.too_large, "job"),
                self.site,
                Vec::from_iter(named).join(", "),
                if too_large.len() > NAMED {
                    ", and more"
                } else {
                    ""
                }
            )
        })
    }

    /// A job's id, as the trace has it.
    pub fn id_of(&self, job: &Work) -> Cow<'_, str> {
        self.texts
            .ids
            .get(job.id as usize)
            .map_or_else(|| job.id.to_string().into(), Into::into)
    }

    /// A workload of as many weeks as this has, each drawn from all of them. Weeks with no job
    /// count for nothing.
    pub fn resampled(&self, seed: u64) -> Self {
        let first = self.jobs.first().map_or(0, |job| job.submit_s);
        let week_of = |job: &Work| (job.submit_s - first) / WEEK_S;
        let weeks: Vec<&[Work]> = self
            .jobs
            .chunk_by(|a, b| week_of(a) == week_of(b))
            .collect();
        let mut random = random(seed);
        let jobs = (0..weeks.len() as i64).flat_map(|week| {
            let drawn = weeks[random.random_range(0..weeks.len() as u64) as usize].iter();
            drawn.map(move |job| Work {
                submit_s: job.submit_s + (week - week_of(job)) * WEEK_S,
                ..*job
            })
        });
        Self {
            jobs: jobs.collect(),
            name: self.name.clone(),
            site: self.site.clone(),
            texts: self.texts.clone(),
            ..*self
        }
    }

    /// Each user repeats one kind of job. Sizes are powers of two up to half of the site, run times
    /// are spread evenly in their logarithm from a minute to eight hours, and most jobs arrive by
    /// day.
    pub fn synthetic(
        name: String,
        site: SiteModel,
        wanted: Synthetic,
        seed: u64,
    ) -> Result<Self, Error> {
        let cpus = site.cpus;
        let Synthetic { days, load, users } = wanted;
        if !(days > 0.0 && days <= 36_500.0 && load > 0.0 && load <= 10.0 && cpus > 0)
            || users.is_some_and(|users| !(1..=100_000).contains(&users))
        {
            return Err(Error::Input(format!(
                "site `{name}` needs `cpus` above 0, and a synthetic workload of up to 36500 days, a load up to 10 and 1 to 100000 users"
            )));
        }
        let mut random = random(seed);
        let kind = |_| {
            let size = 1u32 << random.random_range(0..cpus.ilog2().max(1));
            let usual = 60.0 * 480f64.powf(random.random());
            (
                size,
                usual,
                (usual * random.random_range(1.5..6.0) / 300.0).ceil() as u32 * 300,
            )
        };
        let kinds: Vec<(u32, f64, u32)> = (0..users.unwrap_or(30)).map(kind).collect();
        let gap = crate::mean(
            kinds
                .iter()
                .map(|(size, usual, _)| f64::from(*size) * usual),
        ) / (load * f64::from(cpus));
        let length = days * DAY_S as f64;
        if length / gap > MOST_SYNTHETIC_JOBS {
            return Err(Error::Input(format!(
                "site `{name}` would have more than {MOST_SYNTHETIC_JOBS} jobs"
            )));
        }
        let (mut jobs, mut time) = (Vec::new(), 0.0);
        while time < length {
            // Candidates come at twice the mean rate, and the hour of the day thins them.
            let busy = 0.5 - 0.35 * (time / DAY_S as f64 * std::f64::consts::TAU).cos();
            if jobs.is_empty() || random.random_bool(busy) {
                let user = random.random_range(0..kinds.len() as u32);
                let (cpus, usual, limit_s) = kinds[user as usize];
                let (id, runtime_s) = (
                    jobs.len() as i64 + 1,
                    (usual * random.random_range(0.5..1.5)) as u32,
                );
                jobs.push(Work {
                    id,
                    submit_s: time as i64,
                    runtime_s,
                    limit_s,
                    cpus,
                    user: user + 1,
                    ..Work::default()
                });
            }
            time += random.sample::<f64, _>(Exp1) * gap / 2.0;
        }
        let mut workload = Self {
            name,
            site,
            jobs,
            ..Self::default()
        };
        workload.leave_out_the_too_large();
        Ok(workload)
    }
}
