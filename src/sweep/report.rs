//! `feira sweep report`, and the phrases in which other commands speak of a sweep.

use feira_api::wire::{Part, Sweep, SweepReport};
use feira_core::Span;
use feira_formats::size::counted;

use crate::output::{self, or_dash};

/// The most parts that are named in a line. JSON has them all.
const PARTS_NAMED: usize = 20;

pub fn describe(report: &SweepReport) -> String {
    let facts = output::facts([
        (
            "sweep",
            Some(format!("{}: {}", report.job, standing(&report.progress))),
        ),
        ("covered", parts(&report.covered)),
        ("not covered", parts(&report.not_covered)),
        (
            "first line",
            report.progress.hit.map(|part| format!("in {part}")),
        ),
        ("efficiency", report.efficiency.map(percent)),
        ("last error", report.last_error.clone()),
    ]);
    let rows = report.machines.iter().map(|machine| {
        let times = machine.times;
        let share = |time: Span| percent(time.secs_f64() / times.total().secs_f64().max(0.001));
        [
            machine.site.to_string(),
            format!(
                "{}{}",
                or_dash(machine.machine.as_ref()),
                if machine.gpu { " (GPU)" } else { "" }
            ),
            machine.leases.to_string(),
            amount(machine.numbers.as_f64()),
            or_dash(machine.rate.map(|rate| format!("{}/s", amount(rate)))),
            times.total().to_string(),
            share(times.useful),
            share(times.startup),
            share(times.waiting),
            share(times.staging),
            share(times.repeated),
            share(times.idle),
        ]
    });
    let header = [
        "SITE", "MACHINE", "LEASES", "NUMBERS", "A SLOT", "TIME", "USEFUL", "START-UP", "WAITING",
        "STAGING", "REPEATED", "IDLE",
    ];
    let advice = output::plain(report.advice.as_deref().unwrap_or_default());
    [facts, output::table(header, rows), advice]
        .join("\n\n")
        .trim_end()
        .to_owned()
}

/// What is said of a sweep that has ended.
pub fn verdict(report: &SweepReport) -> Vec<String> {
    let Sweep {
        range,
        hit,
        first,
        leases_done,
        rate,
        ..
    } = report.progress;
    let coverage = match (hit, parts(&report.not_covered)) {
        (Some(part), _) => format!("it stopped at its first line, in {part}"),
        (None, Some(gaps)) => format!("not covered: {gaps}"),
        (None, None) => {
            let (leases, none) = (
                counted(leases_done, "lease"),
                if first { ", and found nothing" } else { "" },
            );
            format!(
                "it covered {range} exactly once, in {leases} at {} a second{none}",
                amount(rate)
            )
        }
    };
    let efficiency = report.efficiency.filter(|_| report.not_covered.is_empty());
    let efficiency = efficiency.map(|share| {
        format!(
            "efficiency {}; `feira sweep report {}` says more",
            percent(share),
            report.job
        )
    });
    [coverage].into_iter().chain(efficiency).collect()
}

pub fn standing(sweep: &Sweep) -> String {
    format!("{}, {}", sweep.range, pace(sweep))
}

/// `42.0%, 1.25G a second on 16 slots, 3m left`.
pub fn pace(sweep: &Sweep) -> String {
    let slots = (sweep.leases_running > 0)
        .then(|| format!(" on {}", counted(sweep.leases_running.into(), "slot")));
    let parts = [
        Some(percent(sweep.share)),
        (sweep.rate > 0.0).then(|| {
            format!(
                "{} a second{}",
                amount(sweep.rate),
                slots.unwrap_or_default()
            )
        }),
        sweep.left.map(|left| match left {
            _ if left > Span::DAY * 36_500 => "more than a century left".into(),
            _ => {
                format!(
                    "{} left",
                    left.round_up(if left > Span::HOUR {
                        Span::MINUTE
                    } else {
                        Span::SECOND
                    })
                )
            }
        }),
        sweep.measuring.then(|| "measuring".into()),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

fn parts(parts: &[Part]) -> Option<String> {
    let named = Vec::from_iter(parts.iter().take(PARTS_NAMED).map(Part::to_string)).join(", ");
    match parts.len().saturating_sub(PARTS_NAMED) {
        0 => Some(named).filter(|named| !named.is_empty()),
        more => Some(format!("{named} and {more} more")),
    }
}

/// Rounded down, so that only all is 100%.
fn percent(share: f64) -> String {
    format!("{:.1}%", (share * 1000.0).floor() / 10.0)
}

fn amount(number: f64) -> String {
    let power = (number.log10() / 3.0).floor().max(0.0);
    match ["", "k", "M", "G", "T", "P"].get(power as usize) {
        Some(unit) => format!(
            "{}{unit}",
            (number / 1000_f64.powf(power) * 100.0).round() / 100.0
        ),
        None => format!("{number:.2e}"),
    }
}
