//! What an agent learns of its links: from its real transfers and failed calls, and from light
//! probes.

pub mod peers;

use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use feira_api::Client;
use feira_api::wire::{LARGEST_PROBE, Peer};
use feira_core::SiteName;
use feira_core::model::monitor::{Crossing, CrossingKind};
use serde::de::IgnoredAny;

/// A smaller transfer measures the link's latency and not its throughput.
const SMALLEST_TRANSFER: u64 = 64 << 10;
/// A probe is doubled until it takes this long.
const LONG_ENOUGH: Duration = Duration::from_millis(250);
const BETWEEN_ROUND_TRIPS: Duration = Duration::from_secs(60);
const BETWEEN_THROUGHPUTS: Duration = Duration::from_secs(6 * 3600);
/// The most crossings that wait for the broker, and the most peers of one round.
const MOST_KEPT: usize = 256;
const MOST_PEERS: usize = 16;

/// The crossings that the broker has not been told of.
#[derive(Default)]
pub struct Links(Mutex<Vec<Crossing>>);

/// When each kind of probe last went over one link.
#[derive(Default)]
struct Tried {
    round_trip: Option<Instant>,
    throughput: Option<Instant>,
}

impl Links {
    /// Passes a call's answer on, and notes if there was none.
    pub fn watch<T>(&self, answer: Result<T, feira_api::Error>) -> Result<T, feira_api::Error> {
        if matches!(answer, Err(feira_api::Error::Unreachable { .. })) {
            self.note(None, CrossingKind::Failed);
        }
        answer
    }

    /// Times a transfer from the broker, which returns how many bytes have crossed.
    pub fn download(&self, transfer: impl FnOnce() -> anyhow::Result<u64>) -> anyhow::Result<()> {
        self.time(transfer, |bytes, seconds| CrossingKind::Received {
            bytes,
            seconds,
        })
    }

    /// As [`Self::download`], for a transfer to the broker.
    pub fn upload(&self, transfer: impl FnOnce() -> anyhow::Result<u64>) -> anyhow::Result<()> {
        self.time(transfer, |bytes, seconds| CrossingKind::Sent {
            bytes,
            seconds,
        })
    }

    fn time(
        &self,
        transfer: impl FnOnce() -> anyhow::Result<u64>,
        crossing: fn(u64, f64) -> CrossingKind,
    ) -> anyhow::Result<()> {
        let began = Instant::now();
        let bytes = transfer().inspect_err(|error| {
            if matches!(
                error.downcast_ref(),
                Some(feira_api::Error::Unreachable { .. })
            ) {
                self.note(None, CrossingKind::Failed);
            }
        })?;
        if bytes >= SMALLEST_TRANSFER {
            self.note(None, crossing(bytes, began.elapsed().as_secs_f64()));
        }
        Ok(())
    }

    pub fn take(&self) -> Vec<Crossing> {
        std::mem::take(&mut self.lock())
    }

    /// Takes back those that did not arrive.
    pub fn put_back(&self, crossings: Vec<Crossing>) {
        let newer = std::mem::replace(&mut *self.lock(), crossings);
        newer
            .into_iter()
            .for_each(|crossing| self.note(crossing.peer, crossing.kind));
    }

    /// Probes the broker, and the peers that it last named. `on_news` is called once a link's
    /// throughput is known.
    pub fn probe_for_ever(
        &self,
        client: &Client,
        mut peers: Vec<Peer>,
        named: &Receiver<Vec<Peer>>,
        on_news: impl Fn(),
    ) {
        let (mut broker, mut tried) = (Tried::default(), BTreeMap::<SiteName, Tried>::new());
        loop {
            if is_due(broker.round_trip, BETWEEN_ROUND_TRIPS) {
                let fetch = |bytes| {
                    Ok(self.watch(
                        client
                            .download(&format!("/agent/probe?bytes={bytes}"), &mut std::io::sink()),
                    )?)
                };
                if self.probe(None, &mut broker, fetch).unwrap_or(false) {
                    on_news();
                    self.probe_upwards(client).ok();
                }
            }
            for Peer {
                site,
                address,
                pass,
            } in peers.into_iter().take(MOST_PEERS)
            {
                let tried = tried.entry(site.clone()).or_default();
                if is_due(tried.round_trip, BETWEEN_ROUND_TRIPS) {
                    tried.round_trip = Some(Instant::now());
                    let probed = peers::Call::open(address, &pass).and_then(|mut call| {
                        self.probe(Some(&site), tried, |bytes| call.fetch(bytes))
                    });
                    match probed {
                        Ok(true) => on_news(),
                        Ok(false) => {}
                        Err(_) => self.note(Some(site), CrossingKind::Failed),
                    }
                }
            }
            peers = named.recv_timeout(BETWEEN_ROUND_TRIPS).unwrap_or_default();
        }
    }

    /// Probes one link, and says whether it has measured the throughput too.
    fn probe(
        &self,
        peer: Option<&SiteName>,
        tried: &mut Tried,
        mut fetch: impl FnMut(u64) -> anyhow::Result<()>,
    ) -> anyhow::Result<bool> {
        tried.round_trip = Some(Instant::now());
        // The first may have had to open the connection.
        let seconds = timed(|| fetch(0))?.min(timed(|| fetch(0))?);
        self.note(peer.cloned(), CrossingKind::RoundTrip { seconds });
        if !is_due(tried.throughput, BETWEEN_THROUGHPUTS) {
            return Ok(false);
        }
        let (bytes, seconds) = doubling(fetch)?;
        self.note(peer.cloned(), CrossingKind::Received { bytes, seconds });
        tried.throughput = Some(Instant::now());
        Ok(true)
    }

    fn probe_upwards(&self, client: &Client) -> anyhow::Result<()> {
        let (bytes, seconds) = doubling(|bytes| {
            let zeros = tempfile::tempfile()?;
            zeros.set_len(bytes)?;
            Ok(self
                .watch(client.upload::<IgnoredAny>("/agent/probe", zeros))
                .map(drop)?)
        })?;
        self.note(None, CrossingKind::Sent { bytes, seconds });
        Ok(())
    }

    /// The failures of one outage count once, however often the agent tries.
    fn note(&self, peer: Option<SiteName>, kind: CrossingKind) {
        let mut kept = self.lock();
        let last = kept.iter().rfind(|crossing| crossing.peer == peer);
        if kind != CrossingKind::Failed || last.is_none_or(|last| last.kind != kind) {
            kept.push(Crossing { peer, kind });
        }
        let excess = kept.len().saturating_sub(MOST_KEPT);
        kept.drain(..excess);
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Crossing>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The bytes and the seconds of the first transfer that is long enough, or of the largest.
fn doubling(mut transfer: impl FnMut(u64) -> anyhow::Result<()>) -> anyhow::Result<(u64, f64)> {
    let mut bytes = SMALLEST_TRANSFER;
    loop {
        let seconds = timed(|| transfer(bytes))?;
        if seconds >= LONG_ENOUGH.as_secs_f64() || bytes >= LARGEST_PROBE {
            return Ok((bytes, seconds));
        }
        bytes = (bytes * 2).min(LARGEST_PROBE);
    }
}

fn timed<T, E>(call: impl FnOnce() -> Result<T, E>) -> Result<f64, E> {
    let began = Instant::now();
    call().map(|_| began.elapsed().as_secs_f64())
}

fn is_due(last: Option<Instant>, between: Duration) -> bool {
    last.is_none_or(|last| last.elapsed() >= between)
}
