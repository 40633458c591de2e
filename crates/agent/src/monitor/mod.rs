//! Telling the broker how a site's machines and links are, and whether a workstation's owner is
//! there.

mod links;

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use feira_api::wire::{Peer, Peers, Probed, Readings};
use feira_api::{Client, clock};
use feira_core::agent::owner::Watch;
use feira_core::model::monitor::{Observation, Presence};

use crate::machine::owner_detector::{BETWEEN_LOOKS, OwnerDetector};
use crate::machine::{Gauges, SHORTEST_LOOK, speed};
use crate::monitor::links::{Links, peers};
use crate::{Engine, IdleOnly, Options};

/// The time between two readings of a workstation, and of a cluster.
const OFTEN: Duration = Duration::from_secs(10);
const SELDOM: Duration = Duration::from_secs(60);
/// The benchmark is repeated, since the machine may have been hot or crowded.
const BETWEEN_BENCHMARKS: Duration = Duration::from_secs(3600);

pub struct Monitor {
    pub links: Links,
    owner: Mutex<Option<Presence>>,
    /// The readings from the engine's last survey, until they are sent.
    nodes: Mutex<Vec<Observation>>,
    /// Whether readings are to follow the next schedule at once.
    wanted: AtomicBool,
    report_now: SyncSender<()>,
}

/// What the thread that sends readings keeps to itself.
struct Reporter {
    monitor: Arc<Monitor>,
    client: Client,
    /// The gauges of this machine. Absent where the machines are an engine's.
    gauges: Option<Gauges>,
    speed: Option<f64>,
    probed: Option<Probed>,
    peers: SyncSender<Vec<Peer>>,
    trouble: Option<String>,
}

impl Monitor {
    /// At a site that works only when idle, it returns once the broker has been told whether the
    /// owner is there.
    pub fn start(client: &Client, options: &Options, work_dir: &Path) -> anyhow::Result<Arc<Self>> {
        let ((report_now, calls), (peers, named)) = (mpsc::sync_channel(1), mpsc::sync_channel(1));
        let monitor = Arc::new(Self {
            links: Links::default(),
            owner: Mutex::default(),
            nodes: Mutex::default(),
            wanted: AtomicBool::new(true),
            report_now,
        });
        let mut reporter = Reporter {
            monitor: Arc::clone(&monitor),
            client: client.clone(),
            gauges: (options.driver == Engine::Local).then(|| Gauges::new(work_dir)),
            speed: None,
            probed: options
                .probe_port
                .map(|port| peers::listen(port, client.url()))
                .transpose()?,
            peers,
            trouble: None,
        };
        if let Some(idle_only) = &options.idle_only {
            monitor.watch_for_the_owner(idle_only)?;
            reporter.measure_speed();
            reporter.report();
        }
        thread::Builder::new().spawn(move || reporter.report_for_ever(&calls))?;
        let (prober, client) = (Arc::clone(&monitor), client.clone());
        thread::Builder::new().spawn(move || {
            // The first readings are over, and so the site is online, before a probe fills the
            // link.
            let first = named.recv().unwrap_or_default();
            prober
                .links
                .probe_for_ever(&client, first, &named, || prober.report_soon());
        })?;
        Ok(monitor)
    }

    pub fn owner_is_there(&self) -> bool {
        lock(&self.owner).is_some()
    }

    /// Notes that the broker has forgotten the site, as after a restart.
    pub fn handle_forgotten(&self) {
        self.wanted.store(true, Ordering::Relaxed);
    }

    /// Notes that a schedule has been sent, and takes what the engine said of its nodes.
    pub fn handle_schedule(&self, nodes: Vec<Observation>) {
        *lock(&self.nodes) = nodes;
        if self.wanted.swap(false, Ordering::Relaxed) {
            self.report_soon();
        }
    }

    fn report_soon(&self) {
        self.report_now.try_send(()).ok();
    }

    /// Returns after the first look.
    fn watch_for_the_owner(self: &Arc<Self>, idle_only: &IdleOnly) -> std::io::Result<()> {
        let watch = Watch::new(idle_only.idle_policy, clock::now());
        let mut owner_detector = OwnerDetector::new(watch, idle_only.owner_file.clone());
        if owner_detector.is_partly_blind() {
            tracing::warn!(
                "cannot watch the keyboard and the mouse, so an open desktop counts as the owner; \
                 add this account to the group `input`"
            );
        }
        thread::sleep(SHORTEST_LOOK);
        *lock(&self.owner) = owner_detector.look();
        let monitor = Arc::clone(self);
        let watching = thread::Builder::new().spawn(move || {
            loop {
                thread::sleep(BETWEEN_LOOKS);
                let found = owner_detector.look();
                if std::mem::replace(&mut *lock(&monitor.owner), found) != found {
                    monitor.report_soon();
                }
            }
        });
        watching.map(drop)
    }
}

impl Reporter {
    fn report_for_ever(mut self, calls: &Receiver<()>) {
        let between = if self.gauges.is_some() { OFTEN } else { SELDOM };
        calls.recv_timeout(between).ok();
        self.report();
        self.measure_speed();
        // The first readings came too soon for rates, so the next follow shortly.
        let (mut measured_at, mut due) = (Instant::now(), Some(Instant::now() + SHORTEST_LOOK * 2));
        loop {
            due = due.filter(|due| *due > Instant::now());
            calls
                .recv_timeout(
                    due.map_or(between, |due| due.saturating_duration_since(Instant::now())),
                )
                .ok();
            self.report();
            if measured_at.elapsed() >= BETWEEN_BENCHMARKS && !self.monitor.owner_is_there() {
                self.measure_speed();
                measured_at = Instant::now();
            }
        }
    }

    fn measure_speed(&mut self) {
        if self.gauges.is_some() {
            self.speed = Some(speed::measure().max(self.speed.unwrap_or(0.0)));
        }
    }

    fn report(&mut self) {
        let monitor = &self.monitor;
        let mut machines = std::mem::take(&mut *lock(&monitor.nodes));
        if let Some(mut own) = self.gauges.as_mut().map(Gauges::observe) {
            (own.speed, own.reading.owner) = (self.speed, *lock(&monitor.owner));
            machines.push(own);
        }
        let readings = Readings {
            machines,
            crossings: monitor.links.take(),
            probed: self.probed.clone(),
        };
        match monitor
            .links
            .watch(self.client.post::<Peers>("/agent/readings", &readings))
        {
            Ok(Peers { peers }) => {
                self.peers
                    .try_send(if self.probed.is_some() {
                        peers
                    } else {
                        Vec::new()
                    })
                    .ok();
            }
            Err(error) if error.is_transient() => {
                monitor.links.put_back(readings.crossings);
                monitor.handle_forgotten();
            }
            Err(error) => {
                if self.trouble.replace(error.to_string()) != self.trouble {
                    tracing::warn!("the broker refuses the readings: {error}");
                }
            }
        }
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
