//! `/history`: the report on a site's latest jobs, and how well they could be forecast.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::State;
use feira_charts::{Block, grouped};
use feira_core::predict::forecast::{Life, backtest};
use feira_core::predict::history::report::Tally;
use feira_core::{Account, SiteName};
use jiff::tz::TimeZone;
use maud::{Markup, html};

use super::layout::{self, Shown, blocks, empty, live};
use super::query::Query;
use super::session::Viewer;
use crate::error::Error;
use crate::routes::history::LEARNED;
use crate::routes::{App, Shared};

const SITES: usize = 12;
const TOP: usize = 10;

pub async fn page(State(app): Shared, Viewer(user): Viewer, query: Query) -> Shown {
    let (viewer, asked) = (user.clone(), query.clone());
    let found = app.hub.call(move |desk| {
        let mut sites = Vec::from_iter(desk.broker.sites().values().filter(|site| !site.profile.removed));
        sites.sort_by_cached_key(|site| Reverse(site.cpus()));
        let (shown, pager) = asked.paged("page", SITES, sites.into_iter());
        let names = html! { (asked.choices("site", shown.iter().map(|site| site.profile.name.as_str()).map(|name| (name, name)))) (pager) };
        let chosen = asked.value("site").or(shown.first().map(|site| site.profile.name.clone()));
        Ok((names, chosen.map(|name: SiteName| {
            let site = desk.broker.sites().get(&name);
            let sees_all = viewer.administrator || site.is_some_and(|site| site.profile.owner == viewer.name);
            (site.map(|site| site.cpus()).filter(|cpus| *cpus > 0), (!sees_all).then_some(viewer.name), name)
        })))
    });
    let (names, chosen) = found.await?;
    let report = match chosen {
        Some((cpus, only, site)) => {
            let key = format!("history {site} {only:?} {:?}", user.zone);
            app.pages
                .slow
                .get(
                    key,
                    report(app.clone(), site, only, cpus, user.zone.clone()),
                )
                .await
        }
        None => nothing("NAME"),
    };
    layout::page(
        &user,
        "/history",
        "History",
        &html! { (names) (live("report", &report)) },
    )
}

async fn report(
    app: Arc<App>,
    site: SiteName,
    only: Option<Account>,
    cpus: Option<u64>,
    zone: TimeZone,
) -> Result<Markup, Error> {
    let made = app.read(move |store| {
        let records = store.latest_records(&site, only.as_ref(), LEARNED)?;
        if records.is_empty() {
            return Ok(nothing(site.as_str()));
        }
        let mut tally = Tally::default();
        records.iter().for_each(|record| tally.add(record));
        let mut parts = feira_reports::history::page(&tally.report(cpus), TOP, &zone).blocks;
        let lives = Vec::from_iter(records.iter().filter_map(Life::of));
        parts.push(Block::Heading("How good the forecasts have been".into()));
        parts.push(Block::Text("Each job is forecast from what was known when it was submitted. Accuracy is the lesser of forecast and run time over the greater.".into()));
        parts.extend(feira_reports::history::scores(&backtest::score(&lives, &backtest::replay(&lives))));
        Ok(html! {
            @if only.is_some() { p.aside { "These are your own jobs. The site's owner sees all." } }
            @if records.len() == LEARNED as usize { p.aside { "These are the latest " (grouped(LEARNED.into())) " jobs. " code { "feira history report --site " (site.as_str()) } " covers all." } }
            (blocks(&parts))
        })
    });
    Ok(made.await?.0)
}

fn nothing(site: &str) -> Markup {
    empty(
        "There is no history yet. It grows as jobs end, or you can bring one:",
        &format!("feira history import sacct.txt --site {site}"),
    )
}
