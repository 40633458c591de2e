//! `scontrol -o show assoc_mgr flags=assoc,qos`: the limits that hold a job beside free CPUs.

use feira_core::schedule::{Counted, Partition, Quota};
use feira_core::{Instant, Span};

use super::Submitter;
use super::fields::Fields;
use super::inventory::Queue;

const TRES: [(&str, Counted); 4] = [
    ("cpu", Counted::Cpus),
    ("mem", Counted::MemoryMb),
    ("gres/gpu", Counted::Gpus),
    ("node", Counted::Nodes),
];

/// When the running jobs of the submitter, and of everybody, have reached their limits.
#[derive(Clone, Copy)]
pub struct Ends {
    pub own: Option<Instant>,
    pub all: Option<Instant>,
}

/// The account that the submitter's jobs go to when they name none.
pub fn default_account(text: &str, uid: u32) -> Option<String> {
    let mut own = Fields::records(text, "ClusterName").filter(|record| is_user(record.text("UserName"), uid));
    own.find(|record| record.text("DefAssoc") == "Yes").map(|record| record.text("Account").to_owned())
}

/// Narrows the partitions by the limits on one job, and returns the limits on all together.
pub fn apply(text: &str, submitter: &Submitter, queues: &mut [Queue<'_>], ends: Ends) -> Vec<Quota> {
    let mut quotas = Vec::new();
    let account = submitter.account.as_deref().unwrap_or_default();
    let of_qos = |name: &str| text.lines().find(|line| line.starts_with(&format!("QOS={name}(")));
    let job_qos = submitter.qos.as_deref().and_then(of_qos);
    let associations: Vec<_> =
        Fields::records(text, "ClusterName").filter(|record| record.text("Account") == account).collect();
    let own = |partition: &str| {
        let mut own = associations.iter().filter(|record| is_user(record.text("UserName"), submitter.uid));
        own.find(|record| record.text("Partition") == partition)
    };

    for record in associations.iter().filter(|record| record.text("UserName").is_empty()) {
        quotas.extend(caps(record, ["GrpJobs", "GrpTRES"], None, ends.all));
    }
    if let Some(record) = own("") {
        quotas.extend(association_caps(record, None, ends));
    }
    quotas.extend(job_qos.map(|line| qos_caps(line, submitter, None, ends)).unwrap_or_default());
    for (place, queue) in (0..).zip(queues) {
        let special = own(&queue.partition.name);
        quotas.extend(special.map(|record| association_caps(record, Some(place), ends)).unwrap_or_default());
        let partition_qos = of_qos(queue.qos);
        quotas.extend(
            partition_qos.map(|line| qos_caps(line, submitter, Some(place), ends)).unwrap_or_default(),
        );

        // Of limits on one job, Slurm takes the first that is set, in this order.
        let qos: Vec<_> = [partition_qos, job_qos]
            .into_iter()
            .flatten()
            .map(|line| Fields::new(line.split_whitespace()))
            .collect();
        narrow(&mut queue.partition, &qos.iter().chain(special.or(own(""))).collect::<Vec<_>>());
    }
    quotas
}

fn narrow(partition: &mut Partition, records: &[&Fields<'_>]) {
    let minutes = records.iter().find_map(|record| record.number::<u32>("MaxWallPJ"));
    let most =
        |key| records.iter().find_map(|record| Fields::tres(record.text("MaxTRESPJ")).number::<u32>(key));
    partition.max_time =
        partition.max_time.into_iter().chain(minutes.map(|minutes| Span::MINUTE * minutes)).min();
    partition.max_nodes = partition.max_nodes.into_iter().chain(most("node")).min();
    (partition.max_cpus, partition.max_gpus) = (most("cpu").map(u64::from), most("gres/gpu").map(u64::from));
}

fn association_caps(record: &Fields<'_>, partition: Option<u32>, ends: Ends) -> Vec<Quota> {
    [["GrpJobs", "GrpTRES"], ["MaxJobs", ""]]
        .into_iter()
        .flat_map(|keys| caps(record, keys, partition, ends.own))
        .collect()
}

fn qos_caps(line: &str, submitter: &Submitter, partition: Option<u32>, ends: Ends) -> Vec<Quota> {
    let (line, users) = line.split_once("User Limits").unwrap_or((line, ""));
    let (line, accounts) = line.split_once("Account Limits").unwrap_or((line, ""));
    let mut quotas = caps(&Fields::new(line.split_whitespace()), ["GrpJobs", "GrpTRES"], partition, ends.all);
    let is_own_user = |name: &str| is_user(name, submitter.uid) || name == submitter.uid.to_string();
    let is_own_account = |name: &str| submitter.account.as_deref() == Some(name);
    let mut add = |section: &str, is_own: &dyn Fn(&str) -> bool, keys, free_at| {
        let entries = section.split('}').filter_map(|entry| entry.split_once("={"));
        // One who has run nothing under the QOS has no entry, but the limits are the same for all.
        let entries =
            entries.map(|(name, entry)| (is_own(name.rsplit([' ', '=']).next().unwrap_or_default()), entry));
        if let Some((own, entry)) = entries.max_by_key(|(own, _)| *own) {
            let found = caps(&Fields::new(entry.split_whitespace()), keys, partition, free_at).into_iter();
            quotas.extend(found.map(|quota| Quota { used: if own { quota.used } else { 0 }, ..quota }));
        }
    };
    add(users, &is_own_user, ["MaxJobsPU", "MaxTRESPU"], ends.own);
    add(accounts, &is_own_account, ["MaxJobsPA", "MaxTRESPA"], ends.all);
    quotas
}

/// A record's cap on jobs and its caps on resources. Each is written as `limit(used)`, with `N` for none.
fn caps(
    record: &Fields<'_>,
    [jobs, tres]: [&str; 2],
    partition: Option<u32>,
    free_at: Option<Instant>,
) -> Vec<Quota> {
    let resources = Fields::tres(record.text(tres));
    let written = TRES.iter().map(|(key, counts)| (format!("{tres} {key}"), *counts, resources.text(key)));
    let quotas = written.chain([(jobs.to_owned(), Counted::Jobs, record.text(jobs))]).filter_map(
        |(name, counts, text)| {
            let (limit, used) = text.trim_end_matches(')').split_once('(').unwrap_or((text, "0"));
            Some(Quota {
                name,
                partition,
                counts,
                limit: limit.parse().ok()?,
                used: used.parse().ok()?,
                free_at,
            })
        },
    );
    quotas.collect()
}

fn is_user(name: &str, uid: u32) -> bool {
    name.ends_with(&format!("({uid})"))
}
