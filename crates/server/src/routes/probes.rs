//! What agents measure: their readings, and the probes of their links.

use std::net::SocketAddr;

use axum::Json;
use axum::extract::{ConnectInfo, DefaultBodyLimit, State};
use feira_api::wire::{Done, LARGEST_PROBE, Peer, Peers, Probed, Readings};
use feira_core::SiteName;
use feira_core::model::limits::NAME_BYTES;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Agent, Body, Instance, Query, Whole};
use super::{Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::Desk;

/// How many others each agent probes: those that follow it by name, so that the probes grow as the grid does.
const PEERS: usize = 8;
const MOST_CROSSINGS: usize = 1000;

pub fn routes() -> Routes {
    let probes = Routes::new().routes(routes!(send_probe, take_probe));
    Routes::new()
        .routes(routes!(readings))
        .merge(probes.layer(DefaultBodyLimit::max(LARGEST_PROBE as usize)))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Size {
    /// At most 4 MiB.
    #[serde(default)]
    bytes: u64,
}

/// Takes a site's readings, and names the agents that it may probe.
#[utoipa::path(post, path = "/agent/readings", request_body = Readings, responses((status = OK, body = Peers)))]
async fn readings(
    State(app): Shared,
    Agent(site): Agent,
    instance: Instance,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    Body(readings): Body<Readings>,
) -> Answer<Peers> {
    let taken = app.hub.call(move |desk| {
        instance.check(desk, &site)?;
        let Readings {
            machines,
            crossings,
            probed,
        } = readings;
        desk.broker.handle_crossings(
            &site,
            &crossings[crossings.len().saturating_sub(MOST_CROSSINGS)..],
            desk.now,
        );
        desk.broker.handle_readings(&site, &machines, desk.now);
        let Some(Probed { port, pass }) =
            probed.filter(|it| it.port > 0 && it.pass.len() <= NAME_BYTES)
        else {
            desk.peers.remove(&site);
            return Ok(Json(Peers::default()));
        };
        let address = SocketAddr::new(from.ip().to_canonical(), port);
        desk.peers.insert(
            site.clone(),
            Peer {
                site: site.clone(),
                address,
                pass,
            },
        );
        Ok(Json(Peers {
            peers: peers_of(desk, &site, address),
        }))
    });
    taken.await
}

/// So many bytes, for timing.
#[utoipa::path(get, path = "/agent/probe", params(Size), responses((status = OK, content_type = "application/octet-stream")))]
async fn send_probe(_: Agent, Query(Size { bytes }): Query<Size>) -> Result<Vec<u8>, Error> {
    if bytes > LARGEST_PROBE {
        return Err(Error::TooLarge(format!(
            "a probe has at most {LARGEST_PROBE} bytes"
        )));
    }
    // Zeros would pass too fast through a tunnel that compresses.
    let mut noise = vec![0; bytes as usize];
    feira_api::token::fill_with_noise(&mut noise);
    Ok(noise)
}

/// Drops what it is sent, for timing.
#[utoipa::path(post, path = "/agent/probe", request_body(content_type = "application/octet-stream"), responses((status = OK, body = Done)))]
async fn take_probe(_: Agent, _: Whole) -> Json<Done> {
    Json(Done {})
}

fn peers_of(desk: &Desk, site: &SiteName, own: SocketAddr) -> Vec<Peer> {
    let others = desk
        .peers
        .range(site.clone()..)
        .skip(1)
        .chain(desk.peers.range(..site.clone()));
    // To an agent on another machine, a loopback address would mean its own.
    let reachable = others.filter(|(name, peer)| {
        peer.address.ip().is_loopback() == own.ip().is_loopback()
            && desk
                .broker
                .sites()
                .get(name)
                .is_some_and(|other| other.is_online(desk.now))
    });
    reachable
        .take(PEERS)
        .map(|(_, peer)| peer.clone())
        .collect()
}
