//! `feira history`: job histories from files, or from the broker.

mod backtest;
pub mod files;
mod report;

use std::path::PathBuf;

use clap::Subcommand;
use feira_api::Client;
use feira_api::wire::{HistoryBatch, Imported, Site};
use feira_core::SiteName;
use feira_core::predict::history::Record;
use feira_formats::history::{swf, table};
use feira_formats::size::counted;

use crate::failure::Exit;
use crate::home::Home;
use crate::output::{self, Format};
use crate::sink::{JsonList, Sink};
pub use files::{Reading, remark_on};

#[derive(Subcommand)]
pub enum Command {
    /// Write any batch system's history as CSV or SWF
    Convert {
        /// Plain or gzip; `-` is standard input
        #[arg(value_name = "FILE", default_value = "-")]
        files: Vec<PathBuf>,
        /// What to write
        #[arg(long, value_parser = ["csv", "swf"], default_value = "csv")]
        to: String,
        /// Write to this file [default: standard output]
        #[arg(short, long, value_name = "FILE")]
        out: Option<PathBuf>,
        /// The value of the `site` column [default: the cluster that the file names, or the file's
        /// name]
        #[arg(long, value_name = "NAME")]
        site: Option<String>,
        /// Add the columns `used_memory_mb` and `cpu_time_s`
        #[arg(long)]
        usage: bool,
        #[command(flatten)]
        reading: Reading,
    },
    /// Add a history to a site's at the broker, for its forecasts and reports
    Import {
        /// Plain or gzip; `-` is standard input
        #[arg(value_name = "FILE", default_value = "-")]
        files: Vec<PathBuf>,
        #[arg(long, value_name = "NAME")]
        site: SiteName,
        #[command(flatten)]
        reading: Reading,
    },
    /// Show a site's use, its waits and the error of requests, with advice
    Report(report::Wanted),
    /// Forecast each job from what was known when it was submitted, and score the forecasts
    Backtest(backtest::Wanted),
}

pub fn perform(command: Command, format: Format) -> anyhow::Result<Exit> {
    match command {
        Command::Convert {
            files,
            to,
            out,
            site,
            usage,
            reading,
        } => {
            let mut sink =
                out.map_or_else(|| Ok(Sink::stdout()), |path| Sink::open(&path, &files))?;
            let at_its_site = |record: Record| Record {
                site: site.clone().unwrap_or(record.site),
                ..record
            };
            match &*to {
                "swf" => convert_to_swf(&files, &reading, &mut sink)?,
                _ if format == Format::Json => {
                    let mut list = JsonList::new(&mut sink);
                    reading.each(&files, true, |record| list.add(&at_its_site(record)))?;
                    list.finish()?;
                }
                _ => {
                    let mut writer = table::Writer::new(&mut sink, usage);
                    reading.each(&files, true, |record| Ok(writer.add(&at_its_site(record))?))?;
                    writer.finish()?;
                }
            }
            sink.finish()
        }
        Command::Import {
            files,
            site,
            reading,
        } => import(&Home::find()?.client()?, &files, &site, &reading, format),
        Command::Report(wanted) => report::show(wanted, format),
        Command::Backtest(wanted) => backtest::run(wanted, format),
    }
}

fn convert_to_swf(files: &[PathBuf], reading: &Reading, sink: &mut Sink) -> anyhow::Result<()> {
    let mut writer = swf::Writer::new(tempfile::tempfile()?);
    let read = reading.each(files, false, |record| Ok(writer.add(&record)?))?;
    match writer.left_out {
        0 => {}
        all if all == read.jobs - read.repeated => {
            return Err(crate::failure::usage(
                "SWF needs submit times, and this history has none",
            ));
        }
        some => output::remark(format!(
            "left out {} with no submit time",
            counted(some, "job")
        )),
    }
    Ok(writer.finish(read.cpus, sink)?)
}

fn import(
    client: &Client,
    files: &[PathBuf],
    site: &SiteName,
    reading: &Reading,
    format: Format,
) -> anyhow::Result<Exit> {
    let exists = client
        .get::<Vec<Site>>("/sites")?
        .iter()
        .any(|known| known.name == *site);
    let mut total = Imported::default();
    let mut send = |records: Vec<Record>, more| {
        let answer: Imported = client.post(
            &format!("/sites/{site}/history"),
            &HistoryBatch {
                records,
                more,
                live: false,
            },
        )?;
        total = Imported {
            added: total.added + answer.added,
            updated: total.updated + answer.updated,
            known: total.known + answer.known,
        };
        anyhow::Ok(())
    };
    let mut records = Vec::new();
    reading.each(files, false, |record| {
        records.push(record.shortened());
        if records.len() == HistoryBatch::MOST_RECORDS {
            send(std::mem::take(&mut records), true)
        } else {
            Ok(())
        }
    })?;
    send(records, false)?;
    if !exists {
        output::remark(format!(
            "the grid has no site `{site}` yet; its history is kept under that name"
        ));
    }
    format.show(
        &total,
        |Imported {
             added,
             updated,
             known,
         }| {
            format!(
                "added {} to the history of `{site}`; {updated} updated, {known} known already",
                counted(*added, "job")
            )
        },
    )
}
