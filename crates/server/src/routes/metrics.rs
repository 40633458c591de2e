//! `/metrics`, in Prometheus's text format.

use std::fmt::Write;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use feira_core::sites::site::Site;
use feira_core::{Credits, Instant};

use super::Shared;
use super::extract::User;
use crate::error::Error;
use crate::hub::Desk;

type OfSite = fn(&Site, Instant) -> f64;

/// A name that ends in `_total` is a counter's.
const OF_SITES: [(&str, &str, OfSite); 9] = [
    ("online", "Whether its schedule is current", |site, now| {
        site.is_online(now).into()
    }),
    ("open", "Whether it takes new work", |site, now| {
        site.takes_work(now).into()
    }),
    ("cpus", "Its CPUs", |site, _| site.cpus() as f64),
    (
        "free_cpus",
        "Those that are free in its plan",
        |site, now| site.plan.free_cpus(now) as f64,
    ),
    (
        "attempts",
        "The attempts that it has been told to run",
        |site, _| site.active_count() as f64,
    ),
    (
        "cpu_seconds_total",
        "What Feira's ended attempts have used",
        |site, _| site.profile.used_cpu_hours * 3600.0,
    ),
    ("promises_made_total", "Promises made", |site, _| {
        site.profile.record.made as f64
    }),
    ("promises_kept_total", "Promises kept", |site, _| {
        site.profile.record.ever.kept as f64
    }),
    ("promises_missed_total", "Promises missed", |site, _| {
        site.profile.record.ever.missed as f64
    }),
];

pub async fn metrics(State(app): Shared, _: User) -> Result<impl IntoResponse, Error> {
    let started_at = app.started_at;
    let text = app
        .hub
        .call(move |desk| Ok(exposition(desk, started_at)))
        .await?;
    Ok((
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        text,
    ))
}

fn exposition(
    Desk {
        broker,
        now,
        commits,
        ..
    }: &Desk,
    started_at: Instant,
) -> String {
    let count = |is_one: fn(&feira_core::work::job::Job) -> bool| {
        broker.open_jobs().filter(|job| is_one(job)).count() as f64
    };
    let balances = || {
        broker
            .ledger
            .accounts()
            .filter_map(|name| broker.ledger.balance(name).ok())
    };
    let credits = |sum: Credits| sum.millionths() as f64 / 1e6;
    let of_the_grid = [
        (
            "start_time_seconds",
            "When the broker started",
            started_at.secs() as f64,
        ),
        (
            "jobs_submitted_total",
            "Jobs taken",
            broker.last_job().0 as f64,
        ),
        ("jobs_open", "Jobs that have not ended", count(|_| true)),
        (
            "jobs_waiting",
            "Open jobs that no site has",
            count(|job| job.progress.attempts.is_empty()),
        ),
        (
            "promises_open",
            "Open jobs with a promise",
            count(|job| job.promise.is_some()),
        ),
        (
            "promises_at_risk",
            "Those that no plan ends in time",
            count(|job| job.promise.as_ref().is_some_and(|it| it.at_risk)),
        ),
        (
            "credits_available",
            "Credits in all accounts",
            credits(balances().map(|it| it.available).sum()),
        ),
        (
            "credits_held",
            "Credits set aside for open jobs",
            credits(balances().map(|it| it.held).sum()),
        ),
        (
            "commits_total",
            "Transactions of the store",
            commits.count as f64,
        ),
        (
            "commit_failures_total",
            "Those that failed",
            commits.failures as f64,
        ),
        (
            "busy_seconds_total",
            "The time that they took the core's thread",
            commits.time.as_secs_f64(),
        ),
    ];
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: &mut dyn Iterator<Item = (String, f64)>| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        writeln!(
            text,
            "# HELP feira_{name} {help}.\n# TYPE feira_{name} {kind}"
        )
        .ok();
        samples.for_each(|(labels, value)| _ = writeln!(text, "feira_{name}{labels} {value}"));
    };
    for (name, help, value) in of_the_grid {
        family(name, help, &mut std::iter::once((String::new(), value)));
    }
    for (name, help, value) in OF_SITES {
        // A site's name holds nothing that a label would need escaped.
        let sites = broker
            .sites()
            .iter()
            .filter(|(_, site)| !site.profile.removed);
        family(
            &format!("site_{name}"),
            help,
            &mut sites.map(|(name, site)| (format!("{{site=\"{name}\"}}"), value(site, *now))),
        );
    }
    text
}
