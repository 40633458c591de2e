//! `feira windows`: a table of windows, and a chart of the coming day.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::bail;
use clap::Args;
use feira_agent::{Engine, Options, drivers};
use feira_api::wire::{Outlook, Site, Window};
use feira_api::{Client, clock};
use feira_core::planning::plan::Plan;
use feira_core::planning::windows::Filter;
use feira_core::{SiteName, Span};
use feira_formats::slurm::hostlist;
use feira_formats::{duration, size};
use jiff::tz::TimeZone;

use crate::failure::Exit;
use crate::grid::options::engine_parser;
use crate::home::Home;
use crate::output::{self, Format, or_dash};

/// The most rows in the table. JSON has them all.
const MOST_ROWS: usize = 30;
/// Steps between the times under the chart.
const LABEL_EVERY: usize = 8;

#[derive(Args)]
pub struct Wanted {
    /// Only this site's
    #[arg(long, conflicts_with = "driver")]
    site: Option<SiteName>,
    /// Ask this machine's engine, with no broker
    #[arg(long, value_parser = engine_parser())]
    driver: Option<Engine>,
    /// Only windows with this many CPUs free on one machine
    #[arg(long, value_name = "N", default_value_t = 1)]
    cpus: u32,
    /// Only windows that hold a job of this length
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    time: Option<Span>,
    /// With --driver: only these partitions
    #[arg(long, value_name = "NAME,…", requires = "driver")]
    partition: Option<String>,
    /// With --driver: the account or QOS whose limits count, as in --engine-arg=--qos=long
    #[arg(
        long,
        value_name = "ARG",
        requires = "driver",
        allow_hyphen_values = true
    )]
    engine_arg: Vec<String>,
}

pub fn show(wanted: Wanted, format: Format) -> anyhow::Result<Exit> {
    let filter = Filter {
        cpus: wanted.cpus,
        time: wanted.time.unwrap_or_default(),
    };
    let (windows, outlooks) = match wanted.driver {
        Some(driver) => {
            let options = Options {
                driver,
                partition: wanted.partition,
                engine_args: wanted.engine_arg,
                ..Options::default()
            };
            from_the_engine(&options, filter)?
        }
        None => match drivers::find_engine() {
            drivers::Found::Engine(driver)
                if Home::find()?.login()?.is_none() && wanted.site.is_none() =>
            {
                from_the_engine(
                    &Options {
                        driver,
                        ..Options::default()
                    },
                    filter,
                )?
            }
            _ => from_the_broker(&Home::find()?.client()?, wanted.site.as_ref(), filter)?,
        },
    };
    format.remark_if_empty(
        &windows,
        "the current plan has no such window; try fewer `--cpus` or a shorter `--time`",
    );
    format.show(&windows, |windows| {
        format!("{}\n\n{}", table(windows), chart(&outlooks))
            .trim_matches('\n')
            .to_owned()
    })?;
    let notes: BTreeSet<_> = windows
        .iter()
        .filter_map(|window| Some((&window.site, window.note.as_ref()?)))
        .collect();
    notes
        .iter()
        .for_each(|(site, note)| output::remark(format!("at `{site}`, {note}")));
    Ok(Exit::DONE)
}

fn from_the_engine(
    options: &Options,
    filter: Filter,
) -> anyhow::Result<(Vec<Window>, Vec<Outlook>)> {
    let driver = drivers::connect(options)?;
    let schedule = driver.survey(&BTreeMap::new())?.schedule;
    let (name, now) = (driver.name()?, clock::now());
    let plan = Plan::new(&schedule, now);
    Ok((
        Window::of_plan(&name, &plan, &filter, now),
        vec![Outlook::of_plan(&name, &plan, now)],
    ))
}

fn from_the_broker(
    client: &Client,
    site: Option<&SiteName>,
    filter: Filter,
) -> anyhow::Result<(Vec<Window>, Vec<Outlook>)> {
    let which = site.map(|name| format!("site={name}")).unwrap_or_default();
    let windows = client.get(&format!(
        "/windows?cpus={}&time_s={}&{which}",
        filter.cpus,
        filter.time.secs_f64()
    ))?;
    for offline in client
        .get::<Vec<Site>>("/sites")?
        .iter()
        .filter(|site| !site.online)
    {
        let words = format!("`{}` is offline, so its windows are unknown", offline.name);
        match site {
            Some(name) if *name == offline.name => bail!(words),
            Some(_) => {}
            None => output::remark(words),
        }
    }
    Ok((windows, client.get(&format!("/outlook?{which}"))?))
}

fn table(windows: &[Window]) -> String {
    let now = clock::now();
    let rows = windows.iter().take(MOST_ROWS).map(|window| {
        let machines = hostlist::compress(&window.machines);
        let length = window
            .end_at
            .map(|end| Span::MINUTE * (end - window.start_at).count_of(Span::MINUTE) as u32);
        [
            window.site.clone(),
            or_dash(window.partition.as_ref()),
            if machines.len() > 40 {
                size::counted(window.machines.len() as u64, "machine")
            } else {
                machines
            },
            window.cpus.to_string(),
            size::in_words(window.memory_mb.saturating_mul(1 << 20)),
            window.gpus.to_string(),
            if window.start_at <= now {
                "now".into()
            } else {
                output::short_time(window.start_at)
            },
            window
                .end_at
                .map_or_else(|| "open".into(), output::short_time),
            if window.note.is_some() {
                "unknown".into()
            } else {
                or_dash(length)
            },
        ]
    });
    let table = output::table(
        [
            "SITE",
            "PARTITION",
            "MACHINES",
            "CPUS",
            "MEMORY",
            "GPUS",
            "FROM",
            "UNTIL",
            "LENGTH",
        ],
        rows,
    );
    match windows.len().saturating_sub(MOST_ROWS) {
        0 => table,
        more => {
            format!(
                "{table}\nand {more} later ones; narrow them with `--cpus` and `--time`, or use `--json`"
            )
        }
    }
}

fn chart(outlooks: &[Outlook]) -> String {
    let Some(first) = outlooks.first() else {
        return String::new();
    };
    let width = outlooks
        .iter()
        .map(|outlook| outlook.site.chars().count())
        .max()
        .unwrap_or(0);
    let mut chart =
        "Free CPUs over the next 24 hours, in the current plan (█ all, · none)\n".to_owned();
    for Outlook {
        site,
        cpus,
        free_cpus,
        ..
    } in outlooks
    {
        let bars: String = free_cpus
            .iter()
            .map(|free| output::bar(free / (*cpus).max(1) as f64))
            .collect();
        chart += &format!("{:width$}  {bars}  of {cpus}\n", output::plain(site));
    }
    let labels = (0..first.free_cpus.len() as u32)
        .step_by(LABEL_EVERY)
        .map(|index| {
            let time = (first.start_at + first.step * index)
                .timestamp()
                .to_zoned_datetime(TimeZone::system());
            format!("{:LABEL_EVERY$}", time.strftime("%H:%M").to_string())
        });
    format!(
        "{chart}{:width$}  {}",
        "",
        labels.collect::<String>().trim_end()
    )
}
