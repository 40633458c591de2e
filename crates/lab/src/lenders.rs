//! A broker with one rich user, and single machines that lend to them.

use feira_core::broker::{Broker, Saved};
use feira_core::market::rules::Rules;
use feira_core::model::limits::Limits;
use feira_core::model::schedule::{
    AgentPolicy, Inventory, Machine, Partition, Resources, Schedule,
};
use feira_core::sites::policy::SitePolicy;
use feira_core::{Account, Credits, Instant, SiteName};

/// More than the user needs.
const GRANT: Credits = Credits::from_millionths(100_000_000_000_000);

pub(crate) fn broker(rules: Rules, now: Instant) -> (Broker, Account) {
    let user = "user".parse().expect("it is a plain name");
    let mut broker = Broker::restore(Saved::default(), Limits::default(), now);
    broker.rules.welcome = GRANT;
    broker.add_user(&user, now);
    broker.rules = rules;
    (broker, user)
}

/// Adds a machine as a site with an owner of its own, at one credit for a CPU-hour.
pub(crate) fn add(
    broker: &mut Broker,
    index: usize,
    cpus: u32,
    agent_policy: &AgentPolicy,
    now: Instant,
) -> (SiteName, Account) {
    // The broker settles ties by name, so the names must not be in the order of the places.
    let name = format!("m{}", &blake3::hash(&index.to_le_bytes()).to_hex()[..16]);
    let (site, owner) = name
        .parse()
        .ok()
        .zip(name.parse().ok())
        .expect("it is a plain name");
    broker.add_user(&owner, now);
    let policy = SitePolicy {
        price: Some(Credits::ONE),
        ..SitePolicy::default()
    };
    broker
        .add_site(&site, &owner, owner.clone().into(), policy, now)
        .expect("its name is new and its policy plain");
    let inventory = Inventory {
        machines: vec![Machine {
            name,
            capacity: Resources {
                cpus,
                ..Resources::default()
            },
            ..Machine::default()
        }],
        partitions: vec![Partition {
            machines: vec![0],
            ..Partition::default()
        }],
        ..Inventory::default()
    };
    broker.handle_schedule(
        &site,
        agent_policy.clone(),
        &Schedule {
            taken_at: now,
            inventory,
            ..Schedule::default()
        },
        now,
    );
    (site, owner)
}
