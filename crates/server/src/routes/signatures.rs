//! The coming week of each machine and of each standing pool.

use axum::Json;
use axum::extract::State;
use feira_api::wire::NamedWeek;
use feira_core::model::weights::Weights;
use feira_core::predict::signature::{ComingWeek, Sighting, Signature};
use feira_core::sites::machine_state::MachineState;
use feira_core::sites::site::Site;
use feira_core::{Instant, SiteName, Span};
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::extract::{Query, User};
use super::machines::{LONGEST_LIST, site, standing_pools};
use super::{App, Routes, Shared};
use crate::error::{Answer, Error};
use crate::hub::Desk;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list_signatures))
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Wanted {
    /// Only this site's machines.
    pub site: Option<SiteName>,
    /// Only the machine of this name, or `SITE/MACHINE`, or a site's only machine.
    pub machine: Option<String>,
    /// Only this pool.
    pub pool: Option<String>,
    /// For how long a machine is to stay idle; an hour if absent.
    pub span_s: Option<Span>,
    #[serde(default)]
    pub skip: usize,
    /// At most 1,000, which is the default.
    pub limit: Option<usize>,
}

/// A copy of what the core has learned, so that forecasting does not hold it up.
enum Subject {
    Machine {
        site: SiteName,
        name: String,
        learned: Box<Learned>,
    },
    Pool {
        name: String,
        members: Vec<(f64, Learned)>,
    },
}

struct Learned {
    signature: Signature,
    seen: Sighting,
}

/// The load to expect in each hour of the week, and the chance of staying idle.
#[utoipa::path(get, path = "/signatures", params(Wanted), responses((status = OK, body = Vec<NamedWeek>)))]
async fn list_signatures(
    State(app): Shared,
    _: User,
    Query(wanted): Query<Wanted>,
) -> Answer<Vec<NamedWeek>> {
    weeks(&app, wanted).await
}

pub async fn weeks(app: &App, wanted: Wanted) -> Answer<Vec<NamedWeek>> {
    let span = wanted.span_s.unwrap_or(Span::HOUR);
    let (subjects, now) = app
        .hub
        .call(move |desk| Ok((subjects(desk, &wanted)?, desk.now)))
        .await?;
    let weeks = move || {
        Json(
            subjects
                .into_iter()
                .filter_map(|subject| subject.week(span, now))
                .collect(),
        )
    };
    Ok(tokio::task::spawn_blocking(weeks)
        .await
        .map_err(std::io::Error::from)?)
}

fn subjects(desk: &mut Desk, wanted: &Wanted) -> Result<Vec<Subject>, Error> {
    let are_machines_named = wanted.site.is_some() || wanted.machine.is_some();
    if are_machines_named && wanted.pool.is_some() {
        return Err(Error::Invalid(
            "ask for a pool or for machines, not for both".into(),
        ));
    }
    let mut pools = if are_machines_named {
        Vec::new()
    } else {
        standing_pools(desk, Weights::default())
    };
    pools.retain(|pool| {
        !pool.machines.is_empty() && wanted.pool.as_ref().is_none_or(|only| *only == pool.name)
    });
    if let Some(name) = wanted.pool.as_ref().filter(|_| pools.is_empty()) {
        return Err(Error::NotFound(format!(
            "there is no pool `{name}`; `feira pools` lists them"
        )));
    }

    let sites = match (&wanted.site, &wanted.pool) {
        (Some(name), _) => vec![site(desk, name)?],
        (None, Some(_)) => Vec::new(),
        (None, None) => desk.broker.sites().values().collect(),
    };
    let machines = sites
        .into_iter()
        .flat_map(|site| site.machines().values().map(move |it| (site, it)));
    let mut machines = machines
        .filter(|(site, machine)| {
            wanted
                .machine
                .as_ref()
                .is_none_or(|name| is_named(site, machine, name))
        })
        .peekable();
    if let Some(name) = wanted
        .machine
        .as_ref()
        .filter(|_| machines.peek().is_none())
    {
        return Err(Error::NotFound(format!(
            "no machine `{name}` has been read; `feira machines` lists them"
        )));
    }

    let machines = machines
        .skip(wanted.skip.saturating_sub(pools.len()))
        .map(|(site, machine)| {
            let (name, learned) = (
                machine.latest.name.clone(),
                Box::new(Learned::of(site, machine)),
            );
            Subject::Machine {
                site: site.profile.name.clone(),
                name,
                learned,
            }
        });
    let pools = pools.into_iter().skip(wanted.skip).map(|pool| {
        let members = pool.machines.iter().filter_map(|member| {
            let site = desk
                .broker
                .sites()
                .get(&member.name.parse::<SiteName>().ok()?)?;
            Some((member.power, Learned::of(site, site.only_machine()?)))
        });
        Subject::Pool {
            members: members.collect(),
            name: pool.name,
        }
    });
    Ok(pools
        .chain(machines)
        .take(wanted.limit.unwrap_or(LONGEST_LIST).min(LONGEST_LIST))
        .collect())
}

fn is_named(site: &Site, machine: &MachineState, name: &str) -> bool {
    let (own, of_site) = (machine.latest.name.as_str(), site.profile.name.as_str());
    name == own
        || name.split_once('/') == Some((of_site, own))
        || name == of_site && site.machines().len() == 1
}

impl Learned {
    fn of(site: &Site, machine: &MachineState) -> Self {
        Self {
            signature: machine.signature.clone(),
            seen: site.sighting(machine),
        }
    }
}

impl Subject {
    fn week(self, span: Span, now: Instant) -> Option<NamedWeek> {
        let week = |learned: &Learned| ComingWeek::of(&learned.signature, learned.seen, span, now);
        Some(match self {
            Self::Machine {
                site,
                name,
                learned,
            } => NamedWeek {
                name,
                site: Some(site),
                machines: None,
                week: week(&learned),
            },
            Self::Pool { name, members } => {
                let weeks = Vec::from_iter(
                    members
                        .iter()
                        .map(|(power, learned)| (*power, week(learned))),
                );
                let week = ComingWeek::pooled(&Vec::from_iter(
                    weeks.iter().map(|(power, it)| (*power, it)),
                ))?;
                NamedWeek {
                    name,
                    site: None,
                    machines: Some(members.len()),
                    week,
                }
            }
        })
    }
}
