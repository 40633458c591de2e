//! `feira lab compare`.

use std::path::PathBuf;

use clap::{ArgGroup, Args};
use feira_charts::{Axis, Block, Page, Table, Unit, bars};
use feira_formats::cells::as_text;
use feira_lab::compare::{self, Row, Subject};
use feira_lab::grid::Scenario;
use feira_lab::source::Sources;
use indicatif::ProgressBar;
use serde::Serialize;

use super::{Listed, Result, Rows, Run, dag, percent};
use crate::failure::Exit;
use crate::history::Reading;
use crate::output::Format;

#[derive(Args, Serialize)]
#[command(group(ArgGroup::new("rivals").required(true)))]
pub struct Wanted {
    /// Traces for `--policy`, scenarios for `--strategy`, or graphs for `--algorithm`
    #[arg(required = true, value_name = "WORKLOAD")]
    workloads: Vec<PathBuf>,
    /// Batch policies, each perhaps with an estimate: easy,easy-sjbf+last-two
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
    /// The size of each trace's site [default: the trace's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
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
    let mut subjects = Vec::new();
    for path in &wanted.workloads {
        let subject: Box<dyn Subject> = if !wanted.policy.is_empty() {
            Box::new(compare::Trace(
                sources.trace(path, wanted.cpus)?,
                run.patience.into(),
            ))
        } else if !wanted.strategy.is_empty() {
            let scenario = Scenario {
                patience: run.patience.into(),
                ..Scenario::read(path, &mut sources)?
            };
            Box::new(compare::Grid {
                traces: scenario.traces(&mut sources)?,
                scenario,
                seed: run.seed,
            })
        } else {
            let problem = setting.problem(path, &mut sources, run.seed)?;
            Box::new(compare::TaskGraph {
                problem,
                tuning: setting.tuning(run),
                noise: setting.noise.unwrap_or(0.0),
            })
        };
        subjects.push((
            path.file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .into_owned(),
            subject,
        ));
    }
    // A command may hold commas.
    let given = wanted
        .policy
        .iter()
        .chain(&wanted.strategy)
        .chain(&wanted.algorithm);
    let policies = given.flat_map(|list| list.split(|c| c == ',' && !list.starts_with("exec:")));
    let policies = Vec::from_iter(policies.map(str::to_owned));
    let seeds = Vec::from_iter(
        (1..=wanted.seeds).map(|count| run.seed.wrapping_mul(1 << 20).wrapping_add(count)),
    );

    let origin = &run.origin(wanted, &sources);
    let progress = ProgressBar::new((subjects.len() * policies.len() * (seeds.len() + 1)) as u64);
    let rows = compare::compare(&subjects, &policies, &seeds, || progress.inc(1));
    progress.finish_and_clear();
    let rows = rows?;
    let cells = || rows.chunks(policies.len());
    let mut page = Page {
        title: format!("Each as it was given, and over {} seeds", seeds.len()),
        blocks: Vec::new(),
    };
    for (index, cell) in cells().enumerate() {
        page.blocks.extend(
            (cell[0].metric == rows[0].metric || index == 0)
                .then(|| Block::Heading(cell[0].workload.clone())),
        );
        page.blocks.push(table(cell));
    }
    let charts = || {
        let chart = |cell: &[Row]| {
            let values = Vec::from_iter(
                cell.iter()
                    .map(|row| (row.policy.clone(), vec![row.value, row.low, row.high])),
            );
            let names = ["as given", "low end of the interval", "high end"];
            Block::Chart(bars(
                &format!("{}: {}", cell[0].workload, cell[0].metric),
                &axis(cell[0].metric),
                &names,
                &values,
            ))
        };
        [Block::Heading("Charts".into())]
            .into_iter()
            .chain(cells().map(chart))
            .collect()
    };
    let write = |csv: &mut Rows<'_>| {
        csv.write_record(
            "workload,policy,metric,value,mean,low,high,beats_first,seeds,seed,version".split(','),
        )?;
        rows.iter().try_for_each(|row| {
            let names = (as_text(&row.workload), as_text(&row.policy), row.metric);
            csv.serialize((
                names,
                [row.value, row.mean, row.low, row.high],
                row.beats_first,
                wanted.seeds,
                run.seed,
                origin.version,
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

fn axis(metric: &str) -> Axis {
    let unit = match metric {
        "in_time" | "promised" => Unit::Share,
        _ if metric.ends_with("wait_s") => Unit::Seconds,
        _ => Unit::Number,
    };
    Axis::linear(metric, unit)
}

fn table(cell: &[Row]) -> Block {
    let axis = axis(cell[0].metric);
    let rows = cell.iter().map(|row| {
        let [value, mean, low, high] =
            [row.value, row.mean, row.low, row.high].map(|value| axis.written(value));
        [
            Some(row.policy.clone()),
            Some(value),
            Some(mean),
            Some(format!("{low} to {high}")),
            row.beats_first.map(percent),
        ]
    });
    Block::Table(Table::new(
        [
            cell[0].metric,
            "As given",
            "Mean",
            "95% interval",
            "Beats the first",
        ],
        rows,
    ))
}
