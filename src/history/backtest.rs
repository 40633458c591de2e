//! `feira history backtest`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use feira_charts::Page;
use feira_core::predict::forecast::Life;
use feira_core::predict::forecast::backtest::{self, Expected};
use feira_formats::cells::as_text;
use feira_formats::history::table::into_io;

use super::Reading;
use crate::failure::{Exit, usage};
use crate::output::{self, Format, Sink};

#[derive(Args)]
pub struct Wanted {
    /// Plain or gzip; `-` is standard input
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// Write each job's forecasts to this file, or with `-` to standard output
    #[arg(short, long, value_name = "CSV")]
    out: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
}

pub fn run(
    Wanted {
        files,
        out,
        reading,
    }: Wanted,
    format: Format,
) -> anyhow::Result<Exit> {
    let (mut lives, mut rows) = (Vec::new(), Vec::new());
    let mut by_site = BTreeMap::<String, Vec<usize>>::new();
    reading.each(&files, false, |record| {
        let index = Life::of(&record)
            .map(|life| lives.push(life))
            .map(|()| lives.len() - 1);
        by_site.entry(record.site).or_default().extend(index);
        rows.push((record.job, index));
        Ok(())
    })?;
    if lives.is_empty() && !rows.is_empty() {
        return Err(usage(
            "a backtest needs submit times, and this history has none",
        ));
    }
    let mut expected = vec![Expected::default(); lives.len()];
    for indices in by_site.values() {
        let own: Vec<Life> = indices.iter().map(|&index| lives[index]).collect();
        indices
            .iter()
            .zip(backtest::replay(&own))
            .for_each(|(&index, found)| expected[index] = found);
    }

    if let Some(path) = &out {
        let mut sink = Sink::open(Some(path))?;
        let mut csv = csv::Writer::from_writer(&mut sink);
        csv.write_record([
            "job",
            "runtime_forecast_s",
            "wait_forecast_s",
            "wait_bound_s",
        ])
        .map_err(into_io)?;
        for (job, index) in &rows {
            let found = index.map(|index| expected[index]);
            let seconds = [
                found.map(|it| it.runtime),
                found.map(|it| it.wait),
                found.map(|it| it.wait_bound),
            ]
            .map(|span| Some(span?.secs()));
            csv.serialize((as_text(job), seconds)).map_err(into_io)?;
        }
        csv.flush()?;
        drop(csv);
        sink.finish()?;
        if path.as_os_str() == "-" {
            return Ok(Exit::DONE);
        }
    }
    format.show(&backtest::score(&lives, &expected), |scores| {
        output::page(&Page {
            title: String::new(),
            blocks: feira_reports::history::scores(scores),
        })
    })
}
