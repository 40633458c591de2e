//! Scores a week's forecast of load against plain ones, and checks the chance of staying idle.
//!
//!     cargo bench -p feira-formats --bench signatures -- [--weeks-back=N] /path/to/*.csv.gz
//!
//! The test week is a file's last 168 hours, or lies N weeks before them.

use std::fs::File;
use std::hint::black_box;
use std::path::Path;

use feira_core::predict::signature::{IDLE_BELOW, Signature, WEEK, pooled};
use feira_core::{Instant, Span};
use feira_formats::load;
use feira_formats::times::Calendar;

const RIVALS: [&str; 8] = [
    "mean",
    "median",
    "last_week",
    "hod_mean",
    "how_mean",
    "hod_median",
    "how_median",
    "blend",
];
/// As (hours until the start, hours of span).
const QUESTIONS: [(usize, usize); 5] = [(0, 1), (0, 8), (0, 24), (12, 1), (12, 8)];
const BINS: [f64; 7] = [0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 1.0];

/// One host's hours up to the end of the test week.
struct Host {
    first: Instant,
    loads: Vec<Option<f64>>,
}

/// Sums over the answers whose chance fell in one bin.
#[derive(Clone, Copy, Default)]
struct Bin {
    answers: f64,
    chance: f64,
    idle: f64,
    squared_error: f64,
    /// Of the share of yes among the host's answers to the same question in the last four weeks.
    rival_squared_error: f64,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let back = std::env::args()
        .find_map(|word| word.strip_prefix("--weeks-back=")?.parse().ok())
        .unwrap_or(0);
    println!(
        "| Trace | {} | Feira | Over blend |\n|{}",
        RIVALS.join(" | "),
        " --- |".repeat(11)
    );
    let (mut bins, mut sample) = ([Bin::default(); BINS.len()], None);
    for path in std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with("--"))
    {
        let hosts = read(&path, back)?;
        let (mut errors, mut count) = ([0.0; RIVALS.len() + 1], 0.0);
        for host in hosts.iter().filter(|host| host.loads.len() > WEEK) {
            let (past, test) = host.loads.split_at(host.loads.len() - WEEK);
            let Some(overall) = mean(past.iter()) else {
                continue;
            };
            let mut signature = Signature::default();
            (0..past.len()).for_each(|hour| host.teach(&mut signature, hour));
            let week = signature.week();
            for (ahead, actual) in test
                .iter()
                .enumerate()
                .filter_map(|(ahead, load)| Some((ahead, (*load)?)))
            {
                let ours =
                    week[signature.slot_at(host.time(past.len() + ahead))].unwrap_or(overall);
                let forecasts = rivals(past, ahead, overall).into_iter().chain([ours]);
                errors
                    .iter_mut()
                    .zip(forecasts)
                    .for_each(|(sum, forecast)| *sum += (forecast - actual).abs());
                count += 1.0;
            }
            for hour in past.len()..host.loads.len() {
                host.question(&signature, hour, &mut bins);
                host.teach(&mut signature, hour);
            }
            sample = Some((signature, host.time(host.loads.len())));
        }
        let name = Path::new(&path).file_prefix().unwrap_or_default().display();
        let cells = errors.map(|sum| format!("{:.5}", sum / count)).join(" | ");
        println!("| {name} | {cells} | {:.3} |", errors[8] / errors[7]);
    }

    println!(
        "\n| Chance up to | Answers | Mean chance | Was idle |\n|{}",
        " --- |".repeat(4)
    );
    for (
        top,
        Bin {
            answers,
            chance,
            idle,
            ..
        },
    ) in BINS.iter().zip(bins)
    {
        println!(
            "| {top} | {answers} | {:.3} | {:.3} |",
            chance / answers,
            idle / answers
        );
    }
    let total = |part: fn(&Bin) -> f64| bins.iter().map(part).sum::<f64>();
    let [ours, rival] = [
        total(|bin| bin.squared_error),
        total(|bin| bin.rival_squared_error),
    ]
    .map(|sum| sum / total(|bin| bin.answers));
    println!("\nBrier score: {ours:.4}; of each host's past frequency: {rival:.4}");

    let (mut signature, now) = sample.ok_or("name a trace of more than a week")?;
    println!(
        "As JSON: {} bytes",
        serde_json::to_string(&signature)?.len()
    );
    for (wait, span) in [(0, 1), (0, 24), (24, 8), (1000, 87_600)] {
        time(&format!("idle_chance for {span} h in {wait} h"), |_| {
            black_box(black_box(&signature).idle_chance(
                now + Span::HOUR * wait,
                Span::HOUR * span,
                now,
                true,
            ));
        });
    }
    time("week", |_| drop(black_box(signature.week())));
    time("observe", |round| {
        signature.observe(now + Span::HOUR * round, 0, 0.5, round % 5 > 0)
    });
    Ok(())
}

fn read(path: &str, weeks_back: usize) -> Result<Vec<Host>, Box<dyn std::error::Error>> {
    let traces = load::read(
        File::open(path)?,
        &Calendar {
            zone: jiff::tz::TimeZone::UTC,
            order: None,
        },
    )?;
    let last = traces
        .values()
        .flatten()
        .map(|(hour, _)| *hour)
        .max()
        .unwrap_or_default();
    let hosts = traces.into_values().map(|hours| {
        let first = hours[0].0;
        let place = |hour: Instant| (hour - first).count_of(Span::HOUR) as usize;
        let mut loads = vec![None; place(last) + 1];
        hours
            .into_iter()
            .for_each(|(hour, load)| loads[place(hour)] = Some(load));
        loads.truncate(loads.len().saturating_sub(weeks_back * WEEK));
        Host { first, loads }
    });
    Ok(hosts.collect())
}

impl Host {
    fn time(&self, hour: usize) -> Instant {
        self.first + Span::HOUR * hour as u32
    }

    fn teach(&self, signature: &mut Signature, hour: usize) {
        if let Some(load) = self.loads[hour] {
            signature.observe(self.time(hour), 0, load, load < IDLE_BELOW);
        }
    }

    /// Whether it was idle at the start of `now`, and throughout the question's period. None across
    /// a gap.
    fn answer(&self, now: usize, (wait, span): (usize, usize)) -> Option<(bool, bool)> {
        // In hourly means, to be idle at an instant is to have been so in the hour that it ends.
        let was_idle = |start: usize, span| {
            let hours = self.loads.get(start.checked_sub(1)?..start + span)?;
            hours
                .iter()
                .try_fold(true, |idle, load| Some((*load)? < IDLE_BELOW && idle))
        };
        Some((was_idle(now, 0)?, was_idle(now + wait, span)?))
    }

    /// Asks at the start of `now`, where the trace can tell the answer.
    fn question(&self, signature: &Signature, now: usize, bins: &mut [Bin]) {
        for (wait, span) in QUESTIONS {
            let answer = |now| self.answer(now, (wait, span));
            // Of a busy machine with no wait, the answer is plainly no, and would flatter the
            // score.
            let Some((idle_now, idle)) = answer(now).filter(|(idle_now, _)| *idle_now || wait > 0)
            else {
                continue;
            };
            let past =
                (now.saturating_sub(4 * WEEK)..=now.saturating_sub(wait + span)).filter_map(answer);
            let alike = past
                .filter(|(then, _)| *then == idle_now)
                .map(|(_, idle)| (1.0, f64::from(idle)));
            let rival = pooled(alike).unwrap_or(0.5);
            let chance = signature.idle_chance(
                self.time(now + wait),
                Span::HOUR * span as u32,
                self.time(now),
                idle_now,
            );
            let bin = &mut bins[BINS
                .partition_point(|&top| top < chance)
                .min(BINS.len() - 1)];
            bin.answers += 1.0;
            bin.chance += chance;
            bin.idle += f64::from(idle);
            bin.squared_error += (chance - f64::from(idle)).powi(2);
            bin.rival_squared_error += (rival - f64::from(idle)).powi(2);
        }
    }
}

/// The plain forecasts for the hour that is `ahead` of the end of `past`.
fn rivals(past: &[Option<f64>], ahead: usize, overall: f64) -> [f64; RIVALS.len()] {
    let same = |period: usize| {
        past.iter()
            .rev()
            .skip(period - 1 - ahead % period)
            .step_by(period)
    };
    let mut three = [
        median(same(24).take(14)),
        median(past.iter().rev().take(24)),
        mean(same(24).take(1)),
    ]
    .map(|forecast| forecast.unwrap_or(overall));
    three.sort_by(f64::total_cmp);
    let (daily, weekly) = (same(24), same(WEEK));
    let by_hour = [
        mean(daily.clone()),
        mean(weekly.clone()),
        median(daily),
        median(weekly),
    ];
    [
        None,
        median(past.iter()),
        mean(same(WEEK).take(1)),
        by_hour[0],
        by_hour[1],
        by_hour[2],
        by_hour[3],
        Some(three[1]),
    ]
    .map(|forecast| forecast.unwrap_or(overall))
}

fn mean<'a>(loads: impl Iterator<Item = &'a Option<f64>>) -> Option<f64> {
    pooled(loads.flatten().map(|&load| (1.0, load)))
}

fn median<'a>(loads: impl Iterator<Item = &'a Option<f64>>) -> Option<f64> {
    let mut known: Vec<f64> = loads.flatten().copied().collect();
    known.sort_unstable_by(f64::total_cmp);
    Some((known.get(known.len() / 2)? + known[(known.len() - 1) / 2]) / 2.0)
}

fn time(what: &str, call: impl FnMut(u32)) {
    const ROUNDS: u32 = 2000;
    let began = std::time::Instant::now();
    (0..ROUNDS).for_each(call);
    println!("{what}: {:.2?}", began.elapsed() / ROUNDS);
}
