//! `feira lab compare`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use feira_charts::{Axis, Block, Interval, Page, Table, Unit, grouped, intervals};
use feira_formats::cells::as_text;
use feira_formats::size::counted;
use feira_lab::batch::{self, RECORDED};
use feira_lab::compare::{self, Metric, Rival, Row, Subject};
use feira_lab::grid::Scenario;
use feira_lab::site::Setup;
use feira_lab::source::Sources;
use indicatif::ProgressBar;
use serde::Serialize;

use super::site::OneSite;
use super::{Listed, Result, Rows, Run, dag, percent};
use crate::failure::{Exit, usage};
use crate::history::Reading;
use crate::output::Format;

#[derive(Args, Serialize)]
#[command(group(ArgGroup::new("rivals")))]
#[command(group(ArgGroup::new("compared").required(true).multiple(true).args(["policy", "strategy", "algorithm", "cpus"])))]
pub struct Wanted {
    /// Traces for `--policy`, scenarios for `--strategy`, or graphs for `--algorithm`
    #[arg(required = true, value_name = "WORKLOAD")]
    workloads: Vec<PathBuf>,
    /// Batch policies, each perhaps with an estimate: recorded,easy,easy-sjbf+last-two
    #[arg(
        long,
        group = "rivals",
        value_name = "NAME,…",
        visible_alias = "policies"
    )]
    policy: Vec<String>,
    /// Grid strategies
    #[arg(long, group = "rivals", value_name = "NAME,…")]
    strategy: Vec<String>,
    /// Task-graph algorithms
    #[arg(long, group = "rivals", value_name = "NAME,…")]
    algorithm: Vec<String>,
    /// How many times each workload is drawn anew
    #[arg(long, default_value = "40", value_name = "N", value_parser = clap::value_parser!(u64).range(1..=100_000))]
    seeds: u64,
    /// Sizes of each trace's site, each of which gets every policy [default: the trace's]
    #[arg(long, value_name = "N,…", value_delimiter = ',', conflicts_with_all = ["strategy", "algorithm"], value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Vec<u32>,
    #[command(flatten)]
    #[serde(flatten)]
    site: OneSite,
    #[command(flatten)]
    #[serde(skip)]
    run: Run,
    #[command(flatten)]
    #[serde(flatten)]
    setting: dag::Setting,
    #[command(flatten)]
    #[serde(flatten)]
    reading: Reading,
}

pub fn run(wanted: &Wanted, format: Format) -> anyhow::Result<Exit> {
    let Wanted { run, setting, .. } = wanted;
    let mut sources = Sources {
        history: wanted.reading.options(),
        graphs: setting.reading(),
        read: Vec::new(),
    };
    let (rivals, mut subjects) = (wanted.rivals()?, Vec::new());
    for path in &wanted.workloads {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        subjects.push((
            name.into_owned(),
            wanted.subject(path, &rivals, &mut sources)?,
        ));
    }
    let seeds = Vec::from_iter(
        (1..=wanted.seeds).map(|count| run.seed.wrapping_mul(1 << 20).wrapping_add(count)),
    );

    let origin = &run.origin(wanted, &sources);
    let progress = ProgressBar::new((subjects.len() * rivals.len() * (seeds.len() + 1)) as u64);
    let rows = compare::compare(&subjects, &rivals, &seeds, || progress.inc(1));
    progress.finish_and_clear();
    let rows = rows?;

    let cells = || rows.chunks(rivals.len());
    let mut page = Page {
        title: format!(
            "Each as it was given, and over {}",
            counted(wanted.seeds, "seed")
        ),
        blocks: Vec::new(),
    };
    for cell in cells() {
        page.blocks.extend(
            (cell[0].metric == rows[0].metric).then(|| Block::Heading(cell[0].workload.clone())),
        );
        page.blocks.push(table(cell));
    }
    let charts = || {
        let each = cells().map(|cell| chart(cell, seeds.len()));
        [Block::Heading("Charts".into())]
            .into_iter()
            .chain(each)
            .collect()
    };
    let write = |csv: &mut Rows<'_>| {
        let columns = "workload,policy,metric,value,mean,low,high,beats_first,seeds,seed,version,cpus,recorded,too_large";
        csv.write_record(columns.split(','))?;
        rows.iter().try_for_each(|row| {
            csv.serialize((
                (
                    as_text(&row.workload),
                    as_text(&row.rival.policy),
                    row.metric,
                ),
                ([row.value, row.mean, row.low, row.high], row.beats_first),
                (wanted.seeds, run.seed, origin.version),
                (row.rival.cpus, row.recorded, row.too_large),
            ))
        })
    };
    run.finish(
        format,
        (
            Result {
                figures: Listed { rows: &rows },
                origin,
            },
            origin,
        ),
        page,
        write,
        charts,
    )
}

impl Wanted {
    /// Each policy at each size. What was recorded has only one size.
    fn rivals(&self) -> anyhow::Result<Vec<Rival>> {
        // A command may hold commas.
        let given = self
            .policy
            .iter()
            .chain(&self.strategy)
            .chain(&self.algorithm);
        let mut policies = Vec::from_iter(
            given.flat_map(|list| list.split(|c| c == ',' && !list.starts_with("exec:"))),
        );
        if policies.is_empty() {
            policies.push(batch::usual_policy(self.site.model()?));
        }

        let sizes = self
            .cpus
            .iter()
            .copied()
            .map(Some)
            .chain(self.cpus.is_empty().then_some(None));
        let at_each_size = |policy: &str| {
            let sizes: Vec<_> = match batch::is_recorded(policy) {
                true => sizes.clone().max().into_iter().collect(),
                false => sizes.clone().collect(),
            };
            Vec::from_iter(sizes.into_iter().map(|cpus| Rival {
                policy: policy.to_owned(),
                cpus,
            }))
        };
        Ok(policies.into_iter().flat_map(at_each_size).collect())
    }

    fn subject(
        &self,
        path: &Path,
        rivals: &[Rival],
        sources: &mut Sources,
    ) -> anyhow::Result<Box<dyn Subject>> {
        let (
            Self {
                run, setting, site, ..
            },
            patience,
        ) = (self, self.run.patience.into());
        if !self.algorithm.is_empty() {
            if site.is_given() {
                return Err(usage(
                    "a task graph runs on no site, so `--algorithm` takes no site's model",
                ));
            }
            return Ok(Box::new(compare::TaskGraph {
                problem: setting.problem(path, sources, run.seed)?,
                tuning: setting.tuning(run),
                noise: setting.noise.unwrap_or(0.0),
            }));
        }

        if setting.is_given() {
            return Err(usage(
                "the options of a task graph's platform and plan need `--algorithm`",
            ));
        }
        if !self.strategy.is_empty() {
            if !site.nodes.is_empty() {
                return Err(usage(
                    "a scenario gives each of its sites its `nodes`, so `--strategy` takes no `--nodes`",
                ));
            }
            let mut scenario = Scenario {
                patience,
                ..Scenario::read(path, sources)?
            };
            site.modelling.apply_to(&mut scenario)?;
            return Ok(Box::new(compare::Grid {
                traces: scenario.traces(sources)?,
                scenario,
                seed: run.seed,
            }));
        }

        let setup = site.setup(rivals.iter().map(|rival| &*rival.policy))?;
        let sizes = BTreeSet::from_iter(rivals.iter().map(|rival| rival.cpus));
        let setups = Vec::from_iter(sizes.iter().map(|&cpus| Setup {
            cpus,
            ..setup.clone()
        }));
        let by_size = sizes
            .into_iter()
            .zip(sources.traces(path, &setups)?)
            .collect();
        Ok(Box::new(compare::Trace { by_size, patience }))
    }
}

fn axis(metric: Metric) -> Axis {
    let unit = match metric.name {
        "in_time" | "promised" => Unit::Share,
        name if name.ends_with("_s") => Unit::Seconds,
        _ => Unit::Number,
    };
    Axis::linear(metric.words, unit)
}

fn label(Rival { policy, cpus }: &Rival) -> String {
    match cpus {
        Some(cpus) if !batch::is_recorded(policy) => format!("{policy} on {cpus} CPUs"),
        _ => policy.clone(),
    }
}

/// What really happened, unless that is among the rivals already.
fn recorded_beside(cell: &[Row]) -> Option<f64> {
    let is_a_rival = cell.iter().any(|row| batch::is_recorded(&row.rival.policy));
    cell[0].recorded.filter(|_| !is_a_rival)
}

fn table(cell: &[Row]) -> Block {
    let axis = axis(cell[0].metric);
    let rows = cell.iter().map(|row| {
        let [value, mean, low, high] =
            [row.value, row.mean, row.low, row.high].map(|value| axis.written(value));
        [
            Some(label(&row.rival)),
            Some(value),
            Some(mean),
            Some(format!("{low} to {high}")),
            row.beats_first.map(percent),
            (row.too_large > 0).then(|| grouped(row.too_large as f64)),
        ]
    });
    let recorded = recorded_beside(cell).map(|value| {
        [
            Some(RECORDED.into()),
            Some(axis.written(value)),
            None,
            None,
            None,
            None,
        ]
    });
    let header = [
        cell[0].metric.words,
        "As given",
        "Mean",
        "95% interval",
        "Beats the first",
        "Jobs too large",
    ];
    Block::Table(Table::new(header, rows.chain(recorded)))
}

fn chart(cell: &[Row], seeds: usize) -> Block {
    let rows = cell.iter().map(|row| Interval {
        label: label(&row.rival),
        value: row.value,
        range: Some([row.low, row.high]),
    });
    let recorded = recorded_beside(cell).map(|value| Interval {
        label: RECORDED.into(),
        value,
        range: None,
    });
    Block::Chart(intervals(
        &format!("{} on {}", cell[0].metric.words, cell[0].workload),
        &axis(cell[0].metric),
        [
            "The workload as given",
            &format!("The middle 95% of {seeds} draws"),
        ],
        &Vec::from_iter(rows.chain(recorded)),
    ))
}
