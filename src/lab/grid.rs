//! `feira lab grid`.

use std::path::PathBuf;

use clap::Args;
use feira_charts::{Axis, Block, Page, Table, Unit, grouped};
use feira_core::Span;
use feira_formats::cells::as_text;
use feira_formats::duration;
use feira_lab::batch::check;
use feira_lab::grid::{self, Figures, Outcome, Scenario, SiteSettings, Stage};
use feira_lab::source::Sources;
use serde::Serialize;

use super::{Result, Rows, Run, figures, percent, schedule, seconds};
use crate::failure::Exit;
use crate::history::Reading;
use crate::output::Format;

#[derive(Args, Serialize)]
pub struct Wanted {
    /// A trace for each site
    #[arg(long, value_name = "TRACE", num_args = 1.., required_unless_present = "scenario")]
    site: Vec<PathBuf>,
    /// A TOML file of sites, with speeds, prices, outages and synthetic workloads
    #[arg(long, value_name = "FILE")]
    scenario: Option<PathBuf>,
    /// feira, home, random, least-loaded, or exec:COMMAND
    #[arg(long, default_value = "feira")]
    strategy: String,
    /// Every Nth job of a site is a grid job [default: 5]
    #[arg(long, value_name = "N")]
    every: Option<usize>,
    /// A grid job's deadline, in time limits after its submit [default: 2]
    #[arg(long, value_name = "N")]
    slack: Option<f64>,
    /// The sites' own policy, as for `lab replay` [default: easy]
    #[arg(long, value_name = "POLICY")]
    site_policy: Option<String>,
    /// How often agents report [default: at once]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    #[serde(rename = "poll_s")]
    poll: Option<Span>,
    #[command(flatten)]
    #[serde(skip)]
    run: Run,
    #[command(flatten)]
    #[serde(flatten)]
    reading: Reading,
}

pub fn run(wanted: &Wanted, format: Format) -> anyhow::Result<Exit> {
    let mut sources = Sources {
        history: wanted.reading.options(),
        ..Sources::default()
    };
    let given = wanted
        .scenario
        .as_ref()
        .map(|path| Scenario::read(path, &mut sources))
        .transpose()?
        .unwrap_or_default();
    let added = wanted.site.iter().map(|trace| SiteSettings {
        trace: Some(trace.clone()),
        ..SiteSettings::default()
    });
    let scenario = Scenario {
        every: wanted.every.unwrap_or(given.every),
        slack: wanted.slack.unwrap_or(given.slack),
        poll: wanted
            .poll
            .map_or(given.poll, feira_formats::settings::Length),
        site_policy: wanted.site_policy.clone().unwrap_or(given.site_policy),
        sites: given.sites.into_iter().chain(added).collect(),
        patience: wanted.run.patience.into(),
        ..given
    };
    let stage = scenario.stage(&mut sources, wanted.run.seed)?;
    let origin = &wanted.run.origin(wanted, &sources);
    let outcomes = grid::run(&stage, &mut *grid::strategy(&wanted.strategy, &stage)?)?;
    let found = Figures::of(&stage, &outcomes);
    let page = Page {
        title: format!("A grid under the strategy {}", wanted.strategy),
        blocks: tables(&found),
    };
    let result = (
        Result {
            figures: found,
            origin,
        },
        origin,
    );
    wanted.run.finish(
        format,
        result,
        page,
        |rows| write(rows, &stage, &outcomes),
        || charts(&stage, &outcomes),
    )
}

fn tables(found: &Figures) -> Vec<Block> {
    let count = |count: usize| grouped(count as f64);
    let sites = found.sites.iter().map(|site| {
        [
            site.name.clone(),
            site.cpus.to_string(),
            count(site.grid_jobs),
            seconds(site.own_mean_wait_s),
            percent(site.utilisation),
        ]
        .map(Some)
    });
    let classes = found.calibration.iter().map(|class| {
        [
            percent(class.stated),
            count(class.promises),
            percent(class.kept),
        ]
        .map(Some)
    });
    vec![
        figures([
            (
                "Grid jobs",
                Some(format!(
                    "{} of {}",
                    count(found.grid_jobs),
                    count(found.jobs)
                )),
            ),
            ("In time", Some(percent(found.in_time))),
            ("Their mean wait", Some(seconds(found.mean_wait_s))),
            ("Promised", found.kept.map(|_| percent(found.promised))),
            ("Promises kept", found.kept.map(percent)),
            ("Moved", (found.moved > 0).then(|| count(found.moved))),
            ("Credits paid", Some(grouped(found.cost.as_f64()))),
            (
                "Mean wait of the sites' own jobs",
                Some(seconds(found.own_mean_wait_s)),
            ),
        ]),
        Block::Table(Table::new(
            [
                "Site",
                "CPUs",
                "Grid jobs",
                "Own jobs' mean wait",
                "Utilisation",
            ],
            sites,
        )),
        Block::Table(Table::new(["Stated chance", "Promises", "Kept"], classes)),
    ]
}

fn write(rows: &mut Rows<'_>, stage: &Stage, outcomes: &[Outcome]) -> csv::Result<()> {
    rows.write_record("home,job,site,grid,submit,start,end,cpus,deadline,promised".split(','))?;
    stage
        .jobs
        .iter()
        .zip(outcomes)
        .try_for_each(|(job, outcome)| {
            let [home, site] =
                [job.home, outcome.site].map(|position| &stage.sites[position].workload);
            rows.serialize((
                (
                    as_text(&home.name),
                    as_text(&home.id_of(&job.work)),
                    as_text(&site.name),
                    u8::from(job.deadline_s.is_some()),
                ),
                (
                    job.work.submit_s,
                    outcome.start_s,
                    outcome.end_s,
                    job.work.cpus,
                    job.deadline_s,
                    u8::from(outcome.promised),
                ),
            ))
        })
}

fn charts(stage: &Stage, outcomes: &[Outcome]) -> Vec<Block> {
    let all = || stage.jobs.iter().zip(outcomes);
    let waits = |of_grid| {
        all()
            .filter(|(job, _)| job.deadline_s.is_some() == of_grid)
            .map(|(job, outcome)| outcome.wait_s(job))
            .collect()
    };
    let lists = vec![
        ("the sites' own jobs", waits(false)),
        ("grid jobs", waits(true)),
    ];
    let mut blocks = vec![schedule::distribution(
        "Waits",
        &Axis::logarithmic("wait", Unit::Seconds),
        lists,
    )];
    for (position, site) in stage.sites.iter().enumerate() {
        let here = Vec::from_iter(all().filter(|(_, outcome)| outcome.site == position));
        let runs = here.iter().map(|(job, outcome)| check::Run {
            submit_s: outcome.queued_s,
            start_s: outcome.start_s.unwrap_or_default(),
            end_s: outcome.end_s.unwrap_or_default(),
            cpus: job.work.cpus,
        });
        let about = |index: usize| {
            let (job, home) = (here[index].0, &stage.sites[here[index].0.home].workload);
            let kind = if job.deadline_s.is_some() {
                "grid job"
            } else {
                "job"
            };
            (
                format!("{kind} {} of {}", home.id_of(&job.work), home.name),
                job.deadline_s.is_some().into(),
            )
        };
        blocks.extend([
            Block::Heading(site.workload.name.clone()),
            Block::Text("Its own jobs are blue, and grid jobs orange.".into()),
        ]);
        blocks.extend(schedule::charts(
            site.workload.cpus,
            &Vec::from_iter(runs),
            about,
        ));
    }
    blocks
}
