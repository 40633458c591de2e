//! `feira machines` and `feira links`.

use std::io::IsTerminal;

use clap::Args;
use feira_api::Client;
use feira_api::wire::{Link, Machine, Means};
use feira_core::{SiteName, Span};
use feira_formats::duration;
use feira_formats::size::in_words;
use serde::Serialize;

use crate::failure::Exit;
use crate::jobs::persist;
use crate::output::{self, Format, or_dash, short_time};

#[derive(Args)]
pub struct Machines {
    /// Only this site's
    #[arg(long, value_name = "NAME")]
    site: Option<SiteName>,
    /// Show one machine's readings over so long a time: 6h, 14d
    #[arg(long, value_name = "DURATION", value_parser = duration::limit, requires = "site")]
    past: Option<Span>,
    /// Which one, if the site has several
    #[arg(long, value_name = "NAME", requires = "past")]
    machine: Option<String>,
    #[command(flatten)]
    watch: Watch,
}

#[derive(Args)]
pub struct Watch {
    /// Show it again every 2 s, until interrupted; with --json, one line each time
    #[arg(long)]
    watch: bool,
}

pub fn machines(client: &Client, wanted: Machines, format: Format) -> anyhow::Result<Exit> {
    let site = wanted
        .site
        .map(|site| format!("&site={site}"))
        .unwrap_or_default();
    if let Some(past) = wanted.past {
        let machine = wanted
            .machine
            .map(|name| format!("&machine={}", feira_api::encoded(&name)))
            .unwrap_or_default();
        let read = || {
            client.get::<Vec<Means>>(&format!("/readings?span_s={}{site}{machine}", past.secs()))
        };
        return wanted.watch.show(
            format,
            "there are no readings of that time",
            read,
            describe_past,
        );
    }
    let read = || super::all_pages(client, &format!("/machines?{site}"));
    wanted.watch.show(
        format,
        "no agent has told of a machine yet; add one with `feira site add NAME`",
        read,
        describe,
    )
}

pub fn links(client: &Client, watch: Watch, format: Format) -> anyhow::Result<Exit> {
    let none = "no agent has joined yet; add one with `feira site add NAME`";
    watch.show(
        format,
        none,
        || client.get::<Vec<Link>>("/links"),
        describe_links,
    )
}

impl Watch {
    fn show<T: Serialize>(
        &self,
        format: Format,
        none: &str,
        read: impl Fn() -> Result<Vec<T>, feira_api::Error>,
        text: fn(&[T]) -> String,
    ) -> anyhow::Result<Exit> {
        let mut rows = read()?;
        format.remark_if_empty(&rows, none);
        if !self.watch {
            return format.show(&rows, |rows| text(rows));
        }
        let clear = if std::io::stdout().is_terminal() {
            "\x1b[H\x1b[2J"
        } else {
            ""
        };
        loop {
            let shown = match format {
                Format::Json => serde_json::to_string(&rows)?,
                Format::Text => format!(
                    "{clear}{}\n{}\n",
                    short_time(feira_api::clock::now()),
                    text(&rows)
                ),
            };
            output::write(format!("{shown}\n").as_bytes())?;
            std::thread::sleep((Span::SECOND * 2).into());
            rows = persist(None, &read)?;
        }
    }
}

fn describe(machines: &[Machine]) -> String {
    let rows = machines.iter().map(|machine| {
        let reading = machine.reading.clone().unwrap_or_default();
        let loads = Vec::from_iter(reading.gpus.iter().map(|gpu| percent(gpu.load)));
        let stretch = if machine.stretch > 1.0 {
            format!(" (time x{:.2})", machine.stretch)
        } else {
            String::new()
        };
        [
            machine.site.to_string(),
            machine.name.clone(),
            machine.state.replace('_', " "),
            machine.cpus.to_string(),
            or_dash(machine.speed.map(|speed| format!("{speed:.0}{stretch}"))),
            percent(reading.owner_cpu),
            percent(reading.feira_cpu),
            format!(
                "{} of {}",
                percent(reading.memory),
                megabytes(machine.memory_mb as f64)
            ),
            or_dash(reading.disk_free_mb.map(|free| megabytes(free as f64))),
            rate(reading.network_bytes_per_s),
            degrees(reading.temperature_c),
            if loads.is_empty() {
                machine.gpus.to_string()
            } else {
                loads.join(" ")
            },
        ]
    });
    let header = [
        "SITE",
        "MACHINE",
        "STATE",
        "CPUS",
        "SPEED",
        "OTHERS",
        "FEIRA",
        "MEMORY",
        "DISK FREE",
        "NETWORK",
        "TEMP",
        "GPUS",
    ];
    let reasons = machines.iter().filter_map(|machine| {
        Some(output::plain(&format!(
            "`{}` at `{}` {}",
            machine.name,
            machine.site,
            machine.reason.as_ref()?
        )))
    });
    format!(
        "{}\n\n{}",
        output::table(header, rows),
        Vec::from_iter(reasons).join("\n")
    )
    .trim_end()
    .to_owned()
}

fn describe_past(periods: &[Means]) -> String {
    let rows = periods.iter().map(|means| {
        [
            short_time(means.start_at),
            percent(means.owner_cpu),
            percent(means.feira_cpu),
            percent(means.memory),
            or_dash(means.disk_free_mb.map(megabytes)),
            rate(means.network_bytes_per_s),
            degrees(means.temperature_c),
            percent(means.gpu),
        ]
    });
    output::table(
        [
            "FROM",
            "OTHERS",
            "FEIRA",
            "MEMORY",
            "DISK FREE",
            "NETWORK",
            "TEMP",
            "GPUS",
        ],
        rows,
    )
}

fn describe_links(links: &[Link]) -> String {
    let rows = links.iter().map(|link| {
        [
            link.site.to_string(),
            link.peer
                .as_ref()
                .map_or("(broker)".into(), SiteName::to_string),
            or_dash(
                link.latency_s
                    .map(|seconds| format!("{:.1} ms", seconds * 1000.0)),
            ),
            rate(link.receive_bytes_per_s),
            rate(link.send_bytes_per_s),
            format!("{} of {}", link.failures, link.crossings),
            or_dash(link.measured_at.map(short_time)),
        ]
    });
    output::table(
        [
            "SITE",
            "TO",
            "ROUND TRIP",
            "RECEIVES",
            "SENDS",
            "FAILED",
            "MEASURED",
        ],
        rows,
    )
}

fn percent(share: Option<f64>) -> String {
    or_dash(share.map(|share| format!("{:.0}%", share * 100.0)))
}

fn megabytes(size: f64) -> String {
    in_words((size * f64::from(1 << 20)) as u64)
}

fn rate(bytes_per_s: Option<f64>) -> String {
    or_dash(bytes_per_s.map(|rate| format!("{}/s", in_words(rate as u64))))
}

fn degrees(temperature: Option<f64>) -> String {
    or_dash(temperature.map(|degrees| format!("{degrees:.0} °C")))
}
