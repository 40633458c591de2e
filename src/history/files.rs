//! Reading the history files that a command is given.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use feira_core::predict::history::Record;
use feira_formats::history::{
    DateOrder, Format, LONGEST_LINE, MOST_ROWS, Options, Origin, ReadError, Reader, Summary,
};
use feira_formats::size;
use jiff::tz::TimeZone;

use crate::failure::usage;
use crate::output;

#[derive(Args, serde::Serialize)]
#[command(next_help_heading = "Reading")]
pub struct Reading {
    /// The files' format [default: told from their content]
    #[arg(long, ignore_case = true, value_parser = format_parser())]
    #[serde(skip)]
    format: Option<Format>,
    /// The columns of `sacct` output that has no header, as in `sacct -o`
    #[arg(long, value_name = "NAME,…")]
    columns: Option<String>,
    /// The zone of times that name none: Europe/Lisbon, UTC, +01:00 [default: this machine's]
    #[arg(long, value_name = "ZONE", value_parser = zone, allow_hyphen_values = true)]
    #[serde(skip)]
    timezone: Option<TimeZone>,
    /// How a date such as 01/02/2027 is meant
    #[arg(long, value_name = "ORDER", value_parser = date_order_parser())]
    date_order: Option<DateOrder>,
    /// What an LSF site means by memory with no unit, as its LSF_UNIT_FOR_LIMITS says [default: MB]
    #[arg(long, value_name = "UNIT", value_parser = |unit: &str| size::bytes(&format!("1{unit}")).map_err(|_| "write KB, MB, GB or TB"))]
    #[serde(skip)]
    lsf_unit: Option<u64>,
    /// The longest line [default: 4M]
    #[arg(long, value_name = "SIZE", value_parser = size::bytes)]
    #[serde(skip)]
    max_line: Option<u64>,
    /// The most rows of a file [default: 10000000]
    #[arg(long, value_name = "N")]
    #[serde(skip)]
    max_rows: Option<u64>,
}

impl Reading {
    pub fn zone(&self) -> TimeZone {
        self.timezone.clone().unwrap_or_else(TimeZone::system)
    }

    pub fn options(&self) -> Options {
        Options {
            format: self.format,
            columns: self.columns.as_ref().map(|list| {
                list.split([',', ' ', '|'])
                    .filter(|name| !name.is_empty())
                    .map(str::to_owned)
                    .collect()
            }),
            zone: self.zone(),
            date_order: self.date_order,
            lsf_unit: self.lsf_unit,
            most_rows: self.max_rows.unwrap_or(MOST_ROWS),
            longest_line: self.max_line.map_or(LONGEST_LINE, |most| most as usize),
        }
    }

    /// Hands over every job of the files once, and remarks on how they were read. With
    /// `name_sites`, a job of no site gets its file's name.
    pub fn each(
        &self,
        paths: &[PathBuf],
        name_sites: bool,
        mut take: impl FnMut(Record) -> anyhow::Result<()>,
    ) -> anyhow::Result<Summary> {
        let options = self.options();
        let (mut reader, mut total) = (Reader::new(&options), Summary::default());
        for path in paths {
            let site = if name_sites {
                site_of(path)
            } else {
                String::new()
            };
            let mut failure = None;
            let origin = Origin {
                site: &site,
                path: Some(path.as_path()).filter(|path| *path != Path::new("-")),
            };
            let read = reader.read(open(path)?, origin, |record| {
                failure = take(record).err();
                if failure.is_some() {
                    Err(io::ErrorKind::Other.into())
                } else {
                    Ok(())
                }
            });
            failure.map_or(Ok(()), Err)?;
            let summary = read.map_err(|error| unreadable(path, error))?;
            remark_on(path, &summary.remarks());
            total.add(&summary);
        }
        reader.finish().try_for_each(take)?;
        Ok(total)
    }
}

/// `-` is standard input.
pub fn open(path: &Path) -> anyhow::Result<Box<dyn Read>> {
    match path == Path::new("-") {
        true if io::stdin().is_terminal() => Err(usage("name a file, or pipe one in")),
        true => Ok(Box::new(io::stdin())),
        false => {
            Ok(Box::new(File::open(path).with_context(|| {
                format!("cannot read {}", path.display())
            })?))
        }
    }
}

/// A file's name up to its first dot.
pub fn site_of(path: &Path) -> String {
    path.file_prefix()
        .filter(|name| *name != "-")
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}

pub fn unreadable(path: &Path, error: ReadError) -> anyhow::Error {
    match error {
        ReadError::Unusable(cause) => usage(format!("{}: {cause}", shown(path))),
        other => anyhow::Error::from(other).context(format!("cannot read {}", shown(path))),
    }
}

pub fn remark_on(path: &Path, remarks: &[String]) {
    for words in remarks {
        output::remark(format!("{}: {words}", shown(path)));
    }
}

fn shown(path: &Path) -> String {
    if path == Path::new("-") {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

fn format_parser() -> impl TypedValueParser<Value = Format> {
    let by_name = |given: String| {
        Format::NAMES
            .iter()
            .find(|(name, _)| given.eq_ignore_ascii_case(name))
            .map_or(Format::Csv, |(_, format)| *format)
    };
    PossibleValuesParser::new(Format::NAMES.map(|(name, _)| name)).map(by_name)
}

pub fn date_order_parser() -> impl TypedValueParser<Value = DateOrder> {
    PossibleValuesParser::new(["dmy", "mdy"]).map(|order| match &*order {
        "dmy" => DateOrder::DayFirst,
        _ => DateOrder::MonthFirst,
    })
}

pub fn zone(text: &str) -> Result<TimeZone, &'static str> {
    match text {
        "local" => Ok(TimeZone::system()),
        _ => jiff::fmt::temporal::DateTimeParser::new()
            .parse_time_zone(text)
            .map_err(|_| "write a zone as Europe/Lisbon, UTC or +01:00"),
    }
}
