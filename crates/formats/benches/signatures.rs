//! Scores a week's forecast of load against plain ones, and checks the chance of staying idle.
//!
//!     cargo bench -p feira-formats --bench signatures -- /path/to/*.csv.gz
//!
//! Weeks count back from a file's last hour. Each that has six days or more before it is forecast
//! once, from all of those.

use std::collections::BTreeMap;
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

/// The fewest hours from which a week is forecast.
const LEAST_PAST: usize = 6 * 24;

/// One host's hours, up to its file's last.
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

/// The sums of each rival's errors and of Feira's, over some hours.
#[derive(Clone, Copy, Default)]
struct Errors {
    sums: [f64; RIVALS.len() + 1],
    hours: f64,
}

/// What one file has shown.
#[derive(Default)]
struct Findings {
    /// By how many weeks each lies before the last.
    weeks: BTreeMap<usize, Errors>,
    bins: [Bin; BINS.len()],
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (mut files, mut sample) = (Vec::new(), None);
    for path in std::env::args()
        .skip(1)
        .filter(|word| !word.starts_with("--"))
    {
        let mut findings = Findings::default();
        for host in read(&path)? {
            sample = Some((host.live(&mut findings), host.time(host.loads.len())));
        }
        let name = Path::new(&path).file_prefix().unwrap_or_default().display();
        files.push((name.to_string(), findings));
    }
    print_errors(&files);
    print_chances(&files);

    let (mut signature, now) = sample.ok_or("name a trace of more than a week")?;
    println!(
        "\nAs JSON: {} bytes",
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

fn print_errors(files: &[(String, Findings)]) {
    println!(
        "| Trace | {} | Feira | Weeks | Won against the median | against last week |\n|{}",
        RIVALS.join(" | "),
        " --- |".repeat(RIVALS.len() + 5)
    );
    for (name, Findings { weeks, .. }) in files {
        let hours: f64 = weeks.values().map(|week| week.hours).sum();
        let means = (0..=RIVALS.len()).map(|forecast| {
            let sum: f64 = weeks.values().map(|week| week.sums[forecast]).sum();
            format!("{:.5}", sum / hours)
        });
        let [median, last_week] = [1, 2].map(|rival| {
            let is_won = |week: &&Errors| week.sums[RIVALS.len()] < week.sums[rival];
            weeks.values().filter(is_won).count()
        });
        let means = Vec::from_iter(means).join(" | ");
        println!(
            "| {name} | {means} | {} | {median} | {last_week} |",
            weeks.len()
        );
    }
}

/// Each cell has the mean chance, the share that stayed idle, and the number of answers.
fn print_chances(files: &[(String, Findings)]) {
    println!(
        "\n| Chance up to | {} | Brier score | of each host's past frequency |\n|{}",
        BINS.map(|top| top.to_string()).join(" | "),
        " --- |".repeat(BINS.len() + 3)
    );
    let each = files
        .iter()
        .map(|file| (&*file.0, std::slice::from_ref(file)));
    for (name, files) in each.chain([("All", files)]) {
        let total = |bin: usize, part: fn(&Bin) -> f64| -> f64 {
            files.iter().map(|(_, file)| part(&file.bins[bin])).sum()
        };
        let cells = (0..BINS.len()).map(|bin| {
            let answers = total(bin, |bin| bin.answers);
            let chance = total(bin, |bin| bin.chance) / answers;
            let idle = total(bin, |bin| bin.idle) / answers;
            format!("{chance:.3}: {idle:.3} of {answers}")
        });
        let of_all =
            |part: fn(&Bin) -> f64| (0..BINS.len()).map(|bin| total(bin, part)).sum::<f64>();
        println!(
            "| {name} | {} | {:.4} | {:.4} |",
            Vec::from_iter(cells).join(" | "),
            of_all(|bin| bin.squared_error) / of_all(|bin| bin.answers),
            of_all(|bin| bin.rival_squared_error) / of_all(|bin| bin.answers),
        );
    }
}

fn read(path: &str) -> Result<Vec<Host>, Box<dyn std::error::Error>> {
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

        Host { first, loads }
    });
    Ok(hosts.collect())
}

impl Host {
    fn time(&self, hour: usize) -> Instant {
        self.first + Span::HOUR * hour as u32
    }

    /// Teaches a signature hour by hour, and examines it on the way.
    fn live(&self, findings: &mut Findings) -> Signature {
        let mut signature = Signature::default();
        for (hour, load) in self.loads.iter().enumerate() {
            let left = self.loads.len() - hour;
            if hour >= LEAST_PAST {
                self.question(&signature, hour, &mut findings.bins);
                if left.is_multiple_of(WEEK) {
                    self.forecast(
                        &signature,
                        hour,
                        findings.weeks.entry(left / WEEK).or_default(),
                    );
                }
            }
            if let Some(load) = *load {
                signature.observe(self.time(hour), 0, load, load < IDLE_BELOW);
            }
        }
        signature
    }

    /// Scores the forecasts of the week that begins `now`.
    fn forecast(&self, signature: &Signature, now: usize, errors: &mut Errors) {
        let (past, week) = (&self.loads[..now], signature.week());
        let Some(overall) = mean(past.iter()) else {
            return;
        };
        let usual = median(past.iter()).unwrap_or(overall);
        for ahead in 0..WEEK {
            let Some(actual) = self.loads[now + ahead] else {
                continue;
            };
            let ours = week[signature.slot_at(self.time(now + ahead))].unwrap_or(overall);
            let forecasts = rivals(past, ahead, overall, usual)
                .into_iter()
                .chain([ours]);
            for (sum, forecast) in errors.sums.iter_mut().zip(forecasts) {
                *sum += (forecast - actual).abs();
            }
            errors.hours += 1.0;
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

/// The plain forecasts for the hour that is `ahead` of the end of `past`, whose mean is `overall`
/// and whose median is `usual`.
fn rivals(past: &[Option<f64>], ahead: usize, overall: f64, usual: f64) -> [f64; RIVALS.len()] {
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
        Some(usual),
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
