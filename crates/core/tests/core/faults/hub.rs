//! The broker's process, as the server drives the core: tick, take one request, commit, and only
//! then answer.

use std::collections::BTreeSet;

use feira_core::agent::effect::Receipt;
use feira_core::broker::{Broker, Saved};
use feira_core::market::rules::Market;
use feira_core::model::limits::Limits;
use feira_core::quoting::submission::Submission;
use feira_core::sites::policy::SitePolicy;
use feira_core::{AttemptId, Credits, Instant, SiteName, Span};

use super::network::{Answer, Ask, Call, Caller};
use super::scene::{Clock, Event, Plant, Scene};
use super::store::Store;
use super::users::USERS;
use crate::world::name;

/// How long a request for orders is kept open.
const LONGEST_WAIT: Span = Span::from_secs(25);
/// Timers fire up to this late, which keeps a seed cheap.
const SHORTEST_SLEEP: Span = Span::from_secs(4);

pub struct Hub {
    pub store: Store,
    pub clock: Clock,
    /// In true time.
    pub wake_at: Instant,
    /// None while it is down.
    broker: Option<Broker>,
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
    pub fn new(sites: Vec<SiteName>, scene: &mut Scene) -> Self {
        let clock = Clock::new(scene);
        let now = clock.read(scene);
        let mut broker = Broker::restore(Saved::default(), Limits::default(), now);
        for user in USERS.map(name) {
            broker.add_user(&user, now);
            broker.grant(&user, name("1000"), now).unwrap();
        }
        for site in &sites {
            let price = Credits::from_millionths(scene.pick(&[0, 1_000_000, 1_000_000, 1_700_000]));
            let owner = name(scene.pick(&USERS));
            let policy = SitePolicy {
                price: Some(price),
                ..SitePolicy::default()
            };
            broker.add_site(site, &owner, &owner, policy, now).unwrap();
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
            clock,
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
            self.clock.read(scene),
        );
        broker.rules.market = self.market;
        (self.broker, self.wake_at) = (Some(broker), scene.now);
    }

    pub fn crash(&mut self, scene: &mut Scene) {
        if self.wake_at != Instant::NEVER {
            (self.broker, self.wake_at) = (None, Instant::NEVER);
            self.known.clear();
            self.waiting.clear();
            self.arriving.clear();
            let most = scene.pick(&[Span::SECOND, Span::SECOND * 10, Span::SECOND * 100]);
            scene.within(most, Event::BrokerStarts);
        }
    }

    /// One transaction, for a request or for the time alone.
    pub fn transact(&mut self, call: Option<Call>, scene: &mut Scene) {
        let Some(mut broker) = self.broker.take() else {
            return call
                .into_iter()
                .for_each(|call| scene.fail(call.from, call.serial));
        };
        let (now, caller) = (
            self.clock.read(scene),
            call.as_ref().map(|call| (call.from, call.serial)),
        );
        let is_doomed = scene.strikes(300, "broker crashes before a commit");
        broker.tick(now);
        if !is_doomed {
            self.save(&mut broker, scene);
        }
        let answer = call.and_then(|call| self.serve(&mut broker, call, now, scene));
        if !is_doomed {
            self.save(&mut broker, scene);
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

    /// Looks again at a site's open requests for orders.
    pub fn handle_news(&mut self, site: usize, scene: &mut Scene) {
        let open = self
            .waiting
            .extract_if(.., |(call, _)| call.from == Caller::Agent(site));
        for (call, _) in Vec::from_iter(open.filter(|(_, until)| *until > scene.now)) {
            self.transact(Some(call), scene);
        }
    }

    fn save(&mut self, broker: &mut Broker, scene: &mut Scene) {
        broker.check_invariants().unwrap();
        let changes = broker.take_changes();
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
                if let Some(job) = self
                    .store
                    .jobs()
                    .find(|job| job.request.name == request.name)
                {
                    return Some(Answer::Taken(job.id));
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
            Ask::Cancel(job) => broker.cancel(job, now),
            Ask::CancelTask(job, position) => broker.cancel_task(job, position, now),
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
            Ask::Report(report) => {
                let id = report.attempt;
                broker.handle_report(site, *report, now);
                let results = broker.attempt(id).map(|attempt| attempt.reported.results);
                let receipt = Receipt {
                    results: results.unwrap_or(0),
                    log_bytes: None,
                    is_closed: results.is_none(),
                };
                return Some(Answer::Received(receipt));
            }
        }
        Some(Answer::Done)
    }
}
