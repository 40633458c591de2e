//! `scontrol -o show assoc_mgr flags=assoc,qos`: the limits that hold a job beside free CPUs.

use std::collections::BTreeMap;

use feira_core::model::schedule::{Counted, JobLimits, Quota};
use feira_core::{Instant, Span};

use super::accounts::{Accounts, Identity};
use super::fields::Fields;
use super::inventory::Queue;

const TRES: [(&str, Counted); 4] = [
    ("cpu", Counted::Cpus),
    ("mem", Counted::MemoryMb),
    ("gres/gpu", Counted::Gpus),
    ("node", Counted::Nodes),
];
const TRES_MINUTES: [(&str, Counted); 3] = [
    ("cpu", Counted::CpuMinutes),
    ("billing", Counted::CpuMinutes),
    ("gres/gpu", Counted::GpuMinutes),
];
/// The keys of a record's caps on jobs, on resources, and on the minutes that its running jobs have
/// left.
const GROUP_CAPS: [&str; 3] = ["GrpJobs", "GrpTRES", "GrpTRESRunMins"];
const USER_CAPS: [&str; 3] = ["MaxJobsPU", "MaxTRESPU", "MaxTRESRunMinsPU"];
const ACCOUNT_CAPS: [&str; 3] = ["MaxJobsPA", "MaxTRESPA", "MaxTRESRunMinsPA"];
/// Deeper than any real tree of accounts, so that a listing with a loop in it ends.
const DEEPEST_ACCOUNT: usize = 32;

/// The limits of one user's associations, of the accounts above them, and of every QOS.
pub struct Limits<'a> {
    uid: u32,
    /// The records of accounts, by name.
    accounts: BTreeMap<&'a str, Fields<'a>>,
    /// The user's own, by account and partition.
    own: BTreeMap<(&'a str, &'a str), Fields<'a>>,
    qos: BTreeMap<&'a str, Qos<'a>>,
}

struct Qos<'a> {
    record: Fields<'a>,
    /// What each account and each user has running under it.
    accounts: &'a str,
    users: &'a str,
}

/// What turning a cap into a quota needs to know of the cluster.
#[derive(Clone, Copy)]
pub struct Load {
    /// When the running jobs of the user, and of everybody, have reached their limits.
    pub own_end: Option<Instant>,
    pub last_end: Option<Instant>,
    /// Whether `billing` counts CPUs, as it does where no partition weighs it.
    pub bills_cpus: bool,
}

impl<'a> Limits<'a> {
    pub fn read(text: &'a str, uid: u32) -> Self {
        let mut limits = Self {
            uid,
            accounts: BTreeMap::new(),
            own: BTreeMap::new(),
            qos: BTreeMap::new(),
        };
        for record in Fields::records(text, "ClusterName") {
            if record.text("UserName").is_empty() {
                limits.accounts.insert(record.text("Account"), record);
            } else if limits.is_user(record.text("UserName")) {
                limits
                    .own
                    .insert((record.text("Account"), record.text("Partition")), record);
            }
        }
        for line in text.lines().filter(|line| line.starts_with("QOS=")) {
            let (line, users) = line.split_once("User Limits").unwrap_or((line, ""));
            let (line, accounts) = line.split_once("Account Limits").unwrap_or((line, ""));
            let record = Fields::new(line.split_whitespace());
            limits.qos.insert(
                without_id(record.text("QOS")),
                Qos {
                    record,
                    accounts,
                    users,
                },
            );
        }
        limits
    }

    /// The account that the user's jobs go to when they name none.
    pub fn default_account(&self) -> Option<String> {
        let default = self
            .own
            .values()
            .find(|record| record.text("DefAssoc") == "Yes");
        default.map(|record| record.text("Account").to_owned())
    }

    /// An account and those above it.
    pub fn lineage<'b>(&'b self, account: &'b str) -> impl Iterator<Item = &'b str> {
        let parent = |name: &&str| {
            Some(without_id(self.accounts.get(name)?.text("ParentAccount")))
                .filter(|name| !name.is_empty())
        };
        std::iter::successors(Some(account), parent).take(DEEPEST_ACCOUNT)
    }

    /// The limits on one job. Of each, Slurm takes the first that is set: the partition's QOS, the
    /// job's, the association's.
    pub fn of_one_job(
        &self,
        identity: &Identity,
        queue: &Queue<'_>,
        accounts: &Accounts,
    ) -> JobLimits {
        let has_flag = |flag| accounts.has_flag(identity.qos.as_deref(), flag);
        let mut qos = [Some(queue.qos), identity.qos.as_deref()];
        if has_flag("OverPartQOS") {
            qos.reverse();
        }
        let qos = qos
            .into_iter()
            .filter_map(|name| Some(&self.qos.get(name?)?.record));
        let own = self
            .own(identity, &queue.partition.name)
            .or(self.own(identity, ""));
        let records = Vec::from_iter(qos.chain(own));
        let most = |key, tres| {
            records
                .iter()
                .find_map(|record| Fields::tres(record.text(key)).number::<u64>(tres))
        };
        let wall = records
            .iter()
            .find_map(|record| record.number::<u32>("MaxWallPJ"));
        let partitions = queue
            .partition
            .max_time
            .filter(|_| !has_flag("PartitionTimeLimit"));
        JobLimits {
            time: partitions
                .into_iter()
                .chain(wall.map(|minutes| Span::MINUTE * minutes))
                .min(),
            nodes: most("MaxTRESPJ", "node").and_then(|nodes| nodes.try_into().ok()),
            cpus: most("MaxTRESPJ", "cpu"),
            gpus: most("MaxTRESPJ", "gres/gpu"),
            memory_mb: most("MaxTRESPJ", "mem"),
            cpu_minutes: most("MaxTRESMinsPJ", "cpu"),
            gpus_by_type: records
                .iter()
                .rev()
                .flat_map(|record| typed_gpus(record.text("MaxTRESPJ")))
                .collect(),
            cpus_per_node: most("MaxTRESPN", "cpu"),
            gpus_per_node: most("MaxTRESPN", "gres/gpu"),
            memory_per_node_mb: most("MaxTRESPN", "mem"),
            least_cpus: most("MinTRESPJ", "cpu").unwrap_or(0),
            least_gpus: most("MinTRESPJ", "gres/gpu").unwrap_or(0),
        }
    }

    /// The caps on all jobs together, each with the identities that it holds for.
    pub fn quotas(
        &self,
        identities: &[Identity],
        queues: &[Queue<'_>],
        granted: &Accounts,
        load: Load,
    ) -> Vec<Quota> {
        let mut quotas = Vec::new();
        let mut add =
            |holds: &dyn Fn(&Identity) -> bool, partition: Option<u32>, found: Vec<Quota>| {
                let indices = Vec::from_iter(
                    (0..)
                        .zip(identities)
                        .filter(|(_, it)| holds(it))
                        .map(|(index, _)| index),
                );
                let found = found.into_iter().filter(|_| !indices.is_empty());
                quotas.extend(found.map(|quota| Quota {
                    partition,
                    associations: indices.clone(),
                    ..quota
                }));
            };
        for (&name, record) in &self.accounts {
            let is_under = |it: &Identity| {
                it.account
                    .iter()
                    .flat_map(|own| self.lineage(own))
                    .any(|it| it == name)
            };
            add(&is_under, None, group_caps(record, load.last_end, load));
        }
        for (&(account, partition), record) in &self.own {
            let index = (0..)
                .zip(queues)
                .find(|(_, queue)| queue.partition.name == partition)
                .map(|(index, _)| index);
            let mut found = group_caps(record, load.own_end, load);
            found.extend(caps(record, ["MaxJobs", "", ""], load.own_end, load));
            if index.is_some() || partition.is_empty() {
                add(&|it| it.account.as_deref() == Some(account), index, found);
            }
        }
        for (&name, qos) in &self.qos {
            let unused = granted.caps_of(name);
            // A QOS holds for the jobs that have it, and for all jobs in a partition that has it.
            let partitions = (0..)
                .zip(queues)
                .filter(|(_, queue)| queue.qos == name)
                .map(|(index, _)| Some(index));
            for partition in std::iter::once(None).chain(partitions) {
                let has_it = |it: &Identity| partition.is_some() || it.qos.as_deref() == Some(name);
                add(
                    &has_it,
                    partition,
                    group_caps(&qos.record, load.last_end, load),
                );
                add(
                    &has_it,
                    partition,
                    entry_caps(
                        qos.users,
                        unused,
                        |name| self.is_user(name),
                        USER_CAPS,
                        load.own_end,
                        load,
                    ),
                );
                let mut accounts =
                    Vec::from_iter(identities.iter().filter_map(|it| it.account.as_deref()));
                accounts.sort_unstable();
                accounts.dedup();
                for account in accounts {
                    let found = entry_caps(
                        qos.accounts,
                        unused,
                        |name| name == account,
                        ACCOUNT_CAPS,
                        load.last_end,
                        load,
                    );
                    add(
                        &|it| has_it(it) && it.account.as_deref() == Some(account),
                        partition,
                        found,
                    );
                }
            }
        }
        quotas
    }

    fn own(&self, identity: &Identity, partition: &str) -> Option<&Fields<'a>> {
        let account = identity.account.as_deref()?;
        self.own
            .iter()
            .find(|(key, _)| **key == (account, partition))
            .map(|(_, record)| record)
    }

    fn is_user(&self, name: &str) -> bool {
        name.ends_with(&format!("({})", self.uid)) || name == self.uid.to_string()
    }
}

/// The caps on a group, with what is left of `GrpTRESMins`, which does not come back when jobs end.
fn group_caps(record: &Fields<'_>, free_at: Option<Instant>, load: Load) -> Vec<Quota> {
    let (granted, running) = (
        Fields::tres(record.text("GrpTRESMins")),
        Fields::tres(record.text("GrpTRESRunMins")),
    );
    let budgets = TRES_MINUTES.iter().filter_map(|&(key, counts)| {
        let (limit, spent) = limit_and_use(granted.text(key));
        let left = limit?
            .saturating_sub(spent)
            .saturating_sub(limit_and_use(running.text(key)).1);
        let is_known = key != "billing" || load.bills_cpus || left == 0;
        is_known.then(|| {
            quota(
                format!("what is left of GrpTRESMins {key}"),
                counts,
                left,
                0,
                None,
            )
        })
    });
    caps(record, GROUP_CAPS, free_at, load)
        .into_iter()
        .chain(budgets)
        .collect()
}

/// The caps of one entry in a QOS's list of users or accounts. One who has run nothing under the
/// QOS has no entry, but the limits are the same for all. If nobody has, they are in `unused`.
fn entry_caps(
    list: &str,
    unused: &str,
    is_own: impl Fn(&str) -> bool,
    keys: [&str; 3],
    free_at: Option<Instant>,
    load: Load,
) -> Vec<Quota> {
    let entries = list.split('}').filter_map(|entry| entry.split_once("={"));
    let entries = entries.map(|(name, entry)| {
        (
            is_own(name.rsplit([' ', '=']).next().unwrap_or_default()),
            entry,
        )
    });
    let (is_own, entry) = entries
        .max_by_key(|(is_own, _)| *is_own)
        .unwrap_or((false, unused));
    let found = caps(&Fields::new(entry.split_whitespace()), keys, free_at, load).into_iter();
    found
        .map(|quota| Quota {
            used: if is_own { quota.used } else { 0 },
            ..quota
        })
        .collect()
}

fn caps(
    record: &Fields<'_>,
    [jobs, tres, minutes]: [&str; 3],
    free_at: Option<Instant>,
    load: Load,
) -> Vec<Quota> {
    let (resources, running) = (
        Fields::tres(record.text(tres)),
        Fields::tres(record.text(minutes)),
    );
    let known_minutes = TRES_MINUTES
        .iter()
        .filter(|(key, _)| *key != "billing" || load.bills_cpus);
    let written = (TRES
        .iter()
        .map(|(key, counts)| (format!("{tres} {key}"), *counts, resources.text(key))))
    .chain(
        known_minutes.map(|(key, counts)| (format!("{minutes} {key}"), *counts, running.text(key))),
    )
    .chain([(jobs.to_owned(), Counted::Jobs, record.text(jobs))]);
    let quotas = written.filter_map(|(name, counts, text)| {
        let (limit, used) = limit_and_use(text);
        Some(quota(name, counts, limit?, used, free_at))
    });
    quotas.collect()
}

fn quota(name: String, counts: Counted, limit: u64, used: u64, free_at: Option<Instant>) -> Quota {
    Quota {
        name,
        partition: None,
        associations: Vec::new(),
        counts,
        limit,
        used,
        free_at,
    }
}

/// The typed GPUs of a list such as `cpu=8,gres/gpu:a100=1`.
fn typed_gpus(list: &str) -> impl Iterator<Item = (String, u64)> {
    list.split(',').filter_map(|item| {
        let (kind, count) = item.strip_prefix("gres/gpu:")?.split_once('=')?;
        Some((kind.to_owned(), count.parse().ok()?))
    })
}

/// A cap is written as `limit(used)`, with `N` for none. `sacctmgr` writes memory with a unit.
fn limit_and_use(text: &str) -> (Option<u64>, u64) {
    let (limit, used) = text
        .trim_end_matches(')')
        .split_once('(')
        .unwrap_or((text, "0"));
    (
        limit.parse().ok().or(crate::size::memory_mb(limit).ok()),
        used.parse().unwrap_or(0),
    )
}

/// `physics` of `physics(3)`.
fn without_id(name: &str) -> &str {
    name.rsplit_once('(').map_or(name, |(name, _)| name)
}
