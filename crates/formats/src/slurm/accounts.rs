//! `sacctmgr`: the accounts of the agent's user, the QOS that each may use, and what a QOS
//! overrules.

use std::collections::{BTreeMap, BTreeSet};

use super::Submitter;

/// The columns of `sacctmgr -nP show assoc` and of `show qos` that [`Accounts::read`] takes.
pub const ASSOCIATION_COLUMNS: &str = "Account,DefaultQOS,QOS";
pub const QOS_COLUMNS: &str = "Name,Flags,Preempt,MaxJobsPU,MaxTRESPU,MaxJobsPA,MaxTRESPA";
/// The most pairs of an account and a QOS that are modelled. A job under any other gets no promise.
const MOST_IDENTITIES: usize = 200;

/// What accounting grants to one user. Empty where it grants nothing, or does not tell.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Accounts {
    grants: BTreeMap<String, Grant>,
    flags: BTreeMap<String, BTreeSet<String>>,
    /// Each QOS's caps on one user and on one account, as `scontrol` writes them once it has been
    /// used.
    caps: BTreeMap<String, String>,
    /// The QOS whose jobs give way to those of another.
    preempted: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Grant {
    default_qos: String,
    qos: BTreeSet<String>,
}

/// The identity under which one job is submitted. What is absent is not known, and limits nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Identity {
    pub account: Option<String>,
    pub qos: Option<String>,
    pub is_default_qos: bool,
}

impl Accounts {
    pub fn read(associations: &str, qos: &str) -> Self {
        let mut accounts = Self::default();
        for [account, default_qos, allowed] in rows(associations) {
            let grant = accounts.grants.entry(account.to_owned()).or_default();
            grant.qos.extend(names(allowed));
            if grant.default_qos.is_empty() {
                grant.default_qos = default_qos.to_owned();
            }
        }
        for [
            name,
            flags,
            preempts,
            user_jobs,
            user_tres,
            account_jobs,
            account_tres,
        ] in rows(qos)
        {
            let caps = format!(
                "MaxJobsPU={user_jobs} MaxTRESPU={user_tres} MaxJobsPA={account_jobs} MaxTRESPA={account_tres}"
            );
            accounts.caps.insert(name.to_owned(), caps);
            accounts
                .flags
                .insert(name.to_owned(), names(flags).collect());
            accounts.preempted.extend(names(preempts));
        }
        accounts
    }

    pub(super) fn is_empty(&self) -> bool {
        self.grants.is_empty()
    }

    pub(super) fn has_flag(&self, qos: Option<&str>, flag: &str) -> bool {
        qos.and_then(|qos| self.flags.get(qos))
            .is_some_and(|flags| flags.contains(flag))
    }

    pub(super) fn caps_of(&self, qos: &str) -> &str {
        self.caps.get(qos).map_or("", String::as_str)
    }

    pub(super) fn is_preempted(&self, qos: &str) -> bool {
        self.preempted.contains(qos)
    }

    /// Every way to submit. The first is the agent's usual one, under `account`.
    pub(super) fn identities(
        &self,
        submitter: &Submitter,
        account: Option<String>,
    ) -> Vec<Identity> {
        let default_qos = |account: Option<&String>| {
            submitter
                .qos
                .clone()
                .or_else(|| Some(self.grants.get(account?)?.default_qos().to_owned()))
        };
        let usual = Identity {
            qos: default_qos(account.as_ref()),
            account,
            is_default_qos: true,
        };
        let all = self.grants.iter().flat_map(|(account, grant)| {
            grant.qos.iter().map(move |qos| Identity {
                account: Some(account.clone()),
                qos: Some(qos.clone()),
                is_default_qos: default_qos(Some(account)).as_ref() == Some(qos),
            })
        });
        let others = Vec::from_iter(all.filter(|identity| *identity != usual));
        std::iter::once(usual)
            .chain(others)
            .take(MOST_IDENTITIES)
            .collect()
    }
}

impl Grant {
    /// `normal`, as in Slurm, unless accounting names another or allows only one.
    fn default_qos(&self) -> &str {
        match self.qos.first() {
            _ if !self.default_qos.is_empty() => &self.default_qos,
            Some(only) if self.qos.len() == 1 => only,
            _ => "normal",
        }
    }
}

fn rows<const COLUMNS: usize>(text: &str) -> impl Iterator<Item = [&str; COLUMNS]> {
    text.lines()
        .filter_map(|line| Vec::from_iter(line.split('|')).try_into().ok())
}

fn names(list: &str) -> impl Iterator<Item = String> {
    list.split(',')
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
}
