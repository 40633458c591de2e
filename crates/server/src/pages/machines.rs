//! `/machines`: the list, and one machine's readings and signature.

use axum::extract::State;
use feira_api::encoded;
use feira_api::wire::{Machine, Means};
use feira_charts::{Axis, Series, Unit, lines};
use feira_core::{SiteName, Span};
use feira_formats::duration;
use feira_formats::size::in_words;
use maud::{Markup, html};

use super::form::Form;
use super::layout::{
    self, Shown, badge, blocks, chart, facts, gauge, link, live, or_dash, table, text, words,
};
use super::query::Query;
use super::session::Viewer;
use crate::error::Error;
use crate::routes::extract::User;
use crate::routes::{Shared, machines, signatures};
use crate::views;
use crate::words::Words;

const MACHINES: usize = 50;

/// The links between the pages of this section.
pub fn tabs(current: &str) -> Markup {
    html! { nav.choices aria-label="Machines" {
        @for (path, name) in [("/machines", "Readings"), ("/links", "Links"), ("/pools", "Pools and signatures")] {
            a href=(path) aria-current=[(path == current).then_some("page")] { (name) }
        }
    } }
}

pub async fn list(State(app): Shared, Viewer(user): Viewer, query: Query) -> Shown {
    let (mut form, zone) = (Form::new(query.clone()), user.zone.clone());
    let only: Option<SiteName> = form.read("site", str::parse);
    let listed = app.hub.call(move |desk| {
        let sites = desk.broker.sites().values().filter(|site| only.as_ref().is_none_or(|only| *only == site.profile.name));
        let machines = sites.flat_map(|site| site.plan.inventory.machines.iter().map(move |machine| (site, machine)));
        let (shown, pager) = query.paged("page", MACHINES, machines);
        let rows = shown.iter().map(|(site, machine)| row(views::machine(site, machine, &Words { zone: &zone, now: desk.now })));
        Ok(html! {
            @if shown.is_empty() && only.is_some() { p.empty { "That site has no machines." } } @else if shown.is_empty() { (layout::no_sites()) } @else {
                (table(["Machine", "Site", "State", "CPUs#", "Feira's use", "Others' use", "Memory", "Disk free#", "GPUs#"], rows)) (pager)
            }
        })
    });
    let body = html! {
        (tabs("/machines"))
        form.card.fields method="get" action="/machines" { (form.input("site", "Site", "any")) button { "Filter" } }
        (live("machines", &listed.await?))
    };
    Ok(layout::document(
        form.status(),
        Some(&user),
        "/machines",
        "Machines",
        &body,
    ))
}

fn row(machine: Machine) -> [Markup; 9] {
    let reading = machine.reading.as_ref();
    [
        link(
            &format!(
                "/machine?site={}&name={}",
                machine.site,
                encoded(&machine.name)
            ),
            &machine.name,
        ),
        text(&machine.site),
        state(&machine),
        text(machine.cpus),
        gauge(reading.and_then(|it| it.feira_cpu)),
        gauge(reading.and_then(|it| it.owner_cpu)),
        gauge(reading.and_then(|it| it.memory)),
        or_dash(reading.and_then(|it| it.disk_free_mb).map(megabytes)),
        text(machine.gpus),
    ]
}

fn state(machine: &Machine) -> Markup {
    html! { (badge(&machine.state)) @if let Some(reason) = &machine.reason { small { (words(reason)) } } }
}

fn megabytes(size: u64) -> String {
    in_words(size.saturating_mul(1 << 20))
}

pub async fn one(State(app): Shared, Viewer(user): Viewer, query: Query) -> Shown {
    let unknown =
        || Error::NotFound("there is no such machine; `feira machines` lists them".into());
    let (site, name): (SiteName, _) = (
        query.value("site").ok_or_else(unknown)?,
        query.text("name").to_owned(),
    );
    let (span, zone) = (
        duration::parse(query.text("past")).unwrap_or(Span::DAY),
        user.zone.clone(),
    );
    let wanted = signatures::Wanted {
        site: Some(site.clone()),
        machine: Some(name.clone()),
        ..Default::default()
    };
    let found = app.hub.call(move |desk| {
        let found = desk.broker.site(&site)?;
        let machine = found
            .plan
            .inventory
            .machines
            .iter()
            .find(|machine| machine.name == name)
            .ok_or_else(unknown)?;
        let means = machines::readings(desk, &site, Some(&name), span).unwrap_or_default();
        Ok((
            views::machine(
                found,
                machine,
                &Words {
                    zone: &zone,
                    now: desk.now,
                },
            ),
            means,
        ))
    });
    let (machine, means) = found.await?;
    let weeks = signatures::weeks(&app, wanted)
        .await
        .map(|weeks| weeks.0)
        .unwrap_or_default();
    let body = html! {
        div.card { (facts([
            ("State", Some(state(&machine))),
            ("Site", Some(link(&format!("/machines?site={}", machine.site), &machine.site))),
            ("Offers", Some(text(format!("{} CPUs, {}, {} GPUs", machine.cpus, megabytes(machine.memory_mb), machine.gpus)))),
            ("Speed", machine.speed.map(|speed| text(format!("{speed:.0}")))),
            ("Last read", machine.read_at.map(|at| layout::time(at, &user))),
        ])) }
        h2 { "Readings" }
        (query.choices("past", [("1d", "1 day"), ("14d", "2 weeks"), ("365d", "1 year")]))
        (readings(&means, &user))
        @for signature in weeks.iter().take(1) { (blocks(&feira_reports::weeks::drawn("Signature".into(), &signature.week))) }
    };
    layout::page(&user, "/machines", &machine.name, &live("machine", &body))
}

fn readings(means: &[Means], user: &User) -> Markup {
    type Line = (&'static str, fn(&Means) -> Option<f64>);
    let drawn = |title: &str, unit: Axis, of: &[Line]| {
        // Each mean holds for its period, so that a single one is a line too.
        let points = |of: fn(&Means) -> Option<f64>| {
            let known = means.iter().filter_map(|it| Some((it, of(it)?)));
            Vec::from_iter(known.flat_map(|(it, mean)| {
                [it.start_at, it.start_at + it.step].map(|at| (at.secs() as f64, mean))
            }))
        };
        let series = of.iter().map(|(name, of)| Series {
            name: (*name).into(),
            points: points(*of),
            filled: false,
        });
        let series = Vec::from_iter(series.filter(|series| !series.points.is_empty()));
        html! { @if !series.is_empty() { (chart(lines(title, &Axis::linear("", Unit::Date(user.zone.clone())), &unit, &series))) } }
    };
    html! {
        @if means.is_empty() { (layout::empty("Its agent has sent no reading yet. They come within a minute:", "feira machines --watch")) }
        (drawn("Use", Axis::linear("", Unit::Share), &[("CPUs, by Feira", |it| it.feira_cpu), ("CPUs, by others", |it| it.owner_cpu), ("memory", |it| it.memory), ("GPUs", |it| it.gpu)]))
        (drawn("Free disk", Axis::linear("GiB", Unit::Number), &[("", |it| Some(it.disk_free_mb? / 1024.0))]))
        (drawn("Network", Axis::linear("kB a second", Unit::Number), &[("", |it| Some(it.network_bytes_per_s? / 1e3))]))
        (drawn("Temperature", Axis::linear("°C", Unit::Number), &[("", |it| it.temperature_c)]))
    }
}
