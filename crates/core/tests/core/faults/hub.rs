//! The broker's process, as the server drives the core: tick, take one request, commit, and only
//! then answer.

use std::collections::BTreeSet;

use feira_core::broker::{Broker, Saved};
use feira_core::files::handover::Handed;
use feira_core::market::rules::Market;
use feira_core::model::limits::Limits;
use feira_core::quoting::submission::Submission;
use feira_core::sites::Keeper;
use feira_core::sites::policy::SitePolicy;
use feira_core::work::attendance::HEARTBEAT;
use feira_core::{Account, AttemptId, Credits, Instant, JobId, SiteName, Span};

use super::auditor::{Auditor, Check};
use super::network::{Answer, Ask, Call, Caller, TIMEOUT};
use super::scene::{Event, Plant, Scene};
use super::store::Store;
use super::users::{SELFISH, USERS};
use crate::world::name;

/// How long a request for orders is kept open.
const LONGEST_WAIT: Span = Span::from_secs(25);
/// Timers fire up to this late, which keeps a seed cheap.
const SHORTEST_SLEEP: Span = Span::from_secs(4);

pub struct Hub {
    pub store: Store,
    /// In true time.
    pub wake_at: Instant,
    /// None while it is down.
    broker: Option<Broker>,
    /// Until when its process stands still, and when it was last awake, in true time.
    paused_until: Instant,
    awake_at: Instant,
    /// The last backup, with what the auditor had read of the store by then.
    backup: Option<(Store, Box<Auditor>)>,
    market: Market,
    sites: Vec<SiteName>,
    /// The agents that have called since it started.
    known: BTreeSet<usize>,
    /// Open requests for orders, and when each runs out.
    waiting: Vec<(Call, Instant)>,
    /// The files that have come in the open transaction.
    arriving: Vec<(AttemptId, u32)>,
}

impl Hub {
    /// The last site is the selfish user's, if the grid has a dishonest one.
    pub fn new(sites: Vec<SiteName>, has_a_dishonest_site: bool, scene: &mut Scene) -> Self {
        let now = scene.broker_time();
        let mut broker = Broker::restore(Saved::default(), Limits::default(), now);
        for user in USERS.map(name) {
            broker.add_user(&user, now);
            broker.grant(&user, name("1000"), now).unwrap();
        }
        for site in &sites {
            let price = Credits::from_millionths(scene.pick(&[0, 1_000_000, 1_000_000, 1_700_000]));
            let is_dishonest = has_a_dishonest_site && Some(site) == sites.last();
            let owner: Account = name(if is_dishonest {
                SELFISH
            } else {
                scene.pick(&USERS)
            });
            let is_administrator = !is_dishonest && !scene.one_in(4);
            scene
                .auditor
                .trust
                .handle_site(site, &owner, is_administrator);
            let keeper = Keeper {
                name: owner.clone(),
                is_administrator: is_administrator || scene.has(Plant::BrokerVouchesForAllSites),
            };
            let policy = SitePolicy {
                price: Some(price),
                ..SitePolicy::default()
            };
            broker.add_site(site, &owner, keeper, policy, now).unwrap();
        }
        let market = scene.pick(&[
            Market::default(),
            Market::default(),
            Market::Auction,
            Market::Tender,
        ]);
        broker.rules.market = market;
        let (store, known, waiting, arriving) = Default::default();
        let mut hub = Self {
            store,
            paused_until: scene.now,
            awake_at: scene.now,
            backup: None,
            wake_at: scene.now,
            broker: None,
            market,
            sites,
            known,
            waiting,
            arriving,
        };
        hub.save(&mut broker, scene);
        hub.broker = Some(broker);
        hub
    }

    pub fn start(&mut self, scene: &mut Scene) {
        let mut broker = Broker::restore(
            self.store.load(scene),
            Limits::default(),
            scene.broker_time(),
        );
        broker.rules.market = self.market;
        (self.broker, self.wake_at, self.awake_at) = (Some(broker), scene.now, scene.now);
        scene.auditor.handle_broker_start(scene.now);
    }

    pub fn crash(&mut self, scene: &mut Scene) {
        if self.wake_at != Instant::NEVER {
            (self.broker, self.wake_at, self.paused_until) = (None, Instant::NEVER, scene.now);
            self.known.clear();
            self.waiting.clear();
            self.arriving.clear();
            let most = scene.pick(&[Span::SECOND, Span::SECOND * 10, Span::SECOND * 100]);
            scene.within(most, Event::BrokerStarts);
        }
    }

    /// Stops the process for a while, as SIGSTOP or a closed laptop does.
    pub fn pause(&mut self, span: Span, scene: &mut Scene) {
        self.transact(None, scene);
        if self.broker.is_some() && scene.now >= self.paused_until {
            (self.paused_until, self.wake_at) = (scene.now + span, scene.now + span);
            scene.auditor.handle_pause(scene.now, self.paused_until);
        }
    }

    pub fn back_up(&mut self, scene: &Scene) {
        let backup_made_at = (!scene.has(Plant::RestoreGoesUnnoticed)).then(|| scene.broker_time());
        let mut store = self.store.clone();
        store.backup_made_at = backup_made_at;
        self.backup = Some((store, Box::new(scene.auditor.clone())));
    }

    /// Stops the broker, and puts the backup in the place of its store.
    pub fn restore(&mut self, scene: &mut Scene) {
        if let Some((store, audited)) = self.backup.take() {
            self.crash(scene);
            self.store = store;
            scene.auditor.handle_restore(*audited);
        }
    }

    /// One transaction, for a request or for the time alone.
    pub fn transact(&mut self, call: Option<Call>, scene: &mut Scene) {
        if scene.now < self.paused_until {
            return call.into_iter().for_each(|call| self.defer(call, scene));
        }
        let Some(mut broker) = self.broker.take() else {
            return call
                .into_iter()
                .for_each(|call| scene.fail(call.from, call.serial));
        };
        let (now, caller) = (
            scene.broker_time(),
            call.as_ref().map(|call| (call.from, call.serial)),
        );
        let is_doomed = scene.strikes(300, "broker crashes before a commit");
        self.beat(&mut broker, scene);
        let consent = call
            .as_ref()
            .map(|call| call.ask.clone())
            .filter(|ask| matches!(ask, Ask::Consent(..)));
        broker.tick(now);
        if !is_doomed {
            self.save(&mut broker, scene);
        }
        let answer = call.and_then(|call| self.serve(&mut broker, call, now, scene));
        if !is_doomed {
            self.save(&mut broker, scene);
        }
        if let Some(Ask::Consent(user, site, consent)) = consent.filter(|_| !is_doomed) {
            scene
                .auditor
                .trust
                .handle_consent(user, &self.sites[site], consent);
        }
        let crashes = is_doomed || scene.strikes(300, "broker crashes before an answer");
        match (caller, answer) {
            (Some((to, serial)), Some(answer))
                if !crashes || scene.has(Plant::AnswerBeforeCommit) =>
            {
                scene.answer(to, serial, answer)
            }
            (Some((to, serial)), _) if crashes => scene.fail(to, serial),
            _ => {}
        }
        self.wake_at =
            scene.now + (broker.wake_at().min(now + Span::MINUTE) - now).max(SHORTEST_SLEEP);
        self.broker = Some(broker);
        if crashes {
            self.crash(scene);
        }
    }

    /// Keeps a request until a pause is over. Its caller may give up before that.
    fn defer(&self, call: Call, scene: &mut Scene) {
        let wait = self.paused_until - scene.now;
        if wait > TIMEOUT {
            scene.fail(call.from, call.serial);
        }
        scene.after(wait, Event::Call(call));
    }

    /// Looks again at a site's open requests for orders.
    pub fn handle_news(&mut self, site: usize, scene: &mut Scene) {
        let open = self
            .waiting
            .extract_if(.., |(call, _)| call.from == Caller::Agent(site));
        for (call, _) in Vec::from_iter(open.filter(|(_, until)| *until > scene.now)) {
            self.transact(Some(call), scene);
        }
    }

    /// Gives the broker the heartbeats that it would have had since it last had a request.
    fn beat(&mut self, broker: &mut Broker, scene: &Scene) {
        let last = std::mem::replace(&mut self.awake_at, scene.now);
        let awake_from = if scene.has(Plant::BrokerMissesItsPauses) {
            last
        } else {
            last.max(self.paused_until)
        };
        for left in (0..=(scene.now - awake_from).count_of(HEARTBEAT) as u32).rev() {
            broker.handle_heartbeat(scene.broker_time() - HEARTBEAT * left);
        }
    }

    /// Commits, and hands each step its inputs that awaits nothing else.
    fn save(&mut self, broker: &mut Broker, scene: &mut Scene) {
        loop {
            self.commit(broker, scene);
            let steps = broker.take_steps_to_feed();
            if steps.is_empty() {
                return;
            }
            let inputs = Vec::from_iter(steps.into_iter().map(|id| (id, self.inputs(id, scene))));
            broker.handle_step_inputs(inputs, scene.broker_time());
        }
    }

    /// What a step is handed: as much as each step before it was expected to return.
    fn inputs(&self, id: JobId, scene: &mut Scene) -> Result<Handed, String> {
        let step = &self.store.open_jobs[&id];
        if scene.programs[step.name()].cannot_be_fed {
            scene.auditor.count("steps refused their inputs");
            return Err("its inputs clash".into());
        }

        scene.auditor.handle_feeding(step, &self.store);
        let mut handed = Handed::default();
        for parent in step
            .request
            .predecessors()
            .filter_map(|it| self.store.job(it))
        {
            let bytes = parent.step().unwrap().output_bytes;
            handed.add(parent.progress.site.as_ref(), bytes);
        }
        Ok(handed)
    }

    fn commit(&mut self, broker: &mut Broker, scene: &mut Scene) {
        broker.check_invariants().unwrap();
        let changes = broker.take_changes();
        for attempt in &changes.ended_attempts {
            let (id, job, ending) = (attempt.id, attempt.job, attempt.ending());
            scene.tell(format_args!("attempt {id} of job {job} ends: {ending:?}"));
        }
        for job in &changes.ended_jobs {
            scene.tell(format_args!("job {} ends: {job:?}", job.id));
        }
        self.store.files.extend(self.arriving.drain(..));
        self.store.save(&changes, broker, scene);
        scene
            .auditor
            .handle_commit(&changes, &self.store, scene.now.millis());
        for site in (0..self.sites.len()).filter(|&site| changes.orders.contains(&self.sites[site]))
        {
            scene.after(Span::ZERO, Event::NewOrders(site));
        }
    }

    /// Gives a later leg of a portable task the state that the broker names.
    fn carry_state(broker: &Broker, id: AttemptId, scene: &mut Scene) {
        let leg = broker.attempt(id).unwrap();
        if let Some(saver) = broker.job(leg.job).unwrap().state_carried_to(leg) {
            let work = scene.auditor.work_saved_by(saver);
            scene.states.carried.insert(id, work);
        }
    }

    /// None if the request stays open.
    fn serve(
        &mut self,
        broker: &mut Broker,
        call: Call,
        now: Instant,
        scene: &mut Scene,
    ) -> Option<Answer> {
        let place = match call.from {
            Caller::Agent(place) => place,
            Caller::User => 0,
        };
        let site = &self.sites[place];
        match call.ask {
            Ask::Submit(user, request) => {
                if let Some(id) = self.store.job_named(&request.name) {
                    return Some(Answer::Taken(id));
                }
                let state = |id| Some((id, self.store.ended_jobs.get(&id)?.final_state()?));
                let ended = request.predecessors().filter_map(state).collect();
                let taken = broker.submit(
                    Submission {
                        user,
                        request: *request,
                        ended,
                    },
                    now,
                );
                return Some(taken.map_or(Answer::Done, Answer::Taken));
            }
            Ask::SubmitFlow(flow) => {
                let known = self.store.job_named(&flow.terms.name);
                let taken = known.or_else(|| Some(broker.submit_flow(&flow, now).ok()?.0));
                return Some(taken.map_or(Answer::Done, Answer::Taken));
            }
            Ask::Consent(user, site, consent) => broker
                .consent(&self.sites[site], &user, consent, now)
                .unwrap(),
            Ask::Drain(site, is_drained) => {
                let reason = is_drained.then(|| "a new disk".into());
                broker.drain(&self.sites[site], reason, now).unwrap();
            }
            Ask::Cancel(job) => broker.cancel(job, now),
            Ask::CancelTask(job, position) => broker.cancel_task(job, position, now),
            Ask::Hold(job) => {
                if broker.hold(job, now).is_ok() {
                    scene.auditor.count("jobs held");
                }
            }
            Ask::Release(job) => _ = broker.release(job, now),
            Ask::Update(job, change) => {
                let before = broker.job(job).cloned();
                match broker.update(job, &change, now) {
                    Ok(()) => scene.auditor.count("jobs changed"),
                    Err(_) => assert_eq!(broker.job(job), before.as_ref(), "a refused change"),
                }
            }
            Ask::Files(id, positions) => {
                if broker.attempt(id).is_some() {
                    self.arriving
                        .extend(positions.into_iter().map(|position| (id, position)));
                }
            }
            Ask::Schedule(report) => {
                scene.auditor.handle_contact(site, scene.now.millis());
                match *report {
                    (agent_policy, Some(schedule)) => {
                        broker.handle_schedule(site, agent_policy, &schedule, now)
                    }
                    (_, None) => {
                        broker.handle_trouble(site, "the engine does not answer".into(), now)
                    }
                }
            }
            Ask::Orders(ref hand) => {
                scene.auditor.handle_contact(site, scene.now.millis());
                let told = broker.handle_call(site, hand, now);
                let is_news = !told.is_empty();
                for order in &told.start {
                    scene.auditor.check_order(site, order);
                    Self::carry_state(broker, order.attempt, scene);
                }
                let answer = Answer::Orders {
                    told,
                    wants_schedule: !broker.sites()[site].has_schedule(),
                };
                if self.known.insert(place) || is_news {
                    return Some(answer);
                }
                // If news comes first, the agent no longer listens for this.
                scene.after(
                    LONGEST_WAIT,
                    Event::Answer {
                        to: call.from,
                        serial: call.serial,
                        answer,
                    },
                );
                self.waiting.retain(|(_, until)| *until > scene.now);
                self.waiting.push((call, scene.now + LONGEST_WAIT));
                return None;
            }
            Ask::Report(report, truly_of) => {
                let (id, held) = (report.attempt, broker.attempt(report.attempt).cloned());
                let name = held
                    .as_ref()
                    .map(|held| broker.job(held.job).unwrap().request.name.clone());
                let believed = held
                    .as_ref()
                    .filter(|_| scene.has(Plant::BrokerTakesAnySitesWord));
                let has_results = !report.results.is_empty();
                broker.handle_report(believed.map_or(site, |held| &held.site), *report, now);

                let is_taken = broker.attempt(id).map(|it| it.reported.results)
                    != held.map(|it| it.reported.results);
                if has_results && is_taken && name != Some(truly_of) {
                    let words = format!("attempt {id} has the results of another job's run");
                    scene.auditor.find(Check::OwnResults, words);
                }
                return Some(Answer::Received(broker.receipt(site, id)));
            }
        }
        Some(Answer::Done)
    }
}
