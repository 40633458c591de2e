//! `/`: the grid at a glance.

use std::cmp::Reverse;

use axum::extract::State;
use feira_charts::grouped;
use feira_core::sites::site::Site;
use feira_core::work::job::{Job, JobState};
use feira_formats::size::counted;
use maud::{Markup, html};

use super::layout::{
    self, Shown, badge, empty, gauge, link, live, or_dash, percent, table, text, tile,
};
use super::query::Query;
use super::session::Viewer;
use super::{jobs, windows};
use crate::hub::Desk;
use crate::routes::Shared;
use crate::routes::extract::User;

const SITES: usize = 25;
const JOBS: usize = 8;

pub async fn page(State(app): Shared, Viewer(user): Viewer, query: Query) -> Shown {
    let viewer = user.clone();
    let body = app
        .hub
        .call(move |desk| Ok(body(desk, &viewer, &query)))
        .await?;
    layout::page(&user, "/", "Overview", &live("overview", &body))
}

fn body(desk: &Desk, user: &User, query: &Query) -> Markup {
    let (broker, now, filter) = (&desk.broker, desk.now, user.jobs(desk));
    let mut sites = Vec::from_iter(broker.sites().values().filter(|site| !site.profile.removed));
    sites.sort_by_cached_key(|site| (!site.is_online(now), Reverse(site.cpus())));
    let online = || sites.iter().filter(|site| site.is_online(now));
    let (cpus, free) = online().fold((0, 0), |(cpus, free), site| {
        (cpus + site.cpus(), free + site.plan.free_cpus(now))
    });
    let records = || broker.sites().values().map(|site| site.profile.record.ever);
    let (kept, missed) = records().fold((0, 0), |(kept, missed), ever| {
        (kept + ever.kept, missed + ever.missed)
    });
    let open = Vec::from_iter(broker.open_jobs().rev().filter(|job| filter.admits(job)));
    let running = open
        .iter()
        .filter(|job| broker.state_of(job) == JobState::Running)
        .count();
    let is_at_risk = |job: &&&Job| {
        job.promise
            .as_ref()
            .is_some_and(|promise| promise.at_risk || promise.deadline < now)
    };
    let at_risk = Vec::from_iter(open.iter().filter(is_at_risk).copied());
    let promised = open.iter().filter(|job| job.promise.is_some()).count();
    let balance = broker.ledger.balance(&user.name).unwrap_or_default();
    let (shown, pager) = query.paged("page", SITES, sites.iter().copied());
    let share = |part: u64, whole: u64| {
        if whole == 0 {
            "–".into()
        } else {
            percent(part as f64 / whole as f64)
        }
    };
    html! {
        div.tiles {
            (tile("Load", share(cpus - free, cpus), &text(format!("{} of {} CPUs, at {}", grouped((cpus - free) as f64), grouped(cpus as f64), counted(online().count() as u64, "site")))))
            (tile("Running", grouped(running as f64), &link("/jobs?state=open", format!("and {} waiting", grouped((open.len() - running) as f64)))))
            (tile("Promises kept", share(kept, kept + missed), &text(format!("{} of {}", grouped(kept as f64), grouped((kept + missed) as f64)))))
            (tile("At risk", at_risk.len(), &text(format!("of {}", counted(promised as u64, "open promise")))))
            (tile("Your credits", super::credits::rounded(balance.available), &link("/credits", format!("and {} held", super::credits::rounded(balance.held)))))
        }
        @if !at_risk.is_empty() { h2 { "Promises at risk" } (jobs::rows(desk, user, at_risk.into_iter().take(JOBS))) }
        h2 { "Sites" }
        @if shown.is_empty() { (layout::no_sites()) } @else {
            (table(["Site", "State", "Engine", "Load", "CPUs#", "GPUs#", "CPU-hour#", "Promises kept#", "Owner"], shown.iter().map(|site| row(desk, user, site))))
            (pager)
        }
        @if let Some(largest) = online().next() { (windows::timeline(desk, user, largest, 1, None)) }
        h2 { "Open jobs" }
        @if open.is_empty() { (empty("No job is open. Submit one:", "feira submit --time 5m --deadline 1h -- hostname")) }
        @else { (jobs::rows(desk, user, open.into_iter().take(JOBS))) p { (link("/jobs", "All jobs")) } }
    }
}

fn row(desk: &Desk, user: &User, site: &Site) -> [Markup; 9] {
    let shown = crate::views::site(
        site,
        &crate::words::Words {
            zone: &user.zone,
            now: desk.now,
        },
    );
    let load = 1.0 - site.plan.free_cpus(desk.now) as f64 / shown.cpus.max(1) as f64;
    let remark = shown.trouble.as_ref().or(shown.closed.as_ref());
    [
        link(&format!("/windows?site={}", shown.name), &shown.name),
        html! { (badge(shown.state())) @if let Some(remark) = remark { small { (layout::words(remark)) } } },
        or_dash(shown.driver.as_ref()),
        gauge(shown.online.then_some(load)),
        text(grouped(shown.cpus as f64)),
        text(shown.gpus),
        text(super::credits::rounded(site.price(desk.now))),
        text(format!(
            "{} of {}",
            shown.promises_kept,
            shown.promises_kept + shown.promises_missed
        )),
        text(shown.owner),
    ]
}
