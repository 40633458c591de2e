//! Finding jobs among millions: one index gives the candidates, and a bounded number of those is
//! looked at.

use feira_core::broker::Broker;
use feira_core::work::job::{Job, JobState};
use feira_core::{Account, SiteName};
use rusqlite::{Result, named_params};

use super::{Store, signed, to_json, unsigned};
use crate::caller::User;

#[derive(Clone, Default)]
pub struct JobFilter {
    /// The user whose jobs are wanted, and the groups whose paid jobs are wanted too. Everybody's
    /// are if absent.
    pub reader: Option<(Account, Vec<Account>)>,
    pub only_open: bool,
    pub user: Option<Account>,
    pub name: Option<String>,
    pub site: Option<SiteName>,
    /// One in which jobs end.
    pub state: Option<JobState>,
    pub before: Option<u64>,
}

/// Newest first.
pub struct Found {
    pub jobs: Vec<Job>,
    /// The `before` with which to go on, if there may be more.
    pub next: Option<u64>,
}

impl JobFilter {
    /// The same filter, narrowed to the jobs that a user may see.
    pub fn seen_by(self, user: &User, broker: &Broker) -> Self {
        let reader = (!user.administrator).then(|| (user.name.clone(), user.groups(broker)));
        Self { reader, ..self }
    }

    /// Whether a job that is in memory passes. Its state is the caller's to check.
    pub fn admits(&self, job: &Job) -> bool {
        self.reader
            .as_ref()
            .is_none_or(|(user, groups)| job.user == *user || groups.contains(&job.payer))
            && self.user.as_ref().is_none_or(|user| job.user == *user)
            && self.name.as_ref().is_none_or(|name| job.name() == name)
            && self
                .site
                .as_ref()
                .is_none_or(|site| job.site() == Some(site))
            && self.before.is_none_or(|before| job.id.0 < before)
    }

    /// Columns, each with a value, that together hold every job which passes.
    fn leads(&self) -> Vec<(&str, &str)> {
        let named = [
            ("name", self.name.as_deref()),
            ("user", self.user.as_ref().map(Account::as_str)),
        ];
        let others = [
            ("site", self.site.as_ref().map(SiteName::as_str)),
            ("state", self.state.map(JobState::as_str)),
        ];
        let first = |columns: [(&'static str, Option<_>); 2]| {
            columns
                .into_iter()
                .find_map(|(column, value)| Some((column, value?)))
        };
        match (first(named), &self.reader) {
            _ if self.only_open => vec![("open", "")],
            (Some(lead), _) => vec![lead],
            (None, Some((user, groups))) => groups
                .iter()
                .map(|group| ("payer", group.as_str()))
                .chain([("user", user.as_str())])
                .collect(),
            (None, None) => vec![first(others).unwrap_or(("id", ""))],
        }
    }
}

impl Store {
    /// Gives up after looking at `effort` jobs of one index, and then says where to go on.
    pub fn find_jobs(&self, filter: &JobFilter, most: usize, effort: usize) -> Result<Found> {
        let (mut ids, mut reached) = (Vec::new(), None);
        for (column, value) in filter.leads() {
            let source = match column {
                "id" => "NOT INDEXED WHERE :value = ''".to_owned(),
                "open" => "INDEXED BY open_jobs WHERE open AND :value = ''".to_owned(),
                _ => format!("INDEXED BY jobs_by_{column} WHERE {column} = :value"),
            };
            let mut statement = self.connection.prepare_cached(&format!(
                "SELECT id, (:reader IS NULL OR user = :reader OR payer IN (SELECT value FROM json_each(:groups)))
                    AND (:user IS NULL OR user = :user) AND (:name IS NULL OR name = :name)
                    AND (:site IS NULL OR site = :site) AND (:state IS NULL OR state = :state)
                 FROM jobs {source} AND id < :before ORDER BY id DESC"
            ))?;
            let mut rows = statement.query(named_params! {
                ":value": value,
                ":reader": filter.reader.as_ref().map(|(user, _)| user.as_str()),
                ":groups": to_json(&filter.reader.as_ref().map(|(_, groups)| groups))?,
                ":user": filter.user.as_ref().map(Account::as_str),
                ":name": filter.name,
                ":site": filter.site.as_ref().map(SiteName::as_str),
                ":state": filter.state.map(JobState::as_str),
                ":before": signed(filter.before.unwrap_or(u64::MAX)),
            })?;
            let (mut seen, enough) = (0, ids.len() + most + 1);
            while let Some(row) = rows.next()? {
                let id = unsigned(row, 0)?;
                ids.extend((row.get::<_, Option<bool>>(1)? == Some(true)).then_some(id));
                seen += 1;
                if seen == effort || ids.len() == enough {
                    reached = reached.max(Some(id));
                    break;
                }
            }
        }
        ids.sort_unstable_by(|one, other| other.cmp(one));
        ids.dedup();
        ids.retain(|id| Some(*id) >= reached);
        let next = if ids.len() > most {
            ids[..most].last().copied()
        } else {
            reached
        };
        let jobs = ids
            .into_iter()
            .take(most)
            .filter_map(|id| self.job(feira_core::JobId(id)).transpose());
        Ok(Found {
            jobs: jobs.collect::<Result<_>>()?,
            next,
        })
    }
}
