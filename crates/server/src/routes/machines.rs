//! Machines, their readings, their links and their pools.

use axum::Json;
use axum::extract::State;
use feira_api::wire::{Link, Machine, Means, Pool, PoolMember};
use feira_core::model::weights::Weights;
use feira_core::sites::pools::{self, Method};
use feira_core::sites::power;
use feira_core::sites::rollup::{Rollup, STEPS};
use feira_core::sites::site::Site;
use feira_core::{Instant, SiteName, Span};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Query, User};
use super::{App, Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::Desk;
use crate::views;
use crate::words::Words;

pub const LONGEST_LIST: usize = 1000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_machines))
        .routes(routes!(list_readings))
        .routes(routes!(list_links))
        .routes(routes!(list_pools))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Page {
    site: Option<SiteName>,
    #[serde(default)]
    skip: usize,
    /// At most 1,000, which is the default.
    limit: Option<usize>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Past {
    site: SiteName,
    /// Needed where the site has several.
    machine: Option<String>,
    /// How far back; a day if absent. It sets the length of the periods.
    span_s: Option<Span>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Division {
    /// Divides every machine that has been read, and not only the workstations.
    count: Option<usize>,
    /// `balanced` or `hierarchical`.
    #[param(value_type = Option<String>)]
    method: Option<Method>,
    /// A preset, or `cpu=1,memory=2`.
    weights: Option<String>,
}

/// The machines, by site, with their latest readings.
#[utoipa::path(get, path = "/machines", params(Page), responses((status = OK, body = Vec<Machine>)))]
async fn list_machines(
    State(app): Shared,
    user: User,
    Query(page): Query<Page>,
) -> Answer<Vec<Machine>> {
    let listed = app.hub.call(move |desk| {
        page.site
            .iter()
            .try_for_each(|name| site(desk, name).map(drop))?;
        let sites = desk.broker.sites().values().filter(|it| {
            page.site
                .as_ref()
                .is_none_or(|only| *only == it.profile.name)
        });
        let machines = sites.flat_map(|site| {
            site.plan
                .inventory
                .machines
                .iter()
                .map(move |machine| (site, machine))
        });
        let shown = machines
            .skip(page.skip)
            .take(page.limit.unwrap_or(LONGEST_LIST).min(LONGEST_LIST));
        let words = Words {
            zone: &user.zone,
            now: desk.now,
        };
        Ok(Json(
            shown
                .map(|(site, machine)| views::machine(site, machine, &words))
                .collect(),
        ))
    });
    listed.await
}

/// One machine's readings over time, oldest first.
#[utoipa::path(get, path = "/readings", params(Past), responses((status = OK, body = Vec<Means>)))]
async fn list_readings(
    State(app): Shared,
    _: User,
    Query(past): Query<Past>,
) -> Answer<Vec<Means>> {
    let listed = app.hub.call(move |desk| {
        readings(
            desk,
            &past.site,
            past.machine.as_deref(),
            past.span_s.unwrap_or(Span::DAY),
        )
        .map(Json)
    });
    listed.await
}

/// The link of each agent to the broker, and those between agents that probe each other.
#[utoipa::path(get, path = "/links", responses((status = OK, body = Vec<Link>)))]
async fn list_links(State(app): Shared, _: User) -> Answer<Vec<Link>> {
    app.hub
        .call(|desk| {
            Ok(Json(
                desk.broker
                    .sites()
                    .values()
                    .flat_map(views::links)
                    .collect(),
            ))
        })
        .await
}

/// Machines in pools of near-equal power.
#[utoipa::path(get, path = "/pools", params(Division), responses((status = OK, body = Vec<Pool>)))]
async fn list_pools(
    State(app): Shared,
    _: User,
    Query(division): Query<Division>,
) -> Answer<Vec<Pool>> {
    let weights = division
        .weights
        .as_deref()
        .map(str::parse::<Weights>)
        .transpose();
    let weights = weights
        .map_err(|error| Error::Invalid(error.to_string()))?
        .unwrap_or_default();
    let Some(count) = division.count else {
        return app
            .hub
            .call(move |desk| Ok(Json(standing_pools(desk, weights))))
            .await;
    };
    divide(&app, count, division.method.unwrap_or_default(), weights).await
}

/// Of every machine that has been read.
pub async fn divide(
    app: &App,
    count: usize,
    method: Method,
    weights: Weights,
) -> Answer<Vec<Pool>> {
    let fleet = app.hub.call(|desk| {
        let machines = desk.broker.sites().values().flat_map(|site| {
            site.machines()
                .iter()
                .map(|(name, machine)| (views::machine_name(site, name), machine.latest.hardware))
        });
        Ok(machines.unzip::<_, _, Vec<_>, Vec<_>>())
    });
    let (names, fleet) = fleet.await?;
    let divided = tokio::task::spawn_blocking(move || {
        let powers = power::of_fleet(&fleet, weights);
        let places = pools::divide(&powers, count, method);
        let places = places.map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Json(gather(
            places.into_iter().zip(names.into_iter().zip(powers)),
        )))
    });
    divided.await.map_err(std::io::Error::from)?
}

pub fn standing_pools(desk: &mut Desk, weights: Weights) -> Vec<Pool> {
    let members = desk.broker.pools(weights, desk.now).members.iter();
    gather(members.map(|(name, member)| (member.pool, (name.to_string(), member.power))))
}

pub fn readings(
    desk: &Desk,
    name: &SiteName,
    machine: Option<&str>,
    span: Span,
) -> Result<Vec<Means>, Error> {
    let site = site(desk, name)?;
    let found = machine.map_or(site.only_machine(), |machine| site.machines().get(machine));
    let found = found.ok_or_else(|| match machine {
        Some(machine) => {
            Error::NotFound(format!("`{name}` has no readings of a machine `{machine}`"))
        }
        None => Error::NotFound(format!(
            "name one of the machines of `{name}`, which `feira machines` lists"
        )),
    })?;
    let (step, _) = STEPS
        .into_iter()
        .find(|(step, kept)| *step * *kept >= span)
        .unwrap_or(STEPS[2]);
    let mut periods = desk.store.readings(
        name,
        &found.latest.name,
        step,
        (desk.now - span).round_down(step),
    )?;
    if let Some((start, open)) = found
        .open_period()
        .map(|(start, open)| (start.round_down(step), open))
    {
        let before = periods
            .pop_if(|(last, _)| *last == start)
            .map_or_else(Rollup::default, |(_, before)| before);
        periods.push((start, before.plus(open)));
    }
    let means = |(start_at, sums): (Instant, Rollup)| Means {
        start_at,
        step,
        owner_cpu: sums.owner_cpu.mean(),
        feira_cpu: sums.feira_cpu.mean(),
        memory: sums.memory.mean(),
        gpu: sums.gpu.mean(),
        disk_free_mb: sums.disk_free_mb.mean(),
        network_bytes_per_s: sums.network_bytes_per_s.mean(),
        temperature_c: sums.temperature_c.mean(),
    };
    Ok(periods.into_iter().map(means).collect())
}

fn gather(members: impl Iterator<Item = (usize, (String, f64))>) -> Vec<Pool> {
    let mut pools = Vec::<Pool>::new();
    for (place, (name, power)) in members {
        let new = (pools.len()..=place).map(|place| Pool {
            name: pools::name(place),
            power: 0.0,
            machines: Vec::new(),
        });
        pools.extend(new);
        pools[place].power += power;
        pools[place].machines.push(PoolMember { name, power });
    }
    pools
}

pub fn site<'a>(desk: &'a Desk, name: &SiteName) -> Result<&'a Site, Error> {
    Ok(desk.broker.site(name)?)
}
