//! `/credits`: an account's statement, the viewer's groups, and prices over time.

use std::cmp::Reverse;

use axum::extract::State;
use feira_api::wire::Entry;
use feira_charts::{Axis, Series, Unit, grouped, lines};
use feira_core::market::group::Group;
use feira_core::{Account, Credits, Span};
use feira_formats::duration;
use maud::{Markup, html};

use super::layout::{self, Shown, chart, empty, link, live, or_dash, table, text, tile, time};
use super::query::Query;
use super::session::Viewer;
use crate::error::Error;
use crate::hub::Desk;
use crate::routes::Shared;
use crate::routes::extract::User;

const ENTRIES: u32 = 20;
const GROUPS: usize = 5;
const MEMBERS: usize = 25;
const PRICED_SITES: usize = 5;
const PRICE_STEPS: i64 = 200;

pub async fn page(State(app): Shared, Viewer(user): Viewer, query: Query) -> Shown {
    let viewer = user.clone();
    let body = app
        .hub
        .call(move |desk| body(desk, &viewer, &query))
        .await?;
    layout::page(&user, "/credits", "Credits", &live("credits", &body))
}

/// To four digits or whole credits, for a glance. A statement is exact.
pub fn rounded(credits: Credits) -> String {
    match credits.millionths() as f64 / 1e6 {
        large @ 1000.0.. => grouped(large),
        small => format!("{small:.3e}")
            .parse::<f64>()
            .unwrap_or(small)
            .to_string(),
    }
}

fn body(desk: &Desk, user: &User, query: &Query) -> Result<Markup, Error> {
    let account: Account = query.value("account").unwrap_or(user.name.clone());
    if !user.sees(desk, &account) {
        return Err(Error::Forbidden(
            "only an administrator may see another's credits".into(),
        ));
    }
    let balance = desk.broker.ledger.balance(&account)?;
    let mut entries = desk.store.statement(
        &account,
        query.value("before").unwrap_or(u64::MAX),
        true,
        ENTRIES + 1,
    )?;
    let next = entries
        .split_off(entries.len().min(ENTRIES as usize))
        .first()
        .and(entries.last())
        .map(|last| last.id);
    let (groups, pager) = query.paged(
        "groups",
        GROUPS,
        desk.broker
            .groups()
            .iter()
            .filter(|(name, _)| user.sees(desk, name)),
    );
    let accounts = [&user.name]
        .into_iter()
        .chain(groups.iter().map(|(name, _)| *name))
        .map(|name| (name.as_str(), name.as_str()));
    Ok(html! {
        @if !groups.is_empty() { (query.choices("account", accounts)) }
        div.tiles {
            (tile("Available", rounded(balance.available), &text(format!("credits of {account}"))))
            (tile("Held", rounded(balance.held), &text("for open jobs")))
        }
        h2 { "Statement" }
        @if entries.is_empty() { (empty("No credits have moved yet. An administrator issues them:", &format!("feira credits grant {account} 100"))) }
        @else { (table(["When", "What", "From", "To", "Job", "Credits#"], entries.iter().map(|entry| row(entry, &account, user)))) }
        (query.older(next))
        h2 { "Groups" }
        @if groups.is_empty() { (empty("You are in no group. Pool credits with others:", "feira group create NAME")) }
        @for (name, found) in groups { (group(desk, name, found, query)?) }
        (pager)
        h2 { "Prices" }
        (prices(desk, user, query)?)
    })
}

fn row(entry: &Entry, account: &Account, user: &User) -> [Markup; 6] {
    let sign = match (entry.from.as_ref() == Some(account), entry.to == *account) {
        (true, false) => "−",
        (false, true) => "+",
        _ => "",
    };
    let job = entry.job.map_or_else(
        || text("–"),
        |job| {
            // A lender earns from jobs that are not theirs to see.
            if sign == "+" && !user.administrator {
                text(job)
            } else {
                link(&format!("/jobs/{job}"), job)
            }
        },
    );
    [
        time(entry.at, user),
        text(&entry.kind),
        or_dash(entry.from.as_ref()),
        text(&entry.to),
        job,
        text(format!("{sign}{}", entry.amount)),
    ]
}

fn group(desk: &Desk, name: &Account, group: &Group, query: &Query) -> Result<Markup, Error> {
    let balance = desk.broker.ledger.balance(name)?;
    let (members, pager) = query.paged(
        "members",
        MEMBERS,
        group.members.iter().filter(|(_, member)| !member.has_left),
    );
    let rows = members.into_iter().map(|(user, member)| {
        let [gave, earned, spent, share] = [
            member.gave,
            member.earned,
            member.spent,
            group.share_of(user, balance.available + balance.held),
        ]
        .map(rounded)
        .map(text);
        [
            html! { (user.as_str()) @if *user == group.manager { " " span.tag { "manager" } } },
            gave,
            earned,
            spent,
            or_dash(member.cap),
            share,
        ]
    });
    Ok(html! {
        h3 { (name.as_str()) ": " (rounded(balance.available)) " available, " (rounded(balance.held)) " held" }
        (table(["Member", "Gave#", "Earned#", "Spent#", "Cap#", "Share#"], rows)) (pager)
    })
}

/// The largest sites come first.
fn prices(desk: &Desk, user: &User, query: &Query) -> Result<Markup, Error> {
    let past = duration::parse(query.text("past"))
        .unwrap_or(Span::DAY)
        .clamp(Span::HOUR, Span::DAY * 90);
    let mut sites = Vec::from_iter(
        desk.broker
            .sites()
            .values()
            .filter(|site| site.profile.agent_policy.is_some()),
    );
    sites.sort_by_cached_key(|site| Reverse(site.cpus()));
    let (shown, pager) = query.paged("sites", PRICED_SITES, sites.into_iter());
    let mut series = Vec::new();
    for site in shown {
        let mut prices = desk.store.prices(
            &site.profile.name,
            desk.now - past,
            Span::from_millis(past.millis() / PRICE_STEPS),
            desk.now,
        )?;
        let price = site.price(desk.now);
        prices.insert(
            0,
            (
                prices.first().map_or(desk.now, |(at, _)| *at) - Span::MINUTE * 5,
                prices.first().map_or(price, |(_, first)| *first),
            ),
        );
        prices.push((desk.now, price));
        let steps = prices
            .windows(2)
            .flat_map(|pair| [pair[0], (pair[1].0, pair[0].1), pair[1]]);
        let points = steps
            .map(|(at, price)| (at.secs() as f64, price.millionths() as f64 / 1e6))
            .collect();
        series.push(Series {
            name: site.profile.name.to_string(),
            points,
            filled: false,
        });
    }
    Ok(html! {
        @if series.is_empty() { (empty("No site has a price yet:", "feira site add NAME --price 1 --pricing demand")) } @else {
            (query.choices("past", [("1d", "1 day"), ("7d", "1 week"), ("90d", "90 days")]))
            @let title = if let [only] = &series[..] { format!("A CPU-hour at {}", only.name) } else { "A CPU-hour".into() };
            (chart(lines(&title, &Axis::linear("", Unit::Date(user.zone.clone())), &Axis::linear("credits", Unit::Number), &series)))
            (pager)
        }
    })
}
