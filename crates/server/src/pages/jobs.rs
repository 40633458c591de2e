//! `/jobs`: the list, filtered and paged.

use axum::extract::State;
use feira_api::wire::Promise;
use feira_core::work::job::{Job, JobState};
use maud::{Markup, html};

use super::form::Form;
use super::layout::{self, Shown, badge, empty, link, live, or_dash, table, text, time};
use super::query::Query;
use super::session::Viewer;
use crate::error::Error;
use crate::hub::Desk;
use crate::routes::Shared;
use crate::routes::extract::User;
use crate::store::JobFilter;
use crate::views;
use crate::words::Words;

const JOBS: usize = 50;
/// How many stored jobs one page looks at, where a filter's parts seldom meet.
const EFFORT: usize = 2500;
const STATES: [JobState; 7] = {
    use JobState::*;
    [
        Waiting, Queued, Running, Completed, Failed, TimedOut, Cancelled,
    ]
};

pub async fn page(State(app): Shared, Viewer(user): Viewer, query: Query) -> Shown {
    let mut form = Form::new(query.clone());
    let filter = JobFilter {
        user: form.read("user", str::parse),
        name: form.read("name", str::parse),
        site: form.read("site", str::parse),
        state: STATES
            .into_iter()
            .find(|state| state.as_str() == query.text("state")),
        only_open: query.text("state") == "open",
        before: query.value("before"),
        reader: None,
    };
    let viewer = user.clone();
    let list = app
        .hub
        .call(move |desk| {
            list(
                desk,
                &viewer,
                &JobFilter {
                    reader: viewer.jobs(desk).reader,
                    ..filter
                },
                &query,
            )
        })
        .await?;
    let labels = STATES.map(|state| state.as_str().replace('_', " "));
    let states = STATES
        .iter()
        .zip(&labels)
        .map(|(state, label)| (state.as_str(), label.as_str()));
    let body = html! {
        form.card.fields method="get" action="/jobs" {
            (form.select("state", "State", [("", "any"), ("open", "open")].into_iter().chain(states)))
            (form.input("name", "Name", "exactly")) (form.input("user", "User", "any")) (form.input("site", "Site", "any"))
            button { "Filter" }
        }
        @if form.is_sound() { (live("jobs", &list)) }
    };
    Ok(layout::document(
        form.status(),
        Some(&user),
        "/jobs",
        "Jobs",
        &body,
    ))
}

fn list(desk: &Desk, user: &User, filter: &JobFilter, query: &Query) -> Result<Markup, Error> {
    let stored;
    let (jobs, next) = if filter.only_open || filter.state.is_some_and(|state| !state.has_ended()) {
        let is_wanted = |job: &&Job| {
            filter.admits(job)
                && filter
                    .state
                    .is_none_or(|state| desk.broker.state_of(job) == state)
        };
        let mut open = desk.broker.open_jobs().rev().filter(is_wanted);
        let jobs = Vec::from_iter(open.by_ref().take(JOBS));
        let next = open.next().and(jobs.last()).map(|job| job.id.0);
        (jobs, next)
    } else {
        stored = desk.store.find_jobs(filter, JOBS, EFFORT)?;
        (Vec::from_iter(&stored.jobs), stored.next)
    };
    let is_filtered = ["state", "name", "user", "site", "before"]
        .iter()
        .any(|name| !query.text(name).is_empty());
    Ok(html! {
        @match (jobs.is_empty(), next) {
            (false, _) => (rows(desk, user, jobs.into_iter())),
            (true, Some(_)) => p.empty { "None among these. Older jobs may match." },
            (true, None) if is_filtered => p.empty { "No job matches." },
            (true, None) => (empty("There are no jobs yet. Run one:", "feira run --time 1m --deadline 10m -- echo hello")),
        }
        (query.older(next))
    })
}

pub fn rows<'a>(desk: &Desk, user: &User, jobs: impl Iterator<Item = &'a Job>) -> Markup {
    let rows = jobs.map(|job| {
        let promise = views::promise(job, &Words { zone: &user.zone, now: desk.now });
        let kind = job.sweep().map(|_| "sweep").or(job.request.array.as_ref().map(|_| "array"));
        [
            link(&format!("/jobs/{}", job.id), job.id),
            html! { span.name { (job.name()) } @if let Some(kind) = kind { " " span.tag { (kind) } } },
            badge(desk.broker.state_of(job).as_str()),
            text(&job.user),
            or_dash(job.site()),
            time(job.submitted_at, user),
            promise.map_or_else(
                || text("–"),
                |promise| html! { (time(promise.deadline, user)) " " (verdict(&promise)) },
            ),
            text(super::credits::rounded(job.progress.cost)),
        ]
    });
    table(
        [
            "Job",
            "Name",
            "State",
            "User",
            "Site",
            "Submitted",
            "Promised by",
            "Cost#",
        ],
        rows,
    )
}

pub fn verdict(promise: &Promise) -> Markup {
    let verdict = feira_reports::jobs::verdict(promise).trim_start_matches(", ");
    html! { @if !verdict.is_empty() { (badge(verdict)) } }
}
