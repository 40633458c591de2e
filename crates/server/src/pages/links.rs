//! `/links`: what each agent has measured towards the broker and its peers.

use std::collections::BTreeSet;

use axum::extract::State;
use feira_api::wire::Link;
use feira_formats::size::in_words;
use maud::{Markup, html};

use super::layout::{self, Shown, live, percent, words};
use super::query::Query;
use super::session::Viewer;
use crate::routes::Shared;
use crate::views;

const SITES: usize = 16;
const PEERS: usize = 24;

pub async fn page(State(app): Shared, Viewer(user): Viewer, query: Query) -> Shown {
    let matrix = app.hub.call(move |desk| {
        let (sites, pager) = query.paged("page", SITES, desk.broker.sites().values().filter(|site| site.profile.agent_policy.is_some()));
        let rows = Vec::from_iter(sites.iter().map(|site| (&site.profile.name, Vec::from_iter(views::links(site)))));
        let peers = BTreeSet::from_iter(rows.iter().flat_map(|(_, links)| links).map(|link| &link.peer));
        Ok(html! {
            @if rows.is_empty() { (layout::no_sites()) } @else {
                p.aside { "Each row is what one agent has measured: the round trip, and what it receives (↓) and sends (↑) in a second." }
                div.table.matrix tabindex="0" { table {
                    thead { tr {
                        th scope="col" { "From" }
                        @for peer in peers.iter().take(PEERS) { th scope="col" { "To " (peer.as_ref().map_or("the broker", |name| name.as_str())) } }
                    } }
                    tbody { @for (site, links) in &rows { tr {
                        th scope="row" { (site.as_str()) }
                        @for peer in peers.iter().take(PEERS) { td { (links.iter().find(|link| link.peer == **peer).map_or_else(|| html! { "–" }, cell)) } }
                    } } }
                } }
                (pager)
                @if peers.len() == 1 { p.aside { (words("Agents that are started with `--probe-port 0` also measure the links among themselves.")) } }
            }
        })
    });
    layout::page(
        &user,
        "/machines",
        "Machines",
        &html! { (super::machines::tabs("/links")) (live("links", &matrix.await?)) },
    )
}

fn cell(link: &Link) -> Markup {
    html! {
        @match link.latency_s { Some(seconds) => strong { (format!("{:.1} ms", seconds * 1e3)) }, None => "not measured" }
        @for (sign, rate) in [("↓ ", link.receive_bytes_per_s), ("↑ ", link.send_bytes_per_s)] {
            @if let Some(rate) = rate { small { (sign) (in_words(rate as u64)) } }
        }
        @if let Some(share) = link.failure_share.filter(|share| *share >= 0.01) { span.badge.warn { "! " (percent(share)) " fail" } }
    }
}
