//! `feira lab replay`.

use std::path::PathBuf;

use clap::Args;
use feira_charts::{Axis, Page, Unit, grouped};
use feira_formats::cells::as_text;
use feira_lab::batch::{self, Figures, bounded_slowdown, check};
use feira_lab::source::Sources;
use feira_lab::workload::Workload;
use serde::Serialize;

use super::{Result, Rows, Run, figures, percent, schedule, seconds};
use crate::failure::Exit;
use crate::history::Reading;
use crate::output::Format;

#[derive(Args, Serialize)]
pub struct Wanted {
    /// SWF or any other history, plain or gzip; `-` is standard input
    trace: PathBuf,
    /// fcfs, easy, conservative, sjf, easy-sjbf, easy-lxf, fairshare, or exec:COMMAND
    #[arg(long, default_value = "easy")]
    policy: String,
    /// The run times that the policy expects: request, exact, last-two or learned
    #[arg(long, default_value = "request", value_name = "KIND")]
    estimate: String,
    /// The site's size [default: the trace's]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    cpus: Option<u32>,
    #[command(flatten)]
    #[serde(skip)]
    run: Run,
    #[command(flatten)]
    #[serde(flatten)]
    reading: Reading,
}

pub fn run(wanted: &Wanted, format: Format) -> anyhow::Result<Exit> {
    let (policy, estimate) = (
        batch::policy(&wanted.policy, wanted.run.patience.into())?,
        wanted.estimate.parse()?,
    );
    let mut sources = Sources {
        history: wanted.reading.options(),
        ..Sources::default()
    };
    let workload = sources.trace(&wanted.trace, wanted.cpus)?;
    let origin = &wanted.run.origin(wanted, &sources);
    let starts = batch::replay(&workload, policy, estimate)?;
    let found = Figures::of(&workload, &starts);
    let page = Page {
        title: format!(
            "{} on {} CPUs, under {} with {} estimates",
            workload.name, found.cpus, wanted.policy, wanted.estimate
        ),
        blocks: vec![figures([
            ("Jobs", Some(grouped(found.jobs as f64))),
            ("Skipped", Some(grouped(found.skipped as f64))),
            (
                "Mean bounded slowdown",
                Some(format!("{:.2}", found.mean_bounded_slowdown)),
            ),
            ("Mean wait", Some(seconds(found.mean_wait_s))),
            ("95% start within", Some(seconds(found.p95_wait_s))),
            ("Longest wait", Some(seconds(found.max_wait_s))),
            ("Utilisation", Some(percent(found.utilisation))),
        ])],
    };
    let runs = || Vec::from_iter(batch::runs(&workload, &starts));
    let charts = || {
        let (runs, jobs) = (runs(), &workload.jobs);
        let about = |index: usize| {
            (
                format!("job {}", workload.id_of(&jobs[index])),
                jobs[index].user as usize,
            )
        };
        let waits = Vec::from_iter(runs.iter().map(|run| (run.start_s - run.submit_s) as f64));
        let slowdowns = waits
            .iter()
            .zip(jobs)
            .map(|(wait, job)| bounded_slowdown(*wait, job.runtime_s.into()))
            .collect();
        let mut blocks = schedule::charts(workload.cpus, &runs, about);
        blocks.push(schedule::distribution(
            "Waits",
            &Axis::logarithmic("wait", Unit::Seconds),
            vec![("", waits)],
        ));
        blocks.push(schedule::distribution(
            "Slowdowns",
            &Axis::logarithmic("bounded slowdown", Unit::Number),
            vec![("", slowdowns)],
        ));
        blocks
    };
    wanted.run.finish(
        format,
        (
            Result {
                figures: found,
                origin,
            },
            origin,
        ),
        page,
        |rows| batsim(rows, &workload, &runs()),
        charts,
    )
}

/// Batsim's file of jobs.
fn batsim(rows: &mut Rows<'_>, workload: &Workload, runs: &[check::Run]) -> csv::Result<()> {
    let columns = "job_id,workload_name,submission_time,requested_number_of_resources,requested_time,success,\
        starting_time,execution_time,finish_time,waiting_time,turnaround_time,stretch,allocated_resources";
    rows.write_record(columns.split(','))?;
    for ((job, run), held) in workload
        .jobs
        .iter()
        .zip(runs)
        .zip(schedule::numbered_cpus(workload.cpus, runs))
    {
        let held = held.iter().map(|range| match range.len() {
            1 => range.start.to_string(),
            _ => format!("{}-{}", range.start, range.end - 1),
        });
        let turnaround_s = run.end_s - run.submit_s;
        rows.serialize((
            (
                as_text(&workload.id_of(job)),
                as_text(&workload.name),
                run.submit_s,
                job.cpus,
                job.limit_s,
                1,
            ),
            (
                run.start_s,
                job.runtime_s,
                run.end_s,
                run.start_s - run.submit_s,
                turnaround_s,
            ),
            (
                turnaround_s as f64 / f64::from(job.runtime_s),
                Vec::from_iter(held).join(" "),
            ),
        ))?;
    }
    Ok(())
}
