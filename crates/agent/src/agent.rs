//! The agent's loops: one takes orders, one polls the engine, and a few workers attend to attempts.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use anyhow::{Context, bail};
use feira_api::token::{Token, random_hex};
use feira_api::wire::{
    Done, Enrol, InHand, IssuedToken, Join, Joined, Progress, Received, Release, SiteReport, Work,
};
use feira_api::{Client, clock, host};
use feira_core::follow::Follower;
use feira_core::limits::Limits;
use feira_core::order::{Ending, Outcome, Place, Report};
use feira_core::schedule::{Contact, Terms};
use feira_core::{AttemptId, JobId, SiteName, Span};

use crate::attempt::Attempt;
use crate::drivers::{self, Driver, Survey};
use crate::feed::Feed;
use crate::monitor::Monitor;
use crate::orders::{self, Heard};
use crate::pilots::Pilots;
use crate::spool::{Brief, Room, Spool, Stranger};
use crate::state::{self, Enrolment, Memory};
use crate::table::Table;
use crate::{Engine, Options, disk, runner, staging};

const WORKERS: usize = 8;
/// Fewer than the workers, so that large files hold up no other job.
const TRANSFERS: usize = 4;
/// Accounting is asked less often than the queue.
const POLLS_PER_FEED: u32 = 10;
/// How often an agent that runs once lists the queue again while an attempt is in doubt.
const DOUBT_POLL: Span = Span::from_secs(5);
/// How long an ended attempt's directory is kept.
const KEPT: Duration = Duration::from_secs(7 * 86_400);

/// How to start an agent.
pub struct Start {
    /// Feira's own directory, which no stranger's job may read. The agent's state goes into it.
    pub home: PathBuf,
    /// If absent, the one that is remembered for `site`, or for the only site served from here.
    pub token: Option<Token>,
    pub site: Option<SiteName>,
    /// If absent, those of the last start.
    pub options: Option<Options>,
    /// Where this machine reaches the broker, if not at the token's address.
    pub url: Option<String>,
    /// A Unix socket that leads to the broker, in place of the network.
    pub socket: Option<PathBuf>,
    pub contact: Contact,
}

pub struct Agent {
    pub client: Client,
    pub driver: Box<dyn Driver>,
    pub monitor: Arc<Monitor>,
    pub terms: Terms,
    pub limits: Limits,
    /// This program, which is the runner too.
    pub program: PathBuf,
    memory: Memory,
    attempts_dir: PathBuf,
    work_dir: PathBuf,
    stranger: Stranger,
    env: BTreeMap<String, String>,
    table: Table,
    transfers: [Mutex<()>; TRANSFERS],
    poll_now: SyncSender<()>,
}

/// Serves a site until the broker revokes its token. The process may be killed at any moment.
pub fn serve(start: Start) -> anyhow::Result<()> {
    anyhow::ensure!(crate::CAN_SERVE, crate::NEEDS_LINUX);
    let known = Memory::all(&start.home)?;
    let remembered = recall(&known, &start)?;
    let mut token: Token = match (&start.token, remembered) {
        (Some(token), None | Some(Memory { enrolment: None, .. })) => token.clone(),
        (_, Some(memory)) => memory.token.parse()?,
        (None, None) => {
            bail!("no site has been served from here; give `--join TOKEN` from `feira site add NAME`")
        }
    };
    let earlier = remembered.map(|memory| memory.options.clone()).unwrap_or_default();
    // The filesystem keeps its name when the agent moves to another login node.
    let filesystem = earlier.filesystem.clone().unwrap_or_else(host::host_name);
    let mut options = start.options.unwrap_or(earlier);
    options.filesystem.get_or_insert(filesystem);
    let driver = drivers::connect(&options)?;
    if start.contact == Contact::EachPoll && (options.pilots.is_some() || options.idle_only.is_some()) {
        bail!("`--pilots` and `--idle-only` need an agent that stays, so they do not go with `--once`");
    }
    if options.reserve {
        driver.check_reserving()?;
    }
    if options.lend && !options.no_sandbox && options.driver == Engine::Local {
        runner::check_sandbox()?;
    }

    let url = start.url.unwrap_or_else(|| token.url.clone());
    let mut client = Client::through(start.socket.as_deref(), &url, &token.to_string())?;
    let mut instance = remembered.map_or_else(random_hex, |memory| Ok(memory.instance.clone()))?;
    let mut enrolment = remembered.and_then(|memory| memory.enrolment.clone());
    let joined = match remembered {
        Some(_) if start.contact == Contact::EachPoll => join(&client, &instance)?,
        Some(_) => persist(|| join(&client, &instance))?,
        None => match join(&client, &instance) {
            Err(feira_api::Error::Rejected { status: 403, .. }) => {
                let room = enrolment.insert(Enrolment::with(&token));
                instance = room.instance(&start.home)?;
                let enrol = Enrol { host: room.host.clone(), instance: instance.clone() };
                let issued: Token = client.post::<IssuedToken>("/agent/enrol", &enrol)?.token.parse()?;
                // The room's address has just worked, whatever the broker calls itself.
                let reached = std::mem::replace(&mut token, issued);
                (token.url, token.fingerprint) = (reached.url, reached.fingerprint);
                client = Client::through(start.socket.as_deref(), &url, &token.to_string())?;
                join(&client, &instance)?
            }
            joined => joined?,
        },
    };
    agree(&joined)?;
    let client = client.with_instance(&instance);
    let dir = std::path::absolute(state::state_dir(&start.home, &joined.site))?;
    let _lock = host::claim(&dir, "agent")?;
    host::make_private_dir(&dir.join("attempts"))?;
    let owner = remembered.map_or(joined.owner, |memory| memory.owner.clone());
    let memory = Memory { site: joined.site, token: token.to_string(), owner, instance, options, enrolment };

    let (poll_now, polls) = mpsc::sync_channel(1);
    let options = &memory.options;
    let hidden = std::env::home_dir().into_iter().chain([std::path::absolute(&start.home)?]);
    let work_dir = memory.work_dir(&dir)?;
    let terms = options.terms(&memory.owner, start.contact);
    let driver = match options.pilots {
        Some(policy) => Box::new(Pilots::start(driver, policy, terms.poll, &dir)?),
        None => driver,
    };
    let agent = Arc::new(Agent {
        monitor: Monitor::start(&client, options, &work_dir)?,
        client,
        terms,
        limits: joined.limits,
        program: std::env::current_exe()?,
        attempts_dir: dir.join("attempts"),
        stranger: Stranger {
            sandbox: !options.no_sandbox,
            shared: options.share.clone(),
            hidden: hidden.chain([work_dir.clone()]).filter(|path| path.parent().is_some()).collect(),
        },
        env: drivers::environment(),
        table: Table::default(),
        transfers: Default::default(),
        memory: memory.clone(),
        driver,
        work_dir,
        poll_now,
    });
    agent.resume()?;
    memory.save(&dir)?;
    tracing::info!(
        "serving `{}` with the {} driver, for {}",
        memory.site,
        agent.terms.driver,
        agent.client.url()
    );

    for worker in std::iter::repeat_n(Arc::clone(&agent), WORKERS) {
        thread::Builder::new().spawn(move || {
            loop {
                let (mut attempt, mail) = worker.table.take();
                let due = attempt.attend(&worker, mail);
                worker.table.put_back(attempt, due);
            }
        })?;
    }
    let feed = (!agent.terms.dedicated && !memory.options.no_history)
        .then(|| Feed::open(&dir, memory.owner.clone()))
        .transpose()?;
    if start.contact == Contact::EachPoll {
        return agent.serve_once(feed);
    }
    let (poller, feeder) = (Arc::clone(&agent), Arc::clone(&agent));
    thread::Builder::new().spawn(move || poller.poll_for_ever(&polls))?;
    if let Some(feed) = feed {
        thread::Builder::new().spawn(move || feeder.feed_for_ever(feed))?;
    }
    loop {
        let taken = persist(|| agent.take_orders(true));
        // A broker that has started again may be of another release, which would explain an error too.
        if !taken.as_ref().is_ok_and(|taken| taken.is_known) {
            agree(&persist(|| join(&agent.client, &memory.instance))?)?;
        }
        taken?;
    }
}

/// What came of asking for orders.
struct Taken {
    is_news: bool,
    /// False if the broker has forgotten the site's schedule.
    is_known: bool,
}

fn join(client: &Client, instance: &str) -> Result<Joined, feira_api::Error> {
    client.post("/agent/join", &Join { instance: instance.to_owned(), release: Release::this() })
}

fn agree(joined: &Joined) -> anyhow::Result<()> {
    Release::agree(&Release::this(), &joined.release).map_err(anyhow::Error::msg)
}

fn recall<'a>(known: &'a [Memory], start: &Start) -> anyhow::Result<Option<&'a Memory>> {
    let fits = |memory: &&Memory| match (&start.token, &start.site) {
        (Some(token), _) => {
            memory.token.parse().is_ok_and(|known: Token| known.hash() == token.hash())
                || memory.enrolment == Some(Enrolment::with(token))
        }
        (None, Some(site)) => *site == memory.site,
        (None, None) => memory.enrolment.as_ref().is_none_or(|room| room.host == host::host_name()),
    };
    match known.iter().filter(fits).collect::<Vec<_>>()[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        ref several => {
            let names: Vec<_> = several.iter().map(|memory| memory.site.as_str()).collect();
            bail!("several sites are served from here; add `--site` with one of {}", names.join(", "))
        }
    }
}

/// Repeats a call for as long as the broker is away.
fn persist<T>(call: impl Fn() -> Result<T, feira_api::Error>) -> Result<T, feira_api::Error> {
    let mut pause = Duration::ZERO;
    loop {
        match call() {
            Err(error) if error.is_transient() => {
                if pause.is_zero() {
                    tracing::warn!("{error}; jobs run on, and the agent keeps trying");
                }
                pause = (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(3));
                thread::sleep(pause);
            }
            answer => return answer,
        }
    }
}

impl Agent {
    pub fn turn_to_transfer(&self) -> Option<MutexGuard<'_, ()>> {
        self.transfers.iter().find_map(|turn| turn.try_lock().ok())
    }

    /// The same turn for all attempts of a job, so that only the first fetches what they share.
    pub fn turn_of(&self, job: JobId) -> Option<MutexGuard<'_, ()>> {
        self.transfers[job.0 as usize % TRANSFERS].try_lock().ok()
    }

    /// Notes that a runner on this machine has exited. One that died has left no result, so the engine is asked.
    pub fn handle_exit(&self, id: AttemptId, clean: bool) {
        self.table.post(id, |_| {});
        if !clean {
            self.poll_now.try_send(()).ok();
        }
    }

    /// Takes up the attempts that the last agent had in hand.
    fn resume(&self) -> anyhow::Result<()> {
        for entry in fs::read_dir(&self.attempts_dir)? {
            let spool = Spool { dir: entry?.path() };
            let Some(brief) = spool.brief()? else { continue };
            if brief.engine != self.memory.options.driver {
                bail!(
                    "job {} is still open here; start with `--driver {}`",
                    brief.order.job,
                    brief.engine.as_str()
                );
            }
            self.driver.adopt(&spool.token(), &spool.dir);
            let follower = Follower::resumed(&brief.order, self.driver.patience(), clock::now());
            self.table.insert(Attempt::new(spool, brief, follower, None));
        }
        Ok(())
    }

    fn take_orders(&self, wait: bool) -> Result<Taken, feira_api::Error> {
        let [attempts, cancelling, recalling] = self.table.ids();
        let in_hand =
            InHand { instance: self.memory.instance.clone(), attempts, cancelling, recalling, wait };
        let Heard { start, orders } =
            self.monitor.links.watch(self.client.post("/agent/orders", &in_hand))?;
        let is_news = !(start.is_empty() && orders.cancel.is_empty() && orders.recall.is_empty());
        if orders.wants_schedule {
            self.monitor.handle_forgotten();
            self.poll_now.try_send(()).ok();
        }
        for id in orders.cancel {
            self.table.post(id, |mail| mail.cancel = true);
        }
        for id in orders.recall {
            self.table.post(id, |mail| mail.recall = true);
        }
        let ended = |attempt, outcome, words| {
            let ending = Some(Ending::at(clock::now(), outcome, Some(words)));
            Report { attempt, ending, ..Report::default() }
        };
        let missing = orders.missing.into_iter();
        let mut reports = Vec::from_iter(
            missing.map(|id| ended(id, Outcome::Lost, "its agent has no record of it".into())),
        );
        for mut sent in start {
            let attempt = AttemptId(sent["order"]["attempt"].as_u64().unwrap_or_default());
            reports.push(match orders::read(&mut sent).map(|work| self.accept(work)) {
                Ok(Ok(())) => continue,
                Ok(Err(error)) if disk::is_full(&error) => {
                    let words =
                        format!("its agent's disk is full; make room in {}", self.attempts_dir.display());
                    Report { attempt, waiting_for: Some(words), ..Report::default() }
                }
                Ok(Err(error)) => ended(attempt, Outcome::Lost, format!("{error:#}")),
                Err(words) => {
                    tracing::warn!("job {}: {words}", sent["order"]["job"]);
                    ended(attempt, Outcome::Refused, words)
                }
            });
        }
        // The broker repeats at once an order that still waits.
        let pause =
            if reports.iter().any(|report| report.ending.is_none()) { disk::PAUSE } else { Duration::ZERO };
        for report in reports.into_iter().filter(|report| !self.table.holds(report.attempt)) {
            self.client.post::<Received>("/agent/reports", &Progress { report, log: Vec::new() })?;
        }
        thread::sleep(pause);
        Ok(Taken { is_news, is_known: !orders.wants_schedule })
    }

    /// Writes an order down before anything is done about it.
    fn accept(&self, Work { order, payload }: Work) -> anyhow::Result<()> {
        // The expiry sets it apart from an attempt of the same number under an earlier store.
        let serial = order.expires_at.millis() & 0xff_ffff;
        let token = format!("feira-{}-{}-{:.6}{serial:06x}", order.job, order.attempt, self.memory.instance);
        let spool = Spool { dir: self.attempts_dir.join(&token) };
        if self.table.holds(order.attempt) || spool.claim()?.is_some() {
            bail!("its agent has run it before");
        }
        let follower = Follower::new(&order, self.driver.patience());
        let brief = Brief {
            site: self.memory.site.clone(),
            engine: self.memory.options.driver,
            stranger: (!self.terms.trusted.contains(&order.user)).then(|| self.stranger.clone()),
            room: (order.place == Place::Fresh).then(|| Room(self.work_dir.join(&token))),
            preludes: self.memory.options.preludes.clone(),
            log_bytes: self.limits.log_bytes,
            site_env: self.env.clone(),
            idle_only: self.memory.options.idle_only.clone(),
            order,
            payload,
        };
        spool.write_brief(&brief).context("its agent cannot write the order down")?;
        self.driver.announce(&brief.order, &spool.dir);
        self.table.insert(Attempt::new(spool, brief, follower, Some(Received::default())));
        Ok(())
    }

    /// Reports, takes orders and hands them on, and returns as soon as all can be left to the next run.
    fn serve_once(&self, feed: Option<Feed>) -> anyhow::Result<()> {
        let (until, mut poll_at) = (clock::now() + self.terms.poll.max(Span::MINUTE * 2), clock::now());
        self.tidy();
        loop {
            if clock::now() >= poll_at {
                self.send_schedule().map_or(Ok(()), |trouble| Err(anyhow::anyhow!(trouble)))?;
                poll_at = clock::now() + DOUBT_POLL;
            }
            let was_settled = self.table.is_settled();
            if !self.take_orders(false)?.is_news && was_settled || clock::now() > until {
                break;
            }
            thread::sleep(Duration::from_millis(200));
        }
        feed.map_or(Ok(()), |mut feed| feed.catch_up(&*self.driver, &self.client))
    }

    fn poll_for_ever(&self, poll_now: &Receiver<()>) {
        let (mut last_trouble, mut tidy_at) = (None, clock::now());
        loop {
            let trouble = self.send_schedule();
            if trouble != last_trouble {
                tracing::warn!("{}", trouble.as_deref().unwrap_or("the engine answers again"));
                last_trouble = trouble;
            }
            if clock::now() >= tidy_at {
                tidy_at = clock::now() + Span::HOUR;
                self.tidy();
            }
            poll_now.recv_timeout(self.terms.poll.into()).ok();
        }
    }

    /// Returns why the engine cannot be read, if it cannot.
    fn send_schedule(&self) -> Option<String> {
        let (mut schedule, nodes, trouble) = match self.poll() {
            Ok(survey) => (Some(survey.schedule), survey.nodes, None),
            Err(error) => (None, Vec::new(), Some(format!("{error:#}"))),
        };
        // An order waits for the next run.
        if let Some(schedule) = schedule.as_mut().filter(|_| self.terms.contact == Contact::EachPoll) {
            schedule.inventory.habits.start_delay += self.terms.poll;
        }
        let report = SiteReport { terms: self.terms.clone(), schedule, trouble };
        match self.client.post::<Done>("/agent/schedule", &report) {
            Err(error) if !error.is_transient() => {
                tracing::warn!("the broker refuses the schedule: {error}")
            }
            Err(_) => {}
            Ok(_) => self.monitor.handle_schedule(nodes),
        }
        report.trouble
    }

    fn feed_for_ever(&self, mut feed: Feed) {
        let mut last_trouble = None;
        loop {
            let trouble = feed.catch_up(&*self.driver, &self.client).err().map(|error| format!("{error:#}"));
            if let Some(trouble) = trouble.as_ref().filter(|_| trouble != last_trouble) {
                tracing::warn!("cannot send the site's history: {trouble}");
            }
            last_trouble = trouble;
            thread::sleep((self.terms.poll * POLLS_PER_FEED).into());
        }
    }

    fn poll(&self) -> anyhow::Result<Survey> {
        let (ours, begun_at) = (self.table.tokens(), clock::now());
        let mut survey = self.driver.survey(&ours)?;
        let gone: Vec<String> =
            ours.keys().filter(|token| !survey.jobs.contains_key(*token)).cloned().collect();
        if !gone.is_empty() {
            survey.jobs.extend(self.driver.account(&gone).unwrap_or_default());
        }
        // What an agent that was killed has left. The table is read again, since attempts may have come meanwhile.
        let (in_hand, mark) = (self.table.tokens(), format!("{:.6}", self.memory.instance));
        let is_ours = |name: &str| {
            name.starts_with("feira-") && name.rsplit('-').next().is_some_and(|end| end.starts_with(&mark))
        };
        for name in survey.reservations.iter().filter(|name| is_ours(name) && !in_hand.contains_key(*name)) {
            self.driver.release(name).ok();
        }
        for (token, id) in ours {
            let jobs = survey.jobs.remove(&token).unwrap_or_default();
            self.table.post(id, |mail| mail.listing = Some((jobs, begun_at)));
        }
        Ok(survey)
    }

    /// Removes what is left of attempts that ended long ago.
    fn tidy(&self) {
        staging::drop_shared_inputs(&self.work_dir);
        let open = self.table.tokens();
        for entry in fs::read_dir(&self.attempts_dir).into_iter().flatten().flatten() {
            if staging::is_older(&entry.path(), KEPT)
                && !open.contains_key(&*entry.file_name().to_string_lossy())
            {
                staging::remove(&self.work_dir.join(entry.file_name()));
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    }
}
