//! A site's profile, as the `body` of its row.

use std::collections::{BTreeMap, BTreeSet};

use feira_core::model::inquiry::Inquiry;
use feira_core::model::schedule::{AgentPolicy, Contact};
use feira_core::model::setup::EnvironmentId;
use feira_core::predict::forecast::Punctuality;
use feira_core::sites::consent::Consent;
use feira_core::sites::link::Link;
use feira_core::sites::policy::{Pricing, SitePolicy};
use feira_core::sites::site::Profile;
use feira_core::sites::track_record::TrackRecord;
use feira_core::{Account, Credits, SiteName, Span};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct SiteRecord {
    name: SiteName,
    owner: Account,
    keeper: Account,
    #[serde(default)]
    is_added_by_an_administrator: bool,
    #[serde(default)]
    consents: BTreeMap<Account, Consent>,
    #[serde(with = "SitePolicyFields")]
    charter: SitePolicy,
    used_cpu_hours: f64,
    terms: Option<AgentPolicyRecord>,
    record: TrackRecord,
    punctuality: Punctuality,
    drained: Option<String>,
    #[serde(default)]
    link: Link,
    #[serde(default)]
    peers: BTreeMap<SiteName, Link>,
    pool: Option<usize>,
    #[serde(default)]
    removed: bool,
    agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inquiry: Option<Inquiry>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    environments: BTreeSet<EnvironmentId>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(remote = "SitePolicy", default)]
struct SitePolicyFields {
    price: Option<Credits>,
    memory_price: Option<Credits>,
    gpu_price: Option<Credits>,
    pricing: Option<Pricing>,
    floor: Option<Credits>,
    ceiling: Option<Credits>,
    lend_to: Option<Account>,
    lend_share: Option<f64>,
    #[serde(rename = "lend_longest_s")]
    lend_longest: Option<Span>,
    max_cpu_hours: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct AgentPolicyRecord(#[serde(with = "AgentPolicyFields")] AgentPolicy);

#[derive(Default, Serialize, Deserialize)]
#[serde(remote = "AgentPolicy", default)]
struct AgentPolicyFields {
    driver: String,
    dedicated: bool,
    reserves: bool,
    idle_only: bool,
    resident: Option<Account>,
    trusted: Vec<Account>,
    lends: bool,
    cannot_lend: Option<String>,
    filesystem: String,
    tags: Vec<String>,
    max_queued: u32,
    #[serde(rename = "poll_s")]
    poll: Span,
    contact: Contact,
    answers_trials: bool,
    engine_args: Vec<String>,
}

impl From<&Profile> for SiteRecord {
    fn from(profile: &Profile) -> Self {
        let Profile {
            name,
            owner,
            keeper,
            is_added_by_an_administrator,
            consents,
            policy,
            used_cpu_hours,
            agent_policy,
            record,
            punctuality,
            drained,
            link,
            peers,
            pool,
            removed,
            agent,
            inquiry,
            environments,
        } = profile.clone();
        Self {
            name,
            owner,
            keeper,
            is_added_by_an_administrator,
            consents,
            charter: policy,
            used_cpu_hours,
            terms: agent_policy.map(AgentPolicyRecord),
            record,
            punctuality,
            drained,
            link,
            peers,
            pool,
            removed,
            agent,
            inquiry,
            environments,
        }
    }
}

impl From<SiteRecord> for Profile {
    fn from(record: SiteRecord) -> Self {
        Self {
            name: record.name,
            owner: record.owner,
            keeper: record.keeper,
            is_added_by_an_administrator: record.is_added_by_an_administrator,
            consents: record.consents,
            policy: record.charter,
            used_cpu_hours: record.used_cpu_hours,
            agent_policy: record.terms.map(|terms| terms.0),
            record: record.record,
            punctuality: record.punctuality,
            drained: record.drained,
            link: record.link,
            peers: record.peers,
            pool: record.pool,
            removed: record.removed,
            agent: record.agent,
            inquiry: record.inquiry,
            environments: record.environments,
        }
    }
}
