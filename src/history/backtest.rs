//! `feira history backtest`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use clap::Args;
use feira_charts::Page;
use feira_core::predict::forecast::Life;
use feira_core::predict::forecast::backtest::{self, Expected};
use feira_formats::cells::as_text;
use feira_formats::size::counted;

use super::Reading;
use crate::failure::{Exit, usage};
use crate::output::{self, Format};
use crate::sink::Sink;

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
    let sink = out
        .as_ref()
        .map(|path| Sink::open(path, &files))
        .transpose()?;
    let (mut lives, mut rows) = (Vec::new(), Vec::new());
    let (mut with_a_start, mut with_none) = (0, 0);
    let mut by_site = BTreeMap::<String, Vec<usize>>::new();
    reading.each(&files, false, |record| {
        let record = record.shortened();
        let has_no_start = record.start.is_none() && record.runtime.is_some();
        (with_a_start, with_none) = (
            with_a_start + u64::from(record.start.is_some()),
            with_none + u64::from(has_no_start),
        );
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

    if let Some(sink) = sink {
        sink.write_rows(|csv| {
            csv.write_record([
                "job",
                "runtime_forecast_s",
                "wait_forecast_s",
                "wait_bound_s",
            ])?;
            rows.iter().try_for_each(|(job, index)| {
                let found = index.map(|index| expected[index]);
                let spans = [
                    found.map(|it| it.runtime),
                    found.map(|it| it.wait),
                    found.map(|it| it.wait_bound),
                ];
                csv.serialize((as_text(job), spans.map(|span| Some(span?.secs()))))
            })
        })?;
    }
    if out.is_some_and(|path| path.as_os_str() == "-") {
        return Ok(Exit::DONE);
    }
    let mut scores = backtest::score(&lives, &expected);
    if with_a_start == 0 {
        (scores.bound, scores.recent_percentile) = (None, None);
        output::remark("the history records no waits, so the bound on them is not scored");
    } else if with_none > 0 {
        output::remark(format!(
            "the waits of {} are not recorded, and count as none",
            counted(with_none, "job")
        ));
    }
    format.show(&scores, |scores| {
        output::page(&Page {
            title: String::new(),
            blocks: feira_reports::history::scores(scores),
        })
    })
}
